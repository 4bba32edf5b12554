import json
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
lazy import pyshacl
lazy import rdflib

from kgfarm import KGFarm, KGFarmError
from kgfarm.cli import main
from kgfarm.operators.builtin import BUILTIN_OPERATORS
from kgfarm.operators.model import OperatorWarning
from kgfarm.utils.resources import ONTOLOGY_DIRECTORY
from tests.support.operator_data import make_table
from tests.support.processes import run_oxigraph_server

pytestmark = pytest.mark.filterwarnings("ignore:The model has little signal")


def compute_std(df, column="y"):
    return df[column].std()


@pytest.fixture(scope="module")
def model(farm):
    return farm.model_operator("linear_regression", "plants", "y", fraction=0.3)


def test_model_predicts_unseen_tables_better_than_the_mean(model):
    frames = [make_table(seed) for seed in range(100, 120)]
    y_true = np.array([BUILTIN_OPERATORS["linear_regression"](df, "y") for df in frames])
    predictions = [model.predict(df) for df in frames]
    assert model.has_signal and len(model.tables) == 18
    assert np.std([prediction.value for prediction in predictions] - y_true) < 0.1 * y_true.std()
    for prediction in predictions:
        assert prediction.low <= prediction.value <= prediction.high and not prediction.notes
        assert len(prediction.neighbours) == 5 and set(prediction.neighbours) < set(model.tables)


def test_prediction_depends_only_on_values_and_does_not_modify_the_frame(model):
    df = make_table(100)
    variant = df[df.columns[::-1]].convert_dtypes().set_axis(range(500, 620))
    assert model.predict(df) == model.predict(variant) == model.predict(pl.from_pandas(df).lazy())
    pd.testing.assert_frame_equal(df, make_table(100))


def test_out_of_distribution_table_warns_and_missing_target_raises(model):
    df = make_table(100)
    for variant in (df.assign(a=df["a"] * 1e4, y=df["y"] * 1e4), df.set_axis(["p", "q", "r", "y"], axis=1)):
        with pytest.warns(OperatorWarning, match="unlike"):
            assert model.predict(variant).unlike_lake
    with pytest.raises(KGFarmError, match="no column 'y'"):
        model.predict(df.drop(columns="y"))


def test_model_of_random_operator_reports_little_signal(farm):
    rng = np.random.default_rng(0)
    with pytest.warns(OperatorWarning, match="little signal"):
        model = farm.model_operator(lambda df: rng.normal(), "plants")
    assert "little signal" in repr(model) and "little signal" in model.predict(make_table(1)).notes[0]


def test_function_is_called_on_the_fraction_and_never_during_prediction(farm):
    calls = []
    model = farm.model_operator(lambda df: calls.append(1) or df["a"].max(), "plants")
    assert model.predict(make_table(100)).value == pytest.approx(make_table(100)["a"].max())
    assert len(farm.estimate_tables(model)) == 60
    assert len(calls) == model.runs == 12


def test_model_is_stored_in_the_graph_and_loads_in_a_new_process(farm, model, tmp_path):
    (row,) = farm.get_models().query("iri == @model.iri").itertuples()
    assert (row.kind, row.query, row.rows, row.metric) == ("operator", "operator_training", 18, "rmse")
    outputs = farm.query(f"SELECT ?output {{ <{model.iri}> farm:learnedFromRun/farm:hasOutput ?output }}")["output"]
    assert sorted(outputs) == sorted(model.values)
    make_table(100).to_csv(tmp_path / "new.csv", index=False)
    command = [sys.executable, "-m", "kgfarm", "-w", farm.workspace.directory, "predict", tmp_path / "new.csv"]
    (actual,) = json.loads(subprocess.check_output([*command, "--model", model.iri, "--format", "json"]))
    expected = model.predict(make_table(100))
    assert (actual["high"], actual["neighbours"]) == (pytest.approx(expected.high), expected.neighbours)


