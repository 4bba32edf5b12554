"""Converts any column to one of five Arrow types (int64, float64, bool, timestamp or text), and back to pandas."""

import json
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date, time
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd
lazy from pandas.api.types import infer_dtype

from kglids_ingest.embeddings.arrays import TEXT

type ArrowColumn = pa.Array | pa.ChunkedArray
NULL_TEXT = pa.scalar(None, TEXT)
PERIOD_EXTENSION = "pandas.period"
EXACT_FLOAT = 2**53  # A float64 represents every integer below this exactly.
_HOMOGENEOUS_DTYPES = ("string", "integer", "floating", "mixed-integer-float", "boolean")
_MAX_THREADS = 6
_MIN_THREADED_ROWS = 50_000


def format_cell(cell: object) -> str | None:
    """Return the text that a file would have for the Python value `cell`, or None for a null."""
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, float | np.floating):
        if cell != cell:
            return None
        return str(int(cell)) if float(cell).is_integer() and abs(float(cell)) < EXACT_FLOAT else str(cell)
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return str(cell)


def to_text_array(cells: Any) -> pa.Array:
    texts = [format_cell(cell) for cell in cells]
    try:
        return pa.array(texts, TEXT)
    except UnicodeEncodeError:  # A lone surrogate, as in a message truncated inside an emoji.
        return pa.array([text and re.sub("[\ud800-\udfff]", "\ufffd", text) for text in texts], TEXT)


def to_arrow(values: Any) -> pa.Array:
    """Return a series (of any dtype backend), an array or a list in one of the five types."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return normalize_array(values)
    with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        array = pa.array(values, from_pandas=True)
        # Arrow converts some mixtures of Python objects to the type of the first, and loses the others.
        if getattr(values, "dtype", object) != object or infer_dtype(values) in _HOMOGENEOUS_DTYPES:  # noqa: E721
            return normalize_array(array)
    cells = pd.Series(values, dtype=object)
    return to_text_array(cells.where(cells.notna(), None))


def normalize_array(array: ArrowColumn) -> pa.Array:
    """Return `array` as one contiguous array of one of the five types, with NaN as null."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    arrow_type = array.type
    if arrow_type in (TEXT, pa.int64(), pa.bool_()) or pa.types.is_timestamp(arrow_type):
        return array
    if pa.types.is_floating(arrow_type):
        array = array if arrow_type == pa.float64() else array.cast(pa.float64())
        is_nan = pc.is_nan(array)
        return pc.if_else(is_nan, None, array) if is_nan.true_count else array
    if pa.types.is_dictionary(arrow_type):
        return normalize_array(array.dictionary).take(array.indices)
    if pa.types.is_integer(arrow_type) and (arrow_type != pa.uint64() or (pc.max(array).as_py() or 0) < 2**63):
        return array.cast(pa.int64())
    if pa.types.is_date(arrow_type):
        return array.cast(pa.timestamp("us"))
    if getattr(arrow_type, "extension_name", None) == PERIOD_EXTENSION:
        return normalize_array(pa.array(array.to_pandas().dt.to_timestamp()))
    if pa.types.is_duration(arrow_type):
        return normalize_array(pa.array(array.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")))
    if arrow_type in (pa.string(), pa.string_view(), pa.null(), pa.uint64()) or pa.types.is_decimal(arrow_type):
        return array.cast(TEXT)
    return to_text_array(array.to_pylist())


def get_bytes_at(texts: pa.Array, *indices: int) -> list[np.ndarray]:
    """Return each text's byte at each of `indices` (-1 for the last), or 0 past its end. Cheaper than any regex."""
    _, offset_buffer, data_buffer = texts.buffers()
    if data_buffer is None or not data_buffer.size or not len(texts):
        return [np.zeros(len(texts), np.uint8) for _ in indices]
    offsets = np.frombuffer(offset_buffer, np.int64, len(texts) + 1, texts.offset * 8)
    data, lengths = np.frombuffer(data_buffer, np.uint8), offsets[1:] - offsets[:-1]
    return [
        data[index:].take(offsets[:-1], mode="clip") * (lengths > index)
        if 0 <= index < len(data)
        else data.take(offsets[1:] - 1, mode="clip") * (lengths > 0) * (index < 0)
        for index in indices
    ]


def map_columns[T](function: Callable[[Any, Any], T], items: Sequence[Any], columns: Sequence[ArrowColumn]) -> list[T]:
    """Call `function(item, column)` for each pair. Long columns use threads, as Arrow and NumPy release the GIL."""
    thread_count = min(pa.cpu_count(), _MAX_THREADS, len(columns))
    if thread_count < 2 or len(columns[0]) < _MIN_THREADED_ROWS:
        return list(map(function, items, columns, strict=False))
    with ThreadPoolExecutor(thread_count) as executor:
        return list(executor.map(function, items, columns))


def match_full(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, f"^(?:{pattern})$")


def to_pandas(typed: ArrowColumn) -> Any:
    """Return `typed` as a frame column with a default dtype, or with `Int64` or `boolean` if it has nulls."""
    if typed.type == TEXT:
        return pd.StringDtype("pyarrow", np.nan).__from_arrow__(typed)
    if typed.null_count and typed.type in (pa.int64(), pa.bool_()):
        return (pd.Int64Dtype() if typed.type == pa.int64() else pd.BooleanDtype()).__from_arrow__(typed)
    values = typed.to_numpy(zero_copy_only=False)
    values = values if values.flags.writeable else values.copy()
    if time_zone := getattr(typed.type, "tz", None):
        return pd.array(values, copy=False).tz_localize("UTC").tz_convert(time_zone)
    return values
