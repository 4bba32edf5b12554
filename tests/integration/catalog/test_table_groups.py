import shutil

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from kgfarm import KGFarm, KGFarmError
from kgfarm.catalog.keys.corrections import Correction
from kgfarm.catalog.keys.model import KeyColumns
from kgfarm.catalog.tables import TableRecord, get_tables
from kgfarm.cli import main
from tests.support.graphs import get_quads
from tests.support.key_datasets import create_farm, format_key_pairs, save_tables

CUSTOMERS = pd.DataFrame({"customer_id": range(1, 41), "age": np.arange(40) % 17 + 20})
KEY_CLASS = "http://kgfarm.com/ontology/Key"
SALES_KEY = ("customer_id", "customers", "customer_id")


def make_sales(year, row_count=120):
    rng = np.random.default_rng(year)
    return pd.DataFrame(
        {
            "sale_id": year * 1000 + np.arange(row_count),
            "customer_id": rng.integers(1, 41, row_count),
            "sale_date": pd.Timestamp(year, 1, 1) + pd.to_timedelta(np.sort(rng.integers(0, 365, row_count)), "D"),
            "amount": rng.uniform(1, 99, row_count).round(2),
        }
    )


def make_shop_tables(*years):
    return {"customers.csv": CUSTOMERS} | {f"sales_{year}.csv": make_sales(year) for year in years}


def make_measurements(seed, row_count=600):
    return pd.DataFrame(np.random.default_rng(seed).random((row_count, 2)), columns=["width", "height"])


def make_answers(seed, row_count=3000, level_count=12):
    """Return rows with no id and no nearly unique column."""
    levels = np.random.default_rng(seed).integers(0, level_count, (row_count, 4))
    return pd.DataFrame(levels, columns=["age", "size", "mood", "rank"]).assign(mood=lambda rows: rows["mood"] / 2)


def make_snapshot(seed, **columns):
    return CUSTOMERS.assign(age=np.random.default_rng(seed).integers(18, 90, 40), **columns)


def get_groups(farm):
    return farm.get_tables().groupby("group")["table"].agg(sorted).to_dict()


def ingest_changes(farm, directory, added=None, removed=()):
    for name in removed:
        (directory / "lake" / name).unlink()
    farm.ingest(save_tables(directory / "lake", added or {}), workers=1, progress=False)


def store_correction(farm, correction):
    """Store `correction` on exactly the table that it names."""
    with farm.workspace.write() as graph:
        graph.replace_graph(correction.iri, correction.to_triples())


