"""Tokenizes column and table names, and makes names unique."""

import re
import unicodedata
from collections.abc import Container
from functools import lru_cache
from itertools import chain, count
from typing import Any

# Matches over character classes (A upper, a lower or caseless, s "s", 0 digit): IDs, HTTP in HTTPCode, Word, 12.
_TOKEN = re.compile(r"A{2,}s(?![as])|A+(?![as])|A?[as]+|0+")


def _classify_character(character: str) -> str:
    if character.isdigit():
        return "0"
    if character.isupper():
        return "A"
    if character == "s":
        return "s"
    return "a" if unicodedata.category(character)[0] in "LM" else " "


_ASCII_CLASSES = [_classify_character(chr(code)) for code in range(128)]


@lru_cache(maxsize=1 << 16)
def _split_tokens(name: str) -> tuple[str, ...]:
    name = unicodedata.normalize("NFKC", name)
    classes = name.translate(_ASCII_CLASSES) if name.isascii() else "".join(map(_classify_character, name))
    return tuple(name[match.start() : match.end()].lower() for match in _TOKEN.finditer(classes))


def tokenize_name(name: object) -> list[str]:
    """Return the lower-case tokens of `name`: `custID`, `cust_id` and `Cust ID` all give `["cust", "id"]`."""
    return list(_split_tokens(str(name)))


def make_label(name: object) -> str:
    """Return the tokens of `name` joined by spaces, or `name` itself if it has no letter or digit."""
    return " ".join(tokenize_name(name)) or str(name)


def make_unique_name(name: str, used_names: Container[str], template: str = "{}_{}", start: int = 2) -> str:
    """Return `name`, or else the first `template.format(name, number)` from `start` that is not in `used_names`."""
    candidates = chain([name], (template.format(name, number) for number in count(start)))
    return next(candidate for candidate in candidates if candidate not in used_names)


def make_natural_sort_key(name: str) -> tuple[list[Any], str]:
    """Return a key that sorts x2 before x10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,30})", name))], name
