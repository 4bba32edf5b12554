"""Extends a frame's direct joins along accepted keys and shared entities, to paths that the planner accepts."""

from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from kgfarm.catalog.keys.corrections import read_key_verdicts
from kgfarm.catalog.keys.model import KeyColumns, get_joins
from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.times.store import get_table_times
from kgfarm.catalog.views.model import get_feature_views
from kgfarm.enrich.entity_matching import find_linked_columns
from kgfarm.enrich.join_kinds import infer_join_kinds, infer_kinds_after_aggregate
from kgfarm.enrich.option import AGGREGATE, MAX_PATH_LENGTH, ColumnNames
from kglids_ingest.rdf import Iri

_JOIN_DISCOUNT = 0.6
_BEAM_WIDTHS = (10, 6, 4)
"""How many paths of one, two and three keys the open search extends."""
_DIRECTED_BEAM_WIDTH = 500
_MAX_JOINS_PER_TABLE = 8


class PathJoin(NamedTuple):
    """Joins `left_on` of the previous table, or of the frame, to `right_on` of `table`."""

    table: Iri
    left_on: ColumnNames
    right_on: ColumnNames
    kind: str


@dataclass(frozen=True)
class JoinPath:
    joins: tuple[PathJoin, ...]
    coverage: float
    confidence: float

    @property
    def table(self) -> Iri:
        return self.joins[-1].table

    @property
    def kind(self) -> str:
        return AGGREGATE if any(join.kind == AGGREGATE for join in self.joins) else self.joins[-1].kind

    @property
    def score(self) -> float:
        return self.coverage * self.confidence * (0.75 if self.kind == AGGREGATE else 1)

    @property
    def last_key(self) -> tuple[Iri, ColumnNames, ColumnNames]:
        """The last table, its key, and the columns from which that key comes, past the tables that only relay it."""
        index = len(self.joins) - 1
        while index and set(self.joins[index].left_on) == set(self.joins[index - 1].right_on):
            index -= 1
        return self.table, self.joins[-1].right_on, self.joins[index].left_on

    def with_kind(self, kind: str) -> JoinPath:
        return replace(self, joins=(*self.joins[:-1], self.joins[-1]._replace(kind=kind)))


def sort_paths(paths: Iterable[JoinPath]) -> list[JoinPath]:
    return sorted(paths, key=lambda path: (-round(path.score, 6), path.joins))


