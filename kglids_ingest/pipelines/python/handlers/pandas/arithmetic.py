"""Operators on columns, and the operations that are written with them: `x ** 2`, `(x - mean) / std`."""

from kglids_ingest.pipelines.python.abstract_frames import AbstractColumn, AbstractFrame, combine_columns
from kglids_ingest.pipelines.python.abstract_objects import Instance
from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, Statistic, Value
from kglids_ingest.pipelines.python.coercion import SCALAR_TYPES
from kglids_ingest.pipelines.python.handler_registry import Call, register_frame_handler
from kglids_ingest.pipelines.python.handlers.preprocessing import apply_operation
from kglids_ingest.pipelines.python.operators import COMPARISONS
from kglids_ingest.pipelines.python.state import AnalysisState

_LOGICAL_OPERATORS = ("and_", "or_", "xor")
_OPERATOR_ALIASES = {"subtract": "sub", "multiply": "mul", "div": "truediv", "divide": "truediv", "power": "pow"}
_INVERTED_TAGS = {"isnull": "notnull", "notnull": "isnull", "outlier": "outlier"}
_OPERATIONS_BY_EXPONENT = {2: "square", 0.5: "sqrt"}
# By the dividend's tag and the kind of the divisor.
_SCALERS = {
    ("minus_mean", "std"): "standard_scaler",
    ("minus_min", "range"): "minmax_scaler",
    ("minus_median", "bound"): "robust_scaler",
}


@register_frame_handler
def call_operator(call: Call, frame: AbstractFrame) -> Value:
    """Evaluate `frame.sub(other)`, `np.power(frame, other)` and the like."""
    name = _OPERATOR_ALIASES.get(call.method_name, call.method_name)
    return apply_frame_operator(call.state, name, frame, call.get_argument(1, "other", default=UNKNOWN), call.name)


def apply_frame_operator(
    state: AnalysisState, name: str, left: Value, right: Value, call_name: str = "pandas.Series.pow"
) -> Value:
    """Apply `operator.<name>` to operands that are not both constant. A power is recorded as `call_name`."""
    frame, other = (left, right) if isinstance(left, AbstractFrame) else (right, left)
    if not isinstance(frame, AbstractFrame):
        return _combine_statistics(name, left, right)
    if isinstance(other, AbstractFrame) and other.columns:
        wide, narrow = (frame, other) if len(frame.columns) >= len(other.columns) else (other, frame)
        width = len(wide.columns)
        operands = narrow.columns if len(narrow.columns) == width else [combine_columns(narrow.columns)] * width
        return wide.with_columns(_combine_operands(name, *pair) for pair in zip(wide.columns, operands, strict=True))
    if name in COMPARISONS:
        return frame.with_columns(_compare_column(name, column, other) for column in frame.columns)
    if name in _LOGICAL_OPERATORS:
        return frame.copy()
    kind = other.kind if isinstance(other, Statistic) else ""
    tags = {column.tag for column in frame.columns}
    operation = None
    if frame is left and name == "pow" and isinstance(other, int | float) and not any(tags - {"zscore"}):
        operation = _OPERATIONS_BY_EXPONENT.get(other)
    elif frame is left and name == "truediv" and len(tags) == 1:
        operation = _SCALERS.get((tags.pop(), kind))
    if operation:
        return apply_operation(state, state.operations[operation], frame, call_name if name == "pow" else None)
    tag = f"minus_{kind}" if name == "sub" and kind else ""
    # An unknown operand can be another column, such as a prediction.
    may_be_column = not isinstance(other, (*SCALAR_TYPES, Statistic, Instance))
    return frame.with_columns(
        column._replace(tag=tag, is_combined=column.is_combined or may_be_column, dtype=_promote_dtype(name, column))
        for column in frame.columns
    )


def _promote_dtype(name: str, column: AbstractColumn) -> str | None:
    return "float64" if name == "truediv" else "int64" if column.dtype == "bool" else column.dtype


def _combine_operands(name: str, *operands: AbstractColumn) -> AbstractColumn:
    if name in _LOGICAL_OPERATORS and (masks := [column for column in operands if column.tag == "outlier"]):
        return combine_columns(masks, dtype="bool", tag="outlier")
    if name in _LOGICAL_OPERATORS or name in COMPARISONS:
        return combine_columns(operands, dtype="bool", null_count=0, distinct_count=2)
    dtypes = {_promote_dtype(name, column) for column in operands}
    if dtypes == {"int64", "float64"}:
        return combine_columns(operands, dtype="float64")
    return combine_columns(operands, dtype=dtypes.pop() if len(dtypes) == 1 else None)


def _compare_column(name: str, column: AbstractColumn, other: Value) -> AbstractColumn:
    tag = ""
    if type(other) is bool and name == "eq":
        return column if other else _invert_column(column)
    if column.tag == "outlier":  # An outlier detector's prediction, compared with 1 or -1.
        tag = "outlier"
    elif name == "eq" and isinstance(other, str):
        tag = "equals"
    elif name not in ("eq", "ne") and not column.is_combined:
        is_bound = isinstance(other, Statistic) and other.kind == "bound"
        is_zscore_limit = column.tag == "zscore" and isinstance(other, int | float) and abs(other) >= 1.5
        tag = "outlier" if is_bound or is_zscore_limit else ""
    # An operation that only served to compute a mask, such as a z-score, is not recorded.
    return column._replace(dtype="bool", null_count=0, tag=tag, uses=frozenset())


def _combine_statistics(name: str, left: Value, right: Value) -> Value:
    if name in COMPARISONS or name in _LOGICAL_OPERATORS:
        return Statistic("rows")
    kinds = [operand.kind for operand in (left, right) if isinstance(operand, Statistic)]
    if name == "sub" and kinds == ["max", "min"]:
        return Statistic("range")
    if name == "add" and kinds in (["std"], ["range"]):  # An epsilon that prevents division by zero.
        return Statistic(kinds[0])
    if {"std", "quantile", "bound"} & set(kinds):
        return Statistic("bound")
    return Statistic("value") if kinds else UNKNOWN


def _invert_column(column: AbstractColumn) -> AbstractColumn:
    return column._replace(tag=_INVERTED_TAGS.get(column.tag, ""))


def invert_mask(mask: AbstractFrame) -> AbstractFrame:
    return mask.with_columns(map(_invert_column, mask.columns))
