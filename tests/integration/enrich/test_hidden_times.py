"""Times and summaries that only indirect evidence reveals. Each case has its own directory of one workspace."""

import numpy as np
import pandas as pd
import pytest

from kgfarm import KGFarmError
from tests.support.key_datasets import create_farm

rng = np.random.default_rng(0)
CUTOFF = pd.Timestamp("2024-06-01 09:30")
TIMES = pd.date_range("2024-01-01 08:11:12", periods=60, freq="5D")
PAST_COUNT = (TIMES < CUTOFF).sum()
MONTHS = pd.date_range("2024-01-01", periods=12, freq="MS")
TEXT_PATTERNS = {
    "ctime": "%a %b %d %H:%M:%S %Y",
    "log": "%d/%b/%Y:%H:%M:%S",
    "exif": "%Y:%m:%d %H:%M:%S",
    "db2": "%Y-%m-%d-%H.%M.%S",
    "oracle": "%d-%b-%y %I.%M.%S %p",
    "nanoseconds": "%d-%b-%Y %H.%M.%S.%f123",
    "underscores": "%Y_%m_%d",
}
MONTHLY_TIMES = {
    "day_first": {"date": MONTHS.strftime("%d/%m/%Y")},
    "month_first": {"date": MONTHS.strftime("%m/%d/%Y")},
    "short_year": {"stichtag": MONTHS.strftime("%d-%m-%y")},
    "spreadsheet": {"month": MONTHS.strftime("%b-%y")},
    "parts": {"yyyy": MONTHS.year, "mm": MONTHS.month},
}
UNREADABLE_TIMES = {
    "json": {"c2": [f"/Date({value})/" for value in TIMES.as_unit("ms").asi8]},
    "unix_days": {"date": np.arange(60) + 20100},
    "month_or_day": {"c2": TIMES.strftime("%b-%y")},
}


def add_days(times, low, high):
    return times + pd.to_timedelta(rng.integers(low, high, len(times)), "D")


def make_shop():
    times = TIMES.repeat(5)
    is_delivered = np.arange(300) % 4 > 0
    orders = pd.DataFrame(
        {
            "order_id": np.arange(300) + 7000,
            "customer_id": rng.integers(101, 181, 300),
            "ordered_at": times,
            "delivered_at": add_days(times, 5, 90).where(is_delivered),
            "courier_id": np.where(is_delivered, "cr1", None),
            "channel": rng.choice(["web", "shop"], 300),
            "total": rng.normal(90, 20, 300).round(2),
        }
    )
    lines = pd.DataFrame({"order_id": orders["order_id"].repeat(2), "quantity": rng.integers(1, 9, 600)})
    groups, web_groups = orders.groupby("customer_id"), orders.query("channel == 'web'").groupby("customer_id")
    customers = pd.DataFrame(
        {
            "age": pd.Series(rng.integers(18, 80, groups.ngroups), groups.size().index),
            "has_newsletter": pd.Series(rng.random(groups.ngroups) < 0.5, groups.size().index),
            "is_repeat_customer": groups.size() > 1,
            "days_since_last_order": (pd.Timestamp("2025") - groups["ordered_at"].max()).dt.days,
            "web_orders": web_groups.size(),
            "web_total": web_groups["total"].sum().round(2),
            "units": lines.merge(orders).groupby("customer_id")["quantity"].sum(),
        }
    )
    return {"orders.csv": orders, "lines.csv": lines, "customers.csv": customers.fillna(0).reset_index()}


def make_forum():
    posts = pd.DataFrame({"post_id": np.arange(60) + 9000, "user_id": np.arange(60) % 6, "posted_at": TIMES})
    indices = rng.integers(0, 60, 400)
    votes = {"post_id": indices + 9000, "voted_at": add_days(TIMES[indices], 1, 300)}
    view_count = np.bincount(indices, minlength=60) * 20 + rng.integers(0, 50, 60)
    return {"posts.csv": posts.assign(view_count=view_count, length=rng.integers(9, 999, 60)), "votes.csv": votes}


