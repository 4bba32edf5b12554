import pickle
import shutil
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from kgfarm import KGFarmError
from kgfarm.enrich import Enricher
from tests.support.key_datasets import create_farm, find_best_option, save_tables


def make_dates(*days_of_january):
    return pd.to_datetime([None if day is None else f"2024-01-{day:02}" for day in days_of_january])


TABLES = {
    "zones/readings.parquet": {
        "sensor_id": ["s1", "s1"],
        "measured_at": pd.to_datetime(["2024-01-01T08:30Z", "2024-01-01T09:30Z"]).as_unit("ms"),
        "level": [1, 2],
    },
    "many/parts.csv": {"key": [1, 1, 2], "weight": [10, 20, 5], "color": ["red", "blue", "red"]},
    "late/scores.csv": {
        "account_id": [7, 7, 7],
        "date": ["2023-12-01", "2024-01-01", "2023-11-01"],
        "recorded_at": ["2023-12-02", "2024-01-09", "2024-01-10"],
        "score": [1.5, 2.5, 0.5],
    },
    "floats/boxes.parquet": {"box_id": [1.0, 2.0, np.nan], "size": [3, 4, 5]},
    "dirty/wines.csv": {"wine_id": [*range(1, 40), 1], "price": [*range(101, 140), 55], "country": "Chile"},
    "shop/customers.csv": {
        "customer_id": ["c1", "c2", "c3"],
        "region_id": ["north", "north", "south"],
        "birth_date": ["2030-01-01", "1980-05-05", "1990-07-07"],
        "signup_date": make_dates(1, 20, 2),
        "name": ["Ann", "Bo", "Cy"],
    },
    "shop/regions.csv": {"region_id": ["north", "south"], "tax": [0.1, 0.2]},
    "shop/region_prices.csv": {
        "region_id": ["north"] * 2 + ["south"],
        "valid_from": make_dates(1, 10, 1),
        "fuel": [1, 2, 9],
    },
    "shop/orders.csv": {
        "order_id": [11, 12, 13, 14],
        "customer_id": ["c1", "c1", "c2", "c1"],
        "order_date": make_dates(2, 5, 21, 9),
        "ship_date": make_dates(4, 8, 22, 12),
        "total": [10.0, 20.0, 30.0, 40.0],
    },
    "shop/order_lines.csv": {
        "order_id": [11, 11, 12, 14],
        "sku": ["pen", "ink", "pen", "pen"],
        "units": [1, 2, 4, 8],
    },
    "stock/stock.csv": {
        "store_id": [1, 1, 2, 2] * 2,
        "item_id": [5, 6] * 4,
        "date": make_dates(1, 1, 1, 1, 8, 8, 8, 8),
        "on_hand": range(20, 28),
    },
}


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    return create_farm(tmp_path_factory.mktemp("joins"), TABLES)


def enrich_with(farm, columns, table, **arguments):
    frame = pd.DataFrame(columns)
    return farm.enrich(frame, find_best_option(farm, frame, table), **arguments)


def to_list(column):
    return [None if pd.isna(value) else value for value in column]


def test_timezones_and_units_are_reconciled_and_null_time_gives_nulls(farm):
    times = pd.to_datetime(["2024-01-01 10:00", None, "2024-01-01 10:30"]).as_unit("ns")
    frame = {"sensor_id": "s1", "at": times.tz_localize("Europe/Paris")}
    assert to_list(enrich_with(farm, frame, "readings")["level"]) == [1, None, 2]
    with pytest.raises(KGFarmError, match=r"none in the frame's column 'at'.*timezone"):
        enrich_with(farm, frame | {"at": times}, "readings")
    assert to_list(enrich_with(farm, frame | {"at": times}, "readings", timezone="Europe/Paris")["level"]) == [
        1,
        None,
        2,
    ]


def test_duplicate_keys_without_time_are_aggregated(farm):
    result = enrich_with(farm, {"key": [1, 2]}, "parts")
    aggregates = result[["parts_count", "parts_weight_mean", "parts_weight_sum", "parts_color_distinct"]]
    assert aggregates.to_numpy().tolist() == [[2, 15, 30, 2], [1, 5, 5, 1]]


@pytest.mark.parametrize("parse_date", [pd.Timestamp, date.fromisoformat, str])
def test_value_is_available_only_after_its_recorded_time(farm, parse_date):
    frame = {"account_id": 7, "when": [parse_date(f"2024-01-{day:02}") for day in (5, 9, 11)]}
    assert to_list(enrich_with(farm, frame, "scores")["score"]) == [1.5, 2.5, 2.5]


@pytest.mark.parametrize("dtype", ["float64", "Int64", "int64[pyarrow]", "category", "string"])
def test_integral_floats_match_integers_and_null_matches_nothing(farm, dtype):
    keys = pd.Series([1, 2, None], dtype="Int64").astype(dtype)
    assert to_list(enrich_with(farm, {"box_id": keys}, "boxes")["size"]) == [3, 4, None]


