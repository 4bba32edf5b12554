"""Finds the columns that equal an aggregate of all their entity's events, and so depend on the future.

Profiles and the sample rule out nearly every column, so that a table is read only to verify a likely summary.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from math import comb
from typing import NamedTuple

import numpy as np
import pandas as pd

from kgfarm.catalog.keys.model import KeyColumns
from kgfarm.catalog.keys.profiles import CatalogColumn
from kgfarm.catalog.times.model import TimeColumn
from kgfarm.catalog.times.names import has_meaning
from kgfarm.catalog.times.rows import Rows, compute_share, find_adjacent_pairs
from kgfarm.catalog.times.statistics import ColumnStatistics
from kglids_ingest.rdf import Iri
from kglids_ingest.tables.sketch import NULL_HASH
from kglids_ingest.tables.types.logical_types import LogicalType

_DESCRIPTIONS = {
    "size": "number of rows",
    "nunique": "distinct count of",
    "max": "maximum of",
    "min": "minimum of",
    "threshold": "test of a threshold on the number of rows",
    "recency": "days since the maximum of",
}
_MAX_SUSPECTS = 40
_MIN_UNNAMED_VALUES = 5
_MAX_FILTER_VALUES = 8
_MAX_CHANCE_OF_FLAG = 0.001

type _StatisticsReader = Callable[[Iri], Mapping[str, ColumnStatistics]]


class _Suspect(NamedTuple):
    column: CatalogColumn
    function: str
    source: CatalogColumn | None = None
    condition: tuple[CatalogColumn, int] | None = None
    """A column, and the hash of the value that it has in the aggregated rows."""

    def describe(self, key: Sequence[str], table_name: str) -> str:
        aggregate = _DESCRIPTIONS.get(self.function, f"{self.function} of")
        source = f" {self.source.name!r}" if self.source else ""
        condition = f", with one value of {self.condition[0].name!r}," if self.condition else ""
        return f"it equals the {aggregate}{source} in {table_name!r}{condition} for each {', '.join(map(repr, key))}"

    @property
    def source_names(self) -> list[str]:
        return [column.name for column in (self.source, self.condition and self.condition[0]) if column]


def find_child_summaries(
    rows: Rows,
    child: Rows,
    key: KeyColumns,
    excluded_names: Collection[str],
    child_key_names: Collection[str],
    read_statistics: _StatisticsReader,
) -> dict[str, str]:
    """Return the columns of `rows` that aggregate the rows of `child`, each with the evidence."""
    event_count = child.table.row_count - max(child.table[name].null_count for name in key.child_columns)
    sources = [each for each in child.table.columns.values() if each.name not in key.child_columns]
    suspects = []
    for column in _select_measures(rows, excluded_names):
        total = read_statistics(key.parent)[column.name].total
        # Events whose key is in no row of the parent are missing from every total.
        tolerance = 0.3 if _is_named(column) or child.is_complete else 0.03
        if column.is_integer and column.min >= 0:
            suspects += [_Suspect(column, "size")] * _is_close(total, event_count, tolerance)
            suspects += _find_distinct_suspects(child, column, sources) if total <= event_count else ()
        measures = [each for each in sources if _is_comparable(column, each, child_key_names)]
        for source in measures:
            source_total = read_statistics(key.child)[source.name].total
            is_sum = _is_close(total, source_total, tolerance / (1 if _is_named(column) else 3))
            suspects += [_Suspect(column, "sum", source)] * is_sum
            suspects += _find_range_suspects(column, source, read_statistics, max_mean_shift=0.1)
        if not column.is_date and (child.is_complete or _is_named(column) or _mentions_table(column, child)):
            suspects += _find_filtered_suspects(child, column, total, sources, measures)
        if not column.is_date and has_meaning(column.name, "recency"):
            suspects += [_Suspect(column, "recency", source) for source in sources if source.is_date]
    for column in rows.table.columns.values():
        if column.distinct_count == 2 and not column.is_text and column.name not in excluded_names:
            suspects += [_Suspect(column, "threshold")] * (child.is_complete or _is_named_as_summary(column, child))
    return _verify(suspects, rows, key.parent_columns, child, key.child_columns)


def find_detail_summaries(
    rows: Rows,
    child: Rows,
    detail: Rows,
    keys: tuple[KeyColumns, KeyColumns],
    excluded_names: Collection[str],
    read_statistics: _StatisticsReader,
) -> dict[str, str]:
    """Return the columns of `rows` that count or sum the rows of `detail`, which `keys` reach through `child`."""
    (key, detail_key), suspects = keys, []
    for column in _select_measures(rows, excluded_names):
        total = read_statistics(key.parent)[column.name].total
        suspects += [_Suspect(column, "size")] * _is_close(total, detail.table.row_count, 0.01)
        for source in detail.table.columns.values():
            if _is_comparable(column, source, detail_key.child_columns):
                source_total = read_statistics(detail_key.child)[source.name].total
                suspects += [_Suspect(column, "sum", source)] * _is_close(total, source_total, 0.01)
    if not suspects:
        return {}
    child = child.load_all([*key.child_columns, *detail_key.parent_columns])
    owners = pd.Series(child.combine_hashes(key.child_columns), child.combine_hashes(detail_key.parent_columns))
    owners = owners[~owners.index.duplicated()]
    return _verify(suspects, rows, key.parent_columns, detail, detail_key.child_columns, owners)


def find_possible_summaries(rows: Rows, children: Sequence[Rows], keys: Sequence[CatalogColumn]) -> Iterator[str]:
    """Yield the columns that are named like aggregates of the later events in `children`, or of the rows of a key."""
    for column in (each for each in rows.table.columns.values() if not each.is_text and not each.is_date):
        is_entity_total = _is_named(column) and any(
            column.distinct_count <= key.distinct_count
            and _may_be_constant(rows, column, *find_adjacent_pairs(rows.get_hashes(key.name)))
            for key in keys
        )
        if is_entity_total or any(_is_named_as_summary(column, child) for child in children):
            yield column.name


def find_own_summaries(
    rows: Rows,
    key: CatalogColumn,
    event_time: TimeColumn,
    excluded_names: Collection[str],
    key_names: Collection[str],
    read_statistics: _StatisticsReader,
) -> dict[str, str]:
    """Return the columns that repeat an aggregate of all rows of `key` on each of those rows."""
    first, second = find_adjacent_pairs(rows.get_hashes(key.name))
    days = rows.get_days(event_time)
    if len(first) and (days[first] == days[second]).all():  # The lines of an order are known together.
        return {}
    sources = [each for each in rows.table.columns.values() if each is not key]
    suspects = []
    for column in _select_measures(rows, {*excluded_names, key.name}):
        if column.distinct_count > key.distinct_count or not _may_be_constant(rows, column, first, second):
            continue
        numbers = rows.get_numbers(column.name)
        if column.is_integer and column.min >= 1:
            suspects += [_Suspect(column, "size")] * _has_unit_shares(rows, key, np.ones(len(numbers)), numbers)
            suspects += _find_distinct_suspects(rows, column, sources)
        for source in (each for each in sources if _is_comparable(column, each, key_names)):
            values = rows.get_numbers(source.name)
            suspects += [_Suspect(column, "sum", source)] * (
                not column.is_date and _has_unit_shares(rows, key, values, numbers)
            )
            differences = (np.floor(numbers) - np.floor(values))[np.isfinite(numbers) & np.isfinite(values)]
            shares = {"max": compute_share(differences >= 0), "min": compute_share(differences <= 0), "mean": 1}
            range_suspects = _find_range_suspects(column, source, read_statistics, max_mean_shift=0.005)
            suspects += [suspect for suspect in range_suspects if shares[suspect.function] >= 0.9]
    return _verify(suspects, rows, [key.name], rows, [key.name])


def _is_named(column: CatalogColumn) -> bool:
    return has_meaning(column.name, "aggregate")


def _mentions_table(column: CatalogColumn, child: Rows) -> bool:
    return any(len(word) > 3 and word in column.name.lower() for word in child.table.title[-1:])


def _is_named_as_summary(column: CatalogColumn, child: Rows) -> bool:
    return has_meaning(column.name, "running") or _mentions_table(column, child)


def _select_measures(rows: Rows, excluded_names: Collection[str]) -> list[CatalogColumn]:
    return [
        column
        for column in rows.table.columns.values()
        if not column.is_text and column.distinct_count > 1 and column.name not in excluded_names
        if column.type != LogicalType.BOOLEAN and (not column.has_key_name or _is_named(column))
    ]


def _is_comparable(column: CatalogColumn, source: CatalogColumn, key_names: Collection[str]) -> bool:
    is_measure = not source.is_text and source.distinct_count > 1 and source.name not in key_names
    return is_measure and source is not column and source.is_date == column.is_date


def _is_close(value: float, expected: float, tolerance: float) -> bool:
    return bool(abs(value - expected) <= tolerance * abs(expected))


def _may_be_constant(rows: Rows, column: CatalogColumn, first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether `column` agrees in the pairs of rows with one key, disregarding pairs of its commonest value."""
    if not len(hashes := rows.get_hashes(column.name)):
        return False
    values, counts = np.unique(hashes, return_counts=True)
    is_different = hashes[first] != hashes[second]
    is_different = is_different[is_different | (hashes[first] != values[counts.argmax()])]
    return compute_share(is_different) <= 0.1 and (len(is_different) >= 3 or rows.is_complete or _is_named(column))


