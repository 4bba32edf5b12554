"""The bounded, seeded, ordered sample of rows that represents a table."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from kglids_ingest.embeddings.arrays import mix_hashes

MAX_ROWS = 4096


@lru_cache(maxsize=32)
def sample_adjacent_rows(row_count: int) -> np.ndarray:
    """Return at most `MAX_ROWS` ascending row indices: one pair of adjacent rows from each equal interval.

    When the intervals double in length, a seeded hash keeps one of their two pairs. A longer table therefore never
    needs a row that a shorter one dropped, and a file can be sampled before its length is known.
    """
    doubling_count = (max(0, int(row_count) - 1) // MAX_ROWS).bit_length()
    pair_indices = np.arange(-(-row_count // (2 << doubling_count)))
    for level in range(doubling_count, 0, -1):
        pair_indices = 2 * pair_indices + (mix_hashes(pair_indices * 64 + level) & 1).astype(np.intp)
    row_indices = (2 * pair_indices[:, None] + [0, 1]).ravel()
    return row_indices[row_indices < row_count]


def extend_row_sample(sample: pa.Array, offset: int, chunk: pa.Array) -> pa.Array:
    """Return the sample of a column, given the `sample` of its first `offset` rows and the `chunk` that follows."""
    sample_indices, chunk_indices = _find_retained_indices(offset, offset + len(chunk))
    chunk = chunk if len(chunk_indices) == len(chunk) else chunk.take(chunk_indices)
    if not offset:
        return chunk
    arrays = [sample.take(sample_indices), chunk]
    arrow_type = min(arrays, key=lambda array: array.null_count == len(array)).type  # An all-null array is untyped.
    return pa.concat_arrays([array if array.type == arrow_type else array.cast(arrow_type) for array in arrays])


@lru_cache(maxsize=32)
def _find_retained_indices(offset: int, row_count: int) -> tuple[pa.Array, pa.Array]:
    row_indices = sample_adjacent_rows(row_count)
    old_rows, new_rows = np.split(row_indices, [row_indices.searchsorted(offset)])
    return pa.array(sample_adjacent_rows(offset).searchsorted(old_rows)), pa.array(new_rows - offset)
