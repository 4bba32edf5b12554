"""Each case is one table, or one small database, in its own directory of a shared workspace."""

import numpy as np
import pandas as pd
import pytest

from kgfarm import KGFarm
from kgfarm.catalog.times.decoding import decode_start_times
from kgfarm.catalog.times.model import Period
from tests.support.key_datasets import save_tables
from tests.support.times import get_times

ROW_COUNT = 400
rng = np.random.default_rng(0)
STORES = np.arange(ROW_COUNT) % 20 + 1
MONTHS = pd.date_range("2019-01-01", periods=20, freq="MS").repeat(20)
YEARS = pd.date_range("2001-01-01", periods=20, freq="YS").repeat(20)
QUARTERS = pd.date_range("2016-01-01", periods=20, freq="QS").repeat(20)
WEEKS = pd.date_range("2020-11-02", periods=20, freq="7D").repeat(20)
DAYS = pd.date_range("2020-01-01", periods=ROW_COUNT)
MINUTES = DAYS + pd.to_timedelta(rng.integers(0, 1440, ROW_COUNT), "min")
SECONDS = MINUTES.as_unit("s").asi8
NEXT_YEARS = YEARS + pd.DateOffset(years=1)


def add_days(times, low, high):
    return times + pd.to_timedelta(rng.integers(low, high, len(times)), "D")


def make_history(**time_columns):
    return {"store_id": STORES, **time_columns, "revenue": rng.random(ROW_COUNT)}


