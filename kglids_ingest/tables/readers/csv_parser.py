"""Splits delimited text into rows and cells, given its dialect and column count."""

import csv
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv as arrow_csv

from kglids_ingest.errors import InputError
from kglids_ingest.tables.readers import base, formats
from kglids_ingest.tables.readers.base import ReadPlan, batch_rows, make_text_batch
from kglids_ingest.tables.readers.compression import open_bytes, open_text
from kglids_ingest.tables.readers.csv_dialect import WHITESPACE, CsvDialect
from kglids_ingest.tables.types.arrow import TEXT

_BLOCK_BYTES = 1 << 20
LARGE_FILE_BYTES = 4 << 20


def make_row_size_error() -> InputError:
    return InputError(f"a row is longer than the limit of {formats.MAX_ROW_BYTES >> 20} MB. Check for unclosed quotes.")


class CsvParser:
    """Reads rows in order, each with exactly the table's column count. A short row is padded with nulls."""

    def __init__(self, path: Path, plan: ReadPlan) -> None:
        self.path, self.plan = path, plan
        self.dialect = CsvDialect(**plan["dialect"])
        self.column_count = plan["width"]
        self.skip_count = plan["skip"]  # Rows above the data, and rows that were yielded before a retry.
        self.long_row_count = 0

    def read_batches(self) -> Iterator[pa.RecordBatch]:
        # Arrow is several times faster, but lacks whitespace runs, padded quotes and non-ASCII separators.
        separator = self.dialect.separator
        is_supported_by_arrow = separator != WHITESPACE and separator.isascii() and not self.dialect.padded
        last_batch = None
        for batch in self._read_with_arrow() if is_supported_by_arrow else self._read_with_python():
            if len(batch):
                yield (last_batch := batch)
        if last_batch is not None:
            self._reject_unclosed_quote(last_batch)

    def _reject_unclosed_quote(self, batch: pa.RecordBatch) -> None:
        """Raise if the last cell of `batch` is the rest of the file, which both parsers accept silently."""
        last_cell = str(next(filter(None, (column[-1].as_py() for column in reversed(batch.columns))), "")).strip()
        if "\n" in last_cell or "\r" in last_cell:
            with open_text(self.path, self.plan["encoding"]) as file:
                last_line = deque(filter(str.strip, file), 1)[0]
            if self.dialect.quote not in last_line:
                raise InputError('a quote is never closed. Close it, or set `quote = ""` in kgfarm.toml.')

    def _resize_row(self, row: list[str], row_number: int) -> list[str] | None:
        """Return `row` padded or trimmed to the column count, or None if it is too long and may be skipped."""
        if len(row) <= self.column_count:
            is_blank = len(row) == 1 < self.column_count and not row[0].strip(" \t\x1a")
            return ([""] if is_blank else row) + [""] * (self.column_count - len(row))
        if not "".join(row[self.column_count :]).strip():
            return row[: self.column_count]
        if not self.plan["skip_long_rows"]:
            raise InputError(
                f"row {row_number:,} has {len(row)} cells, but the table has {self.column_count} columns. Quote the "
                "cell that contains a separator, or set `skip_long_rows = true` in kgfarm.toml."
            )
        self.long_row_count += 1
        return None

    def _read_with_python(self) -> Iterator[pa.RecordBatch]:
        with open_text(self.path, self.plan["encoding"]) as file:
            lines = iter(lambda: file.readline(formats.MAX_ROW_BYTES), "")
            numbered_rows = islice(enumerate(self.dialect.parse_rows(lines), 1), self.skip_count, None)
            rows = filter(None, (self._resize_row(row, row_number) for row_number, row in numbered_rows))
            try:
                for batch in batch_rows(rows, self.column_count):
                    yield make_text_batch(batch, self.column_count)
            except csv.Error as error:
                raise make_row_size_error() from error

    def _read_with_arrow(self) -> Iterator[pa.RecordBatch]:
        is_compressed = self.path.suffix.lower() in formats.COMPRESSION_SUFFIXES
        file_size = formats.MAX_ROW_BYTES if is_compressed else self.path.stat().st_size
        # Blocks that fit the CPU cache parse fastest, but a row must fit in a block.
        fast_block_size = min(max(_BLOCK_BYTES, self.column_count << 13), formats.MAX_ROW_BYTES, 4 * file_size + 64)
        is_one_large_chunk = not is_compressed and LARGE_FILE_BYTES < file_size < base.CHUNK_BYTES
        if is_one_large_chunk and (table := self._read_in_parallel(fast_block_size)):
            yield from table.to_batches()
            return
        for block_size in (fast_block_size, formats.MAX_ROW_BYTES):
            try:
                yield from self._stream_batches(block_size)
                return
            except pa.ArrowInvalid as error:
                if "UTF8" in str(error):
                    raise UnicodeError from error
                if "straddl" not in str(error) and "Empty CSV" not in str(error):
                    raise
        raise make_row_size_error()

    def _read_in_parallel(self, block_size: int) -> pa.Table | None:
        """Read the file on all cores, or return None if an invalid row or cell requires `_stream_batches`."""
        read_options, parse_options, convert_options = self._make_arrow_options(block_size, None)
        with open_text(self.path, self.plan["encoding"]) as file:
            lines = list(islice(file, self.skip_count))
        if len(list(self.dialect.parse_rows([*lines, "next"]))) <= self.skip_count:
            return None  # Arrow skips lines, and these lines are not one per row.
        read_options.skip_rows = self.skip_count
        convert_options.column_types |= {str(index): pa.float64() for index in self.plan["floats"]}
        try:
            return arrow_csv.read_csv(self.path, read_options, parse_options, convert_options)
        except pa.ArrowInvalid:
            return None

    def _stream_batches(self, block_size: int) -> Iterator[pa.RecordBatch]:
        """Yield the rows that an earlier attempt has not yielded."""
        invalid_rows: deque[tuple[int, str]] = deque()

        def defer_row(row: arrow_csv.InvalidRow) -> str:
            invalid_rows.append((row.number, row.text))
            return "skip"

        row_number = 1
        with open_bytes(self.path) as stream:
            for batch in arrow_csv.open_csv(stream, *self._make_arrow_options(block_size, defer_row)):
                batch, row_number = self._reinsert_rows(batch, row_number, invalid_rows)
                self.skip_count = max(self.skip_count, row_number - 1)
                yield batch
        if invalid_rows:
            yield self._reinsert_rows(make_text_batch([], self.column_count), row_number, invalid_rows)[0]

    def _make_arrow_options(self, block_size: int, on_invalid_row: Callable[[Any], str] | None) -> tuple[Any, Any, Any]:
        names = [str(index) for index in range(self.column_count)]
        read_options = arrow_csv.ReadOptions(
            use_threads=on_invalid_row is None and pa.cpu_count() > 1,  # Arrow numbers rows only on one thread.
            block_size=block_size,
            column_names=names,
            encoding=self.plan["encoding"],
        )
        parse_options = arrow_csv.ParseOptions(
            delimiter=self.dialect.delimiter,
            quote_char=self.dialect.quote or False,
            escape_char=self.dialect.escape or False,
            newlines_in_values=True,
            invalid_row_handler=on_invalid_row,
        )
        convert_options = arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, TEXT), null_values=[""], strings_can_be_null=True
        )
        return read_options, parse_options, convert_options

    def _reinsert_rows(
        self, batch: pa.RecordBatch, row_number: int, invalid_rows: deque[tuple[int, str]]
    ) -> tuple[pa.RecordBatch, int]:
        """Insert the `invalid_rows` that Arrow left out of `batch`, and drop the rows above the data.

        `row_number` is the 1-based number of the next row in the file. Return the batch and the number that follows it.
        """
        offset = 0
        row_order: list[int] = []
        resized_rows: list[list[str]] = []
        while invalid_rows and invalid_rows[0][0] - row_number <= len(batch) - offset:
            invalid_number, line = invalid_rows.popleft()
            next_offset = offset + invalid_number - row_number
            row_order += range(offset + max(0, self.skip_count + 1 - row_number), next_offset)
            offset, row_number = next_offset, invalid_number + 1
            is_data = invalid_number > self.skip_count
            if is_data and (row := self._resize_row(next(self.dialect.parse_rows([line]), [""]), invalid_number)):
                row_order.append(len(batch) + len(resized_rows))
                resized_rows.append(row)
        tail = batch[offset + max(0, self.skip_count + 1 - row_number) :]
        row_number += len(batch) - offset
        if not row_order:
            return tail, row_number
        head = pa.concat_batches([batch, make_text_batch(resized_rows, self.column_count)]).take(row_order)
        return pa.concat_batches([head, tail]), row_number
