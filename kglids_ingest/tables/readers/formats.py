"""The supported file formats and their size limits."""

from pathlib import PurePosixPath
from typing import Literal

from kglids_ingest.errors import InputError

MAX_COLUMNS = 50_000
MAX_ROW_BYTES = 16 << 20
MAX_DECOMPRESSED_BYTES = 256 << 30
MAX_COMPRESSION_RATIO = 500  # Applies once the decompressed size exceeds `MAX_DOCUMENT_BYTES`.
MAX_DOCUMENT_BYTES = 512 << 20  # For JSON documents and workbooks, which cannot be read in chunks.
MAX_SHEET_CELLS = 50_000_000

type FileFormat = Literal["delimited", "text", "parquet", "json", "workbook"]
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
FORMAT_BY_SUFFIX: dict[str, FileFormat] = {
    **dict.fromkeys((".csv", ".tsv", ".psv", ".tab"), "delimited"),
    **dict.fromkeys((".txt", ".dat", ".data"), "text"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbook"),
}


def get_file_format(file_name: str) -> FileFormat | None:
    path = PurePosixPath(file_name.lower())
    if path.name.startswith(("~$", "._")):  # Office lock files and macOS resource forks.
        return None
    if path.suffix in COMPRESSION_SUFFIXES:
        inner_format = FORMAT_BY_SUFFIX.get(PurePosixPath(path.stem).suffix)
        return None if inner_format in ("parquet", "workbook") else inner_format
    return FORMAT_BY_SUFFIX.get(path.suffix)


def is_table_file(name: str) -> bool:
    """Return whether a file called `name` may contain a table."""
    return get_file_format(name) is not None


def reject_placeholder(file_name: str, text: str) -> None:
    """Raise if `text`, the start of a file, is a placeholder that a clone or a download left instead of the data."""
    prefix = text.lstrip()[:100].lower()
    if prefix.startswith("version https://git-lfs."):
        raise InputError("the file is a Git LFS pointer, not the data. Run `git lfs pull`.")
    if prefix.startswith(("<!doctype html", "<html")) and get_file_format(file_name) != "text":
        raise InputError("the file is a web page, not a table. Download the raw file, or save it as CSV.")


def validate_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(f"it has {column_count:,} columns and the limit is {MAX_COLUMNS:,}. Split or transpose it.")
