"""Selects the time that dates a table's rows, from the evidence of values and then of names."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from kgfarm.catalog.keys.composite import can_be_key_part
from kgfarm.catalog.keys.profiles import CatalogColumn, compute_uniqueness
from kgfarm.catalog.times.candidates import Candidate
from kgfarm.catalog.times.formats import UNKNOWN_FORMAT
from kgfarm.catalog.times.model import Period
from kgfarm.catalog.times.names import TimeKind, get_subject, has_meaning, is_attribute_year
from kgfarm.catalog.times.rows import Rows, compute_share, find_adjacent_pairs, subtract_days
from kgfarm.catalog.times.table_keys import TableKeys
from kglids_ingest.embeddings.arrays import mix_hashes

_EXPLICIT_KINDS = (TimeKind.EVENT, TimeKind.GENERIC)
_FALLBACK_KINDS = (TimeKind.RECORDED, TimeKind.UPDATED, TimeKind.END)
_BOOKKEEPING_KINDS = (TimeKind.CREATED, TimeKind.RECORDED, TimeKind.UPDATED)
_MAX_NULL_SHARE = 0.2
_MAX_LOAD_DAYS = 1 / 1440
_MAX_GROUP_COLUMNS = 6
_MAX_ORDERED_ROWS = 5_000_000

type _Candidates = Sequence[Candidate]


class Selection(NamedTuple):
    candidates: _Candidates = ()
    """The selected time, or several if no evidence distinguishes them."""
    evidence: str = ""
    is_event: bool = False
    """False if the rows are objects, whose time can only be their start."""


def is_load_time(candidate: Candidate) -> bool:
    """Return whether a creation or update time is nearly constant, and so says when the table was loaded."""
    days = candidate.known_days
    if candidate.kind not in _BOOKKEEPING_KINDS or len(days) < (1 if candidate.kind == TimeKind.UPDATED else 10):
        return False
    return compute_share(np.abs(days - np.median(days)) <= _MAX_LOAD_DAYS) >= 0.95


class EventTimeSelector:
    def __init__(self, rows: Rows, keys: TableKeys, candidates: _Candidates) -> None:
        self._rows, self._table, self._keys, self._candidates = rows, rows.table, keys, candidates

    @cached_property
    def is_object_table(self) -> bool:
        """Whether the table's name says that it lists people or things, one in each row."""
        is_detail = has_meaning(self._table.title[:-1], "event_table") or (
            len(self._keys.repeated_entities) > 1 and len(self._table.title) > 1 and not self._keys.incoming
        )
        is_named = has_meaning(self._table.title[-1:], "object_table") or self._table.title == ("item",)
        return self.has_id and is_named and not is_detail

    @cached_property
    def has_id(self) -> bool:
        """Whether each row is a different entity or event, rather than an entity at a time."""
        table, row_key = self._table, self._keys.row_key
        if row_key is not None:
            return row_key.uniqueness == 1 or not any(self._is_version_time(row_key, each) for each in self._candidates)
        if self._keys.entity_columns or table.primary_key or table.row_count <= 5:
            return bool(self._keys.incoming) and not self._keys.composite_parts & self._time_names
        return any(
            each.is_text and each.is_unique and each.name not in self._time_names for each in table.columns.values()
        )

    @cached_property
    def _time_names(self) -> set[str]:
        return {*candidate.time.columns for candidate in self._candidates}

    @cached_property
    def group_columns(self) -> list[CatalogColumn]:
        """The columns that repeat and may identify an entity."""
        columns = self._keys.repeated_entities or [
            column for column in self._table.columns.values() if can_be_key_part(column) or column.position == 0
        ]
        columns = [column for column in columns if 0 < column.uniqueness < 1 and column.name not in self._time_names]
        return columns[:_MAX_GROUP_COLUMNS]

    def select(self) -> Selection:
        dates = [each for each in self._candidates if each.kind != TimeKind.BIRTH and not is_load_time(each)]
        candidates = self._drop_repeats([each for each in dates if self._may_date_rows(each)])
        candidates = [each for each in candidates if not each.is_tentative] or candidates
        if not candidates:
            return Selection()
        evidence = []
        steps: dict[str, Callable[[_Candidates], _Candidates]] = {
            "is readable": self._keep_readable,
            "is the most complete": self._keep_complete,
            "is not a planned date": lambda each: [one for one in each if not has_meaning(one.name, "planned")],
            "is the most precise": self._keep_precise,
            "is not named as a later or a bookkeeping date": self._keep_primary_kinds,
            "varies within an entity, or lies long after the other dates": self._drop_prior_attributes,
            "is named as the time of the row": lambda each: [one for one in each if one.kind in _EXPLICIT_KINDS],
            "is closest to the time at which its row was recorded": self._keep_closest_to_recorded,
            "grows with the table's id or row order": self._keep_growing,
            "precedes the other dates of its row": self._keep_earliest,
            "is unique with a key": lambda each: [one for one in each if self._is_unique_with_key(one)],
            "has the most likely name": self._keep_best_kind,
        }
        for description, keep in steps.items():
            if len(candidates) > 1 and 0 < len(kept := keep(candidates)) < len(candidates):
                candidates = kept
                evidence.append(description)
        description = " and ".join(evidence) or "is the only time that can date a row"
        return Selection(candidates, description, self._is_event(candidates[0]))

    def _is_version_time(self, key: CatalogColumn, candidate: Candidate) -> bool:
        """Return whether `candidate` distinguishes rows with the same `key`. Otherwise they are data errors."""
        if candidate.kind in (TimeKind.VALID_FROM, TimeKind.RECORDED, TimeKind.UPDATED):
            return not is_load_time(candidate)
        uniqueness = compute_uniqueness(self._rows.combine_hashes([key.name, *candidate.time.columns]))
        is_more_unique = uniqueness > compute_uniqueness(self._rows.get_hashes(key.name))
        return is_more_unique and candidate.kind not in (TimeKind.START, TimeKind.BIRTH, TimeKind.END)

    def _may_date_rows(self, candidate: Candidate) -> bool:
        is_foreign_key = candidate.name in self._keys.parents
        if candidate.problem == UNKNOWN_FORMAT:
            has_entity = bool(self._keys.repeated_entities) or self._table[candidate.name].position in (1, 2)
            is_panel = has_entity and self._is_unique_with_key(candidate)
            return not is_foreign_key and (is_panel or not candidate.is_tentative)
        if candidate.is_tentative and self._keys.is_in_key(candidate.name):
            return False
        if candidate.time.period != Period.YEAR or candidate.time.format == "timestamp":
            return not candidate.is_tentative or self._is_unique_with_key(candidate) or self._is_growing(candidate)
        if candidate.kind not in _EXPLICIT_KINDS and is_attribute_year(candidate.name):
            return False
        is_panel = not self.has_id and self._is_unique_with_key(candidate)
        if candidate.is_tentative:
            column = self._table[candidate.name]
            is_dense = column.is_integer and column.max - column.min < 3 * column.distinct_count
            return is_panel and is_dense and column.uniqueness < 1
        if is_panel or has_meaning(self._table.title[-1:], "event_table"):
            return True
        is_catalog = any(has_meaning(name, "catalog") for name in self._table.columns)
        is_referenced = self.has_id and bool(self._keys.incoming) and not self._keys.is_in_key(candidate.name)
        return not (is_catalog or is_referenced or self.is_object_table)

    def _drop_repeats(self, candidates: _Candidates) -> _Candidates:
        kept = list(candidates)
        for candidate in reversed(candidates):
            if any(candidate.repeats(other) and self._can_replace(other, candidate) for other in kept):
                kept.remove(candidate)
        return kept

    def _can_replace(self, candidate: Candidate, period: Candidate) -> bool:
        """A row for each entity and month describes all of that month, even if it has the date of a first order."""
        if candidate.kind in (TimeKind.ACTION, *_EXPLICIT_KINDS) or get_subject(candidate.name) == get_subject(
            period.name
        ):
            return True
        is_grain = not self.has_id and self._is_unique_with_key(period)
        return not is_grain and candidate.kind not in (TimeKind.RECORDED, TimeKind.UPDATED)

    def _keep_precise(self, candidates: _Candidates) -> _Candidates:
        """Drop periods such as a fiscal year, if a date says when the row occurred."""
        kinds = (TimeKind.ACTION, *_EXPLICIT_KINDS)
        dates = [each for each in candidates if each.period_days <= 1 and each.kind in kinds and not each.problem]
        periods = [each for each in candidates if each.period_days > 1 and not self._is_unique_with_key(each)]
        return [each for each in candidates if not dates or each not in periods]

    def _keep_readable(self, candidates: _Candidates) -> _Candidates:
        """An unreadable time stays if its name is a better one, since a readable signup date must not replace it."""
        readable = [each for each in candidates if each.problem != UNKNOWN_FORMAT]
        return readable if any(each in readable for each in self._keep_best_kind(candidates)) else candidates

    def _keep_complete(self, candidates: _Candidates) -> _Candidates:
        shares = [each.null_share for each in candidates if each.kind not in (TimeKind.RECORDED, TimeKind.UPDATED)]
        max_share = min(shares, default=1) + 0.05
        is_named = (TimeKind.ACTION, *_EXPLICIT_KINDS)
        return [each for each in candidates if each.null_share <= max_share + 0.5 * (each.kind in is_named)]

    def _keep_primary_kinds(self, candidates: _Candidates) -> _Candidates:
        primary = [each for each in candidates if each.kind not in _FALLBACK_KINDS]
        if not self.has_id and all(each.kind == TimeKind.START for each in primary):
            return candidates  # The signup date beside an update time in a history may be constant for each entity.
        return primary or self._keep_best_kind(candidates)

    def _keep_best_kind(self, candidates: _Candidates) -> _Candidates:
        best_kind = min((each.kind for each in candidates), key=list(TimeKind).index)
        return [each for each in candidates if each.kind == best_kind]

    def _drop_prior_attributes(self, candidates: _Candidates) -> _Candidates:
        rows, keys = self._rows, [column.name for column in self.group_columns]
        is_contested = sum(each.kind in _EXPLICIT_KINDS for each in candidates) != 1
        if is_contested and keys and min(len(find_adjacent_pairs(rows.get_hashes(key))[0]) for key in keys) < 5:
            rows = rows.load_all([*keys, *(*each.time.columns for each in candidates)])
        return [
            each
            for each in candidates
            if not any(self._is_prior_attribute(rows, each, other) for other in candidates if other is not each)
        ]

    def _is_prior_attribute(self, rows: Rows, candidate: Candidate, other: Candidate) -> bool:
        """Return whether `candidate` dates an entity, as a birth or a signup does, whose rows `other` dates."""
        lags, days = subtract_days(other.days, candidate.days), candidate.known_days
        if not len(lags) or (np.abs(lags).max() <= 0.25 * np.ptp(days) and candidate.kind != TimeKind.START):
            return False  # The shipment follows the order closely, even if it varies among the order's lines.
        if (
            np.median(lags) > 3650
            and np.ptp(other.known_days) < np.ptp(days)
            and not has_meaning(other.name, "planned")
        ):
            return True
        for key in self.group_columns:
            first, second = find_adjacent_pairs(rows.get_hashes(key.name))
            steps, other_steps = (
                subtract_days(rows.get_days(each.time)[first], rows.get_days(each.time)[second])
                for each in (candidate, other)
            )
            if compute_share(steps == 0) >= 0.98 and compute_share(other_steps != 0) >= 0.3:
                return True
        return False

    def is_entity_attribute(self, candidate: Candidate, excluded_names: Collection[str]) -> bool:
        """Return whether `candidate` is constant for each value of a key, as the date of a player's contract is."""
        for key in (each for each in self._keys.repeated_entities if each.name not in excluded_names):
            first, second = find_adjacent_pairs(self._rows.get_hashes(key.name))
            steps = subtract_days(candidate.days[first], candidate.days[second])
            if self._table[candidate.name].distinct_count <= key.distinct_count and compute_share(steps != 0) <= 0.02:
                return candidate.kind not in (TimeKind.ACTION, *_EXPLICIT_KINDS)
        return False

    def _keep_closest_to_recorded(self, candidates: _Candidates) -> _Candidates:
        for recorded in (each for each in self._candidates if each.kind == TimeKind.RECORDED):
            lags = [np.abs(subtract_days(recorded.days, each.days)) for each in candidates]
            if recorded not in candidates and not is_load_time(recorded) and all(map(len, lags)):
                medians = list(map(np.median, lags))
                return [each for each, lag in zip(candidates, medians, strict=True) if lag <= 4 * min(medians)]
        return []

    @cached_property
    def _row_order(self) -> np.ndarray | None:
        row_key, row_count = self._keys.row_key, self._table.row_count
        if row_key is not None and row_key.is_integer:
            return self._rows.get_numbers(row_key.name)
        # The profiler samples the rows whose numbers have the lowest hashes.
        return mix_hashes(np.arange(row_count)).argsort()[: len(self._rows)] if row_count < _MAX_ORDERED_ROWS else None

    def _compute_growth(self, candidate: Candidate) -> float:
        """Return the rank correlation of `candidate` with the table's id, or else with the order of its rows."""
        if self._row_order is None or len(np.unique(candidate.known_days)) < 8:
            return 0.0
        ranks = pd.DataFrame({"time": candidate.days, "order": self._row_order}).dropna().rank().to_numpy()
        return float(np.corrcoef(ranks.T)[0, 1])

    def _is_growing(self, candidate: Candidate) -> bool:
        return self._compute_growth(candidate) >= 0.9

    def _keep_growing(self, candidates: _Candidates) -> _Candidates:
        if not any(map(self._is_growing, candidates)):
            return []
        # A table may be sorted by a date that follows the event.
        growing = [each for each in candidates if self._compute_growth(each) > 0.6]
        return (
            []
            if self._keys.row_key is None and self._keep_best_kind(candidates)[0].kind == TimeKind.ACTION
            else growing
        )

    def _keep_earliest(self, candidates: _Candidates) -> _Candidates:
        if not self.is_object_table and any(each.kind != TimeKind.START for each in candidates):
            candidates = [each for each in candidates if each.kind != TimeKind.START]
        return [each for each in candidates if not any(other.precedes(each) for other in candidates)]

    def _is_unique_with_key(self, candidate: Candidate) -> bool:
        """Return whether `candidate` distinguishes the rows of an entity, or of a combination of entities."""
        names, row_count = [column.name for column in self.group_columns], self._table.row_count
        for key in [[name] for name in names] + [names] * (len(names) > 1):
            counts = [self._table[name].distinct_count for name in (*key, *candidate.time.columns)]
            if prod(counts) < 0.95 * row_count:
                continue
            uniqueness = compute_uniqueness(self._rows.combine_hashes([*key, *candidate.time.columns]))
            key_uniqueness = self._table[key[0]].uniqueness if len(key) == 1 else self._estimate_uniqueness(key)
            if uniqueness >= 0.99 and key_uniqueness < 0.8:
                return True
        return False

    def _estimate_uniqueness(self, names: Sequence[str]) -> float:
        """Estimate the ratio of distinct combinations of `names` to rows, from the equal rows in the sample."""
        hashes = self._rows.combine_hashes(names)
        if self._rows.is_complete or not len(hashes):
            return compute_uniqueness(hashes)
        pair_count = len(find_adjacent_pairs(hashes)[0])
        max_uniqueness = prod(self._table[name].distinct_count for name in names) / self._table.row_count
        return min(max_uniqueness, 1 / (1 + 2 * pair_count * self._table.row_count / len(hashes) ** 2))

    def _is_event(self, candidate: Candidate) -> bool:
        """Return whether the rows that `candidate` dates are events or measurements, rather than objects."""
        keys, kind = self._keys, candidate.kind
        if not self.has_id:  # An update time dates a history only if an entity has several versions.
            names = [column.name for column in keys.entity_columns]
            return (
                kind != TimeKind.UPDATED
                or len(names) < 2
                or not self._rows.is_complete
                or self._estimate_uniqueness(names) < 1
            )
        is_event_table = has_meaning(self._table.title[-1:], "event_table")
        is_measurement = not self.is_object_table and keys.row_key is not None and is_subject_key(keys.row_key)
        if kind == TimeKind.UPDATED:
            return is_event_table or (is_measurement and not keys.repeated_entities)
        has_own_id = keys.row_key is not None and keys.row_key.name not in keys.parents
        max_null_share = 0.5 if has_own_id and keys.repeated_entities and kind != TimeKind.END else _MAX_NULL_SHARE
        if candidate.null_share > max_null_share and kind not in _EXPLICIT_KINDS:
            return False
        if kind in _EXPLICIT_KINDS or is_event_table:
            return True
        if has_meaning(candidate.name, "validity"):
            return True
        if self.is_object_table:
            return False
        is_referenced = any(key.child != key.parent for key in keys.incoming)
        if kind in (TimeKind.START, TimeKind.END):
            return bool(keys.repeated_entities) and not is_referenced
        if kind in (TimeKind.ACTION, TimeKind.VALID_FROM) or keys.repeated_entities or not is_referenced:
            return kind != TimeKind.CREATED or bool(keys.repeated_entities)
        # Others refer to the table. If its key is named after something else, it contains measurements of that.
        return kind != TimeKind.CREATED and is_measurement


def is_subject_key(column: CatalogColumn) -> bool:
    """Return whether the unique `column` identifies what its row is about, as `customer_id` in assessments does."""
    return has_meaning(column.stem[-1:], "object_table") and column.primary_key_score < 0.8
