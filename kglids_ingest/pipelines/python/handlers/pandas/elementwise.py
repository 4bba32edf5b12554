"""Methods that change each value of a column. Depending on their arguments, some of them encode, fill or clip."""

from kglids_ingest.pipelines.python import indexing
from kglids_ingest.pipelines.python.abstract_frames import AbstractColumn, AbstractFrame, combine_columns
from kglids_ingest.pipelines.python.abstract_objects import BoundMember, LibraryRef, UserFunction
from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, Statistic, Value
from kglids_ingest.pipelines.python.coercion import SCALAR_TYPES, expand_unions, is_integer, is_null, to_list
from kglids_ingest.pipelines.python.handler_registry import Call, register_frame_handler, register_handler
from kglids_ingest.pipelines.python.handlers.pandas.arithmetic import invert_mask
from kglids_ingest.pipelines.python.handlers.preprocessing import apply_operation

_CONVERTED_DTYPES = {"to_numeric": "float64", "to_datetime": "datetime64[ns]"}
_NULL_MARKERS = {"", "?", "-", "na", "n/a", "nan", "null"}


@register_handler
def transform_values(call: Call) -> Value:
    value = call.get_argument(0, default=UNKNOWN)
    if isinstance(value, AbstractFrame):
        return value.copy() if call.method_name in ("abs", "absolute") else value.with_new_values()
    return value if isinstance(value, Statistic) else call.dispatcher.call_builtin(call.method_name, call.args, {})


@register_frame_handler
def apply_power_transform(call: Call, frame: AbstractFrame) -> Value:
    result = frame.with_fields(tag="", dtype="float64")
    return (result, UNKNOWN) if call.get_argument(1, "lmbda") is None else result


@register_frame_handler
def transform_text(call: Call, frame: AbstractFrame) -> AbstractFrame:
    is_expanded = call.kwargs.get("expand") is True
    return frame.with_new_values("frame" if is_expanded else None, dtype="object", is_variadic=is_expanded)


@register_frame_handler
def get_item(call: Call, frame: AbstractFrame) -> Value:
    return transform_text(call, frame) if frame.is_1d else call.dispatcher.get_item(frame, call.get_argument(1, "key"))


@register_frame_handler
def count_characters(call: Call, frame: AbstractFrame) -> AbstractFrame:
    return frame.with_new_values(dtype="int64")


@register_frame_handler
def lag_values(call: Call, frame: AbstractFrame) -> AbstractFrame:
    return frame.with_fields(is_lagged=True, tag="")


@register_frame_handler
def evaluate_predicate(call: Call, frame: AbstractFrame) -> AbstractFrame:
    if call.method_name == "duplicated" and frame.columns:
        return frame.with_columns([combine_columns(frame.columns, dtype="bool")], "series")
    tag = "outlier" if call.method_name == "between" and Statistic("bound") in call.args else "equals"
    return frame.with_fields(dtype="bool", null_count=0, tag=tag, uses=frozenset())


@register_frame_handler
def cast_columns(call: Call, frame: AbstractFrame) -> AbstractFrame:
    dtypes, result = call.get_argument(1, "dtype"), frame.copy()
    for key, alias in dtypes.items() if isinstance(dtypes, dict) else [(indexing.FULL_SLICE, dtypes)]:
        indexing.set_dtype(result, indexing.find_positions(result, key), alias, tag="")
    return result


@register_frame_handler
def convert_values(call: Call, frame: AbstractFrame) -> Value:
    dtype = _CONVERTED_DTYPES.get(call.method_name, "category")
    if frame.columns and not frame.is_1d:
        frame = frame.with_columns([combine_columns(frame.columns)], "series")
    if call.method_name in ("cut", "qcut"):
        labels = call.kwargs.get("labels")
        bin_count = len(labels) if isinstance(labels, list) else None
        binned = frame.with_fields(dtype="int64" if labels is False else dtype, distinct_count=bin_count, tag="")
        return (binned, UNKNOWN) if call.kwargs.get("retbins") is True else binned
    if call.get_argument(1, "errors") == "coerce":
        frame = frame.with_columns(column.parse_null_markers() for column in frame.columns)
    return frame.with_fields(dtype=dtype, tag="")


def _encode_ordinal(call: Call, frame: AbstractFrame, call_name: str | None) -> AbstractFrame:
    return apply_operation(call.state, call.state.operations["ordinal_encoder"], frame, call_name)


def _infer_dtype(values: list[Value]) -> str | None:
    non_null = [value for value in values if not is_null(value)]
    if non_null and all(isinstance(value, str) for value in non_null):
        return "object"
    if non_null and all(isinstance(value, int | float) for value in non_null):
        return "int64" if all(map(is_integer, non_null)) else "float64"
    return None