def test_ambiguous_or_absent_cutoff_time_raises(farm):
    frame = {"account_id": [7], "order_date": make_dates(5), "ship_date": make_dates(10)}
    with pytest.raises(KGFarmError, match=r"'order_date', 'ship_date'.*left_time"):
        enrich_with(farm, frame, "scores")
    assert enrich_with(farm, frame, "scores", left_time="order_date")["score"][0] == 1.5
    assert enrich_with(farm, frame, "scores", left_time="ship_date", as_of="2024-01-02")["score"][0] == 1.5
    for untimed_frame in ({"account_id": [7]}, {"account_id": [7], "birth_date": make_dates(20)}):
        with pytest.raises(KGFarmError, match="as_of"):
            enrich_with(farm, untimed_frame, "scores")
    with pytest.raises(KGFarmError, match="'when'.*day.*month"):
        enrich_with(farm, {"account_id": [7], "when": ["03/01/2024"]}, "scores")


def test_changed_or_deleted_file_raises(tmp_path):
    farm = create_farm(tmp_path, {"boxes.csv": {"box_id": [1, 2], "size": [3, 4]}})
    frame = pd.DataFrame({"box_id": [1]})
    path = Path(farm.get_tables()["path"][0])
    option = find_best_option(farm, frame, "boxes")
    save_tables(path.parent, {"boxes.csv": {"box_id": [1, 2], "size": [8, 9]}})
    with pytest.raises(KGFarmError, match=r"boxes\.csv.*(?i:ingest)"):
        farm.enrich(frame, option)
    path.unlink()
    with pytest.raises(KGFarmError, match=r"boxes\.csv.*(?i:ingest)"):
        farm.enrich(frame, option)


def test_date_attribute_is_not_an_event_time(farm):
    result = enrich_with(
        farm, {"customer_id": ["c1", "c2"], "a": make_dates(3, 20), "b": make_dates(4, 25)}, "customers"
    )
    assert to_list(result["name"]) == ["Ann", "Bo"]


def test_stale_rows_are_counted_and_only_dropped_on_request(farm):
    frame = {"account_id": [7, 7, 8], "when": make_dates(9, 20, 9)}
    result = enrich_with(farm, frame, "scores", freshness=8)
    assert to_list(result["score"]) == [2.5, None, None]
    assert [result.attrs["enrichment"][key] for key in ("matched", "stale", "missing")] == [1, 1, 1]
    assert enrich_with(farm, frame, "scores", freshness=timedelta(days=8), drop_stale=True).index.tolist() == [0, 2]


def test_enrich_preserves_rows_index_labels_and_values(farm):
    frame = pd.DataFrame({0: ["c3", "c1", "c3"], "name": "x", "customers_name": 1}, index=[5, 5, 2])
    original, option = frame.copy(), find_best_option(farm, frame, "customers")
    result = farm.enrich(frame, option)
    assert option["left_on"] == [0] and to_list(result["customers_name_2"]) == ["Cy", "Ann", "Cy"]
    pd.testing.assert_frame_equal(frame, original)
    pd.testing.assert_frame_equal(result.iloc[:, :3], original)
    assert farm.enrich(frame.head(0), option).columns.equals(result.columns)


def test_duplicate_lookup_key_joins_only_consistent_values(farm):
    result = enrich_with(farm, {"wine_id": [1, 2]}, "wines")
    assert to_list(result["price"]) == [None, 102] and to_list(result["country"]) == ["Chile"] * 2
    assert result.attrs["enrichment"]["ambiguous"] == 1


def test_history_is_joined_on_its_composite_key(farm):
    frame = {"item_id": [6, 5], "store_id": [2, 1], "date": make_dates(7, 8), "sold": 1}
    assert to_list(enrich_with(farm, frame, "stock")["on_hand"]) == [23, 24]


def test_aggregate_window_excludes_the_cutoff_time(farm):
    frame = {"customer_id": ["c1"] * 3, "when": make_dates(2, 9, 10)}
    assert to_list(enrich_with(farm, frame, "/orders")["orders_total_sum"]) == [0, 30, 70]
    assert to_list(enrich_with(farm, frame, "/orders", freshness=5)["orders_count_5d"]) == [0, 1, 2]


def test_undated_rows_use_parent_event_time_or_start_time(farm):
    assert to_list(
        enrich_with(farm, {"sku": "pen", "when": make_dates(3, 6)}, "order_lines")["order_lines_units_sum"]
    ) == [1, 5]
    assert to_list(
        enrich_with(farm, {"region_id": "north", "when": make_dates(3, 21)}, "customers")["customers_count"]
    ) == [1, 2]


def test_child_rows_of_an_event_are_available_at_its_event_time(farm):
    orders = farm.enrich(farm.load_table("orders"), "order_lines", left_time="order_date")
    assert to_list(orders["order_lines_count"]) == [2, 1, 0, 1]
    own_lines = enrich_with(farm, {"order_id": 11, "when": make_dates(1, 2, 9)}, "order_lines", freshness=3)
    assert to_list(own_lines["order_lines_count_3d"]) == [0, 2, 0] and own_lines.attrs["enrichment"]["stale"] == 1
    assert to_list(enrich_with(farm, {"sku": "pen", "when": make_dates(2, 5)}, "order_lines")["order_lines_count"]) == [
        0,
        1,
    ]


