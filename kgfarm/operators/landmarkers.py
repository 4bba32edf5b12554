"""Landmarkers (the documentation's probes): cheap models whose errors predict those of an expensive model."""

from typing import Any

import numpy as np
lazy from sklearn.tree import DecisionTreeRegressor

from kgfarm.operators.preprocessing import TrainTestSplit
from kgfarm.utils.linalg import solve_ridge

_MAX_INPUTS = 96
_MAX_CLASSES = 12
_HIDDEN_SIZE = 96
_MIN_LEAF_SIZE = 20


def evaluate_landmarkers(split: TrainTestSplit, is_classification: bool) -> tuple[float, dict[str, float]]:
    """Return an estimate of a good model's test score, and each landmarker's errors, independent of the unit."""
    train_count, y = len(split.y_train), np.concatenate([split.y_train, split.y_test])
    if is_classification:
        y = np.minimum(np.argsort(-np.bincount(y), kind="stable").argsort()[y], _MAX_CLASSES - 1)
        Y, target_std = np.eye(y.max() + 1)[y], 1.0
    else:
        target_std = split.y_train.std() or 1.0
        Y = ((y - split.y_train.mean()) / target_std)[:, None]
    X = np.vstack([split.X_train, split.X_test]).clip(-1e6, 1e6)
    if X.shape[1] > _MAX_INPUTS:
        X = X[:, np.argsort(-np.abs(split.X_train.T @ Y[:train_count]).sum(1), kind="stable")[:_MAX_INPUTS]]
    predictions = _predict_landmarkers(X, Y[:train_count], 0.05 * train_count if is_classification else 1e-3)
    errors, accuracies = {}, {}
    for name, Y_pred in predictions.items():
        squared_errors = ((Y_pred - Y) ** 2).sum(1) + 1e-10
        errors[f"{name} train"] = np.sqrt(squared_errors[:train_count].mean())
        errors[f"{name} test"] = np.sqrt(squared_errors[train_count:].mean())
        if is_classification:
            accuracies[f"{name} accuracy"] = np.mean(Y_pred[train_count:].argmax(1) == y[train_count:])
    if is_classification:
        return float(np.mean(list(accuracies.values()))), errors | accuracies
    reference_error = np.sqrt(errors["blend test"] * errors["hinges test"])
    return float(reference_error * target_std), {name: error / reference_error for name, error in errors.items()}


def _predict_landmarkers(X: np.ndarray, Y: np.ndarray, penalty: float) -> dict[str, np.ndarray]:
    """Fit each landmarker on the first `len(Y)` rows of `X`, and return its predictions for all rows."""
    train_count, rng = len(Y), np.random.default_rng(0)
    linear = _predict_ridge(X, Y, penalty)
    X = X.astype(np.float32)

    def predict_random_network(inputs: np.ndarray, penalty: float) -> np.ndarray:
        """Fit the linear model's residuals. The hidden layer is random, so fitting is one linear solve."""
        weights = rng.standard_normal((inputs.shape[1], _HIDDEN_SIZE), np.float32) / np.float32(inputs.shape[1] ** 0.5)
        hidden = np.maximum(inputs @ weights + rng.standard_normal(_HIDDEN_SIZE, np.float32) / 2, 0)
        return linear + _predict_ridge(np.hstack([X, hidden]), Y - linear[:train_count], penalty)

    network = predict_random_network(X, penalty + 0.3)
    train_trend = linear[:train_count, 0]
    trend = (linear[:, :1] - train_trend.mean()) / (train_trend.std() + 1e-9) * X.shape[1] ** 0.5
    stacked = predict_random_network(np.hstack([X, trend.astype(np.float32)]) * np.float32(0.7), penalty + 3)
    # Trees predict the mean of a leaf, so they never reach the extremes. Clipping imitates that.
    sorted_train = np.sort(stacked[:train_count], 0)
    clipped = stacked.clip(sorted_train[:_MIN_LEAF_SIZE].mean(0), sorted_train[-_MIN_LEAF_SIZE:].mean(0))
    tree = _predict_tree(np.hstack([X, stacked[:, :1].astype(np.float32)]), Y)
    boosted = (tree + _predict_tree(X, Y)) / 2
    for _ in range(3):
        boosted = boosted + 0.6 * _predict_tree(X, Y - boosted[:train_count], max_features=0.5, max_depth=5)
    return {  # The keys are part of the stored meta-feature names.
        "constant": np.broadcast_to(Y.mean(0), linear.shape),
        "line": linear,
        "hinges": network,
        "guided": stacked,
        "capped": clipped,
        "tree": tree,
        "trees": boosted,
        "blend": (clipped + boosted) / 2,
    }


def _predict_ridge(X: np.ndarray, Y: np.ndarray, penalty: float) -> np.ndarray:
    X = X - X[: len(Y)].mean(0)
    X_train, intercept = X[: len(Y)], Y.mean(0)
    coefficients = solve_ridge(X_train.T @ X_train, X_train.T @ (Y - intercept).astype(X.dtype), penalty, jitter=0)
    return X @ coefficients.astype(X.dtype) + intercept


def _predict_tree(X: np.ndarray, Y: np.ndarray, **parameters: Any) -> np.ndarray:
    tree = DecisionTreeRegressor(min_samples_leaf=_MIN_LEAF_SIZE, random_state=0, **parameters)
    return tree.fit(X[: len(Y)], Y, check_input=False).predict(X, check_input=False).reshape(len(X), -1)
