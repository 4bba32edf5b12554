"""The exported SQL, run by real engines, gives the values of `transform`."""

from uuid import uuid4

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlglot

from kgfarm import KGFarm, KGFarmError
from kgfarm.catalog.times.decoding import decode_start_times
from kgfarm.catalog.times.model import TimeColumn
from kgfarm.features.definitions import Aggregate, Column, InputColumn, Lookup, RowSet, Time, TimeValue
from kgfarm.features.dialects import SqlTable, export_features
from tests.support.feature_sets import CUSTOMER, FeatureSetBuilder, build_shop_feature_set
from tests.support.key_datasets import create_farm
from tests.support.postgresql import PASSWORD, execute_sql, open_cursor
from tests.support.temporal_schemas import DAY, READING_DELAY, START, TIP_DELAY, Shop

SEEDS = (0, 1, 2, 4)
TIME_CELLS = {
    "epoch_s": [[1_700_000_000, 0, 9 * 10**11]],
    "epoch_ms": [["1700000000123", "unknown", "-1"]],
    "epoch_ns": [[1_700_000_000_123_456_000, 0, 5000]],
    "serial": [[45000.25, 44000.0, -1.0]],
    "later_order": [[pd.Timestamp("2024-03-04 10:00"), pd.Timestamp("2024-11-02"), pd.Timestamp("2024-01-25")]],
    "iso": [["2024-02-29 10:11:12.5", "2023-02-29", "2024/3/4"]],
    "iso_offset": [["2024-02-29T10:11:12-05:30", "never", "2024-03-04 01:00:00Z"]],
    "year": [["FY2020", "none", "1999"]],
    "season": [["2019-20", "none", "1999/2000"]],
    "quarter": [["2020Q3", "2020Q5", "Q1 1999"]],
    "week": [[2020, 2021, 2021], [3, 52, 1]],
    "month_name": [[2020, 2021, 2021], ["March", "dec", "Smarch"]],
    "%Y%m%d%H": [[2024022923, 2024023001, 99]],
    "%d-%b-%y %I:%M %p": [["04-Mar-69 12:05 AM", "31-dec-24 1:00 pm", "unknown"]],
    "%Y %m %d+hhmm": [[2024, 2024, 2024], [1, 2, 13], [31, 1, 1], [1805, 5, 100]],
    "iso+clock": [["2024-01-31", "2024-02-01", "2024-02-02"], ["6:05 pm", "12:30:15 am", "noon"]],
}


def run_duckdb(sql, tables):
    with duckdb.connect() as connection:
        for name, table in tables.items():
            connection.register(name, table)
        return connection.sql(sql).to_arrow_table().to_pandas()


@pytest.fixture(scope="module", params=["duckdb", "postgres"])
def engine(request):
    """The dialect, and a function that runs a query over some frames."""
    if request.param == "duckdb":
        return "duckdb", run_duckdb
    url = f"{request.getfixturevalue('postgresql_server')}/postgres"

    def run_postgresql(sql, tables):
        with open_cursor(url) as cursor:
            cursor.execute("SET jit = off")
            cursor.execute("SET TIME ZONE 'Asia/Tokyo'")
            for name, table in tables.items():
                cursor.adbc_ingest(name, pa.Table.from_pandas(table, preserve_index=False), temporary=True)
            cursor.execute(sql)
            return cursor.fetch_arrow_table().to_pandas()

    return "postgres", run_postgresql


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    farm = create_farm(tmp_path_factory.mktemp("sql"), {**Shop(seed).to_files(f"shop{seed}") for seed in SEEDS})
    for seed in (0, 1):
        farm.set_availability_delay(f"shop{seed}/readings", READING_DELAY)
        farm.set_availability_delay(f"shop{seed}/orders", TIP_DELAY, "tip")
    return farm


@pytest.mark.parametrize("seed", SEEDS)  # Each has its own formats of times.
def test_sql_equals_transform(farm, engine, seed):
    (dialect, run_query), shop = engine, Shop(seed)
    labels = shop.make_labels(50, START + 650 * DAY).astype({"customer_id": "str"}).assign(label=range(50))
    feature_set = build_shop_feature_set(farm, f"shop{seed}", labels)
    tables = {name: farm.load_table(f"shop{seed}/{name}") for name in shop.tables}
    result, expected = (
        run_query(feature_set.to_sql(dialect), tables | {"labels": labels}),
        feature_set.transform(labels),
    )
    assert (expected.drop(columns="churned").nunique() > 1).all()
    pd.testing.assert_frame_equal(result, pd.concat([labels, expected], axis=1))


def test_spark_query_defines_each_name_once_and_before_its_use(farm):
    sql = build_shop_feature_set(farm, "shop0", Shop(0).make_labels(5, START + DAY)).to_sql("spark")
    names = {"labels", *Shop(0).tables}
    for cte in sqlglot.parse_one(sql, "spark").ctes:
        assert cte.alias not in names and {table.name for table in cte.find_all(sqlglot.exp.Table)} <= names
        names.add(cte.alias)


