"""The plan mutations to try for each model family."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kgfarm.prepare.data.column_table import find_columns
from kgfarm.prepare.operations import OPERATIONS, StepSpec
from kgfarm.prepare.proxy_models import ProxyModel
from kgfarm.prepare.rules import find_skewed_columns
from kgfarm.prepare.search.plan_builder import PlanBuilder, PlanSpec, merge_candidates
from kgfarm.recommenders.base import NO_OPERATION, OperationCandidate, is_scale_sensitive
from kglids_ingest.tables import LogicalType

WIDE_COLUMN_COUNT = 150
MIN_HELP_PROBABILITY = 0.05
# The number of alternative imputers, transforms and encoders that "normal" tries. They rarely affect trees.
_MAX_ALTERNATIVES = {"linear": 3, "knn": 2, "forest": 1, "boosting": 1}


@dataclass(frozen=True)
class PlanMutation:
    """Replaces the contents of some stages of a plan."""

    operation: str
    stages: PlanSpec
    min_z_score: float = 1.0
    """The required gain, in standard errors. It is higher for mutations that rarely help, to limit false positives."""

    def __or__(self, other: PlanMutation) -> PlanMutation:
        return replace(self, stages={**self.stages, **other.stages})

    def clear_stages(self, *stages: str) -> PlanMutation:
        return replace(self, stages={**dict.fromkeys(stages, ()), **self.stages})


def list_mutations(builder: PlanBuilder, model: ProxyModel, thorough: bool, prune: bool = False) -> list[PlanMutation]:
    """Return the mutations in trial order. Simpler features come first, and later ones build on them."""
    initial_plan = builder.build_initial_plan()

    def is_allowed(mutation: PlanMutation) -> bool:
        operations = {spec.operation for specs in mutation.stages.values() for spec in specs}
        has_effect = any(list(initial_plan.get(stage, ())) != list(specs) for stage, specs in mutation.stages.items())
        return has_effect and not operations & builder.excluded_operations

    def is_likely_to_help(mutation: PlanMutation) -> bool:
        probability = None if thorough else builder.recommendations.get_help_probability(mutation.operation)
        return is_allowed(mutation) and (probability is None or probability >= MIN_HELP_PROBABILITY)

    alternatives = list(filter(is_allowed, _list_alternatives(builder)))
    alternatives.sort(key=lambda mutation: -_estimate_help_probability(builder, mutation))
    max_count = None if thorough else _MAX_ALTERNATIVES[model.family]
    alternatives = [replace(mutation, min_z_score=2.0) for mutation in alternatives[:max_count]]
    if model.family == "linear":
        features = _list_linear_mutations(builder, model, thorough)
    else:
        features = (_list_knn_mutations if model.family == "knn" else _list_tree_mutations)(builder, thorough)
    selection = [_add_step("select")] if prune else []
    if len(builder.table) > WIDE_COLUMN_COUNT:
        selection = [_add_step("select", count=WIDE_COLUMN_COUNT // 2, share=0.95)]
    # A second pass reevaluates the alternatives in combination with the later mutations.
    second_pass = alternatives if thorough else []
    return [*filter(is_allowed, selection), *alternatives, *filter(is_likely_to_help, features), *second_pass]


def _add_step(operation: str, columns: Sequence[str] | None = None, **parameters: Any) -> PlanMutation:
    spec = StepSpec(operation, None if columns is None else tuple(columns), parameters)
    return PlanMutation(operation, {operation: [spec]})


def _estimate_help_probability(builder: PlanBuilder, mutation: PlanMutation) -> float:
    """Return the predicted probability, or else the operation's mean confidence over the columns."""
    if (probability := builder.recommendations.get_help_probability(mutation.operation)) is not None:
        return probability
    group, names = next(iter(mutation.stages)), builder.undeclared_columns[:WIDE_COLUMN_COUNT]
    candidates = [*builder.get_applicable_candidates(name, group) for name in names]
    confidences = [candidate.confidence for candidate in candidates if candidate.operation == mutation.operation]
    return sum(confidences) / len(confidences) if confidences else 0.35


