"""The types that every source of recommendations shares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from kglids_ingest.operations import Operation

Family = Literal["linear", "knn", "forest", "boosting"]
NO_OPERATION = "none"


def is_scale_sensitive(family: Family) -> bool:
    """Return False for trees, which use only the order of values. Scalers and unary transforms preserve it."""
    return family in ("linear", "knn")


def format_rule(reason: str) -> str:
    return f"Built-in rule: {reason}."


@dataclass(frozen=True)
class OperationCandidate:
    operation: str
    """A key of `Recommendations.operations`, or `NO_OPERATION` to leave the column unchanged."""
    confidence: float
    evidence: str
    """A sentence that names the source: a notebook cell, a model or a built-in rule."""

    @classmethod
    def from_rule(cls, operation: str, confidence: float, reason: str) -> OperationCandidate:
        return cls(operation, confidence, format_rule(reason))


@dataclass
class Recommendations:
    """Ranked candidates by column and operation group (missing, outliers, unary, scaler, encoder or a declared one)."""

    candidates: Mapping[str, Mapping[str, Sequence[OperationCandidate]]]
    operations: Mapping[str, Operation]
    """The operations that a candidate may name."""

    def get_groups(self) -> set[str]:
        return {*groups for groups in self.candidates.values()}

    def get_candidates(self, column_name: str, group: str) -> Sequence[OperationCandidate]:
        return self.candidates[column_name].get(group, ())

    def get_help_probability(self, operation: str) -> float | None:
        """Return the probability that `operation` helps on this table, if known. It orders and prunes trials."""
        return None
