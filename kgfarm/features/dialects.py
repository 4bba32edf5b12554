"""Exports features as one query over a user's own tables, in the SQL of DuckDB, PostgreSQL or Spark.

The compiler writes DuckDB's SQL over tables with normalized types and a row index. Each table is wrapped in a common
table expression that provides those. The functions that SQLGlot does not translate exactly are rewritten here.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
from sqlglot import ErrorLevel, errors, exp

from kgfarm.catalog.times.decoding import build_start_time
from kgfarm.catalog.times.model import TimeColumn
from kgfarm.features.compiler.bindings import ROW_INDEX, TableBinding
from kgfarm.features.compiler.query import QueryContext, compile_features
from kgfarm.features.compiler.ticks import TimeScale
from kgfarm.features.compiler.transforms import build_number
from kgfarm.features.definitions import Feature, InputColumn
from kgfarm.utils.sql import build_sql, quote_column
from kglids_ingest.errors import InputError, make_unknown_name_error
from kglids_ingest.hashing import make_fingerprint
from kglids_ingest.tables.types.column_format import ColumnFormat
from kglids_ingest.tables.types.logical_types import LogicalType
from kglids_ingest.tables.types.time_hints import TimeHint

_WHOLE_ROW, _CUTOFF = "\0row", "\0cutoff"
_MAX_POSTGRES_NAME_BYTES = 63
_COMMON_NULL_MARKERS = ["", "NA", "N/A", "NULL", "null", "\\N", "?"]
"""A layout does not list the markers among numbers and dates. A rarer one fails in its cast."""
_MONTH_NAMES = "janfebmaraprmayjunjulaugsepoctnovdec"
_DIRECTIVE_PATTERNS = {
    **dict.fromkeys("mdHIMS", r"\d\d?"),
    **dict.fromkeys("aAbB", "[A-Za-z]+"),
    "Y": r"\d{4}",
    "y": r"\d\d",
    "f": r"\d{1,6}",
    "p": "[AaPp][Mm]",
    "z": r"Z|[+-]\d\d(?::?\d\d)?",
}
_NUMBER_PATTERN = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?\s*$"
_ISO_PATTERN = (
    r"^\s*(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[T ](\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?)? ?(Z|UTC|[+-][\d:]+)?\s*$"
)


class SqlTable(NamedTuple):
    """A table of the user's database, and the types in which its columns are read."""

    name_parts: tuple[str, ...]
    schema: pa.Schema
    layouts: Sequence[str] = ()
    """Those of the files that the table may have been loaded from, without any conversion of its cells."""


@dataclass(frozen=True)
class _Dialect:
    name: str
    templates: Mapping[str, str]
    """Text in the dialect itself, with `{0}` for an argument."""

    def apply_template(self, name: str, *arguments: exp.Expr) -> exp.Expr:
        return exp.Var(this=self.templates[name].format(*map(self.generate_sql, arguments)))

    def generate_sql(self, node: exp.Expr, is_pretty: bool = False) -> str:
        return node.sql(self.name, unsupported_level=ErrorLevel.RAISE, pretty=is_pretty, max_text_width=110)


