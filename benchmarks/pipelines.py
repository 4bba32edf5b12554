"""Measures the pipeline analyzer on real pipelines: accuracy against labels, speed, and absence of crashes.

python -m benchmarks.pipelines labels LABELS.json CORPUS [--verbose]
python -m benchmarks.pipelines speed CORPUS
python -m benchmarks.pipelines sweep CORPUS [--leaks 30]

CORPUS contains a directory for each repository, named owner+name. --cache DIR stores table profiles between runs.
"""

import argparse
import gc
import json
import random
import re
import tempfile
import time
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import mean, median

import libcst
import pyoxigraph

from kgfarm.graph.named_queries import load_named_query
from kglids_ingest.errors import KGFarmError
from kglids_ingest.operations import BUILTIN_OPERATIONS
from kglids_ingest.pipelines import (
    IndexedTable,
    TableIndex,
    analyze_pipeline,
    build_library_triples,
    get_table_key,
    is_pipeline_file,
)
from kglids_ingest.pipelines.python.notebook_reader import read_cells
from kglids_ingest.pipelines.python.syntax_repair import InvalidCellError, repair_syntax
from kglids_ingest.rdf import PREFIXES, RESOURCE, Iri, TripleBuffer
from kglids_ingest.tables import ColumnProfile, LogicalType, is_table_file, profile_file

PREFIX_DECLARATIONS = "".join(f"@prefix {prefix}: <{iri}> .\n" for prefix, iri in PREFIXES.items())
PIPELINE_IRI = RESOURCE / "pipeline"
SCORED_OPERATIONS = set(BUILTIN_OPERATIONS) - {"outliers"}


class Repository:
    """A directory of the corpus. Only the tables that its pipelines depend on are profiled."""

    def __init__(self, root, cache_directory):
        self.root = root
        paths = sorted(file.relative_to(root).as_posix() for file in root.rglob("*") if file.is_file())
        paths = [path for path in paths if not any(part.startswith(".") for part in path.split("/"))]
        self.pipelines = list(filter(is_pipeline_file, paths))
        self._table_keys = {path: get_table_key(path) for path in paths if is_table_file(path)}
        self._cache_file = cache_directory / f"{root.name}.json"
        self._profiles = json.loads(self._cache_file.read_text()) if self._cache_file.exists() else {}
        self._build_index()

    def _build_index(self):
        self.tables = []
        for tables in self._profiles.values():
            for iri, path, sheet, layout, records, row_count in tables:
                columns = tuple(
                    ColumnProfile(name, LogicalType(type_name), row_count, null_count, distinct_count)
                    for name, type_name, null_count, distinct_count in records
                )
                self.tables.append(IndexedTable(Iri(iri), path, sheet, layout, columns, row_count))
        self.index = TableIndex(self.tables, self.pipelines)

    def _profile_tables(self, path):
        with suppress(KGFarmError):
            for table in profile_file(self.root / path):
                records = [
                    (column.name, column.type, column.null_count, column.distinct_count) for column in table.columns
                ]
                iri = RESOURCE.join_path(path) / (table.sheet or "table")
                yield iri, path, table.sheet, table.layout, records, table.row_count

    def analyze_file(self, path):
        while True:
            analysis = analyze_pipeline(self.root, path, PIPELINE_IRI, self.index, BUILTIN_OPERATIONS)
            required = (file for file, key in self._table_keys.items() if key in analysis.dependencies)
            unprofiled = [file for file in required if file not in self._profiles]
            if not unprofiled:
                return analysis
            self._profiles |= {file: list(self._profile_tables(file)) for file in unprofiled}
            self._cache_file.write_text(json.dumps(self._profiles))
            self._build_index()


def iterate_repositories(arguments):
    directories = sorted(path for path in arguments.corpus.iterdir() if path.is_dir())
    return (Repository(directory, arguments.cache) for directory in directories)


def create_store(*buffers):
    store = pyoxigraph.Store()
    turtle = "\n".join(*triples.lines for triples in buffers)
    store.load(PREFIX_DECLARATIONS + turtle, pyoxigraph.RdfFormat.TURTLE)
    return store


def run_named_query(store, name):
    rows = store.query(load_named_query(name).render())
    return [{variable.value: row[variable].value for variable in rows.variables if row[variable]} for row in rows]


