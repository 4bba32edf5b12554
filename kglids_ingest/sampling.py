"""The seeded row sampler."""

import numpy as np
lazy import pandas as pd


def sample_row_indices(row_count: int, max_rows: int, seed: int = 0) -> np.ndarray:
    """Return up to `max_rows` sorted indices, sampled from `range(row_count)` without replacement."""
    if row_count <= max_rows:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(seed).choice(row_count, max_rows, replace=False))


def sample_rows(frame: pd.DataFrame, max_rows: int, seed: int = 0) -> pd.DataFrame:
    """Return up to `max_rows` rows of `frame` in their order, or `frame` itself if it has no more."""
    return frame if len(frame) <= max_rows else frame.take(sample_row_indices(len(frame), max_rows, seed))