_DUCKDB_TEMPLATES = {
    "row_index": "ROW_NUMBER() OVER ()",
    "whole_row": "kgfarm_table",
    "expand_row": "{0}.*",
    "read_flag": "CAST(CAST({0} AS BOOLEAN) AS BIGINT)",
    "read_zoned": "TIMEZONE('UTC', CAST({0} AS TIMESTAMPTZ))",
    "write_zoned": "TIMEZONE('UTC', {0})",
}
_POSTGRES_TEMPLATES = _DUCKDB_TEMPLATES | {
    "expand_row": "({0}).*",
    "read_flag": "CAST(CAST(CAST({0} AS TEXT) AS BOOLEAN) AS INT)",
    "to_microseconds": "CAST(EXTRACT(EPOCH FROM {0}) * 1000000 AS BIGINT)",
    "add_microseconds": "({0} + ({1}) * INTERVAL '1 microsecond')",
    "make_month": "MAKE_TIMESTAMP(CAST({0} AS INT), CAST({1} AS INT), 1, 0, 0, 0)",
    "extract_group": "(REGEXP_MATCH({0}, {1}))[{2}]",
    "matches": "({0} ~ {1})",
    "replace": "REGEXP_REPLACE({0}, {1}, {2})",
    "modulo": "MOD(CAST({0} AS NUMERIC), {1})",
    "truncate_week": "DATE_TRUNC('week', {0})",
    "quantile": "PERCENTILE_CONT({1}) WITHIN GROUP (ORDER BY {0})",
}
_SPARK_TEMPLATES = {
    "row_index": "MONOTONICALLY_INCREASING_ID()",
    "whole_row": "STRUCT(kgfarm_table.*)",
    "expand_row": "{0}.*",
    "read_flag": "CAST(CAST({0} AS BOOLEAN) AS BIGINT)",
    "read_zoned": "TIMESTAMPADD(MICROSECOND, UNIX_MICROS(CAST({0} AS TIMESTAMP)), TIMESTAMP_NTZ '1970-01-01')",
    "write_zoned": "TIMESTAMP_MICROS(TIMESTAMPDIFF(MICROSECOND, TIMESTAMP_NTZ '1970-01-01', {0}))",
    "to_microseconds": "TIMESTAMPDIFF(MICROSECOND, TIMESTAMP_NTZ '1970-01-01', {0})",
    "add_microseconds": "TIMESTAMPADD(MICROSECOND, CAST({1} AS BIGINT), {0})",
    "make_month": "MAKE_TIMESTAMP_NTZ(CAST({0} AS INT), CAST({1} AS INT), 1, 0, 0, 0)",
    "extract_group": "NULLIF(REGEXP_EXTRACT({0}, {1}, {2}), '')",
    "matches": "({0} RLIKE {1})",
    "replace": "REGEXP_REPLACE({0}, {1}, REPLACE({2}, '\\\\', '$'))",
    "modulo": "MOD({0}, {1})",
    "truncate_week": "CAST(TRUNC(CAST({0} AS DATE), 'week') AS TIMESTAMP_NTZ)",
    "quantile": "PERCENTILE({0}, {1})",
}
_DIALECTS = {
    name: _Dialect(name, templates)
    for name, templates in (
        ("duckdb", _DUCKDB_TEMPLATES),
        ("postgres", _POSTGRES_TEMPLATES),
        ("spark", _SPARK_TEMPLATES),
    )
}


def export_features(
    features: Mapping[str, Feature],
    input_table: SqlTable,
    cutoff: TimeColumn | None,
    tables: Mapping[str, SqlTable],
    dialect_name: str,
) -> str:
    """Return a query with the columns of `input_table` and then `features`, for each of its rows, in order."""
    if not isinstance(dialect_name, str) or dialect_name not in _DIALECTS:
        raise make_unknown_name_error("dialect", dialect_name, _DIALECTS)
    dialect = _DIALECTS[dialect_name]
    input_columns = _build_typed_columns(input_table, dialect)
    input_columns[_WHOLE_ROW] = dialect.apply_template("whole_row"), pa.null()
    scale = TimeScale()
    if cutoff is not None:
        cell, cell_type = input_columns.pop(cutoff.label)
        zone = getattr(cell_type, "tz", None)
        input_columns[_CUTOFF] = build_start_time(cutoff, [cell], [cell_type]), pa.timestamp("us", zone)
        scale = TimeScale(is_cutoff_zoned=None if cutoff.format.startswith("epoch") else zone is not None)
    input_binding, input_query = _bind_table("kgfarm_input", input_table, input_columns, dialect)
    bound = {
        name: _bind_table(f"kgfarm_source_{index}", table, _build_typed_columns(table, dialect), dialect)
        for index, (name, table) in enumerate(tables.items())
    }
    bindings = {name: binding for name, (binding, _) in bound.items()}
    cutoff_column = _CUTOFF if cutoff else None
    context = QueryContext(
        input_binding,
        cutoff_column,
        bindings,
        scale,
        has_asof_join=dialect.name == "duckdb",
        inlines_relations=dialect.name == "spark",
    )
    inner = compile_features([InputColumn(_WHOLE_ROW), *features.values()], context)
    row, *outputs = (quote_column(output.alias) for output in inner.expressions[1:])
    columns = [
        exp.alias_(_build_output(output, context.get_type(feature), dialect), _fit_name(name, dialect), quoted=True)
        for output, (name, feature) in zip(outputs, features.items(), strict=True)
    ]
    query = exp.select(dialect.apply_template("expand_row", row), *columns).from_("kgfarm_result").order_by(ROW_INDEX)
    for binding, table_query in [(input_binding, input_query), *bound.values()]:
        query.with_(binding.sql_name, table_query, copy=False)
    query.with_("kgfarm_result", _rename_ctes(inner) if dialect.name == "spark" else inner, copy=False)
    try:
        return dialect.generate_sql(query if dialect.name == "duckdb" else _Rewriter(dialect).rewrite(query), True)
    except errors.UnsupportedError as error:
        raise InputError(f"A feature cannot be written in the dialect {dialect.name!r}: {error}") from error


