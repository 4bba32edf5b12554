import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from kgfarm import KGFarm, KGFarmError
from kgfarm.catalog.column_store import get_column_store
from kgfarm.catalog.keys.features import MAX_CANDIDATES_PER_COLUMN
from kgfarm.cli import main
from kglids_ingest.tables import ColumnProfile, LogicalType
from tests.support.graphs import get_quads
from tests.support.key_datasets import AIRPORT_CODES, create_farm, format_key_pairs, make_airline_tables, save_tables

EXPECTED_SINGLE_KEYS = {
    "flights.origin airports.faa",
    "flights.dest airports.faa",
    "flights.plane_id planes.plane_id",
    "flights.employee_id employees.id",
    "employees.reports_to employees.id",
    "levels.station airports.faa",
}


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    return create_farm(tmp_path_factory.mktemp("airline"), make_airline_tables())


@pytest.fixture
def farm_copy(farm, tmp_path):
    """A copy of the workspace that a test may modify. It refers to the same data files."""
    return KGFarm(shutil.copytree(farm.workspace.directory, tmp_path / "workspace"))


def test_discovery_finds_exactly_the_expected_single_column_keys(farm):
    keys = farm.get_keys()
    assert format_key_pairs(keys[~keys["composite"]]) == EXPECTED_SINGLE_KEYS
    assert keys.set_index("fk_column").loc["plane_id", "containment"] == pytest.approx(40 / 46, abs=0.001)
    assert keys["confidence"].between(0.5, 1).all() and keys["evidence"].str.contains("% of its values").all()


def test_composite_key_has_one_row_per_column_pair(farm):
    keys = farm.get_keys("route_seasons")
    assert format_key_pairs(keys) == {"flights.year route_seasons.year", "flights.route_key route_seasons.route_key"}
    assert keys["composite"].all() and keys["key"].nunique() == 1


def test_candidates_are_limited_per_column_and_stored_with_features(tmp_path):
    tables = {f"t{index}.csv": {"id": range(1, 21), f"x{index}": 0.5} for index in range(12)}
    farm = create_farm(tmp_path, tables | {"notes.csv": {"thing_id": [1, 2, 2, 3], "text": "a"}})
    candidates = farm.get_keys(candidates=True)
    assert list(candidates["status"]) == ["passed over"] * MAX_CANDIDATES_PER_COLUMN
    assert farm.named_query("key_features")["containment"].tolist() == [1.0] * MAX_CANDIDATES_PER_COLUMN


def test_child_columns_inherit_the_parent_entity(farm):
    entities = farm.get_entities().groupby("entity")["column"].agg(sorted)
    assert entities["airport"] == ["dest", "faa", "origin", "station"]
    assert entities["employee"] == ["employee_id", "id", "reports_to"]
    views = farm.get_feature_views().set_index("feature_view")
    assert views.loc["air/flights", "entities"][0] == "flight"
    assert views.loc["air/flights", "features"] == ["origin", "dest", "bags", "delay"]
    assert views.loc["air/employees", "features"] == ["birth_date"]
    assert views["event_time"].dropna().to_dict() == {"air/flights": "year", "air/route_seasons": "year"}


def test_identify_features_matches_synonyms_and_follows_joins(farm):
    matches = farm.identify_features("Flights", "delay").set_index("feature_view")
    assert matches.index[0] == "air/flights" and matches["features"].iloc[0] == ["origin", "dest", "bags"]
    assert matches.loc["air/airports", ["features", "joins"]].tolist() == [["altitude"], 1]
    assert farm.identify_features("staff")["table"][0] == "air/employees.csv"
    with pytest.raises(KGFarmError, match="Did you mean 'airport'"):
        farm.identify_features("ariport", "delay")
    with pytest.raises(KGFarmError, match="Did you mean 'delay'"):
        farm.identify_features("flight", "dealy")


def test_identify_features_matches_part_of_compound_word(tmp_path):
    farm = create_farm(tmp_path, {"usgs.csv": {"quake_id": range(1, 9), "depth": 1.5, "magnitude": np.arange(8) / 2}})
    assert farm.identify_features("earthquake", "magnitude")[["key", "features"]].values.tolist() == [
        ["quake_id", ["depth"]]
    ]


