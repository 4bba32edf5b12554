"""Reads the tables of features as Arrow: into memory if they are small, and otherwise as a stream."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import pyarrow as pa

from kgfarm.catalog.groups.model import LogicalTable, get_members
from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.features.key_index import KeyIndex
from kglids_ingest.rdf import Iri
from kglids_ingest.tables import LogicalType
from kglids_ingest.tables.loading import TypedChunk
from kglids_ingest.tables.types.arrow import TEXT, normalize_array

MAX_IN_MEMORY_CELLS = 40_000_000
ARROW_TYPES = {LogicalType.INT: pa.int64(), LogicalType.FLOAT: pa.float64(), LogicalType.BOOLEAN: pa.bool_()}
_TIME_UNITS = ["s", "ms", "us", "ns"]


@dataclass(frozen=True)
class TableSource:
    """Some columns of a table or a table group."""

    table: LogicalTable
    types: Mapping[str, LogicalType]
    rows: pa.Table | None = None
    """The columns, once `load` has read them."""
    _key_indexes: dict[str, KeyIndex] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def from_catalog(cls, catalog: Catalog, iri: Iri, columns: Iterable[str]) -> TableSource:
        return cls(catalog.tables[iri], {name: catalog[iri][name].type for name in columns})

    @property
    def row_count(self) -> int:
        return self.table.row_count if self.rows is None else len(self.rows)

    def load_if_small(self) -> TableSource:
        return self if self.row_count * len(self.types) > MAX_IN_MEMORY_CELLS else self.load()

    def load(self) -> TableSource:
        """Return a copy that contains its rows, and so no longer needs the table's files."""
        if self.rows is not None:
            return self
        chunks = list(self._read_chunks())
        schema = self._make_schema(chunks)
        rows = pa.Table.from_batches([_make_batch(chunk, schema) for chunk in chunks], schema)
        return replace(self, rows=rows.combine_chunks())

    def select_columns(self, names: Sequence[str]) -> TableSource:
        rows = None if self.rows is None else self.rows.select(names)
        return TableSource(self.table, {name: self.types[name] for name in names}, rows)

    def get_key_index(self, name: str) -> KeyIndex:
        if name not in self._key_indexes:
            self._key_indexes[name] = KeyIndex(cast("pa.Table", self.load().rows)[name])
        return self._key_indexes[name]

    def read_schema(self) -> pa.Schema:
        return self._make_schema([next(self._read_chunks())]) if self.rows is None else self.rows.schema

    def read_batches(self, schema: pa.Schema) -> Iterable[pa.RecordBatch]:
        return (
            (_make_batch(chunk, schema) for chunk in self._read_chunks())
            if self.rows is None
            else self.rows.to_batches()
        )

    def _read_chunks(self) -> Iterator[TypedChunk]:
        return (*member.read_chunks(list(self.types)) for member in get_members(self.table))

    def _make_schema(self, chunks: Sequence[TypedChunk]) -> pa.Schema:
        """The members of a group can differ in their types, which `types` unifies, and in the unit of their times."""
        fields: dict[str, Any] = {
            name: ARROW_TYPES.get(logical_type, TEXT) for name, logical_type in self.types.items()
        }
        for name in (name for name, logical_type in self.types.items() if logical_type == LogicalType.DATE):
            types = [chunk[name].type for chunk in chunks if pa.types.is_timestamp(chunk[name].type)]
            fields[name] = max(types, key=lambda type_: _TIME_UNITS.index(type_.unit), default=pa.timestamp("us"))
        return pa.schema(fields)


def _make_batch(chunk: TypedChunk, schema: pa.Schema) -> pa.RecordBatch:
    return pa.record_batch([normalize_array(chunk[field.name]).cast(field.type) for field in schema], schema=schema)
