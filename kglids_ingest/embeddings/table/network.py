"""The layers of NumTabData2Vec, written once for NumPy (inference) and torch (training).

`xp` is either module, and `weights` contains its arrays. A batch contains tables with equal column counts, and
attention runs between the columns of one table, never across the batch.
"""

from typing import Any

from kglids_ingest.embeddings import Weights

WIDTH = 96
HEAD_COUNT = 4
LAYER_COUNT = 2
SLOT_COUNT = 16
SLOT_WIDTH = 32


def apply_linear(weights: Weights, name: str, x: Any) -> Any:
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _apply_layer_norm(x: Any) -> Any:
    """Normalize `x` without a gain or a shift, which the linear layer that always follows provides."""
    x = x - x.mean(-1)[..., None]
    return x * ((x * x).mean(-1)[..., None] + 1e-5) ** -0.5


def _apply_softmax(xp: Any, x: Any) -> Any:
    x = xp.exp(x - xp.amax(x, -1)[..., None])
    return x / x.sum(-1)[..., None]


def _apply_transformer(xp: Any, weights: Weights, name: str, x: Any, bias: Any = 0.0) -> Any:
    """Apply pre-LN Transformer layers to `x` (tables, columns, `WIDTH`). `bias` is added to the attention logits."""
    for layer in (f"{name}.{index}" for index in range(LAYER_COUNT)):
        heads = apply_linear(weights, f"{layer}.attend", _apply_layer_norm(x)).reshape(*x.shape[:2], 3, HEAD_COUNT, -1)
        query, key, value = (heads[:, :, index].swapaxes(1, 2) for index in range(3))
        attention = _apply_softmax(xp, query @ key.swapaxes(2, 3) * (WIDTH // HEAD_COUNT) ** -0.5 + bias)
        x = x + apply_linear(weights, f"{layer}.merge", (attention @ value).swapaxes(1, 2).reshape(x.shape))
        hidden = apply_linear(weights, f"{layer}.widen", _apply_layer_norm(x)).clip(min=0)
        x = x + apply_linear(weights, f"{layer}.narrow", hidden)
    return x


def standardize_features(xp: Any, weights: Weights, features: Any) -> Any:
    """Standardize and softly clip `features`, so that one far outside the training range does not dominate."""
    return 4 * xp.arcsinh((features - weights["centre"]) / weights["spread"] / 4) * weights["emphasis"]


def encode_tokens(xp: Any, weights: Weights, features: Any, correlations: Any) -> Any:
    """Return a hidden vector for each table, invariant to the order of its columns.

    Each column is pooled into the slots that it attends to, so that dissimilar columns are not averaged together.
    """
    bias = correlations[:, None] * weights["affinity"][:, None, None]
    x = apply_linear(weights, "token", standardize_features(xp, weights, features))
    x = _apply_transformer(xp, weights, "encoder", x, bias)
    slot_weights = _apply_softmax(xp, apply_linear(weights, "slot", _apply_layer_norm(x))).swapaxes(1, 2)
    return (slot_weights @ apply_linear(weights, "value", x)).reshape(len(x), -1) * x.shape[1] ** -0.5


def decode_latents(xp: Any, weights: Weights, latents: Any, position_encodings: Any) -> Any:
    """Reconstruct standardized tokens from `latents`. `position_encodings` has only their canonical order."""
    query = apply_linear(weights, "query", position_encodings)
    slots = apply_linear(weights, "unpool", latents).reshape(len(latents), SLOT_COUNT, SLOT_WIDTH)
    x = 0.3 * query + apply_linear(weights, "enter", _apply_softmax(xp, apply_linear(weights, "read", query)) @ slots)
    return apply_linear(weights, "out", _apply_transformer(xp, weights, "decoder", x))
