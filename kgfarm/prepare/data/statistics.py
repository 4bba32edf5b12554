"""Vectorized statistics over the columns of a matrix, with NaN for nulls."""

from collections.abc import Sequence

import numpy as np

MAX_MAGNITUDE = 1e100  # Squares and sums of squares of this are still finite.


def compute_quantiles(values: np.ndarray, probabilities: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return a row per probability, with 0 for an empty column. `numpy.nanquantile` loops over columns in Python."""
    sorted_values = np.sort(values, axis=0)
    ranks = np.asarray(probabilities)[:, None] * np.maximum((~np.isnan(values)).sum(0) - 1, 0)
    low = np.take_along_axis(sorted_values, np.floor(ranks).astype(np.intp), 0)
    high = np.take_along_axis(sorted_values, np.ceil(ranks).astype(np.intp), 0)
    return np.nan_to_num(low + (high - low) * (ranks % 1))


def compute_mean_and_std(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and standard deviations. A constant column gets a standard deviation of 1."""
    is_present, values = ~np.isnan(values), values.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    counts = np.maximum(is_present.sum(0), 1)
    mean = np.where(is_present, values, 0).sum(0) / counts
    std = np.sqrt((np.where(is_present, values - mean, 0) ** 2).sum(0) / counts)
    return mean, np.where(std > 1e-12 * np.abs(mean), std, 1.0)


def compute_z_scores(values: np.ndarray) -> np.ndarray:
    """Return the z-scores, with 0 for nulls."""
    mean, std = compute_mean_and_std(values)
    return np.where(np.isnan(values), 0, (values.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE) - mean) / std)


def assign_bins(values: np.ndarray, bin_count: int) -> np.ndarray:
    """Return each value's index among `bin_count` equal-frequency bins. Nulls get the index `bin_count`."""
    last_indices = np.maximum((~np.isnan(values)).sum(0) - 1, 0)
    edges = np.take_along_axis(np.sort(values, axis=0), np.arange(1, bin_count)[:, None] * last_indices // bin_count, 0)
    bins = np.zeros_like(values, np.uint8)
    for edge, is_repeated in zip(edges, [np.False_, *(edges[1:] == edges[:-1])], strict=True):
        # A value that spans several bins gets a separate bin, or smaller and rarer values would be merged with it.
        bins += (values > edge) | (is_repeated & (values == edge))
    bins[np.isnan(values)] = bin_count
    return bins


def compute_explained_variance(bins: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Return, per column of `bins`, the variance of the centered `outputs` that its means explain beyond chance."""
    row_count, column_count = bins.shape
    bin_count = int(bins.max(initial=0)) + 1
    cells = (bins.T + np.arange(column_count)[:, None] * bin_count).ravel()
    counts = np.bincount(cells, minlength=column_count * bin_count).reshape(column_count, bin_count)
    between = np.zeros(column_count)
    for output in outputs.T:
        sums = np.bincount(cells, np.tile(output, column_count), counts.size).reshape(counts.shape)
        between += (sums**2 / np.maximum(counts, 1)).sum(1)
    used_bin_counts = (counts > 0).sum(1)
    within = ((outputs**2).sum() - between) / np.maximum(row_count - used_bin_counts, 1)
    return np.where(used_bin_counts < row_count, (between - (used_bin_counts - 1) * within) / row_count, 0)


def sum_by_group(codes: np.ndarray, outputs: np.ndarray, group_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums of `outputs` and the row count of each group."""
    sums = np.array([np.bincount(codes, output, group_count) for output in outputs.T]).T
    return sums, np.bincount(codes, minlength=group_count)[:, None]


def find_top_indices(scores: np.ndarray, max_count: int) -> np.ndarray:
    return np.argsort(-scores, kind="stable")[:max_count]
