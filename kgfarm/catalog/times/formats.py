"""Detects the format and the period of the time in one column."""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from kgfarm.catalog.keys.name_matching import NameTokens, is_key_name
from kgfarm.catalog.times.decoding import MICROSECONDS_PER_EPOCH_UNIT, decode_start_times
from kgfarm.catalog.times.model import Period, TimeColumn
from kgfarm.catalog.times.names import get_part, has_instant_name, has_meaning, has_time_name, split_name
from kglids_ingest.tables.types.time_hints import TimeHint, classify_text, is_full_year

AMBIGUOUS_ORDER = "either the day or the month could come first"
UNKNOWN_FORMAT = "the cells are in no known format of dates"
_MIN_READABLE_SHARE = 0.8
_MAX_EXAMPLES = 200
_SENTINELS = (99, 999, 9999, 999999, 99999999, 99991231)
_PERIOD_WORDS = {"monthly": "month", "quarterly": "quarter", "yearly": "year", "annual": "year", "weekly": "week"}
_CALENDAR_FORMATS = {
    6: ("%Y%m", Period.MONTH),
    8: ("%Y%m%d", Period.DAY),
    10: ("%Y%m%d%H", Period.HOUR),
    12: ("%Y%m%d%H%M", None),
    14: ("%Y%m%d%H%M%S", None),
}
"""By the number of digits."""
_OTHER_PATTERNS = (
    "%m/%Y",
    "%Y_%m_%d",
    "%Y:%m:%d %H:%M:%S",  # Exif.
    "%Y-%m-%d-%H.%M.%S",  # Db2.
    "%Y-%m-%d-%H.%M.%S.%f",
    "%d-%b-%y %I.%M.%S %p",  # Oracle.
    "%d-%b-%y %I.%M.%S.%f %p",
    "%d-%b-%Y %H.%M.%S.%f",
    "%d/%b/%Y:%H:%M:%S",  # Web server logs.
    "%d/%b/%Y:%H:%M:%S %z",
    "%a %b %d %H:%M:%S %Y",  # C's ctime.
    "%a %b %d %H:%M:%S %z %Y",
)
_TEXT_FORMATS = {
    TimeHint.QUARTER: ("quarter", Period.QUARTER),
    TimeHint.WEEK: ("week", Period.WEEK),
    TimeHint.MONTH: ("%YM%m", Period.MONTH),
    TimeHint.YEAR: ("year", Period.YEAR),
    TimeHint.SEASON: ("season", Period.YEAR),
}


class ColumnValues(NamedTuple):
    name: str
    values: np.ndarray
    """Non-null datetimes or floats, of which a sample is enough, or all non-null texts."""
    hint: str | None = None
    null_share: float = 0.0


@dataclass(frozen=True)
class DetectedTime:
    time: TimeColumn
    problem: str | None = None
    """Why the time cannot be read."""
    is_tentative: bool = False
    """Whether the cells could as well be a measure or an id."""


def detect_time(column: ColumnValues, table_title: NameTokens = (), is_explicit: bool = False) -> DetectedTime | None:
    """Return the time that `column` contains on its own. If `is_explicit`, its name is disregarded."""
    if column.values.dtype.kind == "M":
        return _detect_date(column, table_title)
    if column.values.dtype.kind == "f":
        return _detect_number(column.name, column.values, is_explicit)
    return _detect_text(column, is_explicit)


def is_month_start(dates: np.ndarray) -> bool:
    return bool((dates == dates.astype("M8[M]")).all())


def _detect_date(column: ColumnValues, table_title: NameTokens) -> DetectedTime:
    time, dates = TimeColumn((column.name,), has_short_year=column.hint == TimeHint.SHORT_YEAR), column.values
    dates = dates[dates.astype("M8[D]") < np.datetime64("2900")]
    if column.hint == TimeHint.SEASON:
        return DetectedTime(TimeColumn(time.columns, *_TEXT_FORMATS[TimeHint.SEASON]))
    if column.hint == TimeHint.DAY:  # Local midnights, in UTC.
        dates = (dates + np.timedelta64(12, "h")).astype("M8[D]")
    elif column.hint and column.hint in Period:
        return DetectedTime(replace(time, period=Period(column.hint)))
    if (dates == dates.astype("M8[D]")).all():
        time = replace(time, period=_find_named_period(column.name, dates, table_title) or Period.DAY)
    if column.hint != TimeHint.AMBIGUOUS:
        return DetectedTime(time)
    # In the other order, these would be only the first days of each January.
    years, months = map(set, np.divmod(dates.astype("M8[M]").astype(int), 12))
    is_monthly = is_month_start(dates) and (
        time.period != Period.DAY or len(years) > 1 or is_full_year({month + 1 for month in months})
    )
    return DetectedTime(time) if is_monthly else DetectedTime(replace(time, format="later_order"), AMBIGUOUS_ORDER)


