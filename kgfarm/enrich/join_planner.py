"""Translates a join option into feature definitions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise

import pandas as pd

from kgfarm.catalog.keys.model import KeyColumns
from kgfarm.catalog.keys.name_matching import KEY_WORDS, get_name_stem, get_table_title, score_name_similarity
from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.times.model import Period
from kgfarm.catalog.times.store import get_table_times
from kgfarm.catalog.views.model import find_view, get_feature_views
from kgfarm.enrich.arguments import LAST, JoinArguments
from kgfarm.enrich.cutoffs import CutoffRule
from kgfarm.enrich.join import Join, JoinOutput, MatchProbes
from kgfarm.enrich.join_kinds import infer_join_kinds, infer_kinds_after_aggregate, requires_cutoff
from kgfarm.enrich.option import AGGREGATE, LOOKUP, POINT_IN_TIME, JoinOption
from kgfarm.features.definitions import (
    Aggregate,
    AsOf,
    Column,
    Feature,
    InputColumn,
    JoinedFeature,
    Lookup,
    get_source_columns,
)
from kgfarm.features.primitives import AggregatePrimitive, get_primitive
from kgfarm.features.relationships import PathStep, Relationship
from kgfarm.features.sources import TableSource
from kgfarm.utils.dataframe_validation import validate_column_names
from kgfarm.utils.durations import format_duration
from kglids_ingest.errors import InputError
from kglids_ingest.identifiers import tokenize_name
from kglids_ingest.rdf import Iri
from kglids_ingest.tables import LogicalType

_DEFAULT_AGGREGATES = ("count", "mean", "sum", "min", "max")


def plan_join(catalog: Catalog, frame: pd.DataFrame, option: JoinOption, arguments: JoinArguments) -> Join:
    option.validate_key_pairs()
    validate_column_names(frame.columns, option.left_on)
    steps, kinds = _resolve_path(catalog, option, arguments)
    view = get_feature_views(catalog.graph)[steps[-1].table]
    all_features = [name for name in view.get_features(catalog[view.table]) if name not in option.right_on]
    features = validate_column_names(
        catalog[view.table].columns, all_features if option.features is None else option.features
    )
    rule = _resolve_cutoff_rule(catalog, frame, option, arguments, steps, kinds, features)
    builder = _DefinitionBuilder(catalog, arguments, rule.exists, rule.period)
    builder.add_path(option.left_on, steps, kinds, features)
    definitions = [output.feature for output in builder.outputs] + builder.probes.features
    sources = {
        name: TableSource.from_catalog(catalog, builder.tables[name], columns)
        for name, columns in get_source_columns(definitions).items()
    }
    table, first_table = catalog[view.table], catalog[steps[0].table]
    return Join(
        left_on=option.left_on,
        table=table.name,
        kind=AGGREGATE if AGGREGATE in kinds else kinds[-1],
        outputs=tuple(builder.outputs),
        probes=builder.probes,
        excluded=builder.excluded,
        sources=sources,
        cutoff_rule=rule if builder.matches_period else replace(rule, period=None),
        date_keys=tuple(
            left for left, right in zip(option.left_on, steps[0].on, strict=True) if first_table[right].is_date
        ),
        prefix=_choose_prefix(option, get_table_title(table.name)),
    )


def _resolve_path(catalog: Catalog, option: JoinOption, arguments: JoinArguments) -> tuple[list[PathStep], list[str]]:
    """Return the steps of `option` and the kind of each. After an aggregate, a step is a lookup or another one."""

    def get_kinds(table: Iri, keys: Sequence[str]) -> list[str]:
        return infer_join_kinds(get_feature_views(catalog.graph)[table], catalog[table], keys)

    steps: list[PathStep] = []
    kinds: list[str] = []
    for name, on, to, kind in (*option.via, (option.table, option.right_on, (), option.kind)):
        table = find_view(catalog.graph, name).table
        validate_column_names(catalog[table].columns, on)
        steps.append(PathStep(table, on, to))
        if AGGREGATE not in kinds:
            kinds.append(kind or (AGGREGATE if arguments.requires_aggregate and not to else get_kinds(table, on)[0]))
    aggregated = steps[len(kinds) - 1 :]
    joins = [KeyColumns(left.table, left.to, right.table, right.on) for left, right in pairwise(aggregated)]
    if (later_kinds := infer_kinds_after_aggregate(joins, get_kinds)) is None:
        raise InputError(
            f"The join of {catalog[aggregated[0].table].name!r} and {catalog[steps[-1].table].name!r} is many-to-many, "
            "so aggregates would count rows twice. Join one table at a time."
        )
    kinds += later_kinds
    if arguments.requires_aggregate and AGGREGATE not in kinds:
        raise InputError(f"`windows` and `aggregates` require an option of kind 'aggregate', got {kinds[-1]!r}.")
    return [step._replace(is_to_many=kind == AGGREGATE) for step, kind in zip(steps, kinds, strict=True)], kinds


def _resolve_cutoff_rule(
    catalog: Catalog,
    frame: pd.DataFrame,
    option: JoinOption,
    arguments: JoinArguments,
    steps: Sequence[PathStep],
    kinds: Sequence[str],
    features: Sequence[str],
) -> CutoffRule:
    """Return the rule for the rows' cutoffs, which is empty if no time matters to the join."""
    all_times = [get_table_times(catalog, step.table) for step in steps]
    if not any(
        times.event_time or times.start_time or times.parent_keys or times.unresolved
        or any(name in times.value_times or name in times.summaries for name in step.to or features)
        for step, times in zip(steps, all_times, strict=True)
    ):  # fmt: skip
        validate_column_names(frame.columns, arguments.left_time or ())
        return CutoffRule()
    left_by_right, event_time = dict(zip(steps[0].on, option.left_on, strict=True)), all_times[0].event_time
    has_key_time = event_time and left_by_right.keys() >= set(event_time.columns)
    key_time = [left_by_right[name] for name in event_time.columns] if event_time and has_key_time else []
    rule = CutoffRule.from_frame(frame, arguments, key_time)
    for step, kind, times in zip(steps, kinds, all_times, strict=True):
        view, table = get_feature_views(catalog.graph)[step.table], catalog[step.table]
        if times.unresolved and (rule.exists or kind != LOOKUP):
            raise InputError(times.unresolved)
        if len(rule.times) > 1 and (times.event_time or (step.is_to_many and (times.start_time or times.parent_keys))):
            raise rule.make_ambiguity_error(table.name)
        if (
            times.event_time
            and not rule.exists
            and (AGGREGATE in kinds[: steps.index(step) + 1] or requires_cutoff(view, table, step.on))
        ):
            raise InputError(
                f"Joining {table.name!r} requires a cutoff time, and no time column was found in the frame. "
                "Pass a column as left_time, or one time for all rows as as_of."
            )
    return rule