SALES, NEXT_SALES = make_sales(2023), make_sales(2024)
UNDATED, NEXT_UNDATED = SALES.drop(columns="sale_date"), NEXT_SALES.drop(columns="sale_date")
STOCK = pd.DataFrame({"store_id": np.repeat(range(30), 20), "item_id": np.tile(range(20), 30)})
GROUP_CASES = {
    "years": ({"sales_2023.csv": SALES, "sales_2024.parquet": NEXT_SALES.iloc[:, ::-1]}, "sales_*"),
    "months": ({"SalesJan.csv": UNDATED, "SalesFeb.csv": NEXT_UNDATED}, "Sales*.csv"),
    "dates": ({"2024-01-01.csv": SALES, "2024-01-02.csv": NEXT_SALES}, "*.csv"),
    "splits": ({"train.csv": make_measurements(0), "test.csv": make_measurements(1)}, "*.csv"),
    "few_values": ({f"wave{n}.csv": make_answers(n, 1000 * n) for n in (1, 2, 3)}, "wave*.csv"),
    "common_rows": ({f"wave{n}.csv": make_answers(n, 1000 * n, 6) for n in (1, 2, 3)}, "wave*.csv"),
    "all_rows_common": ({f"wave{n}.csv": make_answers(n, 1000 * n, 2) for n in (1, 2, 3)}, "wave*.csv"),
    "restarting_ids": ({"q1.csv": SALES, "q2.csv": NEXT_SALES.assign(sale_id=SALES["sale_id"])}, "*.csv"),
    "edge_duplicates": ({"part1.csv": UNDATED[:62], "part2.csv": UNDATED[59:]}, "part*.csv"),
    "empty_member": ({"sales_1.csv": SALES, "sales_2.csv": SALES[:0], "sales_3.csv": NEXT_SALES}, "sales_*.csv"),
    "dated_snapshots": ({f"day{n}.csv": make_snapshot(n, day=f"2024-01-2{n}") for n in range(3)}, "day*.csv"),
    "constant_column": ({f"{name}.csv": make_snapshot(0, region=name) for name in ("north", "south")}, "*.csv"),
    "disjoint_own_id": ({"sales_online.csv": UNDATED, "sales_retail.csv": NEXT_UNDATED}, "sales_*.csv"),
    "regions_by_year": (
        {f"{name}_{n}.csv": make_snapshot(n, region=name, year=n) for name in ("east", "west") for n in (2023, 2024)},
        "*.csv",
    ),
}
SEPARATE_CASES = {
    "lookups": {"colors.csv": {"id": [1, 2, 3], "name": [*"rgb"]}, "sizes.csv": {"id": [4, 5, 6], "name": [*"SML"]}},
    "codes": {
        "country.csv": {"code": ["DK", "SE", "NO"], "name": ["Denmark", "Sweden", "Norway"], "updated": "2024-01-20"},
        "currency.csv": {"code": ["DKK", "SEK", "EUR"], "name": ["Krone", "Krona", "Euro"], "updated": "2024-01-21"},
    },
    "entities": {"purchases.csv": SALES, "returns.csv": NEXT_SALES},
    "foreign_id": {"gold.csv": make_snapshot(0)[:20], "silver.csv": make_snapshot(0)[20:], "customer.csv": {"a": [1]}},
    "copies": {"orders.csv": SALES, "orders (1).csv": SALES, "orders.parquet": SALES},
    "version": {"orders.csv": SALES, "orders_v2.csv": SALES.assign(amount=1.5)},
    "snapshots": {"customers_2023.csv": make_snapshot(0), "customers_2024.csv": make_snapshot(1)},
    "composite_snapshots": {f"stock_{n}.csv": STOCK.assign(level=make_measurements(n)["width"]) for n in (1, 2)},
    "labeled_snapshots": {
        f"budget_{n}.csv": {"item": ["total", "total", *(f"item {i}" for i in range(n, n + 30))], "cost": range(32)}
        for n in (10, 20)
    },
    "cumulative": {f"sales_{n}.csv": SALES[: 40 * n] for n in (1, 2, 3)},
    "rolling_windows": {f"sales_{n}.csv": SALES[20 * n : 20 * n + 40] for n in range(5)},
    "shuffled_subset": {"x1.csv": make_measurements(0, 3000), "x2.csv": make_measurements(0, 3000).sample(900)},
    "subset_of_few_values": {
        "wave1.csv": make_answers(0),
        "wave2.parquet": make_answers(0).sample(900, random_state=0),
    },
    "superset_of_few_values": {"wave1.csv": make_answers(0).sample(90, random_state=0), "wave2.csv": make_answers(0)},
    "subset_of_common_rows": {
        f"wave{n}.csv": make_answers(0, 3000, 6).sample(1000 * n, random_state=n) for n in (1, 3)
    },
    "shuffled_common_rows": {f"wave{n}.csv": make_answers(0, 3000, 3).sample(frac=1, random_state=n) for n in (1, 2)},
    "opaque_header": {f"{name}.csv": {"C1": range(9), "C2": name, "C3": 1.5} for name in ("visit", "dose")},
    "naive_and_aware": {
        "sales_2023.parquet": SALES,
        "sales_2024.parquet": NEXT_SALES.assign(sale_date=NEXT_SALES["sale_date"].dt.tz_localize("UTC")),
    },
}


@pytest.fixture(scope="module")
def case_farm(tmp_path_factory):
    cases = {name: tables for name, (tables, _) in GROUP_CASES.items()} | SEPARATE_CASES
    files = {f"{case}/{name}": table for case, tables in cases.items() for name, table in tables.items()}
    return create_farm(tmp_path_factory.mktemp("cases"), files)


@pytest.mark.parametrize("case", GROUP_CASES)
def test_parts_of_one_table_form_a_group(case_farm, case):
    tables, pattern = GROUP_CASES[case]
    assert get_groups(case_farm).get(f"{case}/{pattern}") == sorted(f"{case}/{name}" for name in tables)


@pytest.mark.parametrize("case", SEPARATE_CASES)
def test_same_schema_alone_forms_no_group(case_farm, case):
    assert case_farm.get_tables().query("dataset == @case")["group"].isna().all()


