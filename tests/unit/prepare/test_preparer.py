import io
import pickle
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVR

from kgfarm import KGFarmError, Preparer
from kgfarm.cli import main
from kgfarm.prepare import steps
from kgfarm.prepare.data import sample
from kgfarm.prepare.data.input_schema import InputSchema
from kgfarm.prepare.proxy_models import ProxyModel
from kgfarm.prepare.trials import Trials


def make_random_frame(row_count, column_count, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(row_count, column_count))).add_prefix("x")


def compute_holdout_score(model, X, y, **options):
    train_count = len(X) // 2
    return (
        make_pipeline(Preparer(model, **options), clone(model))
        .fit(X[:train_count], y[:train_count])
        .score(X[train_count:], y[train_count:])
    )


@pytest.mark.parametrize(
    ("model", "formula"),
    [
        (Ridge(), "x0 * x1 + abs(x2)"),
        (LogisticRegression(), "x0 * x1 > 0"),
        (KNeighborsRegressor(), "sin(2 * x0) + x1"),
        (RandomForestRegressor(10, random_state=0), "sin(x0 + x1 + x2 + x3)"),
        (HistGradientBoostingClassifier(max_iter=20), "x0 + x1 + x2 + x3 + x4 + x5 > 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_trials_halve_the_error_of_the_instant_plan(model, formula):
    X = make_random_frame(800, 8)
    y = X.eval(formula)
    assert 1 - compute_holdout_score(model, X, y) < 0.5 * (1 - compute_holdout_score(model, X, y, effort="instant"))


def test_random_target_does_not_leak_into_features():
    X, y = make_random_frame(400, 6), make_random_frame(400, 1, seed=1)["x0"]
    assert abs(Ridge().fit(prepared := Preparer().fit_transform(X, y), y).score(prepared, y)) < 0.05


def test_result_is_independent_of_dtypes_index_and_column_order(houses):
    X, y = houses
    original = X.copy()
    expected = Preparer(Ridge()).fit_transform(X, y)
    assert_frame_equal(X, original)
    assert expected.index.equals(X.index) and np.isfinite(expected).all(axis=None)
    for variant in (X.convert_dtypes(dtype_backend="pyarrow"), X.astype("category").iloc[:, ::-1]):
        result = Preparer(Ridge()).fit_transform(variant.reset_index(drop=True), y.reset_index(drop=True))
        assert_frame_equal(result, expected.reset_index(drop=True))


def test_integer_labels_and_arrays_give_the_same_result():
    X = make_random_frame(100, 12)
    y = X["x0"] * X["x11"]
    expected = Preparer().fit_transform(X, y)
    np.testing.assert_allclose(Preparer().fit_transform(X.set_axis(range(12), axis=1), y), expected)
    np.testing.assert_allclose(Preparer().fit_transform(X.to_numpy(), y), expected)


def test_pickled_preparer_transforms_one_row_in_a_new_process(houses, farm, tmp_path):
    X, y = houses
    preparer = Preparer(Ridge(), farm).fit(X, y)
    script = "import pickle, sys; p, X = pickle.load(sys.stdin.buffer); print(p.transform(X).to_csv())"
    payload = pickle.dumps((preparer, X.drop(columns="house_id").iloc[[3]]))
    assert b"kgfarm.workspace" not in payload and clone(preparer).farm is not None
    stdout = subprocess.run([sys.executable, "-c", script], input=payload, capture_output=True, check=True).stdout
    np.testing.assert_allclose(pd.read_csv(io.BytesIO(stdout), index_col=0), preparer.transform(X).iloc[[3]], atol=1e-9)


def test_plan_has_evidence_and_can_be_exported_and_edited(houses):
    X, y = houses
    preparer = Preparer(Ridge()).fit(X, y)
    plan, expected = preparer.plan_, preparer.transform(X)
    assert plan["evidence"].str.len().gt(0).all()
    assert plan.iloc[0][["operation", "columns"]].tolist() == ["set_aside", ["house_id"]]
    assert any("depth * width" in features for features in plan["features"][plan["gain"] > 0.01])

    namespace = {}
    exec(preparer.to_code(), namespace)
    assert_frame_equal(namespace["plan"].fit(X, y).transform(X), expected, check_like=True)
    assert_frame_equal(Preparer(Ridge(), plan=plan).fit(X, y).transform(X), expected)

    formula_row = {"operation": "formulas", "parameters": {"terms": [("income", "/", "width")]}}
    edited = pd.concat([plan[plan["gain"].isna()], pd.DataFrame([formula_row])])
    result = preparer.refit(X, y, edited).transform(X)
    assert "income / width" in result and "depth * width" not in result


def test_column_names_are_escaped_in_html_and_code():
    X = pd.DataFrame({"<b>\nraise SystemExit": [1.0, None, 3.0] * 10, "x": np.arange(30) / 7})
    with pytest.warns(UserWarning, match="leak"):
        preparer = Preparer().fit(X, X["x"])
    html = preparer._repr_html_()
    assert "<svg" in html and "&lt;b&gt;" in html and "<b>" not in html
    exec(preparer.to_code(), {})


def test_groups_prevent_gains_from_memorization():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(40), 10)
    X = make_random_frame(40, 4).iloc[groups] + rng.normal(0, 0.01, (400, 4))
    y = rng.normal(size=40)[groups]
    assert Preparer(Ridge()).fit(X, y).trials_["gain"].max() > 0.5
    assert "similar_rows" not in Preparer(Ridge()).fit(X, y, groups).plan_["operation"].tolist()


@pytest.mark.parametrize(
    "cv",
    [
        TimeSeriesSplit(3),
        4,
        [(np.arange(150), np.arange(150, 200))],
        [(np.arange(200) < 150, np.arange(200) >= 150)],
    ],
)
def test_cv_parameter_determines_the_splits(cv):
    X = make_random_frame(200, 3)
    y = X["x0"] * X["x1"]
    gains = [Preparer(cv=value).fit(X, y).trials_["gain"].max() for value in (cv, None)]
    assert gains[0] > 0.4 and gains[0] != gains[1]


def test_rows_outside_the_fit_sample_are_transformed(monkeypatch):
    monkeypatch.setattr("kgfarm.prepare.preparer.MAX_FIT_ROWS", 100)
    X = make_random_frame(300, 2).assign(code=[f"c{index % 5}" for index in range(300)])
    preparer = Preparer(plan=["target_encoder"])
    cross_fitted = preparer.fit_transform(X, X["x0"] + X["x1"])
    assert (cross_fitted != preparer.transform(X)).any(axis=1).sum() == 100


def test_wide_table_is_reduced_to_informative_columns():
    X = make_random_frame(200, 600)
    plan = Preparer("knn").fit(X, X["x7"] + X["x500"]).plan_.set_index("operation")
    assert plan.loc["select", "gain"] > 0.1


@pytest.mark.parametrize("family", ["linear", "knn", "forest", "boosting"])
def test_degenerate_columns_give_finite_output(family):
    rng = np.random.default_rng(1)
    X = pd.DataFrame(
        {
            "huge": rng.normal(size=60) * 1e300,
            "single_value": [1.0] + [None] * 59,
            "flag": np.arange(60) % 2,
            "duplicate_flag": np.arange(60) % 2,
            "label": ["rare", *"ab" * 29, None],
        }
    )
    result = Preparer(family, effort="thorough").fit_transform(X, ["only", *rng.choice(["a", "b"], 59)])
    assert np.isfinite(result).all(axis=None)


def test_outliers_and_exclude_parameters_take_effect(houses):
    X, y = houses
    preparer = Preparer(outliers=True, exclude=("formulas", "similar_rows")).fit(X, y)
    assert "outliers" in preparer.plan_["operation"].tolist()
    assert not {"formulas", "similar_rows"} & set(preparer.trials_["operation"])


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"effort": "quick"}, [0, 1, 0], "effort 'quick'"),
        ({"estimator": Ridge}, [0, 1, 0], "estimator must be an instance"),
        ({"estimator": Ridge()}, list("aba"), "not numeric"),
        ({"plan": ["drop"]}, [0, 1, 0], "retains every row"),
        ({"plan": ["interpolate"]}, [0, 1, 0], "each row alone"),
        ({"plan": [{"operation": "log", "parameters": {"base": 2}}]}, [0, 1, 0], "parameter 'base'"),
        ({"farm": "a/directory"}, [0, 1, 0], "farm must be a KGFarm"),
        ({"random_state": -1}, [0, 1, 0], "random_state"),
        ({"exclude": "formula"}, [0, 1, 0], "Did you mean 'formulas'"),
        ({}, [0, 1], "3 rows but y has 2"),
        ({}, [0, None, 1], "missing or infinite in 1 rows"),
    ],
)
def test_invalid_arguments_raise_with_the_cause(options, y, message):
    with pytest.raises(KGFarmError, match=message):
        Preparer(**options).fit(make_random_frame(3, 2), y)


