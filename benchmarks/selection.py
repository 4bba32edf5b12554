"""The top 5, 10 and 20 features against ANOVA's, a decision tree's and RFE's (thesis 5.2.3).

As in the thesis, the tasks are those with 30 columns or more, and a random forest scores each selection.
"""

import argparse
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_selection import RFE, f_classif, f_regression
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from threadpoolctl import threadpool_limits

from benchmarks.prediction_tasks import FOLD_COUNT, ResultLog, TaskFold, load_folds, measure_time, read_tasks
from kgfarm import KGFarm

FEATURE_COUNTS = (5, 10, 20)
PEERS = ("anova", "tree", "rfe")


def encode_columns(fold: TaskFold) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the numeric frames that the peers require, with ordinal codes for labels and the median for nulls."""
    train, test = fold.X.copy(), fold.X_test.copy()
    for name in train.select_dtypes(exclude="number"):
        levels = pd.Index(train[name].dropna().unique()).sort_values()
        train[name], test[name] = levels.get_indexer(train[name]), levels.get_indexer(test[name])
    medians = train.median().fillna(0)
    return train.fillna(medians), test.fillna(medians)


def rank_features(method: str, fold: TaskFold, train: pd.DataFrame, farm: KGFarm) -> list[str]:
    if method == "kgfarm":
        return farm.recommend_top_k_features(fold.X, fold.y)["feature"].tolist()
    if method == "anova":
        scores = np.nan_to_num((f_regression if fold.is_regression else f_classif)(train, fold.y)[0])
    elif method == "tree":
        tree = (DecisionTreeRegressor if fold.is_regression else DecisionTreeClassifier)(random_state=0)
        scores = tree.fit(train, fold.y).feature_importances_
    else:
        scores = -RFE(fold.build_model("forest"), n_features_to_select=min(FEATURE_COUNTS)).fit(train, fold.y).ranking_
    return train.columns[np.argsort(-scores, kind="stable")].tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, help="the directory that contains tasks.csv")
    parser.add_argument("--folds", nargs="+", type=int, default=range(FOLD_COUNT), help="only these folds, from 0")
    parser.add_argument("--methods", nargs="*", default=["kgfarm", *PEERS], choices=["kgfarm", *PEERS])
    parser.add_argument("--results", type=Path, help="a file that stores measurements between runs")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    results, tasks = ResultLog(options.results), read_tasks(options.tasks)
    with threadpool_limits(1), tempfile.TemporaryDirectory() as directory:
        farm = KGFarm(directory)
        farm.recommend_top_k_features(pd.DataFrame({"warm_up": [1, 2, 3]}), [0, 1, 0])
        for fold in load_folds(options.tasks, tasks[tasks["columns"] >= 30], options.folds):
            train, test = encode_columns(fold)
            for method in (name for name in options.methods if not results.has_result(fold, name, max(FEATURE_COUNTS))):
                ranking, seconds = measure_time(partial(rank_features, method, fold, train, farm))
                for feature_count in FEATURE_COUNTS:
                    selected_names = sorted(ranking[:feature_count])
                    results.add_result(
                        fold,
                        method,
                        feature_count,
                        score=fold.score_features("forest", train[selected_names], test[selected_names]),
                        **seconds,
                    )
    for peer in PEERS:
        pairs = results.pair_with_peer("kgfarm", peer)
        speedup = pairs["cpu_peer"] / pairs["cpu"]
        print(f"\nAgainst {peer} on {pairs['task'].nunique()} tasks:", end=" ")
        print(f"{speedup.median():.2f} times as fast (at least {speedup.min():.2f})")
        print(pairs.groupby("setting")[["score", "score_peer"]].mean().rename_axis("k").round(4).to_string())


if __name__ == "__main__":
    main()
