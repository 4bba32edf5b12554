"""Parses durations, which every parameter accepts as days, a timedelta or text."""

import re
from contextlib import suppress
from datetime import timedelta
from typing import Any

import numpy as np
lazy import pandas as pd

from kglids_ingest.errors import InputError

_NAMES_BY_UNIT = {
    "weeks": "w week weeks",
    "days": "d day days",
    "hours": "h hr hour hours",
    "minutes": "min minute minutes",
    "seconds": "s sec second seconds",
}
"""A bare `m` is absent because it could mean minutes or months."""
_UNIT_BY_NAME = {name: unit for unit, names in _NAMES_BY_UNIT.items() for name in names.split()}
_TERM = r"(\d+(?:\.\d+)?)\s*([a-z]+)\s*"


def parse_duration(name: str, value: object) -> timedelta:
    """Return `value`, the argument of the parameter `name`, as a non-negative duration in whole microseconds."""
    with suppress(TypeError, ValueError, OverflowError, KeyError):
        if (duration := _convert_duration(value)) >= timedelta(0):
            return duration
    raise InputError(
        f"`{name}` must be a non-negative number of days, a timedelta, or text such as '30d', '8h' or '15min', "
        f"got {value!r}."
    )


def _convert_duration(value: Any) -> timedelta:
    if isinstance(value, bool | np.bool_):
        raise TypeError
    if isinstance(value, timedelta | np.timedelta64):
        return value if type(value) is timedelta else timedelta(microseconds=value // pd.Timedelta(1, "us"))
    if isinstance(value, str) and re.fullmatch(f"(?:{_TERM})+", text := value.strip().lower()):
        terms = (timedelta(**{_UNIT_BY_NAME[unit]: float(count)}) for count, unit in re.findall(_TERM, text))
        return sum(terms, timedelta(0))
    return timedelta(days=float(value))


def format_duration(duration: timedelta) -> str:
    """Return `duration` in the largest unit that divides it, as text that `parse_duration` accepts."""
    for name in ("d", "h", "min", "s"):
        count, remainder = divmod(duration, timedelta(**{_UNIT_BY_NAME[name]: 1}))
        if not remainder:
            return f"{count}{name}"
    return f"{duration.total_seconds():f}".rstrip("0") + "s"
