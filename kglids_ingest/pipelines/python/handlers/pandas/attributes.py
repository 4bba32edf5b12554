"""Attributes of frames, indexes and estimators, and the methods of grouped frames."""

from dataclasses import replace

from kglids_ingest.operations import BUILTIN_OPERATIONS
from kglids_ingest.pipelines.library import METHODS
from kglids_ingest.pipelines.python.abstract_frames import AbstractFrame, GroupedFrame
from kglids_ingest.pipelines.python.abstract_objects import BoundMember, Instance, UserClass, UserFunction
from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, Dtype, Statistic, Value, Vector
from kglids_ingest.pipelines.python.coercion import to_list
from kglids_ingest.pipelines.python.handler_registry import Call
from kglids_ingest.pipelines.python.handlers.pandas.reductions import get_dtypes
from kglids_ingest.pipelines.python.handlers.preprocessing import apply_operation
from kglids_ingest.pipelines.python.indexing import find_positions, select_columns, select_rows
from kglids_ingest.pipelines.python.state import AnalysisState

_FRAME_MEMBERS = {"loc", "iloc", "ix", "at", "iat", "str", "dt", "cat", "plot", "style", "T", "size", "empty"}
_DTYPE_KINDS = {"o": "O", "c": "O", "d": "M"}
_DATE_PARTS = {
    "year", "month", "day", "hour", "minute", "second", "weekday", "dayofweek", "quarter", "days", "week",
    "weekofyear", "dayofyear",
}  # fmt: skip


def resolve_attribute(state: AnalysisState, owner: Value, name: str) -> Value:
    match owner:
        case AbstractFrame():
            return _resolve_frame_attribute(state, owner, name)
        case BoundMember(AbstractFrame() as frame, "cat") if name == "codes":
            return _get_category_codes(state, frame)
        case BoundMember(AbstractFrame() as frame, "T") if name == "T":
            return frame.copy()
        case BoundMember(AbstractFrame() as frame, "dt"):
            return frame.with_new_values(dtype="int64" if name in _DATE_PARTS else None)
        case Instance():
            if name == "feature_names_in_" and isinstance(owner.fit_input, AbstractFrame):
                return owner.fit_input.labels
            if name == "steps" and owner.name.endswith(".Pipeline"):
                return owner.get_argument(0, "steps")
            return owner.attributes.get(name, UNKNOWN if name.endswith("_") else BoundMember(owner, name))
        case UserClass(members):
            return members.get(name, UNKNOWN)
        case GroupedFrame(frame) if frame.find_column(name) is not None:
            return replace(owner, frame=select_columns(state, frame, name))
        case Vector():
            if name == "index":
                return UNKNOWN if owner.labels is None else Vector(owner.labels)
            if name in ("size", "shape") and UNKNOWN not in owner:
                return len(owner) if name == "size" else (len(owner),)
            return Vector(owner) if name == "values" else BoundMember(owner, name)
        case Dtype():
            return {"name": str(owner), "kind": _DTYPE_KINDS.get(owner[0], owner[0])}.get(name, UNKNOWN)
        case Statistic():
            return owner if name in ("values", "loc", "iloc") else UNKNOWN
        case str() if name == "parent":
            return f"{owner}/.."
    return UNKNOWN if owner is UNKNOWN else BoundMember(owner, name)


def _get_category_codes(state: AnalysisState, frame: AbstractFrame) -> AbstractFrame:
    state.statement.calls.add(call_name := "pandas.Series.cat.codes")
    return apply_operation(state, BUILTIN_OPERATIONS["ordinal_encoder"], frame, call_name)


def _resolve_frame_attribute(state: AnalysisState, frame: AbstractFrame, name: str) -> Value:
    match name:
        case "columns":
            return frame.labels
        case "values" | "A":
            return frame.to_array()
        case "dtypes" | "dtype":
            return get_dtypes(frame)
        case "T" if frame.is_1d:
            return frame
        case "index" if len(frame.index) == 1 and frame.index[0].origins and not frame.outlier_origins:
            return frame.with_columns(frame.index, "series", is_explicit=True)
        case "index":
            return Statistic("outliers", frame.outlier_origins)
        case "shape":
            column_count = len(frame.columns) if frame.is_exact else UNKNOWN
            return (frame.row_count,) if frame.is_1d else (frame.row_count, column_count)
    if name in _FRAME_MEMBERS:
        return BoundMember(frame, name)
    if frame.is_1d and frame.columns:
        if name == "name":
            return frame.columns[0].label
        if name == "codes":
            return _get_category_codes(state, frame)
        return frame.with_new_values(dtype="int64") if name in _DATE_PARTS else BoundMember(frame, name)
    is_column = any(column.name == name for column in frame.columns)
    if is_column or (name not in METHODS and not frame.is_array and not name.endswith("na")):
        return select_columns(state, frame, name)
    return BoundMember(frame, name)


def call_group_method(call: Call, groups: GroupedFrame) -> Value:
    state, frame, method_name, function = call.state, groups.frame, call.method_name, call.get_argument(1, "func")
    handler_name = METHODS.get(method_name)
    if groups.is_window or handler_name in ("lag_values", "create_window"):
        lagged = frame.with_fields(is_lagged=True, tag="", dtype="float64")
        return GroupedFrame(lagged, [], is_window=True) if handler_name == "create_window" else lagged
    if method_name in ("transform", "apply") and isinstance(function, UserFunction):
        result = call.dispatcher.call_function(function, [frame.copy()], {})
        return result if isinstance(result, AbstractFrame) else Statistic("value")
    if method_name in ("filter", "get_group", "head", "tail", "sample"):
        return select_rows(state, frame, UNKNOWN)
    if method_name in ("fillna", "ffill", "bfill", "interpolate"):
        return call.dispatcher.call_method(frame, method_name, call.args[1:], call.kwargs)
    if method_name == "transform":
        return Statistic(function if isinstance(function, str) else "value")
    if method_name in ("agg", "aggregate"):
        sources = {name: spec[0] for name, spec in call.kwargs.items() if isinstance(spec, tuple) and spec}
        if isinstance(function, dict) and not any(isinstance(spec, list) for spec in function.values()):
            sources = {name: name for name in function}
        if not sources or frame.is_1d:
            return UNKNOWN
        columns = [select_columns(state, frame, [old]).columns[0]._replace(name=new) for new, old in sources.items()]
        frame = frame.with_columns([*select_columns(state, frame, to_list(groups.keys)).columns, *columns])
    elif method_name not in ("mean", "sum", "median", "min", "max", "first", "last"):
        return UNKNOWN
    # An aggregation preserves column origins, but storing it does not store the operations on the input rows.
    key_positions = find_positions(frame, groups.keys)
    frame = frame.with_fields(uses=frozenset(), is_lagged=True, null_count=None, distinct_count=None)
    result = frame.with_columns(frame.exclude_positions(key_positions), is_explicit=False)
    result.index = tuple(frame.columns[position] for position in key_positions if position is not None)
    result.length = None
    return result if groups.as_index else result.with_columns([*result.index, *result.columns], "frame")
