"""Keyword search over the names of datasets, tables, columns, entities and pipelines."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
from rapidfuzz import fuzz, process

from kgfarm.catalog.column_store import get_column_store
from kgfarm.catalog.groups.model import get_logical_tables
from kgfarm.catalog.name_embeddings import canonicalize_token
from kgfarm.catalog.tables import get_pipelines, get_tables
from kgfarm.catalog.views.model import get_entities
from kgfarm.graph import Graph
from kgfarm.workspace import Workspace
from kglids_ingest.errors import InputError
from kglids_ingest.identifiers import tokenize_name
lazy from kglids_ingest.pipelines import is_pipeline_file
lazy from kglids_ingest.tables import is_table_file

_MAX_QUERY_LENGTH = 1000
_MIN_SCORE = 0.35
_CONTEXT_WEIGHT = 0.7
"""The weight of a match in a document's context: a column's table, or a file's directory."""

type SearchHit = tuple[str, str, str | None, float]
"""Kind, name, table and a score of at most 1."""


class _TermIndex:
    """An inverted index from terms to the texts that contain them, with fuzzy lookup."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.token_counts = np.ones(len(texts))
        self._postings: dict[str, list[int]] = defaultdict(list)
        for index, text in enumerate(texts):
            self.token_counts[index] = len(tokens := tokenize_name(text)) or 1
            for term in {*tokens, "".join(tokens)}:  # Concatenated too, so that "zipcode" finds zip_code.
                self._postings[term].append(index)
        self._terms = sorted(self._postings)
        self._synonyms: dict[str, list[str]] = defaultdict(list)
        for term in self._terms:
            self._synonyms[canonicalize_token(term)].append(term)
        self._term_buffer = " ".join(self._terms).encode()
        self._end_offsets = np.cumsum([len(term.encode()) + 1 for term in self._terms])

    def _find_by_substring(self, substring: str) -> list[str]:
        pattern = substring.encode()
        offsets = np.cumsum([len(segment) + len(pattern) for segment in self._term_buffer.split(pattern)[:-1]])
        return [self._terms[index] for index in self._end_offsets.searchsorted(offsets).tolist()]

    def _find_by_prefix(self, prefix: str) -> list[str]:
        return self._terms[bisect_left(self._terms, prefix) : bisect_left(self._terms, f"{prefix}\U0010ffff")]

    def _expand_term(self, term: str) -> dict[str, float]:
        """Return the terms that match `term`, with weights. Later match types are stronger and override earlier."""
        weights: dict[str, float] = {}
        if len(term) > 3:
            weights |= dict.fromkeys(self._find_by_substring(term), 0.6)
            misspellings = process.extract(term, self._find_by_prefix(term[0]), scorer=fuzz.ratio, score_cutoff=80)
            weights |= {misspelling: 0.65 for misspelling, _, _ in misspellings}
            weights |= {term[:end]: 0.7 for end in range(max(3, len(term) // 2), len(term))}
        if len(term) > 2:
            weights |= dict.fromkeys(self._find_by_prefix(term), 0.75)
        return weights | dict.fromkeys(self._synonyms.get(canonicalize_token(term), []), 0.92) | {term: 1}

    def score_texts(self, query_term: str) -> np.ndarray:
        """Return the weight of each text's best match for `query_term`."""
        texts_by_weight: dict[float, list[int]] = defaultdict(list)
        for term, weight in self._expand_term(query_term).items():
            texts_by_weight[weight] += self._postings.get(term, [])
        scores = np.zeros(len(self.token_counts))
        for weight in sorted(texts_by_weight):
            scores[texts_by_weight[weight]] = weight
        return scores


