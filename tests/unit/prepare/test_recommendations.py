import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.linear_model import Ridge

from kgfarm import KGFarmError


def test_every_recommended_cleaning_leaves_no_nulls(farm, houses):
    X = houses[0].copy()
    X.iloc[0, 1] = 1e4
    recommendations = farm.recommend_cleaning_operations(X)
    assert set(recommendations["operation"]) == {"fillna", "impute", "drop", "outliers"}
    assert recommendations["confidence"].is_monotonic_decreasing and recommendations["operation"][0] != "outliers"
    for _, row in recommendations.iterrows():
        cleaned = farm.clean(X, row)
        assert cleaned.notna().all(axis=None) and list(cleaned.columns) == list(X.columns)
        assert cleaned.index.equals(X.dropna().index if row["operation"] == "drop" else X.index)
    cleaned, step = farm.clean(X, recommendations, return_step=True)
    assert_frame_equal(step.transform(X.tail(9)), cleaned.tail(9))
    assert not farm.workspace.directory.exists()


def test_interpolation_is_recommended_only_for_ordered_rows(farm):
    X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=60), "level": np.sin(np.arange(60) / 9)})
    X.loc[[5, 30], "level"] = None
    assert "interpolate" in farm.recommend_cleaning_operations(X)["operation"].tolist()
    shuffled = X.sample(frac=1, random_state=0)
    assert "interpolate" not in farm.recommend_cleaning_operations(shuffled)["operation"].tolist()


def test_frame_without_nulls_is_unchanged(farm):
    X = pd.DataFrame({0: [1, 2], 1: ["a", "b"]}, index=["x", "y"])
    assert_frame_equal(farm.clean(X, farm.recommend_cleaning_operations(X)), X)


def test_transformations_apply_sequentially_or_as_one_plan(farm, houses):
    X, y = houses
    recommendations = farm.recommend_data_transformations(X, y)
    result, step = farm.apply_transformation(X, recommendations)
    assert np.isfinite(result.to_numpy()).all() and result.index.equals(X.index)
    assert Ridge().fit(result, y).score(result, y) > 0.8
    assert_frame_equal(step.transform(X.head(1)), result.head(1))
    sequential_result = X
    for row in recommendations.itertuples():
        assert len(farm.apply_transformation(X, row)[0]) == len(X)
        sequential_result = farm.apply_transformation(sequential_result, row)[0]
    assert_frame_equal(sequential_result, result)


def test_numeric_text_and_durations_are_converted_for_trees(farm):
    X = pd.DataFrame({"price": ["$1,200", "$30", "$45"], "duration": pd.to_timedelta([1, 2, 4], "h"), "n": [3, 1, 1]})
    result, _ = farm.apply_transformation(X, farm.recommend_data_transformations(X, estimator="forest"))
    assert result.dtypes.tolist() == [float, float, int]
    assert result["price"].rank().tolist() == [3, 1, 2]


def test_ranking_detects_interactions_and_discounts_duplicates(farm):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(800, 30))).add_prefix("x")
    X["duplicate"] = X["x0"] + rng.normal(0, 0.01, 800)
    y = 2 * X["x0"] + np.sign(X["x1"] * X["x2"]) + np.cos(2 * X["x3"]) + rng.normal(0, 0.1, 800)
    top_features = farm.recommend_top_k_features(X, y, 4)
    assert set(top_features["feature"].replace("duplicate", "x0")) == {"x0", "x1", "x2", "x3"}
    assert "<svg" in top_features._repr_html_()
    shuffled = farm.recommend_top_k_features(X, rng.permutation(y), 4)
    assert len(set(shuffled["feature"]) & set(top_features["feature"])) < 3


def test_engineer_features_prunes_columns_with_evidence(farm):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 12))).add_prefix("x").assign(duplicate=lambda X: 2 * X["x0"])
    y = (X["x0"] + 2 * np.sign(X["x1"] * X["x2"]) > 0).astype(int)
    result, preparer = farm.engineer_features(X, y)
    reasons = preparer.plan_.query("operation == 'set_aside'").explode("columns").set_index("columns")["evidence"]
    assert len({"x0", "duplicate"} & set(reasons.index)) == 1 and not {"x1", "x2"} & set(reasons.index)
    assert reasons.str.contains("information gain").sum() >= 3
    assert list(result.columns) == list(preparer.get_feature_names_out())


def test_invalid_arguments_raise_with_the_cause(farm, houses):
    X, y = houses
    with pytest.raises(KGFarmError, match="Did you mean 'fillna'"):
        farm.clean(X, "filna")
    with pytest.raises(KGFarmError, match="-1"):
        farm.recommend_top_k_features(X, y, -1)
    assert farm.recommend_top_k_features(X, y, 0).empty
    with pytest.raises(KGFarmError, match="Did you mean 'effort'"):
        farm.engineer_features(X, y, efort="instant")
    with pytest.raises(KGFarmError, match="DataFrame"):
        farm.recommend_cleaning_operations([1, 2])
