"""Preparer against skrub, AutoGluon's features and OpenFE, with everything fitted inside group fold.

python -m benchmarks.preparer TASKS [--openfe PYTHON] [--autogluon PYTHON] [--results FILE]
"""

import argparse
import json
import subprocess
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from skrub import tabular_pipeline
from threadpoolctl import threadpool_limits

from benchmarks.prediction_tasks import FAMILIES, FOLD_COUNT, ResultLog, TaskFold, load_folds, measure_time, read_tasks
from kgfarm import Preparer
from kgfarm.prepare.rules import apply_rules
from kgfarm.utils.dataframe_validation import normalize_dtypes

OPENFE_TASK_COUNT = 10


def build_skrub_preprocessor(fold: TaskFold, family: str) -> Any:
    """Return skrub's preprocessor for boosting, or its preprocessor for linear models for the other families."""
    pipeline = tabular_pipeline(fold.build_model("boosting" if family == "boosting" else "linear"))[:-1]
    return pipeline.set_params(tablevectorizer__high_cardinality__random_state=0)


def build_basic_preprocessor(fold: TaskFold, family: str) -> Any:
    numeric_pipeline = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    return make_column_transformer(
        (numeric_pipeline, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False, max_categories=40),
    )


class RuleBasedPreparer(Preparer):
    """Runs the same trials with the same budget, but starts from the built-in rules and their fixed order."""

    def _recommend_operations(self, sample: Any, target: Any, family: Any) -> Any:
        return apply_rules(sample, target, family)


METHODS = {
    "skrub": build_skrub_preprocessor,
    "instant": lambda fold, family: Preparer(fold.build_model(family), effort="instant"),
    "normal": lambda fold, family: Preparer(fold.build_model(family)),
    "rules": lambda fold, family: RuleBasedPreparer(fold.build_model(family)),
    "plain_features": lambda fold, family: Preparer(fold.build_model(family), exclude=("similar_rows",)),
}
COMPARISONS = [
    *((method, "skrub") for method in METHODS if method != "skrub"),
    ("instant", "autogluon"),
    ("normal", "openfe"),
    ("rules", "openfe"),
    ("normal", "rules"),
    ("plain_features", "normal"),
]


def prepare_frames(preprocessor: Any, fold: TaskFold, train: pd.DataFrame, test: pd.DataFrame) -> tuple[Any, Any]:
    return preprocessor.fit_transform(train, fold.y), preprocessor.transform(test)


def run_method(results: ResultLog, method: str, folds: Iterable[TaskFold], families: Sequence[str]) -> None:
    for fold in folds:
        for family in families:
            if not results.has_result(fold, method, family):
                preprocessor = METHODS[method](fold, family)
                frames, seconds = measure_time(partial(prepare_frames, preprocessor, fold, fold.X, fold.X_test))
                results.add_result(fold, method, family, score=fold.score_features(family, *frames), **seconds)


def run_peer(results: ResultLog, peer: str, python: str, folds: Iterable[TaskFold], families: Sequence[str]) -> None:
    """Generate features with `peer` in the interpreter `python`, then encode them with a standard preprocessor."""
    command = [python, Path(__file__).parent / "peers" / "generate_features.py", peer]
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **pipes) as process, tempfile.TemporaryDirectory() as directory:
        assert process.stdin and process.stdout
        paths = [Path(directory, f"{name}.parquet") for name in ("train", "test", "target")]
        for fold in folds:
            if all(results.has_result(fold, peer, family) for family in families):
                continue
            for path, frame in zip(paths, (fold.X, fold.X_test, fold.y.to_frame("target")), strict=True):
                frame.to_parquet(path)
            job = {"directory": directory, "task": "regression" if fold.is_regression else "classification"}
            print(json.dumps(job), file=process.stdin, flush=True)
            if not (response := process.stdout.readline()):
                print(f"{peer} crashed on {fold.task}.")
                return
            train, test = (
                normalize_dtypes(pd.read_parquet(path)).replace([np.inf, -np.inf], np.nan) for path in paths[:2]
            )
            for family in families:
                preprocessor = (build_skrub_preprocessor if family == "boosting" else build_basic_preprocessor)(
                    fold, family
                )
                score = fold.score_features(family, *prepare_frames(preprocessor, fold, train, test))
                results.add_result(fold, peer, family, score=score, **json.loads(response))


def print_report(results: ResultLog) -> None:
    for method, peer in COMPARISONS:
        if (pairs := results.pair_with_peer(method, peer)).empty:
            continue
        rows = []
        halves = pd.concat([pairs, pairs.assign(half="all")]) if pairs["half"].nunique() > 1 else pairs
        for (half, family), group in halves.groupby(["half", "setting"]):
            rows.append(
                {
                    "rows": half,
                    "model": family,
                    "tasks": len(group),
                    "folds": group["folds"].sum(),
                    "score": group["score"].mean(),
                    "peer": group["score_peer"].mean(),
                    "error ratio": np.exp(np.log((1.01 - group["score"]) / (1.01 - group["score_peer"])).mean()),
                    "worse by > 0.02": (group["score"] < group["score_peer"] - 0.02).sum(),
                    "median cpu": group["cpu"].median(),
                    "peer median cpu": group["cpu_peer"].median(),
                    "median speedup": (group["cpu_peer"] / group["cpu"]).median(),
                    "min speedup": (group["cpu_peer"] / group["cpu"]).min(),
                }
            )
        print(f"\n{method} against {peer}\n{pd.DataFrame(rows).round(3).to_string(index=False)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, help="the directory that contains tasks.csv")
    parser.add_argument("--methods", nargs="*", default=list(METHODS), choices=METHODS)
    parser.add_argument("--folds", nargs="+", type=int, default=range(FOLD_COUNT), help="only these folds, from 0")
    parser.add_argument("--families", nargs="+", default=FAMILIES, choices=FAMILIES)
    parser.add_argument("--half", choices=["odd", "even"], help="only these rows of tasks.csv")
    parser.add_argument("--openfe", metavar="PYTHON", help="an interpreter that has OpenFE")
    parser.add_argument("--autogluon", metavar="PYTHON", help="an interpreter that has autogluon.features")
    parser.add_argument("--results", type=Path, help="a file that stores measurements between runs")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    results, tasks = ResultLog(options.results), read_tasks(options.tasks)
    selected_tasks = tasks[tasks["half"] == options.half] if options.half else tasks
    with threadpool_limits(1):
        for method in options.methods:
            run_method(results, method, load_folds(options.tasks, selected_tasks, options.folds), options.families)
        if options.autogluon:
            run_peer(
                results, "autogluon", options.autogluon, load_folds(options.tasks, selected_tasks), options.families
            )
        if options.openfe:
            # OpenFE's time grows with the square of the width, so the narrowest tasks overstate its speed.
            tasks_by_width = tasks[tasks["half"] == "even"].sort_values("columns", kind="stable")
            for _, task in tasks_by_width.groupby("name", sort=False):
                if sum(row["method"] == "openfe" for row in results.rows) < OPENFE_TASK_COUNT * FOLD_COUNT:
                    run_peer(results, "openfe", options.openfe, load_folds(options.tasks, task), ["boosting"])
    print_report(results)


if __name__ == "__main__":
    main()
