"""What all SQL databases share: table names, quoting, and fingerprints."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

import xxhash
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from kglids_ingest.hashing import make_fingerprint
from kglids_ingest.sources.base import ArrowSource

BATCH_ROWS = 1 << 14


class Database(ArrowSource):
    """A table is named `schema/table`. In a database file, the default schema is omitted."""

    plan = frozendict(database=True)
    connection: Any

    def close(self) -> None:
        self.connection.close()

    def get_fingerprint(self, table: str) -> str:
        return make_fingerprint(self.get_column_names(table), self.get_declared_schema(table), self._hash_rows(table))

    def read_batches(self, table: str, column_indices: Sequence[int]) -> Iterator[pa.RecordBatch]:
        names = self.get_column_names(table)
        if not self._is_view(table):
            return self._select_columns(table, [names[index] for index in column_indices])
        # A view's row order can depend on the selected columns.
        return (batch.select(list(column_indices)) for batch in self._select_columns(table, names))

    def _hash_rows(self, table: str) -> object:
        digest = xxhash.xxh3_128()
        for batch in self._select_columns(table, self.get_column_names(table)):
            for buffer in (*_get_value_buffers(column) for column in batch.columns):
                digest.update(buffer)
        return digest.hexdigest()

    @abstractmethod
    def _is_view(self, table: str) -> bool: ...

    @abstractmethod
    def _select_columns(self, table: str, names: Sequence[str]) -> Iterator[pa.RecordBatch]: ...


def _get_value_buffers(column: pa.Array) -> list[Any]:
    """Return bytes that depend only on the values of `column`. Its own buffers also contain uninitialized padding."""
    buffers, values = [str(column.type).encode(), column.is_null().to_numpy(False)], column.drop_null()
    if pa.types.is_primitive(column.type):
        return [*buffers, values.to_numpy(False)]
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(values)], values.cast(pa.binary())), b"")
    return [*buffers, pc.binary_length(values).to_numpy(), joined[0].as_py()]


def join_table_name(*identifiers: str) -> str:
    """Join a schema and a table with a slash, and escape the slashes inside them."""
    return "/".join(re.sub("/|%(?=2F|25)", lambda match: quote(match[0], ""), name) for name in identifiers)


def split_table_name(table: str) -> list[str]:
    return [re.sub("%(2F|25)", lambda match: chr(int(match[1], 16)), name) for name in table.split("/")]


def quote_identifier(*identifiers: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in identifiers)
