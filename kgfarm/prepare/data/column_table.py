"""Typed columns as NumPy arrays. Trials run hundreds of steps, and a DataFrame per step would dominate their cost."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import tzinfo
from typing import Any

import numpy as np
import pandas as pd

from kglids_ingest.tables import LogicalType

LABEL_TYPES = (LogicalType.BOOLEAN, LogicalType.STRING, LogicalType.NATURAL_LANGUAGE_TEXT)
ALL_TYPES = (LogicalType.FLOAT, LogicalType.DATE, *LABEL_TYPES)
"""Every number is `FLOAT`, a categorical column is `STRING`, and mostly distinct text is `NATURAL_LANGUAGE_TEXT`."""

type ColumnTable = dict[str, ColumnArray]
type NamedColumns = Iterable[tuple[str, ColumnArray]]


@dataclass(frozen=True, slots=True)
class ColumnArray:
    """A column as floats with NaN for nulls: numbers, microseconds since 1970, or indices into `levels`."""

    values: np.ndarray
    type: LogicalType = LogicalType.FLOAT
    levels: tuple[str, ...] = ()
    timezone: tzinfo | None = None
    is_indicator: bool = False
    """Whether a step generated it as 0 or 1. Scalers skip such columns."""

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> ColumnArray:
        return cls(mask * 1.0, is_indicator=True)

    @property
    def is_numeric(self) -> bool:
        return self.type == LogicalType.FLOAT

    @property
    def has_labels(self) -> bool:
        return self.type in LABEL_TYPES

    @property
    def null_mask(self) -> np.ndarray:
        return np.isnan(self.values)

    def with_values(self, values: np.ndarray) -> ColumnArray:
        return replace(self, values=values)

    def count_values(self) -> tuple[list[Any], np.ndarray]:
        """Return the sorted distinct values and the count of each."""
        values, counts = np.unique(self.values[~self.null_mask], return_counts=True)
        return [self.levels[int(value)] for value in values] if self.has_labels else values.tolist(), counts

    def get_distinct_values(self) -> list[Any]:
        return self.count_values()[0]

    def get_most_frequent_values(self, max_count: int | None = None) -> list[Any]:
        values, counts = self.count_values()
        return [values[index] for index in np.argsort(-counts, kind="stable")[:max_count]]

    def encode_values(self, categories: Iterable[Any]) -> np.ndarray:
        """Return each row's index in `categories`: -1 for another value, and -2 for a null."""
        code_by_value = {value: code for code, value in enumerate(categories)}
        if self.has_labels:
            indices, values = self._get_level_indices(), self.levels
        else:
            indices, unique_values = pd.factorize(self.values)
            values = unique_values.tolist()
        return np.array([code_by_value.get(value, -1) for value in values] + [-2])[indices]

    def to_array(self) -> Any:
        """Return the values in their normalized pandas dtype."""
        if self.is_numeric:
            return self.values
        if self.type == LogicalType.DATE:
            times = pd.DatetimeIndex(self.values.astype("datetime64[us]"))
            return (times.tz_localize("UTC").tz_convert(self.timezone) if self.timezone else times).array
        indices = self._get_level_indices()
        if self.type == LogicalType.BOOLEAN:
            booleans = pd.array([level == "True" for level in self.levels], "boolean").take(indices, allow_fill=True)
            return booleans if self.null_mask.any() else booleans.to_numpy(bool)
        return pd.array(self.levels, "str").take(indices, allow_fill=True)

    def _get_level_indices(self) -> np.ndarray:
        return np.where(self.null_mask, -1, self.values).astype(np.intp)


def take_rows(table: ColumnTable, row_indices: np.ndarray) -> ColumnTable:
    return {
        name: ColumnArray(column.values[row_indices], column.type, column.levels, column.timezone, column.is_indicator)
        for name, column in table.items()
    }


def find_columns(table: ColumnTable, *types: LogicalType) -> list[str]:
    return [name for name, column in table.items() if column.type in types]


def to_dataframe(table: ColumnTable, names: Iterable[str] | None = None) -> pd.DataFrame:
    return pd.DataFrame({name: table[name].to_array() for name in (table if names is None else names)})


def to_matrix(table: ColumnTable, names: Iterable[str] | None = None) -> np.ndarray:
    return np.array([table[name].values for name in (table if names is None else names)]).T


def to_filled_matrix(table: ColumnTable, names: Iterable[str] | None = None) -> np.ndarray:
    """Return `to_matrix` with nulls replaced by 0, the center of a scaled column."""
    values = to_matrix(table, names)
    values[np.isnan(values)] = 0
    return values


def split_matrix(names: Iterable[str], values: np.ndarray, is_indicator: bool = False) -> NamedColumns:
    arrays = np.ascontiguousarray(values.T, dtype=np.float64)
    return ((name, ColumnArray(array, is_indicator=is_indicator)) for name, array in zip(names, arrays, strict=True))
