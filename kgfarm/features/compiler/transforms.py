"""Compiles a `Transform`, whether of a table's row or of an input row."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
from sqlglot import exp

from kgfarm.features.compiler.bindings import TypedExpression
from kgfarm.features.definitions import Constant, Transform
from kgfarm.features.primitives import TransformPrimitive, get_primitive
from kgfarm.utils.sql import build_sql


def build_expression(definition: Any, build_input: Callable[[Any], TypedExpression]) -> TypedExpression:
    """Return `definition` as an expression. `build_input` builds the parts that are no transform or constant."""
    if isinstance(definition, Constant):
        return exp.convert(definition.value), pa.scalar(definition.value).type
    if not isinstance(definition, Transform):
        return build_input(definition)
    primitive = get_primitive(definition.primitive, TransformPrimitive)
    inputs = [build_expression(part, build_input) for part in definition.inputs]
    arguments = map(build_number, inputs) if primitive.is_numeric else (expression for expression, _ in inputs)
    result = build_sql(primitive.sql, **dict(zip("xy", arguments, strict=False)))
    return exp.Cast(this=result, to=exp.DataType(this=exp.DataType.Type.DOUBLE)), pa.float64()


def build_number(value: TypedExpression) -> exp.Expr:
    expression, value_type = value
    if pa.types.is_boolean(value_type):
        expression = build_sql("CAST($value AS INT)", value=expression)
    return expression if pa.types.is_floating(value_type) else build_sql("CAST($value AS DOUBLE)", value=expression)
