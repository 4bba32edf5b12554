"""The features of a key candidate, which are the input of the key classifier."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from kgfarm.catalog.keys.name_matching import (
    NameTokens,
    is_placeholder_name,
    normalize_name,
    score_overlap,
    score_token_match,
)
from kgfarm.catalog.keys.profiles import CatalogColumn, CatalogTable
from kgfarm.catalog.keys.value_evidence import score_value_fit, score_value_rarity
from kglids_ingest.tables.sketch import containment

_PERSON_WORDS = frozenset({"employee", "user", "person", "member", "account", "agent"})
_ROLE_WORDS = frozenset(
    {"manager", "supervisor", "boss", "report", "rep", "representative", "agent", "owner", "author", "by"}
    | {"assignee", "assigned", "creator", "sender", "receiver", "recipient", "buyer", "seller", "mentor"}
)
_RELATION_WORDS = frozenset({"parent", "previous", "prev", "preceding", "next", "from", "original", "reply", "root"})


class KeyFeatures(NamedTuple):
    """The first eight are F1 to F8 of the KGFarm thesis. The field names are stored in the graph.

    A stored model reads features by index, so new ones are appended. A graph from an earlier release lacks them.
    """

    content_similarity: float
    name_similarity: float
    in_range: float
    size_ratio: float
    parent_uniqueness: float
    child_uniqueness: float
    parent_key_name: float
    child_key_name: float
    containment: float
    coverage: float
    distinctiveness: float
    reach: float
    table_match: float
    name_score: float
    parent_primacy: float
    ownership_gap: float
    same_table: float
    prior: float
    prior_lead: float
    opaque_name: float
    value_fit: float
    value_rarity: float
    value_prior: float
    value_lead: float
    sibling_lead: float
    parent_count: float
    child_referenced: float
    alternate_parent: float
    expected_coverage: float
    child_cardinality: float
    child_position: float
    parent_position: float
    parent_label: float
    title_overlap: float
    integer_fraction: float


MAX_CANDIDATES_PER_COLUMN = 3
VALUE_MATCH_SCORE = 0.7
"""Distinctive values support a pair as much as a name match with this score."""


def _is_role_reference(child: CatalogColumn, parent: CatalogColumn) -> bool:
    """Return whether `child` is named for a role of the parent's rows, such as manager or previous."""
    tokens = normalize_name(child.name)
    if _ROLE_WORDS.isdisjoint(tokens) and _RELATION_WORDS.isdisjoint(tokens):
        return False
    if _ROLE_WORDS.intersection(tokens) and _PERSON_WORDS.intersection(parent.table.title[-1:] + parent.stem):
        return True
    return child.table is parent.table and set(child.stem) <= _RELATION_WORDS | _ROLE_WORDS | {"to"}


def _score_subject_match(child: CatalogColumn, subject: NameTokens) -> float:
    """Score how well the name of `child` denotes `subject`. The last token counts most: `first_move` is a move.

    The name of the child's table can supply the other tokens, as in `areas.park_id` for `area_parks`.
    """
    if not child.stem or not subject:
        return 0.0
    recall, precision = score_overlap(subject, child.stem), score_overlap(child.stem, subject)
    if head_score := max(score_token_match(child.stem[-1], subject[-1]), recall == precision == 1):
        recall = max(recall, score_overlap(subject, child.stem + child.table.title))
        return head_score * (0.45 + 0.35 * recall + 0.2 * precision)
    return recall * (0.4 + 0.3 * precision)


