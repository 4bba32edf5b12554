"""NumTabData2Vec: maps a table to a vector, from its values alone."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
from safetensors import SafetensorError
from safetensors.numpy import load_file

from kglids_ingest.embeddings import DIMENSIONS, Weights
from kglids_ingest.embeddings.table.network import apply_linear, encode_tokens
from kglids_ingest.embeddings.table.tokenizer import tokenize_table
from kglids_ingest.embeddings.table.version import WEIGHTS_PATH
from kglids_ingest.errors import InputError, KGFarmError

VECTOR_SIZES = (100, 200, DIMENSIONS)  # A smaller vector is a prefix of the full one.


def read_weights(path: Path) -> Weights:
    hint = "Specify a file that `kgfarm train-encoder tables` wrote."
    try:
        weights = load_file(path)
    except (OSError, SafetensorError) as error:
        raise KGFarmError(f"Cannot read the table encoder {path} ({error}). {hint}") from error
    if "affinity" not in weights:
        raise KGFarmError(f"{path} contains no table encoder. {hint}")
    return {name: array.astype(np.float32) for name, array in weights.items()}


@cache
def _load_active_weights() -> Weights:
    return read_weights(WEIGHTS_PATH)


def validate_vector_size(size: int) -> int:
    if size not in VECTOR_SIZES:
        raise InputError(f"size must be 100, 200 or 300, got {size!r}.")
    return int(size)


def embed_row_sample(columns: Sequence[pa.Array], row_count: int, weights: Weights | None = None) -> np.ndarray:
    """Return the vector of a table with `row_count` rows, given its typed `columns` at `sample_adjacent_rows`."""
    weights, tokens = weights or _load_active_weights(), tokenize_table(columns, row_count)
    hidden = encode_tokens(np, weights, tokens.features[None], tokens.correlations[None])
    return apply_linear(weights, "mean", hidden)[0]