def make_league():
    players = np.arange(300) % 20
    contract_dates = add_days(pd.DatetimeIndex(["2015"] * 20), 0, 2000)[players]
    match_ids = np.arange(60) + 500
    lineups = {"match_id": match_ids.repeat(5), "player_id": players, "contract_date": contract_dates, "goals": 1.5}
    return {"matches.csv": {"match_id": match_ids, "kickoff": TIMES}, "lineups.csv": lineups}


def make_history(columns):
    return {"store_id": "s1", **columns, "amount": np.arange(len(next(iter(columns.values())))) + 1.5}


SHOP = make_shop()
HISTORIES = {name: {"c2": TIMES.strftime(pattern)} for name, pattern in TEXT_PATTERNS.items()}
HISTORIES |= MONTHLY_TIMES | UNREADABLE_TIMES
HISTORIES |= {
    "mostly_invalid": {"c2": np.where(np.arange(60) % 3, "pending", TIMES.astype(str))},
    "century": {"date": TIMES.strftime("%m/%d/%y %H:%M")},
    "half_year": {"date": MONTHS[:6].strftime("%d/%m/%Y")},
}
IS_SET = np.arange(60) % 3 > 0
TABLES = {
    **{f"{name}/history.csv": make_history(columns) for name, columns in HISTORIES.items()},
    **{f"shop/{name}": table for name, table in SHOP.items()},
    **{f"forum/{name}": table for name, table in make_forum().items()},
    **{f"league/{name}": table for name, table in make_league().items()},
    "sparse/history.csv": {"id": np.arange(60), **make_history({"kiedy": TIMES.where(IS_SET)})},
    "updates/payments.csv": {"id": np.arange(60), **make_history({"updated_at": TIMES})},
    "updates/scores.csv": {"customer_id": np.arange(60), "updated_at": TIMES, "score": rng.random(60)},
    "taxi/trips.csv": make_history({"pickup_time": TIMES, "dropoff_time": add_days(TIMES, 1, 3)}),
    **{
        f"{name}/members.csv": {"member_id": np.arange(60), "c3": IS_SET.astype(int), column: values}
        for name, column, values in [
            ("never", "churn_date", np.where(IS_SET, (TIMES + pd.Timedelta("400D")).astype(str), "never")),
            ("default", "year_of_default", np.where(IS_SET, 2025 + np.arange(60) % 2, None)),
            ("ban", "banned", np.where(IS_SET, TIMES.as_unit("s").asi8 + 4 * 10**7, None)),
        ]
    },
    "inverse/members.csv": {
        "member_id": range(5),
        "cancel_date": ["2025-01-14", None, "2025-02-15", None, "2025-03-16"],
        "c3": [0, 1, 0, 1, 0],
    },
}


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    return create_farm(tmp_path_factory.mktemp("hidden_times"), TABLES)


def enrich_key(farm, table, key="store_id", value="s1", kind="aggregate", cutoff=CUTOFF):
    frame = pd.DataFrame({key: [value], "cutoff": cutoff})
    result = farm.enrich(frame, {"table": table, "left_on": [key], "right_on": [key], "kind": kind})
    return result.iloc[0].to_dict() | result.attrs["enrichment"]


@pytest.mark.parametrize("name", TEXT_PATTERNS)
def test_timestamps_that_the_reader_keeps_as_text_date_their_rows(farm, name):
    assert enrich_key(farm, f"{name}/history")["history_count"] == PAST_COUNT


@pytest.mark.parametrize("name", MONTHLY_TIMES)
def test_monthly_rows_are_read_as_months(farm, name):
    row = enrich_key(farm, f"{name}/history", kind="point_in_time", cutoff=pd.Timestamp("2024-02-15"))
    assert row["amount"] == (1.5 if name in ("spreadsheet", "parts") else 2.5)


