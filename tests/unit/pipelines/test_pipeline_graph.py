"""The LiDS graph of a pipeline, and the KGFarm methods and commands that query it."""

import json

import pytest
from click.testing import CliRunner

from kgfarm import KGFarm, KGFarmError
from kgfarm.cli import main
from tests.support.files import write_files
from tests.support.pipeline_data import IMPORTS, TABLES, make_notebook

SCRIPT = """\
import pandas as pd
from sklearn.svm import SVC
df = pd.read_csv("people.csv", sep=",")
df.dropna(inplace=True)
def unused(df):
    return pd.concat([df])
for c in ["age"]:
    if mystery:
        x = df[c]
SVC(C=2).fit(x, df.label)
"""


def get_edges(analysis, predicate):
    query = f"SELECT ?a ?b {{ ?s {predicate} ?o ; farm:atLine ?a . ?o farm:atLine|schema:name ?b }}"
    return {(int(line), int(target) if target.isdigit() else target) for line, target in analysis.run_query(query)}


def test_graph_has_code_flow_data_flow_and_control_flow(source):
    analysis = source.analyze_file(SCRIPT)
    assert get_edges(analysis, "pipeline:hasNextStatement") == {(n, n + 1) for n in range(1, 10)}
    assert get_edges(analysis, "pipeline:hasDataFlowTo") == {(3, 4), (4, 9), (7, 9), (9, 10), (4, 10)}
    flows = analysis.run_query("SELECT ?l ?f { ?s farm:atLine ?l ; pipeline:inControlFlow ?f }")
    assert {(int(line), flow.rpartition("/")[2]) for line, flow in flows if line in "269"} == {
        (2, "import"),
        (6, "user_defined_function"),
        (9, "loop"),
        (9, "conditional"),
    }


def test_graph_has_calls_parameters_and_column_reads(source):
    analysis = source.analyze_file(SCRIPT)
    assert get_edges(analysis, "pipeline:callsLibrary") == {(1, "pandas"), (2, "sklearn")}
    assert get_edges(analysis, "pipeline:callsClass") == {(10, "sklearn.svm.SVC")}
    assert get_edges(analysis, "pipeline:callsFunction") == {
        (3, "pandas.read_csv"),
        (4, "pandas.DataFrame.dropna"),
        (6, "pandas.concat"),
        (10, "sklearn.svm.SVC.fit"),
    }
    assert get_edges(analysis, "pipeline:readsColumn") == {
        (4, "age"),
        (4, "city"),
        (9, "age"),
        (10, "age"),
        (10, "label"),
    }
    values = analysis.run_query(
        "SELECT ?n ?v { ?s pipeline:hasParameter [ schema:name ?n ; pipeline:withParameterValue ?v ] }"
    )
    assert values == {("filepath_or_buffer", "people.csv"), ("sep", ","), ("inplace", "True"), ("C", "2")}
    ancestors_query = (
        "SELECT ?n ?k { ?f schema:name 'sklearn.svm.SVC.fit' ; kglids:isPartOf+ [ schema:name ?n ; a ?k ] }"
    )
    assert {(name, kind.rpartition("/")[2]) for name, kind in analysis.run_query(ancestors_query)} == {
        ("sklearn.svm.SVC", "Class"),
        ("sklearn.svm", "Package"),
        ("sklearn", "Library"),
    }


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    directory = tmp_path_factory.mktemp("farm")
    leaky_code = "X = scale(df[['age', 'income']])\nparts = train_test_split(X, df.label)"
    files = {
        "hr/people.csv": TABLES["people.csv"],
        "hr/svm/svm.py": SCRIPT,
        "hr/svm/kernel-metadata.json": json.dumps({"id": "ann/svm", "code_file": "svm.py", "keywords": ["Staff"]}),
        "hr/svm/idle.py": "import os",
        "hr/leaky/leaky.ipynb": make_notebook("# Notes", IMPORTS, leaky_code),
        "hr/leaky/pipeline_info.json": json.dumps({"author": "bo", "votes": "12", "score": 0.8, "date": 3}),
    }
    farm = KGFarm(directory / "workspace")
    farm.ingest(write_files(directory / "source", files), workers=1, progress=False)
    return farm


def get_rows(frame, *columns):
    return [tuple(row) for row in frame[list(columns)].itertuples(index=False)]


