"""Exports entities and feature views as a Feast repository, with a Parquet copy of each view's rows."""

import keyword
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kgfarm.catalog.keys.composite import find_unique_combinations
from kgfarm.catalog.keys.name_matching import get_name_stem, get_table_title
from kgfarm.catalog.keys.profiles import Catalog, CatalogTable
from kgfarm.catalog.times.availability import get_effective_times
from kgfarm.catalog.views.feast_rows import (
    add_expiry_rows,
    compute_end_times,
    find_unmaskable_features,
    load_dated_rows,
)
from kgfarm.catalog.views.model import Entity, FeatureView, find_view, get_feature_views
from kgfarm.utils.atomic_io import write_atomically
from kgfarm.utils.dataframe_validation import format_cell
from kglids_ingest.errors import InputError, KGFarmError
from kglids_ingest.identifiers import make_unique_name
from kglids_ingest.rdf import Iri
from kglids_ingest.tables import LogicalType

_FILE_HEADER = "# Written by `kgfarm export-feast`, format 1.\n"
_STORE_CONFIG = f"""{_FILE_HEADER}project: kgfarm
provider: local
registry: data/registry.db
offline_store:
  type: file
online_store:
  type: sqlite
  path: data/online.db
entity_key_serialization_version: 3
"""
_PREAMBLE = f"""{_FILE_HEADER}from pathlib import Path

from feast import Entity, FeatureView, Field, FileSource, ValueType
from feast.types import Bool, Float64, Int64, String, UnixTimestamp

DATA = Path(__file__).resolve().parent / "data"
"""
_FEAST_TYPES = {
    LogicalType.INT: "Int64",
    LogicalType.FLOAT: "Float64",
    LogicalType.BOOLEAN: "Bool",
    LogicalType.DATE: "UnixTimestamp",
}
_EVENT_COLUMN, _CREATED_COLUMN = "event_timestamp", "created_timestamp"


class ExportedView(NamedTuple):
    feature_view: str
    table: str
    join_keys: list[str]
    features: list[str]
    omitted: list[str]


class _FeastEntity(NamedTuple):
    variable: str
    join_key: str
    is_text: bool


def export_feature_views(catalog: Catalog, directory: Path, tables: Sequence[str] | None) -> list[ExportedView]:
    """Export the views of `tables`, or all views with one row per entity or per entity and time, to `directory`."""
    config_path = directory / "feature_store.yaml"
    is_previous_export = config_path.is_file() and config_path.read_bytes().startswith(_FILE_HEADER.encode())
    if directory.is_file() or (any(directory.glob("*")) and not is_previous_export):
        raise InputError(f"{directory} contains files that are not from an earlier export. Pass a new directory.")
    views = list(get_feature_views(catalog.graph).values())
    if tables is not None:
        views = [find_view(catalog.graph, name) for name in ([tables] if isinstance(tables, str) else tables)]
    repository, exported_views = _FeastRepository(catalog, directory), []
    try:
        write_atomically(config_path, _STORE_CONFIG.encode())
        for view in views:
            table, times = catalog[view.table], get_effective_times(catalog, view.table)
            timed_view = replace(view, times=times)
            features, keys = timed_view.get_features(table), _find_entity_keys(timed_view, table)
            if times.unresolved and tables is not None:
                raise InputError(times.unresolved)
            if times.unresolved:
                warnings.warn(f"{table.name!r} is not exported. {times.unresolved}", stacklevel=3)
            elif keys and features != find_unmaskable_features(times, features):
                exported_views.append(repository.add_view(timed_view, table, keys))
            elif tables is not None:
                raise InputError(
                    f"Feast cannot serve {table.name!r}: a view must have features that are available with their row, "
                    "and one row per entity or per entity and time. Use `enrich`, which masks and aggregates."
                )
        write_atomically(directory / "definitions.py", "\n".join(repository.definitions).encode())
    except OSError as error:
        raise KGFarmError(f"{directory} cannot be written ({error.strerror}). Pass another directory.") from error
    return exported_views


def _find_entity_keys(view: FeatureView, table: CatalogTable) -> list[str]:
    """Return the columns of distinct entities that, with the view's times, identify a row. Empty if there are none."""
    if view.row_key in view.entities:
        return [view.row_key]
    columns = [table[name] for name in view.entities]
    columns.sort(key=lambda column: (-column.distinct_count, column.position))
    keys = [column.name for column in next(find_unique_combinations(columns, view.time_columns), ())]
    return keys if len({view.entities[key].iri for key in keys}) == len(keys) else []


