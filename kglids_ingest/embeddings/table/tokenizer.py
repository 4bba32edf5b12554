"""Computes the inputs of the table encoder: a token for each column, and the correlations between the columns.

Every feature is a continuous function of the numbers, so that a little noise moves a vector only a little. Ties, zeros
and signs are therefore counted softly, at a fraction of the column's standard deviation.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kglids_ingest.embeddings.arrays import MICROSECONDS_PER_DAY, TEXT, fill_null_rows, get_non_null_numbers
from kglids_ingest.embeddings.table.sampling import sample_adjacent_rows

SCALE_FEATURE_COUNT = 16  # A token ends with its standard deviation, and its residual one given the other columns.
_MAX_COLUMNS = 48
_PERCENTILES = np.linspace(0, 1, 101)
_FEATURE_PERCENTILES = [0, 1, 5, 25, 50, 75, 95, 99, 100]
_TIE_TOLERANCES = {3: 0.05, 25: 0.3}  # In standard deviations, by the distance between two percentiles.
_TREND_FREQUENCIES = np.arange(1, 4)[:, None]
_RAMP_CENTERS = np.arange(-4, 9, 2)[:, None]
_BYTE_CLASSES = np.searchsorted([33, 48, 58, 65, 97, 104, 111, 117, 128], np.arange(256), side="right")
_EPSILON = 1e-12


class TableTokens(NamedTuple):
    features: np.ndarray  # One row for each column, in an order that depends only on the values.
    correlations: np.ndarray


def tokenize_table(columns: Sequence[pa.Array], row_count: int) -> TableTokens:
    """Return the tokens of a table with `row_count` rows, given its typed `columns` at `sample_adjacent_rows`."""
    row_indices = sample_adjacent_rows(row_count)
    selected = _select_canonical_columns(columns or [pa.nulls(len(row_indices), TEXT)])
    values = np.array([_to_floats(column) for column in selected])
    if len(row_indices) < 2:  # Order and variance need two rows, and are neutral when both are equal.
        values = np.repeat(values, 2, 1) if len(row_indices) else np.full((len(selected), 2), np.nan)
        row_indices = np.arange(2)
    is_valid = ~np.isnan(values)
    count = np.maximum(is_valid.sum(1), 1)
    scaled = np.where(is_valid, values, 0)
    unit = np.abs(scaled).max(1) + 1e-300  # Sums and squares are computed in this unit, so that none overflows.
    scaled /= unit[:, None]
    mean = scaled.sum(1) / count
    centered = (scaled - mean[:, None]) * is_valid
    std = np.sqrt((centered * centered).sum(1) / count)
    has_variance = std > _EPSILON
    std = np.maximum(std, _EPSILON)
    z_scores = centered * (has_variance / std)[:, None]

    quantiles = np.take_along_axis(np.sort(values, 1), (_PERCENTILES * (count[:, None] - 1)).round().astype(int), 1)
    quantiles = np.where(np.isnan(quantiles), 0, quantiles).T
    magnitude = np.abs(scaled).sum(1) / count * unit
    log_scale = np.log(np.where(has_variance, std * unit, np.where(magnitude > 0, magnitude, 1)))
    correlations, dependence_features, log_residuals = _compute_dependence(z_scores)
    squares = z_scores * z_scores
    z_quantiles = (quantiles / unit - mean) / std * has_variance
    uncentered_quantiles = quantiles / unit / std
    locations = np.array([mean, magnitude / unit, *quantiles[[0, 50, 100]] / unit])
    type_features = np.array([_compute_type_features(column) for column in selected]).T
    is_text = type_features[1]
    category_count = 1 + quantiles[-1] * is_text
    features = [
        *type_features,
        *np.broadcast_to(np.log1p([[row_count], [len(columns)]]), (2, len(selected))),
        np.sqrt(1 - is_valid.mean(1)),
        has_variance,
        np.log(category_count),
        category_count / count * is_text,
        *(_count_near_zero(z_quantiles[lag:] - z_quantiles[:-lag], width) for lag, width in _TIE_TOLERANCES.items()),
        _count_near_zero(uncentered_quantiles, 0.3),
        np.tanh(np.minimum(uncentered_quantiles, 0) ** 2 * 9).mean(0),
        *np.arcsinh(np.clip(locations * unit, -1e12, 1e12) * 10) * locations**2 / (locations**2 + (0.3 * std) ** 2),
        *np.arcsinh(z_quantiles[_FEATURE_PERCENTILES]),
        np.arcsinh(mean / np.maximum(std, 1e-4)),
        np.arcsinh((squares * z_scores).sum(1) / count),
        np.log1p((squares * squares).sum(1) / count),
        np.log(np.abs(z_scores).sum(1) / count + 0.05),
        *_compute_order_features(z_scores, is_valid, row_indices),
        *dependence_features,
        *_encode_scale(log_scale),
        *_encode_scale(log_scale + log_residuals),
    ]
    return TableTokens(np.array(features, np.float32).T, correlations.astype(np.float32))


def _select_canonical_columns(columns: Sequence[pa.Array]) -> list[pa.Array]:
    """Return `columns` sorted by type and magnitude, or `_MAX_COLUMNS` of them at equal steps of that order."""
    weights = np.sqrt(np.arange(1, len(columns[0]) + 1)) / max(1, len(columns[0])) ** 2

    def compute_sort_key(column: pa.Array) -> tuple:
        values = _to_floats(column)
        values = np.where(np.isnan(values), np.pi, values)
        type_features = _compute_type_features(column)
        return type_features[1], np.abs(values) @ weights, values @ weights, type_features

    columns = sorted(columns, key=compute_sort_key)
    indices = np.linspace(0, len(columns) - 1, min(len(columns), _MAX_COLUMNS)).round().astype(int)
    return [columns[index] for index in indices]


def _to_floats(column: pa.Array) -> np.ndarray:
    """Return `column` with NaN for nulls and infinities, timestamps as days, and texts as their frequency ranks."""
    if column.type == TEXT:
        codes = get_non_null_numbers(column.dictionary_encode().indices)
        values = np.argsort(-np.bincount(codes), kind="stable").argsort()[codes].astype(np.float64)
    else:
        values = get_non_null_numbers(column) / (MICROSECONDS_PER_DAY if pa.types.is_timestamp(column.type) else 1)
        values[np.isinf(values)] = np.nan
    return fill_null_rows(values, column, np.nan)


def _compute_type_features(column: pa.Array) -> tuple[float, ...]:
    """Return whether `column` is a date and whether it is text, then the mean length and byte classes of its text."""
    if column.null_count == len(column) or column.type != TEXT:
        return float(column.null_count < len(column) and pa.types.is_timestamp(column.type)), *[0.0] * 12
    texts = column.drop_null()[:64]
    data = np.frombuffer("".join(pc.utf8_slice_codeunits(texts, 0, 100).to_pylist()).encode(), np.uint8)
    fractions = np.bincount(_BYTE_CLASSES[data], minlength=10) / max(len(data), 1)
    return 0.0, 1.0, np.log1p(len(data) / len(texts)), *np.sqrt(fractions)


def _count_near_zero(values: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the soft fraction of `values` within `tolerance` of 0, along the first axis."""
    return (1 / (1 + (values / tolerance) ** 2)).mean(0)


