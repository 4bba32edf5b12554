"""The feature selection models, which predict whether notebooks use a column as a feature for a target."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kgfarm.graph import Graph
from kgfarm.training.datasets.column_features import TableFeatures, get_feature, load_table_features
from kgfarm.training.datasets.operation_labels import make_estimators
from kgfarm.training.datasets.sample_weights import LabelVote, aggregate_votes
from kgfarm.training.model_spec import Examples, ModelSpec, concatenate_examples
from kglids_ingest.embeddings import COLR_VERSION, DIMENSIONS
from kglids_ingest.rdf import Iri
from kglids_ingest.tables import ColumnProfile

SELECTED, DISCARDED = "selected", "discarded"
_TARGET_FEATURES = ("is_numeric", "log_distinct_count")


def infer_task(target: ColumnProfile) -> str:
    if target.distinct_count <= 2:
        return "binary"
    return "regression" if target.median is not None and not target.is_categorical else "multiclass"


def build_selection_features(table: TableFeatures, target_table: TableFeatures, target_index: int) -> np.ndarray:
    """Return a row for each column of `table`: its features, the target's, their similarity, and its embedding."""
    target_features = [get_feature(target_table.profile_features, name)[target_index] for name in _TARGET_FEATURES]
    target_block = np.tile(target_features, (len(table.columns), 1))
    similarities = table.vectors @ target_table.vectors[target_index]
    return np.column_stack([table.features[:, :-DIMENSIONS], target_block, similarities, table.vectors])


def _iterate_votes(rows: list[Any], graph: Graph) -> Iterator[LabelVote]:
    roles_by_usage: dict[tuple[Iri, Iri], dict[Iri, str]] = defaultdict(dict)
    for row in rows:
        roles_by_usage[row.pipeline, row.table][row.column] = row.role
    tables = load_table_features(graph, (table for _, table in roles_by_usage))
    for (_, table_iri), roles in roles_by_usage.items():
        targets = [column for column, role in roles.items() if role == "target"]
        # With several targets, it is unknown which one a feature was selected for.
        if (table := tables.get(table_iri)) and len(targets) == 1 and SELECTED in roles.values():
            for column, role in roles.items():
                if role != "target":
                    yield table, (table.index_by_iri[targets[0]], table.index_by_iri[column]), role


def _build_examples(task: str, rows: list[Any], graph: Graph) -> Examples:
    cache: dict[tuple[int, int], np.ndarray] = {}

    def build_features(table: TableFeatures, example_key: tuple[int, int]) -> np.ndarray:
        target_index, column_index = example_key
        if (id(table), target_index) not in cache:
            cache[id(table), target_index] = build_selection_features(table, table, target_index)
        return cache[id(table), target_index][column_index]

    # Which columns are discarded depends little on the task, so the other tasks' labels are auxiliary examples.
    votes: dict[bool, list[LabelVote]] = {True: [], False: []}
    for table, example_key, role in _iterate_votes(rows, graph):
        is_same_task = infer_task(table.columns[example_key[0]]) == task
        votes[is_same_task].append((table, example_key, role))
    same_task, other_tasks = aggregate_votes(votes[True], build_features), aggregate_votes(votes[False], build_features)
    auxiliary = replace(other_tasks, weights=other_tasks.weights / 2, is_auxiliary=np.ones(len(other_tasks), bool))
    return concatenate_examples([same_task, auxiliary])


def _apply_selection_rule(features: np.ndarray) -> np.ndarray:
    """Discard identifiers, dates, free text, constants and columns that are mostly null."""
    is_identifier = get_feature(features, "is_identifier") > 0
    is_date_or_text = (get_feature(features, "is_numeric") == 0) & (get_feature(features, "is_categorical") == 0)
    is_mostly_null = get_feature(features, "null_fraction") > 0.5
    is_constant = get_feature(features, "log_distinct_count") < np.log1p(1.5)
    return np.where(is_identifier | is_date_or_text | is_mostly_null | is_constant, DISCARDED, SELECTED)


SELECTION_MODEL_SPECS = {
    task: ModelSpec(
        name=f"selection_{task}",
        kind="feature selection",
        query="training_selection",
        build_examples=partial(_build_examples, task),
        estimators=make_estimators(_apply_selection_rule, l2_penalty=25, component_count=2),
        rule=_apply_selection_rule,
        too_few_labels_hint=f"Ingest more tables with notebooks that fit a model to a {task} target.",
        encoder=COLR_VERSION,
    )
    for task in ("binary", "multiclass", "regression")
}
