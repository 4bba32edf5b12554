"""Inverted indexes from value hashes and name fragments to columns, so that no search compares all pairs.

`ValueIndex` covers all of a workspace's joinable columns. It is a cache that depends only on the tables, and is
synchronized with the graph when it is opened. Like the sketches that it is built from, it is never exported.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched, islice
from weakref import WeakKeyDictionary

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save
from xxhash import xxh3_64_intdigest

from kgfarm.catalog.keys.name_matching import NameTokens
from kgfarm.catalog.keys.profiles import Catalog, CatalogColumn
from kglids_ingest.rdf import Iri

INDEXED_HASHES = 128
_INDEXED_PARENT_HASHES = 2048
"""Higher for a possible parent, in which a child with only a few distinctive values must still be found."""
_CACHE_FILE_NAME = "value-index-1.safetensors"
_TABLES_PER_BATCH = 200
_FIELDS = {"table": "i4", "position": "i4", "distinct": "i8", "identifies": "?", "linkable": "?", "header": "u8"}
"""The array names in the cache file. "identifies" is `can_be_primary_key`; "header" is the table's `header_hash`."""
_MAX_HASH = np.uint64(2**64 - 1)
_open_indexes: WeakKeyDictionary[Catalog, ValueIndex] = WeakKeyDictionary()


@lru_cache(maxsize=1 << 16)
def _hash_name_fragments(name: NameTokens) -> np.ndarray:
    """Hash each token of `name` and its prefix and suffix, so that abbreviations and compounds match."""
    fragments = {*(f"<{token[:3]}", f"{token[-4:]}>", f"<{token}>") for token in name}
    hashes = [xxh3_64_intdigest(fragment.encode(errors="replace"), seed=1) for fragment in fragments or {"<>"}]
    return np.sort(np.array(hashes, np.uint64))


@dataclass(frozen=True)
class IndexHits:
    """The indexed columns that have a value or a name fragment in common with a query column."""

    column_ids: np.ndarray
    common_value_counts: np.ndarray
    containment: np.ndarray
    """An estimate, which is 1 if too few of a column's values are indexed."""
    name_overlap: np.ndarray
    """The fraction of the query's name fragments that each column has."""


@dataclass(frozen=True)
class InvertedIndex:
    terms: np.ndarray
    """Sorted hashes. The same position in `column_ids` has the column that a hash came from."""
    column_ids: np.ndarray
    max_hashes: np.ndarray
    """For each column, the hash up to which all of its values are indexed."""

    @classmethod
    def from_columns(cls, columns: Sequence[CatalogColumn], hash_counts: Sequence[int]) -> InvertedIndex:
        """Index each column's smallest hashes, its name and, for a possible primary key, its table's name."""
        term_arrays, max_hashes = [np.empty(0, np.uint64)], []
        for column, hash_count in zip(columns, hash_counts, strict=True):
            sketch = column.sketch
            value_hashes, name_hashes = sketch.hashes[:hash_count], _hash_name_fragments(column.stem)
            if column.can_be_primary_key:
                name_hashes = np.union1d(name_hashes, _hash_name_fragments(column.table.title))
            term_arrays.append(np.concatenate([value_hashes, name_hashes]))
            is_complete = sketch.is_complete and len(value_hashes) == len(sketch.hashes)
            max_hashes.append(_MAX_HASH if is_complete else value_hashes.max(initial=0))
        column_ids = np.repeat(np.arange(-1, len(columns), dtype=np.int32), list(map(len, term_arrays)))
        terms = np.concatenate(term_arrays)
        order = terms.argsort()
        return cls(terms[order], column_ids[order], np.array(max_hashes, np.uint64))

    def get_postings(self, hashes: np.ndarray) -> np.ndarray:
        """Return the id of each column once for each of the `hashes` that it contains."""
        starts = self.terms.searchsorted(hashes)
        sizes = self.terms.searchsorted(hashes, "right") - starts
        return self.column_ids[np.repeat(starts - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())]

    def find_hits(self, column: CatalogColumn, hash_count: int) -> IndexHits:
        """Look up the `hash_count` smallest hashes of `column`, and the stem of its name."""
        hashes, fragments = column.sketch.hashes[:hash_count], _hash_name_fragments(column.stem)
        value_counts = np.bincount(self.get_postings(hashes), minlength=len(self.max_hashes))
        fragment_counts = np.bincount(self.get_postings(fragments), minlength=len(self.max_hashes))
        column_ids = np.flatnonzero(value_counts | fragment_counts)
        comparable_counts = hashes.searchsorted(self.max_hashes[column_ids], "right")
        containment = np.where(comparable_counts, value_counts[column_ids] / comparable_counts.clip(1), 1.0)
        name_overlap = fragment_counts[column_ids] / len(fragments)
        return IndexHits(column_ids, value_counts[column_ids], containment, name_overlap)


@dataclass(frozen=True)
class ValueIndex(InvertedIndex):
    tables: list[tuple[Iri, str]]
    """Sorted pairs of IRI and fingerprint."""
    fields: dict[str, np.ndarray]
    """An array for each of `_FIELDS`, indexed by column id. Ids are in the order of tables and positions."""

    def get_table(self, column_id: int) -> Iri:
        return self.tables[self.fields["table"][column_id]][0]

    def get_column(self, catalog: Catalog, column_id: int) -> CatalogColumn:
        return list(catalog[self.get_table(column_id)].columns.values())[self.fields["position"][column_id]]


