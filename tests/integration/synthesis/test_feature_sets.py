import json
import pickle
import shutil
from xml.etree import ElementTree

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from kgfarm import FeatureSynthesizer, KGFarm, KGFarmError, Preparer
from kgfarm.catalog.tables import TableRecord
from kgfarm.cli import main
from kgfarm.features.definitions import Aggregate, Lookup
from tests.support.feature_sets import CUSTOMER, FeatureSetBuilder, build_shop_feature_set
from tests.support.key_datasets import create_farm, save_tables
from tests.support.table_stores import STORES
from tests.support.temporal_schemas import DAY, START, Shop

ROWS = pd.DataFrame({"customer_id": [101, 102], "cutoff": pd.Timestamp("2025-01-01")})


def make_tables():
    """Each customer orders at a constant rate, so past orders predict later ones."""
    rng = np.random.default_rng(0)
    rates = rng.gamma(1, size=60)
    orders = {
        "order_id": 7000 + np.arange(2000),
        "customer_id": 101 + rng.choice(60, 2000, p=rates / rates.sum()),
        "ordered_at": pd.date_range("2024-01-01", periods=2000, freq="4h"),
        "amount": rng.integers(1, 90, 2000),
    }
    customers = {"customer_id": 101 + np.arange(60), "<b>tier</b>": np.where(rates > 1, "gold", "basic")}
    return {"customers.csv": pd.DataFrame(customers), "orders.csv": pd.DataFrame(orders)}


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    return create_farm(tmp_path_factory.mktemp("feature_sets"), make_tables())


@pytest.fixture(scope="module")
def labels(farm):
    return farm.create_labels("customer", "orders", "count", "30d")


@pytest.fixture(scope="module")
def feature_set(farm, labels):
    return farm.synthesize_features(labels, "label", "cutoff", name="orders <30d>")


@pytest.fixture
def farm_copy(farm, feature_set, tmp_path):
    """A workspace that a test may change, in which `feature_set` is registered."""
    return KGFarm(shutil.copytree(farm.workspace.directory, tmp_path / "workspace"))


def build_spend_features(farm):
    builder = FeatureSetBuilder(farm)
    orders = builder.relate_events("orders")
    spend = Aggregate(CUSTOMER, orders.rows, orders.get_column("amount"), "sum")
    return builder.build({"spend": spend, "order_count": Aggregate(CUSTOMER, orders.rows, None, "count")}, ROWS)


def sum_spend(orders):
    return orders.groupby("customer_id")["amount"].sum()[ROWS["customer_id"]].tolist()


def test_definitions_describe_the_columns_of_transform(feature_set, labels):
    definitions, features = feature_set.get_definitions(), feature_set.transform(labels)
    assert list(definitions) == ["feature", "description", "tables", "importance", "availability", "origin"]
    assert definitions["feature"].tolist() == list(features) and definitions["importance"].sum() == pytest.approx(1)
    assert ["orders.csv"] in definitions["tables"].tolist() and feature_set.score > 0.5
    assert list(feature_set.get_exclusions()) == ["table", "column", "reason"]


def test_rows_are_transformed_the_same_in_any_batch(tmp_path):
    shop = Shop(1)
    rows = shop.make_labels(24, START + 600 * DAY).iloc[[*range(24), 3, 3]].rename(index=lambda index: f"row {index}")
    feature_set = build_shop_feature_set(create_farm(tmp_path, shop.to_files("shop")), "shop", rows)
    expected = feature_set.transform(rows)
    assert expected.index.equals(rows.index) and set(map(str, expected.dtypes)) == {"float64", "str", "datetime64[us]"}
    for indices in ([], [0], [5], slice(None, None, -2)):
        pd.testing.assert_frame_equal(feature_set.transform(rows.iloc[indices]), expected.iloc[indices])
    odd = feature_set.transform(pd.DataFrame({"customer_id": ["unknown", None], "cutoff": "2023-01-01"}))
    assert odd.dtypes.equals(expected.dtypes) and odd["count"][0] == 0 and odd["count"].isna()[1]
    for empty in (pd.DataFrame(columns=rows.columns), pd.DataFrame({"customer_id": [None], "cutoff": [None]})):
        assert (result := feature_set.transform(empty)).dtypes.equals(expected.dtypes) and result["count"].isna().all()
    with pytest.raises(KGFarmError, match="no column 'cutoff'"):
        feature_set.transform(rows[["customer_id"]])
    with pytest.raises(KGFarmError, match="must have no time zone"):
        feature_set.transform(rows.assign(cutoff=rows["cutoff"].dt.tz_localize("UTC")))


