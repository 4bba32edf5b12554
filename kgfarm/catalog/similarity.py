"""Links each column to the most similar columns of other tables, by content and by name."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np
from xxhash import xxh3_128_intdigest

from kgfarm.catalog.changes import Changes, get_derived_graph
from kgfarm.catalog.column_store import ColumnStore, get_column_store
from kgfarm.catalog.knn import QUANTIZATION_SCALE, find_nearest_neighbors
from kgfarm.catalog.name_embeddings import embed_names
from kgfarm.graph import GraphWriter
from kgfarm.workspace import Workspace
from kglids_ingest.hashing import make_fingerprint
from kglids_ingest.rdf import Iri, TripleBuffer

_MAX_LINKS = 3
_MAX_PREFILTER_COLUMNS = 500


class _SimilarityIndex:
    def __init__(self, store: ColumnStore, vectors: np.ndarray, min_cosine: float) -> None:
        self.store, self.min_cosine = store, min_cosine
        self.vectors = np.rint(np.multiply(vectors, QUANTIZATION_SCALE, out=vectors), out=vectors)

    @cached_property
    def _is_target(self) -> np.ndarray:
        """A mask that excludes the later duplicates of a vector, which lose every tie. Most names have many."""
        tables_by_vector: dict[tuple[int, int], set[int]] = defaultdict(set)
        is_target = np.zeros(len(self.vectors), bool)
        columns = zip(self.store.type_families.tolist(), self.store.table_indices.tolist(), strict=True)
        for column, (family, table) in enumerate(columns):
            if len(tables := tables_by_vector[family, xxh3_128_intdigest(self.vectors[column].data)]) <= _MAX_LINKS:
                tables.add(table)
                is_target[column] = True
        return is_target

    def find_links(self, is_query: np.ndarray) -> Iterator[tuple[int, int, float]]:
        """Yield (column, similar column, cosine) for the columns that the mask `is_query` selects."""
        has_vector, tables = self.vectors.any(axis=1), self.store.table_indices
        for family in np.unique(self.store.type_families[is_query]):
            is_comparable = has_vector & (self.store.type_families == family)
            queries, targets = np.flatnonzero(is_comparable & is_query), np.flatnonzero(is_comparable & self._is_target)
            yield from find_nearest_neighbors(self.vectors, tables, queries, targets, _MAX_LINKS, self.min_cosine)

    def find_affected_columns(self, is_new: np.ndarray) -> set[int]:
        """Return the unchanged columns that link to a column in the mask `is_new`."""
        is_near = np.ones_like(is_new)
        if is_new.sum() <= _MAX_PREFILTER_COLUMNS:  # With few new columns, it is faster to exclude distant ones first.
            is_near = (self.vectors @ self.vectors[is_new].T >= self.min_cosine * QUANTIZATION_SCALE**2).any(axis=1)
        return {column for column, target, _ in self.find_links(is_near & ~is_new) if is_new[target]}


def link_similar_columns(workspace: Workspace, graph: GraphWriter, changes: Changes) -> None:
    """Rewrite the similarity graphs of the changed tables, and of the tables that link or linked to them."""
    store = get_column_store(workspace, graph)
    indexes = {
        "content": _SimilarityIndex(store, store.decode_content_embeddings(), min_cosine=0.9),
        "semantic": _SimilarityIndex(store, embed_names(store.names), min_cosine=0.75),
    }
    is_new = store.make_table_mask(changes.tables)
    outdated = changes.tables | {row.source for row in graph.select_rows("similarity_sources", table=changes.tables)}
    outdated |= {*map(store.get_table, index.find_affected_columns(is_new)) for index in indexes.values()}

    links: dict[Iri, list[tuple[str, int, int, float]]] = defaultdict(list)
    for kind in list(indexes):  # Popping an index frees its vectors.
        for column, target, cosine in indexes.pop(kind).find_links(store.make_table_mask(outdated)):
            links[store.get_table(column)].append((kind, column, target, cosine))
    for table in outdated:
        graph.replace_graph(get_derived_graph("similarity", table), _build_triples(store, table, links[table]))


def _build_triples(store: ColumnStore, table: Iri, links: list[tuple[str, int, int, float]]) -> TripleBuffer:
    triples, get_iri = TripleBuffer(), cache(store.get_iri)
    for kind, column_index, target_index, cosine in links:
        column, target, link_class = get_iri(column_index), get_iri(target_index), f"{kind.title()}Similarity"
        link = {"farm:fromColumn": column, "farm:toColumn": target, "data:withCertainty": min(round(cosine, 3), 1.0)}
        triples.add(column, "", {f"data:has{link_class}": target})
        triples.add(Iri(f"{column}/{kind}/{make_fingerprint(target)[:12]}"), f"farm:{link_class}", link)
    triples.add(table, "", {"farm:hasColumnLike": {store.get_table(target) for _, _, target, _ in links}})
    return triples
