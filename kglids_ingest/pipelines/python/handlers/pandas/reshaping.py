"""Methods that rearrange a frame: its columns, their names, its index and its shape."""

import copy
from itertools import pairwise

from kglids_ingest.pipelines.lineage import UNKNOWN_TEXT
from kglids_ingest.pipelines.python import indexing
from kglids_ingest.pipelines.python.abstract_frames import AbstractColumn, AbstractFrame, GroupedFrame, resolve_dtypes
from kglids_ingest.pipelines.python.abstract_objects import Instance, UserFunction
from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, OneHotName, Statistic, Value, Vector
from kglids_ingest.pipelines.python.coercion import SCALAR_TYPES, get_truth, is_constant, to_list, to_scalar
from kglids_ingest.pipelines.python.handler_registry import Call, register_frame_handler, register_handler
from kglids_ingest.pipelines.python.handlers.pandas.iteration import stack_items
from kglids_ingest.pipelines.python.regex import replace_pattern, search_pattern


@register_frame_handler
def copy_frame(call: Call, frame: AbstractFrame) -> AbstractFrame:
    return frame.copy()


@register_frame_handler
def sort_index(call: Call, frame: AbstractFrame) -> AbstractFrame:
    if not call.has_column_axis(1):
        return frame.copy()
    is_ascending = get_truth(call.kwargs.get("ascending", True))
    if is_ascending is None or not all(type(column.name) is str for column in frame.columns):
        return frame.with_fields(is_variadic=True)  # The column order is unknown.
    return frame.with_columns(sorted(frame.columns, key=lambda column: column.name, reverse=not is_ascending))


@register_frame_handler
def to_dict(call: Call, frame: AbstractFrame) -> AbstractFrame:
    return frame.with_columns(frame.columns, is_explicit=False)


@register_handler
def copy_object(call: Call) -> Value:
    value = call.get_argument(0, default=UNKNOWN)
    if isinstance(value, AbstractFrame):
        return value.copy()
    return copy.copy(value) if isinstance(value, list | dict | Instance) else value


@register_frame_handler
def shuffle_rows(call: Call, frame: AbstractFrame) -> Value:
    copies = [arg.copy() if isinstance(arg, AbstractFrame) else UNKNOWN for arg in call.args]
    return copies if len(copies) > 1 else frame.copy()


@register_frame_handler
def filter_rows(call: Call, frame: AbstractFrame) -> AbstractFrame:
    if call.has_column_axis():
        return frame.mark_columns_uncertain()
    return indexing.select_rows(call.state, frame, UNKNOWN)


@register_handler
def to_array(call: Call) -> Value:
    value = call.get_argument(0, "data", default=UNKNOWN)
    if isinstance(value, AbstractFrame):
        return value.to_array()
    if isinstance(value, list | tuple) and (array := stack_items(value)) is not UNKNOWN:
        return array
    return Vector(value) if isinstance(value, list | tuple | range) else UNKNOWN


@register_frame_handler
def flatten_array(call: Call, frame: AbstractFrame) -> AbstractFrame:
    return frame.copy("vector" if len(frame.columns) == 1 else None)


@register_frame_handler
def reshape_array(call: Call, frame: AbstractFrame) -> AbstractFrame:
    shape = to_list(call.args[1]) if len(call.args) == 2 else call.args[1:]
    is_1d = len(shape) == 1 and call.method_name == "reshape" and len(frame.columns) == 1
    return frame.copy("vector" if is_1d else "matrix")


@register_frame_handler
def to_frame(call: Call, frame: AbstractFrame) -> AbstractFrame:
    name = call.get_argument(1, "name")
    return relabel_columns(frame, [name], "frame") if name else frame.copy("frame")


@register_frame_handler
def drop_labels(call: Call, frame: AbstractFrame) -> AbstractFrame:
    labels = call.get_argument(1, "labels")
    if "columns" in call.kwargs or call.has_column_axis(2) or (frame.kind == "row" and labels is not None):
        labels = call.kwargs.get("columns", labels)
        return indexing.drop_columns(frame, labels.labels if isinstance(labels, AbstractFrame) else labels)
    origins = indexing.get_outlier_origins(call.kwargs.get("index", labels))
    return indexing.select_rows(call.state, frame, Statistic("outliers", origins))


@register_frame_handler
def delete_from_array(call: Call, frame: AbstractFrame) -> AbstractFrame:
    if call.has_column_axis(2):
        frame = indexing.drop_columns(frame, call.get_argument(1, "obj"), by_position=True)
    return frame.to_array()


@register_frame_handler
def split_array(call: Call, frame: AbstractFrame) -> Value:
    bounds = call.get_argument(1, "indices_or_sections")
    splits_columns = call.method_name == "hsplit" or call.has_column_axis(2)
    if type(bounds) is int and 0 < bounds < 20 and not splits_columns:
        bounds = [UNKNOWN] * (bounds - 1)
    if not isinstance(bounds, list | tuple):
        return UNKNOWN
    keys = [slice(start, stop) for start, stop in pairwise([None, *bounds, None])]
    if splits_columns:
        return [indexing.select_columns(call.state, frame, key, by_position=True) for key in keys]
    return [indexing.select_rows(call.state, frame, key) for key in keys]