def test_transform_keeps_the_backend(feature_set, labels):
    expected = feature_set.transform(labels)
    pd.testing.assert_frame_equal(feature_set.transform(pl.from_pandas(labels)).to_pandas(), expected)
    partitioned = feature_set.transform(dd.from_pandas(labels, npartitions=2))
    pd.testing.assert_frame_equal(partitioned.compute(scheduler="sync"), expected, check_dtype=False)


def test_saved_file_and_pickle_contain_no_rows_and_work_elsewhere(farm, feature_set, labels, tmp_path):
    expected = feature_set.transform(labels)
    feature_set.save(path := tmp_path / "features.json")
    assert str(farm.workspace.directory.parent) not in path.read_text()
    other = KGFarm(tmp_path / "workspace")
    with pytest.raises(KGFarmError, match="is not in the workspace"):
        other.load_feature_set(path).transform(labels)
    other.ingest(save_tables(tmp_path / "production", make_tables()), workers=1)
    pickled = pickle.dumps(feature_set)
    assert len(pickled) < 2000 + 1000 * len(feature_set)
    for restored in (other.load_feature_set(str(path)), pickle.loads(pickled), farm.load_feature_set("orders <30d>")):
        pd.testing.assert_frame_equal(restored.transform(labels), expected)
        pd.testing.assert_frame_equal(restored.get_definitions(), feature_set.get_definitions())
    for text, message in (
        (json.dumps(json.loads(path.read_text()) | {"format_version": 2}), "Upgrade KGFarm"),
        *((text, "not a valid feature set") for text in (path.read_text()[:-9], "[]", "{}")),
    ):
        path.write_text(text)
        with pytest.raises(KGFarmError, match=message):
            farm.load_feature_set(path)
    with pytest.raises(KGFarmError, match="Did you mean 'orders <30d>'"):
        farm.load_feature_set("orders_30d")


@pytest.mark.parametrize("store_name", ["sqlite", "delta"])
def test_transform_reads_a_changed_database_or_directory(tmp_path, store_name):
    orders, farm, store = make_tables()["orders.csv"], KGFarm(tmp_path / "workspace"), tmp_path / "data"
    store.mkdir()
    store = STORES[store_name](store)
    store.write_table("orders", orders[:500])
    farm.ingest(store.location, workers=1)
    feature_set = build_spend_features(farm)
    assert feature_set.transform(ROWS)["spend"].tolist() == sum_spend(orders[:500])
    store.write_table("orders", orders)
    assert feature_set.transform(ROWS)["spend"].tolist() == sum_spend(orders)


def test_warm_call_reads_no_file_until_one_changes(tmp_path, monkeypatch):
    monkeypatch.setattr("kglids_ingest.hashing._TIMESTAMP_RESOLUTION_NS", 0)
    orders = make_tables()["orders.csv"]
    feature_set = build_spend_features(create_farm(tmp_path, {"orders.csv": orders}))
    for _ in range(2):
        feature_set.transform(ROWS)
    with monkeypatch.context() as patch:
        patch.delattr(TableRecord, "_open_verified")
        assert feature_set.transform(ROWS)["spend"].tolist() == sum_spend(orders)
    changed = orders.assign(amount=orders["amount"] / 4, note="new").iloc[:, ::-1]
    save_tables(tmp_path / "lake", {"orders.csv": changed})
    assert feature_set.transform(ROWS)["spend"].tolist() == sum_spend(changed)
    for table, message in (
        (orders.drop(columns="amount"), "lost the column 'amount'.*affected are: spend\\.$"),
        (orders.assign(amount="much"), "'amount' of 'orders.csv' must have the type int.*affected are: spend\\.$"),
    ):
        save_tables(tmp_path / "lake", {"orders.csv": table})
        with pytest.raises(KGFarmError, match=message):
            feature_set.transform(ROWS)
    save_tables(tmp_path / "lake", {"orders.csv": orders[:0]})
    assert feature_set.transform(ROWS)["spend"].tolist() == [0, 0]
    (tmp_path / "lake/orders.csv").unlink()
    with pytest.raises(KGFarmError, match="file is missing.*affected are: spend, order_count"):
        feature_set.transform(ROWS)