def score_names(child: CatalogColumn, parent: CatalogColumn) -> float:
    """Score from 0 to 1 how strongly the names indicate that `child` refers to `parent`."""
    if child.name != parent.name and is_placeholder_name(child.name) and is_placeholder_name(parent.name):
        return 0.0  # Their numbers, which stems omit, are all that distinguishes them.
    title, is_role = parent.table.title, _is_role_reference(child, parent)
    has_common_token = score_overlap(child.stem, parent.stem + title) > 0
    if not (has_common_token or is_role or "".join(child.stem) in ("".join(parent.stem), "".join(title))):
        return 0.0  # The fast path, which most pairs take.
    table_score = _score_subject_match(child, title)
    column_score = _score_subject_match(child, parent.stem) if parent.stem != ("name",) else 0.0
    # A match with the table's name supports its primary key, not every column that happens to be unique.
    is_leading = parent.is_primary_key if parent.table.primary_key else parent.position == 0
    id_score = max(parent.primary_key_score, 0.9 * is_leading, 0.7 * parent.has_key_name, 0.3)
    is_extension = child.table is not parent.table and score_overlap(title, child.table.title) == 1
    column_score *= 0.85 + 0.15 * max(table_score, is_extension)
    score = max(column_score, table_score * id_score, 0.7 * id_score * is_role)
    if not child.is_integer or child.has_key_name or is_role:
        return score
    # An integer named `max_speed` or `ordercount` is a measurement, even if a table has a similar name.
    is_primary_key = parent.primary_key_score >= 0.7 and child.table is not parent.table
    spans_parent = score_range(child, parent) >= 0.9 and 2 * child.distinct_count >= parent.distinct_count >= 8
    if is_primary_key and spans_parent and child.stem[-1:] == title[-1:]:
        return score  # The exception is a column like `home_team` whose values span all teams.
    subjects = (parent.stem, title) if is_primary_key else (parent.stem,)
    return score if any(_is_abbreviation(child.stem, subject) for subject in subjects) else score / 3


def _is_abbreviation(name: NameTokens, subject: NameTokens) -> bool:
    """Return whether `name` equals or abbreviates `subject`, token by token."""
    return len(name) == len(subject) and all(map(str.startswith, subject, name, strict=True))


def are_measurements(child: CatalogColumn, parent: CatalogColumn) -> bool:
    """Return whether two integer columns overlap only as two copies of one measurement would."""
    if not parent.is_integer or parent.has_key_name or child.has_key_name:
        return False
    if parent.has_opaque_name and parent.distinct_count == parent.row_count:
        return False  # It may be an id, whose name would exempt it.
    return child.uniqueness > 0.5 and parent.max - parent.min > 2 * parent.distinct_count


def score_range(child: CatalogColumn, parent: CatalogColumn) -> float:
    """Score how close the two maxima are: 1 within 10% of the parent's range, 2 within 1%, and -1 for non-integers."""
    if not (child.is_integer and parent.is_integer):
        return -1.0
    return -math.log10(min((abs(parent.max - child.max) + 1) / (parent.max - parent.min + 1), 1))


def has_value_evidence(child: CatalogColumn, parent: CatalogColumn) -> bool:
    """Return whether `parent` is unlikely to contain the child's values by chance, as 1..N does small integers."""
    if child.is_distinctive:
        return True
    if not (child.is_integer and parent.is_integer) or child.distinct_count < 5:
        return False
    is_year = parent.min >= 1500 and parent.max <= 2200
    return parent.min >= 1000 and not is_year and child.min >= parent.min and score_range(child, parent) >= 0.5


@lru_cache(maxsize=4096)
def _score_primacy(parent: CatalogColumn) -> float:
    """Score how likely `parent` is its table's primary key, and not only a unique column."""
    if parent.table.primary_key:
        return 1.0 if parent.is_primary_key else 0.5 if parent.has_key_name else 0.3
    columns = [column for column in parent.table.columns.values() if column.can_be_foreign_key]
    score = 0.5 if parent.has_key_name else 0.3
    ids = [column for column in columns if column.can_be_primary_key and (column.has_key_name or column is columns[0])]
    if parent is max(ids, key=lambda column: (column.has_key_name, round(column.primary_key_score)), default=None):
        score = max(parent.primary_key_score, 0.85)
    elif parent in ids[:1]:
        score = 0.85
    return score * (1 if parent.distinct_count == parent.row_count else 0.85)


@lru_cache(maxsize=4096)
def _has_label(parent: CatalogColumn) -> bool:
    """Return whether another column names the rows, as in a table of entities and unlike in one of links or events."""
    others = (column for column in parent.table.columns.values() if column is not parent and column.is_text)
    return any(column.uniqueness > 0.8 and 2 * column.null_count < column.row_count for column in others)


