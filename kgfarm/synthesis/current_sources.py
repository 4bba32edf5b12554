"""Reads the tables of a feature set as they are now, and keeps them in memory while their files are unchanged."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from threading import Lock

from kgfarm.catalog.groups.model import TableGroup, get_members, sort_members
from kgfarm.catalog.groups.naming import strip_wildcards
from kgfarm.catalog.keys.corrections import get_active_corrections
from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.tables import TableRecord, get_sources, get_tables
from kgfarm.catalog.times.model import TableTimes
from kgfarm.catalog.times.store import get_table_times
from kgfarm.features.definitions import (
    Column,
    Feature,
    JoinedFeature,
    get_row_values,
    get_source_columns,
    get_times,
    walk_features,
)
from kgfarm.features.sources import TableSource
from kgfarm.graph import Graph
from kgfarm.synthesis.specification import FeatureSetSpec, TableReference
from kgfarm.synthesis.table_files import (
    find_namesake_tables,
    get_location,
    get_signature,
    is_present,
    list_namesake_files,
)
from kgfarm.workspace import Workspace
from kglids_ingest.errors import InputError, KGFarmError, TableChangedError
from kglids_ingest.filesystem import join_path
from kglids_ingest.hashing import make_fingerprint
from kglids_ingest.tables.types.column_format import TEXT_NULL_MARKERS, ColumnFormat
from kglids_ingest.tables.types.logical_types import NUMERIC_TYPES, TEXT_TYPES, LogicalType
from kglids_ingest.tasks import get_parent_directory

type Ingester = Callable[[Workspace, Sequence[Path]], object]
"""Brings a workspace up to date for some paths. It must be picklable."""

_NUMBERS_AND_FLAGS = NUMERIC_TYPES | {LogicalType.BOOLEAN}


class CurrentSources:
    def __init__(self, spec: FeatureSetSpec, workspace: Workspace, ingest: Ingester) -> None:
        self._spec, self._workspace, self._ingest = spec, workspace, ingest
        self._sources: dict[str, TableSource] = {}
        self._members: dict[str, list[TableRecord]] = {}
        self._verified_state: tuple[Graph, list[object]] | None = None
        self._lock = Lock()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return CurrentSources, (self._spec, self._workspace, self._ingest)

    def get_sources(self) -> dict[str, TableSource]:
        """Return the tables by their names in the definitions. Ingest those that have changed."""
        with self._lock:
            if self._verified_state != (self._workspace.read(), get_signature(self._members.values())):
                self._update_sources()
            return self._sources

    def _update_sources(self) -> None:
        self._verified_state, catalog = None, self._update_members()
        # Taken first, so that a change during the read is noticed by the next call.
        signature = get_signature(self._members.values())
        if paths := {*self._find_changes(catalog, label) for label in self._members}:
            self._ingest(self._workspace, sorted(paths, key=str))
            catalog = self._update_members()
        self._check_corrections(catalog)
        self._sources = {label: self._load_source(catalog, label) for label in self._members}
        self._verified_state = None if signature is None else (catalog.graph, signature)

    def _update_members(self) -> Catalog:
        catalog = Catalog.from_graph(self._workspace, self._workspace.read())
        self._members = {label: _find_members(catalog, reference) for label, reference in self._spec.tables.items()}
        return catalog

    def _check_corrections(self, catalog: Catalog) -> None:
        """Raise an error if a later correction says that a feature sees a value before it is available."""
        corrected = {each.table for each in get_active_corrections(catalog.graph) if each.kind in ("times", "delay")}
        for label, members in self._members.items() if self._spec.cutoff else ():
            for iri in {catalog.tables.group_by_member.get(member.iri, member).iri for member in members} & corrected:
                times = get_table_times(catalog, iri)
                if names := [each.name for each in self._spec.features if _is_early(each.definition, label, times)]:
                    raise KGFarmError(
                        f"The times of {label!r} were corrected after the features were synthesized, so these could "
                        f"see the future: {', '.join(names)}. Synthesize the features again."
                    )

    def _find_changes(self, catalog: Catalog, label: str) -> Iterator[Path]:
        """Yield the locations of the table's changed members, and the new files that could be members."""
        members = self._members[label]
        for member in filter(is_present, members):
            try:
                member.check_unchanged()
            except TableChangedError, InputError:  # The latter if it was dropped from its database.
                yield get_location(member)
        for last in members[-1:]:
            if len(members) > 1 and is_present(last) and get_location(last) != last.path:
                yield get_location(last)  # Its database may have a new member.
            known_files = {other.file for other in get_tables(catalog.graph) if other.source == last.source}
            for file in set(list_namesake_files(last)) - known_files - {*self._spec.tables[label].non_members}:
                yield join_path(last.source.root, file)

    def _load_source(self, catalog: Catalog, label: str) -> TableSource:
        reference = self._spec.tables[label]
        if not (members := list(filter(is_present, self._members[label]))):
            problem = f"Table {reference.name!r} is not in the workspace, or its file is missing or unreadable."
            raise self._make_error(label, None, problem, "Restore it and ingest it, or run `kgfarm move`")
        for member in members:
            if missing := [name for name in reference.types if name not in catalog[member.iri].columns]:
                problem = f"Table {member.name!r} has lost the column {', '.join(map(repr, missing))}."
                raise self._make_error(label, missing, problem, "Restore it")
        types, value_columns = dict(reference.types), _get_value_columns(self._spec, label)
        for name, expected in reference.types.items():
            actual = {*_get_types(catalog, member, name) for member in members}
            if (common := _unify_types(expected, actual, name not in value_columns)) is None:
                actual_names = " and ".join(sorted(actual))
                problem = f"Column {name!r} of {reference.name!r} must have the type {expected}, got {actual_names}."
                raise self._make_error(label, [name], problem, "Correct its values")
            types[name] = common
            if common in TEXT_TYPES and actual in ({LogicalType.BOOLEAN}, {LogicalType.DATE}):
                members = [_read_as_text(member, name) for member in members]
        fingerprint = make_fingerprint([member.fingerprint for member in members])
        source = TableSource(TableGroup(reference.iri, reference.name, fingerprint, members), types)
        if (previous := self._sources.get(label)) and previous.table.fingerprint == fingerprint:
            return replace(source, rows=previous.rows)
        return source.load_if_small()

    def _make_error(self, label: str, columns: Sequence[str] | None, problem: str, fix: str) -> KGFarmError:
        names = [
            feature.name
            for feature in self._spec.features
            if (used := get_source_columns([feature.definition]).get(label))
            if columns is None or not set(columns).isdisjoint(used)
        ]
        return KGFarmError(
            f"{problem} {fix}, or synthesize the features again. The features affected are: {', '.join(names)}."
        )


