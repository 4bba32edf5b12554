"""Maps each file format to its reader."""

from collections.abc import Callable
from pathlib import Path

from kglids_ingest.errors import InputError
from kglids_ingest.tables.readers.base import TableReader
from kglids_ingest.tables.readers.formats import FORMAT_BY_SUFFIX, FileFormat, get_file_format
lazy from kglids_ingest.tables.readers import csv, excel, json, parquet

# Each entry is a function, so that a reader and its libraries are imported on first use.
_READERS: dict[FileFormat, Callable[[], TableReader]] = {
    "delimited": lambda: csv,
    "text": lambda: csv,
    "parquet": lambda: parquet,
    "json": lambda: json,
    "workbook": lambda: excel,
}


def get_reader(path: Path) -> TableReader:
    if not (file_format := get_file_format(path.name)):
        raise InputError(f"its suffix must be one of {', '.join(FORMAT_BY_SUFFIX)}. Rename the file.")
    return _READERS[file_format]()