@register_frame_handler
def apply_function(call: Call, frame: AbstractFrame) -> Value:
    dispatcher, function = call.dispatcher, call.get_argument(1, "func", "arg")
    if isinstance(function, str):
        if (name := f"numpy.{function}") in call.state.operations_by_call:
            return dispatcher.call_function(LibraryRef(name), [frame], {})
        return dispatcher.call_method(frame, function, [], {}) if function.isidentifier() else UNKNOWN
    if isinstance(function, BoundMember) and isinstance(function.owner, dict):
        function = function.owner  # `mapping.get`
    if not isinstance(function, UserFunction | LibraryRef | BoundMember):
        return _map_values(call, frame, function)
    args = to_list(call.kwargs.get("args", ()))
    kwargs = {name: value for name, value in call.kwargs.items() if name not in ("func", "arg", "axis", "args")}
    if not frame.is_1d and call.has_column_axis(2) and isinstance(function, UserFunction):
        call.state.read_columns.clear()
        result = dispatcher.call_function(function, [frame.copy("row"), *args], kwargs)
        if isinstance(result, AbstractFrame) and result.kind == "row":
            return frame.with_columns(result.columns)
        return frame.with_columns([indexing.to_column(result, inputs=call.state.read_columns)], "series")
    kind = "cell" if frame.is_1d or call.method_name in ("map", "applymap") else "series"
    columns = []
    for column in frame.columns:
        series = frame.with_columns([column], kind)
        with call.state.enter_loop(is_over_columns=not frame.is_1d):
            result = dispatcher.call_function(function, [series, *args], kwargs)
        if kind == "series" and not isinstance(result, AbstractFrame):
            return UNKNOWN if isinstance(result, (*SCALAR_TYPES, Statistic)) else frame.with_fields(dtype=None, tag="")
        result_column = _to_result_column(call, series, result)
        columns.append(result_column._replace(name=column.name, is_variadic=column.is_variadic))
    return frame.with_columns(columns)


def _to_result_column(call: Call, series: AbstractFrame, result: Value) -> AbstractColumn:
    """Return the column of `series` after a function has returned `result` for its values."""
    column = series.columns[0]
    if isinstance(result, AbstractFrame) and result.columns:
        first = result.columns[0]
        return first if first.origins == column.origins else combine_columns([column, *result.columns])
    options = expand_unions([result])
    dtype = _infer_dtype(options)
    if len(options) > 1 and dtype == "int64" and column.is_text:
        column = _encode_ordinal(call, series, None).columns[0]
    return column._replace(dtype=dtype, distinct_count=len(options) if len(options) > 1 else None, tag="")


def _map_values(call: Call, frame: AbstractFrame, mapping: Value) -> AbstractFrame:
    if not isinstance(mapping, dict) or not mapping:
        return frame.with_fields(dtype=None, tag="")
    dtype = _infer_dtype(expand_unions(mapping.values()))
    if dtype == "int64":
        frame = _encode_ordinal(call, frame, call.name)
    is_complete = UNKNOWN not in mapping and all(isinstance(value, SCALAR_TYPES) for value in mapping.values())
    return frame.with_fields(dtype=dtype, distinct_count=len(set(mapping.values())) if is_complete else None, tag="")


@register_frame_handler
def replace_values(call: Call, frame: AbstractFrame) -> AbstractFrame:
    old, new = call.get_argument(1, "to_replace", "pat"), call.get_argument(2, "value", "repl", default=UNKNOWN)
    if frame.kind == "cell" or ".str." in call.name:
        return frame.with_new_values()
    is_mapping = isinstance(old, dict) and not frame.is_1d
    if is_mapping and (new is not UNKNOWN or any(isinstance(value, dict) for value in old.values())):
        columns = list(frame.columns)
        for label, old_values in old.items():
            if (position := frame.find_column(label)) is not None:
                pairs = _pair_replacements(old_values, new.get(label) if isinstance(new, dict) else new)
                series = frame.with_columns([columns[position]], is_explicit=True)
                columns[position] = _replace_in_column(call, series, pairs)
        return frame.with_columns(columns)
    pairs = _pair_replacements(old, new)
    if frame.is_explicit or len(frame.columns) == 1:
        columns = [_replace_in_column(call, frame.with_columns([column]), pairs) for column in frame.columns]
        return frame.with_columns(columns)
    # The columns of a whole frame that contain the old values can be identified only by their distinct count.
    categories = {key.casefold() for key, _ in pairs if isinstance(key, str)}
    text_columns = [column for column in frame.columns if column.is_text]
    matches = [column for column in text_columns if column.distinct_count == len(categories) > 1]
    if categories in ({"yes", "no"}, {"y", "n"}, {"t", "f"}, {"true", "false"}):
        matches = [column for column in matches if column.tag == "boolean"]
    elif len(matches) > 1:
        matches = []
    fills_nulls = any(is_null(key) for key, _ in pairs)
    parses_markers = any("?" in str(key) and is_null(value) for key, value in pairs)
    encodes_values = _infer_dtype([value for _, value in pairs]) == "int64"
    columns = []
    for column in frame.columns:
        if parses_markers and column.parsed_column:
            column = column.parse_null_markers()
        elif column in matches or (fills_nulls and column.null_count):
            column = _replace_in_column(call, frame.with_columns([column]), pairs)
        elif encodes_values and column.is_text and (column.distinct_count or 0) <= len(categories):
            column = column._replace(dtype=None)
        columns.append(column)
    return frame.with_columns(columns)


