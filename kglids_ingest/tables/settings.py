"""The table settings of a `kgfarm.toml`, each of which overrides a detected value."""

import codecs
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from zoneinfo import available_timezones

from kglids_ingest.errors import InputError, make_unknown_name_error
from kglids_ingest.tables.types.inference import TypeSettings
from kglids_ingest.tables.types.logical_types import LogicalType


@dataclass(frozen=True)
class TableSettings(TypeSettings):
    """Adds the settings that readers use to those of type inference. Field names are the keys in `kgfarm.toml`."""

    encoding: str | None = None
    separator: str | None = None
    quote: str | None = None
    skip_rows: int | None = None
    header: bool | None = None
    names: Sequence[str] | None = None
    footer_rows: int | None = None
    skip_long_rows: bool = False

    @classmethod
    def from_mapping(cls, entries: Mapping[str, Any]) -> TableSettings:
        for key, value in entries.items():
            if key not in _CONSTRAINTS:
                raise make_unknown_name_error("table setting", key, _CONSTRAINTS, "Correct kgfarm.toml.")
            expected, is_valid = _CONSTRAINTS[key]
            if not is_valid(value):
                raise InputError(f"`{key}` in kgfarm.toml must be {expected}, got {value!r}.")
        types = {name: LogicalType(value) for name, value in entries.get("types", {}).items()}
        return cls(**{**entries, "types": types})


def _is_encoding(value: object) -> bool:
    try:
        return isinstance(value, str) and isinstance(codecs.decode(b"", value), str)
    except LookupError, TypeError, ValueError:
        return False


def _is_dialect_character(value: object) -> bool:
    return isinstance(value, str) and len(value) == 1 and value.isascii() and value not in "\r\n\0"


def _is_string_list(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


_BOOLEAN = ("true or false", lambda value: isinstance(value, bool))
_COUNT = ("a non-negative integer", lambda value: type(value) is int and value >= 0)
_CONSTRAINTS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "encoding": ('the name of an encoding, such as "cp1252"', _is_encoding),
    "separator": ('one ASCII character, such as ";" or "\\t"', _is_dialect_character),
    "quote": ('one ASCII character, or "" for none', lambda value: value == "" or _is_dialect_character(value)),
    "skip_rows": _COUNT,
    "header": _BOOLEAN,
    "names": ("a list of column names", _is_string_list),
    "footer_rows": _COUNT,
    "skip_long_rows": _BOOLEAN,
    "decimal": ('"." or ","', lambda value: value in (".", ",")),
    "day_first": _BOOLEAN,
    "time_zone": (
        'a time zone such as "Europe/Paris"',
        lambda value: isinstance(value, str) and value in available_timezones(),
    ),
    "missing": ('a list of strings, such as ["NA", "-999"]', _is_string_list),
    "types": (
        f"a table of column names and types ({', '.join(LogicalType)})",
        lambda value: isinstance(value, Mapping) and all(name in LogicalType for name in value.values()),
    ),
}
