"""Combines the usage history, the models and the built-in rules into one ranking per column and operation group.

The first of these sources that has a candidate ranks first:
1. The operations that the workspace's notebooks applied to an identical column, or to most similar columns.
2. A declared operation that a model trained on the workspace predicts without abstaining.
3. The highest predicted gain, with a bonus for the choices of the operation model and of the built-in rule.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kgfarm.recommenders.base import NO_OPERATION, Family, OperationCandidate, Recommendations, is_scale_sensitive
from kgfarm.recommenders.inference import ColumnPrediction, GainPrediction, ModelRecommender
from kglids_ingest.operations import Operation
from kglids_ingest.tables import ColumnProfile, LogicalType

RULE_BONUS, MODEL_BONUS = 0.3, 0.45
"""Added to the probability of helping minus that of harming. The model's bonus is scaled by its confidence."""
UNARY_OPERATIONS = ("log", "sqrt", "square", "tanh", "quantile")
MAX_ENCODED_LEVELS = 30  # A numeric column with more distinct values is never encoded as labels.
MIN_CITED_PROBABILITY = 0.1
# The model for unary transforms also predicts whether to encode a numeric column.
_MODELS = {"missing": "cleaning", "outliers": "outliers", "scaler": "scaler", "unary": "unary", "encoder": "encoder"}
_NO_ENCODING = OperationCandidate.from_rule(NO_OPERATION, 0.7, "a numeric column needs no encoding")


@dataclass(frozen=True)
class RecommendationRequest:
    profiles: Sequence[ColumnProfile]
    """Over a sample of the rows. The next two fields have the same order."""
    column_types: Sequence[LogicalType]
    """The types that steps will receive, which may differ from the profiled types."""
    has_nulls: Sequence[bool]
    row_count: int
    profile_all_rows: Callable[[], Sequence[ColumnProfile]]
    """Called only if the usage history contains a table of `row_count` rows."""
    family: Family
    problem_type: str | None
    """One of binary, multiclass and regression, or None without a target."""


