"""Drops the rows that are not data: blank rows, repeated headers, footnotes and totals."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from statistics import median_high

import pyarrow as pa
import pyarrow.compute as pc

from kglids_ingest.tables.readers import header_detection
from kglids_ingest.tables.readers.base import Chunk, ReadPlan, merge_batches
from kglids_ingest.tables.readers.header_detection import Row, count_filled, get_non_null_cells
from kglids_ingest.tables.types.arrow import TEXT, format_cell
from kglids_ingest.tables.types.column_format import is_number_or_date
from kglids_ingest.tables.types.numbers import is_number

_MAX_FOOTER_ROWS = 30
_REPEATED_HEADER_NOTE = "Rows that repeat the header skipped."
_TOTAL = re.compile(r"(grand |sub)?(totals?|totale|totaal|sum|summe|gesamt)( général| general)?:?", re.I)
_FOOTNOTE = re.compile(
    r"[#*©†]|```|\(?\d[\d,]* (rows?|records?)\b|(sources?|notes?|quelle|generated|exported|printed|created|total"
    r"|end of|page|copyright|confidential|downloaded|last updated)\b",
    re.I,
)


def drop_non_data_rows(batches: Iterable[pa.RecordBatch], plan: ReadPlan, notes: list[str]) -> Iterator[Chunk]:
    """Yield the data rows of `batches`. Append to `notes`, and record the detected footer row count in `plan`."""
    for chunk, is_last in merge_batches(batches, plan["width"]):
        chunk = _drop_blank_rows(chunk)
        row_count = len(chunk[0])
        chunk = _drop_repeated_headers(chunk, plan["header"])
        if len(chunk[0]) < row_count and _REPEATED_HEADER_NOTE not in notes:
            notes.append(_REPEATED_HEADER_NOTE)
        if is_last and plan["footer"] is None:
            plan["footer"] = count = _count_footer_rows(chunk)
            if count:
                notes.append(f"{count} footer row{'s' * (count > 1)} below the table skipped (`footer_rows`).")
        yield [column[: -plan["footer"]] for column in chunk] if is_last and plan["footer"] else chunk
        del chunk  # Frees it before the next chunk is read.


def _drop_repeated_headers(chunk: Chunk, header_cells: Sequence[tuple[int, str]]) -> Chunk:
    """Drop the rows that match `header_cells` (column index, label), as in concatenated files."""
    if len(header_cells) < 2 or any(chunk[index].type != TEXT for index, _ in header_cells):
        return chunk
    is_header = None
    for index, label in header_cells:
        cells = chunk[index] if is_header is None else pc.utf8_trim_whitespace(chunk[index])
        is_header = pc.equal(cells, label) if is_header is None else pc.and_(is_header, pc.equal(cells, label))
        if not pc.any(is_header).as_py():
            return chunk
    is_data = pc.invert(pc.fill_null(is_header, False))
    return [column.filter(is_data) for column in chunk]


def _drop_blank_rows(chunk: Chunk) -> Chunk:
    """Drop the rows that are null in every column. In a single column they are missing values, and remain."""
    if len(chunk) < 2 or not all(column.null_count for column in chunk):
        return chunk
    has_value = reduce(pc.or_, (column.is_valid() for column in chunk))
    return chunk if pc.all(has_value).as_py() else [column.filter(has_value) for column in chunk]


def _count_footer_rows(chunk: Chunk) -> int:
    if len(chunk) < 2 or len(chunk[0]) < 2 or not _may_have_footer(chunk):
        return 0
    columns = (column[-_MAX_FOOTER_ROWS - header_detection.CONTEXT_ROWS :].to_pylist() for column in chunk)
    rows = [[(format_cell(cell) or "").strip() for cell in row] for row in zip(*columns, strict=True)]
    count = 0
    while count < min(_MAX_FOOTER_ROWS, len(rows) - 1) and _is_footer(rows[-count - 1], rows[: -count - 1]):
        count += 1
    return count


def _may_have_footer(chunk: Chunk) -> bool:
    last_row = [(format_cell(column[-1].as_py()) or "").strip() for column in chunk[: header_detection.CONTEXT_COLUMNS]]
    label = next(filter(None, last_row), "")
    return 2 * count_filled(last_row) <= len(last_row) or bool(_TOTAL.fullmatch(label) or _FOOTNOTE.match(label))


def _is_footer(row: Row, rows_above: Sequence[Row]) -> bool:
    index, label = next(((index, cell) for index, cell in enumerate(row) if cell), (0, ""))
    filled_count, typical_count = count_filled(row), median_high(map(count_filled, rows_above))
    column = get_non_null_cells([data_row for data_row in rows_above if count_filled(data_row) >= typical_count], index)
    if not label or index > 1 or label in column or is_number_or_date(label):
        return not label
    is_typed_column = 2 * sum(map(is_number_or_date, column)) > len(column)
    if _TOTAL.fullmatch(label):
        # Total is also a company, so in a text column the row must have sums or fewer cells.
        return is_typed_column or filled_count < typical_count or _could_be_sums(row, rows_above)
    if _FOOTNOTE.match(label) and not any(map(_FOOTNOTE.match, column[:3])):
        return is_typed_column or filled_count <= max(typical_count // 2, 1) < typical_count
    max_word_count = max((len(cell.split()) for cell in column), default=0)
    return filled_count == 1 < typical_count and (is_typed_column or len(label.split()) > max_word_count + 2)


def _could_be_sums(row: Row, rows_above: Sequence[Row]) -> bool:
    """Return whether each cell of `row` after its label is a number at least as large as those in `rows_above`."""
    indices = [index for index, cell in enumerate(row) if is_number(cell)]
    return len(indices) == count_filled(row) - 1 and all(
        _parse_magnitude(row[index]) >= _parse_magnitude(addends[index]) for index in indices for addends in rows_above
    )


def _parse_magnitude(cell: str) -> float:
    return float(re.sub(r"\D", "", re.sub(r"[.,]\d\d?\D*$", "", cell))[:30] or 0)
