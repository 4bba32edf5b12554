"""Reads workbooks, with one table for each sheet that contains data."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

from kglids_ingest.errors import InputError
from kglids_ingest.tables.readers import formats
from kglids_ingest.tables.readers.base import Chunk, RawTable, ReadPlan, batch_rows, make_text_batch, select_columns
from kglids_ingest.tables.readers.header_detection import HEAD_ROWS, count_filled, detect_header
from kglids_ingest.tables.readers.row_filters import drop_non_data_rows
from kglids_ingest.tables.settings import TableSettings
from kglids_ingest.tables.types.arrow import format_cell


def find_tables(path: Path, settings: TableSettings) -> list[RawTable]:
    tables: list[RawTable] = []
    prose_tables: list[RawTable] = []
    for sheet in _open_sheets(path):
        rows = list(islice(_read_rows(sheet), HEAD_ROWS + (settings.skip_rows or 0)))
        if not rows:
            continue
        header = detect_header(rows, settings)
        plan = {"sheet": sheet.name, **header.to_plan(settings)}
        notes = list(header.get_notes(settings))
        read_chunks = partial(_read_chunks, sheet, plan, notes)
        table = RawTable(header.column_names, read_chunks, plan, notes, header.unnamed_indices, sheet=sheet.name)
        (prose_tables if _is_prose_sheet(rows) else tables).append(table)
    if tables and prose_tables:
        sheet_names = ", ".join(repr(table.sheet) for table in prose_tables)
        tables[0].notes.append(f"Sheets that contain only a title or prose skipped: {sheet_names}.")
    tables = tables or prose_tables
    if not tables:
        raise InputError("every sheet is empty. Add data or remove the file.")
    if len(tables) == 1:
        tables[0].sheet = None
    return tables


def read_columns(path: Path, plan: ReadPlan, column_indices: Sequence[int]) -> Iterator[Chunk]:
    for sheet in _open_sheets(path, plan["sheet"]):
        yield from select_columns(_read_chunks(sheet, plan, []), column_indices)


def _is_prose_sheet(rows: list[list[str]]) -> bool:
    """Return whether `rows` are a title or a few lines of prose."""
    is_one_column = len(rows) < HEAD_ROWS and all(count_filled(row) == 1 for row in rows)
    return is_one_column and (len(rows) == 1 or 2 * sum(len(max(row).split()) > 2 for row in rows) >= len(rows))


def _open_sheets(path: Path, sheet_name: str | None = None) -> Iterator[CalamineSheet]:
    """Yield the non-empty worksheets of `path`, or only the one called `sheet_name`."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > (max_bytes := 4 * formats.MAX_DOCUMENT_BYTES):
                raise InputError(f"it decompresses to over {max_bytes >> 20:,} MB. Save it as CSV.")
            for member in archive.namelist():
                if member.startswith("xl/worksheets/") and member.endswith(".xml"):
                    _validate_sheet_extent(archive, member)
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            names = [metadata.name for metadata in workbook.sheets_metadata if metadata.typ == SheetTypeEnum.WorkSheet]
            for name in [sheet_name] if sheet_name else names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                formats.validate_column_count(sheet.width)
                if sheet.height:
                    yield sheet
    except CalamineError as error:
        raise InputError(f"the file is not a valid workbook ({error}). Save it again.") from error


def _validate_sheet_extent(archive: zipfile.ZipFile, member: str) -> None:
    """Raise if a distant cell would make calamine allocate a huge rectangle, which aborts the process."""
    with archive.open(member) as sheet:
        xml = sheet.read(1 << 12)
        declared_range = re.search(rb'<dimension ref="(?:\w+:)?([A-Z]+)(\d+)"', xml)
        if declared_range and _count_spanned_cells([declared_range.groups()]) <= formats.MAX_SHEET_CELLS:
            return
        # The declared range includes cells that have a format but no value.
        references = re.findall(rb'<c r="([A-Z]+)(\d+)"[^>/]*>', xml + sheet.read())
        if _count_spanned_cells(references) > formats.MAX_SHEET_CELLS:
            raise InputError(f"a sheet spans over {formats.MAX_SHEET_CELLS:,} cells. Delete those outside the table.")


def _count_spanned_cells(references: Sequence[tuple[bytes, ...]]) -> int:
    last_column = max((column for column, _ in references), key=lambda name: (len(name), name), default=b"")
    column_count = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(last_column)))
    return column_count * max((int(row) for _, row in references), default=0)


def _read_rows(sheet: CalamineSheet) -> Iterator[list[str]]:
    return filter(any, ([format_cell(cell) or "" for cell in row] for row in sheet.iter_rows()))


def _read_chunks(sheet: CalamineSheet, plan: ReadPlan, notes: list[str]) -> Iterator[Chunk]:
    batches = batch_rows(islice(_read_rows(sheet), plan["skip"], None), sheet.width)
    return drop_non_data_rows((make_text_batch(rows, sheet.width) for rows in batches), plan, notes)
