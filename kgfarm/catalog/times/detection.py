"""Finds the times among a table's or a frame's columns, and combines those that span several columns."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from kgfarm.catalog.keys.name_matching import NameTokens
from kgfarm.catalog.keys.profiles import CatalogColumn
from kgfarm.catalog.times.formats import ColumnValues, DetectedTime, detect_time, make_unreadable_time
from kgfarm.catalog.times.model import Period, TimeColumn
from kgfarm.catalog.times.names import get_part, get_subject, has_instant_name, has_meaning
from kglids_ingest.tables.types.time_hints import TimeHint

_RANGES = {"quarter": (1, 4), "month": (1, 12), "week": (0, 53), "day": (1, 31), "hour": (0, 24), "minute": (0, 59)}

type _PartFinder = Callable[[str], ColumnValues | None]
"""Returns the column with a part of the time: a key of `_RANGES`, or "clock"."""


def is_time_column(column: CatalogColumn) -> bool:
    """Return whether the profile alone shows that `column` contains dates, or Unix times under the name of a time."""
    if not column.distinct_count or not column.is_integer:
        return column.is_date and column.distinct_count > 0
    has_epoch_range = any(column.min >= 3e8 * unit and column.max <= 4e9 * unit for unit in (1, 1e3, 1e6, 1e9))
    return has_epoch_range and has_instant_name(column.name)


def detect_times(columns: Sequence[ColumnValues], table_title: NameTokens = ()) -> list[DetectedTime]:
    """Return the times in `columns`. A part such as `month` joins the year or the date that has the same subject."""
    detected = {column.name: found for column in columns if (found := detect_time(column, table_title))}
    parts = [column for column in columns if column.name not in detected]

    def make_part_finder(base: ColumnValues) -> _PartFinder:
        period, subject = detected[base.name].time.period, get_subject(base.name)
        is_only = [each.time.period for each in detected.values() if not each.is_tentative].count(period) == 1
        # A row would never be seen if one of its parts were null.
        complete_parts = [part for part in parts if part.null_share <= base.null_share + 0.02]

        def find_part(part: str) -> ColumnValues | None:
            matches = [column for column in complete_parts if _has_part_name(column, part) and _is_part(column, part)]
            named = [column for column in matches if get_subject(column.name) == subject]
            return next(iter(named or [each for each in matches if is_only and not get_subject(each.name)]), None)

        return find_part

    return [
        replace(found, time=_add_parts(found.time, make_part_finder(column)))
        for column in columns
        if (found := detected.get(column.name))
    ]


def combine_columns(columns: Sequence[ColumnValues], table_title: NameTokens = ()) -> DetectedTime:
    """Return the one time that all `columns` form. Parts whose names say nothing must go from the month downward."""
    detected = ((column, detect_time(column, table_title, is_explicit=True)) for column in columns)
    base, found = max(detected, key=lambda pair: (pair[1] is not None, pair[0].values.dtype.kind == "M"))
    if found is None:
        return make_unreadable_time(columns[0].name)
    unused = [column for column in columns if column is not base]

    def take_part(part: str) -> ColumnValues | None:
        matches = [column for column in unused if _is_part(column, part)]
        named = [column for column in matches if get_part(column.name) == part]
        unnamed = [column for column in matches if get_part(column.name) is None or part == "clock"]
        if column := next(iter(named or ([] if part in ("quarter", "week") else unnamed)), None):
            unused[:] = [other for other in unused if other is not column]
        return column

    time = _add_parts(found.time, take_part)
    return make_unreadable_time(unused[0].name) if unused else replace(found, time=time)


def _add_parts(time: TimeColumn, find_part: _PartFinder) -> TimeColumn:
    def extend(column: ColumnValues, time_format: str, period: Period | None) -> TimeColumn:
        return replace(time, columns=(*time.columns, column.name), format=time_format, period=period)

    if time.format == "%Y":
        if month := find_part("month"):
            time = extend(month, "month_name" if month.hint else "%Y %m", Period.MONTH)
            if day := find_part("day"):
                time = extend(day, time.format.replace("%m", "%m %d"), Period.DAY)
        elif week := find_part("week"):
            time = extend(week, "week", Period.WEEK)
        elif quarter := find_part("quarter"):
            time = extend(quarter, "quarter", Period.QUARTER)
    if time.period != Period.DAY:
        return time
    if clock := find_part("clock"):
        clock_format = "clock" if clock.hint else "hhmm" if max(map(float, clock.values[:256])) <= 2400 else "hhmmss"
        return extend(clock, f"{time.format}+{clock_format}", None)
    if hour := find_part("hour"):
        time = extend(hour, f"{time.format}+hour", Period.HOUR)
        if minute := find_part("minute"):
            time = extend(minute, f"{time.format}_minute", None)
    return time


def _has_part_name(column: ColumnValues, part: str) -> bool:
    if part != "clock":
        return get_part(column.name) == part
    if column.hint == TimeHint.CLOCK:
        return not has_meaning(column.name, "duration")
    return has_instant_name(column.name)


def _is_part(column: ColumnValues, part: str) -> bool:
    values = column.values
    if not len(values) or values.dtype.kind == "M":
        return False
    if values.dtype.kind != "f":
        if part == "quarter":
            return {text.upper() for text in values[:256]} <= {"Q1", "Q2", "Q3", "Q4"}
        if column.hint or not all(text.isdecimal() for text in values[:256]):
            return (part, column.hint) in (("clock", TimeHint.CLOCK), ("month", TimeHint.MONTH_NAME))
        values = values[:256].astype(float)  # Zero-padded numbers, which the reader keeps as text.
    if not np.isfinite(values).all() or (values % 1).any():
        return False
    if part == "clock":
        is_clock = (values >= 0) & (values <= 240_000) & (values % 100 < 60)
        return bool(is_clock.all() and np.median(values) > 59)
    low, high = _RANGES[part]
    return bool(((values >= low) & (values <= high)).all())
