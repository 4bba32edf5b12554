"""The times that a table's rows contain, each with its values in the sample."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kgfarm.catalog.keys.profiles import CatalogColumn
from kgfarm.catalog.times.decoding import PLACEHOLDER_DATES, decode_start_times
from kgfarm.catalog.times.detection import combine_columns, detect_times
from kgfarm.catalog.times.formats import ColumnValues, DetectedTime, is_date_name, make_unreadable_time
from kgfarm.catalog.times.model import Period, TimeColumn
from kgfarm.catalog.times.names import TimeKind, classify_time_name, get_part, get_subject, has_time_name, split_name
from kgfarm.catalog.times.rows import FAR_FUTURE, Rows, compute_share, subtract_days, to_datetimes
from kglids_ingest.tables import LogicalType
from kglids_ingest.tables.sketch import ROW_SAMPLE_SIZE, recover_numbers
from kglids_ingest.tables.types.time_hints import TimeHint

_DAYS_BY_PERIOD = {None: 0, Period.HOUR: 1 / 24, Period.DAY: 1, Period.WEEK: 7, Period.MONTH: 31, Period.QUARTER: 92}
_PLACEHOLDERS = np.array(PLACEHOLDER_DATES, "M8[us]")
_MIN_PLACEHOLDER_GAP = np.timedelta64(3650, "D")


@dataclass(frozen=True, eq=False)
class Candidate:
    time: TimeColumn
    kind: TimeKind
    days: np.ndarray
    null_share: float
    problem: str | None = None
    is_tentative: bool = False
    invalid_count: int = 0
    """The number of cells that are not null but do not match the format."""

    @property
    def name(self) -> str:
        return self.time.columns[0]

    @property
    def period_days(self) -> float:
        return _DAYS_BY_PERIOD.get(self.time.period, 366)

    @property
    def known_days(self) -> np.ndarray:
        return self.days[self.days < FAR_FUTURE]

    def precedes(self, other: Candidate) -> bool:
        """Return whether this time is almost never after `other`, and sometimes before it."""
        lags = subtract_days(other.days, self.days)
        return compute_share(lags > -max(other.period_days, 1e-9)) >= 0.95 and bool((lags > 0).any())

    def repeats(self, other: Candidate) -> bool:
        """Return whether this time is `other` again, or the period that contains it."""
        if self is other or self.problem or other.problem or other.null_share > self.null_share:
            return False
        subject = get_subject(self.name)
        is_namesake = subject == get_subject(other.name)
        is_typed = self.time.format == "timestamp"
        if self.period_days < other.period_days or (is_typed and subject and not is_namesake):
            return False
        if len(self.time.columns) == 1 < len(other.time.columns) and self.period_days < 1:
            return False
        # Parts may be in local time, and a timestamp in UTC.
        slack = 0.6 if (is_namesake and len(self.time.columns) > 1) or self.period_days > 1 else 0
        lags = subtract_days(other.days, self.days)
        return compute_share((lags >= -slack) & (lags < max(self.period_days, 1e-9) + slack)) == 1


def find_candidates(rows: Rows, hints: Mapping[str, str]) -> list[Candidate]:
    table = rows.table
    columns = [_read_values(rows, each, hints) for each in table.columns.values() if _may_be_time(each, hints)]
    detected = detect_times(columns, table.title)
    used_names = {*found.time.columns for found in detected}
    detected += _find_unreadable_times([column for column in columns if column.name not in used_names])
    return [_make_candidate(rows, found) for found in detected]


def read_candidate(rows: Rows, hints: Mapping[str, str], names: Sequence[str]) -> Candidate:
    """Return the time that a correction says the columns `names` form."""
    columns = [_read_values(rows, rows.table[name], hints) for name in names]
    return _make_candidate(rows, combine_columns(columns, rows.table.title))


def _may_be_time(column: CatalogColumn, hints: Mapping[str, str]) -> bool:
    """Return whether `column` is worth detecting a time in. For text, that means reading it."""
    if not column.distinct_count or column.type == LogicalType.BOOLEAN:
        return False
    if column.is_text:
        is_part = (
            get_part(column.name) is not None and "of" not in split_name(column.name) and column.distinct_count <= 2000
        )
        is_period = split_name(column.name) == ("period",)
        return column.name in hints or is_part or is_period or is_date_name(column.name)
    return not column.is_integer or column.max >= 1900 or has_time_name(column.name)


def _read_values(rows: Rows, column: CatalogColumn, hints: Mapping[str, str]) -> ColumnValues:
    if column.is_text:
        values = rows.read_text(column.name).dropna().to_numpy(object)
    else:
        values = recover_numbers(column.sketch.hashes[:ROW_SAMPLE_SIZE], column.type)
        if column.is_integer and not len(values):  # Without a sketch, only the range is known.
            values = np.array([column.min, column.max] if column.distinct_count else [], float)
        values = to_datetimes(values) if column.is_date else values[np.isfinite(values)]
    return ColumnValues(column.name, values, hints.get(column.name), column.null_count / max(column.row_count, 1))


def _find_unreadable_times(columns: Sequence[ColumnValues]) -> Iterator[DetectedTime]:
    """Yield the columns that count time from an unknown origin, such as a week with no year, or cannot be read."""
    for name, values, hint, _ in columns:
        is_number, is_generic = values.dtype.kind == "f", not get_subject(name)
        is_cyclic = "of" in split_name(name) or get_part(name) in ("hour", "minute")
        has_digits = values.dtype.kind == "O" and any(map(str.isdigit, "".join(values[:1])))
        is_ordinal = is_number or hint == TimeHint.MONTH_NAME or (has_digits and hint != TimeHint.CLOCK)
        if not len(values) and (hint == TimeHint.DATE or is_date_name(name)):
            yield make_unreadable_time(name)
        elif is_date_name(name) and (is_number or is_generic):
            yield make_unreadable_time(name, is_tentative=not is_generic)
        elif is_generic and is_ordinal and has_time_name(name) and not is_cyclic:
            yield make_unreadable_time(name, is_tentative=True)


def _mark_placeholders(rows: Rows, time: TimeColumn, kind: TimeKind) -> TimeColumn:
    """Return `time`, in a format that reads a date such as 1900-01-01 as null if no other date is near it."""
    if time.format != "timestamp" or kind in (TimeKind.BIRTH, TimeKind.START, TimeKind.VALID_FROM):
        return time
    column = rows.table[time.columns[0]]
    microseconds = recover_numbers(np.append(column.sketch.hashes[:1024], column.sketch.row_hashes), column.type)
    dates = to_datetimes(microseconds[np.isfinite(microseconds)])
    is_placeholder = np.isin(dates, _PLACEHOLDERS)
    if not is_placeholder.any() or (dates[~is_placeholder] < dates[is_placeholder].max() + _MIN_PLACEHOLDER_GAP).any():
        return time
    return replace(time, format="placeholders")


def _make_candidate(rows: Rows, found: DetectedTime) -> Candidate:
    table, kind = rows.table, classify_time_name(found.time.columns[0], rows.table.title)
    time = _mark_placeholders(rows, found.time, kind)
    null_count = max(table[name].null_count for name in time.columns)
    is_decodable = not found.problem or time.format != "iso"
    days = rows.get_days(time) if is_decodable and len(rows) else np.full(len(rows), np.nan)
    candidate = Candidate(time, kind, days, null_count / max(table.row_count, 1), found.problem, found.is_tentative)
    if not is_decodable:
        return candidate
    if table[candidate.name].is_text and len(time.columns) == 1:
        texts = rows.read_text(candidate.name).dropna()
        candidate = replace(candidate, invalid_count=int(decode_start_times(time, texts.to_frame()).isna().sum()))
    # A sentinel such as 9999-12-31 or an epoch of 0 is as absent as a null.
    sentinel_share = compute_share(~(days < FAR_FUTURE) & ~rows.is_null(candidate.name))
    return replace(candidate, null_share=candidate.null_share + (0 if candidate.invalid_count else sentinel_share))
