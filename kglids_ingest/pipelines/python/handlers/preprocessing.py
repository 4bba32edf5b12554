"""Applies a data preparation operation: determines the columns that it affects, and their new state."""

from collections.abc import Container

from kglids_ingest.operations import Operation
from kglids_ingest.pipelines.lineage import UNKNOWN_TEXT
from kglids_ingest.pipelines.python.abstract_frames import AbstractColumn, AbstractFrame
from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, OneHotName, Statistic, Value
from kglids_ingest.pipelines.python.coercion import get_truth, is_null, to_list
from kglids_ingest.pipelines.python.handler_registry import Call
from kglids_ingest.pipelines.python.indexing import find_positions, select_columns
from kglids_ingest.pipelines.python.state import AnalysisState

_MAX_ONE_HOT_COLUMNS = 200


def apply_operation(
    state: AnalysisState,
    operation: Operation,
    frame: AbstractFrame,
    call_name: str | None,
    positions: Container[int | None] | None = None,
) -> AbstractFrame:
    """Apply `operation` to the columns of `frame` at `positions`, or by default to all that it would change."""
    handles_nulls = operation.group == "missing"
    columns = list(frame.columns)
    for position, column in enumerate(columns):
        if positions is not None and position not in positions:
            continue
        if handles_nulls and positions is None and not frame.is_explicit and not column.null_count:
            continue
        uses = column.uses | state.make_uses(operation.name, column.identity, call_name)
        if handles_nulls:
            columns[position] = column._replace(uses=uses, null_count=0)
        elif operation.kind == "cleaning":
            columns[position] = column._replace(uses=uses)
        else:
            dtype = "int64" if operation.group == "encoder" else "float64"
            tag = "zscore" if operation.name == "standard_scaler" else ""
            columns[position] = column._replace(uses=uses, dtype=dtype, tag=tag)
    return frame.with_columns(columns)


def expand_one_hot(column: AbstractColumn, prefix: Value, drop_count: Value, dtype: str) -> list[AbstractColumn]:
    """Return one column for each distinct value of `column`, minus `drop_count` of them."""
    if column.is_variadic and not column.origins:
        return [column]
    name = f"{prefix if isinstance(prefix, str) else ''}{UNKNOWN_TEXT}{column.name}"
    indicator = column._replace(dtype=dtype, null_count=0, distinct_count=2, tag="")
    if column.distinct_count is None or column.distinct_count > _MAX_ONE_HOT_COLUMNS or type(drop_count) is not int:
        return [indicator._replace(name=OneHotName(name), is_variadic=True)]
    count = max(column.distinct_count - drop_count, 1)
    return [indicator._replace(name=OneHotName(f"{name}{index}")) for index in range(count)]


def find_text_positions(frame: AbstractFrame) -> list[int | None]:
    return [position for position, column in enumerate(frame.columns) if column.is_text]


def call_operation(call: Call, operation: Operation, frame: AbstractFrame) -> Value:
    """Evaluate a `call` to one of the functions or methods that implement `operation`."""
    if call.method_name == "dropna":
        return _drop_nulls(call, operation, frame)
    if call.method_name == "get_dummies":
        return _get_dummies(call, operation, frame)
    if operation.group == "missing":
        return _fill_nulls(call, operation, frame)
    if operation.name == "onehot_encoder":
        result = apply_operation(call.state, operation, frame, call.name)
        return result.with_fields("matrix", is_variadic=True, name=UNKNOWN)
    labels = call.get_argument(None, "columns", "cols", "column", "variables")
    if labels is None and not frame.is_1d and isinstance(call.get_argument(1), str | list):
        labels = call.args[1]
    positions = None if labels is None else find_positions(frame, labels)
    result = apply_operation(call.state, operation, frame, call.name, positions)
    # SciPy's zscore is mostly used to find outliers, so it does not count as a fitted scaler.
    if operation.group == "scaler" and call.name.startswith("sklearn"):
        fits = call.state.record_fit(call.name, frame.rows)
        return result.with_columns(column.add_fits(fits) for column in result.columns).to_array()
    return (result.to_array(), UNKNOWN) if call.method_name == "factorize" else result


