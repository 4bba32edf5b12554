"""Tables and columns for key discovery: their profiles, their sketches and the properties derived from both."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from string import ascii_letters

import numpy as np
from xxhash import xxh3_64_intdigest
lazy import pandas as pd

from kgfarm.catalog.column_store import ColumnStore, get_column_store, load_group_column_store
from kgfarm.catalog.declared_keys import get_declared_keys
from kgfarm.catalog.groups.model import TableGroup, get_logical_tables
from kgfarm.catalog.keys.name_matching import (
    NameTokens,
    get_name_stem,
    get_table_title,
    is_key_name,
    is_placeholder_name,
    is_row_number_name,
    score_overlap,
)
from kgfarm.graph import Graph
from kgfarm.workspace import Workspace
from kglids_ingest.errors import KGFarmError, make_unknown_name_error
from kglids_ingest.identifiers import make_label
from kglids_ingest.rdf import Iri
from kglids_ingest.tables import ColumnProfile
from kglids_ingest.tables.sketch import EMPTY_SKETCH, NULL_HASH, Sketch, containment, hash_values, mix_hashes
from kglids_ingest.tables.types.logical_types import TEXT_TYPES, LogicalType
lazy from kglids_ingest.tables import profile_frame

MIN_KEY_UNIQUENESS = 0.95
_COMMON_VALUE_HASHES = frozenset(hash_values([*map(str, range(-1, 3000)), *ascii_letters]).tolist())


class CatalogColumn(ColumnProfile):
    """A column's profile, bound to its table. It is compared and hashed by identity."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, profile: ColumnProfile, table: CatalogTable, position: int) -> None:
        vars(self).update(vars(profile))
        self.table, self.position = table, position

    @property
    def iri(self) -> Iri:
        return self.table.iri / self.name

    @property
    def sketch(self) -> Sketch:
        """Loaded on demand, because the sketches of all tables may not fit in memory."""
        return self.table.load_sketches().get(self.name, EMPTY_SKETCH)

    @cached_property
    def stem(self) -> NameTokens:
        return () if self.has_opaque_name else get_name_stem(self.name)

    @cached_property
    def has_opaque_name(self) -> bool:
        """Whether the name says nothing about the values, so that an equal name elsewhere is no evidence."""
        return self.table.has_opaque_header and is_placeholder_name(self.name)

    @cached_property
    def is_text(self) -> bool:
        return self.type in TEXT_TYPES

    @cached_property
    def is_integer(self) -> bool:
        return self.type == LogicalType.INT

    @cached_property
    def is_date(self) -> bool:
        return self.type == LogicalType.DATE

    @cached_property
    def has_key_name(self) -> bool:
        return is_key_name(self.name)

    @property
    def is_primary_key(self) -> bool:
        """Whether a database declares this column alone as its table's primary key."""
        return self.table.primary_key == {self.name}

    @property
    def uniqueness(self) -> float:
        """The ratio of distinct values to non-null values."""
        return min(self.distinct_count / max(self.row_count - self.null_count, 1), 1.0)

    @cached_property
    def can_be_foreign_key(self) -> bool:
        """Whether the column could be a foreign key. An exported row number cannot."""
        if self.is_date or not self.distinct_count:
            return False
        has_key_type = self.is_integer or self.is_text or self.has_key_name
        return self.name in self.table.primary_key or (has_key_type and not is_row_number_name(self.name))

    @cached_property
    def can_be_primary_key(self) -> bool:
        """Whether the column could be a primary key, allowing for a few duplicates and nulls."""
        if self.name in self.table.primary_key:
            return self.can_be_foreign_key and self.is_primary_key
        return (
            self.can_be_foreign_key and self.uniqueness >= MIN_KEY_UNIQUENESS and self.null_count <= self.row_count / 4
        )

    @cached_property
    def primary_key_score(self) -> float:
        """How strongly the name suggests the table's primary key, as `id` and `order_id` do in orders."""
        if self.has_opaque_name:
            return 0.8 * (self.position == 0)
        if not self.stem or self.stem == ("name",):
            return 1.0 if self.has_key_name else 0.8
        return score_overlap(self.table.title, self.stem) * score_overlap(self.stem, self.table.title) ** 0.5

    def estimate_containment(self, other: CatalogColumn) -> float:
        """Estimate the fraction of this column's distinct values that occur in `other`, from a few hundred."""
        other_sketch = other.sketch
        return containment(self._truncated_sketch if other_sketch.is_complete else self.sketch, other_sketch)

    @cached_property
    def _truncated_sketch(self) -> Sketch:
        return Sketch(self.sketch.hashes[:256].copy(), self.distinct_count, is_complete=False)

    @cached_property
    def is_distinctive(self) -> bool:
        """Whether an unrelated column is unlikely to contain the same values, unlike 1, 2, 3."""
        if self.is_integer:
            return self.distinct_count >= 5 and self.min >= 10_000 and self.max - self.min > 20 * self.distinct_count
        hashes = self.sketch.hashes[:64].tolist() if self.is_text else []
        return 2 * len(_COMMON_VALUE_HASHES.intersection(hashes)) < len(hashes)