@lru_cache(maxsize=4096)
def _score_layout(parent: CatalogColumn) -> float:
    """Score how much `parent` looks like a primary key by its position and its table's other columns."""
    first = next((column for column in parent.table.columns.values() if column.can_be_primary_key), parent)
    follows_label = parent.position == 1 and first.position == 0 and first.is_text and parent.uniqueness == 1
    score = -0.3 * parent.position if follows_label or not parent.position else -1.5 if parent is first else -3
    return score + _has_label(parent) + 0.2 * math.log(len(parent.table.columns)) - 1 - 3 * (parent.uniqueness < 1)


@lru_cache(maxsize=4096)
def _get_integer_fraction(table: CatalogTable) -> float:
    return sum(column.is_integer for column in table.columns.values()) / len(table.columns)


@dataclass(frozen=True, eq=False)
class CandidatePair:
    child: CatalogColumn
    parent: CatalogColumn
    containment: float
    name_score: float

    @classmethod
    def from_columns(cls, child: CatalogColumn, parent: CatalogColumn) -> CandidatePair:
        return cls(child, parent, containment(child.sketch, parent.sketch), score_names(child, parent))

    @property
    def coverage(self) -> float:
        """The fraction of the parent's distinct values that occur in the child."""
        parent_count = self.parent.distinct_count
        return min(self.containment * self.child.distinct_count / parent_count, 1.0) if parent_count else 0.0

    @property
    def has_partial_parent(self) -> bool:
        """Whether the parent describes only some of the child's entities, as a survey of customers does."""
        child, parent = self.child, self.parent
        if not (0.1 <= self.containment < 0.5 and self.coverage >= 0.9 and child.has_key_name and child.stem):
            return False
        has_same_name = normalize_name(child.name) == normalize_name(parent.name)
        return has_same_name and parent.uniqueness == 1 and not child.can_be_primary_key

    @property
    def parent_primacy(self) -> float:
        """An alternate key of the parent counts as its primary key for a child with the same name."""
        parent = self.parent
        is_alternate_key = parent.has_key_name and parent.stem and parent.uniqueness == 1
        has_same_name = normalize_name(self.child.name) == normalize_name(parent.name)
        return max(_score_primacy(parent), 0.85 if is_alternate_key and has_same_name else 0)

    @property
    def ownership_gap(self) -> float:
        """Positive if the child is more likely than the parent to be its table's primary key."""
        return self.child.primary_key_score * self.child.can_be_primary_key - self.parent.primary_key_score

    @cached_property
    def prior(self) -> float:
        """A hand-weighted summary of the evidence, which helps the forest generalize to unseen schemas."""
        child, parent = self.child, self.parent
        range_score = 0.15 * min(max(score_range(child, parent), 0), 3)
        value_score = VALUE_MATCH_SCORE if has_value_evidence(child, parent) else range_score
        evidence = max(self.name_score, value_score) * self.parent_primacy**0.5
        is_child_primary_key = child.can_be_primary_key and child.primary_key_score >= 0.7 and self.name_score < 0.8
        direction_weight = 0.4 if is_child_primary_key or self.ownership_gap > 0 else 1
        return evidence * direction_weight * self.containment**0.5 * (0.88 + 0.12 * self.coverage)

    @cached_property
    def value_fit(self) -> float:
        return score_value_fit(self.child, self.parent, self.containment)

    @property
    def title_overlap(self) -> float:
        """How much of the parent table's name is in the child table's, as `film` is in `film_actor`."""
        child, parent = self.child.table, self.parent.table
        return 0.0 if child is parent else score_overlap(parent.title, child.title)

    @cached_property
    def value_prior(self) -> float:
        """A hand-weighted summary of the evidence that needs no column name. Below 0, a key is unlikely."""
        is_same_table = self.child.table is self.parent.table
        return self.value_fit + _score_layout(self.parent) + 2 * self.title_overlap**2 - is_same_table

    def to_features(self, others: CandidateSet, content_similarity: float, name_similarity: float) -> KeyFeatures:
        """Compute the features. `others` are all candidates of the dataset."""
        child, parent = self.child, self.parent
        alternatives = [pair for pair in others.by_child.get(child, ()) if pair.parent is not parent]
        siblings = [
            pair for pair in others.by_table_and_parent.get((child.table, parent), ()) if pair.child is not child
        ]
        # The coverage if each of the child's rows referred to a random row of the parent.
        random_coverage = 1 - (1 - 1 / max(parent.distinct_count, 1)) ** max(child.row_count - child.null_count, 1)
        are_integers = child.is_integer and parent.is_integer
        features = KeyFeatures(
            content_similarity=content_similarity,
            name_similarity=0 if child.has_opaque_name else name_similarity,
            in_range=parent.min <= child.min and child.max <= parent.max if are_integers else True,
            size_ratio=math.log10(max(child.row_count, 1) / max(parent.row_count, 1)),
            parent_uniqueness=parent.distinct_count / max(parent.row_count, 1),
            child_uniqueness=child.uniqueness,
            parent_key_name=parent.has_key_name,
            child_key_name=child.has_key_name,
            containment=self.containment,
            coverage=self.coverage,
            distinctiveness=has_value_evidence(child, parent),
            reach=score_range(child, parent),
            table_match=_score_subject_match(child, parent.table.title),
            name_score=self.name_score,
            parent_primacy=self.parent_primacy,
            ownership_gap=self.ownership_gap,
            same_table=child.table is parent.table,
            prior=self.prior,
            prior_lead=self.prior - max((alternative.prior for alternative in alternatives), default=0),
            opaque_name=child.has_opaque_name,
            value_fit=min(max(self.value_fit, -5), 12),
            value_rarity=score_value_rarity(child, parent, self.containment),
            value_prior=min(max(self.value_prior, -5), 15),
            value_lead=self._measure_lead(alternatives, 4),
            sibling_lead=self._measure_lead(siblings, 3),
            parent_count=math.log1p(len(alternatives)),
            child_referenced=child in others.likely_parents,
            alternate_parent=others.first_parent_positions.get((child.table, parent.table), math.inf) < parent.position,
            expected_coverage=min(self.coverage / random_coverage, 1.2),
            child_cardinality=math.log10(max(child.distinct_count, 1)),
            child_position=math.log1p(child.position),
            parent_position=math.log1p(parent.position),
            parent_label=_has_label(parent),
            title_overlap=self.title_overlap,
            integer_fraction=_get_integer_fraction(child.table),
        )
        return KeyFeatures(*np.round(np.array(features, float), 3).tolist())

    def _measure_lead(self, rivals: Sequence[CandidatePair], limit: float) -> float:
        lead = self.value_prior - max((rival.value_prior for rival in rivals), default=-math.inf)
        return min(max(lead, -limit), limit)


