"""Searches for features in rounds, each of which refines and extends what the previous ones found useful."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched

import pandas as pd
from tqdm import tqdm

from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.times.model import TableTimes
from kgfarm.catalog.times.store import get_table_times
from kgfarm.catalog.views.model import get_feature_views
from kgfarm.features.definitions import get_source_columns
from kgfarm.synthesis.candidates import Candidate, CandidateFactory, build_calendar_candidates
from kgfarm.synthesis.exclusions import Exclusions
from kgfarm.synthesis.key_matching import make_entity_key
from kgfarm.synthesis.model import NamedFeature, SynthesisRequest, SynthesisResult
from kgfarm.synthesis.paths import FeaturePath, PathFinder
from kgfarm.synthesis.pool import CandidatePool
from kgfarm.synthesis.sample import LabelSample, SourceCache
from kgfarm.synthesis.values import RowMeasure, find_measures
from kgfarm.synthesis.windows import choose_window_unit
from kglids_ingest.errors import InputError, KGFarmError, TableChangedError
from kglids_ingest.identifiers import make_unique_name
from kglids_ingest.rdf import Iri

_REFINED_MEASURE_COUNTS = (12, 5)
_NEW_PATH_COUNTS = (4, 2)
"""How many measures are refined, and how many paths are opened, in the second round and in the third."""
_BATCHES_PER_QUERY = 6
"""The time to plan a query grows faster than its number of joins."""

type Batch = list[Candidate]


def search_features(
    catalog: Catalog,
    labels: pd.DataFrame,
    request: SynthesisRequest,
    prior_features: Sequence[NamedFeature] = (),
    prior_tables: Mapping[str, Iri] = frozendict(),
) -> SynthesisResult:
    """Return the features that best predict the target. `prior_features`, over `prior_tables`, are tried first."""
    return _Search(catalog, labels, request).run_rounds(prior_features, prior_tables)


class _Search:
    def __init__(self, catalog: Catalog, labels: pd.DataFrame, request: SynthesisRequest) -> None:
        budget = math.inf if request.time_budget is None else request.time_budget.total_seconds()
        self._catalog, self._request, self._deadline = catalog, request, time.monotonic() + budget
        self._sample = sample = LabelSample.from_labels(catalog, labels, request)
        self._exclusions = Exclusions(catalog, sample.target.name, sample.time_column)
        self._finder = PathFinder(catalog, self._exclusions, has_cutoff=sample.cutoffs is not None)
        self._sources = SourceCache(catalog)
        self._pool = CandidatePool(sample, self._sources, self._exclusions)
        self._factories: dict[FeaturePath, CandidateFactory] = {}
        self._expanded: set[object] = set()
        """The paths that were extended, and the pairs of path and measure that were refined."""

    def run_rounds(self, prior_features: Sequence[NamedFeature], prior_tables: Mapping[str, Iri]) -> SynthesisResult:
        round_count, is_hidden = len(_NEW_PATH_COUNTS) + 1, not self._request.progress
        with tqdm(range(round_count), "synthesizing", unit="round", delay=1, disable=is_hidden) as rounds:
            for index in rounds:
                self._evaluate_batches(
                    self._plan_round(index - 1) if index else self._plan_start(prior_features, prior_tables)
                )
                if self._pool.is_empty or time.monotonic() > self._deadline:
                    break
                rounds.set_postfix(candidates=len(self._pool.candidates), refresh=False)
        return self._build_result()

    def _plan_start(self, prior_features: Sequence[NamedFeature], prior_tables: Mapping[str, Iri]) -> Iterator[Batch]:
        self._sources.tables |= prior_tables
        for iri in prior_tables.values():
            self._exclusions.add_target(self._catalog[iri])
        allows = self._exclusions.allows_feature
        yield [Candidate(feature) for feature in prior_features if allows(feature.definition)]
        yield from map(self._open_path, self._finder.find_first_paths(self._sample.keys))
        if self._sample.cutoffs and self._factories:
            yield list(build_calendar_candidates(self._sample.all_cutoffs.max() - self._sample.all_cutoffs.min()))

    def _plan_round(self, index: int) -> Iterator[Batch]:
        """Yield more features of the most useful measures, and the first features of the paths beyond the best."""
        measure_gains = defaultdict[tuple[FeaturePath, RowMeasure], float](float)
        path_gains = defaultdict[FeaturePath, float](float)
        for (_, path, measure), gain in zip(self._pool.candidates, self._pool.compute_gains(pass_count=2), strict=True):
            if gain and path and path not in self._expanded:
                path_gains[path] += gain
            if gain and path and measure and path.is_to_many and (path, measure) not in self._expanded:
                measure_gains[path, measure] += gain
        refinements = defaultdict[FeaturePath, Batch](list)
        for path, measure in _sort_by_gain(measure_gains)[: _REFINED_MEASURE_COUNTS[index]]:
            self._expanded.add((path, measure))
            refinements[path] += self._factories[path].build_more(measure)
        yield from refinements.values()
        yield from map(self._open_path, self._find_new_paths(path_gains, index))

    def _find_new_paths(self, path_gains: Mapping[FeaturePath, float], index: int) -> list[FeaturePath]:
        # A parent may matter although the table that names it adds nothing itself.
        others = [path for path in self._factories if path not in path_gains and index == 0]
        steps, new_paths = {path.steps for path in self._factories}, list[FeaturePath]()
        for path in (*_sort_by_gain(path_gains), *others):
            if len(new_paths) >= _NEW_PATH_COUNTS[index]:
                break
            self._expanded.add(path)
            new_paths += (new_path for new_path in self._finder.extend_path(path) if new_path.steps not in steps)
            steps.update(new_path.steps for new_path in new_paths)
        return new_paths[: _NEW_PATH_COUNTS[index]]

    def _open_path(self, path: FeaturePath) -> Batch:
        """Return the first candidates of `path`."""
        self._sources.tables |= path.relationship.tables
        has_cutoffs, unit = self._sample.cutoffs is not None, None
        if path.rows.times:
            table = self._catalog[path.steps[0].table]
            rows_per_key = table.row_count / max(math.prod(table[name].distinct_count for name in path.rows.key), 1)
            unit = choose_window_unit(self._sample.all_cutoffs, path.rows.times[0].column.period, rows_per_key)
        factory = self._factories[path] = CandidateFactory(path, unit)
        excluded = {name for name in path.table.columns if (path.table_label, name) in self._exclusions}
        times = get_table_times(self._catalog, path.table.iri) if has_cutoffs else TableTimes()
        view = get_feature_views(self._catalog.graph)[path.table.iri]
        measures = find_measures(path, view, times, partial(self._sources.read_sample, path.table_label), excluded)
        return [*factory.build_activity(), *(*factory.build_first(measure) for measure in measures)]

    def _evaluate_batches(self, batches: Iterable[Batch]) -> None:
        """Compute `batches`, several in each query unless there is a deadline or one of them fails."""
        for group in batched(batches, _BATCHES_PER_QUERY if self._deadline == math.inf else 1, strict=False):
            if len(group) == 1 or self._try_batch([*batch for batch in group]):
                for batch in group:
                    if (error := self._try_batch(batch)) and (path := batch[0].path):
                        self._exclusions.add_reason(path.table_label, None, str(error))
            if time.monotonic() > self._deadline and not self._pool.is_empty:
                break

    def _try_batch(self, batch: Batch) -> KGFarmError | None:
        """Compute `batch`, and return the error if a table does not suit the labels."""
        try:
            self._pool.add_candidates(batch)
        except TableChangedError:
            raise
        except KGFarmError as error:
            return error
        return None

    def _build_result(self) -> SynthesisResult:
        sample, pool = self._sample, self._pool
        if pool.is_empty:
            reasons = "".join(f" {'.'.join(filter(None, names))}: {reason}" for *names, reason in self._exclusions)
            raise InputError(f"The tables of the keys {list(sample.keys)} have no usable feature.{reasons}")
        importances = pool.select_candidates(self._request.max_features)
        features, names = [], set(sample.reserved_names)
        for index, importance in importances.items():
            feature = pool.candidates[index].feature
            names.add(name := make_unique_name(feature.name, names))
            features.append(replace(feature, name=name, importance=importance))
        return SynthesisResult(
            tuple(features),
            tuple(self._exclusions),
            {name: make_entity_key(self._catalog, columns) for name, columns in sample.keys.items()},
            sample.time_column,
            {name: self._sources.tables[name] for name in get_source_columns(each.definition for each in features)},
            *sample.score_features([pool.columns[index] for index in importances]),
        )


def _sort_by_gain[T](gains: Mapping[T, float]) -> list[T]:
    return sorted(gains, key=gains.__getitem__, reverse=True)
