"""Entities and feature views, as read from the graph."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from kgfarm.catalog.groups.model import get_logical_tables
from kgfarm.catalog.groups.naming import strip_wildcards
from kgfarm.catalog.keys.name_matching import is_key_name, is_row_number_name
from kgfarm.catalog.keys.profiles import CatalogTable
from kgfarm.catalog.times.model import TableTimes, TimeColumn
from kgfarm.catalog.times.store import deserialize_times
from kgfarm.graph import Graph, cache_per_revision
from kglids_ingest.errors import InputError, make_unknown_name_error
from kglids_ingest.rdf import Iri
from kglids_ingest.tables.types.logical_types import TEXT_TYPES


@dataclass
class Entity:
    iri: Iri
    name: str
    table: Iri
    column: str
    """The defining column. Corrections identify the entity by `table` and `column`."""
    columns: list[tuple[Iri, str]] = field(default_factory=list)
    """The table and name of every column that represents the entity."""


@dataclass
class FeatureView:
    table: Iri
    name: str
    default_entity: Iri | None
    row_key: str | None
    """The table's primary key column."""
    times: TableTimes
    """As stored. `get_table_times` also infers those of a graph that was derived without them."""
    entities: dict[str, Entity] = field(default_factory=dict)
    """Keyed by column name."""
    join_columns: set[str] = field(default_factory=set)
    """The columns that are part of a composite key."""

    @property
    def event_time(self) -> str | None:
        """The first column of the event time."""
        return _get_first_column(self.times.event_time)

    @property
    def recorded_at(self) -> str | None:
        return _get_first_column(self.times.recorded_at)

    @property
    def time_columns(self) -> list[str]:
        return self.times.row_time_columns

    @property
    def entity_names(self) -> list[str]:
        """The distinct names, with that of the default entity first."""
        entities = sorted(self.entities.values(), key=lambda entity: entity.iri != self.default_entity)
        return list(dict.fromkeys(entity.name for entity in entities))

    def get_features(self, table: CatalogTable) -> list[str]:
        columns = table.columns.values()
        return self.select_features((column.name, column.type, column.distinct_count) for column in columns)

    def select_features(self, columns: Iterable[tuple[str, str, int]]) -> list[str]:
        """Return the names of the features among `columns`, which are tuples of name, type and distinct count.

        A text column such as a country's name is a feature even if it is also a foreign key.
        """
        keys = {*self.entities, *self.join_columns}
        default_entity_columns = [name for name, entity in self.entities.items() if entity.iri == self.default_entity]
        excluded = {*self.time_columns, *default_entity_columns}
        return [
            name
            for name, dtype, distinct_count in columns
            if distinct_count and name not in excluded and not is_row_number_name(name)
            if name not in keys or (dtype in TEXT_TYPES and not is_key_name(name))
        ]


def _get_first_column(time: TimeColumn | None) -> str | None:
    return time.columns[0] if time else None


@cache_per_revision
def get_entities(graph: Graph) -> dict[Iri, Entity]:
    entities: dict[Iri, Entity] = {}
    for row in sorted(graph.select_rows("entities"), key=lambda row: (row.name, row.entity, row.table, row.column)):
        entity = entities.setdefault(row.entity, Entity(row.entity, row.name, row.home, row.home_column))
        entity.columns.append((row.table, row.column))
    return entities


@cache_per_revision
def get_feature_views(graph: Graph) -> dict[Iri, FeatureView]:
    """Return the feature views, keyed by table IRI."""
    views = {}
    for table, default_entity, row_key, event_time, recorded_at, stored_times, join_column in graph.select_rows(
        "feature_views"
    ):
        if table not in views:
            named_times = TableTimes(
                event_time and TimeColumn((event_time,)), recorded_at and TimeColumn((recorded_at,))
            )
            times = deserialize_times(stored_times) if stored_times else named_times
            views[table] = FeatureView(table, _get_view_names(graph)[table], default_entity, row_key, times)
        if join_column:
            views[table].join_columns.add(join_column)
    for entity in get_entities(graph).values():
        for table, column in entity.columns:
            if table in views:
                views[table].entities[column] = entity
    return {table.iri: views[table.iri] for table in get_logical_tables(graph) if table.iri in views}


@cache_per_revision
def _get_view_names(graph: Graph) -> dict[Iri, str]:
    """Return each table's label, without its extension and wildcards unless that makes it ambiguous."""
    tables = get_logical_tables(graph)
    names = {table.iri: strip_wildcards(tables.get_label(table.iri)) for table in tables}
    names = {iri: name.removesuffix(PurePosixPath(tables[iri].name).suffix) for iri, name in names.items()}
    name_counts = Counter([*names.values(), *map(tables.get_label, names)])
    return {iri: name if name_counts[name] == 1 else tables.get_label(iri) for iri, name in names.items()}


def find_view(graph: Graph, name: object) -> FeatureView:
    """Return the feature view with this `name`, or that of the table with this `name`."""
    iris = (iri for iri, view_name in _get_view_names(graph).items() if view_name == name)
    table = get_logical_tables(graph).find(next(iris, name))
    if table.iri not in get_feature_views(graph):
        hint = "To restore it, undo the correction that `kgfarm corrections` lists."
        raise InputError(f"The feature view of {table.name!r} was dropped. {hint}")
    return get_feature_views(graph)[table.iri]


def find_entity(graph: Graph, name: str, table: object = None) -> Entity:
    """Return the entity with exactly this `name`. With `table`, search only there, and accept a column name too."""
    tables = get_logical_tables(graph)
    iri = None if table is None else tables.find(table).iri
    candidates = [entity for entity in get_entities(graph).values() if iri is None or iri in dict(entity.columns)]
    matches = [entity for entity in candidates if entity.name == name]
    if len(matches) != 1:
        matches = [entity for entity in candidates if (iri, name) in entity.columns] or matches
    if not matches:
        raise make_unknown_name_error("entity", name, [entity.name for entity in candidates])
    if len(matches) > 1:
        columns = ", ".join(f"{entity.column!r} of {tables.get_label(entity.table)!r}" for entity in matches[:8])
        hint = f"Pass table too and, if it is still ambiguous, the column name as entity: {columns}."
        raise InputError(f"{len(matches)} entities are named {name!r}. {hint}")
    return matches[0]
