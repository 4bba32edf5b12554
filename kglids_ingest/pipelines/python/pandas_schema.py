"""Infers the columns that pandas would read from a profiled table: names keep their padding, and yes/no is text."""

import json
from functools import lru_cache
from typing import Any

from kglids_ingest.pipelines.lineage import ColumnOrigin
from kglids_ingest.pipelines.python.abstract_frames import AbstractColumn
from kglids_ingest.pipelines.table_index import IndexedTable
from kglids_ingest.tables import LogicalType

_DTYPES = {LogicalType.FLOAT: "float64", LogicalType.BOOLEAN: "bool"}


@lru_cache(maxsize=16)
def infer_pandas_columns(table: IndexedTable) -> tuple[AbstractColumn, ...]:
    layout = json.loads(table.layout or "{}")
    plan = layout.get("plan", {})
    formats = {name: (position, column_format) for name, position, column_format in layout.get("columns", ())}
    csv_metadata = plan.get("written", {})
    padded_names = csv_metadata.pop("padded", {})
    flag_positions = {flag: set(positions) for flag, positions in csv_metadata.items()}
    # The profile omits the columns that have neither a name nor a value.
    empty_column = AbstractColumn(dtype="float64", null_count=table.row_count)
    columns = {position: empty_column._replace(name=f"Unnamed: {position}") for position in range(plan.get("width", 0))}
    null_markers = [column_format.get("missing") for _, column_format in formats.values()]
    has_markers = "question_marks" in csv_metadata or ["?"] in null_markers
    for index, (name, logical_type, null_count, distinct_count) in enumerate(table.signature):
        position, column_format = formats.get(name, (index, {}))
        flags = {flag for flag, positions in flag_positions.items() if position in positions}
        if "skip" not in plan:  # Parquet and JSON have a native boolean type.
            flags.add("true_false")
        column = AbstractColumn(
            padded_names.get(name, name),
            frozenset({ColumnOrigin(table.iri, name)}),
            _infer_dtype(logical_type, null_count, column_format, flags),
            null_count,
            distinct_count,
            tag="boolean" if logical_type == LogicalType.BOOLEAN else "",
        )
        # The profile counts "?" as null. pandas reads it as text, unless the code says otherwise.
        has_only_markers = has_markers and column_format.get("missing", ["?"]) == ["?"] and "blanks" not in flags
        if null_count and has_only_markers:
            distinct_count += 1
            column = column._replace(dtype="object", null_count=0, distinct_count=distinct_count, parsed_column=column)
        columns[position] = column
    return tuple(columns[position] for position in sorted(columns))


def _infer_dtype(logical_type: LogicalType, null_count: int, column_format: dict[str, Any], flags: set[str]) -> str:
    if column_format.get("styled"):
        if logical_type == LogicalType.DATE:
            return "int64"
        if column_format.get("decimal", ".") == ".":
            return "object"
    # pandas reads a zero-padded code as a number.
    if logical_type == LogicalType.INT or (logical_type == LogicalType.STRING and "leading_zeros" in flags):
        return "float64" if null_count else "int64"
    if logical_type == LogicalType.BOOLEAN and (null_count or "true_false" not in flags):
        return "object"
    return _DTYPES.get(logical_type, "object")