def _encode_scale(log_scale: np.ndarray) -> list[np.ndarray]:
    # Unrelated tables differ in scale by orders of magnitude, and related ones by a tenth. One ramp for each interval
    # resolves both and, unlike a sinusoid, is monotonic.
    return [4 * np.arcsinh(log_scale / 4), *np.tanh((log_scale - _RAMP_CENTERS) / 1.5)]


def _compute_order_features(z_scores: np.ndarray, is_valid: np.ndarray, row_indices: np.ndarray) -> list[np.ndarray]:
    """Return statistics of the differences between adjacent rows, and the trends over the whole table."""
    is_adjacent = is_valid[:, 1:] & is_valid[:, :-1] & (np.diff(row_indices) == 1)
    differences = np.diff(z_scores) * is_adjacent
    pair_count, row_count = np.maximum(is_adjacent.sum(1), 1), z_scores.shape[1]
    soft_signs = np.tanh(4 * differences)
    return [
        np.log((differences * differences).sum(1) / pair_count + 1e-3),
        np.log(np.abs(differences).sum(1) / pair_count + 0.05),
        (soft_signs * soft_signs).sum(1) / pair_count,
        soft_signs.sum(1) / pair_count,
        *np.cos(np.pi * _TREND_FREQUENCIES * (np.arange(row_count) + 0.5) / row_count) @ z_scores.T / row_count,
    ]


def _compute_dependence(z_scores: np.ndarray) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """Return the correlation matrix, the features that summarize it, and each column's nonlinear log residual."""
    column_count, row_count = z_scores.shape
    basis = np.stack([z_scores, np.abs(z_scores), np.tanh(2 * z_scores)], 1).reshape(3 * column_count, row_count)
    basis -= basis.mean(1, keepdims=True)
    covariance = basis @ basis.T / row_count
    correlations = covariance[::3, ::3] * (1 - np.eye(column_count))
    strongest = -np.sort(-np.abs(np.pad(correlations, ((0, 0), (0, 1)))), 1)
    linear = _compute_log_residuals(covariance[::3, ::3], 1, row_count)
    nonlinear = _compute_log_residuals(covariance, 3, row_count)
    return correlations, [*strongest.T[:2], strongest.mean(1), correlations.mean(1), linear, nonlinear], nonlinear


def _compute_log_residuals(covariance: np.ndarray, term_count: int, row_count: int) -> np.ndarray:
    """Return the log residual deviation of each column, regressed on `term_count` terms of every other column.

    One matrix inverse solves all the regressions. The ridge penalty grows as the terms approach `row_count`.
    """
    column_count = len(covariance) // term_count
    ridge = 1e-6 + min(1.0, len(covariance) / row_count) ** 4
    precision = np.linalg.inv(covariance + ridge * np.eye(len(covariance)))
    blocks = precision.reshape(column_count, term_count, column_count, term_count)
    return 0.5 * np.log(np.linalg.inv(blocks[np.arange(column_count), :, np.arange(column_count)])[:, 0, 0])
