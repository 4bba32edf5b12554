import pickle

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn import preprocessing
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

from kgfarm import KGFarmError, Preparer
from kgfarm.prepare import Plan, steps
from kgfarm.prepare.operations import OPERATIONS, StepSpec

ROW_WISE_OPERATIONS = sorted(set(OPERATIONS) - {"drop", "interpolate"})


@pytest.mark.parametrize("operation", ROW_WISE_OPERATIONS)
def test_every_step_satisfies_the_transformer_contract(operation, houses):
    X, y = houses
    original = X.copy()
    step = clone(StepSpec(operation).build_step()).fit(X, y)
    result = step.transform(X)
    assert_frame_equal(X, original)
    assert result.index.equals(X.index)
    assert list(result.columns) == list(step.get_feature_names_out())
    assert_frame_equal(pickle.loads(pickle.dumps(step)).transform(X.iloc[[7]]), result.iloc[[7]])
    reordered = X.iloc[:, ::-1].reset_index(drop=True)
    assert_frame_equal(clone(step).fit(reordered, y).transform(X), result)


@pytest.mark.parametrize(
    "estimator",
    [
        Preparer(),
        Plan([steps.FillNa(), steps.Log()]),
        steps.Impute(),
        steps.Quantile(),
        steps.OrdinalEncoder(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_estimator_checks_pass(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert [(check["check_name"], check["exception"]) for check in results if check["status"] == "failed"] == []


@pytest.mark.parametrize("class_name", ["StandardScaler", "MinMaxScaler", "RobustScaler", "MaxAbsScaler"])
def test_scalers_agree_with_scikit_learn(class_name, houses):
    X = houses[0][["width", "rooms", "income"]] - 5
    expected = getattr(preprocessing, class_name)().fit_transform(X)
    np.testing.assert_allclose(getattr(steps, class_name)().fit_transform(X), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("step_class", "values", "expected"),
    [
        (steps.Log, [1, np.e], [0, 1]),
        (steps.Log, [0, np.e - 1], [0, 1]),
        (steps.Log, [-5, np.e - 6], [0, 1]),
        (steps.Sqrt, [4, 9], [2, 3]),
        (steps.Sqrt, [-4, 5], [0, 3]),
        (steps.Square, [-2, 3], [4, 9]),
        (steps.Tanh, [10, 30], np.tanh([-1, 1])),
    ],
)
def test_unary_transform_reuses_fitted_shift(step_class, values, expected):
    step = step_class().fit(pd.DataFrame({"x": values}))
    np.testing.assert_allclose(step.transform(pd.DataFrame({"x": values[::-1]}))["x"], expected[::-1], atol=1e-12)
    assert np.isfinite(step.transform(pd.DataFrame({"x": [-1e300, 1e300]}))["x"]).all()


def test_impute_predicts_numbers_and_labels_from_the_row():
    size = np.linspace(1, 100, 200)
    expected = pd.DataFrame({"size": size, "cost": 3 * size, "band": np.where(size > 50, "high", "low")})
    X = expected.copy()
    X.loc[[20, 180], "cost"] = X.loc[[5, 195], "band"] = None
    result = steps.Impute(["cost", "band"]).fit_transform(X)
    np.testing.assert_allclose(result["cost"], expected["cost"], atol=6)
    assert result["band"].equals(expected["band"])


def test_interpolate_uses_adjacent_rows():
    X = pd.DataFrame({"x": [None, 1, None, None, 7], "state": ["on", None, "off", None, None]})
    result = steps.Interpolate().fit_transform(X)
    assert result.to_dict("list") == {"x": [1, 1, 3, 5, 7], "state": ["on", "on", "off", "off", "off"]}


def test_fillna_preserves_column_types():
    X = pd.DataFrame(
        {
            "flag": [True, True, None],
            "when": pd.to_datetime(["2024-01-01", "2024-01-03", None]).tz_localize("Europe/Paris"),
            "duration": pd.to_timedelta([1, 3, None], "h"),
        }
    )
    expected = [True, pd.Timestamp("2024-01-02", tz="Europe/Paris"), pd.Timedelta(hours=2)]
    assert steps.FillNa().fit_transform(X).iloc[2].tolist() == expected


@pytest.mark.parametrize("step", [steps.FillNa(), Plan([steps.Impute(), steps.FillNa()])], ids=repr)
def test_imputation_preserves_non_null_cells(step):
    X = pd.DataFrame(
        {
            "id": pd.array([2**60 + 1, 2**60 + 3, None], "Int64"),
            "name": [" Ann ", "Bo", None],
            "tick": pd.to_datetime([10**18 + 1, 10**18 + 3, None], unit="ns", utc=True),
        }
    )
    result = step.fit_transform(X.assign(id_text=X["id"].astype("string")))
    assert_frame_equal(result[list(X)].head(2), X.head(2), check_exact=True)
    assert result["id_text"].head(2).tolist() == [2**60 + 1, 2**60 + 3]
    assert result.notna().all(axis=None)


def test_filled_column_has_the_same_dtype_in_every_batch():
    X = pd.DataFrame({"price": ["$1,200", None, "$1,400"], "n": pd.array([1, None, 2], "Int64")})
    step = steps.FillNa().fit(X)
    assert step.transform(X)["price"].tolist() == [1200, 1300, 1400]
    assert_frame_equal(step.transform(X.head(1)), step.transform(X).head(1))


def test_outliers_replaces_only_the_outlying_cell():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=list("abc"))
    X.loc[17, "b"] = 80
    result = steps.Outliers().fit_transform(X)
    assert np.argwhere(result != X).tolist() == [[17, 1]]
    assert result.loc[17, "b"] == X["b"].median()


@pytest.mark.parametrize("step", [steps.TargetEncoder(["code"]), steps.Words(["code"], count=0)])
def test_cross_fitting_prevents_target_leakage(step):
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame({"code": [f"c{index // 2}" for index in range(600)]}), rng.normal(size=600)
    assert abs(np.corrcoef(step.fit_transform(X, y).iloc[:, -1], y)[0, 1]) < 0.2
    assert np.corrcoef(step.transform(X).iloc[:, -1], y)[0, 1] > 0.5


def test_generated_features_never_overwrite_a_column():
    X = pd.DataFrame({"a": ["b=c", "d"], "a=b": ["c", "e"], "a=d": [5, 6]})
    result = steps.OneHotEncoder(["a", "a=b"]).fit_transform(X)
    assert list(result.columns) == ["a=d", "a=b=c", "a=d (2)", "a=b=c (2)", "a=b=e"]
    assert result["a=d"].tolist() == [5, 6]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (steps.Formulas(terms=[(0, "/", 1)]), [0.5, 0.75]),
        (steps.Splines(terms=[(0, 2)]), [0, 1]),
        (steps.Rules(terms=[[(0, ">", 2), (1, "<=", 4)]]), [0, 1]),
        (steps.GroupStatistics(terms=[(0, "mean by", 2)]), [2, 2]),
    ],
)
def test_terms_name_columns_by_their_labels(step, expected):
    assert step.fit_transform(pd.DataFrame([[1, 2, "a"], [3, 4, "a"]])).iloc[:, -1].tolist() == expected


def test_declared_step_wraps_a_transformer(houses):
    X = houses[0]
    result = steps.Declared(["income"], "sklearn.preprocessing.PowerTransformer").fit_transform(X)
    np.testing.assert_allclose(result[["income"]], preprocessing.PowerTransformer().fit_transform(X[["income"]]))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (steps.Declared(["width"], "math.sqrt"), "not a class with fit and transform"),
        (steps.Declared(["width"], "no_such_package.Step"), "cannot be imported"),
        (steps.Declared(["city"], "sklearn.preprocessing.PowerTransformer"), "failed on 'city'"),
        (steps.Log(["city"]), "string column 'city'"),
        (steps.Log(["widht"]), "Did you mean 'width'"),
        (steps.TargetEncoder(), "requires y"),
        (steps.Formulas(terms=[("width", "/")]), "list of terms such as"),
        (steps.Formulas(terms=("width", "/", "depth")), "list of terms such as"),
        (steps.Splines(terms=[("width", "high")]), "list of terms such as"),
        (steps.Rules(terms=[("width", ">", 3)]), "list of terms such as"),
        (steps.FillNa(strategy="meen"), "Did you mean 'mean'"),
        (steps.OneHotEncoder(max_levels=-1), "max_levels must be an integer >= 1, got -1"),
        (Plan(["fillna"]), "list of steps"),
        (Plan(task="regresion"), "'regression'"),
        (Preparer(outliers="no"), "True or False"),
        (Preparer(effort=["normal"]), "no effort"),
        (Preparer(exclude=3), "Correct exclude"),
    ],
)
def test_invalid_step_configuration_raises_with_the_cause(step, message, houses):
    with pytest.raises(KGFarmError, match=message):
        step.fit(houses[0])


