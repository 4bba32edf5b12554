"""Reconciles the time zones and units of the cutoffs with those of the tables' times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kgfarm.catalog.times.decoding import is_epoch, is_zoned
from kgfarm.catalog.times.model import TimeColumn
from kgfarm.features.compiler.ticks import TimeScale
from kgfarm.features.definitions import JoinedFeature, get_times
from kgfarm.features.sources import TableSource
from kglids_ingest.errors import InputError
from kglids_ingest.tables.types.dates import MAX_SHORT_YEAR


@dataclass(frozen=True)
class Cutoffs:
    description: str
    """How error messages refer to them."""
    values: pd.DatetimeIndex
    is_epoch: bool = False
    """Whether the naive `values` are Unix times, which are in UTC."""

    @property
    def is_zoned(self) -> bool | None:
        """None if no time zone is needed to compare them with any time."""
        return None if self.is_epoch or self.values.isna().all() else self.values.tz is not None

    def localize_values(self, timezone: str | tzinfo) -> pd.DatetimeIndex:
        """At a daylight saving transition, a cutoff is resolved to the earlier time, so that it sees no row early."""
        if self.values.tz is not None:
            return self.values
        is_earlier = np.ones(len(self.values), bool)
        return self.values.tz_localize("UTC" if self.is_epoch else timezone, is_earlier, "shift_backward")


def validate_zones(zones: Mapping[str, bool | None], timezone: str | tzinfo | None) -> None:
    """Require `timezone` if only some times have a zone. `zones` maps a time's description to whether it does."""
    descriptions = {has_zone: description for description, has_zone in reversed(list(zones.items()))}
    if timezone is None and True in descriptions and False in descriptions:
        raise InputError(
            f"There is a time zone in {descriptions[True]} but none in {descriptions[False]}. "
            "Pass the time zone of the latter as `timezone`, such as 'UTC'."
        )


def align_times(
    cutoffs: Cutoffs | None,
    features: Sequence[JoinedFeature],
    sources: Mapping[str, TableSource],
    schemas: Mapping[str, pa.Schema],
    timezone: str | tzinfo | None,
) -> tuple[pd.DatetimeIndex | None, TimeScale]:
    """Return the cutoffs, and the scale on which they are compared with the times of `features`."""
    if cutoffs is None:
        return None, TimeScale()
    zones, is_absolute, has_nanoseconds = {cutoffs.description: cutoffs.is_zoned}, cutoffs.is_zoned is not False, False
    times = {
        (feature.rows.tables[time.table_index], time.column, time.is_required and time in feature.rows.times): None
        for feature in features
        for time in get_times(feature)
    }
    for table, time, is_row_time in times:
        if time.has_short_year and cutoffs.values.max().year > MAX_SHORT_YEAR:
            raise InputError(
                f"Column {time.label!r} of {table!r} has two-digit years, which are read as {MAX_SHORT_YEAR} at most, "
                f"so it cannot be compared with the year {cutoffs.values.max().year} in {cutoffs.description}. "
                "Write its years with four digits and ingest again, or use cutoffs that are read the same way."
            )
        has_zone = is_zoned(time, [schemas[table].field(name).type for name in time.columns])
        if is_row_time and not is_epoch(time):
            zones[f"column {time.label!r} of {table!r}"] = has_zone
        is_absolute |= has_zone or is_epoch(time)
        has_nanoseconds |= _has_nanoseconds(time, sources[table], schemas[table])
    validate_zones(zones, timezone)
    has_nanoseconds |= cutoffs.values.unit == "ns" and bool(cutoffs.values.nanosecond.fillna(0).any())
    if timezone is None or not is_absolute:
        return cutoffs.values, TimeScale(cutoffs.is_zoned, None, has_nanoseconds)
    values = cutoffs.localize_values(timezone)
    return values, TimeScale(True, pa.array(pd.DatetimeIndex([], tz=timezone)).type.tz, has_nanoseconds)


def _has_nanoseconds(time: TimeColumn, source: TableSource, schema: pa.Schema) -> bool:
    name = time.columns[0]
    if time.format != "timestamp" or schema.field(name).type.unit != "ns":
        return time.format == "epoch_ns"
    return source.rows is None or bool(pc.max(pc.nanosecond(source.rows[name])).as_py())
