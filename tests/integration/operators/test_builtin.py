import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, SGDClassifier
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler

from kgfarm import KGFarmError
from kgfarm.operators.builtin import BUILTIN_OPERATORS
from kgfarm.operators.meta_features import compute_meta_features
from kgfarm.utils.dataframe_validation import normalize_dtypes
from kgfarm.utils.linalg import solve_ridge
from tests.support.operator_data import make_table


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("name", "estimator"),
    [
        ("linear_regression", LinearRegression()),
        ("mlp_regressor", MLPRegressor(hidden_layer_sizes=(64,), random_state=0)),
        ("boosting_regressor", HistGradientBoostingRegressor(random_state=0)),
        ("svm", SGDClassifier(random_state=0)),
        ("mlp_classifier", MLPClassifier(hidden_layer_sizes=(64,), random_state=0)),
        ("boosting_classifier", HistGradientBoostingClassifier(random_state=0)),
    ],
)
def test_builtin_matches_equivalent_scikit_learn_code(name, estimator):
    df, is_regression = make_table(1, noise=3), "regress" in name
    df = df if is_regression else df.assign(y=np.where(df["y"] > df["y"].median(), "high", "low"))
    X = pd.get_dummies(df.drop(columns="y"), dtype=float)
    X_train, X_test, y_train, y_test = train_test_split(X, df["y"], test_size=0.3, random_state=0)
    scaler = StandardScaler().fit(X_train)
    X_train, X_test = scaler.transform(X_train), scaler.transform(X_test)
    if is_regression:
        mean, std = (y_train.mean(), y_train.std(ddof=0)) if name == "mlp_regressor" else (0, 1)
        y_pred = estimator.fit(X_train, (y_train - mean) / std).predict(X_test) * std + mean
        expected = root_mean_squared_error(y_test, y_pred)
    else:
        expected = estimator.fit(X_train, y_train).score(X_test, y_test)
    assert BUILTIN_OPERATORS[name](normalize_dtypes(df), "y") == pytest.approx(expected, rel=1e-6)


def test_aggregates_skip_null_and_infinite_values():
    df = pd.DataFrame({"y": [1, np.inf, np.nan, 3]})
    assert (BUILTIN_OPERATORS["mean"](df, "y"), BUILTIN_OPERATORS["sum"](df, "y")) == (2, 4)


def test_builtins_accept_nulls_dates_and_a_single_class():
    df = make_table(0, noise=0.5).assign(time=pd.date_range("2020", periods=120, tz="UTC"), empty=np.nan, constant=1)
    df.loc[::9, ["b", "shift", "time"]] = None
    df.loc[::11, "y"] = np.nan
    assert 0.4 < BUILTIN_OPERATORS["linear_regression"](normalize_dtypes(df), "y") < 2
    assert BUILTIN_OPERATORS["svm"](normalize_dtypes(df), "constant") == 1


@pytest.mark.parametrize(
    ("indexer", "target", "message"),
    [
        (np.s_[:, :], "shift", "'shift' contains text"),
        (np.s_[:2, :], "y", "at least 4 values, got 2"),
        (np.s_[:, 3:], "y", "no column other than the target"),
    ],
)
def test_unusable_table_raises(indexer, target, message):
    with pytest.raises(KGFarmError, match=message):
        BUILTIN_OPERATORS["linear_regression"](normalize_dtypes(make_table(0).iloc[indexer]), target)


def test_meta_features_do_not_depend_on_dtypes_index_or_column_order():
    df = make_table(0).assign(time=pd.date_range("2020", periods=120))
    expected = compute_meta_features(df, "y", use_landmarkers=True, is_classification=False)
    assert expected["level"]["rmse"] > 0 and expected["statistics"]["max of a"] == df["a"].max()
    for variant in (df[df.columns[::-1]], df.convert_dtypes().set_axis(range(120, 0, -1)), df.astype(str)):
        assert compute_meta_features(variant, "y", use_landmarkers=True, is_classification=False) == expected


def test_meta_features_of_a_long_table_are_extrapolated_from_a_sample():
    df = make_table(0, rows=50_000)
    statistics = compute_meta_features(df, "y", use_landmarkers=False, is_classification=False)["statistics"]
    assert statistics["rows"] == 50_000 and statistics["sum of y"] == pytest.approx(df["y"].sum(), rel=0.01)


def test_ridge_solves_a_gram_matrix_that_float32_rounding_made_indefinite():
    gram = np.array([[8000, 8000.01], [8000.01, 8000]], np.float32)
    np.testing.assert_allclose(solve_ridge(gram, np.full(2, 8000.0), 1e-3), 0.5, rtol=1e-4)
