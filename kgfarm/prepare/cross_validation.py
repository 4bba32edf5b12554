"""The cross-validation splits of trials."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, check_cv

from kgfarm.prepare.data.target import Target
from kglids_ingest.errors import InputError

type TrainTestIndices = tuple[np.ndarray, np.ndarray]


def make_stratified_splits(target: Target, fold_count: int) -> list[TrainTestIndices]:
    """Return shuffled splits that are stratified by class, or by the rank of a regression target."""
    order = np.lexsort([target.make_rng().random(len(target)), target.values])
    folds = np.empty(len(target), np.intp)
    folds[order] = np.arange(len(target)) % fold_count
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(fold_count)]


def make_custom_splits(cv: Any, target: Target, row_indices: np.ndarray) -> list[TrainTestIndices]:
    """Return the splits of `cv` as indices into `row_indices`, the sampled rows that `target` aligns with."""
    try:
        if target.groups is not None and (cv is None or isinstance(cv, Integral)):
            cv = GroupKFold(cv or min(3, len(np.unique(target.groups))))
        # Index pairs and a PredefinedSplit refer to the rows of the full frame.
        is_predefined = hasattr(cv, "test_fold") or not (hasattr(cv, "split") or isinstance(cv, Integral))
        cv = check_cv(cv, target.values, classifier=target.task == "classification")
        if is_predefined:
            splits = [[_find_sampled_rows(row_indices, np.asarray(part)) for part in split] for split in cv.split()]
        else:
            with warnings.catch_warnings(action="ignore"):  # A splitter warns about groups that it does not use.
                splits = list(cv.split(row_indices, target.values, target.groups))
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(f"cv cannot split these rows ({error}). Correct it, or pass groups to fit.") from error
    if not (usable_splits := [(train, test) for train, test in splits if len(train) > 1 and len(test)]):
        raise InputError("cv must yield a split with at least 2 training rows and 1 test row. Use larger folds.")
    return usable_splits


def _find_sampled_rows(row_indices: np.ndarray, selection: np.ndarray) -> np.ndarray:
    """Return the indices into `row_indices` of the rows in `selection`, which is a mask or an index array."""
    return np.flatnonzero(selection[row_indices] if selection.dtype == bool else np.isin(row_indices, selection))
