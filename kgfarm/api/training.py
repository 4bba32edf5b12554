"""Training and activation of models, and their result frames."""

import warnings
from collections.abc import Iterable

lazy import pandas as pd

from kgfarm.graph import Graph
from kgfarm.graph.results import to_frame
from kgfarm.training.registry import ModelRecord, activate_model, find_model
from kgfarm.workspace import Workspace
lazy from kgfarm.ingest.keys import apply_corrections
lazy from kgfarm.training.trainer import ACTIVATED, TOO_FEW_LABELS, train_models

NO_MODEL_TRAINED = "No model was trained"
_MODEL_COLUMNS = (
    *("model", "version", "kind", "method", "query", "query_version", "rows"),
    *("metric", "value", "majority", "rule", "active", "parent", "iri"),
)


def models_to_frame(models: Iterable[ModelRecord]) -> pd.DataFrame:
    return to_frame(_MODEL_COLUMNS, list(map(_model_to_row, models)))


def train_workspace_models(workspace: Workspace, model_names: list[str], progress: bool) -> pd.DataFrame:
    results = train_models(workspace, model_names, progress)
    if all(result.status == TOO_FEW_LABELS for result in results):
        warnings.warn(f"{NO_MODEL_TRAINED}: too few labels. {results[0].message}", stacklevel=3)
    _refresh_keys(workspace, [result.name for result in results if result.status == ACTIVATED])
    null_fields = [None] * (len(_MODEL_COLUMNS) - 1)
    rows = [
        [*(_model_to_row(result.model) if result.model else [result.name, *null_fields]), result.status, result.message]
        for result in results
    ]
    return to_frame([*_MODEL_COLUMNS, "status", "message"], rows)


def activate_workspace_model(workspace: Workspace, graph: Graph, model_name: str) -> None:
    model = find_model(graph, model_name)
    if not model.active:
        with workspace.write() as writer:
            activate_model(writer, model)
        _refresh_keys(workspace, [model.name])


def _refresh_keys(workspace: Workspace, activated_names: list[str]) -> None:
    """Select the keys again if their model was replaced, because the graph stores that model's predictions."""
    if "keys" in activated_names:
        apply_corrections(workspace, [])


def _model_to_row(model: ModelRecord) -> list[object]:
    metric, value = next(iter(model.metrics.items()), (None, None))
    parent_version = model.parent and int(model.parent.rpartition("/")[2])
    return [
        *(model.name, model.version, model.kind, model.method, model.query, model.query_version, model.rows),
        *(metric, value, model.metrics.get(f"{metric}_majority"), model.metrics.get(f"{metric}_rule")),
        *(model.active, parent_version, str(model.iri)),
    ]
