"""Reduces sources to the rows that the keys of an input frame can reach, so that a query reads few of them.

A filter may keep more rows than match: the query still does the joins.
"""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from kgfarm.features.definitions import AsOf, Column, Feature, InputColumn, JoinedFeature, Lookup, RowSet
from kgfarm.features.key_index import KeyIndex, format_keys
from kgfarm.features.sources import TableSource
from kglids_ingest.errors import KGFarmError
from kglids_ingest.tables.types.logical_types import TEXT_TYPES, LogicalType

type KeyMatches = frozenset[tuple[str, str]]
"""Pairs of a column of a source and a column of the input. No row is read unless one pair has equal values."""

_KEY_TYPES = TEXT_TYPES | {LogicalType.INT}


def filter_loaded_sources(
    features: Iterable[JoinedFeature], sources: Mapping[str, TableSource], input_table: pa.Table
) -> dict[str, TableSource]:
    """Return `sources`, of which the loaded ones have only the rows that a path of keys reaches from `input_table`."""
    finder, row_indices = _RowFinder(sources, input_table), defaultdict[str, list[np.ndarray | None]](list)
    for keys, rows in {(feature.keys, feature.rows) for feature in features}:
        for table, indices in zip(rows.tables, finder.find_rows(keys, rows), strict=True):
            row_indices[table].append(indices)
    filtered = dict(sources)
    for table, parts in row_indices.items():
        if (indices := _merge_indices(parts)) is not None and (table_rows := sources[table].rows) is not None:
            filtered[table] = replace(sources[table], rows=table_rows.take(indices))
    return filtered


class _RowFinder:
    """In its results, None stands for all rows, or for all values."""

    def __init__(self, sources: Mapping[str, TableSource], input_table: pa.Table) -> None:
        self._sources, self._input_table = sources, input_table
        self._row_indices: dict[object, list[np.ndarray | None]] = {}

    def find_rows(self, keys: tuple[Feature, ...], rows: RowSet) -> list[np.ndarray | None]:
        """Return the indices of the rows that `keys` can reach, for each of `rows.tables`."""
        if (keys, rows) not in self._row_indices:
            values = self._read_key(keys[0])
            columns = rows.get_mirrored_names(rows.key[0])
            indices = [_merge_indices([self._match_rows(rows.table, name, values) for name in columns])]
            for join in rows.joins:
                values = self._read_column(rows, join.left_index, join.left_on[0], indices[join.left_index])
                indices.append(self._match_rows(join.table, join.right_on[0], values))
            self._row_indices[keys, rows] = indices
        return self._row_indices[keys, rows]

    def _read_key(self, key: Feature) -> pa.Array | None:
        if isinstance(key, InputColumn):
            return format_keys(self._input_table[key.name].unique())
        if isinstance(key, Lookup | AsOf) and isinstance(key.value, Column):
            indices = self.find_rows(key.keys, key.rows)[key.value.table_index]
            return self._read_column(key.rows, key.value.table_index, key.value.name, indices)
        return None

    def _read_column(self, rows: RowSet, table_index: int, name: str, indices: np.ndarray | None) -> pa.Array | None:
        if (table := self._sources[rows.tables[table_index]].rows) is None or indices is None:
            return None
        names = [name] if table_index else rows.get_mirrored_names(name)
        parts = [format_keys(table[name].take(indices).unique()) for name in names]
        return None if any(part is None for part in parts) else pa.concat_arrays(parts)

    def _match_rows(self, table: str, column: str, values: pa.Array | None) -> np.ndarray | None:
        source = self._sources[table]
        if values is None or source.rows is None or source.types[column] not in _KEY_TYPES:
            return None
        return source.get_key_index(column).find_rows(values)


def _merge_indices(parts: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """Keep the order of the table, which breaks ties between rows."""
    arrays = [part for part in parts if part is not None]
    if len(arrays) < len(parts):
        return None
    indices = np.sort(np.concat(arrays))
    return indices[np.diff(indices, prepend=-1) > 0]


def find_key_matches(
    features: Iterable[JoinedFeature], sources: Mapping[str, TableSource], input_table: pa.Table
) -> dict[str, KeyMatches]:
    """Return the streamed sources that `features` reach only through columns of the input."""
    matches, other_tables = defaultdict[str, set[tuple[str, str]]](set), set()
    for (key, *_), rows in {(feature.keys, feature.rows) for feature in features}:
        other_tables.update(rows.tables[1:])
        source, columns = sources[rows.table], rows.get_mirrored_names(rows.key[0])
        is_supported = source.rows is None and all(source.types[name] in _KEY_TYPES for name in columns)
        if is_supported and isinstance(key, InputColumn) and format_keys(input_table[key.name].unique()) is not None:
            matches[rows.table].update((name, key.name) for name in columns)
        else:
            other_tables.add(rows.table)
    return {table: frozenset(pairs) for table, pairs in matches.items() if table not in other_tables}


def load_matching_rows(source: TableSource, matches: KeyMatches, input_table: pa.Table) -> TableSource:
    """Return the streamed `source` with only the rows for the keys of `input_table`, in memory."""
    schema = source.read_schema()
    batches = [batch for _, batch in _split_batches(source.read_batches(schema), matches, [input_table])]
    return replace(source, rows=pa.Table.from_batches(batches, schema))


def partition_source(
    source: TableSource, matches: KeyMatches, input_tables: Sequence[pa.Table]
) -> Generator[TableSource]:
    """Yield the result of `load_matching_rows` for each of `input_tables`. One pass writes them to temporary files."""
    schema = source.read_schema()
    with TemporaryDirectory(prefix="kgfarm-", ignore_cleanup_errors=True) as directory:
        paths = [str(Path(directory, f"{index}.arrows")) for index in range(len(input_tables))]
        try:
            with ExitStack() as stack:
                writers = [stack.enter_context(pa.ipc.new_stream(path, schema)) for path in paths]
                for index, batch in _split_batches(source.read_batches(schema), matches, input_tables):
                    writers[index].write_batch(batch)
        except OSError as error:
            raise KGFarmError(
                f"Table {source.table.name!r} cannot be partitioned in {directory} ({error}). "
                "Set TMPDIR to a directory with more free space."
            ) from error
        for path in paths:  # The files are mapped, because one key may have more rows than fit in memory.
            yield replace(source, rows=pa.ipc.open_stream(pa.memory_map(path)).read_all())


def _split_batches(
    batches: Iterable[pa.RecordBatch], matches: KeyMatches, input_tables: Sequence[pa.Table]
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield the index of each of `input_tables` with its rows in each of `batches`."""
    key_sets = [{name: format_keys(table[name].unique()) for _, name in matches} for table in input_tables]
    for batch in batches:
        indexes = {column: KeyIndex(batch[column]) for column in dict(matches)}
        for index, keys in enumerate(key_sets):
            yield index, batch.take(_merge_indices([indexes[column].find_rows(keys[name]) for column, name in matches]))
