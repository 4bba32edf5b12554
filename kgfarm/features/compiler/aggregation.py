"""Computes aggregate functions over the rows of `candidates` that each row of `probes` can see.

`probes` has the distinct pairs of key and cutoff. Each strategy returns one row for each of them, with a column
for each measure, which is null if the probe sees no row.
"""

from collections import defaultdict
from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

from sqlglot import exp

from kgfarm.features.compiler.candidates import CandidateBuilder, Span
from kgfarm.utils.sql import build_sql, quote_column

_MERGE_FUNCTIONS: dict[type, type[exp.Expr]] = {
    exp.Count: exp.Sum,
    exp.Sum: exp.Sum,
    exp.Min: exp.Min,
    exp.Max: exp.Max,
    exp.Sign: exp.Sum,
}
LATEST_VALUE = exp.Last(this=exp.Placeholder(this="value"))
"""The value in the latest row. It requires that each event time has one row group, and a range join."""
COUNT_GROUPS = exp.Sign(this=exp.Count(this=exp.Placeholder(this="value")))
"""A function whose merged result is the number of row groups that have a value."""


class Measure(NamedTuple):
    """An aggregate `function` of the placeholder `$value`, which is the column `value` of the rows in `span`."""

    function: exp.Expr
    value: str
    span: Span
    half_life: timedelta | None = None

    def build_function(self) -> exp.Expr:
        if type(self.function.this) is exp.Placeholder and len(self.function.args) == 1:  # It is faster than a copy.
            return type(self.function)(this=quote_column(self.value))
        return exp.replace_placeholders(self.function, value=quote_column(self.value))


def is_mergeable(function: exp.Expr) -> bool:
    """Return whether an aggregate `function` can be computed from its results on parts of the rows."""
    return function is LATEST_VALUE or (type(function) in _MERGE_FUNCTIONS and not function.find(exp.Distinct))


def _merge_parts(measure: Measure, part: exp.Expr) -> exp.Expr:
    return _MERGE_FUNCTIONS[type(measure.function)](this=part)


def _build_groups(
    candidates: CandidateBuilder, measures: Mapping[Measure, str]
) -> tuple[exp.Select, dict[Measure, str]]:
    """Return the relation that merges the rows which the same probes see, and the column of each measure in it."""
    group_names = [*candidates.key_names, *(*filter(None, measure.span[:2]) for measure in measures)]
    if candidates.rows.times:
        group_names.append(candidates.add_event_time())
    parts: dict[tuple[exp.Expr, str], exp.Expr] = {}
    part_names = {}
    for measure in measures:
        if not is_mergeable(measure.function):  # A distinct count, to which equal values make no difference.
            group_names.append(measure.value)
            if not (candidates.rows.is_append_only and candidates.rows.times[0].is_required):
                continue
        if (identity := (measure.function, measure.value)) not in parts:
            parts[identity] = _build_part(candidates, measure).as_(f"part_{len(parts)}", copy=False)
        part_names[measure] = parts[identity].alias
    group_columns = list(map(quote_column, dict.fromkeys(group_names)))
    columns = [*(column.copy() for column in group_columns), *parts.values()]
    return build_sql(
        "SELECT $columns FROM candidates GROUP BY $groups", columns=columns, groups=group_columns
    ), part_names


def _build_part(candidates: CandidateBuilder, measure: Measure) -> exp.Expr:
    """Return the result of `measure` in one row group. For a distinct count, that is when its value last occurred."""
    if not is_mergeable(measure.function):
        return build_sql(
            """CASE WHEN $value IS NOT NULL
                THEN COALESCE(LAG($time) OVER (PARTITION BY $partition ORDER BY $time), $never) END""",
            value=quote_column(measure.value),
            time=quote_column(candidates.add_event_time()),
            partition=list(map(quote_column, [*candidates.key_names, measure.value])),
            never=3 * candidates.scale.null_cutoff,
        )
    if measure.function is LATEST_VALUE:
        return _build_arg_max(measure.value, candidates.add_row_index())
    part = measure.build_function()
    is_count = isinstance(part, exp.Count | exp.Sign)
    return build_sql("CAST($count AS DOUBLE)", count=part) if is_count else part  # Integers are summed in 128 bits.


def _build_arg_max(value: str, order: str) -> exp.Expr:
    return build_sql("ARG_MAX_NULL($value, $order)", value=quote_column(value), order=quote_column(order))


