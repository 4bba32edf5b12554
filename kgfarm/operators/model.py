"""An operator model: the features and outputs of a few runs, the surrogate fitted to them, and its predictions."""

import warnings
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kgfarm.operators.embeddings import embed_frame
from kgfarm.operators.meta_features import FEATURE_KINDS, MetaFeatures, to_feature_matrices
from kgfarm.operators.operator import OperatorSpec
from kgfarm.operators.surrogate import Surrogate
from kgfarm.operators.table_selection import compute_pairwise_distances, select_covering_tables
from kgfarm.training.artifacts import Artifact
from kglids_ingest.embeddings.serialization import decode_vectors, encode_vector

NEIGHBOR_COUNT = 5
MAX_RUNS = 1000
"""Fitting the surrogate is cubic in the number of runs, so it uses at most this many."""
_MAX_RELATIVE_DISTANCE = 1.35
"""A table is out of distribution if its nearest run is farther than this multiple of `_reference_distance`."""
_LITTLE_SIGNAL_NOTE = (
    "The model has little signal: it is not significantly better than the mean of its runs. "
    "Increase fraction, or run the operator directly."
)
_OUT_OF_DISTRIBUTION_NOTE = (
    "The table is unlike those that the operator was run on, so the estimate and its interval are unreliable. "
    "Run the operator on it directly."
)
_SPEC_KEYS = ("name", "built_in", "target", "focus", "features")
"""The artifact's keys for the fields of `OperatorSpec`, in their order."""


class OperatorWarning(UserWarning):
    """Warns that a model has little signal, a table is unlike the dataset, or an operator failed on some tables."""


@dataclass(frozen=True)
class Prediction:
    """An estimate of an operator's output for one table.

    Attributes
    ----------
    value : float
        The estimate.
    low, high : float
        The bounds of a 90% prediction interval.
    neighbours : list of str
        The five most similar tables that the operator was run on, nearest first.
    neighbour_values : list of float
        The operator's output for each of `neighbours`.
    has_signal : bool
        The `has_signal` of the model that made the prediction.
    unlike_lake : bool
        Whether the table lacks most of the dataset's columns, or its embedding is far from that of every run.
    runs : int
        The number of operator calls that were made to build the model.
    notes : list of str
        A warning message for each of `has_signal` and `unlike_lake` that makes the estimate unreliable.
    """

    value: float
    low: float
    high: float
    neighbours: list[str]
    neighbour_values: list[float]
    has_signal: bool
    unlike_lake: bool
    runs: int

    @property
    def notes(self) -> list[str]:
        return [_LITTLE_SIGNAL_NOTE] * (not self.has_signal) + [_OUT_OF_DISTRIBUTION_NOTE] * self.unlike_lake


