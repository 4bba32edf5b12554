"""Constructors, concatenation and joins of frames and arrays."""

from kglids_ingest.pipelines.python import abstract_frames
from kglids_ingest.pipelines.python.abstract_frames import UNKNOWN_COLUMNS, AbstractColumn, AbstractFrame
from kglids_ingest.pipelines.python.abstract_objects import BoundMember
from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, DefaultDictValue, OneHotName, Value, Vector
from kglids_ingest.pipelines.python.coercion import SCALAR_TYPES, is_constant, to_list
from kglids_ingest.pipelines.python.handler_registry import Call, register_frame_handler, register_handler
from kglids_ingest.pipelines.python.handlers.pandas.iteration import stack_if_list, stack_items
from kglids_ingest.pipelines.python.handlers.pandas.reshaping import relabel_columns
from kglids_ingest.pipelines.python.indexing import select_columns, to_column

_MAX_BATCHES = 50
_CONSTANT_COLUMN = AbstractColumn("const", dtype="float64", null_count=0, distinct_count=1)


@register_handler
def construct_frame(call: Call) -> Value:
    source, labels = call.get_argument(0, "data"), call.get_argument(2, "columns")
    if type(source) is list:
        if source and isinstance(source[0], dict) and labels is None:
            labels = list(source[0])
        source = stack_items(source)
        if source is UNKNOWN and isinstance(labels, list) and is_constant(labels, 1):
            return AbstractFrame(list(map(AbstractColumn, labels)), call.state.create_rows())
        if isinstance(source, BoundMember):
            return BoundMember(source.owner.copy("frame"), "T")
    if call.method_name == "Series":
        if not isinstance(source, AbstractFrame):
            return UNKNOWN
        name = call.kwargs.get("name")
        return source.with_fields("series", name=name) if isinstance(name, str) else source.copy("series")
    if isinstance(source, dict):
        values = {name: stack_if_list(value) for name, value in source.items()}
        columns = [to_column(value)._replace(name=name) for name, value in values.items()]
        if template := next((value for value in values.values() if isinstance(value, AbstractFrame)), None):
            return template.with_columns(columns, "frame", is_explicit=False)
        return AbstractFrame(columns, call.state.create_rows())
    if not isinstance(source, AbstractFrame):
        return AbstractFrame([] if source is None and labels is None else [UNKNOWN_COLUMNS], call.state.create_rows())
    if not source.is_array:
        frame = source.copy("frame")
        return frame if labels is None or source.is_1d else select_columns(call.state, frame, to_list(labels))
    if labels is None:
        exact_count = next((position for position, column in enumerate(source.columns) if not column.is_exact), None)
        labels = list(range(len(source.columns))) if exact_count is None else [*range(exact_count), UNKNOWN]
    elif isinstance(labels, list) and len(labels) == 1 and isinstance(labels[0], list):
        labels = labels[0]
    frame = relabel_columns(source, labels, "frame")
    frame.index = ()
    return frame


def concat_columns(parts: list[Value], kind: str) -> Value:
    frames = [part for part in parts if isinstance(part, AbstractFrame)]
    if not frames:
        return UNKNOWN
    template = next((frame for frame in frames if frame.origins), frames[0])
    columns = [*(part.columns if isinstance(part, AbstractFrame) else [UNKNOWN_COLUMNS]) for part in parts]
    return template.with_columns(columns, kind, is_explicit=False)


def _concat_rows(parts: list[Value]) -> Value:
    """Stack `parts` vertically, aligning the columns of frames by name and those of arrays by position."""
    frames = [part for part in parts if isinstance(part, AbstractFrame) and part.columns]
    if not frames:
        return UNKNOWN
    aligned: dict[Value, list[AbstractColumn]] = {}
    for frame in frames:
        for position, column in enumerate(frame.columns):
            by_position = frames[0].is_array or frames[0].is_1d or column.name is UNKNOWN
            aligned.setdefault((position,) if by_position else column.name, []).append(column)
    # A frame with unknown columns can have any column, so it is not assumed to contribute nulls.
    frame_count = sum(not any(column.is_anonymous_block for column in frame.columns) for frame in frames)
    result = frames[0].with_columns(_stack_columns(columns, frame_count) for columns in aligned.values())
    # Concatenation in a loop could double the number of batches in each iteration.
    result.rows = frozenset(sorted({*frame.rows for frame in frames})[:_MAX_BATCHES])
    lengths = [frame.length for frame in frames if frame.length]
    result.length = sum(lengths) if len(lengths) == len(parts) else None
    result.is_filtered = False
    return result


def _stack_columns(columns: list[AbstractColumn], frame_count: int) -> AbstractColumn:
    if len(columns) == frame_count and all(column == columns[0] for column in columns):
        return columns[0]
    null_counts = [column.null_count for column in columns]
    null_count = sum(filter(None, null_counts)) + (len(columns) < frame_count)
    return abstract_frames.combine_columns(
        columns,
        dtype="float64" if {column.dtype for column in columns} == {"int64", "float64"} else columns[0].dtype,
        null_count=null_count or (None if None in null_counts else 0),
        distinct_count=max(column.distinct_count or 0 for column in columns) or None,
        is_variadic=any(column.is_variadic for column in columns),
        is_combined=any(column.is_combined for column in columns),
    )


