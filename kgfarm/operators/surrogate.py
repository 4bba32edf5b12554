"""An operator's surrogate: an ensemble weighted by cross-validation on its runs, with conformal intervals."""

import math

import numpy as np
lazy from scipy.special import stdtrit

from kgfarm.operators.regressors import FeatureMatrices, fit_candidates
from kgfarm.utils.linalg import softmax

COVERAGE = 0.9
MIN_RUNS = 3
_WEIGHT_EXPONENT = 0.25
"""How strongly the ensemble favors candidates with a low cross-validated error. 0.5 would weight by likelihood."""
_MIN_RELATIVE_MARGIN = 1e-10
_MAX_ERROR_RATIO = 2 / 3
"""A model has signal if its error is significantly below this fraction of the mean's."""


def _compute_log_floor(values: np.ndarray) -> np.ndarray:
    """Return the lower bound that each column is clipped to before a log transform, or 0 if it allows none.

    One table with a constant target has errors near 0, whose logarithms would outweigh all other runs.
    """
    return np.where(values.min(0) >= 0, np.quantile(values, 0.1, 0) / 20, 0)


class _FeatureScaler:
    """Imputes and standardizes one kind of feature, after a log transform of positive columns if `use_log`."""

    def __init__(self, matrix: np.ndarray, use_log: bool, is_embedding: bool) -> None:
        self.medians = np.nanmedian(np.where(np.isnan(matrix).all(0), 0, matrix), 0)
        floor = _compute_log_floor(np.where(np.isnan(matrix), self.medians, matrix))
        self.is_log_column = (floor > 0) & (use_log and not is_embedding)
        self.floor = np.where(self.is_log_column, floor, 1)
        matrix = self._impute_and_log(matrix)
        self.mean, std = matrix.mean(0), matrix.std(0)
        # An embedding's dimensions have one unit, so those with a low variance must not be amplified.
        std = np.full_like(std, _compute_rms(std)) if is_embedding else std
        self.std = np.where(std > 1e-9 * np.abs(self.mean), std, np.inf)

    def _impute_and_log(self, matrix: np.ndarray) -> np.ndarray:
        matrix = np.where(np.isnan(matrix), self.medians, matrix)
        return np.where(self.is_log_column, np.log(np.maximum(matrix, self.floor)), matrix)

    def transform(self, matrix: np.ndarray) -> np.ndarray:
        return (self._impute_and_log(matrix) - self.mean) / self.std


class _Ensemble:
    """The candidate regressors of `values`, or of their logarithms, weighted by cross-validated error."""

    def __init__(self, features: FeatureMatrices, values: np.ndarray, use_log: bool) -> None:
        self.use_log = use_log
        self.y = y = np.log(np.maximum(values, _compute_log_floor(values))) if use_log else values
        self._scalers = {kind: _FeatureScaler(features[kind], use_log, kind == "embedding") for kind in features}
        self._candidates = list(fit_candidates(self._scale_features(features), y))
        predictions = np.array([candidate.held_out_predictions for candidate in self._candidates])
        losses = (predictions - y) ** 2
        self._weights = _compute_weights(losses.sum(1), len(y))
        self.name = self._candidates[self._weights.argmax()].name + ", in logarithms" * use_log
        # Each run is scored with weights computed without it. Otherwise the errors would be optimistic.
        held_out_weights = _compute_weights(np.maximum(losses.sum(1, keepdims=True) - losses, 0), len(y) - 1)
        self.held_out_predictions = (held_out_weights * predictions).sum(0)
        self.errors = np.abs(self.held_out_predictions - y)
        self.baseline_errors = np.abs(predictions[0] - y)
        # The negative log-likelihood in the operator's unit, so that the linear and log scales are comparable.
        self.loss = np.log(self.errors.mean() + 1e-300) + use_log * y.mean()

    def _scale_features(self, features: FeatureMatrices) -> FeatureMatrices:
        return {kind: scaler.transform(features[kind]) for kind, scaler in self._scalers.items()}

    def predict(self, features: FeatureMatrices) -> np.ndarray:
        scaled, indices = self._scale_features(features), np.flatnonzero(self._weights > 1e-3 * self._weights.max())
        return np.average([self._candidates[index].predict(scaled) for index in indices], 0, self._weights[indices])

    def inverse_transform(self, y: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(y, 700)) if self.use_log else y


class Surrogate:
    """Predicts `values` from `features`, which have a row for each run and NaN for a missing feature."""

    def __init__(self, features: FeatureMatrices, values: np.ndarray) -> None:
        features = {kind: matrix for kind, matrix in features.items() if matrix.shape[1]}
        log_options = [False, True] if _compute_log_floor(values) > 0 and np.ptp(values) else [False]
        ensembles = (_Ensemble(features, values, use_log) for use_log in log_options)
        self._ensemble = ensemble = min(ensembles, key=lambda ensemble: ensemble.loss)
        self.method = ensemble.name
        errors = ensemble.inverse_transform(ensemble.held_out_predictions) - values
        self.metrics = {
            "rmse": _compute_rms(errors),
            "mae": float(np.abs(errors).mean()),
            "rmse_of_mean": _compute_rms(values - values.mean()) * len(values) / (len(values) - 1),
        }
        self.has_signal = _is_significantly_positive(_MAX_ERROR_RATIO * ensemble.baseline_errors - ensemble.errors)
        self._margin = max(_compute_margin(ensemble.errors), _MIN_RELATIVE_MARGIN * np.abs(ensemble.y).max())

    def predict(self, features: FeatureMatrices, margin_factor: np.ndarray | float = 1.0) -> np.ndarray:
        """Return three rows: the estimates, and the lower and upper bounds of their intervals."""
        y, margin = self._ensemble.predict(features), self._margin * margin_factor
        return self._ensemble.inverse_transform(np.array([y, y - margin, y + margin]))


def _compute_weights(losses: np.ndarray, run_count: int) -> np.ndarray:
    """Return weights that sum to 1 over the first axis of `losses`, which is the candidates'."""
    return softmax(-_WEIGHT_EXPONENT * run_count * np.log(losses.T + 1e-300)).T


def _compute_rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _compute_margin(errors: np.ndarray) -> float:
    """Return the conformal quantile of `errors`, or one from Student's t if there are too few for that."""
    rank = COVERAGE * (len(errors) + 1)
    if rank <= len(errors):
        return float(np.interp(rank, np.arange(1, len(errors) + 1), np.sort(errors)))
    return float(max(errors.max(), stdtrit(len(errors) - 1, 0.5 + COVERAGE / 2) * _compute_rms(errors)))


def _is_significantly_positive(differences: np.ndarray) -> bool:
    """Run a one-sided t-test at 97.5% on the mean of `differences`."""
    standard_error = differences.std(ddof=1) / math.sqrt(len(differences))
    return bool(differences.mean() > stdtrit(len(differences) - 1, 0.975) * standard_error)
