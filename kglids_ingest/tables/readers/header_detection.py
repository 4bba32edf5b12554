"""Finds the title rows, the header and the first data row among rows of text."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_high

from kglids_ingest.errors import InputError
from kglids_ingest.identifiers import make_unique_name
from kglids_ingest.tables.readers.base import ReadPlan
from kglids_ingest.tables.settings import TableSettings
from kglids_ingest.tables.types.column_format import NULL_MARKERS, is_number_or_date
from kglids_ingest.tables.types.dates import is_date

type Row = Sequence[str]
HEAD_ROWS = 100  # Rows that are searched for the start of a table.
CONTEXT_ROWS = 20  # Data rows that a possible header or footer is compared with.
CONTEXT_COLUMNS = 40
_UNIT = re.compile(r"[(\[].*[)\]]|[-=:_ ]+")


@dataclass(frozen=True)
class HeaderLayout:
    data_start: int  # The index of the first data row.
    labels: Sequence[str]  # The header cell of each column, or "".
    has_header: bool
    subheader_row_count: int  # Rows between the header and the data, such as a row of units.

    @property
    def column_names(self) -> list[str]:
        return make_column_names(self.labels, self.has_header)

    @property
    def unnamed_indices(self) -> frozenset[int]:
        return frozenset(index for index, label in enumerate(self.labels) if not label)

    def to_plan(self, settings: TableSettings) -> ReadPlan:
        """Return the entries of a read plan that locate the data rows."""
        named_cells = [(index, label) for index, label in enumerate(self.labels) if label][:8]
        # Years can be both labels and data, so only words identify a repeated header.
        words = [(index, label) for index, label in named_cells if self.has_header and not is_number_or_date(label)]
        return {"skip": self.data_start, "width": len(self.labels), "footer": settings.footer_rows, "header": words[:4]}

    def get_notes(self, settings: TableSettings) -> Iterator[str]:
        title_count = self.data_start - self.has_header - self.subheader_row_count
        if title_count and settings.skip_rows is None:
            yield f"{title_count} title or blank row{'s' * (title_count > 1)} above the table skipped (`skip_rows`)."
        if self.subheader_row_count:
            yield "A row of units or labels under the header skipped (`header = true` keeps it)."
        if not self.has_header and settings.header is None:
            yield "No header was found, so the first row is data and columns are numbered (`header`)."


def make_column_names(labels: Sequence[str], has_header: bool = True) -> list[str]:
    """Return unique names for `labels`, numbering a blank or repeated label as pandas does."""
    template = "Unnamed: {}" if has_header else "column_{}"
    names = [label or template.format(index) for index, label in enumerate(labels)]
    used_names, occurrences = set(names), Counter[str]()
    for index, name in enumerate(names):
        if occurrences[name]:
            names[index] = make_unique_name(name, used_names, "{}.{}", start=occurrences[name])
            used_names.add(names[index])
        occurrences[name] += 1
    return names


def detect_header(rows: Sequence[Row], settings: TableSettings) -> HeaderLayout:
    rows = [[cell.strip() for cell in row] for row in rows]
    start = _find_table_start(rows) if settings.skip_rows is None else settings.skip_rows
    if start >= len(rows):
        raise InputError(f"`skip_rows` in kgfarm.toml must be less than the row count ({len(rows)}), got {start}.")
    first_row, body = rows[start], [row for row in rows[start + 1 :] if any(row)]
    has_header = _is_header(first_row, body[:CONTEXT_ROWS]) if settings.header is None else settings.header
    subheader_row_count = 0
    if has_header and settings.header is None and body and _is_second_header(body[0], body[1:CONTEXT_ROWS]):
        second_row, body = body[0], body[1:]
        if settings.skip_rows is None and not _is_unit_row(second_row, first_row):
            first_row, start = second_row, rows.index(second_row, start + 1)
        else:
            subheader_row_count = rows.index(second_row, start + 1) - start
    labels = first_row if has_header else []
    width = max(len(first_row), find_common_width(body))
    if not has_header:
        width = max([width, *map(len, body)])
    elif body and width == len(first_row) + 1 and all(len(row) == width and row[-1] for row in body[:5]):
        # R omits row names from the header. An unnamed last column looks the same, but the first then has duplicates.
        labels = ["", *first_row] if len({row[0] for row in body}) == len(body) else first_row
    if settings.names is not None:
        labels = list(settings.names)
        if not max(map(_get_trimmed_width, [first_row, *body[:5]])) <= len(labels) <= width:
            raise InputError(f"`names` in kgfarm.toml must name every column, got {len(labels)} names for {width}.")
    labels = [*labels, *[""] * (width - len(labels))]
    return HeaderLayout(start + has_header + subheader_row_count, labels, has_header, subheader_row_count)


def find_common_width(rows: Sequence[Row]) -> int:
    """Return the most common cell count of `rows`, or 1 if most of them have a single cell."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths, key=lambda width: (widths[width], width)) if 2 * widths.total() >= len(rows) > 0 else 1