@pytest.mark.parametrize(
    ("estimator", "family", "task"),
    [
        (SVC(), "knn", "classification"),
        (LinearSVR(), "linear", "regression"),
        (GridSearchCV(make_pipeline(RandomForestRegressor()), {}), "forest", "regression"),
    ],
)
def test_proxy_model_detects_family_and_task(estimator, family, task):
    model = ProxyModel.from_estimator(estimator)
    assert (model.family, model.task) == (family, task)


@pytest.mark.parametrize(("alpha", "inverse_penalty"), [(1000.0, 0.001), (0.0, np.inf)])
def test_proxy_model_reads_logistic_penalty_from_alpha_or_c(alpha, inverse_penalty):
    X = make_random_frame(100, 3)
    y = X["x0"] + X["x1"] * X["x2"] > 0
    default_score, alpha_score, c_score = (
        Trials.on(X, y, LogisticRegression(**parameters)).score([])
        for parameters in ({}, {"alpha": alpha}, {"C": inverse_penalty})
    )
    assert alpha_score == c_score != default_score


def test_fit_infers_types_and_profiles_once(houses, monkeypatch):
    infer_schema, profile_frame = Mock(wraps=InputSchema.from_frame), Mock(wraps=sample.profile_frame)
    monkeypatch.setattr(InputSchema, "from_frame", infer_schema)
    monkeypatch.setattr(sample, "profile_frame", profile_frame)
    Preparer().fit(*houses)
    assert infer_schema.call_count == profile_frame.call_count == 1


