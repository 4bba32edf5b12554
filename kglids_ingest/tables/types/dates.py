"""Parses dates and times in ISO 8601 and in common regional formats."""

import re
from datetime import date
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from kglids_ingest.embeddings.arrays import MICROSECONDS_PER_DAY

_MONTH_NAMES = (
    "january jan januar janvier janv enero ene gennaio janeiro januari",
    "february feb februar février févr febrero febbraio fevereiro februari",
    "march mar märz mär mrz mars marzo março maart",
    "april apr avril avr abril abr aprile",
    "may mai mayo maggio maio mei",
    "june jun juni juin junio giugno junho",
    "july jul juli juillet juil julio luglio julho",
    "august aug août agosto ago augustus",
    "september sep sept septembre septiembre settembre setembro",
    "october oct oktober okt octobre octubre ottobre outubro",
    "november nov novembre noviembre novembro",
    "december dec dezember dez décembre déc diciembre dic dicembre dezembro",
)
MAX_SHORT_YEAR = 2068
"""The latest year that two digits are read as."""
_MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_UTC_OFFSETS = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "est": -5, "edt": -4, "pst": -8, "pdt": -7}

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_MONTH, _DAY, _YEAR = r"(?P<m>[^\W\d_]{3,10})\.?", r"(?P<d>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<y>\d{4}|\d\d)"
_DATE_PATTERNS = [  # Groups: y, m and d; a and b for day and month in either order; s for the separator.
    re.compile(_WEEKDAY + pattern)
    for pattern in (
        r"(?P<y>\d{4})(?P<s>[-/.])(?P<m>\d\d?)(?P=s)(?P<d>\d\d?)",
        rf"(?P<a>\d\d?)(?P<s>[-/])(?P<b>\d\d?)(?P=s){_YEAR}",
        r"(?P<a>\d\d?)\. ?(?P<b>\d\d?)\. ?(?P<y>\d{4})",
        r"(?P<a>\d\d)\.(?P<b>\d\d)\.(?P<y>\d\d)",  # With fewer digits, 1.2.10 is a version.
        rf"{_DAY}[-/ ]?(?:of |de )?{_MONTH},?[-/ ]?(?:de )?{_YEAR}",
        rf"{_MONTH}[-/ ]+{_DAY}(?:, ?|[-/ ]){_YEAR}",
        rf"(?P<y>\d{{4}})[-/ ]{_MONTH}(?:[-/ ]{_DAY})?",
        rf"{_MONTH},?[-/ ](?P<y>\d{{4}})",
        r"(?P<y>(?:1[89]|2[01])\d\d)[-/](?P<m>\d\d)",
        r"(?P<y>\d{4})[年년] ?(?P<m>\d\d?)[月월] ?(?P<d>\d\d?)[日일]",
    )
]
_COMPACT_DATE = re.compile(r"(?P<y>(?:19|20)\d\d)(?P<m>\d\d)(?P<d>\d\d)(?:t(?P<time>\d{6}))?")
_SERIAL_DATE = re.compile(r"\d{5}(?:\.\d+)?")
_SERIAL_EPOCH = 25_569  # 1970-01-01 as a spreadsheet's serial date.
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
_TIME = re.compile(
    r"(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s?(?:([ap])\.?m\.?)? ?([a-z]{1,4})? ?(?:([+-])(\d\d):?(\d\d)?)?"
)
_DATE_AND_TIME = re.compile(r"(?s)^(?P<date>.*?)(?:(?:T|,? +(?:at )?)(?P<time>\d\d?:\d\d.*))?$")
_ISO_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?")


