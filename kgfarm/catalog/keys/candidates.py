"""Single-column key candidates within one dataset."""

from collections.abc import Container, Iterator, Sequence
from functools import cache
from itertools import islice

import numpy as np

from kgfarm.catalog.keys import features
from kgfarm.catalog.keys.features import CandidatePair, CandidateSet
from kgfarm.catalog.keys.inverted_index import InvertedIndex
from kgfarm.catalog.keys.model import Key
from kgfarm.catalog.keys.name_matching import ID_WORDS, NameTokens, get_id_subject, is_key_name, normalize_name
from kgfarm.catalog.keys.profiles import CatalogColumn, CatalogTable
from kgfarm.catalog.keys.value_evidence import are_sequences, has_conflicting_rows, is_row_copy, score_value_fit
from kgfarm.catalog.name_embeddings import embed_names
from kgfarm.graph import Graph
from kglids_ingest.embeddings import COLR_VERSION
from kglids_ingest.embeddings.serialization import decode_vectors
from kglids_ingest.tables.sketch import MAX_EXACT_HASHES

_QUERY_HASHES = 32
_SHORTLIST_SIZE = 12
_MIN_SELF_REFERENCE_FIT = 9
_MIN_NAME_SCORE = 0.4
"""Above the score of a count that is named after a table, as `years_smoking` is."""
_MIN_EXPLICIT_NAME_SCORE = 0.8
_MAX_FLAG_COVERAGE = 0.05


def find_candidate_pairs(dataset: Sequence[CatalogTable]) -> Iterator[list[CandidatePair]]:
    """Yield the candidates of each column that has any, with the most promising first."""
    parents = [column for table in dataset for column in table.columns.values() if column.can_be_primary_key]
    index = InvertedIndex.from_columns(parents, [MAX_EXACT_HASHES] * len(parents))
    distinct_counts = np.array([parent.distinct_count for parent in parents])
    header_hashes = np.array([parent.table.header_hash for parent in parents], np.uint64)
    table_ids = {table: table_id for table_id, table in enumerate(dataset)}
    parent_table_ids = np.array([table_ids[parent.table] for parent in parents], int)
    own_ids = [parent for parent in parents if parent.has_key_name and parent.primary_key_score >= 0.9]
    identified_titles = {column.table.title for column in own_ids if column.table.title}
    for table in dataset if parents else ():
        candidates = []
        is_same_table, is_partition = parent_table_ids == table_ids[table], cache(table.is_sibling_partition)
        is_eligible = is_same_table | (header_hashes != table.header_hash)
        for child in (column for column in table.columns.values() if column.can_be_foreign_key):
            hits = index.find_hits(child, _QUERY_HASHES)
            name_overlap = hits.name_overlap * (not child.has_opaque_name)
            may_be_partial_parent = (name_overlap == 1) & (hits.common_value_counts > 0) & bool(child.stem)
            is_match = ((hits.containment >= 0.3) | may_be_partial_parent) & is_eligible[hits.column_ids]
            parent_ids = hits.column_ids[is_match]
            coverage = np.minimum(child.distinct_count / distinct_counts[parent_ids], 1)
            priorities = name_overlap[is_match] + is_same_table[parent_ids] + 0.1 * coverage
            priorities += 2 * (hits.containment[is_match] >= (0.85 if child.has_opaque_name else 0.3))
            ranked = (parents[parent_id] for parent_id in parent_ids[np.argsort(-priorities, kind="stable")])
            shortlist = islice((parent for parent in ranked if not is_partition(parent.table)), _SHORTLIST_SIZE)
            pairs = [CandidatePair.from_columns(child, parent) for parent in shortlist if _is_plausible(child, parent)]
            candidates.append(_select_pairs(child, pairs))
        yield from _remove_other_ids(candidates, identified_titles)


def _remove_other_ids(
    candidates: list[list[CandidatePair]], identified_titles: Container[NameTokens]
) -> Iterator[list[CandidatePair]]:
    """Filter the `candidates` of one table's columns. `identified_titles` are those of the tables with their own id.

    Next to a column that is named after a parent, a second reference to it is a role, such as `winner_id`. An id that
    is named after another table is not: its values are in the parent because both number or abbreviate alike.
    """
    all_pairs = (*pairs for pairs in candidates)
    named_parents = {pair.parent for pair in all_pairs if pair.name_score >= _MIN_EXPLICIT_NAME_SCORE}
    for pairs in filter(None, candidates):
        if _is_named_after_table(pairs[0].child, identified_titles):
            pairs = [pair for pair in pairs if pair.name_score >= _MIN_NAME_SCORE or pair.parent not in named_parents]
        if pairs:
            yield pairs


def _is_named_after_table(child: CatalogColumn, identified_titles: Container[NameTokens]) -> bool:
    subject, table = get_id_subject(child.name), child.table
    if subject and subject == table.title:  # A link table can be named after a role, as with `friends.friend_id`.
        return any(get_id_subject(name) == subject for name in table.columns if name != child.name)
    return subject in identified_titles


