"""Iteration over the rows of a frame, and construction of arrays from lists of rows or columns."""

from collections.abc import Sequence

from kglids_ingest.pipelines.python.abstract_frames import AbstractColumn, AbstractFrame, is_frame
from kglids_ingest.pipelines.python.abstract_objects import BoundMember
from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, Value
from kglids_ingest.pipelines.python.handler_registry import Call, register_frame_handler, register_handler
from kglids_ingest.pipelines.python.indexing import to_column


@register_frame_handler
def iterate_rows(call: Call, frame: AbstractFrame) -> Value:
    """Return a list of one row, which represents all rows."""
    if call.method_name == "iterrows":
        return [(UNKNOWN, frame.copy("row"))]
    index = [] if call.get_argument(1, "index") is False else [AbstractColumn("Index")]
    return [frame.with_columns([*index, *frame.columns], "row")]


@register_handler
def transpose_frame(call: Call) -> Value:
    return call.dispatcher.get_attribute(call.get_argument(0, default=UNKNOWN), "T")


def zip_columns(values: Sequence[Value]) -> Value:
    """Return the matrix that has each of `values` as a column."""
    frames = [value for value in values if isinstance(value, AbstractFrame)]
    if not frames or any(len(frame.columns) != 1 for frame in frames):
        return UNKNOWN
    return frames[0].with_columns(map(to_column, values), "matrix", is_explicit=False)


def stack_items(items: Sequence[Value]) -> Value:
    """Return the array that is built from `items`, which are cells, rows, windows or columns."""
    first: Value = items[0] if items else UNKNOWN
    if isinstance(first, list | tuple | dict):
        row = list(first.values() if isinstance(first, dict) else first)
        return zip_columns(row) if any(is_frame(value, "cell") for value in row) else UNKNOWN
    if not all(isinstance(item, AbstractFrame) for item in (first, *items)):
        return UNKNOWN
    if all(item.origins == first.origins for item in items):
        # Unless they are cells or rows, the items are windows of rows that a loop collected.
        return first.to_array() if first.kind in ("cell", "row") else first.with_fields("matrix", is_lagged=True)
    # Each column becomes a row, so the result is a transposed matrix.
    return UNKNOWN if (matrix := zip_columns(items)) is UNKNOWN else BoundMember(matrix, "T")


def stack_if_list(value: Value) -> Value:
    return stack_items(value) if type(value) is list else value
