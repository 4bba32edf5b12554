"""Embeddings of names, which are close when the names share tokens, synonyms, abbreviations or trigrams."""

from collections.abc import Iterable
from functools import lru_cache
from importlib.resources import files

import numpy as np
import xxhash

from kglids_ingest.identifiers import tokenize_name

_DIMENSIONS = 256
_SYNONYM_LINES = files("kgfarm.catalog").joinpath("synonyms.txt").read_text("utf-8").splitlines()[1:]
_CANONICAL_FORMS = {token: line.split()[0] for line in _SYNONYM_LINES for token in line.split()}
_GENERIC_TOKENS = {"id", "code", "key", "number", "name", "date", "type", "value", "of", "the", "is", "in", "per"}
"""Many unrelated names share these, so they get a lower weight."""


def singularize_token(token: str) -> str:
    if token in _CANONICAL_FORMS or len(token) <= 3 or not token.endswith("s") or token.endswith(("ss", "us", "is")):
        return token
    if token.endswith("ies") and token[:-1] not in _CANONICAL_FORMS:
        return token[:-3] + "y"
    return token[:-2] if token.endswith(("sses", "xes", "ches", "shes", "tuses")) else token[:-1]


def canonicalize_token(token: str) -> str:
    """Return the singular of a lowercase `token`, or the canonical form of its synonym group."""
    token = singularize_token(token)
    return _CANONICAL_FORMS.get(token, token)


def _hash_to_vector(feature: str) -> np.ndarray:
    digest = b"".join(xxhash.xxh3_128_digest(feature.encode(errors="replace"), seed) for seed in (0, 1))
    return np.unpackbits(np.frombuffer(digest, np.uint8)).astype(np.float32) * 2 - 1


@lru_cache(maxsize=1 << 16)
def _embed_token(token: str) -> np.ndarray:
    token = canonicalize_token(token)
    padded = f"<{token}>"
    trigrams = [] if token.isdigit() else [padded[start : start + 3] for start in range(len(token))]
    vector = sum(map(_hash_to_vector, trigrams), _hash_to_vector(token))
    return vector / np.linalg.norm(vector) * (0.6 if token in _GENERIC_TOKENS else 1)


def embed_names(names: Iterable[str]) -> np.ndarray:
    """Return one unit vector for each of `names`, so that a dot product is a cosine similarity."""
    unique_names: dict[str, int] = {}
    row_indices = [unique_names.setdefault(name, len(unique_names)) for name in names]
    vectors = np.zeros((len(unique_names), _DIMENSIONS), np.float32)
    for vector, name in zip(vectors, unique_names, strict=True):
        vector += sum(map(_embed_token, tokenize_name(name) or [name]))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True))[row_indices]
