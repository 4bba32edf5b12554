"""The specification of a trainable model: its query, its examples, its estimators and its baseline."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Protocol

import numpy as np

from kgfarm.graph import Graph
from kgfarm.training.artifacts import Arrays

type BaselineRule = Callable[[np.ndarray], np.ndarray]
"""Returns a class name for each row of features."""


@dataclass(frozen=True)
class Examples:
    """Labeled rows. Every field is an array with one entry per row."""

    features: np.ndarray
    labels: np.ndarray
    """Class names."""
    groups: np.ndarray
    """Strings. The rows of a group, such as all tables with one header, are held out together."""
    tables: np.ndarray
    """Finer groups, for a workspace whose tables have only one or two different headers."""
    weights: np.ndarray
    is_auxiliary: np.ndarray
    """Marks rows of a related task, which are trained on but never scored."""

    @property
    def group_count(self) -> int:
        """The number of groups that have a scored row."""
        return len(set(self.groups[~self.is_auxiliary]))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row_mask: np.ndarray) -> Examples:
        return Examples(*(getattr(self, column.name)[row_mask] for column in fields(self)))


def concatenate_examples(parts: Sequence[Examples]) -> Examples:
    parts = [part for part in parts if len(part)] or parts[:1]
    return Examples(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(Examples)))


class ArrayEstimator(Protocol):
    def fit(self, features: np.ndarray, labels: np.ndarray, weights: np.ndarray, class_count: int) -> Arrays:
        """Return the fitted state, deterministically. `labels` are indices below `class_count`; some may not occur."""

    def predict(self, arrays: Arrays, features: np.ndarray) -> np.ndarray:
        """Return a row of class probabilities for each row of `features`, using only NumPy."""


@dataclass(frozen=True)
class ModelSpec:
    name: str
    kind: str
    query: str
    build_examples: Callable[[list[Any], Graph], Examples]
    """Takes the rows of `query`, which may be empty, and the graph that returned them."""
    estimators: Mapping[str, ArrayEstimator]
    """By method name. The best on held-out groups is selected, unless a baseline scores as high."""
    rule: BaselineRule
    too_few_labels_hint: str = "Ingest more tables with the notebooks that prepare them."
    no_op_label: str = ""
    """The class that means no operation was applied. A table with no other label does not count as labeled."""
    pretrained_graph: str = "pipelines"
    """The name of the bundled graph that `query` also runs on."""
    encoder: str | None = None
    """The version of the encoder that the features depend on, if any."""
    class_balance: float = 0.5
    """How much predictions are corrected for class priors: 0 not at all, 1 as if all classes were equally common."""
