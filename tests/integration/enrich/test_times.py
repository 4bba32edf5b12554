"""What a row sees of each kind of time, with no correction."""

import pickle
import shutil
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from kgfarm import KGFarmError
from kgfarm.enrich import Enricher
from tests.support.key_datasets import create_farm, save_tables

STARTS = pd.to_datetime(["2018-02-01", "2019-05-01", "2020-08-01", "2021-11-01"])
SECONDS = (STARTS + pd.Timedelta(hours=5)).as_unit("s").asi8
HISTORY_TIMES = {
    "year": {"year": STARTS.year},
    "compact_month": {"period": STARTS.year * 100 + STARTS.month},
    "quarter": {"quarter": STARTS.to_period("Q").astype(str)},
    "month_text": {"month": STARTS.strftime("%Y-%m")},
    "year_and_month": {"year": STARTS.year, "month": STARTS.month},
    "float_epoch": {"timestamp": SECONDS + 0.25},
    "microsecond_epoch": {"timestamp": SECONDS * 10**6},
    "nanosecond_epoch": {"ts": SECONDS * 10**9},
    "named_epoch": {"created": SECONDS},
}
DAYS = pd.date_range("2020-01-01", periods=400)
RNG = np.random.default_rng(0)


def make_dirty_dates(bad_cell):
    return {"shop_id": "s1", "date": [bad_cell, *DAYS[1:].strftime("%Y-%m-%d")], "sold": 1.5}


def make_mixed_dates(start, count):
    return pd.Timestamp(start) + pd.to_timedelta(RNG.integers(0, 360, count), "D")


TABLES = {
    **{
        f"{name}/history.csv": {"shop_id": ["s1"] * 4 + ["s2"] * 4, "sold": [1.5, 2.5, 4.5, 8.5] * 2}
        | {column: np.tile(values, 2) for column, values in times.items()}
        for name, times in HISTORY_TIMES.items()
    },
    "unknown/history.csv": make_dirty_dates("unknown"),
    "invalid/history.csv": make_dirty_dates("2020-02-30"),
    "monthly/revenue.csv": {"store_id": 1, "year": 2024, "month": range(1, 13), "revenue": np.arange(12) + 0.5},
    "river/levels.csv": {"gauge_id": "g1", "date": "2024-03-01", "time": ["06:00", "18:00"], "level": [1.5, 9.5]},
    "daily/totals.csv": {
        "store_id": 1,
        "date": ["2024-01-13", "2024-01-14", "2024-01-15"],
        "total": [13.5, 14.5, 15.5],
    },
    "german/bestellungen.csv": {
        "kunde_id": np.arange(1000) % 50,
        "geburtsdatum": np.tile(make_mixed_dates("1975", 50), 20),
        "bestelldatum": make_mixed_dates("2024", 1000),
        "betrag": RNG.random(1000).round(2),
    },
    "crm/customers.csv": {
        "customer_id": ["c1", "c2", "c3"],
        "segment": ["a", "b", "a"],
        "churn_date": ["2021-03-04", None, "2019-06-07"],
    },
    "crm/calls.csv": {
        "customer_id": ["c1", "c1"],
        "called_at": ["2020-01-02 10:00", "2021-01-02 10:00"],
        "length": 2.5,
    },
    "risk/assessments.csv": {
        "customer_id": [f"c{index}" for index in range(30)],
        "assessment_date": make_mixed_dates("2024", 30),
        "score": RNG.random(30),
    },
    "bank/loans.csv": {
        "loan_id": [1, 2],
        "customer_id": "c1",
        "loan_date": ["2024-01-05", "2024-01-20"],
        "repaid_date": ["2024-02-20", "2024-06-01"],
        "repaid_amount": [205, 110],
    },
    "shop/orders.csv": {
        "order_id": [1, 2],
        "customer_id": "c1",
        "order_date": ["2024-05-05", "2024-05-20"],
        "returned": [False, True],
        "return_date": [None, "2024-06-20"],
    },
    "agency/ratings.csv": {
        "firm_id": ["f1", "f2", "f2"],
        "valid_from": ["2024-01-01", "2024-01-01", "2024-03-01"],
        "valid_to": ["2024-03-01", "2024-03-01", None],
        "rating": ["B", "A", "C"],
    },
    "air/flights.csv": {
        "origin": "EWR",
        "time_hour": pd.date_range("2013-01-01 05:00", periods=12, freq="h"),
        "arr_delay": np.arange(12) + 0.5,
        "distance": 100.5,
    },
    "ticks/quotes.parquet": {
        "symbol": "X",
        "timestamp": pd.Timestamp("2024-01-01 09:00").as_unit("ns") + pd.to_timedelta([300, 100, 200], "ns"),
        "bid": [3.5, 1.5, 2.5],
    },
    "tiny/values.csv": {"k": "a", "event_time": ["2024-01-01 10:00", "2024-01-02 10:00"], "v": [1, 2]},
    "cases/Items.csv": {"id": ["a", "b"], "size": [1.5, 2.5], "Size": [3.5, 4.5], 'x"; DROP': [5.5, 6.5]},
}


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    return create_farm(tmp_path_factory.mktemp("times"), TABLES)


