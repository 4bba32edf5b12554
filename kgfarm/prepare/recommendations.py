"""Recommends cleaning operations, transformations and features for a frame, and applies recommendations."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kgfarm.prepare.data.column_checks import find_leaks, find_unusable_columns
from kgfarm.prepare.data.column_table import ColumnTable, find_columns, to_matrix
from kgfarm.prepare.data.sample import MAX_PROFILE_COLUMNS, TableSample
from kgfarm.prepare.data.statistics import compute_z_scores
from kgfarm.prepare.data.target import Target
from kgfarm.prepare.display import BarChartFrame, build_null_chart
from kgfarm.prepare.feature_ranking import score_columns
from kgfarm.prepare.operations import OPERATIONS, StepSpec, get_operations, query_operations
from kgfarm.prepare.plan import Plan
from kgfarm.prepare.plan_serialization import parse_specs, serialize_specs
from kgfarm.prepare.proxy_models import ProxyModel
from kgfarm.prepare.rules import apply_rules
from kgfarm.prepare.scoring.tree_importance import MAX_SCORING_ROWS
from kgfarm.prepare.search.plan_builder import PlanBuilder, flatten_plan, merge_candidates
from kgfarm.prepare.steps import Outliers, Step
from kgfarm.recommenders.base import NO_OPERATION, Family, OperationCandidate, Recommendations, format_rule
from kgfarm.recommenders.inference import ModelRecommender
from kgfarm.recommenders.ranker import RecommendationRanker, RecommendationRequest
from kgfarm.training.datasets.column_features import MAX_PROFILE_ROWS
from kgfarm.utils.dataframe_backends import to_pandas, to_pandas_with_target
from kgfarm.utils.dataframe_validation import normalize_column_dtype, validate_frame
from kgfarm.workspace import Workspace
from kglids_ingest.tables import LogicalType, profile_frame

MAX_SAMPLE_ROWS = 20_000


def recommend_operations(
    sample: TableSample, target: Target | None, family: Family, workspace: Workspace | None
) -> Recommendations:
    """Rank the operations for each column of `sample`. A very wide table gets only the built-in rules."""
    graph = workspace.read() if workspace else None
    rules, operations = apply_rules(sample, target, family), query_operations(graph) if graph else OPERATIONS
    if len(sample.table) > MAX_PROFILE_COLUMNS:
        return replace(rules, operations=operations)
    request = RecommendationRequest(
        profiles=sample.profiles,
        column_types=[column.type for column in sample.table.values()],
        has_nulls=[bool(column.null_mask.any()) for column in sample.table.values()],
        row_count=len(sample.frame),
        profile_all_rows=sample.profile_all_rows,
        family=family,
        problem_type=target.problem_type if target else None,
    )
    return RecommendationRanker(request, rules, operations, ModelRecommender(sample.profiles, workspace, graph))


def recommend_cleaning(df: Any, workspace: Workspace | None) -> pd.DataFrame:
    df = to_pandas(df)
    sample = TableSample.from_frame(validate_frame(df), MAX_SAMPLE_ROWS)
    recommendations = recommend_operations(sample, None, "linear", workspace)
    # A sample suffices to rank the operations, but they must cover the nulls of all rows.
    table = sample.table if sample.has_all_rows else TableSample.from_frame(df, len(df)).table
    columns_with_nulls = tuple(name for name, column in table.items() if column.null_mask.any())
    specs = _recommend_for_nulls(table, columns_with_nulls, recommendations)
    secondary_specs = _recommend_declared_cleaning(sample, recommendations)
    if not specs:
        confidence = 1 - max((spec.confidence for spec in secondary_specs), default=0.0)
        specs = [StepSpec(NO_OPERATION, (), {}, format_rule("no value is missing"), confidence), *secondary_specs]
        secondary_specs = []
    # The first row must handle the nulls, and outliers are replaced only on request, so these must not rank first.
    secondary_specs += _recommend_for_outliers(sample, columns_with_nulls, recommendations)
    max_confidence = max(spec.confidence for spec in specs)
    specs += [replace(spec, confidence=min(spec.confidence, max_confidence)) for spec in secondary_specs]
    specs.sort(key=lambda spec: -spec.confidence)
    return BarChartFrame.from_frame(serialize_specs(specs, df.columns), "confidence", build_null_chart(table))


def _recommend_for_nulls(table: ColumnTable, names: tuple[str, ...], ranking: Recommendations) -> list[StepSpec]:
    candidates_by_operation: dict[str, dict[str, OperationCandidate]] = defaultdict(dict)
    for name in names:
        for candidate in ranking.get_candidates(name, "missing"):
            candidates_by_operation[candidate.operation].setdefault(name, candidate)
    specs = []
    for operation, candidates in candidates_by_operation.items():
        spec = merge_candidates(candidates)[0]
        spec = replace(spec, columns=names, confidence=spec.confidence * len(candidates) / len(names))
        if operation == "drop":
            if (is_dropped := np.isnan(to_matrix(table, names)).any(1)).all():
                continue
            evidence = f"{spec.evidence} It removes {is_dropped.sum():,} of {len(is_dropped):,} rows."
            spec = replace(spec, evidence=evidence, confidence=spec.confidence * (1 - is_dropped.mean()))
        if operation != NO_OPERATION and (operation != "interpolate" or _has_ordered_rows(table, names)):
            specs.append(spec)
    return specs


def _has_ordered_rows(table: ColumnTable, names: tuple[str, ...]) -> bool:
    """Return whether the rows are sorted by a date, or the numeric columns among `names` are autocorrelated."""
    for name in find_columns(table, LogicalType.DATE):
        deltas = np.diff(table[name].values[~table[name].null_mask])
        if np.count_nonzero(deltas) > len(deltas) / 2 and ((deltas >= 0).all() or (deltas <= 0).all()):
            return True
    arrays = [table[name].values[~table[name].null_mask] for name in names if table[name].is_numeric]
    return all(map(_is_autocorrelated, arrays)) and any(values.std() for values in arrays)


def _is_autocorrelated(values: np.ndarray) -> bool:
    return len(values) >= 20 and (np.diff(compute_z_scores(values[:, None])[:, 0]) ** 2).mean() < 0.3


def _recommend_for_outliers(
    sample: TableSample, columns_with_nulls: tuple[str, ...], ranking: Recommendations
) -> list[StepSpec]:
    step, identifiers = Outliers(), sample.find_identifiers()
    table = {name: column for name, column in sample.table.items() if column.is_numeric and name not in identifiers}
    step.fit_columns(table, None)
    if not (masks := step.find_outliers(table)):
        return []
    candidates = [*ranking.get_candidates(name, "outliers") for name in masks]
    candidates = [candidate for candidate in candidates if candidate.operation == "outliers"]
    best = max(candidates, key=lambda candidate: candidate.confidence, default=OperationCandidate("outliers", 0.0, ""))
    counts = ", ".join(f"{mask.sum():,} in {name}" for name, mask in list(masks.items())[:8])
    evidence = f"Local outlier factor on {len(sample.row_indices):,} of your rows finds {counts}. {best.evidence}"
    columns = tuple(dict.fromkeys([*table, *columns_with_nulls]))
    return [StepSpec("outliers", columns, {}, evidence.strip(), best.confidence)]


def _recommend_declared_cleaning(sample: TableSample, ranking: Recommendations) -> list[StepSpec]:
    """Return the declared cleaning operations that handle neither nulls nor outliers."""
    groups = {operation.group for operation in ranking.operations.values() if operation.kind == "cleaning"}
    builder = PlanBuilder(sample, None, "linear", ranking, {})
    groups -= {"missing", "outliers"}
    return [*merge_candidates(builder.select_best_candidates(group, sample.table)) for group in sorted(groups)]


def recommend_transformations(X: Any, y: Any, estimator: Any, workspace: Workspace | None) -> pd.DataFrame:
    X, y = to_pandas_with_target(X, y)
    model, sample = ProxyModel.from_estimator(estimator), TableSample.from_frame(X, MAX_SAMPLE_ROWS)
    target = None if y is None else sample.encode_target(y, model.task)
    recommendations = recommend_operations(sample, target, model.family, workspace)
    # The builder gets no target, so that every step can be applied without one.
    builder = PlanBuilder(sample, None, model.family, recommendations, find_unusable_columns(sample))
    plan = builder.build_initial_plan()
    # Each row names the caller's columns, so that it can be applied alone.
    names = builder.scaled_columns
    if not builder.select_best_candidates("scaler", names):
        # Trees need no scaling, but numbers stored as text or as durations must still be converted.
        names = [name for name in names if normalize_column_dtype(sample.frame[name]).dtype.kind not in "if"]
    plan["scaler"] = [replace(builder.select_scaler(), columns=tuple(names), parameters={})] if names else []
    plan["squash"] = []
    if not builder.columns_with_nulls and "missing" in plan:
        # Filling then affects only later rows, so it can be the last step.
        plan.setdefault("fallback", [replace(plan["missing"][-1], columns=None)])
        plan["missing"] = []
    return BarChartFrame.from_frame(serialize_specs(flatten_plan(plan), getattr(X, "columns", ())), "confidence")


def recommend_top_features(X: Any, y: Any, k: int | None, workspace: Workspace | None) -> pd.DataFrame:
    X, y = to_pandas_with_target(X, y)
    sample = TableSample.from_frame(X, MAX_SCORING_ROWS)
    target = sample.encode_target(y)
    unusable, leaks = find_unusable_columns(sample), find_leaks(sample, target)
    table = {name: column for name, column in sample.table.items() if name not in unusable}
    scores = dict.fromkeys(sample.table, 0.0)
    if table:
        priors = _predict_selection_priors(sample, target, workspace)
        importance = score_columns(table, target) * [0.9 + 0.2 * priors.get(name, 0.5) for name in table]
        scores.update(zip(table, (importance / (importance.sum() or 1)).tolist(), strict=True))
    # An identifier predicts the target in any file that is sorted by it, so it is a leak only as an exact copy.
    y_true = np.asarray(target.original_series)
    leaks = {name: leaks[name] for name in leaks if name in table or np.array_equal(sample.table[name].values, y_true)}
    scores |= dict.fromkeys(leaks, 1.0)
    evidence = f"Measured on {len(target):,} of your rows: its fraction of the held-out gain of boosted trees."
    labels = {str(label): label for label in getattr(X, "columns", ())}
    rows = [
        (labels.get(name, name), scores[name], name in leaks, leaks.get(name) or unusable.get(name) or evidence)
        for name in sorted(scores, key=lambda name: (-scores[name], name not in leaks, name in unusable))[:k]
    ]
    return BarChartFrame.from_frame(pd.DataFrame(rows, columns=["feature", "score", "leak", "evidence"]), "score")


def _predict_selection_priors(sample: TableSample, target: Target, workspace: Workspace | None) -> dict[str, float]:
    """Return the prior probability that each column is a useful feature. Columns without a prior are omitted."""
    if len(sample.table) > MAX_PROFILE_COLUMNS:
        return dict.fromkeys(sample.find_identifiers(), 0.05)
    recommender = ModelRecommender(sample.profiles, workspace, workspace.read() if workspace else None)
    profile = profile_frame(target.original_series.to_frame("target"), embed=False, sample=MAX_PROFILE_ROWS).columns[0]
    return dict(zip(sample.table, recommender.predict_selection(profile, target.problem_type), strict=False))


def apply_recommendation(X: Any, recommendation: Any, y: Any, workspace: Workspace | None) -> tuple[Any, Step]:
    """Return the transformed `X` and the fitted step, which is a `Plan` unless there is exactly one operation."""
    operations = get_operations(workspace)
    steps = [spec.build_step(operations) for spec in parse_specs(recommendation)]
    step = steps[0] if len(steps) == 1 else Plan(steps)
    return step.fit_transform(X, y), step
