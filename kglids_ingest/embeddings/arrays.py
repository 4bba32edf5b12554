"""Array operations that the encoders and the table profiler share."""

from typing import Any

import numpy as np
import pyarrow as pa

TEXT = pa.large_string()
_INTEGER_SALT = 0x9E3779B97F4A7C15
MICROSECONDS_PER_DAY = 86_400_000_000


def get_non_null_numbers(array: pa.Array) -> np.ndarray:
    """Return the non-null values of a non-text `array`, with timestamps as microseconds since 1970."""
    values = (array.drop_null() if array.null_count else array).to_numpy(zero_copy_only=False)
    if values.dtype.kind == "M":
        return values.astype("M8[us]", copy=False).view(np.int64)
    return values.astype(np.int64) if values.dtype.kind == "b" else values


def fill_null_rows(values: np.ndarray, array: pa.Array, fill_value: Any) -> np.ndarray:
    """Expand `values`, one for each non-null row of `array`, to all its rows, with `fill_value` for the nulls."""
    if not array.null_count:
        return values
    expanded = np.full(len(array), fill_value)
    expanded[array.is_valid().to_numpy(zero_copy_only=False)] = values
    return expanded


def count_sorted_values(sorted_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values of `sorted_values` and their counts."""
    is_boundary = np.ones(len(sorted_values) + 1, bool)
    np.not_equal(sorted_values[1:], sorted_values[:-1], out=is_boundary[1:-1])
    boundaries = is_boundary.nonzero()[0]
    return sorted_values[boundaries[:-1]], boundaries[1:] - boundaries[:-1]


def mix_hashes(bits: np.ndarray, salt: int = _INTEGER_SALT) -> np.ndarray:
    """Apply SplitMix64 to 64-bit items. It is a bijection, so different integers never collide."""
    mixed = bits.view(np.uint64) + np.uint64(salt)
    mixed ^= mixed >> 30
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> 27
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> 31
    return mixed


def unmix_hashes(hashes: np.ndarray, salt: int = _INTEGER_SALT) -> np.ndarray:
    """Return the int64 items that `mix_hashes` maps to `hashes`."""
    bits = np.multiply(hashes ^ hashes >> 31 ^ hashes >> 62, np.uint64(0x319642B2D24D8EC3))
    bits = np.multiply(bits ^ bits >> 27 ^ bits >> 54, np.uint64(0x96DE1B173F119089))
    return np.subtract(bits ^ bits >> 30 ^ bits >> 60, np.uint64(salt)).view(np.int64)
