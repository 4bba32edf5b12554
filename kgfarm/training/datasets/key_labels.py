"""The key classifier: an ensemble that is trained on declared, confirmed and rejected foreign key candidates."""

from typing import Any

import numpy as np
lazy from sklearn.linear_model import LogisticRegression

from kgfarm.catalog.keys.features import VALUE_MATCH_SCORE, KeyFeatures, apply_baseline_rule
from kgfarm.catalog.keys.model import read_key_features
from kgfarm.graph import Graph
from kgfarm.training.artifacts import Arrays
from kgfarm.training.estimators.forest import Forest
from kgfarm.training.model_spec import Examples, ModelSpec
from kgfarm.utils.linalg import softmax
from kglids_ingest.embeddings import COLR_VERSION

KEY_LABEL, NO_KEY_LABEL = "key", "no key"
_OPAQUE_ONLY_FEATURES = [
    *("value_prior", "value_lead", "parent_count", "expected_coverage", "child_cardinality"),
    *("child_position", "parent_position", "integer_fraction"),
]
"""Where names have a meaning, these would let a coincidence of values or layout outvote them."""


def _build_examples(rows: list[Any], graph: Graph) -> Examples:
    groups = np.array([row.dataset for row in rows], str)
    _, group_indices, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return Examples(
        features=np.array([read_key_features(row) for row in rows], float).reshape(-1, len(KeyFeatures._fields)),
        labels=np.array([NO_KEY_LABEL if row.verdict == "rejected" else KEY_LABEL for row in rows], str),
        groups=groups,
        tables=np.array([row.table for row in rows], str),
        # One large schema, with its own naming conventions, must not outweigh the small ones.
        weights=np.minimum(100 / group_sizes[group_indices], 1),
        is_auxiliary=np.zeros(len(rows), bool),
    )


class KeyForest(Forest):
    """The mean of a forest and a logistic regression, with one pair for meaningful names and one for opaque names.

    They also train on degraded copies of the examples, since declared keys are cleaner and better named than others.
    """

    def fit(self, features: np.ndarray, labels: np.ndarray, weights: np.ndarray, class_count: int) -> Arrays:
        features, row_indices, weight_factors = _add_degraded_copies(features)
        labels, weights = labels[row_indices], weights[row_indices] * weight_factors
        arrays: dict[str, np.ndarray] = {}
        for prefix, mask, feature_indices in _split_by_naming(features):
            if len(np.unique(labels[mask])) > 1:
                examples = features[mask][:, feature_indices], labels[mask], weights[mask]
                fitted = super().fit(*examples, class_count) | _fit_logistic_regression(*examples)
                arrays |= {prefix + name: array for name, array in fitted.items()}
        return arrays

    def predict(self, arrays: Arrays, features: np.ndarray) -> np.ndarray:
        if "roots" in arrays:  # A model of release 0.1 is one forest on the first features.
            return super().predict(arrays, features)
        probabilities = np.tile([0.0, 1.0], (len(features), 1))  # No key, for a naming that had too few labels.
        for prefix, mask, feature_indices in _split_by_naming(features):
            fitted = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
            if fitted and mask.any():
                rows = features[mask][:, feature_indices]
                logits = np.outer(rows @ fitted["coefficients"] + fitted["intercept"], [0, 1])
                probabilities[mask] = (super().predict(fitted, rows) + softmax(logits)) / 2
        return probabilities


def _split_by_naming(features: np.ndarray) -> list[tuple[str, np.ndarray, np.ndarray]]:
    """Return each naming's prefix of array names, its mask of rows, and the indices of the features that it uses."""
    is_opaque = features[:, KeyFeatures._fields.index("opaque_name")] > 0
    is_general = ~np.isin(KeyFeatures._fields, _OPAQUE_ONLY_FEATURES)
    return [("named.", ~is_opaque, np.flatnonzero(is_general)), ("opaque.", is_opaque, np.arange(len(is_general)))]


def _fit_logistic_regression(features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Arrays:
    mean, scale = features.mean(0), features.std(0).clip(0.1)
    model = LogisticRegression(alpha=3, max_iter=500).fit((features - mean) / scale, labels, weights)
    coefficients = model.coef_[0] / scale
    return {"coefficients": coefficients, "intercept": model.intercept_ - mean @ coefficients}


def _add_degraded_copies(features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `features` and their copies, with the index of each row's original and the factor for its weight."""
    rng, columns = np.random.default_rng(0), KeyFeatures(*features.T)
    is_unambiguous = (
        (columns.distinctiveness > 0) & (columns.name_score >= VALUE_MATCH_SCORE) & (columns.prior_lead > 0)
    )
    row_indices = np.concatenate([np.arange(len(features)), np.flatnonzero(is_unambiguous)])
    features = np.concatenate([features, _remove_name_evidence(features[is_unambiguous], rng)])
    columns = KeyFeatures(*features.T)
    # Without names or rare values, complete containment is most of the evidence.
    tolerates_orphans = (columns.opaque_name == 0) | (columns.distinctiveness > 0) | (columns.value_fit >= 9)
    return (
        np.concatenate([features, _add_integrity_violations(features[tolerates_orphans], rng)]),
        np.concatenate([row_indices, row_indices[tolerates_orphans]]),
        np.append(np.ones(len(features)), np.full(np.count_nonzero(tolerates_orphans), 0.5)),
    )


def _remove_name_evidence(features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Simulate unrelated column names, such as `origin` referencing `faa`."""
    columns: Any = KeyFeatures(*features.T)  # Each field is an array here.
    prior_factor, zeros = VALUE_MATCH_SCORE / columns.name_score, np.zeros(len(features))
    has_parent_name, has_child_name = rng.random((2, len(features))) < 0.5
    degraded = columns._replace(
        name_similarity=zeros,
        table_match=zeros,
        name_score=zeros,
        parent_key_name=columns.parent_key_name * has_parent_name,
        child_key_name=columns.child_key_name * has_child_name,
        ownership_gap=columns.ownership_gap * has_parent_name,
        prior=columns.prior * prior_factor,
        prior_lead=columns.prior_lead * prior_factor,
    )
    return np.column_stack(degraded)


def _add_integrity_violations(features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Simulate orphaned child rows and duplicate parent keys."""
    columns: Any = KeyFeatures(*features.T)  # Each field is an array here.
    matched_fraction = rng.uniform(0.7, 1, len(features))
    degraded = columns._replace(
        containment=columns.containment * matched_fraction,
        coverage=columns.coverage * matched_fraction,
        prior=columns.prior * matched_fraction**0.5,
        prior_lead=columns.prior_lead * matched_fraction**0.5,
        parent_uniqueness=columns.parent_uniqueness * rng.uniform(0.9, 1, len(features)),
        in_range=columns.in_range * (rng.random(len(features)) < 0.5),
    )
    return np.column_stack(degraded)


KEY_MODEL_SPEC = ModelSpec(
    name="keys",
    kind="keys",
    query="training_keys",
    build_examples=_build_examples,
    estimators={"forest": KeyForest(tree_count=60, max_depth=8, min_leaf_size=5, max_features=0.5)},
    rule=lambda features: np.where(apply_baseline_rule(features), KEY_LABEL, NO_KEY_LABEL),
    pretrained_graph="keys",
    too_few_labels_hint="Declare, confirm or reject more keys.",
    encoder=COLR_VERSION,
    class_balance=0,
)