def _find_named_period(name: str, dates: np.ndarray, table_title: NameTokens) -> Period | None:
    """Return the period that the column's or the table's name states, if `dates` are the starts of such periods."""
    tokens = (*split_name(name), *table_title)
    parts = {_PERIOD_WORDS.get(token) or get_part(token) or token for token in tokens}
    if not len(dates) or has_meaning(tokens, "snapshot"):
        return None
    if is_month_start(dates):
        months = np.unique(dates.astype("M8[M]").astype(int))
        for period, month_count in ((Period.MONTH, 1), (Period.QUARTER, 3), (Period.YEAR, 12)):
            if period in parts and not (months % month_count).any():
                return period
        if "period" in parts:
            step = np.gcd.reduce(np.append(months, 12)) if len(months) > 1 else 1
            return {12: Period.YEAR, 3: Period.QUARTER}.get(int(step), Period.MONTH)
    is_weekly = len(np.unique(dates.astype("M8[D]").astype(int) % 7)) == 1
    return Period.WEEK if is_weekly and "week" in parts else None


def _detect_number(name: str, numbers: np.ndarray, is_explicit: bool) -> DetectedTime | None:
    numbers = numbers[(numbers > 0) & np.isfinite(numbers)]
    if not len(numbers) or (numbers.min() < 1000 and numbers.max() < 1e8 and get_part(name) != "year"):
        return None
    numbers = numbers[~np.isin(numbers, _SENTINELS)]
    is_named = is_explicit or has_time_name(name)
    if not len(numbers) or not (is_named or _may_be_unnamed_time(name)):
        return None
    if found := _find_calendar_format(name, numbers, is_explicit):
        time = TimeColumn((name,), *found)
        if time.period == Period.YEAR:
            is_named = is_explicit or get_part(name) == "year" or (is_named and np.ptp(numbers) < 150)
        distinct_count = len(np.unique(numbers))
        is_certain = is_named or (time.period != Period.YEAR and distinct_count >= 12 and np.ptp(numbers) > 99)
        return DetectedTime(time, is_tentative=not is_certain)
    low, high = (1e8, 1e11) if is_explicit else (3e8, 4.2e9) if is_named else (9.4e8, 2.05e9)
    for unit, microseconds in MICROSECONDS_PER_EPOCH_UNIT.items():
        seconds = numbers * (microseconds / 1e6)
        if ((seconds >= low) & (seconds < high)).mean() >= (0.95 if is_named else 1):
            return DetectedTime(TimeColumn((name,), unit), is_tentative=not (is_named or name.lower().endswith("ed")))
    is_date_name = not {"date", "datum", "fecha", "datetime"}.isdisjoint(split_name(name)) and has_instant_name(name)
    # Days since 1970 stay below 30,000, and would be read as dates of the 1950s.
    is_serial = numbers.min() > 20_000 and 30_000 < numbers.max() < 60_000
    if is_serial and (is_explicit or (is_date_name and not is_key_name(name)) or split_name(name) == ("day",)):
        return DetectedTime(TimeColumn((name,), "serial", None if (numbers % 1).any() else Period.DAY))
    return None


def _may_be_unnamed_time(name: str) -> bool:
    return not is_key_name(name) and not has_meaning(name, "measure")