def count_filled(row: Row) -> int:
    return len(row) - row.count("")


def get_non_null_cells(rows: Sequence[Row], column_index: int) -> list[str]:
    return [row[column_index] for row in rows if column_index < len(row) and row[column_index] not in NULL_MARKERS]


def _get_trimmed_width(row: Row) -> int:
    return next((width for width in range(len(row), 0, -1) if row[width - 1]), 0)


def _find_table_start(rows: Sequence[Row]) -> int:
    """Return the index of the first row that is not blank, not a comment and not much emptier than the rows below."""
    indices = [index for index, row in enumerate(rows) if any(row)]
    if not indices:
        return 0
    rows = [rows[index] for index in indices]
    lower_half = rows[len(rows) // 2 :]
    typical_count = max(median_high(map(count_filled, lower_half)), count_filled(rows[:2][-1]) // 2)
    width = find_common_width(lower_half)
    if typical_count == 1 and all(is_number_or_date(row[0]) or row[0] in NULL_MARKERS for row in lower_half):
        # Above a single column of numbers or dates, only their order distinguishes a title from the header.
        text_count = next((rank for rank, row in enumerate(rows) if is_number_or_date(row[0])), len(rows))
        if text_count > 1 and rows[text_count - 1][0] not in NULL_MARKERS and re.search(r"[ #=`]", rows[0][0]):
            return indices[text_count - 1]
    for rank, row in enumerate(rows[:-1]):
        body, filled_count = rows[rank + 1 :][:CONTEXT_ROWS], count_filled(row)
        is_comment = row[0].startswith(("#", "%", "//")) and (
            len(row) != width or (body[0][0][:1] == row[0][0] and not body[0][0][1:].isalnum())
        )
        is_sparse = filled_count == 1 < typical_count or 2 * filled_count < typical_count
        if is_comment or is_sparse or _precedes_header(row, body):
            continue
        if rank and not _is_header(row, body, strict=True) and _is_sparse_header(rows[rank - 1], row):
            return indices[rank - 1]
        return indices[rank]
    return indices[-1] if count_filled(rows[-1]) > 1 and len(rows[0]) == 1 else indices[0]


def _precedes_header(row: Row, rows_below: Sequence[Row]) -> bool:
    """Return whether `row`, such as "Exported,2024-05-01", is followed by a fuller row that is certainly a header."""
    filled_count = count_filled(row)
    is_key_value = filled_count == 2 and (is_number_or_date(row[1]) or row[0].endswith(":"))
    for index, candidate in enumerate(rows_below[:8]):
        is_fuller = count_filled(candidate) > filled_count + (not row[0])
        if is_fuller or (is_key_value and not any(map(is_number_or_date, candidate))):
            labels = candidate[1 : _get_trimmed_width(candidate)]
            has_only_words = not any(label in NULL_MARKERS or is_number_or_date(label) for label in labels)
            return has_only_words and _is_header(candidate, rows_below[index + 1 :], strict=True)
        if filled_count > 2 and count_filled(candidate) == filled_count:
            break
    return False


def _is_second_header(row: Row, body: Sequence[Row]) -> bool:
    """Return whether `row`, which follows a header, has labels or units where `body` has numbers or dates."""
    above_typed: list[str] = []
    above_text: list[str] = []
    for index, cell in enumerate(row[:CONTEXT_COLUMNS]):
        if is_number_or_date(cell):
            return False
        column = get_non_null_cells(body, index)
        (above_typed if len(column) > 2 and all(map(is_number_or_date, column)) else above_text).append(cell)
    if above_typed and len(row) > 1 and all(not cell or _UNIT.fullmatch(cell) for cell in row):
        return True
    labels = set(above_typed) - NULL_MARKERS
    has_no_text_data = all(cell in NULL_MARKERS or _UNIT.fullmatch(cell) for cell in above_text)
    return len(labels) == len(above_typed) > 1 or (bool(labels) and len(row) > 1 and has_no_text_data)


def _is_unit_row(row: Row, row_above: Row) -> bool:
    """Return whether the header `row` has units. Otherwise it has the column names, and `row_above` group names."""
    if len(set(row)) < len(row) or any(not cell or _UNIT.fullmatch(cell) for cell in row):
        return True
    return len(set(row_above)) == len(row_above) and median_high(map(len, row)) <= 3


def _is_sparse_header(row: Row, row_below: Row) -> bool:
    """Return whether a `row` with blank cells, such as ",value", is the header, given that `row_below` may be data."""
    return len(row) == len(row_below) and (not row[0] or count_filled(row) > 1) and not _is_header(row_below, [])


def _is_header(row: Row, body: Sequence[Row], strict: bool = False) -> bool:
    """Return whether `row` names the columns of `body`. An ambiguous row is a header unless `strict` is set."""
    below_typed_cells, recurring_count, text_count = [], 0, 0
    body = [data_row for data_row in body if data_row != row] or body
    for index in range(0, len(row), len(row) // CONTEXT_COLUMNS + 1):
        cell, column = row[index], get_non_null_cells(body, index)
        if cell in NULL_MARKERS:
            continue
        if is_number_or_date(cell):
            below_typed_cells.append(column)
        elif column and all(map(is_number_or_date, column[:5])) and cell not in column:
            return True
        else:
            text_count += 1
            recurring_count += cell in column
    if strict:
        return False
    if not below_typed_cells:
        return not (recurring_count > text_count / 2 and (recurring_count > 1 or len(set(row)) < len(row)))
    if recurring_count:
        return False
    if any(column and not any(map(is_number_or_date, column)) for column in below_typed_cells):
        return len(below_typed_cells) <= text_count or _has_numeric_labels(row)
    return _has_numeric_labels(row, body) or (not row[0] and _has_index_column(body))


def _has_index_column(body: Sequence[Row]) -> bool:
    return len(body) > 1 and all(row[0] for row in body) and len({row[0] for row in body}) == len(body)


def _has_numeric_labels(row: Row, body: Sequence[Row] = ()) -> bool:
    """Return whether the numbers in `row` are 0, 1, 2…, or are years or dates unlike `body`, as in a pivot table."""
    cells = list(filter(is_number_or_date, row))
    if cells == [str(number) for number in range(len(cells))] and len(cells) >= min(len(row), 3):
        return len(cells) > 1 or (bool(body) and not any(data_row[0].isdigit() for data_row in body))
    if len(cells) > 3 and all(map(str.isdigit, cells)) and cells[0] == "1":
        return all(int(current) == int(previous) + 1 for previous, current in pairwise(cells))
    are_distinct_dates = _count_dates(cells) == len(set(cells)) == len(cells)
    return are_distinct_dates and all(_count_dates(data_row) < len(cells) for data_row in body)


def _count_dates(row: Row) -> int:
    return sum(bool(re.fullmatch(r"(1[789]|2[01])\d\d", cell)) or is_date(cell) for cell in row)
