"""The profiles of all columns, in columnar form.

Reading 140,000 columns from the graph takes many seconds, so they are cached in a file, and only those of
changed tables are read again.
"""

from base64 import b64decode
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property
from itertools import batched, pairwise, starmap
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgfarm.catalog.groups.model import LogicalTable, get_logical_tables
from kgfarm.catalog.name_embeddings import embed_names
from kgfarm.catalog.tables import get_tables
from kgfarm.graph import Graph
from kgfarm.workspace import Workspace
from kglids_ingest.embeddings import COLR_VERSION, DIMENSIONS
from kglids_ingest.errors import KGFarmError
from kglids_ingest.rdf import Iri
from kglids_ingest.tables.types.logical_types import NUMERIC_TYPES, TEXT_TYPES, LogicalType
lazy from kglids_ingest.tables import ColumnProfile

_CACHE_FILE_SUFFIX = f"3-{COLR_VERSION}.arrow"
_ZERO_EMBEDDING = bytes(2 * DIMENSIONS)
_SCHEMA = pa.schema(
    dict.fromkeys(["table", "fingerprint", "name", "type"], pa.large_string())
    | dict.fromkeys(["position", "missing", "distinct"], pa.int64())
    | dict.fromkeys(["min", "max"], pa.decimal128(38))  # Null except for integer columns.
    | dict.fromkeys(["lower", "upper"], pa.float64())  # The range of any numbers, or of times in microseconds.
    | {"is_aware": pa.bool_(), "embedding": pa.binary(len(_ZERO_EMBEDDING))}
)
_TABLES_PER_QUERY = 200
_TYPE_FAMILIES = (NUMERIC_TYPES, {LogicalType.BOOLEAN}, {LogicalType.DATE}, TEXT_TYPES)
_FAMILY_BY_TYPE = {member: index for index, family in enumerate(_TYPE_FAMILIES) for member in family}


class ColumnStore:
    """All columns, ordered by table IRI and then by position. A column is addressed by its index in that order."""

    def __init__(self, arrow_table: pa.Table, records: Iterable[LogicalTable]) -> None:
        self._arrow_table, self._row_counts = arrow_table, {record.iri: record.row_count for record in records}
        encoded = arrow_table["table"].combine_chunks().dictionary_encode()
        self.tables = list(map(Iri, encoded.dictionary.to_pylist()))
        self.table_indices: np.ndarray = encoded.indices.to_numpy()
        """For each column, the index of its table in `tables`."""
        self.offsets = np.searchsorted(self.table_indices, np.arange(len(self.tables) + 1))
        self._slices = dict(zip(self.tables, starmap(slice, pairwise(self.offsets.tolist())), strict=True))
        self._get_values = cache(lambda field: arrow_table[field].to_pylist())

    def get_fields(self, table: Iri, *fields: str) -> Iterator[tuple]:
        """Return the values of `fields` for each of `table`'s columns, which is faster than `get_profiles`."""
        table_slice = self._slices.get(table, slice(0))
        return zip(*(self._get_values(field)[table_slice] for field in fields), strict=True)

    def get_profiles(self, table: Iri) -> list[ColumnProfile]:
        """Return the profiles of `table`'s columns: name, type, counts and, for integers, `min` and `max`."""
        row_count, profiles = self._row_counts[table], []
        rows = self.get_fields(table, "name", "type", "missing", "distinct", "min", "max")
        for name, dtype, null_count, distinct_count, minimum, maximum in rows:
            bounds: dict[str, Any] = {} if minimum is None else {"min": int(minimum), "max": int(maximum)}
            profiles.append(ColumnProfile(name, LogicalType(dtype), row_count, null_count, distinct_count, **bounds))
        return profiles

    @property
    def names(self) -> list[str]:
        return self._get_values("name")

    @cached_property
    def names_by_table(self) -> dict[Iri, list[str]]:
        return defaultdict(list, {table: self.names[table_slice] for table, table_slice in self._slices.items()})

    def get_table(self, column: int) -> Iri:
        return self.tables[self.table_indices[column]]

    def get_iri(self, column: int) -> Iri:
        return self.get_table(column) / self.names[column]

    def make_table_mask(self, tables: set[Iri]) -> np.ndarray:
        """Return a boolean mask that selects the columns of `tables`."""
        return np.array([table in tables for table in self.tables], bool)[self.table_indices]

    @cached_property
    def type_families(self) -> np.ndarray:
        """Each column's index in `_TYPE_FAMILIES`. Only columns of the same family are compared."""
        return np.array([_FAMILY_BY_TYPE[dtype] for dtype in self._get_values("type")], int)

    def decode_content_embeddings(self, table: Iri | None = None) -> np.ndarray:
        """Return unit vectors, with zeros for a column that is empty or has no embedding from the current encoder."""
        encoded = self._arrow_table["embedding"][self._slices[table] if table else slice(None)].combine_chunks()
        offset = encoded.offset * len(_ZERO_EMBEDDING)
        values = np.frombuffer(encoded.buffers()[1] or b"", "<f2", len(encoded) * DIMENSIONS, offset)
        vectors = values.reshape(-1, DIMENSIONS).astype(np.float32)
        vectors /= np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-9)[:, None]
        return vectors

    @cached_property
    def embeddings(self) -> tuple[np.ndarray, np.ndarray]:
        """The name embeddings and the content embeddings, cached for repeated searches."""
        return embed_names(self.names), self.decode_content_embeddings()


