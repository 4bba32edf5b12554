"""Training on a workspace's graph, and the recommendations that result."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from kgfarm import KGFarm, KGFarmError, Preparer
from kgfarm.cli import main
from kgfarm.training.artifacts import Artifact
from kgfarm.training.datasets.gain_labels import COLUMN_GAIN_MODEL_SPEC
from kgfarm.training.pretrained import select_training_tables
from kgfarm.training.registry import ModelRecord, get_pretrained_models, store_model
from kgfarm.training.trainer import load_examples
from tests.support.training_data import copy_farm, make_site_table, write_sites


def recommend_transformations(farm, frame):
    recommendations = farm.recommend_data_transformations(frame.drop(columns="outcome"), frame["outcome"])
    return recommendations.set_index("operation", drop=False)


def replace_in_file(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def run_train_starter(workspace_directory, output_directory, name, *options):
    """Run `kgfarm train-starter` for the model `name`, and return the record that it writes."""
    arguments = ["-w", str(workspace_directory), "train-starter", name, "--into", str(output_directory), *options]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    assert {path.stem for path in output_directory.glob("*.safetensors")} == {name, "precedents"}
    return ModelRecord(**json.loads((output_directory / f"{name}.json").read_text()))


@pytest.fixture(scope="module")
def trained_farm_and_report(read_only_farm, tmp_path_factory):
    farm = copy_farm(read_only_farm, tmp_path_factory.mktemp("trained"))
    return farm, farm.train("declared", progress=False)


def test_declared_operation_is_learned_recommended_and_applied(read_only_farm, trained_farm_and_report):
    farm, report = trained_farm_and_report
    frame = make_site_table(77, row_count=500).rename(columns={"gauge_77": "reading"})
    assert "bins" not in recommend_transformations(read_only_farm, frame).index
    assert report[["model", "version", "status"]].to_numpy().tolist() == [["declared", 1, "activated"]]

    recommendation = recommend_transformations(farm, frame).loc["bins"]
    assert list(recommendation["columns"]) == ["reading"]
    assert "declared@1" in recommendation["evidence"] and ".ipynb, cell 4" in recommendation["evidence"]
    binned, _ = farm.apply_transformation(frame[["reading"]], recommendation)
    assert binned.shape == (500, 5) and (binned.sum(axis=1) == 1).all()


def test_retraining_on_the_same_rows_changes_nothing(trained_farm_and_report):
    farm, _ = trained_farm_and_report
    expected_models = farm.get_models()
    assert farm.train("declared", progress=False)["status"].tolist() == ["unchanged"]
    pd.testing.assert_frame_equal(farm.get_models(), expected_models)


def test_better_model_is_activated_and_can_be_rolled_back(farm):
    row = farm.train("scaler", progress=False).iloc[0]
    assert (row["status"], row["version"], row["parent"]) == ("activated", 1, 0)
    assert "6 of your tables, held out from both models" in row["message"]
    farm.activate_model("scaler@0")
    assert farm.get_models().query("model == 'scaler'")["active"].tolist() == [True, False]


def test_worse_model_is_stored_but_not_activated(tmp_path):
    # Two of four similar tables get each scaler, so a held-out table's label is always the training minority.
    data_directory = write_sites(tmp_path / "data", range(4))
    for seed in (0, 1):
        replace_in_file(data_directory / f"site_{seed}.ipynb", "MaxAbsScaler", "RobustScaler")
    farm = KGFarm(tmp_path / "workspace")
    farm.ingest(data_directory, workers=1, progress=False)
    # The active model always predicts maxabs_scaler, which is correct for half of the tables.
    pretrained = get_pretrained_models()["scaler"]
    arrays = {"shares": np.ones((2, 1)), "calibration.bias": np.zeros(1), "calibration.shares": np.ones(1)}
    settings = {"classes": ["maxabs_scaler"], "temperature": 1, "threshold": 0.5, "seen": []}
    model = ModelRecord.from_training_rows(
        "scaler", "toy", pretrained.query, [], {}, method="majority", encoder=pretrained.encoder
    )
    with farm.workspace.write() as graph:
        store_model(farm.workspace, graph, model, Artifact(arrays, settings))

    assert farm.train("scaler", progress=False)["status"].tolist() == ["not activated"]
    assert farm.get_models().query("model == 'scaler'")["active"].tolist() == [False, True, False]


def test_too_few_labels_are_reported_and_nothing_is_written(tmp_path):
    workspace_directory = tmp_path / "workspace"
    with pytest.warns(UserWarning, match="too few labels"):
        report = KGFarm(workspace_directory).train(progress=False)
    assert set(report["status"]) == {"too few labels"}
    assert "--measure" in report.set_index("model").loc["table_gain", "message"]
    result = CliRunner().invoke(main, ["-w", str(workspace_directory), "train", "encoder", "--format", "csv"])
    assert result.exit_code == 0 and "0 of the 3 different tables" in result.stdout
    assert not workspace_directory.exists()
    with pytest.raises(KGFarmError, match="Did you mean 'encoder'"):
        KGFarm(workspace_directory).train("encodr")


def test_ingested_table_is_matched_by_content_and_notebook_cells_are_cited(read_only_farm):
    frame = make_site_table(2).sample(frac=1, random_state=0)
    frame.columns = ["a", "b", "c", "d", "outcome"]
    recommendations = recommend_transformations(read_only_farm, frame.iloc[:, ::-1])
    for operation, column, cell in (("bins", "a", 4), ("sqrt", "b", 5), ("maxabs_scaler", "c", 6)):
        assert column in recommendations.loc[operation, "columns"]
        assert f"this table in site_2.ipynb, cell {cell}, line 1" in recommendations.loc[operation, "evidence"]


def test_table_longer_than_the_profile_sample_is_matched_by_content(tmp_path):
    frame, data_directory = make_site_table(0, row_count=5000), write_sites(tmp_path / "data", [0])
    frame.to_csv(data_directory / "site_0.csv", index=False)
    replace_in_file(data_directory / "site_0.ipynb", "interpolate", "dropna")
    farm = KGFarm(tmp_path / "workspace")
    farm.ingest(data_directory, workers=1, progress=False)
    recommendation = farm.recommend_cleaning_operations(frame).iloc[0]
    assert recommendation["operation"] == "drop" and "site_0.ipynb, cell 3" in recommendation["evidence"]


def test_table_with_the_same_header_and_other_rows_cites_similar_columns(read_only_farm):
    frame = make_site_table(99).set_axis(make_site_table(2).columns, axis=1)
    recommendations = recommend_transformations(read_only_farm, frame)
    assert list(recommendations.loc["sqrt", "columns"]) == ["visits_2"]
    assert "similar column" in recommendations.loc["sqrt", "evidence"]
    assert not recommendations["evidence"].str.contains("this table").any()


def test_measure_respects_budget_resumes_and_keeps_studies_of_renamed_files(tmp_path):
    farm, data_directory = KGFarm(tmp_path / "workspace"), write_sites(tmp_path / "data", [0])
    farm.ingest(data_directory, workers=1, progress=False)
    expected_operations = farm.get_operations()
    assert farm.measure(1, workers=1, progress=False)["status"].tolist() == ["measured", *["waiting"] * 3]

    gains = farm.named_query("training_gains").query("column == 'visits_0'").set_index("operation")
    assert gains.loc["square", "gain"] > 0.03 and gains.loc["log", "gain"] < -0.03
    _, examples = load_examples(farm.workspace.read(), COLUMN_GAIN_MODEL_SPEC)
    assert {"helps", "hurts"} <= set(examples.labels)
    pd.testing.assert_frame_equal(farm.get_operations(), expected_operations)

    (data_directory / "site_0.csv").rename(data_directory / "moved.csv")
    replace_in_file(data_directory / "site_0.ipynb", "site_0.csv", "moved.csv")
    farm.ingest(data_directory, workers=1, progress=False)
    assert farm.measure(0, progress=False)["family"].tolist() == ["knn", "forest", "boosting"]

    (data_directory / "moved.csv").unlink()
    farm.ingest(data_directory, workers=1, progress=False)
    assert farm.named_query("studies").empty
    with pytest.raises(KGFarmError, match="budget"):
        farm.measure(-1)


def test_bundled_graph_reproduces_the_pretrained_model(tmp_path):
    model = run_train_starter(tmp_path / "workspace", tmp_path, "encoder")
    expected = get_pretrained_models()["encoder"]
    for field in ("name", "query_hash", "rows_hash", "encoder"):
        assert getattr(model, field) == getattr(expected, field)
    assert model.metrics["macro_f1"] == pytest.approx(expected.metrics["macro_f1"], abs=0.03)


def test_pretrained_model_can_be_rebuilt_from_a_workspace(read_only_farm, tmp_path):
    assert len(select_training_tables(read_only_farm.workspace.read())) == 6
    model = run_train_starter(read_only_farm.workspace.directory, tmp_path, "unary", "--from-workspace")
    assert model.metrics["macro_f1"] > 0.9
    assert Artifact.load(tmp_path / "unary.safetensors").settings["classes"] == ["none", "sqrt"]


def test_pretrained_models_never_rank_dropping_rows_first(tmp_path):
    for seed, null_count in enumerate((1, 5, 100)):
        frame = make_site_table(seed, row_count=1000).fillna(0.5)
        frame.iloc[:null_count, [0, 3]] = None
        assert KGFarm(tmp_path).recommend_cleaning_operations(frame)["operation"].iloc[0] != "drop"


def test_preparer_uses_operations_learned_from_the_workspace(trained_farm_and_report):
    farm, _ = trained_farm_and_report
    frame, preparer = make_site_table(50), Preparer("linear", farm, effort="instant")
    result = preparer.fit_transform(frame.drop(columns="outcome"), frame["outcome"])
    assert {"bins", "sqrt"} <= set(preparer.plan_["operation"])
    assert np.isfinite(result.to_numpy()).all()
