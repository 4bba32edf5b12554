"""Ranks candidate features by what they add to an additive model, validated on later labels than it is fitted on."""

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import rankdata

from kgfarm.prepare.data.target import Target

_QUANTILES = np.array([0.02, *np.linspace(0, 1, 13)[1:-1], 0.96, 0.99])
_BIN_COUNT = len(_QUANTILES) + 2
_MAX_QUANTILE_ROWS = 1500
_PRIOR_ROWS = 20
_MIN_RESIDUAL_VARIANCE = 0.01
"""The fraction of a basis column's variance that the selected ones must leave unexplained."""
_MAX_REJECTIONS = 12
_MIN_GAIN_RATIO = 2.0
"""A feature must gain this many times what noise is expected to."""


class FeatureRanker:
    """The first `train_count` rows are fitted on, and the rest validate.

    Each feature is binned, and enters the model as its normal scores or as the mean target of its bins.
    """

    def __init__(self, target: Target, train_count: int) -> None:
        matrix = target.matrix
        if target.task == "regression":  # Ranks keep a few extreme labels from deciding the selection.
            matrix = rankdata(matrix, axis=0)
        matrix = matrix - matrix[:train_count].mean(0)
        self._y = (matrix / (np.sqrt((matrix[:train_count] ** 2).sum()) or 1)).astype(np.float32)
        self._train_count = train_count
        self._basis = np.empty((0, len(matrix)), np.float32)
        self._gram = np.empty((0, 0), np.float32)

    def add_features(self, columns: list[pd.Series]) -> None:
        count = self._train_count
        basis = np.array([*self._build_basis(column) for column in columns], np.float32).reshape(-1, len(self._y))
        basis -= basis[:, :count].mean(1, keepdims=True)
        norms = np.linalg.norm(basis[:, :count], axis=1, keepdims=True)
        basis *= np.where(norms > 1e-6, 1 / np.maximum(norms, 1e-6), 0)
        self._basis = np.vstack([self._basis, basis])
        products = basis[:, :count] @ self._basis[:, :count].T
        self._gram = np.block([[self._gram, products[:, : len(self._gram)].T], [products]])

    def _build_basis(self, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        count, is_numeric = self._train_count, column.dtype.kind in "iufb"
        bins = (
            _assign_bins(column.to_numpy(float, na_value=np.nan), count) if is_numeric else pd.factorize(column)[0] + 1
        )
        bin_count = max(_BIN_COUNT, bins.max() + 1)
        sizes = np.bincount(bins[:count], minlength=bin_count)
        sums = np.array([np.bincount(bins[:count], y, bin_count) for y in self._y[:count].T])
        means = sums / (sizes + _PRIOR_ROWS)
        output = means[np.argmax((means * sums).sum(1))]
        scores = np.zeros(bin_count)
        if is_numeric and (total := sizes[1:].sum()):
            scores[1:] = ndtri((np.cumsum(sizes[1:]) - sizes[1:] / 2 + 0.5) / (total + 1))
        return scores[bins], output[bins] * count**0.5

    def compute_gains(self, is_allowed: np.ndarray, pass_count: int) -> np.ndarray:
        """Return each feature's gain in forward selection, of which every pass starts without the earlier features.

        Later passes find the substitutes of the best features, which a tree ensemble profits from, and count less.
        """
        gains, is_available = np.zeros(len(is_allowed)), is_allowed.copy()
        for index in range(pass_count):
            pass_gains = self._select_forward(np.repeat(is_available, 2)).reshape(-1, 2).sum(1)
            gains += pass_gains / 2**index
            is_available &= pass_gains == 0
        return gains

    def compute_single_scores(self) -> np.ndarray:
        """Return the fraction of the target's variance that each feature explains alone."""
        correlations = self._basis[:, : self._train_count] @ self._y[: self._train_count]
        return (correlations**2).sum(1).reshape(-1, 2).max(1)

    def get_correlations(self) -> np.ndarray:
        return np.abs(self._gram[::2, ::2])

    def _select_forward(self, is_available: np.ndarray) -> np.ndarray:
        count, gains = self._train_count, np.zeros(len(is_available))
        validation_basis, validation_residual = self._basis[:, count:], self._y[count:].copy()
        covariances = (self._basis[:, :count] @ self._y[:count]).astype(float)
        variances, residual_variance = np.diag(self._gram).astype(float), 1.0
        # Row k of `loadings` is the projection of each column on the k-th orthonormal direction, as in Cholesky.
        loadings, directions = np.empty((0, len(gains))), np.empty((0, len(validation_residual)), np.float32)
        # The bin means are fitted to the target, so they gain from noise about once for each bin.
        noise = np.tile([1, _BIN_COUNT / 2], len(gains) // 2) / count
        rejection_count = 0
        while rejection_count < _MAX_REJECTIONS:
            is_available &= variances > _MIN_RESIDUAL_VARIANCE
            train_gains = (covariances**2).sum(1) / np.maximum(variances, 1e-9)
            margins = np.where(is_available, train_gains - _MIN_GAIN_RATIO * residual_variance * noise, 0)
            if margins[best := int(margins.argmax())] <= 0:
                break
            is_available[best], norm = False, variances[best] ** 0.5
            direction = (validation_basis[best] - loadings[:, best].astype(np.float32) @ directions) / norm
            coefficients = covariances[best] / norm
            residual = validation_residual - np.outer(direction, coefficients)
            if len(residual) and residual.var(0).sum() >= validation_residual.var(0).sum():
                rejection_count += 1
                continue
            loading = (self._gram[best] - loadings[:, best] @ loadings) / norm
            loadings, directions = np.vstack([loadings, loading]), np.vstack([directions, direction.astype(np.float32)])
            covariances -= np.outer(loading, coefficients)
            variances -= loading**2
            gains[best], validation_residual = train_gains[best], residual
            residual_variance -= train_gains[best]
        return gains


def _assign_bins(values: np.ndarray, train_count: int) -> np.ndarray:
    """Return 0 for a null, and otherwise the bin from 1 between the quantiles of the training rows."""
    # A parallel sum varies in its last bits, which must not decide on which side of an edge equal values fall.
    values = values.clip(-1e38, 1e38).astype(np.float32)
    values[np.abs(values) < 1e-12 * np.abs(values[np.abs(values) < 1e38]).max(initial=0)] = 0
    sample = values[: train_count : train_count // _MAX_QUANTILE_ROWS + 1]
    sample = np.sort(sample[~np.isnan(sample)])
    bins = (~np.isnan(values)).view(np.uint8).copy()
    for edge in np.unique(sample[(_QUANTILES * len(sample)).astype(int)]) if len(sample) else ():
        bins += values > edge if edge < sample[-1] or edge == sample[0] else values >= edge
    return bins.astype(np.intp)
