"""Removes from a join the columns that determine a frame's target."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from kgfarm.catalog.keys.profiles import hash_rows
from kgfarm.enrich.dependence import contains_target, describe_dependence
from kgfarm.enrich.join import Join, JoinOutput
from kgfarm.features.definitions import Aggregate, Column, JoinedFeature
from kglids_ingest.sampling import sample_rows
from kglids_ingest.tables import LogicalType, type_frame
from kglids_ingest.tables.types.logical_types import NUMERIC_TYPES

_MAX_SAMPLE_ROWS = 2000


class TargetLeakFilter:
    """Compares joined values with the column `target` on `sample`, which has labeled rows of `frame` in their order."""

    def __init__(self, frame: pd.DataFrame, target: str) -> None:
        self.sample = sample_rows(frame[frame[target].notna()], _MAX_SAMPLE_ROWS).reset_index(drop=True)
        self._target_name, self._target = target, type_frame(self.sample[target].to_frame("y"))["y"]

    def find_own_leaks(self) -> list[str]:
        """Return the frame's own columns that determine the target, which include the target."""
        rows = np.arange(len(self.sample))
        names = [str(name) for name, column in self.sample.items() if describe_dependence(column, self._target, rows)]
        return [self._target_name, *names]

    def filter_join(self, join: Join) -> tuple[Join, pd.DataFrame]:
        """Return `join` without the outputs of the columns that determine the target, and its features for `sample`."""
        features = list(dict.fromkeys([*(output.feature for output in join.outputs), *_make_probes(join)]))
        outputs = tuple(JoinOutput(str(index), feature, None, False) for index, feature in enumerate(features))
        result = replace(join, outputs=outputs).compute_features(self.sample).features
        values = {feature: result[str(index)] for index, feature in enumerate(features)}
        entities = hash_rows(self.sample, join.left_on)
        varies_in_entities = self._target.groupby(entities).nunique().max() > 1
        reasons: dict[str, str] = {}
        for output in join.outputs:
            # Where the target changes over time, its past is an honest feature, however well it predicts.
            if _get_source_name(output) in reasons or (output.feature.is_history and varies_in_entities):
                continue
            if reason := self._explain_leak(output, values, entities):
                reasons[_get_source_name(output)] = reason
        retained = tuple(output for output in join.outputs if _get_source_name(output) not in reasons)
        columns = {index: values[output.feature] for index, output in enumerate(retained)}
        return replace(join, outputs=retained, excluded={**join.excluded, **reasons}), pd.DataFrame(
            columns, result.index
        )

    def _explain_leak(
        self, output: JoinOutput, values: dict[JoinedFeature, pd.Series], entities: np.ndarray
    ) -> str | None:
        feature, column = output.feature, values[output.feature]
        if isinstance(feature, Aggregate) and not feature.is_history and (probes := _make_bounds(feature)):
            bounds = [values[probe] for probe in probes]
            if len(bounds) == 1:  # The mean of a flag.
                bounds = [bounds[0].astype(float) // 1, -(-bounds[0].astype(float) // 1)]
            if contains_target(bounds[0], bounds[1], self._target):
                return "The values that it would aggregate include each row's own target."
        if output.name == self._target_name and column.astype(object).equals(self._target.astype(object)):
            return f"It is the target {self._target_name!r}."
        dependence = describe_dependence(column, self._target, entities)
        subject = "It" if output.name == _get_source_name(output) else f"Its aggregate {output.name!r}"
        return dependence and f"{subject} {dependence}."


def _get_source_name(output: JoinOutput) -> str:
    return output.feature.value.name if isinstance(output.feature.value, Column) else output.name


def _make_bounds(feature: Aggregate) -> list[Aggregate]:
    """Return the aggregates that give the minimum and the maximum of the values that `feature` reads."""
    logical_type = feature.value.type if isinstance(feature.value, Column) else None
    names = ["min", "max"] if logical_type in NUMERIC_TYPES else ["mean"] if logical_type == LogicalType.BOOLEAN else []
    return [replace(feature, primitive=name) for name in names]


def _make_probes(join: Join) -> Iterator[JoinedFeature]:
    for output in join.outputs:
        if isinstance(output.feature, Aggregate) and not output.feature.is_history:
            yield from _make_bounds(output.feature)
