"""Chooses the windows that suit the cutoffs and a table's events."""

from datetime import timedelta

import numpy as np
import pandas as pd

from kgfarm.catalog.times.model import Period

_UNITS = [
    *(timedelta(minutes=minutes) for minutes in (1, 10, 60, 360)),
    *(timedelta(days=days) for days in (1, 7, 14, 30, 91, 182, 365)),
]
_PERIOD_DAYS = {
    Period.HOUR: 1 / 24,
    Period.DAY: 1,
    Period.WEEK: 7,
    Period.MONTH: 30,
    Period.QUARTER: 91,
    Period.YEAR: 365,
}
_DEFAULT_DAYS = 30.0
_MIN_UNITS_IN_RANGE = 100
_ROWS_PER_UNIT = 20


def choose_window_unit(cutoffs: pd.DatetimeIndex, period: Period | None, rows_per_key: float) -> timedelta:
    """Return a round duration near the spacing of `cutoffs`, which is usually the labels' horizon.

    Where each row has its own cutoff, it is a fraction of their range, or less if a key has many rows in that time.
    It is never shorter than the events' `period`.
    """
    days = np.unique(cutoffs.dropna().as_unit("us").asi8) / 86_400e6
    spacing = _DEFAULT_DAYS
    if len(days) > 1:
        unit_count = max(_MIN_UNITS_IN_RANGE, rows_per_key / _ROWS_PER_UNIT)
        spacing = max(np.median(np.diff(days)), (days[-1] - days[0]) / unit_count)
    spacing = max(spacing, _PERIOD_DAYS[period] if period else 0)
    return min(_UNITS, key=lambda unit: abs(np.log(unit / timedelta(days=1) / spacing)))
