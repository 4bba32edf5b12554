"""Steps for missing values and outliers. An infinite number is treated as missing."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
lazy from sklearn.neighbors import LocalOutlierFactor

from kgfarm.prepare.data import column_table
from kgfarm.prepare.data.column_table import ALL_TYPES, ColumnArray, ColumnTable, NamedColumns
from kgfarm.prepare.data.statistics import compute_mean_and_std, compute_quantiles, compute_z_scores, find_top_indices
from kgfarm.prepare.data.validation import NUMBER, POSITIVE_COUNT
from kgfarm.prepare.steps.base import ColumnLabels, Step
from kgfarm.utils.dataframe_validation import normalize_column_dtype, validate_column_names
from kgfarm.utils.linalg import solve_ridge
from kglids_ingest.errors import make_unknown_name_error
from kglids_ingest.identifiers import make_natural_sort_key
from kglids_ingest.sampling import sample_row_indices
from kglids_ingest.tables import LogicalType, type_frame
from kglids_ingest.tables.types.arrow import EXACT_FLOAT

EMPTY_COLUMN_LABEL = "missing"  # The fill value for a label column that is entirely null.
MAX_IMPUTE_ROWS = 5000
MAX_IMPUTE_LEVELS = 12  # Only the most frequent labels of a column are predicted or used as predictors.
MAX_IMPUTE_PREDICTORS = 20
MAX_REFERENCE_ROWS = 1000
OUTLIER_DISTANCE = 1.5  # From the median, in units of the range between the 5th and 95th percentiles.


class Drop(Step):
    """Remove the rows that have a missing value in any of the columns."""

    default_types = ALL_TYPES

    def transform_columns(self, table: ColumnTable) -> NamedColumns:
        return table.items()

    def find_complete_rows(self, table: ColumnTable, row_count: int) -> np.ndarray:
        return ~np.any([np.zeros(row_count, bool), *(table[name].null_mask for name in self.inputs_)], axis=0)

    def _build_output(self, X: Any, frame: pd.DataFrame, before: ColumnTable, after: ColumnTable) -> Any:
        return super()._build_output(X, frame, before, after)[self.find_complete_rows(after, len(frame))]


class MissingIndicator(Step):
    """Add a column that is 1 where a value is missing."""

    extra_types = ALL_TYPES
    retains_inputs = True

    def transform_columns(self, table: ColumnTable) -> NamedColumns:
        return [(f"{name} is missing", ColumnArray.from_mask(column.null_mask)) for name, column in table.items()]


class FillNa(Step):
    """Fill missing values with a statistic of the fitted rows.

    Parameters
    ----------
    strategy : {"median", "mean", "mode"}, default="median"
        Statistic for numbers and dates. Labels always get the mode.
    """

    default_types = ALL_TYPES

    def __init__(self, columns: ColumnLabels = None, strategy: str = "median") -> None:
        self.columns = columns
        self.strategy = strategy

    def fit_columns(self, table: ColumnTable, target: Any) -> None:
        if self.strategy not in (strategies := ("median", "mean", "mode")):
            raise make_unknown_name_error("strategy", self.strategy, strategies)
        self.fill_values_: dict[str, Any] = {}
        if self.strategy != "mode" and (names := column_table.find_columns(table, LogicalType.FLOAT, LogicalType.DATE)):
            values = column_table.to_matrix(table, names)
            statistics = compute_mean_and_std(values) if self.strategy == "mean" else compute_quantiles(values, [0.5])
            self.fill_values_.update(zip(names, statistics[0].tolist(), strict=True))
        for name in table.keys() - self.fill_values_.keys():
            distinct_values, counts = table[name].count_values()
            default = EMPTY_COLUMN_LABEL if table[name].has_labels else 0.0
            self.fill_values_[name] = distinct_values[counts.argmax()] if distinct_values else default

    def transform_columns(self, table: ColumnTable) -> NamedColumns:
        return [(name, _fill_nulls(column, [self.fill_values_[name]])) for name, column in table.items()]

    def get_imputed_columns(self) -> list[str]:
        return self.inputs_

    def _build_changed_column(self, series: pd.Series, before: ColumnArray, after: ColumnArray) -> Any:
        return merge_imputed_values(series, before, after)


def merge_imputed_values(series: pd.Series, before: ColumnArray, after: ColumnArray) -> pd.Series:
    """Copy only the changed cells into `series`, since floats and trimmed labels may not represent the rest exactly."""
    series, imputed = normalize_column_dtype(series), pd.Series(after.to_array())
    if series.dtype.kind == "m":
        imputed = pd.to_timedelta(imputed, "s").astype(series.dtype)
    elif series.dtype.kind == imputed.dtype.kind == "M":
        unit = "ns" if series.dt.unit == "ns" else "us"
        series, imputed = series.dt.as_unit(unit), imputed.dt.as_unit(unit)
    elif after.is_numeric and np.abs(after.values).max(initial=0) > EXACT_FLOAT:
        series = type_frame(series.to_frame()).iloc[:, 0] if series.dtype.kind == "O" else series
        if series.dtype.kind == "i":
            imputed = imputed.round().clip(upper=np.nextafter(2.0**63, 0)).astype(series.dtype)
    return series.mask(before.values != after.values, imputed) if series.dtype == imputed.dtype else imputed


def _fill_nulls(column: ColumnArray, fill_values: Any) -> ColumnArray:
    """Replace the nulls of `column` with `fill_values`: one value for all nulls, or one per null."""
    if not (null_mask := column.null_mask).any():
        return column
    values, levels = column.values.copy(), column.levels
    if column.has_labels:
        code_by_level = {level: code for code, level in enumerate(levels)}
        fill_values = [code_by_level.setdefault(level, len(code_by_level)) for level in fill_values]
        levels = tuple(code_by_level)
    values[null_mask] = fill_values
    return replace(column, values=values, levels=levels)


class Interpolate(FillNa):
    """Interpolate numbers and dates linearly, and forward-fill labels. The rows must be ordered."""

    reads_adjacent_rows = True

    def transform_columns(self, table: ColumnTable) -> NamedColumns:
        for name, column in table.items():
            present_indices, row_indices = np.flatnonzero(~column.null_mask), np.arange(len(column.values))
            if len(present_indices) in (0, len(row_indices)):
                yield name, _fill_nulls(column, [self.fill_values_[name]])
            elif column.has_labels:
                previous = np.maximum(np.searchsorted(present_indices, row_indices, side="right") - 1, 0)
                yield name, column.with_values(column.values[present_indices[previous]])
            else:
                yield name, column.with_values(np.interp(row_indices, present_indices, column.values[present_indices]))


class Impute(FillNa):
    """Predict each missing value by ridge regression on the most correlated columns of its row.

    Parameters
    ----------
    using : list of column labels, optional
        Columns to predict from. By default, all columns. They must not include the prediction target.
    """

    def __init__(self, columns: ColumnLabels = None, using: ColumnLabels = None) -> None:
        super().__init__(columns)
        self.using = using

    def _select_columns_to_convert(self, names: list[str]) -> list[str]:
        return list({*super()._select_columns_to_convert(names), *self._select_predictors(names)})

    def _select_predictors(self, names: list[str]) -> list[str]:
        return names if self.using is None else validate_column_names(names, self.using)

    def _select_context(self, table: ColumnTable) -> list[str]:
        names = sorted(self._select_predictors(list(table)), key=make_natural_sort_key)
        return [name for name in names if table[name].type != LogicalType.NATURAL_LANGUAGE_TEXT]

    def fit_columns(self, table: ColumnTable, target: Any) -> None:
        super().fit_columns(table, target)
        row_indices = sample_row_indices(len(table[self.inputs_[0]].values), MAX_IMPUTE_ROWS)
        table = column_table.take_rows(table, row_indices)
        label_columns = [name for name, column in table.items() if column.has_labels]
        self.levels_ = {name: table[name].get_most_frequent_values(MAX_IMPUTE_LEVELS) for name in label_columns}
        blocks = {name: self._encode_column(name, column) for name, column in table.items()}
        predictors = [(name, index) for name in self.context_ for index in range(blocks[name].shape[1])]
        values = np.hstack([np.empty((len(row_indices), 0)), *(blocks[name] for name in self.context_)])
        (mean, std), z_scores = compute_mean_and_std(values), compute_z_scores(values)
        predictor_columns = np.array([name for name, _ in predictors], object)
        self.models_ = {}
        for name in self.inputs_:
            is_present = ~table[name].null_mask
            if table[name].type == LogicalType.NATURAL_LANGUAGE_TEXT or is_present.sum() < 3:
                continue
            outputs, center = blocks[name][is_present], blocks[name][is_present].mean(0)
            correlations = np.abs(z_scores.T @ compute_z_scores(blocks[name])).max(1) * (predictor_columns != name)
            indices = find_top_indices(correlations, min(MAX_IMPUTE_PREDICTORS, int(np.count_nonzero(correlations))))
            if len(indices):
                inputs = z_scores[:, indices][is_present]
                offset = inputs.mean(0)
                inputs = inputs - offset
                weights = solve_ridge(inputs.T @ inputs, inputs.T @ (outputs - center), 3.0)
                model = (mean[indices], std[indices], weights, center - offset @ weights)
                self.models_[name] = ([predictors[index] for index in indices], model, (outputs.min(0), outputs.max(0)))

    def transform_columns(self, table: ColumnTable) -> NamedColumns:
        blocks = {name: self._encode_column(name, table[name]) for name in self.context_}
        for name in self.inputs_:
            column, fill_values = table[name], [self.fill_values_[name]]
            if name in self.models_ and (null_mask := column.null_mask).any():
                predictors, (mean, std, weights, intercept), bounds = self.models_[name]
                inputs = np.array([blocks[predictor][null_mask, index] for predictor, index in predictors]).T
                predictions = np.nan_to_num((inputs - mean) / std) @ weights + intercept
                if column.has_labels:
                    fill_values = [self.levels_[name][index] for index in predictions.argmax(1)]
                else:
                    fill_values = np.clip(predictions, *bounds)[:, 0]
            yield name, _fill_nulls(column, fill_values)

    def _encode_column(self, name: str, column: ColumnArray) -> np.ndarray:
        if not column.has_labels:
            return column.values[:, None]
        one_hot = column.encode_values(self.levels_[name])[:, None] == np.arange(len(self.levels_[name]))
        return np.where(column.null_mask[:, None], np.nan, one_hot)


class Outliers(FillNa):
    """Replace outliers and missing values with the median.

    An outlier is further from its column's median than 1.5 times the range between the 5th and 95th percentiles,
    in a row whose local outlier factor exceeds `threshold`.

    Parameters
    ----------
    neighbours : int, default=20
        Number of neighbors for the local outlier factor.
    threshold : float, default=1.5
        Local outlier factor above which a row can contain outliers.
    """

    parameter_constraints = frozendict(neighbours=POSITIVE_COUNT, threshold=NUMBER)

    def __init__(self, columns: ColumnLabels = None, neighbours: int = 20, threshold: float = 1.5) -> None:
        super().__init__(columns)
        self.neighbours = neighbours
        self.threshold = threshold

    def fit_columns(self, table: ColumnTable, target: Any) -> None:
        super().fit_columns(table, target)
        self.numeric_columns_ = column_table.find_columns(table, LogicalType.FLOAT)
        if self.numeric_columns_:
            values = column_table.to_matrix(table, self.numeric_columns_)
            values = values[sample_row_indices(len(values), 20 * MAX_REFERENCE_ROWS)]
            low, self.center_, high = compute_quantiles(values, [0.05, 0.5, 0.95])
            self.scale_ = np.where(high > low, high - low, np.inf)  # The rare value of a flag is not an outlier.
            self.reference_rows_ = self._scale_values(values[sample_row_indices(len(values), MAX_REFERENCE_ROWS)])

    def find_outliers(self, table: ColumnTable) -> dict[str, np.ndarray]:
        """Return a row mask for each column that contains outliers."""
        if not self.numeric_columns_ or len(self.reference_rows_) <= self.neighbours:
            return {}
        scaled = self._scale_values(column_table.to_matrix(table, self.numeric_columns_))
        is_outlier = np.abs(scaled) > OUTLIER_DISTANCE
        if (is_candidate := is_outlier.any(1)).any():
            distinct_rows = np.unique(self.reference_rows_, axis=0)  # Duplicates would make the density infinite.
            if len(distinct_rows) > self.neighbours:
                model = LocalOutlierFactor(self.neighbours, algorithm="brute", novelty=True).fit(distinct_rows)
                is_outlier[is_candidate] &= -model.score_samples(scaled[is_candidate])[:, None] > self.threshold
        return {name: mask for name, mask in zip(self.numeric_columns_, is_outlier.T, strict=True) if mask.any()}

    def transform_columns(self, table: ColumnTable) -> NamedColumns:
        masks = self.find_outliers(table).items()
        nulled = {name: table[name].with_values(np.where(mask, np.nan, table[name].values)) for name, mask in masks}
        return super().transform_columns(table | nulled)

    def _scale_values(self, values: np.ndarray) -> np.ndarray:
        return np.clip(np.nan_to_num((values - self.center_) / self.scale_), -1e9, 1e9)
