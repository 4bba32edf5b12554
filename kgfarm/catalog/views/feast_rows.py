"""Dates the rows of a Feast export by their availability, and selects the features that need no further masking."""

from collections.abc import Sequence
from datetime import timedelta

import pandas as pd

from kgfarm.catalog.keys.profiles import Catalog, hash_rows
from kgfarm.catalog.times.decoding import decode_start_times
from kgfarm.catalog.times.model import Period, TableTimes, TimeColumn
from kgfarm.catalog.times.store import get_table_times
from kglids_ingest.rdf import Iri

UNDATED = pd.Timestamp(0, tz="UTC")
_FAR_FUTURE = pd.Timestamp("2262", tz="UTC")
_PERIOD_OFFSETS = {
    Period.HOUR: pd.DateOffset(hours=1),
    Period.DAY: pd.DateOffset(days=1),
    Period.WEEK: pd.DateOffset(weeks=1),
    Period.MONTH: pd.DateOffset(months=1),
    Period.QUARTER: pd.DateOffset(months=3),
    Period.YEAR: pd.DateOffset(years=1),
}


def compute_end_times(time: TimeColumn, rows: pd.DataFrame, delay: timedelta) -> pd.Series:
    """Return when `time` has passed in each of `rows`, in UTC."""
    starts = decode_start_times(time, rows)
    ends = starts + _PERIOD_OFFSETS[time.period] if time.period else starts
    return pd.Series(pd.to_datetime(ends + delay, utc=True), rows.index)


def load_dated_rows(catalog: Catalog, table: Iri, names: Sequence[str]) -> tuple[pd.DataFrame, pd.Series]:
    """Return the columns `names` and the time columns of `table`, and when each row's event became available."""
    times = get_table_times(catalog, table)
    own_times = (times.event_time, times.recorded_at, times.valid_to, times.start_time)
    key_names = [*key.child_columns for key in times.parent_keys]
    rows = catalog[table].load_columns([*names, *key_names, *(*time.columns for time in own_times if time)])
    if time := times.event_time or times.start_time:
        return rows, compute_end_times(time, rows, times.delay)
    parent_times = []
    for key in times.parent_keys:
        parents, available_at = load_dated_rows(catalog, key.parent, key.parent_columns)
        parent = get_table_times(catalog, key.parent)
        if parent.recorded_at:
            available_at = available_at.clip(lower=compute_end_times(parent.recorded_at, parents, parent.delay))
        latest = available_at.groupby(hash_rows(parents, key.parent_columns)).max()
        parent_times.append(latest.reindex(hash_rows(rows, key.child_columns)).set_axis(rows.index))
    if not parent_times:
        return rows, pd.Series(UNDATED, rows.index)
    return rows, pd.concat(parent_times, axis=1).max(axis=1).where(parent_times[0].notna()) + times.delay


def find_unmaskable_features(times: TableTimes, features: Sequence[str]) -> list[str]:
    """Return the `features` that may become available after their row, which Feast would serve too early."""
    return [
        name
        for name in features
        if name in times.value_times or name in times.summaries or times.column_delays.get(name)
    ]


def add_expiry_rows(
    output: pd.DataFrame, ends: pd.Series, join_keys: Sequence[str], event_column: str, features: Sequence[str]
) -> pd.DataFrame:
    """Add a row of null `features` at each of `ends` at which no successor applies, since Feast has no validity."""
    output = output.sort_values(event_column, kind="stable")
    ends, next_starts = ends[output.index], output.groupby(list(join_keys))[event_column].shift(-1)
    is_expired = (ends < _FAR_FUTURE) & (ends > output[event_column]) & ~(next_starts <= ends)
    expired = output[is_expired].drop(columns=list(features)).assign(**{event_column: ends[is_expired]})
    nullable = {name: output[name].convert_dtypes() for name in features if output[name].dtype.kind in "ib"}
    return pd.concat([output.assign(**nullable), expired], ignore_index=True)
