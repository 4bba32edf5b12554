"""CoLR: one set encoder for each kind of value, which maps a column sample to a vector.

`forward` is the only definition of the network. Torch trains it, and runs it on a GPU for a very wide table.
NumPy runs it otherwise, because importing torch takes longer than embedding thousands of columns.
"""

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from itertools import batched
from pathlib import Path
from shutil import which
from typing import Any, get_args

import numpy as np
from safetensors.numpy import load_file
lazy import torch

from kglids_ingest.embeddings import DIMENSIONS, Weights
from kglids_ingest.embeddings.column.features import FeatureBatch, compute_features
from kglids_ingest.embeddings.column.sampling import ColumnSample, ValueKind

WEIGHTS_PATH = Path(__file__).parents[1] / "colr.safetensors"
_MAX_VALUES_PER_COLUMN = 128
_CPU_BATCH_SIZE = 32
_GPU_BATCH_SIZE = 4096


def forward(weights: Weights, kind: ValueKind, batch: FeatureBatch) -> Any:
    """Return a unit vector for each sample in `batch`, from NumPy arrays or torch tensors."""

    def apply_linear(name: str, inputs: Any) -> Any:
        return inputs @ weights[f"{kind}.{name}.weight"] + weights[f"{kind}.{name}.bias"]

    encoded_values = apply_linear("value2", apply_linear("value1", batch.value_features).clip(min=0)).clip(min=0)
    hidden = apply_linear("pooled", _pool_values(encoded_values, batch))
    hidden = hidden + apply_linear("direct", _pool_values(batch.value_features, batch))
    hidden = hidden + apply_linear("whole", batch.sample_features)
    vectors = apply_linear("out", hidden + apply_linear("head", hidden.clip(min=0)).clip(min=0))
    return vectors / (vectors * vectors).sum(1)[:, None] ** 0.5


def _pool_values(rows: Any, batch: FeatureBatch) -> Any:
    """Return the weighted mean of each sample's `rows`. This is the only step that differs between the libraries."""
    sample_count = len(batch.sample_features)
    if isinstance(rows, np.ndarray):
        pooling_matrix = np.zeros((sample_count, len(rows)), np.float32)
        pooling_matrix[batch.sample_indices, np.arange(len(rows))] = batch.fractions
        return pooling_matrix @ rows
    means = rows.new_zeros(sample_count, rows.shape[1])
    return means.index_add_(0, batch.sample_indices, rows * batch.fractions[:, None])


def to_device(batch: FeatureBatch, device: str) -> FeatureBatch:
    return FeatureBatch(*(torch.from_numpy(array).to(device) for array in vars(batch).values()))


@cache
def load_weights(path: Path = WEIGHTS_PATH) -> Weights:
    return {name: array.astype(np.float32) for name, array in load_file(path).items()}


def embed_samples(samples: Sequence[ColumnSample], weights: Weights | None = None, device: str = "") -> np.ndarray:
    """Return a vector for each of `samples`, the same one for all empty samples. `device` is a torch device."""
    weights = weights or load_weights()
    # Only a very wide table has enough work to offset the import of torch.
    if not device and len(samples) >= _GPU_BATCH_SIZE and which("nvidia-smi") and find_spec("torch"):
        device = "cuda" if torch.cuda.is_available() else ""
    if device:
        weights = {name: torch.from_numpy(array).to(device) for name, array in weights.items()}
    vectors = np.full((len(samples), DIMENSIONS), DIMENSIONS**-0.5, np.float32)
    for kind in get_args(ValueKind):
        indices = [index for index, sample in enumerate(samples) if sample.kind == kind and len(sample.values)]
        for batch_indices in batched(indices, _GPU_BATCH_SIZE if device else _CPU_BATCH_SIZE, strict=False):
            batch = compute_features([samples[index].downsample_to(_MAX_VALUES_PER_COLUMN) for index in batch_indices])
            outputs = forward(weights, kind, to_device(batch, device) if device else batch)
            vectors[list(batch_indices)] = outputs.cpu().numpy() if device else outputs
    return vectors
