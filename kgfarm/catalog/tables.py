"""Records of the graph's sources, tables and pipelines, and access to their files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

lazy import pandas as pd

from kgfarm.catalog.name_resolver import NameResolver
from kgfarm.graph import Graph, cache_per_catalog, cache_per_revision
from kglids_ingest.errors import KGFarmError, TableChangedError, make_unknown_name_error
from kglids_ingest.filesystem import parse_path
from kglids_ingest.rdf import Iri
from kglids_ingest.tasks import Source, get_parent_directory
lazy from kgfarm.workspace import Workspace
lazy from kglids_ingest.sources.base import DataSource
lazy from kglids_ingest.sources.registry import open_source, split_table_path
lazy from kglids_ingest.tables import profile_frame
lazy from kglids_ingest.tables.loading import TypedChunk, concatenate_chunks
lazy from kglids_ingest.tables.sketch import Sketch, deserialize_sketches, serialize_sketches


@dataclass(frozen=True)
class TableRecord:
    iri: Iri
    name: str
    source: Source
    file: str
    sheet: str | None
    row_count: int
    column_count: int
    layout: str
    content_hash: str
    fingerprint: str
    """Changes whenever the table's profile may have changed."""

    @property
    def path(self) -> Path:
        return self.source.root / self.file

    @cached_property
    def dataset(self) -> Iri:
        return self.source.make_iri("dataset", get_parent_directory(self.file))

    @property
    def dataset_name(self) -> str:
        return get_parent_directory(self.file) or self.source.name

    def load(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Read the table as it was profiled. Raise `KGFarmError` if it has changed or is unreadable."""
        return concatenate_chunks(self.read_chunks(columns))

    def read_chunks(self, columns: Sequence[str] | None = None) -> Iterator[TypedChunk]:
        """Yield what `load` returns, in chunks of bounded size."""
        with self._open_verified() as (data_source, table):
            yield from data_source.read_table(table, self.layout, columns)

    def check_unchanged(self) -> None:
        """Raise `KGFarmError` if the table has changed since it was profiled, or is unreadable."""
        with self._open_verified():
            pass

    @contextmanager
    def _open_verified(self) -> Iterator[tuple[DataSource, str]]:
        try:
            location, table = split_table_path(self.source.root, self.file)
            with open_source(self.source.root, location) as data_source:
                if is_unchanged := data_source.get_fingerprint(table) == self.content_hash:
                    yield data_source, table
        except OSError as error:
            raise KGFarmError(
                f"The file of table {self.name!r} cannot be read at {self.path} ({error.strerror or error}). "
                "Ingest its directory again, or run `kgfarm move` if the directory has moved."
            ) from error
        if not is_unchanged:
            raise TableChangedError(
                f"Table {self.name!r} has changed since it was profiled. Ingest {self.source.root} again."
            )

    def load_sketches(self, workspace: Workspace) -> dict[str, Sketch]:
        """Return each column's sketch. If none is stored, as after an import, compute them from the file."""
        try:
            return deserialize_sketches((workspace.sketch_directory / self.fingerprint).read_bytes())
        except FileNotFoundError:
            payload = serialize_sketches(profile_frame(self.load(), embed=False))
            workspace.write_sketches(self.fingerprint, payload)
            return deserialize_sketches(payload)


@dataclass(frozen=True)
class PipelineRecord:
    iri: Iri
    name: str
    source: Source


@cache_per_catalog
def get_sources(graph: Graph) -> list[Source]:
    return [Source(row.id, row.name, parse_path(row.path)) for row in graph.select_rows("sources")]


def find_source(graph: Graph, name: str) -> Source:
    sources = {source.name: source for source in get_sources(graph)}
    if name not in sources:
        raise make_unknown_name_error("source", name, sources)
    return sources[name]


@cache_per_catalog
def get_tables(graph: Graph) -> NameResolver[TableRecord]:
    sources = {source.make_iri(): source for source in get_sources(graph)}
    # The variables of the query are in the order of the record's fields.
    records = (TableRecord(*row._replace(source=sources[row.source])) for row in graph.select_rows("tables"))
    return NameResolver("table", records)


@cache_per_revision
def get_pipelines(graph: Graph) -> NameResolver[PipelineRecord]:
    sources = {source.make_iri(): source for source in get_sources(graph)}
    rows = graph.select_rows("pipeline_names")
    return NameResolver("pipeline", (PipelineRecord(row.pipeline, row.name, sources[row.source]) for row in rows))
