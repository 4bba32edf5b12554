"""The gain models, which predict from measured trials whether an operation raises or lowers a model's score."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kgfarm.graph import Graph, GraphWriter
from kgfarm.training.datasets.column_features import PROFILE_FEATURES, TableFeatures, get_feature, load_table_features
from kgfarm.training.datasets.sample_weights import LabelVote, aggregate_votes
from kgfarm.training.datasets.selection_labels import infer_task
from kgfarm.training.estimators.forest import Forest
from kgfarm.training.estimators.network import NeuralNetwork
from kgfarm.training.model_spec import Examples, ModelSpec
from kglids_ingest.hashing import make_fingerprint
from kglids_ingest.rdf import RESOURCE, Iri, TripleBuffer

HELPS, NEUTRAL, HURTS = "helps", "neutral", "hurts"
MIN_GAIN = 0.001
# Stored models depend on the order of these three tuples, which are one-hot encoded.
MODEL_FAMILIES = ("linear", "knn", "forest", "boosting")
COLUMN_OPERATIONS = (
    *("log", "sqrt", "square", "tanh", "quantile", "ordinal_encoder", "onehot_encoder", "target_encoder"),
    *("impute", "drop"),
)
TABLE_OPERATIONS = (
    *("outliers", "minmax_scaler", "robust_scaler", "maxabs_scaler", "impute"),
    *("none", "log", "sqrt", "tanh", "quantile"),
    *("ordinal_encoder", "onehot_encoder", "target_encoder", "formulas", "group_statistics", "splines"),
    *("products", "rules", "projection", "linear_score", "similar_rows", "select", "weights", "rescale"),
)


class GainMeasurement(NamedTuple):
    operation: str
    column: str | None
    gain: float
    standard_error: float


@dataclass(frozen=True)
class GainStudy:
    """The trials of one table, target and model family, stored in their own named graph.

    It identifies the table by content hash, so that it remains valid after another ingest.
    """

    content_hash: str
    sheet: str
    target: str
    family: str

    @property
    def iri(self) -> Iri:
        return RESOURCE / "study" / make_fingerprint(self.content_hash, self.sheet, self.target, self.family)

    def to_triples(self, measurements: Sequence[GainMeasurement]) -> TripleBuffer:
        triples = TripleBuffer()
        properties: dict[str, object] = {
            "farm:studiesContent": self.content_hash,
            "farm:studiesSheet": self.sheet,
            "farm:studiesTarget": self.target,
            "farm:hasModelFamily": self.family,
            "farm:hasMeasurement": [self.iri / index for index in range(len(measurements))],
        }
        triples.add(self.iri, "farm:Study mls:Study", properties)
        for index, measurement in enumerate(measurements):
            properties = {
                "farm:triesOperation": measurement.operation,
                "farm:triesColumn": measurement.column,
                "farm:hasGain": round(measurement.gain, 4),
                "farm:hasNoise": round(measurement.standard_error, 4),
            }
            triples.add(self.iri / index, "farm:Measurement", properties)
        return triples


def drop_orphaned_studies(graph: GraphWriter) -> None:
    """Drop the studies whose content hash matches no table."""
    for row in graph.select_rows("studies"):
        if not row.present:
            graph.drop_graph(row.study)


def _encode_one_hot(categories: Sequence[str], values: Iterable[str]) -> np.ndarray:
    return np.eye(len(categories), dtype=np.float32)[[categories.index(value) for value in values]]


def _build_context_features(table: TableFeatures, task: str | None, family: str, row_count: int) -> np.ndarray:
    """Return `row_count` equal rows of the family, task and summary features. An unknown task lies between the rest."""
    task_features = [task == "regression", task == "binary"] if task else [0.4, 0.4]
    parts = [_encode_one_hot(MODEL_FAMILIES, [family])[0], task_features, table.summary_features]
    return np.tile(np.concatenate(parts, dtype=np.float32), (row_count, 1))


def build_column_gain_features(
    table: TableFeatures, task: str | None, family: str, trials: Sequence[tuple[int, str]]
) -> np.ndarray:
    """Return a row of features for each of `trials`, a pair of a column index and one of `COLUMN_OPERATIONS`."""
    indices, operations = zip(*trials, strict=True)
    context = _build_context_features(table, task, family, len(trials))
    return np.hstack([table.profile_features[list(indices)], context, _encode_one_hot(COLUMN_OPERATIONS, operations)])


def build_table_gain_features(
    table: TableFeatures, task: str | None, family: str, operations: Sequence[str]
) -> np.ndarray:
    """Return a row of features for each of `operations`, which are among `TABLE_OPERATIONS`."""
    context = _build_context_features(table, task, family, len(operations))
    return np.hstack([context, _encode_one_hot(TABLE_OPERATIONS, operations)])


def _iterate_votes(is_table_level: bool, rows: list[Any], graph: Graph) -> Iterator[LabelVote]:
    tables = load_table_features(graph, (row.table for row in rows))
    operations = TABLE_OPERATIONS if is_table_level else COLUMN_OPERATIONS
    for row in rows:
        if row.table not in tables or (row.column is None) != is_table_level or row.operation not in operations:
            continue
        indices = tables[row.table].index_by_name
        # A changed reader setting may have renamed the columns since the study.
        if row.target in indices and (is_table_level or row.column in indices):
            is_significant = abs(row.gain) > max(row.noise, MIN_GAIN)
            trial = indices[row.target], row.family, indices.get(row.column), row.operation
            yield tables[row.table], trial, NEUTRAL if not is_significant else HELPS if row.gain > 0 else HURTS


def _build_trial_features(table: TableFeatures, trial: tuple[int, str, int | None, str]) -> np.ndarray:
    target_index, family, column_index, operation = trial
    task = infer_task(table.columns[target_index])
    if column_index is None:
        return build_table_gain_features(table, task, family, [operation])[0]
    return build_column_gain_features(table, task, family, [(column_index, operation)])[0]


def _build_examples(is_table_level: bool, rows: list[Any], graph: Graph) -> Examples:
    return aggregate_votes(_iterate_votes(is_table_level, rows, graph), _build_trial_features, max_table_weight=60)


def _apply_column_rule(features: np.ndarray) -> np.ndarray:
    """Predict that compressing a right tail helps, and that `square`, `drop` and some ordinal encodings hurt."""
    operation = np.array(COLUMN_OPERATIONS)[features[:, -len(COLUMN_OPERATIONS) :].argmax(1)]
    is_linear_or_knn = features[:, len(PROFILE_FEATURES) : len(PROFILE_FEATURES) + 2].any(1)
    is_right_skewed = get_feature(features, "log_skewness") > np.log1p(2)
    hurts = np.isin(operation, ("square", "drop")) | ((operation == "ordinal_encoder") & is_linear_or_knn)
    helps = is_right_skewed & np.isin(operation, ("log", "sqrt", "tanh", "quantile"))
    return np.select([hurts, helps], [HURTS, HELPS], NEUTRAL)


def _apply_table_rule(features: np.ndarray) -> np.ndarray:
    """Predict that generated features help a linear model and hurt k-NN, and that reweighting features helps k-NN."""
    operation = np.array(TABLE_OPERATIONS)[features[:, -len(TABLE_OPERATIONS) :].argmax(1)]
    is_linear, is_knn = features[:, 0] > 0, features[:, 1] > 0
    generates = np.isin(operation, ("formulas", "splines", "products", "rules", "similar_rows"))
    reweights = np.isin(operation, ("weights", "select", "projection"))
    return np.select([(is_linear & generates) | (is_knn & reweights), is_knn & generates], [HELPS, HURTS], NEUTRAL)


def _make_spec(name: str, network: NeuralNetwork, is_table_level: bool, class_balance: float) -> ModelSpec:
    return ModelSpec(
        name=name,
        kind="measured gain",
        query="training_gains",
        build_examples=partial(_build_examples, is_table_level),
        estimators={"network": network, "forest": Forest(30, max_depth=12, min_leaf_size=10, max_features=0.3)},
        rule=network.rule,
        too_few_labels_hint="Run `kgfarm train --measure` on a graph whose notebooks fit models.",
        class_balance=class_balance,
    )


_COLUMN_NETWORK = NeuralNetwork(_apply_column_rule, hidden_size=32, step_count=100, l2_penalty=12)
_TABLE_NETWORK = NeuralNetwork(_apply_table_rule, hidden_size=64, step_count=200, l2_penalty=4)
COLUMN_GAIN_MODEL_SPEC = _make_spec("column_gain", _COLUMN_NETWORK, is_table_level=False, class_balance=1)
TABLE_GAIN_MODEL_SPEC = _make_spec("table_gain", _TABLE_NETWORK, is_table_level=True, class_balance=0.5)