def _find_calendar_format(name: str, numbers: np.ndarray, is_explicit: bool) -> tuple[str, Period | None] | None:
    """Return the format of integers such as 2020, 202003 and 20200315."""
    if (numbers % 1).any():
        return None
    part, digit_count = get_part(name), len(str(int(np.median(numbers))))
    years, rest = np.divmod(numbers, 10.0 ** (digit_count - 4))
    min_year, max_year = (1000, 2200) if is_explicit or part == "year" else (1900, 2050)
    is_valid = (years >= min_year) & (years <= max_year)
    if digit_count == 4:
        return ("%Y", Period.YEAR) if is_valid.mean() >= (0.9 if part == "year" else 1) else None
    if digit_count == 5 and "quarter" in map(get_part, split_name(name)):
        return ("quarter", Period.QUARTER) if (is_valid & (rest >= 1) & (rest <= 4)).all() else None
    if digit_count == 6 and "week" in map(get_part, split_name(name)):
        return ("week", Period.WEEK) if (is_valid & (rest <= 53)).all() else None
    if digit_count not in _CALENDAR_FORMATS:
        return None
    for index, (low, high) in enumerate([(1, 12), (1, 31), (0, 23), (0, 59), (0, 59)][: digit_count // 2 - 2]):
        field = rest // 10.0 ** (digit_count - 6 - 2 * index) % 100
        is_valid &= (field >= low) & (field <= high)
    return _CALENDAR_FORMATS[digit_count] if is_valid.mean() >= 0.9 else None


def _detect_text(column: ColumnValues, is_explicit: bool) -> DetectedTime | None:
    name, texts = column.name, column.values
    examples = texts[:: max(len(texts) // _MAX_EXAMPLES, 1)]
    is_named = is_explicit or has_time_name(name)
    if not len(texts) or column.hint in (TimeHint.CLOCK, TimeHint.MONTH_NAME):
        return None
    numbers = pd.to_numeric(pd.Series(examples), errors="coerce").dropna().to_numpy(float)
    if len(numbers) > len(examples) / 2:
        return _detect_number(name, numbers, is_explicit) if is_named else None
    if (
        column.hint in _TEXT_FORMATS
        and sum(classify_text(text) == column.hint for text in examples) > len(examples) / 2
    ):
        return DetectedTime(TimeColumn((name,), *_TEXT_FORMATS[TimeHint(column.hint)]))
    if column.hint == TimeHint.DATE:
        return _detect_text_dates(name, texts, examples, is_explicit)
    has_digits = sum(bool(re.search(r"\d", text)) for text in examples) > len(examples) / 2
    return make_unreadable_time(name) if has_digits and is_date_name(name) else None


def is_date_name(name: str) -> bool:
    """Return whether a column with this `name` must be a time, unlike `lead_time` or `date_format`."""
    tokens = split_name(name)
    is_last = bool(tokens) and has_instant_name("_".join(tokens[-2:])) and not has_instant_name("_".join(tokens[:-1]))
    return (is_last and not {"time", "zeit", "on", "ds", "ts", "dt"} & {tokens[-1]}) or tokens[:2] == ("date", "of")


def make_unreadable_time(name: str, is_tentative: bool = False) -> DetectedTime:
    return DetectedTime(TimeColumn((name,), "iso"), UNKNOWN_FORMAT, is_tentative)


def _detect_text_dates(name: str, texts: np.ndarray, examples: np.ndarray, is_explicit: bool) -> DetectedTime | None:
    """Return the format that reads the most `texts`, which are dates with some invalid cells."""
    dates = [text for text in examples if classify_text(text) in (TimeHint.DATE, TimeHint.SEASON)]
    if len(set(dates)) <= len(set(examples)) / 2 and not (is_explicit or has_time_name(name)):
        return None
    codes, distinct = pd.factorize(texts)
    frame, counts = pd.DataFrame({name: distinct}), np.bincount(codes)
    formats = dict.fromkeys(*_suggest_formats(text) for text in dates[:: max(len(dates) // 8, 1)])
    if is_explicit or get_part(name) == "month":  # Otherwise Jan-20 may be a day.
        formats["%b-%y"] = None
    decoded = {each: decode_start_times(TimeColumn((name,), each), frame) for each in formats}
    readable_counts = {each: int(counts[times.notna()].sum()) for each, times in decoded.items()}
    best_count = max(readable_counts.values(), default=0)
    # Cells such as `unknown` are no dates in any format, but those of a second format would be lost.
    if best_count <= _MIN_READABLE_SHARE * len(texts) * len(dates) / len(examples) or not best_count:
        return make_unreadable_time(name)
    best, *tied = [each for each in formats if readable_counts[each] == best_count]
    times = decoded[best].dropna()
    period = Period.MONTH if "%" in best and "%d" not in best else Period.DAY if times.is_normalized else None
    is_ambiguous = any(not decoded[each].equals(decoded[best]) for each in tied)
    return DetectedTime(TimeColumn((name,), best, period, "%y" in best), AMBIGUOUS_ORDER if is_ambiguous else None)


def _suggest_formats(text: str) -> Iterator[str]:
    if re.fullmatch(r"\d{4}[-/]\d\d?[-/]\d\d?([T ].*)?", text):
        yield "iso_offset" if re.search(r":\d\d(\.\d+)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)$", text) else "iso"
        return
    shortened, has_nanoseconds = re.subn(r"(\.\d{6})\d{3}", r"\1", text)  # Only DuckDB parses nine digits.
    for pattern in _OTHER_PATTERNS:
        with suppress(ValueError):
            datetime.strptime(shortened, pattern)
            yield pattern.replace("%f", "%n") if has_nanoseconds else pattern
            return
    # pandas guesses no pattern with a two-digit year.
    expanded, has_short_year = re.subn(r"^(\d\d?[-/.]\w{1,3}[-/.])(\d\d)\b", r"\g<1>20\2", text)
    for day_first in (True,) if "." in text[:3] else (False, True):
        with warnings.catch_warnings(action="ignore"):
            if (guess := guess_datetime_format(expanded, dayfirst=day_first)) and "%Y" in guess:
                yield guess.replace("%Y", "%y") if has_short_year else guess