def test_get_pipelines_returns_and_filters_by_metadata(farm):
    pipelines = farm.get_pipelines().set_index("pipeline")
    assert pipelines.statements.to_dict() == {
        "hr/leaky/leaky.ipynb": 12,
        "hr/svm/idle.py": 1,
        "hr/svm/svm.py": 10,
    }
    assert pipelines.loc["hr/leaky/leaky.ipynb", ["dataset", "author", "votes", "score"]].tolist() == [
        "hr",
        "bo",
        12,
        0.8,
    ]
    assert pipelines.author.isna().tolist() == [False, True, False]
    assert get_rows(farm.get_pipelines(tag="staff"), "pipeline", "author") == [("hr/svm/svm.py", "ann")]
    assert farm.get_pipelines(library="sklearn.svm.SVC").pipeline.tolist() == ["hr/svm/svm.py"]
    assert farm.get_pipelines(library="scipy", tag="staff").empty


def test_library_estimator_and_column_queries_return_expected_rows(farm):
    assert get_rows(farm.get_top_libraries(2), "library", "pipelines") == [("pandas", 2), ("sklearn", 2)]
    assert farm.get_best_pipelines("hr").pipeline.tolist() == ["hr/leaky/leaky.ipynb", "hr/svm/svm.py"]
    assert len(farm.get_best_pipelines("people.csv", k=1)) == 1
    assert get_rows(farm.get_estimators("hr"), "estimator", "parameter", "value") == [("sklearn.svm.SVC", "C", "2")]
    assert get_rows(farm.get_column_users("people", "income"), "pipeline", "cell", "line") == [
        ("hr/leaky/leaky.ipynb", 3, 1)
    ]


def test_operation_role_and_leak_queries_return_expected_rows(farm):
    assert get_rows(farm.get_operations("svm.py"), "cell", "line", "table", "column", "operation") == [
        (1, 4, "hr/people.csv", "age", "drop"),
        (1, 4, "hr/people.csv", "city", "drop"),
    ]
    assert len(farm.get_operations(table="people.csv")) == 4
    assert get_rows(farm.get_feature_usage("svm.py"), "column", "role")[:2] == [
        ("label", "target"),
        ("age", "selected"),
    ]
    assert get_rows(farm.find_leaks(), "pipeline", "cell", "line") == [("hr/leaky/leaky.ipynb", 3, 1)]
    assert farm.find_leaks("svm.py").empty
    query = "SELECT ?c { [] a farm:DataCleaning ; farm:isAppliedTo/schema:name ?c } ORDER BY ?c"
    assert farm.query(query).c.tolist() == ["age", "city"]


def test_invalid_arguments_raise_with_hint(farm):
    for call, hint in [
        (lambda: farm.get_operations("svn.py"), "svm.py"),
        (lambda: farm.get_column_users("people", "incom"), "income"),
        (lambda: farm.get_best_pipelines("h"), "hr"),
        (lambda: farm.get_estimators("peple.csv"), "Did you mean 'people.csv'"),
        (lambda: farm.get_operations("people.csv"), "is a table, not a pipeline"),
        (lambda: farm.get_feature_usage("people"), "is a table, not a pipeline"),
        (lambda: farm.get_top_libraries(-1), "0 or more"),
    ]:
        with pytest.raises(KGFarmError, match=hint):
            call()


def test_distribution_name_warns_with_import_name(farm):
    with pytest.warns(UserWarning, match="Did you mean 'sklearn'"):
        assert farm.get_pipelines(library="scikit-learn").empty


def test_empty_workspace_returns_empty_results(tmp_path):
    farm = KGFarm(tmp_path / "none")
    for method_name in ("get_pipelines", "get_operations", "get_feature_usage", "get_estimators", "find_leaks"):
        assert getattr(farm, method_name)().pipeline.tolist() == []


@pytest.mark.parametrize(
    ("command", "row_count"),
    {
        "pipelines --library pandas": 2,
        "best-pipelines hr -k 1": 1,
        "libraries -k 3": 3,
        "estimators": 1,
        "who-uses people.csv income": 1,
        "operations leaky.ipynb": 2,
        "usage svm.py --table people.csv": 6,
        "leaks": 1,
    }.items(),
)
def test_command_prints_expected_row_count(farm, command, row_count):
    result = CliRunner().invoke(main, ["-w", str(farm.workspace.directory), *command.split(), "--format", "json"])
    assert len(json.loads(result.stdout)) == row_count
