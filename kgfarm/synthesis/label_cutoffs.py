"""Chooses the cutoffs of labels, such that no label's window passes the end of the data."""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta, tzinfo
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from kgfarm.catalog.times.decoding import decode_start_times, is_epoch
from kgfarm.catalog.times.frames import read_frame_time
from kgfarm.catalog.times.model import Period, TimeColumn
from kgfarm.features.sources import TableSource
from kgfarm.utils.durations import format_duration, parse_duration
from kglids_ingest.errors import InputError

_DAY, _MONTH = timedelta(days=1), timedelta(days=365.2425 / 12)
_MONTH_COUNTS = {Period.MONTH: 1, Period.QUARTER: 3, Period.YEAR: 12}
_FIXED_LENGTHS = {Period.HOUR: timedelta(hours=1), Period.DAY: _DAY, Period.WEEK: 7 * _DAY}
_MAX_YEAR = 2200
_TARGET_ROW_COUNT, _MIN_CUTOFF_COUNT, _MAX_CUTOFF_COUNT = 200_000, 8, 100
_WARM_UP_FRACTION = 0.1


@dataclass(frozen=True)
class EventRange:
    """The starts of the first and the last event of a table. They are naive, and in UTC if `zone` is set."""

    table: str
    time: TimeColumn
    first: pd.Timestamp
    last: pd.Timestamp
    zone: tzinfo | None

    @classmethod
    def from_source(cls, table: str, source: TableSource, time: TimeColumn) -> EventRange:
        parts, zone = [pd.Series([], dtype="M8[us]")], None
        for batch in source.read_batches(source.read_schema()):
            starts = decode_start_times(time, batch.select(time.columns).to_pandas())
            zone = starts.tz
            parts.append(_get_daily_maximums(pd.Series(starts if zone is None else starts.tz_convert(None))))
        times = _get_daily_maximums(pd.concat(parts, ignore_index=True))
        if (times := times[times.dt.year <= _MAX_YEAR]).empty:
            raise InputError(f"Column {time.label!r} of {table!r} contains no time. Pass another table.")
        return cls(table, time, *_trim_outliers(pd.DatetimeIndex(times)), zone)

    @property
    def month_count(self) -> int:
        """The length of the events' period, if it is a calendar period. Otherwise 0."""
        return _MONTH_COUNTS.get(self.time.period, 0)  # type: ignore[arg-type]

    @property
    def end(self) -> pd.Timestamp:
        if self.month_count:
            return self.last + pd.DateOffset(months=self.month_count)
        return self.last + _FIXED_LENGTHS.get(self.time.period, timedelta(0))  # type: ignore[arg-type]


def _get_daily_maximums(times: pd.Series) -> pd.Series:
    times = times.dropna().dt.as_unit("us")
    return times.groupby(times.dt.normalize()).max()


