"""Derives entities and feature views from a dataset's keys (Algorithm 2 of the KGFarm thesis)."""

from collections.abc import Iterable, Sequence
from typing import Any

from kgfarm.catalog.changes import get_derived_graph
from kgfarm.catalog.keys.composite import can_be_key_part, find_unique_combinations
from kgfarm.catalog.keys.corrections import Correction
from kgfarm.catalog.keys.incremental import group_tables_by_dataset
from kgfarm.catalog.keys.name_matching import KEY_WORDS, get_table_title, normalize_name
from kgfarm.catalog.keys.profiles import Catalog, CatalogColumn, CatalogTable
from kgfarm.catalog.name_embeddings import canonicalize_token, singularize_token
from kgfarm.catalog.times.inference import TimeInferrer
from kgfarm.catalog.times.model import TableTimes, TimeColumn
from kgfarm.catalog.times.store import add_time_triples
from kgfarm.catalog.times.table_keys import TableKeys
from kgfarm.catalog.views.role_entities import RoleEntity, find_role_entities
from kgfarm.graph import GraphWriter
from kglids_ingest.identifiers import make_label, tokenize_name
from kglids_ingest.rdf import RESOURCE, Iri, TripleBuffer

_GENERIC_TABLE_WORDS = {"train", "test", "data", "dataset", "sheet", "table", "tbl", "dim", "raw", "clean", "export"}


def write_views(
    graph: GraphWriter, catalog: Catalog, datasets: Iterable[Iri], corrections: Sequence[Correction]
) -> None:
    """Rewrite the graph of times, entities and feature views of `datasets`, and of those whose times depend on them."""
    tables_by_dataset, inferrer = group_tables_by_dataset(catalog), TimeInferrer(catalog, corrections)
    overrides = {
        (correction.kind, correction.table, correction.subject): correction.value
        for correction in corrections
        if correction.kind != "key"
    }
    datasets = set(datasets)
    dependents = inferrer.find_dependent_tables([*tables_by_dataset[dataset] for dataset in datasets])
    datasets |= {catalog.tables[table].dataset for table in dependents}
    inferrer.load_keys([*tables_by_dataset[dataset] for dataset in datasets])
    graphs = {}
    for dataset in sorted(datasets):
        keys_by_table = {table: inferrer.get_own_times(table).keys for table in tables_by_dataset[dataset]}
        builder = _ViewBuilder(overrides, find_role_entities(keys_by_table.values()))
        for table, keys in keys_by_table.items():
            builder.add_view(keys, inferrer.infer_times(table))
        graphs[get_derived_graph("views", dataset)] = builder.triples
    for iri, triples in graphs.items():
        graph.replace_graph(iri, triples)


