"""Validates users' changes to entities and feature views, and converts them to corrections."""

from kgfarm.catalog.keys.corrections import Correction
from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.views.model import find_entity, find_view
from kglids_ingest.errors import InputError


def make_entity_name_correction(catalog: Catalog, entity_name: str, name: str, table: str | None) -> Correction:
    entity = find_entity(catalog.graph, entity_name, table)
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"The new name of entity {entity_name!r} must be a non-empty str, got {name!r}.")
    return Correction("entity_name", entity.table, entity.column, name.strip())


def make_entity_column_correction(catalog: Catalog, entity_name: str, column: str, table: str | None) -> Correction:
    entity = find_entity(catalog.graph, entity_name, table)
    entity_table = catalog[entity.table]
    current = find_view(catalog.graph, entity.table).entities.get(entity_table[column].name, entity)
    if current.iri != entity.iri:
        raise InputError(f"column {column!r} of {entity_table.name!r} represents {current.name!r}. Choose another.")
    return Correction("entity_column", entity.table, entity.column, column)


def make_drop_view_correction(catalog: Catalog, view: str) -> Correction:
    return Correction("view", find_view(catalog.graph, view).table, None, "dropped")
