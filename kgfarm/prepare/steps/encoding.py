"""Steps that encode labels, dates and text as numbers."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from kgfarm.prepare.data.column_table import ALL_TYPES, ColumnArray, ColumnTable, NamedColumns, split_matrix
from kgfarm.prepare.data.statistics import compute_mean_and_std, sum_by_group
from kgfarm.prepare.data.target import Target
from kgfarm.prepare.data.validation import COUNT, POSITIVE_COUNT
from kgfarm.prepare.steps.base import ColumnLabels, Step
from kgfarm.utils.dataframe_validation import format_cell
from kglids_ingest.tables import LogicalType

MAX_VOCABULARY_SIZE = 20_000
_WORD = re.compile(r"[^\W\d_]+|\d+")


class LabelEncodingStep(Step):
    default_types = (LogicalType.STRING, LogicalType.BOOLEAN)
    extra_types = ALL_TYPES


class OrdinalEncoder(LabelEncodingStep):
    """Number the values from 0, in sorted order. An unseen value becomes -1, and a missing value -2."""

    def fit_columns(self, table: ColumnTable, target: Any) -> None:
        self.levels_ = {name: column.get_distinct_values() for name, column in table.items()}

    def transform_columns(self, table: ColumnTable) -> NamedColumns:
        return [(name, ColumnArray(column.encode_values(self.levels_[name]) * 1.0)) for name, column in table.items()]


class OneHotEncoder(LabelEncodingStep):
    """Replace labels with an indicator for each frequent value, one for rare values, and one for missing values.

    The last two exist only if the fitted rows contain such values. An unseen value is 0 in all indicators.

    Parameters
    ----------
    max_levels : int, default=40
        Number of most frequent values that get an indicator each.
    """

    parameter_constraints = frozendict(max_levels=POSITIVE_COUNT)

    def __init__(self, columns: ColumnLabels = None, max_levels: int = 40) -> None:
        self.columns = columns
        self.max_levels = max_levels

    def fit_columns(self, table: ColumnTable, target: Any) -> None:
        self.levels_ = {name: column.get_most_frequent_values() for name, column in table.items()}
        self.columns_with_nulls_ = {name for name, column in table.items() if column.null_mask.any()}

    def transform_columns(self, table: ColumnTable) -> NamedColumns:
        for name, column in table.items():
            levels = self.levels_[name]
            codes = column.encode_values(levels)
            for level, code in sorted((level, code) for code, level in enumerate(levels[: self.max_levels])):
                yield f"{name}={format_cell(level)}", ColumnArray.from_mask(codes == code)
            if len(levels) > self.max_levels:
                yield f"{name} is rare", ColumnArray.from_mask(codes >= self.max_levels)
            if name in self.columns_with_nulls_:
                yield f"{name} is missing", ColumnArray.from_mask(column.null_mask)


class TargetEncoder(LabelEncodingStep):
    """Replace each label with its standardized mean target, shrunk toward 0 for rare labels, and cross-fitted."""

    requires_target = True

    def fit_columns(self, table: ColumnTable, target: Target) -> NamedColumns:
        self.levels_ = {name: column.get_distinct_values() for name, column in table.items()}
        self.target_names_, self.means_ = target.output_names, {}
        outputs: list[tuple[str, ColumnArray]] = []
        for name, column in table.items():
            codes, group_count = column.encode_values(self.levels_[name]) + 2, len(self.levels_[name]) + 2
            sums, counts = sum_by_group(codes, target.matrix, group_count)
            prior_weight = _estimate_prior_weight(sums, counts)
            self.means_[name] = sums / (counts + prior_weight)
            cells, inverse = np.unique(target.folds * group_count + codes, return_inverse=True)
            fold_sums, fold_counts = sum_by_group(inverse, target.matrix, len(cells))
            out_of_fold = (sums[codes] - fold_sums[inverse]) / (counts[codes] - fold_counts[inverse] + prior_weight)
            outputs += self._build_features(name, out_of_fold)
        return outputs

    def transform_columns(self, table: ColumnTable) -> NamedColumns:
        for name, column in table.items():
            yield from self._build_features(name, self.means_[name][column.encode_values(self.levels_[name]) + 2])

    def _build_features(self, name: str, means: np.ndarray) -> NamedColumns:
        return split_matrix([f"mean {target_name} by {name}" for target_name in self.target_names_], means)


def _estimate_prior_weight(sums: np.ndarray, counts: np.ndarray) -> float:
    """Return the weight of the global mean, in rows: the within-group over the between-group variance."""
    row_count, group_count = counts.sum(), np.count_nonzero(counts)
    explained = (sums**2 / np.maximum(counts, 1)).sum() / row_count
    within = max(1 - explained, 0) * row_count / max(row_count - group_count, 1)
    return float(np.clip(within / max(1 - within, 1e-3), 1, 100))


class DateParts(Step):
    """Replace a date with the standardized elapsed time and its phase in the year, month, week and day.

    A part that is constant in the fitted rows is omitted. A missing date is 0 in every part.
    """

    default_types = (LogicalType.DATE,)

    def fit_columns(self, table: ColumnTable, target: Any) -> None:
        self.scales_ = {name: compute_mean_and_std(column.values[:, None]) for name, column in table.items()}
        self.parts_ = {}
        for name, column in table.items():
            parts = self._compute_parts(name, column).items()
            self.parts_[name] = [part for part, values in parts if np.fmax.reduce(values) > np.fmin.reduce(values)]

    def transform_columns(self, table: ColumnTable) -> NamedColumns:
        for name, column in table.items():
            parts = self._compute_parts(name, column)
            for part in self.parts_[name] or ["elapsed"]:
                yield f"{name} {part}", ColumnArray(np.nan_to_num(parts[part]))

    def _compute_parts(self, name: str, column: ColumnArray) -> dict[str, np.ndarray]:
        times = pd.DatetimeIndex(column.to_array())
        mean, std = self.scales_[name]
        parts = {"elapsed": np.clip((column.values - mean) / std, -10, 10)}
        parts["day of month"] = (times.day.to_numpy() - 16) / 15
        hours = times.hour + times.minute / 60
        phases = {"year": times.day_of_year / 366, "week": times.day_of_week / 7, "day": hours / 24}
        for period, phase in phases.items():
            angle = 2 * np.pi * phase.to_numpy()
            parts |= {f"sin of {period}": np.sin(angle), f"cos of {period}": np.cos(angle)}
        return parts


class Words(Step):
    """Replace text with its length, indicators of frequent words and, given `y`, a cross-fitted ridge score.

    Parameters
    ----------
    count : int, default=16
        Number of most frequent words that get an indicator each. The score uses all words.
    """

    default_types = (LogicalType.NATURAL_LANGUAGE_TEXT,)
    extra_types = (LogicalType.STRING,)
    has_optional_target = True
    parameter_constraints = frozendict(count=COUNT)

    def __init__(self, columns: ColumnLabels = None, count: int = 16) -> None:
        self.columns = columns
        self.count = count

    def fit_columns(self, table: ColumnTable, target: Target | None) -> NamedColumns:
        self.target_names_ = target.output_names if target else ()
        self.vocabularies_, self.length_scales_, self.weights_ = {}, {}, {}
        outputs: list[tuple[str, ColumnArray]] = []
        for name, column in table.items():
            texts, counts = column.count_values()
            row_counts: Counter[str] = Counter()
            for text, count in zip(texts, counts.tolist(), strict=True):
                row_counts.update(dict.fromkeys(_split_words(text), count))
            ranked = sorted((-count, word) for word, count in row_counts.items() if 1 < count < len(column.values))
            self.vocabularies_[name] = [word for _, word in ranked[:MAX_VOCABULARY_SIZE]]
            self.length_scales_[name] = compute_mean_and_std(_compute_log_lengths(column, texts)[:, None])
            bag = self._build_bag_of_words(name, column)
            scores = np.empty((bag.shape[0], 0))
            if target:
                self.weights_[name], scores = _fit_word_weights(_normalize_rows(bag), target)
            outputs += self._build_features(name, column, bag, scores)
        return outputs

    def transform_columns(self, table: ColumnTable) -> NamedColumns:
        for name, column in table.items():
            bag = self._build_bag_of_words(name, column)
            scores = _normalize_rows(bag) @ self.weights_[name] if self.target_names_ else np.empty((bag.shape[0], 0))
            yield from self._build_features(name, column, bag, scores)

    def _build_bag_of_words(self, name: str, column: ColumnArray) -> sparse.csr_array:
        codes = {word: code for code, word in enumerate(self.vocabularies_[name])}
        texts = column.get_distinct_values()
        # The two empty texts are the rows for the codes -2 (null) and -1 (unseen).
        rows = [sorted(codes[word] for word in _split_words(text) if word in codes) for text in [*texts, "", ""]]
        offsets = np.cumsum([0, *map(len, rows)])
        indices = np.fromiter((code for row in rows for code in row), np.int64, offsets[-1])
        bag = sparse.csr_array((np.ones(len(indices)), indices, offsets), shape=(len(rows), len(codes)))
        return bag[column.encode_values(texts)]

    def _build_features(self, name: str, column: ColumnArray, bag: Any, scores: np.ndarray) -> NamedColumns:
        mean, std = self.length_scales_[name]
        log_lengths = _compute_log_lengths(column, column.get_distinct_values())
        yield f"{name} length", ColumnArray(np.clip((log_lengths - mean) / std, -5, 5))
        indicator_names = [f"{name} has {word}" for word in self.vocabularies_[name][: self.count]]
        yield from split_matrix(indicator_names, bag[:, : len(indicator_names)].toarray(), is_indicator=True)
        yield from split_matrix([f"mean {target} by words of {name}" for target in self.target_names_], scores)


def _split_words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def _compute_log_lengths(column: ColumnArray, texts: list[str]) -> np.ndarray:
    return np.log1p([*map(len, texts), 0, 0])[column.encode_values(texts)]


def _normalize_rows(bag: sparse.csr_array) -> sparse.csr_array:
    return sparse.diags_array(1 / np.sqrt(np.maximum(bag.sum(1), 1))) @ bag


def _fit_word_weights(bag: sparse.csr_array, target: Target, penalty: float = 1.5) -> tuple[np.ndarray, np.ndarray]:
    """Return ridge weights and cross-fitted scores, by conjugate gradients on all folds and outputs at once."""
    row_count, output_count = target.matrix.shape
    fit_count = target.folds.max() + 2  # One fit without each fold, and a last one on all rows.
    is_training_row = np.repeat(target.folds[:, None] != np.arange(fit_count), output_count, axis=1)
    residual = bag.T @ (np.tile(target.matrix, fit_count) * is_training_row)
    weights, direction, squared_norm = np.zeros_like(residual), residual, (residual**2).sum(0)
    for _ in range(15):
        product = bag.T @ (bag @ direction * is_training_row) + penalty * direction
        step_size = squared_norm / np.maximum((direction * product).sum(0), 1e-30)
        weights, residual = weights + step_size * direction, residual - step_size * product
        squared_norm, previous_norm = (residual**2).sum(0), squared_norm
        direction = residual + squared_norm / np.maximum(previous_norm, 1e-30) * direction
    scores = (bag @ weights).reshape(row_count, fit_count, output_count)
    return weights[:, -output_count:], scores[np.arange(row_count), target.folds]
