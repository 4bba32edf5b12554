"""A random forest that is fitted by scikit-learn, stored as arrays, and evaluated with NumPy."""

from dataclasses import dataclass

import numpy as np
lazy from sklearn.ensemble import RandomForestClassifier

from kgfarm.training.artifacts import Arrays

_BATCH_SIZE = 4096  # Rows evaluated at once, which bounds memory.


@dataclass(frozen=True)
class Forest:
    tree_count: int = 60
    max_depth: int = 10
    min_leaf_size: int = 3
    max_features: float | str = "sqrt"

    def fit(self, features: np.ndarray, labels: np.ndarray, weights: np.ndarray, class_count: int) -> Arrays:
        forest = RandomForestClassifier(
            self.tree_count,
            max_depth=self.max_depth,
            min_samples_leaf=self.min_leaf_size,
            max_features=self.max_features,
            random_state=0,
        ).fit(features, labels, weights)
        trees = [estimator.tree_ for estimator in forest.estimators_]
        offsets = np.cumsum([0, *(tree.node_count for tree in trees)])
        children = []
        for offset, tree in zip(offsets, trees, strict=False):
            child_pairs = np.column_stack([tree.children_left, tree.children_right])
            # A leaf is its own child, so that every traversal takes the same number of steps.
            children.append(offset + np.where(child_pairs < 0, np.arange(tree.node_count)[:, None], child_pairs))
        node_probabilities = np.zeros((offsets[-1], class_count), np.float16)
        node_probabilities[:, forest.classes_] = np.concatenate([tree.value[:, 0] for tree in trees])
        return {
            "roots": offsets[:-1].astype(np.int32),
            "children": np.concatenate(children).astype(np.int32),
            "feature": np.concatenate([tree.feature for tree in trees]).clip(0).astype(np.int16),
            "threshold": np.concatenate([tree.threshold for tree in trees]).astype(np.float32),
            "shares": node_probabilities,
            "depth": np.array([max(tree.max_depth for tree in trees)]),
        }

    def predict(self, arrays: Arrays, features: np.ndarray) -> np.ndarray:
        batches = np.array_split(features.astype(np.float32), len(features) // _BATCH_SIZE + 1)
        return np.concatenate([_traverse_trees(arrays, batch) for batch in batches])


def _traverse_trees(arrays: Arrays, features: np.ndarray) -> np.ndarray:
    row_offsets = np.arange(len(features))[:, None] * features.shape[1]
    nodes = np.tile(arrays["roots"], (len(features), 1))
    for _ in range(arrays["depth"][0]):
        is_right = features.take(row_offsets + arrays["feature"].take(nodes)) > arrays["threshold"].take(nodes)
        nodes = arrays["children"].take(2 * nodes + is_right)
    return arrays["shares"][nodes].mean(1, dtype=np.float32)
