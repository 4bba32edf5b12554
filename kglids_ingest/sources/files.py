"""A table file of any format that `kglids_ingest.tables` reads."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kglids_ingest.hashing import hash_file
from kglids_ingest.sources.base import DataSource
lazy from kglids_ingest.tables import TableProfile, profile_file
lazy from kglids_ingest.tables.loading import TypedChunk, read_file_chunks


@dataclass
class TableFile(DataSource):
    path: Path

    def get_fingerprint(self, table: str) -> str:
        return hash_file(self.path)

    def profile_table(self, table: str, settings: Mapping[str, Any]) -> list[TableProfile]:
        return profile_file(self.path, settings)

    def read_table(self, table: str, layout: str, columns: Sequence[str] | None) -> Iterator[TypedChunk]:
        return read_file_chunks(self.path, layout, columns)