def test_run_and_model_triples_conform_to_the_shacl_shapes(small_farm):
    with pytest.warns(OperatorWarning, match="failed"):
        small_farm.model_operator(lambda df: 1 / (df["a"][0] > 9).item(), "plants", fraction=1)
    data_graph = rdflib.Graph()
    for segment in ("operator", "model"):
        query = f"CONSTRUCT {{ ?s ?p ?o }} {{ GRAPH ?g {{ ?s ?p ?o }} FILTER (CONTAINS(STR(?g), '/{segment}/')) }}"
        triples = small_farm.workspace.read().execute_query(query)
        data_graph.parse(data="\n".join(f"{triple} ." for triple in triples), format="nt")
    conforms, _, report = pyshacl.validate(data_graph, shacl_graph=str(ONTOLOGY_DIRECTORY / "shapes.ttl"))
    assert len(data_graph) > 80 and conforms, report


def test_estimate_tables_uses_stored_runs_and_predicts_the_rest(farm, model):
    estimates = farm.estimate_tables(model.iri).set_index("table")
    assert estimates.loc[model.tables, "value"].tolist() == model.values.tolist() and estimates["ran"].sum() == 18
    predicted_table = estimates.index[~estimates["ran"]][0]
    assert estimates.loc[predicted_table, "low"] == pytest.approx(model.predict(farm.load_table(predicted_table)).low)


@pytest.mark.parametrize(
    "selection", ["cosine", "euclidean", "kmeans", "random", lambda vectors, vector, count: range(count)]
)
def test_predict_operator_supports_each_selection_and_stores_no_model(farm, selection):
    df, model_count = make_table(101), len(farm.get_models())
    prediction = farm.predict_operator(df, "sum", "plants", "b", selection=selection)
    assert prediction.value == pytest.approx(df["b"].sum()) and prediction.runs <= 12
    assert len(farm.get_models()) == model_count


def test_runs_are_reused_while_content_and_parameters_are_unchanged(small_farm, tmp_path):
    fit_model = partial(small_farm.model_operator, "linear_regression", "plants", fraction=1)
    first, repeated = fit_model(target="y"), fit_model(target="y")
    assert (first.runs, repeated.runs, repeated.iri) == (8, 0, first.iri)
    assert fit_model(target="a").runs == fit_model(target="y", parameters={"fit_intercept": False}).runs == 8

    make_table(77).to_csv(tmp_path / "lake/plants/03.csv", index=False)
    for stale_call in (lambda: fit_model(target="y"), lambda: small_farm.estimate_tables(first)):
        with pytest.raises(KGFarmError, match=r"03\.csv.*changed"):
            stale_call()
    small_farm.ingest(tmp_path / "lake", workers=1)
    updated = fit_model(target="y")
    assert updated.runs == 1
    assert updated.values[3] == pytest.approx(BUILTIN_OPERATORS["linear_regression"](make_table(77), "y"))
    assert small_farm.load_model(first.iri).values[3] == first.values[3]
    assert small_farm.estimate_tables(first)["ran"].tolist() == [seed != 3 for seed in range(8)]


def test_function_runs_are_reused_only_with_the_same_version_and_code(small_farm):
    def count_calls(function, version=None):
        return small_farm.model_operator(function, "plants", version=version).runs

    assert [count_calls(compute_std, version) for version in (None, None, "1", "1", "2")] == [3, 3, 3, 0, 3]
    other_functions = [
        lambda df: df["a"].std(),
        lambda df: df["b"].std(),
        *(partial(compute_std, column=name) for name in "ab"),
        *(partial(lambda df, row: df["y"][row], row=row) for row in np.arange(2)),
    ]
    assert [count_calls(function, "1") for function in other_functions] == [3] * 6


