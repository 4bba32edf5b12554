"""Compiles a `RowSet` to the relation `candidates`: its rows, with the span of cutoffs that can see each of them."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
from sqlglot import exp

from kgfarm.features.compiler.bindings import ROW_INDEX, TableBinding, TypedExpression, build_equality, build_key
from kgfarm.features.compiler.ticks import TimeScale
from kgfarm.features.compiler.transforms import build_expression, build_number
from kgfarm.features.definitions import (
    NO_DELAY,
    Column,
    Constant,
    IsMirrored,
    RowSet,
    TableJoin,
    Time,
    TimeValue,
    Value,
)
from kgfarm.utils.sql import build_sql, quote_column


class Span(NamedTuple):
    """The columns of `candidates` with the first and last cutoff that see a row. None is unbounded.

    No cutoff sees a row in which one of them is null.
    """

    first: str | None = None
    last: str | None = None
    window: int | None = None
    """The maximum age of the row's event time, in ticks."""


class CandidateBuilder:
    """Collects the columns of `candidates`. Each method returns the name of a column, which it adds only once."""

    def __init__(
        self, rows: RowSet, left_types: Sequence[pa.DataType], tables: Mapping[str, TableBinding], scale: TimeScale
    ) -> None:
        self.rows, self.scale = rows, scale
        self._bindings = [tables[name] for name in rows.tables]
        self._used_names: set[str] = set()
        """The columns of the first table that are read."""
        keys = self._build_cells(0, rows.key)
        self.key_types = [key_type for _, key_type in keys]
        self._keys = list(map(build_key, keys, left_types, strict=True))
        self.key_names = [f"key_{index}" for index in range(len(keys))]
        self._columns: dict[object, exp.Expr] = {}

    def build_keys(self, alias: str) -> list[exp.Expr]:
        return [quote_column(name, alias) for name in self.key_names]

    def build_key_equality(self, left_alias: str, right_alias: str) -> exp.Expr:
        return build_equality(self.build_keys(left_alias), self.build_keys(right_alias))

    def add_value(self, value: Value | None, is_numeric: bool = False) -> str:
        if (value, is_numeric) not in self._columns:
            typed = build_expression(Constant(1) if value is None else value, self._build_row_value)
            self._add_column((value, is_numeric), build_number(typed) if is_numeric else typed[0])
        return self._columns[value, is_numeric].alias

    def add_event_time(self) -> str:
        if "event" not in self._columns:
            self._add_column("event", self._build_event_time())
        return self._columns["event"].alias

    def add_row_index(self) -> str:
        return self._add_column("index", self._build_row_index(0))

    def add_rank(self) -> str:
        """Add a number that is unique among the rows of a key, and greatest for the latest."""
        order = self._build_row_order()
        rank = build_sql("ROW_NUMBER() OVER (PARTITION BY $keys ORDER BY $order)", keys=self._keys, order=order)
        return self._add_column("rank", rank)

    def add_order(self) -> str:
        """Add a struct that sorts like the rank."""
        if "order" not in self._columns:
            self._add_column("order", exp.Anonymous(this="ROW", expressions=self._build_row_order()))
        return self._columns["order"].alias

    def add_value_time(self, times: tuple[Time, ...]) -> str:
        """Add the first cutoff at which all the dates `times` of a value have passed."""
        return self._add_column(("value time", times), self._build_value_time(times))

    def add_span(self, includes_cutoff: bool, window: timedelta | None, delay: timedelta = NO_DELAY) -> Span:
        """Add the span in which a row is available, `delay` after its times have passed."""
        if not self.rows.times:
            return Span()
        first = ("first", includes_cutoff, delay)
        if first not in self._columns:
            self._add_column(first, self._build_first_cutoff(includes_cutoff, delay))
        if self.rows.valid_to and "last" not in self._columns:
            self._add_column("last", self._build_last_cutoff())
        if window is not None:
            self.add_event_time()
        last = self._columns["last"].alias if self.rows.valid_to else None
        return Span(self._columns[first].alias, last, None if window is None else self.scale.to_ticks(window))

    def split_span(self, span: Span, times: tuple[Time, ...]) -> tuple[Span, Span]:
        """Return the parts of `span` before and after all the dates `times` of a value have passed."""
        first, last = (next((c.this for c in self._columns.values() if c.alias == name), None) for name in span[:2])
        value_time = self._build_value_time(times)
        before = build_sql("COALESCE($time - 1, $never)", time=value_time, never=-self.scale.null_cutoff)
        before = before if last is None else build_sql("LEAST($last, $before)", last=last, before=before)
        after = value_time.copy() if first is None else _build_later(first, value_time)
        return (
            span._replace(last=self._add_column(("before", times), before)),
            span._replace(first=self._add_column(("after", span.first, times), after)),
        )

    def build_query(self, filters_keys: bool) -> exp.Select:
        """Return the query. With `filters_keys`, it skips the rows whose key is not in `probes`, which is optional."""
        # With one time, the first cutoff is null if that time is.
        required_times = [time for time in self.rows.times if time.is_required and len(self.rows.times) > 1]
        conditions = [build_sql("$time IS NOT NULL", time=self._build_end(time)) for time in required_times]
        keys = [key.copy().as_(name) for key, name in zip(self._keys, self.key_names, strict=True)]
        query = exp.Select(expressions=[*keys, *self._columns.values()])
        if filters_keys:
            probe_keys = exp.select(*self.key_names).from_("probes").distinct(copy=False).subquery("probe_keys")
            query.join(probe_keys, build_equality(self._keys, self.build_keys("probe_keys")), copy=False)
        for index, join in enumerate(self.rows.joins, 1):
            self._add_join(query, index, join)
        return query.from_(self._build_first_table(), copy=False).where(*conditions, copy=False)

    def _build_first_table(self) -> exp.Expr:
        binding = self._bindings[0]
        if not self.rows.mirror:
            return binding.build_table("table_0")
        swaps = dict([*self.rows.mirror, *(pair[::-1] for pair in self.rows.mirror)])
        names = [name for name in binding.sql_columns if name in self._used_names]
        return build_sql(
            """SELECT $columns, $index AS kgfarm_row_index, 0 AS is_mirrored FROM $table
            UNION ALL SELECT $swapped_columns, $index, 1 FROM $table""",
            columns=[column for column, _ in binding.build_columns(names, "original")],
            swapped_columns=[
                column for column, _ in binding.build_columns([swaps.get(name, name) for name in names], "original")
            ],
            index=quote_column(ROW_INDEX, "original"),
            table=binding.build_table("original"),
        ).subquery("table_0", copy=False)

    def _add_join(self, query: exp.Select, index: int, join: TableJoin) -> None:
        left, right = self._build_cells(join.left_index, join.left_on), self._build_cells(index, join.right_on)
        left_keys = [build_key(key, other[1]) for key, other in zip(left, right, strict=True)]
        right_keys = [build_key(key, other[1]) for key, other in zip(right, left, strict=True)]
        alias = f"table_{index}"
        table = self._bindings[index].build_table(alias)
        if join.is_to_one:
            times = (self._build_order(time) for time in self.rows.times if time.table_index == index)
            table = build_sql(
                "SELECT * FROM $table QUALIFY ROW_NUMBER() OVER (PARTITION BY $keys ORDER BY $order) = 1",
                table=table,
                keys=right_keys,
                order=[*times, quote_column(ROW_INDEX, alias)],
            ).subquery(alias, copy=False)
        join_type = "LEFT" if join.is_optional else None
        query.join(table, on=build_equality(left_keys, right_keys), join_type=join_type, copy=False)

    def _add_column(self, identity: object, expression: exp.Expr) -> str:
        return self._columns.setdefault(identity, expression.as_(f"column_{len(self._columns)}", copy=False)).alias

    def _build_cells(self, table_index: int, names: Sequence[str]) -> list[TypedExpression]:
        self._used_names.update(() if table_index else names)
        return self._bindings[table_index].build_columns(names, f"table_{table_index}")

    def _build_row_index(self, table_index: int) -> exp.Expr:
        index = quote_column(ROW_INDEX, f"table_{table_index}")
        return build_sql("2 * $index + is_mirrored", index=index) if self.rows.mirror and not table_index else index

    def _build_row_order(self) -> list[exp.Expr]:
        return [*map(self._build_order, self.rows.times), *map(self._build_row_index, range(len(self._bindings)))]

    def _build_row_value(self, value: Column | TimeValue | IsMirrored) -> TypedExpression:
        if isinstance(value, Column):
            return self._build_cells(value.table_index, [value.name])[0]
        if isinstance(value, TimeValue):
            return self.scale.build_days(self._build_order(value.time)), pa.float64()
        return quote_column("is_mirrored", "table_0"), pa.int64()

    def _build_time_cells(self, time: Time) -> list[TypedExpression]:
        return self._build_cells(time.table_index, time.column.columns)

    def _build_order(self, time: Time) -> exp.Expr:
        return self.scale.build_event_time(time.column, self._build_time_cells(time))

    def _build_event_time(self) -> exp.Expr:
        return self._build_order(self.rows.times[0])

    def _build_end(self, time: Time) -> exp.Expr:
        return self.scale.add_duration(self.scale.build_end(time.column, self._build_time_cells(time)), time.delay)

    def _build_value_time(self, times: tuple[Time, ...]) -> exp.Expr:
        margins = (self.scale.get_zone_margin(time.column, self._build_time_cells(time)) for time in times)
        return reduce(_build_later, map(self.scale.add_duration, map(self._build_end, times), margins, strict=True))

    def _build_first_cutoff(self, includes_cutoff: bool, delay: timedelta) -> exp.Expr:
        bounds = [self.scale.add_duration(self._build_end(time), delay) for time in self.rows.times]
        if not includes_cutoff and self.rows.times[0].column.period is None:
            bounds.append(build_sql("$time + 1", time=self._build_event_time()))
        if not self.rows.times[0].is_required:  # GREATEST ignores a null.
            bounds.append(exp.convert(self.scale.null_cutoff + 1))
        return bounds[0] if len(bounds) == 1 else exp.func("GREATEST", *bounds, dialect="duckdb", copy=False)

    def _build_last_cutoff(self) -> exp.Expr:
        bounds = [build_sql("$time - 1", time=self._build_end(time)) for time in self.rows.valid_to]
        return exp.func("LEAST", *bounds, exp.convert(-self.scale.null_cutoff), dialect="duckdb", copy=False)


def _build_later(a: exp.Expr, b: exp.Expr) -> exp.Expr:
    """Unlike GREATEST, this is null if either is."""
    return build_sql("CASE WHEN $a >= $b THEN $a WHEN $b > $a THEN $b END", a=a, b=b)
