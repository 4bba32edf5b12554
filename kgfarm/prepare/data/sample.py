"""The typed and profiled sample of a frame that all stages of a request share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kgfarm.prepare.data.column_table import ColumnArray, ColumnTable, take_rows, to_dataframe
from kgfarm.prepare.data.input_schema import InputSchema, validate_fit_input
from kgfarm.prepare.data.target import Target, Task, encode_target, to_target_frame, validate_target
from kgfarm.training.datasets.column_features import MAX_PROFILE_ROWS
from kgfarm.utils.dataframe_validation import normalize_dtypes
from kglids_ingest.sampling import sample_row_indices
from kglids_ingest.tables import ColumnProfile, profile_frame

MAX_PROFILE_COLUMNS = 500
"""Profiling and embedding every column of a wider frame would cost more than the rest of the plan."""


@dataclass(frozen=True)
class TableSample:
    frame: pd.DataFrame
    """All rows of the validated input."""
    row_indices: np.ndarray
    schema: InputSchema
    table: ColumnTable
    """The rows at `row_indices`, with the columns in natural order."""

    @classmethod
    def from_frame(cls, X: Any, max_rows: int, seed: int = 0) -> TableSample:
        frame = validate_fit_input(X)
        row_indices = sample_row_indices(len(frame), max_rows, seed)
        sampled_frame = frame if len(row_indices) == len(frame) else frame.take(row_indices)
        schema = InputSchema.from_frame(sampled_frame)
        return cls(frame, row_indices, schema, schema.convert_frame(sampled_frame))

    @property
    def has_all_rows(self) -> bool:
        return len(self.row_indices) == len(self.frame)

    def encode_target(self, y: Any, task: Task | None = None, seed: int = 0, groups: Any = None) -> Target:
        """Return the target of the sampled rows. `y` and `groups` align with all rows of `frame`, by position."""
        if groups is not None:
            groups = to_target_frame(groups, len(self.frame), "groups").iloc[self.row_indices, 0]
        target_frame = to_target_frame(y, len(self.frame))
        if not self.has_all_rows:
            validate_target(target_frame)  # Whether `y` is valid must not depend on which rows were sampled.
        return encode_target(target_frame.iloc[self.row_indices], task, seed, groups)

    @cached_property
    def profiles(self) -> tuple[ColumnProfile, ...]:
        """The profiles of all columns, over at most `MAX_PROFILE_ROWS` rows: the input of the recommenders."""
        table = take_rows(self.table, sample_row_indices(len(self.row_indices), MAX_PROFILE_ROWS))
        return profile_frame(to_dataframe(table), embed=False).columns

    @cached_property
    def label_profiles(self) -> dict[str, ColumnProfile]:
        """The profiles, over all sampled rows, of the columns that may be identifiers or free text."""
        if not (names := [name for name, column in self.table.items() if _may_be_identifier_or_text(column)]):
            return {}
        if len(self.row_indices) <= MAX_PROFILE_ROWS and len(self.table) <= MAX_PROFILE_COLUMNS:
            return {profile.name: profile for profile in self.profiles if profile.name in names}
        return dict(zip(names, profile_frame(to_dataframe(self.table, names), embed=False).columns, strict=True))

    def find_identifiers(self) -> set[str]:
        return {name for name, profile in self.label_profiles.items() if profile.is_identifier}

    def profile_all_rows(self) -> tuple[ColumnProfile, ...]:
        return profile_frame(normalize_dtypes(self.frame[list(self.table)]), embed=False).columns


def _may_be_identifier_or_text(column: ColumnArray) -> bool:
    if not column.is_numeric:
        return len(column.levels) > 2
    return not (column.values[:64] % 1 > 0).any() and bool(np.fmax.reduce(column.values) > 2)
