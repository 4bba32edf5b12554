"""Ties the values of a row to its later dates: by name, by being set together, or as a duration."""

from collections.abc import Collection, Iterator, Sequence
from math import lgamma, log
from typing import NamedTuple

import numpy as np

from kgfarm.catalog.keys.profiles import CatalogColumn
from kgfarm.catalog.times.candidates import Candidate
from kgfarm.catalog.times.formats import UNKNOWN_FORMAT
from kgfarm.catalog.times.model import ValueTime
from kgfarm.catalog.times.names import TimeKind, get_subject, get_word_stem, has_meaning
from kgfarm.catalog.times.rows import FAR_FUTURE, Rows, compute_share, subtract_days
from kglids_ingest.tables.sketch import NULL_HASH, hash_numbers, hash_values

_QUALIFIERS = frozenset({"last", "latest", "first", "final", "next", "actual", "current", "valid", "until", "out"})
_MAX_CHANCE = 0.02
"""The probability that any column of a table is tied to a date by coincidence."""
_MAX_CHANCE_OF_FLAG = 0.21
"""Higher, so that four rows are enough to tie a column that agrees with the date in every one."""
_MIN_SAMPLED_ROWS = 12
_MAX_STATES = 20
_BLANK_HASHES = (NULL_HASH, *hash_numbers(np.array([0])))
_UNITS_PER_DAY = (1, 24, 1440, 86_400, 1 / 7, 1 / 30.44)


class _Match(NamedTuple):
    rank: float
    """A column that matches several dates takes that of the lowest rank."""
    column: CatalogColumn
    rows: Rows
    relation: str


def find_tied_columns(
    rows: Rows, start: Candidate | None, dates: Sequence[Candidate], excluded_names: Collection[str]
) -> dict[str, ValueTime]:
    """Return the time of each column that is tied to one of `dates`, in a table whose rows begin at `start`."""
    columns = [each for each in rows.table.columns.values() if each.distinct_count and each.name not in excluded_names]
    dates = sorted((date for date in dates if _may_be_later(date, start)), key=lambda date: date.null_share)
    known_words = {*rows.table.title, *(get_subject(start.name) if start else ())}
    ties: dict[str, tuple[float, ValueTime]] = {}
    for date in dates:
        matches = [
            *(
                _Match(-np.inf, column, rows, "is a duration that ends at")
                for column in _find_durations(rows, columns, date, [start, *dates])
            ),
            *(
                _Match(-1e9 - score, column, rows, "is named after")
                for score, column in _find_namesakes(columns, date, known_words)
                if not _is_known_without(rows, column, date)
            ),
            *_find_set_together(rows, columns, date),
        ]
        for rank, column, evidence_rows, relation in matches:
            if column.name not in ties or rank < ties[column.name][0]:
                initial_value = _find_initial_value(evidence_rows, column, date)
                ties[column.name] = rank, ValueTime(date.time, initial_value, f"{relation} {date.time.label}")
    return {name: value_time for name, (_, value_time) in ties.items()}


def _may_be_later(date: Candidate, start: Candidate | None) -> bool:
    is_attribute_year = date.time.format == "%Y" and date.kind != TimeKind.END and date.null_share <= 0.05
    if date.kind in (TimeKind.BIRTH, TimeKind.UPDATED) or is_attribute_year:
        return False
    lags = subtract_days(date.days, start.days) if start else np.empty(0)
    return not len(lags) or date.kind == TimeKind.END or compute_share(lags > 0) > 0.05


def _find_namesakes(
    columns: Sequence[CatalogColumn], date: Candidate, known_words: Collection[str]
) -> Iterator[tuple[float, CatalogColumn]]:
    """Yield the columns named after what `date` dates, each with the share of its words that they have."""
    if has_meaning(date.name, "planned"):  # The amount that is due is known before its due date.
        return
    words = [word for word in get_subject(date.name) if len(word) > 2 and word not in _QUALIFIERS]
    stems = {get_word_stem(word) for word in words} - set(map(get_word_stem, known_words))
    forms = [*(word, f"{stem}ed", f"{stem}{stem[-1]}ed") for word in words if (stem := get_word_stem(word)) in stems]
    state_hashes = hash_values([*(form, form.title(), form.upper()) for form in forms])
    for column in columns if stems else ():
        if (
            column.is_text
            and column.distinct_count <= _MAX_STATES
            and column.sketch.contains_hashes(state_hashes).any()
        ):
            yield 1, column  # A status with the value "closed", beside `closed_on`.
        other_stems = [get_word_stem(word) for word in get_subject(column.name)]
        matches = [stem for stem in stems if any(_is_same_word(stem, other) for other in other_stems)]
        if matches:
            yield len(matches) / len(stems), column


def _is_known_without(rows: Rows, column: CatalogColumn, date: Candidate) -> bool:
    """Return whether a text `column` has various values without `date`, as `ship_city` does before shipping."""
    if not column.is_text or column.distinct_count <= _MAX_STATES:
        return False
    hashes = rows.get_hashes(column.name)[~(date.days < FAR_FUTURE)]
    return len(np.unique(hashes[hashes != NULL_HASH])) >= 3


