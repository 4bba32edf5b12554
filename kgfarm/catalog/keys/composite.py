"""Composite keys: two or three columns whose combination is unique in the parent and contains the child's."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import combinations, islice, product, starmap
from math import prod

import numpy as np

from kgfarm.catalog.keys.inverted_index import InvertedIndex
from kgfarm.catalog.keys.model import Key
from kgfarm.catalog.keys.name_matching import normalize_name, score_name_similarity, score_overlap
from kgfarm.catalog.keys.profiles import CatalogColumn, CatalogTable, compute_uniqueness
from kglids_ingest.errors import KGFarmError
from kglids_ingest.tables.sketch import NULL_HASH, SMALL_SKETCH_SIZE, Sketch, containment

type ColumnGroup = tuple[CatalogColumn, ...]
type _ChildrenByParent = dict[CatalogColumn, list[CatalogColumn]]
_MAX_KEY_WIDTH = 3
_MIN_UNIQUENESS = 0.999
_MIN_CONTAINMENT = 0.9
_MAX_COMBINED_COLUMNS = 8
_MAX_PARENT_TABLES = 8
_MAX_MATCHES_PER_COLUMN = 48
_PERIOD_WORDS = {"year", "season", "quarter", "month", "week", "day", "hour", "period", "date"}


def can_be_key_part(column: CatalogColumn) -> bool:
    """Return whether `column` could be part of a composite key: a name, an id or a time, but not a measurement."""
    if column.name in column.table.primary_key:
        return True
    if column.distinct_count < 2 or not (column.is_date or column.can_be_foreign_key):
        return False
    if column.is_date or column.is_text or column.has_key_name or column.position < _MAX_KEY_WIDTH:
        return True
    return not _PERIOD_WORDS.isdisjoint(normalize_name(column.name))


def may_be_unique(table: CatalogTable, names: Sequence[str], min_uniqueness: float = _MIN_UNIQUENESS) -> bool:
    """Return whether the combination of the columns `names` could be unique, without reading the file."""
    if table.primary_key and (set(names) >= table.primary_key or set(names) < table.primary_key):
        return set(names) >= table.primary_key
    if prod(table[name].distinct_count for name in names) < min_uniqueness * table.row_count:
        return False
    sample = table.hash_sample_rows(names)
    return int(np.count_nonzero(sample)) >= 0.75 * len(sample) and compute_uniqueness(sample) >= min_uniqueness


def find_unique_combinations(
    columns: Sequence[CatalogColumn], extra_names: Sequence[str] = ()
) -> Iterator[ColumnGroup]:
    """Yield the minimal combinations of one table's `columns` that are unique together with `extra_names`."""
    columns, unique_groups = columns[:_MAX_COMBINED_COLUMNS], list[set[CatalogColumn]]()
    for group in (*combinations(columns, width) for width in range(1, _MAX_KEY_WIDTH + 1)):
        table, names = group[0].table, [*(column.name for column in group), *extra_names]
        if any(unique_group <= set(group) for unique_group in unique_groups) or not may_be_unique(table, names):
            continue
        try:
            table.hash_all_rows([*(column.name for column in columns), *extra_names])  # One read for all groups.
        except KGFarmError:
            return
        if compute_uniqueness(table.hash_all_rows(names)) >= _MIN_UNIQUENESS:
            unique_groups.append(set(group))
            yield group


def compute_row_containment(child_hashes: np.ndarray, parent_hashes: np.ndarray) -> float:
    """Return the fraction of the distinct non-null `child_hashes` that occur in the sorted `parent_hashes`."""
    child_hashes = np.unique(child_hashes[child_hashes != NULL_HASH])
    return containment(Sketch(child_hashes, len(child_hashes)), Sketch(parent_hashes, len(parent_hashes)))


