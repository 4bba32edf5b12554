import json
import re
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from kgfarm import KGFarm, KGFarmError
from kgfarm.catalog.tables import TableRecord, get_tables
from kgfarm.catalog.times.hints import read_time_hints
from kgfarm.catalog.times.model import Period, TableTimes, TimeColumn
from tests.support.key_datasets import create_farm, save_tables
from tests.support.times import get_times

DAYS = pd.date_range("2020-01-13", periods=40)
ORDER_IDS = [f"order-{index}" for index in range(40)]
TABLES = {
    "orders.csv": {"order_id": ORDER_IDS, "order_date": DAYS, "ship_date": DAYS.shift(2), "ship_cost": 1.5},
    "lines/lines.csv": {"order_id": ORDER_IDS * 2, "weight": np.arange(80) / 7},
    "plain.csv": {"code": ["a", "b"], "y": [2020, 2021], "m": [3, 4], "size": [1.5, 2.5]},
}


@pytest.fixture
def farm(tmp_path):
    return create_farm(tmp_path, TABLES)


def test_corrections_survive_an_ingest_and_can_be_undone(farm, tmp_path):
    inferred = {table: get_times(farm, table) for table in ("plain", "orders")}
    farm.set_event_time("plain", ["y", "m"])
    farm.set_availability_delay("plain", 30)
    farm.set_availability_delay("plain", "8h", column="size")
    farm.set_event_time("orders", "order_date", valid_to="ship_date")
    farm.ingest(save_tables(tmp_path / "lake", {"plain.csv": TABLES["plain.csv"] | {"size": [3.5, 4.5]}}))
    plain, orders = get_times(farm, "plain"), get_times(farm, "orders")
    assert plain.event_time == TimeColumn(("y", "m"), "%Y %m", Period.MONTH)
    assert plain.delay == timedelta(days=30) and plain.column_delays == {"size": timedelta(hours=8)}
    assert farm.get_availability("plain").set_index("column")["delay"]["size"] == "728h"
    assert orders.valid_to.label == orders.value_times["ship_cost"].time.label == "ship_date"
    for correction in farm.get_corrections()["correction"]:
        farm.undo_correction(correction)
    assert {table: get_times(farm, table) for table in inferred} == inferred


def test_child_in_another_dataset_follows_its_parent(farm, tmp_path):
    assert get_times(farm, "lines").parent_keys
    farm.set_event_time("orders", None)
    assert not get_times(farm, "lines").parent_keys and "ship_date" in get_times(farm, "orders").value_times
    farm.undo_correction(farm.get_corrections()["correction"][0])
    farm.set_event_time("lines", None)
    assert not get_times(farm, "lines").parent_keys
    farm.undo_correction(farm.get_corrections()["correction"][0])
    assert get_times(farm, "lines").parent_keys
    farm.ingest(save_tables(tmp_path / "lake", {"orders.csv": {"order_id": ORDER_IDS, "total": 2.5}}))
    assert replace(get_times(farm, "lines"), evidence="") == TableTimes()


def test_invalid_corrections_raise(farm):
    for call, message in [
        (lambda: farm.set_availability_delay("plain", "8h"), r"'plain\.csv' has no time.*set_event_time"),
        (lambda: farm.set_availability_delay("orders", -1), "`delay`.*-1"),
        (lambda: farm.set_availability_delay("orders", 1, "cost"), "'cost'"),
        (lambda: farm.set_event_time("plain", "size"), "'size'.*no timestamps"),
        (lambda: farm.set_event_time("plain", ["y", "size"]), "do not form one time"),
        (lambda: farm.set_event_time("plain", []), "event_time must be"),
        (lambda: farm.set_event_time("orders", None, valid_to="ship_date"), "valid_to"),
    ]:
        with pytest.raises(KGFarmError, match=message):
            call()
    assert farm.get_corrections().empty


def test_day_first_setting_resolves_ambiguous_dates(tmp_path):
    farm = create_farm(tmp_path, {"stock.csv": {"store_id": 1, "date": ["01/01/2020", "01/02/2020"], "level": 0.5}})
    with pytest.raises(KGFarmError, match="day_first"):
        farm.set_event_time("stock", "date")
    (tmp_path / "lake/kgfarm.toml").write_text('[tables."stock.csv"]\nday_first = true\n')
    farm.ingest(tmp_path / "lake")
    assert get_times(farm, "stock").event_time.label == "date"