def _pair_replacements(old: Value, new: Value) -> list[tuple[Value, Value]]:
    if isinstance(old, dict):
        return list(old.items())
    old_values = list(old) if isinstance(old, list | tuple) else [old]
    if isinstance(new, list | tuple | range):
        return list(zip(old_values if len(old_values) == len(new) else [UNKNOWN] * len(new), new, strict=True))
    return [(value, new) for value in old_values]


def _replace_in_column(call: Call, series: AbstractFrame, pairs: list[tuple[Value, Value]]) -> AbstractColumn:
    column = series.columns[0]
    if any(is_null(old) and not is_null(new) for old, new in pairs):
        column = apply_operation(call.state, call.state.operations["fillna"], series, None).columns[0]
    elif any(is_null(new) for _, new in pairs):
        column = column.parse_null_markers()
        column = column._replace(null_count=column.null_count or (1 if series.is_explicit else None))
    elif any(str(old).strip() == "?" for old, _ in pairs):
        column = column._replace(parsed_column=None)
    pairs = [(old, new) for old, new in pairs if not is_null(old) and str(old).strip().lower() not in _NULL_MARKERS]
    new_values = expand_unions(new for _, new in pairs)
    dtype = _infer_dtype(new_values)
    # A column that was not selected by name may contain none of the old values.
    if not series.is_explicit and (column.distinct_count or 0) > len(pairs):
        return column
    if column.is_numeric and any(isinstance(old, str) for old, _ in pairs):
        return column
    if dtype == "int64" and (not column.is_numeric or len(pairs) == column.distinct_count):
        return _encode_ordinal(call, series.with_columns([column]), call.name).columns[0]
    if dtype == "object":
        is_bijection = len(pairs) == len(set(new_values)) == column.distinct_count
        return column._replace(dtype=dtype, distinct_count=column.distinct_count if is_bijection else None)
    return column._replace(dtype=dtype) if dtype and not column.is_numeric else column


@register_frame_handler
def clip_values(call: Call, frame: AbstractFrame) -> AbstractFrame:
    """Record outlier handling if a bound is computed from the data. Constant bounds only enforce a domain."""
    if any(isinstance(argument, Statistic) for argument in (*call.args, *call.kwargs.values())):
        return apply_operation(call.state, call.state.operations["outliers"], frame, call.name)
    return frame.copy()


@register_frame_handler
def replace_where(call: Call, frame: AbstractFrame) -> AbstractFrame:
    mask, other = call.get_argument(1, "cond"), call.get_argument(2, "other")
    if isinstance(mask, AbstractFrame) and call.method_name == "where":
        mask = invert_mask(mask)
    return frame.with_columns(indexing.overwrite_rows(call.state, column, mask, other) for column in frame.columns)


@register_frame_handler
def choose_by_mask(call: Call, mask: AbstractFrame) -> Value:
    if len(call.args) < 3 or not mask.columns:
        return Statistic("outliers", indexing.get_outlier_origins(mask))
    if_true, if_false = call.args[1:3]
    series = [value for value in (if_false, if_true) if isinstance(value, AbstractFrame) and len(value.columns) == 1]
    if not series:
        if type(if_true) is bool:
            return mask.to_array()
        dtype = _infer_dtype([if_true, if_false])
        if dtype == "int64" and mask.columns[0].tag == "equals" and mask.columns[0].distinct_count in (1, 2):
            mask = _encode_ordinal(call, mask, None)
        return mask.with_fields(dtype=dtype, distinct_count=2, tag="").to_array()
    value, condition = (if_true, mask) if series[0] is if_false else (if_false, invert_mask(mask))
    column = series[0].columns[0]
    if len(series) == 2 and series[1].columns[0].origins != column.origins and condition.columns[0].tag != "isnull":
        column = combine_columns([column, series[1].columns[0]])
    return mask.with_columns([indexing.overwrite_rows(call.state, column, condition, value)], "vector")


@register_frame_handler
def pipe_frame(call: Call, frame: AbstractFrame) -> Value:
    return call.dispatcher.call_function(call.get_argument(1, "func"), [frame, *call.args[2:]], call.kwargs)
