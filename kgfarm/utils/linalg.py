"""Closed-form ridge regression, forward selection, PCA and softmax, in NumPy only."""

from collections.abc import Iterator

import numpy as np


def softmax(logits: np.ndarray) -> np.ndarray:
    """Apply softmax to the last axis. Every ingest calls this, and importing `scipy.special` takes 0.3 seconds."""
    exponentials = np.exp(logits - logits.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def compute_principal_axes(centered: np.ndarray, count: int) -> np.ndarray:
    """Return the `count` directions of highest variance as columns. Their signs depend on the LAPACK build."""
    return np.linalg.eigh(centered.T @ centered)[1][:, ::-1][:, :count]


def solve_ridge(
    gram: np.ndarray, moments: np.ndarray, penalty: float | np.ndarray, jitter: float = 1e-10
) -> np.ndarray:
    """Return the ridge coefficients, given `gram` = X'X and `moments` = X'y.

    `jitter` adds a penalty relative to the diagonal, since for very large columns a fixed one is lost to rounding.
    """
    system = gram.astype(np.float64)
    system[np.diag_indices_from(system)] += penalty + jitter * np.abs(system.diagonal())
    return np.linalg.solve(system, moments)  # Not Cholesky, since rounding can make a float32 `gram` indefinite.


def compute_ridge_residuals(features: np.ndarray, outputs: np.ndarray, penalty: float) -> np.ndarray:
    """Return the residuals of a ridge regression of the centered `outputs` on `features`."""
    centered = features - features.mean(0)
    return outputs - centered @ solve_ridge(centered.T @ centered, centered.T @ outputs, penalty)


def cross_fit_ridge(
    features: np.ndarray, outputs: np.ndarray, folds: np.ndarray, penalties: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Fit ridge on centered `features`, trying the decreasing `penalties` until the out-of-fold error rises.

    Return the coefficients fitted on all rows, and each row's prediction by those fitted without its fold.
    The Gram matrix without a fold is the total minus the fold's, so all folds cost one pass over the rows.
    """
    masks = [folds == fold for fold in np.unique(folds)]
    fold_features = [features[mask] for mask in masks]
    fold_grams = [block.T @ block for block in fold_features]
    fold_moments = [block.T @ outputs[mask] for block, mask in zip(fold_features, masks, strict=True)]
    gram, moments = np.sum(fold_grams, axis=0), np.sum(fold_moments, axis=0)
    best_error, best_penalty, best_predictions = np.inf, penalties[0], outputs
    for penalty in penalties:
        predictions = np.zeros_like(outputs)
        for mask, block, fold_gram, fold_moment in zip(masks, fold_features, fold_grams, fold_moments, strict=True):
            predictions[mask] = block @ solve_ridge(gram - fold_gram, moments - fold_moment, penalty)
        error = float(((outputs - predictions) ** 2).sum(1).mean())
        if error >= best_error:
            break
        best_error, best_penalty, best_predictions = error, penalty, predictions
    return solve_ridge(gram, moments, best_penalty), best_predictions


def select_forward(
    basis: np.ndarray, candidates: np.ndarray, outputs: np.ndarray, max_count: int, min_f_statistic: float
) -> list[int]:
    """Return the indices of the `candidates` that each reduce the error left by `basis` and the earlier ones.

    A reduction must be `min_f_statistic` times that of a noise column (for one output, a squared t statistic).
    """
    row_count, output_count = outputs.shape
    basis, candidates = basis - basis.mean(0), candidates - candidates.mean(0)
    cross_products = basis.T @ np.hstack([candidates, outputs])
    explained = cross_products.T @ solve_ridge(basis.T @ basis, cross_products, 1.0)
    full_gram = candidates.T @ candidates
    gram = full_gram - explained[:-output_count, :-output_count]
    moments = candidates.T @ outputs - explained[:-output_count, -output_count:]
    error = (outputs**2).sum() - np.trace(explained[-output_count:, -output_count:])
    squared_norms, factors = gram.diagonal() + 1e-3 * full_gram.diagonal() + 1e-9, np.zeros((0, len(gram)))
    selected: list[int] = []
    while len(selected) < min(max_count, len(gram)):
        reductions = (moments**2).sum(1) / squared_norms
        reductions[selected] = 0
        best = int(reductions.argmax())
        noise_variance = error / max(row_count - basis.shape[1] - len(selected), row_count / 4)
        if reductions[best] <= max(noise_variance * (1 + (min_f_statistic - 1) / output_count**0.5), 1e-5 * row_count):
            break
        factor = (gram[best] - factors[:, best] @ factors) / squared_norms[best] ** 0.5
        moments = moments - np.outer(factor, moments[best] / squared_norms[best] ** 0.5)
        squared_norms, factors = np.maximum(squared_norms - factor**2, 1e-9), np.vstack([factors, factor])
        error -= reductions[best]
        selected.append(best)
    return selected


def iterate_least_squares_path(centered: np.ndarray, centered_y: np.ndarray, step_count: int) -> Iterator[np.ndarray]:
    """Yield the least-squares coefficients after each step of an unregularized forward selection.

    It orthogonalizes the columns themselves. Updating a Gram matrix, as `select_forward` does, rounds differently and
    so selects another of two collinear columns, which would change the predictions of stored operator models.
    """
    residuals, is_selected = centered, np.zeros(centered.shape[1], bool)
    for _ in range(step_count):
        squared_norms = (residuals * residuals).sum(0) + 1e-9
        best = np.argmax((centered_y @ residuals) ** 2 / squared_norms)
        residuals = residuals - np.outer(residuals[:, best], residuals[:, best] @ residuals / squared_norms[best])
        is_selected[best] = True
        coefficients = np.zeros(centered.shape[1])
        coefficients[is_selected] = np.linalg.lstsq(centered[:, is_selected], centered_y)[0]
        yield coefficients
