"""The recommenders of the KGFarm thesis, which predict the operation that notebooks apply to a column."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgfarm.graph import Graph
from kgfarm.training.datasets.column_features import TableFeatures, get_feature, load_table_features
from kgfarm.training.datasets.sample_weights import LabelVote, aggregate_votes
from kgfarm.training.estimators.forest import Forest
from kgfarm.training.estimators.network import NeuralNetwork
from kgfarm.training.estimators.pca import PcaEstimator
from kgfarm.training.model_spec import ArrayEstimator, BaselineRule, Examples, ModelSpec
from kglids_ingest.embeddings import COLR_VERSION, DIMENSIONS
from kglids_ingest.operations import BUILTIN_OPERATIONS
from kglids_ingest.rdf import Iri

NO_OPERATION = "none"
_BUILTIN_GROUPS = {operation.group for operation in BUILTIN_OPERATIONS.values()}
_TRANSFORM_GROUPS = {"unary", "encoder"}


@dataclass(frozen=True)
class LabelSpec:
    """Defines which columns a model classifies, and which operations are its classes."""

    name: str
    kind: str
    groups: set[str] | None
    """The groups whose operations are classes. None means every user-defined group."""
    column_filter: Callable[[np.ndarray], np.ndarray]
    """Returns a mask over the rows of a table's profile features."""
    rule: BaselineRule
    implies_no_operation: Callable[[set[str]], bool] = lambda applied_groups: False
    """Whether a notebook that applied these groups to a table labels its other columns `NO_OPERATION`."""

    def select_columns(self, table: TableFeatures) -> np.ndarray:
        return np.flatnonzero(self.column_filter(table.profile_features))

    def build_examples(self, rows: list[Any], graph: Graph) -> Examples:
        return aggregate_votes(self._iterate_votes(rows, graph), lambda table, index: table.features[index])

    def _iterate_votes(self, rows: list[Any], graph: Graph) -> Iterator[LabelVote]:
        rows_by_usage: dict[tuple[Iri, Iri], list[Any]] = defaultdict(list)
        for row in rows:
            rows_by_usage[row.pipeline, row.table].append(row)
        tables = load_table_features(graph, (table for _, table in rows_by_usage))
        for (_, table_iri), usage_rows in rows_by_usage.items():
            if not (table := tables.get(table_iri)):
                continue
            # Targets are skipped, as they are encoded whatever their values, unless they got a unary transform.
            targets = {row.column for row in usage_rows if not row.operation}
            targets -= {row.column for row in usage_rows if row.operation and row.group == "unary"}
            applied_rows = [row for row in usage_rows if row.operation and row.column not in targets]
            labels_by_column = defaultdict(list)
            for row in applied_rows:
                if (row.group in self.groups) if self.groups else (row.group not in _BUILTIN_GROUPS):
                    labels_by_column[row.column].append(row.operation)
            default_labels = [NO_OPERATION] if self.implies_no_operation({row.group for row in applied_rows}) else []
            for index in self.select_columns(table):
                if (column := table.iri / table.columns[index].name) not in targets:
                    yield from ((table, index, label) for label in labels_by_column.get(column, default_labels))


def _is_numeric(features: np.ndarray) -> np.ndarray:
    return get_feature(features, "is_numeric") > 0


def _is_nominal(features: np.ndarray) -> np.ndarray:
    return ~_is_numeric(features) & (get_feature(features, "is_date") == 0)


def _has_nulls(features: np.ndarray) -> np.ndarray:
    return get_feature(features, "has_nulls") > 0


def _has_outliers(features: np.ndarray) -> np.ndarray:
    """Return whether some value is more than six standard deviations from the median."""
    return get_feature(features, "log_max_deviation") > np.log1p(6)


def _has_transform(applied_groups: set[str]) -> bool:
    return not _TRANSFORM_GROUPS.isdisjoint(applied_groups)


def _apply_cleaning_rule(features: np.ndarray) -> np.ndarray:
    return np.where(get_feature(features, "null_fraction") < 0.02, "drop", "fillna")


def _apply_outlier_rule(features: np.ndarray) -> np.ndarray:
    return np.where(_has_outliers(features), "outliers", NO_OPERATION)


def _apply_scaler_rule(features: np.ndarray) -> np.ndarray:
    return np.where(_has_outliers(features), "minmax_scaler", "standard_scaler")


def _apply_unary_rule(features: np.ndarray) -> np.ndarray:
    is_right_skewed = get_feature(features, "log_skewness") > np.log1p(2)
    is_non_negative = get_feature(features, "sign_of_minimum") >= 0
    is_categorical = get_feature(features, "is_categorical") > 0
    is_multiclass = is_categorical & (get_feature(features, "log_distinct_count") > np.log1p(2.5))
    return np.select([is_multiclass, is_right_skewed & is_non_negative], ["onehot_encoder", "log"], NO_OPERATION)


def _apply_encoder_rule(features: np.ndarray) -> np.ndarray:
    distinct_count = np.expm1(get_feature(features, "log_distinct_count"))
    return np.select([distinct_count < 2.5, distinct_count < 40.5], ["ordinal_encoder", "onehot_encoder"], NO_OPERATION)


def make_estimators(rule: BaselineRule, l2_penalty: float = 15, component_count: int = 8) -> dict[str, ArrayEstimator]:
    """Return the estimators for features that end in an embedding. The last two parameters configure the network."""
    return {
        "network": PcaEstimator(NeuralNetwork(rule, l2_penalty=l2_penalty), DIMENSIONS, component_count),
        "forest": PcaEstimator(Forest(30, max_depth=10, min_leaf_size=4, max_features=0.25), DIMENSIONS, 8),
    }


_LABEL_SPECS = (
    LabelSpec("cleaning", "cleaning", {"missing"}, _has_nulls, _apply_cleaning_rule),
    LabelSpec("outliers", "cleaning", {"outliers"}, _is_numeric, _apply_outlier_rule, implies_no_operation=bool),
    LabelSpec("scaler", "transformation", {"scaler"}, _is_numeric, _apply_scaler_rule),
    LabelSpec("unary", "transformation", _TRANSFORM_GROUPS, _is_numeric, _apply_unary_rule, _has_transform),
    LabelSpec("encoder", "transformation", _TRANSFORM_GROUPS, _is_nominal, _apply_encoder_rule, _has_transform),
    LabelSpec(
        name="declared",
        kind="transformation",
        groups=None,
        column_filter=lambda features: np.ones(len(features), bool),
        rule=lambda features: np.full(len(features), NO_OPERATION),
        implies_no_operation=bool,
    ),
)
LABEL_SPECS = {spec.name: spec for spec in _LABEL_SPECS}
OPERATION_MODEL_SPECS = {
    name: ModelSpec(
        name=name,
        kind=spec.kind,
        query="training_operations",
        build_examples=spec.build_examples,
        estimators=make_estimators(spec.rule),
        rule=spec.rule,
        no_op_label=NO_OPERATION,
        class_balance=0.65,
        encoder=COLR_VERSION,
    )
    for name, spec in LABEL_SPECS.items()
}
