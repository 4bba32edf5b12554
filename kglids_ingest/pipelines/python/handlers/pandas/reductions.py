"""Reductions of columns. Dtypes, null counts and distinct counts are known, so conditions on them are decidable."""

from kglids_ingest.pipelines.python import abstract_frames
from kglids_ingest.pipelines.python.abstract_frames import AbstractColumn, AbstractFrame, RowEstimate
from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, Dtype, Statistic, Value, Vector
from kglids_ingest.pipelines.python.coercion import to_list
from kglids_ingest.pipelines.python.handler_registry import Call, register_frame_handler, register_handler


def _label_values(frame: AbstractFrame, values: list[Value]) -> Value:
    """Return `values`, one for each column of `frame`, as pandas would: as a series, or as a scalar."""
    pairs = zip(frame.columns, values, strict=True)
    values = [UNKNOWN if value is None or not column.is_certain else value for column, value in pairs]
    if frame.is_1d:
        return values[0] if values else UNKNOWN
    return Vector(values, frame.labels)


def get_dtypes(frame: AbstractFrame) -> Value:
    return _label_values(frame, [column.dtype and Dtype(column.dtype) for column in frame.columns])


@register_frame_handler
def compute_null_mask(call: Call, frame: AbstractFrame) -> AbstractFrame:
    tag = "isnull" if call.method_name in ("isnull", "isna", "isnan") else "notnull"
    return frame.with_fields(tag=tag, dtype="bool", uses=frozenset())


@register_frame_handler
def get_unique_values(call: Call, frame: AbstractFrame) -> Value:
    count = frame.columns[0].distinct_count if len(frame.columns) == 1 else None
    if count is None:
        return Statistic("values")
    return Statistic("values", size=count + (call.method_name == "unique" and bool(frame.columns[0].null_count)))


@register_frame_handler
def reduce_values(call: Call, frame: AbstractFrame) -> Value:
    method_name, columns = call.method_name, frame.columns
    if columns and not frame.is_1d and (call.has_column_axis(1) or frame.kind == "row"):
        tag = "outlier" if all(column.tag == "outlier" for column in columns) else ""
        dtype = "bool" if method_name in ("any", "all") else "float64"
        return frame.with_columns([abstract_frames.combine_columns(columns, tag=tag, dtype=dtype)], "series")
    if method_name == "nunique":
        return _label_values(frame, [column.distinct_count for column in columns])
    if method_name == "value_counts":
        return get_unique_values(call, frame)
    if method_name == "count" or (columns and all(column.tag == "isnull" for column in columns)):
        return _label_values(frame, [_reduce_null_mask(method_name, column, frame.length) for column in columns])
    if "quantile" in method_name or "percentile" in method_name:
        levels = call.get_argument(1, "q", default=0.5)
        quantiles = [_classify_quantile(level, 1 if method_name == "quantile" else 100) for level in to_list(levels)]
        return quantiles if isinstance(levels, list | tuple) and frame.is_1d else quantiles[0]
    return Statistic({"ptp": "range", "iqr": "bound"}.get(method_name, method_name))


def _classify_quantile(level: Value, scale: int) -> Statistic:
    is_extreme = isinstance(level, int | float) and not 0.1 < level / scale < 0.9
    return Statistic("bound" if is_extreme else "quantile")


def _reduce_null_mask(method_name: str, column: AbstractColumn, row_count: int | None) -> Value:
    if column.null_count is None or method_name not in ("sum", "any", "mean", "count"):
        return UNKNOWN
    if method_name in ("sum", "any"):
        return column.null_count if method_name == "sum" else column.null_count > 0
    if not row_count:
        return 0.0 if method_name == "mean" and not column.null_count else UNKNOWN
    if method_name == "mean":
        return column.null_count / row_count
    return RowEstimate(row_count if column.tag == "isnull" else row_count - column.null_count)


@register_handler
def create_dtype(call: Call) -> Value:
    if isinstance(value := call.get_argument(0), AbstractFrame):
        return get_dtypes(value)
    return next(map(Dtype, abstract_frames.resolve_dtypes(value)), UNKNOWN)


@register_handler
def check_dtype(call: Call) -> Value:
    """Evaluate `is_numeric_dtype(column)`, `np.issubdtype(dtype, kind)` and the like."""
    value, method_name = call.get_argument(0), call.method_name
    actual = get_dtypes(value) if isinstance(value, AbstractFrame) else value
    alias = call.get_argument(1) if method_name == "issubdtype" else method_name.removeprefix("is_")
    expected = abstract_frames.resolve_dtypes(alias)
    if not isinstance(actual, Dtype) or not expected:
        return UNKNOWN
    return actual in expected or (method_name == "is_numeric_dtype" and actual == "bool")
