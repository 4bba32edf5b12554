"""Evaluates Python's operators and subscripts on the constants and containers that build lists of columns."""

import operator
import re
from collections.abc import Callable

from kglids_ingest.pipelines.lineage import UNKNOWN_TEXT
from kglids_ingest.pipelines.python.abstract_frames import AbstractFrame, GroupedFrame, RowEstimate, resolve_dtypes
from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, Dtype, SetValue, Statistic, Value, Vector
from kglids_ingest.pipelines.python.coercion import SCALAR_TYPES, is_constant, to_scalar

MAX_ITEMS = 20_000
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
SET_OPERATORS = {"difference": "sub", "union": "or_", "intersection": "and_"}
EVALUATION_ERRORS = (TypeError, ValueError, ArithmeticError, LookupError)


def try_call(function: Callable[..., Value], *args: Value) -> Value:
    """Return `function(*args)`, or `UNKNOWN` if it raises or its result is too large."""
    try:
        result = function(*args)
        size = len(result) if isinstance(result, str | list | tuple | range) else 0
    except EVALUATION_ERRORS:
        return UNKNOWN
    if type(result) in (int, float) and RowEstimate in map(type, args):
        return RowEstimate(result) if abs(result) < 2**64 else UNKNOWN
    is_large = size > MAX_ITEMS or (type(result) is int and result.bit_length() > 64)
    return UNKNOWN if is_large or isinstance(result, complex) else result


def list_items(value: Value) -> list[Value]:
    """Return the items that a loop over `value` yields."""
    if isinstance(value, list | tuple | range | dict) or (type(value) is str and UNKNOWN_TEXT not in value):
        return list(value)
    if isinstance(value, GroupedFrame) and not value.is_window:
        return [(UNKNOWN, value.frame.copy())]
    return list(value.labels) if isinstance(value, AbstractFrame) and value.kind == "frame" else [UNKNOWN]


def to_text(value: Value) -> str:
    return str(value) if isinstance(value, SCALAR_TYPES) and type(value) is not RowEstimate else UNKNOWN_TEXT


def to_set(items: list[Value]) -> SetValue:
    return SetValue(dict.fromkeys(map(to_scalar, items)))


def contains_item(container: Value, item: Value) -> Value:
    if isinstance(container, str):
        is_decidable = isinstance(item, str) and (UNKNOWN_TEXT not in container or item in container)
        return item in container if is_decidable else UNKNOWN
    if not is_constant(item):
        return UNKNOWN
    members = container.labels if isinstance(container, Vector) and container.labels else list_items(container)
    results = [_compare_dtypes(item, member) if type(item) is Dtype else item == member for member in members]
    if True in results:
        return True
    if isinstance(container, AbstractFrame) and container.find_column(item) is not None:
        return UNKNOWN
    return UNKNOWN if UNKNOWN in members or UNKNOWN in results else False


def _compare_dtypes(left: Value, right: Value) -> Value:
    dtype, alias = (left, right) if isinstance(left, Dtype) else (right, left)
    dtypes = resolve_dtypes(alias)
    return dtype == dtypes[-1] if dtypes else UNKNOWN


def apply_python_operator(name: str, left: Value, right: Value) -> Value:
    """Apply `operator.<name>`. Return `NotImplemented` unless the operands are constants or containers."""
    if isinstance(left, AbstractFrame) or isinstance(right, AbstractFrame):
        return NotImplemented
    if isinstance(left, Vector) or (isinstance(right, Vector) and not isinstance(left, list)):
        return _apply_elementwise(name, left, right)
    if name in ("eq", "ne") and (isinstance(left, Dtype) or isinstance(right, Dtype)):
        is_equal = _compare_dtypes(left, right)
        return UNKNOWN if is_equal is UNKNOWN else is_equal == (name == "eq")
    if isinstance(left, str) or isinstance(right, str):
        if name == "truediv":
            return f"{to_text(left)}/{to_text(right)}"
        if name == "add":
            return try_call(operator.add, to_text(left), to_text(right))
        if name == "mod" and isinstance(left, str):
            texts = map(to_text, right if isinstance(right, tuple) else [right])

            def format_field(match: re.Match[str]) -> str:
                return next(texts, UNKNOWN_TEXT) if len(match[0]) == 2 else UNKNOWN_TEXT

            return try_call(re.sub, r"%[-\d.]*([a-z])", format_field, left)
    if isinstance(left, SetValue) and name in SET_OPERATORS.values():
        return to_set(combine_sets(name, left, list_items(right)))
    if name == "add" and (isinstance(left, list) or isinstance(right, list)):
        return try_call(operator.add, list_items(left), list_items(right))
    if not (is_constant(left) and is_constant(right)):
        return NotImplemented
    magnitudes = [abs(operand) for operand in (left, right) if isinstance(operand, int | float)]
    is_long_repetition = name == "mul" and len(magnitudes) == 1 and magnitudes[0] > 200
    if is_long_repetition or (name in ("pow", "lshift") and magnitudes and magnitudes[-1] > 64):
        return UNKNOWN
    if name in COMPARISONS and any(type(operand) is str and UNKNOWN_TEXT in operand for operand in (left, right)):
        return UNKNOWN
    return try_call(getattr(operator, name), left, right)