def _has_unit_shares(rows: Rows, key: CatalogColumn, parts: np.ndarray, totals: np.ndarray) -> bool:
    """Return whether `parts` could sum to `totals` for each `key`, so that the shares of each entity sum to 1."""
    is_known = np.isfinite(parts) & np.isfinite(totals) & (totals != 0)
    if not is_known.any():
        return False
    shares, expected = np.divide(parts, totals, out=np.zeros(len(parts)), where=is_known), key.uniqueness
    # The sample tends to miss the entities with few rows, whose shares are large.
    error = 0.15 * expected + (0 if rows.is_complete else 4 * shares.std() / np.sqrt(len(shares)))
    is_bounded = (parts < 0).any() or compute_share(shares > 1.001) <= 0.05
    # A sum varies among entities at least as much as its random parts make it.
    spread, part_spread = (each[is_known].std() / (abs(each[is_known].mean()) or 1) for each in (totals, parts))
    is_varied = rows.is_complete or spread >= 0.6 * part_spread * np.sqrt(expected)
    return bool(is_varied and is_bounded and -2 * error <= shares.mean() - expected <= error)


def _find_distinct_suspects(child: Rows, column: CatalogColumn, sources: Sequence[CatalogColumn]) -> list[_Suspect]:
    """No statistic shows a distinct count, so a large table is read only for a column that is named like one."""
    is_likely = column.max > 1 and (child.is_complete or _is_named(column))
    sources = [each for each in sources if each.type != LogicalType.FLOAT and each is not column]
    return [_Suspect(column, "nunique", each) for each in sources if is_likely and column.max <= each.distinct_count]


