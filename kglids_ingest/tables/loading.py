"""Profiles a file, and loads it again exactly as it was profiled."""

import codecs
import csv
import json
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
lazy import pandas as pd

from kglids_ingest.errors import InputError, KGFarmError, make_unknown_name_error
from kglids_ingest.tables.profiling.profile import TableProfile
from kglids_ingest.tables.profiling.profiler import profile_chunks
from kglids_ingest.tables.readers.base import Chunk, RawTable, ReadPlan
from kglids_ingest.tables.readers.formats import get_file_format, reject_placeholder
from kglids_ingest.tables.readers.registry import get_reader
from kglids_ingest.tables.settings import TableSettings
from kglids_ingest.tables.types.arrow import ArrowColumn, map_columns, normalize_array, to_pandas
from kglids_ingest.tables.types.column_format import ColumnFormat

type ColumnReader = Callable[[ReadPlan, Sequence[int]], Iterable[Chunk]]
type TypedChunk = dict[str, ArrowColumn]
_LAYOUT_VERSION = 1
_READ_ERRORS = (OSError, pa.ArrowException, csv.Error, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


def profile_file(path: Path, settings: Mapping[str, Any] = frozendict()) -> list[TableProfile]:
    """Profile each table in a file.

    Parameters
    ----------
    path : Path
        File to read. Its suffix selects the format.
    settings : mapping, optional
        The file's entry in `kgfarm.toml`, such as `{"decimal": ","}`. Each setting overrides a detected value.

    Returns
    -------
    list of TableProfile
        One profile, or one for each sheet of a workbook. Empty for a JSON or text file that is not a table.

    Raises
    ------
    KGFarmError
        If the file cannot be read or `settings` is invalid.
    """
    path = Path(path)
    with _wrap_read_errors(path):
        table_settings = TableSettings.from_mapping(settings)
        reader = get_reader(path)
        _validate_file_start(path)
        return profile_raw_tables(reader.find_tables(path, table_settings), table_settings)


def profile_raw_tables(tables: Sequence[RawTable], settings: TableSettings) -> list[TableProfile]:
    column_names = [name for table in tables for name in table.column_names]
    for name in settings.types if tables else ():
        if name not in column_names:
            raise make_unknown_name_error("column", name, column_names, "Correct `types` in kgfarm.toml.")
    return [_profile_table(table, settings) for table in tables if table.column_names]


def load_table(path: Path, layout: str, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Load a profiled table, without detecting its header or types again.

    Parameters
    ----------
    path : Path
        File that was profiled.
    layout : str
        The `layout` of its `TableProfile`.
    columns : sequence of str, optional
        Columns to load, in this order. All by default.

    Returns
    -------
    DataFrame
        The table, typed as in its profile. Integer and boolean columns with nulls have nullable dtypes.

    Raises
    ------
    KGFarmError
        If the file cannot be read, `layout` has another version, or a name in `columns` is unknown.
    """
    return concatenate_chunks(read_file_chunks(Path(path), layout, columns))


def read_file_chunks(path: Path, layout: str, columns: Sequence[str] | None) -> Iterator[TypedChunk]:
    with _wrap_read_errors(path):
        yield from read_typed_chunks(partial(get_reader(path).read_columns, path), layout, columns)


def concatenate_chunks(chunks: Iterable[TypedChunk]) -> pd.DataFrame:
    first, *others = chunks
    if others:
        first = {name: pa.chunked_array([normalize_array(chunk[name]) for chunk in (first, *others)]) for name in first}
    return pd.DataFrame({name: to_pandas(column) for name, column in first.items()}, copy=False)


def read_typed_chunks(read_columns: ColumnReader, layout: str, columns: Sequence[str] | None) -> Iterator[TypedChunk]:
    stored_layout = json.loads(layout)
    if (version := stored_layout.get("version")) != _LAYOUT_VERSION:
        raise InputError(f"its layout must have version {_LAYOUT_VERSION}, got {version}. Ingest it again.")
    indices = {name: index for name, index, _ in stored_layout["columns"]}
    stored_formats = {name: fields for name, _, fields in stored_layout["columns"]}
    names = list(indices if columns is None else dict.fromkeys(columns))
    for name in names:
        if name not in indices:
            raise make_unknown_name_error("column", name, indices)
    formats = [ColumnFormat.from_dict(stored_formats[name]) for name in names]
    try:
        for chunk in read_columns(stored_layout["plan"], [indices[name] for name in names]):
            yield dict(zip(names, map_columns(ColumnFormat.parse_column, formats, chunk), strict=True))
    except IndexError as error:
        raise InputError("its columns have changed. Ingest it again.") from error


def _validate_file_start(path: Path) -> None:
    with path.open("rb") as file:
        first_bytes = file.read(1024).removeprefix(codecs.BOM_UTF8).lstrip()
    reject_placeholder(path.name, first_bytes.decode("latin-1"))
    if get_file_format(path.name) == "workbook" and b"\0" not in first_bytes and b"\n" in first_bytes:
        raise InputError("the file is text, not a workbook. Change its suffix to .csv.")


@contextmanager
def _wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert any error that an invalid file causes to an `InputError` that names `path`."""
    try:
        yield
    except KGFarmError as error:
        raise InputError(f"Cannot read {path.name}: {error}") from error
    except UnicodeError as error:
        cause = "its text is not in one encoding. Save it as UTF-8, or set `encoding` in kgfarm.toml."
        raise InputError(f"Cannot read {path.name}: {cause}") from error
    except _READ_ERRORS as error:
        cause = getattr(error, "strerror", None) or str(error).replace(str(path), path.name)[:200].rstrip(".")
        raise InputError(f"Cannot read {path.name}: {cause}. Restore the file or save it again.") from error


def _profile_table(table: RawTable, settings: TableSettings) -> TableProfile:
    profile, formats = profile_chunks(table.column_names, table.read_chunks, settings, table.decimal, embed_table=True)
    columns = {
        index: column
        for index, column in enumerate(profile.columns)
        if index not in table.unnamed_indices or column.null_count < column.row_count
    }
    if not columns:
        raise InputError("all its cells are empty. Add data or remove the file.")
    entries = [[column.name, index, formats[index].to_dict()] for index, column in columns.items()]
    layout = {"version": _LAYOUT_VERSION, "plan": table.plan, "columns": entries, "time_hints": profile.time_hints}
    return replace(
        profile,
        columns=tuple(columns.values()),
        sheet=table.sheet,
        layout=json.dumps(layout, separators=(",", ":")),
        guesses=(*table.notes, *profile.guesses),
    )
