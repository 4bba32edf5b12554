"""Computes features with DuckDB, which spills to disk when a query does not fit in memory."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from functools import lru_cache

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kgfarm.features.compiler.asof import supports_asof_join
from kgfarm.features.compiler.bindings import ROW_INDEX, TableBinding
from kgfarm.features.compiler.query import QueryContext, compile_features
from kgfarm.features.definitions import Feature, InputColumn, JoinedFeature, RowSet, walk_features
from kgfarm.features.key_filters import filter_loaded_sources, find_key_matches, partition_source
from kgfarm.features.sources import TableSource
from kgfarm.features.temporal import Cutoffs, align_times
from kgfarm.utils.dataframe_validation import normalize_column_dtype
from kgfarm.utils.sql import open_cursor
from kglids_ingest.errors import KGFarmError
from kglids_ingest.tables.types.arrow import to_arrow, to_pandas

_CUTOFF = "\0cutoff"
_MAX_PAIRS = 3_000_000
"""A range join is used while it pairs at most this many rows, or each row with at most `_MAX_CUTOFFS_PER_KEY`."""
_MAX_CUTOFFS_PER_KEY = 150
_SPARSE_RATIO = 30
_MAX_UNGROUPED_PAIRS = 2_000_000
"""Up to this product of input rows and source rows, planning a query takes longer than running it."""
_MAX_UNFILTERED_ROWS = 10_000
_MAX_FILTERED_INPUT_ROWS = 100
_PARTITION_ROWS = 1_000_000
_SMALL_QUERY_SETTINGS = frozendict(enable_optimizer=False, threads=1)
_LARGE_QUERY_SETTINGS = frozendict(memory_limit="2GB")
"""DuckDB spills to disk beyond this limit. Its default is 80% of the machine's memory, which the caller may need."""


def compute_features(
    features: Sequence[Feature],
    frame: pd.DataFrame,
    cutoffs: Cutoffs | None,
    sources: Mapping[str, TableSource],
    timezone: str | tzinfo | None = None,
) -> list[pd.Series]:
    """Return the values of `features` for the rows of `frame`. `timezone` is the zone of naive times."""
    all_features = list(dict.fromkeys(walk_features(features)))
    joined_features = [feature for feature in all_features if isinstance(feature, JoinedFeature)]
    input_table = select_inputs(all_features, frame)
    if len(frame) <= _MAX_FILTERED_INPUT_ROWS:  # Only a source that the caller keeps loaded is worth an index.
        sources = filter_loaded_sources(joined_features, sources, input_table)
    sources = {name: source.load_if_small() for name, source in sources.items()}
    schemas = {name: source.read_schema() for name, source in sources.items()}
    cutoff_values, scale = align_times(cutoffs, joined_features, sources, schemas, timezone)
    if cutoff_values is not None:
        input_table = pa.table(
            {name: input_table[name] for name in input_table.column_names} | {_CUTOFF: pa.array(cutoff_values)}
        )
    context = QueryContext(
        _bind_table("input_rows", input_table.schema),
        _CUTOFF if cutoffs else None,
        frozendict({name: _bind_table(f"source_{index}", schemas[name]) for index, name in enumerate(sources)}),
        scale,
    )
    results, row_indices = [], []
    for indices, part_sources in _partition_inputs(joined_features, input_table, sources):
        part = input_table if len(indices) == len(input_table) else input_table.take(indices)
        context = _add_statistics(context, joined_features, part, part_sources)
        sql = _compile_sql(tuple(features), context)
        settings = _SMALL_QUERY_SETTINGS if context.is_small else _LARGE_QUERY_SETTINGS
        results.append(_run_query(sql, context, part, part_sources, schemas, settings))
        row_indices.append(indices[results[-1][ROW_INDEX].to_numpy()])
    order = np.empty(len(frame), np.int64)
    order[np.concat(row_indices)] = np.arange(len(frame))
    columns = zip(features, pa.concat_tables(results).drop_columns(ROW_INDEX).take(order).columns, strict=True)
    index = pd.RangeIndex(len(frame))  # A frame is built faster from series that share their index.
    return [_to_series(column, context.get_type(feature), index) for feature, column in columns]


