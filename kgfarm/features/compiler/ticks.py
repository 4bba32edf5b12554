"""Expresses every time as an integer count of ticks since 1970, in which comparisons and durations are exact."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlglot import exp

from kgfarm.catalog.times.decoding import build_start_time, is_epoch, is_zoned
from kgfarm.catalog.times.model import Period, TimeColumn
from kgfarm.features.compiler.bindings import TypedExpression
from kgfarm.utils.sql import build_sql

_MAX_MICROSECONDS = 10**18
_MAX_UTC_OFFSET = timedelta(hours=14)
_PERIOD_LENGTHS = {
    Period.HOUR: "INTERVAL 1 HOUR",
    Period.DAY: "INTERVAL 1 DAY",
    Period.WEEK: "INTERVAL 7 DAY",
    Period.MONTH: "INTERVAL 1 MONTH",
    Period.QUARTER: "INTERVAL 3 MONTH",
    Period.YEAR: "INTERVAL 1 YEAR",
}


@dataclass(frozen=True)
class TimeScale:
    is_cutoff_zoned: bool | None = False
    """None if that is immaterial, because no row has a cutoff."""
    timezone: str | None = None
    """The zone of naive times, as a name or an offset such as +02:00. None if they are compared as they are."""
    has_nanoseconds: bool = False
    """Whether a tick is a nanosecond, which needs slower 128-bit integers, or a microsecond."""

    @property
    def null_cutoff(self) -> int:
        """Stands for a null cutoff. It precedes every time."""
        return -self.to_ticks(timedelta.max)

    def to_ticks(self, duration: timedelta) -> int:
        return min(duration // timedelta(microseconds=1), _MAX_MICROSECONDS) * (1000 if self.has_nanoseconds else 1)

    def add_duration(self, ticks: exp.Expr, duration: timedelta) -> exp.Expr:
        return build_sql("$ticks + $duration", ticks=ticks, duration=self.to_ticks(duration)) if duration else ticks

    def build_days(self, ticks: exp.Expr) -> exp.Expr:
        return build_sql("CAST($ticks AS DOUBLE) / $day", ticks=ticks, day=self.to_ticks(timedelta(days=1)))

    def build_cutoff(self, cutoff: TypedExpression) -> exp.Expr:
        ticks = self._build_ticks(cutoff[0], has_nanoseconds=cutoff[1].unit == "ns")
        return build_sql("COALESCE($ticks, $null_cutoff)", ticks=ticks, null_cutoff=self.null_cutoff)

    def build_end(self, time: TimeColumn, cells: Sequence[TypedExpression]) -> exp.Expr:
        """Return the tick at which `time` has passed."""
        return self._build_time(time, cells, time.period)

    def build_event_time(self, time: TimeColumn, cells: Sequence[TypedExpression]) -> exp.Expr:
        """Return the tick from which the age of a row counts. For a period of several days, that is its last day."""
        if time.period in (None, Period.HOUR, Period.DAY):
            return self._build_time(time, cells, None)
        return self.add_duration(self.build_end(time, cells), timedelta(days=-1))

    def get_zone_margin(self, time: TimeColumn, cells: Sequence[TypedExpression]) -> timedelta:
        """Return by how much `time` may be later than it seems, if only one of it and the cutoff has a time zone."""
        is_mixed = is_zoned(time, [cell[1] for cell in cells]) != self.is_cutoff_zoned and not is_epoch(time)
        return _MAX_UTC_OFFSET if is_mixed and self.timezone is None else timedelta(0)

    def _build_time(self, time: TimeColumn, cells: Sequence[TypedExpression], period: Period | None) -> exp.Expr:
        values, types = zip(*cells, strict=True)
        timestamp = build_start_time(time, values, types)
        if period:
            timestamp = build_sql("$start + $length", start=timestamp, length=build_sql(_PERIOD_LENGTHS[period]))
        if self.timezone and not (is_epoch(time) or is_zoned(time, types)):
            # AT TIME ZONE reads an hour that occurs twice as the later one, so that no row is seen early.
            has_offset = re.fullmatch(r"[+-]\d\d:\d\d", self.timezone)
            template = "$time - CAST($zone AS INTERVAL)" if has_offset else "TIMEZONE('UTC', TIMEZONE($zone, $time))"
            timestamp = build_sql(template, time=timestamp, zone=self.timezone.removeprefix("+"))
        return self._build_ticks(timestamp, time.format == "epoch_ns" or getattr(types[0], "unit", None) == "ns")

    def _build_ticks(self, timestamp: exp.Expr, has_nanoseconds: bool) -> exp.Expr:
        if not self.has_nanoseconds:
            return build_sql("EPOCH_US($time)", time=timestamp)
        if has_nanoseconds:
            return build_sql("CAST(EPOCH_NS($time) AS HUGEINT)", time=timestamp)
        return build_sql("CAST(EPOCH_US($time) AS HUGEINT) * 1000", time=timestamp)
