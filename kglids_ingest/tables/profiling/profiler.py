"""Computes a table's profile from its chunks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from xxhash import xxh3_128_hexdigest

from kglids_ingest.embeddings.arrays import mix_hashes
from kglids_ingest.tables.profiling.column_statistics import ColumnAccumulator
from kglids_ingest.tables.profiling.profile import TableProfile
from kglids_ingest.tables.sketch import MAX_HASHES_PER_COLUMN, ROW_SAMPLE_SIZE
from kglids_ingest.tables.types.arrow import ArrowColumn, map_columns
from kglids_ingest.tables.types.column_format import ColumnFormat
from kglids_ingest.tables.types.inference import TypeInferrer, TypeSettings, infer_column_types
lazy from kglids_ingest.embeddings.column.model import embed_samples
lazy from kglids_ingest.embeddings.table.model import embed_row_sample

_MAX_HASHES_PER_TABLE = 1 << 25


def profile_chunks(
    names: Sequence[str],
    read_chunks: Callable[[], Iterable[Sequence[ArrowColumn]]],
    settings: TypeSettings,
    decimal: str | None = None,
    embed_columns: bool = True,
    embed_table: bool = False,
) -> tuple[TableProfile, list[ColumnFormat]]:
    """Return a table's profile and the format of each column. `decimal` is the mark to prefer for ambiguous numbers.

    `read_chunks` must yield at least one chunk, and is called again if a later chunk changes a column's format.
    """
    inferrers = [TypeInferrer(name, settings, decimal) for name in names]
    max_hashes = min(MAX_HASHES_PER_COLUMN, _MAX_HASHES_PER_TABLE // max(len(names), 1))
    accumulators: dict[int, ColumnAccumulator] = {}
    pending_indices, row_order = list(range(len(names))), np.empty(0, np.intp)
    while pending_indices:
        accumulators.update({index: ColumnAccumulator(max_hashes) for index in pending_indices})
        pending_indices, row_order = _scan_chunks(read_chunks(), pending_indices, inferrers, accumulators)
    columns = [
        accumulators[index].build_profile(name, row_order, settings.types.get(name)) for index, name in enumerate(names)
    ]
    if embed_columns:
        vectors = embed_samples([column.sample for column in columns if column.sample])
        columns = [replace(column, embedding=vector) for column, vector in zip(columns, vectors, strict=True)]
    row_count = columns[0].row_count if columns else 0
    row_sample = [accumulator.row_sample for accumulator in accumulators.values()]
    checksums = sorted(accumulator.checksum % 2**64 for accumulator in accumulators.values() if accumulator.checksum)
    profile = TableProfile(
        tuple(columns),
        row_count,
        guesses=tuple(*inferrer.get_notes() for inferrer in inferrers),
        value_hash=xxh3_128_hexdigest(np.array(checksums, "<u8").tobytes()),
        embedding=embed_row_sample(row_sample, row_count) if embed_table else None,
        time_hints={inferrer.name: hint for inferrer in inferrers if (hint := inferrer.get_time_hint())},
    )
    return profile, [inferrer.column_format or ColumnFormat() for inferrer in inferrers]


def _scan_chunks(
    chunks: Iterable[Sequence[ArrowColumn]],
    column_indices: list[int],
    inferrers: Sequence[TypeInferrer],
    accumulators: dict[int, ColumnAccumulator],
) -> tuple[list[int], np.ndarray]:
    """Accumulate the columns at `column_indices`. Return those whose format changed, and the sketch row order."""
    active_inferrers = [inferrers[index] for index in column_indices]
    for inferrer in active_inferrers:
        inferrer.invalid_count = 0
    changed_indices: set[int] = set()
    offset, priorities = 0, []
    for chunk in chunks:
        old_formats = [inferrer.column_format for inferrer in active_inferrers]
        typed = infer_column_types(active_inferrers, [chunk[index] for index in column_indices])
        unchanged = {}
        for index, old, array in zip(column_indices, old_formats, typed, strict=True):
            new = inferrers[index].column_format
            if old and new and old != new and not (old.is_text and new.is_text):
                changed_indices.add(index)
            if index not in changed_indices:
                unchanged[index] = array
        sketch_rows, chunk_priorities = _select_sketch_rows(offset, len(chunk[0]))
        add_chunk = partial(ColumnAccumulator.add_chunk, sketch_rows=sketch_rows)
        map_columns(add_chunk, [accumulators[index] for index in unchanged], list(unchanged.values()))
        offset += len(chunk[0])
        priorities.append(chunk_priorities)
        del chunk, typed, array, unchanged  # Frees them before the next chunk is read.
    return sorted(changed_indices), np.concatenate(priorities).argsort()[:ROW_SAMPLE_SIZE]


@lru_cache(maxsize=32)
def _select_sketch_rows(offset: int, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of a chunk whose row numbers hash lowest, and those hashes. Chunk boundaries have no effect."""
    priorities = mix_hashes(np.arange(offset, offset + row_count))
    if row_count <= ROW_SAMPLE_SIZE:
        return np.arange(row_count), priorities
    row_indices = priorities.argpartition(ROW_SAMPLE_SIZE)[:ROW_SAMPLE_SIZE]
    return row_indices, priorities[row_indices]