class _SearchIndex:
    def __init__(self, workspace: Workspace, graph: Graph) -> None:
        self._kinds, self._names, self._tables, texts, contexts = _collect_documents(workspace, graph)
        encoded = pa.array([*texts, *contexts], pa.large_string()).dictionary_encode()
        self._text_ids, self._context_ids = encoded.indices.to_numpy().astype(np.intp).reshape(2, -1)
        self._term_index = _TermIndex(encoded.dictionary.to_pylist())

    def find_hits(self, query_variants: list[list[str]], k: int) -> list[SearchHit]:
        """Return the `k` documents with the highest score for any of the `query_variants`."""
        variant_scores = [list(map(self._term_index.score_texts, terms)) for terms in query_variants]
        documents = np.flatnonzero(np.any(list(chain(*variant_scores)), axis=0)[self._text_ids])
        scores = np.max([self._score_documents(term_scores, documents) for term_scores in variant_scores], axis=0)
        ranking = np.flatnonzero(scores >= _MIN_SCORE)
        ranking = ranking[np.argsort(-scores[ranking], kind="stable")][:k]
        hits = zip(documents[ranking].tolist(), scores[ranking].tolist(), strict=True)
        return [(self._kinds[index], self._names[index], self._tables[index], round(score, 3)) for index, score in hits]

    def _score_documents(self, term_scores: list[np.ndarray], documents: np.ndarray) -> np.ndarray:
        """Score mainly by the matched fraction of the query, and slightly by that of the document's name."""
        text_ids, context_ids = self._text_ids[documents], self._context_ids[documents]
        query_coverage, match_counts = np.zeros((2, len(documents)))
        for scores in term_scores:
            query_coverage += np.maximum(scores[text_ids], _CONTEXT_WEIGHT * scores[context_ids]) / len(term_scores)
            match_counts += scores[text_ids] > 0
        name_coverage = np.minimum(match_counts / self._term_index.token_counts[text_ids], 1)
        return query_coverage * (0.75 + 0.25 * name_coverage) * (match_counts > 0)


def _collect_documents(workspace: Workspace, graph: Graph) -> list[list]:
    """Return five parallel lists: each document's kind, name, table label, searchable text and context."""
    tables, pipelines, store = get_logical_tables(graph), get_pipelines(graph), get_column_store(workspace, graph)
    records = [*get_tables(graph), *tables.groups]
    table_names = {table.iri: (tables.get_label(table.iri), *_split_path(table.name)) for table in records}
    head: list[tuple] = [("dataset", name, None, name, "") for name in sorted({table.dataset_name for table in tables})]
    head += [("table", label, label, stem, directory) for label, stem, directory in table_names.values()]
    entities = sorted((entity.name, entity.table) for entity in get_entities(graph).values())
    tail: list[tuple] = [("entity", name, table_names[iri][0], name, table_names[iri][1]) for name, iri in entities]
    tail += [("pipeline", pipelines.get_label(record.iri), None, *_split_path(record.name)) for record in pipelines]
    # Columns are 90% of the documents, so their fields are built as arrays and not from one tuple each.
    labels_and_stems = np.array([table_names[iri][:2] for iri in store.tables], object).reshape(-1, 2)
    labels, stems = labels_and_stems[store.table_indices].T
    column_fields: list = [["column"] * len(labels), store.names, labels, store.names, stems]
    return [
        [*(document[field] for document in head), *values, *(document[field] for document in tail)]
        for field, values in enumerate(column_fields)
    ]


def _split_path(path: str) -> tuple[str, str]:
    """Return the file's stem and its directory."""
    directory, _, file_name = path.rpartition("/")
    return file_name.rpartition(".")[0] or file_name, directory


def search_catalog(workspace: Workspace, graph: Graph, text: str, k: int) -> list[SearchHit]:
    """Return the best `k` hits for the keywords or the file name in `text`."""
    if not isinstance(text, str) or len(text) > _MAX_QUERY_LENGTH:
        actual = f"{len(text)} characters" if isinstance(text, str) else type(text).__name__
        raise InputError(f"text must be a str of at most {_MAX_QUERY_LENGTH} characters, got {actual}.")
    if _SearchIndex not in graph.revision_cache:
        graph.revision_cache[_SearchIndex] = _SearchIndex(workspace, graph)
    terms = tokenize_name(_split_path(text)[0] if is_table_file(text) or is_pipeline_file(text) else text)
    query_variants = [terms, ["".join(terms)]] if len(terms) > 1 else [terms]
    return graph.revision_cache[_SearchIndex].find_hits(query_variants, k) if terms else []
