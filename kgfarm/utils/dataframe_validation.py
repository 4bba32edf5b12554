"""Validates callers' frames, and normalizes their column labels to unique strings and their dtypes to a small set."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from kgfarm.utils.dataframe_backends import RowSampler, collect_sample, is_distributed, to_pandas
from kglids_ingest.errors import InputError, make_unknown_name_error
from kglids_ingest.tables.types import arrow


def validate_frame(data: Any) -> pd.DataFrame:
    """Return `data` with string column labels and a range index. No cell of a pandas frame is read or copied."""
    data = to_pandas(data)
    if not isinstance(data, pd.DataFrame):
        hint = "Load it with load_table(...)" if isinstance(data, str) else "Wrap it in pandas.DataFrame(...)"
        raise InputError(f"The input must be a pandas DataFrame, got {type(data).__name__}. {hint}.")
    names = [str(label) for label in data.columns.tolist()]
    if duplicates := [repr(name) for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"More than one column is named {', '.join(duplicates)}. Rename or drop the duplicates.")
    frame = data.reset_index(drop=True)
    frame.columns = pd.Index(names, dtype=object)
    return frame


def validate_and_sample_frame(data: Any, sampler: RowSampler) -> tuple[pd.DataFrame, int]:
    """Return the validated rows of `data` that `sampler` selects, and the total row count, for any backend."""
    if is_distributed(data):
        sample, row_count = collect_sample(data, sampler)
        return validate_frame(sample), row_count
    frame = validate_frame(data)
    row_indices = sampler(len(frame))
    return frame if len(row_indices) == len(frame) else frame.take(row_indices), len(frame)


def normalize_dtypes(data: Any) -> pd.DataFrame:
    """Validate `data`, and apply `normalize_column_dtype` to each column."""
    frame = validate_frame(data)
    for index, dtype in enumerate(frame.dtypes):
        if not _is_normalized(dtype):
            frame.isetitem(index, normalize_column_dtype(frame.iloc[:, index]))
    return frame


def to_column_names(labels: Hashable | Iterable[Hashable]) -> list[str]:
    """Return `labels`, which is one label or an iterable of labels, as a list of distinct strings."""
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        return [str(labels)]
    return list(dict.fromkeys(map(str, labels)))


def validate_column_names(columns: Iterable[str], labels: Hashable | Iterable[Hashable]) -> list[str]:
    """Return `to_column_names(labels)`. Raise `InputError` for a name that is not in `columns`."""
    names, existing_names = to_column_names(labels), set(columns)
    for name in names:
        if name not in existing_names:
            raise make_unknown_name_error("column", name, existing_names)
    return names


def normalize_column_dtype(column: pd.Series) -> pd.Series:
    """Convert `column` from any dtype backend to int64, float64, bool, datetime64, timedelta64 or str.

    Integers with nulls become floats, or Int64 if floats would round them. Booleans with nulls become `boolean`.
    Mixed types become strings, formatted by `format_cell`.
    """
    dtype = column.dtype
    if _is_normalized(dtype):
        return column
    if isinstance(dtype, pd.CategoricalDtype):
        return normalize_column_dtype(column.astype(object))
    if isinstance(dtype, pd.SparseDtype):
        return normalize_column_dtype(column.sparse.to_dense())
    if isinstance(dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if isinstance(dtype, pd.StringDtype):
        return column.astype("str")
    if dtype.kind == "c":
        raise InputError(f"Column {column.name!r} contains complex numbers. Split it into two real columns.")
    if dtype.kind in "iuf":
        return _normalize_numbers(column, is_integer=dtype.kind != "f")
    values = column.astype(object).where(column.notna(), None)
    inferred_type = pd.api.types.infer_dtype(values, skipna=True)
    if inferred_type in ("integer", "floating", "mixed-integer-float", "decimal", "empty"):
        return _normalize_numbers(values, is_integer=inferred_type == "integer")
    if inferred_type == "boolean":
        return values.astype("boolean" if values.hasnans else bool)
    if inferred_type in ("datetime", "datetime64", "date"):
        timezones = {str(getattr(value, "tzinfo", None)) for value in values.dropna()}
        return pd.to_datetime(values, utc=len(timezones) > 1)
    if inferred_type in ("timedelta", "timedelta64"):
        return pd.to_timedelta(values)
    return pd.Series(arrow.to_pandas(arrow.to_arrow(values)), column.index, name=column.name)


def format_cell(value: object) -> str:
    """Format `value` as a CSV field: 1003.0 is "1003", and null is the empty string."""
    return arrow.format_cell(value) or ""


def _is_normalized(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):
        return dtype.kind in "bMm" or dtype in (np.int64, np.float64)
    is_default_string = isinstance(dtype, pd.StringDtype) and dtype.na_value is not pd.NA
    return is_default_string or isinstance(dtype, pd.DatetimeTZDtype)


def _normalize_numbers(column: pd.Series, is_integer: bool) -> pd.Series:
    non_null = column.dropna()
    if is_integer and len(non_null):
        magnitude = max(-int(non_null.min()), int(non_null.max()))
        if magnitude >= 2**63:
            return column.astype(object).map(str, na_action="ignore").astype("str")
        if len(non_null) == len(column):
            return column.astype(np.int64)
        if magnitude > arrow.EXACT_FLOAT:
            return column.astype("Int64")
    return pd.Series(column.to_numpy(np.float64, na_value=np.nan), column.index, name=column.name)
