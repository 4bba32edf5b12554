"""Paths that continue after an aggregate, compared with pandas."""

import numpy as np
import pandas as pd
import pytest

from kgfarm import KGFarmError
from tests.support.key_datasets import create_farm


def make_tables():
    rng = np.random.default_rng(0)

    def make_times(count):
        return pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.choice(10**7, count, replace=False), "s")

    tables = {
        "address": {"address_id": range(1, 101), "city_id": rng.integers(1, 21, 100), "area": rng.random(100)},
        "customer": {"customer_id": range(1, 81), "address_id": rng.permutation(100)[:80] + 1, "age": rng.random(80)},
        "payment": {
            "payment_id": range(1, 601),
            "customer_id": rng.integers(1, 81, 600),
            "rate_id": rng.integers(1, 31, 600),
            "amount": rng.random(600),
            "payment_date": make_times(600),
        },
        "rate": {"rate_id": range(1, 31), "event_timestamp": make_times(30), "fee": rng.random(30)},
        "quote": {"quote_id": range(1, 201), "rate_id": rng.integers(1, 31, 200), "price": rng.random(200)},
    }
    return {name: pd.DataFrame(columns) for name, columns in tables.items()}


TABLES, CUTOFF = make_tables(), pd.Timestamp("2024-03-01")


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    return create_farm(tmp_path_factory.mktemp("paths"), {f"{name}.csv": table for name, table in TABLES.items()})


def assert_sums_equal(farm, key, path, column, rows):
    frame = pd.DataFrame({key: sorted(set(rows[key]))})
    option = {"table": path[-1], "via": path[:-1], "features": [column]}
    result = farm.enrich(frame, option, as_of=CUTOFF, aggregates=["count", "sum"])
    expected = rows.groupby(key)[column].agg(["count", "sum"])
    np.testing.assert_allclose(result[[f"{path[-1]}_count", f"{path[-1]}_{column}_sum"]].astype(float), expected)


def test_one_to_one_step_can_precede_a_step_to_many(farm):
    rows = TABLES["address"].merge(TABLES["customer"]).merge(TABLES["payment"])
    assert_sums_equal(
        farm, "city_id", ["address", "customer", "payment"], "amount", rows[rows["payment_date"] < CUTOFF]
    )


def test_unique_key_with_a_time_is_a_step_to_one(farm):
    direct = farm.search_enrichment_options(TABLES["rate"][["rate_id"]].assign(cutoff=CUTOFF))
    assert direct.loc[direct["table"] == "rate.csv", "kind"].iloc[0] == "point_in_time"
    rows = TABLES["payment"].merge(TABLES["rate"])
    rows = rows[(rows["payment_date"] < CUTOFF) & (rows["event_timestamp"] < CUTOFF)]
    assert_sums_equal(farm, "customer_id", ["payment", "rate"], "fee", rows)


def test_step_to_many_after_a_step_from_many_is_refused(farm):
    via = {"via": ["payment", "rate"], "via_on": [["customer_id"], ["rate_id"]], "via_to": [["rate_id"], ["rate_id"]]}
    option = {"table": "quote", "left_on": "customer_id", "right_on": "rate_id", **via}
    with pytest.raises(KGFarmError, match="many-to-many"):
        farm.enrich(TABLES["customer"][["customer_id"]], option, as_of=CUTOFF)
