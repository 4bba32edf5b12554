"""CPU time of recommendations and plans: against skrub on Titanic, and on long and high-dimensional data."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from skrub import TableVectorizer
from threadpoolctl import threadpool_limits

from benchmarks.prediction_tasks import measure_time
from kgfarm import KGFarm, Preparer


def measure_min_cpu_times(calls: dict[str, Callable[[], Any]], repeat_count: int) -> dict[str, float]:
    """Return the minimum CPU seconds of each call. Calls are interleaved, so that load affects all equally."""
    rounds = [{name: measure_time(call)[1]["cpu"] for name, call in calls.items()} for _ in range(repeat_count)]
    return pd.DataFrame(rounds).min().to_dict()


def make_synthetic_data(row_count: int, column_count: int) -> tuple[pd.DataFrame, pd.Series]:
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(row_count, column_count - 1))).add_prefix("x")
    y = X["x0"] * X["x1"] + X["x2"] + rng.normal(size=row_count)
    return X.assign(shop=pd.array([f"shop {index}" for index in range(50)]).take(rng.integers(0, 50, row_count))), y


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, help="the directory that contains titanic.parquet")
    titanic = pd.read_parquet(parser.parse_args().tasks / "titanic.parquet")
    X, y = titanic.drop(columns="Survived"), titanic["Survived"]
    with threadpool_limits(1), tempfile.TemporaryDirectory() as directory:
        farm = KGFarm(directory)
        calls = {
            "TableVectorizer.fit": partial(TableVectorizer().fit, X),
            "recommend_cleaning_operations": partial(farm.recommend_cleaning_operations, X),
            "recommend_data_transformations": partial(farm.recommend_data_transformations, X, y),
            "recommend_top_k_features": partial(farm.recommend_top_k_features, X, y),
        }
        for name, seconds in (times := measure_min_cpu_times(calls, 4)).items():
            print(f"{name}: {seconds * 1000:.0f} ms, {seconds / times['TableVectorizer.fit']:.2f} of skrub's")
        calls = {
            f"{count:,} rows": partial(Preparer().fit, *make_synthetic_data(count, 20)) for count in (10**5, 10**6)
        }
        times = measure_min_cpu_times(calls, 2)
        wide_data = make_synthetic_data(1000, 10_000)
        calls = {
            f"10,000 columns, {effort}": partial(Preparer(effort=effort).fit, *wide_data)
            for effort in ("instant", "normal")
        }
        calls["10,000 columns, top features"] = partial(farm.recommend_top_k_features, *wide_data)
        for name, seconds in (times | measure_min_cpu_times(calls, 1)).items():
            print(f"{name}: {seconds:.2f} s")


if __name__ == "__main__":
    main()
