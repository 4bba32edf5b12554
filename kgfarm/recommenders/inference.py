"""The Inference Manager: applies the usage history and the active models to the profiles of a caller's table."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kgfarm.graph import Graph
from kgfarm.recommenders.base import OperationCandidate
from kgfarm.recommenders.usage_history import EMPTY_HISTORY, UsageHistory, get_usage_history, load_pretrained_history
from kgfarm.training.classifier import load_classifier
from kgfarm.training.datasets import gain_labels, operation_labels, selection_labels
from kgfarm.training.datasets.column_features import TableFeatures
from kgfarm.training.model_spec import ModelSpec
from kgfarm.workspace import Workspace
from kglids_ingest.tables import ColumnProfile

MAX_CITED_LOCATIONS = 3
MIN_CITED_SIMILARITY = 0.4


class ColumnPrediction(NamedTuple):
    model_label: str
    operation: str | None  # None if the model abstains.
    probabilities: dict[str, float]


class GainPrediction(NamedTuple):
    help_probability: float
    harm_probability: float
    model_label: str


class ModelRecommender:
    """Identifies each column by its index in `profiles`."""

    def __init__(self, profiles: Sequence[ColumnProfile], workspace: Workspace | None, graph: Graph | None) -> None:
        self._table, self._workspace, self._graph = TableFeatures.from_profiles(profiles), workspace, graph
        self._predictions: dict[str, dict[int, ColumnPrediction]] = {}

    @cached_property
    def history(self) -> UsageHistory:
        return get_usage_history(self._graph) if self._graph else EMPTY_HISTORY

    @cached_property
    def _history_similarities(self) -> np.ndarray:
        return self._table.vectors @ self.history.vectors.T

    @cached_property
    def _pretrained_similarities(self) -> np.ndarray:
        return self._table.vectors @ load_pretrained_history().vectors.T

    def find_applied_operations(self, full_profiles: Sequence[ColumnProfile]) -> dict[int, list[OperationCandidate]]:
        """Return the operations that notebooks applied to identical columns. `full_profiles` cover all rows."""
        candidates = {}
        for index, usages in self.history.find_identical_columns(full_profiles, self._table.vectors).items():
            locations: dict[str, list[str]] = defaultdict(list)
            for usage in usages:
                for operation, usage_locations in usage.get_locations().items():
                    locations[operation] += usage_locations
            counts = {operation: len(locations[operation]) for operation in locations}
            candidates[index] = [
                OperationCandidate(operation, 1 - 0.05 / counts[operation], _cite_locations(locations[operation]))
                for operation in _sort_by_count(counts)
            ]
        return candidates

    def find_common_operations(self, index: int) -> list[OperationCandidate]:
        """Return the operations that notebooks applied to at least half of the column's nearest neighbors."""
        neighbors = self.history.find_neighbors(self._history_similarities[index])
        counts = Counter(operation for usage in neighbors for operation in usage.operations)
        return [
            OperationCandidate(name, 0.9 * counts[name] / len(neighbors), self.cite_similar_column(index, name))
            for name in _sort_by_count(counts)
            if 2 * counts[name] >= len(neighbors)
        ]

    def cite_similar_column(self, index: int, operation: str) -> str:
        """Cite the nearest use of `operation`, from the workspace unless a pretrained one is much closer."""
        local = self.history.find_nearest_usage(self._history_similarities[index], operation)
        pretrained = load_pretrained_history().find_nearest_usage(self._pretrained_similarities[index], operation)
        nearest = local if local and (not pretrained or local[1] > pretrained[1] - 0.1) else pretrained
        if not nearest or nearest[1] < MIN_CITED_SIMILARITY:
            return ""
        usage, similarity = nearest
        return (
            f"A similar column ({similarity:.2f}){'' if nearest is local else ' in the pretrained usage history'}, "
            f"{usage.column_name!r} of {usage.table_name.rpartition('/')[2]}, "
            f"has this operation in {usage.get_locations()[operation][0]}."
        )

    def predict_operation(self, model_name: str, index: int) -> ColumnPrediction | None:
        """Return the model's prediction for a column, or None if the model does not apply to it."""
        if model_name not in self._predictions:
            self._predictions[model_name] = dict(self._predict_all_columns(model_name))
        return self._predictions[model_name].get(index)

    def _predict_all_columns(self, model_name: str) -> Iterator[tuple[int, ColumnPrediction]]:
        classifier = load_classifier(operation_labels.OPERATION_MODEL_SPECS[model_name], self._workspace, self._graph)
        indices = operation_labels.LABEL_SPECS[model_name].select_columns(self._table).tolist()
        if classifier and indices:
            probabilities, operations = classifier.predict_or_abstain(self._table.features[indices])
            label, classes = classifier.record.label, classifier.classes
            for index, operation, row in zip(indices, operations, probabilities.tolist(), strict=True):
                yield index, ColumnPrediction(label, operation, dict(zip(classes, row, strict=True)))

    def predict_selection(self, target_profile: ColumnProfile, problem_type: str) -> list[float]:
        """Return the probability that a notebook selects each column as a feature, or [] without a model."""
        spec = selection_labels.SELECTION_MODEL_SPECS[problem_type]
        if not (classifier := load_classifier(spec, self._workspace, self._graph)):
            return []
        target = TableFeatures.from_profiles([target_profile])
        features = selection_labels.build_selection_features(self._table, target, 0)
        return classifier.predict_proba(features)[:, classifier.classes.index(selection_labels.SELECTED)].tolist()

    def predict_column_gains(
        self, problem_type: str | None, family: str, column_operations: Sequence[tuple[int, str]]
    ) -> dict[int, dict[str, GainPrediction]]:
        gains: dict[int, dict[str, GainPrediction]] = defaultdict(dict)
        if column_operations:
            features = gain_labels.build_column_gain_features(self._table, problem_type, family, column_operations)
            predictions = self._predict_gains(gain_labels.COLUMN_GAIN_MODEL_SPEC, features)
            for (index, operation), gain in zip(column_operations, predictions, strict=False):
                gains[index][operation] = gain
        return gains

    def predict_table_gains(self, problem_type: str | None, family: str) -> dict[str, GainPrediction]:
        operations = gain_labels.TABLE_OPERATIONS
        features = gain_labels.build_table_gain_features(self._table, problem_type, family, operations)
        return dict(zip(operations, self._predict_gains(gain_labels.TABLE_GAIN_MODEL_SPEC, features), strict=False))

    def _predict_gains(self, spec: ModelSpec, features: np.ndarray) -> list[GainPrediction]:
        if not (classifier := load_classifier(spec, self._workspace, self._graph)):
            return []
        class_indices = [classifier.classes.index(name) for name in (gain_labels.HELPS, gain_labels.HURTS)]
        probabilities = classifier.predict_proba(features)[:, class_indices].tolist()
        return [GainPrediction(helps, hurts, classifier.record.label) for helps, hurts in probabilities]


def _sort_by_count(counts: Mapping[str, int]) -> list[str]:
    """Return the operations by descending count. `drop` sorts last among equal counts, since it removes rows."""
    return sorted(counts, key=lambda operation: (-counts[operation], operation == "drop"))


def _cite_locations(locations: list[str]) -> str:
    suffix = f" and {len(locations) - MAX_CITED_LOCATIONS} more" if len(locations) > MAX_CITED_LOCATIONS else ""
    return f"Applied to this table in {'; '.join(locations[:MAX_CITED_LOCATIONS])}{suffix}."
