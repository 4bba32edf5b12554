import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from kgfarm import KGFarm
from kgfarm.catalog.changes import Changes
from kgfarm.catalog.tables import get_sources
from kgfarm.ingest.derivation import update_derived_triples
from kglids_ingest.rdf import TripleBuffer
from tests.support.key_datasets import create_farm, format_key_pairs, save_tables

ROWS = np.arange(60)
TABLES = {
    "customers.csv": {"customer_id": range(1, 21), "age": range(30, 50)},
    "accounts.csv": {"serial_id": range(501, 521), "index": range(101, 121), "rate": 0.5},
    "products.csv": {"product_id": range(1, 11), "price": 1.5},
    "orders.csv": {"order_id": ROWS, "customer_id": ROWS % 20 + 1, "product_id": ROWS % 10 + 1, "depot": ROWS % 2},
    "lines.csv": {"order_id": ROWS, "line": ROWS % 2 + 1, "weight": ROWS / 4},
    "claims.csv": pd.DataFrame(columns=["parent", "position"]),
    "stock_1.csv": {"id": [1, 2, 3], "level": 0.5},
    "stock_2.csv": {"id": [4, 5, 6], "level": 0.5},
}
PRIMARY_KEYS = {"accounts.csv": ["index"], "lines.csv": ["order_id", "line"], "stock_1.csv": ["id"]}
FOREIGN_KEYS = {
    "orders.csv": [(["customer_id"], "accounts.csv", ["index"]), (["depot"], "other/depots.csv", ["id"])],
    "claims.csv": [(["parent", "position"], "lines.csv", ["order_id", "line"])],
    "lines.csv": [(["order_id"], "archive.csv", ["id"])],
}
DECLARED_PAIRS = {"orders.customer_id accounts.index", "claims.parent lines.order_id", "claims.position lines.line"}


@pytest.fixture
def farm(tmp_path):
    """A workspace whose tables have the triples of a database's declarations."""
    farm = create_farm(tmp_path, TABLES)
    with farm.workspace.write() as graph:
        [source], triples = get_sources(graph), TripleBuffer()
        for name, columns in PRIMARY_KEYS.items():
            table = source.make_iri("table", name)
            triples.add(table, "", {"farm:hasPrimaryKeyColumn": [table / column for column in columns]})
        for name, keys in FOREIGN_KEYS.items():
            entries = [
                {"columns": columns, "table": source.make_iri("table", parent), "referenced_columns": parent_columns}
                for columns, parent, parent_columns in keys
            ]
            triples.add(source.make_iri("table", name), "", {"farm:declaresForeignKeys": json.dumps(entries)})
        graph.replace_graph(source.make_iri("table", "declarations"), triples)
        update_derived_triples(farm.workspace, graph, Changes(), rebuild=True)
    return farm


def test_declared_keys_are_accepted_and_discovery_finds_only_the_rest(farm):
    keys = farm.get_keys(candidates=True)
    declared = keys[keys["status"] == "declared"]
    assert format_key_pairs(declared) == DECLARED_PAIRS and (declared["confidence"] == 1).all()
    assert declared["evidence"].str.endswith("declared by the database").all()
    assert "orders.product_id products.product_id" in format_key_pairs(keys[keys["status"] == "found"])
    assert not {"orders.customer_id customers.customer_id", "lines.order_id orders.order_id"} & format_key_pairs(keys)
    assert farm.get_corrections().empty and farm.named_query("training_keys").empty
    assert farm.get_tables()["group"].isna().all()


def test_rejection_overrides_a_declared_key_until_undone(farm):
    farm.reject_key("orders", "customer_id", "accounts", "index")
    assert farm.get_keys("orders").set_index("fk_column")["pk_table"]["customer_id"] == "customers.csv"
    farm.undo_correction(farm.get_corrections()["correction"].item())
    assert format_key_pairs(farm.get_keys().query("status == 'declared'")) == DECLARED_PAIRS


def test_declared_key_follows_a_parent_in_another_dataset(farm, tmp_path):
    farm.ingest(save_tables(tmp_path / "lake", {"other/depots.csv": {"id": [0, 1], "area": 1.5}}), workers=1)
    assert farm.get_keys("depots")[["fk_column", "status"]].values.tolist() == [["depot", "declared"]]
    assert farm.get_entities().query("entity == 'depot'")["column"].tolist() == ["id", "depot"]
    (tmp_path / "lake/other/depots.csv").unlink()
    farm.ingest(tmp_path / "lake", workers=1)
    assert "depot" not in {*farm.get_keys()["fk_column"], *farm.get_entities()["column"]}


def test_declared_primary_key_is_the_row_key_or_the_grain(farm):
    views = farm.named_query("feature_views")
    row_keys = dict(zip(views["table"].str.rpartition("/")[2], views["row_key"], strict=True))
    assert row_keys["accounts.csv"] == "index" and pd.isna(row_keys["lines.csv"])
    assert farm.get_feature_views().set_index("feature_view")["features"]["lines"] == ["weight"]
    # Every order has one line so far, but the grain allows more.
    option = {"table": "lines", "left_on": "order_id", "right_on": "order_id"}
    assert farm.enrich(farm.load_table("orders"), option).attrs["enrichment"]["kind"] == "aggregate"


def test_declared_key_is_an_enrichment_option_whatever_its_names(farm, tmp_path):
    accounts = TABLES["accounts.csv"] | {"index": range(1, 21)}
    farm.ingest(save_tables(tmp_path / "lake", {"accounts.csv": accounts}), workers=1)
    assert farm.enrich(farm.load_table("orders"), "accounts")["rate"].eq(0.5).all()


def test_tables_of_a_database_have_their_declared_keys_and_form_no_group(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.sqlite")) as connection:
        connection.executescript(
            """
            CREATE TABLE staff (badge INTEGER PRIMARY KEY, boss INTEGER REFERENCES staff);
            CREATE TABLE shifts (worker INTEGER REFERENCES staff (badge), slot INTEGER, PRIMARY KEY (worker, slot));
            CREATE TABLE sales_2023 (sale_id INTEGER, amount REAL);
            CREATE TABLE sales_2024 (sale_id INTEGER, amount REAL);
            INSERT INTO staff VALUES (1, NULL), (2, 1), (3, 9);
            INSERT INTO sales_2023 VALUES (1, 0.5), (2, 1.5);
            INSERT INTO sales_2024 VALUES (3, 2.5), (4, 3.5);
            """
        )
    farm = KGFarm(tmp_path / "workspace")
    farm.ingest(tmp_path / "shop.sqlite", workers=1)
    keys = farm.get_keys().query("status == 'declared'")
    assert format_key_pairs(keys) == {"staff.boss staff.badge", "shifts.worker staff.badge"}
    assert farm.get_tables()["group"].isna().all()