ENCODINGS = {
    "year.csv": ({"year": YEARS.year}, YEARS, Period.YEAR),
    "year_id.csv": ({"yearID": YEARS.year}, YEARS, Period.YEAR),
    "opaque_year.csv": ({"c2": YEARS.year}, YEARS, Period.YEAR),
    "fiscal_year.csv": ({"c2": YEARS.strftime("FY%Y")}, YEARS, Period.YEAR),
    "season.csv": ({"c2": YEARS.strftime("%Y-") + NEXT_YEARS.strftime("%y")}, NEXT_YEARS, Period.YEAR),
    "compact_month.csv": ({"c2": MONTHS.year * 100 + MONTHS.month}, MONTHS, Period.MONTH),
    "text_month.csv": ({"c2": MONTHS.strftime("%Y-%m")}, MONTHS, Period.MONTH),
    "named_month.csv": ({"c2": MONTHS.strftime("%b %Y")}, MONTHS, Period.MONTH),
    "slash_month.csv": ({"c2": MONTHS.strftime("%m/%Y")}, MONTHS, Period.MONTH),
    "pandas_month.parquet": ({"c2": MONTHS.to_period("M")}, MONTHS, Period.MONTH),
    "pandas_quarter.parquet": ({"c2": QUARTERS.to_period("Q")}, QUARTERS, Period.QUARTER),
    "aligned_month.csv": ({"month": MONTHS}, MONTHS, Period.MONTH),
    "aligned_period.csv": ({"period": QUARTERS}, QUARTERS, Period.QUARTER),
    "monthly_sales.csv": ({"date": MONTHS}, MONTHS, Period.MONTH),
    "monthly_stock.csv": ({"snapshot_date": MONTHS}, MONTHS, Period.DAY),
    "text_quarter.csv": ({"c2": QUARTERS.to_period("Q").astype(str)}, QUARTERS, Period.QUARTER),
    "text_week.csv": ({"c2": WEEKS.strftime("%G-W%V")}, WEEKS, Period.WEEK),
    "two_month.csv": ({"year": MONTHS.year, "month": MONTHS.month}, MONTHS, Period.MONTH),
    "padded_month.csv": ({"jahr": MONTHS.year, "monat": MONTHS.strftime("%m")}, MONTHS, Period.MONTH),
    "english_month.csv": ({"year": MONTHS.year, "month": MONTHS.strftime("%B")}, MONTHS, Period.MONTH),
    "two_quarter.csv": ({"year": QUARTERS.year, "quarter": [f"Q{q}" for q in QUARTERS.quarter]}, QUARTERS, "quarter"),
    "three_day.csv": ({"year": DAYS.year, "month": DAYS.month, "day": DAYS.day}, DAYS, Period.DAY),
    "plain_day.csv": ({"c2": DAYS}, DAYS, Period.DAY),
    "zoned_day.parquet": ({"c2": DAYS.tz_localize("Asia/Tokyo")}, DAYS.tz_localize("Asia/Tokyo"), Period.DAY),
    "compact_day.csv": ({"c2": DAYS.strftime("%Y%m%d").astype(int)}, DAYS, Period.DAY),
    "serial_day.csv": ({"date": (DAYS - pd.Timestamp("1899-12-30")).days}, DAYS, Period.DAY),
    "instant.csv": ({"c2": MINUTES}, MINUTES, None),
    "float_epoch.csv": ({"ts": SECONDS + 0.5}, MINUTES + pd.Timedelta("500ms"), None),
    "created_epoch.csv": ({"created": SECONDS}, MINUTES, None),
    "opaque_epoch.csv": ({"c2": SECONDS * 1000}, MINUTES, None),
    "microsecond_epoch.csv": ({"time": SECONDS * 10**6}, MINUTES, None),
    "nanosecond_epoch.parquet": ({"time": (SECONDS * 10**9).astype(float)}, MINUTES, None),
    "clock.csv": ({"date": DAYS, "time": MINUTES.strftime("%H:%M")}, MINUTES, None),
    "meridiem.csv": ({"date": DAYS, "time": MINUTES.strftime("%I:%M:%S %p")}, MINUTES, None),
    "integer_clock.csv": ({"sale_date": DAYS, "sale_time": MINUTES.hour * 100 + MINUTES.minute}, MINUTES, None),
    "date_hour.csv": ({"date": DAYS, "hour": MINUTES.hour}, MINUTES.floor("h"), Period.HOUR),
}
DIRTY_FORMATS = {"iso": "%Y-%m-%d", "german": "%d.%m.%Y", "american": "%m/%d/%y", "offset": "%Y-%m-%dT%H:%M:%S+00:00"}
DOUBTFUL_TIMES = {
    "order": {"date": MONTHS.strftime("%d/%m/2020").str.replace("/12/", "/11/")},
    "text": {"date": [f"day {index}" for index in range(ROW_COUNT)]},
    "relative": {"week": np.arange(ROW_COUNT) // 20},
    "half_year": {"period": YEARS.strftime("%YH1")},
    "several": {"c2": rng.permutation(DAYS), "c3": rng.permutation(DAYS)},
}


def make_shop():
    """Return customers, their orders with later dates, the orders' lines, and a history of ratings."""
    customer_ids = np.arange(101, 141)
    times = add_days(MINUTES, 0, 3).sort_values()
    orders = pd.DataFrame({"order_id": np.arange(ROW_COUNT) + 5000, "customer_id": rng.choice(customer_ids, ROW_COUNT)})
    is_returned, return_days = rng.random(ROW_COUNT) < 0.3, rng.integers(5, 60, ROW_COUNT)
    orders = orders.assign(
        ordered_at=times,
        amount=rng.integers(5, 500, ROW_COUNT),
        channel=rng.choice(["web", "shop"], ROW_COUNT),
        ship_date=add_days(times.normalize(), 1, 4),
        return_date=(times.normalize() + pd.to_timedelta(return_days, "D")).where(is_returned),
        returned=is_returned.astype(int),
        c8=np.where(is_returned, "closed", rng.choice(["open", "held"], ROW_COUNT)),
        c9=np.where(is_returned, rng.integers(1, 99, ROW_COUNT), 0),
        c10=np.where(is_returned, return_days, np.nan),
        updated_at=add_days(times, 0, 90),
    )
    groups = orders.groupby("customer_id")
    customers = pd.DataFrame(
        {
            "signup_date": pd.date_range("2019-01-01", periods=40, freq="3D"),
            "churn_date": pd.date_range("2021-03-01", periods=40).where(customer_ids % 3 == 0),
            "age": rng.integers(18, 80, 40),
            "order_count": groups.size() + (customer_ids == 101),
            "c5": groups["amount"].sum(),
            "c6": groups["amount"].mean().round(2),
            "c7": groups["amount"].max(),
            "last_order_date": groups["ordered_at"].max().dt.normalize(),
            "last_order_id": groups["order_id"].max(),
        }
    ).reset_index()
    lines = {"line_id": np.arange(800) + 70000, "order_id": orders["order_id"].repeat(2).to_numpy(), "units": 1.5}
    notes = {"line_id": np.arange(800).repeat(2) + 70000, "weight": rng.random(1600)}
    return {"customers.csv": customers, "orders.csv": orders, "order_lines.csv": lines, "parcels.csv": notes}


def make_role_tables():
    """Return tables with several times, each with the expected event time."""
    customers, ids = rng.integers(0, 60, ROW_COUNT), np.arange(ROW_COUNT) + 1
    births, signups = (add_days(pd.DatetimeIndex([year] * 60), 0, 3000)[customers] for year in ("1970", "2012"))
    shuffled = pd.DatetimeIndex(rng.permutation(MINUTES))
    return {
        "bestellungen": ({"kunde_id": customers, "geburtsdatum": births, "bestelldatum": DAYS}, "bestelldatum"),
        "constant": ({"customer_id": customers, "c2": signups, "c3": shuffled}, "c3"),
        "preceding": ({"customer_id": customers, "c2": add_days(shuffled, 1, 9), "c3": shuffled}, "c3"),
        "growing": ({"id": ids, "customer_id": customers, "c2": shuffled, "c3": MINUTES}, "c3"),
        "grades": (
            {"customer_id": ids, "assessment_date": shuffled, "score": rng.random(ROW_COUNT)},
            "assessment_date",
        ),
        "noten": ({"customer_id": ids, "bewertungsdatum": shuffled, "note": rng.random(ROW_COUNT)}, "bewertungsdatum"),
        "postLinks": ({"Id": ids, "CreationDate": MINUTES, "PostId": customers}, "CreationDate"),
        "totals": (make_history(month=MONTHS, first_order_date=add_days(MONTHS, 0, 9)), "month"),
        "invoices": ({"id": ids, "fiscal_year": (DAYS + pd.Timedelta("90D")).year, "paid_on": DAYS}, "paid_on"),
        "credit": ({"customer_id": ids, "signup_date": signups, "c3": shuffled}, "c3"),
        "levels": ({"k": 1, "updated_at": MINUTES[0] + pd.to_timedelta(ids, "s"), "v": 0.5}, "updated_at"),
        "films": ({"film_id": ids, "studio_id": customers, "release_year": YEARS.year}, None),
        "cars": ({"car_id": ids, "owner_id": customers, "model": "T", "year": YEARS.year}, None),
        "people": ({"person_id": ids, "birthYear": YEARS.year}, None),
        "film_actor": ({"film_id": STORES, "actor_id": customers, "last_update": MINUTES[0]}, None),
        "countries": ({"region": STORES, "population": SECONDS}, None),
    }


def make_interval_tables():
    starts = pd.date_range("2020-01-03", periods=20, freq="30D").repeat(20)
    is_current = starts == starts.max()
    ends = (starts + pd.Timedelta("30D")).where(~is_current)
    inclusive_ends = (ends - pd.Timedelta("1D")).strftime("%Y-%m-%d").fillna("9999-12-31")
    stay_ends = MINUTES + pd.to_timedelta(rng.integers(1, 400, ROW_COUNT), "h")
    is_dead = np.arange(3000) % 100 == 0
    visits = pd.DataFrame(make_history(visit_date=DAYS, spent=rng.integers(1, 90, ROW_COUNT), floor_area=STORES * 37))
    return {
        "ratings.csv": make_history(valid_from=starts, valid_to=inclusive_ends, is_current=is_current),
        "tariffs.csv": make_history(c2=starts, c3=ends),
        "rentals.csv": make_history(rental_date=DAYS, return_date=add_days(DAYS, 1, 9)),
        "admissions.csv": make_history(
            ADMITTIME=MINUTES, DISCHTIME=stay_ends, DISCHARGE_LOCATION="home", LOS=(stay_ends - MINUTES).days
        ),
        "readings.csv": make_history(charttime=MINUTES, storetime=MINUTES + pd.Timedelta("1h"), loaded_at=DAYS[-1]),
        "patients.csv": {
            "patient_id": np.arange(3000),
            "DOD": pd.date_range("2020-01-01", periods=3000).where(is_dead),
            "c3": is_dead.astype(int),
            "smoker": rng.random(3000) < 0.01,
        },
        "loans.csv": {
            "loan_id": [1, 2, 3],
            "customer_id": [1, 1, 1],
            "loan_date": ["2020-01-05", "2020-01-20", "2020-01-25"],
            "repaid_date": ["2020-02-20", "2020-06-01", "1900-01-01"],
            "repaid_amount": [205, 110, 0],
            "principal": [200, 100, 50],
        },
        "visits.csv": visits.assign(c6=visits.groupby("store_id")["spent"].transform("sum")),
        "accounts.csv": {
            "account_id": [1, 2, 3, 4],
            "closed_on": ["2021-03-15", None, "2021-05-20", None],
            "state": ["Closed", "Open", "Closed", "Open"],
            "has_left": [True, False, True, False],
            "segment": ["a", "b", "a", "b"],
        },
        "firsts.csv": make_history(date=MONTHS),
        "measures.csv": {"k": [7, 7], "event_time": ["2020-01-01", "2020-01-02"], "v": [1, 2]},
    }


ROLE_TABLES = make_role_tables()


def make_dirty_history(pattern):
    texts = list(DAYS.strftime(pattern))
    texts[3], texts[300] = "unknown", texts[0].replace("01", "02", 1).replace("01", "31", 1)
    return make_history(c2=texts)


@pytest.fixture(scope="module")
def ingested(tmp_path_factory):
    tables = {name: make_history(**columns) for name, (columns, _, _) in ENCODINGS.items()}
    tables |= {f"dirty_{name}.csv": make_dirty_history(pattern) for name, pattern in DIRTY_FORMATS.items()}
    tables |= {f"doubtful_{name}.csv": make_history(**columns) for name, columns in DOUBTFUL_TIMES.items()}
    tables |= {f"{name}.csv": table for name, (table, _) in ROLE_TABLES.items()} | make_interval_tables()
    tables["spaced.csv"] = make_history(date=MONTHS.strftime("%m/%d/%Y"))
    tables = {f"{name.partition('.')[0]}/{name}": table for name, table in tables.items()}
    tables |= {f"shop/{name}": table for name, table in make_shop().items()}
    directory = tmp_path_factory.mktemp("times")
    farm = KGFarm(directory / "workspace")
    return farm, farm.ingest(save_tables(directory / "lake", tables), workers=1, progress=False)


@pytest.fixture
def farm(ingested):
    return ingested[0]


def get_ties(times):
    return {name: (each.time.label, each.initial_value) for name, each in times.value_times.items() if each.is_tied}


@pytest.mark.parametrize("table", ENCODINGS)
def test_event_time_is_decoded_with_its_period(farm, table):
    columns, expected_starts, period = ENCODINGS[table]
    times = get_times(farm, table)
    assert times.event_time.columns == tuple(columns) and times.event_time.period == period
    assert (decode_start_times(times.event_time, farm.load_table(table)) == expected_starts).all()
    assert times.is_verified and not times.value_times


@pytest.mark.parametrize("name", DIRTY_FORMATS)
def test_invalid_cells_are_null_and_reported(ingested, name):
    (farm, report), table = ingested, f"dirty_{name}.csv"
    times = get_times(farm, table)
    starts = decode_start_times(times.event_time, farm.load_table(table)).tz_localize(None)
    assert np.flatnonzero(starts != DAYS).tolist() == np.flatnonzero(starts.isna()).tolist() == [3, 300]
    assert "2 of its cells" in times.evidence
    assert report.notes[report.notes["path"].str.endswith(table)]["note"].str.contains("2 of its cells").any()


@pytest.mark.parametrize("name", DOUBTFUL_TIMES)
def test_ambiguous_or_unreadable_time_is_unresolved(farm, name):
    times = get_times(farm, f"doubtful_{name}.csv")
    assert times.event_time is None and "set_event_time" in times.unresolved
    assert all(repr(column) in times.unresolved for column in DOUBTFUL_TIMES[name])
    assert set(farm.get_availability(f"doubtful_{name}.csv")["availability"]) == {"unresolved"}


@pytest.mark.parametrize("table", ["firsts.csv", "spaced.csv"])
def test_first_days_of_months_under_a_neutral_name_are_unverified_days(farm, table):
    times = get_times(farm, table)
    assert times.event_time.period == Period.DAY and not times.is_verified
    assert (decode_start_times(times.event_time, farm.load_table(table)) == MONTHS).all()


@pytest.mark.parametrize("name", ROLE_TABLES)
def test_values_select_the_event_time(farm, name):
    times = get_times(farm, f"{name}.csv")
    assert (times.event_time and times.event_time.label) == ROLE_TABLES[name][1] and not times.unresolved


def test_other_times_are_available_at_themselves(farm):
    for table, column in [("bestellungen", "geburtsdatum"), ("people", "birthYear"), ("customers", "churn_date")]:
        assert get_times(farm, f"{table}.csv").value_times[column].time.columns == (column,)


def test_columns_are_tied_by_name_by_values_and_as_durations(farm):
    orders = get_times(farm, "orders.csv")
    assert orders.event_time.label == "ordered_at" and orders.end_time is None and not orders.is_verified
    initial_values = {"returned": 0, "c8": None, "c9": 0, "c10": None}
    assert get_ties(orders) == {name: ("return_date", value) for name, value in initial_values.items()}
    assert orders.value_times.keys() - initial_values.keys() == {"ship_date", "return_date", "updated_at"}
    admissions = get_times(farm, "admissions.csv")
    assert admissions.end_time.label == "DISCHTIME" and admissions.valid_to is None
    assert get_ties(admissions) == dict.fromkeys(["DISCHARGE_LOCATION", "LOS"], ("DISCHTIME", None))


def test_flag_is_tied_to_a_date_that_the_sample_rarely_has(farm):
    assert get_ties(get_times(farm, "patients.csv")) == {"c3": ("DOD", 0)}


def test_few_rows_tie_a_flag_and_a_named_status_but_no_other_column(farm):
    assert get_ties(get_times(farm, "accounts.csv")) == {"state": ("closed_on", None), "has_left": ("closed_on", 0)}


def test_placeholder_date_has_not_occurred(farm):
    loans = get_times(farm, "loans.csv")
    assert loans.event_time.label == "loan_date" and get_ties(loans) == {"repaid_amount": ("repaid_date", 0)}
    starts = decode_start_times(loans.value_times["repaid_amount"].time, farm.load_table("loans.csv"))
    assert starts.isna().tolist() == [False, False, True]


def test_validity_interval_is_found_by_name_or_as_a_chain(farm):
    ratings, tariffs, rentals = (get_times(farm, f"{name}.csv") for name in ("ratings", "tariffs", "rentals"))
    assert (ratings.event_time.label, ratings.event_time.period) == ("valid_from", None)
    assert (ratings.valid_to.label, ratings.valid_to.period) == ("valid_to", Period.DAY)
    assert get_ties(ratings) == {"is_current": ("valid_to", 1)}
    assert (tariffs.event_time.label, tariffs.valid_to.label, tariffs.valid_to.period) == ("c2", "c3", None)
    assert rentals.valid_to is None and rentals.end_time is None


def test_constant_load_time_is_not_the_recorded_time(farm):
    times = get_times(farm, "readings.csv")
    assert (times.event_time.label, times.recorded_at.label) == ("charttime", "storetime")


def test_aggregates_of_all_events_are_summaries(farm):
    customers = get_times(farm, "customers.csv")
    assert customers.summaries.keys() - {"last_order_id"} == {"order_count", "c5", "c6", "c7", "last_order_date"}
    assert "sum of 'amount'" in customers.summaries["c5"]
    assert get_times(farm, "visits.csv").summaries.keys() == {"c6"}
    assert not get_times(farm, "orders.csv").summaries


def test_details_inherit_their_event_and_objects_have_a_start(farm):
    for table, key in (("order_lines.csv", "order_id"), ("parcels.csv", "line_id")):
        assert [each.child_columns for each in get_times(farm, table).parent_keys] == [(key,)]
    customers = get_times(farm, "customers.csv")
    assert customers.start_time.label == "signup_date" and not customers.parent_keys and not customers.event_time


def test_measure_beside_a_constant_key_is_a_feature(farm):
    view = farm.get_feature_views().set_index("table").loc["measures/measures.csv"]
    assert (view["entities"], view["features"], view["event_time"]) == (["k"], ["v"], "event_time")


def test_listings_show_the_time_of_each_view_and_column(farm):
    view = farm.get_feature_views().set_index("table").loc["two_month/two_month.csv"]
    assert view[["event_time", "period", "status"]].tolist() == [["year", "month"], "month", "verified"]
    rows = farm.get_availability().set_index(["table", "column"])[["time", "rule", "availability"]].fillna("")
    assert rows.loc["shop/customers.csv", "order_count"].tolist() == ["", "summary", "excluded"]
    assert rows.loc["shop/customers.csv", "age"].tolist() == ["signup_date (end of day)", "start time", "unverified"]
    assert rows.loc["admissions/admissions.csv", "LOS"].tolist() == ["DISCHTIME", "tied to a date", "verified"]
    assert rows.loc["shop/parcels.csv", "weight"].tolist()[:2] == ["shop/orders.csv: ordered_at", "parent event"]