def build_filtered_aggregates(candidates: CandidateBuilder, measures: Mapping[Measure, str]) -> exp.Select:
    """Pair each probe with the rows of its key once, for all spans. That is the smallest plan, and the most work."""
    factors: dict[tuple[Span, timedelta | None], exp.Expr] = {}
    columns = []
    for measure, name in measures.items():
        function = measure.build_function()
        half_life = measure.half_life if isinstance(function, exp.Sum | exp.Count) else None
        if (measure.span, half_life) not in factors:
            tests = _build_span_tests(candidates, measure.span) or [build_sql("seen.key_0 IS NOT NULL")]
            factor: exp.Expr = exp.and_(*tests, copy=False)
            factor = _build_case(factor, _build_weight(candidates, half_life)) if half_life else factor
            factors[measure.span, half_life] = factor.as_(f"factor_{len(factors)}", copy=False)
        factor = quote_column(factors[measure.span, half_life].alias)
        if half_life:
            template = "SUM($a * $b)" if isinstance(function, exp.Sum) else "SUM(CASE WHEN $a IS NOT NULL THEN $b END)"
            function = build_sql(template, a=function.this, b=factor)
        elif is_mergeable(function):  # The cost of FILTER grows with the square of the number of aggregates.
            function = type(function)(this=_build_case(factor, function.this))
        else:
            function = exp.Filter(this=function, expression=exp.Where(this=factor))
        columns.append(function.as_(name, copy=False))
    return build_sql(
        """SELECT $keys, cutoff, $columns
        FROM (
            SELECT probes.*, seen.* EXCLUDE ($keys), $factors FROM probes LEFT JOIN candidates AS seen ON $same_key
        )
        GROUP BY $keys, cutoff""",
        keys=list(map(quote_column, candidates.key_names)),
        columns=columns,
        factors=list(factors.values()),
        same_key=candidates.build_key_equality("probes", "seen"),
    )


def _build_case(condition: exp.Expr, value: exp.Expr) -> exp.Expr:
    return exp.Case(ifs=[exp.If(this=condition, true=value)])


def build_range_join(
    candidates: CandidateBuilder, measures: Mapping[Measure, str], is_grouped: bool, is_single_join: bool
) -> exp.Select:
    """Pair each probe with the rows of its key. That is fastest unless a key has many probes and many rows.

    `is_grouped` merges rows first, which requires every measure to be mergeable or a distinct count.
    `is_single_join` filters the aggregates of one join, which is slower in DuckDB than a join for each span.
    """
    groups, part_names = _build_groups(candidates, measures) if is_grouped else (None, {})
    columns_by_span = defaultdict[Span, list[exp.Expr]](list)
    for measure, name in measures.items():
        if measure not in part_names:
            function = measure.build_function()
        elif not is_mergeable(measure.function):  # A value counts at its first occurrence in the window.
            function = build_sql(
                "COUNT(CASE WHEN $previous_time < probes.cutoff - $window THEN 1 END)",
                previous_time=quote_column(part_names[measure]),
                window=-candidates.scale.null_cutoff if measure.span.window is None else measure.span.window,
            )
        elif measure.function is LATEST_VALUE:
            function = _build_arg_max(part_names[measure], str(measure.span.first))
        elif measure.half_life and isinstance(measure.function, exp.Sum | exp.Count):
            weight = _build_weight(candidates, measure.half_life)
            function = exp.Sum(this=exp.Mul(this=quote_column(part_names[measure]), expression=weight))
        else:
            function = _merge_parts(measure, quote_column(part_names[measure]))
        columns_by_span[measure.span].append(function.as_(name, copy=False))
    rows = exp.to_identifier("row_groups" if groups else "candidates")
    query = (_build_single_join if is_single_join else _build_span_joins)(candidates, rows, columns_by_span)
    return query.with_("row_groups", groups, copy=False) if groups else query


def _build_single_join(
    candidates: CandidateBuilder, rows: exp.Expr, columns_by_span: Mapping[Span, list[exp.Expr]]
) -> exp.Select:
    for span, columns in columns_by_span.items():
        for column in columns if (tests := _build_span_tests(candidates, span)) else ():
            column.set("this", exp.Filter(this=column.this, expression=exp.Where(this=exp.and_(*tests))))
    return build_sql(
        """SELECT $keys, probes.cutoff, $columns FROM probes LEFT JOIN $rows AS seen ON $test
        GROUP BY $keys, probes.cutoff""",
        keys=candidates.build_keys("probes"),
        columns=[*columns for columns in columns_by_span.values()],
        rows=rows,
        test=candidates.build_key_equality("probes", "seen"),
    )


def _build_span_joins(
    candidates: CandidateBuilder, rows: exp.Expr, columns_by_span: Mapping[Span, list[exp.Expr]]
) -> exp.Select:
    query = build_sql("SELECT probes.* FROM probes")
    for index, (span, columns) in enumerate(columns_by_span.items()):
        alias = f"span_{index}"
        query.select(*(quote_column(column.alias, alias) for column in columns), copy=False)
        subquery = build_sql(
            """SELECT $keys, probes.cutoff, $columns FROM $rows AS seen JOIN probes ON $test
            GROUP BY $keys, probes.cutoff""",
            keys=candidates.build_keys("probes"),
            columns=columns,
            rows=rows,
            test=exp.and_(
                candidates.build_key_equality("probes", "seen"), *_build_span_tests(candidates, span), copy=False
            ),
        ).subquery(alias, copy=False)
        same_cutoff = build_sql("probes.cutoff = $cutoff", cutoff=quote_column("cutoff", alias))
        query.join(
            subquery, [candidates.build_key_equality("probes", alias), same_cutoff], join_type="LEFT", copy=False
        )
    return query


