"""Types, profiles and embeds a DataFrame as if it had been read from a file."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from kglids_ingest.embeddings import DIMENSIONS, Weights
from kglids_ingest.embeddings.table.sampling import sample_adjacent_rows
from kglids_ingest.errors import InputError
from kglids_ingest.sampling import sample_rows
from kglids_ingest.tables.profiling.profile import TableProfile
from kglids_ingest.tables.profiling.profiler import profile_chunks
from kglids_ingest.tables.types.arrow import to_arrow, to_pandas
from kglids_ingest.tables.types.inference import TypeInferrer, TypeSettings, infer_column_types
lazy from kglids_ingest.embeddings.table.model import embed_row_sample

_TEXT_DTYPE_KINDS = "OUS"


def profile_frame(df: pd.DataFrame, embed: bool = True, sample: int | None = None) -> TableProfile:
    """Compute the profile that a file with the rows of `df` would have.

    Parameters
    ----------
    df : DataFrame
        Table to profile, with any dtype backend.
    embed : bool, default=True
        Whether to compute the `embedding` of each column.
    sample : int, optional
        Maximum number of rows. A longer frame is profiled through a seeded sample, to which all counts then refer.

    Returns
    -------
    TableProfile
        A profile without a `layout` or a table `embedding`.

    Raises
    ------
    KGFarmError
        If `df` is not a DataFrame or has duplicate column names.
    """
    names = _validate_column_names(df)
    df = df if sample is None else sample_rows(df, sample)
    columns = [to_arrow(series) for _, series in df.items()]
    profile, _ = profile_chunks(names, lambda: [columns], TypeSettings(), embed_columns=embed)
    return replace(profile, row_count=len(df))


def type_frame(df: pd.DataFrame) -> pd.DataFrame:
    """Parse the text columns of `df` as those of a file would be.

    Parameters
    ----------
    df : DataFrame
        Table to convert. It is not modified.

    Returns
    -------
    DataFrame
        A copy with the same labels and index. Of the other columns, only compact dates such as 20240131 under a name
        such as `order_date` are converted.

    Raises
    ------
    KGFarmError
        If `df` is not a DataFrame or has duplicate column names.
    """
    inferrers = [TypeInferrer(name, TypeSettings()) for name in _validate_column_names(df)]
    dtype_kinds = [dtype.kind for dtype in df.dtypes]
    indices = [
        index
        for index, dtype_kind in enumerate(dtype_kinds)
        if dtype_kind in _TEXT_DTYPE_KINDS or (dtype_kind in "iuf" and inferrers[index].has_date_name())
    ]
    columns = [to_arrow(df.iloc[:, index]) for index in indices]
    typed_columns = infer_column_types([inferrers[index] for index in indices], columns)
    typed_frame = df.copy(deep=False)
    for index, column in zip(indices, typed_columns, strict=True):
        if dtype_kinds[index] in _TEXT_DTYPE_KINDS or pa.types.is_timestamp(column.type):
            typed_frame.isetitem(index, to_pandas(column))
    return typed_frame


def embed_columns(df: pd.DataFrame) -> np.ndarray:
    """Return a matrix with one CoLR unit vector for each column of `df`."""
    return np.array([column.embedding for column in profile_frame(df).columns], np.float32).reshape(-1, DIMENSIONS)


def embed_table(df: pd.DataFrame, weights: Weights | None = None) -> np.ndarray:
    """Return the NumTabData2Vec vector that a file with the rows of `df` would have."""
    row_indices = sample_adjacent_rows(len(df))
    return embed_rows(df if len(row_indices) == len(df) else df.take(row_indices), len(df), weights)


def embed_rows(sample: pd.DataFrame, row_count: int, weights: Weights | None = None) -> np.ndarray:
    """Return the vector of a table with `row_count` rows, given the `sample` that `sample_adjacent_rows` selects."""
    if any(dtype.kind in _TEXT_DTYPE_KINDS for dtype in sample.dtypes):
        sample = type_frame(sample.set_axis(range(sample.shape[1]), axis=1))  # Names would affect type inference.
    return embed_row_sample([to_arrow(series) for _, series in sample.items()], row_count, weights)


def _validate_column_names(df: pd.DataFrame) -> list[str]:
    if not isinstance(df, pd.DataFrame):
        raise InputError(f"df must be a pandas DataFrame, got {type(df).__name__}. Wrap it in `pd.DataFrame`.")
    names = [str(label) for label in df.columns]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"df has {count} columns named {name!r}. Rename or drop all but one.")
    return names
