"""Trains models on the rows of their named queries, and stores them in the registry."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
lazy from tqdm import tqdm

from kgfarm.graph import Graph
from kgfarm.training.classifier import Classifier, load_classifier
from kgfarm.training.datasets.gain_labels import COLUMN_GAIN_MODEL_SPEC, TABLE_GAIN_MODEL_SPEC
from kgfarm.training.datasets.key_labels import KEY_MODEL_SPEC
from kgfarm.training.datasets.operation_labels import OPERATION_MODEL_SPECS
from kgfarm.training.datasets.selection_labels import SELECTION_MODEL_SPECS
from kgfarm.training.model_selection import ALL_ROWS, ModelSelector, RowMask, assign_folds, hash_group
from kgfarm.training.model_spec import Examples, ModelSpec, concatenate_examples
from kgfarm.training.pretrained_graph import PRETRAINED_DIRECTORY, load_pretrained_graph
from kgfarm.training.registry import ModelRecord, get_active_model, get_models, save_pretrained_model, store_model
from kgfarm.workspace import Workspace
from kglids_ingest.errors import make_unknown_name_error, require_extra

type GraphLoader = Callable[[str], Graph]

_RECOMMENDER_SPECS = (*OPERATION_MODEL_SPECS.values(), *SELECTION_MODEL_SPECS.values())
_GAIN_SPECS = (COLUMN_GAIN_MODEL_SPEC, TABLE_GAIN_MODEL_SPEC)
MODEL_SPECS = {spec.name: spec for spec in (*_RECOMMENDER_SPECS, *_GAIN_SPECS, KEY_MODEL_SPEC)}
ACTIVATED, NOT_ACTIVATED, UNCHANGED, TOO_FEW_LABELS = "activated", "not activated", "unchanged", "too few labels"
MIN_TABLES = 3
WORKSPACE_WEIGHT_RATIO = 0.5
"""A workspace's examples are upweighted until they have this fraction of the bundled examples' total weight."""
MAX_UPWEIGHT_FACTOR = 10


@dataclass(frozen=True)
class TrainingResult:
    name: str
    model: ModelRecord | None
    """The new model if one was trained, else the active one."""
    status: str
    message: str


def get_trainable_specs(names: Iterable[str]) -> list[ModelSpec]:
    """Return the specs of `names`, or all if it is empty. Raise if one is unknown or needs torch and it is missing."""
    names = list(dict.fromkeys(names) or MODEL_SPECS)
    for name in names:
        if name not in MODEL_SPECS:
            raise make_unknown_name_error("trainable model", name, MODEL_SPECS)
        if "network" in MODEL_SPECS[name].estimators:
            require_extra("train", "torch", f"Training the model {name!r}")
    return [MODEL_SPECS[name] for name in names]


def load_examples(graph: Graph, spec: ModelSpec) -> tuple[list[Any], Examples]:
    """Return the rows of `spec.query` in a deterministic order, and the examples built from them."""
    if (cache_key := (load_examples, spec.query)) not in graph.revision_cache:  # Several models share a query.
        graph.revision_cache[cache_key] = sorted(graph.select_rows(spec.query), key=repr)
    rows = graph.revision_cache[cache_key]
    return rows, spec.build_examples(rows, graph)


def train_pretrained_models(
    names: Iterable[str] = (), output_directory: Path = PRETRAINED_DIRECTORY, load_graph: GraphLoader | None = None
) -> list[ModelRecord]:
    """Train and save the pretrained models from the bundled graphs alone. Skip a model that has too few labels."""
    load_graph, models = load_graph or cache(load_pretrained_graph), []
    for spec in get_trainable_specs(names):
        rows, examples = load_examples(load_graph(spec.pretrained_graph), spec)
        if examples.group_count >= MIN_TABLES and len(set(examples.labels)) > 1:
            classifier, _ = _fit_classifier(ModelSelector(spec, examples, assign_folds(examples.groups)), rows)
            models.append(save_pretrained_model(classifier.record, classifier.artifact, output_directory))
    return models


def train_models(workspace: Workspace, names: Iterable[str] = (), progress: bool = False) -> list[TrainingResult]:
    """Train the models `names`, or all, on the workspace's graph together with the bundled graphs."""
    load_graph = cache(load_pretrained_graph)
    specs = tqdm(get_trainable_specs(names), "training", unit="model", delay=0.5, disable=not progress)
    return [_train_model(workspace, spec, load_graph) for spec in specs]


