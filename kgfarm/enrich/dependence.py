"""Tests whether a column determines a target: exactly, and on more rows than chance explains."""

import numpy as np
import pandas as pd
from scipy.special import gammaln

from kgfarm.utils.dataframe_validation import normalize_column_dtype

_MAX_LOG_CHANCE = np.log(1e-5)
_MAX_CLASSES = 50
_MAX_CODES = 20
"""A column with more values, such as a name, identifies the entities that the target is constant in."""


def describe_dependence(column: pd.Series, target: pd.Series, entities: np.ndarray) -> str | None:
    """Return how `column` determines `target`, or None. Rows that repeat one of `entities` are no further evidence."""
    x, y = _encode_column(column), _encode_column(target)
    is_present, is_ordered = ~np.isnan(x), _is_ordered(column) and _is_ordered(target)
    if relation := _find_relation(x[is_present], y[is_present], entities[is_present], is_ordered):
        return f"{relation} in all {is_present.sum():,} rows compared"
    if len(np.unique(y)) == 2 and _find_relation(is_present * 1.0, y, entities, is_ordered=False):
        return f"is null for exactly one class of the target in all {len(y):,} rows compared"
    return None


def contains_target(minimum: pd.Series, maximum: pd.Series, target: pd.Series) -> bool:
    """Return whether the groups of values with these bounds each contain their row's `target`."""
    if not _is_ordered(target):
        return False
    lower, upper, y = (_encode_column(column)[minimum.notna().to_numpy()] for column in (minimum, maximum, target))
    if not ((lower <= y) & (y <= upper)).all() or np.count_nonzero((y == lower) | (y == upper)) < 5:
        return False
    counts = np.sort(y).searchsorted(upper, "right") - np.sort(y).searchsorted(lower)
    return bool(np.log(counts / len(y)).sum() < _MAX_LOG_CHANCE)


def _is_ordered(column: pd.Series) -> bool:
    return normalize_column_dtype(column).dtype.kind in "biufmM"


def _encode_column(column: pd.Series) -> np.ndarray:
    """Return floats, with NaN for null. Numbers get single precision, which a target array may have."""
    column = normalize_column_dtype(column)
    if column.dtype.kind in "biuf":
        values = column.to_numpy(float, na_value=np.nan)
        return values.clip(-1e38, 1e38).astype("float32").astype(float)
    codes = pd.factorize(column if column.dtype.kind in "mM" else column.astype("str"), sort=True)[0]
    return np.where(codes < 0, np.nan, codes)


def _find_relation(x: np.ndarray, y: np.ndarray, entities: np.ndarray, is_ordered: bool) -> str | None:
    x_codes, y_codes = (np.unique(values, return_inverse=True)[1] for values in (x, y))
    x_count, y_count = x_codes.max(initial=0) + 1, y_codes.max(initial=0) + 1
    if min(x_count, y_count) < 2:
        return None
    pair_codes = x_codes * y_count + y_codes
    pair_count = len(np.unique(pair_codes))
    is_bijection = pair_count == x_count == y_count
    if not (is_bijection and y_count <= _MAX_CODES // 2):  # A table of codes has one row for each class.
        # Equal values of a continuous target come from one entity, even if they were reached by different keys.
        units = pd.DataFrame({"pair": pair_codes, "entity": entities if y_count <= _MAX_CLASSES else 0})
        is_first = ~units.duplicated().to_numpy()
        x, y, x_codes, y_codes = x[is_first], y[is_first], x_codes[is_first], y_codes[is_first]
    if is_ordered and _is_monotonic(x_codes, y_codes, is_function=pair_count in (x_count, y_count)):
        return "equals the target" if np.array_equal(x, y) else "is in a monotonic relation with the target"
    if pair_count == x_count and (is_bijection or x_count <= _MAX_CODES) and _is_predicted(y_codes, x_codes):
        return "is a recoding of the target"
    if pair_count == y_count and _is_binned(x_codes, y_codes):
        return "is a binning of the target"
    if pair_count == x_count and is_ordered and _is_binned(y_codes, x_codes):
        return "gives the target by its ranges"
    return None


def _is_monotonic(x: np.ndarray, y: np.ndarray, is_function: bool) -> bool:
    """If both were rounded, neither is a function of the other. Their ranks then still correlate almost perfectly."""
    if not any((np.diff(signed[np.lexsort([signed, x])]) >= 0).all() for signed in (y, -y)):
        return False
    log_chance = np.log(2) - min(_log_count_orders(x), _log_count_orders(y))
    return bool(log_chance < _MAX_LOG_CHANCE and (is_function or abs(np.corrcoef(x, y)[0, 1]) > 0.99))


def _is_predicted(labels: np.ndarray, groups: np.ndarray) -> bool:
    """Return whether it is no chance that `labels` is constant in each of `groups`."""
    sizes, fractions = np.bincount(groups), np.bincount(labels) / len(labels)
    with np.errstate(divide="ignore"):
        log_chance = np.log((fractions ** sizes[sizes > 1, None]).sum(1)).sum()
    return bool(log_chance < _MAX_LOG_CHANCE and 2 * len(sizes) <= len(groups))


def _is_binned(bins: np.ndarray, values: np.ndarray) -> bool:
    """Return whether `bins`, a function of `values`, groups few values or cuts their order into ranges."""
    bin_count = bins.max() + 1
    if values.max() < _MAX_CODES and _is_predicted(bins, values):
        return True
    has_ranges = np.count_nonzero(np.diff(bins[np.argsort(values)])) + 1 == bin_count
    first_indices = np.unique(values, return_index=True)[1]
    return has_ranges and gammaln(bin_count + 1) - _log_count_orders(bins[first_indices]) < _MAX_LOG_CHANCE


def _log_count_orders(codes: np.ndarray) -> float:
    """Return the logarithm of the number of distinct permutations of `codes`."""
    return float(gammaln(len(codes) + 1) - gammaln(np.bincount(codes) + 1).sum())