def enrich_row(farm, table, key, cutoff, kind, **arguments):
    frame = pd.DataFrame(key | {"cutoff": [pd.Timestamp(cutoff)]})
    option = {"table": table, "left_on": list(key), "right_on": list(key), "kind": kind}
    result = farm.enrich(frame, option, **arguments)
    return {name: None if pd.isna(value) else value for name, value in result.iloc[0].items()} | result.attrs[
        "enrichment"
    ]


@pytest.mark.parametrize("arguments", [{"left_time": "cutoff"}, {"as_of": "2020-06-15"}], ids=["left_time", "as_of"])
@pytest.mark.parametrize("encoding", HISTORY_TIMES)
def test_explicit_cutoff_applies_to_every_encoding(farm, encoding, arguments):
    row = enrich_row(farm, f"{encoding}/history", {"shop_id": "s1"}, "2020-06-15", "aggregate", **arguments)
    assert (row["history_count"], row["history_sold_sum"], row["history_sold_last"]) == (2, 4, 2.5)
    assert not row["unverified"]


@pytest.mark.parametrize("directory", ["unknown", "invalid"])
def test_row_with_an_unreadable_date_is_never_seen(farm, directory):
    for cutoff, expected in [("2020-01-11", 9), ("2030-01-01", 399)]:
        assert (
            enrich_row(farm, f"{directory}/history", {"shop_id": "s1"}, cutoff, "aggregate")["history_count"]
            == expected
        )


@pytest.mark.parametrize(
    ("table", "key", "cutoff", "kind", "column", "expected"),
    [
        ("revenue", {"store_id": 1}, "2024-03-15", "aggregate", "revenue_count", 2),
        ("levels", {"gauge_id": "g1"}, "2024-03-01 09:00", "point_in_time", "level", 1.5),
        ("totals", {"store_id": 1}, "2024-01-15 09:00", "point_in_time", "total", 14.5),
        ("bestellungen", {"kunde_id": 1}, "2020-06-01", "aggregate", "bestellungen_count", 0),
        ("customers", {"customer_id": "c1"}, "2020-06-01", "lookup", "churn_date", None),
        ("customers", {"customer_id": "c3"}, "2020-06-01", "lookup", "churn_date", pd.Timestamp("2019-06-07")),
        ("assessments", {"customer_id": "c1"}, "2020-06-01", None, "score", None),
        ("loans", {"customer_id": "c1"}, "2024-03-01", "aggregate", "loans_repaid_amount_sum", 205),
        ("orders", {"customer_id": "c1"}, "2024-06-01", "aggregate", "orders_returned_sum", 0),
        ("orders", {"customer_id": "c1"}, "2024-06-21", "aggregate", "orders_returned_mean", 0.5),
        ("ratings", {"firm_id": "f1"}, "2024-02-01", "point_in_time", "rating", "B"),
        ("ratings", {"firm_id": "f1"}, "2024-06-01", "point_in_time", "rating", None),
        ("ratings", {"firm_id": "f2"}, "2024-06-01", "point_in_time", "rating", "C"),
        ("quotes", {"symbol": "X"}, "2024-01-01 09:00:00.000000250", "point_in_time", "bid", 2.5),
        ("values", {"k": "a"}, "2024-01-01 12:00", "point_in_time", "v", 1),
    ],
)
def test_value_is_seen_only_once_it_is_available(farm, table, key, cutoff, kind, column, expected):
    assert enrich_row(farm, table, key, cutoff, kind)[column] == expected


def test_daily_frame_matches_its_own_day_and_is_unverified(farm):
    row = enrich_row(farm, "totals", {"store_id": 1}, "2024-01-15", "point_in_time")
    assert row["total"] == 15.5 and row["unverified"] == ["total"]
    for left_time in (None, "cutoff"):
        row = enrich_row(
            farm, "totals", {"store_id": 1}, "2024-01-15", "point_in_time", as_of="2024-01-15", left_time=left_time
        )
        assert row["total"] == 14.5
    join = farm.plan_join(pd.DataFrame({"store_id": [1], "date": ["2024-01-15"]}), "totals")
    with pytest.raises(KGFarmError, match="each cover one day"):
        join.apply(pd.DataFrame({"store_id": [1], "date": ["2024-01-15 09:00"]}))


def test_report_names_the_time_of_each_column(farm):
    row = enrich_row(farm, "customers", {"customer_id": "c1"}, "2020-06-01", "lookup")
    assert row["times"] == {"segment": None, "churn_date": "crm/customers.csv: churn_date (end of day)"}
    assert row["unverified"] == ["segment"]
    untimed = farm.enrich(pd.DataFrame({"customer_id": ["c1"]}), "customers")
    assert untimed.attrs["enrichment"]["unverified"] == ["segment", "churn_date"]


