"""Feature importance: marginal from bins, and joint from a few small boosted trees."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.tree import DecisionTreeRegressor

from kgfarm.prepare.data.column_table import ColumnTable, take_rows
from kgfarm.prepare.data.statistics import assign_bins, compute_explained_variance, find_top_indices
from kgfarm.prepare.data.target import Target
from kglids_ingest.sampling import sample_row_indices

MAX_SCORING_ROWS = 4000
MAX_TREE_COLUMNS = 150  # A wider table is first reduced to the columns with the highest marginal importance.


def sample_scoring_rows(table: ColumnTable, target: Target) -> tuple[ColumnTable, Target]:
    row_indices = sample_row_indices(len(target), MAX_SCORING_ROWS, target.seed)
    return take_rows(table, row_indices), target.take_rows(row_indices)


def fit_trees(values: np.ndarray, target: Target, tree_count: int, max_depth: int) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield boosted trees, each with the gain of its splits on the half of the rows that it was not fitted on.

    On its training rows a tree also gains from noise, most of all from high-cardinality columns.
    """
    row_indices = sample_row_indices(len(values), MAX_SCORING_ROWS, target.seed)
    values = np.ascontiguousarray(values[row_indices].clip(-1e30, 1e30), np.float32)
    residual, rng = target.matrix[row_indices], np.random.RandomState(target.seed)
    train_count = (len(values) + 1) // 2
    with config_context(skip_parameter_validation=True):
        for _ in range(tree_count):
            order = rng.permutation(len(values))
            train, test = order[:train_count], order[train_count:]
            model = DecisionTreeRegressor(max_depth=max_depth, min_samples_leaf=3, max_features=0.5, random_state=rng)
            tree = model.fit(values[train], residual[train], check_input=False).tree_
            means, paths = tree.value[:, :, 0], tree.decision_path(values[test]).T
            sums, counts = paths @ residual[test], paths @ np.ones((len(test), 1))
            gains, splits = np.zeros(tree.node_count), np.flatnonzero(tree.children_left >= 0)
            for children in (tree.children_left[splits], tree.children_right[splits]):
                residual_sums = sums[children] - counts[children] * means[splits]
                gains[splits] += ((means[children] - means[splits]) * residual_sums).sum(1)
            yield tree, gains / max(len(test), 1)
            residual = residual - 0.25 * means[tree.apply(values)]


def compute_marginal_importance(values: np.ndarray, target: Target) -> np.ndarray:
    """Return the fraction of the variance of `target` that each column explains alone."""
    row_indices = sample_row_indices(len(values), MAX_SCORING_ROWS, target.seed)
    bins = assign_bins(values[row_indices], int(np.clip(len(row_indices) // 30, 3, 16)))
    return compute_explained_variance(bins, target.take_rows(row_indices).matrix)


def compute_tree_importance(values: np.ndarray, target: Target, tree_count: int = 20) -> np.ndarray:
    """Return a fraction per column. They sum to 1, or to 0 if no column is informative."""
    column_indices = np.arange(values.shape[1])
    if len(column_indices) > MAX_TREE_COLUMNS:
        column_indices = np.sort(find_top_indices(compute_marginal_importance(values, target), MAX_TREE_COLUMNS))
    importance = np.zeros(values.shape[1])
    for tree, gains in fit_trees(values[:, column_indices], target, tree_count, max_depth=5):
        is_split = tree.feature >= 0
        importance[column_indices] += np.bincount(tree.feature[is_split], gains[is_split], len(column_indices))
    importance = np.maximum(importance, 0)
    return importance / (importance.sum() or 1)


def select_important_indices(values: np.ndarray, target: Target, max_count: int) -> np.ndarray:
    """Return the sorted indices of the `max_count` most important columns."""
    if values.shape[1] <= max_count:
        return np.arange(values.shape[1])
    scores = compute_tree_importance(values, target, tree_count=8) + 0.05 * compute_marginal_importance(values, target)
    return np.sort(find_top_indices(scores, max_count))
