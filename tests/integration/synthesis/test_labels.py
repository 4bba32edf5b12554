from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from kgfarm import KGFarmError
from tests.support.key_datasets import create_farm
from tests.support.temporal_schemas import DAY, HOUR, READING_DELAY, START, TIP_DELAY, Shop

SEEDS = (0, 1, 2)
CUTOFFS = [START + 3 * DAY, START + 200 * DAY, START + 411 * DAY + 6 * HOUR]
HORIZON = 45 * DAY


def make_library_tables():
    """Member 1 signs up at the start and never borrows, and member 2 signs up in June."""
    rng, count = np.random.default_rng(0), 366
    signups = [date(2023, 12, 1), date(2024, 6, 1), *(date(2023, 1, 1) + index * DAY for index in range(28))]
    dates = [date(2024, 1, 1) + index * DAY for index in range(count)]
    loans = {
        "loan_id": 9000 + np.arange(count),
        "member_id": rng.integers(3, 31, count),
        "loan_date": [date(1900, 1, 1), *dates[1:-1], date(9999, 12, 31)],
        "fee": pd.Series(np.arange(count) % 10.0).mask(np.arange(count) % 7 == 0),
        "branch": rng.choice(["north", "south", "o'hare", None], count),
        "renewed": rng.random(count) < 0.5,
    }
    teams = np.array([f"team {letter}{letter}" for letter in "abcdefghijkl"])
    games = {
        "played_at": pd.date_range("2024-01-01 18:00", periods=200, freq="D", tz="UTC"),
        "home_team": teams[np.arange(200) % 12],
        "away_team": teams[(np.arange(200) + 5) % 12],
    }
    return {
        "library/members.csv": {"id": range(1, 31), "signup_date": signups, "age": rng.integers(18, 80, 30)},
        "library/loans.csv": loans,
        "league/teams.csv": {"team": teams, "budget": rng.random(12)},
        "league/games.parquet": games,
        "log/clicks.csv": {"visitor": [f"v{index // 20}" for index in range(200)], "clicked_at": games["played_at"]},
    }


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    files = {**Shop(seed).to_files(f"shop{seed}") for seed in SEEDS} | make_library_tables()
    farm = create_farm(tmp_path_factory.mktemp("labels"), files)
    farm.set_availability_delay("shop0/readings", READING_DELAY)
    farm.set_availability_delay("shop0/orders", TIP_DELAY, "tip")
    return farm


def label_with_loop(shop, events, column, aggregate):
    """Every customer of a `Shop` is known at each of `CUTOFFS`, or at none but the first, by some row."""
    functions = {"count": len, "any": bool, "sum": sum, "mean": np.mean, "min": min, "max": max}
    timed_rows = [*shop.tables[name] for name in ("orders", "revenue", "ratings", "readings")]
    labels = []
    for cutoff in CUTOFFS:
        known = {row["customer_id"] for row in timed_rows if row["_available"] <= cutoff and row["_event"] < cutoff}
        for customer_id in sorted(known):
            rows = [
                row
                for row in events
                if row["customer_id"] == customer_id and cutoff <= row["_event"] < cutoff + HORIZON
            ]
            values = [row[column] for row in rows if row[column] is not None] if column else rows
            if values or aggregate in ("count", "any", "sum"):
                labels.append((customer_id, cutoff, functions[aggregate](values)))
    return pd.DataFrame(labels, columns=["customer_id", "cutoff", "label"])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("table", "aggregate", "column"),
    [
        ("orders", "count", None),
        ("orders", "sum", "repaid_amount"),
        ("orders", "mean", "tip"),
        ("readings", "any", None),
        ("readings", "min", "level"),
        ("order_lines", "max", "weight"),
    ],
)
def test_labels_equal_a_loop(farm, seed, table, aggregate, column):
    shop = Shop(seed)
    orders = {order["order_id"]: order for order in shop.tables["orders"]}
    events = [orders.get(row.get("order_id"), {}) | row for row in shop.tables[table]]
    labels = farm.create_labels("customers", f"shop{seed}/{table}", aggregate, HORIZON, column, cutoffs=CUTOFFS)
    expected = label_with_loop(shop, events, column, aggregate)
    if seed:  # Their readings have no delay, which the loop assumes.
        labels, expected = (frame[frame["cutoff"] > CUTOFFS[0]].reset_index(drop=True) for frame in (labels, expected))
    pd.testing.assert_frame_equal(labels, expected)


def test_default_cutoffs_ignore_outliers_and_entities_that_start_later(farm):
    labels = farm.create_labels("member", "loans", "count", "30d")
    assert list(labels) == ["member_id", "cutoff", "label"]
    assert list(labels["cutoff"].unique()) == list(pd.date_range("2024-03-05", "2024-11-30", freq="30D"))
    first_cutoffs = labels.groupby("member_id")["cutoff"].min()
    assert (first_cutoffs[1], first_cutoffs[2]) == (pd.Timestamp("2024-03-05"), pd.Timestamp("2024-06-03"))
    assert (labels.groupby("cutoff")["label"].sum() == 30).all()
    active = farm.create_labels("member", "loans", "any", 30, active_within="2d")
    assert active["label"].dtype == bool and active.groupby("cutoff").size().between(1, 2).all()