@register_frame_handler
def pop_column(call: Call, frame: AbstractFrame) -> AbstractFrame:
    label = call.get_argument(1, "item")
    series = indexing.select_columns(call.state, frame, label)
    frame.columns, series.parent = indexing.drop_columns(frame, label).columns, None
    call.state.has_mutated = True
    return series


@register_frame_handler
def insert_column(call: Call, frame: AbstractFrame) -> None:
    position, name = call.get_argument(1, "loc"), to_scalar(call.get_argument(2, "column"))
    position = position if type(position) is int else len(frame.columns)
    column = indexing.to_column(call.get_argument(3, "value"), inputs=call.state.read_columns)._replace(name=name)
    frame.columns = [*frame.columns[:position], column, *frame.columns[position:]]
    call.state.has_mutated = True
    indexing.commit_mutation(call.state, frame)


@register_frame_handler
def update_frame(call: Call, frame: AbstractFrame) -> None:
    if isinstance(other := call.get_argument(1, "other"), AbstractFrame):
        for column in other.columns:
            if column.is_certain and frame.find_column(column.name) is not None:
                indexing.set_column(frame, column.name, column)
        call.state.has_mutated = True
        indexing.commit_mutation(call.state, frame)


@register_frame_handler
def assign_columns(call: Call, frame: AbstractFrame) -> AbstractFrame:
    result = frame.with_columns(frame.columns, is_explicit=False)
    for label, value in call.kwargs.items():
        if isinstance(value, UserFunction):
            value = call.dispatcher.call_function(value, [result], {})
        old = next((column for column in result.columns if column.name == label), None)
        indexing.set_column(result, label, indexing.to_column(value, old))
    return result


def relabel_columns(frame: AbstractFrame, labels: Value, kind: str | None = None) -> AbstractFrame:
    """Rename the columns to `labels`, which are paired from both ends up to any block of unknown width."""
    names = list(map(to_scalar, to_list(labels)))
    columns = [_rename_column(column, UNKNOWN) for column in frame.columns]
    inexact_names = (name for column, name in zip(columns, names, strict=False) if not column.is_exact)
    if len(names) == len(columns) and all(name is UNKNOWN or type(name) is OneHotName for name in inexact_names):
        columns = list(map(_rename_column, columns, names, strict=True))
    elif not frame.is_exact or UNKNOWN in names:
        for positions in (range(len(columns)), range(-1, -len(columns) - 1, -1)):
            for position in positions[: len(names)]:
                if not columns[position].is_exact or names[position] is UNKNOWN:
                    break
                columns[position] = _rename_column(columns[position], names[position])
    return frame.with_columns(columns, kind)


def _rename_column(column: AbstractColumn, name: Value) -> AbstractColumn:
    """Return `column` renamed to `name`. If that is not a constant, only a one-hot column keeps its name."""
    if isinstance(name, str):
        name = OneHotName(name) if UNKNOWN_TEXT in name else str(name)
    elif not isinstance(name, SCALAR_TYPES):
        name = column.name if type(column.name) is OneHotName else UNKNOWN
    return column._replace(name=name)


@register_frame_handler
def set_axis(call: Call, frame: AbstractFrame) -> AbstractFrame:
    return relabel_columns(frame, call.get_argument(1, "labels")) if call.has_column_axis(2) else frame.copy()


@register_frame_handler
def add_affix(call: Call, frame: AbstractFrame) -> AbstractFrame:
    affix = call.get_argument(1, "prefix", "suffix")
    if not isinstance(affix, str):
        return relabel_columns(frame, UNKNOWN)
    prefix, suffix = (affix, "") if call.method_name == "add_prefix" else ("", affix)
    names = [UNKNOWN if column.name is UNKNOWN else f"{prefix}{column.name}{suffix}" for column in frame.columns]
    return relabel_columns(frame, names)


@register_frame_handler
def rename_columns(call: Call, frame: AbstractFrame) -> AbstractFrame:
    mapper = call.get_argument(1, "mapper")
    if frame.is_1d and isinstance(mapper, str):
        return frame.with_fields(name=mapper)
    mapper = call.kwargs.get("columns", mapper if call.has_column_axis() else {})

    def map_name(name: Value) -> Value:
        if isinstance(mapper, dict):
            return UNKNOWN if name is UNKNOWN else mapper.get(name, name)
        return call.dispatcher.call_function(mapper, [name], {})

    result = frame.with_columns(_rename_column(column, map_name(column.name)) for column in frame.columns)
    names = {column.name for column in frame.columns}
    for old, new in mapper.items() if isinstance(mapper, dict) else ():
        # Only `find_column` matches a one-hot column or a padded name.
        if old not in names and isinstance(new, str) and (position := result.find_column(old)) is not None:
            column = result.columns[position]
            remainder = [column] if column.is_variadic else []
            result.columns[position : position + 1] = [*remainder, column._replace(name=new, is_variadic=False)]
    return result


