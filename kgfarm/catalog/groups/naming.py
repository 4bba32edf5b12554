"""The names and IRIs of table groups, which derive from the names of their members."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import takewhile

from kgfarm.catalog.tables import TableRecord
from kglids_ingest.hashing import make_fingerprint
from kglids_ingest.identifiers import tokenize_name
from kglids_ingest.rdf import Iri
from kglids_ingest.tables.readers.formats import COMPRESSION_SUFFIXES, FORMAT_BY_SUFFIX
from kglids_ingest.tasks import get_parent_directory

_CALENDAR_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september", "october", "november"),
    *("december", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"),
)
_CALENDAR_RANKS = {variant: rank for rank, name in enumerate(_CALENDAR_NAMES) for variant in (name, name[:3])}
_VARIABLE_WORDS = "|".join([*_CALENDAR_RANKS, "sept|qtr|quarter|train(?:ing)?|test(?:ing)?|val(?:id|idation)?|holdout"])
_WORD_BOUNDARY = r"(?:(?<![^\W\d_])|(?![^\W\d_])|(?-i:(?<=[a-z])(?=[A-Z])))"
# A version number such as `v2` is not variable: versions are not parts.
_VARIABLE = (
    r"(?:[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}"
    rf"|(?<!\d)(?<![\W_]v)(?<!^v)\d+(?:(?:st|nd|rd|th){_WORD_BOUNDARY})?"
    rf"|{_WORD_BOUNDARY}(?!v\d)(?:{_VARIABLE_WORDS}|[a-z]){_WORD_BOUNDARY})"
)
_EXTENSION = rf"(?:{'|'.join(map(re.escape, [*FORMAT_BY_SUFFIX, *COMPRESSION_SUFFIXES]))})+(?=/|$)"
_VARIABLE_RUN = re.compile(rf"{_VARIABLE}(?:[-_. ]*{_VARIABLE})*", re.IGNORECASE)
_PIECE = re.compile(rf"{_EXTENSION}|{_VARIABLE_RUN.pattern}|[^\W\d_]+?{_WORD_BOUNDARY}|.", re.IGNORECASE)
_EXTENSION_OR_VARIABLE = re.compile(f"({_EXTENSION})|{_VARIABLE}", re.IGNORECASE)
_SCHEMA_HASH_LENGTH = 8


def get_local_name(table: TableRecord) -> str:
    """Return the name of `table` within its directory: `sales.csv`, or `sales.xlsx/January` for a sheet."""
    return table.name.removeprefix(get_parent_directory(table.file)).lstrip("/")


@lru_cache(maxsize=1 << 16)
def get_name_template(name: str) -> str:
    """Return the words of `name` that are equal in all parts of a table: "sales" for `Sales_2024-Q1.csv`."""
    return "_".join(tokenize_name(_EXTENSION_OR_VARIABLE.sub(" ", name)))


def mask_variables(name: str) -> str:
    """Replace each token of `name` that can vary among the parts of a table: `Sales_*-**.csv`."""
    return _EXTENSION_OR_VARIABLE.sub(lambda match: match[1] or "*", name)


def make_calendar_sort_key(name: str) -> list[tuple[int, str]]:
    """Return a key that sorts numbers by value, and the names of months and weekdays in calendar order."""
    tokens = tokenize_name(name)
    key = [(int(token), "") if token.isdecimal() else (_CALENDAR_RANKS.get(token, -1), token) for token in tokens]
    return [*key, (-2, name)]


def make_name_pattern(names: Sequence[str]) -> str:
    """Return `names` as one pattern, with `*` where they differ."""
    pieces = [_PIECE.findall(name) for name in names]
    if len(set(map(len, pieces))) == 1:
        pattern = "".join(column[0] if len(set(column)) == 1 else "*" for column in zip(*pieces, strict=True))
    else:
        prefix = _find_common_prefix(pieces)
        suffix = _find_common_prefix([name_pieces[len(prefix) :][::-1] for name_pieces in pieces])
        pattern = "".join([*prefix, "*", *reversed(suffix)])
    return re.sub(r"\*([-_ ]*\*)+", "*", pattern)


def _find_common_prefix(sequences: Sequence[list[str]]) -> list[str]:
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*sequences, strict=False))]


def strip_wildcards(name: str) -> str:
    """Return a group's short name: `sales` for `sales_*.csv` and `sales/*.csv`. Return other names unchanged."""
    if "*" not in name:
        return name
    segments = re.sub(_EXTENSION, "", re.sub(r"#\d+$", "", name), flags=re.IGNORECASE).split("/")
    return "/".join(filter(None, (re.sub(r"[\W_]*\*[\W_]*", "_", part).strip("_") for part in segments))) or "table"


def make_group_iri(member: TableRecord, template: str, column_names: Iterable[str]) -> Iri:
    """Return the IRI of a group, which any one `member` determines. Members with unrelated names have no `template`."""
    directory = member.source.make_iri("table", get_parent_directory(member.file))
    return directory / f"{template}*{make_fingerprint(sorted(column_names))[:_SCHEMA_HASH_LENGTH]}"


def parse_group_iri(iri: Iri) -> tuple[str, str] | None:
    """Return the directory's IRI and the encoded template from a group's `iri`, or None for another IRI."""
    match = re.fullmatch(rf"(.*)/([^/]*)%2A[\da-f]{{{_SCHEMA_HASH_LENGTH}}}", iri)
    return (match[1], match[2]) if match else None
