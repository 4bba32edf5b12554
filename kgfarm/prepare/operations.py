"""The operations that a plan can name, and the step that implements each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from inspect import signature
from typing import Any

from kgfarm.graph import Graph, cache_per_revision
from kgfarm.prepare.steps import Declared, Step
from kgfarm.prepare.steps.custom import import_transformer_class
from kgfarm.workspace import Workspace
from kglids_ingest.errors import make_unknown_name_error
from kglids_ingest.operations import BUILTIN_OPERATIONS, Operation

REQUESTED_EVIDENCE = "Requested by the caller."
# These are never mined from notebooks, so they have no calls: (group, class in kgfarm.prepare.steps).
_UNMINED_OPERATIONS = {
    "set_aside": ("selection", "SetAside"),
    "missing_indicator": ("indicator", "MissingIndicator"),
    "quantile": ("unary", "Quantile"),
    "squash": ("squash", "Squash"),
    "target_encoder": ("encoder", "TargetEncoder"),
    "date_parts": ("encoder", "DateParts"),
    "words": ("encoder", "Words"),
    "formulas": ("generation", "Formulas"),
    "group_statistics": ("generation", "GroupStatistics"),
    "splines": ("generation", "Splines"),
    "products": ("generation", "Products"),
    "rules": ("generation", "Rules"),
    "projection": ("generation", "Projection"),
    "linear_score": ("generation", "LinearScore"),
    "similar_rows": ("generation", "SimilarRows"),
    "select": ("selection", "Select"),
    "weights": ("weighting", "Weights"),
    "rescale": ("weighting", "Rescale"),
}
OPERATIONS = {
    name: Operation(name, "transformation", group, (), f"kgfarm.prepare.steps.{class_name}")
    for name, (group, class_name) in _UNMINED_OPERATIONS.items()
} | BUILTIN_OPERATIONS


def get_operations(workspace: Workspace | None) -> Mapping[str, Operation]:
    """Return `OPERATIONS` and the operations that `workspace` declares."""
    return query_operations(workspace.read()) if workspace else OPERATIONS


@cache_per_revision
def query_operations(graph: Graph) -> Mapping[str, Operation]:
    rows = graph.select_rows("declared_operations")
    return OPERATIONS | {row.name: Operation(row.name, row.kind, row.group, (), row.step) for row in rows}


@dataclass(frozen=True)
class StepSpec:
    """An operation on `columns` (None for the step's default selection), with the evidence for it."""

    operation: str
    columns: tuple[str, ...] | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    evidence: str = field(default="", compare=False)
    confidence: float = field(default=float("nan"), compare=False)
    gain: float = field(default=float("nan"), compare=False)

    def build_step(self, operations: Mapping[str, Operation] = OPERATIONS) -> Step:
        if self.operation not in operations:
            raise make_unknown_name_error("operation", self.operation, operations)
        path = operations[self.operation].step
        step_class, columns = import_transformer_class(path), None if self.columns is None else list(self.columns)
        if not issubclass(step_class, Step):
            return Declared(columns, path, dict(self.parameters) or None)
        for name in self.parameters:
            if name not in (parameter_names := set(signature(step_class).parameters) - {"columns"}):
                raise make_unknown_name_error(f"{self.operation} parameter", name, parameter_names)
        return step_class(columns, **self.parameters)
