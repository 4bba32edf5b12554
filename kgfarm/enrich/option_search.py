"""Searches the catalog for join options."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean

import pandas as pd

from kgfarm.catalog.keys.column_matching import ColumnMatch, match_columns
from kgfarm.catalog.keys.composite import can_be_key_part, find_unique_combinations
from kgfarm.catalog.keys.corrections import read_key_verdicts
from kgfarm.catalog.keys.discovery import key_columns_exist
from kgfarm.catalog.keys.model import get_declared_foreign_keys
from kgfarm.catalog.keys.name_matching import get_name_stem, normalize_name
from kgfarm.catalog.keys.profiles import Catalog, CatalogColumn, CatalogTable
from kgfarm.catalog.times.store import get_table_times
from kgfarm.catalog.views.model import FeatureView, find_view, get_feature_views
from kgfarm.enrich.entity_matching import FrameMatcher
from kgfarm.enrich.frame_profile import FrameProfile, JoinKeys
from kgfarm.enrich.option import AGGREGATE, MAX_PATH_LENGTH, JoinOption
from kgfarm.enrich.option_scoring import build_option
from kgfarm.enrich.path_search import JoinPath, PathJoin, PathSearch, sort_paths
from kglids_ingest.errors import InputError
from kglids_ingest.rdf import Iri

_ORDINAL_WORDS = frozenset({"seq", "sequence", "line", "position", "rank", "slot", "step", "index"})
_MAX_KEYS_PER_TABLE = 4
_MAX_PATHS_PER_TABLE = 2
_MIN_DIRECT_SCORE = 0.45
"""A named table with a weaker direct join is also sought along keys."""
_SCORE_DISCOUNT = 0.6
"""The factor applied to a score for a non-default join kind, and for the frame's origin table."""


def find_options(catalog: Catalog, frame: pd.DataFrame, target: str | None, has_cutoff: bool) -> list[JoinOption]:
    """Return the options of `frame`, sorted by descending score. Some may have no features, but only exclusions."""
    return _OptionSearch(catalog, frame, target, frame.columns).find_options(has_cutoff)


def complete_option(catalog: Catalog, frame: pd.DataFrame, option: JoinOption, target: str | None) -> JoinOption:
    """Return the best option with the table of the partial `option`, and with each other field that is set."""
    table = find_view(catalog.graph, option.table).table
    return _OptionSearch(catalog, frame, target, option.left_on or frame.columns, [table]).complete_option(
        table, option
    )