def test_stray_copies_do_not_dissolve_a_group(tmp_path):
    snapshots = {f"ages_{year}.csv": make_snapshot(year, year=year) for year in (2023, 2024)}
    regions = {f"map/{name}.csv": make_snapshot(0, region=name) for name in ("north", "south")}
    copies = {"sales_2023 (1).csv": SALES, "sales.csv": pd.concat([SALES, NEXT_SALES]), "sales_2024_old.csv": SALES}
    copies |= {"ages.csv": pd.concat(snapshots.values()), "map/north_backup.csv": regions["map/north.csv"]}
    assert get_groups(create_farm(tmp_path, make_shop_tables(2023, 2024) | snapshots | regions | copies)) == {
        "ages_*.csv": list(snapshots),
        "map/*.csv": list(regions),
        "sales_*.csv": ["sales_2023.csv", "sales_2024.csv"],
    }


def test_one_pattern_with_two_schemas_forms_two_groups(tmp_path):
    tables = make_shop_tables(2021, 2022) | {f"sales_{n}.csv": make_sales(n).assign(tax=0.5) for n in (2023, 2024)}
    farm = create_farm(tmp_path, tables)
    assert list(get_groups(farm)) == ["sales_*.csv", "sales_*.csv#2"] and "tax" in farm.load_table("sales_*.csv#2")
    with pytest.raises(KGFarmError, match="2 tables are named 'sales'"):
        farm.load_table("sales")


def test_sheets_of_a_workbook_form_a_group_in_calendar_order(tmp_path):
    with pd.ExcelWriter(tmp_path / "sales.xlsx") as writer:
        NEXT_SALES.to_excel(writer, sheet_name="February", index=False)
        SALES.to_excel(writer, sheet_name="January", index=False)
    farm = KGFarm(tmp_path / "workspace")
    farm.ingest(tmp_path / "sales.xlsx", workers=1)
    assert list(get_groups(farm)) == ["sales.xlsx/*"] and farm.load_table("sales")["sale_id"].is_monotonic_increasing


def test_members_stay_tables_and_their_names_resolve_to_the_group(tmp_path):
    farm = create_farm(tmp_path, make_shop_tables(2023, 2024))
    assert set(farm.get_columns()["table"]) == set(farm.get_tables()["table"]) == set(make_shop_tables(2023, 2024))
    assert [len(farm.load_table(name)) for name in ("sales_2023", "sales", "sales_*.csv")] == [120, 240, 240]
    assert farm.get_keys("sales_2024")["fk_table"].tolist() == ["sales_*.csv"]
    assert [len(farm.named_query("keys", fk_table=name, kind=KEY_CLASS)) for name in ("sales", "sales_2024")] == [1, 1]
    assert farm.get_join_path("customers", "sales_2023")["right_table"].tolist() == ["sales_*.csv"]
    assert farm.recommend_joinable_tables("customers")["table"].tolist() == ["sales_*.csv"]
    assert farm.recommend_unionable_tables("sales_2023")["table"][0] == "sales_2024.csv"
    assert "sales_*.csv" in set(farm.identify_features("customer")["table"]) & set(farm.search("sale")["table"])
    assert farm.enrich(CUSTOMERS, "sales_2023", as_of="2030-01-01")["sales_count"].sum() == 240
    assert farm.export_feast(tmp_path / "feast", ["sales_2024"])["feature_view"].tolist() == ["sales"]
    assert len(pd.read_parquet(tmp_path / "feast/data/sales.parquet")) == 240


def test_load_table_unifies_types_without_loss(tmp_path):
    first = {"id": [1, 2], "seed": [1, None], "price": [1, 2], "note": None, "day": None, "big": [2**60 + 1, 1]}
    second = {"id": [3, 4], "seed": ["Q", "07"], "price": [0.5, 1], "note": "a", "day": "2024-01-30", "big": [0.5, 1]}
    farm = create_farm(tmp_path, {"rows_9.csv": first, "rows_10.csv": second})
    rows = farm.load_table("rows")
    assert rows["seed"].fillna("null").tolist() == ["1", "null", "Q", "07"]
    assert rows["price"].tolist() == [1, 2, 0.5, 1] and rows["big"].tolist() == [str(2**60 + 1), "1", "0.5", "1"]
    assert rows["day"].dtype.kind == "M" and rows["day"].isna().tolist() == rows["note"].isna().tolist()
    group = farm.named_query("table_groups")["group"][0]
    types = {row.name: row.type for row in farm.workspace.read().select_rows("column_vectors", table=group)}
    assert types == {"id": "int", "seed": "string", "price": "float", "note": "string", "day": "date", "big": "string"}


