"""Learns a distance metric for the target from the gradients of a small kernel regression.

This is the average gradient outer product (Radhakrishnan et al., 2024, "recursive feature machines"), with the
kernel restricted to a few prototype rows so that the cost is linear in the row count.
"""

import numpy as np

from kgfarm.prepare.data.target import Target
from kgfarm.utils.linalg import solve_ridge
from kglids_ingest.sampling import sample_row_indices

MAX_ROWS = 4000
MAX_PROTOTYPES = 250
MAX_ITERATIONS = 3
PENALTY = 0.05
SHRINKAGE = 0.3  # Shrinks the outer product toward its diagonal, since the other entries are noisier.


def compute_distances(points: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    squares = points @ (-2 * prototypes.T)
    squares += (points**2).sum(1)[:, None]
    squares += (prototypes**2).sum(1)
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


def compute_kernel(points: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    """Return the Matérn 3/2 kernel, which fits both smooth functions and thresholds."""
    distances = compute_distances(points, prototypes)
    return (1 + distances) * np.exp(-distances)


def sample_prototype_indices(target: Target, max_count: int) -> np.ndarray:
    """Sample row indices, upweighting rare classes and extreme values so that they are represented."""
    weights = np.sqrt((target.matrix**2).sum(1)) + 0.5
    return np.argsort(target.make_rng().exponential(size=len(target)) / weights)[:max_count]


def learn_projection(
    values: np.ndarray, target: Target, initial_weights: np.ndarray, rotate: bool, force_update: bool = False
) -> np.ndarray:
    """Return a matrix that maps centered `values` to a space of total variance 1 where distance follows `target`.

    It starts as the diagonal `initial_weights`, and stays diagonal unless `rotate` is set. An update is accepted only
    if it improves the fit, except that `force_update` always accepts the first.
    """
    row_indices = sample_row_indices(len(values), MAX_ROWS, target.seed)
    values, target = values[row_indices], target.take_rows(row_indices)
    prototype_indices = sample_prototype_indices(target, min(MAX_PROTOTYPES, len(values) // 2 + 1))
    covariance = values.T @ values / len(values)
    matrix = _scale_to_unit_variance(np.diag(initial_weights), covariance)
    best_matrix, best_error = matrix, np.inf
    for iteration in range(MAX_ITERATIONS + 1):
        points = (values @ matrix).astype(np.float32)
        prototypes = points[prototype_indices]
        distances = compute_distances(points, prototypes)
        decay = np.exp(-distances)
        kernel = (1 + distances) * decay
        centered = kernel - kernel.mean(0, dtype=np.float64)
        gram = centered.T @ centered + PENALTY * kernel[prototype_indices]
        weights = solve_ridge(gram, centered.T @ target.matrix, 1e-3)
        error = ((target.matrix - centered @ weights) ** 2).sum()
        if error > 0.99 * best_error:
            break
        best_matrix, best_error = matrix, np.inf if force_update and iteration == 0 else error
        if iteration == MAX_ITERATIONS:
            break
        outer_product = np.zeros_like(matrix)
        for weight in weights.T.astype(np.float32):
            gradients = decay @ (weight[:, None] * prototypes) - (decay @ weight)[:, None] * points
            outer_product += gradients.T @ gradients
        outer_product = matrix @ outer_product @ matrix.T
        outer_product = (1 - SHRINKAGE) * outer_product + SHRINKAGE * np.diag(outer_product.diagonal())
        if rotate:
            eigenvalues, eigenvectors = np.linalg.eigh(outer_product)
            matrix = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)))[:, ::-1]
        else:
            matrix = np.diag(np.sqrt(np.maximum(outer_product.diagonal(), 0)))
        matrix = _scale_to_unit_variance(matrix, covariance)
    return best_matrix


def _scale_to_unit_variance(matrix: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    return matrix / np.sqrt(max((matrix * (covariance @ matrix)).sum(), 1e-300))