def _keep_common_columns(parts: list[Value]) -> list[Value]:
    if not parts or not all(isinstance(part, AbstractFrame) and part.is_exact for part in parts):
        return parts
    common_names = set.intersection(*({column.name for column in part.columns} for part in parts))
    return [part.with_columns(column for column in part.columns if column.name in common_names) for part in parts]


@register_handler
def concat_frames(call: Call) -> Value:
    if call.method_name in ("append", "_append"):
        other = call.get_argument(1, "other", "values")
        parts = [call.get_argument(0, "arr"), *(other if type(other) is list else [other])]
        is_horizontal = call.has_column_axis(2)
    else:
        objects = call.get_argument(0, "objs", "tup")
        if not isinstance(objects, list | tuple | dict):
            return UNKNOWN
        parts = list(objects.values() if isinstance(objects, dict) else objects)
        is_horizontal = call.has_column_axis(1) or call.method_name == "column_stack"
        if call.method_name == "vstack" and isinstance(transposed := stack_items(parts), BoundMember):
            return transposed
        if call.method_name == "hstack":
            is_horizontal = not all(isinstance(part, AbstractFrame) and part.is_1d for part in parts)
    is_pandas = call.name.startswith("pandas")
    if not is_horizontal and call.kwargs.get("join") == "inner":
        parts = _keep_common_columns(parts)
    result = concat_columns(parts, "frame" if is_pandas else "matrix") if is_horizontal else _concat_rows(parts)
    return result.to_array() if isinstance(result, AbstractFrame) and not is_pandas else result


@register_handler
def create_ones(call: Call) -> Value:
    """Model only a single column of ones, as used for an intercept."""
    shape = to_list(call.get_argument(0, "shape"))
    if shape[1:] not in ([], [1]):
        return UNKNOWN
    return AbstractFrame([_CONSTANT_COLUMN], call.state.create_rows(), "matrix" if shape[1:] else "vector")


@register_frame_handler
def add_constant(call: Call, frame: AbstractFrame) -> AbstractFrame:
    is_appended = call.get_argument(1, "prepend") is False
    columns = [*frame.columns, _CONSTANT_COLUMN] if is_appended else [_CONSTANT_COLUMN, *frame.columns]
    return frame.with_columns(columns, "matrix" if frame.is_array else "frame", is_explicit=False)


@register_frame_handler
def insert_into_array(call: Call, frame: AbstractFrame) -> Value:
    position, value = call.get_argument(1, "obj"), call.get_argument(2, "values")
    if not (call.has_column_axis(3) and type(position) is int and (position == 0 or frame.is_exact)):
        return UNKNOWN
    placeholder = _CONSTANT_COLUMN if is_constant(value, 0) else UNKNOWN_COLUMNS
    inserted = value.columns if isinstance(value, AbstractFrame) else [placeholder]
    return frame.with_columns([*frame.columns[:position], *inserted, *frame.columns[position:]], "matrix")


@register_frame_handler
def merge_frames(call: Call, left: AbstractFrame) -> AbstractFrame:
    right = call.get_argument(1, "right", "other")
    if call.method_name == "join":
        suffixes, on = [call.kwargs.get("lsuffix", ""), call.kwargs.get("rsuffix", "")], list[Value]()
        right = concat_columns(right if isinstance(right, list) else [right], "frame")
    else:
        suffixes, on = to_list(call.kwargs.get("suffixes", ("_x", "_y"))), call.get_argument(3, "on")
    if not isinstance(right, AbstractFrame):
        return left.with_columns([*left.columns, UNKNOWN_COLUMNS], "frame", is_explicit=False)
    common_names = {column.name for column in left.columns} & {column.name for column in right.columns} - {UNKNOWN}
    if on is None:
        left_on, right_on = (to_list(call.kwargs.get(name, [])) for name in ("left_on", "right_on"))
        by_index = call.kwargs.get("left_index") or call.kwargs.get("right_index")
        on = [key for key in left_on if key in right_on] if left_on or by_index else list(common_names)
    keys = {key for key in to_list(on) if isinstance(key, SCALAR_TYPES)}
    call.state.record_reads(column for column in (*left.columns, *right.columns) if column.name in keys)

    def add_suffix(column: AbstractColumn, suffix: Value) -> AbstractColumn:
        if column.name not in common_names or column.name in keys or type(column.name) is OneHotName or suffix is None:
            return column
        return column._replace(name=f"{column.name}{suffix}" if isinstance(suffix, str) else UNKNOWN)

    columns = [add_suffix(column, suffixes[0]) for column in left.columns]
    columns += [add_suffix(column, suffixes[-1]) for column in right.columns if column.name not in keys]
    return left.with_columns(columns, "frame", is_explicit=False)


@register_frame_handler
def align_frames(call: Call, frame: AbstractFrame) -> Value:
    other = call.get_argument(1, "other")
    return frame.copy(), other.copy() if isinstance(other, AbstractFrame) else UNKNOWN


@register_handler
def create_defaultdict(call: Call) -> DefaultDictValue:
    mapping = DefaultDictValue()
    mapping.default = call.dispatcher.call_function(call.get_argument(0), [], {})
    return mapping


@register_handler
def create_range(call: Call) -> Value:
    numbers = call.dispatcher.call_builtin("range", call.args, {}) if is_constant(call.args) else UNKNOWN
    return Vector(numbers) if isinstance(numbers, range) and len(numbers) < 100 else UNKNOWN