def _apply_elementwise(name: str, left: Value, right: Value) -> Value:
    vector = left if isinstance(left, Vector) else right
    if name in SET_OPERATORS.values() and any(isinstance(item, str) for item in vector):
        return Vector(combine_sets(name, list_items(left), list_items(right)))
    operands = [operand if isinstance(operand, list) else [operand] * len(vector) for operand in (left, right)]
    if len(operands[0]) != len(operands[1]):
        return UNKNOWN
    results = (
        apply_python_operator(name, *pair) if is_constant(pair, 1) or Dtype in map(type, pair) else UNKNOWN
        for pair in zip(*operands, strict=True)
    )
    return Vector((UNKNOWN if result is NotImplemented else result for result in results), vector.labels)


def combine_sets(name: str, left: list[Value], right: list[Value]) -> list[Value]:
    if name == "or_":
        return to_set([*left, *right])
    others = set(to_set(right))
    if name == "sub":
        return [UNKNOWN] if UNKNOWN in others else [item for item in to_set(left) if item not in others]
    return [item for item in to_set(left) if item in others or item is UNKNOWN] + [UNKNOWN] * (UNKNOWN in others)


def get_container_item(container: Value, key: Value) -> Value:
    if isinstance(container, dict):
        is_hashable = is_constant(key) and not isinstance(key, list)
        return container.get(key, getattr(container, "default", UNKNOWN)) if is_hashable else UNKNOWN
    if isinstance(container, Vector):
        return _get_vector_item(container, key)
    if isinstance(container, str | list | tuple | range) and not isinstance(container, SetValue):
        return try_call(operator.getitem, container, key)
    return container if isinstance(container, Statistic) else UNKNOWN


def _get_vector_item(vector: Vector, key: Value) -> Value:
    labels = vector.labels
    if isinstance(key, list):
        if len(key) != len(vector) or not all(type(item) is bool or item is UNKNOWN for item in key):
            return Vector(_get_vector_item(vector, item) for item in key)

        def apply_mask(items: list[Value]) -> list[Value]:
            return [items[index] if flag is True else UNKNOWN for index, flag in enumerate(key) if flag is not False]

        return Vector(apply_mask(vector), labels and apply_mask(labels))
    if labels and key is not UNKNOWN and key in labels:
        return vector[labels.index(key)]
    # An unknown item can represent several, so a position that is counted past one is unknown.
    bounds = [key.start, key.stop] if isinstance(key, slice) else [key]
    skipped = [*(vector[:bound] if bound >= 0 else vector[bound:]) for bound in bounds if type(bound) is int]
    if labels is None and UNKNOWN in skipped:
        return UNKNOWN
    result = try_call(operator.getitem, vector, key)
    return Vector(result, labels and labels[key]) if isinstance(key, slice) and result is not UNKNOWN else result


def get_length(value: Value) -> Value:
    if isinstance(value, AbstractFrame):
        return value.row_count
    if isinstance(value, Statistic):
        return UNKNOWN if value.size is None else value.size
    if isinstance(value, list | tuple | dict | range) and UNKNOWN not in value:
        return len(value)
    return len(value) if isinstance(value, str) and UNKNOWN_TEXT not in value else UNKNOWN
