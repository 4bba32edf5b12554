"""Builds the initial plan from the recommendations, as step specifications grouped into stages."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from kgfarm.prepare.data.column_table import find_columns
from kgfarm.prepare.data.sample import TableSample
from kgfarm.prepare.data.target import Target
from kgfarm.prepare.operations import OPERATIONS, REQUESTED_EVIDENCE, StepSpec
from kgfarm.prepare.steps import Step
from kgfarm.recommenders.base import NO_OPERATION, Family, OperationCandidate, Recommendations, is_scale_sensitive
from kglids_ingest.errors import make_unknown_name_error
from kglids_ingest.operations import Operation
from kglids_ingest.tables import LogicalType

type PlanSpec = Mapping[str, Sequence[StepSpec]]

# Formulas need the original units, so they precede scaling. The stages after "fallback" receive only numbers.
STAGES = (
    *("set_aside", "indicator", "outliers", "missing", "declared", "formulas", "group_statistics"),
    *("unary", "scaler", "squash", "encoder", "fallback", "select", "similar_rows", "projection", "linear_score"),
    *("splines", "products", "rules", "final_select", "weights", "rescale"),
)
MAX_LISTED_ITEMS = 3
RULE_CONFIDENCE = 0.9
_DEFAULT_ENCODERS = {
    LogicalType.DATE: "date_parts",
    LogicalType.NATURAL_LANGUAGE_TEXT: "words",
    LogicalType.STRING: "onehot_encoder",
    LogicalType.BOOLEAN: "onehot_encoder",
}
_DEFAULT_STEPS = {name: StepSpec(name).build_step() for name in OPERATIONS}


def flatten_plan(plan: PlanSpec) -> list[StepSpec]:
    return [*plan.get(stage, ()) for stage in STAGES]


def build_steps(plan: PlanSpec, operations: Mapping[str, Operation] = OPERATIONS) -> list[Step]:
    return [spec.build_step(operations) for spec in flatten_plan(plan)]


def merge_candidates(candidates: Mapping[str, OperationCandidate]) -> list[StepSpec]:
    """Merge `candidates`, one per column, into one spec per operation, with their evidence concatenated."""
    names_by_operation = defaultdict(list)
    for name, candidate in candidates.items():
        names_by_operation[candidate.operation].append(name)
    specs = []
    for operation, names in names_by_operation.items():
        names_by_evidence = defaultdict(list)
        for name in sorted(names, key=lambda name: -candidates[name].confidence):
            names_by_evidence[candidates[name].evidence].append(name)
        sentences = list(names_by_evidence)
        if len(sentences) > 1:
            sentences = [f"{', '.join(names_by_evidence[text][:MAX_LISTED_ITEMS])}: {text}" for text in sentences]
        if len(sentences) > MAX_LISTED_ITEMS:
            sentences[MAX_LISTED_ITEMS:] = [f"And {len(sentences) - MAX_LISTED_ITEMS} more reasons."]
        confidence = sum(candidates[name].confidence for name in names) / len(names)
        specs.append(StepSpec(operation, tuple(names), {}, " ".join(sentences), confidence))
    return specs


def _make_rule_spec(operation: str, columns: tuple[str, ...] | None, reason: str) -> StepSpec:
    rule = OperationCandidate.from_rule(operation, RULE_CONFIDENCE, reason)
    return StepSpec(operation, columns, {}, rule.evidence, rule.confidence)


class PlanBuilder:
    """Builds stages whose output is always numeric and has no nulls. `excluded_columns` maps a name to a reason."""

    def __init__(
        self,
        sample: TableSample,
        target: Target | None,
        family: Family,
        recommendations: Recommendations,
        excluded_columns: Mapping[str, str],
        excluded_operations: Sequence[str] = (),
    ) -> None:
        for name in excluded_operations:
            if name not in recommendations.operations:
                raise make_unknown_name_error("operation", name, recommendations.operations, "Correct exclude.")
        # A plan retains every row, and transforms a row identically in any batch.
        self.excluded_operations = {*excluded_operations, "drop", "interpolate"}
        self.sample, self.target, self.family, self.recommendations = sample, target, family, recommendations
        # A model needs at least one column, even an uninformative one.
        self.excluded_columns = excluded_columns if len(excluded_columns) < len(sample.table) else {}
        self.table = {name: column for name, column in sample.table.items() if name not in self.excluded_columns}
        # The output of a declared step is unknown until it is fitted, so its columns get no further recommendations.
        self.declared: dict[str, OperationCandidate] = {}
        for group in sorted(recommendations.get_groups() - {"missing", "outliers"}):
            best = self.select_best_candidates(group, self.table)
            declared = {name: candidate for name, candidate in best.items() if candidate.operation not in OPERATIONS}
            self.declared = declared | self.declared
        self.undeclared_columns = [name for name in self.table if name not in self.declared]
        self.encoders = self.select_best_candidates("encoder", self.undeclared_columns)
        numeric_columns = find_columns(self.table, LogicalType.FLOAT)
        self.imputed_columns = tuple(name for name in numeric_columns if name not in self.encoders)
        self.columns_with_nulls = tuple(name for name in self.imputed_columns if self.table[name].null_mask.any())
        self.scaled_columns = [name for name in self.imputed_columns if name not in self.declared]

    def get_applicable_candidates(self, name: str, group: str) -> list[OperationCandidate]:
        candidates = self.recommendations.get_candidates(name, group)
        return [candidate for candidate in candidates if self._is_applicable(candidate.operation, name)]

    def select_best_candidates(self, group: str, names: Iterable[str]) -> dict[str, OperationCandidate]:
        rankings = ((name, self.get_applicable_candidates(name, group)) for name in names)
        return {name: ranking[0] for name, ranking in rankings if ranking and ranking[0].operation != NO_OPERATION}

    def build_initial_plan(self, replace_outliers: bool = False) -> dict[str, Sequence[StepSpec]]:
        names_by_reason = defaultdict(list)
        for name, reason in self.excluded_columns.items():
            names_by_reason[reason].append(name)
        plan = {"encoder": self.build_encoding_stage(self.encoders), "set_aside": []}
        for reason, names in names_by_reason.items():
            plan["set_aside"].append(StepSpec("set_aside", tuple(names), {}, reason, RULE_CONFIDENCE))
        if self.columns_with_nulls:
            reason = "whether a value is missing is often informative"
            plan["indicator"] = [_make_rule_spec("missing_indicator", self.columns_with_nulls, reason)]
        if self.imputed_columns:
            if replace_outliers:
                plan["outliers"] = [StepSpec("outliers", self.imputed_columns, {}, REQUESTED_EVIDENCE, 1.0)]
            plan["missing"] = self.build_missing_stage(self.select_best_candidates("missing", self.columns_with_nulls))
            plan["unary"] = merge_candidates(self.select_best_candidates("unary", self.scaled_columns))
            plan["scaler"] = [self.select_scaler()]
            if is_scale_sensitive(self.family):
                reason = "one extreme value should not dominate a linear model or a distance"
                plan["squash"] = [self.extend_to_all_numbers(_make_rule_spec("squash", None, reason))]
        if self.declared:
            plan["declared"] = merge_candidates(self.declared)
            operations = [*dict.fromkeys(_DEFAULT_ENCODERS.values()), "fillna"]
            reason = "a declared step may return labels or missing values"
            plan["fallback"] = [_make_rule_spec(operation, None, reason) for operation in operations]
        excluded = self.excluded_operations
        return {stage: [spec for spec in specs if spec.operation not in excluded] for stage, specs in plan.items()}

    def build_missing_stage(self, candidates: Mapping[str, OperationCandidate]) -> list[StepSpec]:
        """Return the specs for `candidates`, then `fillna` on all numbers, since later rows may have other nulls."""
        specs = {spec.operation: spec for spec in merge_candidates(candidates)}
        fillna = specs.pop("fillna", _make_rule_spec("fillna", (), "missing values in later rows get the median"))
        return [*specs.values(), replace(fillna, columns=self.imputed_columns)]

    def build_encoding_stage(self, candidates: Mapping[str, OperationCandidate]) -> list[StepSpec]:
        candidates, reason = dict(candidates), "a model accepts only numbers"
        for name in self.undeclared_columns:
            if operation := _DEFAULT_ENCODERS.get(self.table[name].type):
                candidates.setdefault(name, OperationCandidate.from_rule(operation, RULE_CONFIDENCE, reason))
        return merge_candidates(candidates)

    def select_scaler(self) -> StepSpec:
        """Return one scaler for all numbers, as in the thesis, since different scalers give different scales."""
        specs = merge_candidates(self.select_best_candidates("scaler", self.scaled_columns))
        default = _make_rule_spec("standard_scaler", None, "scaled columns are bounded and suit every model")
        return self.extend_to_all_numbers(max(specs, key=lambda spec: len(spec.columns or ()), default=default))

    def extend_to_all_numbers(self, spec: StepSpec) -> StepSpec:
        """Apply `spec` to all numbers, including generated ones, except those that an encoder must get unchanged."""
        encoded_names = [name for name in self.encoders if self.table[name].is_numeric]
        return replace(spec, columns=None, parameters={"skip": encoded_names} if encoded_names else {})

    def _is_applicable(self, operation: str, name: str) -> bool:
        if operation in self.excluded_operations:
            return False
        if operation not in OPERATIONS:
            return operation == NO_OPERATION or operation in self.recommendations.operations
        step = _DEFAULT_STEPS[operation]
        is_supported = self.table[name].type in (*step.default_types, *step.extra_types)
        return is_supported and (self.target is not None or not step.requires_target)
