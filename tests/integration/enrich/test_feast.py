import ast
import os
import re
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest

from kgfarm import KGFarmError
from tests.support.files import ROOT
from tests.support.key_datasets import create_farm

FEAST_PYTHON = os.environ.get("FEAST_PYTHON") or (find_spec("feast") and sys.executable)
INJECTION_NAME = 'it\'s "odd"\n); import os #'


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(rng.permutation(900)[:200], "h")
    stats = {"driver_id": rng.integers(1, 11, 200), "event_time": times}
    recorded_times = times + pd.to_timedelta(rng.integers(0, 200, 200), "h")
    tables = {
        "drivers.parquet": {"id": range(1, 11), "city": list("abcdeabcde"), INJECTION_NAME: 1.5},
        "stats.parquet": stats | {"speed": rng.random(200)},
        "ratings.parquet": stats | {"recorded_at": recorded_times, "stars": rng.random(200)},
        "tags.parquet": {"driver_id": [1, 1, 2], "weight": [0.5, 0.1, 0.2]},
    }
    return create_farm(tmp_path_factory.mktemp("feast"), tables)


def test_export_escapes_names_and_overwrites_only_a_previous_export(farm, tmp_path):
    for _ in range(2):
        exported = farm.export_feast(tmp_path / "repository")
    assert exported["feature_view"].tolist() == ["drivers", "ratings", "stats"]
    assert exported["join_keys"].tolist() == [["driver_id"]] * 3
    syntax_tree = ast.parse((tmp_path / "repository/definitions.py").read_text())
    assert not [node for node in ast.walk(syntax_tree) if isinstance(node, ast.Import)]
    with pytest.raises(KGFarmError, match=re.escape(str(tmp_path))):
        farm.export_feast(tmp_path)
    with pytest.raises(KGFarmError, match=r"'tags\.parquet'"):
        farm.export_feast(tmp_path / "other", ["tags"])


@pytest.mark.skipif(not FEAST_PYTHON, reason="Feast is not installed. Set FEAST_PYTHON to an interpreter that has it.")
def test_feast_applies_the_export_and_joins_the_same_values(farm, tmp_path):
    cutoff_times = pd.date_range("2024-01-20", periods=40, freq="11h", tz="UTC")
    frame = pd.DataFrame({"driver_id": np.arange(40) % 10 + 1, "event_timestamp": cutoff_times})
    frame.to_parquet(tmp_path / "frame.parquet")
    farm.export_feast(tmp_path / "repository")
    script = ROOT / "benchmarks/peers/feast_join.py"
    files = [tmp_path / name for name in ("repository", "frame.parquet", "out.parquet")]
    subprocess.run([FEAST_PYTHON, script, *files, "drivers:city", "stats:speed", "ratings:stars"], check=True)
    expected = pd.read_parquet(files[2]).sort_values("event_timestamp")
    for table, feature in (("drivers", "city"), ("stats", "speed"), ("ratings", "stars")):
        assert farm.enrich(frame, table)[feature].tolist() == expected[feature].tolist()
