"""The profile of a caller's frame, and how its rows compare with those of a table."""

from contextlib import suppress
from functools import cache

import numpy as np
import pandas as pd

from kgfarm.catalog.keys.profiles import CatalogColumn, CatalogTable, combine_hashes, make_frame_table
from kgfarm.enrich.option import ColumnNames
from kglids_ingest.errors import KGFarmError
from kglids_ingest.sampling import sample_rows
from kglids_ingest.tables import type_frame
from kglids_ingest.tables.sketch import NULL_HASH, Sketch, hash_values

_MAX_SAMPLE_ROWS = 5000
_MIN_COMPARED_ROWS = 20
_MAX_READ_ROWS = 2_000_000
_MAX_CHANCE = 0.01

type JoinKeys = tuple[ColumnNames, ColumnNames]
"""The frame's key columns and the table's."""


class FrameProfile:
    def __init__(self, frame: pd.DataFrame) -> None:
        sample = type_frame(sample_rows(frame, _MAX_SAMPLE_ROWS)[sorted(frame.columns)])
        self.table = make_frame_table(sample)
        self._hash_column = cache(lambda name: hash_values(sample[name]))
        self._get_sorted_hashes = cache(lambda names: np.sort(combine_hashes(list(map(self._hash_column, names)))))

    def estimate_coverage(self, table: CatalogTable, left_on: ColumnNames, right_on: ColumnNames) -> float:
        """Return the fraction of the frame's rows whose key occurs in `table`."""
        hashes = self._get_sorted_hashes(left_on)
        non_null_hashes, sketch = hashes[hashes != NULL_HASH], table[right_on[0]].sketch
        if len(right_on) > 1:
            is_contained = np.isin(non_null_hashes, table.hash_all_rows(right_on))
        else:
            is_contained = sketch.contains_hashes(non_null_hashes[non_null_hashes <= np.uint64(sketch.max_hash)])
        return float(is_contained.mean()) * len(non_null_hashes) / len(hashes) if len(is_contained) else 0.0

    def estimate_agreement(self, name: str, other_name: str) -> float:
        """Return the fraction of the frame's rows in which two of its columns are equal."""
        return float(np.mean(self._hash_column(name) == self._hash_column(other_name)))

    def has_column(self, column: CatalogColumn, keys: JoinKeys | None = None) -> bool:
        """Return whether the frame has `column`, with equal values for equal `keys`. It could be the target."""
        if not self._has_values_of(column):
            return False
        if keys is not None:
            left_on, right_on = keys
            key_hashes = column.table.hash_sample_rows(right_on)
            row_hashes = column.table.hash_sample_rows([*right_on, column.name])
            is_matched = self._contains_rows(left_on, key_hashes) & (row_hashes != NULL_HASH)
            if is_matched.any():
                return self._contains_rows((*left_on, column.name), row_hashes[is_matched]).mean() >= 0.9
        return self.table[column.name].distinct_count > 1

    def is_subset_of(self, table: CatalogTable) -> bool:
        """Return whether `table` has every column of the frame that is not empty, with its values."""
        names = [name for name, column in self.table.columns.items() if column.distinct_count]
        return table.columns.keys() >= set(names) and all(self._has_values_of(table[name]) for name in names)

    def find_copied_columns(self, table: CatalogTable) -> list[CatalogColumn]:
        """Return the columns that the frame took from `table`, if its id and other values show that it has its rows."""
        columns = list(filter(self._has_values_of, table.columns.values()))
        ids = [column for column in columns if column.can_be_primary_key]
        if not ids:
            return []
        key = max(ids, key=lambda column: (column.has_key_name, column.primary_key_score))
        others = [column for column in columns if column is not key and self.table[column.name].distinct_count > 1]
        with suppress(KGFarmError):  # A file that changed since its ingest must fail its join, not the entire search.
            if any(self._agrees_beyond_chance(key, column) for column in others[:4]):
                return columns
        return []

    def _has_values_of(self, column: CatalogColumn) -> bool:
        return column.name in self.table.columns and self.table[column.name].estimate_containment(column) >= 0.9

    def _agrees_beyond_chance(self, key: CatalogColumn, column: CatalogColumn) -> bool:
        table = key.table
        sampled_count = self._contains_rows((key.name,), table.hash_sample_rows([key.name])).sum()
        reads_file = sampled_count < _MIN_COMPARED_ROWS and table.row_count <= _MAX_READ_ROWS
        hash_rows = table.hash_all_rows if reads_file else table.hash_sample_rows
        row_hashes, key_hashes, values = (
            hash_rows([key.name, column.name]),
            hash_rows([key.name]),
            hash_rows([column.name]),
        )
        is_matched = self._contains_rows((key.name,), key_hashes) & (row_hashes != NULL_HASH) & (key_hashes != values)
        if not is_matched.any():
            return False
        agreement = self._contains_rows((key.name, column.name), row_hashes[is_matched]).mean()
        counts = np.unique_counts(values[values != NULL_HASH]).counts
        chance = ((counts / counts.sum()) ** 2).sum()
        return bool(1 - agreement < 0.1 * (1 - chance) and chance ** is_matched.sum() < _MAX_CHANCE)

    def _contains_rows(self, names: ColumnNames, row_hashes: np.ndarray) -> np.ndarray:
        return Sketch(self._get_sorted_hashes(names), self.table.row_count).contains_hashes(row_hashes)
