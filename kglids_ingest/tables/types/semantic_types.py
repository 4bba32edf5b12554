"""Classifies text columns, and detects identifier and categorical columns."""

import re

from kglids_ingest.embeddings.column.sampling import ColumnSample
from kglids_ingest.identifiers import tokenize_name
from kglids_ingest.tables.types.logical_types import LogicalType

_KEY_TOKENS = {"id", "key", "uuid", "guid", "pk", "fk", "identifier", "sku", "isbn", "ssn", "asin"}
_NUMBERING_TOKENS = {"no", "nr", "num", "number", "code", "index", "idx", "row", "rownames", "unnamed", "serial"}
_ENTITY_TOKENS = {
    *("name", "surname", "firstname", "lastname", "author", "artist", "director", "player", "person"),
    *("city", "town", "country", "state", "county", "province", "region", "district", "continent", "nation"),
    *("location", "place", "capital", "company", "brand", "manufacturer", "publisher", "team", "airline"),
}
_NAME_PARTICLES = {"of", "the", "and", "de", "del", "da", "di", "du", "la", "le", "van", "von", "der", "al", "s"}
_WORD = re.compile(r"[^\W\d_]+")
_UNSPACED_SCRIPT = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]")  # Thai, Japanese and Chinese.
_INSPECTED_VALUES = 32


def infer_text_type(name: str, sample: ColumnSample, distinct_count: int) -> LogicalType:
    texts = sample.values[:_INSPECTED_VALUES].tolist()
    if not texts:
        return LogicalType.STRING
    if sum(map(_is_proper_name, texts)) >= 0.7 * len(texts):
        # Male and Married are capitalized too, so few values also need an entity token in `name` or several words.
        are_full_names = distinct_count > 4 and sum(" " in text for text in texts) >= 0.8 * len(texts)
        if _ENTITY_TOKENS.intersection(tokenize_name(name)) or distinct_count > 20 or are_full_names:
            return LogicalType.NAMED_ENTITY
    return LogicalType.NATURAL_LANGUAGE_TEXT if sum(map(_is_prose, texts)) >= 0.5 * len(texts) else LogicalType.STRING


def _is_proper_name(text: str) -> bool:
    if len(text) > 80 or not text[0].isupper() or any(map(str.isdigit, text)):
        return False
    if text.isupper():
        return len(text) > 4 and "_" not in text
    return all(word[0].isupper() or word in _NAME_PARTICLES for word in _WORD.findall(text))


def _is_prose(text: str) -> bool:
    tokens = text[:200].split()
    if len(tokens) < 4:
        return not text.isascii() and len(_UNSPACED_SCRIPT.findall(text)) >= 10
    return sum(token.strip(".,!?;:").isalpha() for token in tokens) >= max(4, 0.5 * len(tokens))


def is_identifier(
    name: str, logical_type: LogicalType, non_null_count: int, distinct_count: int, sample: ColumnSample
) -> bool:
    """Return whether a column identifies rows, of its own table or of another, rather than measuring them."""
    if logical_type not in (LogicalType.INT, LogicalType.STRING) or not non_null_count:
        return False
    tokens = [token for token in tokenize_name(name) if not token.isdigit()]
    if tokens and (tokens[-1] in _KEY_TOKENS or tokens[0] == "id"):
        return True
    if distinct_count < non_null_count or non_null_count < 3:
        return False
    if tokens and (tokens[-1] in _NUMBERING_TOKENS or (tokens[-1].endswith("id") and non_null_count >= 10)):
        return True
    if logical_type == LogicalType.STRING:
        return non_null_count >= 20 and not any(" " in text for text in sample.values[:_INSPECTED_VALUES])
    minimum, maximum = sample.values[0], sample.values[-1]
    are_years = minimum >= 1500 and maximum <= 2200
    return bool(non_null_count >= 20 and maximum - minimum < 1.05 * non_null_count and not are_years)


def is_categorical(logical_type: LogicalType, non_null_count: int, distinct_count: int) -> bool:
    if logical_type in (LogicalType.FLOAT, LogicalType.DATE) or not non_null_count:
        return False
    if logical_type == LogicalType.BOOLEAN:
        return True
    if logical_type == LogicalType.INT:
        return distinct_count <= min(20, non_null_count / 2)
    return distinct_count <= max(min(50, non_null_count * 0.7), min(1000, non_null_count / 10))