def test_failed_run_is_stored_without_its_message_and_other_runs_continue(small_farm):
    faults = {2: lambda: int("secret"), 3: lambda: np.nan, 4: list}
    fault_by_first_cell = {make_table(seed)["a"][0]: fault for seed, fault in faults.items()}

    def compute_mean_or_fail(df):
        return fault_by_first_cell.get(df["a"][0], df["y"].mean)()

    with pytest.warns(OperatorWarning, match="failed on 3 of its tables.*02.csv.*secret"):
        model = small_farm.model_operator(compute_mean_or_fail, "plants", fraction=1)
    assert (model.runs, len(model.tables), len(model.failures)) == (8, 5, 3)
    assert small_farm.get_operator_runs()["error"].dropna().tolist() == ["ValueError", "InputError", "InputError"]
    assert small_farm.query("SELECT ?o { ?s ?p ?o FILTER (CONTAINS(STR(?o), 'secret')) }").empty
    assert not any(b"secret" in path.read_bytes() for path in small_farm.workspace.model_directory.iterdir())


def test_interruption_saves_completed_runs_and_workspace_is_unlocked_during_runs(small_farm):
    calls = []

    def interrupt_third_call(df):
        calls.append(1)
        if len(calls) == 3:
            with KGFarm(small_farm.workspace.directory).workspace.write():
                raise KeyboardInterrupt
        return df["y"].mean()

    with pytest.raises(KeyboardInterrupt):
        small_farm.model_operator(interrupt_third_call, "plants", fraction=1, version=1)
    assert small_farm.model_operator(interrupt_third_call, "plants", fraction=1, version=1).runs == 6


def test_cluster_results_match_local_results(small_farm, scheduler):
    cluster_farm = KGFarm(small_farm.workspace.directory, scheduler=scheduler)
    local_model, cluster_model = (
        farm.model_operator(lambda df: df["y"].std(), "plants", fraction=0.5) for farm in (small_farm, cluster_farm)
    )
    pd.testing.assert_frame_equal(small_farm.estimate_tables(local_model), cluster_farm.estimate_tables(cluster_model))
    wide_frame = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 300)) * np.arange(300))
    np.testing.assert_allclose(cluster_farm.embed_columns(wide_frame), small_farm.embed_columns(wide_frame), atol=1e-5)


def test_remote_store_results_match_embedded_store_results(small_farm, tmp_path):
    def collect_results(farm):
        model = farm.model_operator("mean", "plants", "y", 0.75)
        return (
            model.iri,
            farm.load_model(model.iri).predict(make_table(3)),
            farm.predict_operator(make_table(3), "mean", "plants", "y", fraction=1),
            farm.model_operator("mean", "plants", "y", 1).runs,
        )

    with run_oxigraph_server("--union-default-graph") as url:
        remote_farm = KGFarm(tmp_path / "remote", endpoint=url)
        remote_farm.ingest(tmp_path / "lake", workers=1)
        results = collect_results(remote_farm)
    assert results == collect_results(small_farm)
    assert (results[1].runs, results[2].runs, results[3]) == (6, 2, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"operator": "mlp_regresor"}, "Did you mean 'mlp_regressor'"),
        ({"operator": 3}, "no operator 3"),
        ({"dataset": "plant"}, "Did you mean 'plants'"),
        ({"target": None}, "target must be a column name"),
        ({"target": "yy"}, "no column 'yy'"),
        ({"target": "shift"}, "'shift' contains text"),
        ({"fraction": 0}, "fraction"),
        ({"fraction": 20}, "fraction"),
        ({"size": 3}, "100.*200.*300"),
        ({"seed": -1}, "seed"),
        ({"parameters": {"depth": 3}}, "no parameter"),
        ({"operator": compute_std, "parameters": {"column": object()}}, "parameters must be"),
    ],
)
def test_invalid_argument_raises(farm, arguments, message):
    with pytest.raises(KGFarmError, match=message):
        farm.model_operator(**{"operator": "linear_regression", "dataset": "plants", "target": "y"} | arguments)


