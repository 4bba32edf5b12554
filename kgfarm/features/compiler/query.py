"""Assembles the query that computes features for each row of an input table."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
from sqlglot import exp

from kgfarm.features.compiler.asof import build_asof_stage, supports_asof_join
from kgfarm.features.compiler.bindings import ROW_INDEX, TableBinding, TypedExpression, build_equality, build_key
from kgfarm.features.compiler.candidates import CandidateBuilder
from kgfarm.features.compiler.steps import StepCompiler, Strategy, choose_strategy
from kgfarm.features.compiler.ticks import TimeScale
from kgfarm.features.compiler.transforms import build_expression
from kgfarm.features.definitions import (
    Aggregate,
    AsOf,
    Column,
    CutoffTime,
    Feature,
    InputColumn,
    JoinedFeature,
    RowSet,
    Transform,
    walk_features,
)
from kgfarm.utils.sql import build_sql, quote_column


@dataclass(frozen=True)
class QueryContext:
    input_table: TableBinding
    cutoff_column: str | None
    tables: Mapping[str, TableBinding]
    scale: TimeScale
    dense_joins: Collection[tuple[tuple[Feature, ...], RowSet]] = ()
    """The keys and rows of the joins in which a key may have both many cutoffs and many rows."""
    sparse_tables: Collection[str] = ()
    """The tables that have so many rows for each key of the input that it pays to reduce them before sorting."""
    has_asof_join: bool = True
    """Whether the engine supports `ASOF JOIN`. Without it, `dense_joins` must be empty, and `is_small` false."""
    is_small: bool = False
    """Whether there are so few rows that the plan with the fewest operators is the fastest."""
    inlines_relations: bool = False
    """Whether the engine plans a common table expression again for each use, so that each must have few uses."""

    def get_type(self, feature: Feature) -> pa.DataType:
        if isinstance(feature, InputColumn):
            return self.input_table.types[feature.name]
        if (
            isinstance(feature, JoinedFeature)
            and isinstance(feature.value, Column)
            and not isinstance(feature, Aggregate)
        ):
            return self.tables[feature.rows.tables[feature.value.table_index]].types[feature.value.name]
        return pa.float64()


def compile_features(features: Sequence[Feature], context: QueryContext) -> exp.Select:
    """Return a query with the input's row index, and then a column for each of `features`, in no order of rows."""
    return _QueryCompiler(features, context, {}).build_query()