def test_transform_follows_the_files_of_a_group(tmp_path):
    orders = make_tables()["orders.csv"]
    feature_set = build_spend_features(
        create_farm(tmp_path, {"orders_01.csv": orders[:400], "orders_02.csv": orders[400:800]})
    )
    assert feature_set.transform(ROWS)["spend"].tolist() == sum_spend(orders[:800])
    save_tables(
        tmp_path / "lake", {"orders_03.csv": orders[800:1200], "orders_04.csv": orders[1200:1600].assign(note=1)}
    )
    assert feature_set.transform(ROWS)["spend"].tolist() == sum_spend(orders[:1600])
    for path in (tmp_path / "lake").iterdir():
        path.unlink()
    save_tables(tmp_path / "lake", {"orders_05.csv": orders[1600:1800]})
    assert feature_set.transform(ROWS)["spend"].tolist() == sum_spend(orders[1600:1800])
    for table, message in (
        (orders[1800:].drop(columns="amount"), "'orders_06.csv' has lost the column 'amount'"),
        (orders[1800:].assign(amount="much"), "must have the type int, got int and string"),
    ):
        save_tables(tmp_path / "lake", {"orders_06.csv": table})
        with pytest.raises(KGFarmError, match=message):
            feature_set.transform(ROWS)


def test_text_keeps_its_values_and_a_table_is_not_replaced_by_its_namesake(tmp_path):
    customers = pd.DataFrame({"customer_id": [101, 102, 103], "consent": ["Y", "N", "U"]})
    farm = create_farm(tmp_path, {"customers.csv": customers, "archive/customers.csv": customers})
    builder = FeatureSetBuilder(farm)
    lookup = builder.relate(("customers.csv", ("customer_id",)))
    feature_set = builder.build({"consent": Lookup(CUSTOMER, lookup.rows, lookup.get_column("consent"))}, ROWS)
    save_tables(tmp_path / "lake", {"customers.csv": customers[:2]})
    assert feature_set.transform(ROWS)["consent"].tolist() == ["Y", "N"]
    (tmp_path / "lake/customers.csv").unlink()
    farm.ingest(tmp_path / "lake", workers=1)
    with pytest.raises(KGFarmError, match="is not in the workspace"):
        feature_set.transform(ROWS)


def test_named_set_is_versioned_reused_and_exported(farm_copy, feature_set, labels, tmp_path):
    second = farm_copy.synthesize_features(
        labels.rename(columns={"customer_id": "id"}), "label", keys={"id": "customer"}, name=feature_set.name
    )
    assert second.version == 2 and "feature set orders <30d>" in second.get_definitions()["origin"].tolist()
    assert len(second.transform(ROWS.rename(columns={"customer_id": "id"}))) == 2
    match = farm_copy.identify_features("customers").iloc[0]
    assert (match["feature_view"], match["features"]) == (feature_set.name, second.feature_names)
    assert feature_set.name not in farm_copy.identify_features("order")["feature_view"].tolist()
    farm_copy.set_availability_delay("orders", "3d")
    farm_copy.ingest(save_tables(tmp_path / "more", {"a.csv": {"x": [1, 2]}}), workers=1)
    definitions = farm_copy.synthesize_features(labels, "label").get_definitions()
    assert set(definitions["origin"][definitions["feature"].str.contains("orders")]) == {"search"}
    farm_copy.undo_correction(farm_copy.get_corrections()["correction"].iloc[0])
    farm_copy.export_graph(tmp_path / "graph.trig")
    (imported := KGFarm(tmp_path / "imported")).import_graph(tmp_path / "graph.trig")
    listing = imported.get_feature_sets()[["version", "entities", "score"]]
    assert listing.to_numpy().tolist() == [[1, ["customer"], feature_set.score], [2, ["customer"], second.score]]
    first = imported.load_feature_set(feature_set.name, version=1)
    pd.testing.assert_frame_equal(first.transform(ROWS), feature_set.transform(ROWS))
    with pytest.raises(KGFarmError, match=r"one of \[1, 2\], got 3"):
        imported.load_feature_set(feature_set.name, version=3)