def test_missing_workspace_returns_empty_results_and_is_not_created(tmp_path):
    farm = KGFarm(tmp_path / "missing")
    assert farm.map_tables().empty and farm.similar_tables(make_table(0)).empty and farm.get_operator_runs().empty
    for call in (lambda: farm.model_operator("mean", "plants", "y"), lambda: farm.load_model("missing")):
        with pytest.raises(KGFarmError, match="There is no"):
            call()
    assert not (tmp_path / "missing").exists()


def test_similar_tables_and_map_tables_separate_different_datasets(small_farm, tmp_path):
    (tmp_path / "lake/counts").mkdir()
    for seed in range(3):
        counts = pd.DataFrame(np.random.default_rng(seed).poisson(2, (50, 3))).add_prefix("c")
        counts.to_csv(tmp_path / f"lake/counts/{seed}.csv", index=False)
    small_farm.ingest(tmp_path / "lake", workers=1)
    matches = small_farm.similar_tables(make_table(5), k=1)
    assert matches[["table", "score"]].values.tolist() == [["plants/05.csv", pytest.approx(1)]]
    assert set(small_farm.similar_tables("counts/0.csv", k=2)["table"]) == {"counts/1.csv", "counts/2.csv"}
    assert set(small_farm.similar_tables("counts/0.csv", dataset=tmp_path / "lake/plants")["dataset"]) == {"plants"}
    x_by_dataset = small_farm.map_tables().groupby("dataset")["x"]
    assert (
        np.ptp(x_by_dataset.mean()) > 3 * x_by_dataset.agg(np.ptp).max() and len(small_farm.map_tables("counts")) == 3
    )


def test_cli_predicts_and_lists_runs_and_similar_tables(small_farm):
    def invoke_cli(*arguments):
        return CliRunner().invoke(main, ["-w", str(small_farm.workspace.directory), *arguments, "--format", "json"])

    options = ("--operator", "mean", "--dataset", "plants", "--target", "y", "--fraction", "0.5")
    assert [row["ran"] for row in json.loads(invoke_cli("predict", *options).stdout)].count(True) == 4
    assert len(json.loads(invoke_cli("runs").stdout)) == 4 and len(json.loads(invoke_cli("map").stdout)) == 8
    (row,) = json.loads(invoke_cli("predict", "01.csv", *options, "--selection", "euclidean").stdout)
    assert row["neighbours"][0] == "plants/01.csv"
    lengths = json.loads(invoke_cli("predict", "--operator", "builtins:len", "--dataset", "plants").stdout)
    assert [row["value"] for row in lengths] == pytest.approx([120] * 8)
    assert len(json.loads(invoke_cli("similar-tables", "01.csv", "-k", "2").stdout)) == 2
    assert "--operator and --dataset" in invoke_cli("predict", "01.csv").stderr
    assert "cannot be imported" in invoke_cli("predict", "--operator", "missing:f", "--dataset", "plants").stderr


def test_estimate_tables_rejects_a_value_that_is_not_a_model(farm):
    with pytest.raises(KGFarmError, match="model"):
        farm.estimate_tables(3)


@pytest.mark.filterwarnings("ignore::kgfarm.operators.model.OperatorWarning")
@pytest.mark.parametrize("operator", ["mean", "sum"])
def test_aggregate_is_predicted_for_a_longer_table_when_all_runs_have_one_row_count(tmp_path, operator):
    def make_readings(seed, row_count):
        return pd.DataFrame({"y": np.random.default_rng(seed).normal(40 + seed, 3, row_count).round(2)})

    for dataset in range(6):  # Rounding decides between collinear features, so one dataset may pass by chance.
        (directory := tmp_path / f"data{dataset}").mkdir()
        for seed in range(8):
            make_readings(8 * dataset + seed, 120).to_csv(directory / f"{seed}.csv", index=False)
        (farm := KGFarm(tmp_path / f"workspace{dataset}")).ingest(directory, workers=1)
        model, longer = farm.model_operator(operator, directory.name, "y", fraction=1), make_readings(8 * dataset, 400)
        assert model.predict(longer).value == pytest.approx(longer["y"].agg(operator), rel=1e-3)
