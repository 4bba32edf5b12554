"""Infers each table's times from its own values, from the tables that it refers to and from those that refer to it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cache, lru_cache, partial

import numpy as np
import pandas as pd

from kgfarm.catalog.keys.corrections import Correction
from kgfarm.catalog.keys.model import Key, KeyColumns, read_table_keys
from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.times.candidates import Candidate
from kgfarm.catalog.times.event_time import is_load_time, is_subject_key
from kgfarm.catalog.times.hints import read_time_hints
from kgfarm.catalog.times.model import TableTimes
from kgfarm.catalog.times.names import has_meaning
from kgfarm.catalog.times.own_times import OwnTimes
from kgfarm.catalog.times.rows import compute_share
from kgfarm.catalog.times.statistics import read_statistics
from kgfarm.catalog.times.summaries import (
    find_child_summaries,
    find_detail_summaries,
    find_own_summaries,
    find_possible_summaries,
)
from kgfarm.utils.durations import parse_duration
from kglids_ingest.rdf import Iri

_MAX_PARENT_DEPTH = 4
_MAX_NULL_SHARE = 0.2


class TimeInferrer:
    def __init__(self, catalog: Catalog, corrections: Sequence[Correction]) -> None:
        self._catalog = catalog
        self._keys: dict[Iri, list[Key]] = {}
        self._corrections = {each.table: each.value for each in corrections if each.kind == "times"}
        self._delays = [each for each in corrections if each.kind == "delay"]
        self.get_own_times = lru_cache(maxsize=512)(self._infer_own_times)
        self._read_statistics = lru_cache(maxsize=512)(partial(read_statistics, catalog))
        self._get_depth = cache(self._find_depth)

    def load_keys(self, tables: Iterable[Iri]) -> None:
        """Read the keys of all `tables` at once, which is much faster than one table at a time."""
        if unread := {table: list[Key]() for table in tables if table not in self._keys}:
            for key in read_table_keys(self._catalog.graph, list(unread)):
                sides = {key.columns.child, key.columns.parent}
                if key.is_accepted and all(table in self._catalog.tables for table in sides):
                    for table in sides & unread.keys():
                        unread[table].append(key)
            self._keys |= unread

    def get_keys(self, table: Iri) -> list[Key]:
        self.load_keys([table])
        return self._keys[table]

    def find_dependent_tables(self, tables: Sequence[Iri]) -> set[Iri]:
        """Return the other tables whose times may change with those of `tables`."""
        visited, frontier = set(tables), set(tables)
        self.load_keys(tables)
        while frontier:
            keys = [key.columns for table in frontier for key in self.get_keys(table)]
            # A time passes on to the children that inherit it, and decides the summaries and starts of parents.
            frontier = {key.child for key in keys if key.child not in visited}
            self.load_keys(frontier)
            visited |= frontier | {key.parent for key in keys}
            frontier = {table for table in frontier if self._may_inherit(self.get_own_times(table))}
        # A summary can span two keys.
        parents = {key.columns.parent for table in tables for key in self.get_keys(table)}
        self.load_keys(parents)
        visited |= {key.columns.parent for table in parents for key in self.get_keys(table)}
        return visited - set(tables)

    def _infer_own_times(self, table: Iri) -> OwnTimes:
        hints = read_time_hints(self._catalog.tables[table])
        return OwnTimes(self._catalog[table], self.get_keys(table), hints, self._corrections.get(table))

    def infer_times(self, table: Iri) -> TableTimes:
        own, parent_keys = self.get_own_times(table), self._find_parent_keys(table)
        event = None if parent_keys else own.event
        start = own.start if own.start and not parent_keys and self._precedes_children(own) else None
        times = own.build_times(event, start)
        unresolved = own.describe_unresolved(self._catalog.tables.get_label(table))
        if parent_keys:
            parent = self._catalog.tables[parent_keys[0].parent].name
            evidence = f"{', '.join(parent_keys[0].child_columns)} refers to the events of {parent}."
        elif start:
            evidence = f"The rows are objects, each created at {start.time.label}."
        elif own.is_corrected and not event and not unresolved:
            evidence = "A correction says that the table has no event time."
        else:
            evidence = unresolved or ("" if event else "No column or key dates the rows.")
        event_keys = [key for key in own.keys.incoming if self._has_later_events(own, key)]
        delays = {each.subject: parse_duration("delay", each.value) for each in self._delays if each.table == table}
        return replace(
            times,
            parent_keys=parent_keys,
            summaries=frozendict(self._find_summaries(own, times, event_keys)),
            unverified_columns=self._find_unverified_columns(own, times, event_keys) if event or parent_keys else (),
            delay=delays.pop(None, timedelta(0)),
            column_delays=frozendict({name: delay for name, delay in delays.items() if name in own.table.columns}),
            unresolved=unresolved,
            evidence=" ".join([evidence + times.evidence, *times.notes]),
        )

    def _may_inherit(self, own: OwnTimes) -> bool:
        if own.is_corrected or own.selector.is_object_table:
            return False
        if own.event:  # A date that most rows lack cannot date them all.
            return own.event.null_share > _MAX_NULL_SHARE or any(
                own.selector.is_entity_attribute(own.event, key.child_columns) and self._precedes_parent(own.event, key)
                for key in self._find_event_keys(own)
            )
        return not own.selection.is_event and not own.start

    def _precedes_parent(self, time: Candidate, key: KeyColumns) -> bool:
        """Return whether `time`, of the child of `key`, is before the events that the key refers to."""
        parent = self.get_own_times(key.parent)
        if parent.event is None or not len(parent.event.known_days) or not len(time.known_days):
            return False
        if len(lags := self._compute_child_lags(parent, parent.event.days, key)):
            return compute_share(lags < 0) >= 0.5
        return bool(np.median(time.known_days) + 30 < np.median(parent.event.known_days))

    def _find_event_keys(self, own: OwnTimes) -> Iterator[KeyColumns]:
        """Yield the keys by which the rows of `own` could be parts of events."""
        children = {key.child for key in own.keys.incoming}
        for key in own.keys.outgoing:
            parent, column = self.get_own_times(key.parent), own.table[key.child_columns[0]]
            is_mention = has_meaning(column.name, "mention") or (bool(children) and column.null_count > 0)
            is_subject = not key.is_composite and is_subject_key(parent.table[key.parent_columns[0]])
            is_validity = parent.event is not None and has_meaning(parent.event.name, "validity")
            if not (is_mention or is_subject or is_validity or key.parent in children):
                yield key

    def _find_depth(self, table: Iri, max_depth: int) -> int | None:
        """Return the fewest keys from `table` to an event time, or None if it is more than `max_depth`."""
        own = self.get_own_times(table)
        if max_depth and self._may_inherit(own):
            depths = [self._get_depth(key.parent, max_depth - 1) for key in self._find_event_keys(own)]
            if known_depths := [depth for depth in depths if depth is not None]:
                return 1 + min(known_depths)
        # An unresolved parent counts, so that its children fail as it does.
        return 0 if own.selection.is_event and own.selection.candidates else None

    def _find_parent_keys(self, table: Iri) -> tuple[KeyColumns, ...]:
        own, depth = self.get_own_times(table), self._get_depth(table, _MAX_PARENT_DEPTH)
        if not depth:
            return ()
        # A parent that inherits its time as well must not lead back here, which the order of depth and IRI ensures.
        keys = [
            key
            for key in self._find_event_keys(own)
            if (parent_depth := self._get_depth(key.parent, _MAX_PARENT_DEPTH)) is not None
            if (parent_depth, key.parent) < (depth, table)
        ]
        parents = {key.parent for key in keys}

        def get_rank(key: KeyColumns) -> tuple:
            parent = self.get_own_times(key.parent)
            later_count = len(parents & {each.parent for each in parent.keys.outgoing})  # It follows its own parents.
            days = parent.event.known_days if parent.event else ()
            null_count = max(own.table[name].null_count for name in key.child_columns)
            return null_count, -later_count, -np.median(days) if len(days) else 0, key

        return tuple(sorted(keys, key=get_rank))

    def _compute_child_lags(self, own: OwnTimes, days: np.ndarray, key: KeyColumns) -> np.ndarray:
        """Return the time from `days` to the end of each event in the child of `key`, where both rows are sampled."""
        child = self.get_own_times(key.child)
        if child.event is None:
            return np.empty(0)
        days_by_key = pd.Series(days, own.rows.combine_hashes(key.parent_columns)).groupby(level=0).min()
        starts = days_by_key.reindex(child.rows.combine_hashes(key.child_columns)).to_numpy()
        lags = child.event.days + child.event.period_days - starts
        return lags[np.isfinite(lags)]

    def _precedes_children(self, own: OwnTimes) -> bool:
        """Return whether the start of each object is before its events. Otherwise it dates something else."""
        assert own.start is not None
        for key in own.keys.incoming:
            lags, child = self._compute_child_lags(own, own.start.days, key), self.get_own_times(key.child).event
            if len(lags) < 10 and not own.rows.is_complete and child and len(own.start.known_days):
                lags = child.known_days + child.period_days - own.start.known_days.min()
            if compute_share(lags < -1) > 0.2:
                return False
        return True

    def _find_summaries(self, own: OwnTimes, times: TableTimes, event_keys: Sequence[KeyColumns]) -> dict[str, str]:
        row_times = [each for each in own.candidates if each.time.columns in _get_row_time_columns(times)]
        excluded = own.keys.key_names | {
            *each.time.columns
            for each in own.candidates
            if each in row_times
            or any(map(each.repeats, row_times))
            or is_load_time(each)
            or len(each.time.columns) > 1
        }
        summaries: dict[str, str] = {}
        for key in event_keys:
            child = self.get_own_times(key.child)
            summaries |= find_child_summaries(
                own.rows, child.rows, key, excluded, child.keys.key_names, self._read_statistics
            )
            for detail_key in (each for each in child.keys.incoming if each.child not in (key.child, key.parent)):
                summaries |= find_detail_summaries(
                    own.rows,
                    child.rows,
                    self.get_own_times(detail_key.child).rows,
                    (key, detail_key),
                    {*excluded, *summaries},
                    self._read_statistics,
                )
        if times.event_time:
            for column in (each for each in own.selector.group_columns if each.can_be_foreign_key):
                summaries |= find_own_summaries(
                    own.rows, column, times.event_time, excluded, own.keys.key_names, self._read_statistics
                )
        for name, value_time in times.value_times.items():
            if name not in summaries and (date := value_time.time.columns[0]) in summaries:
                summaries[name] = f"it is tied to {date!r}, and {summaries[date]}"
        return summaries

    def _find_unverified_columns(
        self, own: OwnTimes, times: TableTimes, event_keys: Sequence[KeyColumns]
    ) -> tuple[str, ...]:
        children = [self.get_own_times(key.child).rows for key in event_keys]
        names = set(find_possible_summaries(own.rows, children, own.keys.repeated_entities))
        if times.end_time:  # A trip's fare is known only at its end.
            names |= {each.name for each in own.table.columns.values() if not each.is_text and not each.is_date}
        return tuple(sorted(names - {*own.keys.key_names, *times.value_times, *times.row_time_columns}))

    def _has_later_events(self, own: OwnTimes, key: KeyColumns) -> bool:
        """Return whether the rows of the child of `key` have times of their own, rather than that of their parent."""
        if own.event is not None and set(own.event.time.columns) <= set(key.parent_columns):
            return False
        if self._get_depth(key.child, _MAX_PARENT_DEPTH) != 0:
            return any(each.parent != key.parent for each in self._find_parent_keys(key.child))
        if own.event is None or (child := self.get_own_times(key.child).event) is None:
            return True
        lags = self._compute_child_lags(own, own.event.days, key) - child.period_days
        return not len(lags) or bool((lags > max(own.event.period_days - 1e-9, 0)).any())


def _get_row_time_columns(times: TableTimes) -> list[tuple[str, ...]]:
    row_times = (times.event_time, times.recorded_at, times.valid_to, times.end_time, times.start_time)
    return [time.columns for time in row_times if time]
