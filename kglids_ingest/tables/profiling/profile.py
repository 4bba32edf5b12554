"""The results of profiling a table and its columns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

lazy import numpy as np

from kglids_ingest.tables.types.logical_types import LogicalType
lazy from kglids_ingest.embeddings.column.sampling import ColumnSample
lazy from kglids_ingest.tables.sketch import EMPTY_SKETCH, Sketch


@dataclass(frozen=True)
class ColumnProfile:
    """The statistics of one column. Numeric statistics cover its finite values, and are None for other types.

    Attributes
    ----------
    name : str
        Column name.
    type : LogicalType
        Inferred or declared type.
    row_count, null_count, distinct_count, infinite_count : int
        Counts of rows, nulls, distinct non-null values (estimated in a very large file) and infinities.
    sketch : Sketch
        Hashes of the values, for `containment`. Empty in a profile from the graph, which stores no sketch.
    is_identifier, is_categorical : bool
        Whether the column identifies rows of this or another table, and whether it repeats a few values.
    min, max : int, float, datetime or None
        Range of a numeric or date column.
    embedding : ndarray or None
        CoLR unit vector with 300 dimensions.
    quartiles : tuple of float or None
        The 25th, 50th and 75th percentiles.
    mean, std, skewness : float or None
        Sample statistics, as pandas defines them.
    true_ratio, mean_length : float or None
        Fraction of true values in a boolean column, and mean character count in a text column.
    sample : ColumnSample or None
        Cell values for the encoder. They stay in memory: never store them.
    """

    name: str
    type: LogicalType
    row_count: int
    null_count: int
    distinct_count: int
    sketch: Sketch = field(default_factory=lambda: EMPTY_SKETCH)
    is_identifier: bool = False
    is_categorical: bool = False
    infinite_count: int = 0
    min: Any = None
    max: Any = None
    embedding: np.ndarray | None = None
    quartiles: tuple[float, float, float] | None = None
    mean: float | None = None
    std: float | None = None
    skewness: float | None = None
    true_ratio: float | None = None
    mean_length: float | None = None
    sample: ColumnSample | None = None

    @property
    def median(self) -> float | None:
        """The second of `quartiles`."""
        return self.quartiles[1] if self.quartiles else None

    @property
    def is_unique(self) -> bool:
        """Whether every row has a different non-null value."""
        return 0 < self.distinct_count == self.row_count


@dataclass(frozen=True)
class TableProfile:
    """The profile of one table.

    Attributes
    ----------
    columns : tuple of ColumnProfile
        Column profiles, in table order.
    row_count : int
        Number of data rows.
    sheet : str or None
        Sheet name, if the workbook contains several tables.
    layout : str
        How the file was read, as JSON for `load_table`. Empty for a frame.
    guesses : tuple of str
        One sentence for each detected property of the file, with the setting that overrides it.
    value_hash : str
        Equal for a file and a frame read from it, regardless of column names and of row and column order.
    embedding : ndarray or None
        NumTabData2Vec vector with 300 dimensions. None for a frame.
    time_hints : mapping
        By column name, what the cells say about time beyond their type, such as `"month"` for `2020-03`.
    """

    columns: tuple[ColumnProfile, ...]
    row_count: int
    sheet: str | None = None
    layout: str = ""
    guesses: tuple[str, ...] = ()
    value_hash: str = ""
    embedding: np.ndarray | None = None
    time_hints: Mapping[str, str] = frozendict()
