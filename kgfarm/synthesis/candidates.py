"""Enumerates the candidate features of a path: a few for each measure, and more for one that proves useful."""

import re
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import NamedTuple

from kgfarm.features.definitions import Column, CutoffTime, Feature, Transform
from kgfarm.features.primitives import AggregatePrimitive, get_custom_primitives
from kgfarm.synthesis.model import NamedFeature
from kgfarm.synthesis.paths import FeaturePath
from kgfarm.synthesis.templates import FeatureTemplate, TemplateBuilder, combine_templates, divide_templates, make_age
from kgfarm.synthesis.values import RowMeasure, combine_measures

_CYCLES = {"year": timedelta(days=364), "week": timedelta(days=7)}
"""Within fewer than two cycles, a position in the cycle cannot be told from a trend."""
_MAX_SEASON = timedelta(days=91)
_MAX_ROWS_FOR_DISTINCT = 100_000
"""A distinct count pairs each cutoff with every row of its key."""


class Candidate(NamedTuple):
    feature: NamedFeature
    path: FeaturePath | None = None
    measure: RowMeasure | None = None


def build_calendar_candidates(cutoff_range: timedelta) -> Iterator[Candidate]:
    yield Candidate(NamedFeature("cutoff_days", CutoffTime(), "the cutoff, in days since 1970", True))
    for unit in (unit for unit, length in _CYCLES.items() if cutoff_range >= 2 * length):
        definition = Transform(f"day_of_{unit}", (CutoffTime(),))
        yield Candidate(NamedFeature(f"cutoff_day_of_{unit}", definition, f"the cutoff's day of the {unit}", True))


class CandidateFactory:
    """`unit` is the path's shortest window, of which the others are multiples. None if its rows have no time."""

    def __init__(self, path: FeaturePath, unit: timedelta | None) -> None:
        self._path, self._unit, self._builder = path, unit, TemplateBuilder(path)

    def build_activity(self) -> Iterator[Candidate]:
        """Yield the features that say how many rows there are, and when."""
        return self._instantiate_templates(self._make_activity() if self._path.steps[-1].is_to_many else (), None)

    def build_first(self, measure: RowMeasure) -> Iterator[Candidate]:
        return self._instantiate_templates(self._make_first(measure), measure)

    def build_more(self, measure: RowMeasure) -> Iterator[Candidate]:
        return self._instantiate_templates(self._make_more(measure), measure, is_refined=True)

    def _scale_unit(self, factor: int) -> timedelta | None:
        return self._unit and factor * self._unit

    def _make_activity(self) -> Iterator[FeatureTemplate]:
        builder, unit = self._builder, self._unit
        yield builder.make_aggregate("count", None)
        if not unit:
            return
        age, recency, occasions = builder.make_first_age(), builder.make_recency(), builder.make_occasions(None)
        yield from (age, recency, builder.make_aggregate("count", None, half_life=2 * unit))
        yield from (builder.make_aggregate("count", None, factor * unit) for factor in (1, 4, 12))
        if self._path.depth == 1:
            rate = divide_templates(occasions, age)
            yield from (occasions, rate, *(builder.make_occasions(factor * unit) for factor in (1, 4, 12)))
            yield from (builder.make_active_periods(unit, factor * unit) for factor in (4, 12))
            yield combine_templates("product", "occasions_overdue", recency, rate)
            if unit <= _MAX_SEASON:
                yield builder.make_season("count", None, unit)

    def _make_first(self, measure: RowMeasure) -> Iterator[FeatureTemplate]:
        builder, path = self._builder, self._path
        if not path.is_to_many:
            if measure.kind != "id":
                lookup = builder.make_lookup(measure)
                yield make_age(measure.name, lookup) if measure.kind == "time" else lookup
            return
        if measure.kind in ("number", "flag"):
            yield from (
                builder.make_aggregate(name, measure, half_life=self._scale_unit(2)) for name in ("sum", "mean")
            )
        elif measure.kind == "time" and self._unit:
            yield make_age(f"last_{measure.name}", builder.make_aggregate("max", measure))
        elif measure.kind == "category" and self._unit and path.depth == 1:
            yield builder.make_last(measure)
        elif measure.kind == "id" and path.depth == 1 and path.table.row_count <= _MAX_ROWS_FOR_DISTINCT:
            yield builder.make_aggregate("distinct", measure, self._scale_unit(4))
        for primitive in get_custom_primitives() if isinstance(measure.value, Column) else ():
            if isinstance(primitive, AggregatePrimitive) and measure.columns[0].type in primitive.input_types:
                yield builder.make_aggregate(primitive.name, measure, self._scale_unit(4))

    def _make_more(self, measure: RowMeasure) -> Iterator[FeatureTemplate]:
        if not self._path.is_to_many or measure.kind not in ("number", "flag"):
            return
        builder, unit, total = self._builder, self._unit, self._builder.make_aggregate("sum", measure)
        yield from (total, builder.make_aggregate("mean", measure))
        if measure.kind == "number":
            yield from (builder.make_aggregate(name, measure, self._scale_unit(4)) for name in ("min", "max"))
            # The mean of a skewed amount is mostly its outliers.
            logarithm = combine_measures("log", [measure], f"log_{measure.name}")
            yield builder.make_aggregate("mean", logarithm, half_life=self._scale_unit(2))
        if not unit:
            return
        for name in ("sum", "mean"):
            yield from (builder.make_aggregate(name, measure, factor * unit) for factor in (1, 4))
            yield builder.make_aggregate(name, measure, half_life=8 * unit)
        if unit <= _MAX_SEASON:
            yield builder.make_season("sum", measure, unit)
        if measure.kind == "flag":
            yield builder.make_recency(measure)
        else:
            yield builder.make_last(measure)
            yield from (
                divide_templates(total, base) for base in (builder.make_occasions(None), builder.make_first_age())
            )

    def _instantiate_templates(
        self, templates: Iterable[FeatureTemplate], measure: RowMeasure | None, is_refined: bool = False
    ) -> Iterator[Candidate]:
        """Yield each template for each key. For two keys of one entity, such as two players, compare them too."""
        path = self._path
        availabilities = map(path.relationship.get_availability, (measure.columns if measure else ()) or [None])
        is_verified = path.are_keys_verified and all(availability.is_verified for availability in availabilities)
        for template in templates:
            name, definitions = f"{path.name}_{template.name}", [template.build(key.features) for key in path.keys]
            features = [
                (f"{key.label}_{name}", definition, f"{template.description} for {key.description}")
                for key, definition in zip(path.keys, definitions, strict=True)
            ]
            if len(path.keys) == 2 and template.is_numeric:
                first, second = (key.description for key in path.keys)
                comparisons: list[tuple[str, Feature, str]] = [
                    (
                        f"{name}_{primitive}",
                        Transform(primitive, tuple(definitions)),
                        f"{template.description}: {phrase}",
                    )
                    for primitive, phrase in (
                        ("difference", f"that for {first} minus that for {second}"),
                        ("contrast", f"the difference between {first} and {second}, relative to their sum"),
                    )
                ]
                features = [*features, *comparisons] if is_refined or measure is None else comparisons
            for name, definition, description in features:
                yield Candidate(
                    NamedFeature(make_identifier(name), definition, description, is_verified), path, measure
                )


def make_identifier(name: str) -> str:
    """Some model libraries reject punctuation in a feature's name."""
    return re.sub(r"[\W_]+", "_", name).strip("_")