def _find_filtered_suspects(
    child: Rows,
    column: CatalogColumn,
    total: float,
    sources: Sequence[CatalogColumn],
    measures: Sequence[CatalogColumn],
) -> Iterator[_Suspect]:
    """Yield the counts and sums over the rows with one value of a column, whose estimate from the sample is `total`."""
    filters = [each for each in sources if 1 < each.distinct_count <= _MAX_FILTER_VALUES and not each.is_date]
    if not filters or not len(child):
        return
    summed = [None] * column.is_integer + [each for each in measures if each.is_integer or not column.is_integer]
    numbers = [np.nan_to_num(child.get_numbers(each.name)) if each else np.ones(len(child)) for each in summed]
    matrix = np.reshape(numbers, (len(summed), len(child))) * (child.table.row_count / len(child))
    for each in filters:
        values = np.unique(hashes := child.get_hashes(each.name))
        masks = hashes[:, None] == values
        errors = 0.01 * abs(total) + (0 if child.is_complete else 3 * np.sqrt(matrix**2 @ masks))
        for index, value_index in np.argwhere(np.abs(matrix @ masks - total) <= errors):
            yield _Suspect(column, "sum" if summed[index] else "size", summed[index], (each, values[value_index]))


def _find_range_suspects(
    column: CatalogColumn, source: CatalogColumn, read_statistics: _StatisticsReader, max_mean_shift: float
) -> Iterator[_Suspect]:
    """Yield the aggregates that stay within the range of `source`, if the statistics of `column` allow them."""
    own, other = (read_statistics(each.table.iri)[each.name] for each in (column, source))
    if column.is_date:
        yield from [_Suspect(column, "max", source)] * bool(abs(own.max - other.max) < 1 + 30 * _is_named(column))
        return
    if column.name == source.name:  # Each event copies the price that was current.
        return
    is_distinctive = _is_named(column) or column.distinct_count >= min(_MIN_UNNAMED_VALUES, column.row_count)
    if not (is_distinctive and other.min - 0.05 <= own.min and (own.max <= other.max + 0.05 or _is_named(column))):
        return
    own_mean, other_mean = (
        total / (each.row_count - each.null_count) for total, each in ((own.total, column), (other.total, source))
    )
    if own_mean > other_mean and (own.max == other.max or _is_named(column)):
        yield _Suspect(column, "max", source)
    if own_mean < other_mean and own.min == other.min and (own.min not in (0, 1) or _is_named(column)):
        yield _Suspect(column, "min", source)
    max_shift = max_mean_shift * (other.max - other.min)
    if (column.type == LogicalType.FLOAT or _is_named(column)) and abs(own_mean - other_mean) <= max_shift:
        yield from [_Suspect(column, "mean", source)] * (_is_named(column) or _is_close(own_mean, other_mean, 0.25))