def test_joinable_tables_need_no_key_and_join_paths_follow_keys(farm):
    joinable = farm.recommend_joinable_tables("levels", 3)
    assert set(joinable["table"][:2]) == {"air/airports.csv", "air/planes.parquet"}
    assert joinable["table"][2] == "air/flights.csv" and joinable["score"].is_monotonic_decreasing
    path = farm.get_join_path("levels", "planes")
    assert path["right_table"].tolist() == ["air/airports.csv", "air/flights.csv", "air/planes.parquet"]
    assert farm.get_join_path("train", "planes").empty


def test_incremental_ingest_equals_clean_ingest(tmp_path):
    farm, data_directory = create_farm(tmp_path, make_airline_tables()), tmp_path / "lake"
    changes = [
        lambda: save_tables(data_directory, {"geo/stations.csv": {"station": [*AIRPORT_CODES, "ZZZ"], "height": 1.5}}),
        lambda: save_tables(
            data_directory, {"maps/sites.csv": {"station": [*AIRPORT_CODES, "ZZZ", "ZZY"], "soil": "clay"}}
        ),
        lambda: shutil.rmtree(data_directory / "maps"),
        lambda: (data_directory / "geo/stations.csv").unlink(),
        lambda: save_tables(data_directory, {"air/airports.csv": {"iata": AIRPORT_CODES[:60], "runways": 2}}),
        lambda: shutil.rmtree(data_directory / "air"),
    ]
    for apply_change in changes:
        before = get_quads(farm)
        apply_change()
        farm.ingest(data_directory, workers=1)
        incremental = get_quads(farm)
        shutil.rmtree(farm.workspace.cache_directory)
        farm.forget_source("lake")
        farm.ingest(data_directory, workers=1)
        assert before != incremental == get_quads(farm)


def test_corrections_persist_across_ingest_become_labels_and_can_be_undone(tmp_path):
    farm = create_farm(tmp_path, make_airline_tables())
    farm.reject_key("flights", "dest", "airports", "faa")
    farm.reject_key(farm.get_keys("levels"))
    farm.confirm_key(farm.get_keys("planes")["key"][0])
    farm.declare_key("levels", "plane_id", "planes", "plane_id")
    farm.rename_entity("airport", "aerodrome")
    farm.drop_feature_view("employees")
    farm.ingest(save_tables(tmp_path / "lake", make_airline_tables(seed=1)), workers=1)

    keys = farm.get_keys()
    rejected = {"flights.dest airports.faa", "levels.station airports.faa"}
    assert format_key_pairs(keys[~keys["composite"]]) == EXPECTED_SINGLE_KEYS - rejected | {
        "levels.plane_id planes.plane_id"
    }
    assert sorted(farm.named_query("training_keys")["verdict"]) == ["confirmed", "declared", "rejected", "rejected"]
    assert farm.identify_features("aerodrome")["table"][0] == "air/airports.csv"
    options = farm.search_enrichment_options(farm.load_table("flights"))
    assert "air/employees.csv" not in {*farm.get_feature_views()["table"], *options["table"]}
    assert ["dest"] not in options.loc[options["table"] == "air/airports.csv", "left_on"].tolist()
    for correction in farm.get_corrections()["correction"]:
        farm.undo_correction(correction)
    assert format_key_pairs(farm.get_keys().query("not composite")) == EXPECTED_SINGLE_KEYS


def test_declared_key_becomes_enrichment_option(farm_copy):
    farm_copy.declare_key("flights", "bags", "planes", "plane_id")
    options = farm_copy.search_enrichment_options(farm_copy.load_table("flights"))
    assert ["bags"] in options.loc[options["table"] == "air/planes.parquet", "left_on"].tolist()


def test_set_entity_column_moves_entity(farm_copy):
    farm_copy.set_entity_column("flight", "bags")
    assert farm_copy.get_entities().query("entity == 'flight'")["column"].tolist() == ["bags"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda farm: farm.declare_key("flights", "orign", "airports", "faa"), "Did you mean 'origin'"),
        (
            lambda farm: farm.declare_key("flights", ["origin", "dest"], "airports", "faa"),
            "same number of distinct columns",
        ),
        (lambda farm: farm.declare_key("flights", "origin", "airports"), "pk_column is missing"),
        (lambda farm: farm.declare_key("flights", "origin", "flights", "origin"), "pk_column must differ"),
        (lambda farm: farm.reject_key(3), "fk_table"),
        (lambda farm: farm.rename_entity("plane", "jet"), "Pass table too"),
        (lambda farm: farm.set_event_time("flights", "origin"), "contains no timestamps"),
        (lambda farm: farm.undo_correction("x"), "correction 'x'"),
    ],
)
def test_invalid_correction_raises(farm, call, message):
    with pytest.raises(KGFarmError, match=message):
        call(farm)


