"""Lookup tables from library.toml, which describes the functions and classes of data science libraries."""

import tomllib
from collections.abc import Iterable
from functools import lru_cache
from importlib.resources import files

from kglids_ingest.operations import Operation

_TABLES = tomllib.loads(files(__package__).joinpath("library.toml").read_text("utf-8"))


def _invert_table(table: str) -> dict[str, str]:
    return {member: key for key, members in _TABLES[table].items() for member in members}


METHODS, FUNCTIONS, ESTIMATORS, IDIOMS = map(_invert_table, ["methods", "functions", "estimators", "idioms"])
ALIASES: dict[str, str] = _TABLES["aliases"]
SIGNATURES: dict[str, list[str]] = _TABLES["signatures"]
MODEL_LIBRARIES: list[str] = _TABLES["options"]["model_libraries"]
TEXT_ENCODERS: tuple[str, ...] = tuple(_TABLES["options"]["text_encoders"])


@lru_cache(maxsize=8192)
def get_short_name(name: str) -> str:
    """Return `library.callable` for a dotted `name`, which is stable when a release moves it to another module."""
    return f"{name.partition('.')[0]}.{name.rpartition('.')[2]}"


@lru_cache(maxsize=8192)
def get_estimator_kind(name: str) -> str:
    parts = name.split(".")
    keys = [get_short_name(name), ".".join(parts[:2]), parts[0]]
    keys += (key for key in ESTIMATORS if key[0] == "*" and name.endswith(key[1:]))
    return next((ESTIMATORS[key] for key in keys if key in ESTIMATORS), "model")


def index_operations(operations: Iterable[Operation]) -> dict[str, Operation]:
    """Map the short name of each call to its operation. A later operation overrides an earlier one."""
    return {get_short_name(call): operation for operation in operations for call in operation.calls}
