"""Tests that only training needs the optional torch dependency."""

import subprocess
import sys

import pytest

from tests.support.optional_dependencies import HIDE_TORCH


def run_without_torch(code):
    """Run `code` in a process in which `import torch` fails and `find_spec("torch")` returns None."""
    subprocess.run([sys.executable, "-c", HIDE_TORCH + code], check=True)


@pytest.mark.parametrize(("package", "function"), [("column", "train_colr"), ("table", "train_numtab")])
def test_training_raises_with_the_install_command_before_reading_data(package, function):
    run_without_torch(f"""
import pytest

from tests.support.optional_dependencies import HIDE_TORCH
from kglids_ingest.embeddings.{package}.training import {function}
from kglids_ingest.errors import KGFarmError

directories = iter(["data"])
with pytest.raises(KGFarmError, match="requires torch.*pip install"):
    {function}(directories, "weights.safetensors")
assert list(directories) == ["data"]
""")


def test_very_wide_table_is_embedded_on_a_machine_with_a_gpu():
    run_without_torch("""
import numpy as np
import pandas as pd
from kglids_ingest.embeddings.column import model
from kglids_ingest.tables.profiling.dataframe import embed_columns, embed_table

model.which = lambda command: command
df = pd.DataFrame(np.random.default_rng(0).normal(size=(3, model._GPU_BATCH_SIZE)))
assert np.allclose(np.linalg.norm(embed_columns(df), axis=1), 1, atol=1e-4)
assert np.isfinite(embed_table(df)).all()
""")