def _select_pairs(child: CatalogColumn, pairs: list[CandidatePair]) -> list[CandidatePair]:
    if child.has_opaque_name:
        pairs = sorted(filter(_is_contained, pairs), key=lambda pair: -pair.value_prior)
        return pairs if pairs and pairs[0].value_prior > -2 else []
    # If the name matches one table well, containment alone does not make another table a candidate.
    best_name_score = max((pair.name_score for pair in pairs), default=0)
    pairs = [pair for pair in pairs if pair.name_score >= best_name_score - 0.2 or child.is_distinctive]
    pairs = list(filter(_is_contained, pairs)) or [pair for pair in pairs if pair.has_partial_parent]
    return sorted(pairs, key=lambda pair: -pair.prior)


def _is_plausible(child: CatalogColumn, parent: CatalogColumn) -> bool:
    """Return whether distinctive values, the names or closely matching ranges support the pair."""
    if child is parent or features.are_measurements(child, parent) or _is_flag(child, parent):
        return False
    name_score = features.score_names(child, parent)
    if parent.distinct_count == 1 and min(parent.primary_key_score, name_score) < 0.9:
        return False  # In a table with one row, every column is unique.
    is_same_table = child.table is parent.table
    if is_same_table and ((child.can_be_primary_key and not child.null_count) or is_row_copy(child, parent)):
        return False
    if are_sequences(child, parent) and not _is_shared_id(child, parent, name_score):
        return False
    if features.has_value_evidence(child, parent) or name_score >= _MIN_NAME_SCORE:
        return True
    if child.has_opaque_name and parent.has_opaque_name:
        # A hierarchy has nulls, for its roots.
        return not is_same_table or score_value_fit(child, parent, 1) >= (
            0 if child.null_count else _MIN_SELF_REFERENCE_FIT
        )
    if not parent.has_key_name or (child.can_be_primary_key and child.primary_key_score > 0.5):
        return False
    has_matching_range = child.distinct_count >= 50 and features.score_range(child, parent) >= 2
    # A `revision_number` need not identify anything, and two values are in almost any range.
    is_id = is_key_name(child.name, ID_WORDS) and bool(child.stem) and child.distinct_count > 2
    return is_id or (has_matching_range and parent.primary_key_score >= 0.7)


def _is_flag(child: CatalogColumn, parent: CatalogColumn) -> bool:
    """Return whether `child` has a few letters, such as Y and N, which any long list of codes contains by chance."""
    if (
        not child.is_text
        or child.is_distinctive
        or child.has_key_name
        or child.stem in (parent.stem, parent.table.title)
    ):
        return False
    return parent.is_distinctive and child.distinct_count < _MAX_FLAG_COVERAGE * parent.distinct_count


def _is_shared_id(child: CatalogColumn, parent: CatalogColumn, name_score: float) -> bool:
    """Return whether the sequence `child` can be the id of the parent's rows, and not only that of its own."""
    if child.has_opaque_name:
        return any(column.can_be_primary_key for column in islice(child.table.columns.values(), child.position))
    has_same_name = normalize_name(child.name) == normalize_name(parent.name)
    is_own_id = child.primary_key_score >= 0.9 and not (has_same_name and child.stem)
    return name_score >= _MIN_NAME_SCORE and not is_own_id and not has_conflicting_rows(child, parent)


def _is_contained(pair: CandidatePair) -> bool:
    """Tolerate more orphan values if the names match or the values are distinctive."""
    if pair.name_score >= 0.5:
        return pair.containment >= 0.5
    return pair.containment >= (0.7 if pair.child.is_distinctive else 0.9)


def build_candidate_keys(graph: Graph, pairs: Sequence[CandidatePair], others: CandidateSet) -> list[Key]:
    """Return a key for each of `pairs`. `others` has the candidates that they compete with."""
    if not pairs:
        return []
    columns = list(dict.fromkeys([*(pair.child, pair.parent) for pair in pairs]))
    rows = graph.select_rows("key_embeddings", column=[column.iri for column in columns])
    rows = [row for row in rows if row.version == COLR_VERSION]
    vectors = decode_vectors([row.embedding for row in rows]).astype(float)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
    content_vectors = dict(zip((row.column for row in rows), vectors, strict=True))
    name_vectors = dict(zip(columns, embed_names(column.name for column in columns), strict=True))
    keys = []
    for pair in pairs:
        child, parent = pair.child, pair.parent
        if pair.has_partial_parent:  # No schema declares such a key, so the classifier has no example of one.
            confidence = round(0.5 + 0.4 * pair.containment, 3)
            keys.append(Key.from_columns([(child, parent)], pair.containment, "partial", confidence=confidence))
            continue
        child_vector, parent_vector = content_vectors.get(child.iri), content_vectors.get(parent.iri)
        content_similarity = 0.0 if child_vector is None or parent_vector is None else child_vector @ parent_vector
        key_features = pair.to_features(others, content_similarity, name_vectors[child] @ name_vectors[parent])
        keys.append(Key.from_columns([(child, parent)], pair.containment, "classifier", features=key_features))
    return keys
