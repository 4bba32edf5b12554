"""The search finds signals that are planted along each kind of path, and never the target itself."""

import numpy as np
import pandas as pd
import pytest

from kgfarm import AggregatePrimitive, KGFarmError, register_primitive
from kgfarm.features import primitives
from tests.support.key_datasets import create_farm

START = pd.Timestamp("2022-01-01")
CUTOFFS = pd.date_range("2022-07-01", periods=8, freq="30D")
CUSTOMER_IDS = [f"c{index:03}" for index in range(120)]
TEAMS = [f"{first}{second}ville" for first in "ABCDEF" for second in "aeiou"]


def draw_times(rng, count):
    return (START + pd.to_timedelta(rng.integers(0, 500 * 24, count), "h")).sort_values()


def make_tables():
    rng = np.random.default_rng(0)
    risk, strengths = rng.normal(size=120).round(3), dict(zip(TEAMS, rng.uniform(0.3, 3, 30), strict=True))
    home, away = np.array([rng.choice(TEAMS, 2, replace=False) for _ in range(1500)]).T
    tables = {
        "shop/customers.csv": {
            "customer_id": CUSTOMER_IDS,
            "region_id": rng.choice([f"r{index}" for index in range(12)], 120),
            "risk": risk,
            "status": np.where(risk > 0.3, "lost", "active"),
            "age": rng.integers(20, 70, 120),
        },
        "shop/regions.csv": {"region_id": [f"r{index}" for index in range(12)], "tax": rng.random(12).round(3)},
        "shop/orders.csv": {
            "order_id": np.arange(2500) + 7000,
            "customer_id": rng.choice(CUSTOMER_IDS, 2500),
            "ordered_at": draw_times(rng, 2500),
            "channel": rng.choice(["web", "phone", "store"], 2500),
            "fee": rng.exponential(5, 2500).round(2),
        },
        "shop/order_lines.csv": {
            "order_id": rng.integers(7000, 9500, 5000),
            "quantity": rng.integers(1, 20, 5000),
            "unit_price": rng.exponential(10, 5000).round(2),
        },
        "shop/visits.csv": {
            "customer_id": rng.choice(CUSTOMER_IDS, 60),
            "date": [f"{1 + index % 12:02}/{1 + index // 12:02}/2022" for index in range(60)],
            "minutes": rng.random(60),
        },
        "league/results.csv": {
            "date": draw_times(rng, 1500).normalize(),
            "home_team": home,
            "away_team": away,
            "home_score": rng.poisson([strengths[team] for team in home]),
            "away_score": rng.poisson([strengths[team] for team in away]),
        },
    }
    return {name: pd.DataFrame(columns) for name, columns in tables.items()}


TABLES = make_tables()
CUSTOMERS, ORDERS = TABLES["shop/customers.csv"], TABLES["shop/orders.csv"]


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    return create_farm(tmp_path_factory.mktemp("search"), TABLES)


def make_labels(events, compute_signal, days=120):
    """Return labels whose target is a noisy function of each customer's `events` in the `days` before the cutoff."""
    frames = []
    for cutoff in CUTOFFS:
        recent = events[events["ordered_at"].between(cutoff - pd.Timedelta(days=days), cutoff, inclusive="left")]
        signal = compute_signal(recent.groupby("customer_id")).reindex(CUSTOMER_IDS, fill_value=0)
        frames.append(pd.DataFrame({"customer_id": CUSTOMER_IDS, "cutoff": cutoff, "signal": signal.to_numpy()}))
    labels = pd.concat(frames, ignore_index=True)
    signal = labels.pop("signal")
    return labels.assign(label=signal + np.random.default_rng(1).normal(0, 0.15 * signal.std(), len(signal))), signal


def synthesize(farm, labels, **arguments):
    return farm.synthesize_features(labels, "label", "cutoff" if "cutoff" in labels else None, **arguments)


def get_reasons(feature_set):
    exclusions = feature_set.get_exclusions()
    return {(table, None if pd.isna(column) else column): reason for table, column, reason in exclusions.to_numpy()}