def test_times_of_a_group_and_of_a_database_table(tmp_path):
    def make_part(year):
        return {"store_id": [1, 2] * 4, "c2": [f"{year}Q{index // 2 + 1}" for index in range(8)], "total": year / 7}

    (tmp_path / "lake").mkdir()
    with closing(sqlite3.connect(tmp_path / "lake/shop.sqlite")) as connection:
        pd.DataFrame(make_part(2020)).rename(columns={"total": "stock"}).to_sql("levels", connection, index=False)
    farm = create_farm(tmp_path, {f"sales_{year}.csv": make_part(year) for year in (2020, 2021)})
    for table in ("sales", "levels"):
        assert get_times(farm, table).event_time == TimeColumn(("c2",), "quarter", Period.QUARTER)


def test_layout_without_hints_gets_them_from_the_file(tmp_path):
    farm = create_farm(tmp_path, {"t.csv": {"a": ["2020-03", "2020-04"], "b": ["06:00", "18:00"], "c": ["x", "y"]}})
    record = get_tables(farm.workspace.read()).find("t")
    layout = json.loads(record.layout)
    assert layout.pop("time_hints") == read_time_hints(replace(record, layout=json.dumps(layout)))
    assert read_time_hints(record) == {"a": "month", "b": "clock"}


def test_graph_without_times_infers_them_on_first_use(farm, tmp_path):
    farm.export_graph(tmp_path / "graph.nq")
    lines = (tmp_path / "graph.nq").read_text().splitlines(keepends=True)
    (tmp_path / "graph.nq").write_text("".join(line for line in lines if not re.search("has(Event)?Time", line)))
    imported = KGFarm(tmp_path / "imported")
    imported.import_graph(tmp_path / "graph.nq")
    imported.move_source("lake", tmp_path / "lake")
    assert imported.named_query("table_times").empty
    assert all(get_times(imported, table) == get_times(farm, table) for table in TABLES)


def test_ordinary_tables_are_not_read_again(tmp_path, monkeypatch):
    rng, loads, load = np.random.default_rng(0), [], TableRecord.load
    times = pd.Timestamp("2020") + pd.to_timedelta(np.sort(rng.integers(0, 10**7, 5000)), "s")
    tables = {
        "customers.csv": {"customer_id": range(500), "age": rng.integers(18, 80, 500), "signup_date": DAYS[0]},
        "orders.csv": {
            "order_id": range(5000),
            "customer_id": rng.integers(0, 500, 5000),
            "ordered_at": times,
            "shipped_at": times + pd.Timedelta("2D"),
            "amount": rng.random(5000) * 200,
        },
    }
    monkeypatch.setattr(TableRecord, "load", lambda self, names=None: loads.append(names) or load(self, names))
    farm = create_farm(tmp_path, tables)
    assert get_times(farm, "orders").event_time.label == "ordered_at" and loads == []


def test_feast_export_dates_rows_by_availability(tmp_path):
    tables = {
        "sales.csv": {"store_id": [1, 1], "month": ["2020-01", "2020-02"], "total": [1.5, 2.5]},
        "ratings.csv": {"bond_id": [1, 1], "valid_from": DAYS[[0, 9]], "valid_to": DAYS[[8, 12]], "grade": [3, 4]},
        "orders.csv": TABLES["orders.csv"] | {"total": 2.5},
        "lines.csv": {"line_id": range(80)} | TABLES["lines/lines.csv"],
        "stock.csv": {"item_id": 1, "date": ["01/01/2020", "01/02/2020"], "level": 0.5},
    }
    farm = create_farm(tmp_path, tables)
    farm.set_availability_delay("sales", "2d")
    with pytest.warns(UserWarning, match=r"'stock\.csv' is not exported"):
        exported = farm.export_feast(tmp_path / "feast").set_index("feature_view")
    assert exported.loc["orders", ["features", "omitted"]].tolist() == [["total"], ["ship_date", "ship_cost"]]
    sales, ratings, lines = (
        pd.read_parquet(tmp_path / f"feast/data/{name}.parquet") for name in ("sales", "ratings", "lines")
    )
    assert sales["event_timestamp"].dt.strftime("%m-%d").tolist() == ["02-03", "03-03"]
    assert ratings["event_timestamp"].dt.day.tolist() == [13, 22, 26] and ratings["grade"].tolist() == [3, 4, pd.NA]
    assert lines["event_timestamp"].tolist() == [*DAYS.shift(1).tz_localize("UTC")] * 2
