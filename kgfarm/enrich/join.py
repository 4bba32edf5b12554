"""A planned join, and the report on its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from kgfarm.catalog.keys.name_matching import get_table_title
from kgfarm.catalog.times.frames import read_frame_time
from kgfarm.enrich.cutoffs import JOINED_COLUMNS, CutoffRule
from kgfarm.enrich.option import AGGREGATE
from kgfarm.enrich.snapshot import Snapshot
from kgfarm.features.definitions import Aggregate, Feature, JoinedFeature, Lookup
from kgfarm.features.executor import compute_features
from kgfarm.features.sources import TableSource
from kgfarm.features.temporal import Cutoffs
from kgfarm.utils.dataframe_validation import validate_column_names, validate_frame
from kglids_ingest.identifiers import make_unique_name


class JoinOutput(NamedTuple):
    name: str
    feature: JoinedFeature
    time: str | None
    """The times that govern the feature, in words."""
    is_verified: bool


class MatchProbes(NamedTuple):
    """Features that are positive for the rows that have a match."""

    match: JoinedFeature
    stale: tuple[tuple[Feature, Feature], ...]
    """For each join with a maximum age, the probes with and without it."""

    @property
    def features(self) -> list[Feature]:
        return [self.match, *(*pair for pair in self.stale)]


class JoinResult(NamedTuple):
    features: pd.DataFrame
    is_matched: np.ndarray
    is_stale: np.ndarray
    """The rows whose key has values, all of which are older than `freshness`."""
    ambiguous_count: int
    """The number of rows that matched a duplicate key with conflicting values in a lookup table."""


@dataclass(frozen=True)
class Join:
    """A planned join, as `KGFarm.plan_join` returns it.

    It contains the table columns that it needs, so it can be pickled, and applied without the graph or the files.

    Attributes
    ----------
    left_on : tuple of str
        The key columns that a frame must have.
    """

    left_on: tuple[str, ...]
    table: str
    kind: str
    outputs: tuple[JoinOutput, ...]
    probes: MatchProbes
    excluded: Mapping[str, str]
    sources: Mapping[str, TableSource]
    cutoff_rule: CutoffRule
    date_keys: tuple[str, ...]
    """The columns of `left_on` that join a date, which the frame may store as text."""
    prefix: str
    """Prepended to a feature's name if the frame already has a column of that name."""
    snapshot: Snapshot | None = None

    def load_sources(self) -> Join:
        return replace(self, sources={name: source.load() for name, source in self.sources.items()})

    def take_snapshot(self) -> Join:
        """Return a copy that contains its tables, and that raises an error where they are too old for a row."""
        join = self.load_sources()
        return replace(join, snapshot=Snapshot.from_sources(join.sources, join.probes.match))

    def apply(self, data: pd.DataFrame, drop_stale: bool = False) -> pd.DataFrame:
        """Join the features to a frame.

        Parameters
        ----------
        data : pandas.DataFrame
            Frame with the key and time columns of the join. It is not modified.
        drop_stale : bool, default=False
            Whether to drop the rows whose key only has values older than `freshness`.

        Returns
        -------
        DataFrame
            `data` with the feature columns appended, and the report of `KGFarm.enrich` in `attrs["enrichment"]`.

        Raises
        ------
        KGFarmError
            If a table has changed since the join was planned, and the rows of `data` could depend on the change.
        """
        frame = validate_frame(data)
        result = self.compute_features(frame)
        used_names = set(frame.columns)
        names = [self._reserve_name(output.name, used_names) for output in self.outputs]
        enriched = pd.concat([data, result.features.set_axis(names, axis=1).set_axis(data.index)], axis=1)
        matched_count, stale_count = int(result.is_matched.sum()), int(result.is_stale.sum())
        outputs = dict(zip(names, self.outputs, strict=True))
        report = {
            "table": self.table,
            "kind": self.kind,
            "left_time": self.cutoff_rule.left_time,
            "matched": matched_count,
            "stale": stale_count,
            "missing": len(frame) - matched_count - stale_count,
            "ambiguous": result.ambiguous_count,
            "columns": names,
            "times": {name: output.time for name, output in outputs.items()},
            "unverified": [name for name, output in outputs.items() if not output.is_verified],
            "excluded": dict(self.excluded),
        }
        enriched.attrs = {
            **data.attrs,
            "enrichment": report,
            JOINED_COLUMNS: data.attrs.get(JOINED_COLUMNS, []) + names,
        }
        return enriched[~result.is_stale] if drop_stale else enriched

    def compute_features(self, frame: pd.DataFrame) -> JoinResult:
        keys = frame[validate_column_names(frame.columns, self.left_on)]
        keys = keys.assign(**{name: read_frame_time(keys, [name])[1] for name in self.date_keys})
        all_cutoffs: Sequence[Cutoffs | None] = self.cutoff_rule.read_cutoffs(frame) or [None]
        if self.snapshot and len(frame):
            self.snapshot.check_current(self.sources, all_cutoffs[-1])
        result, *others = (self._compute_at(keys, cutoffs) for cutoffs in all_cutoffs)
        if any(not other.features.equals(result.features) for other in others):
            raise self.cutoff_rule.make_ambiguity_error(self.table)
        return result

    def _compute_at(self, keys: pd.DataFrame, cutoffs: Cutoffs | None) -> JoinResult:
        def compute_columns(features: Sequence[Feature]) -> dict[Feature, pd.Series]:
            features = list(dict.fromkeys(features))
            columns = compute_features(features, keys, cutoffs, self.sources, self.cutoff_rule.timezone)
            return dict(zip(features, columns, strict=True))

        values = compute_columns([*(output.feature for output in self.outputs), *self.probes.features])
        is_stale = np.zeros(len(keys), bool)
        for with_limit, without_limit in self.probes.stale:
            is_stale |= ~_is_positive(values[with_limit]) & _is_positive(values[without_limit])
        is_ambiguous = np.zeros(len(keys), bool)
        lookups = [output.feature for output in self.outputs if isinstance(output.feature, Lookup)]
        if lookups and (values[self.probes.match] > 1).any():
            conflicts = [Aggregate(**vars(lookup), primitive="conflict", includes_cutoff=True) for lookup in lookups]
            is_ambiguous = np.any(list(map(_is_positive, compute_columns(conflicts).values())), axis=0)
        columns = {index: values[output.feature] for index, output in enumerate(self.outputs)}
        features = pd.DataFrame(columns, keys.index, copy=False).set_axis(
            [output.name for output in self.outputs], axis=1
        )
        return JoinResult(features, _is_positive(values[self.probes.match]), is_stale, int(is_ambiguous.sum()))

    def _reserve_name(self, name: str, used_names: set[str]) -> str:
        has_prefix = self.kind == AGGREGATE and self.prefix == get_table_title(self.table)
        if name in used_names and not has_prefix:
            name = f"{self.prefix}_{name}"
        used_names.add(name := make_unique_name(name, used_names))
        return name


def _is_positive(column: pd.Series) -> np.ndarray:
    return column.to_numpy(float, na_value=0) > 0
