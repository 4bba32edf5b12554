"""The reader protocol, and the batching that all readers share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from kglids_ingest.tables.settings import TableSettings
from kglids_ingest.tables.types.arrow import TEXT, ArrowColumn

CHUNK_BYTES = 256 << 20  # How much of a table is in memory at once.
_BATCH_CELLS = 1 << 18

type Chunk = list[ArrowColumn]  # Consecutive rows of a table, as columns.
type ReadPlan = dict[str, Any]  # What a reader needs to load a table without detection. Layouts store its keys.


@dataclass
class RawTable:
    """A table that a reader found in a file, before type inference."""

    column_names: list[str]
    read_chunks: Callable[[], Iterable[Chunk]]  # Each call yields all rows, in at least one chunk.
    plan: ReadPlan
    notes: list[str] = field(default_factory=list)  # What was detected. `read_chunks` may append to it.
    unnamed_indices: frozenset[int] = frozenset()  # Columns without a header, which are dropped if they are empty.
    decimal: str | None = None  # The more likely decimal mark, if the file format does not define one.
    sheet: str | None = None


class TableReader(Protocol):
    """Reads one file format. Each reader is a module with these functions, listed in `registry.py`."""

    def find_tables(self, path: Path, settings: TableSettings) -> list[RawTable]:
        """Return the tables in `path`, detecting whatever `settings` does not specify."""

    def read_columns(self, path: Path, plan: ReadPlan, column_indices: Sequence[int]) -> Iterable[Chunk]:
        """Yield the columns at `column_indices` of the table that `plan` describes, in at least one chunk."""


def select_columns(chunks: Iterable[Chunk], column_indices: Sequence[int]) -> Iterator[Chunk]:
    return ([chunk[index] for index in column_indices] for chunk in chunks)


def merge_batches(
    batches: Iterable[pa.RecordBatch], column_count: int, resident_chunks: int = 1
) -> Iterator[tuple[Chunk, bool]]:
    """Yield `batches` as at least one chunk, each with whether it is the last. The last chunk is never tiny.

    `resident_chunks` is how many chunks the caller holds at once, which share `CHUNK_BYTES`.
    """
    pending: list[pa.RecordBatch] = []
    byte_count = 0
    for batch in batches:
        pending.append(batch)
        byte_count += batch.get_total_buffer_size()
        if byte_count * resident_chunks > CHUNK_BYTES and len(pending) > 2:
            ready, pending, byte_count = pending[:-1], pending[-1:], 0
            yield _drain_batches(ready), False
    yield (_drain_batches(pending) if pending else [pa.array([], TEXT)] * column_count), True


def _drain_batches(batches: list[pa.RecordBatch]) -> Chunk:
    # A column is concatenated only when it is processed, so that the table is never in memory twice.
    columns: Chunk = (batches[0] if len(batches) == 1 else pa.Table.from_batches(batches)).columns
    batches.clear()
    return columns


def batch_rows[Row](rows: Iterable[Row], column_count: int) -> Iterator[Sequence[Row]]:
    """Group `rows` of Python objects into batches with a bounded number of cells."""
    return batched(rows, _BATCH_CELLS // column_count + 1, strict=False)


def make_text_batch(rows: Sequence[Sequence[str | None]], column_count: int) -> pa.RecordBatch:
    """Convert `rows` of exactly `column_count` cells to a record batch, with null for each empty cell."""
    cells = pa.array([cell or None for column in zip(*rows, strict=True) for cell in column], TEXT)
    columns = [cells.slice(index * len(rows), len(rows)) for index in range(column_count)]
    return pa.record_batch(columns, names=[str(index) for index in range(column_count)])
