"""Finds the entities that have no table and occur in several roles, as a team does in `home_team` and `away_team`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations, groupby
from typing import NamedTuple

from kgfarm.catalog.keys.name_matching import KEY_WORDS, NameTokens
from kgfarm.catalog.keys.profiles import CatalogColumn
from kgfarm.catalog.name_embeddings import canonicalize_token, singularize_token
from kgfarm.catalog.times.table_keys import TableKeys
from kglids_ingest.identifiers import tokenize_name

_ROLE_WORDS = frozenset(
    {"home", "away", "host", "guest", "visitor", "visiting", "opponent", "winner", "loser", "winning", "losing"}
    | {"from", "to", "source", "src", "target", "origin", "destination", "dest", "dst", "start", "end"}
    | {"pickup", "dropoff", "departure", "arrival", "sender", "receiver", "recipient", "buyer", "seller"}
    | {"payer", "payee", "caller", "callee"}
)
_CATEGORY_WORDS = frozenset(
    {"status", "state", "stage", "type", "kind", "category", "class", "level", "grade", "color", "colour", "size"}
    | {"result", "reason", "value", "time", "month", "day"}
)
_MIN_DISTINCT_COUNT = 10
_MIN_OVERLAP = 0.7


class RoleEntity(NamedTuple):
    name: str
    columns: list[CatalogColumn]
    """The first one defines the entity."""


def find_role_entities(dataset: Iterable[TableKeys]) -> Iterator[RoleEntity]:
    """Yield each subject that one table has in two roles, with all columns of `dataset` that have its values."""
    columns_by_subject = defaultdict[NameTokens, list[CatalogColumn]](list)
    for column in (*_select_columns(keys) for keys in dataset):
        columns_by_subject[tuple(map(canonicalize_token, _get_subject(column)))].append(column)
    for columns in columns_by_subject.values():
        roles = [column for column in columns if _get_role(column) and column.distinct_count >= _MIN_DISTINCT_COUNT]
        pairs = (*combinations(group, 2) for _, group in groupby(roles, key=lambda column: column.table))
        if first := next((left for left, right in pairs if _have_common_values(left, right)), None):
            others = [column for column in columns if column is not first and _have_common_values(first, column)]
            yield RoleEntity(" ".join(_get_subject(first)), [first, *others])


def _select_columns(keys: TableKeys) -> Iterator[CatalogColumn]:
    """Yield the repeating ids and names that no key explains.

    A role has one entity: its id, or else its first name. Other columns, as `winner_country` is, are its attributes.
    """
    ids, seen_roles = keys.entity_columns, set[str]()
    names = [column for column in keys.table.columns.values() if column.is_text and not column.has_key_name]
    for column in dict.fromkeys([*ids, *names]):
        role, subject = _get_role(column), _get_subject(column)
        is_category = bool(subject) and singularize_token(subject[-1]) in _CATEGORY_WORDS
        if role in seen_roles or (is_category and column not in ids):
            continue
        seen_roles |= {role} if role else set()
        if subject and not (column.can_be_primary_key or keys.is_in_key(column.name)):
            yield column


def _get_role(column: CatalogColumn) -> str | None:
    return next((token for token in tokenize_name(column.name) if token in _ROLE_WORDS), None)


def _get_subject(column: CatalogColumn) -> list[str]:
    """Return the words of the name without its role and key words: station for `start_station_id`."""
    tokens = tokenize_name(column.name)
    return [token for token in tokens if token not in _ROLE_WORDS and canonicalize_token(token) not in KEY_WORDS]


def _have_common_values(left: CatalogColumn, right: CatalogColumn) -> bool:
    if not all(column.has_key_name or column.is_distinctive for column in (left, right)):
        return False
    return max(left.estimate_containment(right), right.estimate_containment(left)) >= _MIN_OVERLAP