type _TypedColumns = dict[str, tuple[exp.Expr, pa.DataType]]


def _build_typed_columns(table: SqlTable, dialect: _Dialect) -> _TypedColumns:
    """Convert each column from whichever type it has in the database. Booleans become 0 and 1."""
    columns: _TypedColumns = {}
    layouts = list(map(json.loads, table.layouts))
    for field in table.schema:
        cell, arrow_type = _build_clean_cell(field.name, layouts), field.type
        if pa.types.is_boolean(arrow_type):
            cell, arrow_type = dialect.apply_template("read_flag", cell), pa.int64()
        elif pa.types.is_timestamp(arrow_type):
            naive = build_sql("CAST($cell AS TIMESTAMP)", cell=cell.copy())
            cell, arrow_type = (
                dialect.apply_template("read_zoned", cell) if arrow_type.tz else naive,
                pa.timestamp("us", arrow_type.tz),
            )
        elif pa.types.is_integer(arrow_type):
            cell = build_sql("CAST($cell AS BIGINT)", cell=cell)
        elif pa.types.is_floating(arrow_type):
            cell = build_sql("NULLIF(CAST($cell AS DOUBLE), CAST('NaN' AS DOUBLE))", cell=cell)
        else:
            cell = build_sql("NULLIF(TRIM(CAST($cell AS TEXT)), '')", cell=cell)
        columns[field.name] = cell, arrow_type
    return columns


def _build_clean_cell(name: str, layouts: Sequence[Mapping[str, Any]]) -> exp.Expr:
    """Return the column `name` without its files' null markers, and with their dates in a form that can be cast."""
    cell = quote_column(name, "kgfarm_table")
    formats = [
        ColumnFormat.from_dict(entry[2]) for layout in layouts for entry in layout["columns"] if entry[0] == name
    ]
    if not formats:
        return cell
    text, last = build_sql("TRIM(CAST($cell AS TEXT))", cell=cell.copy()), formats[-1]
    is_delimited = any("dialect" in layout["plan"] for layout in layouts)
    if last.kind == LogicalType.DATE and not last.zoned and (is_delimited or last.formatted):
        pattern, replacement = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})", r"\3-\2-\1" if last.day_first else r"\3-\1-\2"
        if last.formatted:
            pattern, replacement = r"^(\d{4})(\d\d)(\d\d)(\.0)?$", r"\1-\2-\3"
        elif layouts[-1].get("time_hints", {}).get(name) == TimeHint.MONTH:
            pattern, replacement = r"^(\d{4}-\d\d)$", r"\1-01"
        cell = build_sql("REGEXP_REPLACE($text, $pattern, $iso)", text=text, pattern=pattern, iso=replacement)
    markers = sorted({*(column_format.null_markers or ()) for column_format in formats} - {""})
    if not markers and is_delimited and not last.is_text:
        markers = _COMMON_NULL_MARKERS
    template = "CASE WHEN $text NOT IN ($markers) THEN $cell END"
    return build_sql(template, text=text, markers=markers, cell=cell) if markers else cell


def _bind_table(
    sql_name: str, table: SqlTable, columns: _TypedColumns, dialect: _Dialect
) -> tuple[TableBinding, exp.Select]:
    sql_columns = {name: f"c{index}" for index, name in enumerate(columns)}
    outputs = [cell.as_(sql_columns[name]) for name, (cell, _) in columns.items()]
    name, schema, database, *_ = (*table.name_parts[::-1], None, None)
    source = exp.table_(str(name), schema, database, quoted=True, alias=exp.to_identifier("kgfarm_table"))
    query = exp.select(*outputs, exp.alias_(dialect.apply_template("row_index"), ROW_INDEX)).from_(source)
    return TableBinding(sql_name, sql_columns, {name: column_type for name, (_, column_type) in columns.items()}), query


def _build_output(column: exp.Expr, arrow_type: pa.DataType, dialect: _Dialect) -> exp.Expr:
    if pa.types.is_integer(arrow_type):
        return build_number((column, arrow_type))
    return dialect.apply_template("write_zoned", column) if getattr(arrow_type, "tz", None) else column


