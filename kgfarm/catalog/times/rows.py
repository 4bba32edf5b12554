"""The values of a table's rows: the sample that its sketches contain, which needs no I/O, or all of them."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache

import numpy as np
import pandas as pd

from kgfarm.catalog.keys.profiles import CatalogTable, combine_hashes
from kgfarm.catalog.times.decoding import decode_start_times
from kgfarm.catalog.times.model import TimeColumn
from kglids_ingest.embeddings.arrays import MICROSECONDS_PER_DAY
from kglids_ingest.errors import KGFarmError
from kglids_ingest.tables.sketch import NULL_HASH, hash_values, recover_numbers

FAR_FUTURE = 100_000
"""In days since 1970. A later date, such as 9999-12-31, says that something has not happened."""


class Rows:
    """Arrays with an item for each row. Numbers are floats with NaN for null, and times are days since 1970."""

    def __init__(self, table: CatalogTable, frame: pd.DataFrame | None = None) -> None:
        """Without `frame`, the rows are the sample, which is empty if neither the sketches nor the file exist."""
        self.table, self._frame = table, frame
        self.get_hashes, self.get_days = cache(self._hash_column), cache(self._decode_days)
        self.get_numbers, self.read_text = cache(self._recover_numbers), cache(self._read_text)

    def __len__(self) -> int:
        return len(self.get_hashes(next(iter(self.table.columns))) if self._frame is None else self._frame)

    @property
    def is_complete(self) -> bool:
        return len(self) >= self.table.row_count

    def load_all(self, names: Iterable[str]) -> Rows:
        """Return all rows of the columns `names`, or else these rows if the file is unreadable."""
        with suppress(KGFarmError):
            return self if self.is_complete else Rows(self.table, self.table.load_columns(list(dict.fromkeys(names))))
        return self

    def select(self, is_selected: np.ndarray) -> Rows:
        """Return some of the rows that `load_all` returned, so that no other is hashed. A sample stays as it is."""
        return self if self._frame is None else Rows(self.table, self._frame[is_selected])

    def combine_hashes(self, names: Iterable[str]) -> np.ndarray:
        return combine_hashes([self.get_hashes(name) for name in names])

    def is_null(self, name: str) -> np.ndarray:
        return self.get_hashes(name) == NULL_HASH

    def _hash_column(self, name: str) -> np.ndarray:
        return self.table[name].sketch.row_hashes if self._frame is None else hash_values(self._frame[name])

    def _recover_numbers(self, name: str) -> np.ndarray:
        column = self.table[name]
        numbers = recover_numbers(self.get_hashes(name), column.type)
        return numbers / MICROSECONDS_PER_DAY if column.is_date else numbers

    def _read_text(self, name: str) -> pd.Series:
        """Return all rows of the text column `name`, whose hashes cannot be inverted."""
        with suppress(KGFarmError):
            return self.table.load_columns([name])[name]
        return pd.Series([], dtype="str")

    def _recover_cells(self, name: str) -> pd.Series:
        if self._frame is not None:
            return self._frame[name]
        column = self.table[name]
        if not column.is_text:
            numbers = pd.Series(recover_numbers(self.get_hashes(name), column.type))
            return pd.Series(to_datetimes(numbers.to_numpy())) if column.is_date else numbers
        texts = self.read_text(name).dropna().unique()
        return pd.Series(self.get_hashes(name)).map(dict(zip(hash_values(texts), texts, strict=True))).astype("str")

    def _decode_days(self, time: TimeColumn) -> np.ndarray:
        if time.format in ("timestamp", "later_order"):
            return self.get_numbers(time.columns[0])
        if time.format == "%Y" and self.table[time.columns[0]].is_integer:  # Too common to import DuckDB for.
            years = self.get_numbers(time.columns[0])
            days = (np.nan_to_num(years).clip(0, 9999).astype(int) - 1970).view("M8[Y]").astype("M8[D]").astype(float)
            return np.where(years > 0, days, np.nan)
        starts = decode_start_times(time, pd.DataFrame({name: self._recover_cells(name) for name in time.columns}))
        return np.where(starts.isna(), np.nan, starts.as_unit("us").asi8 / MICROSECONDS_PER_DAY)


def to_datetimes(microseconds: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(microseconds), np.iinfo(np.int64).min, microseconds).astype(np.int64).view("M8[us]")


def find_adjacent_pairs(key_hashes: np.ndarray, order_by: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows that have a successor with the same non-null key, and of those successors."""
    order = np.argsort(key_hashes, kind="stable") if order_by is None else np.lexsort((order_by, key_hashes))
    first, second = order[:-1], order[1:]
    is_pair = (key_hashes[first] == key_hashes[second]) & (key_hashes[first] != NULL_HASH)
    return first[is_pair], second[is_pair]


def subtract_days(later: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Return the differences in the rows that have both times."""
    return (later - earlier)[(later < FAR_FUTURE) & (earlier < FAR_FUTURE)]


def compute_share(is_true: np.ndarray) -> float:
    return float(is_true.mean()) if len(is_true) else 0.0