def test_keys_are_retained_without_sketches_and_files(tmp_path):
    farm = create_farm(tmp_path, make_airline_tables())
    before = format_key_pairs(farm.get_keys())
    for directory in (farm.workspace.sketch_directory, farm.workspace.cache_directory, tmp_path / "lake"):
        shutil.rmtree(directory)
    farm = KGFarm(farm.workspace.directory)
    farm.rename_entity("airport", "aerodrome")
    assert format_key_pairs(farm.get_keys()) == before
    assert farm.search_enrichment_options(pd.DataFrame({"faa": AIRPORT_CODES})).empty


def test_corrupt_value_index_is_rebuilt(farm_copy):
    for path in farm_copy.workspace.cache_directory.glob("value-index*"):
        path.write_bytes(b"x")
    assert "air/planes.parquet" in set(farm_copy.recommend_joinable_tables("levels")["table"])


def test_ingest_does_not_import_scikit_learn(tmp_path):
    code = (
        "import sys; from kgfarm import KGFarm; farm = KGFarm(sys.argv[1]); farm.ingest(sys.argv[2], workers=1);"
        "assert len(farm.get_keys()) and 'sklearn' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", code, tmp_path / "w", save_tables(tmp_path / "lake", make_airline_tables())], check=True
    )


def test_cli_commands_for_keys_and_enrichment(farm_copy, tmp_path):
    def run_cli(*arguments):
        result = CliRunner().invoke(main, ["-w", str(farm_copy.workspace.directory), *map(str, arguments)])
        assert result.exit_code == 0, result.output
        return result.output

    assert "altitude" in run_cli("features", "flight", "delay") and "airport" in run_cli("entities") + run_cli("views")
    assert "air/airports.csv" in run_cli("joinable", "levels") and "faa" in run_cli("join-path", "flights", "airports")
    run_cli("correct", "key", "reject", "flights", "airports", "--on", "dest", "faa")
    assert "rejected" in run_cli("keys", "--candidates") and "(dest)" in run_cli("corrections")
    assert "seats" in run_cli("options", "flights")
    assert "matched" in run_cli("enrich", "flights", "--with", "planes", "--with", "1", "-o", tmp_path / "out.csv")
    assert (
        pd.read_csv(tmp_path / "out.csv")["seats"].notna().sum()
        == (farm_copy.load_table("flights")["plane_id"] <= 40).sum()
    )


def test_entity_name_without_tokens_matches_exactly(demo_data_directory, tmp_path):
    farm = KGFarm(tmp_path)
    farm.ingest(demo_data_directory / "shop")
    farm.rename_entity("product", "197")
    assert farm.identify_features("197", "price")["table"][0] == "products.csv"


def test_ambiguous_entity_name_is_resolved_by_column(tmp_path):
    farm = create_farm(tmp_path, {"visits.csv": {"shop_id": [1, 1, 2, 3], "shop_key": [7, 8, 8, 9], "n": 1.5}})
    with pytest.raises(KGFarmError, match="2 entities.*'shop_id' of 'visits.csv'"):
        farm.rename_entity("shop", "till", table="visits")
    farm.rename_entity("shop_key", "till", table="visits")
    assert farm.get_entities().set_index("column")["entity"].to_dict() == {"shop_id": "shop", "shop_key": "till"}


def test_column_store_returns_profiles_with_bounds_only_for_integers(tmp_path):
    farm = create_farm(tmp_path, {"orders.csv": {"id": [4, 5, 6], "price": [1.5, 1.5, None]}})
    store = get_column_store(farm.workspace, farm.workspace.read())
    assert store.get_profiles(store.tables[0]) == [
        ColumnProfile("id", LogicalType.INT, row_count=3, null_count=0, distinct_count=3, min=4, max=6),
        ColumnProfile("price", LogicalType.FLOAT, row_count=3, null_count=1, distinct_count=1),
    ]


def test_feast_names_are_unique_ignoring_case_and_avoid_python_keywords(tmp_path):
    columns = {"shop_id": range(1, 9), "unit price": 1.5, "Unit-Price": 2.5, "class": "a", "Event Timestamp": 0.5}
    exported = create_farm(tmp_path, {"shops.csv": columns}).export_feast(tmp_path / "feast")
    assert exported["features"][0] == ["unit_price", "Unit_Price_2", "class_2", "Event_Timestamp_2"]
