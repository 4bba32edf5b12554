"""Edge cases in input frames."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from kgfarm import KGFarmError, Preparer
from kgfarm.prepare import steps


@pytest.mark.parametrize("encoder", [Preparer(), steps.OneHotEncoder(), steps.OrdinalEncoder()])
def test_unseen_and_missing_labels_differ_from_fitted_labels(encoder):
    encoder.fit(pd.DataFrame({"city": ["Oslo", "Rome"] * 5}))
    result = encoder.transform(pd.DataFrame({"city": ["Oslo", "Rome", "Lima", None]}))
    assert list(result.columns) == list(encoder.get_feature_names_out())
    assert result.notna().all(axis=None)
    rows = list(result.itertuples(index=False))
    assert not set(rows[:2]) & set(rows[2:])


def test_empty_and_constant_columns_are_removed_with_reason(farm):
    X, y = pd.DataFrame({"x": np.sin(np.arange(30)), "empty": None, "constant": 4}), np.arange(30) % 2
    preparer = Preparer().fit(X, y)
    assert list(preparer.get_feature_names_out()) == list(preparer.transform(X).columns) == ["x"]
    reasons = preparer.plan_.explode("columns").set_index("columns")["evidence"]
    assert "empty" in reasons["empty"] and "constant" in reasons["constant"]
    assert farm.recommend_top_k_features(X, y).set_index("feature")["score"][["empty", "constant"]].tolist() == [0, 0]


@pytest.mark.parametrize("fit_values", [[1.0, 2.0, 4.0], [None] * 3])
def test_text_in_numeric_column_is_missing_with_one_warning(fit_values):
    preparer = Preparer().fit(pd.DataFrame({"x": fit_values, "other": [1.5, 2.5, 0.5]}))
    with pytest.warns(UserWarning, match="'x'") as warning_records:
        result = preparer.transform(pd.DataFrame({"x": ["invalid", "2"], "other": 1.0}))
    assert len(warning_records) == 1
    assert_frame_equal(result, preparer.transform(pd.DataFrame({"x": [None, 2], "other": 1.0})))


@pytest.mark.parametrize("family", ["linear", "forest"])
def test_extreme_value_gives_bounded_output(family):
    preparer = Preparer(family).fit(pd.DataFrame({"year": [2010, 2011, 2012, 2013, 2014] * 4}))
    assert preparer.transform(pd.DataFrame({"year": [9999]})).abs().max(axis=None) < 12


def test_nullable_integers_are_filled_with_fractional_mean():
    X = pd.DataFrame({"n": pd.array([1, 2, None], "Int64")})
    assert steps.FillNa(strategy="mean").fit_transform(X)["n"].tolist() == [1, 2, 1.5]


def test_infinities_are_filled_like_nulls(farm):
    X = pd.DataFrame({"x": [1, np.inf, -np.inf, np.nan, 3]})
    assert farm.clean(X, "fillna")["x"].tolist() == [1, 2, 2, 2, 3]


def test_mixed_type_column_is_text_in_any_batch():
    encoder = steps.OneHotEncoder().fit(pd.DataFrame({"code": [1001, "C1002", 1003.0, None]}))
    result = encoder.transform(pd.DataFrame({"code": [1003.0]}))
    assert result.iloc[0].to_dict() == {"code=1001": 0, "code=1003": 1, "code=C1002": 0, "code is missing": 0}


def test_day_and_month_order_is_fixed_at_fit_time():
    X = pd.DataFrame({"day": ["03/04/2024", "25/04/2024", "09/06/2024"]})
    preparer = Preparer().fit(X)
    assert_frame_equal(preparer.transform(X.head(1)), preparer.transform(X).head(1))


def test_duplicate_column_labels_raise_in_every_method(farm):
    X = pd.DataFrame([[1, 2], [3, 4]], columns=["x", "x"])
    for method in (Preparer().fit, farm.recommend_cleaning_operations, farm.recommend_data_transformations):
        with pytest.raises(KGFarmError, match="'x'"):
            method(X)


def test_rows_and_targets_align_by_position():
    X = pd.DataFrame({"city": ["Oslo", "Rome", "Rome"]}, index=[2, 0, 1])
    assert steps.OneHotEncoder().fit_transform(X)["city=Oslo"].to_dict() == {2: 1, 0: 0, 1: 0}
    means = steps.TargetEncoder().fit(X, pd.Series([9.5, 1.0, 1.5])).transform(X).iloc[:, 0]
    assert means[2] > 0 > means[0]


def test_labels_resembling_null_markers_are_unchanged(farm):
    X = pd.DataFrame({"name": ["Canada", "Ghana", "Nancy", "none"]})
    assert farm.recommend_cleaning_operations(X)["operation"].tolist() == ["none"]
    assert_frame_equal(farm.clean(X, "fillna"), X)


@pytest.mark.parametrize("target_kind", ["continuous", "class", "label", "rank"])
def test_target_copy_ranks_first_and_is_flagged_as_leak(target_kind, farm, houses):
    X, y = houses
    integer_targets = {"class": (y > 100).astype(int), "rank": y.rank().astype(int)}
    y = {"continuous": y, "label": pd.qcut(y, 3, list("abc")), **integer_targets}[target_kind]
    X = X.assign(copy=y)
    ranking = farm.recommend_top_k_features(X, y)
    assert ranking["feature"][0] == "copy"
    assert ranking["feature"][ranking["leak"]].tolist() == ["copy"]
    with pytest.warns(UserWarning, match="'copy': Likely leak"):
        assert list(Preparer(effort="instant").fit(X, y).leaks_) == ["copy"]


@pytest.mark.parametrize("fit_labels", [("true", "false"), ("Yes", "No"), ("Y", "N"), (True, False)])
@pytest.mark.parametrize("batch_labels", [(True, False), ("true", "false"), ("TRUE", "FALSE"), (1, 0)])
def test_boolean_labels_match_in_any_format(fit_labels, batch_labels):
    X = pd.DataFrame({"paid": [*fit_labels, None] * 2})
    encoder = steps.OneHotEncoder().fit(X)
    assert f"paid={fit_labels[0]}" in encoder.get_feature_names_out()
    for row_count in (2, 3):
        batch = pd.DataFrame({"paid": [*batch_labels, None][:row_count]})
        assert_frame_equal(encoder.transform(batch), encoder.transform(X[:row_count]))


def test_other_labels_in_boolean_column_are_unseen():
    encoder = steps.OrdinalEncoder().fit(pd.DataFrame({"paid": ["Y", "N"]}))
    assert encoder.transform(pd.DataFrame({"paid": ["y", "F", "maybe"]}))["paid"].tolist() == [1, -1, -1]


def test_zero_padded_codes_and_na_label_remain_text(farm):
    X = pd.DataFrame({"zip": ["00501", "02134", "501"], "country": ["NA", "US", "US"], "n": ["1", "NA", "3"]})
    assert_frame_equal(farm.clean(X, "fillna"), X.assign(n=[1.0, 2.0, 3.0]))
