"""Loads a trained classifier and predicts calibrated probabilities with it, using only NumPy."""

import warnings
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from kgfarm.graph import Graph, cache_per_revision
from kgfarm.training.artifacts import Arrays, Artifact
from kgfarm.training.model_spec import ModelSpec
from kgfarm.training.registry import ModelRecord, get_models, get_pretrained_models
from kgfarm.utils.linalg import softmax
from kgfarm.workspace import Workspace
from kglids_ingest.errors import KGFarmError

BASELINES = ("majority", "rule")


def calibrate_probabilities(raw_probabilities: np.ndarray, temperature: float, bias: np.ndarray) -> np.ndarray:
    return softmax(np.log(raw_probabilities + 1e-3) / temperature + bias)


@dataclass(frozen=True)
class ClassificationMethod:
    """An estimator of `spec` or one of `BASELINES`. A baseline learns the class frequencies for each of its outputs."""

    spec: ModelSpec
    name: str
    classes: tuple[str, ...]

    def fit(self, features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Arrays:
        if self.name not in BASELINES:
            return self.spec.estimators[self.name].fit(features, labels, weights, len(self.classes))
        counts = np.full((len(self.classes) + 1, len(self.classes)), 1e-6)
        np.add.at(counts, (self._apply_baseline(features), labels), weights)
        return {"shares": counts / counts.sum(1, keepdims=True)}

    def predict(self, arrays: Arrays, features: np.ndarray) -> np.ndarray:
        if self.name not in BASELINES:
            return self.spec.estimators[self.name].predict(arrays, features)
        return arrays["shares"][self._apply_baseline(features)]

    def select_classes(self, features: np.ndarray, probabilities: np.ndarray, class_priors: np.ndarray) -> np.ndarray:
        """Return each row's class index. A class with a low prior is selected at a lower probability."""
        if self.name in BASELINES:
            class_indices = self._apply_baseline(features)
            return np.where(class_indices < 0, class_priors.argmax(), class_indices)
        return (probabilities / (class_priors + 0.01) ** self.spec.class_balance).argmax(1)

    def _apply_baseline(self, features: np.ndarray) -> np.ndarray:
        """Return each row's class index, or -1 where the baseline outputs none of `classes`."""
        if self.name == "majority":
            return np.full(len(features), -1)
        index_by_class = {name: index for index, name in enumerate(self.classes)}
        return np.array([index_by_class.get(name, -1) for name in self.spec.rule(features)], np.intp)


@dataclass(frozen=True)
class Classifier:
    record: ModelRecord
    method: ClassificationMethod
    artifact: Artifact

    @classmethod
    def from_artifact(cls, spec: ModelSpec, model: ModelRecord, artifact: Artifact) -> Classifier:
        return cls(model, ClassificationMethod(spec, model.method, tuple(artifact.settings["classes"])), artifact)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.method.classes

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        """Return calibrated probabilities, with a column for each of `classes`."""
        arrays, temperature = self.artifact.arrays, self.artifact.settings["temperature"]
        return calibrate_probabilities(self.method.predict(arrays, features), temperature, arrays["calibration.bias"])

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return each row's class name, however low its probability."""
        return np.array(self.classes)[self._select_classes(features, self.predict_proba(features))]

    def predict_or_abstain(self, features: np.ndarray) -> tuple[np.ndarray, list[str | None]]:
        """Return the probabilities, and each row's class name, or None if its probability is below the threshold."""
        probabilities, threshold = self.predict_proba(features), self.artifact.settings["threshold"]
        selections = zip(probabilities, self._select_classes(features, probabilities), strict=True)
        return probabilities, [self.classes[index] if row[index] >= threshold else None for row, index in selections]

    def _select_classes(self, features: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return self.method.select_classes(features, probabilities, self.artifact.arrays["calibration.shares"])


def load_classifier(
    spec: ModelSpec, workspace: Workspace | None = None, graph: Graph | None = None
) -> Classifier | None:
    """Return the active model of `spec`, the pretrained one if that cannot be used, or None if there is neither."""
    if workspace is not None and (model := _get_active_workspace_models(graph or workspace.read()).get(spec.name)):
        try:
            return _open_classifier(spec, model, workspace)
        except KGFarmError as error:
            warnings.warn(f"{error} Until then, the pretrained model is used.", stacklevel=2)
    model = get_pretrained_models().get(spec.name)
    return _open_classifier(spec, model, None) if model and model.encoder == spec.encoder else None


@cache_per_revision
def _get_active_workspace_models(graph: Graph) -> dict[str, ModelRecord]:
    return {model.name: model for model in get_models(graph) if model.active and not model.is_pretrained}


def _open_classifier(spec: ModelSpec, model: ModelRecord, workspace: Workspace | None) -> Classifier:
    if model.encoder != spec.encoder:
        raise KGFarmError(f"The model {model.label} was trained with encoder {model.encoder}. Run `kgfarm train`.")
    return Classifier.from_artifact(spec, model, _load_artifact(model.get_artifact_path(workspace), repr(model)))


@lru_cache(64)
def _load_artifact(path: Path, record_repr: str) -> Artifact:
    """Load `path`. `record_repr` is in the cache key because retraining overwrites a pretrained model's file."""
    return Artifact.load(path)
