import json

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open

from kglids_ingest.embeddings import COLR_VERSION
from kglids_ingest.embeddings.column.model import WEIGHTS_PATH, embed_samples, load_weights
from kglids_ingest.embeddings.column.training import is_in_top_k, train_colr
from kglids_ingest.embeddings.exclusion import TableFingerprints, is_benchmark_table
from kglids_ingest.embeddings.serialization import decode_vectors, encode_vector
from kglids_ingest.errors import KGFarmError
from kglids_ingest.tables import profile_frame
from kglids_ingest.tables.profiling.dataframe import embed_columns


def make_table(seed, row_count=300):
    rng = np.random.default_rng(seed)
    names = ["".join(rng.choice(list("abcdefghijklmnop"), rng.integers(3, 10))) for _ in range(30)]
    start = pd.Timestamp("2000-01-01") + pd.Timedelta(days=int(rng.integers(8000)))
    columns = {
        "count": rng.poisson(rng.uniform(5, 500), row_count),
        "size": rng.lognormal(rng.normal(0, 3), rng.uniform(0.2, 1), row_count).round(rng.integers(3, 6)),
        "level": rng.normal(rng.normal(0, 50), rng.uniform(1, 20), row_count).round(rng.integers(1, 4)),
        "name": rng.choice(names, row_count),
        "day": start + pd.to_timedelta(rng.integers(0, rng.integers(50, 900), row_count), unit="D"),
    }
    return pd.DataFrame(columns).add_suffix(f"_{names[0]}")


def test_version_matches_the_pretrained_weights():
    with safe_open(WEIGHTS_PATH, "np") as file:
        metadata = file.metadata()
    assert metadata["version"] == COLR_VERSION
    assert len(json.loads(metadata["tables"])) == sum(json.loads(metadata["sources"]).values()) > 1000


def test_samples_of_one_column_are_nearest_neighbors():
    frame = pd.concat([make_table(seed) for seed in range(40)], axis=1)
    small, large = embed_columns(frame[:80]), embed_columns(frame[80:])
    assert small.shape == (200, 300)
    assert is_in_top_k(small, large).mean() > 0.97
    assert is_in_top_k(small, large[::-1]).mean() < 0.1


def test_vector_is_independent_of_other_columns_and_survives_serialization():
    frame = make_table(0)
    vectors = embed_columns(frame)
    np.testing.assert_allclose(embed_columns(frame.iloc[:, [2]])[0], vectors[2], atol=1e-5)
    np.testing.assert_allclose(decode_vectors(map(encode_vector, vectors)), vectors, atol=1e-3)
    assert decode_vectors([]).shape == embed_columns(frame[[]]).shape == (0, 300)
    with pytest.raises(KGFarmError, match="300 numbers"):
        decode_vectors(["AAAA"])


def test_torch_and_numpy_agree():
    samples = [column.sample for column in profile_frame(make_table(1), embed=False).columns]
    np.testing.assert_allclose(embed_samples(samples, device="cpu"), embed_samples(samples), atol=1e-5)


def test_training_improves_contrast_and_excludes_benchmark_tables(tmp_path):
    for seed in range(12):
        make_table(seed).to_csv(tmp_path / f"{seed}.csv", index=False)
    titanic = make_table(99).set_axis(["Pclass", "Age", "Fare", "Name", "Embarked"], axis=1)
    titanic.to_csv(tmp_path / "passengers.csv", index=False)
    assert is_benchmark_table(profile_frame(titanic, embed=False))

    def train_and_measure_contrast(steps):
        weights_path = tmp_path / f"{steps}.safetensors"
        metadata = train_colr([tmp_path], weights_path, steps=steps)
        assert profile_frame(titanic).value_hash not in [value_hash for _, value_hash in metadata["tables"]]
        unseen = pd.concat([make_table(seed).iloc[:, :3] for seed in range(20, 30)], axis=1)
        profiles = (profile_frame(subset, embed=False) for subset in (unseen[:80], unseen[80:]))
        small, large = (
            embed_samples([column.sample for column in profile.columns], load_weights(weights_path))
            for profile in profiles
        )
        return (small * large).sum(axis=1).mean() - (small @ large.T).mean()

    assert train_and_measure_contrast(40) > train_and_measure_contrast(0) + 0.1
    with pytest.raises(KGFarmError, match="too few tables"):
        train_colr([tmp_path / "nothing"], tmp_path / "none.safetensors")


def test_copies_are_matched_by_their_values():
    tables = [make_table(seed, 2000) for seed in range(5)]
    fingerprints = TableFingerprints.from_frames(tables)

    def find_match(frame):
        return fingerprints.find_match(profile_frame(frame.set_axis(range(frame.shape[1]), axis=1), embed=False))

    assert find_match(tables[3].iloc[::-1, ::-1]) == 3
    assert find_match(tables[1].sample(200, random_state=0).reset_index()) == 1
    assert find_match(tables[4].iloc[:1000, 1:4]) == 4
    assert [find_match(make_table(seed)) for seed in range(5, 15)] == [None] * 10


def test_tied_quantiles_do_not_depend_on_the_batch():
    index = np.arange(120)
    frame = pd.DataFrame({"a": np.sin(index), "b": index % 2 * 5 + 1, "c": index % 10, "d": index % 4})
    separate_vectors = np.concatenate([embed_columns(frame[[name]]) for name in frame])
    assert np.allclose(embed_columns(frame), separate_vectors, atol=1e-5)