def make_range_index(name: str) -> tuple[AbstractColumn]:
    return (AbstractColumn(name, dtype="int64", null_count=0),)


def move_to_index(frame: AbstractFrame, positions: list[int | None], drop: bool = True) -> AbstractFrame:
    result = frame.with_columns(frame.exclude_positions(positions if drop else ()))
    result.index = tuple(frame.columns[position] for position in positions if position is not None)
    return result


@register_frame_handler
def set_index(call: Call, frame: AbstractFrame) -> AbstractFrame:
    positions = indexing.find_positions(frame, call.get_argument(1, "keys"))
    result = move_to_index(frame, positions, drop=call.get_argument(2, "drop") is not False)
    if call.get_argument(3, "append") is True:
        result.index = (*(frame.index or make_range_index("level_0")), *result.index)
    return result


@register_frame_handler
def reset_index(call: Call, frame: AbstractFrame) -> AbstractFrame:
    levels = to_list(call.get_argument(1, "level", default=[]))
    selected = [column for level, column in enumerate(frame.index) if level in levels or column.name in levels]
    if get_truth(call.kwargs.get("drop")):
        result = frame.copy()
    else:
        index = selected or frame.index or make_range_index("index")
        result = frame.with_columns([*index, *frame.columns], "frame", is_explicit=False)
    result.index = tuple(column for column in frame.index if selected and column not in selected)
    return result


def filter_by_dtype(frame: AbstractFrame, include: Value, exclude: Value) -> AbstractFrame:
    def resolve_aliases(value: Value) -> set[str | None]:
        aliases = value if isinstance(value, list | tuple) else [] if value is None else [value]
        return {*(resolve_dtypes(alias) or [None]) for alias in aliases}

    included, excluded = resolve_aliases(include), resolve_aliases(exclude)
    if None in included | excluded:
        return frame.mark_columns_uncertain()
    columns = (
        column if column.dtype else column._replace(is_certain=False)
        for column in frame.columns
        if column.dtype is None or (column.dtype not in excluded and (not included or column.dtype in included))
    )
    return frame.with_columns(columns, is_explicit=False)


@register_frame_handler
def select_dtypes(call: Call, frame: AbstractFrame) -> AbstractFrame:
    include = call.get_argument(1, "include") if call.method_name == "select_dtypes" else ["number", "bool"]
    return filter_by_dtype(frame, include, call.get_argument(2, "exclude"))


def filter_by_pattern(frame: AbstractFrame, pattern: Value) -> AbstractFrame:
    columns = []
    for column in frame.columns:
        is_match = UNKNOWN if column.name is UNKNOWN else search_pattern(pattern, str(column.name))
        if is_match is not False:
            columns.append(column._replace(is_certain=column.is_certain and is_match is True))
    return frame.with_columns(columns, is_explicit=False)


@register_handler
def substitute_pattern(call: Call) -> Value:
    if isinstance(text := call.get_argument(2, "string"), AbstractFrame):
        return text.with_new_values()
    return replace_pattern(call.get_argument(0, "pattern"), call.get_argument(1, "repl"), text)


@register_frame_handler
def filter_labels(call: Call, frame: AbstractFrame) -> AbstractFrame:
    if call.method_name == "reindex":
        labels = call.kwargs.get("columns", call.get_argument(1, "labels") if call.has_column_axis() else None)
        return frame.copy() if labels is None else indexing.select_columns(call.state, frame, to_list(labels))
    if (labels := call.get_argument(1, "items")) is not None:
        return indexing.select_columns(call.state, frame, to_list(labels))
    if isinstance(substring := call.get_argument(2, "like"), str):
        labels = [column.label for column in frame.columns if column.name is UNKNOWN or substring in str(column.name)]
        return indexing.select_columns(call.state, frame, labels)
    return filter_by_pattern(frame, call.get_argument(3, "regex"))


@register_frame_handler
def iterate_columns(call: Call, frame: AbstractFrame) -> Value:
    pairs = ((column.label, frame.with_columns([column], "series", is_explicit=False)) for column in frame.columns)
    return UNKNOWN if frame.is_1d else list(pairs)


@register_frame_handler
def get_labels(call: Call, frame: AbstractFrame) -> Value:
    return UNKNOWN if frame.is_1d else frame.labels


@register_frame_handler
def group_rows(call: Call, frame: AbstractFrame) -> GroupedFrame:
    keys = call.get_argument(1, "by") if call.method_name == "groupby" else []
    if is_constant(keys) and keys is not None and not frame.is_1d:
        indexing.select_columns(call.state, frame, to_list(keys))
    return GroupedFrame(frame, keys, as_index=call.kwargs.get("as_index") is not False)


@register_frame_handler
def create_window(call: Call, frame: AbstractFrame) -> GroupedFrame:
    return GroupedFrame(frame, [], is_window=True)