@lru_cache(maxsize=1 << 16)
def _parse_date(text: str, day_first: bool, compact: bool) -> int | None:
    """Return the microseconds since 1970. `compact` also accepts 20240131 and a spreadsheet's serial date."""
    text = text.lower()
    if compact and _SERIAL_DATE.fullmatch(text):
        return round((float(text) - _SERIAL_EPOCH) * 86_400) * 1_000_000
    for pattern in [_COMPACT_DATE, *_DATE_PATTERNS] if compact else _DATE_PATTERNS:
        if match := pattern.fullmatch(text):
            fields = match.groupdict()
            if "a" in fields:
                fields["d"], fields["m"] = match.group("a", "b") if day_first else match.group("b", "a")
            year = int(fields["y"])
            if len(fields["y"]) == 2:
                year += 2000 if 2000 + year <= MAX_SHORT_YEAR else 1900
            try:
                day = date(year, _MONTHS.get(fields["m"]) or int(fields["m"]), int(fields.get("d") or 1))
            except ValueError:
                return None
            time = _parse_time(":".join(re.findall("..", fields.get("time") or "")))
            return time and (day.toordinal() - _EPOCH_ORDINAL) * MICROSECONDS_PER_DAY + time[0]
    return None


def _parse_time(text: str) -> tuple[int, bool] | None:
    """Return the microseconds since midnight, minus any UTC offset, and whether `text` has a time zone."""
    if not text:
        return 0, False
    if not (match := _TIME.fullmatch(text.lower())):
        return None
    hours, minutes, seconds, fraction, meridiem, zone, sign, offset_hours, offset_minutes = match.groups("")
    if int(hours) > (12 if meridiem else 24) or max(minutes, seconds) > "60" or (zone and zone not in _UTC_OFFSETS):
        return None
    hour = int(hours) % 12 + 12 * (meridiem == "p") if meridiem else int(hours)
    offset = _UTC_OFFSETS.get(zone, 0) * 60
    if sign:
        offset = int(f"{sign}{int(offset_hours) * 60 + int(offset_minutes or 0)}")
    total_seconds = (hour * 60 + int(minutes) - offset) * 60 + int(seconds or 0)
    return total_seconds * 1_000_000 + int(fraction[:6].ljust(6, "0")), bool(zone or sign)


def parse_timestamp(text: str, day_first: bool, compact: bool = False) -> tuple[int, bool] | None:
    """Return the microseconds since 1970 and whether `text` has a time zone, or None if it is not a date."""
    if len(text) > 64 or not (match := _DATE_AND_TIME.match(text)):
        return None
    midnight = _parse_date(match["date"], day_first, compact)
    if midnight is None or (time := _parse_time(match["time"])) is None:
        return None
    return midnight + time[0], time[1]


def is_date(text: str) -> bool:
    return bool(parse_timestamp(text, day_first=False) or parse_timestamp(text, day_first=True))


def has_two_digit_year(text: str) -> bool:
    return not re.search(r"\d{4}", text.partition(":")[0])


def cast_iso_timestamps(texts: pa.Array, zoned: bool) -> pa.Array | None:
    """Return `texts` through Arrow's fast cast, or None unless all of them are ISO 8601."""
    if not all(_ISO_TIMESTAMP.fullmatch(text) for text in texts[:8].to_pylist() if text):
        return None
    try:
        return texts.cast(pa.timestamp("us", "UTC" if zoned else None))
    except pa.ArrowInvalid:
        return None


def parse_timestamps(texts: pa.Array, day_first: bool, zoned: bool, compact: bool) -> pa.Array:
    """Return `texts` as timestamps, in UTC if `zoned`, with null for any text that does not match the format.

    A million timestamps have few distinct dates and times of day, so each distinct date and time is parsed once.
    """
    encoded = texts.dictionary_encode()
    fields = pc.extract_regex(encoded.dictionary, _DATE_AND_TIME.pattern)
    dates, times = fields.field("date").dictionary_encode(), fields.field("time").dictionary_encode()
    days = [_parse_date(text, day_first, compact) if len(text) < 64 else None for text in dates.dictionary.to_pylist()]
    parsed_times = map(_parse_time, times.dictionary.to_pylist())
    offsets = [time[0] if time and time[1] == zoned else None for time in parsed_times]
    values = pc.add(pa.array(days, pa.int64()).take(dates.indices), pa.array(offsets, pa.int64()).take(times.indices))
    return values.take(encoded.indices).cast(pa.timestamp("us", "UTC" if zoned else None))