class RecommendationRanker(Recommendations):
    """Reranks and extends the candidates of `rules`. Most callers read few groups, so each is ranked on first use."""

    def __init__(
        self,
        request: RecommendationRequest,
        rules: Recommendations,
        operations: Mapping[str, Operation],
        recommender: ModelRecommender,
    ) -> None:
        self._request, self._recommender, self._builtin_operations = request, recommender, rules.operations
        self._indices = {profile.name: index for index, profile in enumerate(request.profiles)}
        self._cache: dict[tuple[str, str], Sequence[OperationCandidate]] = {}
        candidates = {name: dict(groups) for name, groups in rules.candidates.items()}
        for name, index in self._indices.items():
            if self._is_encodable_number(index):
                candidates[name].setdefault("encoder", [_NO_ENCODING])
        super().__init__(candidates, operations)

    def get_groups(self) -> set[str]:
        return super().get_groups().union(*self._local_candidates.values())

    def get_candidates(self, column_name: str, group: str) -> Sequence[OperationCandidate]:
        if (column_name, group) not in self._cache:
            index, candidates = self._indices[column_name], super().get_candidates(column_name, group)
            if candidates and self._is_relevant_group(index, group):
                candidates = self._rerank_candidates(index, group, candidates)
            if preferred := self._local_candidates[index].get(group):
                names, factor = {candidate.operation for candidate in preferred}, 1 - preferred[0].confidence / 2
                others = [candidate for candidate in candidates if candidate.operation not in names]
                candidates = preferred + [replace(other, confidence=other.confidence * factor) for other in others]
            self._cache[column_name, group] = candidates
        return self._cache[column_name, group]

    def get_help_probability(self, operation: str) -> float | None:
        return gain.help_probability if (gain := self._table_gains.get(operation)) else None

    def _is_numeric(self, index: int) -> bool:
        return self._request.column_types[index] == LogicalType.FLOAT

    def _is_relevant_group(self, index: int, group: str) -> bool:
        if group == "missing":
            return self._request.has_nulls[index]
        return group not in ("scaler", "unary", "outliers") or is_scale_sensitive(self._request.family)

    def _is_encodable_number(self, index: int) -> bool:
        is_scaled = self._is_numeric(index) and is_scale_sensitive(self._request.family)
        return is_scaled and 2 < self._request.profiles[index].distinct_count <= MAX_ENCODED_LEVELS

    @cached_property
    def _table_gains(self) -> dict[str, GainPrediction]:
        return self._recommender.predict_table_gains(self._request.problem_type, self._request.family)

    @cached_property
    def _column_gains(self) -> dict[int, dict[str, GainPrediction]]:
        pairs = [(index, name) for index in self._indices.values() for name in self._list_measured_operations(index)]
        return self._recommender.predict_column_gains(self._request.problem_type, self._request.family, pairs)

    def _list_measured_operations(self, index: int) -> Iterator[str]:
        """Yield the operations whose gain the model was trained on, for columns like this one."""
        profile = self._request.profiles[index]
        if self._request.column_types[index] == LogicalType.STRING and profile.distinct_count > 2:
            yield from ("ordinal_encoder", "target_encoder") if self._request.problem_type else ("ordinal_encoder",)
        if self._is_numeric(index) and profile.null_count:
            yield "impute"
        if self._is_numeric(index) and profile.distinct_count > 2 and is_scale_sensitive(self._request.family):
            yield from UNARY_OPERATIONS
        if self._is_encodable_number(index):
            yield "onehot_encoder"

    def _rerank_candidates(
        self, index: int, group: str, rule_candidates: Sequence[OperationCandidate]
    ) -> list[OperationCandidate]:
        model_name = "unary" if group == "encoder" and self._is_numeric(index) else _MODELS[group]
        prediction = self._recommender.predict_operation(model_name, index)
        all_gains = self._table_gains if group in ("scaler", "outliers") else self._column_gains[index]
        builtin = self._builtin_operations
        gains = {name: gain for name, gain in all_gains.items() if name in builtin and builtin[name].group == group}
        rules = {candidate.operation: candidate for candidate in rule_candidates}

        def score_operation(name: str) -> float:
            if name in ("drop", "outliers"):  # No model may choose to discard rows or values.
                return -2
            margin = gains[name].help_probability - gains[name].harm_probability if name in gains else 0
            # No bonus for a harmful operation, nor for "none", which may only mean that notebooks omitted the step.
            is_predicted = prediction and prediction.operation == name != NO_OPERATION and margin >= 0
            model_bonus = MODEL_BONUS * prediction.probabilities[name] if prediction and is_predicted else 0
            return margin + RULE_BONUS * (name == rule_candidates[0].operation) + model_bonus

        best_name = max([*rules, *gains], key=score_operation)
        candidates: list[OperationCandidate] = []
        for name in dict.fromkeys([best_name, *rules]):
            # Alternatives are displayed only for cleaning, so other groups need no further evidence.
            if name == best_name or group in ("missing", "outliers"):
                candidate = self._build_candidate(index, name, rules.get(name), prediction, gains.get(name))
            else:
                candidate = rules[name]
            max_confidence = candidates[-1].confidence * 0.99 if candidates else 1
            candidates.append(replace(candidate, confidence=min(candidate.confidence, max_confidence)))
        return candidates

    def _build_candidate(
        self,
        index: int,
        operation: str,
        rule: OperationCandidate | None,
        prediction: ColumnPrediction | None,
        gain: GainPrediction | None,
    ) -> OperationCandidate:
        confidence, evidence = (rule.confidence, [rule.evidence]) if rule else (0.0, [])
        if gain and not rule:
            confidence = gain.help_probability / (gain.help_probability + gain.harm_probability)
        if prediction and (probability := prediction.probabilities.get(operation, 0)) >= MIN_CITED_PROBABILITY:
            if prediction.operation == operation:
                confidence, evidence = probability, []
            evidence.append(f"Model {prediction.model_label}: {probability:.0%} of notebooks use it on such a column.")
            evidence.append(self._recommender.cite_similar_column(index, operation))
        if gain:
            evidence.append(
                f"Model {gain.model_label}: on such tables it improves a {self._request.family} model in "
                f"{gain.help_probability:.0%} of trials, and degrades it in {gain.harm_probability:.0%}."
            )
        return OperationCandidate(operation, confidence, " ".join(filter(None, evidence)))

    @cached_property
    def _local_candidates(self) -> dict[int, dict[str, list[OperationCandidate]]]:
        """The candidates from the workspace's notebooks and models, by column index and group."""
        candidates: dict[int, dict[str, list[OperationCandidate]]] = defaultdict(dict)
        request, history = self._request, self._recommender.history
        if not history.usages:
            return candidates
        needs_all_rows = request.row_count != request.profiles[0].row_count and request.row_count in history.row_counts
        full_profiles = request.profile_all_rows() if needs_all_rows else request.profiles
        applied = self._recommender.find_applied_operations(full_profiles)
        for index in self._indices.values():
            first_by_operation: dict[str, OperationCandidate] = {}
            for candidate in self._list_local_candidates(index, applied.get(index)):
                first_by_operation.setdefault(candidate.operation, candidate)
            for name, candidate in first_by_operation.items():
                if name in self.operations:
                    candidates[index].setdefault(self.operations[name].group, []).append(candidate)
        for group in ("missing", "scaler"):
            # One operation is chosen for all columns, so those without a history must not override the others.
            top_candidates = [groups[group][0] for groups in candidates.values() if group in groups]
            best = max(top_candidates, key=lambda candidate: candidate.confidence, default=None)
            if best and best.operation in self._builtin_operations:
                for index in self._indices.values():
                    if group == "missing" or self._is_numeric(index):
                        candidates[index].setdefault(group, [replace(best, confidence=0.9 * best.confidence)])
        return candidates

    def _list_local_candidates(self, index: int, applied: list[OperationCandidate] | None) -> list[OperationCandidate]:
        declared, supported_names = [], set(self._builtin_operations)
        for model_name in (*_MODELS.values(), "declared"):
            if prediction := self._recommender.predict_operation(model_name, index):
                if prediction.operation and prediction.operation not in (NO_OPERATION, *self._builtin_operations):
                    declared.append(self._build_candidate(index, prediction.operation, None, prediction, None))
                probabilities = prediction.probabilities
                supported_names.update(name for name in probabilities if probabilities[name] >= MIN_CITED_PROBABILITY)
        if applied is not None:
            return applied + declared
        # Similarity alone is too weak a reason to run a declared class: a model must support it too.
        common = self._recommender.find_common_operations(index)
        return declared + [candidate for candidate in common if candidate.operation in supported_names]
