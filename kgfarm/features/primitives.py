"""The registry of primitives: the functions that features apply."""

from dataclasses import dataclass

lazy from sqlglot import errors, exp, parse_one

from kglids_ingest.errors import InputError, make_unknown_name_error
from kglids_ingest.tables.types.logical_types import NUMERIC_TYPES, TEXT_TYPES, LogicalType

_NUMBERS_AND_FLAGS = NUMERIC_TYPES | {LogicalType.BOOLEAN}
_IS_CONSTANT = "COUNT($value) = COUNT($row) AND MIN($value) = MAX($value)"


@dataclass(frozen=True)
class AggregatePrimitive:
    """A function from the values of a column in many rows to one number.

    Parameters
    ----------
    name : str
        Name of the primitive in definitions and feature names.
    sql : str
        DuckDB expression whose aggregate functions take `$value`, or `$row`, which is never null.
    description : str, optional
        Noun phrase for descriptions, such as "range". The default is `name`.
    input_types : frozenset of LogicalType, default=integers and floats
        Types of the columns that it applies to.
    is_numeric : bool, default=True
        Whether `$value` is converted to a float first.
    """

    name: str
    sql: str
    description: str = ""
    input_types: frozenset[LogicalType] = NUMERIC_TYPES
    is_numeric: bool = True


@dataclass(frozen=True)
class TransformPrimitive:
    """A function from one or two values of a row to a number.

    Parameters
    ----------
    name : str
        Name of the primitive in definitions and feature names.
    sql : str
        DuckDB expression of `$x`, and optionally `$y`.
    description : str, optional
        Noun phrase for descriptions, such as "the product of {0} and {1}". The default is made from `name`.
    input_types : frozenset of LogicalType, default=integers and floats
        Types of the columns that it applies to.
    is_numeric : bool, default=True
        Whether the inputs are converted to floats first.
    """

    name: str
    sql: str
    description: str = ""
    input_types: frozenset[LogicalType] = NUMERIC_TYPES
    is_numeric: bool = True

    @property
    def input_count(self) -> int:
        return 1 + ("$y" in self.sql)


type Primitive = AggregatePrimitive | TransformPrimitive

