"""Reads Parquet files, whose columns are already typed."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
lazy import pandas as pd

from kglids_ingest.tables.readers.base import Chunk, RawTable, ReadPlan, merge_batches
from kglids_ingest.tables.readers.formats import validate_column_count
from kglids_ingest.tables.readers.header_detection import make_column_names
from kglids_ingest.tables.settings import TableSettings
from kglids_ingest.tables.types.arrow import PERIOD_EXTENSION, normalize_array

_BATCH_CELLS = 1 << 20
_CHUNK_CELLS = 1 << 24


def find_tables(path: Path, settings: TableSettings) -> list[RawTable]:
    with pq.ParquetFile(path) as file:
        schema, row_count = file.schema_arrow, file.metadata.num_rows
    validate_column_count(len(schema))
    # An unnamed pandas index is only the row order of the frame that was saved.
    hidden_indices = [index for index, name in enumerate(schema.names) if name.startswith("__index_level_")]
    names = [name for index, name in enumerate(schema.names) if index not in hidden_indices]
    plan: ReadPlan = {"hidden": hidden_indices, "range": None}
    # A named RangeIndex is often the table's key, but pandas stores only its start, stop and step.
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        is_named_range = isinstance(index, dict) and index["name"] is not None and str(index["name"]) not in names
        if is_named_range and len(range(index["start"], index["stop"], index["step"])) == row_count:
            names.append(str(index["name"]))
            plan["range"] = [index["start"], index["step"]]
    return [RawTable(make_column_names(names), lambda: _read_chunks(path, plan), plan)]


def read_columns(path: Path, plan: ReadPlan, column_indices: Sequence[int]) -> Iterator[Chunk]:
    """Yield the columns at `column_indices` without reading the other columns."""
    with open_parquet_file(path, pre_buffer=False) as file:
        visible_indices, all_names = _get_visible_indices(file, plan), file.schema_arrow.names
        range_index = len(visible_indices) if plan["range"] else None
        file_indices = [visible_indices[index] for index in column_indices if index != range_index]
        names = [all_names[index] for index in file_indices]
        # Arrow selects by name, and interprets a dot as the path to a nested field.
        can_select = len(set(all_names)) == len(all_names) and not any("." in name for name in names)
        selected_names, offset = names if can_select else None, 0
        batch_size = _CHUNK_CELLS // max(len(selected_names or all_names), 1) + 1
        is_small = file.metadata.num_rows <= batch_size  # `read` decodes row groups in parallel.
        for batch in [file.read(selected_names)] if is_small else file.iter_batches(batch_size, columns=selected_names):
            columns = batch.select(names if can_select else file_indices).columns
            if range_index in column_indices:
                columns.insert(column_indices.index(range_index), _make_range_column(plan, offset, batch.num_rows))
            offset += batch.num_rows
            yield columns


def _read_chunks(path: Path, plan: ReadPlan) -> Iterator[Chunk]:
    with open_parquet_file(path, pre_buffer=False, buffer_size=1 << 16) as file:
        indices, offset = _get_visible_indices(file, plan), 0
        batches = (
            pa.record_batch([normalize_array(batch.column(index)) for index in indices], names=list(map(str, indices)))
            for batch in file.iter_batches(_BATCH_CELLS // max(len(indices), 1) + 1000, use_threads=False)
        )
        for chunk, _ in merge_batches(batches, len(indices)):
            row_count = len(chunk[0])
            yield [*chunk, _make_range_column(plan, offset, row_count)] if plan["range"] else chunk
            offset += row_count


def open_parquet_file(path: Path, **options: Any) -> pq.ParquetFile:
    file = pq.ParquetFile(path, **options)
    if not any(PERIOD_EXTENSION.encode() in (field.metadata or {}).values() for field in file.schema_arrow):
        return file
    file.close()
    pa.array(pd.PeriodIndex([], freq="D"))  # Registers the extension type, without which periods are read as integers.
    return pq.ParquetFile(path, **options)


def _make_range_column(plan: ReadPlan, offset: int, row_count: int) -> pa.Array:
    start, step = plan["range"]
    return pa.array(start + step * np.arange(offset, offset + row_count))


def _get_visible_indices(file: pq.ParquetFile, plan: ReadPlan) -> list[int]:
    return [index for index in range(len(file.schema_arrow)) if index not in plan["hidden"]]
