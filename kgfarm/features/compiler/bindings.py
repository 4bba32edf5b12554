"""The SQL names and physical types of the tables that a query reads, and the rules for comparing their keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
from sqlglot import exp

from kgfarm.utils.sql import build_sql, quote_column

ROW_INDEX = "kgfarm_row_index"
"""The column that has each row's position in its table."""

type TypedExpression = tuple[exp.Expr, pa.DataType]


@dataclass(frozen=True)
class TableBinding:
    """A timestamp column whose type has a time zone is a naive timestamp in UTC in SQL."""

    sql_name: str
    sql_columns: Mapping[str, str]
    types: Mapping[str, pa.DataType]

    def build_columns(self, names: Sequence[str], alias: str) -> list[TypedExpression]:
        return [(quote_column(self.sql_columns[name], alias), self.types[name]) for name in names]

    def build_table(self, alias: str) -> exp.Expr:
        return exp.table_(self.sql_name, quoted=True).as_(alias)


def build_key(key: TypedExpression, other_type: pa.DataType) -> exp.Expr:
    """Return `key` in the form that is compared with a key of `other_type`, so that 1 = 1.0 = true = "1" = " 1.0"."""
    value, key_type = key
    kinds = {_get_kind(key_type), _get_kind(other_type)}
    if pa.types.is_boolean(key_type):
        value = build_sql("CAST($value AS INT)", value=value)
    if len(kinds) == 1 and kinds != {"text"}:
        return value
    if pa.types.is_floating(key_type):
        integer = build_sql(
            "CASE WHEN $value = FLOOR($value) AND ABS($value) < 9.2e18 THEN CAST($value AS BIGINT) END", value=value
        )
        if kinds == {"float", "int"}:
            return integer
        return build_sql("COALESCE(CAST($integer AS TEXT), CAST($value AS TEXT))", integer=integer, value=value)
    if kinds == {"float", "int"}:
        return value
    if _get_kind(key_type) != "text":
        return build_sql("CAST($value AS TEXT)", value=value)
    # The LIKE test spares almost all rows the regular expression.
    return build_sql(
        r"""CASE WHEN $value LIKE '%.0%' THEN REGEXP_REPLACE(TRIM($value), '^(-?(0|[1-9]\d*))\.0+$', '\1')
            ELSE NULLIF(TRIM($value), '') END""",
        value=value,
    )


def _get_kind(arrow_type: pa.DataType) -> str:
    if pa.types.is_integer(arrow_type) or pa.types.is_boolean(arrow_type):
        return "int"
    return "float" if pa.types.is_floating(arrow_type) else "time" if pa.types.is_timestamp(arrow_type) else "text"


def build_equality(left: Sequence[exp.Expr], right: Sequence[exp.Expr]) -> exp.Expr:
    pairs = zip(left, right, strict=True)
    return exp.and_(*(build_sql("$left = $right", left=left, right=right) for left, right in pairs), copy=False)