@pytest.mark.parametrize("name", [*UNREADABLE_TIMES, "half_year"])
def test_unreadable_time_raises_an_error(farm, name):
    with pytest.raises(KGFarmError, match="cannot be read from"):
        enrich_key(farm, f"{name}/history")


def test_corrections_that_the_errors_name_resolve_the_time(tmp_path):
    tables = {name: TABLES[name] for name in ("half_year/history.csv", "month_or_day/history.csv")}
    farm, cutoff = create_farm(tmp_path, tables), pd.Timestamp("2024-02-15")
    farm.set_event_time("month_or_day/history", "c2")
    assert enrich_key(farm, "month_or_day/history", cutoff=cutoff)["history_count"] == 7
    (directory,) = tmp_path.glob("*/half_year")
    (directory.parent / "kgfarm.toml").write_text('[tables."half_year/*"]\nday_first = true\n')
    farm.ingest(directory.parent, workers=1, progress=False)
    assert enrich_key(farm, "half_year/history", cutoff=cutoff)["history_count"] == 2


@pytest.mark.parametrize("name", ["century", "oracle"])
def test_two_digit_years_are_not_compared_with_another_century(farm, name):
    with pytest.raises(KGFarmError, match=r"two-digit years.*2124"):
        enrich_key(farm, f"{name}/history", cutoff=pd.Timestamp("2124-02-15"))


def test_ambiguous_as_of_raises_an_error(farm):
    with pytest.raises(KGFarmError, match="either the day or the month"):
        farm.enrich(pd.DataFrame({"store_id": ["s1"]}), "ctime/history", as_of="01/06/2024")


@pytest.mark.parametrize(
    ("table", "is_dated"), [("mostly_invalid/history", ~IS_SET), ("sparse/history", IS_SET), ("payments", True)]
)
def test_incomplete_time_or_update_time_dates_events(farm, table, is_dated):
    row = enrich_key(farm, table)
    assert row[row["columns"][0]] == ((TIMES < CUTOFF) & is_dated).sum()


def test_measurement_is_null_before_its_update(farm):
    scores = [enrich_key(farm, "scores", "customer_id", value, None)["score"] for value in (0, 59)]
    assert pd.isna(scores).tolist() == [False, True]


def test_date_of_an_entity_does_not_replace_the_parent_event(farm):
    assert enrich_key(farm, "lineups", "player_id", 0)["lineups_count"] == (TIMES[::4] < CUTOFF).sum()


def test_row_is_not_found_by_a_key_that_is_set_later(farm):
    expected = (SHOP["orders.csv"]["delivered_at"] < CUTOFF).sum()
    assert enrich_key(farm, "orders", "courier_id", "cr1")["orders_count"] == expected


@pytest.mark.parametrize("name", ["never", "default", "ban", "inverse"])
def test_flag_is_null_until_its_date(farm, name):
    cutoffs = (CUTOFF, pd.Timestamp("2030"))
    flags = [enrich_key(farm, f"{name}/members", "member_id", 2, None, cutoff)["c3"] for cutoff in cutoffs]
    assert pd.isna(flags).tolist() == [True, False]


def test_filtered_and_indirect_summaries_are_excluded(farm):
    row = enrich_key(farm, "customers", "customer_id", 101, None)
    assert row["columns"] == ["age", "has_newsletter"]
    assert row["excluded"].keys() == {"is_repeat_customer", "days_since_last_order", "web_orders", "web_total", "units"}


def test_values_that_may_follow_their_row_are_unverified(farm):
    row = enrich_key(farm, "posts", "post_id", 9000, None)
    assert "length" in row["columns"] and row["unverified"] == ["view_count"]
    rows = farm.get_availability("trips").set_index("column")["availability"]
    assert rows[rows == "unverified"].index.tolist() == ["amount"]
