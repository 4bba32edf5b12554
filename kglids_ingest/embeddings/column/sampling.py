"""The bounded, weighted sample that represents a column."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from kglids_ingest.embeddings.arrays import count_sorted_values

ValueKind = Literal["number", "date", "text"]  # Each has its own network, under this name in the weights file.


@dataclass(frozen=True)
class ColumnSample:
    kind: ValueKind
    values: np.ndarray  # Distinct. Numbers and dates (days since 1970) ascend; text is ordered by its seeded hash.
    weights: np.ndarray  # The number of rows that each value represents.
    repeat_probability: float = 0.0

    def downsample_to(self, max_size: int) -> ColumnSample:
        indices, weights = sample_evenly(self.weights, max_size)
        return ColumnSample(self.kind, self.values[indices], weights, self.repeat_probability)


def sample_evenly(weights: np.ndarray, max_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and new weights of at most `max_size` items, at equal steps of cumulative weight.

    Such a systematic sample has far less variance than a random one, and does not depend on row order.
    """
    if len(weights) <= max_size:
        return np.arange(len(weights)), weights.astype(np.float64)
    cumulative_weights = weights.cumsum()
    step = cumulative_weights[-1] / max_size
    targets = np.arange(0.5, max_size) * step
    if cumulative_weights.dtype.kind == "i":
        targets = np.ceil(targets).astype(cumulative_weights.dtype)
    indices, counts = count_sorted_values(cumulative_weights.searchsorted(targets))
    return indices, counts * step


def compute_repeat_probability(counts: np.ndarray) -> float:
    """Return the probability that two rows are equal. Unlike the distinct count, it does not grow with the rows."""
    row_count = int(counts.sum())
    return (int(counts @ counts) - row_count) / max(row_count * (row_count - 1), 1)
