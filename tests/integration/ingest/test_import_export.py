import pandas as pd
import pytest
import rdflib

from kgfarm import KGFarm, KGFarmError
from tests.support.files import write_files
from tests.support.graphs import get_quads

COLUMN_NAMES = ["unit price", "mass[kg]", "growth%", "a/b", "a%2Fb", "größe", "..", "<x>"]


@pytest.fixture
def farm(tmp_path):
    farm = KGFarm(tmp_path / "workspace")
    rows = "\n".join(",".join(str(row * 7 + column) for column in range(8)) for row in range(3))
    farm.ingest(write_files(tmp_path / "odd names", {"a b/t#1.csv": f"{','.join(COLUMN_NAMES)}\n{rows}"}))
    return farm


@pytest.mark.parametrize(("suffix", "rdf_format"), [("nq", "nquads"), ("trig", "trig")])
def test_special_characters_round_trip_through_an_export_that_rdflib_parses(farm, tmp_path, suffix, rdf_format):
    farm.export_graph(export := tmp_path / f"graph.{suffix}")
    dataset = rdflib.Dataset(default_union=True)
    dataset.parse(export, format=rdf_format)
    columns = set(dataset.subjects(rdflib.RDF.type, rdflib.URIRef("http://kglids.org/ontology/Column")))
    names = [str(dataset.value(column, rdflib.URIRef("http://schema.org/name"))) for column in columns]
    assert sorted(names) == sorted(COLUMN_NAMES)

    imported_farm = KGFarm(tmp_path / "imported")
    for _ in range(2):
        imported_farm.import_graph(export)
        assert get_quads(imported_farm) == get_quads(farm)
    pd.testing.assert_frame_equal(imported_farm.load_table("t#1.csv"), farm.load_table("t#1.csv"))


def test_import_merges_with_the_existing_graph(farm, demo_farm, tmp_path):
    demo_farm.export_graph(tmp_path / "demo.nq")
    farm.import_graph(tmp_path / "demo.nq")
    assert len(farm.get_tables()) == 5
    pd.testing.assert_frame_equal(farm.get_keys(), demo_farm.get_keys())


def test_export_includes_models_and_corrections(demo_data_directory, tmp_path):
    farm = KGFarm(tmp_path / "workspace")
    farm.ingest(
        demo_data_directory,
        write_files(tmp_path / "days", {f"{day}.csv": f"x,y\n1,{day}\n2,{day}\n3,7\n" for day in range(30)}),
    )
    farm.reject_key("orders", "product_id", "products", "product_id")
    model = farm.model_operator("mean", "days", "y")
    farm.export_graph(tmp_path / "all.trig")

    imported_farm = KGFarm(tmp_path / "imported")
    imported_farm.import_graph(tmp_path / "all.trig")
    imported_farm.ingest(demo_data_directory)
    assert "product_id" not in imported_farm.get_keys()["fk_column"].tolist()
    table = farm.load_table("days:3.csv")
    assert imported_farm.load_model(model.iri).predict(table).value == model.predict(table).value


def test_conflicting_import_raises_and_changes_nothing(farm, tmp_path):
    farm.export_graph(tmp_path / "old.nq")
    farm.ingest(write_files(tmp_path / "odd names", {"a b/t#1.csv": "new,columns\n1,2\n"}))
    expected_quads = get_quads(farm)
    with pytest.raises(KGFarmError, match="conflicts with this workspace"):
        farm.import_graph(tmp_path / "old.nq")
    assert get_quads(farm) == expected_quads


@pytest.mark.parametrize(
    ("corrupt_text", "message"),
    [
        (lambda text: "".join(text.splitlines(keepends=True)[:-1]), "not a complete KGFarm export"),
        (lambda text: text[:100], "cannot be read"),
        (lambda text: text.replace('hasExportFormat> "1"', 'hasExportFormat> "2"'), "format 2.*Upgrade"),
    ],
)
def test_corrupt_or_newer_export_is_rejected(farm, tmp_path, corrupt_text, message):
    farm.export_graph(export := tmp_path / "graph.nq")
    export.write_text(corrupt_text(export.read_text("utf-8")), "utf-8")
    with pytest.raises(KGFarmError, match=message):
        KGFarm(tmp_path / "imported").import_graph(export)
    assert not (tmp_path / "imported").exists()


def test_compact_frees_space_and_preserves_all_quads(farm, demo_data_directory):
    def get_store_size():
        return sum(path.stat().st_size for path in farm.workspace.directory.rglob("*.sst"))

    farm.ingest(demo_data_directory)
    farm.forget_source(demo_data_directory.name)
    expected_quads, initial_size = get_quads(farm), get_store_size()
    farm.compact()
    assert get_quads(farm) == expected_quads
    assert get_store_size() < initial_size / 2