def is_indexed(column: CatalogColumn) -> bool:
    """Return whether a join on `column` is plausible. Counts and measurements are excluded."""
    if column.is_date:
        return column.uniqueness == 1 and column.distinct_count > 1
    if not column.can_be_foreign_key:
        return False
    preceding = islice(column.table.columns.values(), column.position)
    is_leading = column.position < 3 and not any(other.can_be_foreign_key for other in preceding)
    return column.is_text or column.has_key_name or column.can_be_primary_key or column.is_distinctive or is_leading


def is_linkable(column: CatalogColumn) -> bool:
    """Return whether the values of `column` alone could link it to a table of another dataset."""
    return column.can_be_foreign_key and column.distinct_count >= 3 and column.is_distinctive


def get_indexed_hash_count(column: CatalogColumn) -> int:
    return _INDEXED_PARENT_HASHES if column.can_be_primary_key and column.is_distinctive else INDEXED_HASHES


def get_value_index(catalog: Catalog) -> ValueIndex:
    if catalog not in _open_indexes:
        _open_indexes[catalog] = _refresh_index(catalog)
    return _open_indexes[catalog]


def _refresh_index(catalog: Catalog) -> ValueIndex:
    """Return the index from the cache file, after updating the tables whose fingerprint has changed."""
    path = catalog.workspace.cache_directory / _CACHE_FILE_NAME
    current_tables = {(table.iri, table.fingerprint) for table in catalog.tables}
    try:
        arrays = load_file(path)
        tables = [(Iri(iri), fingerprint) for iri, fingerprint in json.loads(arrays.pop("tables").tobytes())]
        cached = ValueIndex(arrays.pop("terms"), arrays.pop("owners"), arrays.pop("horizons"), tables, arrays)
    except OSError, SafetensorError, KeyError, ValueError:
        cached = _build_index(catalog, [])
    if set(cached.tables) == current_tables:
        return cached
    changed = sorted(iri for iri, _ in current_tables - set(cached.tables))
    segments = [_build_index(catalog, batch) for batch in batched(changed, _TABLES_PER_BATCH, strict=False)]
    index = _merge_indexes([cached, *segments], current_tables)
    if index.tables != cached.tables:
        arrays = {"terms": index.terms, "owners": index.column_ids, "horizons": index.max_hashes, **index.fields}
        arrays["tables"] = np.frombuffer(json.dumps(index.tables).encode(), np.uint8)
        with suppress(OSError):  # A read-only workspace can still be searched.
            catalog.workspace.write_cache_file(path, save(arrays))
    return index


def _build_index(catalog: Catalog, iris: Sequence[Iri]) -> ValueIndex:
    tables = [table for table in catalog.get_many(iris) if table.load_sketches()]
    columns, rows = [], []
    for table_id, table in enumerate(tables):
        for column in filter(is_indexed, table.columns.values()):
            columns.append(column)
            row = (table_id, column.position, column.distinct_count, column.can_be_primary_key, is_linkable(column))
            rows.append((*row, table.header_hash))
    records = np.array(rows, list(_FIELDS.items()))
    index = InvertedIndex.from_columns(columns, list(map(get_indexed_hash_count, columns)))
    versions = [(table.iri, catalog.tables[table.iri].fingerprint) for table in tables]
    return ValueIndex(**vars(index), tables=versions, fields={name: records[name] for name in _FIELDS})


def _merge_indexes(segments: Sequence[ValueIndex], current_tables: set[tuple[Iri, str]]) -> ValueIndex:
    """Merge the `current_tables` of several `segments`, with the ids that indexing them at once would assign."""
    tables = sorted(current_tables & {*segment.tables for segment in segments})
    table_ids = {table: table_id for table_id, table in enumerate(tables)}
    fields = {name: np.concatenate([segment.fields[name] for segment in segments]) for name in _FIELDS}
    new_table_ids = []  # -1 marks the columns of outdated tables.
    for segment in segments:
        id_map = np.array([table_ids.get(table, -1) for table in segment.tables], "i4")
        new_table_ids.append(id_map[segment.fields["table"]])
    fields["table"] = np.concatenate(new_table_ids)
    retained = np.argsort(fields["table"], kind="stable")[np.count_nonzero(fields["table"] < 0) :]
    new_column_ids = np.full(len(fields["table"]), -1, np.int32)
    new_column_ids[retained] = np.arange(len(retained))
    id_maps = np.split(new_column_ids, np.cumsum([len(segment.max_hashes) for segment in segments[:-1]], dtype=int))
    column_ids = np.concatenate([id_map[segment.column_ids] for id_map, segment in zip(id_maps, segments, strict=True)])
    terms = np.concatenate([segment.terms for segment in segments])[column_ids >= 0]
    order = terms.argsort(kind="stable")  # A stable sort merges the sorted runs.
    max_hashes = np.concatenate([segment.max_hashes for segment in segments])[retained]
    fields = {name: values[retained] for name, values in fields.items()}
    return ValueIndex(terms[order], column_ids[column_ids >= 0][order], max_hashes, tables, fields)
