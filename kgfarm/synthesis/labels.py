"""Builds labels: for each entity and cutoff, an aggregate of the events in the window that follows."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.features.definitions import (
    NO_DELAY,
    Aggregate,
    Column,
    Constant,
    InputColumn,
    RowSet,
    Value,
    get_source_columns,
)
from kgfarm.features.executor import compute_features
from kgfarm.features.relationships import PathStep, Relationship
from kgfarm.features.sources import TableSource
from kgfarm.features.temporal import Cutoffs
from kgfarm.synthesis.conditions import apply_primitive, combine_conditions, negate_condition, parse_condition
from kgfarm.synthesis.label_cutoffs import EventRange, LabelWindows
from kgfarm.synthesis.label_paths import LabelPath, find_label_path
from kgfarm.utils.durations import parse_duration
from kglids_ingest.errors import InputError, make_unknown_name_error
from kglids_ingest.identifiers import make_unique_name
from kglids_ingest.rdf import Iri
from kglids_ingest.tables.types.arrow import to_pandas
from kglids_ingest.tables.types.logical_types import NUMERIC_TYPES, LogicalType

LABEL_AGGREGATES = ("count", "any", "sum", "mean", "min", "max")
_KEYS = (InputColumn("key"),)
_NUMBERS_AND_FLAGS = NUMERIC_TYPES | {LogicalType.BOOLEAN}
_MAX_BATCH_ROWS = 2_000_000


def create_labels(
    catalog: Catalog,
    entity: str,
    table: object,
    aggregate: str,
    horizon: object,
    column: str | None,
    where: object,
    cutoffs: object,
    active_within: object,
) -> pd.DataFrame:
    if aggregate not in LABEL_AGGREGATES:
        raise make_unknown_name_error("aggregate", aggregate, LABEL_AGGREGATES)
    duration = _parse_positive_duration("horizon", horizon)
    activity = None if active_within is None else _parse_positive_duration("active_within", active_within)
    builder = _LabelBuilder(catalog, find_label_path(catalog, entity, catalog.tables.find(table).iri))
    labels = builder.build_labels(aggregate, column, where, duration, cutoffs, activity)
    if labels.empty:
        raise InputError(
            f"No {entity!r} existed, and had the events that the label needs, at any of the cutoffs. "
            "Pass later cutoffs, a longer active_within, or another where."
        )
    if where is not None and not labels["label"].any():
        warnings.warn(f"Every label is zero or False. Check the values in where={where!r}.", stacklevel=3)
    return labels


def _parse_positive_duration(name: str, value: object) -> timedelta:
    if not (duration := parse_duration(name, value)):
        raise InputError(f"`{name}` must be a positive duration, got {value!r}.")
    return duration


class _LabelBuilder:
    def __init__(self, catalog: Catalog, path: LabelPath) -> None:
        self._catalog, self._path, self._table = catalog, path, catalog[path.steps[-1].table]
        self._tables: dict[str, Iri] = {}
        self._sources: dict[str, TableSource] = {}
        self._rows = self._build_rows(path.steps)
        if not _has_event_time(self._rows):
            raise InputError(
                f"Labels require an event time, and {self._table.name!r} has neither one nor a key to a table that "
                "does. Pass another table, or call set_event_time."
            )

    def build_labels(
        self,
        aggregate: str,
        column: str | None,
        where: object,
        horizon: timedelta,
        cutoffs: object,
        active_within: timedelta | None,
    ) -> pd.DataFrame:
        # A label is the outcome itself, so it does not wait for a delay or for the end of a period.
        time = self._rows.times[0]
        start = replace(time, column=replace(time.column, period=None), delay=NO_DELAY)
        primitive = "count" if aggregate == "any" else aggregate
        value = self._build_value(aggregate, column, where)
        label = Aggregate(_KEYS, replace(self._rows, times=(start,)), value, primitive)
        evidence = self._build_evidence(active_within)
        for name, columns in get_source_columns([label, *evidence]).items():
            source = TableSource.from_catalog(self._catalog, self._tables[name], columns)
            self._sources[name] = source.load_if_small()
        time_table = self._rows.tables[time.table_index]
        windows = LabelWindows(EventRange.from_source(time_table, self._sources[time_table], time.column), horizon)
        keys = self._read_keys([feature.rows for feature in evidence])
        times = windows.choose_cutoffs(cutoffs, len(keys), max(horizon, active_within or horizon))
        batch_size = max(_MAX_BATCH_ROWS // max(len(keys), 1), 1)
        batches = (times[index : index + batch_size] for index in range(0, len(times), batch_size))
        rows = pd.concat([self._find_existing_rows(keys, batch, evidence) for batch in batches], ignore_index=True)
        ends = windows.get_starts(pd.DatetimeIndex(rows["cutoff"])) + windows.length
        values = self._compute_feature(replace(label, window=windows.length), rows, ends)
        labels = rows.assign(label=values.astype({"count": np.int64, "any": bool}.get(aggregate, np.float64)))
        key_name = make_unique_name(self._path.key_name, {"cutoff", "label"})
        return labels.dropna(subset="label", ignore_index=True).rename(columns={"key": key_name})

    def _build_rows(self, steps: Sequence[PathStep]) -> RowSet:
        relationship = Relationship(self._catalog, steps)
        self._tables |= relationship.tables
        return replace(relationship.rows, valid_to=())

    def _get_column(self, name: str) -> Column:
        return Column(name, self._table[name].type, len(self._path.steps) - 1)

    def _build_value(self, aggregate: str, name: str | None, where: object) -> Value | None:
        conditions = [] if where is None else [parse_condition(where, self._get_column)]
        column = None if name is None else self._get_column(name)
        is_numeric = column is not None and column.type in _NUMBERS_AND_FLAGS
        value: Value | None = column
        if aggregate in ("count", "any"):
            value = Constant(1)
            if column is not None:
                is_absent = negate_condition(column) if aggregate == "any" and is_numeric else None
                conditions.append(negate_condition(is_absent or apply_primitive("is_null", column)))
        elif not is_numeric:
            raise InputError(
                f"With aggregate {aggregate!r}, column must be a numeric column of {self._table.name!r}, got {name!r}."
            )
        assert value is not None
        return apply_primitive("where", value, combine_conditions("and", conditions)) if conditions else value

    def _build_evidence(self, active_within: timedelta | None) -> list[Aggregate]:
        """Return counts of the rows that are known at a cutoff. If one is positive, the entity gets a label."""
        evidence = [Aggregate(_KEYS, self._rows, None, "count", active_within)]
        entity, tables = self._path.entity, self._catalog.tables
        sources = {tables[table].source for table in (entity.table, self._table.iri) if table in tables}
        for table, column in () if active_within else entity.columns:
            if table in tables and tables[table].source in sources:
                with suppress(InputError):  # A table whose time is unresolved proves nothing.
                    if _has_event_time(rows := self._build_rows([PathStep(table, (column,), (), True)])):
                        evidence.append(Aggregate(_KEYS, rows, None, "count"))
        return list(dict.fromkeys(evidence))

    def _read_keys(self, row_sets: Sequence[RowSet]) -> pd.Series:
        """Return the sorted, distinct keys of `row_sets`, in the type of the entity's defining column."""
        entity = self._path.entity
        columns = [(self._sources[rows.table], rows.key[0]) for rows in row_sets]
        home = TableSource.from_catalog(self._catalog, entity.table, [entity.column])
        types = (home.read_schema().field(entity.column).type, columns[0][0].read_schema().field(columns[0][1]).type)
        parts = [
            [pc.unique(batch[name]) for batch in source.read_batches(source.read_schema())] for source, name in columns
        ]
        key_type = types[0] if len(_cast_arrays(parts[0], types[0])) == len(parts[0]) else types[1]
        keys = pa.chunked_array(_cast_arrays([*arrays for arrays in parts], key_type), key_type)
        return pd.Series(to_pandas(pc.unique(keys).drop_null().sort()))

    def _find_existing_rows(
        self, keys: pd.Series, cutoffs: pd.DatetimeIndex, evidence: Sequence[Aggregate]
    ) -> pd.DataFrame:
        key_column = keys.take(np.tile(np.arange(len(keys)), len(cutoffs))).reset_index(drop=True)
        rows = pd.DataFrame({"key": key_column, "cutoff": cutoffs.repeat(len(keys))})
        exists = np.zeros(len(rows), bool)
        for index, feature in enumerate(evidence):
            # Another table's times may not be comparable with the cutoffs, for lack of a time zone.
            with suppress(*(InputError,) if index else ()):
                if len(others := rows[~exists]):
                    exists[~exists] = self._compute_feature(feature, others, pd.DatetimeIndex(others["cutoff"])) > 0
        return rows[exists]

    def _compute_feature(self, feature: Aggregate, rows: pd.DataFrame, cutoffs: pd.DatetimeIndex) -> np.ndarray:
        sources = {name: self._sources[name] for name in get_source_columns([feature])}
        [values] = compute_features([feature], rows.reset_index(drop=True), Cutoffs("the cutoffs", cutoffs), sources)
        return values.to_numpy(float)


def _has_event_time(rows: RowSet) -> bool:
    return bool(rows.times) and rows.times[0].is_required


def _cast_arrays(arrays: Sequence[pa.Array], arrow_type: pa.DataType) -> list[pa.Array]:
    """Return those of `arrays` that can be converted to `arrow_type`."""
    converted = []
    for array in arrays:
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            converted.append(array.cast(arrow_type))
    return converted
