import numpy as np
import pytest

from kgfarm import KGFarmError
from kgfarm.operators.surrogate import Surrogate
from kgfarm.operators.table_selection import select_covering_tables, select_tables


def fit_surrogate(seed, operator, run_count=40):
    """Return a surrogate of `operator`, its predictions for 200 other tables, and their true values."""
    rng, table_count = np.random.default_rng(seed), run_count + 200
    features = {"statistics": rng.lognormal(size=(table_count, 12)), "embedding": rng.normal(size=(table_count, 3))}
    values = operator(features, rng.normal(size=table_count))
    surrogate = Surrogate({kind: matrix[:run_count] for kind, matrix in features.items()}, values[:run_count])
    predictions = surrogate.predict({kind: matrix[run_count:] for kind, matrix in features.items()})
    return surrogate, predictions, values[run_count:]


@pytest.mark.parametrize(
    ("operator", "method", "tolerance"),
    [
        (lambda features, _: 3 * features["statistics"][:, 4] - 9, "least squares", 1e-6),
        (lambda features, _: features["statistics"][:, 4] * features["statistics"][:, 7] ** 2, "in logarithms", 1e-6),
        (lambda features, _: features["embedding"][:, 0] ** 2 - 1, "kernel ridge on embedding", 0.5),
    ],
)
def test_cross_validation_selects_the_matching_regressor(operator, method, tolerance):
    surrogate, (y_pred, _, _), y_true = fit_surrogate(0, operator)
    assert method in surrogate.method and surrogate.has_signal
    assert np.std(y_pred - y_true) < tolerance * y_true.std()


def test_intervals_have_90_percent_coverage_and_reported_rmse_matches_test_rmse():
    fits = [fit_surrogate(seed, lambda features, noise: features["embedding"].sum(1) + noise / 2) for seed in range(20)]
    assert 0.86 < np.mean([(low <= y_true) & (y_true <= high) for _, (_, low, high), y_true in fits]) < 0.95
    ratios = [surrogate.metrics["rmse"] / np.std(y_pred - y_true) for surrogate, (y_pred, _, _), y_true in fits]
    assert 0.9 < np.mean(ratios) < 1.1


def test_pure_noise_has_no_signal_and_an_error_close_to_the_mean_baseline():
    fits = [fit_surrogate(seed, lambda _, noise: 10 + noise, run_count=20) for seed in range(20)]
    assert not any(surrogate.has_signal for surrogate, _, _ in fits)
    assert np.mean([np.std(y_pred - y_true) for _, (y_pred, _, _), y_true in fits]) < 1.2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("run_count", [3, 12])
@pytest.mark.parametrize("constant", [0.0, 7.0])
def test_constant_operator_is_predicted_exactly(run_count, constant):
    _, predictions, _ = fit_surrogate(0, lambda _, noise: np.full(len(noise), constant), run_count)
    np.testing.assert_allclose(predictions, constant, atol=1e-9)


def test_one_all_zero_run_does_not_degrade_predictions():
    def compute_product(features, noise):
        features["statistics"][0] = 0
        return features["statistics"][:, 4] * features["statistics"][:, 7] * np.exp(0.05 * noise)

    _, (y_pred, _, _), y_true = fit_surrogate(0, compute_product, run_count=80)
    assert np.median(np.abs(y_pred / y_true - 1)) < 0.2


@pytest.fixture
def clustered_vectors():
    """Clusters of 30, 8 and 62 vectors around three axes."""
    return np.repeat(10 * np.eye(3, 100), [30, 8, 62], 0) + np.random.default_rng(0).normal(0, 0.2, (100, 100))


def test_cosine_selection_ignores_norms_and_euclidean_selection_does_not():
    vectors, vector = np.array([[10.0, 0], [1, 0.5], [0, 1]]), np.array([1.0, 0])
    assert select_tables("cosine", vectors, vector, 1) == [0]
    assert select_tables("euclidean", vectors, vector, 1) == [1]


def test_kmeans_selection_resizes_the_cluster_to_its_bounds(clustered_vectors):
    assert select_tables("kmeans", clustered_vectors, clustered_vectors[0], 40) == list(range(30))
    truncated = select_tables("k-means", clustered_vectors, clustered_vectors[99], 40)
    assert len(truncated) == 40 and min(truncated) >= 38
    extended = select_tables("kmeans", clustered_vectors, clustered_vectors[30], 40)
    assert len(extended) == 20 and set(extended) > set(range(30, 38))


def test_covering_selection_includes_every_cluster_and_uses_preferred_indices(clustered_vectors):
    assert np.searchsorted([30, 38], select_covering_tables(clustered_vectors, 3), "right").tolist() == [0, 1, 2]
    assert select_covering_tables(clustered_vectors, 3, preferred_indices=[5, 33, 70]) == [5, 33, 70]
    assert len(set(select_covering_tables(np.ones((10, 100)), 4))) == 4


@pytest.mark.parametrize(
    "selection", ["nearest", lambda *_: [100], lambda *_: [0.5], lambda *_: [], lambda vectors: [0]]
)
def test_invalid_selection_raises(clustered_vectors, selection):
    with pytest.raises(KGFarmError, match="selection"):
        select_tables(selection, clustered_vectors, clustered_vectors[0], 5)
