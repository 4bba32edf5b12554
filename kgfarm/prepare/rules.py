"""The built-in rules: recommendations that need no graph and no model."""

import numpy as np

from kgfarm.prepare.data.column_table import ColumnArray, find_columns, take_rows, to_matrix
from kgfarm.prepare.data.sample import TableSample
from kgfarm.prepare.data.statistics import compute_z_scores
from kgfarm.prepare.data.target import Target
from kgfarm.prepare.operations import OPERATIONS
from kgfarm.recommenders.base import NO_OPERATION, Family, OperationCandidate, Recommendations, is_scale_sensitive
from kglids_ingest.sampling import sample_row_indices
from kglids_ingest.tables import LogicalType

MAX_ONE_HOT_LEVELS, MAX_ONE_HOT_LEVELS_FOR_BOOSTING = 40, 12
SKEWNESS_THRESHOLD = 2.0

_make_rule = OperationCandidate.from_rule
_MISSING = (
    _make_rule("fillna", 0.7, "the median or the most frequent label retains every row and adds no pattern"),
    _make_rule("impute", 0.5, "the other columns of a row may predict its missing values"),
    _make_rule("interpolate", 0.4, "in ordered rows, a missing value lies between its neighbors"),
    _make_rule("drop", 0.1, "dropping rows estimates nothing, but discards their other values"),
)
_OUTLIERS = (
    _make_rule(NO_OPERATION, 0.8, "an extreme value is often valid, so it is replaced only on request"),
    _make_rule("outliers", 0.2, "extreme values in rows with a high local outlier factor may be errors"),
)
_SCALER = (
    _make_rule("standard_scaler", 0.7, "penalties and distances need columns on a common scale"),
    _make_rule("minmax_scaler", 0.3, "a common range prevents rare large values from dominating distances"),
)
_NO_SCALER = (_make_rule(NO_OPERATION, 0.7, "trees use only the order of values"),)
_NO_UNARY = (_make_rule(NO_OPERATION, 0.7, "the values are not skewed, or the model uses only their order"),)
_SKEWED = (
    _make_rule("log", 0.7, "a long right tail lets a few rows dominate a linear model or a distance"),
    _make_rule("sqrt", 0.4, "a square root moderately shortens a long right tail"),
)
_FEW_LEVELS = _make_rule("onehot_encoder", 0.8, f"labels are unordered, and there are at most {MAX_ONE_HOT_LEVELS}")
_MANY_LEVELS = _make_rule("onehot_encoder", 0.5, f"labels are unordered; the top {MAX_ONE_HOT_LEVELS} get indicators")
_TARGET_MEANS = _make_rule("target_encoder", 0.7, "the mean target represents labels too many for one-hot encoding")
_ORDINAL = _make_rule("ordinal_encoder", 0.2, "trees can split on ordinal codes")
_DATE = (_make_rule("date_parts", 0.9, "a date is represented by its age and its phase in the year, week and day"),)
_TEXT = (_make_rule("words", 0.8, "text is represented by its words and its length"),)


def apply_rules(sample: TableSample, target: Target | None, family: Family) -> Recommendations:
    is_scaled = is_scale_sensitive(family)
    skewed_names = set(find_skewed_columns(sample, target if family == "linear" else None) if is_scaled else ())
    candidates = {}
    for name, column in sample.table.items():
        groups: dict[str, tuple[OperationCandidate, ...]] = {"missing": _MISSING}
        if column.is_numeric:
            groups["outliers"] = _OUTLIERS
            groups["unary"] = _SKEWED if name in skewed_names else _NO_UNARY
            groups["scaler"] = _SCALER if is_scaled else _NO_SCALER
        profile = sample.label_profiles.get(name)
        if profile and profile.type == LogicalType.NATURAL_LANGUAGE_TEXT and not profile.is_categorical:
            groups["encoder"] = _TEXT
        elif not column.is_numeric or (profile and profile.is_identifier):
            groups["encoder"] = _rank_encoders(column, target, family)
        candidates[name] = groups
    return Recommendations(candidates, OPERATIONS)


def find_skewed_columns(sample: TableSample, target: Target | None = None) -> list[str]:
    """Return the non-negative, right-skewed columns whose skewness a logarithm reduces.

    With a `target`, the logarithm must also correlate with it more strongly than the column does.
    """
    if not (names := find_columns(sample.table, LogicalType.FLOAT)):
        return []
    row_indices = sample_row_indices(len(sample.row_indices), 3000)
    values = to_matrix(take_rows(sample.table, row_indices), names)
    minimums, skewness = np.fmin.reduce(values), _compute_skewness(values)
    indices = np.flatnonzero((skewness > SKEWNESS_THRESHOLD) & (minimums >= 0))
    logs = np.log(values[:, indices] + (minimums[indices] == 0))
    is_improved = np.abs(_compute_skewness(logs)) < 0.8 * skewness[indices]
    if target:
        outputs = target.take_rows(row_indices).matrix
        raw_scores = ((compute_z_scores(values[:, indices]).T @ outputs) ** 2).sum(1)
        is_improved &= ((compute_z_scores(logs).T @ outputs) ** 2).sum(1) > 1.1 * raw_scores
    return [names[index] for index in indices[is_improved]]


def _compute_skewness(values: np.ndarray) -> np.ndarray:
    z_scores = compute_z_scores(values)
    return (z_scores * z_scores * z_scores).mean(0)


def _rank_encoders(column: ColumnArray, target: Target | None, family: Family) -> tuple[OperationCandidate, ...]:
    if column.type in (LogicalType.DATE, LogicalType.NATURAL_LANGUAGE_TEXT):
        return _DATE if column.type == LogicalType.DATE else _TEXT
    level_count = len(column.get_distinct_values())
    # Boosted trees have a minimum leaf size, so they cannot split on the indicator of a rare label.
    if target and level_count > (MAX_ONE_HOT_LEVELS_FOR_BOOSTING if family == "boosting" else MAX_ONE_HOT_LEVELS):
        return (_TARGET_MEANS, _MANY_LEVELS, _ORDINAL)
    return (_FEW_LEVELS if level_count <= MAX_ONE_HOT_LEVELS else _MANY_LEVELS, _ORDINAL)
