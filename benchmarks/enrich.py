"""Times a point-in-time join of 200,000 rows to 1,000,000 with `enrich`, plain pandas and Feast's file store.

    python -m benchmarks.enrich [--feast PYTHON] [--relational RELATIONAL]

It also times joins of 100 rows to a small table, once warm. PYTHON is an interpreter that has Feast.
With RELATIONAL, the weather join of nycflights13 is verified too.
"""

import argparse
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from kgfarm import KGFarm

FEATURES = ["speed", "rating", "trips"]


def make_events(rng: np.random.Generator, row_count: int, key_count: int = 50_000) -> pd.DataFrame:
    offsets = pd.to_timedelta(rng.integers(0, 365 * 86_400 * 10**6, row_count), "us")
    driver_ids = rng.integers(0, key_count, row_count)
    return pd.DataFrame({"driver_id": driver_ids, "event_timestamp": pd.Timestamp("2024", tz="UTC") + offsets})


def join_with_pandas(frame: pd.DataFrame, history_path: Path) -> pd.DataFrame:
    history = pd.read_parquet(history_path).sort_values("event_timestamp")
    return pd.merge_asof(frame.sort_values("event_timestamp"), history, on="event_timestamp", by="driver_id")


def join_with_feast(farm: KGFarm, frame: pd.DataFrame, directory: Path, python: str) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the wall-clock and CPU seconds of Feast's join, and its result."""
    repository, frame_path, output_path = (directory / name for name in ("repository", "frame.parquet", "out.parquet"))
    farm.export_feast(repository)
    frame.to_parquet(frame_path)
    script, features = Path(__file__).parent / "peers/feast_join.py", [f"stats:{name}" for name in FEATURES]
    output = subprocess.check_output([python, script, repository, frame_path, output_path, *features], text=True)
    return np.array(output.split()[-2:], float), pd.read_parquet(output_path)


def benchmark_point_in_time_join(directory: Path, feast_python: str | None) -> None:
    rng, history_path = np.random.default_rng(0), directory / "data/stats.parquet"
    history_path.parent.mkdir()
    make_events(rng, 10**6).assign(**{name: rng.random(10**6) for name in FEATURES}).to_parquet(history_path)
    frame, farm = make_events(rng, 200_000), KGFarm(directory / "workspace")
    farm.ingest(history_path.parent, progress=False)
    option = farm.search_enrichment_options(frame).iloc[0]
    joins = {"enrich": lambda: farm.enrich(frame, option), "pandas": lambda: join_with_pandas(frame, history_path)}
    seconds, results = {name: np.full(2, np.inf) for name in joins}, {}
    for name, run_join in [*joins.items()] * 5:
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        results[name] = run_join()
        seconds[name] = np.minimum(seconds[name], [time.perf_counter() - wall_start, time.process_time() - cpu_start])
    if feast_python:
        seconds["Feast"], results["Feast"] = join_with_feast(farm, frame, directory, feast_python)
    values = {name: result.dropna().sort_values("event_timestamp")[FEATURES] for name, result in results.items()}
    for name, (wall_seconds, cpu_seconds) in seconds.items():
        wall_ratio, cpu_ratio = seconds[name] / seconds["enrich"]
        print(
            f"{name:12} {wall_seconds:6.2f} s wall ({wall_ratio:.2f}x), {cpu_seconds:6.2f} s CPU ({cpu_ratio:.2f}x); "
            f"{len(results[name])} rows; same values: {np.array_equal(values['enrich'], values[name])}"
        )


def benchmark_small_joins(directory: Path) -> None:
    rng, history_path = np.random.default_rng(0), directory / "data/stats.csv"
    history_path.parent.mkdir(parents=True)
    history, frame = (make_events(rng, row_count, key_count=100) for row_count in (2000, 100))
    history.assign(**{name: rng.random(len(history)) for name in FEATURES}).to_csv(history_path, index=False)
    farm = KGFarm(directory / "workspace")
    farm.ingest(history_path.parent, progress=False)
    for kind in ("point_in_time", "aggregate"):
        option, seconds = {"table": "stats", "left_on": "driver_id", "right_on": "driver_id", "kind": kind}, []
        for _ in range(16):
            wall_start, cpu_start = time.perf_counter(), time.process_time()
            farm.enrich(frame, option)
            seconds.append([time.perf_counter() - wall_start, time.process_time() - cpu_start])
        wall_seconds, cpu_seconds = np.median(seconds[1:], axis=0)
        print(f"100 rows, {kind:13} {1000 * wall_seconds:4.0f} ms wall, {1000 * cpu_seconds:4.0f} ms CPU")


def verify_weather_join(workspace: Path, data_directory: Path) -> None:
    farm, flights = KGFarm(workspace), pd.read_parquet(data_directory / "flights.parquet")
    farm.ingest(data_directory, progress=False)
    options = farm.search_enrichment_options(flights)
    actual = farm.enrich(flights, options[options["table"] == "weather.parquet"].iloc[0], freshness=0)
    expected = flights.merge(pd.read_parquet(data_directory / "weather.parquet"), "left", ["origin", "time_hour"])
    is_equal = np.isclose(actual["temp"], expected["temp"], equal_nan=True)
    print(f"Flights with the temperature of their hour, or null if it has none: {is_equal.sum()} of {len(is_equal)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--feast")
    parser.add_argument("--relational", type=Path)
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory:
        benchmark_point_in_time_join(Path(directory), arguments.feast)
        benchmark_small_joins(Path(directory, "small"))
        if arguments.relational:
            verify_weather_join(Path(directory, "flights"), arguments.relational / "nycflights13")


if __name__ == "__main__":
    main()
