"""The prediction tasks, folds, models and scores that the preparation benchmarks share."""

import json
import time
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score, r2_score
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

MAX_ROWS = 3000
FOLD_COUNT = 3
FAMILIES = ("linear", "knn", "forest", "boosting")


@dataclass(frozen=True)
class TaskFold:
    task: str
    half: str
    """`odd` rows of tasks.csv were used in development; `even` rows were not."""
    index: int
    is_regression: bool
    X: pd.DataFrame
    y: pd.Series
    X_test: pd.DataFrame
    y_test: pd.Series

    def build_model(self, family: str) -> Any:
        if family == "linear":
            return Ridge() if self.is_regression else LogisticRegression()
        if family == "knn":
            return KNeighborsRegressor() if self.is_regression else KNeighborsClassifier()
        if family == "forest" and self.is_regression:
            return RandomForestRegressor(40, max_features=1 / 3, random_state=0)
        if family == "forest":
            return RandomForestClassifier(40, random_state=0)
        boosting = HistGradientBoostingRegressor if self.is_regression else HistGradientBoostingClassifier
        return boosting(random_state=0)

    def score_features(self, family: str, train: Any, test: Any) -> float:
        """Return macro-F1, or R² floored at 0, of the `family` model on the prepared `train` and `test` rows."""
        predicted = self.build_model(family).fit(train, self.y).predict(test)
        if self.is_regression:
            return max(0.0, r2_score(self.y_test, predicted))
        return f1_score(self.y_test, predicted, average="macro")


def read_tasks(directory: Path) -> pd.DataFrame:
    tasks = pd.read_csv(directory / "tasks.csv")
    return tasks.assign(half=["even" if index % 2 else "odd" for index in range(len(tasks))])


def load_folds(
    directory: Path, tasks: pd.DataFrame, fold_indices: Container[int] = range(FOLD_COUNT)
) -> Iterator[TaskFold]:
    for task in tasks.itertuples():
        table = pd.read_parquet(directory / f"{task.name}.parquet")
        table = table.sample(min(len(table), MAX_ROWS), random_state=0).reset_index(drop=True)
        X, y = table.drop(columns=task.target), table[task.target]
        is_regression = task.task == "regression"
        splitter = (KFold if is_regression else StratifiedKFold)(FOLD_COUNT, shuffle=True, random_state=0)
        for index, (train, test) in enumerate(splitter.split(X, y)):
            parts = [part.iloc[indices].reset_index(drop=True) for indices in (train, test) for part in (X, y)]
            if index in fold_indices:
                yield TaskFold(task.name, task.half, index, is_regression, *parts)


def measure_time(function: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    """Return the result of `function`, and its CPU and wall time in seconds."""
    cpu_start, wall_start = time.process_time(), time.perf_counter()
    result = function()
    return result, {"cpu": time.process_time() - cpu_start, "wall": time.perf_counter() - wall_start}


class ResultLog:
    """Measurements, appended to `path` as JSON Lines, so that a run can resume and reuse the results of peers."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        lines = path.read_text().splitlines() if path and path.exists() else []
        self.rows = [json.loads(line) for line in lines]

    def has_result(self, fold: TaskFold, method: str, setting: object) -> bool:
        key = (fold.task, fold.index, method, setting)
        return any((row["task"], row["fold"], row["method"], row["setting"]) == key for row in self.rows)

    def add_result(self, fold: TaskFold, method: str, setting: object, **metrics: float) -> None:
        row = {"task": fold.task, "half": fold.half, "fold": fold.index, "method": method}
        self.rows.append({**row, "setting": setting, **metrics})
        if self.path:
            with self.path.open("a") as file:
                print(json.dumps(self.rows[-1]), file=file)

    def pair_with_peer(self, method: str, peer: str) -> pd.DataFrame:
        """Return a row per setting and task, with the means of `method` and `peer` over their common folds."""
        rows, keys = pd.DataFrame(self.rows), ["setting", "half", "task", "fold"]
        method_rows, peer_rows = (rows[rows["method"] == name].drop(columns="method") for name in (method, peer))
        pairs = method_rows.merge(peer_rows, on=keys, suffixes=("", "_peer")).assign(folds=1)
        means = pairs.groupby(keys[:-1]).agg(
            {name: "sum" if name == "folds" else "mean" for name in pairs.columns.drop(keys)}
        )
        return means.reset_index()
