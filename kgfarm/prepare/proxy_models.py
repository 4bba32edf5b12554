"""Cheap models that respond to features as the user's estimator would."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNet, Lasso, LogisticRegression, Ridge
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeRegressor

from kgfarm.prepare.data.statistics import sum_by_group
from kgfarm.prepare.data.target import Target, Task
from kgfarm.prepare.scoring.metric_learning import compute_distances
from kgfarm.recommenders.base import Family
from kgfarm.utils.linalg import solve_ridge
from kglids_ingest.errors import InputError, make_unknown_name_error

BOOSTING_TREE_COUNT = 16
# Substrings of the names of an estimator's classes and modules. The first family with a match is used.
_FAMILY_KEYWORDS: dict[Family, tuple[str, ...]] = {
    "boosting": ("boost", "lgbm", "xgb"),
    "forest": ("forest", "tree", "bagging"),
    "linear": ("linear",),
    "knn": ("neighbors", "svm", "kernel", "gaussian_process", "cluster"),
}
_TASKS: dict[Any, Task] = {"classifier": "classification", "regressor": "regression"}


@dataclass(frozen=True)
class ProxyModel:
    family: Family
    task: Task | None = None
    estimator: Any = None

    @classmethod
    def from_estimator(cls, estimator: Any) -> ProxyModel:
        """Accept an estimator, a family name or None. The default is linear, whose features suit most models."""
        if estimator is None or isinstance(estimator, str):
            if estimator not in (None, *_FAMILY_KEYWORDS):
                raise make_unknown_name_error("model family", estimator, _FAMILY_KEYWORDS)
            return cls(estimator or "linear")
        if isinstance(estimator, type) or not hasattr(estimator, "fit"):
            raise InputError(f"estimator must be an instance such as Ridge(), or a family name, got {estimator!r}.")
        while (family := _detect_family(estimator)) is None and (inner := _get_inner_estimator(estimator)) is not None:
            estimator = inner
        kind = estimator.__sklearn_tags__().estimator_type if hasattr(estimator, "__sklearn_tags__") else None
        return cls(family or "linear", _TASKS.get(kind), estimator)

    @property
    def uses_estimator_penalty(self) -> bool:
        return type(self.estimator) in (Ridge, Lasso, ElasticNet, LogisticRegression)

    def fit_predict(self, train: np.ndarray, target: Target, y_train: np.ndarray, test: np.ndarray) -> np.ndarray:
        """Predict `y_train`, which contains the regression outputs or an indicator per class, for the `test` rows."""
        with config_context(skip_parameter_validation=True, assume_finite=True), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            if self.family == "linear":
                return self._predict_linear(train, target, y_train, test)
            train, test = (np.ascontiguousarray(values.clip(-1e15, 1e15), np.float32) for values in (train, test))
            if self.family == "knn":
                neighbor_count = min(getattr(self.estimator, "n_neighbors", 10 if self.estimator else 5), len(train))
                neighbors = np.argpartition(compute_distances(test, train), neighbor_count - 1)[:, :neighbor_count]
                return y_train[neighbors].mean(1)
            return (_predict_boosting if self.family == "boosting" else _predict_forest)(train, target, y_train, test)

    def _predict_linear(self, train: np.ndarray, target: Target, y_train: np.ndarray, test: np.ndarray) -> np.ndarray:
        estimator = self.estimator if self.uses_estimator_penalty else None
        if target.task == "classification" and len(classes := np.unique(target.values)) > 1:
            class_weight = "balanced" if getattr(estimator, "class_weight", None) == "balanced" else None
            model = LogisticRegression(alpha=_get_logistic_penalty(estimator), class_weight=class_weight, tol=1e-3)
            probabilities = np.zeros((len(test), max(y_train.shape[1], 2)))
            probabilities[:, classes] = model.fit(train, target.values).predict_proba(test)
            return probabilities[:, -y_train.shape[1] :]
        if isinstance(estimator, ElasticNet):
            return clone(estimator).fit(train, y_train * target.std).predict(test).reshape(len(test), -1) / target.std
        penalty = max(float(np.mean(getattr(estimator, "alpha", 1.0))), 1e-3)
        center, intercept = train.mean(0), y_train.mean(0)
        train, test = train - center, test - center
        if train.shape[1] > len(train):
            return test @ (train.T @ solve_ridge(train @ train.T, y_train - intercept, penalty)) + intercept
        return test @ solve_ridge(train.T @ train, train.T @ (y_train - intercept), penalty) + intercept


def _get_logistic_penalty(estimator: Any) -> float:
    if not isinstance(estimator, LogisticRegression):
        return 1.0
    # `C` is deprecated in favor of `alpha = 1 / C`, but takes effect if it is set. scikit-learn 1.14 removes it.
    inverse_penalty: Any = getattr(estimator, "C", "deprecated")
    return estimator.alpha if inverse_penalty == "deprecated" else 1 / inverse_penalty


def _predict_forest(train: np.ndarray, target: Target, y_train: np.ndarray, test: np.ndarray) -> np.ndarray:
    tree_count = int(np.clip(24_000 // len(train), 16, 40))  # On few rows, trees are cheap and their variance is high.
    rng, total = np.random.RandomState(target.seed), np.zeros((len(test), y_train.shape[1]))
    max_features, min_split_size = (1 / 3, 8) if target.task == "regression" else ("sqrt", 3)
    for _ in range(tree_count):
        indices = rng.permutation(len(train))[: len(train) * 3 // 5 + 1]
        tree = DecisionTreeRegressor(max_features=max_features, min_samples_split=min_split_size, random_state=rng)
        total += tree.fit(train[indices], y_train[indices], check_input=False).tree_.predict(test).reshape(total.shape)
    return total / tree_count


def _predict_boosting(train: np.ndarray, target: Target, y_train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Run Newton boosting with few trees and a high learning rate. One tree fits all classes at once."""
    is_classification, has_one_output = target.task == "classification", y_train.shape[1] == 1

    def apply_inverse_link(scores: np.ndarray) -> np.ndarray:
        return scores if not is_classification else expit(scores) if has_one_output else softmax(scores, axis=1)

    initial_score = y_train.mean(0)
    if is_classification:
        initial_score = np.log(initial_score + 1e-4) - (np.log(1.0001 - initial_score) if has_one_output else 0)
    all_rows, train_count = np.vstack([train, test]), len(train)
    scores, rng = np.tile(initial_score, (len(all_rows), 1)), np.random.RandomState(target.seed)
    leaf_size = int(np.clip(train_count // 20, 2, 12))
    for _ in range(BOOSTING_TREE_COUNT):
        predicted = apply_inverse_link(scores[:train_count])
        tree = DecisionTreeRegressor(max_leaf_nodes=31, min_samples_leaf=leaf_size, max_features=0.4, random_state=rng)
        leaves = tree.fit(train, y_train - predicted, check_input=False).tree_.apply(all_rows)
        gradients, hessians = sum_by_group(leaves[:train_count], y_train - predicted, tree.tree_.node_count)
        if is_classification:
            hessians = sum_by_group(leaves[:train_count], predicted * (1 - predicted), len(gradients))[0]
        scores += (0.4 if is_classification else 0.25) * (gradients / (hessians + 0.5))[leaves].clip(-4, 4)
    return apply_inverse_link(scores[train_count:])


def _detect_family(estimator: Any) -> Family | None:
    names = " ".join(f"{cls.__module__}.{cls.__name__}" for cls in type(estimator).__mro__).casefold()
    return next((family for family, words in _FAMILY_KEYWORDS.items() if any(word in names for word in words)), None)


def _get_inner_estimator(estimator: Any) -> Any:
    if isinstance(estimator, Pipeline):
        return estimator.steps[-1][1]
    return vars(estimator).get("estimator", vars(estimator).get("regressor"))