class PathSearch:
    """Caches each table's joins. Use `from_catalog`, which shares an instance until the graph changes."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._views = catalog, get_feature_views(catalog.graph)
        self.get_kinds = cache(lambda table, keys: infer_join_kinds(self._views[table], catalog[table], keys))
        self._get_joins, self._resolve_join = cache(self._find_joins), cache(self._make_path_join)

    @classmethod
    def from_catalog(cls, catalog: Catalog) -> PathSearch:
        if cls not in catalog.graph.revision_cache:
            catalog.graph.revision_cache[cls] = cls(catalog)
        return catalog.graph.revision_cache[cls]

    def find_paths(self, starts: Sequence[JoinPath], direct_keys: Collection[tuple]) -> Iterator[JoinPath]:
        """Yield the best extensions of `starts`, shortest first, except those that end in one of `direct_keys`."""
        frontier, visited = sort_paths(starts), set()
        for beam_width in _BEAM_WIDTHS:
            paths = (*self._extend_path(path, self._select_neighbors(path)) for path in frontier[:beam_width])
            frontier = []
            for path in sort_paths(paths):
                if (
                    path.last_key not in direct_keys
                    and (state := (path.joins[0].left_on, path.last_key)) not in visited
                ):
                    visited.add(state)
                    frontier.append(path)
            yield from frontier

    def find_paths_to(
        self, table: Iri, starts: Sequence[JoinPath], is_allowed: Callable[[JoinPath], bool]
    ) -> list[JoinPath]:
        """Return allowed paths that extend `starts` to `table`, among them the one with the highest score."""
        reachable = [{table}]  # By the number of joins that remain.
        for _ in range(MAX_PATH_LENGTH - 2):
            reachable.append({table, *(join.parent for other in reachable[-1] for join in self._get_joins(other))})
        frontier, results = list(starts), list[JoinPath]()
        for tables in reversed(reachable):
            min_score = max((path.score for path in results), default=0) / _JOIN_DISCOUNT
            paths = [path for path in sort_paths(frontier)[:_DIRECTED_BEAM_WIDTH] if path.score > min_score]
            frontier = [*self._extend_path(path, tables) for path in paths]
            results += [path for path in frontier if path.table == table and is_allowed(path)]
        return results

    def _find_joins(self, table: Iri) -> dict[KeyColumns, float]:
        """Return the joins to the parents of `table`, its children and tables that share an entity, the best first."""
        graph, confidences = self._catalog.graph, {}
        for name in self._views[table].entities:
            for other, other_name in find_linked_columns(graph, table, name):
                if other != table:
                    confidences[KeyColumns(table, (name,), other, (other_name,))] = 0.5
        for join, key in get_joins(graph).get(table, ()):
            confidences[join] = key.confidence * (1 if join == key.columns else 0.8)
        verdicts = read_key_verdicts(graph)
        return {
            join: confidences[join]
            for join in sorted(confidences, key=lambda join: (-confidences[join], join))
            if join.parent in self._views and "rejected" not in (verdicts.get(join), verdicts.get(join.swap_sides()))
        }

    def _extend_path(self, path: JoinPath, tables: Container[Iri]) -> Iterator[JoinPath]:
        """Yield the paths with one more join, to one of `tables`."""
        last, visited = path.joins[-1], [join.table for join in path.joins]
        for join, confidence in self._get_joins(last.table).items():
            # A table recurs only by a key to itself, as from an employee to the manager, and then only once.
            may_recur = join.parent == last.table and visited.count(last.table) == 1
            is_new = join.parent not in visited or (may_recur and set(join.child_columns) != set(last.right_on))
            if join.parent not in tables or not is_new:
                continue
            next_join, match_fraction = self._resolve_join(join)
            if match_fraction and (joins := self._resolve_kinds((*path.joins, next_join))):
                yield JoinPath(joins, path.coverage * match_fraction, confidence * path.confidence * _JOIN_DISCOUNT)

    def _resolve_kinds(self, joins: tuple[PathJoin, ...]) -> tuple[PathJoin, ...] | None:
        """Return `joins` with the kinds that they have after an aggregate, or None if the path is many-to-many."""
        start = next((index for index, join in enumerate(joins) if join.kind == AGGREGATE), len(joins))
        keys = [KeyColumns(left.table, right.left_on, right.table, right.right_on) for left, right in pairwise(joins)]
        if (kinds := infer_kinds_after_aggregate(keys[start:], self.get_kinds)) is None:
            return None
        later_joins = (join._replace(kind=kind) for join, kind in zip(joins[start + 1 :], kinds, strict=True))
        return *joins[: start + 1], *later_joins

    def _make_path_join(self, join: KeyColumns) -> tuple[PathJoin, float]:
        """Return the join, in which the cutoff replaces an event time, and the fraction of rows that it matches."""
        event_time = get_table_times(self._catalog, join.parent).event_time
        pairs = [pair for pair in join.column_pairs if not (event_time and pair[1] in event_time.columns)]
        left_on, right_on = zip(*pairs or join.column_pairs, strict=True)
        left, right = self._catalog[join.child][left_on[0]], self._catalog[join.parent][right_on[0]]
        match_fraction = left.estimate_containment(right) * (1 - left.null_count / max(left.row_count, 1))
        return PathJoin(join.parent, left_on, right_on, self.get_kinds(join.parent, right_on)[0]), match_fraction

    def _select_neighbors(self, path: JoinPath) -> set[Iri]:
        """Prefer other keys than the one that led here, whose tables the previous table usually reaches itself."""
        key = set(path.joins[-1].right_on)
        joins = sorted(self._get_joins(path.table), key=lambda join: set(join.child_columns) == key)
        return {join.parent for join in joins[:_MAX_JOINS_PER_TABLE]}
