"""Classifies abstract values, and coerces them to truth values, scalars and lists."""

from collections.abc import Iterable

from kglids_ingest.pipelines.python.abstract_objects import Instance, LibraryRef, UserFunction
from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, ConstantUnion, Statistic, Value

SCALAR_TYPES = (str, int, float, type(None))


def get_truth(value: Value) -> bool | None:
    """Return the truth value of `value`, or None if it is undecidable."""
    if isinstance(value, list | tuple | dict | range):
        return None if len(value) == 1 and UNKNOWN in value else bool(value)
    if isinstance(value, SCALAR_TYPES):
        return bool(value)
    return True if isinstance(value, Instance | UserFunction | LibraryRef) else None


def is_constant(value: Value, depth: int = 3) -> bool:
    """Return whether `value` is a scalar, or lists and tuples of scalars that are nested at most `depth` deep."""
    if isinstance(value, list | tuple):
        return depth > 0 and all(isinstance(item, SCALAR_TYPES) or is_constant(item, depth - 1) for item in value)
    return isinstance(value, SCALAR_TYPES)


def is_integer(value: Value) -> bool:
    return type(value) is int or (type(value) is float and value.is_integer())


def is_null(value: Value) -> bool:
    if isinstance(value, LibraryRef):
        return value.name.rpartition(".")[2].lower() in ("nan", "na", "nat")
    return value is None or (isinstance(value, float) and value != value)


def to_scalar(value: Value) -> Value:
    return value if isinstance(value, SCALAR_TYPES) else UNKNOWN


def to_list(value: Value) -> list[Value]:
    """Return the items of an argument that accepts either one label or several."""
    return list(value) if isinstance(value, list | tuple | range | dict) else [to_scalar(value)]


def expand_unions(values: Iterable[Value]) -> list[Value]:
    return [*(value.options if isinstance(value, ConstantUnion) else [value]) for value in values]


def join_values(values: list[Value]) -> Value:
    """Return the abstraction of one of `values`: the union of constants, or else the last frame or object."""
    if all(value is values[0] for value in values):
        return values[0]
    options = expand_unions(values)
    if all(isinstance(option, SCALAR_TYPES) for option in options):
        distinct = tuple(dict.fromkeys(options))
        return distinct[0] if len(distinct) == 1 else ConstantUnion(distinct) if len(distinct) < 100 else UNKNOWN
    lists = [value for value in values if isinstance(value, list) and is_constant(value)]
    if len(lists) > 1 and any(items != lists[0] for items in lists):
        return [*(item for item in lists[0] if all(item in items for items in lists)), UNKNOWN]
    untraced_types = (*SCALAR_TYPES, ConstantUnion, Statistic, type(UNKNOWN))
    return next((value for value in reversed(values) if not isinstance(value, untraced_types)), UNKNOWN)


def to_dict_key(value: Value) -> Value:
    return value if isinstance(value, (*SCALAR_TYPES, LibraryRef)) else UNKNOWN
