import os
import subprocess
import sys

import numpy as np
import pandas as pd

from kgfarm import KGFarm
from kglids_ingest.embeddings.serialization import decode_vectors
from kglids_ingest.embeddings.table.model import read_weights
from kglids_ingest.embeddings.table.training import train_numtab
from kglids_ingest.embeddings.table.version import NUMTAB_VERSION, PRETRAINED_WEIGHTS_PATH, compute_version
from kglids_ingest.tables.profiling.dataframe import embed_table
from tests.support.encoder_data import make_meter_readings
from tests.support.operator_data import create_plants_farm, make_table


def test_an_ingested_file_has_the_vector_of_its_frame(tmp_path):
    df = make_meter_readings(row_count=30_000).round(3)
    df = df.assign(day=pd.date_range("2020", periods=30_000, freq="h"), kind="x")
    df.loc[::7, ["amps", "kind"]] = None
    (tmp_path / "data").mkdir()
    df.to_csv(tmp_path / "data/t.csv", index=False)
    df.to_parquet(tmp_path / "data/t.parquet", row_group_size=7001)
    farm = KGFarm(tmp_path / "workspace")
    farm.ingest(tmp_path / "data", workers=1)
    stored = farm.named_query("table_vectors")
    assert stored["version"].tolist() == [NUMTAB_VERSION] * 2
    for frame in (df, farm.load_table("t.csv"), pd.read_csv(tmp_path / "data/t.csv")):
        np.testing.assert_allclose(decode_vectors(stored["embedding"]), [farm.embed_table(frame)] * 2, atol=5e-3)


def test_fine_tuned_weights_stay_close_and_can_be_activated(tmp_path):
    (tmp_path / "training").mkdir()
    for seed in range(3):
        make_meter_readings(seed, 80).add_suffix(f" {seed}").to_csv(tmp_path / f"training/{seed}.csv", index=False)
    weights_path, messages = tmp_path / "fine_tuned.safetensors", []
    train_numtab([tmp_path / "training"], tmp_path / "fresh.safetensors", steps=60, progress=messages.append)
    first_loss, last_loss = (float(line.split()[-3]) for line in (messages[0], messages[-1]))
    assert last_loss < 0.7 * first_loss
    train_numtab([tmp_path / "training"], weights_path, steps=10, initial_weights=PRETRAINED_WEIGHTS_PATH)
    df = make_table(0)
    displacement = np.linalg.norm(embed_table(df, read_weights(weights_path)) - embed_table(df))
    assert 0 < displacement < 0.3 * np.linalg.norm(embed_table(df))

    farm = create_plants_farm(tmp_path, 8)
    iri = farm.model_operator("mean", "plants", "y", fraction=1).iri
    script = f"""
import pytest, sys
from kgfarm import KGFarm, KGFarmError
farm = KGFarm({str(farm.workspace.directory)!r})
with pytest.raises(KGFarmError, match="table encoder"):
    farm.load_model({iri!r})
with pytest.raises(KGFarmError, match="Ingest .* again"):
    farm.map_tables("plants")
assert farm.ingest({str(farm.get_sources()["path"].item())!r}, workers=1).tables == 8
assert set(farm.named_query("table_vectors")["version"]) == {{{compute_version(weights_path)!r}}}
assert farm.model_operator("mean", "plants", "y", fraction=1).runs == 0 and "torch" not in sys.modules
"""
    environment = os.environ | {"KGFARM_TABLE_ENCODER": str(weights_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
