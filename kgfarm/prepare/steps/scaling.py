"""Scalers and unary transforms. Each maps a number to a number, and preserves nulls."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from kgfarm.prepare.data.column_table import ColumnTable, NamedColumns, split_matrix, to_matrix
from kgfarm.prepare.data.statistics import MAX_MAGNITUDE, compute_mean_and_std, compute_quantiles
from kgfarm.prepare.data.validation import POSITIVE_NUMBER
from kgfarm.prepare.steps.base import ColumnLabels, Step
from kgfarm.utils.dataframe_validation import to_column_names

CLIP_MARGIN = 3


class ElementwiseStep(Step):
    """Base class of scalers and unary transforms. Inputs are clipped to three times the fitted range outside it.

    Parameters
    ----------
    skip : list of column labels, optional
        Columns to leave unchanged, such as integers that a later step encodes as labels.
    """

    selects_indicators = False

    def __init__(self, columns: ColumnLabels = None, skip: ColumnLabels = None) -> None:
        self.columns = columns
        self.skip = skip

    def fit_columns(self, table: ColumnTable, target: Any) -> None:
        values = np.clip(to_matrix(table), -MAX_MAGNITUDE, MAX_MAGNITUDE)
        self.min_, self.max_ = np.nan_to_num([np.fmin.reduce(values), np.fmax.reduce(values)])
        self._fit_parameters(values)

    def transform_columns(self, table: ColumnTable) -> NamedColumns:
        margin = CLIP_MARGIN * _replace_zero_scale(self.max_ - self.min_)
        return split_matrix(table, self._map_values(np.clip(to_matrix(table), self.min_ - margin, self.max_ + margin)))

    def _select_inputs(self, table: ColumnTable) -> list[str]:
        skipped_names = () if self.skip is None else to_column_names(self.skip)
        return [name for name in super()._select_inputs(table) if name not in skipped_names]

    def _fit_parameters(self, values: np.ndarray) -> None:
        """Fit the parameters of `_map_values`. `min_` and `max_` are already set."""

    def _map_values(self, values: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class AffineScaler(ElementwiseStep):
    center_: np.ndarray | float
    scale_: np.ndarray

    def _map_values(self, values: np.ndarray) -> np.ndarray:
        return (values - self.center_) / self.scale_


class StandardScaler(AffineScaler):
    """Scale to mean 0 and standard deviation 1."""

    def _fit_parameters(self, values: np.ndarray) -> None:
        self.center_, self.scale_ = compute_mean_and_std(values)


class MinMaxScaler(AffineScaler):
    """Scale the fitted range to [0, 1]."""

    def _fit_parameters(self, values: np.ndarray) -> None:
        self.center_, self.scale_ = self.min_, _replace_zero_scale(self.max_ - self.min_)


class RobustScaler(AffineScaler):
    """Scale to median 0 and interquartile range 1, or standard deviation 1 if that range is 0."""

    def _fit_parameters(self, values: np.ndarray) -> None:
        low, self.center_, high = compute_quantiles(values, [0.25, 0.5, 0.75])
        self.scale_ = np.where(high > low, high - low, compute_mean_and_std(values)[1])


class MaxAbsScaler(AffineScaler):
    """Scale the maximum absolute value to 1."""

    def _fit_parameters(self, values: np.ndarray) -> None:
        self.center_, self.scale_ = 0.0, _replace_zero_scale(np.maximum(-self.min_, self.max_))


class Log(ElementwiseStep):
    """Take the natural logarithm. A column whose minimum is 0 or less is first shifted to a minimum of 1."""

    def _map_values(self, values: np.ndarray) -> np.ndarray:
        shift = np.where(self.min_ > 0, 0, 1 - self.min_)
        return np.log(np.maximum(values + shift, np.where(self.min_ > 0, self.min_ / 100, 0.5)))


class Sqrt(ElementwiseStep):
    """Take the square root. A column with negative values is first shifted to a minimum of 0."""

    def _map_values(self, values: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(values - np.minimum(self.min_, 0), 0))


class Square(ElementwiseStep):
    """Take the square."""

    def _map_values(self, values: np.ndarray) -> np.ndarray:
        return values**2


class Tanh(StandardScaler):
    """Take the hyperbolic tangent of the z-score. On unscaled values it would saturate."""

    def _map_values(self, values: np.ndarray) -> np.ndarray:
        return np.tanh(super()._map_values(values))


class Quantile(ElementwiseStep):
    """Map each value's rank among the fitted values to a standard normal distribution."""

    def _fit_parameters(self, values: np.ndarray) -> None:
        probabilities = (np.arange(64) + 0.5) / 64
        self.knots_ = []
        for quantiles in compute_quantiles(values, probabilities).T:
            knots, first_indices, counts = np.unique(quantiles, return_index=True, return_counts=True)
            self.knots_.append((knots, ndtri((first_indices + counts / 2) / len(probabilities))))

    def _map_values(self, values: np.ndarray) -> np.ndarray:
        mapped = np.array([np.interp(column, *knots) for column, knots in zip(values.T, self.knots_, strict=True)])
        return np.where(np.isnan(values), np.nan, mapped.T)


class Squash(ElementwiseStep):
    """Soft-clip scaled values, so that one extreme row cannot dominate a model.

    Parameters
    ----------
    limit : float, default=5.0
        Upper bound of the absolute output.
    """

    parameter_constraints = frozendict(limit=POSITIVE_NUMBER)

    def __init__(self, columns: ColumnLabels = None, limit: float = 5.0, skip: ColumnLabels = None) -> None:
        super().__init__(columns, skip)
        self.limit = limit

    def _map_values(self, values: np.ndarray) -> np.ndarray:
        return values / (1 + (values / self.limit) ** 4) ** 0.25


def _replace_zero_scale(scale: np.ndarray) -> np.ndarray:
    return np.where(scale > 0, scale, 1.0)
