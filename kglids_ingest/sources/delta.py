"""The current version of a Delta table."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

lazy import pyarrow as pa
lazy from deltalake import DeltaTable
lazy from deltalake.exceptions import DeltaError, DeltaProtocolError

from kglids_ingest.hashing import make_fingerprint
from kglids_ingest.sources.base import ArrowSource, DeclaredSchema


class DeltaDirectory(ArrowSource):
    def __init__(self, directory: Path) -> None:
        self.delta_table = DeltaTable(directory)

    @staticmethod
    def get_read_errors() -> tuple[type[Exception], ...]:
        return (DeltaError,)

    def get_fingerprint(self, table: str) -> str:
        return make_fingerprint(self.delta_table.metadata().id, self.delta_table.version(), self._list_data_files())

    def get_declared_schema(self, table: str) -> DeclaredSchema:
        comments = {field.name: field.metadata.get("comment") for field in self.delta_table.schema().fields}
        return DeclaredSchema(description=self.delta_table.metadata().description, column_descriptions=comments)

    def get_column_names(self, table: str) -> list[str]:
        return [field.name for field in self.delta_table.schema().fields]

    def read_batches(self, table: str, column_indices: Sequence[int]) -> Iterator[pa.RecordBatch]:
        all_names = self.get_column_names(table)
        names = [all_names[index] for index in column_indices]
        try:
            dataset = self.delta_table.to_pyarrow_dataset()
        except DeltaProtocolError:
            # Only `scan` applies deletion vectors and column mapping. With one partition, its row order is stable.
            stream = self.delta_table.scan(session_config={"datafusion.execution.target_partitions": 1})
            yield from (batch.select(names) for batch in pa.RecordBatchReader.from_stream(stream))
            return
        # Oldest file first, so that the row written last is the last row, as in a file.
        ranks = {unquote(path): rank for rank, path in enumerate(self._list_data_files())}
        for fragment in sorted(dataset.get_fragments(), key=lambda fragment: ranks[fragment.path]):
            yield from fragment.to_batches(dataset.schema, names)

    def _list_data_files(self) -> list[str]:
        files = pa.table(self.delta_table.get_add_actions()).select(["modification_time", "path"])
        return files.sort_by([("modification_time", "ascending"), ("path", "ascending")])["path"].to_pylist()
