"""Compiles the features that share their rows to one subquery, with a row for each key and cutoff."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cache

from sqlglot import exp

from kgfarm.features.compiler.aggregation import (
    COUNT_GROUPS,
    LATEST_VALUE,
    Measure,
    build_filtered_aggregates,
    build_range_join,
    build_segment_tree,
    is_mergeable,
)
from kgfarm.features.compiler.asof import build_latest_value, supports_asof_join
from kgfarm.features.compiler.bindings import build_equality
from kgfarm.features.compiler.candidates import CandidateBuilder, Span
from kgfarm.features.definitions import (
    Aggregate,
    AsOf,
    Column,
    Constant,
    JoinedFeature,
    TimeValue,
    Transform,
    get_times,
    walk_features,
)
from kgfarm.features.primitives import ONLY_VALUE, AggregatePrimitive, get_primitive
from kgfarm.utils.sql import build_sql, quote_column
from kglids_ingest.errors import InputError

_COMBINATIONS: dict[type, str] = {exp.Min: "LEAST($a, $b)", exp.Max: "GREATEST($a, $b)"}


class Strategy(Enum):
    RANGE_JOIN = auto()
    GROUPED_RANGE_JOIN = auto()
    SEGMENT_TREE = auto()
    FILTERED_AGGREGATES = auto()


def choose_strategy(feature: JoinedFeature, is_dense: bool) -> Strategy:
    """`is_dense` says that a key may have both many cutoffs and many rows."""
    if not isinstance(feature, Aggregate | AsOf):
        return Strategy.RANGE_JOIN
    half_life = isinstance(feature, Aggregate) and feature.half_life
    if isinstance(feature, AsOf) or _is_mergeable(feature.primitive):
        return Strategy.SEGMENT_TREE if is_dense and not half_life else Strategy.GROUPED_RANGE_JOIN
    if half_life:
        raise InputError(f"half_life requires a primitive of sums and counts, got {feature.primitive!r}.")
    if _counts_row_groups(feature) and is_dense:
        return Strategy.SEGMENT_TREE
    counts_times = feature.primitive == "distinct" and _reads_only_event_time(feature)
    return Strategy.GROUPED_RANGE_JOIN if counts_times else Strategy.RANGE_JOIN


def _reads_only_event_time(feature: Aggregate) -> bool:
    parts = [part for part in walk_features([feature.value]) if not isinstance(part, Transform | Constant)]
    return set(parts) == set(map(TimeValue, feature.rows.times[:1]))


def _counts_row_groups(feature: Aggregate) -> bool:
    """Return whether `feature` counts event times, each of which has one row group in a step without value times."""
    is_count = feature.primitive == "distinct" and feature.rows.is_append_only
    return is_count and feature.value == TimeValue(feature.rows.times[0])


@cache
def _is_mergeable(name: str) -> bool:
    return all(map(is_mergeable, _parse_primitive(get_primitive(name, AggregatePrimitive)).find_all(exp.AggFunc)))


@cache
def _parse_primitive(primitive: AggregatePrimitive) -> exp.Expr:
    value, row = exp.Placeholder(this="value"), exp.Placeholder(this="row")
    tree = exp.Paren(this=build_sql(primitive.sql, value=value, row=row))
    return tree.transform(lambda node: row.copy() if isinstance(node, exp.Star) else node)


@cache
def _get_functions(primitive: AggregatePrimitive) -> list[tuple[exp.Expr, bool]]:
    """Return each aggregate function of `primitive` as one of `$value`, and whether it reads `$row` instead."""
    return [
        (exp.replace_placeholders(function, row=exp.Placeholder(this="value")), "$row" in function.sql("duckdb"))
        for function in _parse_primitive(primitive).find_all(exp.AggFunc)
    ]


class StepCompiler:
    def __init__(self, candidates: CandidateBuilder, strategy: Strategy, has_arg_max: bool) -> None:
        self._candidates, self._strategy, self._has_arg_max = candidates, strategy, has_arg_max
        self._measures: dict[Measure, str] = {}
        self._latest_rows: dict[str, str] = {}
        """For each measure that is the rank of a row, the alias under which that row is joined."""
        self._outputs: dict[JoinedFeature, exp.Expr] = {}
        self.uses_cutoff = False

    def add_feature(self, feature: JoinedFeature) -> str:
        """Return the column of `feature`, which it shares with the features that differ only in their keys."""
        if (feature := replace(feature, keys=())) not in self._outputs:
            self.uses_cutoff |= bool(get_times(feature))
            self._outputs[feature] = self._build_output(feature).as_(f"value_{len(self._outputs)}", copy=False)
        return self._outputs[feature].alias

    def _build_output(self, feature: JoinedFeature) -> exp.Expr:
        if isinstance(feature, AsOf):
            return self._build_latest_value(feature)
        if not isinstance(feature, Aggregate):
            return self._build_aggregate(feature, ONLY_VALUE, self._candidates.add_span(True, None, feature.delay))
        span = self._candidates.add_span(feature.includes_cutoff, feature.window, feature.delay)
        if _counts_row_groups(feature) and self._strategy != Strategy.FILTERED_AGGREGATES:
            output = self._build_measure(COUNT_GROUPS, self._candidates.add_event_time(), span, feature)
        else:
            output = self._build_aggregate(feature, get_primitive(feature.primitive, AggregatePrimitive), span)
        return build_sql("CAST($output AS DOUBLE)", output=output)

    def _build_latest_value(self, feature: AsOf) -> exp.Expr:
        candidates, cutoff = self._candidates, quote_column("cutoff", "measures")
        span = candidates.add_span(feature.includes_cutoff, None, feature.delay)
        if self._strategy == Strategy.FILTERED_AGGREGATES:
            value, order = exp.Placeholder(this="value"), quote_column(candidates.add_order())
            function = build_sql("ARG_MAX_NULL($value, $order)", value=value, order=order)
        elif self._has_arg_max and supports_asof_join(feature):
            function = LATEST_VALUE
        else:
            measure = Measure(exp.Max(this=exp.Placeholder(this="value")), candidates.add_rank(), span)
            alias = self._latest_rows.setdefault(self._add_measure(measure), f"latest_{len(self._latest_rows)}")
            return build_latest_value(feature, candidates, lambda name: quote_column(name, alias), cutoff)
        return build_latest_value(
            feature, candidates, lambda name: self._build_measure(function, name, span, feature), cutoff
        )

    def build_query(
        self, previous: str, key_sets: Iterable[Sequence[exp.Expr]], filters_keys: bool, is_single_join: bool
    ) -> exp.Select:
        """Return the subquery. Its probes pair each of `key_sets` with the column `cutoff` of the stage `previous`."""
        candidates, strategy = self._candidates, self._strategy
        if strategy == Strategy.FILTERED_AGGREGATES:
            measures = build_filtered_aggregates(candidates, self._measures)
        elif strategy == Strategy.SEGMENT_TREE:
            measures = build_segment_tree(candidates, self._measures)
        else:
            measures = build_range_join(
                candidates, self._measures, strategy == Strategy.GROUPED_RANGE_JOIN, is_single_join
            )
        probes = [self._build_probes(previous, keys) for keys in key_sets]
        query = build_sql(
            """
            WITH probes AS ($probes), candidates AS ($candidates), measures AS ($measures)
            SELECT $keys, measures.cutoff, $outputs FROM measures
            """,
            probes=exp.union(*probes, copy=False) if len(probes) > 1 else probes[0].distinct(copy=False),
            candidates=candidates.build_query(filters_keys),
            measures=measures,
            keys=candidates.build_keys("measures"),
            outputs=list(self._outputs.values()),
        )
        for measure, alias in self._latest_rows.items():
            left = [quote_column(measure, "measures"), *candidates.build_keys("measures")]
            right = [quote_column(candidates.add_rank(), alias), *candidates.build_keys(alias)]
            query.join(exp.table_("candidates").as_(alias), build_equality(left, right), join_type="LEFT", copy=False)
        return query

    def _build_probes(self, previous: str, keys: Sequence[exp.Expr]) -> exp.Select:
        conditions = [build_sql("$key IS NOT NULL", key=key.copy()) for key in keys]
        if self._candidates.rows.times:
            conditions.append(build_sql("cutoff > $null_cutoff", null_cutoff=self._candidates.scale.null_cutoff))
        return build_sql(
            "SELECT $keys, $cutoff AS cutoff FROM $previous WHERE $is_valid",
            keys=[key.as_(name) for key, name in zip(keys, self._candidates.key_names, strict=True)],
            cutoff=quote_column("cutoff") if self.uses_cutoff else 0,
            previous=exp.to_identifier(previous),
            is_valid=exp.and_(*conditions, copy=False),
        )

    def _add_measure(self, measure: Measure) -> str:
        return self._measures.setdefault(measure, f"measure_{len(self._measures)}")

    def _build_measure(self, function: exp.Expr, value: str, span: Span, feature: JoinedFeature) -> exp.Expr:
        half_life = feature.half_life if isinstance(feature, Aggregate) else None
        column = quote_column(self._add_measure(Measure(function, value, span, half_life)), "measures")
        is_count = isinstance(function, exp.Count | exp.Sign)
        return exp.Coalesce(this=column, expressions=[exp.convert(0)]) if is_count else column

    def _build_aggregate(self, feature: JoinedFeature, primitive: AggregatePrimitive, span: Span) -> exp.Expr:
        candidates, initial_span, value_span = self._candidates, span, span
        if times := feature.value_times:
            initial_span, value_span = candidates.split_span(span, times)
        initial_value = feature.value.initial_value if isinstance(feature.value, Column) and times else None
        output = _parse_primitive(primitive).copy()
        for node, (function, reads_row) in zip(
            list(output.find_all(exp.AggFunc)), _get_functions(primitive), strict=True
        ):
            if reads_row:
                node.replace(self._build_measure(function, candidates.add_value(None), span, feature))
                continue
            result = self._build_measure(
                function, candidates.add_value(feature.value, primitive.is_numeric), value_span, feature
            )
            if initial_value is not None and primitive.is_numeric and is_mergeable(function):
                constant = candidates.add_value(Constant(initial_value), is_numeric=True)
                initial = self._build_measure(function, constant, initial_span, feature)
                result = build_sql(_COMBINATIONS.get(type(function), "COALESCE($a + $b, $a, $b)"), a=result, b=initial)
            node.replace(result)
        return output.this.pop()
