"""Selects the tables to run an operator on: those most similar to one table, or a subset that covers the dataset."""

import warnings
from collections.abc import Callable, Collection, Iterable
from numbers import Integral
from typing import Any

import numpy as np
lazy from sklearn.cluster import KMeans
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.metrics import silhouette_score

from kgfarm.utils.linalg import compute_principal_axes
from kglids_ingest.errors import InputError, make_unknown_name_error

TableSelector = Callable[[np.ndarray, np.ndarray, int], Iterable[int]]
"""Takes the dataset's vectors, the new table's vector and a count, and returns the indices of the tables to use."""

_MAX_CLUSTERS = 10
_SILHOUETTE_SAMPLE_SIZE = 2000
_COMPONENT_COUNT = 32


def compute_cosine_similarities(vectors: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return vectors @ vector / (np.linalg.norm(vectors, axis=1) * np.linalg.norm(vector))


def compute_pairwise_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the Euclidean distance from each row of `left` to each row of `right`."""
    squared_distances = (left * left).sum(1)[:, None] + (right * right).sum(1) - 2 * left @ right.T
    return np.sqrt(np.maximum(squared_distances, 0))


def project_to_principal_axes(vectors: np.ndarray, count: int) -> np.ndarray:
    """Return the first `count` principal components, with signs that depend only on `vectors`."""
    centered = vectors - vectors.mean(0)
    axes = compute_principal_axes(centered, count)
    return centered @ (axes * np.sign(axes[np.abs(axes).argmax(0), np.arange(count)]))


def _select_by_cosine(vectors: np.ndarray, vector: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(-compute_cosine_similarities(vectors, vector), kind="stable")[:count]


def _select_by_distance(vectors: np.ndarray, vector: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(np.linalg.norm(vectors - vector, axis=1), kind="stable")[:count]


def _select_by_cluster(vectors: np.ndarray, vector: np.ndarray, count: int) -> np.ndarray:
    """Return the k-means cluster of `vector`, with k by silhouette, resized to between half and all of `count`."""
    sample = _select_randomly(vectors, vector, _SILHOUETTE_SAMPLE_SIZE)
    distances = compute_pairwise_distances(vectors[sample], vectors[sample]) * (1 - np.eye(len(sample)))

    def compute_silhouette(kmeans: Any) -> float:
        labels = kmeans.labels_[sample]
        return silhouette_score(distances, labels, metric="precomputed") if np.ptp(labels) else -1

    max_clusters = min(_MAX_CLUSTERS, len(np.unique(vectors, axis=0)) - 1)
    if max_clusters < 2:
        return _select_by_distance(vectors, vector, count)
    kmeans = max((_fit_kmeans(vectors, k, 0) for k in range(2, max_clusters + 1)), key=compute_silhouette)
    cluster = kmeans.predict(vector[None])[0]
    is_member = kmeans.labels_ == cluster
    order = np.lexsort([np.linalg.norm(vectors - kmeans.cluster_centers_[cluster], axis=1), ~is_member])
    return order[: np.clip(is_member.sum(), max(min(count, 5), count // 2), count)]


def _select_randomly(vectors: np.ndarray, vector: np.ndarray, count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(len(vectors))[:count]


SELECTIONS: dict[str, TableSelector] = {
    "cosine": _select_by_cosine,
    "euclidean": _select_by_distance,
    "kmeans": _select_by_cluster,
    "random": _select_randomly,
}


def select_tables(selection: str | TableSelector, vectors: np.ndarray, vector: np.ndarray, count: int) -> list[int]:
    """Return the validated indices from `selection`, which is a key of `SELECTIONS` or a user-defined function."""
    if not callable(selection):
        if (name := str(selection).lower().replace("-", "").replace("_", "")) not in SELECTIONS:
            raise make_unknown_name_error("selection", selection, SELECTIONS, "A function is accepted too.")
        selection = SELECTIONS[name]
    try:
        indices = np.array(list(selection(vectors.copy(), vector.copy(), count)))
    except Exception as error:
        raise InputError(
            f"selection raised {type(error).__name__}: {error}. "
            "It must take (vectors, vector, count) and return indices into `vectors`."
        ) from error
    if indices.ndim != 1 or indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= len(vectors):
        raise InputError(f"selection must return indices from 0 to {len(vectors) - 1}, got {indices}.")
    return sorted(set(indices.tolist()))


def select_covering_tables(
    vectors: np.ndarray, count: int, seed: int = 0, preferred_indices: Collection[int] = ()
) -> list[int]:
    """Return the most central table of each of `count` clusters, from `preferred_indices` if the cluster has any."""
    if not isinstance(seed, Integral) or not 0 <= seed < 2**32:
        raise InputError(f"seed must be an integer from 0 to 2**32 - 1, got {seed!r}.")
    if count >= len(vectors):
        return list(range(len(vectors)))
    points = project_to_principal_axes(vectors, _COMPONENT_COUNT)
    kmeans = _fit_kmeans(points, count, seed)
    center_distances = np.linalg.norm(points - kmeans.cluster_centers_[kmeans.labels_], axis=1)
    order = np.lexsort([center_distances, ~np.isin(np.arange(len(points)), list(preferred_indices))])
    selected = order[np.unique(kmeans.labels_[order], return_index=True)[1]]
    remaining = order[~np.isin(order, selected)]  # Duplicate tables leave some clusters empty.
    return sorted(np.concatenate([selected, remaining])[:count].tolist())


def _fit_kmeans(points: np.ndarray, cluster_count: int, seed: int) -> Any:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return KMeans(cluster_count, n_init=1, random_state=seed).fit(points)
