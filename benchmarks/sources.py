"""Measure ingest from PostgreSQL and from partitioned Parquet, and check that every database gives Parquet's results.

python -m benchmarks.sources postgresql partitions parity --relational RELATIONAL
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from kgfarm import KGFarm, KGFarmError
from tests.support.postgresql import PASSWORD, execute_sql, run_postgresql
from tests.support.table_stores import DuckdbStore, ParquetStore, PostgresqlStore, SqliteStore

REPEATS = 3
EVENTS_TABLE = """
    CREATE TABLE events AS SELECT id::bigint AS event_id, (random() * 500000)::int AS customer_id,
      timestamp '2020-01-01' + id * interval '13 seconds' AS happened_at, random() * 100 AS amount,
      (random() * 1000)::numeric(9, 2) AS price, (random() * 20)::int AS quantity, random() < 0.1 AS is_returned,
      (ARRAY['app', 'web', 'phone'])[1 + id % 3] AS channel, 'P' || (random() * 50000)::int AS product_code
    FROM generate_series(1, {row_count}) AS id
"""
FETCH_SCRIPT = """
import sys
from adbc_driver_postgresql import dbapi
with dbapi.connect(sys.argv[1]) as connection, connection.cursor() as cursor:
    cursor.execute("SELECT * FROM events").fetch_arrow_table()
"""


def measure_process(*arguments):
    """Return the wall seconds of a Python process, and the peak resident GB of it and its children together."""
    start, peak_bytes = time.perf_counter(), 0
    with psutil.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            try:
                processes = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.05)
    assert process.returncode == 0, arguments
    return time.perf_counter() - start, peak_bytes / 1e9


def compare_processes(get_arguments_by_name):
    """Run each process in turn `REPEATS` times, and print its best time relative to the first's."""
    rounds = [[measure_process(*get()) for get in get_arguments_by_name.values()] for _ in range(REPEATS)]
    seconds, gigabytes = np.min(rounds, axis=0)[:, 0], np.max(rounds, axis=0)[:, 1]
    results = {"seconds": seconds, "ratio": seconds / seconds[0], "peak GB": gigabytes}
    print(pd.DataFrame(results, index=list(get_arguments_by_name)).round(2))


def make_ingest_arguments(scratch, location):
    return "-m", "kgfarm", "--workspace", mkdtemp(dir=scratch), "ingest", location


def benchmark_postgresql(scratch, arguments):
    with run_postgresql() as server:
        execute_sql(url := f"{server}/postgres", EVENTS_TABLE.format(row_count=arguments.rows), "VACUUM ANALYZE")
        compare_processes(
            {"fetch as Arrow": lambda: ("-c", FETCH_SCRIPT, url), "ingest": lambda: make_ingest_arguments(scratch, url)}
        )


def benchmark_partitions(scratch, arguments):
    for row_count in (200_000, 2_000_000):
        rng, directory = np.random.default_rng(0), scratch / str(row_count)
        events = pa.table(
            {
                "event_id": np.arange(row_count),
                "customer_id": rng.integers(0, 50_000, row_count),
                "amount": rng.gamma(2, 30, row_count),
                "channel": rng.choice(["app", "web", "phone"], row_count),
                "day": np.datetime64("2020-01-01") + (np.arange(row_count) * 2000 // row_count).astype("m8[D]"),
            }
        )
        pq.write_to_dataset(events, directory / "partitioned/events", ["day"], max_partitions=2000)
        (directory / "single").mkdir()
        pq.write_table(events, directory / "single/events.parquet")
        compare_processes(
            {
                f"{row_count:,} rows, one file": lambda path=directory / "single": make_ingest_arguments(scratch, path),
                "2,000 partitions": lambda path=directory / "partitioned": make_ingest_arguments(scratch, path),
            }
        )


def collect_results(store, tables, workspace):
    """Return the profiles, keys and every enrichment of `tables` in `store`, under names that every store shares."""
    for name, rows in tables.items():
        store.write_table(name, rows)
    farm, names = KGFarm(workspace), {store.get_name(name): name for name in tables}
    assert farm.ingest(store.location, progress=False).skipped.empty
    keys = farm.get_keys()[["fk_table", "fk_column", "pk_table", "pk_column", "confidence"]].replace(names)
    columns = farm.get_columns().replace({"table": names}).sort_values("table", kind="stable", ignore_index=True)
    results = {"profiles": columns, "keys": keys.sort_values(list(keys), ignore_index=True)}
    for name in tables:
        frame = farm.load_table(store.get_name(name))  # PostgreSQL does not keep the order of insertion.
        frame = frame.sort_values(list(frame), ignore_index=True).head(200)
        for option in farm.search_enrichment_options(frame).itertuples():
            label = name, names[option.table], names.get(option.via), str(option.left_on), str(option.right_on)
            try:
                results[label] = farm.enrich(frame, option, as_of="2030-01-01")
            except KGFarmError:
                results[label] = pd.DataFrame()
    # The last digits of a sum depend on the row order.
    return {label: frame.to_csv(float_format="%.12g") for label, frame in results.items()}


def check_parity(scratch, arguments):
    with run_postgresql() as server:
        for database in ("chinook", "northwind"):
            tables = {path.stem: pq.read_table(path) for path in (arguments.relational / database).glob("*.parquet")}
            execute_sql(f"{server}/postgres", f"CREATE DATABASE {database}")
            stores = [store(Path(mkdtemp(dir=scratch))) for store in (ParquetStore, SqliteStore, DuckdbStore)]
            stores.append(PostgresqlStore(f"{server}/{database}"))
            expected, *others = (collect_results(store, tables, mkdtemp(dir=scratch)) for store in stores)
            for store, actual in zip(stores[1:], others, strict=True):
                labels = expected.keys() | actual.keys()
                differences = [label for label in labels if expected.get(label) != actual.get(label)]
                print(f"{database}, {type(store).__name__}: {len(differences)} of {len(labels)} differ", *differences)


BENCHMARKS = {"postgresql": benchmark_postgresql, "partitions": benchmark_partitions, "parity": check_parity}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--relational", type=Path, help="the directory that contains chinook and northwind")
    parser.add_argument("--rows", type=int, default=10_000_000, help="the size of the PostgreSQL table")
    arguments = parser.parse_args()
    os.environ["PGPASSWORD"] = PASSWORD
    with TemporaryDirectory() as scratch:
        for name in arguments.benchmarks:
            BENCHMARKS[name](Path(scratch), arguments)