class _QueryCompiler:
    """Builds a chain of stages, each of which has the rows and columns of the previous one, and more features."""

    def __init__(self, features: Sequence[Feature], context: QueryContext, relations: dict[str, exp.Select]) -> None:
        """Add the stages to `relations`."""
        self._features, self._context, self._relations = features, context, relations
        stored = (feature for feature in walk_features(features) if isinstance(feature, InputColumn | JoinedFeature))
        self._names = {feature: f"feature_{index}" for index, feature in enumerate(dict.fromkeys(stored))}
        self._last_stage = self._add_relation("stage", self._build_input_stage())
        joined = [feature for feature in self._names if isinstance(feature, JoinedFeature)]
        keys = set(walk_features({*feature.keys for feature in joined}))
        depths = {feature: _get_depth(feature) for feature in joined}
        max_depth, features_by_depth = max(depths.values(), default=0), defaultdict[int, list[JoinedFeature]](list)
        for feature, depth in depths.items():
            # Every stage copies the columns of the previous one, so all features but keys come last.
            is_last = feature not in keys
            features_by_depth[max_depth if is_last else depth].append(feature)
        for _, stage_features in sorted(features_by_depth.items()):
            self._add_stages(stage_features)

    def build_query(self) -> exp.Select:
        expressions = (build_expression(feature, self._build_stored_feature)[0] for feature in self._features)
        outputs = [expression.as_(f"output_{index}", copy=False) for index, expression in enumerate(expressions)]
        query = exp.Select(expressions=[quote_column(ROW_INDEX), *outputs]).from_(self._last_stage, copy=False)
        for name, relation in self._relations.items():
            query.with_(name, relation, copy=False)
        return query

    def _build_stored_feature(self, feature: InputColumn | JoinedFeature | CutoffTime) -> TypedExpression:
        if not isinstance(feature, CutoffTime):
            return quote_column(self._names[feature], self._last_stage), self._context.get_type(feature)
        scale = self._context.scale
        ticks = build_sql(
            "NULLIF($cutoff, $null)", cutoff=quote_column("cutoff", self._last_stage), null=scale.null_cutoff
        )
        return scale.build_days(ticks), pa.float64()

    def _build_input_stage(self) -> exp.Select:
        table, columns = self._context.input_table, [quote_column(ROW_INDEX, "input")]
        for feature, name in self._names.items():
            if isinstance(feature, InputColumn):
                columns.append(quote_column(table.sql_columns[feature.name], "input").as_(name))
        if self._context.cutoff_column is not None:
            [cutoff] = table.build_columns([self._context.cutoff_column], "input")
            columns.append(self._context.scale.build_cutoff(cutoff).as_("cutoff"))
        return exp.Select(expressions=columns).from_(table.build_table("input"), copy=False)

    def _add_stages(self, features: Sequence[JoinedFeature]) -> None:
        """Add `features`, whose keys the last stage has."""
        asof_groups = defaultdict[object, dict[AsOf, str]](dict)
        steps = defaultdict[tuple[object, Strategy], list[JoinedFeature]](list)
        for feature in sorted(features, key=lambda feature: isinstance(feature, AsOf)):
            join = feature.keys, feature.rows
            key_types = tuple(build_expression(key, self._build_stored_feature)[1] for key in feature.keys)
            strategy = choose_strategy(feature, join in self._context.dense_joins)
            step = (feature.rows, key_types, bool(feature.value_times)), strategy
            # Where a key has many rows, a step that groups them anyway finds the latest at less cost than a sort.
            is_sparse = feature.rows.table in self._context.sparse_tables
            shares_step = (
                is_sparse and step in steps and strategy == Strategy.GROUPED_RANGE_JOIN and not feature.value_times
            )
            if self._context.is_small:
                steps[(feature.rows, key_types), Strategy.FILTERED_AGGREGATES].append(feature)
            elif (
                isinstance(feature, AsOf)
                and self._context.has_asof_join
                and supports_asof_join(feature)
                and not shares_step
            ):
                asof_groups[join, feature.includes_cutoff, feature.delay][feature] = self._names[feature]
            else:
                steps[step].append(feature)
        for group in asof_groups.values():
            keys, candidates = self._build_keys(next(iter(group)))
            is_sparse = candidates.rows.table in self._context.sparse_tables
            stage = build_asof_stage(self._last_stage, keys, candidates, group, is_sparse)
            self._last_stage = self._add_relation("stage", stage)
        if steps:
            stage = exp.select(f"{self._last_stage}.*").from_(self._last_stage, copy=False)
            for (_, strategy), step_features in steps.items():
                self._join_step(stage, step_features, strategy)
            self._last_stage = self._add_relation("stage", stage)

    def _add_relation(self, prefix: str, query: exp.Select) -> str:
        self._relations[name := f"{prefix}_{len(self._relations)}"] = query
        return name

    def _join_step(self, stage: exp.Select, features: Sequence[JoinedFeature], strategy: Strategy) -> None:
        """Compute `features` once for the values of all their keys, such as both teams, and join them for each."""
        features_by_keys = defaultdict[object, list[JoinedFeature]](list)
        for feature in features:
            features_by_keys[feature.keys].append(feature)
        key_sets, [candidates, *_] = zip(
            *(self._build_keys(group[0]) for group in features_by_keys.values()), strict=True
        )
        compiler = StepCompiler(candidates, strategy, has_arg_max=self._context.has_asof_join)
        columns = {feature: compiler.add_feature(feature) for feature in features}
        key_source, probe_keys = self, key_sets
        if is_inlined := self._context.inlines_relations:  # The probes would repeat every join of the last stage.
            key_source = _QueryCompiler([*feature.keys for feature in features], self._context, self._relations)
            probe_keys = tuple(key_source._build_keys(group[0])[0] for group in features_by_keys.values())
        filters_keys = not self._context.is_small or candidates.rows.table in self._context.sparse_tables
        query = compiler.build_query(key_source._last_stage, probe_keys, filters_keys, is_inlined)
        step = self._add_relation("step", query)
        for index, (left, group) in enumerate(zip(key_sets, features_by_keys.values(), strict=True)):
            alias = f"{step}_{index}"
            for feature in group:
                stage.append("expressions", quote_column(columns[feature], alias).as_(self._names[feature], copy=False))
            right = candidates.build_keys(alias)
            if compiler.uses_cutoff:
                left, right = [*left, quote_column("cutoff", self._last_stage)], [*right, quote_column("cutoff", alias)]
            stage.join(exp.table_(step, alias=alias), on=build_equality(left, right), join_type="LEFT", copy=False)

    def _build_keys(self, feature: JoinedFeature) -> tuple[list[exp.Expr], CandidateBuilder]:
        """Return the keys of `feature` in the last stage, and the rows that they are matched with."""
        keys, context = [build_expression(key, self._build_stored_feature) for key in feature.keys], self._context
        candidates = CandidateBuilder(feature.rows, [key_type for _, key_type in keys], context.tables, context.scale)
        return list(map(build_key, keys, candidates.key_types, strict=True)), candidates


def _get_depth(feature: object) -> int:
    if isinstance(feature, JoinedFeature):
        return 1 + max(map(_get_depth, feature.keys))
    return max(map(_get_depth, feature.inputs)) if isinstance(feature, Transform) else 0
