"""Decides whether the tables that a planned join contains are current enough for the rows that it is applied to."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import pandas as pd

from kgfarm.catalog.groups.model import LogicalTable, TableGroup, get_members
from kgfarm.catalog.times.decoding import decode_start_times
from kgfarm.features.definitions import AsOf, JoinedFeature
from kgfarm.features.sources import TableSource
from kgfarm.features.temporal import Cutoffs
from kglids_ingest.errors import KGFarmError, TableChangedError

_SLOW_CHECK_SECONDS = 0.05
_SLOW_CHECK_INTERVAL_SECONDS = 60


@dataclass
class Snapshot:
    read_at: pd.Timestamp
    last_event: pd.Timestamp | None
    """The latest event time that the join has, in UTC if it has a zone. None for a join to a table without events."""
    has_max_age: bool
    """Whether `freshness` already reports a value that is too old."""
    group_files: Mapping[str, set[str]]
    next_check: float = field(default=0, init=False)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"next_check": 0}

    @classmethod
    def from_sources(cls, sources: Mapping[str, TableSource], feature: JoinedFeature) -> Snapshot:
        last_event = None
        if (times := feature.rows.times) and times[0].is_required:
            rows, time_column = sources[feature.rows.tables[times[0].table_index]].rows, times[0].column
            assert rows is not None
            last_event = _to_naive(decode_start_times(time_column, rows.select(time_column.columns).to_pandas())).max()
        group_files = {name: _list_group_files(source.table) for name, source in sources.items()}
        has_max_age = isinstance(feature, AsOf) and feature.max_age is not None
        return cls(pd.Timestamp.now("UTC").tz_localize(None), last_event, has_max_age, group_files)

    def check_current(self, sources: Mapping[str, TableSource], cutoffs: Cutoffs | None) -> None:
        """Raise `KGFarmError` if the result for `cutoffs` could depend on rows that `sources` do not have."""
        last_cutoff = _to_naive(cutoffs.values).max() if cutoffs and self.last_event is not None else None
        if (last_cutoff is not None and not last_cutoff > self.last_event) or time.time() < self.next_check:
            return
        start_time = time.time()
        for name, source in sources.items():
            try:
                for member in get_members(source.table):
                    member.check_unchanged()
                if _list_group_files(source.table) != self.group_files[name]:
                    raise TableChangedError
            except TableChangedError:
                raise TableChangedError(
                    f"Table {name!r} has changed since the join was planned, so its values for these rows are out of "
                    f"date. Ingest {source.table.source.root} again, and fit or plan the join again."
                ) from None
            except KGFarmError, OSError:  # The join runs without its files, for the times that it can have seen.
                if last_cutoff is not None and last_cutoff > self.read_at and not self.has_max_age:
                    raise KGFarmError(
                        f"The join has the rows of {name!r} as of {self.read_at:%Y-%m-%d %H:%M} UTC and cannot reach "
                        f"its source, but a row's cutoff is {last_cutoff}. Fit or plan it again, or set `freshness`."
                    ) from None
        if time.time() - start_time > _SLOW_CHECK_SECONDS:  # Checking a database table reads all of it.
            self.next_check = time.time() + _SLOW_CHECK_INTERVAL_SECONDS


def _to_naive(times: pd.DatetimeIndex) -> pd.DatetimeIndex:
    return times if times.tz is None else times.tz_convert(None)


def _list_group_files(table: LogicalTable) -> set[str]:
    """Return the files that are named like the members of a group."""
    if not isinstance(table, TableGroup):
        return set()
    pattern = PurePosixPath(table.name).name.rsplit("#", 1)[0]
    return {path.name for path in table.members[0].path.parent.glob(pattern)}
