"""Finds the entity of a label, and the path of keys from it to the table of its events."""

from collections.abc import Sequence
from typing import NamedTuple

from kgfarm.catalog.keys.model import get_joins
from kgfarm.catalog.keys.name_matching import get_name_stem
from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.times.store import get_table_times
from kgfarm.catalog.views.feature_search import match_entity_name
from kgfarm.catalog.views.model import Entity, get_entities
from kgfarm.features.relationships import PathStep
from kglids_ingest.errors import InputError, make_unknown_name_error
from kglids_ingest.rdf import Iri


class LabelPath(NamedTuple):
    entity: Entity
    key_name: str
    """The name of the key column in the labels."""
    steps: tuple[PathStep, ...]


def find_label_path(catalog: Catalog, name: str, table: Iri) -> LabelPath:
    """Return the shortest path from the entity `name` to `table`. A column's name selects one of several roles."""
    matches = sorted(match_entity_name(catalog.graph, name), key=lambda match: -match[1])
    entities = [entity for entity, _ in matches]
    routes: list[tuple[PathStep, ...]] = [(PathStep(table, (), (), True),)]
    visited = {table}
    while routes:
        for route in routes:
            if path := _match_route(catalog, name, entities, route):
                return path
        routes = [*_extend_route(catalog, route) for route in routes]
        routes = [route for route in routes if route[0].table not in visited]
        visited |= {route[0].table for route in routes}
    columns = [column.name for column in catalog[table].columns.values() if column.can_be_foreign_key]
    if named := [column for column in columns if get_name_stem(column) == get_name_stem(name) != ()]:
        return find_label_path(catalog, named[0], table)
    if not entities:
        names = [*(entity.name for entity in get_entities(catalog.graph).values()), *columns]
        raise make_unknown_name_error("entity", name, names, "`kgfarm entities` lists them.")
    raise InputError(
        f"No path of foreign keys leads from {catalog[table].name!r} to the entity {name!r}. "
        "Pass a table whose rows each belong to one such entity, or call declare_key."
    )


def _extend_route(catalog: Catalog, route: Sequence[PathStep]) -> list[tuple[PathStep, ...]]:
    """Return `route` with each parent of its first table prepended. The key that dates the table comes first."""
    first, *others = route
    time_keys = get_table_times(catalog, first.table).parent_keys
    keys = [key for join, key in get_joins(catalog.graph).get(first.table, ()) if join == key.columns]
    keys.sort(key=lambda key: (key.columns not in time_keys, -key.confidence))
    return [
        (PathStep(join.parent, (), join.parent_columns, True), first._replace(on=join.child_columns), *others)
        for join in (key.columns for key in keys)
    ]


def _match_route(
    catalog: Catalog, name: str, entities: Sequence[Entity], route: Sequence[PathStep]
) -> LabelPath | None:
    first, *others = route

    def make_path(entity: Entity, key_name: str, column: str) -> LabelPath:
        return LabelPath(entity, key_name, (first._replace(on=(column,)), *others))

    if name in catalog[first.table].columns:
        owners = (entity for entity in get_entities(catalog.graph).values() if (first.table, name) in entity.columns)
        if (owner := next(owners, None)) or not entities:
            return make_path(owner or Entity(Iri(""), name, first.table, name, [(first.table, name)]), name, name)
    for entity in entities:
        if columns := [column for table, column in entity.columns if table == first.table]:
            column = _choose_role(catalog[first.table].name, name, entity, columns)
            if len(columns) > 1 and get_name_stem(column) != get_name_stem(entity.name):
                return make_path(entity, column, column)
            return make_path(entity, _name_key(catalog, entity, column), column)
    return None


def _choose_role(table: str, name: str, entity: Entity, columns: Sequence[str]) -> str:
    for stem in map(get_name_stem, (name, entity.name, entity.column)):
        if len(named := [column for column in columns if get_name_stem(column) == stem]) == 1:
            return named[0]
    if len(columns) > 1:
        raise InputError(
            f"The entity {name!r} has {len(columns)} roles in {table!r}. "
            f"Pass one of their columns as entity: {', '.join(map(repr, columns))}."
        )
    return columns[0]


def _name_key(catalog: Catalog, entity: Entity, column: str) -> str:
    """Return the entity's primary key, unless that is as vague as `id`. Prefer the entity's name to a role's."""
    if get_name_stem(entity.column) and catalog[entity.table][entity.column].can_be_primary_key:
        return entity.column
    names = (column, *(name for _, name in entity.columns))
    default = column if get_name_stem(column) else f"{entity.name}_{column}"
    return next((name for name in names if get_name_stem(name) == get_name_stem(entity.name)), default)
