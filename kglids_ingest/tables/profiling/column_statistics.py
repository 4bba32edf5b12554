"""Accumulates a column's statistics chunk by chunk, in bounded memory."""

from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kglids_ingest.embeddings import arrays
from kglids_ingest.embeddings.arrays import MICROSECONDS_PER_DAY, TEXT, get_non_null_numbers
from kglids_ingest.embeddings.column.sampling import ColumnSample, ValueKind, compute_repeat_probability, sample_evenly
from kglids_ingest.embeddings.table.sampling import extend_row_sample
from kglids_ingest.tables import sketch
from kglids_ingest.tables.profiling.profile import ColumnProfile
from kglids_ingest.tables.sketch import MAX_EXACT_HASHES, NULL_HASH, hash_numbers
from kglids_ingest.tables.types.column_format import TEXT_NULL_MARKERS, get_marker_array
from kglids_ingest.tables.types.logical_types import LogicalType
from kglids_ingest.tables.types.numbers import parse_numbers
from kglids_ingest.tables.types.semantic_types import infer_text_type, is_categorical, is_identifier

_ORDER_STATISTICS_PER_CHUNK = 4096
_SAMPLE_SIZE = 256
_MAX_MEAN_KEY_LENGTH = 64
_QUARTILES = np.array([0.25, 0.5, 0.75])
_LOGICAL_TYPES = {
    pa.int64(): LogicalType.INT,
    pa.float64(): LogicalType.FLOAT,
    pa.bool_(): LogicalType.BOOLEAN,
    TEXT: LogicalType.STRING,
}
_VALUE_KINDS: dict[LogicalType, ValueKind] = {LogicalType.STRING: "text", LogicalType.DATE: "date"}
_PANDAS_NULL_MARKERS = (*TEXT_NULL_MARKERS, "None")


