"""Feature definitions: immutable values that say what to compute, and when each input becomes available.

A feature is computed for each row of an input frame, at that row's cutoff. Its `keys` are features too, so a path of
joins is a nested definition.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from kgfarm.catalog.times.model import TimeColumn
from kglids_ingest.tables.types.logical_types import LogicalType

type Feature = InputColumn | CutoffTime | JoinedFeature | Constant | Transform
type Value = Column | TimeValue | IsMirrored | Constant | Transform
"""What is computed from one row of a `RowSet`."""
NO_DELAY = timedelta(0)


@dataclass(frozen=True)
class Time:
    """A time in the rows of a `RowSet`. It has passed at the end of its period, plus `delay`."""

    column: TimeColumn
    table_index: int = 0
    delay: timedelta = NO_DELAY
    is_required: bool = True
    """Whether a row in which the time is null is never available."""


@dataclass(frozen=True)
class TableJoin:
    """Joins `left_on` of the table at `left_index` in a `RowSet` to `right_on` of `table`."""

    left_index: int
    left_on: tuple[str, ...]
    table: str
    right_on: tuple[str, ...]
    is_to_one: bool
    """Whether only the earliest row of each key is joined, so that a duplicate never multiplies rows."""
    is_optional: bool = False


@dataclass(frozen=True)
class RowSet:
    """The rows that a feature reads: those of `table` whose `key` matches, joined to further tables."""

    table: str
    key: tuple[str, ...]
    joins: tuple[TableJoin, ...] = ()
    times: tuple[Time, ...] = ()
    """A row is available once all have passed. The first is the event time, and the others break its ties."""
    valid_to: tuple[Time, ...] = ()
    """A row no longer applies once one of these has passed."""
    mirror: tuple[tuple[str, str], ...] = ()
    """Pairs of columns of `table`, such as home and away. Each row occurs a second time, with these swapped."""

    @property
    def tables(self) -> list[str]:
        return [self.table, *(join.table for join in self.joins)]

    def get_mirrored_names(self, name: str) -> list[str]:
        """Return the columns of `table` that the column `name` stands for."""
        return [name, *(other for pair in self.mirror if name in pair for other in pair if other != name)]

    @property
    def is_append_only(self) -> bool:
        """Whether rows become available in the order of their event times, and stay so."""
        return len(self.times) == 1 and not self.valid_to


@dataclass(frozen=True, kw_only=True)
class RowValue:
    available_at: Time | None = None
    """A date in the row, before which the value is unknown."""
    delay: timedelta = NO_DELAY
    """How much later than its row the value becomes available."""


@dataclass(frozen=True)
class Column(RowValue):
    """A column of the table at `table_index` in a `RowSet`."""

    name: str
    type: LogicalType
    table_index: int = 0
    initial_value: int | None = None
    """What an aggregate takes the value to be before `available_at`."""


@dataclass(frozen=True)
class TimeValue(RowValue):
    """A time in a row, in days since 1970."""

    time: Time


@dataclass(frozen=True)
class IsMirrored:
    """1 in the second occurrence of a row of a `RowSet` with `mirror`, and 0 in the first."""


@dataclass(frozen=True)
class Constant:
    value: str | int | float | bool


@dataclass(frozen=True)
class Transform:
    """A primitive applied to the values of one row, or to the features of one input row. It returns a number."""

    primitive: str
    inputs: tuple[Feature | Value, ...]


@dataclass(frozen=True)
class InputColumn:
    """A column of the input frame."""

    name: str


@dataclass(frozen=True)
class CutoffTime:
    """The input row's cutoff, in days since 1970."""


@dataclass(frozen=True)
class JoinedFeature:
    keys: tuple[Feature, ...]
    """Matched with `rows.key`: 1 = 1.0 = "1", and null matches nothing."""
    rows: RowSet
    value: Value | None
    """None stands for a value that is 1 in every row."""

    @property
    def delay(self) -> timedelta:
        return max((value.delay for value in get_row_values(self.value)), default=NO_DELAY)

    @property
    def value_times(self) -> tuple[Time, ...]:
        """The dates in the row that must have passed before `value` is known."""
        return tuple(dict.fromkeys(value.available_at for value in get_row_values(self.value) if value.available_at))

    @property
    def is_history(self) -> bool:
        """Whether it only reads rows from strictly before the cutoff."""
        return any(time.is_required for time in self.rows.times) and not getattr(self, "includes_cutoff", True)


@dataclass(frozen=True)
class Lookup(JoinedFeature):
    """The value on which all available rows of the key agree."""


@dataclass(frozen=True)
class AsOf(JoinedFeature):
    """The value in the latest available row: by `rows.times`, and then by position in the table."""

    max_age: timedelta | None = None
    includes_cutoff: bool = True
    """Whether a row whose event time equals the cutoff counts."""


@dataclass(frozen=True)
class Aggregate(JoinedFeature):
    """A primitive applied to the available rows whose event time is at most `window` before the cutoff."""

    primitive: str
    window: timedelta | None = None
    includes_cutoff: bool = False
    half_life: timedelta | None = None
    """The age at which a row has half its weight in sums and counts. Without it, all rows have weight 1."""


def walk_features(features: Iterable[Any]) -> Iterator[Any]:
    """Yield `features`, or values, each after those that it is computed from."""
    for feature in features:
        if isinstance(feature, JoinedFeature | Transform):
            yield from walk_features(feature.keys if isinstance(feature, JoinedFeature) else feature.inputs)
        yield feature


def get_row_values(value: Value | None) -> list[RowValue]:
    return [part for part in walk_features([value]) if isinstance(part, RowValue)]


def get_times(feature: JoinedFeature) -> list[Time]:
    """Return the times that `feature` itself reads."""
    value_times = [value.time for value in get_row_values(feature.value) if isinstance(value, TimeValue)]
    return [*feature.rows.times, *feature.rows.valid_to, *feature.value_times, *value_times]


def get_source_columns(features: Iterable[Feature]) -> dict[str, list[str]]:
    """Return the columns that `features` read, by table."""
    columns: dict[str, dict[str, None]] = {}
    for feature in walk_features(features):
        if isinstance(feature, JoinedFeature):
            rows, values = feature.rows, get_row_values(feature.value)
            references = [(0, rows.key), *((time.table_index, time.column.columns) for time in get_times(feature))]
            references += [(value.table_index, (value.name,)) for value in values if isinstance(value, Column)]
            for index, join in enumerate(rows.joins, 1):
                references += [(join.left_index, join.left_on), (index, join.right_on)]
            names_in_first = {*names for index, names in references if index == 0}
            references += [(0, pair) for pair in rows.mirror if not names_in_first.isdisjoint(pair)]
            for index, names in references:
                columns.setdefault(rows.tables[index], {}).update(dict.fromkeys(names))
    return {table: list(names) for table, names in columns.items()}