_ALL_TYPES = frozenset(LogicalType)
_BUILTIN_PRIMITIVES: tuple[Primitive, ...] = (
    AggregatePrimitive("count", "COUNT($value)", "number", _ALL_TYPES, is_numeric=False),
    AggregatePrimitive("mean", "SUM($value) / NULLIF(COUNT($value), 0)", "mean", _NUMBERS_AND_FLAGS),
    AggregatePrimitive("sum", "COALESCE(SUM($value), 0)", "sum", _NUMBERS_AND_FLAGS),
    AggregatePrimitive("min", "MIN($value)", "minimum"),
    AggregatePrimitive("max", "MAX($value)", "maximum"),
    AggregatePrimitive("std", "STDDEV_SAMP(CASE WHEN ABS($value) < 1e150 THEN $value END)", "standard deviation"),
    AggregatePrimitive("median", "QUANTILE_CONT($value, 0.5)", "median"),
    AggregatePrimitive(
        "distinct", "COUNT(DISTINCT $value)", "number of distinct values", TEXT_TYPES | {LogicalType.INT}, False
    ),
    AggregatePrimitive("conflict", f"CAST(COUNT($value) > 0 AND NOT ({_IS_CONSTANT}) AS INT)", "", _ALL_TYPES, False),
    TransformPrimitive("difference", "$x - $y", "{0} minus {1}"),
    TransformPrimitive("product", "$x * $y", "{0} times {1}"),
    TransformPrimitive("ratio", "$x / NULLIF($y, 0)", "{0} divided by {1}"),
    TransformPrimitive("contrast", "($x - $y) / NULLIF(ABS($x) + ABS($y), 0)", "the contrast of {0} and {1}"),
    TransformPrimitive("log", "SIGN($x) * LN(1 + ABS($x))", "the logarithm of {0}"),
    TransformPrimitive("floor", "FLOOR($x)", "{0}, rounded down"),
    TransformPrimitive("sign", "SIGN($x)", "the sign of {0}"),
    TransformPrimitive("where", "CASE WHEN $y = 1 THEN $x END", "{0} where {1}"),
    TransformPrimitive("equals", "CASE WHEN $x = $y THEN 1 ELSE 0 END", "whether {0} is {1}", _ALL_TYPES, False),
    # The parts of a condition, which are null where SQL's are.
    TransformPrimitive("is", "CAST($x = $y AS INT)", "whether {0} is {1}", _ALL_TYPES, False),
    TransformPrimitive("less", "CAST($x < $y AS INT)", "whether {0} is less than {1}", _ALL_TYPES, False),
    TransformPrimitive("like", "CAST($x LIKE $y AS INT)", "whether {0} is like {1}", TEXT_TYPES, False),
    TransformPrimitive("is_null", "CAST($x IS NULL AS INT)", "whether {0} is null", _ALL_TYPES, False),
    TransformPrimitive("not", "CAST($x = 0 AS INT)", "not {0}"),
    TransformPrimitive("and", "CAST($x <> 0 AND $y <> 0 AS INT)", "{0} and {1}"),
    TransformPrimitive("or", "CAST($x <> 0 OR $y <> 0 AS INT)", "{0} or {1}"),
    TransformPrimitive("day_of_year", "$x - FLOOR($x / 365.2425) * 365.2425", "the day of the year of {0}"),
    TransformPrimitive("day_of_week", "FLOOR($x + 3) - FLOOR(($x + 3) / 7) * 7", "the day of the week of {0}"),
)
_PRIMITIVES = {primitive.name: primitive for primitive in _BUILTIN_PRIMITIVES}
AGGREGATE_NAMES = ("count", "mean", "sum", "min", "max", "std", "median", "distinct")
ONLY_VALUE = AggregatePrimitive("only", f"CASE WHEN {_IS_CONSTANT} THEN MIN($value) END", is_numeric=False)
"""What a `Lookup` applies to the rows of a key."""


def register_primitive(primitive: AggregatePrimitive | TransformPrimitive) -> None:
    """Add a primitive, which feature synthesis then tries on the columns of its input types.

    Parameters
    ----------
    primitive : AggregatePrimitive or TransformPrimitive
        The primitive. Register it again in a process that loads a feature set which uses it.

    Raises
    ------
    KGFarmError
        If another primitive has its name, or its SQL is not one expression of its inputs.
    """
    if _PRIMITIVES.get(primitive.name, primitive) != primitive:
        raise InputError(f"Another primitive is named {primitive.name!r}. Choose another name.")
    is_aggregate = isinstance(primitive, AggregatePrimitive)
    inputs = {"value", "row"} if is_aggregate else {"x", "y"}
    message = f"The sql of {primitive.name!r} must be an expression of ${' and $'.join(sorted(inputs))}"
    message += f", with{'' if is_aggregate else 'out'} aggregate functions, got {primitive.sql!r}."
    try:
        expression = parse_one(primitive.sql, "duckdb")
    except errors.SqlglotError as error:
        raise InputError(message) from error
    placeholders = list(expression.find_all(exp.Placeholder))
    is_valid = all(
        node.name in inputs and bool(node.find_ancestor(exp.AggFunc)) == is_aggregate for node in placeholders
    )
    # A query or a window would read other rows than the available ones.
    if not (placeholders and is_valid) or expression.find(exp.Query, exp.Window, exp.Column):
        raise InputError(message)
    _PRIMITIVES[primitive.name] = primitive


def get_primitive[P: Primitive](name: str, kind: type[P]) -> P:
    if not isinstance(primitive := _PRIMITIVES.get(name), kind):
        names = [name for name, primitive in _PRIMITIVES.items() if isinstance(primitive, kind)]
        raise make_unknown_name_error("primitive", name, names, "Call register_primitive if it is your own.")
    return primitive


def get_custom_primitives() -> list[Primitive]:
    return list(_PRIMITIVES.values())[len(_BUILTIN_PRIMITIVES) :]
