"""The contract of every store. KGFARM_TEST_ENDPOINT adds an empty external store, which the tests write to."""

import os
import pickle
import shutil
from contextlib import ExitStack

import pandas as pd
import pytest

from kgfarm import KGFarm, KGFarmError
from kglids_ingest.rdf import RESOURCE, Iri, TripleBuffer
from tests.support.files import write_files
from tests.support.processes import run_oxigraph_server

STORES = ["embedded", "oxigraph", *(["external"] if "KGFARM_TEST_ENDPOINT" in os.environ else [])]
SPECIAL_STRINGS = [
    '"quoted" \\ back',
    "C:\\users\\U0001\\u0022",
    "new\nline\ttab",
    "größe 日本 🙂",
    "} ; DROP ALL #",
    "<b>",
]


@pytest.fixture(scope="module", params=STORES)
def farm(request, tmp_path_factory, demo_data_directory):
    directory = tmp_path_factory.mktemp(request.param)
    with ExitStack() as stack:
        endpoint = os.environ["KGFARM_TEST_ENDPOINT"] if request.param == "external" else None
        if request.param == "oxigraph":
            endpoint = stack.enter_context(run_oxigraph_server("--union-default-graph"))
        farm = KGFarm(directory / "workspace", endpoint=endpoint)
        farm.ingest(shutil.copytree(demo_data_directory, directory / "lake"))
        yield farm
        farm.forget_source("lake")


def write_values(farm, graph, values):
    triples = TripleBuffer()
    triples.add(graph, "", {"rdf:value": values})
    with farm.workspace.write() as writer:
        writer.replace_graph(graph, triples)


def read_values(farm, graph):
    return sorted(farm.query(f"SELECT ?v WHERE {{ GRAPH <{graph}> {{ ?s rdf:value ?v }} }}")["v"])


API_CALLS = {
    "columns": lambda farm: farm.get_columns(),
    "search": lambda farm: farm.search("customer id"),
    "similar": lambda farm: farm.get_similar_columns("orders"),
    "unionable": lambda farm: farm.recommend_unionable_tables("orders"),
    "joinable": lambda farm: farm.recommend_joinable_tables("orders", 3),
    "pipelines": lambda farm: farm.get_pipelines(),
    "operations": lambda farm: farm.get_operations(table="customers.csv"),
    "usage": lambda farm: farm.get_feature_usage("returns.ipynb"),
    "leaks": lambda farm: farm.find_leaks(),
    "keys": lambda farm: farm.get_keys(),
    "entities": lambda farm: farm.get_entities(),
    "views": lambda farm: farm.get_feature_views(),
    "features": lambda farm: farm.identify_features("order", "returned"),
    "enrich": lambda farm: farm.enrich(rows := farm.load_table("orders"), farm.search_enrichment_options(rows).iloc[0]),
    "cleaning": lambda farm: farm.recommend_cleaning_operations(farm.load_table("customers")),
    "models": lambda farm: farm.get_models(),
}


@pytest.mark.parametrize("call_name", API_CALLS)
def test_api_results_are_equal_on_every_store(farm, demo_farm, call_name):
    expected = API_CALLS[call_name](demo_farm)
    assert len(expected)
    pd.testing.assert_frame_equal(API_CALLS[call_name](farm), expected, rtol=1e-4)


def test_special_characters_round_trip(farm):
    write_values(farm, RESOURCE / "text", SPECIAL_STRINGS)
    assert read_values(farm, RESOURCE / "text") == sorted(SPECIAL_STRINGS)


def test_replace_graph_overwrites_one_graph_and_no_other(farm):
    foreign_graph = Iri("http://example.org/foreign")
    write_values(farm, foreign_graph, [-1])
    write_values(farm, RESOURCE / "big", list(range(12_000)))
    assert read_values(farm, RESOURCE / "big") == list(range(12_000))
    write_values(farm, RESOURCE / "big", [5])
    assert (read_values(farm, RESOURCE / "big"), read_values(farm, foreign_graph)) == ([5], [-1])


def test_every_query_form_works_and_updates_are_rejected(farm):
    assert farm.query("ASK { ?t a kglids:Table }")["boolean"].tolist() == [True]
    assert farm.query("ASK { ?t a kglids:Nothing }")["boolean"].tolist() == [False]
    assert len(farm.query("CONSTRUCT { ?t a ?t } WHERE { ?t a kglids:Table }")) == 4
    for text in ("DROP ALL", "SELECT nonsense"):
        with pytest.raises(KGFarmError):
            farm.query(text)
    assert len(farm.get_tables()) == 4


def test_ingest_is_incremental_and_visible_to_other_readers(farm):
    data_directory = farm.workspace.directory.parent / "lake"
    reader = pickle.loads(pickle.dumps(farm))
    assert len(reader.get_tables()) == 4
    write_files(data_directory, {"shop/extra.csv": "customer_id,note\nC1001,x\nC1002,y\n"})
    report = farm.ingest(data_directory)
    assert (report.tables, report.pipelines, report.unchanged, len(reader.get_tables())) == (1, 0, 7, 5)
    (data_directory / "shop/extra.csv").unlink()
    assert (farm.ingest(data_directory).removed, len(reader.get_tables())) == (1, 4)


def test_export_can_be_imported_into_an_embedded_store(farm, tmp_path):
    farm.export_graph(tmp_path / "graph.nq")
    copy = KGFarm(tmp_path / "copy")
    copy.import_graph(tmp_path / "graph.nq")
    pd.testing.assert_frame_equal(copy.get_columns(), farm.get_columns())
