"""Which libraries training and inference need. Each test runs in a new interpreter."""

import subprocess
import sys

from kgfarm.training.trainer import MODEL_SPECS
from tests.support.optional_dependencies import HIDE_TORCH


def run_script(script, *arguments):
    subprocess.run([sys.executable, "-c", script, *map(str, arguments)], check=True)


def test_training_a_network_without_torch_raises_before_any_work(farm, tmp_path):
    script = """
import pytest
from click.testing import CliRunner
from kgfarm import KGFarm, KGFarmError
from kgfarm.cli import main

workspace, output_directory, *names = sys.argv[1:]
for models in ([], ["keys", "scaler"], *names):
    with pytest.raises(KGFarmError, match="requires torch.*train"):
        KGFarm(workspace).train(models, progress=False)
result = CliRunner().invoke(main, ["train-starter", "keys", "scaler", "--into", output_directory])
assert result.exit_code and "requires torch" in result.stderr
"""
    run_script(HIDE_TORCH + script, farm.workspace.directory, tmp_path / "output", *MODEL_SPECS.keys() - {"keys"})
    assert set(farm.get_models()["version"]) == {0}
    assert not (tmp_path / "output").exists()


def test_modules_import_and_key_classifier_trains_without_torch(tmp_path):
    script = """
import pkgutil
from importlib import import_module
from pathlib import Path
from kgfarm import operators, training
from kgfarm.training.trainer import train_pretrained_models

for package in (operators, training):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        import_module(module.name)
(model,) = train_pretrained_models(["keys"], Path(sys.argv[1]))
assert model.method == "forest"
"""
    run_script(HIDE_TORCH + script, tmp_path)


def test_classifier_inference_needs_only_numpy():
    script = """
import sys
import numpy as np
from kgfarm.catalog.keys.features import KeyFeatures
from kgfarm.training.classifier import load_classifier
from kgfarm.training.datasets.key_labels import KEY_MODEL_SPEC

load_classifier(KEY_MODEL_SPEC).predict_proba(np.ones((1, len(KeyFeatures._fields))))
assert not {"scipy", "sklearn", "torch"} & set(sys.modules)
"""
    run_script(script)


def test_recommendations_need_no_workspace_and_do_not_import_torch(tmp_path):
    script = """
import os
import sys
from kgfarm import KGFarm
from tests.support.training_data import make_site_table

os.chdir(sys.argv[1])
frame = make_site_table(0)
for rows in (KGFarm().recommend_cleaning_operations(frame), KGFarm().recommend_data_transformations(frame)):
    assert rows["evidence"].str.contains("Model .*@0").any()
assert rows["evidence"].str.contains("A similar column .* in the pretrained usage history").any()
assert "torch" not in sys.modules
"""
    run_script(script, tmp_path)
    assert not list(tmp_path.iterdir())
