"""Adapts Polars, Arrow, DuckDB, Dask and PySpark frames to code that is written for pandas.

An in-memory frame is converted to pandas, and the result is converted back. A distributed frame is never
collected: steps are fitted on a sample of it, and then applied to each partition.
"""

import sys
import weakref
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, cast

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
lazy import dask
lazy import duckdb
lazy from pyspark.sql.functions import monotonically_increasing_id
lazy from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from kglids_ingest.errors import InputError, make_unknown_name_error

SAMPLE_ROW_COUNT = 100_000
_TARGET_COLUMN = "\0target"
_ROW_ID_COLUMN = "kgfarm_row_id"
_ATTRS_BY_FRAME_ID: dict[int, dict[Any, Any]] = {}
"""The pandas `attrs` of the results that were returned in a backend which has none."""

type RowSampler = Callable[[int], np.ndarray]
"""Maps a row count to the sorted indices of a sample."""


def _is_dask(data: Any, class_name: str = "DataFrame") -> bool:
    """Test the type without importing Dask, and without Narwhals, which is moving Dask support to a plugin."""
    return isinstance(data, getattr(sys.modules.get("dask.dataframe"), class_name, ()))


def _to_narwhals(data: Any) -> Any:
    """Return `data` as a Narwhals frame or series, or None if it is a pandas, Dask or unsupported object."""
    if data is None or isinstance(data, pd.DataFrame | pd.Series) or _is_dask(data):
        return None
    wrapper = nw.from_native(data, pass_through=True, allow_series=True)
    return None if wrapper is data else wrapper


def is_distributed(data: Any) -> bool:
    wrapper = _to_narwhals(data)
    return _is_dask(data) or (wrapper is not None and wrapper.implementation.is_pyspark())


def to_pandas(data: Any) -> Any:
    """Convert another backend's frame or series (a seeded sample, if distributed). Return other `data` unchanged."""
    if _is_dask(data):
        return data.sample(frac=_get_sample_fraction(len(data)), random_state=0).compute().sort_index(kind="stable")
    if (wrapper := _to_narwhals(data)) is None:
        return data
    if isinstance(wrapper, nw.Series):
        return to_pandas(wrapper.to_frame().to_native()).iloc[:, 0]
    if wrapper.implementation.is_pyspark():
        return _from_arrow(data.sample(fraction=_get_sample_fraction(data.count()), seed=0).toArrow())
    frame = _from_arrow((wrapper.collect() if isinstance(wrapper, nw.LazyFrame) else wrapper).to_arrow())
    frame.attrs = _ATTRS_BY_FRAME_ID.get(id(data), {})
    return frame


def collect_sample(data: Any, sampler: RowSampler) -> tuple[pd.DataFrame, int]:
    """Return the rows of the distributed `data` that `sampler` selects, and its row count. It is read twice."""
    return (_collect_dask_sample if _is_dask(data) else _collect_spark_sample)(data, sampler)


def _collect_dask_sample(data: Any, sampler: RowSampler) -> tuple[pd.DataFrame, int]:
    partitions = data.to_delayed()
    sizes = np.array(dask.compute(*map(dask.delayed(len), partitions)))
    indices, offsets = _sample_from_chunks(sizes, sampler)
    samples = dask.compute(*(partitions[index].take(offsets[indices == index]) for index in np.unique(indices)))
    return pd.concat(samples) if samples else data.head(0), int(sizes.sum())


