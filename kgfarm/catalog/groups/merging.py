"""Merges the types, sketches and rows of a group's members into those of one table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import batched

import numpy as np
lazy import pandas as pd

from kglids_ingest.tables.sketch import MAX_HASHES_PER_COLUMN, ROW_SAMPLE_SIZE, Sketch, to_hash_prefixes
from kglids_ingest.tables.types.arrow import EXACT_FLOAT, format_cell

_MEMBERS_PER_BATCH = 64


def merge_sketches(sketches: Sequence[Sketch]) -> Sketch:
    """Return the sketch of the union of several columns, without a row sample."""
    sketches = [sketch for sketch in sketches if sketch.distinct_count] or sketches[:1]
    truncated = [sketch for sketch in sketches if not sketch.is_complete]
    hashes = np.concatenate([sketch.hashes for sketch in sketches])
    if truncated:
        hashes = hashes[hashes <= min(sketch.hashes[-1] for sketch in truncated)]
    unique_hashes = _sort_unique(hashes)
    # Scaling the members' counts by the sample's overlap is exact for complete sketches, and for disjoint columns.
    counts = [sketch.distinct_count for sketch in sketches]
    distinct_count = max(round(sum(counts) * len(unique_hashes) / max(len(hashes), 1)), *counts)
    merged = Sketch(unique_hashes, distinct_count, not truncated).truncate_hashes(is_key_candidate=True)
    if not (truncated and all(len(sketch.prefixes) for sketch in truncated)):
        return merged
    parts = [sketch.prefixes if len(sketch.prefixes) else to_hash_prefixes(sketch.hashes) for sketch in sketches]
    prefixes = _sort_unique(np.concatenate(parts))
    max_prefix = min(sketch.max_hash for sketch in truncated) >> 32
    return replace(merged, prefixes=prefixes[prefixes <= max_prefix][:MAX_HASHES_PER_COLUMN])


def _sort_unique(values: np.ndarray) -> np.ndarray:
    """Return what `np.unique` does, which is many times slower on hashes."""
    values = np.sort(values)
    return np.append(values[:1], values[1:][values[1:] != values[:-1]])


def merge_table_sketches(members: Iterable[Mapping[str, Sketch]], row_counts: Sequence[int]) -> dict[str, Sketch]:
    """Return each column's sketch for the concatenated `members`, of which only one batch is in memory at a time."""
    merged: dict[str, Sketch] = {}
    samples: dict[str, list[np.ndarray]] = {}
    for batch in batched(zip(members, _sample_member_rows(row_counts), strict=True), _MEMBERS_PER_BATCH, strict=False):
        for name in batch[0][0]:
            previous = [merged[name]] if name in merged else []
            merged[name] = merge_sketches([*previous, *(sketches[name] for sketches, _ in batch)])
            samples.setdefault(name, []).extend(sketches[name].row_hashes[rows] for sketches, rows in batch)
    return {name: replace(sketch, row_hashes=np.concatenate(samples[name])) for name, sketch in merged.items()}


def _sample_member_rows(row_counts: Sequence[int]) -> list[np.ndarray]:
    """Return, for each member, the indices in its row sample that form a uniform sample of the group's rows."""
    rng, offsets, total = np.random.default_rng(0), np.cumsum(row_counts), sum(row_counts)
    rows = rng.choice(total, min(total, ROW_SAMPLE_SIZE), replace=False)
    sizes = np.bincount(offsets.searchsorted(rows, "right"), minlength=len(row_counts))
    return [rng.permutation(min(count, ROW_SAMPLE_SIZE))[:size] for count, size in zip(row_counts, sizes, strict=True)]


def concatenate_frames(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate `frames` with the same column names, in dtypes that lose no value."""
    columns = {name: _concatenate_columns([frame[name] for frame in frames]) for name in frames[0]}
    return pd.DataFrame(columns, copy=False)


def _concatenate_columns(columns: Sequence[pd.Series]) -> pd.Series:
    if len({column.dtype for column in columns}) > 1:
        dtype = _find_common_dtype(columns)
        columns = [_convert_column(column, dtype) for column in columns]
    return pd.concat(columns, ignore_index=True)


def _find_common_dtype(columns: Sequence[pd.Series]) -> object:
    non_null = [column for column in columns if column.count()] or columns[:1]
    kinds, has_nulls = {column.dtype.kind for column in non_null}, any(column.hasnans for column in columns)
    if kinds == {"M"}:
        zones = {column.dt.tz for column in non_null}
        unit = max((column.dt.unit for column in non_null), key=["s", "ms", "us", "ns"].index)
        zone = zones.pop() if len(zones) == 1 else "UTC"
        return f"datetime64[{unit}]" if zone is None else pd.DatetimeTZDtype(unit, zone)
    if kinds == {"b"}:
        return "boolean" if has_nulls else "bool"
    if kinds <= {"b", "i"}:
        return "Int64" if has_nulls else "int64"
    has_large_integers = any(column.dtype.kind == "i" and column.abs().max() > EXACT_FLOAT for column in non_null)
    return "str" if "O" in kinds or has_large_integers else "float64"


def _convert_column(column: pd.Series, dtype: object) -> pd.Series:
    if not column.count():
        return pd.Series([None] * len(column), dtype=dtype)
    if dtype == "str" and column.dtype.kind != "O":
        return pd.Series(map(format_cell, column.astype(object).where(column.notna(), None)), dtype=dtype)
    return column.astype(dtype)
