"""Trains CoLR contrastively: two samples of one column get similar vectors, and other columns different ones."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
from safetensors.numpy import save
from xxhash import xxh3_128_hexdigest
lazy import torch
lazy from torch.nn.functional import cross_entropy

from kglids_ingest.embeddings import DIMENSIONS, Weights
from kglids_ingest.embeddings.arrays import MICROSECONDS_PER_DAY, TEXT, count_sorted_values, get_non_null_numbers
from kglids_ingest.embeddings.column.features import compute_features
from kglids_ingest.embeddings.column.model import embed_samples, forward, to_device
from kglids_ingest.embeddings.column.sampling import ColumnSample, ValueKind, compute_repeat_probability
from kglids_ingest.embeddings.corpus import TOO_FEW_TABLES, CorpusTable, load_corpus
from kglids_ingest.errors import InputError, require_extra
from kglids_ingest.tables.sketch import hash_texts
from kglids_ingest.tables.types.arrow import to_arrow

_VALUE_WIDTH, _HEAD_WIDTH = 96, 256
_BATCH_SIZE = 256
_MAX_VALUES_PER_COLUMN = 64
_TEMPERATURE = 0.06
_STEP_FRACTIONS: dict[ValueKind, float] = {"number": 1, "date": 0.1, "text": 0.2}


def train_colr(
    directories: Iterable[Path],
    output_path: Path,
    include_rdatasets: bool = False,
    steps: int = 500,
    seed: int = 0,
    progress: Callable[[str], None] = lambda message: None,
) -> dict[str, Any]:
    """Train on the tables under `directories`, write the weights to `output_path`, and return their metadata.

    Benchmark tables are excluded, and a tenth of the others is held out for the metrics.
    """
    require_extra("train", "torch", "Training the column encoder")
    tables = list(load_corpus(directories, include_rdatasets))
    training_tables = [table for table in tables if not table.is_held_out]
    columns = _extract_columns(training_tables)
    if len(columns) < 2:
        raise InputError(TOO_FEW_TABLES)
    rng = np.random.default_rng(seed)
    weights: dict[str, np.ndarray] = {}
    for kind, step_fraction in _STEP_FRACTIONS.items():
        columns_of_kind = [column for column in columns if column.kind == kind]
        weights |= _fit_network(kind, columns_of_kind, round(steps * step_fraction), rng, progress)
    weights = {name: weights[name].astype(np.float16) for name in sorted(weights)}
    entries = sorted((table.source, table.profile.value_hash) for table in training_tables)
    metadata = {
        "version": "colr-" + xxh3_128_hexdigest(b"".join(array.tobytes() for array in weights.values()))[:8],
        "metrics": _evaluate_weights(weights, _extract_columns(table for table in tables if table.is_held_out)),
        "options": {"steps": steps, "seed": seed},
        "sources": dict(Counter(source for source, _ in entries)),
        "data_hash": xxh3_128_hexdigest("".join(sorted(value_hash for _, value_hash in entries)).encode()),
        "tables": entries,
    }
    stored_metadata = {key: value if isinstance(value, str) else json.dumps(value) for key, value in metadata.items()}
    Path(output_path).write_bytes(save(weights, stored_metadata))
    return metadata


def _extract_columns(tables: Iterable[CorpusTable]) -> list[ColumnSample]:
    """Return all values, with their counts, of each distinct non-constant column of `tables`."""
    columns = {}
    for table in tables:
        for _, series in table.frame.items():
            array = to_arrow(series).drop_null()
            if array.type == TEXT:
                texts, counts = pc.value_counts(array).flatten()
                order = hash_texts(texts).argsort()
                sample = ColumnSample("text", texts.to_numpy(zero_copy_only=False)[order], counts.to_numpy()[order])
            else:
                numbers = get_non_null_numbers(array)
                values, counts = count_sorted_values(np.sort(numbers[np.isfinite(numbers)]))
                if series.dtype.kind == "M":
                    sample = ColumnSample("date", values / MICROSECONDS_PER_DAY, counts)
                else:
                    sample = ColumnSample("number", values.astype(np.float64), counts)
            if len(sample.values) > 1 and sample.weights.sum() >= 20:
                columns[hash((*sample.values[:50], *sample.weights[:50], len(sample.values)))] = sample
    return list(columns.values())


def _split_column(column: ColumnSample, rng: np.random.Generator, max_rows: int | None = None) -> list[ColumnSample]:
    """Return two disjoint samples of `column` with unequal sizes, and with about `max_rows` rows in total."""
    counts = column.weights
    if max_rows and (row_count := counts.sum()) > max_rows:
        counts = rng.binomial(counts, max_rows / row_count)
    first_counts = rng.binomial(counts, rng.uniform(0.2, 0.5))
    samples = []
    for weights in (first_counts, counts - first_counts):
        weights = weights if weights.any() else column.weights
        values, weights = column.values[weights > 0], weights[weights > 0]
        samples.append(ColumnSample(column.kind, values, weights, compute_repeat_probability(weights)))
    return samples


def _augment_column(column: ColumnSample, rng: np.random.Generator) -> ColumnSample:
    """Return `column`, half of the time in other units or years, so that the network cannot memorize columns."""
    if column.kind == "text" or rng.random() < 0.5:
        return column
    if column.kind == "date":
        return replace(column, values=column.values + rng.choice([7, 1461]) * rng.integers(-5, 5))
    if rng.random() < 0.7:
        return replace(column, values=column.values * rng.choice([0.01, 0.1, 0.5, 2, 3, 5, 7, 10, 100]))
    return replace(column, values=column.values + np.rint(rng.normal() * np.ptp(column.values) / 2))


def _initialize_weights(kind: ValueKind, rng: np.random.Generator) -> dict[str, np.ndarray]:
    dummy_values = np.array(["a"], object) if kind == "text" else np.ones(1)
    batch = compute_features([ColumnSample(kind, dummy_values, np.ones(1))])
    shapes = {
        "value1": (batch.value_features.shape[1], _VALUE_WIDTH),
        "value2": (_VALUE_WIDTH, _VALUE_WIDTH),
        "pooled": (_VALUE_WIDTH, _HEAD_WIDTH),
        "direct": (batch.value_features.shape[1], _HEAD_WIDTH),
        "whole": (batch.sample_features.shape[1], _HEAD_WIDTH),
        "head": (_HEAD_WIDTH, _HEAD_WIDTH),
        "out": (_HEAD_WIDTH, DIMENSIONS),
    }
    weights = {}
    for name, shape in shapes.items():
        scale = (0.2 if name == "whole" else 1) * shape[0] ** -0.5
        weights[f"{kind}.{name}.weight"] = rng.normal(0, scale, shape).astype(np.float32)
        weights[f"{kind}.{name}.bias"] = np.zeros(shape[1], np.float32)
    return weights


def _fit_network(
    kind: ValueKind, columns: list[ColumnSample], steps: int, rng: np.random.Generator, progress: Callable[[str], None]
) -> dict[str, np.ndarray]:
    initial_weights = _initialize_weights(kind, rng)
    if len(columns) < 2 or steps < 1:
        return initial_weights
    device = "cuda" if torch.cuda.is_available() else "cpu"
    weights = {name: torch.tensor(array, device=device, requires_grad=True) for name, array in initial_weights.items()}
    optimizer = torch.optim.AdamW(weights.values(), weight_decay=0.05)
    # Columns with few distinct values are common and easy, so they are sampled less often.
    priors = np.array([min(len(column.values), 20) + 2.0 for column in columns])
    magnitudes = np.array([_compute_log_magnitude(column) for column in columns])
    labels = torch.arange(min(_BATCH_SIZE, len(columns)), device=device)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 4e-3 * min((step + 1) / 30, 1 - step / steps)
        # Most batches contain columns of similar magnitude, which are the hard negatives.
        odds = np.exp(-np.abs(magnitudes - rng.choice(magnitudes)) * rng.choice([0, 1, 2])) * priors + 1e-9
        samples = []
        for index in rng.choice(len(columns), len(labels), replace=False, p=odds / odds.sum()):
            samples += _split_column(_augment_column(columns[index], rng), rng, int(150 * 20 ** rng.random()))
        batch = compute_features([sample.downsample_to(_MAX_VALUES_PER_COLUMN) for sample in samples])
        vectors = forward(weights, kind, to_device(batch, device))
        logits = vectors[::2] @ vectors[1::2].T / _TEMPERATURE
        loss = (cross_entropy(logits, labels) + cross_entropy(logits.T, labels)) / 2
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            progress(f"{kind}: step {step} of {steps}, loss {loss.item():.3f}")
    return {name: tensor.detach().cpu().numpy() for name, tensor in weights.items()}


def _compute_log_magnitude(column: ColumnSample) -> float:
    if column.kind != "number":
        return 0.0
    return float(np.log(np.average(np.abs(column.values), weights=column.weights) + 1e-3))


def is_in_top_k(queries: np.ndarray, targets: np.ndarray, k: int = 5) -> np.ndarray:
    """Return, for each row of `queries`, whether the same row of `targets` is among its `k` nearest. Ties miss."""
    similarities = queries @ targets.T
    return (similarities >= similarities.diagonal()[:, None]).sum(axis=1) <= k


def _evaluate_weights(weights: Weights, columns: Sequence[ColumnSample]) -> dict[str, float]:
    rng = np.random.default_rng(0)
    large_columns = [column for column in columns if column.weights.sum() >= 200 and len(column.values) >= 20]
    pairs = [_split_column(column, rng) for column in large_columns]
    if not pairs:
        return {"held_out_columns": 0}
    queries, targets = (embed_samples(samples, weights) for samples in zip(*pairs, strict=True))
    return {"top_5": round(float(is_in_top_k(queries, targets).mean()), 4), "held_out_columns": len(pairs)}
