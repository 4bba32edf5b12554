import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from safetensors import safe_open
lazy import torch

from kgfarm import KGFarm, KGFarmError
from kglids_ingest.embeddings.arrays import TEXT
from kglids_ingest.embeddings.table.model import read_weights
from kglids_ingest.embeddings.table.network import encode_tokens
from kglids_ingest.embeddings.table.sampling import MAX_ROWS, extend_row_sample, sample_adjacent_rows
from kglids_ingest.embeddings.table.version import PRETRAINED_WEIGHTS_PATH
from kglids_ingest.tables.profiling.dataframe import embed_table
from tests.support.encoder_data import make_meter_readings
from tests.support.operator_data import make_table


def compute_distance(left, right):
    return np.linalg.norm(embed_table(left) - embed_table(right))


def test_equal_values_give_an_equal_vector():
    df = make_table(0).assign(n=np.arange(120) % 7, flag=np.arange(120) % 3 == 0)
    vector = KGFarm().embed_table(df)
    assert vector.shape == (300,)
    for equivalent in [
        df.copy(),
        df[df.columns[::-1]],
        df.set_axis(range(6), axis=1),
        df.set_axis(np.arange(120)[::-1]),
        df.convert_dtypes(),
        df.convert_dtypes(dtype_backend="pyarrow"),
        df.astype({"shift": "category", "n": float}),
        df.astype(object),
        df.astype(str),
    ]:
        np.testing.assert_array_equal(KGFarm().embed_table(equivalent), vector)


def test_nearest_neighbor_is_another_table_from_the_same_generator():
    vectors = np.array(
        [embed_table(make_table(seed)) for make_table in (make_table, make_meter_readings) for seed in range(10)]
    )
    distances = np.linalg.norm(vectors[:, None] - vectors, axis=2) + np.diag([np.inf] * 20)
    assert distances.min() > 0.1
    assert (distances.argmin(1) // 10 == np.arange(20) // 10).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("noisy_column_count", [1, 4])
def test_distance_grows_with_noise(seed, noisy_column_count):
    df = make_meter_readings(seed)
    noise = np.random.default_rng(99).normal(size=df.shape) * df.std().to_numpy() * (np.arange(4) < noisy_column_count)
    distances = [compute_distance(df, df + level * noise) for level in (0, 0.02, 0.1, 0.3, 1, 3)]
    assert distances[0] == 0 and (np.diff(distances) > 0).all()


def test_distance_grows_with_the_fraction_of_noisy_rows_and_columns():
    df, rng = make_meter_readings(), np.random.default_rng(1)
    noise, thresholds = rng.normal(size=df.shape) * df.std().to_numpy(), rng.random((len(df), 1))
    distances = [compute_distance(df, df + noise * (thresholds < fraction)) for fraction in (0, 0.01, 0.1, 0.5, 1)]
    assert (np.diff(distances) > 0).all()
    assert compute_distance(df, df + noise * [1, 0, 0, 0]) < distances[-1]


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda df: df * 100, id="scale"),
        pytest.param(lambda df: (np.exp((df - df.mean()) / df.std()) - 1.65) / 2.16 * df.std() + df.mean(), id="shape"),
        pytest.param(lambda df: df.assign(amps=np.roll(df["amps"], 500)), id="dependence"),
        pytest.param(lambda df: df.sample(frac=1, random_state=0), id="order"),
        pytest.param(lambda df: df.head(60), id="rows"),
        pytest.param(lambda df: df[["load", "volts"]], id="columns"),
        pytest.param(lambda df: df.mask(np.random.default_rng(0).random(df.shape) < 0.4), id="missing"),
    ],
)
def test_each_transform_moves_the_vector_further_than_a_new_seed(transform):
    df = make_meter_readings(0, 3000)
    assert compute_distance(df, transform(df)) > compute_distance(df, make_meter_readings(1, 3000))


@pytest.mark.parametrize(
    "df",
    [
        pd.DataFrame(),
        pd.DataFrame(index=range(3)),
        pd.DataFrame({"x": []}),
        pd.DataFrame({"x": [1], "t": ["a"]}),
        pd.DataFrame({"x": [1, np.inf, -np.inf, np.nan, 3], "same": 7, "zero": 0, "none": None}),
        pd.DataFrame({"huge": [1.7e308, -1.7e308, 1.7e308], "tiny": [5e-324, 0, 1e-310]}),
        pd.DataFrame({"mixed": [1001, "C1002", 1003.0, None], "empty": "", "odd": ["größe", "", "日本", None]}),
        pd.DataFrame({"at": pd.date_range("2020", periods=4, tz="UTC"), "for": pd.to_timedelta([1, 2, None, 4], "h")}),
        pd.DataFrame(np.random.default_rng(0).normal(size=(20, 700))),
    ],
)
@pytest.mark.filterwarnings("error")
def test_any_table_has_a_finite_vector(df):
    vector = KGFarm().embed_table(df)
    assert vector.shape == (300,) and np.isfinite(vector.astype(np.float16)).all() and vector.any()


