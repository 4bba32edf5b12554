"""Computes the inputs of CoLR: features of each value of a sample, and of the sample itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kglids_ingest.embeddings.column.sampling import ColumnSample

_MAGNITUDE_FREQUENCIES = 0.07 * 1.8 ** np.arange(12)  # The lowest separates 1 from 1e6, the highest 100 from 105.
_SCALE_FREQUENCIES = 0.1 * 2.2 ** np.arange(6)
_DAY_FREQUENCIES = 2 * np.pi / np.array([2e5, 6e4, 2e4, 7000, 2500, 900, 365.2425, 120, 30.437, 7, 1, 1 / 24])
_ROUNDING_FACTORS = np.array([1e-3, 1e-2, 0.1, 1, 10, 100, 1e3, 1e4, 1e5, 1e6, 0.2, 0.5, 2, 4, 1 / 3])
_QUANTILES = np.array([0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98])
_MAX_CHARACTERS = 40
_UNIGRAM_BINS, _BIGRAM_BINS, _HASH_BITS = 96, 48, 24


@dataclass(frozen=True)
class FeatureBatch:
    """The features of samples of one kind, as NumPy arrays or torch tensors."""

    value_features: Any  # One row for each value of each sample.
    fractions: Any  # The fraction of its sample that each value represents.
    sample_indices: Any  # The index of each value's sample.
    sample_features: Any  # One row for each sample.


def compute_features(samples: Sequence[ColumnSample]) -> FeatureBatch:
    """Return the features of `samples`, which must be non-empty and of one kind."""
    sample_indices = np.repeat(np.arange(len(samples)), [len(sample.values) for sample in samples])
    weights = np.concatenate([sample.weights for sample in samples])
    fractions = weights / np.bincount(sample_indices, weights)[sample_indices]
    values = np.concatenate([sample.values for sample in samples])
    repeat_probabilities = np.array([sample.repeat_probability for sample in samples])
    sample_features: list[Any] = [[np.sqrt(repeat_probabilities), repeat_probabilities == 0]]
    sample_features += _encode_sinusoids(_SCALE_FREQUENCIES[2:5], np.log(repeat_probabilities + 1e-4))
    if samples[0].kind == "text":
        value_features = _encode_texts(values)
    else:
        values = np.clip(values, -1e30, 1e30)
        # Each sample's fractions sum to 1, so sample i covers the interval from i to i + 1 of the cumulative sum.
        # The small offset keeps the rounding errors of earlier samples from deciding an exact tie.
        quantiles = values[fractions.cumsum().searchsorted(_QUANTILES[:, None] - 1e-9 + np.arange(len(samples)))]
        median = quantiles[3]
        spread = np.bincount(sample_indices, fractions * np.abs(values - median[sample_indices]))
        spread = np.maximum(spread, 1e-9 * np.abs(median) + 1e-12)
        relative = np.arcsinh((values - median[sample_indices]) / spread[sample_indices])
        encoded = _encode_dates(values) if samples[0].kind == "date" else _encode_numbers(values)
        value_features = _stack_features([*encoded, [relative / 2], *_encode_sinusoids(np.array([1.0, 2.2]), relative)])
        sample_features.append(np.arcsinh((quantiles - median) / spread) / 2)
        sample_features += _encode_sinusoids(_SCALE_FREQUENCIES, np.log(spread))
        # The location of the median, at the resolution that the spread makes meaningful: 1995 is far from 2015.
        location = np.arcsinh(median / spread)
        sample_features += [[location / 4], *_encode_sinusoids(_SCALE_FREQUENCIES[2:], location)]
        scales = 4.0 ** np.arange(-4, 7)[:, None]
        window = np.exp(-(np.log(scales / spread) ** 2) / 3)
        sample_features += [wave * window for wave in _encode_sinusoids(np.ones(1), median / scales % (2 * np.pi))]
    return FeatureBatch(value_features, fractions.astype(np.float32), sample_indices, _stack_features(sample_features))


def _stack_features(blocks: list[Any]) -> np.ndarray:
    return np.concatenate(blocks, dtype=np.float32).T


def _encode_sinusoids(frequencies: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
    angles = frequencies.astype(np.float32)[:, None] * values.astype(np.float32)
    return [np.sin(angles), np.cos(angles)]


def _hash_to_bits(keys: np.ndarray) -> np.ndarray:
    """Return the bits of a seeded hash of each of `keys`, which make samples with identical values similar."""
    mixed = (keys ^ keys >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = ((mixed ^ mixed >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(32)).astype("<u4")
    return np.unpackbits(mixed.view(np.uint8).reshape(-1, 4), axis=1, count=_HASH_BITS) - np.float32(0.5)


def _encode_numbers(values: np.ndarray) -> list[Any]:
    magnitudes = np.abs(values)
    is_zero = magnitudes == 0
    logarithms = np.log(np.maximum(magnitudes, 1e-12)) * ~is_zero
    scaled = _ROUNDING_FACTORS[:, None] * magnitudes
    return [
        *(wave * ~is_zero for wave in _encode_sinusoids(_MAGNITUDE_FREQUENCIES, logarithms)),
        # Whether the value is round at each precision. The tolerance accepts a value that was stored as float32.
        (np.abs(scaled - np.rint(scaled)) <= 1.2e-7 * np.minimum(scaled, 1e4)) & ~is_zero,
        [is_zero, values < 0, magnitudes == 1, logarithms / 8, np.tanh(values), np.tanh(values / 100)],
        _hash_to_bits(values.astype(np.float32).view(np.uint32).astype(np.uint64)).T,
    ]


def _encode_dates(days: np.ndarray) -> list[Any]:
    day_numbers = np.floor(days)
    seconds = np.rint((days - day_numbers) * 86_400_000) / 1000
    dates = np.clip(day_numbers, -1e6, 1e6).astype(np.int64).view("M8[D]")
    is_weekend = (day_numbers + 3) % 7 >= 5
    return [
        *_encode_sinusoids(np.ones(1), _DAY_FREQUENCIES[:, None] * days % (2 * np.pi)),
        [dates == dates.astype("M8[M]"), dates == dates.astype("M8[Y]"), is_weekend, np.tanh(days / 20_000)],
        [seconds % step == 0 for step in (86_400, 3600, 60, 1)],
    ]


def _encode_texts(texts: np.ndarray) -> np.ndarray:
    count, strings = len(texts), texts.tolist()
    lengths = np.fromiter(map(len, strings), np.int64, count)
    code_matrix = np.array(strings, f"<U{_MAX_CHARACTERS}").view(np.uint32).reshape(count, _MAX_CHARACTERS)
    text_indices, offsets = code_matrix.nonzero()
    codes = code_matrix[text_indices, offsets].astype(np.int64)
    clipped_lengths = np.clip(lengths, 1, _MAX_CHARACTERS)
    scale = (clipped_lengths**-0.5)[text_indices]

    def compute_histograms(bins: np.ndarray, bin_count: int, weights: np.ndarray) -> np.ndarray:
        return np.bincount(text_indices * bin_count + bins, weights, count * bin_count).reshape(count, bin_count)

    previous_codes = np.where(offsets > 0, np.roll(codes, 1), 0)
    bigrams = (previous_codes * 40_503 + codes * 2_654_435_761 + previous_codes * codes * 977) >> 7
    first_and_last_codes = (code_matrix[np.arange(count), offset] for offset in (0, clipped_lengths - 1))
    blocks = [
        compute_histograms(np.where(codes < 127, np.maximum(codes - 32, 0), 95), _UNIGRAM_BINS, scale),
        compute_histograms(bigrams % _BIGRAM_BINS, _BIGRAM_BINS, scale * (bigrams >> 8 & 2) - scale),
        _hash_to_bits(np.bincount(text_indices, bigrams % 99_991 * (offsets + 1), count).astype(np.uint64)),
        compute_histograms(_CHARACTER_CLASSES[np.minimum(codes, 128)], 8, 1 / clipped_lengths[text_indices]),
        *(np.eye(8)[_CHARACTER_CLASSES[np.minimum(edge_codes, 128)]] for edge_codes in first_and_last_codes),
        *(wave.T for wave in _encode_sinusoids(0.4 * 1.8 ** np.arange(8), np.log1p(lengths))),
    ]
    return np.concatenate(blocks, axis=1, dtype=np.float32)


def _classify_character(character: str) -> int:
    predicates = (str.islower, str.isupper, str.isdigit, str.isspace, ".,".__contains__, "-_/:".__contains__)
    return next((index for index, predicate in enumerate(predicates) if predicate(character)), 6)


_CHARACTER_CLASSES = np.array([*(_classify_character(chr(code)) for code in range(128)), 7])  # 7 is non-ASCII.
