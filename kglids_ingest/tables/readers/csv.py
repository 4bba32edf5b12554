"""Reads delimited text as text columns, in bounded memory."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from kglids_ingest.errors import InputError
from kglids_ingest.tables.readers import formats
from kglids_ingest.tables.readers.base import Chunk, RawTable, ReadPlan, select_columns
from kglids_ingest.tables.readers.compression import detect_encoding, open_text
from kglids_ingest.tables.readers.csv_dialect import WHITESPACE, CsvDialect, detect_dialect
from kglids_ingest.tables.readers.csv_parser import LARGE_FILE_BYTES, CsvParser, make_row_size_error
from kglids_ingest.tables.readers.header_detection import HEAD_ROWS, HeaderLayout, Row, detect_header
from kglids_ingest.tables.readers.row_filters import drop_non_data_rows
from kglids_ingest.tables.settings import TableSettings
from kglids_ingest.tables.types.numbers import is_digit_code, is_number, is_plain_number

_HEAD_CHARACTERS = 1 << 18
_RAW_TEXT_ROWS = 50
_DECIMAL_NUMBER = re.compile(r"-?[0-9]+\.[0-9]+")
_SEPARATOR_NAMES = {";": "semicolons", "\t": "tabs", "|": "pipes", WHITESPACE: "whitespace"}


def find_tables(path: Path, settings: TableSettings) -> list[RawTable]:
    """Return the table in `path`, or none for a plain text file that is not tabular."""
    is_optional = formats.get_file_format(path.name) == "text" and not settings.separator
    try:
        encoding = settings.encoding or detect_encoding(path)
        lines = _read_head_lines(path, encoding, settings)
    except InputError, UnicodeError:
        if is_optional:
            return []
        raise
    dialect = detect_dialect(lines, settings)
    rows = list(islice(dialect.parse_rows(lines), HEAD_ROWS + (settings.skip_rows or 0)))
    if is_optional and not (dialect.separator and len(rows) > 1):
        return []
    formats.validate_column_count(max(map(len, rows)))
    header = detect_header(rows, settings)
    if is_optional and not _is_tabular(rows, header, dialect):
        return []
    plan = {
        "encoding": encoding,
        "dialect": asdict(dialect),
        **header.to_plan(settings),
        "written": _describe_raw_text(rows, header),
        "skip_long_rows": settings.skip_long_rows,
        "floats": _find_float_columns(rows, header, settings) if path.stat().st_size > LARGE_FILE_BYTES else [],
    }
    notes = list(header.get_notes(settings))
    if encoding != "utf-8" and not settings.encoding:
        notes.append(f"Text read as {encoding} (`encoding`).")
    if dialect.separator in _SEPARATOR_NAMES and not settings.separator:
        notes.append(f"Cells are separated by {_SEPARATOR_NAMES[dialect.separator]} (`separator`).")
    decimal = "," if dialect.separator == ";" else "."
    read_chunks = partial(_read_chunks, path, plan, notes)
    return [RawTable(header.column_names, read_chunks, plan, notes, header.unnamed_indices, decimal)]


def read_columns(path: Path, plan: ReadPlan, column_indices: Sequence[int]) -> Iterator[Chunk]:
    return select_columns(_read_chunks(path, plan, []), column_indices)


def _read_chunks(path: Path, plan: ReadPlan, notes: list[str]) -> Iterator[Chunk]:
    parser = CsvParser(path, plan)
    yield from drop_non_data_rows(parser.read_batches(), plan, notes)
    if parser.long_row_count and not any("skip_long_rows" in note for note in notes):
        notes.append(f"Rows with too many cells were skipped: {parser.long_row_count:,} (`skip_long_rows`).")


def _read_head_lines(path: Path, encoding: str, settings: TableSettings) -> list[str]:
    lines: list[str] = []
    character_count, min_lines = 0, 12 + (settings.skip_rows or 0)
    with open_text(path, encoding) as file:
        while line := file.readline(formats.MAX_ROW_BYTES + 1):
            if len(line) > formats.MAX_ROW_BYTES:
                raise make_row_size_error()
            if line.strip("\r\n") or lines:
                lines.append(line)
            character_count += len(line)
            if len(lines) > min_lines and (len(lines) > min_lines + HEAD_ROWS or character_count > _HEAD_CHARACTERS):
                break
    if not any(line.strip() for line in lines):
        raise InputError("the file is empty. Add data or remove it.")
    formats.reject_placeholder(path.name, lines[0])  # Again, now that the file is decompressed and decoded.
    return lines


def _describe_raw_text(rows: Sequence[Row], header: HeaderLayout) -> dict[str, Any]:
    """Return the traits of the text that type inference hides, but that a pipeline reading it with pandas sees.

    The result has the padded column names and, for each trait, the indices of its columns. It has no cell value.
    """
    header_row = rows[header.data_start - header.subheader_row_count - 1] if header.has_header else []
    raw_names = zip(header_row, header.labels, strict=False)
    description: dict[str, Any] = {"padded": {name: cell for cell, name in raw_names if cell != name == cell.strip()}}
    body = filter(any, rows[header.data_start :][:_RAW_TEXT_ROWS])
    for index, column in enumerate(zip_longest(*body, fillvalue="")):
        cells = {cell.strip().lower() for cell in set(column)}
        values = cells - {"", "?"}
        traits = {
            "blanks": "" in cells,
            "question_marks": "?" in cells,
            "true_false": values and values <= {"true", "false"},
            "leading_zeros": all(map(str.isdigit, values)) and any(cell[0] == "0" != cell for cell in values),
        }
        for trait in filter(traits.get, traits):
            description.setdefault(trait, []).append(index)
    return description


def _find_float_columns(rows: Sequence[Row], header: HeaderLayout, settings: TableSettings) -> list[int]:
    """Return the indices of the columns that are mostly plain decimals in `rows`, for Arrow to parse as floats."""
    body = rows[header.data_start :]
    if len(body) < HEAD_ROWS / 2 or settings.missing is not None or settings.decimal == ",":
        return []
    indices = []
    for index, (name, column) in enumerate(zip(header.column_names, zip(*body, strict=False), strict=False)):
        if name not in settings.types and any(map(_DECIMAL_NUMBER.fullmatch, column[:5])):
            cells = list(filter(None, column))
            decimals = list(filter(_DECIMAL_NUMBER.fullmatch, cells))
            could_be_thousands = all(cell[-4:-3] == "." for cell in decimals)
            is_plain = all(is_plain_number(cell) and not is_digit_code(cell) for cell in cells)
            if len(decimals) > 0.7 * len(cells) and not could_be_thousands and is_plain:
                indices.append(index)
    return indices


def _is_tabular(rows: Sequence[Row], header: HeaderLayout, dialect: CsvDialect) -> bool:
    """Return whether `rows` are a table. Prose, logs and code have commas too, but not equally many on each line."""
    column_count = len(header.labels)
    body = [row for row in rows[header.data_start :] if any(row)]
    full_rows = [row for row in body if len(row) == column_count]
    if column_count < 2 or len(full_rows) < max(0.9 * len(body) - 1, 0.6 * len(body), 2 - header.has_header):
        return False
    if header.data_start - header.has_header > len(full_rows) or any(len(name.split()) > 8 for name in header.labels):
        return False
    columns = list(zip(*full_rows, strict=True))
    if sum(map(any, columns)) < 2:
        return False
    is_numeric = (all(is_number(cell.strip()) for cell in column) for column in columns)
    if column_count == 2 and len(full_rows) < 20 and not header.has_header:
        return all(is_numeric)
    cells = [cell for row in full_rows for cell in row[1:]]
    is_spaced_like_prose = dialect.separator != "\t" and sum(cell[:1] == " " for cell in cells) > len(cells) / 2
    return not is_spaced_like_prose or any(is_numeric)
