"""A directory of Parquet parts, with or without Hive partitions, as one table."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from kglids_ingest.errors import InputError
from kglids_ingest.filesystem import list_local_files
from kglids_ingest.hashing import hash_file, make_fingerprint
from kglids_ingest.identifiers import make_natural_sort_key
from kglids_ingest.sources.base import ArrowSource
from kglids_ingest.sources.locations import find_parquet_datasets
lazy from kglids_ingest.tables.readers.parquet import open_parquet_file
lazy from kglids_ingest.tables.types.arrow import TEXT

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_UNNAMED_INDEX_PREFIXES = ("__index_level_", "__null_dask_index__")
_BATCH_ROWS = 1 << 16


class ParquetDataset(ArrowSource):
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        datasets = find_parquet_datasets(list_local_files(directory, {}), directory.name)
        self.parts = sorted(datasets.get("", []), key=make_natural_sort_key)

    def get_fingerprint(self, table: str) -> str:
        return make_fingerprint([(part, hash_file(self.directory / part)) for part in self.parts])

    def get_column_names(self, table: str) -> list[str]:
        return self._schema.names

    def read_batches(self, table: str, column_indices: Sequence[int]) -> Iterator[pa.RecordBatch]:
        schema = pa.schema([self._schema.field(index) for index in column_indices])
        names = schema.names
        for part in self.parts:
            partition = _parse_partition(part)
            with pa.OSFile(f"{self.directory}/{part}") as file:
                parquet_file = pq.ParquetFile(file, pre_buffer=False)
                for batch in parquet_file.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
                    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
                    for name in names - columns.keys():
                        value = pa.scalar(partition[name], TEXT) if name in partition else pa.NA
                        columns[name] = pa.repeat(value, len(batch))
                    yield pa.record_batch([columns[name] for name in names], schema=schema)

    @cached_property
    def _schema(self) -> pa.Schema:
        """The union of the parts' columns, then the partition columns. Those are text, so that `007` stays a code."""
        types: dict[str, set[pa.DataType]] = {}
        for part, schema in self._iter_schema_changes():
            fields = [field for field in schema if not field.name.startswith(_UNNAMED_INDEX_PREFIXES)]
            if types and fields and not any(field.name in types for field in fields):
                raise InputError(f"its part {part!r} has no column of the other parts. Move it to its own directory.")
            for field in fields:
                types.setdefault(field.name, set()).add(field.type)
        partition_types = {name: TEXT for part in self.parts for name in _parse_partition(part) if name not in types}
        return pa.schema({name: _unify_types(column_types) for name, column_types in types.items()} | partition_types)

    def _iter_schema_changes(self) -> Iterator[tuple[str, pa.Schema]]:
        """Yield the first part with its schema, and each part whose schema differs from the one before."""
        previous_schema = None
        for part in self.parts:
            try:
                with pa.OSFile(f"{self.directory}/{part}") as file:
                    schema = pq.ParquetFile(file).schema_arrow
            except pa.ArrowException as error:
                raise InputError(f"its part {part!r} is damaged ({error}). Restore or delete that file.") from error
            if schema != previous_schema:
                with open_parquet_file(self.directory / part) as parquet_file:  # Also registers extension types.
                    yield part, (previous_schema := parquet_file.schema_arrow)


def _parse_partition(part: str) -> dict[str, str | None]:
    pairs = (directory.split("=", 1) for directory in part.split("/")[:-1])
    return {unquote(name): None if value == _NULL_PARTITION else unquote(value) for name, value in pairs}


def _unify_types(types: set[pa.DataType]) -> pa.DataType:
    """Return a type that all `types` convert to. Failing that it is text, from which the type is then inferred."""
    try:
        return pa.unify_schemas([pa.schema({"": type_}) for type_ in types], promote_options="permissive").types[0]
    except pa.ArrowException:
        return TEXT
