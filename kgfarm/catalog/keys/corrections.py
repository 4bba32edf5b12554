"""Users' corrections to keys, entities, views and groups. Each is stored in a named graph that no ingest modifies."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import Any

from kgfarm.catalog.groups.model import get_logical_tables
from kgfarm.catalog.groups.successors import find_successors
from kgfarm.catalog.keys.model import KeyColumns
from kgfarm.graph import Graph, cache_per_revision
from kglids_ingest.errors import InputError, make_unknown_name_error
from kglids_ingest.hashing import make_fingerprint
from kglids_ingest.rdf import RESOURCE, Iri, TripleBuffer


@dataclass(frozen=True)
class Correction:
    """A correction replaces an earlier one with the same `kind`, `table` and `subject`."""

    kind: str
    """One of "key", "entity_name", "entity_column", "view", "times", "delay" and "group"."""
    table: Iri
    subject: Any
    """The corrected key or entity. Like `value`, it is stored as JSON and may name columns that no longer exist."""
    value: Any

    @classmethod
    def from_key(cls, columns: KeyColumns, verdict: str) -> Correction:
        return cls("key", columns.child, [columns.parent, columns.column_pairs], verdict)

    @property
    def key_columns(self) -> KeyColumns:
        return KeyColumns.from_pairs(self.table, Iri(self.subject[0]), self.subject[1])

    @property
    def id(self) -> str:
        return make_fingerprint(self.kind, self.table, json.dumps(self.subject))[:12]

    @property
    def iri(self) -> Iri:
        return RESOURCE / "correction" / self.id

    def to_triples(self) -> TripleBuffer:
        triples = TripleBuffer()
        properties = {
            "farm:hasCorrectionKind": self.kind,
            "farm:corrects": self.table,
            "farm:hasCorrectionSubject": json.dumps(self.subject),
            "farm:hasCorrectionValue": json.dumps(self.value),
        }
        triples.add(self.iri, "farm:Correction", properties)
        return triples


def read_corrections(graph: Graph) -> list[Correction]:
    rows = graph.select_rows("corrections")
    return [Correction(row.kind, row.table, json.loads(row.subject), json.loads(row.value)) for row in rows]


@cache_per_revision
def resolve_corrections(graph: Graph) -> dict[str, list[Correction]]:
    """Map the id of each stored correction to its equivalents on the logical tables, which may be none."""
    get_successors = cache(partial(find_successors, graph))

    def resolve_correction(correction: Correction) -> Iterator[Correction]:
        # A user who drops the view of a file and then deletes that file does not mean to drop its siblings.
        tables = get_successors(correction.table, correction.kind != "view")
        if correction.kind != "key":
            yield from (replace(correction, table=table) for table in tables)
            return
        for child, parent in product(tables, get_successors(correction.key_columns.parent, True)):
            columns = correction.key_columns._replace(child=child, parent=parent)
            if columns != columns.swap_sides():
                yield Correction.from_key(columns, correction.value)

    return {
        correction.id: [correction] if correction.kind == "group" else list(resolve_correction(correction))
        for correction in read_corrections(graph)
    }


def get_active_corrections(graph: Graph) -> list[Correction]:
    """Return the corrections of the logical tables. One that names the table itself wins over an inherited one."""
    resolved = resolve_corrections(graph)
    inherited = {correction.id: correction for equivalents in resolved.values() for correction in equivalents}
    direct = {stored_id: each for stored_id in resolved for each in resolved[stored_id] if each.id == stored_id}
    return list((inherited | direct).values())


def make_ungroup_correction(graph: Graph, table: object) -> Correction:
    tables = get_logical_tables(graph)
    record = tables.find_exact(table)
    if record.iri not in tables.group_by_member and record not in tables.groups:
        hint = "The column `group` of `kgfarm tables` lists the groups."
        raise InputError(f"table must be a table group or a member of one, got {record.name!r}. {hint}")
    return Correction("group", record.iri, None, "ungrouped")


def get_key_verdicts(corrections: list[Correction]) -> dict[KeyColumns, str]:
    return {correction.key_columns: correction.value for correction in corrections if correction.kind == "key"}


@cache_per_revision
def read_key_verdicts(graph: Graph) -> dict[KeyColumns, str]:
    return get_key_verdicts(get_active_corrections(graph))


def find_correction(graph: Graph, correction_id: str) -> Correction:
    corrections = {correction.id: correction for correction in read_corrections(graph)}
    if correction_id not in corrections:
        raise make_unknown_name_error("correction", correction_id, corrections, "`kgfarm corrections` lists them.")
    return corrections[correction_id]