@dataclass(eq=False)
class OperatorModel:
    """Predicts an operator's output without running it. Returned by `KGFarm.model_operator` and `KGFarm.load_model`.

    Attributes
    ----------
    iri : str
        The model's IRI, which `KGFarm.load_model` accepts.
    tables : list of str
        The tables that the operator ran on successfully.
    values : ndarray
        The operator's output for each of `tables`.
    runs : int
        The number of operator calls that were made to build the model. Reused runs are not counted.
    failures : dict of str to str
        The error for each table that the operator failed on. A loaded model has only the exception's type.
    method : str
        The regressor that has the highest weight after cross-validation.
    metrics : dict of str to float
        The cross-validated `rmse` and `mae`, and `rmse_of_mean` for always predicting the mean of the runs.
    has_signal : bool
        Whether the cross-validated absolute error is below two thirds of the mean's (paired t-test, 97.5%).
    notes : list of str
        Warning messages about little signal and failed runs.
    """

    spec: OperatorSpec
    dataset_iri: str
    tables: list[str]
    table_fingerprints: list[str]
    values: np.ndarray
    feature_names: dict[str, list[str]]
    features: dict[str, np.ndarray]  # For each of FEATURE_KINDS and "embedding", a row for each of `tables`.
    runs: int
    failures: dict[str, str] = field(default_factory=dict)
    iri: str = ""

    @cached_property
    def _surrogate(self) -> Surrogate:
        indices = select_covering_tables(self.features["embedding"], MAX_RUNS)
        return Surrogate({kind: matrix[indices] for kind, matrix in self.features.items()}, self.values[indices])

    @cached_property
    def _reference_distance(self) -> float:
        """The 90th percentile of the distance from each run to its nearest other run."""
        distances = compute_pairwise_distances(self.features["embedding"], self.features["embedding"])
        return max(float(np.quantile(np.partition(distances, 1, 1)[:, 1], 0.9)), 0.01)

    @property
    def method(self) -> str:
        return self._surrogate.method

    @property
    def metrics(self) -> dict[str, float]:
        return self._surrogate.metrics

    @property
    def has_signal(self) -> bool:
        return self._surrogate.has_signal

    @property
    def notes(self) -> list[str]:
        notes = [_LITTLE_SIGNAL_NOTE] * (not self.has_signal)
        return [*notes, describe_failures(self.spec, self.failures)] if self.failures else notes

    def __repr__(self) -> str:
        errors = f"RMSE {self.metrics['rmse']:.4g}, against {self.metrics['rmse_of_mean']:.4g} for the mean"
        warning = "" if self.has_signal else "; little signal"
        return f"<OperatorModel of {self.spec.name} from {len(self.tables)} runs: {errors}{warning}>"

    def predict(self, df: pd.DataFrame) -> Prediction:
        """Estimate the operator's output for a table.

        Parameters
        ----------
        df : DataFrame
            The table. It is not modified.

        Returns
        -------
        Prediction
            If its `unlike_lake` is True, an `OperatorWarning` is issued too.

        Raises
        ------
        KGFarmError
            If `df` is not a valid frame, or lacks the operator's target column.
        """
        vector = embed_operator_input(self.spec.target, df)
        (prediction,) = self.predict_batch(vector[None], [self.spec.compute_meta_features(df)])
        if prediction.unlike_lake:
            warnings.warn(_OUT_OF_DISTRIBUTION_NOTE, OperatorWarning, stacklevel=2)
        return prediction

    def predict_batch(self, vectors: np.ndarray, meta_features: Sequence[MetaFeatures]) -> list[Prediction]:
        vectors = vectors[:, : self.features["embedding"].shape[1]]
        features = to_feature_matrices(meta_features, self.feature_names) | {"embedding": vectors}
        distances = compute_pairwise_distances(vectors, self.features["embedding"])
        relative_distances = distances.min(1) / self._reference_distance
        estimates = self._surrogate.predict(features, np.clip(relative_distances, 1, 10)).clip(*self.spec.bounds)
        # The encoder ignores column names, so only the statistics reveal a different schema.
        has_other_schema = np.isnan(features["statistics"]).mean(1) > 0.5
        is_out_of_distribution = (relative_distances > _MAX_RELATIVE_DISTANCE) | has_other_schema
        predictions = []
        for row, (value, low, high) in enumerate(estimates.T.tolist()):
            nearest = distances[row].argsort(kind="stable")[:NEIGHBOR_COUNT]
            names, values = [self.tables[index] for index in nearest], self.values[nearest].tolist()
            is_unlike = bool(is_out_of_distribution[row])
            predictions.append(Prediction(value, low, high, names, values, self.has_signal, is_unlike, self.runs))
        return predictions

    def to_artifact(self) -> Artifact:
        settings = {
            "dataset": self.dataset_iri,
            "tables": self.tables,
            "contents": self.table_fingerprints,
            "feature_names": self.feature_names,
            "runs": self.runs,
            "spec": dict(zip(_SPEC_KEYS, astuple(self.spec), strict=True)),
            # An exception's message can quote a cell, and artifacts are exported.
            "failures": {table: error.partition(":")[0] for table, error in self.failures.items()},
        }
        return Artifact({"values": self.values, **self.features}, settings)

    @classmethod
    def from_artifact(cls, artifact: Artifact, iri: str) -> OperatorModel:
        fields: dict[str, Any] = dict(artifact.settings, values=artifact.arrays["values"], iri=iri)
        fields["spec"] = OperatorSpec(*(fields["spec"][key] for key in _SPEC_KEYS))
        fields["features"] = {kind: artifact.arrays[kind] for kind in (*FEATURE_KINDS, "embedding")}
        return cls(dataset_iri=fields.pop("dataset"), table_fingerprints=fields.pop("contents"), **fields)


def embed_operator_input(target: object, df: pd.DataFrame) -> np.ndarray:
    """Embed `df` at the graph's precision, so that a frame and its ingested file get the same prediction."""
    return decode_vectors([encode_vector(embed_frame(df, target))])[0].astype(np.float64)


def describe_failures(spec: OperatorSpec, failures: dict[str, str]) -> str:
    table, error = next(iter(failures.items()))
    return f"The operator {spec.name!r} failed on {len(failures)} of its tables, such as {table!r}: {error!r}."