def _build_span_tests(candidates: CandidateBuilder, span: Span) -> list[exp.Expr]:
    event_time = None if span.window is None else candidates.add_event_time()
    tests = {
        "probes.cutoff >= $bound": span.first,
        "probes.cutoff <= $bound": span.last,
        "probes.cutoff - $window <= $bound": event_time,
    }
    return [
        build_sql(test, bound=quote_column(name, "seen"), window=span.window) for test, name in tests.items() if name
    ]


def _build_weight(candidates: CandidateBuilder, half_life: timedelta) -> exp.Expr:
    return build_sql(
        "POWER(0.5, LEAST(CAST(probes.cutoff - $event_time AS DOUBLE) / $half_life, 900))",
        event_time=quote_column(candidates.add_event_time()),
        half_life=candidates.scale.to_ticks(half_life),
    )


def build_segment_tree(candidates: CandidateBuilder, measures: Mapping[Measure, str]) -> exp.Select:
    """Aggregate in O(n log n), whatever the windows are. Every measure must be mergeable, and have no half-life.

    The leaves are the probes in sorted order, so a row's span is a range of leaves. It is split over the nodes of a
    binary tree, and a probe merges its ancestors. Unlike with running sums, no row outside a window enters its result.
    """
    groups, part_names = _build_groups(candidates, measures)
    parts = defaultdict[Span, list[exp.Expr]](list)
    for measure, name in measures.items():
        parts[measure.span].append(_merge_parts(measure, quote_column(part_names[measure])).as_(name, copy=False))
    ranges, *other_ranges = (_build_leaf_ranges(candidates, span, functions) for span, functions in parts.items())
    for other in other_ranges:
        ranges = exp.Union(this=ranges, expression=other, distinct=False, by_name=True)
    return build_sql(
        """
        WITH row_groups AS ($groups),
        leaves AS (SELECT *, ROW_NUMBER() OVER (ORDER BY $keys, cutoff) AS leaf FROM probes),
        ranges AS (SELECT * FROM ($ranges) WHERE start_leaf < stop_leaf),
        levels AS (
            SELECT *, (start_leaf + (1 << level) - 1) >> level AS start_node, stop_leaf >> level AS stop_node
            FROM (SELECT *, UNNEST(RANGE(CAST(FLOOR(LOG2(stop_leaf - start_leaf)) AS BIGINT) + 1)) AS level FROM ranges)
        ),
        nodes AS (
            SELECT level, node, $columns
            FROM (
                SELECT *, start_node AS node FROM levels WHERE start_node < stop_node AND start_node % 2 = 1
                UNION ALL SELECT *, stop_node - 1 FROM levels WHERE start_node < stop_node AND stop_node % 2 = 1
            )
            GROUP BY level, node
        )
        SELECT $keys, cutoff, $columns
        FROM leaves
        CROSS JOIN (SELECT level FROM nodes UNION SELECT 0) AS depths
        LEFT JOIN nodes ON nodes.level = depths.level AND node = leaf >> depths.level
        GROUP BY $keys, cutoff
        """,
        keys=list(map(quote_column, candidates.key_names)),
        ranges=ranges,
        groups=groups,
        columns=[_merge_parts(measure, quote_column(name)).as_(name, copy=False) for measure, name in measures.items()],
    )


def _build_leaf_ranges(candidates: CandidateBuilder, span: Span, functions: list[exp.Expr]) -> exp.Query:
    never = -candidates.scale.null_cutoff
    first = quote_column(span.first) if span.first else -never
    last = quote_column(span.last) if span.last else never
    if span.window is not None:
        last = build_sql(
            "CASE WHEN $time + $window > $last THEN $last ELSE $time + $window END",
            time=quote_column(candidates.add_event_time()),
            window=span.window,
            last=last,
        )
    return build_sql(
        """
        SELECT first.leaf AS start_leaf, last.leaf + 1 AS stop_leaf, $functions
        FROM (SELECT *, $first AS first_cutoff, $last AS last_cutoff FROM row_groups) AS candidates
        ASOF JOIN leaves AS first ON $same_first_key AND first_cutoff <= first.cutoff
        ASOF JOIN leaves AS last ON $same_last_key AND last_cutoff >= last.cutoff
        GROUP BY first.leaf, last.leaf
        """,
        functions=functions,
        first=first,
        last=last,
        same_first_key=candidates.build_key_equality("candidates", "first"),
        same_last_key=candidates.build_key_equality("candidates", "last"),
    )
