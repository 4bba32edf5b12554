"""Recognizes what a column's cells say about time, beyond its type. A hint contains no cell value."""

import re
from collections import Counter
from collections.abc import Sequence, Set
from enum import StrEnum

import pyarrow as pa
import pyarrow.compute as pc

from kglids_ingest.tables.types import dates


class TimeHint(StrEnum):
    # Dates that stand for a period of this length. A quarter, a week or a year may also be text, such as 2020Q1.
    HOUR = "hour"
    DAY = "day"
    WEEK = "week"
    MONTH = "month"
    QUARTER = "quarter"
    YEAR = "year"
    SEASON = "season"  # 2019-20
    AMBIGUOUS = "ambiguous"  # Dates in which either the day or the month could come first.
    SHORT_YEAR = "short_year"  # Dates with two-digit years, whose century is a guess.
    DATE = "date"  # Text that is only partly dates, or dates in a format that the reader does not parse.
    CLOCK = "clock"  # Times of day.
    MONTH_NAME = "month_name"


_YEAR = r"(?:1[89]|2[01])\d\d"
TEXT_PATTERNS = {
    TimeHint.CLOCK: r"(?:[01]?\d|2[0-4]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?(?: ?[ap]\.?m\.?)?",
    TimeHint.QUARTER: rf"(?:fy ?)?{_YEAR}[-/ ]?q[1-4]|(?:q[1-4]|[1-4]q)[-/ ]?(?:fy ?)?{_YEAR}",
    TimeHint.WEEK: rf"{_YEAR}[-/ ]?w\d\d?",
    TimeHint.MONTH: rf"{_YEAR}m\d\d",
    TimeHint.YEAR: rf"(?:[fc]y ?)?{_YEAR}",
    TimeHint.MONTH_NAME: r"(?:jan|febr?)(?:uary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|oct(?:ober)?"
    r"|sept?|(?:sept|nov|dec)ember|nov|dec",
}
_TEXT_REGEX = re.compile("|".join(f"(?P<{hint}>{pattern})" for hint, pattern in TEXT_PATTERNS.items()), re.IGNORECASE)
_SEASON_REGEX = re.compile(rf"({_YEAR})[-/–](\d\d|{_YEAR})")
_MONTH_REGEX = re.compile(r"\d{4}[-/ ](\d\d|[^\W\d_]+\.?)|[^\W\d_]+\.?,?[-/ ]\d{4}")
_MONTH_NAME = f"(?:{TEXT_PATTERNS[TimeHint.MONTH_NAME]})"
_OTHER_DATE_REGEX = re.compile(
    rf"\d\d?/\d{{4}}|{_MONTH_NAME}-\d\d|/date\(\d+.*"
    rf"|{_YEAR}([-_/.:])[01]\d\1[0-3]\d(?:[ t_-]\d\d[:.]\d\d.*)?"
    rf"|(?:[a-z]{{3}},? )?(?:\d\d?[ /-])?{_MONTH_NAME}[\d ,/:-]+\d[:.]\d\d[:.]\d\d.*",
    re.IGNORECASE,
)
_HINTS_BY_FREQUENCY = {
    "h": TimeHint.HOUR,
    "D": TimeHint.DAY,
    "W": TimeHint.WEEK,
    "M": TimeHint.MONTH,
    "Q": TimeHint.QUARTER,
    "Y": TimeHint.YEAR,
}


def find_text_hint(examples: Sequence[str]) -> TimeHint | None:
    """Return the hint for a text column, if a third of its distinct `examples` agree on one."""
    hints = [hint for text in examples if len(text) < 40 and (hint := classify_text(text))]
    if hints.count(TimeHint.SEASON) < hints.count(TimeHint.DATE):  # Among months, 2010-11 is a month.
        hints = [TimeHint.DATE if hint == TimeHint.SEASON else hint for hint in hints]
    return next((hint for hint, count in Counter(hints).most_common(1) if 3 * count >= len(examples)), None)


def classify_text(text: str) -> TimeHint | None:
    if match := _TEXT_REGEX.fullmatch(text):
        return TimeHint(match.lastgroup or "")
    if _is_season(text):
        return TimeHint.SEASON
    is_date = re.search(r"\d\d", text) and (dates.is_date(text) or _OTHER_DATE_REGEX.fullmatch(text))
    return TimeHint.DATE if is_date else None


def _is_season(text: str) -> bool:
    return (match := _SEASON_REGEX.fullmatch(text)) is not None and (int(match[2]) - int(match[1])) % 100 == 1


def find_date_hint(examples: Sequence[str]) -> TimeHint | None:
    """Return the period that the text of a date column encodes, or whether it lacks the century."""
    if len(examples) > 1 and all(map(_is_season, examples)):
        return TimeHint.SEASON
    if any(map(dates.has_two_digit_year, examples)):
        return TimeHint.SHORT_YEAR
    return TimeHint.MONTH if examples and all(map(_MONTH_REGEX.fullmatch, examples)) else None


def is_full_year(months: Set[int]) -> bool:
    """Return whether `months` are those in which the months or the quarters of a year start."""
    return months in (set(range(1, 13)), {1, 4, 7, 10})


def get_frequency_hint(frequency: str) -> TimeHint | None:
    """Return the hint for the `frequency` of a pandas Period, such as `Q-DEC`."""
    return _HINTS_BY_FREQUENCY.get(frequency.partition("-")[0])


def is_local_midnight(typed: pa.Array) -> bool:
    """Return whether a sample of the zoned timestamps `typed` is at midnight, which their values in UTC cannot show."""
    local = pc.local_timestamp(typed[:256].drop_null())
    return len(local) > 0 and local.equals(pc.floor_temporal(local, unit="day"))
