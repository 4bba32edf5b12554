"""Reduces embeddings by weighted PCA, since a few hundred tables are too few to fit 300 coefficients."""

from dataclasses import dataclass

import numpy as np

from kgfarm.training.artifacts import Arrays
from kgfarm.training.model_spec import ArrayEstimator
from kgfarm.utils.linalg import compute_principal_axes


@dataclass(frozen=True)
class PcaEstimator:
    """Wraps `estimator`, replacing the last `embedding_size` features by `component_count` principal components."""

    estimator: ArrayEstimator
    embedding_size: int
    component_count: int

    def fit(self, features: np.ndarray, labels: np.ndarray, weights: np.ndarray, class_count: int) -> Arrays:
        embeddings = features[:, -self.embedding_size :]
        centered = (embeddings - np.average(embeddings, 0, weights)) * np.sqrt(weights)[:, None]
        axes = compute_principal_axes(centered, self.component_count)
        arrays = {"axes": (axes * np.sign(axes.sum(0))).astype(np.float32)}
        return arrays | self.estimator.fit(self._project_embeddings(arrays, features), labels, weights, class_count)

    def predict(self, arrays: Arrays, features: np.ndarray) -> np.ndarray:
        return self.estimator.predict(arrays, self._project_embeddings(arrays, features))

    def _project_embeddings(self, arrays: Arrays, features: np.ndarray) -> np.ndarray:
        return np.hstack([features[:, : -self.embedding_size], features[:, -self.embedding_size :] @ arrays["axes"]])