@pytest.mark.parametrize("seed", range(4))
def test_group_equals_the_same_rows_in_one_file(tmp_path, seed):
    rng = np.random.default_rng(seed)
    sales = make_sales(2020 + seed, rng.integers(150, 1000))
    sales["amount"] = sales["amount"].mask(rng.random(len(sales)) < 0.1)
    items = pd.DataFrame({"sale_id": rng.choice(sales["sale_id"], 500), "weight": rng.random(500).round(3)})
    tables = {"customers": CUSTOMERS, "sales": sales, "items": items}
    parts = {
        f"{name}_{index}.csv": table.iloc[rows, rng.permutation(table.shape[1]) if index else slice(None)]
        for name, table in tables.items()
        for index, rows in enumerate(np.array_split(np.arange(len(table)), rng.integers(2, 12)))
    }
    farms = create_farm(tmp_path / "parts", parts), create_farm(tmp_path, {f"{n}.csv": t for n, t in tables.items()})
    labels = CUSTOMERS[["customer_id"]].assign(cutoff=rng.choice(sales["sale_date"], 40))

    def collect_results(farm):
        options = farm.search_enrichment_options(labels)
        listings = [farm.get_keys()[["key", "containment"]], farm.get_entities(), farm.get_feature_views()]
        listings.append(options.drop(columns="score"))
        return [
            *(frame.replace(r"_\*", "", regex=True) for frame in listings),
            *(farm.enrich(labels, option) for option in options.itertuples()),
        ]

    assert len(get_groups(farms[0])) == 3 and len(farms[0].get_keys()) == 2
    for actual, expected in zip(*map(collect_results, farms), strict=True):
        pd.testing.assert_frame_equal(actual, expected)


def test_incremental_ingest_equals_clean_ingest_and_reads_no_member(tmp_path, monkeypatch):
    refunds = {"refunds.csv": {"sale_id": [2022_005, 2022_006, 2023_007, 2023_008] * 2, "fee": 1.5}}
    coupons = {"other/coupons.csv": {"code": [f"C-{n}" for n in range(60)] * 2, "rate": 0.5}}
    codes = {f"codes_{n}.csv": {"code": [f"C-{30 * n + i}" for i in range(30)], "value": 1.5} for n in (0, 1)}
    farm = create_farm(tmp_path, make_shop_tables(2022) | refunds | coupons)
    monkeypatch.setattr(TableRecord, "load", lambda self, columns=None: pytest.fail(f"{self.name} was read"))
    for added, removed in [
        (make_shop_tables(2023, 2024) | codes, []),
        ({"sales_2023.csv": make_sales(2023, 50)}, ["sales_2022.csv"]),
        ({"sales_2024.csv": SALES}, ["codes_0.csv", "codes_1.csv"]),
        (make_shop_tables(2024) | codes, []),
        ({}, ["sales_2023.csv", "codes_0.csv"]),
    ]:
        before = get_quads(farm)
        ingest_changes(farm, tmp_path, added, removed)
        incremental, sketches = get_quads(farm), set(farm.workspace.sketch_directory.iterdir())
        shutil.rmtree(farm.workspace.cache_directory)
        farm.forget_source("lake")
        ingest_changes(farm, tmp_path)
        assert before != incremental == get_quads(farm) and sketches == set(farm.workspace.sketch_directory.iterdir())


@pytest.mark.parametrize("years", [[2022], [2022, 2023]])
def test_corrections_survive_any_change_of_members(tmp_path, years):
    farm, group_iris = create_farm(tmp_path, make_shop_tables(*years)), set()
    farm.reject_key("sales_2022", *SALES_KEY)
    farm.rename_entity("sale", "receipt")
    for added, removed in [
        (make_shop_tables(2023), []),
        (make_shop_tables(2024), ["sales_2022.csv"]),
        ({}, ["sales_2023.csv"]),
        (make_shop_tables(2025), []),
    ]:
        ingest_changes(farm, tmp_path, added, removed)
        group_iris |= set(farm.named_query("table_groups")["group"])
        assert farm.get_keys().empty and "receipt" in set(farm.get_entities()["entity"])
    assert len(group_iris) == 1
    ingest_changes(farm, tmp_path, {f"sales_{year}.csv": make_sales(year).assign(tax=0.5) for year in (2024, 2025)})
    assert farm.get_keys().empty and set(farm.get_corrections()["table"]) == {"sales_*.csv"}


