"""What the values of two columns say about a key between them, whatever their names."""

import math
from functools import lru_cache

import numpy as np

from kgfarm.catalog.keys.profiles import CatalogColumn
from kglids_ingest.identifiers import make_label
from kglids_ingest.tables.sketch import NULL_HASH

_MIN_COMPARED_ROWS = 5


def score_value_fit(child: CatalogColumn, parent: CatalogColumn, containment: float) -> float:
    """Score how much more likely the child's set of values is for a reference to `parent` than for another column.

    The score is 0 if both are equally likely, and grows with the logarithm of the log-likelihood ratio.
    """
    parent_count = parent.distinct_count
    common_count = min(max(round(containment * child.distinct_count), 1), max(parent_count, 1))
    orphan_count = child.distinct_count - common_count
    if child.is_integer and parent.is_integer and child.distinct_count and parent_count:
        log_ratio = _compare_integer_models(child, parent, common_count)
        if orphan_count == 1 and child.min <= 0 and common_count > 5:
            orphan_count = 0  # 0 or -1 stands for null.
    elif child.is_distinctive:
        coverage = common_count / max(parent_count, 1)
        return 5 + 3 * math.log(common_count) + 1.5 * math.log(coverage) + (coverage == 1) - 10 * (1 - containment)
    else:
        log_ratio = _compute_subset_log_likelihood(parent_count, common_count) + 1.5 * common_count + 1
    penalty = 2 + 20 * (1 - containment) if orphan_count > 0 else 0
    return 2.5 * math.copysign(math.log1p(abs(log_ratio)), log_ratio) - penalty


def _compare_integer_models(child: CatalogColumn, parent: CatalogColumn, common_count: int) -> float:
    """Return the log-likelihood ratio of the child's integers as a reference and as a count or a measurement.

    A reference has all of the parent's values, a random subset, or a subset of a run of them. Any other column has a
    subset of an interval, which tends to be short and to start at 1.
    """
    minimum, maximum, parent_count = child.min, child.max, parent.distinct_count
    if minimum < parent.min or maximum > parent.max:
        values = _decode_integers(child)
        if len(values := values[(values >= parent.min) & (values <= parent.max)]):
            minimum, maximum = int(values[0]), int(values[-1])
    other = -(0.7 if minimum == 1 else 1 + _get_code_length(minimum)) - _get_code_length(maximum - minimum)
    other += _compute_run_log_likelihood(maximum - minimum + 1, common_count)

    start, end = _count_values_below(parent, minimum), _count_values_below(parent, maximum + 1)
    index_length = math.log(parent_count)
    run = -1.5 - (1 + index_length if start else 0.5) - (0.7 if start and end >= parent_count else index_length)
    run += _compute_run_log_likelihood(end - start, common_count)
    return float(np.logaddexp(_compute_subset_log_likelihood(parent_count, common_count), run)) - other


def _count_values_below(column: CatalogColumn, bound: int) -> int:
    if not column.min < bound <= column.max:
        return 0 if bound <= column.min else column.distinct_count
    if (density := _get_density(column)) > 0.9 and not column.sketch.is_complete:
        return round((bound - column.min) * min(density, 1))  # This is more precise than the sample.
    values = _decode_integers(column)
    return round(int(values.searchsorted(bound)) * column.distinct_count / max(len(values), 1))


def score_value_rarity(child: CatalogColumn, parent: CatalogColumn, containment: float) -> float:
    """Score how unlikely `parent` is to have the common values by chance. It is 0 for a parent without gaps."""
    if child.is_integer and parent.is_integer and child.distinct_count and parent.distinct_count:
        size = min(child.max, parent.max) - max(child.min, parent.min) + 1
        count = _count_values_below(parent, child.max + 1) - _count_values_below(parent, child.min)
        density = max(count / size if size > 1 else _get_density(parent), 1e-9)
        information = max(math.log(max(containment, 1e-9) / density), 0)
    else:
        information = 5 if child.is_distinctive else 0.5
    return min(math.log1p(information * containment * child.distinct_count), 4)


def _compute_subset_log_likelihood(size: int, count: int) -> float:
    """Return the log-probability of one subset of `count` among `size` values. Nearly half of all use every value."""
    return -0.8 if count >= size else -1.3 - math.log(size) - _log_binomial(size, count)


def _compute_run_log_likelihood(size: int, count: int) -> float:
    """Return the same for a subset that is known to have the first and the last value."""
    return -0.5 if count >= size else -0.9 - math.log(size) - _log_binomial(size - 2, max(count - 2, 0))


def _get_code_length(number: int) -> float:
    """Return the negative log-probability of `number` under a prior that is nearly uniform over magnitudes."""
    magnitude = math.log1p(abs(number))
    return 0.7 + magnitude + 2 * math.log1p(magnitude)


def _log_binomial(size: int, count: int) -> float:
    if size > 1e9:  # The difference of two `lgamma` would lose all precision.
        return count * math.log(size) - math.lgamma(count + 1)
    return math.lgamma(size + 1) - math.lgamma(count + 1) - math.lgamma(size - count + 1)


@lru_cache(maxsize=256)
def _decode_integers(column: CatalogColumn) -> np.ndarray:
    """Return the sorted values in an integer column's sketch, by inverting `mix_hashes`."""
    bits = column.sketch.hashes.copy()
    for shift, multiplier in ((31, 0x94D049BB133111EB), (27, 0xBF58476D1CE4E5B9), (30, 1)):
        bits ^= (bits >> shift) ^ (bits >> 2 * shift)
        bits *= np.uint64(pow(multiplier, -1, 2**64))
    return np.sort((bits - np.uint64(0x9E3779B97F4A7C15)).view(np.int64))


def are_sequences(child: CatalogColumn, parent: CatalogColumn) -> bool:
    """Return whether both columns number their rows, so that one contains the other whether or not they are related."""
    if not (child.is_integer and parent.is_integer and child.uniqueness > 0.999):
        return False
    if child.table is parent.table and child.null_count:
        return False  # A linked list, in which each row refers to the previous one.
    return _get_density(child) >= 0.5 and _get_density(parent) >= 0.6


def _get_density(column: CatalogColumn) -> float:
    return column.distinct_count / (column.max - column.min + 1)


def has_conflicting_rows(child: CatalogColumn, parent: CatalogColumn) -> bool:
    """Return whether the sampled rows that the pair joins disagree on a foreign key that both tables have."""
    _, child_rows, parent_rows = np.intersect1d(child.sketch.row_hashes, parent.sketch.row_hashes, return_indices=True)
    shared = {make_label(column.name): column for column in parent.table.columns.values() if column is not parent}
    for column in child.table.columns.values():
        is_reference = column.has_key_name and column.stem and not column.can_be_primary_key
        if is_reference and (other := shared.get(make_label(column.name))):
            left, right = column.sketch.row_hashes[child_rows], other.sketch.row_hashes[parent_rows]
            is_equal = (left == right)[(left != NULL_HASH) & (right != NULL_HASH)]
            if len(is_equal) >= _MIN_COMPARED_ROWS and is_equal.mean() < 0.5:
                return True
    return False


def is_row_copy(child: CatalogColumn, parent: CatalogColumn) -> bool:
    """Return whether `child` is unique and equals `parent`, a column of the same table, in most rows."""
    hashes = child.sketch.row_hashes
    is_equal = (hashes == parent.sketch.row_hashes)[hashes != NULL_HASH]
    return child.uniqueness > 0.99 and 2 * int(is_equal.sum()) > len(is_equal)
