"""Detects unusable columns and target leakage."""

import numpy as np

from kgfarm.prepare.data.column_table import take_rows, to_matrix
from kgfarm.prepare.data.sample import TableSample
from kgfarm.prepare.data.statistics import assign_bins, compute_explained_variance, compute_z_scores
from kgfarm.prepare.data.target import Target
from kgfarm.recommenders.base import format_rule
from kglids_ingest.sampling import sample_row_indices

LEAK_THRESHOLD = 0.97
MIN_LEAK_ROWS, MAX_LEAK_ROWS = 20, 2000


def find_unusable_columns(sample: TableSample) -> dict[str, str]:
    """Return the empty, constant and identifier columns, with the reason for each."""
    reasons = {}
    for name, column in sample.table.items():
        null_mask, profile = column.null_mask, sample.label_profiles.get(name)
        if null_mask.all():
            reasons[name] = format_rule("the column is empty")
        elif not null_mask.any() and (column.values == column.values[0]).all():
            reasons[name] = format_rule("the column is constant")
        elif profile and profile.is_identifier and 2 * profile.distinct_count > profile.row_count - profile.null_count:
            reasons[name] = format_rule("an identifier does not generalize to new rows")
    return reasons


def find_leaks(sample: TableSample, target: Target) -> dict[str, str]:
    """Return the columns that alone explain `LEAK_THRESHOLD` of `target` or more, with the evidence for each."""
    if len(target) < MIN_LEAK_ROWS:
        return {}
    row_indices = sample_row_indices(len(target), MAX_LEAK_ROWS)
    target, values = target.take_rows(row_indices), to_matrix(take_rows(sample.table, row_indices))
    fractions = np.zeros(values.shape[1])
    if target.task == "regression":
        fractions = (compute_z_scores(values).T @ compute_z_scores(target.values[:, None])[:, 0] / len(target)) ** 2
    # A cheap test on bins selects the few columns that get the exact test.
    has_labels = [column.has_labels for column in sample.table.values()]
    total_variance = target.matrix.var(0).sum() or 1
    is_candidate = compute_explained_variance(assign_bins(values, 32), target.matrix) > 0.3 * total_variance
    for index in np.flatnonzero(is_candidate | has_labels):
        fractions[index] = max(fractions[index], _measure_dependence(values[:, index], target, has_labels[index]))
    return {
        name: f"Likely leak: alone it explains {min(fraction, 1):.1%} of {target.name}."
        for name, fraction in zip(sample.table, fractions, strict=True)
        if fraction >= LEAK_THRESHOLD
    }


def _measure_dependence(values: np.ndarray, target: Target, has_labels: bool) -> float:
    """Return how closely rows with equal or adjacent `values` agree on `target`, where 1 is full agreement."""
    order = np.lexsort([target.make_rng().random(len(values)), values])
    ranks = target.matrix
    if target.task == "regression":
        ranks = np.searchsorted(np.sort(target.values), target.values)[:, None] * 1.0
    squared_differences = (np.diff(ranks[order], axis=0) ** 2).sum(1)
    sorted_values = np.nan_to_num(values[order], nan=-np.inf)
    if (is_repeat := sorted_values[1:] == sorted_values[:-1]).mean() > 0.5:
        squared_differences = squared_differences[is_repeat]
    elif has_labels:
        return 0.0
    return float(1 - squared_differences.mean() / (2 * ranks.var(0).sum())) if ranks.var(0).any() else 0.0