def test_several_frame_times_are_accepted_only_if_they_give_one_result(farm):
    frame = pd.DataFrame(
        {"customer_id": ["c1"], "a": pd.to_datetime(["2020-01-01"]), "b": pd.to_datetime(["2020-02-01"])}
    )
    assert farm.enrich(frame, "customers")["churn_date"].isna().all()
    with pytest.raises(KGFarmError, match="'a', 'b'.*left_time"):
        farm.enrich(frame.assign(b=pd.Timestamp("2022")), "customers")


def test_declared_delay_hides_only_its_column(tmp_path):
    farm = create_farm(tmp_path, {"flights.csv": TABLES["air/flights.csv"]})
    arguments = ("flights", {"origin": "EWR"}, "2013-01-01 17:00", "aggregate")
    assert enrich_row(farm, *arguments, windows="6h")["flights_arr_delay_mean_6h"] == 9
    farm.set_availability_delay("flights", "8h", "arr_delay")
    row = enrich_row(farm, *arguments, windows=["6h", "all"])
    assert row["flights_arr_delay_mean_6h"] is None and row["flights_distance_mean_6h"] == 100.5
    assert row["flights_arr_delay_max"] == 4.5 and row["times"]["flights_arr_delay_max"].endswith("time_hour + 8h")


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame])
def test_joined_date_never_becomes_the_cutoff(farm, make_frame):
    enriched = farm.enrich(make_frame({"customer_id": ["c1"]}), "customers")
    with pytest.raises(KGFarmError, match="no time column"):
        farm.enrich(enriched, "calls")
    enriched = farm.enrich(make_frame({"customer_id": ["c1"], "at": ["2020-06-01"]}), "customers")
    assert farm.enrich(enriched, {"table": "calls", "kind": "aggregate"})["calls_count"].to_list() == [1]


def test_several_windows_and_aggregates_in_one_call(farm):
    frame = pd.DataFrame({"origin": ["EWR"], "at": [pd.Timestamp("2013-01-01 09:00")]})
    option = {"table": "flights", "left_on": "origin", "right_on": "origin", "features": ["arr_delay"]}
    result = farm.enrich(frame, option, windows=[timedelta(hours=2), 7], aggregates=["count", "median", "std"])
    expected = {"count_2h": 2, "arr_delay_median_2h": 3, "arr_delay_std_2h": np.std([2, 3], ddof=1)}
    expected |= {"count_7d": 4, "arr_delay_median_7d": 2, "arr_delay_std_7d": np.std(range(4), ddof=1)}
    assert result.iloc[0, 2:].to_dict() == pytest.approx({f"flights_{name}": value for name, value in expected.items()})
    for arguments, message in [
        ({"aggregates": "avg"}, "'avg'"),
        ({"windows": []}, "windows"),
        ({"windows": "1y"}, "'1y'"),
    ]:
        with pytest.raises(KGFarmError, match=message):
            farm.enrich(frame, option, **arguments)
    with pytest.raises(KGFarmError, match="kind 'aggregate'"):
        farm.enrich(frame, option | {"kind": "point_in_time"}, windows=1)


def test_column_names_stay_text_in_sql(farm):
    result = farm.enrich(pd.DataFrame({"id": ["b"]}), {"table": "Items", "left_on": "id", "right_on": "id"})
    assert result.iloc[0].to_dict() == {"id": "b", "size": 2.5, "Size": 4.5, 'x"; DROP': 6.5}


def make_weather(start, end):
    dates = pd.date_range(start, end)
    return {"city": "Oslo", "date": dates, "temperature": dates.month + 0.5}


@pytest.mark.parametrize("grown_file", ["weather_09.csv", "weather_12.csv"], ids=["changed file", "new member"])
def test_enricher_raises_for_rows_after_its_source_grew(tmp_path, grown_file):
    tables = {
        "weather_08.csv": make_weather("2024-08-01", "2024-08-31"),
        "weather_09.csv": make_weather("2024-09-01", "2024-09-30"),
    }
    farm = create_farm(tmp_path, tables)
    september, december = (pd.DataFrame({"city": ["Oslo"], "date": [day]}) for day in ("2024-09-15", "2024-12-15"))
    option = {"table": "weather", "left_on": "city", "right_on": "city", "kind": "point_in_time"}
    pickled = pickle.dumps(Enricher(farm, option).fit(september))
    assert pickle.loads(pickled).transform(december)["temperature"][0] == 9.5
    save_tables(tmp_path / "lake", {grown_file: make_weather("2024-09-01", "2024-12-31")})
    assert pickle.loads(pickled).transform(september)["temperature"][0] == 9.5
    with pytest.raises(KGFarmError, match="weather.*changed.*fit"):
        pickle.loads(pickled).transform(december)
    shutil.rmtree(tmp_path / "lake")
    with pytest.raises(KGFarmError, match="cannot reach"):
        pickle.loads(pickled).transform(december.assign(date="2200-01-01"))
