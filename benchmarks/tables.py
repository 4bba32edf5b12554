"""Benchmarks reading and profiling tables against pandas and ydata-profiling.

python -m benchmarks.tables speed SCRATCH [--ydata PYTHON]    ratios on generated files
python -m benchmarks.tables memory SCRATCH [--gigabytes 5]    peak memory on one large file
python -m benchmarks.tables corpus DIRECTORY                  rejected files, and shapes compared with pandas
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from xxhash import xxh3_64_digest

from kglids_ingest.errors import KGFarmError
from kglids_ingest.tables import load_table, profile_file, profile_frame
from kglids_ingest.tables.readers.formats import get_file_format

INGEST_SCRIPT = """
import sys
from kgfarm import KGFarm
report = KGFarm(sys.argv[2]).ingest(sys.argv[1])
assert report.tables and report.skipped.empty, report.skipped
"""
READ_CSV_SCRIPT = """
import sys, pathlib, pandas
for path in pathlib.Path(sys.argv[1]).glob("*.csv"):
    pandas.read_csv(path)
"""
YDATA_SCRIPT = """
import sys, time, pandas, ydata_profiling
frame = pandas.read_csv(sys.argv[1])
ydata_profiling.ProfileReport(frame.head(50), minimal=True, progress_bar=False).get_description()
start = time.process_time()
ydata_profiling.ProfileReport(frame, minimal=True, progress_bar=False).get_description()
print(time.process_time() - start)
"""


def make_orders(row_count):
    """Return twenty columns of every type, with keys, nulls and prose."""
    rng = np.random.default_rng(0)
    words = np.array(["".join(rng.choice(list("aeioubcdklmnrst"), rng.integers(3, 9))) for _ in range(3000)])
    notes = pa.array([" ".join(rng.choice(words, 6)) for _ in range(20_000)])
    ids = np.arange(row_count)
    seconds = rng.integers(1.5e9, 1.7e9, row_count)
    columns = {
        "order_id": ids,
        "reference": pa.array(ids + 10**9).cast(pa.string()),
        "ordered_at": pa.array(seconds.astype("M8[s]")),
        "due": pa.array((seconds // 86_400).astype("M8[D]")),
        "paid": rng.random(row_count) < 0.8,
        "note": notes.take(rng.integers(0, len(notes), row_count)),
    }
    columns["reference"] = pc.binary_join_element_wise("R", columns["reference"], "-")
    for number, size in enumerate((5, 200, 3000)):
        columns[f"class_{number}"] = pa.array(np.char.title(words)).take(rng.integers(0, size, row_count))
    for number, size in enumerate((2, 10, 1000, 100_000, 10**7)):
        columns[f"count_{number}"] = rng.integers(0, size, row_count)
    for number, digits in enumerate((1, 2, 2, 4, 6, 15)):
        values = rng.lognormal(3, 1, row_count).round(digits)
        columns[f"amount_{number}"] = pa.array(values, mask=rng.random(row_count) < 0.02 * number)
    return pa.table(columns)


def make_measurements(row_count, column_count):
    values = np.random.default_rng(0).normal(0, 50, (column_count, row_count)).round(4)
    return pa.table({f"sensor_{number}": column for number, column in enumerate(values)})


def write_csv_files(directory, make_tables):
    """Write each table of `make_tables()` as a CSV file, unless `directory` exists."""
    if not directory.exists():
        directory.mkdir(parents=True)
        for number, table in enumerate(make_tables()):
            pyarrow.csv.write_csv(table, directory / f"t{number}.csv", pyarrow.csv.WriteOptions(quoting_style="none"))
    return directory


def measure_process(code, *argv):
    """Run `code` and return its CPU seconds, wall seconds and peak gigabytes, including its child processes."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-c", code, *map(str, argv)])
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert status == 0
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - start, usage.ru_maxrss / 1e6


def measure_ingest(directory):
    workspace = directory.with_name("workspace")
    shutil.rmtree(workspace, ignore_errors=True)
    return measure_process(INGEST_SCRIPT, directory, workspace)


