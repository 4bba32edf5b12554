"""Cross-validates each method by group, selects the best, and calibrates it."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.optimize import minimize
lazy from sklearn.metrics import f1_score

from kgfarm.training.artifacts import Artifact
from kgfarm.training.classifier import BASELINES, ClassificationMethod, calibrate_probabilities
from kgfarm.training.model_spec import Examples, ModelSpec
from kglids_ingest.hashing import make_fingerprint

FOLD_COUNT = 5
ALL_ROWS = slice(None)
type RowMask = np.ndarray | slice


def hash_group(group: object) -> str:
    return make_fingerprint(str(group))[:10]


def assign_folds(groups: np.ndarray, balanced_rows: np.ndarray | None = None) -> np.ndarray:
    """Return each row's fold, which is the same within a group. The groups of `balanced_rows` are spread evenly."""
    balanced_groups = set() if balanced_rows is None else set(groups[balanced_rows])
    ordered_groups = sorted(set(groups), key=lambda group: (group not in balanced_groups, hash_group(group)))
    fold_by_group = {group: index % FOLD_COUNT for index, group in enumerate(ordered_groups)}
    return np.array([fold_by_group[group] for group in groups])


def compute_macro_f1(y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray) -> float:
    """Return the mean F1 of the classes that occur in `y_true` with a positive weight."""
    classes = np.unique(y_true[weights > 0])
    return float(f1_score(y_true, y_pred, labels=classes, average="macro", sample_weight=weights))


@dataclass(frozen=True)
class OutOfFoldPredictions:
    method: ClassificationMethod
    raw_probabilities: np.ndarray
    labels: np.ndarray
    confidence: np.ndarray


class ModelSelector:
    def __init__(self, spec: ModelSpec, examples: Examples, folds: np.ndarray) -> None:
        self.spec, self.examples, self.folds = spec, examples, folds
        class_names, self.class_indices = np.unique(examples.labels, return_inverse=True)
        self.classes = tuple(map(str, class_names))
        self.scoring_weights = examples.weights * ~examples.is_auxiliary
        self.class_priors = np.bincount(self.class_indices, self.scoring_weights) / self.scoring_weights.sum()

    def cross_validate(self, method_name: str) -> OutOfFoldPredictions:
        method = ClassificationMethod(self.spec, method_name, self.classes)
        features, weights = self.examples.features, self.examples.weights
        raw = np.zeros((len(features), len(self.classes)))
        test_masks = [self.folds == fold for fold in np.unique(self.folds)]
        for is_test in test_masks:
            arrays = method.fit(features[~is_test], self.class_indices[~is_test], weights[~is_test])
            raw[is_test] = method.predict(arrays, features[is_test])
        calibrated = np.zeros_like(raw)
        for is_test in test_masks:
            calibrated[is_test] = calibrate_probabilities(raw[is_test], *self._fit_calibration(raw, ~is_test))
        selected = method.select_classes(features, calibrated, self.class_priors)
        confidence = calibrated[np.arange(len(features)), selected]
        return OutOfFoldPredictions(method, raw, np.array(self.classes)[selected], confidence)

    def score(self, y_pred: np.ndarray, mask: RowMask = ALL_ROWS) -> float:
        return compute_macro_f1(self.examples.labels[mask], y_pred[mask], self.scoring_weights[mask])

    def cross_validate_all(self) -> dict[str, OutOfFoldPredictions]:
        """Cross-validate every method. The baselines come first, so that a tie selects them."""
        return {name: self.cross_validate(name) for name in (*BASELINES, *self.spec.estimators)}

    def select_best(self, results: dict[str, OutOfFoldPredictions], mask: RowMask = ALL_ROWS) -> OutOfFoldPredictions:
        """Return the result with the highest score on `mask`. The score on all rows breaks a tie."""
        return max(results.values(), key=lambda result: (self.score(result.labels, mask), self.score(result.labels)))

    def fit_best(
        self, best: OutOfFoldPredictions, results: dict[str, OutOfFoldPredictions]
    ) -> tuple[Artifact, dict[str, float]]:
        """Fit the method of `best` on all examples. Return it with its metrics and the score of each of `results`."""
        examples, weights = self.examples, self.scoring_weights
        is_correct = best.labels == examples.labels
        temperature, bias = self._fit_calibration(best.raw_probabilities, ALL_ROWS)
        threshold = _select_threshold(best.confidence, is_correct, weights)
        is_confident = best.confidence >= threshold
        bin_errors = np.bincount((best.confidence * 10).astype(int), weights * (is_correct - best.confidence))
        metrics = {
            "macro_f1": self.score(best.labels),
            **{f"macro_f1_{name}": self.score(result.labels) for name, result in results.items()},
            "accuracy": np.average(is_correct, weights=weights),
            "calibration_error": abs(bin_errors).sum() / weights.sum(),
            "threshold": threshold,
            "coverage": np.average(is_confident, weights=weights),
            "groups": examples.group_count,
        }
        if is_confident.any():
            metrics["accuracy_when_sure"] = np.average(is_correct[is_confident], weights=weights[is_confident])
        arrays = best.method.fit(examples.features, self.class_indices, examples.weights)
        seen_groups = sorted({*map(hash_group, examples.groups), *map(hash_group, examples.tables)})
        settings = {"classes": self.classes, "temperature": temperature, "threshold": threshold, "seen": seen_groups}
        artifact = Artifact(arrays | {"calibration.bias": bias, "calibration.shares": self.class_priors}, settings)
        return artifact, {name: round(float(value), 4) for name, value in metrics.items()}

    def _fit_calibration(self, raw_probabilities: np.ndarray, mask: RowMask) -> tuple[float, np.ndarray]:
        """Return the temperature and class biases that maximize the likelihood, regularized toward 1 and 0."""
        raw, class_indices, weights = raw_probabilities[mask], self.class_indices[mask], self.scoring_weights[mask]

        def compute_loss(parameters: np.ndarray) -> float:
            calibrated = calibrate_probabilities(raw, np.exp(parameters[0]), parameters[1:])
            return -weights @ np.log(calibrated[np.arange(len(raw)), class_indices] + 1e-12) + parameters @ parameters

        parameters = minimize(compute_loss, np.zeros(len(self.classes) + 1), method="L-BFGS-B").x
        return float(np.exp(parameters[0])), parameters[1:]


def _select_threshold(confidence: np.ndarray, is_correct: np.ndarray, weights: np.ndarray) -> float:
    """Return the lowest threshold, in steps of 0.05, that maximizes correct minus incorrect predictions."""
    thresholds = np.arange(8, 19) / 20
    net_correct = (confidence >= thresholds[:, None]) @ (weights * (2 * is_correct - 1))
    return float(thresholds[np.argmax(net_correct >= net_correct.max() - 1e-9)])
