"""Ranks and prunes a table's columns by their marginal, pairwise and joint importance for the target."""

import numpy as np

from kgfarm.prepare.data.column_table import ColumnTable, find_columns, to_matrix
from kgfarm.prepare.data.statistics import assign_bins, compute_z_scores, find_top_indices
from kgfarm.prepare.data.target import Target
from kgfarm.prepare.scoring import tree_importance
from kgfarm.prepare.scoring.tree_importance import MAX_TREE_COLUMNS, compute_marginal_importance, sample_scoring_rows
from kgfarm.prepare.steps import TargetEncoder
from kgfarm.utils.linalg import compute_ridge_residuals
from kglids_ingest.tables import LogicalType

REDUNDANCY_THRESHOLD = 0.95
MIN_DECILE_COLUMNS = 500  # From this column count, the thesis retains only the top decile.
MAX_PAIR_COLUMNS = 1000


def score_columns(table: ColumnTable, target: Target) -> np.ndarray:
    """Return each column's fraction of the total importance. A near duplicate of a better column scores low."""
    return _compute_scores(*_encode_sample(table, target))[0]


def find_prunable_columns(table: ColumnTable, target: Target) -> dict[str, str]:
    """Return the uninformative and redundant columns (thesis 4.3.4), with the reason for each.

    Unlike in the thesis, a column with no marginal importance is retained if it is informative jointly with others.
    """
    names = find_columns(table, LogicalType.FLOAT, LogicalType.BOOLEAN, LogicalType.STRING)
    if len(names) < 2:
        return {}
    values, target = _encode_sample({name: table[name] for name in names}, target)
    scores, original_by_duplicate = _compute_scores(values, target)
    if target.task == "classification":
        statistic, marginal_scores = "information gain", _compute_information_gain(values, target)
    else:
        statistic, marginal_scores = "ANOVA statistic", compute_marginal_importance(values, target)
    is_uninformative, finding = marginal_scores <= 0, "no higher than chance, and it has no joint importance"
    if len(names) >= MIN_DECILE_COLUMNS:
        is_uninformative[find_top_indices(marginal_scores, len(names))[len(names) // 10 :]] = True
        finding = "not in the top decile, or no higher than chance"
    reason = f"Measured on your rows: its {statistic} is {finding}."
    reasons = {names[index]: reason for index in np.flatnonzero(is_uninformative & (scores < 0.01))}
    for duplicate_index, original_index in original_by_duplicate.items():
        duplicate, original = names[duplicate_index], names[original_index]
        if table[duplicate].is_numeric and table[original].is_numeric and original not in reasons:
            reasons[duplicate] = f"Measured on your rows: it correlates above {REDUNDANCY_THRESHOLD} with {original}."
    reasons.pop(names[int(scores.argmax())], None)
    return reasons


def _encode_sample(table: ColumnTable, target: Target) -> tuple[np.ndarray, Target]:
    """Return sampled rows as z-scores, with -3 for nulls and the principal axis of their target means for labels."""
    table, target = sample_scoring_rows(table, target)
    values = to_matrix(table)
    for index, (name, column) in enumerate(table.items()):
        if column.has_labels and len(column.levels) > 2:
            encoder = TargetEncoder([name])
            means = to_matrix(encoder.fit_table({name: column}, target))
            if len(column.levels) * 40 < len(target):  # With so many rows per label, cross-fitting is needless.
                means = to_matrix(encoder.transform_table({name: column}))
            values[:, index] = means @ np.linalg.eigh(means.T @ means)[1][:, -1]
    return np.where(np.isnan(values), -3.0, compute_z_scores(values)), target


def _compute_scores(values: np.ndarray, target: Target) -> tuple[np.ndarray, dict[int, int]]:
    """Return the scores, and the index of the original for the index of each near duplicate."""
    marginal_scores = np.maximum(compute_marginal_importance(values, target), 0)
    pairs = _find_interacting_pairs(values, target)
    pair_counts = np.bincount(pairs.ravel(), minlength=len(marginal_scores))
    indices = np.sort(find_top_indices(marginal_scores + pair_counts, MAX_TREE_COLUMNS))
    # Greedy splits miss a pure interaction such as XOR, so the trees also get the products of the pairs.
    features = np.hstack([values[:, indices], values[:, pairs[:, 0]] * values[:, pairs[:, 1]]])
    importance = tree_importance.compute_tree_importance(features, target, tree_count=24)
    scores = 0.03 * marginal_scores / (marginal_scores.sum() or 1)
    scores[indices] += importance[: len(indices)]
    scores += np.bincount(pairs.ravel(), np.repeat(importance[len(indices) :] / 2, 2), len(scores))
    order = find_top_indices(scores, 4 * MAX_TREE_COLUMNS)
    z_scores = compute_z_scores(values[:, order])
    is_correlated = np.abs(z_scores.T @ z_scores) / len(values) > REDUNDANCY_THRESHOLD
    original_by_duplicate: dict[int, int] = {}
    for rank in np.flatnonzero(np.tril(is_correlated, -1).any(1)):
        correlated_indices = order[:rank][is_correlated[rank, :rank]].tolist()
        if originals := [index for index in correlated_indices if index not in original_by_duplicate]:
            # Trees split the importance among duplicates at random, so the common part is moved to the original.
            duplicate, original = int(order[rank]), originals[0]
            original_by_duplicate[duplicate] = original
            correlation = np.corrcoef(values[:, duplicate], values[:, original])[0, 1]
            moved_score = scores[duplicate] * (1 - np.sqrt(max(1 - correlation**2, 0)))
            scores[original] += moved_score
            scores[duplicate] -= moved_score
    return scores, original_by_duplicate


def _find_interacting_pairs(values: np.ndarray, target: Target, max_count: int = 6) -> np.ndarray:
    """Return the column pairs whose product correlates with `target`, corrected for the number of pairs tested."""
    indices = np.arange(values.shape[1])
    if len(indices) > MAX_PAIR_COLUMNS:
        indices = np.sort(find_top_indices(compute_marginal_importance(values, target), MAX_PAIR_COLUMNS))
    clipped, residuals = compute_z_scores(values[:, indices].clip(-1.5, 1.5)).astype(np.float32), target.matrix
    if len(indices) < len(values) / 4:
        residuals = compute_ridge_residuals(clipped, target.matrix, 10.0)
    residuals = (residuals @ np.linalg.eigh(residuals.T @ residuals)[1][:, -3:]).astype(np.float32)
    statistics = np.zeros((len(indices), len(indices)))
    for residual in residuals.T:
        null_variance = ((clipped**2).T * residual**2) @ clipped**2 + 1e-6
        statistics = np.maximum(statistics, ((clipped.T * residual) @ clipped) ** 2 / null_variance)
    left, right = np.nonzero(np.triu(statistics, 1) > 4 * np.log(len(indices)) + 12)
    top_pairs = find_top_indices(statistics[left, right], max_count)
    return np.column_stack([indices[left[top_pairs]], indices[right[top_pairs]]])


def _compute_information_gain(values: np.ndarray, target: Target, bin_count: int = 8) -> np.ndarray:
    """Return the bias-corrected mutual information between each column's bins and the classes."""
    classes = np.unique(target.values, return_inverse=True)[1]
    class_count, gains = classes.max() + 1, []
    for bins in assign_bins(values, bin_count).T:
        counts = np.bincount(classes * (bin_count + 1) + bins, minlength=class_count * (bin_count + 1))
        joint = counts.reshape(class_count, -1) / len(bins)
        independent, is_observed = np.outer(joint.sum(1), joint.sum(0)), joint > 0
        bias = (class_count - 1) * (np.count_nonzero(joint.sum(0)) - 1) / (2 * len(bins))
        gains.append((joint[is_observed] * np.log(joint[is_observed] / independent[is_observed])).sum() - bias)
    return np.array(gains)
