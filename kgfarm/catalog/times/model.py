"""The model of time: when each row and each value of a table becomes available."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from enum import StrEnum

from kgfarm.catalog.keys.model import KeyColumns


class Period(StrEnum):
    HOUR = "hour"
    DAY = "day"
    WEEK = "week"
    MONTH = "month"
    QUARTER = "quarter"
    YEAR = "year"


@dataclass(frozen=True)
class TimeColumn:
    """One time for each row, read from one or more columns. It is null where a cell does not match `format`."""

    columns: tuple[str, ...]
    format: str = "timestamp"
    """A format that `build_start_time` decodes."""
    period: Period | None = None
    """The length of the period that starts at the decoded time. The time has passed only at the period's end."""
    has_short_year: bool = False
    """Whether the years have two digits, so that their century is a guess."""

    @property
    def label(self) -> str:
        return ", ".join(self.columns)


@dataclass(frozen=True)
class ValueTime:
    """The date before which a value of a row is unknown, such as `repaid_date` for `repaid_amount`."""

    time: TimeColumn
    initial_value: int | None = None
    """For a flag or an amount, the 0 or 1 that it has in every row without the date."""
    evidence: str = field(default="", compare=False)
    """Why the column is tied to `time`. Empty for a column of `time` itself."""

    @property
    def is_tied(self) -> bool:
        return bool(self.evidence)


@dataclass(frozen=True)
class TableTimes:
    event_time: TimeColumn | None = None
    recorded_at: TimeColumn | None = None
    valid_to: TimeColumn | None = None
    """A row applies from `event_time` until this time has passed, or indefinitely if it is null."""
    end_time: TimeColumn | None = None
    """The end of an event with a duration, such as a hospital stay. It is in `value_times` too."""
    start_time: TimeColumn | None = None
    """In a table of objects with no event time, the time at which a row was created."""
    parent_keys: tuple[KeyColumns, ...] = ()
    """In a table with no time, the keys toward its events. The first gives the event time. They form no cycle."""
    value_times: Mapping[str, ValueTime] = frozendict()
    """By column: every other date of the row, for itself and for the columns that are tied to it."""
    summaries: Mapping[str, str] = frozendict()
    """The columns that summarize all of an entity's events, and so the future too, each with the evidence."""
    unverified_columns: tuple[str, ...] = ()
    """The columns whose values may become known after their row, at a time that the table does not record."""
    delay: timedelta = timedelta(0)
    column_delays: Mapping[str, timedelta] = frozendict()
    """In addition to `delay`."""
    is_verified: bool = True
    """False if the table shows that its values may become known after their time, without saying when."""
    unresolved: str | None = None
    """If the event time cannot be determined, a message that names the columns and the correction."""
    evidence: str = ""
    notes: tuple[str, ...] = ()
    """The sentences of `evidence` that an ingest reports."""

    @property
    def row_time_columns(self) -> list[str]:
        """The columns of `event_time` and `recorded_at`."""
        return [*time.columns for time in (self.event_time, self.recorded_at) if time]
