"""The operations that notebooks applied to columns, searchable by column content and by embedding."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from kgfarm.graph import Graph, cache_per_revision
from kgfarm.training.artifacts import Artifact
from kgfarm.training.datasets.column_features import load_table_features
from kgfarm.training.registry import PRETRAINED_DIRECTORY
from kglids_ingest.embeddings import COLR_VERSION, DIMENSIONS
from kglids_ingest.embeddings.serialization import decode_vectors
from kglids_ingest.rdf import Iri
from kglids_ingest.tables import ColumnProfile

PRETRAINED_USAGE_FILE = "precedents.safetensors"
MIN_NEIGHBOR_SIMILARITY = 0.9
MAX_NEIGHBORS = 5

type SignatureIndex = dict[tuple[Any, ...], list[tuple[str, int]]]
"""For each signature, the table IRI and the index in `UsageHistory.usages` of every column that has it."""


@dataclass(frozen=True)
class OperationUsage:
    """A column of a table that a notebook prepared."""

    table_name: str
    column_name: str
    operations: Collection[str]
    get_locations: Callable[[], dict[str, list[str]]]
    """Returns the notebook cells that applied each operation."""


@dataclass(frozen=True)
class UsageHistory:
    usages: list[OperationUsage]
    vectors: np.ndarray
    row_counts: Collection[int] = ()
    get_signature_index: Callable[[int], SignatureIndex] = lambda row_count: {}
    """Indexes the tables that have a given row count."""

    @cached_property
    def _indices_by_operation(self) -> dict[str, np.ndarray]:
        indices = defaultdict(list)
        for index, usage in enumerate(self.usages):
            for operation in usage.operations:
                indices[operation].append(index)
        return {operation: np.array(indices[operation]) for operation in indices}

    def find_identical_columns(
        self, profiles: Sequence[ColumnProfile], vectors: np.ndarray
    ) -> dict[int, list[OperationUsage]]:
        """Return, by index in `profiles`, the identical column of each table that matches over half of `profiles`."""
        signatures = [(profile.row_count, _make_signature(profile)) for profile in profiles]
        all_matches = [self.get_signature_index(row_count).get(signature, []) for row_count, signature in signatures]
        match_counts = Counter(table for matches in all_matches for table in {table for table, _ in matches})
        usages = {}
        for index, (profile, vector, matches) in enumerate(zip(profiles, vectors, all_matches, strict=True)):
            best_by_table: dict[str, int] = {}
            # Columns of one table may have the same signature. The embedding breaks the tie, and then the name.
            for table, usage_index in sorted(matches, key=lambda match: self._score_match(match[1], profile, vector)):
                is_similar = self.vectors[usage_index] @ vector >= MIN_NEIGHBOR_SIMILARITY
                if is_similar and match_counts[table] > len(profiles) / 2:
                    best_by_table[table] = usage_index
            if best_by_table:
                usages[index] = [self.usages[usage_index] for usage_index in best_by_table.values()]
        return usages

    def _score_match(self, index: int, profile: ColumnProfile, vector: np.ndarray) -> tuple[float, bool]:
        return round(float(self.vectors[index] @ vector), 3), self.usages[index].column_name == profile.name

    def find_neighbors(self, similarities: np.ndarray) -> list[OperationUsage]:
        """Return the usages with the highest `similarities`, which contains one value per usage."""
        indices = np.flatnonzero(similarities >= MIN_NEIGHBOR_SIMILARITY)
        order = np.argsort(-similarities[indices], kind="stable")
        return [self.usages[index] for index in indices[order[:MAX_NEIGHBORS]]]

    def find_nearest_usage(self, similarities: np.ndarray, operation: str) -> tuple[OperationUsage, float] | None:
        if (indices := self._indices_by_operation.get(operation)) is None:
            return None
        best_index = indices[similarities[indices].argmax()]
        return self.usages[best_index], float(similarities[best_index])

    def to_artifact(self) -> Artifact:
        """Serialize the distinct usages that have an operation, with one location per operation."""
        indices: dict[tuple[Any, ...], int] = {}
        for index, usage in enumerate(self.usages):
            if usage.operations:
                indices.setdefault((self.vectors[index].tobytes(), *sorted(usage.operations)), index)
        columns = []
        for usage in (self.usages[index] for index in indices.values()):
            first_locations = {operation: locations[:1] for operation, locations in usage.get_locations().items()}
            columns.append((usage.table_name, usage.column_name, first_locations))
        vectors = self.vectors[list(indices.values())]
        quantized = np.rint(vectors * 127 / abs(vectors).max(1, keepdims=True)).astype(np.int8)
        return Artifact({"vectors": quantized}, {"encoder": COLR_VERSION, "columns": columns})


EMPTY_HISTORY = UsageHistory([], np.empty((0, DIMENSIONS), np.float32))


@cache_per_revision
def get_usage_history(graph: Graph) -> UsageHistory:
    """Load the history. It can have tens of thousands of columns, so profiles and locations are loaded on demand."""
    operations, table_names, row_counts = defaultdict(set), {}, {}
    for row in graph.select_rows("precedents"):
        operations[row.column].add(row.operation)
        table_names[row.table], row_counts[row.table] = row.table_name, row.rows
    rows = graph.select_rows("precedent_vectors", table=sorted(table_names))
    rows = sorted(row for row in rows if row.encoder == COLR_VERSION)
    indices = {(row.table, row.name): index for index, row in enumerate(rows)}
    usages = []
    for table, name in indices:
        get_locations = partial(_query_locations, graph, column := table / name)
        usages.append(OperationUsage(table_names[table], name, sorted(operations.get(column, ())), get_locations))

    @cache
    def get_signature_index(row_count: int) -> SignatureIndex:
        signature_index = defaultdict(list)
        iris = [iri for iri in row_counts if row_counts[iri] == row_count]
        for iri, table in load_table_features(graph, iris).items():
            for profile in table.columns:
                signature_index[_make_signature(profile)].append((str(iri), indices[iri, profile.name]))
        return dict(signature_index)

    vectors = decode_vectors(row.embedding for row in rows)
    return UsageHistory(usages, vectors, set(row_counts.values()), get_signature_index)


@cache
def load_pretrained_history() -> UsageHistory:
    artifact = Artifact.load(PRETRAINED_DIRECTORY / PRETRAINED_USAGE_FILE)
    if artifact.settings["encoder"] != COLR_VERSION:
        return EMPTY_HISTORY
    vectors, columns = artifact.arrays["vectors"].astype(np.float32), artifact.settings["columns"]
    usages = [OperationUsage(table, name, locations, locations.copy) for table, name, locations in columns]
    return UsageHistory(usages, vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def _make_signature(profile: ColumnProfile) -> tuple[Any, ...]:
    """Return a key that is equal for a column in a file and in a frame, regardless of its name and row order."""
    statistics = (profile.std, profile.median, profile.true_ratio, profile.mean_length)
    rounded = (None if value is None else f"{value:.5g}" for value in statistics)
    return profile.row_count, profile.null_count, min(profile.distinct_count, 1000), *rounded


def _query_locations(graph: Graph, column: Iri) -> dict[str, list[str]]:
    locations: dict[str, list[str]] = {}
    for row in sorted(graph.select_rows("precedent_places", column=column)):
        cell = f"cell {row.cell}, " if row.pipeline_name.endswith(".ipynb") else ""
        locations.setdefault(row.operation, []).append(f"{row.pipeline_name}, {cell}line {row.line}")
    return locations