def _is_early(feature: Feature, label: str, times: TableTimes) -> bool:
    """Return whether `feature` reads the table `label` without waiting for all of its `times` and delays."""
    for joined in (part for part in walk_features([feature]) if isinstance(part, JoinedFeature)):
        for index in (index for index, name in enumerate(joined.rows.tables) if name == label):
            delays = {time.column.columns: time.delay for time in joined.rows.times if time.table_index == index}
            row_times = filter(None, (times.event_time, times.recorded_at))
            if any(delays.get(time.columns, timedelta.min) < times.delay for time in row_times):
                return True
            if times.delay > max((time.delay for time in get_times(joined)), default=times.delay):
                return True
            columns = [value for value in get_row_values(joined.value) if isinstance(value, Column)]
            if any(
                each.table_index == index and each.delay < times.column_delays.get(each.name, each.delay)
                for each in columns
            ):
                return True
    return False


def _find_members(catalog: Catalog, reference: TableReference) -> list[TableRecord]:
    """Return the tables of the graph that now have the rows of `reference`, in order."""
    members: dict[object, TableRecord] = {}
    # A saved feature set can be loaded into another workspace, in which its source has another name.
    has_source = any(source.name == reference.source for source in get_sources(catalog.graph))
    for name in (reference.iri, *reference.members, reference.name, strip_wildcards(reference.name)):
        with suppress(InputError):
            table = catalog.tables.find(f"{reference.source}:{name}" if has_source and name != reference.iri else name)
            is_elsewhere = has_source and get_parent_directory(table.name) != get_parent_directory(reference.name)
            if not is_elsewhere and (name in reference.members or not members):
                members |= {member.iri: member for member in get_members(table)}
    if len(reference.members) > 1 and members:
        # A new part whose columns differ is in no group. To ignore it would make the features stale.
        header = catalog[(last := sort_members(members.values())[-1]).iri].columns.keys()
        for table in find_namesake_tables(catalog.graph, last):
            if table.name not in reference.non_members and (
                catalog[table.iri].columns.keys() != header or not _has_fitting_types(catalog, table, reference)
            ):
                members[table.iri] = table
    return sort_members(members.values())


def _get_types(catalog: Catalog, table: TableRecord, name: str) -> set[LogicalType]:
    """Return the type of the column `name`, or none if it has no value."""
    column = catalog[table.iri].columns.get(name)
    return {column.type} if column and column.null_count < column.row_count else set()


def _has_fitting_types(catalog: Catalog, table: TableRecord, reference: TableReference) -> bool:
    types = reference.types.items()
    return all(_unify_types(expected, _get_types(catalog, table, name), is_key=False) for name, expected in types)


def _unify_types(expected: LogicalType, actual: set[LogicalType], is_key: bool) -> LogicalType | None:
    """Return the type in which a column is read, if its members have the types `actual`. None if they do not fit."""
    types = {expected, *actual}
    if len(types) == 1 or (expected in TEXT_TYPES and actual != {LogicalType.FLOAT}):
        return expected
    if types <= _NUMBERS_AND_FLAGS:
        return LogicalType.FLOAT if LogicalType.FLOAT in types else LogicalType.INT
    return LogicalType.STRING if is_key and LogicalType.DATE not in types else None


def _read_as_text(table: TableRecord, name: str) -> TableRecord:
    """Keep the cells of a text column, such as Y, N and U, whose present values happen to be flags or dates."""
    layout, text_format = json.loads(table.layout), ColumnFormat(null_markers=TEXT_NULL_MARKERS, padded=True).to_dict()
    layout["columns"] = [[*entry[:2], text_format] if entry[0] == name else entry for entry in layout["columns"]]
    return replace(table, layout=json.dumps(layout))


def _get_value_columns(spec: FeatureSetSpec, label: str) -> set[str]:
    """Return the columns of the table `label` that are read as values or times, and not merely compared as keys."""
    names: set[str] = set()
    for feature in walk_features(spec.definitions):
        if isinstance(feature, JoinedFeature):
            tables, values = feature.rows.tables, get_row_values(feature.value)
            names |= {
                value.name for value in values if isinstance(value, Column) and tables[value.table_index] == label
            }
            names |= {*time.column.columns for time in get_times(feature) if tables[time.table_index] == label}
    return names