LINES = ORDERS.merge(TABLES["shop/order_lines.csv"]).eval("amount = quantity * unit_price")


@pytest.mark.parametrize(
    ("events", "compute_signal", "expected_name"),
    [
        (ORDERS, lambda groups: groups["fee"].sum(), "orders_fee_sum_120d"),
        (ORDERS.query("channel == 'phone'"), lambda groups: groups.size(), "orders_channel_is_phone_sum_120d"),
        (LINES, lambda groups: groups["amount"].sum(), "quantity_times_unit_price_sum_120d"),
    ],
    ids=["window", "category", "product through two keys"],
)
def test_planted_history_is_the_most_important_feature(farm, events, compute_signal, expected_name):
    labels, signal = make_labels(events, compute_signal)
    feature_set = synthesize(farm, labels)
    best = feature_set.get_definitions().iloc[0]
    assert best["feature"].endswith(expected_name) and best["availability"] == "verified"
    np.testing.assert_allclose(feature_set.transform(labels)[best["feature"]], signal)
    assert feature_set.get_definitions()["importance"].sum() == pytest.approx(1)


def test_window_of_a_year_earlier_is_exact(farm):
    labels, signal = make_labels(ORDERS, lambda groups: groups["fee"].sum(), days=30)
    labels["cutoff"] += pd.Timedelta(days=334)
    features = synthesize(farm, labels).transform(labels)["orders_fee_sum_30d_a_year_ago"]
    np.testing.assert_allclose(features, signal, rtol=1e-12)


def test_attribute_of_the_current_parent_is_found_and_unverified(farm):
    tax = CUSTOMERS.merge(TABLES["shop/regions.csv"]).set_index("customer_id")["tax"]
    labels, _ = make_labels(ORDERS, lambda _: tax)
    definitions = synthesize(farm, labels).get_definitions()
    assert definitions.set_index("feature")["availability"]["customers_region_regions_tax"] == "unverified"


def test_two_roles_of_an_entity_without_a_table_are_one_history(farm):
    results = TABLES["league/results.csv"].query("date > '2022-05-01'")
    cutoffs = results["date"].dt.to_period("M").dt.start_time
    labels = results[["home_team", "away_team"]].assign(cutoff=cutoffs, label=results.eval("home_score > away_score"))
    feature_set = synthesize(farm, labels)
    assert feature_set.get_definitions()["feature"][0].endswith(("difference", "contrast"))
    best = feature_set.transform(labels).iloc[:, 0]
    swapped = feature_set.transform(labels.rename(columns={"home_team": "away_team", "away_team": "home_team"}))
    assert abs(best.corr(labels["label"])) > 0.35
    np.testing.assert_allclose(swapped.iloc[:, 0], -best)


def test_same_seed_gives_the_same_features_in_any_row_order(farm):
    labels, _ = make_labels(ORDERS, lambda groups: groups["fee"].max())
    first, second = (synthesize(farm, rows, max_features=9).get_definitions() for rows in (labels, labels[::-1]))
    assert len(first) == 9
    pd.testing.assert_frame_equal(first, second, atol=1e-4)


def test_unresolved_table_is_excluded_with_its_reason(farm):
    feature_set = synthesize(farm, make_labels(ORDERS, lambda groups: groups.size())[0])
    assert "day" in get_reasons(feature_set)["shop/visits.csv", None]
    assert not feature_set.get_definitions()["feature"].str.contains("visits").any()


@pytest.mark.parametrize("has_time", [False, True])
def test_columns_that_determine_the_target_are_excluded(farm, has_time):
    labels = CUSTOMERS[["customer_id"]].assign(label=CUSTOMERS["status"] == "lost")
    feature_set = synthesize(farm, labels.merge(pd.DataFrame({"cutoff": CUTOFFS}), how="cross") if has_time else labels)
    assert {("shop/customers.csv", "status"), ("shop/customers.csv", "risk")} <= get_reasons(feature_set).keys()
    assert not feature_set.get_definitions()["feature"].str.contains("status|risk").any()