def _trim_outliers(times: pd.DatetimeIndex) -> tuple[pd.Timestamp, pd.Timestamp]:
    """Return the first and last of the sorted `times`, without the few that an unusual gap separates from the rest."""
    tail_size, gaps = min(max(3, len(times) // 100), len(times) // 4), np.diff(times.to_numpy())
    max_gap = 5 * gaps[tail_size : len(gaps) - tail_size].max(initial=np.timedelta64(6, "D"))
    breaks = np.flatnonzero(gaps > max_gap)
    first = breaks[breaks < tail_size].max(initial=-1) + 1
    return times[first], times[breaks[breaks >= tail_size].min(initial=len(gaps))]


@dataclass(frozen=True)
class LabelWindows:
    """The windows of length `horizon`. For events that are months, quarters or years, it is rounded to whole ones."""

    events: EventRange
    horizon: timedelta

    def __post_init__(self) -> None:
        if self.events.month_count and not self._count_months(self.horizon):
            raise InputError(
                f"horizon must be at least one {self.events.time.period}, which each row of {self.events.table!r} "
                f"covers, got {format_duration(self.horizon)!r}."
            )

    @property
    def length(self) -> timedelta:
        """A duration that contains the start of each period in a window, however long its months are."""
        return (self._count_months(self.horizon) - 0.5) * _MONTH if self.events.month_count else self.horizon

    def get_starts(self, cutoffs: pd.DatetimeIndex) -> pd.DatetimeIndex:
        if not self.events.month_count:
            return cutoffs
        periods = (cutoffs.tz_localize(None) - timedelta(microseconds=1)).to_period(
            str(self.events.time.period)[0].upper()
        )
        return (periods + 1).to_timestamp().tz_localize(cutoffs.tz)

    def choose_cutoffs(self, cutoffs: object, key_count: int, warm_up: timedelta) -> pd.DatetimeIndex:
        """Return the sorted cutoffs for the argument `cutoffs`, with a time zone if the events have one."""
        count = int(np.clip(_TARGET_ROW_COUNT // max(key_count, 1), _MIN_CUTOFF_COUNT, _MAX_CUTOFF_COUNT))
        if cutoffs is None:
            spacing = self.horizon if self.horizon < _DAY else pd.Timedelta(self.horizon).ceil("D")
            times = self._make_grid(spacing, warm_up, count)
        elif isinstance(cutoffs, Integral):
            if isinstance(cutoffs, bool) or int(cutoffs) < 1:
                raise InputError(f"cutoffs must be a positive count, a duration or times, got {cutoffs!r}.")
            times = self._make_grid(self.horizon, None, int(cutoffs))
            if 0 < len(times) < int(cutoffs):
                warnings.warn(f"cutoffs is {cutoffs}, but the data is long enough for only {len(times)}.", stacklevel=5)
        elif (spacing := _parse_spacing(cutoffs)) is not None:
            times = self._make_grid(spacing, warm_up, None)
        else:
            times = self._drop_incomplete(self._read_times(cutoffs))
        if times.empty:
            raise InputError(
                f"No cutoff has a complete window of {format_duration(self.horizon)} in {self.events.table!r}, whose "
                f"events run from {self.events.first} to {self.events.end}. Pass a shorter horizon or other cutoffs."
            )
        return times.as_unit("us") if self.events.zone is None else times.tz_localize("UTC").as_unit("us")

    def _count_months(self, duration: timedelta) -> int:
        return round(duration / (self.events.month_count * _MONTH)) * self.events.month_count

    def _to_offset(self, duration: timedelta) -> Any:
        month_count = self.events.month_count
        return pd.DateOffset(months=max(self._count_months(duration), month_count)) if month_count else duration

    def _make_grid(self, spacing: timedelta, warm_up: timedelta | None, max_count: int | None) -> pd.DatetimeIndex:
        """Return the latest cutoffs. The last day of the data is left out, because it may be incomplete."""
        events, step = self.events, self._to_offset(spacing)
        end = events.last if events.time.period == Period.DAY else events.end
        last = end.normalize() - self._to_offset(self.horizon)
        last = last if spacing < _DAY else last.normalize()
        first = events.first.normalize()
        start = first if warm_up is None else first + max(warm_up, _WARM_UP_FRACTION * (events.end - first))
        times = [last] if last > first else []
        while times and len(times) != max_count and (previous := times[-1] - step) > first and previous >= start:
            times.append(previous)
        return pd.DatetimeIndex(times[::-1])

    def _read_times(self, cutoffs: Any) -> pd.DatetimeIndex:
        values = list(cutoffs) if isinstance(cutoffs, Iterable) and not isinstance(cutoffs, str) else [cutoffs]
        try:
            if all(isinstance(value, Integral) for value in values) and self.events.time.period == Period.YEAR:
                times = read_frame_time(pd.DataFrame({"year": values}), ["year"])[1]
            else:
                times = read_frame_time(pd.DataFrame({"cutoff": values}), ["cutoff"])[1]
        except InputError as error:
            raise InputError(f"cutoffs must be times, a count or a duration, got {cutoffs!r}. {error}") from error
        if times.hasnans or times.empty:
            raise InputError(f"cutoffs must contain at least one time and no null, got {cutoffs!r}.")
        if times.tz is not None and self.events.zone is None and not is_epoch(self.events.time):
            raise InputError(f"cutoffs have a time zone, but the times of {self.events.table!r} do not. Remove it.")
        if times.tz is None and self.events.zone is not None:
            times = times.tz_localize(self.events.zone, np.ones(len(times), bool), "shift_backward")
        return (times if times.tz is None else times.tz_convert(None)).unique().sort_values()

    def _drop_incomplete(self, times: pd.DatetimeIndex) -> pd.DatetimeIndex:
        is_complete = self.get_starts(times) + self.length <= self.events.end
        if is_complete.any() and not is_complete.all():
            warnings.warn(
                f"{(~is_complete).sum()} of cutoffs, from {times[~is_complete][0]} on, were dropped, because their "
                f"windows pass the end of {self.events.table!r} at {self.events.end}.",
                stacklevel=6,
            )
        return times[is_complete]


def _parse_spacing(cutoffs: object) -> timedelta | None:
    if isinstance(cutoffs, str) and cutoffs.strip().isdecimal():  # A year or a compact date.
        return None
    with suppress(InputError):
        return parse_duration("cutoffs", cutoffs) or None
    return None