class CatalogTable:
    """A table's columns by name. `load_sketches` returns no sketch if neither the sketches nor the file exist."""

    def __init__(
        self,
        iri: Iri,
        name: str,
        row_count: int,
        profiles: Iterable[ColumnProfile],
        load_sketches: Callable[[], Mapping[str, Sketch]],
        load_columns: Callable[[Sequence[str]], pd.DataFrame],
        primary_key: Collection[str] = (),
    ) -> None:
        self.primary_key = frozenset(primary_key)
        """The columns that a database declares as the primary key."""
        self.iri, self.name, self.row_count = iri, name, row_count
        self.columns = {profile.name: CatalogColumn(profile, self, index) for index, profile in enumerate(profiles)}
        self.load_sketches, self.load_columns = load_sketches, load_columns

    def __getitem__(self, name: str) -> CatalogColumn:
        if name not in self.columns:
            raise make_unknown_name_error(f"column of {self.name!r} named", name, self.columns)
        return self.columns[name]

    @cached_property
    def title(self) -> NameTokens:
        return get_name_stem(get_table_title(self.name))

    @cached_property
    def has_opaque_header(self) -> bool:
        """Whether most column names are placeholders. Among other names, `G` or `q1` has a meaning."""
        return sum(map(is_placeholder_name, self.columns)) > len(self.columns) / 2

    @cached_property
    def header(self) -> frozenset[str]:
        if self.has_opaque_header:  # Unrelated tables have these names too, so only their types tell them apart.
            return frozenset(f"{name} {each.type} {each.can_be_primary_key}" for name, each in self.columns.items())
        return frozenset(make_label(name) for name in self.columns if not is_row_number_name(name))

    @cached_property
    def header_hash(self) -> np.uint64:
        return np.uint64(xxh3_64_intdigest(ascii(sorted(self.header)).encode()))

    def is_sibling_partition(self, other: CatalogTable) -> bool:
        """Return whether this table and `other` are partitions or copies of one table, such as train and test."""
        if self is other or self.header == other.header:
            return self is not other
        if self.has_opaque_header:
            return False
        common = self.header & other.header
        min_width, max_width = sorted((len(self.header), len(other.header)))
        if len(common) < (0.6 if len(common) == min_width else 0.7) * max_width:
            return False
        attributes = [column for column in self.columns.values() if not column.is_date and not column.has_key_name]
        if len(common) < min_width and sum(make_label(column.name) in common for column in attributes) < 2:
            return False  # Sales and stock by store, item and day have only their grain in common.
        # A key that exists or is unique in only one of them indicates different tables with similar columns.
        has_same_ids = self._id_labels & common == other._id_labels & common
        return has_same_ids and not any(map(is_key_name, self.header ^ other.header))

    @cached_property
    def _id_labels(self) -> set[str]:
        columns = self.columns.values()
        return {make_label(column.name) for column in columns if column.can_be_primary_key and column.has_key_name}

    def hash_sample_rows(self, names: Iterable[str]) -> np.ndarray:
        """Return the combined hash of the columns `names` for each row of the sketches' sample."""
        return combine_hashes([self[name].sketch.row_hashes for name in names])

    def hash_all_rows(self, names: Sequence[str]) -> np.ndarray:
        """Return the combined hash for every row. This reads the file, unless the sample contains all rows."""
        if len(sample := self.hash_sample_rows(names)) >= self.row_count:
            return sample
        hashes = _get_hash_cache(self)
        if uncached := [name for name in names if name not in hashes]:
            hashes |= {str(name): hash_values(values) for name, values in self.load_columns(uncached).items()}
        return combine_hashes([hashes[name] for name in names])


