"""The interface of every place that stores tables."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

lazy import pyarrow as pa

lazy from kglids_ingest.tables import TableProfile
lazy from kglids_ingest.tables.loading import TypedChunk, profile_raw_tables, read_typed_chunks
lazy from kglids_ingest.tables.readers.base import Chunk, RawTable, ReadPlan, merge_batches
lazy from kglids_ingest.tables.readers.formats import validate_column_count
lazy from kglids_ingest.tables.readers.header_detection import make_column_names
lazy from kglids_ingest.tables.settings import TableSettings


@dataclass(frozen=True)
class ForeignKey:
    columns: Sequence[str]
    table: str
    """The parent table, as `DataSource.list_tables` names it."""
    referenced_columns: Sequence[str]


@dataclass(frozen=True)
class DeclaredSchema:
    """What a source declares about a table, in addition to its rows."""

    primary_key: Sequence[str] = ()
    foreign_keys: Sequence[ForeignKey] = ()
    description: str | None = None
    column_descriptions: Mapping[str, str | None] = frozendict()


class DataSource(ABC):
    """An open, read-only file, directory or database. A source of a single table names it with the empty string."""

    @staticmethod
    def get_read_errors() -> tuple[type[Exception], ...]:
        """Return the exceptions by which the source's library reports that it cannot be read."""
        return ()

    def list_tables(self) -> list[str]:
        return [""]

    @abstractmethod
    def get_fingerprint(self, table: str) -> str:
        """Return a hash that changes whenever the rows or the declared schema of `table` change."""

    def get_declared_schema(self, table: str) -> DeclaredSchema:
        return DeclaredSchema()

    @abstractmethod
    def profile_table(self, table: str, settings: Mapping[str, Any]) -> list[TableProfile]:
        """Return the profile of `table`, or one for each sheet of a workbook."""

    @abstractmethod
    def read_table(self, table: str, layout: str, columns: Sequence[str] | None) -> Iterator[TypedChunk]:
        """Yield `columns` of `table` in at least one chunk, typed as in the profile that `layout` belongs to."""

    def close(self) -> None:  # noqa: B027 - only databases hold a connection.
        pass


class ArrowSource(DataSource):
    """A source that knows its column names, and streams its rows as Arrow batches."""

    plan: Mapping[str, Any] = frozendict()
    """What the stored layout of each table says about its source."""

    @abstractmethod
    def get_column_names(self, table: str) -> list[str]: ...

    @abstractmethod
    def read_batches(self, table: str, column_indices: Sequence[int]) -> Iterator[pa.RecordBatch]:
        """Yield the columns at `column_indices` in batches of one schema. The row order is the same on every call."""

    def profile_table(self, table: str, settings: Mapping[str, Any]) -> list[TableProfile]:
        names = make_column_names(self.get_column_names(table))
        validate_column_count(len(names))
        raw_table = RawTable(names, lambda: self._read_chunks(table, range(len(names))), dict(self.plan))
        return profile_raw_tables([raw_table], TableSettings.from_mapping(settings))

    def read_table(self, table: str, layout: str, columns: Sequence[str] | None) -> Iterator[TypedChunk]:
        def read_columns(_plan: ReadPlan, column_indices: Sequence[int]) -> Iterator[Chunk]:
            return self._read_chunks(table, column_indices) if column_indices else iter([[]])

        return read_typed_chunks(read_columns, layout, columns)

    def _read_chunks(self, table: str, column_indices: Sequence[int]) -> Iterator[Chunk]:
        """Yield chunks, each of which is fetched while the caller processes the previous one."""
        chunks = merge_batches(self.read_batches(table, column_indices), len(column_indices), resident_chunks=2)
        with ThreadPoolExecutor(1) as prefetcher:
            future, is_last = prefetcher.submit(next, chunks), False
            while not is_last:
                chunk, is_last = future.result()
                future = future if is_last else prefetcher.submit(next, chunks)
                yield chunk
