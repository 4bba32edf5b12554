"""The built-in operators: six models that return their test score, and two aggregates."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd
lazy from sklearn.exceptions import ConvergenceWarning

from kgfarm.operators.preprocessing import get_target_column, split_train_test, to_float_array
from kglids_ingest.errors import InputError


@dataclass(frozen=True)
class EstimatorOperator:
    """Fits a scikit-learn estimator on 70% of the rows, and returns its accuracy or RMSE on the rest."""

    class_path: str
    default_parameters: Mapping[str, Any] = field(default_factory=dict)
    scales_target: bool = False

    @property
    def is_classifier(self) -> bool:
        return self.class_path.endswith("Classifier")

    def build_estimator(self, **parameters: Any) -> Any:
        return resolve_name(f"sklearn.{self.class_path}")(**{**self.default_parameters, **parameters})

    def __call__(self, frame: pd.DataFrame, target: str, /, **parameters: Any) -> float:
        X_train, y_train, X_test, y_test = split_train_test(frame, target, self.is_classifier)
        if self.is_classifier and len(np.unique(y_train)) == 1:  # Some estimators reject a single class.
            return float(np.mean(y_test == y_train[0]))
        mean, std = (y_train.mean(), y_train.std() or 1.0) if self.scales_target else (0, 1)
        estimator = self.build_estimator(**parameters)
        # The default number of epochs is part of the operator's definition.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            estimator.fit(X_train, y_train if self.is_classifier else (y_train - mean) / std)
        y_pred = estimator.predict(X_test)
        if self.is_classifier:
            return float(np.mean(y_pred == y_test))
        return float(np.sqrt(np.mean((y_pred * std + mean - y_test) ** 2)))


def _aggregate_target(aggregate: Callable[[np.ndarray], float], frame: pd.DataFrame, target: str, /) -> float:
    values = to_float_array(get_target_column(frame, target))
    values = values[~np.isnan(values)]
    if not len(values):
        raise InputError(f"target column {target!r} has no finite values. Fill it, or specify another target.")
    return float(aggregate(values))


_SEED = {"random_state": 0}
_MLP_PARAMETERS = {"hidden_layer_sizes": (64,), **_SEED}

BUILTIN_OPERATORS: dict[str, Callable[..., float]] = {
    "linear_regression": EstimatorOperator("linear_model:LinearRegression"),
    "mlp_regressor": EstimatorOperator("neural_network:MLPRegressor", _MLP_PARAMETERS, scales_target=True),
    "boosting_regressor": EstimatorOperator("ensemble:HistGradientBoostingRegressor", _SEED),
    "svm": EstimatorOperator("linear_model:SGDClassifier", _SEED),
    "mlp_classifier": EstimatorOperator("neural_network:MLPClassifier", _MLP_PARAMETERS),
    "boosting_classifier": EstimatorOperator("ensemble:HistGradientBoostingClassifier", _SEED),
    "mean": partial(_aggregate_target, np.mean),
    "sum": partial(_aggregate_target, np.sum),
}
