"""The candidate regressors of a surrogate, each with its cross-validated predictions."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from kgfarm.utils.linalg import iterate_least_squares_path

type FeatureMatrices = Mapping[str, np.ndarray]
"""A matrix for each kind of feature, with a row for each table."""

_PENALTIES = 10.0 ** np.arange(-3, 1.6, 0.5)
_UNPENALIZED = 1e3
"""The kernel weight of a term that must not be shrunk."""
_FOLD_COUNT = 10
_MAX_SELECTED_FEATURES = 4
_KERNEL_WEIGHTS: list[dict[str, float]] = [
    {"embedding": 1},
    {"statistics": 1},
    {"statistics": 1, "embedding": 1},
    {"level": _UNPENALIZED, "probes": 1},
    {"level": _UNPENALIZED, "probes": 1, "embedding": 1},
    {"level": _UNPENALIZED, "probes": 1, "statistics": 1},
    {"level": _UNPENALIZED, "probes": 1, "statistics": 0.5, "embedding": 0.5},
]


@dataclass(frozen=True)
class CandidateRegressor:
    name: str
    held_out_predictions: np.ndarray
    """The prediction for each run when fitted without that run."""
    predict: Callable[[FeatureMatrices], np.ndarray]


def fit_candidates(features: FeatureMatrices, y: np.ndarray) -> Iterator[CandidateRegressor]:
    """Yield the mean, then kernel ridge regressions, then sparse linear regressions. `features` are standardized."""
    yield CandidateRegressor("the mean", (y.sum() - y) / (len(y) - 1), lambda new: np.full(_count_rows(new), y.mean()))
    for kind_weights in _KERNEL_WEIGHTS:
        if kind_weights.keys() <= features.keys():
            for use_rbf in (False, True):
                yield from _fit_kernel_ridges(features, y, kind_weights, use_rbf)
    if features.keys() - {"embedding"}:
        yield from _fit_sparse_regressions(features, y)


def _count_rows(features: FeatureMatrices) -> int:
    return len(next(iter(features.values())))


def _fit_kernel_ridges(
    features: FeatureMatrices, y: np.ndarray, kind_weights: Mapping[str, float], use_rbf: bool
) -> Iterator[CandidateRegressor]:
    """Yield a regressor for each penalty. One eigendecomposition gives the exact leave-one-out residuals of all."""

    def compute_kernel(new_features: FeatureMatrices) -> np.ndarray:
        kernel = np.full((_count_rows(new_features), len(y)), _UNPENALIZED)
        for kind, weight in kind_weights.items():
            left, right = new_features[kind], features[kind]
            if kind != "level":  # Soft clipping bounds the influence of one outlying feature.
                left, right = 3 * np.tanh(left / 3), 3 * np.tanh(right / 3)
            products = left @ right.T / left.shape[1]
            if use_rbf and kind != "level":
                squared_distances = (left * left).mean(1)[:, None] + (right * right).mean(1) - 2 * products
                products = 0.25 * products + np.exp(-squared_distances / 3)
            kernel += weight * products
        return kernel

    def predict(dual_coefficients: np.ndarray, new_features: FeatureMatrices) -> np.ndarray:
        return y.mean() + compute_kernel(new_features) @ dual_coefficients

    name = f"{'kernel ' * use_rbf}ridge on {', '.join(kind for kind in kind_weights if kind != 'level')}"
    eigenvalues, eigenvectors = np.linalg.eigh(compute_kernel(features))
    inverses = 1 / (eigenvalues[:, None] + _PENALTIES)
    duals = eigenvectors @ (inverses * (eigenvectors.T @ (y - y.mean()))[:, None])
    for dual_coefficients, residuals in zip(duals.T, (duals / (eigenvectors**2 @ inverses)).T, strict=True):
        yield CandidateRegressor(name, y - residuals, partial(predict, dual_coefficients))


def _stack_meta_features(features: FeatureMatrices) -> np.ndarray:
    return np.hstack([matrix for kind, matrix in features.items() if kind != "embedding"])


def _fit_sparse_regressions(features: FeatureMatrices, y: np.ndarray) -> Iterator[CandidateRegressor]:
    """Yield fits on few features, for an operator that is nearly one statistic, which ridge would shrink."""
    X, folds = _stack_meta_features(features), np.arange(len(y)) % _FOLD_COUNT
    max_count = min(_MAX_SELECTED_FEATURES, max(1, len(y) // 5))
    held_out_predictions = np.empty((max_count, len(y)))
    for fold in np.unique(folds):
        X_train, y_train, X_test = X[folds != fold], y[folds != fold], X[folds == fold]
        path = iterate_least_squares_path(X_train - X_train.mean(0), y_train - y_train.mean(), max_count)
        held_out_predictions[:, folds == fold] = [y_train.mean() + (X_test - X_train.mean(0)) @ step for step in path]

    def predict(coefficients: np.ndarray, new_features: FeatureMatrices) -> np.ndarray:
        return y.mean() + (_stack_meta_features(new_features) - X.mean(0)) @ coefficients

    for count, coefficients in enumerate(iterate_least_squares_path(X - X.mean(0), y - y.mean(), max_count), 1):
        name = f"least squares on {count} chosen feature{'s' * (count > 1)}"
        yield CandidateRegressor(name, held_out_predictions[count - 1], partial(predict, coefficients))