def get_column_store(workspace: Workspace, graph: Graph) -> ColumnStore:
    """Return the columns of all tables, without those of table groups."""
    if ColumnStore not in graph.catalog_cache:
        tables = list(get_tables(graph))
        graph.catalog_cache[ColumnStore] = ColumnStore(_refresh_cache(workspace, graph, "columns", tables), tables)
    return graph.catalog_cache[ColumnStore]


def load_group_column_store(workspace: Workspace, graph: Graph) -> ColumnStore:
    """Return the columns of all table groups."""
    groups = get_logical_tables(graph).groups
    return ColumnStore(_refresh_cache(workspace, graph, "group-columns", groups), groups)


def _refresh_cache(workspace: Workspace, graph: Graph, cache_name: str, tables: Iterable[LogicalTable]) -> pa.Table:
    """Return the rows of the cache file, after updating those of the tables whose fingerprint has changed."""
    path = workspace.cache_directory / f"{cache_name}-{_CACHE_FILE_SUFFIX}"
    fingerprints = {table.iri: table.fingerprint for table in tables if table.column_count}
    try:
        cached = pa.ipc.open_file(path.read_bytes()).read_all()
    except OSError, pa.ArrowException:
        cached = _SCHEMA.empty_table()
    first_columns = cached.select(["table", "fingerprint"]).filter(pc.equal(cached["position"], 0))
    cached_fingerprints = dict(zip(*first_columns.to_pydict().values(), strict=True))
    if cached_fingerprints == fingerprints:
        return cached
    changed = [iri for iri in fingerprints if fingerprints[iri] != cached_fingerprints.get(iri)]
    chunks = [cached]
    for batch in batched(changed, _TABLES_PER_QUERY, strict=False):
        rows = graph.select_rows("column_vectors", table=list(batch))
        chunks.append(pa.Table.from_pylist([_to_cache_row(row, fingerprints[row.table]) for row in rows], _SCHEMA))
    combined = pa.concat_tables(chunks)
    outdated = [iri for iri in cached_fingerprints if cached_fingerprints[iri] != fingerprints.get(iri)]
    outdated_rows = np.flatnonzero(pc.is_in(cached["table"], pa.array(outdated, pa.large_string())))
    order = pc.sort_indices(combined, [("table", "ascending"), ("position", "ascending")]).to_numpy()
    combined = combined.take(order[~np.isin(order, outdated_rows)])
    # A read-only workspace can still be searched.
    with suppress(OSError, KGFarmError), workspace.open_cache_file(path) as file, pa.ipc.new_file(file, _SCHEMA) as ipc:
        ipc.write_table(combined)
    return combined


def _to_cache_row(row: Any, fingerprint: str) -> dict[str, object]:
    embedding = b64decode(row.embedding) if row.distinct and row.version == COLR_VERSION else _ZERO_EMBEDDING
    cache_row = row._asdict() | {"fingerprint": fingerprint, "embedding": embedding}
    cache_row |= {"lower": _to_number(row.min), "upper": _to_number(row.max)}
    cache_row["is_aware"] = getattr(row.min, "tzinfo", None) is not None
    return cache_row if row.type == LogicalType.INT else cache_row | {"min": None, "max": None}


def _to_number(bound: object) -> float | None:
    if isinstance(bound, datetime):
        return (bound - datetime(1970, 1, 1, tzinfo=bound.tzinfo and UTC)) / timedelta(microseconds=1)
    return float(bound) if isinstance(bound, int | float) else None