@pytest.mark.parametrize(
    "arguments",
    [
        {"max_features": 0},
        {"time_budget": "1m"},
        {"time_budget": -1},
        {"name": ""},
        {"seed": None},
        {"target": ["label"]},
    ],
)
def test_invalid_arguments_raise(farm, labels, arguments):
    with pytest.raises(KGFarmError, match=f"^{next(iter(arguments))} must be"):
        farm.synthesize_features(**{"labels": labels, "target": "label"} | arguments)


def test_display_escapes_names_and_draws_the_paths(farm, feature_set):
    builder = FeatureSetBuilder(farm)
    customers = builder.relate(("customers", ("customer_id",)))
    tier = Lookup(CUSTOMER, customers.rows, customers.get_column("<b>tier</b>"))
    page = ElementTree.fromstring(builder.build({"<script>": tier}, ROWS)._repr_html_())
    assert "<script>" in "".join(page.itertext()) and page.find(".//script") is None
    assert [text.text for text in page.iterfind("svg/g/text")][3:] == ["customers", "on customer_id", "100%"]
    assert "orders &lt;30d&gt;, version 1" in feature_set._repr_html_()


def test_transformer_works_in_a_pipeline(farm, labels):
    X, y, is_train = labels.drop(columns="label"), labels["label"], labels["cutoff"] < "2024-09-01"
    synthesizer = FeatureSynthesizer(farm, time_column="cutoff", max_features=3)
    pipeline = clone(make_pipeline(synthesizer, Preparer(), LinearRegression())).fit(X[is_train], y[is_train])
    assert pickle.loads(pickle.dumps(pipeline)).score(X[~is_train], y[~is_train]) > 0.5
    assert list(pipeline[0].get_feature_names_out()) == list(pipeline[0].transform(X))
    with pytest.raises(KGFarmError, match="not fitted"):
        synthesizer.transform(X)
    with pytest.raises(KGFarmError, match="requires y"):
        synthesizer.fit(X)


def test_commands_go_from_labels_to_new_rows(farm_copy, labels, tmp_path, monkeypatch):
    def run_cli(command, exit_code=0):
        result = CliRunner().invoke(main, ["-w", str(farm_copy.workspace.directory), *command.split()])
        assert result.exit_code == exit_code, result.output
        return result.output

    monkeypatch.chdir(tmp_path)
    run_cli("labels customer orders --horizon 30 --cutoffs 5 -o labels.csv")
    assert (
        pd.read_csv("labels.csv")["label"].tolist()
        == labels["label"][labels["cutoff"] >= labels["cutoff"].unique()[-5]].tolist()
    )
    run_cli("synthesize labels.csv --key customer_id=customer --time-budget 60 --name recent --save set.json -o X.csv")
    run_cli("compute-features set.json labels.csv -o again.csv")
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), pd.read_csv("X.csv"))
    assert "recent" in run_cli("feature-sets") and "importance" in run_cli("feature-sets recent")
    assert run_cli("feature-sql recent --dialect spark").startswith("WITH")
    assert "is an input file" in run_cli("compute-features recent labels.csv -o labels.csv", exit_code=1)