def test_column_selection_in_a_wide_table_ignores_column_order():
    df = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 200)) * np.arange(1, 201))
    np.testing.assert_array_equal(embed_table(df), embed_table(df.sample(frac=1, axis=1, random_state=0)))


def test_text_columns_differ_by_their_words():
    assert (
        compute_distance(pd.DataFrame({"x": ["Oslo", "Rome"] * 9}), pd.DataFrame({"x": ["a-1-x", "b-2-x"] * 9})) > 0.1
    )


def test_smaller_size_is_a_prefix_and_invalid_input_raises():
    farm, df = KGFarm(), make_table(0)
    np.testing.assert_array_equal(farm.embed_table(df, size=100), farm.embed_table(df)[:100])
    assert farm.embed_table(df, 200).shape == (200,) and farm.embed_columns(df).shape == (4, 300)
    with pytest.raises(KGFarmError, match="100, 200 or 300"):
        farm.embed_table(df, size=50)
    with pytest.raises(KGFarmError, match="'a'"):
        farm.embed_table(df[["a", "a"]])
    with pytest.raises(KGFarmError, match="DataFrame"):
        farm.embed_table([[1]])


@pytest.mark.parametrize("seed", range(8))
def test_sample_built_from_chunks_equals_the_sample_of_the_full_column(seed):
    rng = np.random.default_rng(seed)
    row_count = int(10 ** rng.uniform(3, 5.5))
    boundaries = [0, *np.sort(rng.integers(0, row_count, 5)), row_count]
    sample = pa.nulls(0, TEXT)
    for start, stop in pairwise(boundaries):
        sample = extend_row_sample(sample, start, pa.array(np.arange(start, stop)) if start else pa.nulls(stop, TEXT))
    row_indices = sample_adjacent_rows(row_count)
    assert sample.to_pylist() == [row if row >= boundaries[1] else None for row in row_indices]
    assert min(row_count, MAX_ROWS // 2 - 2) <= len(row_indices) <= MAX_ROWS and (np.diff(row_indices) > 0).all()


def test_torch_and_numpy_agree_and_tables_in_a_batch_do_not_mix():
    weights, rng = read_weights(PRETRAINED_WEIGHTS_PATH), np.random.default_rng(0)
    features = rng.standard_normal((3, 5, len(weights["centre"])), np.float32)
    correlations = rng.random((3, 5, 5), np.float32)
    tensors = {name: torch.tensor(array) for name, array in weights.items()}
    batch_output = encode_tokens(torch, tensors, torch.tensor(features), torch.tensor(correlations)).numpy()
    np.testing.assert_allclose(batch_output[:1], encode_tokens(np, weights, features[:1], correlations[:1]), atol=1e-3)


def test_pretrained_weights_list_their_training_sources():
    with safe_open(PRETRAINED_WEIGHTS_PATH, "numpy") as file:
        metadata = json.loads(file.metadata()["numtab"])
    assert metadata["tables"] == sum(metadata["sources"].values()) > 1000
    assert PRETRAINED_WEIGHTS_PATH.stat().st_size < 4e6


def test_invalid_weights_file_raises(tmp_path):
    (tmp_path / "text").write_text("no weights")
    for path in (tmp_path / "text", tmp_path / "absent", PRETRAINED_WEIGHTS_PATH.with_name("colr.safetensors")):
        with pytest.raises(KGFarmError, match=path.name):
            read_weights(path)


def test_small_noise_on_integers_gives_a_small_distance():
    counts = pd.DataFrame(np.random.default_rng(0).poisson([0.2, 3, 40], (1000, 3)))
    noise = np.random.default_rng(1).normal(size=counts.shape) * counts.std().to_numpy()
    assert compute_distance(counts, counts + 0.01 * noise) < 0.1 * compute_distance(counts, counts + noise)


def test_vector_is_independent_of_the_dtype_of_an_empty_column():
    df = make_meter_readings(row_count=50)
    assert compute_distance(df.assign(none=np.nan), df.assign(none=pd.Series(dtype="str"))) == 0