def _fit_classifier(
    selector: ModelSelector, rows: list[Any], is_evaluated: RowMask = ALL_ROWS
) -> tuple[Classifier, float]:
    """Fit the method that scores highest on the `is_evaluated` examples. Return it with that held-out score."""
    spec, results = selector.spec, selector.cross_validate_all()
    best = selector.select_best(results, is_evaluated)
    artifact, metrics = selector.fit_best(best, results)
    model = ModelRecord.from_training_rows(
        spec.name, spec.kind, spec.query, rows, metrics, method=best.method.name, encoder=spec.encoder
    )
    return Classifier.from_artifact(spec, model, artifact), selector.score(best.labels, is_evaluated)


def _train_model(workspace: Workspace, spec: ModelSpec, load_graph: GraphLoader) -> TrainingResult:
    graph = workspace.read()
    active_model = get_active_model(graph, spec.name)
    local_rows, local = load_examples(graph, spec)
    table_count = len(set(local.tables[(local.labels != spec.no_op_label) & ~local.is_auxiliary]))
    if table_count < MIN_TABLES:
        message = f"The graph has labels for {table_count} of the {MIN_TABLES} different tables needed."
        return TrainingResult(spec.name, active_model, TOO_FEW_LABELS, f"{message} {spec.too_few_labels_hint}")
    bundled_rows, bundled = load_examples(load_graph(spec.pretrained_graph), spec)
    rows = local_rows + bundled_rows
    record = ModelRecord.from_training_rows(spec.name, spec.kind, spec.query, rows, {}, encoder=spec.encoder)
    for model in get_models(graph):
        if model.is_reusable_for(record, workspace):
            return TrainingResult(spec.name, active_model, UNCHANGED, f"{model.label} was trained on the same rows.")

    if local.group_count < MIN_TABLES:
        # Each table becomes a group, so bundled examples with one of their headers would leak across folds.
        bundled = bundled[~np.isin(bundled.groups, local.groups)]
        local = replace(local, groups=local.tables)
    factor = np.clip(WORKSPACE_WEIGHT_RATIO * bundled.weights.sum() / local.weights.sum(), 1, MAX_UPWEIGHT_FACTOR)
    examples = concatenate_examples([replace(local, weights=local.weights * factor), bundled])
    is_local = (np.arange(len(examples)) < len(local)) & ~examples.is_auxiliary

    parent = load_classifier(spec, workspace, graph)
    seen_groups = set(parent.artifact.settings["seen"] if parent else ())
    is_unseen = is_local & np.array([hash_group(group) not in seen_groups for group in examples.groups])
    # With no unseen table, the parent is scored on its own training tables, which can only favor it.
    is_evaluated = is_unseen if is_unseen.any() else is_local
    selector = ModelSelector(spec, examples, assign_folds(examples.groups, is_evaluated))
    classifier, score = _fit_classifier(selector, rows, is_evaluated)
    parent_score = selector.score(parent.predict(examples.features), is_evaluated) if parent else 0
    scores = {"team_macro_f1": round(score, 4), "team_macro_f1_parent": round(parent_score, 4)}
    model = replace(classifier.record, metrics=classifier.record.metrics | scores, active=score >= parent_score)
    with workspace.write() as writer:
        model = store_model(workspace, writer, model, classifier.artifact)
    held_out_from = "both models" if is_unseen.any() else "the new model"
    message = (
        f"Macro-F1 {score:.2f} against {parent_score:.2f} for {parent.record.label if parent else 'no model'}, "
        f"on {len(set(examples.tables[is_evaluated]))} of your tables, held out from {held_out_from}."
    )
    return TrainingResult(spec.name, model, ACTIVATED if model.active else NOT_ACTIVATED, message)
