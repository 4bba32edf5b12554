"""Matches the columns of a caller's frame to the catalog's columns and entities."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache

import pandas as pd

from kgfarm.catalog.keys.column_matching import (
    ColumnMatch,
    can_join,
    find_candidate_tables,
    find_tables_with_header,
    has_subject,
    have_same_name,
    match_columns,
)
from kgfarm.catalog.keys.inverted_index import is_indexed
from kgfarm.catalog.keys.model import get_joins
from kgfarm.catalog.keys.name_matching import get_name_stem
from kgfarm.catalog.keys.profiles import Catalog, CatalogColumn
from kgfarm.catalog.views.feature_search import match_entity_name
from kgfarm.catalog.views.model import Entity, get_feature_views
from kgfarm.enrich.frame_profile import FrameProfile
from kgfarm.graph import Graph, cache_per_revision
from kgfarm.utils.dataframe_validation import validate_column_names, validate_frame
from kglids_ingest.identifiers import make_label
from kglids_ingest.rdf import Iri

_MAX_TABLES = 30
_MAX_COPIES = 3

type _ColumnId = tuple[Iri, str]


def match_frame_entities(catalog: Catalog, frame: pd.DataFrame, columns: Iterable[str]) -> dict[str, Entity]:
    """Return the most probable entity of each of the `columns` of `frame` that identifies one."""
    frame = validate_frame(frame)
    matcher = FrameMatcher(catalog, FrameProfile(frame), validate_column_names(frame.columns, list(columns)))
    entities: dict[str, Entity] = {}
    for match in sorted(matcher.matches, key=matcher.rank_match, reverse=True):
        if entity := matcher.views[match.right.table.iri].entities.get(match.right.name):
            entities.setdefault(match.left.name, entity)
    return entities


class FrameMatcher:
    """Finds the columns that have the domain of one of the frame's columns `names`. `tables` are always examined.

    The evidence is agreeing names, distinctive values, or that the frame has a table's rows. Keys extend each of them.
    """

    def __init__(
        self, catalog: Catalog, profile: FrameProfile, names: Collection[str], tables: Iterable[Iri] = ()
    ) -> None:
        self._catalog, self._profile, self.views = catalog, profile, get_feature_views(catalog.graph)
        self.columns = [
            column for column in profile.table.columns.values() if can_join(column) and column.name in names
        ]
        self._is_subset = cache(profile.is_subset_of)
        tables = [*tables, *find_tables_with_header(catalog, profile.table, _MAX_COPIES)]
        candidates = dict.fromkeys([*tables, *find_candidate_tables(catalog, profile.table, _MAX_TABLES)])
        self._copied_columns = {*profile.find_copied_columns(catalog[iri]) for iri in candidates if iri in self.views}
        matches = [*self._match_table(iri) for iri in candidates if iri in self.views]
        matches += [*self._match_entity_names(column) for column in self.columns]
        # An integer that is no key in the table that it comes from is a measurement, whichever table it is named after.
        measurements = {column.name for column in self._copied_columns if self._is_measurement(column)}
        matches = [match for match in matches if match.left.name not in measurements or have_same_name(*match[:2])]
        matches = self._remove_conflicts(matches)
        matches += [*self._follow_keys(match) for match in matches if match.containment >= 0.3]
        matches.sort(key=lambda match: (-match.confidence, -match.containment, match.left.name, match.right.position))
        self.matches = self._remove_duplicates(matches)

    def rank_match(self, match: ColumnMatch) -> tuple:
        """Prefer the column that the frame's was taken from. Break ties by common columns, then by fewer values."""
        score = round(match.confidence * match.containment**0.5, 2)
        common_count = len(match.right.table.header & self._profile.table.header)
        return self.is_source(match), score, common_count, -match.right.distinct_count, match.right.iri

    def is_source(self, match: ColumnMatch) -> bool:
        """Return whether the frame's column was taken from the column that it matches."""
        if match.left.name != match.right.name:
            return False
        has_enough_columns = len(self._profile.table.columns) >= (2 if match.has_distinctive_values else 3)
        return match.right in self._copied_columns or (has_enough_columns and self._is_subset(match.right.table))

    def _is_measurement(self, column: CatalogColumn) -> bool:
        is_key = column.has_key_name or column.name in self.views[column.table.iri].entities
        return column.is_integer and not (is_key or column.is_distinctive)

    def _match_table(self, iri: Iri) -> Iterator[ColumnMatch]:
        table, entities = self._catalog[iri], self.views[iri].entities
        columns = [column for name, column in table.columns.items() if name in entities or is_indexed(column)]
        yield from match_columns(self.columns, columns)
        for left in self.columns:
            if left.name in entities and (right := table[left.name]) in self._copied_columns:
                yield ColumnMatch(left, right, 1.0, 1.0 if left.distinct_count > 1 else 0.5)

    def _match_entity_names(self, left: CatalogColumn) -> Iterator[ColumnMatch]:
        for entity, _ in match_entity_name(self._catalog.graph, left.name)[:_MAX_TABLES] if left.has_key_name else ():
            if left.stem and left.stem == get_name_stem(entity.name) and entity.table in self.views:
                right = self._catalog[entity.table][entity.column]
                if containment := left.estimate_containment(right):
                    yield ColumnMatch(left, right, containment, 0.9 if left.distinct_count > 1 else 0.45)

    def _remove_conflicts(self, matches: list[ColumnMatch]) -> list[ColumnMatch]:
        """A column identifies one thing. In each dataset, keep its best match and those that agree with it."""
        groups = defaultdict(list)
        for match in matches:
            groups[match.left, self._catalog.tables[match.right.table.iri].dataset].append(match)
        best_matches = [(max(group, key=self.rank_match), group) for group in groups.values()]
        return [match for best, group in best_matches for match in group if self._are_compatible(best, match)]

    def _are_compatible(self, best: ColumnMatch, other: ColumnMatch) -> bool:
        domains = _get_domains(self._catalog.graph)
        best_domain, domain = (domains.get((match.right.table.iri, match.right.name)) for match in (best, other))
        if best.right is other.right or (domain and domain == best_domain):
            return True
        has_same_name = have_same_name(other.right, best.right) or have_same_name(other.right, other.left)
        if not other.has_distinctive_values:
            return has_same_name and not (domain and best_domain)
        if self.is_source(best) and not has_subject(best.left):
            return False  # The name or code of a table's own rows joins only where a key refers to it.
        if best.confidence * best.containment < 0.7:
            return True
        # The column is explained already, so a partial overlap is a coincidence, as of rivers and provinces.
        left = other.left
        has_equal_name = make_label(left.name) == make_label(other.right.name) or (has_same_name and left.has_key_name)
        if has_equal_name and has_subject(left):
            return other.containment >= 0.8 or not (domain and best_domain)
        is_other_role = left.stem[-1:] == other.right.stem[-1:] and has_subject(left)  # `home_team` and `away_team`
        return other.containment >= 0.8 and (is_other_role or not best_domain)

    def _remove_duplicates(self, matches: list[ColumnMatch]) -> list[ColumnMatch]:
        """Keep the first match of each pair. An alternative code, which mostly equals a better column, is no role."""

        def is_duplicate(match: ColumnMatch, better: ColumnMatch) -> bool:
            if match.confidence > better.confidence - 0.1:
                return match.left is better.left
            return self._profile.estimate_agreement(match.left.name, better.left.name) >= 0.8

        retained, by_right = [], defaultdict[CatalogColumn, list[ColumnMatch]](list)
        for match in matches:
            if not any(is_duplicate(match, better) for better in by_right[match.right]):
                by_right[match.right].append(match)
                retained.append(match)
        return retained

    def _follow_keys(self, match: ColumnMatch) -> Iterator[ColumnMatch]:
        linked_columns = find_linked_columns(self._catalog.graph, match.right.table.iri, match.right.name)
        for (table, name), confidence in linked_columns.items():
            right = self._catalog[table][name]
            yield ColumnMatch(match.left, right, match.left.estimate_containment(right), match.confidence * confidence)


def find_linked_columns(graph: Graph, table: Iri, name: str) -> dict[_ColumnId, float]:
    """Return the columns that share an entity or an accepted key with a column, each with a confidence."""
    views = get_feature_views(graph)
    entity = views[table].entities.get(name)
    confidences = dict.fromkeys(entity.columns[:_MAX_TABLES] if entity else (), 0.9)
    for join, key in get_joins(graph).get(table, [])[: 4 * _MAX_TABLES]:
        if join.child_columns == (name,):
            confidences[join.parent, join.parent_columns[0]] = key.confidence
    return {column: value for column, value in confidences.items() if column[0] in views and column != (table, name)}


@cache_per_revision
def _get_domains(graph: Graph) -> dict[_ColumnId, _ColumnId]:
    """Map each column of a key to a representative of the columns that keys connect it to."""
    neighbors, domains = defaultdict(list), dict[_ColumnId, _ColumnId]()
    for join, _ in (*joins for joins in get_joins(graph).values()):
        for child_name, parent_name in join.column_pairs:
            neighbors[join.child, child_name].append((join.parent, parent_name))
    for root in neighbors:
        stack = [root]
        while stack:
            if (column := stack.pop()) not in domains:
                domains[column] = root
                stack += neighbors[column]
    return domains