def compute_f1(actual, expected):
    return 2 * len(actual & expected) / (len(actual) + len(expected)) if actual or expected else 1.0


def make_name_mapper(table, assigned_names):
    """Return a function from a column name in the labels, which is the pipeline's, to its name in `table`."""
    names = [column.name for column in table.columns]
    by_position = {str(position): name for name, position, _ in json.loads(table.layout)["columns"]}
    return lambda name: name.strip() if name.strip() in names else (assigned_names | by_position).get(name, name)


def find_assigned_names(root, path, table):
    """Map the names in the first list of the pipeline's code that is as wide as `table` to the table's columns."""
    code = "\n".join(cell.code for cell in read_cells(root, path))
    for items, words in re.findall(r"""\[((?:\s*["'][^"'\n]+["']\s*,?)+)\s*\]|=\s*'((?:[\w ]|\\\n)+)'""", code):
        names = re.findall(r"""["']([^"'\n]+)["']""", items) or words.replace("\\\n", "").split()
        if len(names) == len(table.columns):
            return dict(zip(names, (column.name for column in table.columns), strict=True))
    return {}


def compare_with_label(label, repository):
    """Return the actual and the expected pairs, first for operations and then for roles."""
    analysis = repository.analyze_file(label["pipeline"])
    labeled_table = next((table for table in repository.tables if table.path == label["table"]), None)
    # A repository can contain copies of a table, of which the label names only one.
    columns = TripleBuffer()
    for table in repository.tables:
        if labeled_table and table.signature == labeled_table.signature:
            for column in table.columns:
                columns.add(table.iri / column.name, "", {"kglids:isPartOf": table.iri, "schema:name": column.name})
    store = create_store(analysis.triples, columns, build_library_triples([], BUILTIN_OPERATIONS.values()))
    map_name = str
    if labeled_table:
        assigned_names = find_assigned_names(repository.root, label["pipeline"], labeled_table)
        map_name = make_name_mapper(labeled_table, assigned_names)
    ignored = {(kind, map_name(str(column))) for kind, column in label["unsure"]}
    expected_uses = {(name, map_name(str(column))) for name, column in label["applied"] if name in SCORED_OPERATIONS}
    expected_roles = {(role, map_name(str(column))) for role in ("selected", "discarded") for column in label[role]}
    if label["target"] is not None:
        expected_roles.add(("target", map_name(str(label["target"]))))
    use_rows = (row for row in run_named_query(store, "operations") if row["operation"] in SCORED_OPERATIONS)
    actual_uses = {(row["operation"], row["column"]) for row in use_rows}
    actual_roles = {(row["role"], row["column"]) for row in run_named_query(store, "feature_usage")}
    return (actual_uses - ignored, expected_uses - ignored), (actual_roles - ignored, expected_roles - ignored)


def measure_accuracy(arguments):
    scores = []
    for label in json.loads(arguments.labels.read_text()):
        root = arguments.corpus / label["repository"].replace("/", "+")
        comparisons = compare_with_label(label, Repository(root, arguments.cache))
        scores.append([compute_f1(actual, expected) for actual, expected in comparisons])
        if arguments.verbose and scores[-1] != [1, 1]:
            print(f"{scores[-1][0]:.2f} {scores[-1][1]:.2f} {root.name}/{label['pipeline']}")
            for actual, expected in comparisons:
                print(
                    f"    false negatives {sorted(expected - actual)}\n    false positives {sorted(actual - expected)}"
                )
    operation_f1, role_f1 = map(mean, zip(*scores, strict=True))
    print(f"{len(scores)} pipelines: mean F1 {operation_f1:.3f} for operations, {role_f1:.3f} for roles")


def sweep_corpus(arguments):
    counts, leaks = Counter(), []
    for repository in iterate_repositories(arguments):
        for path in repository.pipelines:
            counts["pipelines"] += 1
            try:
                analysis = repository.analyze_file(path)
            except KGFarmError as error:
                counts["rejected"] += 1
                print(f"rejected: {repository.root.name}/{error}")
                continue
            store = create_store(analysis.triples)
            counts["triples"] += len(store)
            counts["statements"] += sum(line.endswith("a kglids:Statement .") for line in analysis.triples.lines)
            counts["with a table"] += any("pipeline:readsTable" in line for line in analysis.triples.lines)
            counts["with skipped lines"] += any("skipped" in note for note in analysis.notes)
            counts["partly analyzed"] += any("too complex" in note for note in analysis.notes)
            leaks += [(f"{repository.root.name}/{path}", row) for row in run_named_query(store, "leaks")]
    print(", ".join(f"{count:,} {name}" for name, count in counts.items()), f"and {len(leaks):,} leaks; no crash")
    for path, row in random.Random(arguments.seed).sample(leaks, min(arguments.leaks, len(leaks))):
        print(f"{path} | cell {row['cell']} line {row['line']} | {row['reason']}")


