"""Normalizes and compares the names of columns and tables."""

import re
import unicodedata
from functools import lru_cache

from kgfarm.catalog.groups.naming import strip_wildcards
from kgfarm.catalog.name_embeddings import canonicalize_token
from kglids_ingest.identifiers import tokenize_name

type NameTokens = tuple[str, ...]

ID_WORDS = frozenset({"id", "key", "fk", "pk", "sk", "uuid", "guid"})
KEY_WORDS = ID_WORDS | {"code", "number", "ref"}
_STOP_WORDS = frozenset({"of", "the", "via", "tbl", "dim", "fact", "data", "dataset", "table", "raw", "csv", "column"})
_ROW_NUMBER_NAME = re.compile(r"(unnamed|index|row|row ?(names|id|number)|level 0|index level 0)( \d+)*|")
_PLACEHOLDER_WORD = re.compile(r"(?!id$)[a-z]{1,2}|col(umn)?|fi?e?ld|var(iable)?|att(r|ribute)?|feat(ure)?|unnamed")
_KEY_SUFFIX = re.compile(r"(.{2,}?)(id|key|code|number|num)")
_KEY_SUFFIX_EXCEPTIONS = re.compile(
    r".*(paid|said|valid|solid|rapid|humid|acid|fluid|liquid|hybrid|lipid|covid|roid|void)|grid"
    r"|(tur|mon|don|hoc|joc|whis)key|platinum|(en|de|uni)code"
)


def _split_key_suffix(token: str) -> NameTokens:
    """Split a key word off the end of `token`: `custkey` becomes cust, key."""
    match = None if token in KEY_WORDS or _KEY_SUFFIX_EXCEPTIONS.fullmatch(token) else _KEY_SUFFIX.fullmatch(token)
    return match.groups() if match else (token,)


@lru_cache(maxsize=1 << 16)
def normalize_name(name: str) -> NameTokens:
    """Return the canonical tokens of `name`, without accents, numbers or stop words."""
    unaccented = "".join(char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    tokens = [*_split_key_suffix(token) for token in tokenize_name(unaccented)]
    return tuple(canonicalize_token(token) for token in tokens if not token.isdigit() and token not in _STOP_WORDS)


@lru_cache(maxsize=1 << 16)
def get_name_stem(name: str) -> NameTokens:
    """Return the subject of `name`: customer for `CustomerID` and for `c_custkey`, and no token for `id`."""
    tokens = [token for token in normalize_name(name) if token not in KEY_WORDS]
    return tuple([token for token in tokens if len(token) > 2 or not token.isascii()] or tokens)


def get_table_title(name: str) -> str:
    """Return a table's `name` without its directory, its extensions and, for a group, its wildcards."""
    return strip_wildcards(name).rpartition("/")[2].partition(".")[0]


def is_key_name(name: str, suffixes: frozenset[str] = KEY_WORDS) -> bool:
    tokens = normalize_name(name)
    return bool(tokens) and (tokens[-1] in suffixes or tokens[0] in ID_WORDS)


def get_id_subject(name: str) -> NameTokens:
    """Return the tokens before the first key word: team for `team_number`, `team_id_old` and `teamIDold`."""
    tokens = normalize_name(name)
    indices = (index for index, token in enumerate(tokens) if token in KEY_WORDS or token.startswith("id"))
    return tokens[: next(indices, 0)]


@lru_cache(maxsize=1 << 16)
def is_row_number_name(name: str) -> bool:
    """Return whether `name` is one that export tools use for the row numbers that they add."""
    return _ROW_NUMBER_NAME.fullmatch(" ".join(tokenize_name(name))) is not None


@lru_cache(maxsize=1 << 16)
def is_placeholder_name(name: str) -> bool:
    """Return whether `name` only numbers its column, as `C1`, `field_3` and a spreadsheet's `B` do."""
    is_numbered = any(map(str.isdigit, name)) or (len(name) == 1 and name.isupper())
    return is_numbered and all(map(_PLACEHOLDER_WORD.fullmatch, re.findall(r"[^\W\d_]+", name.lower())))


@lru_cache(maxsize=1 << 16)
def score_token_match(left: str, right: str) -> float:
    """Return 1 for equal tokens, and less for an abbreviation, a part of a compound or a different ending."""
    if left == right:
        return 1.0
    short, long = sorted((left, right), key=len)
    if len(short) >= 3 and (long.startswith(short) or (len(short) >= 4 and short in long)):
        return 0.8
    return 0.6 if len(short) >= 5 and long.startswith(short[: max(5, len(short) - 2)]) else 0.0


@lru_cache(maxsize=1 << 17)
def score_overlap(tokens: NameTokens, reference: NameTokens) -> float:
    """Return the fraction of `tokens` that occur in `reference`, with partial credit for inexact matches."""
    if not tokens or not reference:
        return 0.0
    if "".join(tokens) == "".join(reference):
        return 1.0
    return sum(max(score_token_match(token, other) for other in reference) for token in tokens) / len(tokens)


def score_name_similarity(left: NameTokens, right: NameTokens) -> float:
    return (score_overlap(left, right) + score_overlap(right, left)) / 2
