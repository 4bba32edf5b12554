"""Cross-validates lists of steps with a proxy model, fitting every step inside each fold."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from kgfarm.prepare.cross_validation import TrainTestIndices, make_stratified_splits
from kgfarm.prepare.data.column_table import ColumnTable, find_columns, take_rows, to_filled_matrix
from kgfarm.prepare.data.sample import TableSample
from kgfarm.prepare.data.target import MAX_OUTPUTS, Target, Task
from kgfarm.prepare.proxy_models import ProxyModel
from kgfarm.prepare.steps import Drop, Step
from kglids_ingest.errors import InputError
from kglids_ingest.tables import LogicalType

MIN_TRIAL_ROWS = 40
MAX_CACHED_PREFIXES = 24  # Per fold.


@dataclass(frozen=True)
class GainEstimate:
    """An increase in score, `value`, and its standard error over the held-out rows, `noise`."""

    value: float
    noise: float


class Trials:
    """Score lists of steps on fixed folds. Create an instance with `Trials.on`.

    Fitted prefixes of the lists are cached, so a trial fits only its new steps. Missing values that remain after
    the steps are treated as 0, and non-numeric columns are ignored. `Drop` removes training rows only.
    """

    def __init__(
        self, table: ColumnTable, target: Target, model: ProxyModel, splits: Sequence[TrainTestIndices] | None = None
    ) -> None:
        self.model = model
        self.splits = splits or make_stratified_splits(target, 3)
        self._y_true, self._weights = target.matrix, np.ones(len(target))
        if target.task == "classification":
            # Classes beyond `MAX_OUTPUTS` are merged into one, as in `Target.matrix`.
            ranks = np.argsort(np.argsort(-np.bincount(target.values), kind="stable"))
            target = replace(target, values=np.minimum(ranks, MAX_OUTPUTS)[target.values])
            counts = np.bincount(target.values)
            self._y_true = np.eye(len(counts))[target.values][:, int(len(counts) == 2) :]
            self._weights = counts[target.values] ** -0.5
        self._weights /= (self._weights * ((self._y_true - self._y_true.mean(0)) ** 2).sum(1)).mean() or 1
        self._table, self._target = table, target
        self._fold_cache: dict[tuple[Any, ...], tuple[ColumnTable, ColumnTable, np.ndarray]] = {}
        self._loss_cache: dict[tuple[Any, ...], np.ndarray] = {}

    @classmethod
    def on(cls, X: Any, y: Any, family: Any, *, task: Task | None = None, rows: int = 2000, seed: int = 0) -> Trials:
        """Create three-fold trials on a sample of `X`.

        Parameters
        ----------
        X : DataFrame or array
            Features, with at least 40 rows.
        y : array-like
            Target, aligned with `X` by position.
        family : estimator or {"linear", "knn", "forest", "boosting"}
            Determines the proxy model.
        task : {"classification", "regression"}, optional
            By default, it is inferred from the estimator, or else from `y`.
        rows : int, default=2000
            Maximum number of rows to sample.
        seed : int, default=0
            Seed for the sample and the folds.

        Returns
        -------
        Trials
        """
        sample, model = TableSample.from_frame(X, rows, seed), ProxyModel.from_estimator(family)
        if len(sample.row_indices) < MIN_TRIAL_ROWS:
            raise InputError(f"X must have at least {MIN_TRIAL_ROWS} rows for a trial, got {len(sample.row_indices)}.")
        return cls(sample.table, sample.encode_target(y, task or model.task, seed), model)

    def score(self, steps: Sequence[Step]) -> float:
        """Return the cross-validated score of the proxy model.

        Parameters
        ----------
        steps : list of Step
            Steps to apply before the model.

        Returns
        -------
        float
            R² for regression. For classification, the Brier skill score with rare classes upweighted.
        """
        losses = [self._compute_losses(steps, fold) for fold in range(len(self.splits))]
        return 1 - float(np.concatenate(losses).mean())

    def gain(self, steps: Sequence[Step], over: Sequence[Step], stop_early: bool = False) -> GainEstimate:
        """Return the score of `steps` minus the score of `over`.

        Parameters
        ----------
        steps : list of Step
            Steps to evaluate.
        over : list of Step
            Baseline steps.
        stop_early : bool, default=False
            Whether to skip the remaining folds once a gain is unlikely.

        Returns
        -------
        GainEstimate
            The difference, `value`, and its standard error, `noise`.
        """
        differences = np.empty(0)
        for fold in range(len(self.splits)):
            differences = np.append(differences, self._compute_losses(over, fold) - self._compute_losses(steps, fold))
            gain = GainEstimate(float(differences.mean()), float(differences.std() / len(differences) ** 0.5))
            progress = (fold + 1) / len(self.splits)
            if stop_early and gain.value <= gain.noise * (1.5 * progress - 1):
                break
        return gain

    def _compute_losses(self, steps: Sequence[Step], fold: int) -> np.ndarray:
        key = (fold, *map(_make_cache_key, steps))
        if key not in self._loss_cache:
            train, test, train_indices = self._transform_fold(steps, key)
            predicted, test_indices = self._y_true[self.splits[fold][0]].mean(0), self.splits[fold][1]
            if (names := find_columns(train, LogicalType.FLOAT)) and len(train_indices) > 1:
                X_train, X_test = to_filled_matrix(train, names), to_filled_matrix(test, names)
                target = self._target.take_rows(train_indices)
                predicted = self.model.fit_predict(X_train, target, self._y_true[train_indices], X_test)
            self._loss_cache[key] = self._weights[test_indices] * ((self._y_true[test_indices] - predicted) ** 2).sum(1)
        return self._loss_cache[key]

    def _transform_fold(self, steps: Sequence[Step], key: tuple) -> tuple[ColumnTable, ColumnTable, np.ndarray]:
        """Return the training table, the test table and the training row indices of fold `key[0]` after `steps`."""
        if key in self._fold_cache:
            self._fold_cache[key] = self._fold_cache.pop(key)  # The least recently used entry comes first.
            return self._fold_cache[key]
        if len(self._fold_cache) > MAX_CACHED_PREFIXES * len(self.splits):
            del self._fold_cache[next(iter(self._fold_cache))]
        if not steps:
            train_indices, test_indices = self.splits[key[0]]
            train, test = take_rows(self._table, train_indices), take_rows(self._table, test_indices)
        else:
            train, test, train_indices = self._transform_fold(steps[:-1], key[:-1])
            step = clone(steps[-1]) if hasattr(steps[-1], "inputs_") else copy(steps[-1])
            train, test = step.fit_table(train, self._target.take_rows(train_indices)), step.transform_table(test)
            if isinstance(step, Drop):
                is_complete = step.find_complete_rows(train, len(train_indices))
                train, train_indices = take_rows(train, is_complete), train_indices[is_complete]
        self._fold_cache[key] = train, test, train_indices
        return self._fold_cache[key]


def _make_cache_key(step: Step) -> tuple[type, str]:
    return type(step), repr({name: value for name, value in vars(step).items() if not name.endswith("_")})
