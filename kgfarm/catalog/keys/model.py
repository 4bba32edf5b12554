"""Foreign keys and key candidates, and their representation in the graph."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kgfarm.catalog.declared_keys import get_declared_keys
from kgfarm.catalog.groups.model import get_logical_tables
from kgfarm.catalog.keys.features import KeyFeatures
from kgfarm.catalog.keys.profiles import CatalogColumn
from kgfarm.graph import Graph, cache_per_catalog, cache_per_revision
from kglids_ingest.hashing import make_fingerprint
from kglids_ingest.rdf import PREFIXES, RESOURCE, Iri, TripleBuffer

_KEY_CLASS = PREFIXES["farm"] + "Key"
FEATURE_PROPERTIES = [f"farm:key{name.title().replace('_', '')}" for name in KeyFeatures._fields]

type KeySide = tuple[Iri, tuple[str, ...]]


class KeyColumns(NamedTuple):
    """The tables and columns that a key joins. The columns correspond by position, sorted by the parent's names."""

    child: Iri
    child_columns: tuple[str, ...]
    parent: Iri
    parent_columns: tuple[str, ...]

    @classmethod
    def from_pairs(cls, child: Iri, parent: Iri, pairs: Iterable[Sequence[str]]) -> KeyColumns:
        child_columns, parent_columns = zip(*sorted(pairs, key=lambda pair: (pair[1], pair[0])), strict=True)
        return cls(child, child_columns, parent, parent_columns)

    @property
    def column_pairs(self) -> list[tuple[str, str]]:
        return list(zip(self.child_columns, self.parent_columns, strict=True))

    @property
    def sides(self) -> tuple[KeySide, KeySide]:
        return (self.child, self.child_columns), (self.parent, self.parent_columns)

    @property
    def is_composite(self) -> bool:
        return len(self.child_columns) > 1

    def swap_sides(self) -> KeyColumns:
        return KeyColumns(self.parent, self.parent_columns, self.child, self.child_columns)


@dataclass(frozen=True)
class Key:
    columns: KeyColumns
    containment: float
    method: str
    """What proposed the key: "classifier", "composite", "partial", "link", "database" or "person"."""
    confidence: float = 0.0
    is_accepted: bool = False
    verdict: str | None = None
    """A user's verdict: "declared", "confirmed" or "rejected"."""
    features: KeyFeatures | None = None

    @classmethod
    def from_columns(
        cls, pairs: Sequence[tuple[CatalogColumn, CatalogColumn]], containment: float, method: str, **fields: Any
    ) -> Key:
        """Create a key from `pairs` of a child column and its parent column."""
        names = [(child.name, parent.name) for child, parent in pairs]
        columns = KeyColumns.from_pairs(pairs[0][0].table.iri, pairs[0][1].table.iri, names)
        return cls(columns, round(float(containment), 3), method, **fields)

    @property
    def iri(self) -> Iri:
        return RESOURCE / "key" / make_fingerprint(*self.columns)[:20]

    @property
    def is_declared(self) -> bool:
        """Whether a database declares the key."""
        return self.method == "database"


@cache_per_catalog
def get_declared_foreign_keys(graph: Graph) -> dict[Iri, list[KeyColumns]]:
    """Return the foreign keys that databases declare, by child table. Their parents may not be ingested."""
    return {
        table: [KeyColumns.from_pairs(table, parent, pairs) for parent, pairs in declared.foreign_keys]
        for table, declared in get_declared_keys(graph).items()
    }


def build_key_triples(keys: Iterable[Key]) -> TripleBuffer:
    triples = TripleBuffer()
    for key in keys:
        iri, columns = key.iri, key.columns
        properties = {
            "farm:hasChildTable": columns.child,
            "farm:hasParentTable": columns.parent,
            "farm:hasKeyPart": [iri / index for index in range(len(columns.child_columns))],
            "farm:keyContainment": key.containment,
            "farm:proposedBy": key.method,
            "farm:hasVerdict": key.verdict,
            "data:withCertainty": key.confidence,
        } | (dict(zip(FEATURE_PROPERTIES, key.features, strict=True)) if key.features else {})
        triples.add(iri, "farm:KeyCandidate farm:Key" if key.is_accepted else "farm:KeyCandidate", properties)
        for index, (child_name, parent_name) in enumerate(columns.column_pairs):
            child, parent = columns.child / child_name, columns.parent / parent_name
            triples.add(iri / index, "farm:KeyPart", {"farm:hasChildColumn": child, "farm:hasParentColumn": parent})
            if key.is_accepted and not columns.is_composite:
                triples.add(child, "", {"farm:refersTo": parent})
    return triples


def read_keys(graph: Graph, **parameters: object) -> list[Key]:
    """Return the candidates that the query `keys` selects with `parameters`, without their features."""
    rows_by_key = defaultdict(list)
    for row in graph.select_rows("keys", **parameters):
        rows_by_key[row.key].append(row)
    keys = []
    for rows in rows_by_key.values():
        first, pairs = rows[0], {(row.fk_column, row.pk_column) for row in rows}
        is_accepted = any(row.kind == _KEY_CLASS for row in rows)
        columns = KeyColumns.from_pairs(first.fk_table, first.pk_table, pairs)
        keys.append(Key(columns, first.containment, first.method, first.confidence, is_accepted, first.verdict))
    return sorted(keys, key=lambda key: key.columns)


def read_table_keys(graph: Graph, tables: Iri | list[Iri]) -> list[Key]:
    """Return the candidates whose child or parent is among `tables`."""
    return list(dict.fromkeys(read_keys(graph, fk_table=tables) + read_keys(graph, pk_table=tables)))


def read_accepted_keys(graph: Graph, **parameters: object) -> list[Key]:
    # With `kind` in addition to a table filter, Oxigraph would start from all keys of that kind.
    return [key for key in read_keys(graph, **parameters or {"kind": _KEY_CLASS}) if key.is_accepted]


def read_features_by_key(graph: Graph, **parameters: object) -> dict[Iri, KeyFeatures]:
    return {row.key: read_key_features(row) for row in graph.select_rows("key_features", **parameters)}


def read_key_features(row: Any) -> KeyFeatures:
    return KeyFeatures(*(getattr(row, name) or 0.0 for name in KeyFeatures._fields))


@cache_per_revision
def get_joins(graph: Graph) -> dict[Iri, list[tuple[KeyColumns, Key]]]:
    """Return each table's accepted keys, with their columns oriented so that the table is the `child`."""
    tables, joins = get_logical_tables(graph), defaultdict(list)
    for key in read_accepted_keys(graph):
        if key.columns.child in tables and key.columns.parent in tables:
            joins[key.columns.child].append((key.columns, key))
            joins[key.columns.parent].append((key.columns.swap_sides(), key))
    return dict(joins)
