"""The candidates that a search has computed on its sample, and the choice among them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from kgfarm.catalog.keys.profiles import hash_rows
from kgfarm.enrich.dependence import describe_dependence
from kgfarm.features.definitions import (
    Column,
    Feature,
    JoinedFeature,
    get_row_values,
    get_source_columns,
    walk_features,
)
from kgfarm.features.executor import compute_features
from kgfarm.synthesis.candidates import Candidate
from kgfarm.synthesis.exclusions import Exclusions
from kgfarm.synthesis.sample import LabelSample, SourceCache
from kgfarm.synthesis.selection import FeatureRanker

_MIN_LEAK_SCORE = 0.3
"""A feature that explains less of the target's variance is not tested for determining it."""
_MAX_CORRELATION = 0.995
_MAX_EXTRA_CORRELATION = 0.93
_MAX_COUNT_WITH_EXTRAS = 90
_MIN_COUNT = 10
_MIN_EXTRA_SCORE = 0.003


class CandidatePool:
    def __init__(self, sample: LabelSample, sources: SourceCache, exclusions: Exclusions) -> None:
        self._sample, self._sources, self._exclusions = sample, sources, exclusions
        self._ranker = FeatureRanker(sample.target, sample.train_count)
        self._definitions: set[Feature] = set()
        self._is_allowed = np.empty(0, bool)
        self.candidates: list[Candidate] = []
        self.columns: list[pd.Series] = []

    @property
    def is_empty(self) -> bool:
        """Whether no usable candidate reads a table."""
        allowed = (
            candidate for candidate, is_allowed in zip(self.candidates, self._is_allowed, strict=True) if is_allowed
        )
        return not any(get_source_columns([candidate.feature.definition]) for candidate in allowed)

    def add_candidates(self, candidates: Sequence[Candidate]) -> None:
        """Compute the new ones among `candidates`. If that raises an error, the pool is unchanged."""
        by_definition: dict[Feature, Candidate] = {}
        for candidate in candidates:
            if candidate.feature.definition not in self._definitions:
                by_definition.setdefault(candidate.feature.definition, candidate)
        if not (definitions := list(by_definition)):
            return
        sources = self._sources.load_sources(definitions, self._sample.frame)
        columns = compute_features(definitions, self._sample.frame, self._sample.cutoffs, sources)
        self._definitions.update(definitions)
        self._ranker.add_features(columns)
        self.candidates += by_definition.values()
        self.columns += columns
        self._is_allowed = np.append(self._is_allowed, np.ones(len(columns), bool))
        if self._exclude_leaks(first_index=len(self.columns) - len(columns)):
            allows = self._exclusions.allows_feature
            self._is_allowed = np.array([allows(candidate.feature.definition) for candidate in self.candidates])

    def _exclude_leaks(self, first_index: int) -> bool:
        """Exclude each column that determines the target, unless only its past is read. Return whether one does."""
        sample, has_leak = self._sample, False
        scores, entities = self._ranker.compute_single_scores(), hash_rows(sample.frame, sample.keys)
        for index in np.flatnonzero(scores[first_index:] >= _MIN_LEAK_SCORE) + first_index:
            feature = self.candidates[index].feature
            if len(names := _find_value_columns(feature.definition)) == 1 and (
                dependence := describe_dependence(self.columns[index], sample.target.original_series, entities)
            ):
                self._exclusions.add_reason(*names.pop(), f"Its feature {feature.name!r} {dependence}.")
                has_leak = True
        return has_leak

    def compute_gains(self, pass_count: int) -> np.ndarray:
        return self._ranker.compute_gains(self._is_allowed, pass_count)

    def select_candidates(self, max_count: int) -> dict[int, float]:
        """Return the indices of the best candidates, each with its importance, in descending order."""
        gains = self.compute_gains(pass_count=4)
        scores, correlations = self._ranker.compute_single_scores(), self._ranker.get_correlations()
        min_score = max(_MIN_EXTRA_SCORE, 20 / self._sample.train_count)
        selected: list[int] = []
        for index in (index for index in np.lexsort((-scores, -gains)) if self._is_allowed[index]):
            # Features that predict on their own, and are unlike the selected ones, help models with interactions.
            is_extra = len(selected) < (_MAX_COUNT_WITH_EXTRAS if scores[index] >= min_score else _MIN_COUNT)
            if len(selected) >= max_count or (selected and not (gains[index] or (is_extra and scores[index]))):
                break
            max_correlation = _MAX_CORRELATION if gains[index] else _MAX_EXTRA_CORRELATION
            if not (correlations[index, selected] > max_correlation).any():
                selected.append(int(index))
        weights = gains[selected] if gains[selected].any() else np.ones(len(selected))
        return dict(zip(selected, (weights / weights.sum()).tolist(), strict=True))


def _find_value_columns(feature: Feature) -> set[tuple[str, str]]:
    """Return the table and name of each column of which `feature` reads a value that may be the row's own label."""
    parts = [part for part in walk_features([feature]) if isinstance(part, JoinedFeature)]
    keys = {*part.keys for part in parts}
    return {
        (part.rows.tables[value.table_index], value.name)
        for part in parts
        if part not in keys and not part.is_history
        for value in get_row_values(part.value)
        if isinstance(value, Column)
    }