class _ViewBuilder:
    """Builds one dataset's triples. `overrides` maps a correction's kind, table and subject to its value."""

    def __init__(self, overrides: dict[tuple, Any], role_entities: Iterable[RoleEntity]) -> None:
        self.triples, self._overrides = TripleBuffer(), overrides
        self._role_entities = {column: entity for entity in role_entities for column in entity.columns}
        self._implicit_entities: dict[tuple, CatalogColumn] = {}
        """For each name, the first column that represents an entity although no key refers to it."""

    def add_view(self, table_keys: TableKeys, times: TableTimes) -> None:
        table, row_key = table_keys.table, table_keys.row_key
        add_time_triples(self.triples, table.iri, times)
        keys = table_keys.entity_columns or _find_implicit_keys(table, times)
        roles = [column for column in table.columns.values() if column in self._role_entities and column not in keys]
        entities = {column: self._add_entity(table_keys, column) for column in (*keys, *roles)}
        for column in list(entities):
            new_name = self._overrides.get(("entity_column", table.iri, column.name))
            if new_name in table.columns:
                entities[table[new_name]] = entities.pop(column)
                row_key = table[new_name] if row_key is column else row_key
        for column, entity in entities.items():
            self.triples.add(entity, "", {"farm:representedBy": column.iri})
        if self._overrides.get(("view", table.iri, None)) == "dropped":
            return
        # A role alone does not make a default entity, whose columns are no features.
        defaults = [column for column in entities if column not in roles]
        ranks = {column: (column.name in table_keys.parents, column.distinct_count) for column in defaults}
        default_column = row_key or max(ranks, key=ranks.__getitem__, default=None)
        grain = table.primary_key if len(table.primary_key) > 1 else ()
        join_names = [name for name in table.columns if name in grain or name in table_keys.composite_parts]
        properties = {
            "schema:name": get_table_title(table.name),
            "farm:hasEntity": sorted(set(entities.values())),
            "farm:hasDefaultEntity": default_column and entities[default_column],
            "farm:hasRowKey": row_key and row_key.iri,
            "farm:hasJoinColumn": [table.iri / name for name in join_names],
            "farm:hasEventTime": _make_column_iris(table, times.event_time),
            "farm:hasRecordedTime": _make_column_iris(table, times.recorded_at),
            "farm:hasStartTime": _make_column_iris(table, times.start_time),
            "farm:hasValidityEnd": _make_column_iris(table, times.valid_to),
        }
        view = _derive_iri("view", table.iri)
        self.triples.add(view, "farm:FeatureView", properties)
        self.triples.add(table.iri, "", {"farm:hasFeatureView": view})

    def _add_entity(self, keys: TableKeys, column: CatalogColumn) -> Iri:
        """Return the IRI of the entity that `column` represents, and add the entity if `column` defines it."""
        parent, is_referenced = keys.parents.get(column.name), column.name in keys.reference_counts
        is_row_key = column is keys.row_key
        if parent and not is_referenced:
            return _derive_iri("entity", parent)
        defining_column, role_entity = column, self._role_entities.get(column)
        if role_entity:
            defining_column = role_entity.columns[0]
        elif not is_referenced and column.stem and column.has_key_name:
            defining_column = self._implicit_entities.setdefault((normalize_name(column.name), is_row_key), column)
        entity = _derive_iri("entity", defining_column.iri)
        if defining_column is column:
            name = self._overrides.get(("entity_name", column.table.iri, column.name))
            name = name or (role_entity and role_entity.name)
            name = name or _make_entity_name(column, is_row_key or is_referenced, has_parent=parent is not None)
            properties = {"schema:name": name, "rdfs:label": name, "farm:foundIn": column.iri}
            self.triples.add(entity, "farm:Entity", properties)
        return entity


def _derive_iri(kind: str, origin: Iri) -> Iri:
    """Return the IRI of an entity or a view from that of its `origin`: the defining column, or the table."""
    return Iri(RESOURCE / kind + origin.removeprefix(RESOURCE / "table"))


def _make_column_iris(table: CatalogTable, time: TimeColumn | None) -> list[Iri]:
    return [table.iri / name for name in time.columns] if time else []


def _find_implicit_keys(table: CatalogTable, times: TableTimes) -> list[CatalogColumn]:
    """Return the columns that identify a row together with its time, in a table with no id and no foreign key."""
    time_names = {*times.row_time_columns, *(name for name, each in times.value_times.items() if not each.is_tied)}
    columns = [column for column in table.columns.values() if column.name not in time_names and not column.is_date]
    if table.primary_key:
        return [column for column in columns if column.name in table.primary_key]
    if times.event_time is None:
        return []
    time_position = table[times.event_time.columns[0]].position

    def may_be_entity(column: CatalogColumn) -> bool:
        if column.position == 0 and column.can_be_foreign_key and (column.is_text or column.uniqueness < 1):
            return True
        # Integers after the time are measures, unless the time comes first: then a key repeats, and a measure follows.
        is_leading = time_position == 0 and column.uniqueness < 1 and column is not columns[-1]
        is_named = column.is_text or column.has_key_name
        return can_be_key_part(column) and (is_named or column.position < time_position or is_leading)

    return list(next(find_unique_combinations(list(filter(may_be_entity, columns)), times.event_time.columns), ()))


def _make_entity_name(column: CatalogColumn, is_table_key: bool, has_parent: bool) -> str:
    """Return customer for `CustomerID`, or the table's name if that of `column` is uninformative, as `id` or `faa`."""
    tokens, table_title = tokenize_name(column.name), get_table_title(column.table.name)
    subject = [token for token in tokens if canonicalize_token(token) not in KEY_WORDS]
    title = [token for token in tokenize_name(table_title) if token not in _GENERIC_TABLE_WORDS and not token.isdigit()]
    # `au_id` in authors is an abbreviation, but `author_id` in author_stats is not.
    is_abbreviation = len(subject) == len(title) == 1 and title[0].startswith(subject[0])
    is_informative = bool(subject) and not (is_table_key and (subject == tokens or has_parent or is_abbreviation))
    if is_informative or not title:
        return " ".join(subject) or make_label(table_title)
    return " ".join([*title[:-1], singularize_token(title[-1])])
