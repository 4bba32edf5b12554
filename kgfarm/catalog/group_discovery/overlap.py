"""Decides whether a table repeats the rows of others, as a copy or a snapshot does, from sketches if they suffice."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from kgfarm.catalog.group_discovery.schema import ColumnSummary
from kgfarm.catalog.groups.merging import merge_sketches
from kgfarm.catalog.keys.composite import can_be_key_part
from kgfarm.catalog.keys.name_matching import is_row_number_name
from kgfarm.catalog.keys.profiles import MIN_KEY_UNIQUENESS, Catalog, CatalogColumn, CatalogTable
from kgfarm.catalog.tables import TableRecord
from kgfarm.catalog.times.detection import is_time_column
from kglids_ingest.errors import KGFarmError
from kglids_ingest.tables.sketch import Sketch, mix_hashes

_MAX_TIME_OVERLAP = 0.1
"""The fraction of the shorter time range that two consecutive files may have in common."""
_MAX_EDGE_ROWS = 3
_MAX_EDGE_FRACTION = 0.1
_MIN_NOVEL_ROWS = 10
"""If independent tables would differ in fewer rows than this, their absence is no evidence of a repetition."""


class Candidate:
    """A table that may be a member of a group."""

    def __init__(self, catalog: Catalog, record: TableRecord, value_hash: str | None) -> None:
        self.record, self.value_hash, self._catalog = record, value_hash, catalog
        rows = catalog.get_store(record.iri).get_fields(record.iri, *ColumnSummary._fields)
        self.columns = {row[0]: ColumnSummary(*row) for row in rows}

    @property
    def table(self) -> CatalogTable:
        return self._catalog[self.record.iri]

    @cached_property
    def constants(self) -> dict[str, int]:
        """The value hash of each column that has the same value in all rows."""
        columns = (column for column in self.table.columns.values() if not _is_row_number(column))
        return {
            column.name: int(column.sketch.hashes[0])
            for column in columns
            if column.distinct_count == 1 and not column.null_count
        }

    def hash_sample_rows(self, names: Sequence[str]) -> set[int]:
        """Return the hashes of the sampled rows in the columns `names`, where null is a value like any other."""
        return set(_combine_columns(self.table[name].sketch.row_hashes for name in names).tolist())

    def hash_all_rows(self, names: Sequence[str]) -> np.ndarray:
        """Return the sorted hashes of all rows in the same way. This reads the file, unless it is small."""
        self.table.hash_all_rows(names)  # One read for all columns.
        return np.sort(_combine_columns(self.table.hash_all_rows([name]) for name in names))


class DistinctParts:
    """A growing set of non-empty tables, none of which repeats the rows of the others."""

    def __init__(self, id_column: CatalogColumn | None) -> None:
        self._id_column, self._has_duplicate_ids = id_column, False
        self._parts: list[Candidate] = []
        self._time_ranges = np.empty(0)
        self._sketch_runs: dict[str, tuple[int, list[Sketch]]] = {}
        self._row_hashes: dict[tuple[str, ...], tuple[int, set[int]]] = {}
        """Like `_sketch_runs`, this has the number of parts merged so far with each result."""
        self._all_row_hashes = 0, np.empty(0, np.uint64)

    def add_if_distinct(self, candidate: Candidate) -> bool:
        if self._id_column and candidate.table[self._id_column.name].uniqueness < 0.99:
            self._has_duplicate_ids = True
        if self._parts and not self._is_separated_by_time(candidate) and self._is_repetition(candidate):
            return False
        self._parts.append(candidate)
        self._time_ranges = np.append(self._time_ranges, self._get_time_ranges(candidate))
        return True

    @cached_property
    def _columns(self) -> list[CatalogColumn]:
        """The columns of the first part, without an exported row number."""
        columns = list(self._parts[0].table.columns.values())
        return [column for column in columns if not _is_row_number(column)] or columns

    def _get_time_ranges(self, candidate: Candidate) -> np.ndarray:
        """Return a row of minima and a row of maxima, with an item for each time column."""
        columns = (candidate.columns[column.name] for column in self._columns if is_time_column(column))
        return np.array([(column.lower, column.upper) for column in columns], float).reshape(-1, 2).T

    def _is_separated_by_time(self, candidate: Candidate) -> bool:
        """Return whether, in one time column, the range of `candidate` barely overlaps that of any part."""
        start, end = self._get_time_ranges(candidate)
        starts, ends = self._time_ranges.reshape(len(self._parts), 2, len(start)).swapaxes(0, 1)
        overlaps = np.minimum(ends, end) - np.maximum(starts, start)
        return bool((overlaps < _MAX_TIME_OVERLAP * np.minimum(ends - starts, end - start)).all(axis=0).any())

    def _is_repetition(self, candidate: Candidate) -> bool:
        if candidate.value_hash and any(candidate.value_hash == part.value_hash for part in self._parts):
            return True
        if self._id_column and self._repeats_ids(candidate, self._id_column.name):
            return True
        if self._id_column and self._id_column.has_key_name and not self._has_duplicate_ids:
            return False
        key_names = tuple(column.name for column in self._columns if can_be_key_part(column))
        return (
            (len(key_names) > 1 and self._repeats_sampled_rows(candidate, key_names))
            or self._repeats_sampled_rows(candidate, tuple(column.name for column in self._columns))
            or self._repeats_values(candidate.table)
            or self._repeats_whole_rows(candidate)
        )

    def _repeats_ids(self, candidate: Candidate, name: str) -> bool:
        fraction, total = self._measure_overlap(candidate.table[name])
        if self._has_duplicate_ids and candidate.table[name].has_key_name:
            return fraction > 0.9  # It may be a foreign key, whose values also recur in other parts.
        return fraction > 0.5 or (fraction > _MAX_EDGE_FRACTION and round(fraction * total) > _MAX_EDGE_ROWS)

    def _repeats_sampled_rows(self, candidate: Candidate, names: tuple[str, ...]) -> bool:
        """Return whether the columns `names` identify the sampled rows, and most of those occur in a part."""
        hashes = candidate.hash_sample_rows(names)
        if len(hashes) < 0.95 * len(candidate.table[names[0]].sketch.row_hashes):
            return False
        part_count, seen = self._row_hashes.get(names, (0, set()))
        seen.update(*(part.hash_sample_rows(names) for part in self._parts[part_count:]))
        self._row_hashes[names] = len(self._parts), seen
        return len(hashes & seen) > min(len(hashes), len(seen)) / 2

    def _repeats_values(self, table: CatalogTable) -> bool:
        """Detect a subset or a superset in another row order, whose row sample differs, by its measurements."""
        columns = [table[column.name] for column in self._columns]
        fractions = [
            self._measure_overlap(column)[0]
            for column in columns
            if column.uniqueness >= 0.9 and column.distinct_count >= 20
        ]
        return min(fractions, default=0) >= 0.9

    def _repeats_whole_rows(self, candidate: Candidate) -> bool:
        """Detect the same by reading all rows, where every column has most of its values in common with the parts."""
        names = [column.name for column in self._columns]
        overlaps = (self._measure_overlap(candidate.table[name]) for name in names)
        if any(total and fraction <= 0.5 for fraction, total in overlaps):
            return False
        part_count, seen = self._all_row_hashes
        try:
            hashes = candidate.hash_all_rows(names)
            runs = [seen, *(part.hash_all_rows(names) for part in self._parts[part_count:])]
        except KGFarmError:
            return True  # In doubt, tables stay separate.
        seen = np.sort(np.concatenate(runs), kind="stable")  # A stable sort merges the sorted runs.
        self._all_row_hashes = len(self._parts), seen
        return _is_mostly_repeated(*sorted((hashes, seen), key=len))

    def _measure_overlap(self, column: CatalogColumn) -> tuple[float, int]:
        """Return the fraction of shared values, and their total, for `column` or the parts, whichever has fewer."""
        part_count, runs = self._sketch_runs.get(column.name, (0, []))
        for part in self._parts[part_count:]:
            runs.append(part.table[column.name].sketch)
            # Merging only runs of similar size keeps the total cost linearithmic.
            while len(runs) > 1 and 2 * runs[-1].distinct_count > runs[-2].distinct_count:
                runs[-2:] = [merge_sketches(runs[-2:])]
        self._sketch_runs[column.name] = len(self._parts), runs
        hashes = column.sketch.hashes[column.sketch.hashes <= min(run.max_hash for run in runs)]
        is_shared = np.any([run.contains_hashes(hashes) for run in runs], axis=0)
        shared_count = np.count_nonzero(is_shared) * column.distinct_count / max(len(hashes), 1)
        total = min(column.distinct_count, sum(run.distinct_count for run in runs))
        return float(shared_count / max(total, 1)), total


def _combine_columns(columns: Iterable[np.ndarray]) -> np.ndarray:
    hashes = np.zeros(1, np.uint64)
    for column in columns:
        hashes = mix_hashes(hashes ^ column)
    return hashes


def _is_mostly_repeated(smaller: np.ndarray, larger: np.ndarray) -> bool:
    """Return whether the sorted row hashes `smaller` have under half the new rows of an independent table."""
    is_boundary = np.concatenate([[True], larger[1:] != larger[:-1], [True]])
    if np.array_equal(smaller, larger) and np.count_nonzero(is_boundary) > _MIN_NOVEL_ROWS:
        return True
    # By the Good-Turing estimate, a further row is new as often as a row of `larger` is the only one of its kind.
    expected_count = len(smaller) * np.mean(is_boundary[1:] & is_boundary[:-1])
    novel_count = np.count_nonzero(larger.take(larger.searchsorted(smaller), mode="clip") != smaller)
    return bool(expected_count >= _MIN_NOVEL_ROWS and novel_count < expected_count / 2)


def find_id_column(candidates: Sequence[Candidate]) -> CatalogColumn | None:
    """Return the column that identifies the rows within most of `candidates`, if there is one."""
    tables = [candidate.table for candidate in candidates if candidate.record.row_count]
    ids = [column for table in tables for column in table.columns.values() if _is_id(column)]
    counts = Counter(column.name for column in ids)
    columns = (column for column in ids if counts[column.name] > 0.6 * len(tables))
    return max(columns, key=lambda column: (column.has_key_name, column.primary_key_score >= 0.7), default=None)


def _is_id(column: CatalogColumn) -> bool:
    if column.is_date:
        return column.is_unique
    if column.is_text:  # Unlike `can_be_primary_key`, this accepts row labels under an empty header.
        return column.uniqueness >= MIN_KEY_UNIQUENESS and column.null_count <= column.row_count / 4
    return column.can_be_primary_key and (column.has_key_name or column.position == 0)


def _is_row_number(column: CatalogColumn) -> bool:
    return column.is_integer and is_row_number_name(column.name)
