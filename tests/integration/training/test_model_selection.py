import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

from kgfarm import KGFarmError
from kgfarm.training.artifacts import Artifact
from kgfarm.training.classifier import Classifier
from kgfarm.training.estimators.forest import Forest
from kgfarm.training.estimators.network import NeuralNetwork
from kgfarm.training.estimators.pca import PcaEstimator
from kgfarm.training.model_selection import ModelSelector, assign_folds, compute_macro_f1
from kgfarm.training.model_spec import Examples, ModelSpec
from kgfarm.training.registry import ModelRecord


def apply_sign_rule(features):
    return np.where(features[:, 0] > 0, "a", "b")


def fit_classifier(features, labels, groups, estimator):
    spec = ModelSpec("toy", "toy", "tables", None, {"estimator": estimator}, apply_sign_rule)
    examples = Examples(features, labels, groups, groups, np.ones(len(labels)), np.zeros(len(labels), bool))
    selector = ModelSelector(spec, examples, assign_folds(groups))
    results = selector.cross_validate_all()
    best = selector.select_best(results)
    artifact, metrics = selector.fit_best(best, results)
    record = ModelRecord.from_training_rows("toy", "toy", "tables", [], metrics, method=best.method.name)
    return Classifier.from_artifact(spec, record, artifact)


@pytest.mark.parametrize("seed", range(3))
def test_forest_predictions_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    features, labels, weights = rng.normal(size=(300, 5)), rng.choice([0, 2, 3], 300), rng.random(300)
    test_features = rng.normal(size=(100, 5))
    reference = RandomForestClassifier(10, max_depth=6, min_samples_leaf=3, random_state=0)
    expected = reference.fit(features, labels, weights).predict_proba(test_features)
    forest = Forest(tree_count=10, max_depth=6)
    actual = forest.predict(forest.fit(features, labels, weights, class_count=4), test_features)
    np.testing.assert_allclose(actual[:, [0, 2, 3]], expected, atol=1e-3)
    assert not actual[:, 1].any()


def test_network_learns_a_nonlinear_boundary_deterministically():
    features = np.random.default_rng(0).normal(size=(900, 4)) * [1, 1, 3, 0.01]
    labels = (features[:, 0] * features[:, 2] > 0).astype(int)
    network = NeuralNetwork(lambda rows: np.full(len(rows), "a"), l2_penalty=0.1)
    estimator = PcaEstimator(network, embedding_size=2, component_count=1)
    arrays, refitted_arrays = (estimator.fit(features[:600], labels[:600], np.ones(600), 2) for _ in range(2))
    assert (estimator.predict(arrays, features[600:]).argmax(1) == labels[600:]).mean() > 0.85
    assert all(np.array_equal(arrays[name], refitted_arrays[name]) for name in arrays)


def test_macro_f1_is_weighted_and_averages_only_the_true_classes():
    y_true, y_pred, weights = np.array(list("aabce")), np.array(list("adbbe")), np.array([3.0, 1, 2, 1, 0])
    assert compute_macro_f1(y_true, y_pred, weights) == pytest.approx(np.mean([6 / 7, 4 / 5, 0]))


def test_memorizing_groups_does_not_raise_the_held_out_score():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(80), 6)
    features, labels = rng.normal(size=(80, 3))[groups], rng.choice(["a", "b"], 80)[groups]
    classifier = fit_classifier(features, labels, groups.astype(str), Forest(10, max_depth=20, min_leaf_size=1))
    assert classifier.record.metrics["macro_f1_estimator"] < 0.65


def test_baseline_rule_is_selected_if_no_estimator_scores_higher():
    features = np.random.default_rng(0).normal(size=(100, 30))
    labels = apply_sign_rule(features)
    classifier = fit_classifier(features, labels, np.arange(100).astype(str), Forest(5))
    assert classifier.record.method == "rule"
    assert (classifier.predict(features) == labels).all()


def test_probabilities_are_calibrated_and_classifier_abstains_on_random_labels():
    rng = np.random.default_rng(0)

    def sample_examples(row_count):
        features = rng.uniform(-1, 1, (row_count, 2))
        random_labels = rng.choice(list("abcd"), row_count)
        return features, np.where((features[:, 1] > 0) & (rng.random(row_count) < 0.8), "c", random_labels)

    classifier = fit_classifier(*sample_examples(1500), np.arange(1500).astype(str), Forest(15, max_depth=3))
    features, _ = sample_examples(3000)
    probabilities, labels = classifier.predict_or_abstain(features)
    is_predictable, is_random = features[:, 1] > 0.1, features[:, 1] < -0.1
    assert probabilities[is_predictable, 2].mean() == pytest.approx(0.8 + 0.2 / 4, abs=0.05)
    assert np.mean(np.array(labels)[is_predictable] == "c") > 0.95
    assert np.mean([label is None for label in np.array(labels)[is_random]]) > 0.95


def test_artifact_round_trips_a_non_contiguous_array(tmp_path):
    array = np.arange(12.0).reshape(3, 4).T
    Artifact({"a": array}, {"classes": ["x"]}).save(tmp_path / "model")
    artifact = Artifact.load(tmp_path / "model")
    assert np.array_equal(artifact.arrays["a"], array) and artifact.settings == {"classes": ["x"]}


@pytest.mark.parametrize(
    ("file_name", "hint"),
    [("corrupt", "train the model again"), ("missing", "train the model again"), ("newer", "Upgrade")],
)
def test_unreadable_artifact_raises_with_hint(tmp_path, file_name, hint):
    (tmp_path / "corrupt").write_bytes(b"no model")
    Artifact({}, {"format": 99}).save(tmp_path / "newer")
    with pytest.raises(KGFarmError, match=f"/{file_name} .*{hint}"):
        Artifact.load(tmp_path / file_name)