class CandidateSet:
    """The candidates of a dataset, indexed by the ways in which they compete."""

    def __init__(self, by_child: Mapping[CatalogColumn, Sequence[CandidatePair]]) -> None:
        self.by_child = by_child
        """Each column's candidates, with the most promising first."""
        self.by_table_and_parent = defaultdict[tuple[CatalogTable, CatalogColumn], list[CandidatePair]](list)
        """The best candidates of the columns of a child table, by that table and their parent column."""
        self.likely_parents = set[CatalogColumn]()
        self.first_parent_positions: dict[tuple[CatalogTable, CatalogTable], int] = {}
        """By child table and parent table, the position of the first column that is a likely parent."""
        for child, pairs in by_child.items():
            for pair in pairs[:MAX_CANDIDATES_PER_COLUMN]:
                self.by_table_and_parent[child.table, pair.parent].append(pair)
            if pairs[0].value_prior > 2 and not child.can_be_primary_key:
                self.likely_parents.add(parent := pairs[0].parent)
                first_position = self.first_parent_positions.get((child.table, parent.table), parent.position)
                self.first_parent_positions[child.table, parent.table] = min(first_position, parent.position)


def apply_baseline_rule(features: np.ndarray) -> np.ndarray:
    """Accept the rows of `features` whose child is contained in a parent with a matching name and is no primary key."""
    rows: Any = KeyFeatures(*features.T)
    return (rows.name_score >= 0.5) & (rows.containment >= 0.8) & (rows.ownership_gap <= 0) & (rows.prior_lead >= 0)