def measure_cpu_time(function, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def benchmark_speed(scratch_directory, ydata, repeats):
    tiny = make_orders(20_000).select([0, 3, 6, 10, 15])
    cases = {
        "mixed": ("1M x 20, every type", lambda: [make_orders(1_000_000)]),
        "numbers": ("1M x 10, numbers", lambda: [make_measurements(1_000_000, 10)]),
        "wide": ("2,000 x 5,000", lambda: [make_measurements(2000, 5000)]),
        "tiny": ("2,000 files of 10 x 5", lambda: (tiny.slice(start, 10) for start in range(0, 20_000, 10))),
    }
    print("| Input | Ingest, CPU s | read_csv, CPU s | Ratio | Ratio of wall times |\n|---|---|---|---|---|")
    for name, (label, make_tables) in cases.items():
        directory = write_csv_files(scratch_directory / name, make_tables)
        ingest, read_csv = np.min(
            [[measure_ingest(directory), measure_process(READ_CSV_SCRIPT, directory)] for _ in range(repeats)], axis=0
        )
        cpu_ratio, wall_ratio, _ = ingest / read_csv
        print(f"| {label} | {ingest[0]:.2f} | {read_csv[0]:.2f} | {cpu_ratio:.1f} | {wall_ratio:.1f} |")
    path = scratch_directory / "orders.parquet"
    pd.read_csv(scratch_directory / "mixed/t0.csv", engine="pyarrow").astype({"due": "M8[us]"}).to_parquet(path)
    layout = profile_file(path)[0].layout
    ratio = measure_cpu_time(lambda: load_table(path, layout)) / measure_cpu_time(lambda: pd.read_parquet(path))
    print(f"load_table takes {ratio:.2f} times read_parquet")
    for row_count in (1000, 100_000) if ydata else ():
        directory = scratch_directory / f"ydata{row_count}"
        path = write_csv_files(directory, lambda row_count=row_count: [make_orders(row_count)]) / "t0.csv"
        frame = pd.read_csv(path)
        output = subprocess.check_output([ydata, "-c", YDATA_SCRIPT, path], stderr=subprocess.DEVNULL)
        ydata_seconds = float(output.split()[-1])
        seconds = measure_cpu_time(lambda frame=frame: profile_frame(frame))
        speedup = ydata_seconds / seconds
        print(f"{row_count:,} x 20: {seconds:.3f} s, ydata-profiling {ydata_seconds:.2f} s: {speedup:.0f} times faster")


def benchmark_memory(scratch_directory, gigabytes):
    directory = scratch_directory / "large"
    directory.mkdir(parents=True, exist_ok=True)
    path, table, blocks = directory / "orders.csv", make_orders(1_000_000), []
    # Three million distinct keys reach a column's hash limit, so later blocks may repeat.
    for number in range(3):
        shifted_columns = {name: pc.add(table[name], number * 10**7) for name in ("order_id", "count_4", "amount_5")}
        shifted_columns["reference"] = pc.replace_substring(table["reference"], "R", f"R{number}")
        block = pa.table({name: shifted_columns.get(name, table[name]) for name in table.column_names})
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
        pyarrow.csv.write_csv(block, stream := pa.BufferOutputStream(), options)
        blocks.append(stream.getvalue())
    with path.open("wb") as file:
        file.write(",".join(table.column_names).encode() + b"\n")
        while file.tell() < gigabytes * 1e9:
            file.write(blocks[0])
            blocks.append(blocks.pop(0))
    del table, block, blocks, shifted_columns, stream
    pa.default_memory_pool().release_unused()  # A child's peak starts from its parent's size.
    try:
        seconds, _, peak = measure_ingest(directory)
        print(f"{path.stat().st_size / 1e9:.1f} GB: peak {peak:.2f} GB, {seconds:.0f} CPU s")
    finally:
        path.unlink()


def benchmark_corpus(directory):
    """Profile each distinct delimited, Parquet and workbook file. JSON and text files are often not tables."""
    warnings.simplefilter("ignore")
    counts, seen_digests = Counter(), set()
    for path in sorted(directory.rglob("*")):
        if get_file_format(path.name) not in ("delimited", "parquet", "workbook") or not path.is_file():
            continue
        if (digest := xxh3_64_digest(path.read_bytes())) in seen_digests:
            continue
        seen_digests.add(digest)
        try:
            profile = profile_file(path)[0]
        except KGFarmError as error:
            counts["rejected"] += 1
            print(f"rejected\t{path}\t{error}")
            continue
        counts["read"] += 1
        if path.suffix in (".csv", ".tsv"):
            try:
                separator = "," if path.suffix == ".csv" else "\t"
                pandas_shape = pd.read_csv(path, sep=separator, encoding_errors="replace", dtype=object).shape
            except ValueError:
                pandas_shape = None
            shape = (profile.row_count, len(profile.columns))
            counts["same shape" if shape == pandas_shape else "other shape" if pandas_shape else "pandas fails"] += 1
            if shape != pandas_shape:
                notes = [note for note in profile.guesses if not note.startswith("Column")]
                print(f"shape\t{path}\t{shape}\t{pandas_shape}\t{' '.join(notes)}")
    print(dict(counts), f"{counts['read'] / len(seen_digests):.2%} read")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=["speed", "memory", "corpus"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--ydata", help="the python of an environment with ydata-profiling")
    parser.add_argument("--gigabytes", type=float, default=5)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.benchmark == "speed":
        benchmark_speed(arguments.directory, arguments.ydata, arguments.repeats)
    elif arguments.benchmark == "memory":
        benchmark_memory(arguments.directory, arguments.gigabytes)
    else:
        benchmark_corpus(arguments.directory)


if __name__ == "__main__":
    main()