class ColumnAccumulator:
    def __init__(self, max_hashes: int) -> None:
        """The distinct count is exact up to `max_hashes`, and for any column that arrives in one chunk."""
        self.max_hashes = max_hashes
        self.type = LogicalType.STRING
        self.row_count = self.non_null_count = self.infinite_count = self.total_length = 0
        self.checksum = 0
        self.repeat_probability_sum = 0.0  # Over chunks, weighted by their non-null counts.
        self.time_zone: tzinfo | None = None
        self.hashes = np.empty(0, np.uint64)
        self.has_all_hashes = True
        self.quartiles: np.ndarray | None = None  # Exact, so only for a single chunk.
        self.row_sample = pa.nulls(0, TEXT)  # The cells that the table encoder reads.
        # The lists have entries for each chunk.
        self.distinct_counts: list[int] = []
        self.row_hashes: list[np.ndarray] = []
        self.samples: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []  # Sort keys, values and weights.
        self.moments: list[tuple[int, float, float, float]] = []  # Count, mean, sums of squared and cubed deviations.
        self.extremes: list[Any] = []

    def add_chunk(self, typed: pa.Array, sketch_rows: np.ndarray) -> None:
        """Add the next rows of the column. `sketch_rows` are the indices of those whose hashes are recorded."""
        self.row_sample = extend_row_sample(self.row_sample, self.row_count, typed)
        self.row_count += len(typed)
        self.non_null_count += len(typed) - typed.null_count
        is_empty = typed.null_count == len(typed)
        if typed.type != TEXT or not is_empty:
            self.type = _LOGICAL_TYPES.get(typed.type, LogicalType.DATE)
        if is_empty:
            self.row_hashes.append(np.full(len(sketch_rows), NULL_HASH))
        else:
            self._merge_hashes((self._add_texts if typed.type == TEXT else self._add_numbers)(typed, sketch_rows))

    def _merge_hashes(self, hashes: np.ndarray) -> None:
        """Merge the `hashes` of one chunk's distinct values into the smallest hashes so far."""
        self.distinct_counts.append(len(hashes))
        max_hashes = min(self.max_hashes, MAX_EXACT_HASHES) if self.type == LogicalType.FLOAT else self.max_hashes
        if not self.has_all_hashes:
            hashes = hashes[hashes < self.hashes[-1]]
        elif len(hashes) > 2 * max_hashes:
            hashes = np.partition(hashes, max_hashes)[: max_hashes + 1]
        hashes.sort()
        if len(self.hashes):
            hashes = np.concatenate([self.hashes, hashes])
            hashes.sort(kind="stable")  # Merges the two sorted runs.
        if len(self.hashes) or self.type == LogicalType.STRING:
            hashes = hashes[np.append(True, hashes[1:] != hashes[:-1])]
        self.has_all_hashes &= len(hashes) <= max_hashes
        self.hashes = hashes if self.has_all_hashes else hashes[:max_hashes].copy()

    def _add_numbers(self, typed: pa.Array, sketch_rows: np.ndarray) -> np.ndarray:
        """Add a chunk of numbers, booleans or dates, and return the hashes of its distinct values."""
        is_date = self.type == LogicalType.DATE
        self.time_zone = UTC if is_date and typed.type.tz is not None else None
        cells = get_non_null_numbers(typed)
        values, counts = _count_numbers(cells)
        hashes = hash_numbers(values, is_date)
        if typed.null_count:
            rows = typed.take(sketch_rows)
            non_null_hashes = hash_numbers(get_non_null_numbers(rows), is_date)
            self.row_hashes.append(arrays.fill_null_rows(non_null_hashes, rows, NULL_HASH))
        else:
            self.row_hashes.append(hash_numbers(cells[sketch_rows], is_date))
        self.checksum += int((hashes if is_date else _hash_rounded_numbers(values)) @ counts.view(np.uint64))
        if self.type == LogicalType.FLOAT and not (np.isfinite(values[0]) and np.isfinite(values[-1])):
            is_finite = np.isfinite(values)
            self.infinite_count += int(counts[~is_finite].sum())
            values, counts = values[is_finite], counts[is_finite]
        if len(values):
            self.extremes += [values[0].item(), values[-1].item()]
            self.repeat_probability_sum += compute_repeat_probability(counts) * len(cells)
            indices, weights = sample_evenly(counts, _ORDER_STATISTICS_PER_CHUNK)
            sample = values[indices] / MICROSECONDS_PER_DAY if is_date else values[indices].astype(np.float64)
            self.samples.append((sample, sample, weights))
            if not is_date:
                self._add_moments(values.astype(np.float64, copy=False), counts)
        return hashes

    def _add_moments(self, values: np.ndarray, counts: np.ndarray) -> None:
        count = int(counts.sum())
        with np.errstate(over="ignore", invalid="ignore"):
            weights = counts.astype(np.float64)
            mean = float(np.einsum("i,i", values, weights) / count) if len(values) > 1 else float(values[0])
            deviations = values - mean
            weights *= deviations
            weights *= deviations
            self.moments.append((count, mean, float(weights.sum()), float(np.einsum("i,i", weights, deviations))))
            self.quartiles = _compute_quartiles(values, counts) if len(self.moments) == 1 else None

    def _add_texts(self, typed: pa.Array, sketch_rows: np.ndarray) -> np.ndarray:
        """Add a chunk of text, and return the hashes of its distinct values."""
        texts, hashes, codes = _factorize_texts(typed)
        counts = np.bincount(codes)[: len(texts)]
        self.row_hashes.append(np.append(hashes, NULL_HASH)[codes[sketch_rows]])
        self.total_length += int(pc.utf8_length(texts).to_numpy() @ counts)
        self.checksum += int(_hash_texts_like_pandas(texts, hashes) @ counts.view(np.uint64))
        self.repeat_probability_sum += compute_repeat_probability(counts) * (len(typed) - typed.null_count)
        order = hashes.argsort()
        indices, weights = sample_evenly(counts[order], _SAMPLE_SIZE)
        sample = pc.utf8_slice_codeunits(texts.take(order[indices]), 0, 1000).to_numpy(zero_copy_only=False)
        self.samples.append((hashes[order[indices]], sample, weights))
        return hashes[order]

    def build_profile(self, name: str, row_order: np.ndarray, declared_type: LogicalType | None) -> ColumnProfile:
        """Return the profile. `row_order` selects and orders the sketch rows of all chunks."""
        sample, distinct_count = self._merge_samples(), self._estimate_distinct_count()
        is_text = self.type == LogicalType.STRING
        logical_type = declared_type or (infer_text_type(name, sample, distinct_count) if is_text else self.type)
        statistics: dict[str, Any] = {}
        if is_text:
            statistics["mean_length"] = self.total_length / self.non_null_count if self.non_null_count else None
        elif self.extremes and self.type == LogicalType.DATE:
            statistics.update(min=self._to_datetime(min(self.extremes)), max=self._to_datetime(max(self.extremes)))
        elif self.extremes and self.type == LogicalType.BOOLEAN:
            statistics["true_ratio"] = self._merge_moments()["mean"]
        elif self.extremes:
            quartiles = _compute_quartiles(sample.values, sample.weights) if self.quartiles is None else self.quartiles
            statistics.update(self._merge_moments(), min=min(self.extremes), max=max(self.extremes))
            statistics["quartiles"] = tuple(quartiles.tolist())
        row_hashes = np.concatenate(self.row_hashes)[row_order]
        is_short = self.total_length <= _MAX_MEAN_KEY_LENGTH * self.non_null_count
        value_sketch = sketch.Sketch(self.hashes, distinct_count, self.has_all_hashes, row_hashes)
        return ColumnProfile(
            name,
            logical_type,
            self.row_count,
            self.row_count - self.non_null_count,
            distinct_count,
            value_sketch.truncate_hashes(is_key_candidate=is_short and self.type != LogicalType.FLOAT),
            is_identifier(name, logical_type, self.non_null_count, distinct_count, sample),
            is_categorical(logical_type, self.non_null_count, distinct_count),
            self.infinite_count,
            sample=sample.downsample_to(_SAMPLE_SIZE),
            **statistics,
        )

    def _merge_samples(self) -> ColumnSample:
        kind = _VALUE_KINDS.get(self.type, "number")
        if not self.samples:
            return ColumnSample(kind, np.empty(0), np.empty(0))
        repeat_probability = self.repeat_probability_sum / self.non_null_count
        if len(self.samples) == 1:
            return ColumnSample(kind, *self.samples[0][1:], repeat_probability)
        keys, values, weights = map(np.concatenate, zip(*self.samples, strict=True))
        _, first_indices, codes = np.unique(keys, return_index=True, return_inverse=True)
        return ColumnSample(kind, values[first_indices], np.bincount(codes, weights), repeat_probability)

    def _estimate_distinct_count(self) -> int:
        if len(self.distinct_counts) == 1:
            return self.distinct_counts[0]
        if self.has_all_hashes:
            return len(self.hashes)
        estimate = (len(self.hashes) - 1) * 2.0**64 / float(self.hashes[-1])
        upper_bound = sum(self.distinct_counts)
        # If the estimate is within its own error of the upper bound, the chunks are assumed to be disjoint.
        return upper_bound if estimate > upper_bound * (1 - 4 / len(self.hashes) ** 0.5) else round(estimate)

    def _merge_moments(self) -> dict[str, float | None]:
        """Return the mean, and the sample standard deviation and skewness as pandas defines them."""
        count, mean, squares, cubes = self.moments[0]
        for chunk_count, chunk_mean, chunk_squares, chunk_cubes in self.moments[1:]:
            total, delta = count + chunk_count, chunk_mean - mean
            cubes += chunk_cubes + delta * delta * delta * count * chunk_count * (count - chunk_count) / total**2
            cubes += 3 * delta * (count * chunk_squares - chunk_count * squares) / total
            squares += chunk_squares + delta * delta * count * chunk_count / total
            count, mean = total, mean + delta * chunk_count / total
        std = (squares / (count - 1)) ** 0.5 if count > 1 else 0.0
        std_cubed = std * std * std
        skewness = cubes * count / ((count - 1) * (count - 2)) / std_cubed if count > 2 and std_cubed else 0.0
        statistics = {"mean": mean, "std": std, "skewness": skewness}
        return {name: value if np.isfinite(value) else None for name, value in statistics.items()}

    def _to_datetime(self, microseconds: int) -> datetime | None:
        try:
            return datetime(1970, 1, 1, tzinfo=self.time_zone) + timedelta(microseconds=microseconds)
        except OverflowError:
            return None