def find_composite_keys(dataset: Sequence[CatalogTable]) -> Iterator[Key]:
    key_parts = {table: list(filter(can_be_key_part, table.columns.values())) for table in dataset}
    targets = [column for table in dataset for column in key_parts[table] if _may_repeat(column)]
    index = InvertedIndex.from_columns(targets, [SMALL_SKETCH_SIZE] * len(targets))
    row_counts = np.array([column.row_count for column in targets], int)
    header_hashes = np.array([column.table.header_hash for column in targets], np.uint64)
    hash_group = cache(lambda group: np.sort(group[0].table.hash_all_rows([column.name for column in group])))

    @cache
    def find_unique_groups(columns: ColumnGroup) -> list[ColumnGroup]:
        return list(islice((group for group in find_unique_combinations(columns) if len(group) > 1), 3))

    for table in dataset:
        has_other_header = header_hashes != table.header_hash
        matches: dict[CatalogTable, _ChildrenByParent] = defaultdict(lambda: defaultdict(list))
        for child in key_parts[table] if has_other_header.any() else ():
            hits = index.find_hits(child, 32)
            has_evidence = (hits.name_overlap >= 0.3) | _has_many_distinctive_values(child)
            target_ids = hits.column_ids[has_evidence & (hits.containment >= 0.7) & has_other_header[hits.column_ids]]
            # The smallest tables are retained, because parents tend to be small.
            for target_id in target_ids[np.argsort(row_counts[target_ids], kind="stable")[:_MAX_MATCHES_PER_COLUMN]]:
                matches[targets[target_id].table][targets[target_id]].append(child)
        parents = [parent for parent in matches if len(matches[parent]) > 1 and not table.is_sibling_partition(parent)]
        parents.sort(key=lambda parent: (-_score_table_mention(parent, [*table.columns.values()]), parent.row_count))
        resolved: set[frozenset[CatalogColumn]] = set()  # Each set of child columns gets at most one parent.
        for parent in parents[:_MAX_PARENT_TABLES]:
            for children, group in _pair_groups(matches[parent], find_unique_groups):
                child_hashes = table.hash_sample_rows(child.name for child in children)
                key = _make_key(children, group, compute_row_containment(child_hashes, hash_group(group)))
                if key and frozenset(children) not in resolved:
                    resolved.add(frozenset(children))
                    yield key


def _may_repeat(column: CatalogColumn) -> bool:
    return column.uniqueness < 1 or (column.name in column.table.primary_key and not column.is_primary_key)


def _has_many_distinctive_values(column: CatalogColumn) -> bool:
    return column.is_distinctive and column.distinct_count >= 20


def _score_table_mention(table: CatalogTable, columns: Sequence[CatalogColumn]) -> float:
    """Score how well the name of one of `columns` matches `table`, as `team_id` matches teams."""
    return max(score_overlap(table.title, column.stem) for column in columns)


def _score_pair(child: CatalogColumn, parent: CatalogColumn) -> float:
    if normalize_name(child.name) == normalize_name(parent.name) and not child.has_opaque_name:
        return 1.0
    column_score = score_name_similarity(child.stem, parent.stem) if parent.stem != ("name",) else 0.0
    table_score = score_overlap(parent.table.title, child.stem) * parent.primary_key_score
    return max(column_score, table_score, 0.5 * _has_many_distinctive_values(child))


def _pair_groups(
    matches: _ChildrenByParent, find_unique_groups: Callable[[ColumnGroup], list[ColumnGroup]]
) -> Iterator[tuple[ColumnGroup, ColumnGroup]]:
    """Yield (child columns, parent columns) for each unique combination of the parent's matched columns."""
    verified: _ChildrenByParent = defaultdict(list)
    for parent, candidates in matches.items():
        for child in candidates:
            if _score_pair(child, parent) >= 0.5 and containment(child.sketch, parent.sketch) >= _MIN_CONTAINMENT:
                verified[parent].append(child)
    parents = tuple(sorted(verified, key=lambda column: column.position))
    for group in find_unique_groups(parents) if len(parents) > 1 else ():
        for children in islice(product(*(verified[parent] for parent in group)), 16):
            if len(set(children)) == len(children):
                yield children, group


def _make_key(children: ColumnGroup, parents: ColumnGroup, row_containment: float) -> Key | None:
    """Return the key if the evidence suffices. Two fact tables that only have the same grain have no key."""
    if row_containment < _MIN_CONTAINMENT:
        return None
    child_table, parent_table, pairs = children[0].table, parents[0].table, list(zip(children, parents, strict=True))
    is_mentioned = _score_table_mention(parent_table, children) >= 0.8
    is_dimension = is_mentioned or any(column.primary_key_score >= 0.8 for column in parents)
    child_uniqueness = compute_uniqueness(child_table.hash_sample_rows(column.name for column in children))
    has_duplicates = child_table.row_count > parent_table.row_count or child_uniqueness < 1
    scores = list(starmap(_score_pair, pairs))
    if not (max(scores) == 1 if is_dimension else has_duplicates and min(scores) >= 0.8):
        return None
    confidence = round(row_containment * (0.95 if is_dimension else 0.75), 3)
    return Key.from_columns(pairs, row_containment, "composite", confidence=confidence, is_accepted=True)
