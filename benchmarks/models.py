"""Compares the pretrained recommenders with the majority class and the baseline rule, on unseen table headers.

python -m benchmarks.models WORKSPACE

WORKSPACE contains an ingest of repositories that the models were not trained on, and their measured labels if the
gain models are to be scored too. Tables whose header or content a model was trained on are excluded.
"""

import argparse

import numpy as np
import pandas as pd

from kgfarm.training.classifier import Classifier, load_classifier
from kgfarm.training.model_selection import compute_macro_f1, hash_group
from kgfarm.training.model_spec import Examples, ModelSpec
from kgfarm.training.trainer import MODEL_SPECS, load_examples
from kgfarm.workspace import Workspace

BOOTSTRAP_SAMPLE_COUNT = 200


def compute_win_rate(examples: Examples, y_pred: np.ndarray, baselines: list[np.ndarray]) -> float:
    """Return the fraction of bootstrap samples of the headers in which `y_pred` beats all `baselines`."""
    groups, group_indices = np.unique(examples.groups, return_inverse=True)
    win_count = 0
    for counts in np.random.default_rng(0).poisson(1, (BOOTSTRAP_SAMPLE_COUNT, len(groups))):
        weights = examples.weights * counts[group_indices] + 1e-9
        baseline_score = max(compute_macro_f1(examples.labels, baseline, weights) for baseline in baselines)
        win_count += compute_macro_f1(examples.labels, y_pred, weights) > baseline_score
    return win_count / BOOTSTRAP_SAMPLE_COUNT


def evaluate_classifier(spec: ModelSpec, classifier: Classifier, examples: Examples) -> dict[str, object]:
    y_true, y_pred, weights = examples.labels, classifier.predict(examples.features), examples.weights
    majority_class = classifier.classes[classifier.artifact.arrays["calibration.shares"].argmax()]
    baselines = {"majority": np.full(len(examples), majority_class), "rule": spec.rule(examples.features)}
    probabilities, labels_or_none = classifier.predict_or_abstain(examples.features)
    is_confident = np.array([label is not None for label in labels_or_none])
    confidence = probabilities[np.arange(len(examples)), np.searchsorted(classifier.classes, y_pred)]

    def average_confident(values: np.ndarray) -> float:
        return np.average(values[is_confident], weights=weights[is_confident]) if is_confident.any() else np.nan

    return {
        "model": spec.name,
        "method": classifier.record.method,
        "headers": examples.group_count,
        "macro_f1": compute_macro_f1(y_true, y_pred, weights),
        **{name: compute_macro_f1(y_true, baseline, weights) for name, baseline in baselines.items()},
        "win_rate": compute_win_rate(examples, y_pred, list(baselines.values())),
        "coverage": np.average(is_confident, weights=weights),
        "confidence": average_confident(confidence),
        "accuracy": average_confident(y_pred == y_true),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace")
    graph, rows = Workspace(parser.parse_args().workspace).read(), []
    for spec in MODEL_SPECS.values():
        if spec.pretrained_graph != "pipelines" or not (classifier := load_classifier(spec)):
            continue
        _, examples = load_examples(graph, spec)
        seen_groups = set(classifier.artifact.settings["seen"])
        hash_pairs = zip(examples.groups, examples.tables, strict=True)
        is_unseen = np.array([seen_groups.isdisjoint(map(hash_group, pair)) for pair in hash_pairs], bool)
        if len(test_examples := examples[is_unseen & ~examples.is_auxiliary]):
            rows.append(evaluate_classifier(spec, classifier, test_examples))
    print(pd.DataFrame(rows).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
