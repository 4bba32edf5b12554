"""Analyzes one pipeline file with the front end for its file type, and writes the result as triples."""

import gc
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from kglids_ingest.errors import KGFarmError
from kglids_ingest.filesystem import ensure_local_copy
from kglids_ingest.operations import BUILTIN_OPERATIONS, Operation
from kglids_ingest.pipelines.kaggle import get_metadata_paths, read_metadata
from kglids_ingest.pipelines.lineage import CodeCell, PipelineLineage
from kglids_ingest.pipelines.python.frontend import PythonFrontend
from kglids_ingest.pipelines.rdf_writer import PipelineWriter
from kglids_ingest.pipelines.table_index import IndexedTable, TableIndex
from kglids_ingest.pipelines.table_resolver import TableResolver
from kglids_ingest.rdf import Iri, TripleBuffer

ANALYZER_VERSION = "3"


class PipelineFrontend(Protocol):
    """The analyzer for one language. Both methods raise `KGFarmError` if the whole file is unusable."""

    def read_cells(self, root: Path, path: str) -> list[CodeCell]: ...

    def extract_lineage(
        self, cells: list[CodeCell], resolver: TableResolver, operations: Mapping[str, Operation]
    ) -> PipelineLineage: ...


FRONTENDS: dict[str, PipelineFrontend] = {".ipynb": PythonFrontend(), ".py": PythonFrontend()}
"""By lowercase file suffix."""


@dataclass(frozen=True)
class PipelineAnalysis:
    triples: TripleBuffer
    dependencies: frozenset[str]
    """The inputs of `triples`: `/path` for a table file's profile, and a key from `get_table_key` for the headers
    of all tables, or the code of all modules, with that file name."""
    tables: tuple[IndexedTable, ...]
    """In the order in which they are read."""
    modules: tuple[str, ...]
    """The paths of the imported files that were analyzed."""
    calls: frozenset[tuple[str, str]]
    """The dotted name and kind of every callee, for `build_library_triples`."""
    notes: tuple[str, ...]
    """What was skipped, for the ingest report."""


def is_pipeline_file(name: str) -> bool:
    return name.lower().endswith(tuple(FRONTENDS))


def analyze_pipeline(
    root: Path, path: str, iri: Iri, tables: TableIndex, operations: Mapping[str, Operation]
) -> PipelineAnalysis:
    """Analyze the notebook or script at `path` under `root`, a directory or a URL, without executing it.

    Raise `KGFarmError` if the whole file is unusable.
    """
    if not is_pipeline_file(path):
        raise KGFarmError(f"path must end in {' or '.join(FRONTENDS)}, got {path!r}.")
    frontend = FRONTENDS[path[path.rindex(".") :].lower()]
    operations = {**BUILTIN_OPERATIONS, **operations}
    notes: list[str] = []
    # Python would report the pipeline's invalid escape sequences as warnings of this process.
    with warnings.catch_warnings(action="ignore"), _disable_garbage_collection():
        with ensure_local_copy(root, path, get_metadata_paths(path)) as local_root:
            cells = frontend.read_cells(local_root, path)
            metadata = read_metadata(local_root, path, notes)
        resolver = TableResolver(root, path, "\n".join(cell.code for cell in cells), tables)
        lineage = frontend.extract_lineage(cells, resolver, operations)
        writer = PipelineWriter(iri, lineage, operations)
        writer.write(metadata)
        return PipelineAnalysis(
            writer.triples,
            frozenset(resolver.dependencies),
            tuple(lineage.tables.values()),
            tuple(lineage.modules),
            frozenset(writer.calls),
            (*notes, *lineage.notes),
        )


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Pause the collector: syntax trees are many small objects that all stay alive, so scanning them is wasted."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