def select_inputs(features: Iterable[Feature], frame: pd.DataFrame) -> pa.Table:
    """Return the columns of `frame` that are among `features`."""
    return pa.table({each.name: to_arrow(frame[each.name]) for each in features if isinstance(each, InputColumn)})


def _partition_inputs(
    features: Sequence[JoinedFeature], input_table: pa.Table, sources: Mapping[str, TableSource]
) -> Iterator[tuple[np.ndarray, Mapping[str, TableSource]]]:
    """Yield the indices of the input rows of each query, and its sources. A large source is split by key."""
    all_indices, matches = np.arange(len(input_table)), find_key_matches(features, sources, input_table)
    if not (streamed := {name: sources[name] for name in matches}):
        yield all_indices, sources
        return
    largest = max(streamed, key=lambda name: streamed[name].row_count)
    keys = input_table[min(name for _, name in matches[largest])].combine_chunks()
    key_codes = keys.dictionary_encode("encode").indices.to_numpy()
    count = min(math.ceil(streamed[largest].row_count / _PARTITION_ROWS), key_codes.max(initial=0) + 1) or 1
    partitions = [all_indices[key_codes % count == index] for index in range(count)]
    parts = list(map(input_table.take, partitions))
    with ExitStack() as stack:
        readers = {
            name: stack.enter_context(closing(partition_source(source, matches[name], parts)))
            for name, source in streamed.items()
        }
        for indices in partitions:
            yield indices, {**sources} | {name: next(reader) for name, reader in readers.items()}


def _add_statistics(
    context: QueryContext, features: Sequence[JoinedFeature], input_table: pa.Table, sources: Mapping[str, TableSource]
) -> QueryContext:
    """Return `context` with what the choice of strategies depends on."""
    row_counts = {name: source.row_count for name, source in sources.items()}
    if len(input_table) * max(row_counts.values(), default=0) <= _MAX_UNGROUPED_PAIRS:
        sparse_tables = frozenset(name for name, count in row_counts.items() if count > _MAX_UNFILTERED_ROWS)
        return replace(context, is_small=True, dense_joins=(), sparse_tables=sparse_tables)
    key_columns = (input_table[name] for name in input_table.column_names if name != _CUTOFF)
    key_count = max((pc.count_distinct(column).as_py() for column in key_columns), default=0)
    sparse_tables = frozenset(name for name, count in row_counts.items() if count > _SPARSE_RATIO * key_count)
    dense_joins = _find_dense_joins(features, input_table, sources)
    return replace(context, is_small=False, dense_joins=dense_joins, sparse_tables=sparse_tables)


def _run_query(
    sql: str,
    context: QueryContext,
    input_table: pa.Table,
    sources: Mapping[str, TableSource],
    schemas: Mapping[str, pa.Schema],
    settings: Mapping[str, object],
) -> pa.Table:
    streams = {name: _SourceStream(source, schemas[name]) for name, source in sources.items()}
    with open_cursor(**settings) as cursor:
        cursor.register(context.input_table.sql_name, pa.table(_to_sql_batch(_to_batch(input_table), 0)))
        try:
            for name, stream in streams.items():
                sql_name = context.tables[name].sql_name
                if sources[name].rows is None:  # A table is read once, has a known size, and can spill to disk.
                    cursor.register("stream", stream).execute(f"CREATE TEMP TABLE {sql_name} AS FROM stream")
                else:
                    cursor.register(sql_name, pa.table(stream))
            if not context.is_small:
                return cursor.sql(sql).to_arrow_table()
            # `sql` would parse and bind the query twice, which takes longer than to copy a few rows.
            cursor.execute(_parse_statement(f"CREATE TEMP TABLE result AS {sql}"))
            return cursor.table("result").to_arrow_table()
        except duckdb.Error as error:
            if isinstance(error, duckdb.OutOfMemoryException) and "memory_limit" in settings:
                cursor.close()  # Some aggregates, such as a median, cannot spill.
                return _run_query(sql, context, input_table, sources, schemas, {})
            source_error = next((stream.error for stream in streams.values() if stream.error), None)
            raise source_error or KGFarmError(f"Joining {', '.join(map(repr, sources))} failed: {error}") from error