def test_table_without_row_key_is_found_by_entity_name(farm):
    views = farm.identify_features("reading").set_index("table")
    assert "reading" not in set(farm.get_entities()["entity"])
    assert views.index[0] == "zones/readings.parquet" and views["features"].iloc[0] == ["level"]


def test_event_lookup_by_id_is_null_before_the_event_time(farm):
    assert to_list(enrich_with(farm, {"order_id": [12]}, "/orders")["total"]) == [20]
    result = enrich_with(farm, {"order_id": 12, "when": make_dates(4, 8, 9)}, "/orders")
    assert to_list(result["total"]) == [None, 20, 20] and to_list(result["ship_date"]) == [None, None, *make_dates(8)]


@pytest.mark.parametrize(
    "times",
    [
        pd.Series(["2024-01-04", "2024-01-06"], dtype=pd.ArrowDtype(pa.string())),
        pd.Series(make_dates(4, 6)).dt.to_period("D"),
        pd.Series(make_dates(4, 6).as_unit("s").asi8, dtype="uint32"),
    ],
    ids=lambda times: str(times.dtype),
)
def test_time_column_is_detected_for_any_dtype(farm, times):
    frame = pd.DataFrame({"order_id": 12, "seen_at": times})
    assert to_list(farm.enrich(frame, "shop/orders.csv", timezone="UTC")["total"]) == [None, 20]


def test_both_joins_of_a_path_respect_the_cutoff(farm):
    frame = {"customer_id": ["c1", "c1", "c3"], "when": make_dates(9, 10, 9)}
    assert to_list(enrich_with(farm, frame, "regions")["tax"]) == [0.1, 0.1, 0.2]
    assert to_list(enrich_with(farm, frame, "order_lines")["order_lines_units_sum"]) == [7, 15, 0]
    assert to_list(enrich_with(farm, {"order_id": 13, "when": make_dates(20, 21)}, "customers")["name"]) == [None, "Bo"]
    path = {"table": "region_prices", "left_on": "customer_id", "right_on": "region_id"}
    path |= {"via": "customers", "via_on": "customer_id", "via_to": "region_id"}
    assert to_list(farm.enrich(pd.DataFrame(frame), path)["fuel"]) == [1, 2, 9]
    assert to_list(enrich_with(farm, frame, "region_prices")["fuel"]) == [1, 2, 9]


def test_cleared_event_time_allows_a_join_without_cutoff(tmp_path):
    farm = create_farm(tmp_path, {"scores.csv": TABLES["late/scores.csv"]})
    farm.set_event_time("scores", None)
    assert to_list(enrich_with(farm, {"account_id": [7]}, "scores")["scores_count"]) == [3]


@pytest.mark.parametrize(
    ("option", "arguments", "message"),
    [
        (3, {}, "options.iloc"),
        ("boxes", {}, "No column of the frame"),
        ({"table": "scores", "left_on": "nope", "right_on": "account_id"}, {}, "'nope'"),
        ("scores", {"freshness": -1}, "freshness"),
        ("scores", {"as_of": "soon"}, "as_of"),
        ("scores", {"timezone": "Mars/Base"}, "Mars/Base"),
        ("scores", {"left_time": "account_id"}, "'account_id'.*to_datetime"),
        ({"table": "scores", "feature": ["score"]}, {}, "Did you mean 'features'"),
        ({"table": None}, {}, "name of a table"),
        ({"table": np.nan}, {}, "name of a table"),
    ],
)
def test_invalid_arguments_raise(farm, option, arguments, message):
    with pytest.raises(KGFarmError, match=message):
        farm.enrich(pd.DataFrame({"account_id": [7], "when": make_dates(5)}), option, **arguments)


def test_enricher_is_clonable_and_runs_without_graph_or_files(tmp_path):
    farm = create_farm(tmp_path, {"scores.csv": TABLES["late/scores.csv"]})
    frame = pd.DataFrame({"account_id": 7, "when": make_dates(5, 9)})
    pipeline = make_pipeline(clone(Enricher(farm, find_best_option(farm, frame, "scores")))).fit(frame)
    pickled = pickle.dumps(pipeline)
    shutil.rmtree(tmp_path)
    loaded = pickle.loads(pickled)
    assert to_list(loaded.transform(frame)["score"]) == [1.5, 2.5] and loaded.transform(frame[1:])["score"][1] == 2.5
    assert loaded.get_feature_names_out().tolist() == ["account_id", "when", "score"]


def test_enricher_without_farm_raises():
    with pytest.raises(KGFarmError, match="farm must be the KGFarm.*got None"):
        Enricher(None, "scores").fit(pd.DataFrame({"account_id": [7]}))
