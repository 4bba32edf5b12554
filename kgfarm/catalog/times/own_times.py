"""Infers the times that a table's own values and keys determine, without those of other tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from kgfarm.catalog.keys.model import Key
from kgfarm.catalog.keys.profiles import CatalogTable
from kgfarm.catalog.times.candidates import Candidate, find_candidates, read_candidate
from kgfarm.catalog.times.event_time import EventTimeSelector, Selection, is_load_time
from kgfarm.catalog.times.formats import AMBIGUOUS_ORDER, UNKNOWN_FORMAT, is_month_start
from kgfarm.catalog.times.intervals import find_end_time, find_recorded_time, find_valid_to, set_end_period
from kgfarm.catalog.times.model import Period, TableTimes, ValueTime
from kgfarm.catalog.times.names import TimeKind, has_meaning, split_name
from kgfarm.catalog.times.rows import Rows
from kgfarm.catalog.times.table_keys import TableKeys
from kgfarm.catalog.times.value_times import find_tied_columns

PROBLEM_HINTS = {
    AMBIGUOUS_ORDER: 'Set `day_first` to true or false under `[tables."FILE"]` in kgfarm.toml and ingest again',
    UNKNOWN_FORMAT: "Correct the cells or set `types` in kgfarm.toml, and ingest again",
}


class OwnTimes:
    def __init__(self, table: CatalogTable, keys: Sequence[Key], hints: Mapping[str, str], correction: Any) -> None:
        """`correction` is None, or a list with the columns of the event time, of `recorded_at` and of `valid_to`."""
        self.table, self.rows = table, Rows(table)
        self.candidates = find_candidates(self.rows, hints) if table.columns else []
        names = [[each] if isinstance(each, str) else each or [] for each in correction or ()]
        self.is_corrected = bool(names) and {*each for each in names} <= table.columns.keys()
        self._corrected = [
            read_candidate(self.rows, hints, each) if each else None for each in names if self.is_corrected
        ]
        corrected = list(filter(None, self._corrected))
        corrected_names = {*each.time.columns for each in corrected}
        self.candidates = corrected + [each for each in self.candidates if each.name not in corrected_names]
        self.keys = TableKeys(table, keys, {*each.time.columns for each in self.candidates if not each.is_tentative})
        self.rows.read_text.cache_clear()  # Entire columns, whereas many of these objects stay in memory.
        self.selector = EventTimeSelector(self.rows, self.keys, self.candidates)

    @cached_property
    def selection(self) -> Selection:
        if self.is_corrected:
            return Selection(list(filter(None, self._corrected[:1])), "was set by a correction", is_event=True)
        return self.selector.select()

    @cached_property
    def event(self) -> Candidate | None:
        candidates, _, is_event = self.selection
        return candidates[0] if is_event and len(candidates) == 1 and not candidates[0].problem else None

    @cached_property
    def start(self) -> Candidate | None:
        """The date on which each row may have been created, if the rows are objects."""
        candidates, _, is_event = self.selection
        if is_event or len(candidates) != 1 or (start := candidates[0]).problem or start.null_share > 0.05:
            return None
        is_constant = len(start.known_days) > 1 and np.ptp(start.known_days) == 0
        return None if is_constant or start.kind in (TimeKind.END, TimeKind.UPDATED) else start

    def describe_unresolved(self, label: str) -> str | None:
        candidates, _, is_event = self.selection
        if not is_event or not candidates or self.event:
            return None
        names = ", ".join(repr(name) for candidate in candidates for name in candidate.time.columns)
        call = f"set_event_time({label!r}, column)"
        if len(candidates) > 1:
            return f"No evidence shows which of the columns {names} is the event time of {label!r}. Call {call}."
        problem = candidates[0].problem or ""
        return (
            f"The event time of {label!r} cannot be read from {names}: {problem}. {PROBLEM_HINTS[problem]}, or call "
            f"{call} with another column, or with None if the table has no event time."
        )

    def build_times(self, event: Candidate | None, start: Candidate | None) -> TableTimes:
        """Return the table's times, given the `event` or the `start` that its keys allow."""
        others = [each for each in self.candidates if each is not event and not each.is_tentative]
        others = [each for each in others if each.problem != UNKNOWN_FORMAT or each.kind == TimeKind.END]
        others = [each for each in others if not (event and each.repeats(event))]
        times = (
            self._build_event_times(event, others) if event else TableTimes(start_time=start.time if start else None)
        )
        others = [each for each in others if each.time != times.recorded_at]
        value_times = {name: ValueTime(each.time) for each in others for name in each.time.columns}
        untied_names = {*value_times, *times.row_time_columns, *self.keys.reference_counts, *self.table.primary_key}
        untied_names |= {self.keys.row_key.name} if self.keys.row_key else set()
        later_dates = [each for each in others if each is not start and not is_load_time(each)]
        value_times |= find_tied_columns(self.rows, event or start, later_dates, untied_names)
        if times.valid_to:
            ends = {name: each for name, each in value_times.items() if each.time.columns == times.valid_to.columns}
            value_times |= {name: replace(each, time=times.valid_to) for name, each in ends.items()}
        is_mutable = any(each.kind == TimeKind.UPDATED and not is_load_time(each) for each in others)
        notes = [
            f"Column {each.name!r}: {each.invalid_count:,} of its cells cannot be read as a time, so "
            + ("those rows are never joined." if each is event else "they are never joined.")
            for each in (event, *others)
            if each and each.invalid_count
        ]
        return replace(
            times,
            value_times=frozendict(value_times),
            is_verified=times.is_verified and not is_mutable,
            evidence=times.evidence + " Rows may have changed since their time." * is_mutable,
            notes=tuple(notes),
        )

    def _build_event_times(self, event: Candidate, others: Sequence[Candidate]) -> TableTimes:
        _, recorded, valid_to = [*self._corrected, None, None, None][:3]
        if not self.is_corrected:
            recorded = find_recorded_time(event, others, self.selector.has_id)
        others, keys = [each for each in others if each is not recorded], self.selector.group_columns
        if len(self._corrected) < 3:
            valid_to = find_valid_to(self.rows, keys, event, others)
        end = None if valid_to else find_end_time(event, others)
        time, evidence = event.time, f"{event.time.label} {self.selection.evidence}."
        is_interval_start = bool(valid_to) and event.kind not in (TimeKind.EVENT, TimeKind.ACTION)
        if time.period == Period.DAY and (is_interval_start or has_meaning(event.name, "validity")):
            time = replace(time, period=None)
        dates = np.unique(event.known_days).astype(np.int64).view("M8[D]")
        may_be_months = time.period == Period.DAY and len(dates) > 1 and is_month_start(dates)
        may_be_months = may_be_months and not has_meaning((*self.table.title, *split_name(event.name)), "snapshot")
        return TableTimes(
            time,
            recorded.time if recorded else None,
            set_end_period(self.rows, keys, event, valid_to) if valid_to else None,
            end.time if end else None,
            is_verified=not may_be_months,
            evidence=evidence + " Each date is the first of a month, and may stand for that month." * may_be_months,
        )