def test_past_labels_need_a_declared_delay(tmp_path):
    labels, _ = make_labels(ORDERS, lambda groups: groups.size(), days=400)
    farm = create_farm(tmp_path, {"orders.csv": ORDERS, "labels.csv": labels})
    assert "set_availability_delay" in get_reasons(synthesize(farm, labels))["labels.csv", "label"]
    farm.set_availability_delay("labels", "20d", "label")
    assert synthesize(farm, labels).get_definitions()["feature"].str.startswith("labels_label").any()


@pytest.mark.parametrize("column", [None, "fee"])
def test_feature_set_raises_after_a_delay_is_declared(tmp_path, column):
    labels, _ = make_labels(ORDERS, lambda groups: groups["fee"].sum())
    farm = create_farm(tmp_path, {"orders.csv": ORDERS})
    feature_set = synthesize(farm, labels, max_features=3)
    feature_set.transform(labels)
    farm.set_availability_delay("orders", "2d", column)
    with pytest.raises(KGFarmError, match="corrected.*orders_fee_sum_120d"):
        feature_set.transform(labels)
    assert len(synthesize(farm, labels, max_features=3).transform(labels)) == len(labels)


def test_keys_override_the_matching_and_the_only_time_is_the_cutoff(farm):
    labels, signal = make_labels(ORDERS, lambda groups: groups["fee"].sum())
    labels = labels.rename(columns={"customer_id": "who"})
    feature_set = farm.synthesize_features(labels, "label", keys={"who": "customer"}, time_budget=600)
    np.testing.assert_allclose(feature_set.transform(labels).iloc[:, 0], signal)


def test_exhausted_time_budget_returns_the_first_features(farm):
    labels, _ = make_labels(ORDERS, lambda groups: groups["fee"].sum())
    tables = synthesize(farm, labels, time_budget=0).get_definitions()["tables"]
    assert len({*names for names in tables}) == 1


def test_registered_primitive_is_tried(farm, monkeypatch):
    monkeypatch.setattr(primitives, "_PRIMITIVES", dict(primitives._PRIMITIVES))
    register_primitive(AggregatePrimitive("fee_band", "SUM(CASE WHEN $value BETWEEN 3 AND 5 THEN 1 ELSE 0 END)"))
    labels, _ = make_labels(ORDERS[ORDERS["fee"].between(3, 5)], lambda groups: groups.size())
    assert synthesize(farm, labels).get_definitions()["feature"][0] == "orders_fee_fee_band_120d"
    for sql in ("SUM($other)", "$value", "SUM($value) OVER ()", "(SELECT MAX($value))", "SUM(("):
        with pytest.raises(KGFarmError, match="sql of 'invalid'"):
            register_primitive(AggregatePrimitive("invalid", sql))


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (lambda labels: labels.assign(customer_id=range(len(labels))), {}, "No entity.*'customer_id'.*keys="),
        (lambda labels: labels.assign(label=1), {}, "two values of 'label'"),
        (lambda labels: labels.assign(cutoff=pd.NaT), {}, "at least 10 rows"),
        (lambda labels: labels, {"keys": {"customer_id": "region"}}, "No value of the labels' 'customer_id'"),
        (lambda labels: labels, {"keys": ["label"]}, "must not include the target"),
        (lambda labels: labels, {"keys": ["client"]}, "'client'"),
        (lambda labels: labels.assign(cutoff=labels["cutoff"].dt.tz_localize("UTC")).rename(columns=str), {}, None),
    ],
)
def test_unsuitable_labels_raise_or_exclude(farm, change, arguments, message):
    labels = change(make_labels(ORDERS, lambda groups: groups.size())[0])
    if message is None:
        assert "time zone" in get_reasons(synthesize(farm, labels))["shop/orders.csv", None]
        return
    with pytest.raises(KGFarmError, match=message):
        synthesize(farm, labels, **arguments)
