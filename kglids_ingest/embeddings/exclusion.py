"""The list of benchmark tables, on which no pretrained model may be trained.

It contains only fingerprints: for each column, a hash of its name, the smallest hashes of its values, and their
frequencies. A copy is recognized under other names, in any order, and with a subset of its rows or columns. An
uncertain match is excluded: a false positive costs a little training data, a false negative invalidates a benchmark.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save
from xxhash import xxh32_intdigest
lazy import pandas as pd

from kglids_ingest.identifiers import tokenize_name
lazy from kglids_ingest.tables import ColumnProfile, LogicalType, TableProfile, type_frame
lazy from kglids_ingest.tables.sketch import NULL_HASH, hash_values, to_hash_prefixes

LIST_PATH = Path(__file__).with_name("exclusion.safetensors")
_ARRAY_NAMES = ("table", "name", "horizon", "starts", "values", "shares")  # The stored name of each field, in order.
_HASHES_PER_COLUMN = 384
_GENERIC_NAMES = {"", "x", "v", "a", "f", "col", "column", "var", "feature", "unnamed", "id", "rownames", "y"}


@dataclass(frozen=True)
class TableFingerprints:
    """The fingerprints of several tables as flat arrays, of which the first three have one item for each column."""

    table_indices: np.ndarray
    name_hashes: np.ndarray  # 0 for a generic name.
    max_hashes: np.ndarray  # The hash up to which all values of the column are listed.
    offsets: np.ndarray  # Where each column starts in the next two arrays, and where the last column ends.
    value_hashes: np.ndarray
    cumulative_fractions: np.ndarray  # The fraction of the column's rows whose hash is at most this one.

    @classmethod
    def from_frames(cls, frames: Iterable[pd.DataFrame]) -> TableFingerprints:
        columns = []
        for table_index, frame in enumerate(frames):
            for name, series in type_frame(frame).items():
                row_hashes = hash_values(series)
                hashes, counts = np.unique(to_hash_prefixes(row_hashes[row_hashes != NULL_HASH]), return_counts=True)
                if len(hashes) > 1:
                    max_hash = hashes[_HASHES_PER_COLUMN - 1] if len(hashes) > _HASHES_PER_COLUMN else 2**32 - 1
                    fractions = counts[:_HASHES_PER_COLUMN].cumsum() / counts.sum()
                    columns.append((table_index, _hash_name(name), max_hash, hashes[:_HASHES_PER_COLUMN], fractions))
        table_indices, name_hashes, max_hashes, value_hashes, cumulative_fractions = zip(*columns, strict=True)
        return cls(
            np.array(table_indices, np.uint32),
            np.array(name_hashes, np.uint32),
            np.array(max_hashes, np.uint32),
            np.cumsum([0, *map(len, value_hashes)]),
            np.concatenate(value_hashes),
            np.concatenate(cumulative_fractions).astype(np.float16),
        )

    def find_match(self, profile: TableProfile) -> int | None:
        """Return the index of the table of which `profile` appears to be a copy or a subset."""
        columns = [column for column in profile.columns if column.distinct_count > 1]
        if not columns:
            return None
        column_counts = np.bincount(self.table_indices)
        name_hashes = list({_hash_name(column.name) for column in columns} - {0})
        common_names = np.bincount(self.table_indices, np.isin(self.name_hashes, name_hashes), len(column_counts))
        is_name_match = (common_names >= 4) & (common_names >= 0.6 * np.minimum(column_counts, len(columns)))
        if is_name_match.any():
            return int((common_names * is_name_match).argmax())
        columns = [column for column in columns if not column.is_identifier][:100]
        scores = np.array([self._score_column(column) for column in columns]).reshape(-1, len(self.table_indices))
        for table_index in np.unique(self.table_indices[scores.any(axis=0)]):
            pair_scores = _match_greedily(scores[:, self.table_indices == table_index])
            covers_most_columns = len(pair_scores) >= max(2, 0.6 * min(int(column_counts[table_index]), len(columns)))
            if (covers_most_columns and sum(pair_scores) >= 16) or sum(score >= 10 for score in pair_scores) >= 3:
                return int(table_index)
        return None

    @cached_property
    def _inverted_index(self) -> tuple[np.ndarray, np.ndarray]:
        """All value hashes, sorted, and the column index of each."""
        order = self.value_hashes.argsort()
        return self.value_hashes[order], np.repeat(np.arange(len(self.table_indices)), np.diff(self.offsets))[order]

    def _score_column(self, column: ColumnProfile) -> np.ndarray:
        """Return, for each listed column, the approximate bits of evidence that `column` was sampled from it."""
        hashes, is_integer = to_hash_prefixes(column.sketch.hashes), column.type == LogicalType.INT
        row_hashes = np.sort(to_hash_prefixes(column.sketch.row_hashes[column.sketch.row_hashes != NULL_HASH]))
        sorted_hashes, column_indices = self._inverted_index
        stops = sorted_hashes.searchsorted(hashes, "right")
        lengths = stops - sorted_hashes.searchsorted(hashes)
        matches = np.repeat(stops - lengths.cumsum(), lengths) + np.arange(lengths.sum())
        hit_counts = np.bincount(column_indices[matches], minlength=len(self.table_indices))
        is_contained = (hit_counts > 1) & (hit_counts >= 0.9 * hashes.searchsorted(self.max_hashes, "right"))
        # Many tables have the integers up to 100, or prices with two decimals. Few have much of a short list in common.
        is_distinctive = (not is_integer) & (hit_counts >= 8) & (hit_counts >= 0.1 * np.diff(self.offsets))
        scores = np.where(is_contained & is_distinctive, 10.0, 0.0)
        for index in np.flatnonzero(is_contained & ~is_distinctive & (len(row_hashes) >= (40 if is_integer else 1))):
            span = slice(self.offsets[index], self.offsets[index + 1])
            fractions = row_hashes.searchsorted(self.value_hashes[span], "right") / len(row_hashes)
            is_close = np.abs(fractions - self.cumulative_fractions[span]).max() <= 0.02 + 1.5 / len(row_hashes) ** 0.5
            if is_close and hit_counts[index] >= min(4, column.distinct_count):
                scores[index] = min(np.log2(hit_counts[index]), 3) * (1 if is_integer else 2)
        return scores


def _match_greedily(scores: np.ndarray) -> list[float]:
    """Return the highest nonzero `scores`, using no row or column twice."""
    scores, pair_scores = scores.copy(), []
    while scores.any():
        row, column = np.unravel_index(scores.argmax(), scores.shape)
        pair_scores.append(float(scores[row, column]))
        scores[row] = scores[:, column] = 0
    return pair_scores


def _hash_name(name: object) -> int:
    tokens = tokenize_name(name)
    is_generic = "".join(token for token in tokens if not token.isdigit()) in _GENERIC_NAMES
    return 0 if is_generic else xxh32_intdigest("".join(tokens).encode())


@cache
def _load_fingerprints() -> TableFingerprints:
    arrays = load_file(LIST_PATH)
    return TableFingerprints(*(arrays[name] for name in _ARRAY_NAMES))


def is_benchmark_table(profile: TableProfile) -> bool:
    """Check whether a table must be excluded from training.

    Parameters
    ----------
    profile : TableProfile
        Result of `profile_file` or `profile_frame`. Embeddings are not needed.

    Returns
    -------
    bool
        Whether the table matches a benchmark table, or a subset of one, by column names or by values.
    """
    return _load_fingerprints().find_match(profile) is not None


def write_list(folders: Iterable[Path], output_path: Path = LIST_PATH) -> None:
    """Rebuild the list of benchmark tables.

    Parameters
    ----------
    folders : iterable of Path
        Directories with the benchmark tables as Parquet files. A column named `part` is ignored.
    output_path : Path, optional
        File to write. By default, the bundled list that `is_benchmark_table` reads.
    """
    paths = [*sorted(Path(directory).glob("*.parquet")) for directory in folders]
    frames = (pd.read_parquet(path).drop(columns="part", errors="ignore") for path in paths)
    arrays = dict(zip(_ARRAY_NAMES, vars(TableFingerprints.from_frames(frames)).values(), strict=True))
    output_path.write_bytes(save(arrays, {"version": "1", "tables": ",".join(path.stem for path in paths)}))
