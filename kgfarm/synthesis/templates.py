"""Builds one feature of a path at a time, with its name and description, for any of the path's keys."""

from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

from kgfarm.features.definitions import (
    Aggregate,
    AsOf,
    Constant,
    CutoffTime,
    Feature,
    Lookup,
    TimeValue,
    Transform,
    Value,
)
from kgfarm.features.primitives import AggregatePrimitive, TransformPrimitive, get_primitive
from kgfarm.synthesis.paths import FeaturePath
from kgfarm.synthesis.values import RowMeasure, combine_measures
from kgfarm.utils.durations import format_duration

_HALF_LIVES_PER_WINDOW = 6
"""A decayed aggregate ignores the rows whose weight is below 1/64, which bounds its cost."""
_YEAR = timedelta(days=364)
"""Whole weeks, so that a window covers the same weekdays."""


class FeatureTemplate(NamedTuple):
    name: str
    description: str
    build: Callable[[tuple[Feature, ...]], Feature]
    is_numeric: bool = True


def combine_templates(primitive: str, name: str, *inputs: FeatureTemplate) -> FeatureTemplate:
    description = get_primitive(primitive, TransformPrimitive).description.format(
        *(each.description for each in inputs)
    )
    return FeatureTemplate(
        name, description, lambda keys: Transform(primitive, tuple(each.build(keys) for each in inputs))
    )


def divide_templates(left: FeatureTemplate, right: FeatureTemplate) -> FeatureTemplate:
    return combine_templates("ratio", f"{left.name}_per_{right.name}", left, right)


def make_age(name: str, time: FeatureTemplate) -> FeatureTemplate:
    def build_age(keys: tuple[Feature, ...]) -> Feature:
        return Transform("difference", (CutoffTime(), time.build(keys)))

    return FeatureTemplate(f"days_since_{name}", f"the days since {time.description}", build_age)


class TemplateBuilder:
    def __init__(self, path: FeaturePath) -> None:
        self._rows, self._tables = path.rows, path.rows_description
        self._includes_cutoff = path.relationship.includes_cutoff

    @property
    def _event_time(self) -> RowMeasure:
        return RowMeasure("time", "the time", TimeValue(self._rows.times[0]), ())

    def make_lookup(self, measure: RowMeasure) -> FeatureTemplate:
        description, is_numeric = f"{measure.description} in {self._tables}", measure.kind != "category"
        return FeatureTemplate(
            measure.name, description, lambda keys: Lookup(keys, self._rows, measure.value), is_numeric
        )

    def make_last(self, measure: RowMeasure) -> FeatureTemplate:
        def build_last(keys: tuple[Feature, ...]) -> Feature:
            return AsOf(keys, self._rows, measure.value, includes_cutoff=self._includes_cutoff)

        description = f"{measure.description} in the latest row of {self._tables}"
        return FeatureTemplate(f"{measure.name}_last", description, build_last, measure.kind != "category")

    def make_aggregate(
        self,
        primitive: str,
        measure: RowMeasure | None,
        window: timedelta | None = None,
        half_life: timedelta | None = None,
    ) -> FeatureTemplate:
        noun = get_primitive(primitive, AggregatePrimitive).description or primitive
        name = f"{measure.name}_{primitive}" if measure else primitive
        description = f"the {noun} of " + (f"{measure.description} in" if measure else "rows of") + f" {self._tables}"
        if window:
            name += f"_{format_duration(window)}"
            description += f" over the last {format_duration(window)}"
        if half_life:
            name += f"_decay_{format_duration(half_life)}"
            description += f" (weighted with a half-life of {format_duration(half_life)})"
            window = _HALF_LIVES_PER_WINDOW * half_life

        def build_aggregate(keys: tuple[Feature, ...]) -> Feature:
            value = measure.value if measure else None
            return Aggregate(keys, self._rows, value, primitive, window, self._includes_cutoff, half_life)

        return FeatureTemplate(name, description, build_aggregate)

    def make_season(self, primitive: str, measure: RowMeasure | None, window: timedelta) -> FeatureTemplate:
        """Return a sum or a count over the `window` that began a year before the cutoff."""
        # A delayed time hides the later rows. A difference of two sums would leave rounding errors in place of 0.
        time = self._rows.times[0]
        end_margin = timedelta(0) if time.column.period else timedelta.resolution  # The window excludes its end.
        value: Value = TimeValue(time, delay=_YEAR - window + end_margin)
        if measure:
            value = Transform("where", (measure.value, Transform("not", (Transform("is_null", (value,)),))))
        unbounded, length = self.make_aggregate(primitive, measure), format_duration(window)
        return FeatureTemplate(
            f"{unbounded.name}_{length}_a_year_ago",
            f"{unbounded.description} over the {length} that began a year earlier",
            lambda keys: Aggregate(keys, self._rows, value, primitive, _YEAR),
        )

    def make_occasions(self, window: timedelta | None) -> FeatureTemplate:
        """Return the number of distinct event times, in which the lines of one order count once."""
        template = self.make_aggregate("distinct", self._event_time, window)
        description = template.description.replace("values of the time", "times")
        return template._replace(name=template.name.replace("time_distinct", "occasions"), description=description)

    def make_active_periods(self, period: timedelta, window: timedelta | None) -> FeatureTemplate:
        """Return the number of periods with a row, on which a burst of rows has little effect."""
        length, days = format_duration(period), Constant(period / timedelta(days=1))
        value = Transform("floor", (Transform("ratio", (self._event_time.value, days)),))
        template = self.make_aggregate("distinct", RowMeasure("period", "periods", value, ()), window)
        description = template.description.replace(
            "distinct values of periods in", f"periods of {length} with a row in"
        )
        return template._replace(
            name=template.name.replace("period_distinct", f"active_{length}"), description=description
        )

    def make_first_age(self) -> FeatureTemplate:
        time = self.make_aggregate("min", self._event_time)
        return make_age("first", time._replace(description=f"the first row of {self._tables}"))

    def make_recency(self, flag: RowMeasure | None = None) -> FeatureTemplate:
        time = self.make_aggregate(
            "max", combine_measures("where", (self._event_time, flag)) if flag else self._event_time
        )
        description = f"the latest row of {self._tables}" + (
            f" with a true flag for {flag.description}" if flag else ""
        )
        return make_age(f"last_{flag.name}" if flag else "last", time._replace(description=description))
