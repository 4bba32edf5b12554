"""Recognizes, from paths alone, the files and directories that store tables in a format other than a table file's."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

DELTA_LOG = "_delta_log"
DATABASE_SUFFIXES = (".sqlite", ".sqlite3", ".db", ".db3", ".s3db", ".duckdb", ".ddb")
UNSUPPORTED_SUFFIXES = {
    *(".feather", ".arrow", ".orc", ".avro", ".h5", ".hdf5", ".arff", ".dbf", ".mdb", ".accdb"),
    *(".sav", ".zsav", ".dta", ".sas7bdat", ".xpt", ".rds", ".rda", ".rdata", ".numbers"),
}
_PARQUET_SUFFIXES = (".parquet", ".pq")
_PARTITION_DIRECTORIES = re.compile(r"(?:(?:^|/)[^/=]+=[^/]*)+$")
# The part names of Spark, Dask and pyarrow.dataset, and those of pyarrow's `write_to_dataset`.
_PART_NAME = re.compile(r"part[-._]\d|[0-9a-f]{32}-\d+\.")


def is_database_file(name: str) -> bool:
    return name.lower().endswith(DATABASE_SUFFIXES)


def get_database_log_paths(path: str) -> list[str]:
    """Return the paths of SQLite's and DuckDB's logs, which contain changes that are not yet in the file `path`."""
    return [f"{path}-wal", f"{path}-journal", f"{path}.wal"]


def find_delta_tables(files: Iterable[str]) -> dict[str, list[str]]:
    """Map the directory of each Delta table among the relative paths `files` to the files of its log."""
    logs = defaultdict(list)
    for path in files:
        if (index := f"/{path}".find(f"/{DELTA_LOG}/")) >= 0:
            logs[path[:index].removesuffix("/")].append(path)
    return logs


def find_parquet_datasets(files: Collection[str], root_name: str = "") -> dict[str, list[str]]:
    """Map each directory that is one Parquet table to its parts. `files` are relative to a directory `root_name`."""
    datasets = defaultdict(list)
    for path in files:
        if path.lower().endswith(_PARQUET_SUFFIXES):
            parent, _, name = path.rpartition("/")
            directory = _PARTITION_DIRECTORIES.sub("", parent) if "=" in parent else parent
            if directory != parent or _PART_NAME.match(name) or (parent or root_name).endswith(_PARQUET_SUFFIXES):
                datasets[directory].append(path)
    return {directory: parts for directory, parts in datasets.items() if not _has_named_tables(parts)}


def _has_named_tables(parts: list[str]) -> bool:
    """Return whether one partition has files such as `orders.parquet` and `users.parquet`, which are not parts."""
    parents = (parent for parent, _, name in (part.rpartition("/") for part in parts) if not re.search(r"\d", name))
    return any(count > 1 for count in Counter(parents).values())
