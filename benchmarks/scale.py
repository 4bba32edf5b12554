"""Times ingest and search on a data lake of the size used in the KGFarm thesis, and on a tenth of it.

python -m benchmarks.scale CORPUS SCRATCH
"""

import argparse
import os
import random
import shutil
import threading
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import count, islice
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
from pyarrow import csv

from kgfarm import KGFarm

TABLE_COUNT, COLUMN_COUNT, PIPELINE_COUNT = 3_700, 140_000, 13_800


def read_text_table(path):
    try:
        names = csv.open_csv(path).schema.names
        table = csv.read_csv(path, convert_options=csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())))
    except pa.ArrowException, UnicodeError:
        return None
    return table if table.num_rows > 1 and 1 < table.num_columns == len(set(names)) else None


def build_data_directory(corpus, data_directory, scale):
    """Copy the directories of `corpus` in a seeded order, repeatedly, until `scale` times the counts are reached.

    Each table retains a random 90% of its rows, and is widened with columns of other tables, since the thesis's
    tables have more columns. Pipelines are repeated under new names, in the directories of the same tables.
    """
    files_by_directory = defaultdict(list)
    for path in sorted(corpus.rglob("*")):
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(corpus).parts):
            files_by_directory[path.parent].append(path)
    directories = random.Random(0).sample(sorted(files_by_directory), len(files_by_directory))
    paths = [*files_by_directory[directory] for directory in directories]

    def cycle_files(*suffixes):
        return ((copy_index, path) for copy_index in count() for path in paths if path.suffix in suffixes)

    def make_output_path(copy_index, path, prefix=""):
        directory = data_directory / f"copy-{copy_index}" / path.parent.relative_to(corpus)
        directory.mkdir(parents=True, exist_ok=True)
        return directory / f"{prefix}{path.name}"

    rng, column_pool, column_count = np.random.default_rng(0), [], 0
    tables = ((copy_index, path, table) for copy_index, path in cycle_files(".csv") if (table := read_text_table(path)))
    for table_count, (table_copy_index, path, table) in enumerate(islice(tables, round(TABLE_COUNT * scale)), 1):
        table = table.filter(np.append([True, True], rng.random(table.num_rows - 2) < 0.9))
        original_columns = list(zip(table.column_names, table.slice(0, 2000).columns, strict=True))[:30]
        column_deficit = table_count * COLUMN_COUNT // TABLE_COUNT - column_count - table.num_columns
        for _ in range(min(column_deficit, 60) if column_pool else 0):
            name, column = column_pool[rng.integers(len(column_pool))]
            if name not in table.column_names and column.nbytes < 30 * len(column):
                table = table.append_column(name, column.take(rng.integers(len(column), size=table.num_rows)))
        column_pool += [(name, pa.array(column.to_pylist(), pa.string())) for name, column in original_columns]
        column_count += table.num_columns
        csv.write_csv(table, make_output_path(table_copy_index, path))
    for copy_index, path in islice(cycle_files(".py", ".ipynb"), round(PIPELINE_COUNT * scale)):
        os.link(path, make_output_path(copy_index % (table_copy_index + 1), path, f"{copy_index}-"))


def measure_seconds(function):
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_seconds_and_memory(function):
    """Return the duration of `function`, and the peak total RSS of this process and its workers in gigabytes."""
    rss_samples, is_finished, parent = [0], threading.Event(), psutil.Process()

    def sample_rss():
        while not is_finished.wait(1):
            with suppress(psutil.NoSuchProcess):
                processes = [parent, *parent.children(recursive=True)]
                rss_samples.append(sum(process.memory_info().rss for process in processes))

    threading.Thread(target=sample_rss, daemon=True).start()
    seconds = measure_seconds(function)
    is_finished.set()
    return seconds, max(rss_samples) / 1e9


def sample_queries(farm):
    """Return an entity, a feature and the rows of each of 30 random feature views."""
    views = farm.get_feature_views()
    views = views[views["entities"].map(bool) & views["features"].map(bool)].sample(30, random_state=0)
    return [(view.entities[0], view.features[-1], farm.load_table(view.table)) for view in views.itertuples()]


def measure_incremental_ingests(data_directory, workspace, paths):
    """For each of `paths`, append a row or a statement, yield the seconds of an ingest, and restore the file."""
    for path in paths:
        content = path.read_bytes()
        extra_line = content.splitlines(keepends=True)[-1] if path.suffix == ".csv" else b"\nprint(len([]))\n"
        path.unlink()  # A pipeline is a hard link into the corpus.
        path.write_bytes(content + extra_line)
        try:
            yield measure_seconds(lambda: KGFarm(workspace).ingest(data_directory, progress=False))
        finally:
            path.write_bytes(content)
        KGFarm(workspace).ingest(data_directory, progress=False)


def collect_metrics(data_directory, workspace, queries):
    """Yield each metric's name and value. An empty list of `queries` is filled, so that later scales reuse it."""
    shutil.rmtree(workspace, ignore_errors=True)
    farm = KGFarm(workspace)
    seconds, gigabytes = measure_seconds_and_memory(lambda: farm.ingest(data_directory))
    yield "first ingest, s", seconds
    yield "peak memory, GB", gigabytes
    yield "graph on disk, GB", sum(path.stat().st_size for path in workspace.glob("graph/*/*")) / 1e9
    yield "nothing changed, s", measure_seconds(lambda: KGFarm(workspace).ingest(data_directory))
    tables = farm.get_tables()
    yield "tables", len(tables)
    yield "columns", tables["columns"].sum()
    yield "pipelines", len(farm.get_pipelines())

    if not queries:
        queries += sample_queries(farm)
    searches = {
        "search": lambda farm, entity, feature, frame: farm.search(feature),
        "identify_features": lambda farm, entity, feature, frame: farm.identify_features(entity, feature),
        "search_enrichment_options": lambda farm, entity, feature, frame: farm.search_enrichment_options(frame),
    }
    for name, run_search in searches.items():
        fresh_farm = KGFarm(workspace)
        cold_ms, *warm_ms = (measure_seconds(partial(run_search, fresh_farm, *query)) * 1000 for query in queries)
        yield f"{name}, first call, ms", cold_ms
        yield f"{name}, median, ms", np.median(warm_ms)
        yield f"{name}, slowest, ms", max(warm_ms)

    for file_type, pattern, file_count in [("table", "*.csv", 7), ("script", "*.py", 3)]:
        paths = random.Random(0).sample(sorted(data_directory.rglob(pattern)), file_count)
        durations = list(measure_incremental_ingests(data_directory, workspace, paths))
        yield f"one {file_type} changed, median, s", np.median(durations)
        yield f"one {file_type} changed, slowest, s", max(durations)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a directory of repositories with notebooks and their tables")
    parser.add_argument("scratch", type=Path, help="the output directory, on the same file system as the corpus")
    parser.add_argument("--scales", type=float, nargs="+", default=[0.1, 1])
    arguments = parser.parse_args()
    metrics, queries = {}, []
    for scale in sorted(arguments.scales):
        if not (data_directory := arguments.scratch / f"data-{scale:g}").exists():
            build_data_directory(arguments.corpus, data_directory, scale)
        metrics[scale] = dict(collect_metrics(data_directory, arguments.scratch / f"workspace-{scale:g}", queries))
    table = pd.DataFrame(metrics)
    print(table.assign(ratio=table.iloc[:, -1] / table.iloc[:, 0]).round(2).to_string())


if __name__ == "__main__":
    main()
