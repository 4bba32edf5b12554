"""Exact k-nearest-neighbor search that prunes most pairs.

The targets are partitioned into Voronoi cells, each centered on one target. A cell is searched only for the queries
that are closer to its boundary than to their k-th best neighbor so far.
"""

from collections.abc import Iterator

import numpy as np

QUANTIZATION_SCALE = 4000
"""Unit vectors are scaled to this length and rounded to integers. Their dot products are then exact in float32, so
neighbors do not depend on how the work is split, and an incremental ingest equals a clean one."""
_SCORES_PER_BLOCK = 1 << 20
_INDEX_RANGE = 1 << 32
"""A match is packed into one integer, `score * _INDEX_RANGE - target`, so that ties go to the lowest target index."""


def _split_into_blocks(indices: np.ndarray, target_count: int) -> Iterator[np.ndarray]:
    """Split `indices` so that a block's scores against `target_count` targets fit in the CPU cache."""
    block_size = max(_SCORES_PER_BLOCK // max(target_count, 1), 64)
    return (indices[start : start + block_size] for start in range(0, len(indices), block_size))


def find_nearest_neighbors(
    vectors: np.ndarray, groups: np.ndarray, queries: np.ndarray, targets: np.ndarray, k: int, min_cosine: float
) -> Iterator[tuple[int, int, float]]:
    """Yield (query, target, cosine) for each query's `k` nearest targets in other `groups` that reach `min_cosine`.

    `vectors` are quantized with `QUANTIZATION_SCALE`, and `queries` and `targets` are ascending indices into them.
    """
    if not (len(queries) and len(targets)):
        return
    min_score = int(np.ceil(min_cosine * QUANTIZATION_SCALE**2))
    best_matches = np.full((len(vectors), k), (min_score - 1) * _INDEX_RANGE)

    def search_cell(cell_queries: np.ndarray, cell_targets: np.ndarray) -> None:
        target_vectors = vectors[cell_targets].T
        for block in _split_into_blocks(cell_queries, len(cell_targets)) if len(cell_targets) else ():
            scores = vectors[block] @ target_vectors
            scores[groups[block, None] == groups[cell_targets]] = 0
            matches = [best_matches[block]]
            for _ in range(k):
                maxima = (np.arange(len(block)), scores.argmax(axis=1))
                matches.append(scores[maxima].astype(np.int64) * _INDEX_RANGE - cell_targets[maxima[1]])
                scores[maxima] = 0
            best_matches[block] = np.sort(np.column_stack(matches))[:, -k:]

    cell_count = 1 + min(len(queries) // 20, len(targets) // 200, 1000)
    centers = vectors[targets[:: -(-len(targets) // cell_count)]]
    query_cells, target_cells = _assign_cells(vectors, queries, centers), _assign_cells(vectors, targets, centers)
    for cell in range(len(centers)):
        search_cell(queries[query_cells == cell], targets[target_cells == cell])

    max_squared_norm = float(np.einsum("ij,ij->i", vectors, vectors).max())
    radii = np.sqrt(2 * (max_squared_norm - best_matches[queries, 0] // _INDEX_RANGE)) + 1
    for cell, is_in_range in enumerate(_find_cells_in_range(radii, vectors, queries, query_cells, centers)):
        search_cell(queries[is_in_range], targets[target_cells == cell])

    for query, matches in zip(queries.tolist(), best_matches[queries].tolist(), strict=True):
        for match in reversed(matches):
            if (score := -(-match // _INDEX_RANGE)) >= min_score:
                yield query, -match % _INDEX_RANGE, score / QUANTIZATION_SCALE**2


def _assign_cells(vectors: np.ndarray, indices: np.ndarray, centers: np.ndarray) -> np.ndarray:
    blocks = _split_into_blocks(indices, len(centers))
    return np.concatenate([(vectors[block] @ centers.T).argmax(axis=1) for block in blocks])


def _find_cells_in_range(
    radii: np.ndarray, vectors: np.ndarray, queries: np.ndarray, query_cells: np.ndarray, centers: np.ndarray
) -> np.ndarray:
    """Return, for each cell, a mask of the other cells' queries whose radius reaches the plane between both centers."""
    gram = (centers @ centers.T).astype(float)
    center_distances = np.sqrt(gram.diagonal()[:, None] + gram.diagonal() - 2 * gram)
    is_in_range = np.empty((len(centers), len(queries)), bool)
    for block in _split_into_blocks(np.arange(len(queries)), len(centers)):
        scores = (vectors[queries[block]] @ centers.T).astype(float)
        margins = scores.max(axis=1)[:, None] - scores
        is_in_range[:, block] = (margins <= radii[block, None] * center_distances[query_cells[block]]).T
    is_in_range[query_cells, np.arange(len(queries))] = False
    return is_in_range
