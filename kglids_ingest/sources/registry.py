"""Opens the `DataSource` that stores a path."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

lazy import pyarrow as pa

from kglids_ingest.errors import InputError, KGFarmError
from kglids_ingest.filesystem import ServerUrl, ensure_local_copy, join_path
from kglids_ingest.sources.base import DataSource
from kglids_ingest.sources.databases.duckdb import DuckdbFile
from kglids_ingest.sources.databases.postgresql import PostgresqlServer
from kglids_ingest.sources.databases.sqlalchemy import SqlalchemyServer
from kglids_ingest.sources.databases.sqlite import SqliteFile
from kglids_ingest.sources.delta import DeltaDirectory
from kglids_ingest.sources.files import TableFile
from kglids_ingest.sources.locations import DELTA_LOG, get_database_log_paths, is_database_file
from kglids_ingest.sources.parquet_dataset import ParquetDataset


def split_table_path(root: Path, path: str) -> tuple[str, str]:
    """Split `path` below `root` into the location that stores the table, and the table's name in that location."""
    if isinstance(root, ServerUrl):
        return "", path
    for slash in re.finditer("/", path):
        if is_database_file(location := path[: slash.start()]) and join_path(root, location).is_file():
            return location, path[slash.end() :]
    return path, ""


@contextmanager
def open_source(root: Path, location: str) -> Iterator[DataSource]:
    """Open the server `root`, or the file or directory at `location` below it. A remote one is downloaded first."""
    if isinstance(root, ServerUrl):
        server_type = PostgresqlServer if root.startswith("postgres") else SqlalchemyServer
        with wrap_source_errors(root, server_type.get_read_errors), closing(server_type(root)) as server:
            yield server
        return
    log_files = get_database_log_paths(location) if is_database_file(location) else []
    with ensure_local_copy(root, location, log_files) as local_root:
        path = local_root / location
        if not (path.is_dir() or is_database_file(location)):
            yield TableFile(path)
            return
        source_type = _detect_source_type(path)
        with wrap_source_errors(path.name, source_type.get_read_errors), closing(source_type(path)) as source:
            yield source


def _detect_source_type(path: Path) -> type[DeltaDirectory | ParquetDataset | SqliteFile | DuckdbFile]:
    if path.is_dir():
        return DeltaDirectory if (path / DELTA_LOG).is_dir() else ParquetDataset
    with path.open("rb") as file:
        header = file.read(16)
    if header == b"SQLite format 3\0":
        return SqliteFile
    if header[8:12] == b"DUCK":
        return DuckdbFile
    raise InputError(f"Cannot read {path.name}: it is not a SQLite or DuckDB database, or it is damaged or encrypted.")


@contextmanager
def wrap_source_errors(name: str, get_read_errors: Callable[[], tuple[type[Exception], ...]]) -> Iterator[None]:
    """Convert the errors of a source's library to an `InputError` that names the source."""
    try:
        yield
    except KGFarmError as error:
        raise InputError(f"Cannot read {name}: {error}") from error
    except (OSError, pa.ArrowException, *get_read_errors()) as error:
        raise InputError(f"Cannot read {name}: {' '.join(str(error).split())[:300].rstrip('.')}.") from error