class _DefinitionBuilder:
    def __init__(self, catalog: Catalog, arguments: JoinArguments, has_cutoff: bool, period: Period | None) -> None:
        self._catalog, self._arguments, self._has_cutoff, self._period = catalog, arguments, has_cutoff, period
        self._key_times: list[str] = []
        self._are_keys_verified = True
        self._stale_probes: list[tuple[Feature, Feature]] = []
        self.outputs: list[JoinOutput] = []
        self.excluded: dict[str, str] = {}
        self.tables: dict[str, Iri] = {}
        self.matches_period = False

    def add_path(
        self, left_on: Sequence[str], steps: Sequence[PathStep], kinds: Sequence[str], features: Sequence[str]
    ) -> None:
        keys: tuple[Feature, ...] = tuple(map(InputColumn, left_on))
        last_index = kinds.index(AGGREGATE) if AGGREGATE in kinds else len(steps) - 1
        for step, kind in zip(steps[:last_index], kinds, strict=False):
            relationship = self._build_relationship([step])
            if reasons := [reason for name, reason in relationship.summaries.items() if name in step.to]:
                raise InputError(f"A key of the path through {relationship.rows.table!r} sees the future: {reasons[0]}")
            template = self._build_row_join(keys, relationship, kind)
            columns = list(map(relationship.get_column, step.to))
            keys = tuple(replace(template, value=column) for column in columns)
            availabilities = list(map(relationship.get_availability, columns))
            self._key_times += filter(None, (availability.time for availability in availabilities))
            self._are_keys_verified &= all(availability.is_verified for availability in availabilities)
        relationship = self._build_relationship(steps[last_index:])
        self.excluded = {name: reason for name, reason in relationship.summaries.items() if name in features}
        columns = [relationship.get_column(name) for name in features if name not in self.excluded]
        if kinds[last_index] == AGGREGATE:
            self._add_aggregates(keys, relationship, columns, get_table_title(self._catalog[steps[-1].table].name))
            return
        template = self._build_row_join(keys, relationship, kinds[-1])
        for column in columns:
            self._add_output(column.name, replace(template, value=column), relationship)
        is_lookup = isinstance(template, Lookup)
        match = Aggregate(keys, relationship.rows, None, "count", includes_cutoff=True) if is_lookup else template
        self.probes = MatchProbes(match, tuple(self._stale_probes))

    def _build_relationship(self, steps: Sequence[PathStep]) -> Relationship:
        relationship = Relationship(self._catalog, steps, self._has_cutoff, self._period)
        self.tables |= relationship.tables
        self.matches_period |= relationship.matches_period
        return relationship

    def _build_row_join(self, keys: tuple[Feature, ...], relationship: Relationship, kind: str) -> JoinedFeature:
        """Return the feature that is 1 if the key has a row. With another `value`, it is a column of that row."""
        rows, table = relationship.rows, relationship.tables[relationship.rows.table]
        if not (rows.times and (kind == POINT_IN_TIME or get_table_times(self._catalog, table).event_time)):
            return Lookup(keys, rows, None)
        feature = AsOf(keys, rows, None, self._arguments.freshness)
        if feature.max_age is not None:
            self._stale_probes.append((feature, replace(feature, max_age=None)))
        return feature

    def _add_aggregates(
        self, keys: tuple[Feature, ...], relationship: Relationship, columns: Sequence[Column], title: str
    ) -> None:
        rows, arguments = relationship.rows, self._arguments
        if any(arguments.windows) and not rows.times:
            raise InputError(f"`windows` requires an event time in {rows.table!r}, and left_time or as_of.")
        windows = arguments.windows or (arguments.freshness if rows.times else None,)
        count = Aggregate(keys, rows, None, "count", includes_cutoff=relationship.includes_cutoff)
        for window in windows:
            suffix = "" if window is None else f"_{self._format_window(window)}"
            for name, feature in self._build_aggregates(replace(count, window=window), columns):
                self._add_output(f"{title}_{name}{suffix}", feature, relationship)
        match = count if None in windows else replace(count, window=max(filter(None, windows), default=timedelta(0)))
        self.probes = MatchProbes(match, (*self._stale_probes, (match, count)))

    def _format_window(self, window: timedelta) -> str:
        return format_duration(window) if self._arguments.windows else f"{window / timedelta(days=1):g}d"

    def _build_aggregates(self, count: Aggregate, columns: Sequence[Column]) -> Iterator[tuple[str, JoinedFeature]]:
        has_time, requested = bool(count.rows.times), self._arguments.aggregates
        if LAST in requested and not has_time:
            raise InputError(f"The aggregate 'last' requires a cutoff and an event time in {count.rows.table!r}.")
        names = requested or (*_DEFAULT_AGGREGATES, LAST if has_time else "distinct")
        if "count" in names:
            yield "count", count
        for column in columns:
            for name in names:
                if name == "distinct" and column.type == LogicalType.INT and not requested:
                    continue
                if name == LAST and column.type != LogicalType.DATE:
                    yield (
                        f"{column.name}_{name}",
                        AsOf(count.keys, count.rows, column, count.window, count.includes_cutoff),
                    )
                elif name not in ("count", LAST) and column.type in get_primitive(name, AggregatePrimitive).input_types:
                    yield f"{column.name}_{name}", replace(count, value=column, primitive=name)

    def _add_output(self, name: str, feature: JoinedFeature, relationship: Relationship) -> None:
        time, is_verified = relationship.get_availability(feature.value if isinstance(feature.value, Column) else None)
        times = " and ".join(dict.fromkeys(filter(None, [time, *self._key_times])))
        self.outputs.append(JoinOutput(name, feature, times or None, is_verified and self._are_keys_verified))


def _choose_prefix(option: JoinOption, table_title: str) -> str:
    """Return the table's role in the join, such as `dest` for the airports of flights, or else `table_title`."""
    key_names = option.via[-1].to if option.via else option.left_on
    role = get_name_stem(key_names[0])
    similarities = (score_name_similarity(role, get_name_stem(name)) for name in (table_title, option.right_on[0]))
    if len(key_names) > 1 or not role or max(similarities) > 0.75:
        return table_title
    return "_".join(token for token in tokenize_name(key_names[0]) if token not in KEY_WORDS) or table_title
