"""Finds the tables that a table can be joined to, and the shortest join path between two tables."""

import heapq
from typing import NamedTuple

from kgfarm.catalog.groups.model import get_logical_tables
from kgfarm.catalog.keys.column_matching import can_join, find_candidate_tables, match_columns
from kgfarm.catalog.keys.corrections import read_key_verdicts
from kgfarm.catalog.keys.inverted_index import is_indexed
from kgfarm.catalog.keys.model import KeyColumns, get_joins
from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.graph import Graph
from kglids_ingest.rdf import Iri
from kglids_ingest.tables.sketch import containment


class JoinableTable(NamedTuple):
    table: str
    score: float
    column: str
    other_column: str
    containment: float


class JoinStep(NamedTuple):
    left_table: str
    left_on: list[str]
    right_table: str
    right_on: list[str]
    confidence: float


def find_joinable_tables(catalog: Catalog, name: str, k: int) -> list[JoinableTable]:
    """Return the best `k` tables, scored by the containment and the confidence of their best column pair."""
    get_label, table = catalog.tables.get_label, catalog[catalog.tables.find(name).iri]
    candidates = []
    for join, key in get_joins(catalog.graph).get(table.iri, ()):
        left_on, right_on = ", ".join(join.child_columns), ", ".join(join.parent_columns)
        score = key.confidence * key.containment
        candidates.append(JoinableTable(get_label(join.parent), score, left_on, right_on, key.containment))
    columns, verdicts = list(filter(can_join, table.columns.values())), read_key_verdicts(catalog.graph)
    for other in catalog.get_many(find_candidate_tables(catalog, table, 40 + 2 * k)):
        matches = match_columns(columns, filter(is_indexed, other.columns.values()))
        for left, right, overlap, confidence, _ in matches:
            join = KeyColumns(table.iri, (left.name,), other.iri, (right.name,))
            if "rejected" in (verdicts.get(join), verdicts.get(join.swap_sides())):
                continue
            overlap = max(overlap, containment(right.sketch, left.sketch) if left.can_be_primary_key else 0)
            # A many-to-many join multiplies rows, and more so with fewer distinct values.
            weight = (
                0.9 if left.can_be_primary_key or right.can_be_primary_key else 0.7 * min(left.distinct_count / 20, 1)
            )
            score = confidence * overlap * weight * (0.5 if table.is_sibling_partition(other) else 1)
            candidates.append(JoinableTable(get_label(other.iri), score, left.name, right.name, round(overlap, 3)))
    best_by_table: dict[str, JoinableTable] = {}
    for candidate in sorted(candidates, key=lambda candidate: (-candidate.score, candidate)):
        best_by_table.setdefault(candidate.table, candidate._replace(score=round(candidate.score, 3)))
    best_by_table.pop(get_label(table.iri), None)
    return list(best_by_table.values())[:k]


def find_join_path(graph: Graph, start: str, end: str) -> list[JoinStep]:
    """Return the path from `start` to `end` with the fewest joins, breaking ties by confidence, or an empty list."""
    tables = get_logical_tables(graph)
    destination, visited = tables.find(end).iri, set()
    queue: list[tuple[int, float, Iri, list[JoinStep]]] = [(0, -1.0, tables.find(start).iri, [])]
    while queue:
        length, negated_confidence, table, path = heapq.heappop(queue)
        if table == destination:
            return path
        if table not in visited:
            visited.add(table)
            for join, key in get_joins(graph).get(table, ()):
                left, right = tables.get_label(table), tables.get_label(join.parent)
                step = JoinStep(left, list(join.child_columns), right, list(join.parent_columns), key.confidence)
                heapq.heappush(queue, (length + 1, negated_confidence * key.confidence, join.parent, [*path, step]))
    return []