@lru_cache(maxsize=4)
def _get_hash_cache(table: CatalogTable) -> dict[str, np.ndarray]:
    """Return the row hashes by column of a recently used `table`, whose columns are tried in many combinations."""
    return {}


def combine_hashes(hashes: Sequence[np.ndarray]) -> np.ndarray:
    """Combine several columns' `hashes` into one for each row, which is `NULL_HASH` if any of them is."""
    result = hashes[0]
    for other in hashes[1:]:
        is_null = (result == NULL_HASH) | (other == NULL_HASH)
        result = np.where(is_null, NULL_HASH, mix_hashes(mix_hashes(result) ^ other))
    return result


def hash_rows(frame: pd.DataFrame, names: Iterable[str]) -> np.ndarray:
    return combine_hashes([hash_values(frame[name]) for name in names])


def compute_uniqueness(hashes: np.ndarray) -> float:
    non_null = np.sort(hashes[hashes != NULL_HASH])
    return (1 + np.count_nonzero(np.diff(non_null))) / len(non_null) if len(non_null) else 0.0


class Catalog:
    """The graph's logical tables by IRI, each loaded on first access."""

    def __init__(self, workspace: Workspace, graph: Graph) -> None:
        self.workspace, self.graph, self.tables = workspace, graph, get_logical_tables(graph)
        self._loaded: dict[Iri, CatalogTable] = {}
        self._get_sketches = lru_cache(maxsize=512)(self._read_sketches)

    @classmethod
    def from_graph(cls, workspace: Workspace, graph: Graph) -> Catalog:
        """Return the cached catalog of the current revision of `graph`."""
        if cls not in graph.revision_cache:
            graph.revision_cache[cls] = cls(workspace, graph)
        return graph.revision_cache[cls]

    def __getitem__(self, iri: Iri) -> CatalogTable:
        if iri not in self._loaded:
            record, load_sketches = self.tables[iri], partial(self._get_sketches, iri)
            profiles, declared = self.get_store(iri).get_profiles(iri), get_declared_keys(self.graph).get(iri)
            primary_key = declared.primary_key if declared else ()
            self._loaded[iri] = CatalogTable(
                record.iri, record.name, record.row_count, profiles, load_sketches, record.load, primary_key
            )
        return self._loaded[iri]

    def get_store(self, iri: Iri) -> ColumnStore:
        """Return the store that has the columns of the table or the group `iri`."""
        is_group = isinstance(self.tables[iri], TableGroup)
        return self._group_store if is_group else get_column_store(self.workspace, self.graph)

    @cached_property
    def _group_store(self) -> ColumnStore:
        return load_group_column_store(self.workspace, self.graph)

    def get_many(self, iris: Iterable[Iri]) -> list[CatalogTable]:
        return [self[iri] for iri in iris]

    def _read_sketches(self, iri: Iri) -> Mapping[str, Sketch]:
        try:
            return self.tables[iri].load_sketches(self.workspace)
        except KGFarmError:
            return {}


def make_frame_table(frame: pd.DataFrame) -> CatalogTable:
    """Profile a caller's `frame`, whose column labels must be strings, as a table without an IRI or a name."""
    profile = profile_frame(frame, embed=False)
    sketches = {column.name: column.sketch for column in profile.columns}
    return CatalogTable(
        Iri(""), "", profile.row_count, profile.columns, lambda: sketches, lambda names: frame[list(names)]
    )
