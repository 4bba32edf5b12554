"""Finds the features of an entity: in the views that contain it, and in those up to two joins away."""

import warnings
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from kgfarm.catalog.groups.model import get_logical_tables
from kgfarm.catalog.keys.model import get_joins
from kgfarm.catalog.keys.name_matching import (
    NameTokens,
    get_name_stem,
    get_table_title,
    normalize_name,
    score_name_similarity,
    score_overlap,
)
from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.views.model import Entity, get_entities, get_feature_views
from kgfarm.graph import Graph, cache_per_revision
from kglids_ingest.errors import find_similar_names, make_unknown_name_error
from kglids_ingest.rdf import Iri

_MAX_JOINS = 2
_MAX_CANDIDATE_TABLES = 200


class FeatureMatch(NamedTuple):
    entity: str
    feature_view: str
    table: str
    key: str
    features: list[str]
    has_target: bool
    joins: int
    via: str | None
    score: float


class _EntityPath(NamedTuple):
    """The path from an entity to a table."""

    score: float
    entity: str
    key: str
    join_count: int = 0
    via: Iri | None = None


@cache_per_revision
def _get_aliases(graph: Graph) -> dict[NameTokens, list[tuple[Entity, float]]]:
    """Map each alias to its entities, with a weight. The aliases are an entity's name, columns and table."""
    aliases = defaultdict(list)
    for entity in get_entities(graph).values():
        weights = {get_name_stem(column): 0.9 for _, column in entity.columns}
        if (view := get_feature_views(graph).get(entity.table)) and view.row_key == entity.column:
            weights[get_name_stem(get_table_title(get_logical_tables(graph)[entity.table].name))] = 0.95
        weights[get_name_stem(entity.name) or normalize_name(entity.name)] = 1.0
        for alias, weight in weights.items():
            aliases[alias].append((entity, weight))
    return aliases


def _get_blocking_keys(name: NameTokens) -> set[str]:
    """Return the tokens, their concatenation and its trigrams. Two similar names have at least one in common."""
    joined = "".join(name)
    return {joined, *name, *(joined[start : start + 3] for start in range(len(joined) - 2))}


@cache_per_revision
def _get_alias_index(graph: Graph) -> dict[str, list[NameTokens]]:
    index = defaultdict(list)
    for alias in _get_aliases(graph):
        for blocking_key in _get_blocking_keys(alias):
            index[blocking_key].append(alias)
    return dict(index)


def match_entity_name(graph: Graph, name: str) -> list[tuple[Entity, float]]:
    """Return the entities that best match `name`, with their scores."""
    aliases, query = _get_aliases(graph), get_name_stem(name) or normalize_name(name)
    # A name such as "197" or "%" has no token, so it can only match exactly.
    scores = {entity.iri: 1.0 for entity, _ in aliases.get(query, ()) if entity.name == name}
    for alias in sorted({*_get_alias_index(graph).get(key, ()) for key in _get_blocking_keys(query)}):
        if score_overlap(query, alias) >= 0.5 and (similarity := score_name_similarity(query, alias)) >= 0.7:
            for entity, weight in aliases[alias]:
                scores[entity.iri] = max(scores.get(entity.iri, 0), similarity * weight)
    min_score = max(scores.values(), default=0) - 0.12
    return [(get_entities(graph)[iri], score) for iri, score in scores.items() if score >= min_score]