@pytest.mark.parametrize(
    ("fit_values", "batch_value", "expected"),
    [
        (["1", "2", "6"], "6", 6),
        (["$1,200", "$1,400"], "$1,300", 1300),
        ([1.5, 2.5], "2", 2),
        (["2024-01-01", "2024-01-03"], "2024-01-05", pd.Timestamp("2024-01-05")),
        (pd.to_datetime(["2024-01-01T00:00Z"]), pd.Timestamp(2024, 1, 5), pd.Timestamp("2024-01-05T00:00Z")),
        ([True, False], "yes", True),
        ([1001, "C1002"], 1001, "1001"),
    ],
)
@pytest.mark.parametrize("step", [steps.FillNa(), steps.Outliers(), Plan([steps.Impute()])], ids=repr)
def test_column_fitted_without_nulls_is_typed_in_every_batch(step, fit_values, batch_value, expected):
    step.fit(pd.DataFrame({"x": fit_values}))
    for batch in ([batch_value], [batch_value, None]):
        assert step.transform(pd.DataFrame({"x": batch}))["x"][0] == expected


def test_fillna_preserves_dtypes_of_typed_columns_without_nulls(houses):
    X = houses[0].dropna().astype({"city": "category", "rooms": "category", "width": "float32"})
    X = X.assign(day=X["listed"].dt.date, tags=X["note"].str.split(), band=pd.cut(X["depth"], 3))
    for frame in (X, X.convert_dtypes(), X.convert_dtypes(dtype_backend="pyarrow"), X.astype(object)):
        assert_frame_equal(steps.FillNa().fit_transform(frame), frame)


@pytest.mark.parametrize(
    ("operation", "parameter"),
    [
        (operation, parameter)
        for operation in sorted(OPERATIONS)
        for parameter in StepSpec(operation).build_step().get_params()
        if parameter not in ("columns", "using", "skip", "terms")
    ],
)
def test_parameter_of_wrong_type_raises_with_its_name(operation, parameter, houses):
    X, y = houses
    for invalid_value in ("many", [3], float("nan")):
        with pytest.raises(KGFarmError, match=parameter):
            StepSpec(operation, None, {parameter: invalid_value}).build_step().fit(X[["width"]], y)