def measure_cpu_time(function, *arguments):
    """Return the CPU seconds of `function(*arguments)`, including the collection of only its garbage."""
    gc.collect()
    gc.freeze()
    start = time.process_time()
    function(*arguments)
    gc.collect()
    return time.process_time() - start


def read_repaired_code(root, path):
    """Return the code that the analyzer passes to libcst, as one module."""
    cells = []
    for cell in read_cells(root, path):
        with suppress(InvalidCellError):
            cells.append(repair_syntax(cell.code).code)
    return "\n".join(cells)


def measure_speed(arguments):
    timings = {".py": [], ".ipynb": []}
    for repository in iterate_repositories(arguments):
        for path in repository.pipelines[arguments.seed % arguments.every :: arguments.every]:
            with suppress(KGFarmError, libcst.ParserSyntaxError):
                modules = repository.analyze_file(path).modules
                code = "\n".join(read_repaired_code(repository.root, file) for file in (path, *modules))
                inputs = (repository.root, path, PIPELINE_IRI, repository.index, BUILTIN_OPERATIONS)
                runs = [
                    (measure_cpu_time(libcst.parse_module, code), measure_cpu_time(analyze_pipeline, *inputs))
                    for _ in range(2)
                ]
                timings[Path(path).suffix.lower()].append(list(map(min, zip(*runs, strict=True))))
    for suffix, pairs in {**timings, "all": [*timings[".py"], *timings[".ipynb"]]}.items():
        if pairs:
            parse_total, analysis_total = map(sum, zip(*pairs, strict=True))
            ratios = [analysis_time / parse_time for parse_time, analysis_time in pairs if parse_time]
            print(
                f"{suffix:7}{len(pairs):5} files: {analysis_total / parse_total:.2f} times a bare parse"
                f" (median {median(ratios):.2f}), {len(pairs) / analysis_total:.0f} files/s"
            )
    measure_output_overhead(arguments.cache)


def measure_output_overhead(directory):
    """Time a notebook of 200 cells without outputs, and with 50 MB of them."""
    for output_bytes in (0, 250_000):
        output = {"output_type": "display_data", "data": {"image/png": "A" * output_bytes}}
        cell = {"cell_type": "code", "outputs": [output], "source": ["df['a'] = np.log(df['b'] + 1)\n"] * 5}
        (directory / "outputs.ipynb").write_text(json.dumps({"cells": [cell] * 200}, indent=1))
        inputs = (directory, "outputs.ipynb", PIPELINE_IRI, TableIndex([]), BUILTIN_OPERATIONS)
        seconds = min(measure_cpu_time(analyze_pipeline, *inputs) for _ in range(3))
        print(f"{output_bytes / 5000:.0f} MB of outputs: {seconds:.3f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    subparsers = parser.add_subparsers(required=True)
    for name, function in {"labels": measure_accuracy, "speed": measure_speed, "sweep": sweep_corpus}.items():
        subparser = subparsers.add_parser(name)
        if name == "labels":
            subparser.add_argument("labels", type=Path)
        subparser.add_argument("corpus", type=Path)
        subparser.add_argument("--cache", type=Path)
        subparser.add_argument("--verbose", action="store_true", help="print each false positive and false negative")
        subparser.add_argument("--leaks", type=int, default=0, help="print this many sampled leak reports")
        subparser.add_argument("--every", type=int, default=5, help="time every nth pipeline")
        subparser.add_argument("--seed", type=int, default=0)
        subparser.set_defaults(function=function)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as temporary_directory:
        arguments.cache = arguments.cache or Path(temporary_directory)
        arguments.cache.mkdir(parents=True, exist_ok=True)
        arguments.function(arguments)


if __name__ == "__main__":
    main()
