"""The behavior that every kind of source shares."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner

from kgfarm import KGFarm, KGFarmError
from kgfarm.cli import main
from tests.support.graphs import get_quads
from tests.support.table_stores import STORES, ParquetStore

pytestmark = pytest.mark.parametrize("store", STORES, indirect=True)

rng = np.random.default_rng(0)
CUSTOMERS = pa.table(
    {
        "customer_id": range(1001, 1061),
        "age": [None if index % 7 == 0 else 20 + index % 41 for index in range(60)],
        "zip code": [f"{code:05}" for code in rng.integers(1, 999, 60)],
        "country": ["DK"] * 30 + ["SE"] * 30,
    }
)
ORDERS = pa.table(
    {
        "order_id": range(70001, 70301),
        "customer_id": rng.integers(1001, 1061, 300),
        "ordered_at": pd.date_range("2024-01-01", periods=300, freq="31h", unit="us"),
        "amount": rng.gamma(2, 30, 300).round(2),
        "channel": ["app"] * 100 + ["web"] * 200,
    }
)


def write_shop(store):
    store.write_table("customers", CUSTOMERS)
    store.write_table("orders", ORDERS)
    return store


@pytest.fixture
def farm(farm, store):
    report = farm.ingest(write_shop(store).location)
    assert (report.tables, report.skipped_rows) == (2, [])
    return farm


@pytest.fixture(scope="module")
def reference_farm(tmp_path_factory):
    farm = KGFarm(tmp_path_factory.mktemp("workspace"))
    farm.ingest(write_shop(ParquetStore(tmp_path_factory.mktemp("data"))).location)
    return farm


def get_counts(report):
    return report.tables, report.unchanged, report.removed


def test_profiles_rows_keys_and_joins_equal_those_of_parquet_files(farm, store, reference_farm):
    assert farm.get_tables()["table"].tolist() == [store.get_name("customers"), store.get_name("orders")]
    labels = pd.DataFrame({"customer_id": [1001, 1002, 9], "cutoff": pd.Timestamp("2024-09-01")})
    for get_result in (
        lambda farm: farm.get_columns().drop(columns="table"),
        lambda farm: farm.load_table("customers"),
        lambda farm: farm.load_table("orders").astype({"ordered_at": "datetime64[us]"}),
        lambda farm: farm.get_keys()[["fk_column", "pk_column", "confidence"]],
        lambda farm: farm.enrich(labels, "customers"),
        lambda farm: farm.enrich(labels, "orders"),
    ):
        expected = get_result(reference_farm)
        assert len(expected)
        pd.testing.assert_frame_equal(get_result(farm), expected)


def test_second_ingest_changes_nothing(farm, store):
    quads = get_quads(farm)
    assert get_counts(farm.ingest(store.location)) == (0, 2, 0)
    assert get_quads(farm) == quads


def test_one_changed_cell_is_detected_and_only_its_table_is_profiled(farm, store, tmp_path):
    amounts = ORDERS["amount"].to_pylist()
    store.write_table("orders", ORDERS.set_column(3, "amount", pa.array([*amounts[:-1], 1.25])))
    with pytest.raises(KGFarmError, match="has changed"):
        farm.load_table("orders")
    assert len(farm.load_table("customers")) == 60
    assert get_counts(farm.ingest(store.location)) == (1, 1, 0)
    assert farm.load_table("orders")["amount"].iloc[-1] == 1.25

    (fresh_farm := KGFarm(tmp_path / "fresh")).ingest(store.location)
    assert get_quads(farm) == get_quads(fresh_farm)


def test_dropped_table_is_removed_with_its_keys(farm, store):
    store.drop_table("customers")
    assert get_counts(farm.ingest(store.location)) == (0, 1, 1)
    assert len(farm.get_tables()) == 1 and farm.get_keys().empty


def test_forgetting_the_source_removes_every_table(farm):
    farm.forget_source(farm.get_sources()["source"][0])
    assert farm.get_tables().empty and farm.get_keys().empty and farm.get_entities().empty


def test_export_loads_the_same_tables_in_another_workspace(farm, tmp_path):
    farm.export_graph(tmp_path / "graph.nq")
    (copy := KGFarm(tmp_path / "copy")).import_graph(tmp_path / "graph.nq")
    assert copy.load_table("orders").equals(farm.load_table("orders"))


def test_commands_and_search_accept_its_tables(farm, tmp_path):
    arguments = ["enrich", "orders", "--with", "customers", "-o", str(tmp_path / "enriched.csv")]
    result = CliRunner().invoke(main, ["-w", str(farm.workspace.directory), *arguments])
    assert result.exit_code == 0, result.output
    assert "country" in pd.read_csv(tmp_path / "enriched.csv")
    assert "orders" in farm.search("orders").query("kind == 'table'")["name"].iloc[0]
    assert len(farm.map_tables()) == 2


def test_ingest_does_not_write_to_the_source(store, tmp_path):
    def read_files():
        return {path: path.read_bytes() for path in (tmp_path / "data").rglob("*") if path.is_file()}

    write_shop(store)
    files, farm = read_files(), KGFarm(tmp_path / "workspace")
    farm.ingest(store.location)
    farm.load_table("orders")
    assert read_files() == files
