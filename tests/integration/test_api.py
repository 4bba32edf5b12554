import copy
import inspect
import pickle
import re

import pandas as pd
import pytest
from numpydoc.docscrape import NumpyDocString

from kgfarm import KGFarm, KGFarmError

CALLS = {
    "load_table": lambda farm, X, y, **options: farm.load_table("orders", **options),
    "named_query": lambda farm, X, y, **options: farm.named_query(name="sources", **options),
    "cleaning": lambda farm, X, y, **options: farm.recommend_cleaning_operations(X, **options),
    "transformations": lambda farm, X, y, **options: farm.recommend_data_transformations(X, y, **options),
    "top_k": lambda farm, X, y, **options: farm.recommend_top_k_features(X, y, 2, **options),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_show_query_prints_queries_and_does_not_change_the_result(demo_farm, capsys, call):
    orders = demo_farm.load_table("orders").head(200)
    X, y = orders.drop(columns="returned"), orders["returned"]
    actual = call(demo_farm, X, y, show_query=True)
    assert "SELECT" in capsys.readouterr().out
    assert actual.equals(call(demo_farm, X, y))
    assert capsys.readouterr().out == ""


INVALID_CALLS = {
    "workspace must be a str or os.PathLike, got 3 (int).": lambda farm, directory: KGFarm(3),
    "sparql must be a str": lambda farm, directory: farm.query(directory / "query.rq"),
    "named_query('columns')": lambda farm, directory: farm.query("columns"),
    "ingest(*paths)": lambda farm, directory: farm.ingest([directory]),
    "got a value of type DataFrame.": lambda farm, directory: farm.ingest(pd.DataFrame({"x": [1]})),
    "name must be a str or None, got 2024 (int).": lambda farm, directory: farm.ingest(directory, name=2024),
    "workers": lambda farm, directory: farm.ingest(directory, workers=-1),
    "path must be a str or os.PathLike, got None (NoneType).": lambda farm, directory: farm.export_graph(None),
    "path must be a str or os.PathLike, got 3 (int).": lambda farm, directory: farm.import_graph(3),
    "k must be an integer of 0 or more, got True (bool).": lambda farm, directory: farm.search("id", True),
}


@pytest.mark.parametrize("expected_message", INVALID_CALLS)
def test_invalid_argument_raises_with_parameter_name(tmp_path, demo_data_directory, expected_message):
    with pytest.raises(KGFarmError, match=re.escape(expected_message)):
        INVALID_CALLS[expected_message](KGFarm(tmp_path), demo_data_directory)


def test_export_and_import_expand_the_home_directory(demo_farm, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    demo_farm.export_graph("~/graph.nq")
    assert [path.name for path in tmp_path.iterdir()] == ["graph.nq"]
    KGFarm("copy").import_graph("~/graph.nq")
    assert len(KGFarm("copy").get_tables()) == 4


def test_pickled_and_copied_farms_read_the_same_workspace(demo_farm):
    expected = demo_farm.get_tables()
    assert pickle.loads(pickle.dumps(demo_farm)).get_tables().equals(expected)
    assert copy.deepcopy(demo_farm).get_tables().equals(expected)


def test_warning_is_attributed_to_the_caller(demo_farm):
    with pytest.warns(UserWarning, match="Did you mean 'sklearn'") as records:
        demo_farm.get_pipelines(library="scikit-learn")
    assert records[0].filename == __file__


@pytest.mark.parametrize("name", [name for name in vars(KGFarm) if not name.startswith("_")])
def test_docstring_documents_every_parameter_and_the_return_value(name):
    method = getattr(KGFarm, name)
    docstring = NumpyDocString(inspect.getdoc(method))
    documented = [name.lstrip("*") for entry in docstring["Parameters"] for name in entry.name.split(", ")]
    signature = inspect.signature(method)
    assert ["self", *documented] == list(signature.parameters)
    assert bool(docstring["Returns"]) == (signature.return_annotation is not None)