def _rename_ctes(query: exp.Select) -> exp.Select:
    """Make the names of common table expressions unique, because SQLGlot moves all of Spark's to the top level."""
    for index, cte in reversed(list(enumerate(query.find_all(exp.CTE)))):
        name, scope = cte.alias, cte.parent_select
        assert scope is not None
        cte.args["alias"].set("this", unique_name := exp.to_identifier(f"kgfarm_{name}_{index}"))
        for table in [table for table in scope.find_all(exp.Table) if table.name == name]:
            table.replace(exp.table_(unique_name.copy(), alias=table.alias or name))
    return query


def _fit_name(name: str, dialect: _Dialect) -> str:
    """PostgreSQL would truncate a long name, possibly to that of another column."""
    if dialect.name != "postgres" or len(name.encode()) <= _MAX_POSTGRES_NAME_BYTES:
        return name
    return f"{name.encode()[: _MAX_POSTGRES_NAME_BYTES - 7].decode(errors='ignore')}_{make_fingerprint(name)[:6]}"


class _Rewriter:
    """Replaces DuckDB's functions. A cell that is no valid time or number must become null, and not an error."""

    def __init__(self, dialect: _Dialect) -> None:
        self._apply = dialect.apply_template

    def rewrite(self, root: exp.Expr) -> exp.Expr:
        for node in reversed(list(root.dfs())):
            if (replacement := self._rewrite_node(node)) is not None:
                node.replace(replacement)
        return root

    def _rewrite_node(self, node: exp.Expr) -> exp.Expr | None:
        match node:
            case exp.Boolean() if isinstance(node.parent, exp.Binary | exp.Alias):
                return exp.convert(int(node.this))
            case exp.Try():
                return node.this
            case exp.TryCast():
                return self._try_cast(node.this, node.to)
            case exp.Mod():
                return self._apply("modulo", node.this, node.expression)
            case exp.RegexpExtract():
                group = int(node.args["group"].name) if node.args.get("group") else 0
                return self._extract(
                    node.this, node.expression.name if group else f"({node.expression.name})", group or 1
                )
            case exp.RegexpReplace():
                return self._apply("replace", node.this, node.expression, node.args["replacement"])
            case exp.RegexpLike():
                return self._apply("matches", node.this, node.expression)
            case exp.PercentileCont() if node.expression:
                return self._apply("quantile", node.this, node.expression)
            case exp.TimestampTrunc() if node.text("unit").lower() == "week":
                return self._apply("truncate_week", node.this)
            case exp.DateFromParts() | exp.TimestampFromParts():
                return self._make_time(node.args["year"], node.args["month"], node.args["day"], exp.convert(0))
            case exp.UnixToTime():
                return self._from_microseconds(node.this)
            case exp.Add(expression=exp.ToDays(this=days)):
                return self._apply("add_microseconds", node.this, build_sql("$days * 86400000000", days=days))
            case exp.Add(expression=exp.Anonymous(name="TO_MICROSECONDS", expressions=[count])):
                return self._apply("add_microseconds", node.this, count)
            case exp.Anonymous():
                return self._rewrite_function(node.name.upper(), node.expressions)
        return None

    def _rewrite_function(self, name: str, arguments: Sequence[exp.Expr]) -> exp.Expr | None:
        if name == "EPOCH_US":
            return self._apply("to_microseconds", *arguments)
        if name == "MAKE_TIMESTAMP_NS":  # Rounded up, so that no row is seen early.
            return self._from_microseconds(
                build_sql("CEIL(CAST($count AS DECIMAL(19, 0)) * 0.001)", count=arguments[0])
            )
        return self._parse_time(arguments[0], arguments[1].name) if name == "TRY_STRPTIME" else None

    def _extract(self, text: exp.Expr, pattern: str, group: int) -> exp.Expr:
        return self._apply("extract_group", text, exp.convert(pattern), exp.convert(group))

    def _from_microseconds(self, count: exp.Expr) -> exp.Expr:
        count = build_sql("CASE WHEN $count < 253402300800000000 THEN $count END", count=count)
        return self._apply("add_microseconds", build_sql("CAST('1970-01-01' AS TIMESTAMP)"), count)

    def _try_cast(self, value: exp.Expr, sql_type: exp.DataType) -> exp.Expr:
        if sql_type.is_type(*exp.DataType.TEMPORAL_TYPES):
            return self._parse_iso_time(value, is_zoned=sql_type.is_type("timestamptz"))
        text = build_sql("CAST($value AS TEXT)", value=value)
        is_number = self._apply("matches", text, exp.convert(_NUMBER_PATTERN))
        number = build_sql("CAST(CASE WHEN $is_number THEN $text END AS DOUBLE)", is_number=is_number, text=text)
        return number if sql_type.is_type("double") else build_sql("CAST(ROUND($number) AS BIGINT)", number=number)

    def _make_time(self, year: exp.Expr, month: exp.Expr, day: exp.Expr, seconds: exp.Expr) -> exp.Expr:
        """Return null for a day that its month does not have."""
        year, month, day = (
            build_sql("CASE WHEN $part BETWEEN 1 AND $maximum THEN $part END", part=part, maximum=maximum)
            for part, maximum in ((year, 9999), (month, 12), (day, 31))
        )
        start = self._apply("make_month", year, month)
        date = self._apply("add_microseconds", start, build_sql("($day - 1) * 86400000000", day=day))
        date = build_sql("CASE WHEN EXTRACT(DAY FROM $date) = $day THEN $date END", date=date, day=day)
        return self._apply("add_microseconds", date, build_sql("ROUND(1e6 * $seconds)", seconds=seconds))

    def _parse_iso_time(self, text: exp.Expr, is_zoned: bool) -> exp.Expr:
        groups = {name: self._extract(text, _ISO_PATTERN, index) for index, name in enumerate("YmdHMSz", 1)}
        return self._combine_fields(groups if is_zoned else {name: groups[name] for name in "YmdHMS"})

    def _parse_time(self, text: exp.Expr, time_format: str) -> exp.Expr:
        names = re.findall("%(.)", time_format)
        if unknown := set(names) - _DIRECTIVE_PATTERNS.keys():
            raise errors.UnsupportedError(f"the time format {time_format!r} has the directive %{min(unknown)}.")
        pattern = rf"^\s*{re.sub('%(.)|.', _translate_directive, time_format)}\s*$"
        return self._combine_fields({name: self._extract(text, pattern, index) for index, name in enumerate(names, 1)})

    def _combine_fields(self, texts: Mapping[str, exp.Expr]) -> exp.Expr:
        """Return the time whose fields are `texts`, by their `strptime` directives."""

        def build_field(template: str, name: str, default: exp.Expr | int = 0) -> exp.Expr:
            if name not in texts:
                return exp.convert(default)
            number = build_sql("CAST($text AS DOUBLE)", text=texts[name])
            return build_sql(template, text=texts[name], number=number, months=_MONTH_NAMES)

        month_number = "(STRPOS($months, LOWER(SUBSTRING($text, 1, 3))) + 2) / 3"
        short_year = build_field("$number + CASE WHEN $number < 69 THEN 2000 ELSE 1900 END", "y", 1900)
        seconds = [
            build_field(
                "3600 * COALESCE($number, 0)",
                "H",
                build_field("3600 * NULLIF($number, 0) - CASE WHEN $number = 12 THEN 43200 ELSE 0 END", "I"),
            ),
            build_field("CASE WHEN LOWER($text) = 'pm' THEN 43200 ELSE 0 END", "p"),
            build_field("60 * COALESCE($number, 0)", "M"),
            build_field("COALESCE($number, 0)", "S"),
            build_field("CAST('0.' || $text AS DOUBLE)", "f"),
            *([self._build_offset_correction(texts["z"])] if "z" in texts else []),
        ]
        total = seconds[0]
        for part in seconds[1:]:
            total = total if part.is_int else build_sql("$total + $part", total=total, part=part)
        month = build_field("$number", "m", build_field(month_number, "b", build_field(month_number, "B", 1)))
        return self._make_time(build_field("$number", "Y", short_year), month, build_field("$number", "d", 1), total)

    def _build_offset_correction(self, offset: exp.Expr) -> exp.Expr:
        return build_sql(
            """COALESCE(CASE WHEN $offset LIKE '-%' THEN 60 ELSE -60 END
                * (60 * CAST($hours AS INT) + COALESCE(CAST($minutes AS INT), 0)), 0)""",
            offset=offset,
            hours=self._extract(offset, r"^[+-](\d\d)", 1),
            minutes=self._extract(offset, r"^[+-]\d\d:?(\d\d)", 1),
        )


def _translate_directive(match: re.Match[str]) -> str:
    if match[1]:
        return f"({_DIRECTIVE_PATTERNS[match[1]]})"
    return r"\s+" if match[0] == " " else re.escape(match[0])