def _is_same_word(stem: str, other: str) -> bool:
    return stem == other or (len(stem) >= 4 and other.startswith(stem)) or (len(other) >= 5 and stem.startswith(other))


def _find_durations(
    rows: Rows, columns: Sequence[CatalogColumn], date: Candidate, starts: Sequence[Candidate | None]
) -> Iterator[CatalogColumn]:
    """Yield the columns that measure the time from one of `starts` to `date`, in any common unit."""
    is_set = date.days < FAR_FUTURE
    all_lags = [(date.days - start.days)[is_set] for start in starts if start and start.precedes(date)]
    for column in (each for each in columns if all_lags and not each.is_text):
        numbers = rows.get_numbers(column.name)[is_set]
        if any(_is_duration(numbers, lags * unit) for lags in all_lags for unit in _UNITS_PER_DAY):
            yield column


def _is_duration(numbers: np.ndarray, lags: np.ndarray) -> bool:
    is_known = np.isfinite(numbers) & np.isfinite(lags)
    numbers, lags = numbers[is_known], lags[is_known]
    if len(lags) < 2 or np.ptp(lags) < 1:
        return False
    # Rounding explains an error of one unit, unless the lags are so short that any small count would match.
    tolerance = 1.001 if lags.std() > 2 else 0.01
    return compute_share(np.abs(numbers - lags) <= tolerance) >= 0.9 and np.ptp(numbers) > 0


def _find_set_together(rows: Rows, columns: Sequence[CatalogColumn], date: Candidate) -> Iterator[_Match]:
    """Yield the columns whose values show whether `date` is set, ranked by the log of the chance of that."""
    is_set = date.days < FAR_FUTURE
    if not (0 < date.null_share < 1 or date.invalid_count) or date.problem == UNKNOWN_FORMAT or not len(rows):
        return
    if min(is_set.sum(), (~is_set).sum()) < _MIN_SAMPLED_ROWS and not rows.is_complete:
        columns = [each for each in columns if _compute_log_chance(rows.get_hashes(each.name), is_set) is not None]
        rows = rows.load_all([*date.time.columns, *(column.name for column in columns)]) if columns else rows
        is_set = rows.get_days(date.time) < FAR_FUTURE
    for column in columns:
        log_chance = _compute_log_chance(rows.get_hashes(column.name), is_set)
        max_chance = _MAX_CHANCE_OF_FLAG if _is_flag(rows, column, is_set) else _MAX_CHANCE / len(rows.table.columns)
        if log_chance is not None and log_chance <= log(max_chance):
            yield _Match(log_chance, column, rows, "is set together with")


def _is_flag(rows: Rows, column: CatalogColumn, is_set: np.ndarray) -> bool:
    """Return whether `column` is null or 0 in exactly the rows without the date, or is the inverse of such a flag."""
    is_blank = np.isin(rows.get_hashes(column.name), _BLANK_HASHES)
    is_inverse = column.distinct_count == 2 and not column.null_count and (is_blank == is_set).all()
    return bool(is_inverse or (is_blank != is_set).all())


def _compute_log_chance(hashes: np.ndarray, is_set: np.ndarray) -> float | None:
    """Return the log of the probability that `hashes` follow `is_set` this well by chance, or None if they do not."""
    row_count, set_count = len(is_set), int(is_set.sum())
    values, codes = np.unique(hashes, return_inverse=True)
    set_counts, unset_counts = (np.bincount(codes[mask], minlength=len(values)) for mask in (is_set, ~is_set))
    if set_count == row_count:
        return 0.0 if len(values) <= _MAX_STATES or NULL_HASH in values else None
    # A flag, an amount or a reason has one value in the rows without the date, and others only with it.
    default = unset_counts.argmax()
    error_count, changed_count = row_count - set_count - unset_counts[default], set_count - set_counts[default]
    is_blank = values[default] in _BLANK_HASHES
    is_constant = error_count <= min(max(0.02 * (row_count - set_count), 1), 0.1 * changed_count + (not set_count))
    if is_constant and (is_blank or len(values) <= _MAX_STATES):
        total = changed_count + error_count
        matches = _log_binomial(set_count, changed_count) + _log_binomial(row_count - set_count, error_count)
        return matches - _log_binomial(row_count, total) + (0 if is_blank else log(len(values)))
    # A status has several values without the date, and different ones with it.
    error_count = np.minimum(set_counts, unset_counts).sum()
    if len(values) > _MAX_STATES or error_count > 0.05 * min(set_count, row_count - set_count):
        return None
    return len(values) * log(2) + _log_binomial(row_count, error_count) - _log_binomial(row_count, set_count)


def _log_binomial(n: float | np.integer, k: float | np.integer) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


def _find_initial_value(rows: Rows, column: CatalogColumn, date: Candidate) -> int | None:
    if column.is_text or date.problem:
        return None
    numbers = rows.get_numbers(column.name)[~(rows.get_days(date.time) < FAR_FUTURE)]
    return next((value for value in (0, 1) if compute_share(numbers == value) >= 0.98), None)
