"""Turns a path of keys in the catalog into the rows and columns of a definition, under the model of time."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from kgfarm.catalog.keys.model import KeyColumns
from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.times.model import Period, TableTimes, TimeColumn
from kgfarm.catalog.times.store import get_table_times
from kgfarm.features.definitions import NO_DELAY, Column, RowSet, TableJoin, Time
from kgfarm.utils.dataframe_validation import validate_column_names
from kgfarm.utils.durations import format_duration
from kglids_ingest.errors import InputError
from kglids_ingest.rdf import Iri


class PathStep(NamedTuple):
    """A table in a path. `on` matches the keys that lead to it, and `to` are the keys that lead on."""

    table: Iri
    on: tuple[str, ...]
    to: tuple[str, ...] = ()
    is_to_many: bool = False


class Availability(NamedTuple):
    time: str | None
    """The times that govern a value, in words. None if it has none."""
    is_verified: bool


class Relationship:
    """The rows of one table, or of several that are joined at the finest granularity and then aggregated.

    `steps` is one step, or steps to many followed by steps to one. Without `has_cutoff`, times are ignored. With
    `matched_period`, a period of that length counts from its start, so that it matches the cutoff's as a key would.
    """

    def __init__(
        self, catalog: Catalog, steps: Sequence[PathStep], has_cutoff: bool = True, matched_period: Period | None = None
    ) -> None:
        self._catalog, self._steps, self._has_cutoff, self._matched_period = catalog, steps, has_cutoff, matched_period
        self._tables, self._joins = [step.table for step in steps], list[TableJoin]()
        self._times, self._valid_to = list[Time](), list[Time]()
        self._timed_indices: set[int] = set()
        self._is_verified, self.matches_period = True, False
        for index, step in enumerate(steps):
            validate_column_names(catalog[step.table].columns, [*step.on, *step.to])
            if index:
                label = catalog.tables.get_label(step.table)
                self._joins.append(TableJoin(index - 1, steps[index - 1].to, label, step.on, not step.is_to_many))
        self.includes_cutoff = not steps[0].is_to_many or self._is_own_event()
        """Whether the rows at the cutoff itself count. In an aggregate, only the details of the key's own event do."""
        finest_index = max(sum(step.is_to_many for step in steps) - 1, 0)
        for index in (*range(finest_index, -1, -1), *range(finest_index + 1, len(steps))):
            self._add_table_times(index, is_required=True)
        for index, step in enumerate(steps):
            # The caller reads the keys that lead on from the last step as columns, with their own times.
            self._add_key_times(index, step.on + step.to * (index < len(steps) - 1))
        times = sorted(dict.fromkeys(self._times), key=lambda time: not time.is_required)
        label = catalog.tables.get_label(steps[0].table)
        self.rows = RowSet(label, steps[0].on, tuple(self._joins), tuple(times), tuple(self._valid_to))

    @property
    def tables(self) -> dict[str, Iri]:
        return dict(zip(self.rows.tables, self._tables, strict=True))

    @property
    def summaries(self) -> dict[str, str]:
        """The columns of the last table that no cutoff can see, each with the reason."""
        return dict(self._get_times(len(self._steps) - 1).summaries)

    def get_column(self, name: str) -> Column:
        """Return a column of the last table."""
        index = len(self._steps) - 1
        times, logical_type = self._get_times(index), self._catalog[self._tables[index]][name].type
        delay = times.column_delays.get(name, NO_DELAY)
        if (value_time := times.value_times.get(name)) is None or value_time.time == times.start_time:
            return Column(name, logical_type, index, delay=delay)
        available_at = Time(value_time.time, index, times.delay + delay)
        return Column(name, logical_type, index, value_time.initial_value, available_at=available_at, delay=delay)

    def get_availability(self, column: Column | None) -> Availability:
        """Return what governs `column`, or the existence of a row for None."""
        times = [replace(time, delay=time.delay + column.delay) if column else time for time in self.rows.times]
        descriptions = list(map(self._describe_time, times))
        has_time = any(time.is_required for time in times)
        if column and column.available_at:
            descriptions.append(self._describe_time(column.available_at))
            has_time = True
        elif column:
            table_times = self._get_times(column.table_index)
            is_start = bool(table_times.start_time and column.name in table_times.start_time.columns)
            has_time = is_start or (
                column.table_index in self._timed_indices and column.name not in table_times.unverified_columns
            )
        text = " and ".join(dict.fromkeys(descriptions))
        text += "".join(f", until {self._describe_time(time)}" for time in self.rows.valid_to)
        return Availability(text or None, has_time and self._is_verified)

    def _get_times(self, index: int) -> TableTimes:
        return get_table_times(self._catalog, self._tables[index]) if self._has_cutoff else TableTimes()

    def _describe_time(self, time: Time) -> str:
        text = f"{self.rows.tables[time.table_index]}: {time.column.label}"
        text += f" (end of {time.column.period})" if time.column.period else ""
        return text + (f" + {format_duration(time.delay)}" if time.delay else "")

    def _is_own_event(self) -> bool:
        """Return whether the key identifies an instant whose undated details the rows are, such as an order's lines."""
        times = self._get_times(0)
        if not times.parent_keys or not set(times.parent_keys[0].child_columns) <= set(self._steps[0].on):
            return False
        while times.parent_keys:
            times = get_table_times(self._catalog, times.parent_keys[0].parent)
        has_other_events = any(self._get_times(index).event_time for index in range(len(self._steps)))
        return not (times.end_time or has_other_events)

    def _add_table_times(self, index: int, is_required: bool, inherited_delay: timedelta = NO_DELAY) -> None:
        times = self._get_times(index)
        if times.unresolved:
            raise InputError(times.unresolved)
        delay = inherited_delay + times.delay
        self._is_verified &= times.is_verified
        if times.event_time or times.parent_keys:
            self._timed_indices.add(index)
        for time in filter(None, (times.event_time, times.recorded_at)):
            self._times.append(
                Time(self._match_period(time, time is times.event_time, delay), index, delay, is_required)
            )
        if times.valid_to:
            self._valid_to.append(Time(times.valid_to, index, delay, is_required=False))
        if times.start_time and index < len(self._steps) and self._steps[index].is_to_many:
            self._times.append(Time(times.start_time, index, delay))
        elif times.start_time:  # The key that refers to an object shows that it exists, even on its first day.
            self._times.append(Time(replace(times.start_time, period=None), index, delay, is_required=False))
        for rank, key in enumerate(times.parent_keys):
            is_parent_required = is_required and rank == 0
            self._add_table_times(self._join_parent(index, key, is_parent_required), is_parent_required, delay)

    def _add_key_times(self, index: int, names: Sequence[str]) -> None:
        """A row is not found by a key that is set later, such as the courier of an order that is yet to be shipped."""
        times = self._get_times(index)
        for column in (self._catalog[self._tables[index]][name] for name in names):
            value_time = times.value_times.get(column.name)
            is_always_set = column.has_key_name and not column.null_count
            if value_time and value_time.is_tied and value_time.time != times.valid_to and not is_always_set:
                delay = times.delay + times.column_delays.get(column.name, NO_DELAY)
                self._times.append(Time(value_time.time, index, delay))

    def _match_period(self, time: TimeColumn, is_event_time: bool, delay: timedelta) -> TimeColumn:
        if (
            not time.period
            or time.period != self._matched_period
            or delay
            or (is_event_time and not self.includes_cutoff)
        ):
            return time
        self._is_verified, self.matches_period = False, True
        return replace(time, period=None)

    def _join_parent(self, index: int, key: KeyColumns, is_required: bool) -> int:
        """Return the index of the parent table of `key`, after joining it unless the path already does."""
        pairs = set(key.column_pairs)
        for joined_index, join in enumerate(self._joins, 1):
            for child, parent, columns in (
                (join.left_index, joined_index, zip(join.left_on, join.right_on, strict=True)),
                (joined_index, join.left_index, zip(join.right_on, join.left_on, strict=True)),
            ):
                if child == index and self._tables[parent] == key.parent and set(columns) == pairs:
                    return parent
        label = self._catalog.tables.get_label(key.parent)
        self._joins.append(TableJoin(index, key.child_columns, label, key.parent_columns, True, not is_required))
        self._tables.append(key.parent)
        return len(self._tables) - 1
