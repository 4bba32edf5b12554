"""Finds the tables that can be unioned with a table, because their columns match in name or content."""

import numpy as np

from kgfarm.catalog.column_store import ColumnStore
from kglids_ingest.rdf import Iri

_MIN_PAIR_SCORE = 0.3
_MAX_SCREENED_COLUMNS = 64


def find_unionable_tables(store: ColumnStore, table: Iri, k: int) -> list[tuple[Iri, float, int]]:
    """Return the best `k` tables, each with its score from 0 to 1 and its number of matched columns."""
    columns = np.flatnonzero(store.make_table_mask({table}))
    if not len(columns):
        return []
    offsets, column_counts = store.offsets, np.diff(store.offsets)
    widths = np.maximum(column_counts, len(columns))

    # The best match of each column bounds a table's score, so only the tables with the highest bounds are paired.
    screening_scores = _score_pairs(store, columns[:: 1 + len(columns) // _MAX_SCREENED_COLUMNS], slice(None))
    bounds = np.maximum.reduceat(screening_scores, offsets[:-1], axis=1).mean(axis=0)
    bounds *= np.minimum(column_counts, len(columns)) / widths
    bounds[store.table_indices[columns[0]]] = 0
    results = []
    for index in np.argsort(-bounds, kind="stable")[: min(3 * k + 10, np.count_nonzero(bounds))]:
        scores = _match_greedily(_score_pairs(store, columns, slice(offsets[index], offsets[index + 1])))
        results.append((store.tables[index], round(float(sum(scores) / widths[index]), 3), len(scores)))
    return sorted(results, key=lambda result: -result[1])[:k]


def _score_pairs(store: ColumnStore, left: np.ndarray, right: slice) -> np.ndarray:
    """Weight name and content equally, so that either can match two columns. Cubing discounts weak similarity."""
    scores = sum((vectors[left] @ vectors[right].T).clip(0, 1) ** 3 for vectors in store.embeddings) / 2
    return scores * ((scores >= _MIN_PAIR_SCORE) & (store.type_families[left, None] == store.type_families[right]))


def _match_greedily(scores: np.ndarray) -> list[float]:
    """Return the scores of a one-to-one matching that assigns the rows in descending order of their best score."""
    matched_scores = []
    for row in np.argsort(-scores.max(axis=1), kind="stable"):
        if scores[row, column := scores[row].argmax()] > 0:
            matched_scores.append(float(scores[row, column]))
            scores[:, column] = 0
    return matched_scores