@lru_cache(maxsize=256)
def _compile_sql(features: tuple[Feature, ...], context: QueryContext) -> str:
    return compile_features(features, context).sql("duckdb", copy=False)


@lru_cache(maxsize=64)
def _parse_statement(sql: str) -> duckdb.Statement:
    with open_cursor(**_SMALL_QUERY_SETTINGS) as cursor:
        return cursor.extract_statements(sql)[0]


def _bind_table(sql_name: str, schema: pa.Schema) -> TableBinding:
    """Columns are named by position, because DuckDB does not distinguish `a` from `A`."""
    sql_columns = frozendict({name: f"c{index}" for index, name in enumerate(schema.names)})
    return TableBinding(sql_name, sql_columns, frozendict(zip(schema.names, schema.types, strict=True)))


def _to_batch(table: pa.Table) -> pa.RecordBatch:
    return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)


def _to_sql_batch(batch: pa.RecordBatch, offset: int) -> pa.RecordBatch:
    """Return `batch`, whose first row has the index `offset`, as `_bind_table` describes it."""
    columns = {
        f"c{index}": column.view(pa.timestamp(column.type.unit)) if pa.types.is_timestamp(column.type) else column
        for index, column in enumerate(batch.columns)
    }
    return pa.record_batch(columns | {ROW_INDEX: pa.arange(offset, offset + len(batch))})


@dataclass
class _SourceStream:
    """The rows of a source as an Arrow stream."""

    source: TableSource
    source_schema: pa.Schema
    error: KGFarmError | None = field(default=None, init=False)
    """DuckDB reports an error of the stream only as text."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        schema = _to_sql_batch(_to_batch(self.source_schema.empty_table()), 0).schema
        return pa.RecordBatchReader.from_batches(schema, self._read_batches()).__arrow_c_stream__(requested_schema)

    def _read_batches(self) -> Iterator[pa.RecordBatch]:
        offset = 0
        try:
            for batch in self.source.read_batches(self.source_schema):
                # DuckDB scans each batch in one thread.
                yield from pa.table(_to_sql_batch(batch, offset)).to_batches(1 << 17)
                offset += len(batch)
        except KGFarmError as error:
            self.error = error
            raise


def _find_dense_joins(
    features: Sequence[JoinedFeature], input_table: pa.Table, sources: Mapping[str, TableSource]
) -> frozenset[tuple[tuple[Feature, ...], RowSet]]:
    dense_joins = set()
    for keys, rows in {
        (feature.keys, feature.rows) for feature in features if feature.rows.times and not supports_asof_join(feature)
    }:
        row_count = max(sources[name].row_count for name in rows.tables)
        if row_count * len(input_table) > _MAX_PAIRS:
            cutoff_count = _count_cutoffs_per_key(keys, input_table)
            if cutoff_count > _MAX_CUTOFFS_PER_KEY and cutoff_count * row_count > _MAX_PAIRS:
                dense_joins.add((keys, rows))
    return frozenset(dense_joins)


def _count_cutoffs_per_key(keys: Sequence[Feature], input_table: pa.Table) -> int:
    """Return an upper bound on the number of distinct cutoffs that one value of `keys` has."""
    names = list({key.name for key in keys if isinstance(key, InputColumn)})
    row_counts = input_table.drop_null().group_by(names).aggregate([([], "count_all")])["count_all"]
    max_row_count = pc.max(row_counts).as_py() or 0
    if max_row_count <= _MAX_CUTOFFS_PER_KEY:
        return max_row_count
    return min(max_row_count, pc.count_distinct(input_table[_CUTOFF]).as_py())


def _to_series(column: pa.ChunkedArray, arrow_type: pa.DataType, index: pd.Index) -> pd.Series:
    return normalize_column_dtype(pd.Series(to_pandas(column.cast(arrow_type)), index, copy=False))
