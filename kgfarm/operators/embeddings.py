"""Computes the embeddings of frames, and reads and compares those of ingested tables."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kgfarm.catalog.name_resolver import NameResolver
from kgfarm.catalog.tables import TableRecord, get_tables
from kgfarm.graph import Graph, cache_per_revision
from kgfarm.operators.preprocessing import get_target_column
from kgfarm.operators.table_selection import compute_cosine_similarities, project_to_principal_axes
from kgfarm.utils.dataframe_validation import validate_and_sample_frame
from kgfarm.utils.executors import Executor, TaskFailure
from kglids_ingest.embeddings import DIMENSIONS
from kglids_ingest.embeddings.serialization import decode_vectors
from kglids_ingest.embeddings.table.sampling import sample_adjacent_rows
from kglids_ingest.embeddings.table.version import NUMTAB_VERSION
from kglids_ingest.errors import KGFarmError
from kglids_ingest.rdf import Iri
from kglids_ingest.tables.profiling import dataframe
from kglids_ingest.tasks import Source, get_parent_directory

_COLUMNS_PER_TASK = 256


@dataclass(frozen=True)
class _DatasetName:
    iri: Iri
    name: str
    source: Source


@dataclass(frozen=True, eq=False)
class _ColumnBatch:
    offset: int
    frame: pd.DataFrame


@dataclass(frozen=True)
class EmbeddedTables:
    """Ingested tables, each with its display label and its row of `vectors`."""

    tables: list[TableRecord]
    labels: list[str]
    vectors: np.ndarray

    def find_most_similar(self, vector: np.ndarray, k: int, exclude: TableRecord | None = None) -> pd.DataFrame:
        matches = self._to_frame().assign(score=compute_cosine_similarities(self.vectors, vector))
        matches = matches[np.array([table != exclude for table in self.tables], bool)]
        return matches.sort_values("score", ascending=False, kind="stable", ignore_index=True).head(k)

    def project_to_2d(self) -> pd.DataFrame:
        x, y = project_to_principal_axes(self.vectors, 2).T if self.tables else np.empty((2, 0))
        return self._to_frame().assign(x=x, y=y)

    def _to_frame(self) -> pd.DataFrame:
        dataset_names = [table.dataset_name for table in self.tables]
        return pd.DataFrame({"table": self.labels, "dataset": dataset_names}, dtype="str")


def embed_frame(df: Any, target: object = None) -> np.ndarray:
    """Return the embedding that a file with the rows of `df` would have. Raise if `df` has no column `target`."""
    sample, row_count = validate_and_sample_frame(df, sample_adjacent_rows)
    if target is not None:
        get_target_column(sample, str(target))
    return dataframe.embed_rows(sample, row_count)


def embed_columns(frame: pd.DataFrame, executor: Executor | None) -> np.ndarray:
    """Return an embedding for each column. A wide `frame` is split into tasks for `executor`, if there is one."""
    if executor is None or frame.shape[1] <= _COLUMNS_PER_TASK:
        return dataframe.embed_columns(frame)
    offsets = range(0, frame.shape[1], _COLUMNS_PER_TASK)
    batches = [_ColumnBatch(offset, frame.iloc[:, offset : offset + _COLUMNS_PER_TASK]) for offset in offsets]
    vectors = np.empty((frame.shape[1], DIMENSIONS), np.float32)
    for batch, result in executor.map(_embed_column_batch, None, batches):
        if isinstance(result, TaskFailure):
            raise KGFarmError(f"The columns starting at {batch.frame.columns[0]!r} were not embedded. {result.reason}")
        vectors[batch.offset : batch.offset + _COLUMNS_PER_TASK] = result
    return vectors


def _embed_column_batch(_: None, batch: _ColumnBatch) -> np.ndarray:
    return dataframe.embed_columns(batch.frame)


def load_embedded_tables(graph: Graph, dataset: str | os.PathLike[str] | None) -> EmbeddedTables:
    """Return the tables of `dataset`, or if it is None, all that have an embedding from the active encoder."""
    all_tables = get_tables(graph)
    if dataset is None:  # A dataset that was imported with another encoder must not make this fail.
        tables = [table for table in all_tables if table.iri in _get_encoded_vectors(graph)]
    else:
        dataset_iri = _find_dataset(graph, dataset)
        tables = [table for table in all_tables if table.dataset == dataset_iri]
    labels = [all_tables.get_label(table.iri) for table in tables]
    return EmbeddedTables(tables, labels, read_table_vectors(graph, tables))


def read_table_vectors(graph: Graph, tables: list[TableRecord]) -> np.ndarray:
    encoded_vectors = _get_encoded_vectors(graph)
    for table in tables:
        if table.iri not in encoded_vectors:
            raise KGFarmError(
                f"Table {table.name!r} has no embedding from the active encoder ({NUMTAB_VERSION}). "
                f"Ingest {table.source.root} again."
            )
    return decode_vectors(encoded_vectors[table.iri] for table in tables).astype(np.float64)


@cache_per_revision
def _get_encoded_vectors(graph: Graph) -> dict[Iri, str]:
    return {row.table: row.embedding for row in graph.select_rows("table_vectors") if row.version == NUMTAB_VERSION}


def _find_dataset(graph: Graph, name: str | os.PathLike[str]) -> Iri:
    """Resolve `name`, which is a dataset's name, a suffix of that, its IRI, or the path of its directory."""
    text = str(name).rstrip("/")
    try:
        return _get_dataset_names(graph).find(text).iri
    except KGFarmError:
        directory = Path(text).expanduser().resolve()
        for table in get_tables(graph):
            if table.source.root / get_parent_directory(table.file) == directory:
                return table.dataset
        raise


@cache_per_revision
def _get_dataset_names(graph: Graph) -> NameResolver[_DatasetName]:
    names = (_DatasetName(table.dataset, table.dataset_name, table.source) for table in get_tables(graph))
    return NameResolver("dataset", names)
