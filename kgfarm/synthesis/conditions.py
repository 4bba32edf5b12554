"""Translates the `where` of a label to a feature definition. Its text is parsed, and never passed to a database."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from sqlglot import errors, exp, parse_one

from kgfarm.features.definitions import Column, Constant, Transform, Value
from kglids_ingest.errors import InputError
from kglids_ingest.tables.types.logical_types import TEXT_TYPES, LogicalType

type ColumnGetter = Callable[[str], Column]

_FLAGS = {"true": 1, "yes": 1, "y": 1, "t": 1, "1": 1, "false": 0, "no": 0, "n": 0, "f": 0, "0": 0}


def apply_primitive(primitive: str, *inputs: Value) -> Transform:
    return Transform(primitive, inputs)


def negate_condition(condition: Value) -> Transform:
    return apply_primitive("not", condition)


def combine_conditions(primitive: str, conditions: Sequence[Value]) -> Value:
    """Join `conditions` with "and" or "or", in a balanced tree, so that a long list needs no deep recursion."""
    if len(conditions) < 2:
        return conditions[0] if conditions else Constant(int(primitive == "and"))
    halves = conditions[: len(conditions) // 2], conditions[len(conditions) // 2 :]
    return apply_primitive(primitive, *(combine_conditions(primitive, half) for half in halves))


def parse_condition(where: object, get_column: ColumnGetter) -> Value:
    """Return a value that is 1 in the rows that satisfy `where`, which is a mapping or the text of a condition."""
    if isinstance(where, Mapping):
        tests = [_build_membership(get_column(str(name)), values) for name, values in where.items()]
        return combine_conditions("and", tests)
    if not isinstance(where, str):
        raise InputError(f"where must be a mapping of columns to values, or text such as 'amount > 5', got {where!r}.")
    try:
        tree = parse_one(where, "duckdb")
    except errors.SqlglotError as error:
        raise InputError(
            f"where must be a condition such as \"amount > 5 and status = 'paid'\", got {where!r}."
        ) from error
    return _translate_condition(tree, get_column)


def _build_membership(column: Column, values: Any) -> Value:
    values = values if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]
    tests = [
        apply_primitive("is_null", column)
        if pd.isna(value) is True
        else _build_comparison("is", column, _make_constant(value))
        for value in values
    ]
    return combine_conditions("or", tests)


def _make_constant(value: Any) -> Constant:
    if isinstance(value, date | np.datetime64):
        return Constant(pd.Timestamp(value).isoformat())
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str | int | float):
        raise InputError(f"A value in where must be text, a number, a boolean, a time or None, got {value!r}.")
    return Constant(int(value) if isinstance(value, bool) else value)


def _build_comparison(primitive: str, left: Value, right: Value) -> Transform:
    return apply_primitive(
        primitive, _convert_constant(left, right, primitive), _convert_constant(right, left, primitive)
    )


def _convert_constant(value: Value, other: Value, primitive: str) -> Value:
    """Return `value` in the type of `other`, if it is a constant that is compared with a column."""
    if not (isinstance(value, Constant) and isinstance(other, Column)):
        return value
    is_text = isinstance(value.value, str)
    with suppress(KeyError, ValueError):
        if other.type in TEXT_TYPES:
            if is_text or primitive == "is":
                return Constant(str(value.value))
        elif not is_text:
            if other.type != LogicalType.DATE:
                return value
        elif other.type == LogicalType.DATE:
            time = pd.Timestamp(value.value)
            return Constant(str(time if time.tz is None else time.tz_convert(None)))
        elif other.type == LogicalType.BOOLEAN:
            return Constant(_FLAGS[str(value.value).lower()])
        else:
            return Constant(_parse_number(str(value.value)))
    raise InputError(f"where compares the {other.type} column {other.name!r} with {value.value!r}. Pass such a value.")


def _parse_number(text: str) -> int | float:
    return int(text) if text.removeprefix("-").isdecimal() else float(text)


def _translate_condition(node: exp.Expr, get_column: ColumnGetter) -> Value:
    def translate(part: exp.Expr) -> Value:
        return _translate_value(part, get_column)

    condition: Value
    match node:
        case exp.Paren():
            return _translate_condition(node.this, get_column)
        case exp.And() | exp.Or():
            return combine_conditions(node.key, [_translate_condition(part, get_column) for part in node.flatten()])
        case exp.Not():
            return negate_condition(_translate_condition(node.this, get_column))
        case exp.EQ() | exp.NEQ():
            condition = _build_comparison("is", translate(node.this), translate(node.expression))
        case exp.LT() | exp.GTE():
            condition = _build_comparison("less", translate(node.this), translate(node.expression))
        case exp.GT() | exp.LTE():
            condition = _build_comparison("less", translate(node.expression), translate(node.this))
        case exp.Like():
            condition = _build_comparison("like", translate(node.this), translate(node.expression))
        case exp.Is(expression=exp.Null()):
            condition = apply_primitive("is_null", translate(node.this))
        case exp.Between():
            value, low, high = (translate(node.args[name]) for name in ("this", "low", "high"))
            condition = negate_condition(
                apply_primitive("or", _build_comparison("less", value, low), _build_comparison("less", high, value))
            )
        case exp.In(expressions=[_, *_] as items):
            condition = combine_conditions(
                "or", [_build_comparison("is", translate(node.this), translate(item)) for item in items]
            )
        case exp.Column() if (column := get_column(node.name)).type in (LogicalType.BOOLEAN, LogicalType.INT):
            return negate_condition(negate_condition(column))
        case _:
            raise _make_syntax_error(node)
    is_negated = isinstance(node, exp.NEQ | exp.GTE | exp.LTE) or node.args.get("negate")
    return negate_condition(condition) if is_negated else condition


def _translate_value(node: exp.Expr, get_column: ColumnGetter) -> Value:
    match node:
        case exp.Paren() | exp.Cast(this=exp.Literal()):
            return _translate_value(node.this, get_column)
        case exp.Column() if not node.table:
            return get_column(node.name)
        case exp.Literal() | exp.Neg(this=exp.Literal(is_number=True)):
            return Constant(node.name if node.is_string else _parse_number(node.sql()))
        case exp.Boolean():
            return Constant(int(node.this))
        case exp.Add() | exp.Sub() | exp.Mul() | exp.Div():
            left, right = (_translate_value(part, get_column) for part in (node.this, node.expression))
            if isinstance(node, exp.Add):
                right = apply_primitive("difference", Constant(0), right)
            return apply_primitive({"mul": "product", "div": "ratio"}.get(node.key, "difference"), left, right)
    raise _make_syntax_error(node)


def _make_syntax_error(node: exp.Expr) -> InputError:
    return InputError(
        f"where cannot contain {node.sql('duckdb')!r}. Use the table's columns, constants, arithmetic, comparisons, "
        "IN, BETWEEN, LIKE, IS NULL, AND, OR and NOT."
    )
