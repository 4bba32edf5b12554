"""The validated arguments of `KGFarm.enrich` that say when, and over what, a join is computed."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta, tzinfo
from numbers import Real
from typing import Any

import pandas as pd

from kgfarm.catalog.times.formats import AMBIGUOUS_ORDER
from kgfarm.features.primitives import AGGREGATE_NAMES
from kgfarm.utils.durations import parse_duration
from kglids_ingest.errors import InputError, make_unknown_name_error
from kglids_ingest.tables.types.dates import parse_timestamp

LAST = "last"


@dataclass(frozen=True)
class JoinArguments:
    left_time: tuple[Hashable, ...] | None = None
    as_of: pd.Timestamp | None = None
    freshness: timedelta | None = None
    timezone: str | tzinfo | None = None
    windows: tuple[timedelta | None, ...] = ()
    """None is the whole history."""
    aggregates: tuple[str, ...] = ()

    @classmethod
    def from_arguments(
        cls, left_time: Any, as_of: Any, freshness: Any, timezone: Any, windows: Any = None, aggregates: Any = None
    ) -> JoinArguments:
        try:
            pd.Timestamp(0, tz=timezone)
        except KeyError, TypeError, ValueError, OSError:
            raise InputError(f"`timezone` must be a time zone such as 'Europe/Paris', got {timezone!r}.") from None
        for name in (aggregates := _to_items("aggregates", aggregates)):
            if name not in (*AGGREGATE_NAMES, LAST):
                raise make_unknown_name_error("aggregate", name, (*AGGREGATE_NAMES, LAST))
        windows = (
            None if window is None or window == "all" else parse_duration("windows", window)
            for window in _to_items("windows", windows)
        )
        freshness = None if freshness is None else parse_duration("freshness", freshness)
        windows, aggregates = tuple(dict.fromkeys(windows)), tuple(dict.fromkeys(aggregates))
        if left_time is not None:  # A tuple can be the label of one column.
            left_time = tuple(_to_items("left_time", left_time)) if isinstance(left_time, list) else (left_time,)
        return cls(left_time, _parse_as_of(as_of), freshness, timezone, windows, aggregates)

    @property
    def requires_aggregate(self) -> bool:
        return bool(self.windows or self.aggregates)


def _to_items(name: str, value: Any) -> list[Any]:
    if value is None:
        return []
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value]
    if not (items := list(value)):
        raise InputError(f"`{name}` must have at least one item, got {value!r}. Omit it for the default.")
    return items


def _parse_as_of(value: Any) -> pd.Timestamp | None:
    if value is None:
        return None
    if isinstance(value, str) and len({parse_timestamp(value, day_first) for day_first in (True, False)} - {None}) > 1:
        raise InputError(f"as_of must be a timestamp such as '2024-06-30', got {value!r}, in which {AMBIGUOUS_ORDER}.")
    with suppress(TypeError, ValueError):
        if not isinstance(value, Real) and (timestamp := pd.Timestamp(value)) is not pd.NaT:
            return timestamp
    raise InputError(f"as_of must be a timestamp such as '2024-06-30', got {value!r}.")