def _count_numbers(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct values of `cells` and their counts."""
    if cells.dtype.kind == "i" and len(cells) > 10_000 and int(cells.max()) - int(minimum := cells.min()) < 1 << 16:
        counts = np.bincount(cells - minimum if minimum else cells)
        offsets = counts.nonzero()[0]
        return offsets + minimum, counts[offsets]
    return arrays.count_sorted_values(np.sort(cells))


def _factorize_texts(typed: pa.Array) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Return the distinct texts, their hashes, and each row's index among them. A null has the index after the last."""
    if len(typed) > 100_000 and not typed.null_count and len(typed[:8192].unique()) == 8192:
        # The dictionary of a unique column is expensive to build, and equal to the column.
        hashes = sketch.hash_texts(typed)
        if len(arrays.count_sorted_values(np.sort(hashes))[0]) == len(hashes):
            return typed, hashes, np.arange(len(typed))
    encoded = typed.dictionary_encode()
    codes = encoded.indices.fill_null(len(encoded.dictionary)) if typed.null_count else encoded.indices
    return encoded.dictionary, sketch.hash_texts(encoded.dictionary), codes.to_numpy()


def _compute_quartiles(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return what `numpy.quantile` would for the sorted `values`, each repeated by its count."""
    cumulative_counts = counts.cumsum()
    ranks = _QUARTILES * (cumulative_counts[-1] - 1)
    lower_ranks = np.floor(ranks).astype(cumulative_counts.dtype)
    lower, upper = values.take(cumulative_counts.searchsorted([lower_ranks, lower_ranks + 1], "right"), mode="clip")
    return lower + (upper - lower) * (ranks - lower_ranks)


def _hash_rounded_numbers(values: np.ndarray) -> np.ndarray:
    """Return hashes that ignore the last digits of a float, on which CSV parsers disagree."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float64, copy=False).astype(np.float32) + np.float32(0)
    return arrays.mix_hashes(rounded.view(np.uint32).astype(np.uint64))


def _hash_texts_like_pandas(texts: pa.Array, hashes: np.ndarray) -> np.ndarray:
    """Return `hashes` adjusted to how `pandas.read_csv` may read `texts`: NA as null, and 007 as 7."""
    hashes = hashes * ~pc.is_in(texts, get_marker_array(_PANDAS_NULL_MARKERS)).to_numpy(zero_copy_only=False)
    if len(indices := sketch.find_number_candidates(texts)):
        numbers = parse_numbers(texts.take(indices))
        is_number = numbers.is_valid().to_numpy(zero_copy_only=False)
        hashes[indices[is_number]] = _hash_rounded_numbers(get_non_null_numbers(numbers))
    return hashes