def _list_alternatives(builder: PlanBuilder) -> Iterator[PlanMutation]:
    """Yield alternatives to the recommended unary transforms, scaler, encoders and imputers."""

    def assign_operation(operation: str, names: Sequence[str]) -> dict[str, OperationCandidate]:
        return dict.fromkeys(names, OperationCandidate(operation, 0, ""))

    if builder.scaled_columns and is_scale_sensitive(builder.family):
        non_binary = [name for name in builder.scaled_columns if len(builder.table[name].get_distinct_values()) > 2]
        skewed = _find_log_candidates(builder)
        yield PlanMutation(NO_OPERATION, {"unary": []})
        for operation, names in (("log", skewed), ("quantile", non_binary), ("sqrt", skewed), ("tanh", non_binary)):
            if names:
                yield PlanMutation(operation, {"unary": merge_candidates(assign_operation(operation, names))})
        for operation in OPERATIONS:
            if OPERATIONS[operation].group == "scaler":
                yield PlanMutation(operation, {"scaler": [builder.extend_to_all_numbers(StepSpec(operation))]})
    if names := _find_multilevel_columns(builder):
        ordinal = () if builder.family == "linear" else ("ordinal_encoder",)
        for operation in ("onehot_encoder", "target_encoder", *ordinal):
            encoders = builder.encoders | assign_operation(operation, names)
            yield PlanMutation(operation, {"encoder": builder.build_encoding_stage(encoders)})
    for operation in ("fillna", "impute") if builder.columns_with_nulls else ():
        imputers = assign_operation(operation, builder.columns_with_nulls)
        yield PlanMutation(operation, {"missing": builder.build_missing_stage(imputers)})


def _find_log_candidates(builder: PlanBuilder) -> list[str]:
    names = set() if "log" in builder.excluded_operations else set(builder.scaled_columns)
    return [name for name in find_skewed_columns(builder.sample) if name in names]


def _find_multilevel_columns(builder: PlanBuilder) -> list[str]:
    """Return the categorical columns with so many levels that one-hot encoding may not be best."""
    names = find_columns(builder.table, LogicalType.STRING)
    return [name for name in names if name not in builder.declared and len(builder.table[name].levels) > 5]


def _list_unscaled_mutations(builder: PlanBuilder) -> Iterator[PlanMutation]:
    if len(builder.scaled_columns) > 1:
        yield replace(_add_step("formulas", builder.scaled_columns, count=8), min_z_score=1.5)
    if (group_columns := _find_multilevel_columns(builder)) and builder.scaled_columns:
        yield replace(_add_step("group_statistics", builder.scaled_columns + group_columns, count=6), min_z_score=2.0)


def _list_linear_mutations(builder: PlanBuilder, model: ProxyModel, thorough: bool) -> Iterator[PlanMutation]:
    yield from _list_unscaled_mutations(builder)
    basis_expansions = [_add_step(operation, count=40) for operation in ("splines", "products", "rules")]
    yield from basis_expansions
    yield _add_step("similar_rows").clear_stages("splines", "products", "rules")
    yield _add_step("similar_rows")
    if thorough:
        yield from (_add_step("similar_rows", rotate=False), _add_step("projection"), _add_step("select"))
    yield from basis_expansions
    if model.uses_estimator_penalty:
        factors = (0.3, 3.0, 0.1, 10.0) if thorough else (0.3, 3.0)
        yield from (_add_step("rescale", factor=factor) for factor in factors)


def _list_knn_mutations(builder: PlanBuilder, thorough: bool) -> Iterator[PlanMutation]:
    if thorough:
        yield from _list_unscaled_mutations(builder)
    weights = _add_step("weights")
    for mutation in (
        weights,
        _add_step("projection", count=16, replace=True),
        _add_step("linear_score") | weights,
        _add_step("similar_rows") | weights,
        _add_step("similar_rows", rotate=False) | weights,
    ):
        yield mutation.clear_stages("projection", "linear_score", "similar_rows", "weights")
    yield _add_step("weights", power=1.0)
    if thorough:
        yield from (_add_step("weights", power=0.25), _add_step("rules") | weights, _add_step("select"))


def _list_tree_mutations(builder: PlanBuilder, thorough: bool) -> Iterator[PlanMutation]:
    yield from _list_unscaled_mutations(builder)
    is_forest = builder.family == "forest"
    projections = [_add_step("projection"), *([_add_step("linear_score")] if is_forest or thorough else [])]
    yield from projections
    similar_rows = _add_step("similar_rows").clear_stages("projection", "linear_score")
    if skewed := _find_log_candidates(builder):  # A logarithm does not affect trees, but does affect distances.
        similar_rows |= PlanMutation("log", {"unary": [StepSpec("log", tuple(skewed))]})
    yield similar_rows
    if thorough:
        yield from (_add_step("similar_rows", rotate=False), _add_step("rules"))
    if is_forest or thorough:  # A forest samples few columns per split, so it benefits from several informative ones.
        yield from (*projections, replace(_add_step("select"), min_z_score=2.0))
    if not is_forest or thorough:  # If a few columns explain the target, boosting only fits noise with the others.
        yield PlanMutation("select", {"final_select": [StepSpec("select", None, {"share": 0.97})]}, min_z_score=1.5)
