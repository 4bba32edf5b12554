"""Properties of joins over generated schemas whose times KGFarm infers by itself."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from tests.support.feature_strategies import STRATEGIES, force_strategy
from tests.support.key_datasets import create_farm
from tests.support.temporal_schemas import DAY, HOUR, READING_DELAY, START, TIP_DELAY, Shop

SEEDS = range(6)
WINDOWS = {"": None, "_45d": timedelta(days=45)}
JOINS = {
    "customers": {"kind": "lookup"},
    "orders": {"kind": "aggregate"},
    "latest order": {"table": "orders", "kind": "point_in_time"},
    "order_lines": {"right_on": "order_id", "via": "orders", "via_on": "customer_id", "via_to": "order_id"},
    "revenue": {"kind": "aggregate"},
    "latest revenue": {"table": "revenue", "kind": "point_in_time"},
    "ratings": {"kind": "point_in_time"},
    "readings": {"kind": "aggregate"},
    "latest reading": {"table": "readings", "kind": "point_in_time"},
}


def get_last_cutoff(seed):
    return START + (300 + 37 * seed) * DAY + 6 * HOUR


@pytest.fixture(scope="module")
def shops():
    return [Shop(seed) for seed in SEEDS]


@pytest.fixture(scope="module")
def farm(tmp_path_factory, shops):
    files = {}
    for shop in shops:
        files |= shop.to_files(f"original{shop.seed}")
        files |= shop.change_future(get_last_cutoff(shop.seed)).to_files(f"changed{shop.seed}")
    farm = create_farm(tmp_path_factory.mktemp("shops"), files)
    for directory in {name.partition("/")[0] for name in files}:
        farm.set_availability_delay(f"{directory}/readings", READING_DELAY)
        farm.set_availability_delay(f"{directory}/orders", TIP_DELAY, "tip")
    return farm


def join_all(farm, directory, labels):
    results = {}
    for name, fields in JOINS.items():
        option = {"table": name, "left_on": "customer_id", "right_on": "customer_id"} | fields
        option |= {field: f"{directory}/{option[field]}" for field in ("table", "via") if field in option}
        if "via" in option:
            option["via_kind"] = option["kind"] = "aggregate"
        results[name] = farm.enrich(labels, option, windows=["all", 45] if option["kind"] == "aggregate" else None)
    return results


@pytest.mark.parametrize("seed", SEEDS)
def test_changing_the_future_changes_no_feature(farm, shops, seed):
    last_cutoff = get_last_cutoff(seed)
    labels = shops[seed].make_labels(80, last_cutoff)
    # The later rows show that the changes reach every join.
    labels = pd.concat([labels, labels.assign(cutoff=last_cutoff + 320 * DAY)], keys=["before", "after"])
    original, changed = (join_all(farm, f"{version}{seed}", labels) for version in ("original", "changed"))
    for name in JOINS:
        pd.testing.assert_frame_equal(original[name].loc["before"], changed[name].loc["before"], check_dtype=False)
        assert not original[name].loc["after"].equals(changed[name].loc["after"]), name


def select_rows(rows, customer_id, cutoff):
    rows = [row for row in rows if row["customer_id"] == customer_id and row["_available"] <= cutoff]
    rows = [row for row in rows if cutoff < row.get("_expires", cutoff + DAY)]
    return sorted(rows, key=lambda row: (row["_event"], row.get("recorded_at", 0)))


def get_value(row, column, cutoff):
    if column == "tip" and row["_available"] + TIP_DELAY > cutoff:
        return None
    date = row.get({"repaid_amount": "repaid_date", "churned": "churn_date"}.get(column, column), None)
    if column in ("repaid_amount", "repaid_date", "churned", "churn_date") and (date is None or date + DAY > cutoff):
        return None
    return row[column]


def get_last_value(rows, column, cutoff):
    rows = [row for row in rows if column != "tip" or row["_available"] + TIP_DELAY <= cutoff]
    return get_value(rows[-1], column, cutoff) if rows else None


def aggregate_rows(title, rows, columns, cutoff):
    expected = {}
    for suffix, window in WINDOWS.items():
        selected = [
            row for row in rows if row["_event"] < cutoff and cutoff - row["_event"] <= (window or timedelta.max)
        ]
        expected[f"{title}_count{suffix}"] = len(selected)
        for column in columns:
            values = [value for row in selected if (value := get_value(row, column, cutoff)) is not None]
            statistics = {"sum": sum(values), "mean": sum(values) / len(values) if values else None}
            statistics |= {"min": min(values, default=None), "max": max(values, default=None)}
            statistics["last"] = get_last_value(selected, column, cutoff)
            expected |= {f"{title}_{column}_{name}{suffix}": value for name, value in statistics.items()}
    return expected


def compute_expected_features(tables, customer_id, cutoff):
    """Return, for each of `JOINS`, the features of one row. This loop shares no code with the engine."""
    orders, revenue, ratings, readings = (
        select_rows(tables[name], customer_id, cutoff) for name in ("orders", "revenue", "ratings", "readings")
    )
    lines = [
        order | line for order in orders for line in tables["order_lines"] if line["order_id"] == order["order_id"]
    ]
    customers = [row for row in tables["customers"] if row["customer_id"] == customer_id]
    order_columns = ["amount", "tip", "repaid_amount"]
    return {
        "customers": {name: get_last_value(customers, name, cutoff) for name in ("segment", "churn_date", "churned")},
        "orders": aggregate_rows("orders", orders, order_columns, cutoff),
        "latest order": {name: get_last_value(orders, name, cutoff) for name in (*order_columns, "repaid_date")},
        "order_lines": aggregate_rows("order_lines", lines, ["weight"], cutoff),
        "revenue": aggregate_rows("revenue", revenue, ["revenue"], cutoff),
        "latest revenue": {"revenue": get_last_value(revenue, "revenue", cutoff)},
        "ratings": {"score": get_last_value(ratings, "score", cutoff)},
        "readings": aggregate_rows("readings", readings, ["level"], cutoff),
        "latest reading": {"level": get_last_value(readings, "level", cutoff)},
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_every_strategy_equals_a_loop(farm, shops, seed, monkeypatch):
    labels = shops[seed].make_labels(60, START + 650 * DAY + 6 * HOUR)
    for strategy in list(STRATEGIES)[seed % 2 :: 2]:
        with monkeypatch.context() as patch:
            force_strategy(patch, strategy)
            results = join_all(farm, f"original{seed}", labels)
        assert "order_count" in results["customers"].attrs["enrichment"]["excluded"]
        rows = {name: result.to_dict("records") for name, result in results.items()}
        for index, (customer_id, cutoff) in enumerate(labels.itertuples(index=False)):
            if pd.isna(customer_id) or pd.isna(cutoff):
                timed_values = [*list(rows[name][index].values())[2:] for name in JOINS if name != "customers"]
                assert pd.isna(np.array(timed_values, object)).all()
                continue
            for name, expected in compute_expected_features(shops[seed].tables, customer_id, cutoff).items():
                actual = {column: None if pd.isna(value := rows[name][index][column]) else value for column in expected}
                tolerant = {
                    column: pytest.approx(value) if type(value) is float else value
                    for column, value in expected.items()
                }
                assert actual == tolerant, (name, customer_id, cutoff)
