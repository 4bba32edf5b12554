"""Enumerates what can be measured in one row of a path: numbers, categories, and combinations of columns."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, permutations
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from kgfarm.catalog.keys.name_matching import is_row_number_name
from kgfarm.catalog.keys.profiles import CatalogColumn
from kgfarm.catalog.times.model import TableTimes
from kgfarm.catalog.views.model import FeatureView
from kgfarm.features.definitions import Column, Constant, IsMirrored, Time, TimeValue, Transform, Value
from kgfarm.features.primitives import TransformPrimitive, get_custom_primitives, get_primitive
from kgfarm.synthesis.paths import FeaturePath
from kglids_ingest.tables import LogicalType
from kglids_ingest.tables.types.logical_types import NUMERIC_TYPES

MAX_CATEGORIES = 60
_MAX_INDICATORS = 5
_MIN_CATEGORY_ROWS = 20
"""A category is named in a definition, so it must not be one person's value."""
_MAX_PRODUCT_COLUMNS = 5
_CALENDAR_PARTS = frozenset({"year", "quarter", "month", "week", "day"})


class RowMeasure(NamedTuple):
    name: str
    description: str
    value: Value
    columns: tuple[Column, ...]
    """The columns that `value` reads."""
    kind: str = "number"
    """Or "flag", "category" (any of a few values), "id" (one of many) or "time"."""


def combine_measures(primitive: str, inputs: Sequence[RowMeasure], name: str | None = None) -> RowMeasure:
    descriptions = [measure.description for measure in inputs]
    template = get_primitive(primitive, TransformPrimitive).description
    description = template.format(*descriptions) if template else f"the {primitive} of {' and '.join(descriptions)}"
    name = name or "_".join([inputs[0].name, primitive, *(measure.name for measure in inputs[1:])])
    value = Transform(primitive, tuple(measure.value for measure in inputs))
    return RowMeasure(name, description, value, tuple(*measure.columns for measure in inputs))


def find_measures(
    path: FeaturePath,
    view: FeatureView,
    times: TableTimes,
    read_sample: Callable[[str], pa.ChunkedArray],
    excluded: set[str],
) -> list[RowMeasure]:
    """Return the measures of the last table of `path`, except those of the columns `excluded`."""
    skipped = {*excluded, *path.steps[-1].on, *times.row_time_columns, view.row_key}
    time_names = {*value_time.time.columns for value_time in times.value_times.values()}
    if times.event_time:  # They repeat the event time, so their aggregates would only track the cutoff.
        skipped |= {name for name in path.table.columns if name.lower() in _CALENDAR_PARTS}
    measures = []
    for name, column in path.table.columns.items():
        is_usable = name not in skipped and name not in time_names and not is_row_number_name(name)
        if is_usable and column.distinct_count > 1 and (kind := _get_kind(column, view)):
            value = path.relationship.get_column(name)
            measures.append(RowMeasure(name, name, value, (value,), kind))
    for time in dict.fromkeys(value_time.time for value_time in times.value_times.values()):
        if skipped.isdisjoint(time.columns):
            date = path.relationship.get_column(time.columns[0])
            value_in_days = TimeValue(Time(time, date.table_index), available_at=date.available_at, delay=date.delay)
            measures.append(RowMeasure(time.columns[0], time.label, value_in_days, (date,), "time"))
    if not path.is_to_many:
        return measures
    if path.rows.mirror and len(path.steps) == 1:
        measures = list(_add_roles(measures, path))
    indicators = [*_build_indicators(measure, read_sample) for measure in measures if measure.kind == "category"]
    return [*measures, *indicators, *_combine_numbers(measures, path)]


def _get_kind(column: CatalogColumn, view: FeatureView) -> str | None:
    if column.type == LogicalType.BOOLEAN:
        return "flag"
    is_code = column.is_text or column.name in view.entities or (column.has_key_name and column.is_integer)
    if not is_code:
        return "number" if column.type in NUMERIC_TYPES else None
    if column.distinct_count <= MAX_CATEGORIES and column.type != LogicalType.FLOAT:
        return "category"
    return "id" if column.uniqueness < 0.9 else None


def _add_roles(measures: Sequence[RowMeasure], path: FeaturePath) -> Iterator[RowMeasure]:
    """Yield `measures` as the entity's own or the other party's, the margins between both, and the entity's role."""
    [first_key, second_key], by_name = path.rows.mirror[0], {measure.name: measure for measure in measures}
    margins = []
    for first, second in path.rows.mirror:
        own, other = by_name.pop(first, None), by_name.pop(second, None)
        own = own and own._replace(name=f"own_{first}", description=f"its own {first} or {second}")
        other = other and other._replace(name=f"other_{second}", description=f"the other party's {first} or {second}")
        yield from filter(None, (own, other))
        if own and other and own.kind == other.kind == "number":
            margins.append(combine_measures("difference", (own, other), f"{first}_margin"))
    yield from margins
    if len(margins) <= _MAX_PRODUCT_COLUMNS:  # The sign of a margin of scores is the outcome.
        yield from (combine_measures("sign", [margin], f"{margin.name}_sign") for margin in margins)
    yield from by_name.values()
    for index, key in enumerate((first_key, second_key)):
        value = Transform("equals", (IsMirrored(), Constant(index)))
        yield RowMeasure(f"as_{key}", f"whether it is the {key}", value, (), "flag")


def _build_indicators(measure: RowMeasure, read_sample: Callable[[str], pa.ChunkedArray]) -> Iterator[RowMeasure]:
    values = read_sample(measure.columns[0].name)
    counts = sorted(pc.value_counts(values.drop_null()).to_pylist(), key=lambda item: (-item["counts"], item["values"]))
    for item in counts[:_MAX_INDICATORS]:
        if item["counts"] >= max(_MIN_CATEGORY_ROWS, 0.01 * len(values)):
            category = RowMeasure(str(item["values"]), repr(item["values"]), Constant(item["values"]), ())
            indicator = combine_measures("equals", (measure, category), f"{measure.name}_is_{category.name}")
            yield indicator._replace(kind="flag")


def _combine_numbers(measures: Sequence[RowMeasure], path: FeaturePath) -> Iterator[RowMeasure]:
    columns = [measure for measure in measures if isinstance(measure.value, Column)]
    numbers = [measure for measure in columns if measure.kind == "number"]
    if len(numbers) <= _MAX_PRODUCT_COLUMNS and not path.rows.mirror:
        # A quantity times a price is the usual product, and so one factor is an integer.
        for pair in combinations(numbers, 2):
            if any(measure.columns[0].type == LogicalType.INT for measure in pair):
                yield combine_measures("product", pair, f"{pair[0].name}_times_{pair[1].name}")
    for date in (measure for measure in measures if measure.kind == "time" and path.rows.times):
        event = RowMeasure("event", "the event's time", TimeValue(path.rows.times[0]), ())
        yield combine_measures("difference", (date, event), f"days_to_{date.name}")
    for primitive in get_custom_primitives():
        if isinstance(primitive, TransformPrimitive):
            inputs = [measure for measure in columns if measure.columns[0].type in primitive.input_types]
            for arguments in permutations(inputs[: 2 * _MAX_PRODUCT_COLUMNS], primitive.input_count):
                yield combine_measures(primitive.name, arguments)
