"""Compares joins of random histories with a row-by-row reference implementation that shares no code with them."""

import numpy as np
import pandas as pd
import pytest

from tests.support.key_datasets import create_farm

SEEDS = range(8)


def make_timestamps(rng, row_count):
    times = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 25, row_count), "D"))
    return times.mask(rng.random(row_count) < 0.05)


def make_history(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "shop_id": pd.Series(rng.integers(1, 6, 120)).mask(rng.random(120) < 0.05),
            "event_time": make_timestamps(rng, 120),
            "amount": pd.Series(rng.normal(size=120)).mask(rng.random(120) < 0.1),
        }
    )
    return table.assign(recorded_at=make_timestamps(rng, 120)) if seed % 2 else table


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    tables = {f"{seed}/history.parquet": make_history(seed) for seed in SEEDS}
    return create_farm(tmp_path_factory.mktemp("reference"), tables)


def select_available_rows(rows, shop_id, cutoff, freshness):
    """Return the `rows` of `shop_id` that are available at `cutoff`, from oldest to latest."""
    available_rows = [
        row
        for row in rows
        if row["shop_id"] == shop_id and row["event_time"] <= cutoff and row.get("recorded_at", cutoff) <= cutoff
        if freshness is None or cutoff - row["event_time"] <= pd.Timedelta(days=freshness)
    ]
    return sorted(available_rows, key=lambda row: (row["event_time"], row.get("recorded_at", 0)))


def compute_expected_aggregates(amounts):
    """Return the count, mean, sum, minimum, maximum and last value of `amounts`."""
    non_null = [amount for amount in amounts if not np.isnan(amount)]
    statistics = (
        [np.mean(non_null), sum(non_null), min(non_null), max(non_null)] if non_null else [np.nan, 0, np.nan, np.nan]
    )
    return [len(amounts), *statistics, amounts[-1] if amounts else np.nan]


@pytest.mark.parametrize("freshness", [None, 0, 4])
@pytest.mark.parametrize("seed", SEEDS)
def test_joins_match_the_reference_implementation(farm, seed, freshness):
    rng, rows = np.random.default_rng(100 + seed), make_history(seed).to_dict("records")
    frame = pd.DataFrame({"shop_id": rng.choice([1, 2, 3, 4, 5, 6, np.nan], 60), "cutoff": make_timestamps(rng, 60)})
    option = {"table": f"{seed}/history", "left_on": ["shop_id"], "right_on": ["shop_id"]}
    latest_values = farm.enrich(frame, option | {"kind": "point_in_time"}, freshness)
    aggregates = farm.enrich(frame, option | {"kind": "aggregate"}, freshness)
    for index, shop_id, cutoff in frame.itertuples():
        available_rows = select_available_rows(rows, shop_id, cutoff, freshness)
        np.testing.assert_equal(
            latest_values["amount"][index], available_rows[-1]["amount"] if available_rows else np.nan
        )
        earlier_amounts = [row["amount"] for row in available_rows if row["event_time"] < cutoff]
        expected = [np.nan] * 6 if pd.isna(shop_id) or pd.isna(cutoff) else compute_expected_aggregates(earlier_amounts)
        np.testing.assert_allclose(aggregates.iloc[index, 2:].astype(float), expected)
