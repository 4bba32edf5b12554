import re

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kgfarm import KGFarm, KGFarmError
from kgfarm.graph.embedded import OxigraphGraph
from kgfarm.graph.named_queries import Parameter, list_query_names, load_named_query
from kgfarm.graph.query_text import add_prefix_declarations, get_query_form, has_from_clause, split_query
from kglids_ingest.rdf import RESOURCE

EXAMPLE_ARGUMENTS = {"string": "x", "integer": 1, "number": 0.5}


@pytest.mark.parametrize("name", list_query_names())
def test_named_query_has_a_header_and_is_valid(name):
    query = load_named_query(name)
    assert (query.name, query.version > 0, query.description[-1]) == (name, True, ".")
    assert set(re.findall(r"VALUES \?(\w+) \{ UNDEF \}", query.body)) == set(query.parameters)
    arguments = {
        parameter.name: EXAMPLE_ARGUMENTS.get(parameter.type, RESOURCE) for parameter in query.parameters.values()
    }
    assert len(OxigraphGraph().query(query.render(**arguments))) <= 1


@settings(derandomize=True, deadline=None)
@given(st.text())
def test_string_parameter_round_trips(text):
    clause = Parameter("x", "string", False, "").format_clause(text)
    assert OxigraphGraph().select_values(f"SELECT ?x {{ {clause} }}")[1] == [[text]]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(min_size=1), min_size=2, max_size=2, unique=True))
def test_distinct_names_produce_distinct_valid_iris(names):
    clause = Parameter("x", "iri", False, "").format_clause([RESOURCE / name for name in names])
    assert len(OxigraphGraph().query(f"SELECT DISTINCT ?x {{ {clause} }}")) == 2


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("colums", {}, "Did you mean 'columns'"),
        ("columns", {"tabel": "x"}, "Did you mean 'table'"),
        ("triples", {}, "requires the parameter 'graph'"),
        ("triples", {"graph": "x> } DROP ALL"}, "must be of type iri"),
        ("../pyproject", {}, "no named query"),
    ],
)
def test_invalid_named_query_call_raises_with_hint(tmp_path, name, parameters, message):
    with pytest.raises(KGFarmError, match=message):
        KGFarm(tmp_path).named_query(name, **parameters)


def test_result_columns_are_typed(tmp_path):
    frame = KGFarm(tmp_path).query("""SELECT * { VALUES (?i ?nullable ?f ?b ?t ?s) {
        (1 UNDEF 1.5 true "2024-01-02T03:04:05"^^xsd:dateTime "a")
        (2 7 2e0 false "2025-01-01T00:00:00"^^xsd:dateTime <urn:b>) } }""")
    assert {name: dtype.kind for name, dtype in frame.dtypes.items()} == dict(
        zip(["i", "nullable", "f", "b", "t", "s"], "iifbMO", strict=True)
    )
    assert frame["t"][0] == pd.Timestamp("2024-01-02 03:04:05")
    assert frame["s"].tolist() == ["a", "urn:b"]


def test_show_query_prints_the_executed_query(demo_farm, capsys):
    demo_farm.get_tables()
    demo_farm.get_tables(show_query=True)
    printed_query = capsys.readouterr().out.strip().split("\n\n")[-1]
    assert len(demo_farm.query(printed_query)) == 4


def test_query_inspection_ignores_strings_comments_and_iris():
    query = 'PREFIX farm: <urn:x#> # FROM <urn:a>\nSELECT ?from { ?from farm:p "FROM <urn:b> data:x" }'
    assert (has_from_clause(query), get_query_form(query), add_prefix_declarations(query)) == (False, "SELECT", query)
    assert split_query("BASE <a:> SELECT * FROM <g> FROM NAMED x:h {}") == (
        "BASE <a:> ",
        "FROM <g> FROM NAMED x:h",
        "SELECT *  {}",
    )
    assert get_query_form("# SELECT\nDROP ALL") is None


def test_from_clause_restricts_the_default_graph(demo_farm):
    query = f"SELECT ?c FROM <{RESOURCE}/table/lake/shop/surveys.csv> {{ ?c a kglids:Column }}"
    assert len(demo_farm.query(query)) == 3
