"""Converts a table to the input of the built-in models and the landmarkers: standardized floats, split 70/30."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from kglids_ingest.errors import InputError, make_unknown_name_error

TEST_FRACTION = 0.3
MIN_ROWS = 4
MAX_CATEGORIES = 64
"""A text column is one-hot encoded by its most frequent values only, so that an identifier column stays cheap."""


class TrainTestSplit(NamedTuple):
    X_train: np.ndarray
    y_train: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray


def get_target_column(frame: pd.DataFrame, target: str) -> pd.Series:
    if target not in frame.columns:
        raise make_unknown_name_error("column", target, frame.columns, "It is the operator's target.")
    return frame[target]


def to_float_array(column: pd.Series) -> np.ndarray:
    """Convert a `column` with a normalized dtype to floats, with times in seconds and NaN for null or infinity."""
    if column.dtype.kind == "M":
        column = column - pd.Timestamp(0, tz=column.dt.tz)
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if column.dtype.kind not in "biuf":
        raise InputError(f"Column {column.name!r} contains text. Specify a numeric target, or use a classifier.")
    values = column.to_numpy(np.float64, na_value=np.nan)
    return np.where(np.isfinite(values), values, np.nan)


def split_train_test(frame: pd.DataFrame, target: str, is_classification: bool) -> TrainTestSplit:
    """Split the rows that have a `target` as `train_test_split` does with seed 0. `frame` has normalized dtypes.

    Inputs are standardized with the statistics of the training rows, whose mean also replaces nulls.
    """
    column = get_target_column(frame, target)
    y = pd.factorize(column, sort=True)[0] if is_classification else to_float_array(column)
    indices = np.flatnonzero(y >= 0 if is_classification else ~np.isnan(y))
    if len(indices) < MIN_ROWS:
        raise InputError(f"target column {target!r} must have at least {MIN_ROWS} values, got {len(indices)}.")
    if frame.shape[1] < 2:
        raise InputError(f"The table has no column other than the target {target!r}. A model needs at least one input.")
    indices = indices[np.random.RandomState(0).permutation(len(indices))]
    test_count = math.ceil(TEST_FRACTION * len(indices))
    test, train = slice(test_count), slice(test_count, None)
    X, y = _encode_inputs([values for name, values in frame.items() if name != target])[indices], y[indices]
    is_present = ~np.isnan(X)
    means = np.where(is_present[train], X[train], 0).sum(0) / np.maximum(is_present[train].sum(0), 1)
    X = np.where(is_present, X - means, 0)
    X /= np.where(np.ptp(X[train], axis=0) > 0, X[train].std(0), 1)
    return TrainTestSplit(X[train], y[train], X[test], y[test])


def _encode_inputs(columns: list[pd.Series]) -> np.ndarray:
    encoded = [to_float_array(column) for column in columns if column.dtype.kind != "O"]
    for column in columns:
        if column.dtype.kind == "O":
            codes = pd.factorize(column, sort=True)[0]
            counts = np.bincount(codes[codes >= 0], minlength=1)
            encoded.append(codes[:, None] == np.sort(np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]))
    return np.column_stack(encoded).astype(np.float64, copy=False)