def test_later_correction_replaces_that_of_a_member(tmp_path):
    farm = create_farm(tmp_path, make_shop_tables(2023))
    farm.reject_key("sales_2023", *SALES_KEY)
    ingest_changes(farm, tmp_path, make_shop_tables(2024))
    farm.confirm_key("sales_2024", *SALES_KEY)
    assert farm.get_keys()["status"].tolist() == farm.get_corrections()["value"].tolist() == ["confirmed"]
    ingest_changes(farm, tmp_path, removed=["sales_2024.csv"])
    farm.reject_key("sales_2023", *SALES_KEY)
    ingest_changes(farm, tmp_path, make_shop_tables(2024))
    assert farm.get_keys().empty
    farm.undo_correction(farm.get_corrections()["correction"].item())
    assert farm.get_keys()["status"].tolist() == ["found"]


def test_declared_key_follows_a_parent_group_in_another_dataset(tmp_path):
    farm = create_farm(tmp_path, make_shop_tables(2023, 2024) | {"other/notes.csv": {"ref": [2023_001, 2024_001]}})
    farm.declare_key("notes", "ref", "sales", "sale_id")
    ingest_changes(farm, tmp_path, removed=["sales_2023.csv"])
    assert farm.get_keys("notes")[["pk_table", "containment"]].values.tolist() == [["sales_2024.csv", 0.5]]
    ingest_changes(farm, tmp_path, removed=["sales_2024.csv"])
    assert farm.named_query("key_ends").empty


def test_dropped_view_of_a_deleted_file_does_not_drop_its_siblings(tmp_path):
    farm = create_farm(tmp_path, {"ages_2023.csv": make_snapshot(0), "ages_2024.csv": make_snapshot(1)})
    farm.drop_feature_view("ages_2023")
    ingest_changes(farm, tmp_path, removed=["ages_2023.csv"])
    assert farm.get_feature_views()["table"].tolist() == ["ages_2024.csv"]


def test_correction_of_a_part_file_applies_to_the_enclosing_table(tmp_path):
    farm = create_farm(tmp_path, make_shop_tables(2023))
    child, parent = (get_tables(farm.workspace.read()).find(name).iri for name in ("sales_2023", "customers"))
    columns = KeyColumns(child / "year=1" / "part-0.parquet", ("customer_id",), parent / "0.parquet", ("customer_id",))
    store_correction(farm, Correction.from_key(columns, "rejected"))
    ingest_changes(farm, tmp_path, make_shop_tables(2024))
    assert farm.get_keys().empty and farm.get_corrections()["table"].tolist() == ["sales_*.csv"]


def test_ungroup_separates_a_member_or_all_members_until_undone(tmp_path):
    farm = create_farm(tmp_path, make_shop_tables(2022, 2023, 2024))
    before = get_quads(farm)
    result = CliRunner().invoke(main, ["-w", str(farm.workspace.directory), "correct", "ungroup", "sales_2022"])
    assert result.exit_code == 0, result.output
    ingest_changes(farm, tmp_path)
    assert get_groups(farm) == {"sales_*.csv": ["sales_2023.csv", "sales_2024.csv"]} and len(farm.get_keys()) == 2
    with pytest.raises(KGFarmError, match="must be a table group or a member of one, got 'sales_2022.csv'"):
        farm.ungroup_table("sales_2022")
    farm.ungroup_table("sales")
    assert not get_groups(farm) and len(format_key_pairs(farm.get_keys())) == 3
    for correction in farm.get_corrections()["correction"]:
        farm.undo_correction(correction)
    assert get_quads(farm) == before


def test_enrich_command_reads_a_group_and_does_not_overwrite_a_member(tmp_path):
    farm = create_farm(tmp_path, make_shop_tables(2023, 2024))
    arguments = ["-w", str(farm.workspace.directory), "enrich", "sales", "--with", "customers", "-o"]
    assert CliRunner().invoke(main, [*arguments, str(tmp_path / "lake/sales_2024.csv")]).exit_code != 0
    assert CliRunner().invoke(main, [*arguments, str(tmp_path / "out.csv")]).exit_code == 0
    assert pd.read_csv(tmp_path / "out.csv")["age"].count() == 240


def test_imported_group_is_joined_without_stored_sketches(tmp_path):
    create_farm(tmp_path, make_shop_tables(2023, 2024)).export_graph(tmp_path / "graph.nq")
    farm = KGFarm(tmp_path / "imported")
    farm.import_graph(tmp_path / "graph.nq")
    assert farm.enrich(CUSTOMERS, "sales", as_of="2030-01-01")["sales_count"].sum() == 240
