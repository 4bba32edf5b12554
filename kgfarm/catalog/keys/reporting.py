"""Formats keys and corrections for listings, and resolves the arguments by which users specify a key."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import pandas as pd

from kgfarm.catalog.groups.model import get_logical_tables
from kgfarm.catalog.keys.corrections import read_corrections, resolve_corrections
from kgfarm.catalog.keys.features import KeyFeatures
from kgfarm.catalog.keys.model import (
    Key,
    KeyColumns,
    read_accepted_keys,
    read_features_by_key,
    read_keys,
    read_table_keys,
)
from kgfarm.catalog.keys.profiles import Catalog, CatalogTable
from kgfarm.graph import Graph
from kglids_ingest.errors import InputError, make_unknown_name_error
from kglids_ingest.rdf import Iri

KEY_FIELDS = ["fk_table", "fk_column", "pk_table", "pk_column"]
KEY_LISTING_COLUMNS = ["key", *KEY_FIELDS, "composite", "confidence", "containment", "status", "evidence"]
_METHOD_DESCRIPTIONS = {
    "classifier": "scored by the key classifier",
    "composite": "built-in rule: the parent columns are unique only in combination",
    "partial": "built-in rule: the parent has the same id, for only some of the values",
    "link": "built-in rule: distinctive values in common with another dataset",
    "database": "declared by the database",
    "person": "specified by a user",
}


def _format_table(graph: Graph, iri: Iri) -> str:
    """Return the table's label, or its `iri` if it has been removed."""
    tables = get_logical_tables(graph)
    return tables.get_label(iri) if iri in tables or iri in tables.group_by_member else iri


def _format_key(graph: Graph, columns: KeyColumns) -> str:
    return " -> ".join(f"{_format_table(graph, table)}({', '.join(names)})" for table, names in columns.sides)


def list_keys(graph: Graph, table: str | None, include_candidates: bool) -> list[tuple]:
    """Return a row of `KEY_LISTING_COLUMNS` for each column pair of the keys of `table`, or of all tables."""
    tables = get_logical_tables(graph)
    if table is None:
        keys = read_keys(graph) if include_candidates else read_accepted_keys(graph)
    else:
        keys = [key for key in read_table_keys(graph, tables.find(table).iri) if include_candidates or key.is_accepted]
    features, rows = read_features_by_key(graph, key=[key.iri for key in keys]), []
    for key in keys:
        label, evidence = _format_key(graph, key.columns), _format_evidence(key, features.get(key.iri))
        child, parent = tables.get_label(key.columns.child), tables.get_label(key.columns.parent)
        status = key.verdict or ("declared" if key.is_declared else "found" if key.is_accepted else "passed over")
        details = key.columns.is_composite, key.confidence, key.containment, status, evidence
        rows += [(label, child, fk_name, parent, pk_name, *details) for fk_name, pk_name in key.columns.column_pairs]
    return rows


def _format_evidence(key: Key, features: KeyFeatures | None) -> str:
    clauses = [f"{int(key.containment * 100)}% of its values are in the parent"]
    if features:
        clauses.append(f"it covers {features.coverage:.0%} of the parent's values")
        if features.table_match >= 0.5:
            clauses.append("its name matches the parent table")
        elif features.name_score >= 0.5:
            clauses.append("the column names match")
        if features.distinctiveness:
            clauses.append("the values are distinctive")
        if features.opaque_name:
            clauses.append("its name is no evidence")
    return "; ".join([*clauses, _METHOD_DESCRIPTIONS[key.method]])


def list_corrections(graph: Graph) -> list[tuple]:
    """Return (id, kind, table, subject, value) for each correction."""
    corrections, rows = read_corrections(graph), []
    corrections.sort(key=lambda correction: (correction.table, correction.kind, str(correction.subject)))
    for stored in corrections:
        correction = next(iter(resolve_corrections(graph)[stored.id]), stored)
        subject = _format_key(graph, correction.key_columns) if correction.kind == "key" else correction.subject
        rows.append((stored.id, correction.kind, _format_table(graph, correction.table), subject, correction.value))
    return rows


def resolve_keys(catalog: Catalog, key: Any, *other_fields: Any) -> list[KeyColumns]:
    """Resolve a `key` label, rows like those of `list_keys`, or an fk_table followed by the other `KEY_FIELDS`."""
    if any(field is not None for field in other_fields):
        return [_resolve_fields(catalog, key, *other_fields)]
    if isinstance(key, str):
        labels = {_format_key(catalog.graph, stored.columns): stored.columns for stored in read_keys(catalog.graph)}
        if key not in labels:
            raise make_unknown_name_error("key", key, labels, f"Alternatively, pass {', '.join(KEY_FIELDS)}.")
        return [labels[key]]
    key = key._asdict() if hasattr(key, "_asdict") else key
    frame = pd.DataFrame([dict(key)]) if isinstance(key, pd.Series | Mapping) else key
    if not isinstance(frame, pd.DataFrame) or not set(KEY_FIELDS) <= set(frame.columns):
        actual = f"the columns {list(frame.columns)}" if isinstance(frame, pd.DataFrame) else type(key).__name__
        raise InputError(f"A key must be specified by {', '.join(KEY_FIELDS)} or by rows of `get_keys`, got {actual}.")
    rows_by_key = defaultdict(list)
    for index, row in enumerate(frame.to_dict("records")):
        rows_by_key[row.get("key", index), row["fk_table"], row["pk_table"]].append(row)
    keys = []
    for (label, child, parent), rows in rows_by_key.items():
        if rows[0].get("composite") and len(rows) == 1:
            if not isinstance(label, str):
                raise InputError(f"The rows of a composite key of {child!r} must have a `key` column that groups them.")
            keys += resolve_keys(catalog, label)
        else:
            child_names, parent_names = [row["fk_column"] for row in rows], [row["pk_column"] for row in rows]
            keys.append(_resolve_fields(catalog, child, child_names, parent, parent_names))
    return keys


def _resolve_column_names(table: CatalogTable, names: Any) -> list[str]:
    return [table[str(name)].name for name in (names if isinstance(names, list | tuple) else [names])]


def _resolve_fields(catalog: Catalog, fk_table: Any, fk_column: Any, pk_table: Any, pk_column: Any) -> KeyColumns:
    if None in (fields := (fk_column, pk_table, pk_column)):
        raise InputError(f"{KEY_FIELDS[1 + fields.index(None)]} is missing. Pass all of {', '.join(KEY_FIELDS)}.")
    child, parent = (catalog[catalog.tables.find(name).iri] for name in (fk_table, pk_table))
    fk_names, pk_names = _resolve_column_names(child, fk_column), _resolve_column_names(parent, pk_column)
    if not fk_names or not len(fk_names) == len(set(fk_names)) == len(pk_names) == len(set(pk_names)):
        raise InputError(
            "fk_column and pk_column must have the same number of distinct columns, at least one, "
            f"got {fk_names} of {child.name!r} and {pk_names} of {parent.name!r}."
        )
    if child is parent and fk_names == pk_names:
        raise InputError(f"pk_column must differ from fk_column within {child.name!r}, got {fk_column!r} for both.")
    return KeyColumns.from_pairs(child.iri, parent.iri, zip(fk_names, pk_names, strict=True))