def test_every_time_format_is_decoded_as_the_engine_does(engine):
    dialect, run_query = engine
    features, expected, cells = {}, {}, {"id": [1, 2, 3]}
    for time_format, columns in TIME_CELLS.items():
        named = {f"c{len(cells) + index}": values for index, values in enumerate(columns)}
        cells |= named
        time = TimeColumn(tuple(named), time_format)
        features[time_format] = Lookup((InputColumn("id"),), RowSet("t", ("id",)), TimeValue(Time(time)))
        starts = decode_start_times(time, pd.DataFrame(named)).tz_localize(None)
        expected[time_format] = ((starts - pd.Timestamp(0, unit="s")) / DAY).where(starts.year < 10_000)
    table, labels = pd.DataFrame(cells), pd.DataFrame({"id": [1, 2, 3], "cutoff": START})
    inputs, source = (
        SqlTable((name,), pa.Schema.from_pandas(frame)) for name, frame in (("labels", labels), ("t", table))
    )
    result = run_query(
        export_features(features, inputs, TimeColumn(("cutoff",)), {"t": source}, dialect),
        {"labels": labels, "t": table},
    )
    pd.testing.assert_frame_equal(
        result[list(features)].where(lambda days: days < 3e6), pd.DataFrame(expected), rtol=1e-12
    )


def test_groups_time_zones_long_names_and_other_table_names(tmp_path, engine):
    dialect, run_query = engine
    times = pd.date_range("2024-01-01", periods=120, freq="13h", tz="America/New_York")
    sales = pd.DataFrame({"customer_id": np.arange(120) % 7, "sold_at": times, "amount": np.arange(120.0)})
    farm = create_farm(tmp_path, {"sales_2024_01.parquet": sales[:60], "sales_2024_02.parquet": sales[60:]})
    builder, rows = FeatureSetBuilder(farm), sales[["customer_id", "sold_at"]].rename(columns={"sold_at": "cutoff"})
    events = builder.relate_events("sales")
    features = {
        f"{'é' * 40}{name}": Aggregate(CUSTOMER, events.rows, events.get_column("amount"), name)
        for name in ("min", "max")
    }
    feature_set = builder.build(features, rows)
    result = run_query(feature_set.to_sql(dialect, tables={"labels": "my rows"}), {"my rows": rows, "sales": sales})
    assert result.columns.is_unique and result.iloc[-1, -1] == 112
    np.testing.assert_array_equal(result.iloc[:, 2:], feature_set.transform(rows))
    with pytest.raises(KGFarmError, match="no dialect 'postgresql'. Did you mean 'postgres'"):
        feature_set.to_sql("postgresql")
    with pytest.raises(KGFarmError, match="'sale'. Did you mean 'sales'"):
        feature_set.to_sql(tables={"sale": "x"})


def test_sql_reads_the_unconverted_cells_of_a_csv_file(tmp_path, engine):
    dialect, run_query = engine
    cells = {
        "customer_id": ["a1", "b2", "c3"],
        "birth_date": ["19800131", "19751201", "NA"],
        "contract": ["2020-01", "2021-07", "2019-12"],
        "renewal": ["03/04/2024 8:26", "13/04/2024 9:00", "NA"],
        "score": ["1.5", "NA", "3"],
        "plan": ["NA", "basic", " gold"],
        "is_active": ["yes", "no", "NA"],
    }
    builder = FeatureSetBuilder(create_farm(tmp_path, {"customers.csv": cells}))
    rows = pd.DataFrame({"customer_id": cells["customer_id"]})
    columns = builder.catalog[builder.relate(("customers", ("customer_id",))).tables["customers.csv"]].columns
    row_set = RowSet("customers.csv", ("customer_id",))
    features = {name: Lookup(CUSTOMER, row_set, Column(name, columns[name].type)) for name in list(cells)[1:]}
    feature_set = builder.build(features, rows, time_column=None)
    result = run_query(feature_set.to_sql(dialect), {"labels": rows, "customers": pd.DataFrame(cells)})
    assert result["renewal"][0] == pd.Timestamp("2024-04-03 08:26") and result["birth_date"][1].year == 1975
    pd.testing.assert_frame_equal(result[list(features)], feature_set.transform(rows))


def test_table_on_a_server_is_read_in_place_and_as_it_is_now(tmp_path, postgresql_server, monkeypatch):
    url = f"{postgresql_server}/{(database := f'shop_{uuid4().hex}')}"
    execute_sql(f"{postgresql_server}/postgres", f"CREATE DATABASE {database}")
    execute_sql(
        url,
        """CREATE SCHEMA shop; CREATE TABLE shop."Orders" AS SELECT n % 5 AS customer_id,
            DATE '2024-01-01' + n AS order_date, n * 1.5 AS amount FROM generate_series(1, 60) AS n""",
    )
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    farm, labels = KGFarm(tmp_path), pd.DataFrame({"customer_id": [1, 9], "cutoff": pd.Timestamp("2024-01-09")})
    farm.ingest(url, workers=1)
    builder = FeatureSetBuilder(farm)
    orders = builder.relate_events("Orders")
    feature_set = builder.build({"spend": Aggregate(CUSTOMER, orders.rows, orders.get_column("amount"), "sum")}, labels)
    assert feature_set.transform(labels)["spend"].tolist() == [10.5, 0]
    execute_sql(url, """INSERT INTO shop."Orders" VALUES (9, '2024-01-08', 4), (9, '2024-01-09', 100)""")
    assert feature_set.transform(labels)["spend"].tolist() == [10.5, 4]
    with open_cursor(url) as cursor:
        cursor.adbc_ingest("labels", pa.table(labels))
        cursor.execute(feature_set.to_sql("postgres"))
        assert cursor.fetch_arrow_table()["spend"].to_pylist() == [10.5, 4]
