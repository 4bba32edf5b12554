"""Aggregates the labels from many notebooks into weighted examples, so that no popular or wide table dominates."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from kgfarm.training.datasets.column_features import StoredTableFeatures, TableFeatures
from kgfarm.training.model_spec import Examples

MAX_TABLES_PER_HEADER = 2
"""All tables with one header together have at most the weight of this many."""

type LabelVote = tuple[StoredTableFeatures, Any, str]
"""A table, the hashable key of an example within it (such as a column index), and one label for that example."""


def aggregate_votes(
    votes: Iterable[LabelVote], build_features: Callable[[TableFeatures, Any], np.ndarray], max_table_weight: int = 12
) -> Examples:
    """Weight `votes`: at most 1 for each example, and for a table with its copies at most `max_table_weight`."""
    tables: dict[tuple[str, str], TableFeatures] = {}
    label_counts: dict[tuple[str, str], dict[Hashable, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for voted_table, example_key, label in votes:
        table_key = voted_table.header_hash, voted_table.value_hash
        tables.setdefault(table_key, voted_table)
        label_counts[table_key][example_key][label] += 1
    tables_per_header = Counter(header_hash for header_hash, _ in tables)
    rows = []
    for (header_hash, value_hash), table in tables.items():
        counts_by_example = label_counts[header_hash, value_hash]
        weight = min(1, max_table_weight / len(counts_by_example))
        weight *= min(1, MAX_TABLES_PER_HEADER / tables_per_header[header_hash])
        for example_key, counts in counts_by_example.items():
            features = build_features(table, example_key)
            for label, count in counts.items():
                rows.append((features, label, header_hash, value_hash, weight * count / counts.total()))
    features, labels, groups, table_ids, weights = (np.array([row[index] for row in rows]) for index in range(5))
    return Examples(features, labels, groups, table_ids, weights, is_auxiliary=np.zeros(len(rows), bool))
