"""Converts feature definitions to and from JSON values."""

from dataclasses import fields, is_dataclass
from datetime import timedelta
from enum import StrEnum
from typing import Any

from kgfarm.catalog.times.model import Period, TimeColumn
from kgfarm.features import definitions
from kglids_ingest.errors import InputError
from kglids_ingest.tables.types.logical_types import LogicalType

_CLASSES = {
    cls.__name__: cls
    for cls in (*vars(definitions).values(), TimeColumn)
    if isinstance(cls, type) and is_dataclass(cls)
}
_ENUM_FIELDS = {"type": LogicalType, "period": Period}
_MICROSECOND = timedelta(microseconds=1)


def serialize_definition(definition: Any) -> Any:
    """Return `definition` as JSON values. A field that has its default is omitted."""
    if is_dataclass(definition):
        values = ((field, getattr(definition, field.name)) for field in fields(definition))
        serialized = {field.name: serialize_definition(value) for field, value in values if value != field.default}
        return {"kind": type(definition).__name__, **serialized}
    if isinstance(definition, tuple):
        return list(map(serialize_definition, definition))
    if isinstance(definition, timedelta):
        return {"microseconds": definition // _MICROSECOND}
    return definition.value if isinstance(definition, StrEnum) else definition


def deserialize_definition(serialized: Any) -> Any:
    if isinstance(serialized, list):
        return tuple(map(deserialize_definition, serialized))
    if not isinstance(serialized, dict):
        return serialized
    try:
        if "kind" not in serialized:
            return serialized["microseconds"] * _MICROSECOND
        values = {name: _ENUM_FIELDS.get(name, deserialize_definition)(value) for name, value in serialized.items()}
        return _CLASSES[values.pop("kind")](**values)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"A feature definition is invalid, or from a newer KGFarm: {error}.") from error