class _OptionSearch:
    def __init__(
        self,
        catalog: Catalog,
        frame: pd.DataFrame,
        target: str | None,
        key_names: Iterable[str],
        tables: Iterable[Iri] = (),
    ) -> None:
        self._catalog, self._views, self._target = catalog, get_feature_views(catalog.graph), target
        self._profile, self._path_search = FrameProfile(frame), PathSearch.from_catalog(catalog)
        self._matcher = FrameMatcher(catalog, self._profile, set(key_names) - {target}, tables)
        self._known_keys = self._find_known_keys()
        self._matches: dict[Iri, list[ColumnMatch]] = {table: [] for table in self._known_keys if table in self._views}
        for match in self._matcher.matches:
            self._matches.setdefault(match.right.table.iri, []).append(match)
        self._origins = set(filter(self._is_frame_origin, self._matches))

    def find_options(self, has_cutoff: bool) -> list[JoinOption]:
        direct_paths = [*self._find_direct_paths(table) for table in self._matches]
        direct_keys = {path.last_key for path in direct_paths}
        starts = self._select_starts(direct_paths)
        paths = [path for path in direct_paths if self._is_useful(path)]
        path_counts = Counter(path.table for path in starts)
        for path in self._path_search.find_paths(starts, direct_keys):
            if path_counts[path.table] < _MAX_PATHS_PER_TABLE and not (has_cutoff and self._has_summary_key(path)):
                path_counts[path.table] += 1
                paths.append(path)
        options = [self._build_option(path, has_cutoff) for path in paths]
        options = [option for option in options if option.coverage and (option.adds_columns or option.excluded)]
        return sorted(options, key=lambda option: (-option.score, option.table, option.left_on, option.right_on))

    def complete_option(self, table: Iri, option: JoinOption) -> JoinOption:
        via_tables = {find_view(self._catalog.graph, join.table).table for join in option.via}

        def is_allowed(path: JoinPath) -> bool:
            return (
                option.left_on in ((), path.joins[0].left_on)
                and option.right_on in ((), path.joins[-1].right_on)
                and via_tables <= {join.table for join in path.joins[:-1]}
                and (option.kind in (None, AGGREGATE) or all(join.kind != AGGREGATE for join in path.joins[:-1]))
            )

        paths = list(filter(is_allowed, self._find_direct_paths(table) if table in self._matches else ()))
        if all(path.score < _MIN_DIRECT_SCORE for path in paths):
            starts = self._select_starts([*self._find_direct_paths(other) for other in self._matches])
            starts = [path for path in starts if option.left_on in ((), path.joins[0].left_on)]
            paths += self._path_search.find_paths_to(table, starts, is_allowed)
        if not paths:
            label = self._catalog.tables.get_label(table)
            raise InputError(
                f"No column of the frame matches a column of {label!r}, or leads to it by up to {MAX_PATH_LENGTH} "
                f"keys. Specify the keys: {{'table': {label!r}, 'left_on': [...], 'right_on': [...]}}."
            )
        best = max(sort_paths(paths), key=lambda path: path.score * (1 if option.kind in (None, path.kind) else 0.5))
        # The join itself excludes the summaries of the future, and reports them.
        completed = self._build_option(best.with_kind(option.kind) if option.kind else best, has_cutoff=False)
        return completed if option.features is None else replace(completed, features=option.features)

    def _build_option(self, path: JoinPath, has_cutoff: bool) -> JoinOption:
        path = replace(path, confidence=path.confidence * _SCORE_DISCOUNT ** (path.table in self._origins))
        option = build_option(self._catalog, self._profile, path, self._target)
        return option.exclude_features(get_table_times(self._catalog, path.table).summaries if has_cutoff else {})

    def _has_summary_key(self, path: JoinPath) -> bool:
        """Return whether `path` leaves a table by a column such as `last_order_id`, which depends on the future."""
        return any(
            name in get_table_times(self._catalog, join.table).summaries
            for join, next_join in pairwise(path.joins)
            for name in next_join.left_on
        )

    def _is_frame_origin(self, table: Iri) -> bool:
        """Return whether the frame has most of the features of `table`, as its rows or a copy of them do."""
        features = self._views[table].get_features(self._catalog[table])
        common_count = sum(self._profile.has_column(self._catalog[table][name]) for name in features)
        return common_count >= max(0.6 * len(features), 2)

    def _is_useful(self, path: JoinPath) -> bool:
        """From the frame's origin table, only other columns of the same row, and earlier rows, are useful."""
        is_same_row = self._catalog[path.table][path.joins[0].right_on[0]].can_be_primary_key
        is_history = path.kind == AGGREGATE and bool(self._views[path.table].event_time)
        return is_same_row or is_history or path.table not in self._origins

    def _select_starts(self, direct_paths: Iterable[JoinPath]) -> list[JoinPath]:
        """Return the best useful path for each table and key of the frame."""
        paths = sort_paths(filter(self._is_useful, direct_paths))
        return list({(path.table, path.joins[0].left_on): path for path in reversed(paths)}.values())

    def _find_known_keys(self) -> dict[Iri, dict[JoinKeys, float]]:
        """Return the declared and judged keys of tables like the frame: by parent table, a confidence of 1 or 0."""
        confidences: dict[Iri, dict[JoinKeys, float]] = defaultdict(dict)
        graph, frame_table = self._catalog.graph, self._profile.table
        key_names = frame_table.columns.keys() - {self._target}
        declared_keys = [*keys for keys in get_declared_foreign_keys(graph).values()]
        for key, verdict in (dict.fromkeys(declared_keys, "declared") | read_key_verdicts(graph)).items():
            if key_names.issuperset(key.child_columns) and key_columns_exist(self._catalog, key):
                header = self._catalog[key.child].header
                is_similar = len(header & frame_table.header) >= 0.6 * min(len(header), len(frame_table.header))
                # Any table can have a column named `id`.
                if is_similar and (verdict == "rejected" or any(map(get_name_stem, key.child_columns))):
                    confidences[key.parent][key.child_columns, key.parent_columns] = verdict != "rejected"
        return confidences

    def _find_direct_paths(self, iri: Iri) -> Iterator[JoinPath]:
        # Equal ids are more likely to identify the same entity within the dataset that the frame was taken from.
        datasets = {self._catalog.tables[table].dataset for table in self._origins}
        weight = 0.8 if datasets and self._catalog.tables[iri].dataset not in datasets else 1
        for (left_on, right_on), confidence in (self._match_keys(iri) | self._known_keys.get(iri, {})).items():
            if confidence and (coverage := self._profile.estimate_coverage(self._catalog[iri], left_on, right_on)):
                for rank, kind in enumerate(self._path_search.get_kinds(iri, right_on)):
                    join = PathJoin(iri, left_on, right_on, kind)
                    yield JoinPath((join,), coverage, weight * confidence * _SCORE_DISCOUNT**rank)

    def _match_keys(self, iri: Iri) -> dict[JoinKeys, float]:
        """Return the candidate keys between the frame and a table, with the confidence of each."""
        view, matches = self._views[iri], [match for match in self._matches[iri] if match.containment]
        max_confidence = {match.left: match.confidence for match in reversed(matches)}
        best_matches = [match for match in matches if match.confidence >= max_confidence[match.left] - 0.15]
        # A time is only used as the key of a table that has no other, such as a calendar.
        best_matches = [match for match in best_matches if not _is_time(view, match.right)] or best_matches
        has_simple_key = iri in self._origins or any(match.right.can_be_primary_key for match in matches)
        composite_key = [] if has_simple_key else self._match_composite_key(view, self._catalog[iri], matches)
        best_matches = [match for match in best_matches if not _is_ordinal(view, match.right)]
        weights = {match: match.confidence * _weigh_key_column(view, match.right) for match in best_matches}
        best_matches.sort(key=lambda match: -weights[match] * match.containment)
        confidences: dict[JoinKeys, float] = {
            ((match.left.name,), (match.right.name,)): weights[match] * (0.5 if composite_key else 1)
            for match in best_matches[: _MAX_KEYS_PER_TABLE * (2 if iri in self._origins else 1)]
        }
        if composite_key:
            left_on, right_on = zip(*((match.left.name, match.right.name) for match in composite_key), strict=True)
            confidences[left_on, right_on] = fmean(match.confidence for match in composite_key)
        return confidences

    def _match_composite_key(
        self, view: FeatureView, table: CatalogTable, matches: Sequence[ColumnMatch]
    ) -> list[ColumnMatch]:
        """Return the matches whose columns form a composite key of `table`, together with its time columns."""
        if not matches or len(self._matcher.columns) < 2:
            return []
        # A part such as `year` or `line` is no key alone, so only its name can match it.
        names = {normalize_name(column.name) for column in self._matcher.columns}
        parts = [column for column in table.columns.values() if normalize_name(column.name) in names]
        parts = [column for column in parts if can_be_key_part(column) and column.name not in view.entities]
        # If the frame has the rows of another table, its ordinals number those rows.
        sources = {match.right.table.iri for match in self._matcher.matches if self._matcher.is_source(match)}
        has_own_ordinals = bool(sources) and table.iri not in sources and not view.join_columns
        by_column: dict[CatalogColumn, ColumnMatch] = {}
        for match in [*matches, *match_columns(self._matcher.columns, parts)]:
            if _is_time(view, match.right) or (has_own_ordinals and _is_ordinal(view, match.right)):
                continue
            is_supported = match in matches or match.containment >= 0.3
            if is_supported and all(match.left is not other.left for other in by_column.values()):
                by_column.setdefault(match.right, match)
        columns = sorted(by_column, key=lambda column: (column.name not in view.entities, column.position))
        key_columns = next(find_unique_combinations(columns, view.time_columns), ()) if len(columns) > 1 else ()
        return [by_column[column] for column in key_columns] if len(key_columns) > 1 else []


def _is_time(view: FeatureView, column: CatalogColumn) -> bool:
    return column.is_date or column.name in view.time_columns


def _is_ordinal(view: FeatureView, column: CatalogColumn) -> bool:
    """Return whether `column` numbers the rows within a parent, so that it identifies nothing alone."""
    has_ordinal_name = bool(column.stem) and column.stem[-1] in _ORDINAL_WORDS
    return has_ordinal_name and column.is_integer and not (column.can_be_primary_key or column.name in view.entities)


def _weigh_key_column(view: FeatureView, column: CatalogColumn) -> float:
    """Return how plausible `column` is as a join key, from 0 to 1. One with few categories has a low weight."""
    if column.name in view.entities or column.can_be_primary_key or column.is_date:
        return 1.0
    return 0.7 if column.has_key_name or column.distinct_count >= 10 or column.position == 0 else 0.3
