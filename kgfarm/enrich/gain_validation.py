"""Measures how much joined features improve a model's held-out predictions, on folds that suit the rows."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from kgfarm.catalog.keys.profiles import hash_rows
from kgfarm.enrich.option import ColumnNames
from kgfarm.prepare.cross_validation import TrainTestIndices, make_custom_splits, make_stratified_splits
from kgfarm.prepare.data.column_table import ColumnTable, find_columns, take_rows, to_filled_matrix
from kgfarm.prepare.data.sample import TableSample
from kgfarm.prepare.data.target import Target, encode_target
from kgfarm.prepare.proxy_models import ProxyModel
from kgfarm.prepare.steps import StandardScaler, TargetEncoder
from kgfarm.prepare.trials import MIN_TRIAL_ROWS
from kglids_ingest.errors import InputError
from kglids_ingest.tables import LogicalType

_FOLD_COUNT = 3
_FIRST_TEST_QUANTILE = 0.4
_TIMES_PER_BLOCK = 20
_MIN_ENTITIES = 12
"""With fewer, a model could not learn from some entities what holds for the others."""


class _Validation(NamedTuple):
    target: Target
    splits: Sequence[TrainTestIndices]
    blocks: np.ndarray
    """For each row, the index of its block of consecutive times. Errors are centered within a block."""


class GainValidator:
    """Validates forward in time if rows have different `times`, and otherwise keeps each key in one fold.

    A target that drifts is fitted by any other series that drifts. Forward in time, errors are therefore centered
    within short blocks, so that a feature gains by predicting variation and not by guessing the current level.
    """

    def __init__(
        self, sample: pd.DataFrame, target: str, unused_names: Collection[str], times: pd.DatetimeIndex | None
    ) -> None:
        if len(sample) < MIN_TRIAL_ROWS:
            raise InputError(
                f"Measuring gain requires at least {MIN_TRIAL_ROWS} rows with a target, got {len(sample)}."
            )
        self._sample, self._y = sample, sample[[target]]
        self._base_table = _convert_features(sample.drop(columns=list(unused_names)).add_prefix("original "))
        self._forward = None if times is None else _make_forward_validation(encode_target(self._y), times)
        self._get_baseline = cache(self._compute_baseline)

    def measure_gain(self, features: pd.DataFrame, keys: ColumnNames) -> float:
        """Return the fraction of the target's held-out variance that `features` explain beyond the frame's columns."""
        validation, null_loss, base_loss = self._get_baseline(() if self._forward else self._get_repeating_keys(keys))
        loss = _compute_loss(self._base_table | _convert_features(features.add_prefix("joined ")), validation)
        return round(max(base_loss - loss, 0) / null_loss, 4) if null_loss > 1e-12 else 0.0

    def _get_repeating_keys(self, keys: ColumnNames) -> ColumnNames:
        return keys if _MIN_ENTITIES <= len(np.unique(hash_rows(self._sample, keys))) < len(self._sample) else ()

    def _compute_baseline(self, keys: ColumnNames) -> tuple[_Validation, float, float]:
        validation = self._forward or self._make_shuffled_validation(keys)
        null_loss = _compute_loss({}, validation)
        return validation, null_loss, min(_compute_loss(self._base_table, validation), null_loss)

    def _make_shuffled_validation(self, keys: ColumnNames) -> _Validation:
        target, rows = encode_target(self._y, groups=hash_rows(self._sample, keys) if keys else None), len(self._y)
        if keys:
            return _Validation(target, make_custom_splits(_FOLD_COUNT, target, np.arange(rows)), np.zeros(rows, int))
        return _Validation(target, make_stratified_splits(target, _FOLD_COUNT), np.zeros(rows, int))


def _make_forward_validation(target: Target, times: pd.DatetimeIndex) -> _Validation | None:
    """Return expanding folds in which equal times stay together, or None if the times allow none."""
    ranks = pd.factorize(times, sort=True)[0]  # A null time gets -1, and is in no fold.
    if np.count_nonzero(ranks >= 0) < MIN_TRIAL_ROWS:
        return None
    quantiles = np.linspace(_FIRST_TEST_QUANTILE, 1, _FOLD_COUNT, endpoint=False)
    starts = np.unique(np.quantile(ranks[ranks >= 0], quantiles, method="higher").clip(1))
    splits = [
        (np.flatnonzero((ranks >= 0) & (ranks < start)), np.flatnonzero((ranks >= start) & (ranks < stop)))
        for start, stop in pairwise([*starts, ranks.max() + 1])
    ]
    splits = [(train, test) for train, test in splits if len(train) >= MIN_TRIAL_ROWS // 4 and len(test) > 1]
    return _Validation(target, splits, ranks // _TIMES_PER_BLOCK) if splits else None


def _convert_features(features: pd.DataFrame) -> ColumnTable:
    if not len(features.columns):
        return {}
    table = TableSample.from_frame(features, len(features)).table
    dates = find_columns(table, LogicalType.DATE)
    return {name: column for name, column in table.items() if name not in dates}


def _compute_loss(table: ColumnTable, validation: _Validation) -> float:
    """Return the mean squared held-out error of the better of a linear and a boosted model."""
    target, losses = validation.target, np.zeros(2)
    for train_indices, test_indices in validation.splits:
        train, test = take_rows(table, train_indices), take_rows(table, test_indices)
        train_target, y_train = target.take_rows(train_indices), target.matrix[train_indices]
        for step in (TargetEncoder(), StandardScaler()) if table else ():
            train, test = step.fit_table(train, train_target), step.transform_table(test)
        names = find_columns(train, LogicalType.FLOAT)
        for index, model in enumerate((ProxyModel("linear"), ProxyModel("boosting"))):
            errors = target.matrix[test_indices]
            if names:
                X_train, X_test = to_filled_matrix(train, names), to_filled_matrix(test, names)
                errors = errors - model.fit_predict(X_train, replace(train_target, task="regression"), y_train, X_test)
            block_means = pd.DataFrame(errors).groupby(validation.blocks[test_indices]).transform("mean")
            losses[index] += ((errors - block_means.to_numpy()) ** 2).sum()
    return float(losses.min()) / sum(len(test_indices) for _, test_indices in validation.splits)
