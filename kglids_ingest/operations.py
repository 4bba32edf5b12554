"""Data preparation operations: the built-in ones of operations.toml, and those declared in a kgfarm.toml."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from kglids_ingest.errors import InputError, make_unknown_name_error
from kglids_ingest.rdf import RESOURCE, Iri

KIND_CLASSES = {"cleaning": "farm:DataCleaning", "transformation": "farm:DataTransformation"}
_FIELDS = ("kind", "group", "calls", "step")


@dataclass(frozen=True)
class Operation:
    """An entry of `[operations]`. Stored fingerprints hash its repr, so a rename invalidates every pipeline."""

    name: str
    kind: str
    group: str
    calls: tuple[str, ...]
    step: str

    @property
    def iri(self) -> Iri:
        return RESOURCE / "operation" / self.name


def parse_operations(entries: Mapping[str, Any]) -> dict[str, Operation]:
    """Parse `entries`, the `[operations.NAME]` tables of a TOML file. Raise `InputError` for an invalid one."""
    if not isinstance(entries, Mapping):
        raise InputError(f"'operations' must be a TOML table, got {entries!r}. Declare each as [operations.NAME].")
    return {name: _parse_operation(name, entry) for name, entry in entries.items()}


def _parse_operation(name: str, entry: object) -> Operation:
    section = f"[operations.{name}]"
    if not name.isidentifier():
        raise InputError(f"{section}: the name must consist of letters, digits and underscores, got {name!r}.")
    if not isinstance(entry, Mapping):
        raise InputError(f"{section} must be a TOML table with the fields 'kind' and 'calls', got {entry!r}.")
    for field in entry:
        if field not in _FIELDS:
            raise make_unknown_name_error("field", field, _FIELDS, f"Correct {section}.")
    kind, calls = entry.get("kind"), entry.get("calls")
    if not isinstance(kind, str) or kind not in KIND_CLASSES:
        raise InputError(f'{section}: kind must be "cleaning" or "transformation", got {kind!r}.')
    if not isinstance(calls, list) or not calls or not all(map(_is_qualified_name, calls)):
        raise InputError(f'{section}: calls must be a list of qualified names such as ["numpy.log"], got {calls!r}.')
    group, step = entry.get("group", name), entry.get("step", calls[0])
    if not isinstance(group, str) or not group:
        raise InputError(f'{section}: group must be a non-empty string such as "encoder", got {group!r}.')
    if not _is_qualified_name(step):
        raise InputError(f"{section}: step must be the qualified name of a transformer class, got {step!r}.")
    return Operation(name, kind, group, tuple(calls), step)


def _is_qualified_name(name: object) -> bool:
    return isinstance(name, str) and "." in name and all(map(str.isidentifier, name.split(".")))


BUILTIN_OPERATIONS = parse_operations(tomllib.loads((files(__package__) / "operations.toml").read_text())["operations"])
