"""Matches the columns of a table or a frame to the catalog's joinable columns, by values and names."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

import numpy as np

from kgfarm.catalog.keys.features import score_names
from kgfarm.catalog.keys.inverted_index import get_value_index
from kgfarm.catalog.keys.name_matching import NameTokens, normalize_name, score_overlap
from kgfarm.catalog.keys.profiles import Catalog, CatalogColumn, CatalogTable
from kglids_ingest.rdf import Iri

_QUERY_HASHES = 256
_HITS_PER_COLUMN = 24


class ColumnMatch(NamedTuple):
    left: CatalogColumn
    right: CatalogColumn
    containment: float
    confidence: float
    """From 0 to 1, the confidence that both columns have the same domain."""
    has_distinctive_values: bool = False


def can_join(column: CatalogColumn) -> bool:
    return column.can_be_foreign_key or (column.is_date and column.distinct_count > 0)


def find_candidate_tables(catalog: Catalog, table: CatalogTable, limit: int) -> list[Iri]:
    """Return up to `limit` tables that may be joinable to `table`, ranked by the value index alone."""
    index, best_scores = get_value_index(catalog), defaultdict[Iri, float](float)
    for column in filter(can_join, table.columns.values()):
        hits = index.find_hits(column, _QUERY_HASHES)
        value_weight = 1 if column.is_distinctive or column.is_date else 0.3
        value_scores = np.minimum(hits.common_value_counts / 10, 1) * value_weight
        scores = hits.containment**0.5 * (hits.name_overlap + value_scores)
        scores *= np.where(index.fields["identifies"][hits.column_ids], 1, 0.6)
        # Prefer a table that is not a copy of this one, and a parent with a high coverage.
        scores *= np.where(index.fields["header"][hits.column_ids] == table.header_hash, 0.3, 1)
        scores *= 1 + 0.1 * np.minimum(column.distinct_count / index.fields["distinct"][hits.column_ids], 1)
        scores *= 1 if column.has_key_name or column.distinct_count >= 10 else 0.6
        for hit in np.argsort(-scores, kind="stable")[: max(_HITS_PER_COLUMN, limit // 2)]:
            iri = index.get_table(hits.column_ids[hit])
            best_scores[iri] = max(best_scores[iri], scores[hit])
    candidates = [iri for iri, score in best_scores.items() if score > 0]
    return sorted(candidates, key=lambda iri: (-best_scores[iri], iri))[:limit]


def find_tables_with_header(catalog: Catalog, table: CatalogTable, limit: int) -> list[Iri]:
    """Return up to `limit` tables with the columns of `table`, the closest in row count first."""
    index = get_value_index(catalog)
    column_ids = np.flatnonzero(index.fields["header"] == table.header_hash)
    iris = set(map(index.get_table, column_ids.tolist()))
    return sorted(iris, key=lambda iri: (abs(catalog.tables[iri].row_count - table.row_count), iri))[:limit]


def match_columns(left_columns: Iterable[CatalogColumn], right_columns: Iterable[CatalogColumn]) -> list[ColumnMatch]:
    """Return the pairs that names or values support, with the most probable first."""
    pairs = product(left_columns, right_columns)
    matches = filter(None, [_match_pair(left, right) for left, right in pairs if left.is_date == right.is_date])
    return sorted(matches, key=lambda pair: (-pair.confidence * pair.containment, pair.left.name, pair.right.position))


def have_same_name(left: CatalogColumn, right: CatalogColumn) -> bool:
    return normalize_name(left.name) == normalize_name(right.name) != ()


def has_subject(column: CatalogColumn) -> bool:
    """Return whether the name says what `column` identifies, unlike `id`, `code` or `name`."""
    return column.stem not in ((), ("name",))


def _match_pair(left: CatalogColumn, right: CatalogColumn) -> ColumnMatch | None:
    is_distinctive = _are_values_distinctive(left, right)
    name_score = _score_names(left, right, is_distinctive)
    if name_score < 0.5 and not is_distinctive:
        return None
    containment = left.estimate_containment(right)
    common_count = containment * left.distinct_count
    # A lower name score requires a higher containment.
    min_containment = 0 if name_score >= 0.8 else 0.05 if is_distinctive and has_subject(left) else 0.5
    has_overlap = common_count >= 10 or (containment >= 0.5 and right.can_be_primary_key)
    if name_score >= 0.5 and containment > min_containment:
        confidence = max(0.2 + 0.8 * name_score, 0.9 * (is_distinctive and common_count >= 5))
    elif is_distinctive and has_overlap and (not left.is_integer or containment >= 0.5):
        confidence = 0.5 + 0.03 * min(common_count, 10)
    else:
        return None
    is_constant = left.distinct_count == 1 and left.row_count > 20  # Every row would get the same features.
    confidence *= 0.5 if left.is_date or is_constant else 1
    return ColumnMatch(left, right, containment, confidence, is_distinctive)


def _are_values_distinctive(left: CatalogColumn, right: CatalogColumn) -> bool:
    """A dense range of integers contains any other integers in that range, and the numerals among any text."""
    if right.is_integer and (not left.is_integer or right.max - right.min < 5 * right.distinct_count):
        return False
    return left.is_date or left.is_distinctive


def _score_names(left: CatalogColumn, right: CatalogColumn, has_distinctive_values: bool) -> float:
    """Without distinctive values, the names must denote the same thing. Having a word in common is not enough."""
    score = score_names(left, right)
    if have_same_name(left, right):
        # A name with no subject identifies the rows of its own table, whatever they are.
        is_own_id = right.can_be_primary_key or normalize_name(right.name) == ("id",)
        return max(score, 0.9) if has_subject(left) else 0.5 * (has_distinctive_values or not is_own_id)
    subjects = [right.stem, right.table.title] if right.can_be_primary_key else [right.stem]
    return score if has_distinctive_values or any(_denotes_subject(left.stem, subject) for subject in subjects) else 0.0


def _denotes_subject(name: NameTokens, subject: NameTokens) -> bool:
    """Return whether `name` is `subject`, or a role of it: `home_team` is a team, but `team_type` is not."""
    if not name or not subject:
        return False
    has_same_head = score_overlap(name[-1:], subject[-1:]) >= 0.8 or "".join(name) == "".join(subject)
    return has_same_head and score_overlap(subject, name) >= 0.8