def test_forms_of_cutoffs(farm):
    def get_cutoffs(cutoffs):
        return [
            f"{time:%m-%d}"
            for time in farm.create_labels("member", "loans", "any", 10, cutoffs=cutoffs)["cutoff"].unique()
        ]

    assert get_cutoffs(2) == ["12-10", "12-20"]
    assert get_cutoffs("20w") == get_cutoffs(timedelta(days=140)) == ["03-15", "08-02", "12-20"]
    assert get_cutoffs(date(2024, 5, 1)) == get_cutoffs(["2024-05-01", "2024-05-01"]) == ["05-01"]
    with pytest.warns(UserWarning, match="1 of cutoffs, from 2024-12-22"):
        assert get_cutoffs(["2024-12-22", "2024-12-21"]) == ["12-21"]
    with pytest.warns(UserWarning, match="long enough for only 36"):
        get_cutoffs(50)


def test_horizon_is_rounded_to_the_months_of_a_monthly_table(farm):
    labels = farm.create_labels("customer", "shop0/revenue", "count", "30d")
    assert (labels["label"] == 1).all() and labels["cutoff"].dt.is_month_start.all()
    assert labels["cutoff"].max() == pd.Timestamp("2023-12-01")
    assert (farm.create_labels("customer", "shop2/revenue", "count", 365, cutoffs="2022-02-10")["label"] == 4).all()


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ({"branch": ["north", "o'hare"], "renewed": True}, "branch in ['north', \"o'hare\"] and renewed"),
        ({"fee": None}, "fee.isna()"),
        ("fee > 5 and branch == 'south'", "fee > 5 and branch == 'south'"),
        ("not (fee <= 5 or renewed)", "fee > 5 and not renewed"),
        ("fee * 2 + 1 between 3 and 9 and branch not like 'n%'", "1 <= fee <= 4 and branch in ['south', \"o'hare\"]"),
        (
            "fee not in (1, 2) and loan_date >= '2024-05-01' and branch is not null",
            "fee.notna() and fee not in [1, 2] and loan_date >= '2024-05-01' and branch.notna()",
        ),
    ],
)
def test_where_selects_events(farm, where, query):
    labels = farm.create_labels("member", "loans", "count", 200, where=where, cutoffs="2024-03-01")
    expected = farm.load_table("loans").iloc[60:260].query(query)["member_id"].value_counts()
    assert labels[labels["label"] > 0].set_index("member_id")["label"].to_dict() == expected.to_dict()


def test_roles_entities_without_a_table_and_time_zones(farm):
    labels = farm.create_labels("away_team", "games", "count", 12, cutoffs="2024-02-01")
    assert list(labels) == ["away_team", "cutoff", "label"] and labels["label"].tolist() == [1] * 12
    assert labels["cutoff"][0] == pd.Timestamp("2024-02-01", tz="UTC")
    labels = farm.create_labels("visitors", "clicks", "count", 30, cutoffs="2024-01-31")
    assert labels[["visitor", "label"]].to_numpy().tolist() == [["v0", 0], ["v1", 10]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"entity": "spaceship"}, "no entity 'spaceship'"),
        ({"entity": "team"}, "No path of foreign keys"),
        ({"entity": "team", "table": "games"}, "2 roles.*'away_team', 'home_team'"),
        ({"entity": "team", "table": "teams"}, "require an event time"),
        ({"entity": "customer", "table": "shop0/revenue", "horizon": 7}, "at least one month"),
        ({"aggregate": "median"}, "no aggregate 'median'"),
        ({"aggregate": "sum"}, "column must be a numeric column.*got None"),
        ({"column": "fees"}, "Did you mean 'fee'"),
        ({"horizon": 0}, "positive duration"),
        ({"horizon": 400}, "No cutoff has a complete window"),
        ({"cutoffs": "2024-12-25"}, "No cutoff has a complete window"),
        ({"cutoffs": "1899-01-01"}, "No 'member' existed"),
        ({"cutoffs": "soon"}, "cutoffs must be times"),
        ({"cutoffs": 0}, "positive count"),
        ({"cutoffs": ["2024-03-01", None]}, "no null"),
        ({"cutoffs": pd.Timestamp("2024-03-01", tz="UTC")}, "have a time zone"),
        ({"where": "fee > (SELECT 1)"}, "cannot contain .*SELECT 1"),
        ({"where": "fee IN (SELECT * FROM RANGE(3))"}, "cannot contain"),
        ({"where": "fee > 1; SELECT 1"}, "where (cannot|must)"),
        ({"where": "fee >"}, "must be a condition"),
        ({"where": "age > 30"}, "no column.*'age'"),
        ({"where": {"fee": "high"}}, "float column 'fee' with 'high'|int column 'fee' with 'high'"),
        ({"where": 5}, "must be a mapping"),
    ],
)
def test_invalid_arguments_raise(farm, arguments, message):
    with pytest.raises(KGFarmError, match=message):
        farm.create_labels(**{"entity": "member", "table": "loans", "aggregate": "count", "horizon": 30} | arguments)


def test_where_that_matches_nothing_warns(farm):
    with pytest.warns(UserWarning, match="Every label is zero"):
        farm.create_labels("member", "loans", "any", 30, where={"branch": "North"})