def _collect_spark_sample(data: Any, sampler: RowSampler) -> tuple[pd.DataFrame, int]:
    def get_id_ranges(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in filter(len, batches):
            yield pa.record_batch({"first": batch[_ROW_ID_COLUMN][:1], "size": [len(batch)]})

    # The ids are consecutive within each partition. `count` would prune columns, which can change the partitioning.
    numbered_rows = data.withColumn(_ROW_ID_COLUMN, monotonically_increasing_id())
    id_ranges = numbered_rows.mapInArrow(get_id_ranges, "first long, size long").toArrow().sort_by("first")
    first_ids, sizes = (column.to_numpy() for column in id_ranges.columns)
    batch_indices, offsets = _sample_from_chunks(sizes, sampler)
    row_ids = ", ".join(map(str, [-1, *(first_ids[batch_indices] + offsets)]))  # SQL has no empty list.
    sample = numbered_rows.filter(f"{_ROW_ID_COLUMN} IN ({row_ids})").toArrow().sort_by(_ROW_ID_COLUMN)
    return _from_arrow(sample.drop_columns(_ROW_ID_COLUMN)), int(sizes.sum())


def _sample_from_chunks(sizes: np.ndarray, sampler: RowSampler) -> tuple[np.ndarray, np.ndarray]:
    """Sample rows from consecutive chunks of `sizes` rows. Return each row's chunk index and its offset there."""
    row_indices, chunk_ends = sampler(int(sizes.sum())), np.cumsum(sizes)
    chunk_indices = np.searchsorted(chunk_ends, row_indices, side="right")
    return chunk_indices, row_indices - (chunk_ends - sizes)[chunk_indices]


def to_pandas_with_target(X: Any, y: Any) -> tuple[Any, Any]:
    """Convert `X` and `y` with aligned rows. If `X` is distributed, `y` must be a Dask series or a column name."""
    if y is None or not is_distributed(X):
        return to_pandas(X), to_pandas(y)
    if _is_dask(y, "Series"):
        sample = to_pandas(X.assign(**{_TARGET_COLUMN: y}))
        return sample, sample.pop(_TARGET_COLUMN).rename(y.name)
    if not isinstance(y, str):
        raise InputError(f"For a distributed X, y must be a column name or a Dask series, got {type(y).__name__}.")
    if y not in X.columns:
        raise make_unknown_name_error("column", y, X.columns)
    sample = to_pandas(X)
    return sample, sample.pop(y)


def _to_original_backend(frame: pd.DataFrame, original: Any) -> Any:
    if (wrapper := _to_narwhals(original)) is None:
        return frame
    table = pa.Table.from_pandas(frame, preserve_index=False)
    if wrapper.implementation.is_duckdb():
        result = duckdb.from_arrow(table)
    else:
        converted = nw.from_arrow(table, backend=wrapper.implementation)
        result = (converted.lazy() if isinstance(wrapper, nw.LazyFrame) else converted).to_native()
    if frame.attrs:
        _ATTRS_BY_FRAME_ID[id(result)] = frame.attrs
        weakref.finalize(result, _ATTRS_BY_FRAME_ID.pop, id(result), None)
    return result


def map_partitions(function: Callable[[pd.DataFrame], pd.DataFrame], data: Any) -> Any:
    """Apply the row-wise `function` to `data` of any backend. It must be picklable if `data` is distributed."""
    if not is_distributed(data):
        return _to_original_backend(function(to_pandas(data)), data)
    head = data.head(1000, npartitions=1) if _is_dask(data) else _from_arrow(data.limit(1000).toArrow())
    empty_result = function(head).iloc[:0]

    def map_partition(partition: pd.DataFrame) -> pd.DataFrame:
        return function(partition) if len(partition) else empty_result

    if _is_dask(data):
        return data.map_partitions(map_partition, meta=empty_result)
    schema = from_arrow_schema(pa.Schema.from_pandas(empty_result, preserve_index=False), prefer_timestamp_ntz=True)
    arrow_schema = to_arrow_schema(schema)

    def map_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            result = pa.Table.from_pandas(map_partition(_from_arrow(batch)), preserve_index=False)
            yield from result.cast(arrow_schema).to_batches()

    return data.mapInArrow(map_batches, schema)


def convert_fit_input[F: Callable[..., Any]](fit: F) -> F:
    """Decorate a step's `fit(X, y)` to accept a frame of any backend."""

    @wraps(fit)
    def fit_any_backend(step: Any, X: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        return fit(step, *to_pandas_with_target(X, y), *args, **kwargs)

    return cast(F, fit_any_backend)


def convert_transform_input[F: Callable[..., Any]](transform: F) -> F:
    """Decorate a step's `transform(X)` to accept a frame of any backend, and return one of the same backend."""

    @wraps(transform)
    def transform_any_backend(step: Any, X: Any) -> Any:
        if not _is_dask(X) and _to_narwhals(X) is None:
            return transform(step, X)
        steps = getattr(step, "steps_", [step])
        if is_distributed(X) and any(getattr(substep, "reads_adjacent_rows", False) for substep in steps):
            raise InputError("'interpolate' cannot read rows across partitions of X. Use 'fillna' or 'impute' instead.")
        return map_partitions(step.transform, X)

    return cast(F, transform_any_backend)


def convert_fit_transform_input[F: Callable[..., Any]](fit_transform: F) -> F:
    """Decorate a step's `fit_transform(X, y)` to accept a frame of any backend, and return one of the same backend."""

    @wraps(fit_transform)
    def fit_transform_any_backend(step: Any, X: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        sample, target = to_pandas_with_target(X, y)
        result = fit_transform(step, sample, target, *args, **kwargs)
        if not is_distributed(X):
            return _to_original_backend(result, X)
        if y is not None and not result.equals(step.transform(sample)):
            raise InputError(
                "This plan cross-fits, which a distributed X does not support: each row's target would leak into its "
                "features. Call fit on some rows, and transform on others."
            )
        return step.transform(X)

    return cast(F, fit_transform_any_backend)


def _get_sample_fraction(row_count: int) -> float:
    return min(SAMPLE_ROW_COUNT / max(row_count, 1), 1.0)


def _from_arrow(table: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    return table.to_pandas(types_mapper=pd.ArrowDtype)  # Arrow dtypes let unmodified columns round-trip exactly.