def _verify(
    suspects: Sequence[_Suspect],
    rows: Rows,
    key: Sequence[str],
    child: Rows,
    child_key: Sequence[str],
    owners: pd.Series | None = None,
) -> dict[str, str]:
    """Return the evidence for each of `suspects` that holds in the sample of `rows`, given all rows of `child`.

    `owners` maps the hashes of `child_key` to those of `key`, if another table lies between them.
    """
    if not suspects:
        return {}
    suspects = sorted(suspects, key=lambda each: (bool(each.condition), not _is_named(each.column)))[:_MAX_SUSPECTS]
    child = child.load_all([*child_key, *(*suspect.source_names for suspect in suspects)])
    if not child.is_complete:
        named = [suspect.column.name for suspect in suspects if _is_named(suspect.column) and not suspect.condition]
        return dict.fromkeys(named, f"it may summarize {child.table.name!r}, which cannot be read")
    hashes, child_hashes = rows.combine_hashes(key), child.combine_hashes(child_key)
    if owners is not None:
        child_hashes = owners.reindex(child_hashes, fill_value=NULL_HASH).to_numpy()
    is_sampled = pd.Series(child_hashes).isin(hashes[hashes != NULL_HASH]).to_numpy()
    if len(child := child.select(is_sampled)) < len(child_hashes):
        child_hashes = child_hashes[is_sampled]
    summaries: dict[str, str] = {}
    for suspect in (each for each in suspects if each.column.name not in summaries):
        condition = suspect.condition
        mask = child.get_hashes(condition[0].name) == condition[1] if condition else slice(None)
        groups = _get_source_values(child, suspect)[mask].groupby(child_hashes[mask])
        function = {"threshold": "size", "recency": "max"}.get(suspect.function, suspect.function)
        # A value that all of an entity's events repeat is an attribute, whatever aggregate equals it.
        expected, baseline = (
            groups.agg(name).reindex(hashes).to_numpy(float, na_value=np.nan)
            for name in (function, "min" if function == "max" else "max")
        )
        if _matches(suspect, rows.get_numbers(suspect.column.name), expected, expected != baseline):
            summaries[suspect.column.name] = suspect.describe(child_key if owners is None else key, child.table.name)
    return summaries


def _get_source_values(child: Rows, suspect: _Suspect) -> pd.Series:
    if suspect.source is None:
        return pd.Series(np.ones(len(child)))
    if suspect.function != "nunique":
        return pd.Series(child.get_numbers(suspect.source.name))
    return pd.Series(child.get_hashes(suspect.source.name), dtype=float).mask(child.is_null(suspect.source.name))


def _is_threshold(column: CatalogColumn, flags: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether the two values of `flags` separate the low `counts` from the high ones."""
    groups = [counts[flags == value] for value in np.unique(flags[np.isfinite(flags)])]
    if len(groups) != 2 or not (groups[0].max() < groups[1].min() or groups[1].max() < groups[0].min()):
        return False
    chance = 2 / comb(len(groups[0]) + len(groups[1]), len(groups[0]))
    return chance <= _MAX_CHANCE_OF_FLAG or has_meaning(column.name, "running")


def _matches(suspect: _Suspect, numbers: np.ndarray, expected: np.ndarray, is_informative: np.ndarray) -> bool:
    if not (has_events := np.isfinite(expected)).any():
        return False
    if suspect.function == "threshold":
        return _is_threshold(suspect.column, numbers, np.nan_to_num(expected))
    if suspect.function == "recency":
        ends = (numbers + expected)[np.isfinite(numbers + expected)]
        return len(ends) > 2 and np.nanstd(expected) > 2 and compute_share(np.abs(ends - np.median(ends)) <= 1) >= 0.85
    if suspect.column.is_date:
        is_match = np.floor(numbers) == np.floor(expected)
    else:
        is_rounded = suspect.function == "mean" and np.allclose(numbers, numbers.round(1), 0, equal_nan=True)
        is_match = np.abs(numbers - expected) <= (0.051 if is_rounded else 0.0051)
    is_evidence = has_events & (expected > 1 if suspect.function in ("size", "nunique") else is_informative)
    is_named = _is_named(suspect.column)
    if suspect.function == "sum":
        is_evidence &= expected != 0
    if not is_named:  # Two columns that are mostly 0 agree by chance.
        values, counts = np.unique(numbers[has_events], return_counts=True)
        is_evidence &= numbers != values[counts.argmax()]
    evidence_count = len(np.unique(numbers[is_evidence & is_match]))
    is_supported = (
        evidence_count >= (1 if is_named else 2)
        and is_match[is_evidence].sum() >= (1 if is_named else 3)
        and compute_share(is_match[is_evidence]) >= 0.8
    )
    return bool(is_supported and compute_share(is_match[has_events]) >= 0.85)
