"""The primary and foreign keys that a database declares, as its tables' triples record them."""

import json
from dataclasses import dataclass, field

from kgfarm.graph import Graph, cache_per_catalog
from kglids_ingest.rdf import Iri


@dataclass
class DeclaredKeys:
    primary_key: set[str] = field(default_factory=set)
    foreign_keys: list[tuple[Iri, list[tuple[str, str]]]] = field(default_factory=list)
    """The parent table, which may not be ingested, and the pairs of a child column and its parent column."""


@cache_per_catalog
def get_declared_keys(graph: Graph) -> dict[Iri, DeclaredKeys]:
    """Return the declarations of each table that has any."""
    declarations: dict[Iri, DeclaredKeys] = {}
    for row in graph.select_rows("declared_keys"):
        keys = declarations.setdefault(row.table, DeclaredKeys())
        if row.primary_key_column is not None:
            keys.primary_key.add(row.primary_key_column)
        for entry in json.loads(row.foreign_keys or "[]"):
            if 0 < len(entry["columns"]) == len(entry["referenced_columns"]):
                pairs = list(zip(entry["columns"], entry["referenced_columns"], strict=True))
                keys.foreign_keys.append((Iri(entry["table"]), pairs))
    return declarations
