import numpy as np
import pytest

from kgfarm.catalog.knn import QUANTIZATION_SCALE, find_nearest_neighbors


@pytest.mark.parametrize("seed", range(6))
def test_pruned_search_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(2000, 3 + 2 * seed))[rng.integers(2000, size=2500)]  # Includes duplicates.
    vectors = np.rint(QUANTIZATION_SCALE * points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)
    groups = rng.integers(40, size=len(vectors))
    queries, targets = (np.flatnonzero(rng.random(len(vectors)) < 0.8) for _ in range(2))

    scores = (vectors[queries] @ vectors[targets].T).astype(float) * (groups[queries, None] != groups[targets])
    expected = [
        (query, targets[index], query_scores[index] / QUANTIZATION_SCALE**2)
        for query, query_scores in zip(queries, scores, strict=True)
        for index in np.argsort(-query_scores, kind="stable")[:3]
        if query_scores[index] >= 0.8 * QUANTIZATION_SCALE**2
    ]
    assert len(expected) > 1000
    assert list(find_nearest_neighbors(vectors, groups, queries, targets, k=3, min_cosine=0.8)) == expected