class _Namespace:
    """Allocates names that Feast, Python and case-insensitive file systems accept."""

    def __init__(self, *reserved_names: str) -> None:
        self._used_names = {name.lower() for name in reserved_names}

    def __contains__(self, name: object) -> bool:
        return str(name).lower() in self._used_names or keyword.iskeyword(str(name))

    def allocate_name(self, label: str) -> str:
        name = make_unique_name(re.sub(r"[^A-Za-z0-9]+", "_", label).strip("_") or "unnamed", self)
        self._used_names.add(name.lower())
        return name


class _FeastRepository:
    def __init__(self, catalog: Catalog, directory: Path) -> None:
        self._catalog, self._directory = catalog, directory
        self.definitions = [_PREAMBLE]
        self._entities: dict[Iri, _FeastEntity] = {}
        self._entity_names, self._view_names = _Namespace(), _Namespace()
        self._join_keys = _Namespace(_EVENT_COLUMN, _CREATED_COLUMN)

    def _add_entity(self, entity: Entity) -> _FeastEntity:
        if entity.iri not in self._entities:
            name = self._entity_names.allocate_name(entity.name)
            join_key = self._join_keys.allocate_name(entity.column if get_name_stem(entity.column) else f"{name}_id")
            is_text = not all(self._catalog[table][column].is_integer for table, column in entity.columns)
            self._entities[entity.iri] = _FeastEntity(f"entity_{name}", join_key, is_text)
            value_type = "STRING" if is_text else "INT64"
            arguments = f"name={name!r}, join_keys=[{join_key!r}], value_type=ValueType.{value_type}"
            self.definitions.append(f"entity_{name} = Entity({arguments})\n")
        return self._entities[entity.iri]

    def add_view(self, view: FeatureView, table: CatalogTable, keys: list[str]) -> ExportedView:
        name = self._view_names.allocate_name(get_table_title(table.name))
        entities = [self._add_entity(view.entities[key]) for key in keys]
        join_keys = [entity.join_key for entity in entities]
        column_names = _Namespace(_EVENT_COLUMN, _CREATED_COLUMN, *join_keys)
        times, omitted = view.times, find_unmaskable_features(view.times, view.get_features(table))
        features = {
            column: column_names.allocate_name(column) for column in view.get_features(table) if column not in omitted
        }
        rows, available_at = load_dated_rows(self._catalog, view.table, [*keys, *features])
        rows = rows[available_at.notna()].dropna(subset=keys)
        if not view.time_columns:  # As in `enrich`, a duplicate key with conflicting rows matches no row.
            rows = rows.drop_duplicates().drop_duplicates(keys, keep=False)
        output = rows[list(features)].rename(columns=features)
        for key, entity in zip(keys, entities, strict=True):
            output[entity.join_key] = rows[key].map(format_cell) if entity.is_text else rows[key].astype("int64")
        output[_EVENT_COLUMN] = available_at[rows.index]
        if times.recorded_at:
            output[_CREATED_COLUMN] = compute_end_times(times.recorded_at, rows, times.delay)
            output = output.dropna(subset=_CREATED_COLUMN)
        if times.valid_to:
            ends = compute_end_times(times.valid_to, rows, times.delay)
            output = add_expiry_rows(output, ends, join_keys, _EVENT_COLUMN, list(features.values()))
        write_atomically(self._directory / "data" / f"{name}.parquet", output.to_parquet(index=False))

        fields = "".join(
            f"        Field(name={feature!r}, dtype={_FEAST_TYPES.get(table[column].type, 'String')}),\n"
            for column, feature in features.items()
        )
        created_argument = f"        created_timestamp_column={_CREATED_COLUMN!r},\n" if times.recorded_at else ""
        label = self._catalog.tables.get_label(view.table)
        self.definitions.append(
            f"view_{name} = FeatureView(\n"
            f"    name={name!r},\n"
            f"    description={label!a},\n"
            f"    entities=[{', '.join(entity.variable for entity in entities)}],\n"
            f"    schema=[\n{fields}    ],\n"
            f"    source=FileSource(\n"
            f"        name={name!r},\n"
            f"        path=str(DATA / {name + '.parquet'!r}),\n"
            f"        timestamp_field={_EVENT_COLUMN!r},\n{created_argument}"
            f"    ),\n"
            f")\n"
        )
        return ExportedView(name, label, join_keys, list(features.values()), omitted)