def test_trial_fits_steps_inside_each_fold():
    X, y = make_random_frame(200, 300), make_random_frame(200, 1, seed=1)["x0"]
    assert Trials.on(X, y, "linear").score([steps.Select(count=10)]) < 0


def test_prepare_command_applies_one_plan_to_two_files(houses, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = houses
    X.assign(price=y).to_csv("train.csv", index=False)
    X.head(5).to_csv("test.csv", index=False)
    command = "prepare train.csv --target price -o train.parquet --also test.csv test.parquet --code plan.py"
    result = CliRunner().invoke(main, command.split())
    assert result.exit_code == 0, result.output
    assert "set_aside" in result.stderr and "steps.SetAside" in (tmp_path / "plan.py").read_text()
    assert [*pd.read_parquet("test.parquet"), "price"] == list(pd.read_parquet("train.parquet"))
    training_csv = (tmp_path / "train.csv").read_text()
    result = CliRunner().invoke(main, ["prepare", "train.csv", "-o", "train.csv"])
    assert result.exit_code != 0 and "train.csv" in result.stderr
    assert (tmp_path / "train.csv").read_text() == training_csv


def test_prepare_command_drops_unlabeled_rows_only_with_option(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"x": [0.5, 1.5, 9, 4.5], "y": [1.5, None, 3, 4]}).to_csv("train.csv", index=False)
    command = ["prepare", "train.csv", "--target", "y"]
    assert "--drop-unlabelled" in CliRunner().invoke(main, command).stderr
    output = CliRunner().invoke(main, [*command, "--drop-unlabelled"]).stdout
    assert pd.read_csv(io.StringIO(output))["y"].tolist() == [1.5, 3, 4]


def test_target_nulls_are_counted_outside_the_sample():
    X = pd.DataFrame({"x": np.arange(100_000) % 7})
    with pytest.raises(KGFarmError, match="in 1000 rows"):
        Preparer().fit(X, X["x"].mask(X.index < 1000))


@pytest.mark.parametrize("family", ["linear", "knn", "forest"])
def test_integer_labels_are_encoded_before_scaling(family):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop_id": rng.integers(101, 109, 120), "size": rng.uniform(1, 9, 120)})
    y = X["size"] + 5 * (X["shop_id"] == 103) + rng.normal(size=120)
    preparer = Preparer(family, effort="instant").fit(X, y)
    namespace = {}
    exec(preparer.to_code(), namespace)
    expected = pd.get_dummies(X["shop_id"], prefix="shop_id", prefix_sep="=", dtype=float)
    for result in (preparer.transform(X), namespace["plan"].fit_transform(X, y)):
        pd.testing.assert_frame_equal(result.drop(columns="size"), expected)