def _fill_nulls(call: Call, operation: Operation, frame: AbstractFrame) -> AbstractFrame:
    value, method = call.get_argument(1, "value"), call.get_argument(1, "method")
    if call.method_name == "fillna" and value is not None and is_null(value):
        return frame.copy()
    is_average = isinstance(value, Statistic) and value.kind in ("mean", "median")
    is_interpolation = call.method_name == "interpolate" and method not in ("pad", "ffill", "bfill", "backfill")
    positions: list[int | None] | None = None
    if isinstance(value, dict) and not frame.is_1d:
        positions = find_positions(frame, value)
    elif (is_average or is_interpolation) and not frame.is_1d:
        # Text can be neither averaged nor interpolated, so it is unchanged.
        positions = [
            position
            for position, column in enumerate(frame.columns)
            if (column.null_count or frame.is_explicit) and not column.is_text
        ]
    result = apply_operation(call.state, operation, frame, call.name, positions)
    if isinstance(value, str):
        pairs = zip(frame.columns, result.columns, strict=True)
        result.columns = [new._replace(distinct_count=None) if old.null_count else new for old, new in pairs]
    return result


def _drop_nulls(call: Call, operation: Operation, frame: AbstractFrame) -> AbstractFrame:
    subset, threshold = call.kwargs.get("subset"), call.kwargs.get("thresh")
    if threshold is None and call.kwargs.get("how") == "all":
        threshold = 1
    if call.has_column_axis(1):
        is_decidable = threshold is None or (frame.length and isinstance(threshold, int | float))
        columns, dropped = [], []
        for column in frame.columns:
            if column.null_count == 0:
                columns.append(column)
            elif column.null_count is None or not is_decidable:
                columns.append(column._replace(is_certain=False))
            elif threshold is not None and (frame.length or 0) - column.null_count >= threshold:
                columns.append(column)
            else:
                dropped.append(column)
        affected = apply_operation(call.state, operation, frame.with_columns(dropped), call.name).columns
    else:
        positions = None if subset is None else find_positions(frame, subset)
        affected = apply_operation(call.state, operation, frame, call.name, positions).columns
        columns = affected if threshold is None else frame.columns
    # The rows are removed from every column, so the operation is recorded whichever columns are stored.
    uses = frozenset(use for column in affected for use in column.uses if use.operation == operation.name)
    return frame.with_columns((column.add_uses(uses) for column in columns) if uses else columns)


def _get_dummies(call: Call, operation: Operation, frame: AbstractFrame) -> AbstractFrame:
    labels, prefixes = call.get_argument(4, "columns"), call.get_argument(1, "prefix")
    if frame.is_1d:
        positions: list[int | None] = [0]
    elif labels is None:
        positions = find_text_positions(frame)
    else:
        select_columns(call.state, frame, to_list(labels))
        positions = find_positions(frame, labels)
    encoded = apply_operation(call.state, operation, frame, call.name, positions)
    drop_first, dummy_na = get_truth(call.kwargs.get("drop_first")), get_truth(call.kwargs.get("dummy_na"))
    drop_count = UNKNOWN if drop_first is None or dummy_na is None else drop_first - dummy_na
    dtype = "bool" if call.kwargs.get("dtype") is None else "int64"
    # A column of unknown dtype may have been encoded and moved to the end.
    columns = [
        column._replace(is_variadic=True) if None in positions or (labels is None and column.dtype is None) else column
        for column in encoded.exclude_positions(positions)
    ]
    for index, position in enumerate(positions):
        if position is not None and position < len(encoded.columns):
            column = encoded.columns[position]
            prefix = prefixes[index] if isinstance(prefixes, list) and index < len(prefixes) else prefixes
            prefix = prefix.get(column.name) if isinstance(prefix, dict) else prefix
            prefix = column.name if prefix is None and not frame.is_1d else prefix
            columns += expand_one_hot(column, prefix, drop_count, dtype)
    return frame.with_columns(columns, "frame", is_explicit=False)
