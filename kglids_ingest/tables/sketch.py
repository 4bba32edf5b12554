"""Hashes of a column's values, from which the containment of one column in another is estimated.

1, 1.0, True, "1" and " 1 " have the same hash, and so do equal instants in any unit or time zone. Case and leading
zeros are significant: "a" is not "A" and "007" is not 7, because a join would not match them either.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from kglids_ingest.embeddings.arrays import TEXT, fill_null_rows, get_non_null_numbers, mix_hashes, unmix_hashes
from kglids_ingest.errors import KGFarmError
from kglids_ingest.tables.types.arrow import EXACT_FLOAT, get_bytes_at, match_full, to_arrow
from kglids_ingest.tables.types.logical_types import LogicalType

MAX_EXACT_HASHES = 1 << 16  # A key candidate keeps all its hashes up to this count.
SMALL_SKETCH_SIZE = 1 << 10  # Any other column keeps this many.
MAX_HASHES_PER_COLUMN = 1 << 22  # A large key candidate keeps the prefixes of up to this many.
ROW_SAMPLE_SIZE = 256
NULL_HASH = np.uint64(0)
_MAGIC = b"kgfarm sketches 1\n"
_ARRAY_DTYPES = {"hashes": "<u8", "row_hashes": "<u8", "prefixes": "<u4"}
_CANONICAL_NUMBERS = {
    r"-?(0|[1-9]\d{0,17}|[1-8]\d{18})(\.0+)?": pa.int64(),
    r"-?(0|[1-9]\d{0,14})\.\d{0,16}[1-9]": pa.float64(),
}
_FLOAT_SALT = 0xD1B54A32D192ED03
_DATE_SALT = 0x8CB92BA72F3D8DD7


@dataclass(frozen=True, eq=False)
class Sketch:
    """A bottom-k sketch of one column."""

    hashes: np.ndarray  # The smallest hashes of the distinct values, sorted: a uniform sample, or all of them.
    distinct_count: int
    is_complete: bool = True  # Whether `hashes` covers every value.
    row_hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    """The hashes in a seeded sample of rows, the same rows for every column of a table. `NULL_HASH` for a null."""
    prefixes: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint32))
    """For a key candidate with more than `MAX_EXACT_HASHES` values, the high 32 bits of its hashes, sorted."""

    def truncate_hashes(self, is_key_candidate: bool) -> Sketch:
        """Return the sketch reduced to the size that is stored."""
        if len(self.hashes) <= (MAX_EXACT_HASHES if is_key_candidate else SMALL_SKETCH_SIZE):
            return self
        size = 4 * SMALL_SKETCH_SIZE if is_key_candidate else SMALL_SKETCH_SIZE
        prefixes = to_hash_prefixes(self.hashes) if is_key_candidate else self.prefixes
        return Sketch(self.hashes[:size].copy(), self.distinct_count, False, self.row_hashes, prefixes)

    @property
    def max_hash(self) -> int:
        """The largest hash for which `contains_hashes` is valid."""
        if self.is_complete or len(self.prefixes) >= self.distinct_count:
            return 2**64 - 1
        return int(self.prefixes[-1]) << 32 if len(self.prefixes) else int(self.hashes[-1])

    def contains_hashes(self, hashes: np.ndarray) -> np.ndarray:
        """Return whether each of `hashes`, up to `max_hash`, belongs to a value of the column.

        With `prefixes`, a column of a million values has a false positive rate of 1 in 4,000.
        """
        stored, queries = (self.prefixes, to_hash_prefixes(hashes)) if len(self.prefixes) else (self.hashes, hashes)
        if not len(stored):
            return np.zeros(len(queries), bool)
        return stored.take(stored.searchsorted(queries), mode="clip") == queries


EMPTY_SKETCH = Sketch(np.empty(0, np.uint64), 0)


def containment(child: Sketch, parent: Sketch) -> float:
    """Estimate the fraction of one column's distinct values that occur in another column.

    Parameters
    ----------
    child : Sketch
        The `sketch` of the column whose values are looked up.
    parent : Sketch
        The `sketch` of the column that is searched.

    Returns
    -------
    float
        From 0 to 1, and exact if both sketches are complete. 0 if `child` has no hash in the range of `parent`.
    """
    queries = child.hashes[: child.hashes.searchsorted(np.uint64(parent.max_hash), "right")]
    return int(np.count_nonzero(parent.contains_hashes(queries))) / len(queries) if len(queries) else 0.0


def to_hash_prefixes(hashes: np.ndarray) -> np.ndarray:
    return (hashes >> np.uint64(32)).astype(np.uint32)


def hash_numbers(numbers: np.ndarray, is_date: bool = False) -> np.ndarray:
    """Return the hash of each of `numbers`. A float with an integer value has the hash of that integer."""
    if numbers.dtype.kind != "f":
        return mix_hashes(numbers, _DATE_SALT) if is_date else mix_hashes(numbers)
    hashes = mix_hashes(numbers, _FLOAT_SALT)
    is_integer = numbers == np.rint(numbers)
    if is_integer.any():
        is_integer &= np.abs(numbers) < EXACT_FLOAT * 1024.0
        hashes[is_integer] = mix_hashes(numbers[is_integer].astype(np.int64))
    return hashes


def recover_numbers(hashes: np.ndarray, logical_type: LogicalType) -> np.ndarray:
    """Invert `hash_numbers` for a column of `logical_type`: floats, with NaN for a null, and microseconds for dates."""
    integers = unmix_hashes(hashes, _DATE_SALT) if logical_type == LogicalType.DATE else unmix_hashes(hashes)
    numbers = integers.astype(np.float64)
    if logical_type == LogicalType.FLOAT:
        # The hash of a fraction also inverts to an integer, which is almost never a small one.
        fractions = unmix_hashes(hashes, _FLOAT_SALT).view(np.float64)
        numbers = np.where(np.abs(numbers) < 2.0**44, numbers, np.where(_is_plausible(fractions), fractions, numbers))
    numbers[hashes == NULL_HASH] = np.nan
    return numbers


def _is_plausible(fractions: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return (np.abs(fractions) > 1e-20) & (np.abs(fractions) < EXACT_FLOAT)


def find_number_candidates(texts: pa.Array) -> np.ndarray:
    """Return the indices of the `texts` whose first byte can start a number. Only those need a regex match."""
    (first_bytes,) = get_bytes_at(texts, 0)
    return ((first_bytes >= ord("+")) & (first_bytes <= ord("9"))).nonzero()[0]


def hash_texts(texts: pa.Array) -> np.ndarray:
    """Return the hashes of trimmed, non-null `texts`. A number in canonical form has the hash of that number."""
    encoded_texts = texts.view(pa.large_binary()).to_numpy(zero_copy_only=False)
    hashes = np.fromiter(map(xxh3_64_intdigest, encoded_texts), np.uint64, len(texts))
    if len(indices := find_number_candidates(texts)):
        candidates = texts.take(indices)
        for pattern, arrow_type in _CANONICAL_NUMBERS.items():
            is_number = match_full(candidates, pattern)
            if is_number.true_count:
                numbers = candidates.filter(is_number)
                numbers = pc.replace_substring_regex(numbers, r"\.0+$", "") if arrow_type == pa.int64() else numbers
                number_hashes = hash_numbers(numbers.cast(arrow_type).to_numpy())
                hashes[indices[is_number.to_numpy(zero_copy_only=False)]] = number_hashes
    return hashes


def hash_values(values: Any) -> np.ndarray:
    """Return a uint64 for each item of `values` (a series, array or list), and `NULL_HASH` for a null or blank."""
    array = to_arrow(values)
    if array.type != TEXT:
        hashes = hash_numbers(get_non_null_numbers(array), pa.types.is_timestamp(array.type))
        return fill_null_rows(hashes, array, NULL_HASH)
    encoded = array.dictionary_encode()
    texts = pc.utf8_trim_whitespace(encoded.dictionary)
    hashes = np.append(hash_texts(texts), NULL_HASH)
    hashes[:-1][pc.binary_length(texts).to_numpy() == 0] = NULL_HASH
    return hashes[encoded.indices.fill_null(len(texts)).to_numpy()]


class _SketchedTable(Protocol):
    @property
    def columns(self) -> Sequence[Any]:
        """Column profiles, of which only `name` and `sketch` are read."""


def serialize_sketches(profile: _SketchedTable) -> bytes:
    """Return the sketches of a table profile as a workspace file. Never share it: values can be guessed from it."""
    entries, buffers = [], []
    for column in profile.columns:
        arrays = [getattr(column.sketch, name).astype(dtype, copy=False) for name, dtype in _ARRAY_DTYPES.items()]
        entries.append([column.name, column.sketch.distinct_count, column.sketch.is_complete, *map(len, arrays)])
        buffers += [*arrays, bytes(-arrays[-1].nbytes % 8)]
    header = _MAGIC + json.dumps(entries).encode()
    # NumPy searches an array that is aligned to 8 bytes in place, and copies any other for every search.
    return b"".join([header, b" " * (-(len(header) + 1) % 8), b"\n", *buffers])


def deserialize_sketches(data: bytes) -> dict[str, Sketch]:
    """Return the sketches in `data` by column name."""
    try:
        if not data.startswith(_MAGIC):
            raise ValueError("unknown format")
        offset = data.index(b"\n", len(_MAGIC)) + 1
        sketches = {}
        for column_name, distinct_count, is_complete, *sizes in json.loads(data[len(_MAGIC) : offset]):
            arrays = {}
            for (name, dtype), size in zip(_ARRAY_DTYPES.items(), sizes, strict=True):
                arrays[name] = np.frombuffer(data, dtype, size, offset)
                offset += arrays[name].nbytes + -arrays[name].nbytes % 8
            sketches[column_name] = Sketch(distinct_count=distinct_count, is_complete=is_complete, **arrays)
    except ValueError as error:
        raise KGFarmError("A sketch file is corrupt or has another format version. Ingest again.") from error
    return sketches
