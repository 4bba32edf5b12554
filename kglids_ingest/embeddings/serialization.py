"""Encodes vectors as graph literals: little-endian float16, in base64."""

from base64 import b64decode, b64encode
from collections.abc import Iterable

import numpy as np

from kglids_ingest.embeddings import DIMENSIONS
from kglids_ingest.errors import KGFarmError


def encode_vector(vector: np.ndarray) -> str:
    return b64encode(np.asarray(vector, "<f2").tobytes()).decode()


def decode_vectors(literals: Iterable[str]) -> np.ndarray:
    """Return a float32 matrix with one row for each of `literals`."""
    try:
        buffers = [b64decode(literal) for literal in literals]
        return np.frombuffer(b"".join(buffers), "<f2").reshape(len(buffers), DIMENSIONS).astype(np.float32)
    except ValueError as error:
        raise KGFarmError(f"A stored embedding does not have {DIMENSIONS} numbers. Ingest its table again.") from error
