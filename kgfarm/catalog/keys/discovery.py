"""Key discovery within a dataset: generates candidates, scores them, and applies declarations and verdicts."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from kgfarm.catalog.keys.candidates import build_candidate_keys, find_candidate_pairs
from kgfarm.catalog.keys.composite import compute_row_containment, find_composite_keys
from kgfarm.catalog.keys.features import MAX_CANDIDATES_PER_COLUMN, CandidatePair, CandidateSet
from kgfarm.catalog.keys.model import Key, KeyColumns, KeySide, get_declared_foreign_keys, read_table_keys
from kgfarm.catalog.keys.profiles import Catalog, CatalogTable
from kglids_ingest.errors import KGFarmError
from kglids_ingest.tables.sketch import containment

type KeyScorer = Callable[[np.ndarray], np.ndarray]
"""Maps rows of `KeyFeatures` to the probability that each is a key."""
_MIN_CONFIDENCE = 0.5


def discover_keys(
    catalog: Catalog, dataset: Sequence[CatalogTable], scorer: KeyScorer, verdicts: Mapping[KeyColumns, str]
) -> list[Key]:
    """Return the key candidates among the tables of `dataset`, with the accepted ones marked."""
    iris, tables = {table.iri for table in dataset}, [table for table in dataset if table.load_sketches()]
    candidates = CandidateSet({pairs[0].child: pairs for pairs in find_candidate_pairs(tables)})
    best_pairs = [*pairs[:MAX_CANDIDATES_PER_COLUMN] for pairs in candidates.by_child.values()]
    single_keys = build_candidate_keys(catalog.graph, best_pairs, candidates)
    keys = {key.columns: key for key in (*find_composite_keys(tables), *single_keys)}
    # The keys of a table without sketches cannot be recomputed, so the stored ones are retained.
    if tables_without_sketches := [table.iri for table in dataset if table not in tables]:
        stored_keys = read_table_keys(catalog.graph, tables_without_sketches)
        keys |= {key.columns: key for key in stored_keys if {key.columns.child, key.columns.parent} <= iris}

    for table in dataset:
        _apply_declarations(catalog, table, keys, verdicts)
    for columns in verdicts:
        if columns.child in iris and columns not in keys and key_columns_exist(catalog, columns):
            child, parent = catalog[columns.child], catalog[columns.parent]
            if columns.is_composite or not (child.load_sketches() and parent.load_sketches()):
                keys[columns] = Key(columns, _measure_containment(child, parent, columns), "person")
            else:
                pair = CandidatePair.from_columns(child[columns.child_columns[0]], parent[columns.parent_columns[0]])
                [key] = build_candidate_keys(catalog.graph, [pair], candidates)
                keys[columns] = replace(key, method="person")
    return select_keys(score_keys(list(keys.values()), scorer), verdicts)


def _apply_declarations(
    catalog: Catalog, table: CatalogTable, keys: dict[KeyColumns, Key], verdicts: Mapping[KeyColumns, str]
) -> None:
    """Add the foreign keys that `table` declares to `keys`, and remove the candidates that compete with them."""
    declarations = get_declared_foreign_keys(catalog.graph).get(table.iri, [])
    for declared in declarations:
        if verdicts.get(declared) != "rejected":
            for columns in [columns for columns in keys if _is_competitor(columns, declared)]:
                if columns not in declarations and columns not in verdicts:
                    del keys[columns]
        if declared in keys:
            keys[declared] = replace(keys[declared], method="database")
        elif key_columns_exist(catalog, declared) and declared != declared.swap_sides():
            keys[declared] = Key(declared, _measure_containment(table, catalog[declared.parent], declared), "database")


def _is_competitor(candidate: KeyColumns, declared: KeyColumns) -> bool:
    """Return whether `candidate` has the child columns of `declared`, or some of them and the same parent."""
    if candidate.child != declared.child:
        return False
    names, declared_names = set(candidate.child_columns), set(declared.child_columns)
    return names == declared_names or (candidate.parent == declared.parent and names < declared_names)


def key_columns_exist(catalog: Catalog, columns: KeyColumns) -> bool:
    return all(iri in catalog.tables and set(names) <= catalog[iri].columns.keys() for iri, names in columns.sides)


def _measure_containment(child: CatalogTable, parent: CatalogTable, columns: KeyColumns) -> float:
    if not columns.is_composite:
        return round(containment(child[columns.child_columns[0]].sketch, parent[columns.parent_columns[0]].sketch), 3)
    try:
        parent_hashes = np.sort(parent.hash_all_rows(columns.parent_columns))
    except KGFarmError:
        return 0.0
    return round(compute_row_containment(child.hash_sample_rows(columns.child_columns), parent_hashes), 3)


def score_keys(keys: Sequence[Key], scorer: KeyScorer) -> list[Key]:
    """Return `keys`, with the confidence from `scorer` for those that have features."""
    features = [key.features for key in keys if key.features]
    probabilities = iter(scorer(np.array(features)).tolist() if features else [])
    return [replace(key, confidence=round(next(probabilities), 3)) if key.features else key for key in keys]


def select_keys(keys: Iterable[Key], verdicts: Mapping[KeyColumns, str]) -> list[Key]:
    """Apply `verdicts`, accept declared keys, then each column's most probable parent unless it creates a cycle."""
    candidates = [replace(key, verdict=verdicts.get(key.columns)) for key in keys]
    candidates.sort(key=lambda key: (key.verdict is None, not key.is_declared, -key.confidence, key.columns))
    parents: dict[KeySide, list[KeySide]] = defaultdict(list)

    def has_path(start: KeySide, end: KeySide) -> bool:
        visited = [start]
        for side in visited:
            visited += [parent for parent in parents.get(side, ()) if parent not in visited]
        return end in visited

    composites = [key.columns for key in candidates if key.columns.is_composite and key.verdict != "rejected"]
    composite_parts = {(columns.child, (name,)) for columns in composites for name in columns.child_columns}
    results = []
    for key in candidates:
        child, parent = key.columns.sides
        if key.verdict or key.is_declared:
            key = replace(key, is_accepted=key.verdict != "rejected", confidence=float(key.verdict != "rejected"))
        else:
            is_eligible = child not in parents and not has_path(parent, child)
            if key.features and key.features.parent_uniqueness < 1:
                is_eligible &= child not in composite_parts  # A parent that is unique only in combination is no key.
            key = replace(key, is_accepted=key.confidence >= _MIN_CONFIDENCE and is_eligible)
        if key.is_accepted:
            parents[child].append(parent)
        results.append(key)
    return results
