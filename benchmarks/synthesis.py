"""Compares `synthesize_features` with Featuretools and getML on the tasks of a directory of temporal databases.

    python -m benchmarks.synthesis TEMPORAL [--featuretools PYTHON] [--getml PYTHON] [--scale] [--databases NAME ...]

KGFarm gets the raw files, default arguments and the train rows. The model that scores all features, and the peers'
scripts, are in TEMPORAL/tools. PYTHON is an interpreter that has the peer. A peer without one has the figures of
TEMPORAL/tasks.csv, which are from another run. getML reports usage, so it runs in a network namespace with only a
loopback interface. With --scale, 100,000 labels are run against generated tables of 5M and 50M events.
"""

import argparse
import json
import runpy
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import kgfarm.synthesis.search  # noqa: F401  It is otherwise imported lazily, and the peers' imports are not timed.
from benchmarks.tables import measure_process
from kgfarm import FeatureSet, KGFarm

TUNING_DATABASES = ("lahman", "retail", "tennis")
NETWORK_ISOLATION = ("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
EVENT_TIMES = {
    "journey": {"transactions": "transaction_timestamp", "coupon_redemptions": "redemption_date"},
    "lahman": {"*": "yearID"},
    "stats": {"users": "CreationDate", "posts": "CreationDate", "postLinks": "CreationDate", "badges": "Date"},
    "tennis": {"atp_matches_*": "tourney_date"},
    "football": {"*": "date"},
    "retail": {"*": "InvoiceDate"},
}
"""By database and pattern of file names, the column that says which rows to delete. It is not KGFarm's inference."""
LATENCY_ROW_COUNT = 15
SCALE_EVENT_COUNTS = (5_000_000, 50_000_000)
SCALE_LABEL_COUNT = 100_000
INGEST_SCRIPT = "import sys, kgfarm; kgfarm.KGFarm(sys.argv[1]).ingest(sys.argv[2], progress=False)"
SCALE_SCRIPT = """
import sys, time
import pandas as pd
from kgfarm import KGFarm

labels = pd.read_parquet(sys.argv[2])
start = time.perf_counter()
feature_set = KGFarm(sys.argv[1]).synthesize_features(labels, "label", "cutoff", progress=False)
search_end = time.perf_counter()
features = feature_set.transform(labels)
print(f"{features.shape[1]} features: search {search_end - start:.1f} s wall, ", end="")
print(f"transform {time.perf_counter() - search_end:.1f} s wall")
"""


def measure_call[T](function: Callable[..., T], *arguments: Any, **options: Any) -> tuple[T, float, float]:
    """Return the result of `function`, its CPU seconds and its wall seconds."""
    cpu_start, wall_start = time.process_time(), time.perf_counter()
    result = function(*arguments, **options)
    return result, time.process_time() - cpu_start, time.perf_counter() - wall_start


def run_peer(name: str, command: list[str], directory: Path, tasks: pd.DataFrame) -> pd.DataFrame:
    """Return `tasks` with the error and the seconds that the peer `name` has now."""
    with TemporaryDirectory() as output_directory:
        output_path = Path(output_directory, "results.jsonl")
        databases = [directory / database for database in tasks["database"].unique()]
        script = directory / f"tools/run_{name}.py"
        subprocess.run([*command, script, output_path, *databases], check=True, stdout=subprocess.DEVNULL)
        results = pd.DataFrame(map(json.loads, output_path.read_text().splitlines())).set_index("task")
    seconds = results["cpu_seconds" if name == "featuretools" else "seconds"]
    return tasks.assign(**{f"{name}_error": results["error"], f"{name}_seconds": seconds})


def read_event_times(values: pa.ChunkedArray) -> pd.Series:
    """A year stands for its first day."""
    if pa.types.is_temporal(values.type):
        return pd.to_datetime(values.to_pandas()).dt.tz_localize(None)
    return pd.to_datetime(values.cast(pa.string()).to_pandas(), format="ISO8601")


def delete_later_rows(directory: Path, patterns: dict[str, str], date: pd.Timestamp) -> int:
    """Delete the events after `date` from the files of `directory`, and return their number."""
    deleted_count = 0
    for pattern, time_column in patterns.items():
        for path in (*directory.glob(f"{pattern}.csv"), *directory.glob(f"{pattern}.parquet")):
            if path.suffix == ".csv":  # As text, so that the remaining cells do not change.
                table = pa.table(pd.read_csv(path, dtype=str, keep_default_na=False))
            else:
                table = pq.read_table(path)
            for name in (name for name in table.column_names if name.lower() == time_column.lower()):
                is_kept = ~(read_event_times(table[name]) > date).to_numpy()
                deleted_count += len(table) - is_kept.sum()
                if path.suffix == ".csv":
                    table.filter(is_kept).to_pandas().to_csv(path, index=False)
                else:
                    pq.write_table(table.filter(is_kept), path)
    return deleted_count


def count_changed_cells(expected: pd.DataFrame, actual: pd.DataFrame) -> int:
    """Sums can differ in their last digits, because the order of their terms is not fixed."""
    numbers = expected.select_dtypes("number").columns
    is_equal = (expected == actual) | (expected.isna() & actual.isna())
    is_equal[numbers] = np.isclose(expected[numbers], actual[numbers], rtol=1e-9, atol=1e-9, equal_nan=True)
    return int((~is_equal).to_numpy().sum())


def measure_latency(feature_set: FeatureSet, labels: pd.DataFrame) -> float:
    """Return the median wall milliseconds for one row, after one call that is not timed."""
    rows = labels.sample(LATENCY_ROW_COUNT + 1, random_state=0)
    return 1000 * np.median([measure_call(feature_set.transform, rows[i : i + 1])[2] for i in range(len(rows))][1:])


def run_database(directory: Path, database: str, tasks: pd.DataFrame, scratch: Path) -> Iterator[dict[str, Any]]:
    score_features = runpy.run_path(str(directory / "tools/tasks.py"))["score_features"]
    data_directory = shutil.copytree(directory / database, scratch / database, copy_function=shutil.copyfile)
    data_directory.chmod(0o755)
    farm, runs = KGFarm(scratch / "workspace"), []
    farm.ingest(data_directory, progress=False)
    for task, kind in tasks["kind"].items():
        labels = pd.read_parquet(directory / f"labels/{task}.parquet")
        train_labels = labels[labels["split"] == "train"].drop(columns="split")
        result: dict[str, Any] = {"task": task}
        feature_set, result["search_cpu"], result["search_wall"] = measure_call(
            farm.synthesize_features, train_labels, "label", "cutoff", progress=False
        )
        features, result["transform_cpu"], result["transform_wall"] = measure_call(feature_set.transform, labels)
        feature_set.save(path := scratch / f"{task}.json")
        result |= {"features": features.shape[1], "error": score_features(features, labels, kind)}
        result["row_ms"] = measure_latency(farm.load_feature_set(path), labels)
        runs.append((result, path, labels, features))
    date = min(labels["cutoff"].quantile(0.6, interpolation="lower") for _, _, labels, _ in runs)
    deleted_count = delete_later_rows(data_directory, EVENT_TIMES[database], date)
    for result, path, labels, features in runs:
        is_early, actual = labels["cutoff"] <= date, farm.load_feature_set(path).transform(labels)
        changed = [count_changed_cells(features[rows], actual[rows]) for rows in (is_early, ~is_early)]
        yield result | {"deleted_rows": deleted_count, "changed_before": changed[0], "changed_after": changed[1]}


def print_results(results: pd.DataFrame) -> None:
    ratios = pd.DataFrame(
        {
            "error / better peer's": results["error"] / results[["featuretools_error", "getml_error"]].min(axis=1),
            "Featuretools / total, CPU": results.eval("featuretools_seconds / (search_cpu + transform_cpu)"),
            "getML / total, wall": results.eval("getml_seconds / (search_wall + transform_wall)"),
            "Featuretools / transform, CPU": results.eval("featuretools_seconds / transform_cpu"),
        }
    )
    is_tuning = results["database"].isin(TUNING_DATABASES)
    groups = {"tuning databases": is_tuning, "other databases": ~is_tuning, "all": is_tuning | ~is_tuning}
    means = {f"geometric mean, {name}": np.exp(np.log(ratios[rows]).mean()) for name, rows in groups.items()}
    sections = {
        "Errors": results[["features", "error", "featuretools_error", "getml_error"]],
        "Seconds (Featuretools: CPU, getML: wall)": results.filter(regex="_cpu|_wall|(featuretools|getml)_seconds"),
        "Ratios": pd.concat([ratios, pd.DataFrame(means).T.dropna()]),
        "Median wall milliseconds for one row": results[["row_ms"]],
        "Feature values that changed when the events after a date were deleted, for cutoffs up to it and after it": (
            results[["deleted_rows", "changed_before", "changed_after"]]
        ),
    }
    for title, table in sections.items():
        print(f"\n{title}\n{table.to_string(float_format='{:.4g}'.format)}")


def write_events(directory: Path, event_count: int) -> pd.DataFrame:
    """Write a year of events of 100,000 customers in order of time, and return a label for each customer."""
    rng, start, chunk_count = np.random.default_rng(0), pd.Timestamp("2024"), event_count // 1_000_000
    activity, spending = rng.gamma(2, size=(2, SCALE_LABEL_COUNT))
    chunk_seconds = 365 * 86_400 // chunk_count
    directory.mkdir()
    writer = None
    for index in range(chunk_count):
        customer_ids = rng.choice(SCALE_LABEL_COUNT, 1_000_000, p=activity / activity.sum())
        seconds = index * chunk_seconds + np.sort(rng.integers(0, chunk_seconds, len(customer_ids)))
        chunk = pa.table(
            {
                "customer_id": customer_ids,
                "event_time": start + pd.to_timedelta(seconds, "s"),
                "amount": rng.exponential(10 * spending[customer_ids]).round(2),
                "quantity": rng.integers(1, 6, len(customer_ids)),
                "channel": pa.array(["web", "store", "app", "phone"]).take(rng.integers(0, 4, len(customer_ids))),
            }
        )
        writer = writer or pq.ParquetWriter(directory / "events.parquet", chunk.schema)
        writer.write_table(chunk)
    writer.close()
    cutoffs = rng.choice(pd.date_range("2024-05", "2024-12", freq="MS"), SCALE_LABEL_COUNT)
    label = rng.poisson(activity) * spending
    return pd.DataFrame({"customer_id": np.arange(SCALE_LABEL_COUNT), "cutoff": cutoffs, "label": label})


def benchmark_scale() -> None:
    """Time the search and the transform in a process of their own. The ingest is not timed."""
    durations = []
    for event_count in SCALE_EVENT_COUNTS:
        with TemporaryDirectory() as scratch:
            data_directory, workspace, labels_path = (Path(scratch, name) for name in ("data", "workspace", "labels"))
            write_events(data_directory, event_count).to_parquet(labels_path)
            measure_process(INGEST_SCRIPT, workspace, data_directory)
            print(f"\n{event_count:,} events", flush=True)
            cpu_seconds, wall_seconds, gigabytes = measure_process(SCALE_SCRIPT, workspace, labels_path)
        print(f"The process: {cpu_seconds:.1f} s CPU, {wall_seconds:.1f} s wall, peak RSS {gigabytes:.2f} GB")
        durations.append((cpu_seconds, wall_seconds))
    cpu_ratio, wall_ratio = np.divide(durations[1], durations[0])
    print(f"Ten times the events take {cpu_ratio:.1f} times the CPU time and {wall_ratio:.1f} times the wall time.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--featuretools")
    parser.add_argument("--getml")
    parser.add_argument("--scale", action="store_true")
    parser.add_argument("--databases", nargs="*", choices=list(EVENT_TIMES), default=list(EVENT_TIMES))
    arguments = parser.parse_args()
    if arguments.scale:  # First, because a child's peak RSS starts from its parent's size.
        benchmark_scale()
    tasks = pd.read_csv(arguments.directory / "tasks.csv", index_col="task")
    tasks, results = tasks[tasks["database"].isin(arguments.databases)], []
    if tasks.empty:
        return
    for name, prefix in {"featuretools": (), "getml": NETWORK_ISOLATION}.items():
        python = getattr(arguments, name)
        tasks = run_peer(name, [*prefix, python], arguments.directory, tasks) if python else tasks
        print(f"The figures of {name} are from {'this run' if python else 'tasks.csv, not from this run'}.")
    for database, database_tasks in tasks.groupby("database", sort=False):
        with TemporaryDirectory() as scratch:
            results += run_database(arguments.directory, database, database_tasks, Path(scratch))
    print_results(tasks.join(pd.DataFrame(results).set_index("task")))


if __name__ == "__main__":
    main()
