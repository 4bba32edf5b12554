"""Determines the cutoff of each row of a frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo

import pandas as pd

from kgfarm.catalog.times.decoding import is_epoch
from kgfarm.catalog.times.frames import find_frame_times, read_frame_time
from kgfarm.catalog.times.model import Period
from kgfarm.enrich.arguments import JoinArguments
from kgfarm.features.temporal import Cutoffs, validate_zones
from kgfarm.utils.dataframe_validation import validate_column_names
from kglids_ingest.errors import InputError

JOINED_COLUMNS = "joined_columns"
"""The entry of a frame's `attrs` that lists the columns that joins have added. None of them becomes a cutoff."""


@dataclass(frozen=True)
class CutoffRule:
    """A row's cutoff is the earlier of its time and `as_of`."""

    times: tuple[tuple[str, ...], ...] = ()
    """The columns of the frame's time. If there are several times, a result must be the same for all of them."""
    as_of: pd.Timestamp | None = None
    timezone: str | tzinfo | None = None
    period: Period | None = None
    """The period that a join matches as a key, if the frame's time is one."""

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, arguments: JoinArguments, key_time: Sequence[str] = ()) -> CutoffRule:
        """Use `left_time`, or else `as_of` alone, the frame's own times, or the `key_time` that joins an event time."""
        if arguments.left_time is not None:
            times = [tuple(validate_column_names(frame.columns, arguments.left_time))]
        elif arguments.as_of is not None:
            times = []
        else:
            own_columns = frame.drop(columns=frame.attrs.get(JOINED_COLUMNS, []), errors="ignore")
            times = find_frame_times(own_columns) or ([tuple(key_time)] if key_time else [])
        period = read_frame_time(frame, times[0])[0].period if len(times) == 1 else None
        return cls(tuple(times), arguments.as_of, arguments.timezone, period)

    @property
    def exists(self) -> bool:
        return bool(self.times) or self.as_of is not None

    @property
    def left_time(self) -> str | list[str] | None:
        names = [name for time in self.times for name in time]
        return names[0] if len(names) == 1 else names or None

    def make_ambiguity_error(self, table: str) -> InputError:
        return InputError(
            f"Joining {table!r} requires a cutoff time for each row, and the frame has several time columns: "
            f"{', '.join(repr(time[0]) for time in self.times)}. "
            "Pass the one at which the features must be known as left_time."
        )

    def read_cutoffs(self, frame: pd.DataFrame) -> list[Cutoffs]:
        """Return the rows' cutoffs. For several times, return the earliest and the latest of each row."""
        cutoffs = [self._read_time(frame, names) for names in self.times]
        if self.as_of is not None:
            # Unlike the frame's periods, as_of is an instant: the period that it lies in has not ended.
            as_of = _find_previous_period(self.as_of, self.period) if self.period else self.as_of
            cutoffs.append(Cutoffs("as_of", pd.DatetimeIndex([as_of]).repeat(len(frame))))
        if len(cutoffs) < 2:
            return cutoffs
        if self.as_of is not None:
            validate_zones({cutoff.description: cutoff.is_zoned for cutoff in cutoffs}, self.timezone)
        is_zoned = any(cutoff.is_zoned or (cutoff.is_epoch and self.timezone) for cutoff in cutoffs)
        times = pd.DataFrame({
            index: cutoff.localize_values(self.timezone or "UTC").tz_convert("UTC") if is_zoned else cutoff.values
            for index, cutoff in enumerate(cutoffs)
        })  # fmt: skip
        bounds = [times.min(axis=1), times.max(axis=1)] if self.as_of is None else [times.min(axis=1, skipna=False)]
        return [Cutoffs(cutoffs[0].description, pd.DatetimeIndex(bound), cutoffs[0].is_epoch) for bound in bounds]

    def _read_time(self, frame: pd.DataFrame, names: Sequence[str]) -> Cutoffs:
        time, values = read_frame_time(frame, validate_column_names(frame.columns, names))
        description = f"the frame's column {time.label!r}"
        if self.period and time.period != self.period and not values.isna().all():
            raise InputError(
                f"The join was planned for rows that each cover one {self.period}, and so uses values of that whole "
                f"{self.period}, but {description} now has other times. Fit or plan it again on such rows."
            )
        return Cutoffs(description, values, is_epoch(time))


def _find_previous_period(as_of: pd.Timestamp, period: Period) -> pd.Timestamp:
    """Return the latest start of a period that has ended by `as_of`."""
    return as_of - pd.DateOffset(**{"months": 3} if period == Period.QUARTER else {f"{period}s": 1})