def find_entity_features(catalog: Catalog, entity: str, target: str | None, k: int) -> list[FeatureMatch]:
    """Return the best `k` views with features of `entity`. Views with the column `target` rank higher."""
    graph, get_label = catalog.graph, catalog.tables.get_label
    paths = _expand_paths(graph, _find_entity_tables(graph, entity))
    tables = sorted(paths, key=lambda table: (-paths[table].score, table))[: max(k, _MAX_CANDIDATE_TABLES)]
    headers = {table: catalog.get_store(table).names_by_table[table] for table in tables}
    target_names = set() if target is None else _match_target(target, set().union(*headers.values()))
    has_target = {table: not target_names.isdisjoint(headers[table]) for table in tables}
    scores = {
        table: round(paths[table].score * (1.0 if has_target[table] else 0.7) * (1 - 0.05 / (1 + len(header))), 3)
        for table, header in headers.items()
    }

    def make_match(table: Iri) -> FeatureMatch:
        view, path = get_feature_views(graph)[table], paths[table]
        features = view.select_features(catalog.get_store(table).get_fields(table, "name", "type", "distinct"))
        return FeatureMatch(
            entity=path.entity,
            feature_view=view.name,
            table=get_label(table),
            key=path.key,
            features=[name for name in features if name not in target_names],
            has_target=has_target[table],
            joins=path.join_count,
            via=path.via and get_label(path.via),
            score=scores[table],
        )

    matches = map(make_match, sorted(tables, key=lambda table: (-scores[table], get_label(table))))
    return list(islice((match for match in matches if match.features), k))


def _find_entity_tables(graph: Graph, name: str) -> list[tuple[Iri, _EntityPath]]:
    """Return the tables that contain the entity `name`, or else those with that name: flights may have no id."""
    views = get_feature_views(graph)
    if matches := match_entity_name(graph, name):
        return [
            (table, _EntityPath(score * (1.0 if views[table].row_key == column else 0.85), entity.name, column))
            for entity, score in matches
            for table, column in entity.columns
            if table in views
        ]
    paths = [
        (table, _EntityPath(1.0, name, ", ".join([*view.entities, *view.time_columns])))
        for table, view in views.items()
        if normalize_name(get_table_title(get_logical_tables(graph)[table].name)) == normalize_name(name) != ()
    ]
    if not paths:
        names = {entity.name for entity in get_entities(graph).values()}
        hint = "`kgfarm entities` lists them." if names else "Ingest a directory first."
        raise make_unknown_name_error("entity", name, names, hint)
    return paths


@cache_per_revision
def _get_adjacent_views(graph: Graph) -> dict[Iri, list[tuple[Iri, float, str]]]:
    """Map each table to the views one join away, each with a score multiplier and its join columns."""
    views, adjacent_views = get_feature_views(graph), defaultdict(list)
    for table, joins in get_joins(graph).items():
        for join, key in joins:
            if join.parent in views:
                weight = key.confidence * (0.55 if join == key.columns else 0.4)
                adjacent_views[table].append((join.parent, weight, ", ".join(join.parent_columns)))
    return dict(adjacent_views)


def _expand_paths(graph: Graph, initial_paths: Iterable[tuple[Iri, _EntityPath]]) -> dict[Iri, _EntityPath]:
    """Return the best of the shortest paths to each table within `_MAX_JOINS` joins of `initial_paths`."""
    adjacent_views, paths = _get_adjacent_views(graph), dict[Iri, _EntityPath]()
    for table, path in initial_paths:
        if table not in paths or path.score > paths[table].score:
            paths[table] = path
    for join_count in range(1, _MAX_JOINS + 1):
        frontier = [(table, path) for table, path in paths.items() if path.join_count == join_count - 1]
        for table, path in frontier[:_MAX_CANDIDATE_TABLES]:
            for neighbor, weight, key in adjacent_views.get(table, ()):
                existing, score = paths.get(neighbor), path.score * weight
                if existing is None or (existing.join_count == join_count and score > existing.score):
                    paths[neighbor] = _EntityPath(score, path.entity, key, join_count, table)
    return paths


def _match_target(target: str, names: set[str]) -> set[str]:
    """Return the column `names` that match `target`. None may match, if it is only in the caller's frame."""
    query = normalize_name(target)
    matches = {name for name in names if normalize_name(name) == query} if query else names & {target}
    if matches := matches or {name for name in names if score_name_similarity(query, normalize_name(name)) >= 0.75}:
        return matches
    if find_similar_names(target, names, min_score=80):
        raise make_unknown_name_error("column", target, names, "Omit target if it is in none of the tables.")
    warnings.warn(f"No table of this entity has a column {target!r}, so all features are listed.", stacklevel=4)
    return set()
