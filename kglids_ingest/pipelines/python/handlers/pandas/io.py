"""Reading and writing files: resolves a path to a table, and arranges its columns as the read call would."""

from kglids_ingest.pipelines.leakage import is_held_out_name
from kglids_ingest.pipelines.lineage import UNKNOWN_TEXT
from kglids_ingest.pipelines.python.abstract_frames import UNKNOWN_COLUMNS, AbstractColumn, AbstractFrame
from kglids_ingest.pipelines.python.abstract_objects import UserFunction
from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, Value
from kglids_ingest.pipelines.python.coercion import expand_unions, get_truth, is_constant, to_list
from kglids_ingest.pipelines.python.handler_registry import Call, register_frame_handler, register_handler
from kglids_ingest.pipelines.python.handlers.pandas.reshaping import make_range_index, move_to_index
from kglids_ingest.pipelines.python.indexing import FULL_SLICE, find_positions, set_dtype
from kglids_ingest.pipelines.python.pandas_schema import infer_pandas_columns
from kglids_ingest.pipelines.table_index import IndexedTable, get_table_key, normalize_path


@register_handler
def join_path(call: Call) -> str:
    return "/".join(part if isinstance(part, str) else UNKNOWN_TEXT for part in call.args)


@register_handler
def extend_sys_path(call: Call) -> None:
    """Assume that an unknown prefix, such as `os.getcwd()`, is the pipeline's directory."""
    if call.args and isinstance(directory := call.args[-1], str) and len(call.state.sys_path) < 20:
        call.state.sys_path.append(normalize_path(directory).replace(UNKNOWN_TEXT, "."))


@register_handler
def return_first_argument(call: Call) -> Value:
    return call.get_argument(0, default=UNKNOWN)


@register_frame_handler
def write_frame(call: Call, frame: AbstractFrame) -> None:
    """Keep the saved `frame`, in case the pipeline reads the file back."""
    if isinstance(path := call.get_argument(1, "path_or_buf", "path"), str):
        has_index = call.method_name in ("to_csv", "to_excel") and get_truth(call.kwargs.get("index", True))
        index = (frame.index or make_range_index("Unnamed: 0")) if has_index else ()
        key = get_table_key(normalize_path(path))
        call.state.saved_frames[key] = frame.with_columns([*index, *frame.columns], "frame")
        call.state.commit_uses(frame)


@register_handler
def save_arguments(call: Call) -> None:
    call.state.commit_uses([*call.args, *call.kwargs.values()])


@register_handler
def read_array(call: Call) -> AbstractFrame:
    return _read_file(call).to_array()


@register_handler
def read_frame(call: Call) -> Value:
    frame = _read_file(call)
    return frame if call.kwargs.get("chunksize") is None else [frame]  # One chunk represents all chunks.


def _read_file(call: Call) -> AbstractFrame:
    state = call.state
    argument = call.get_argument(0, "filepath_or_buffer", "io", "path", "path_or_buf", "fname")
    paths = [normalize_path(path) for path in expand_unions([argument]) if isinstance(path, str)]
    keys = set(map(get_table_key, paths))
    key = keys.pop() if len(keys) == 1 else UNKNOWN_TEXT
    rows = state.create_rows(is_held_out=bool(is_held_out_name(key)) and state.resolver.mentions_training)
    state.has_read_file = True
    if UNKNOWN_TEXT in key:
        return AbstractFrame([UNKNOWN_COLUMNS], rows)
    if table := _resolve_table(call, paths[0]):
        state.lineage.tables[table.iri] = table
        state.statement.tables.add(table.iri)
    if (saved := state.saved_frames.get(key)) and (saved.origins or not table):
        return _apply_read_options(call, AbstractFrame(list(saved.columns), saved.rows, length=saved.length))
    if not table:
        return AbstractFrame([UNKNOWN_COLUMNS], rows)
    columns = list(infer_pandas_columns(table))
    if "na_values" in call.kwargs or call.name.startswith("numpy"):
        columns = [column.parse_null_markers(infer_dtype=True) for column in columns]
    state.max_column_count = max(state.max_column_count, len(columns))
    return _apply_read_options(call, AbstractFrame(_apply_header_options(call, columns), rows, length=table.row_count))


def _resolve_table(call: Call, path: str) -> IndexedTable | None:
    renames_columns = "names" in call.kwargs or call.kwargs.get("header", 0) is None or call.name.startswith("numpy")
    tables = call.state.resolver.find_tables(path, renames_columns)
    sheet = call.get_argument(1, "sheet_name", "sheetname", default=0) if call.method_name == "read_excel" else 0
    if isinstance(sheet, str):
        return next((table for table in tables if table.sheet in (sheet, None)), None)
    return tables[sheet] if type(sheet) is int and 0 <= sheet < len(tables) else None


def _apply_header_options(call: Call, columns: list[AbstractColumn]) -> list[AbstractColumn]:
    """Return `columns` with the names that `call` assigns to them."""
    names, usecols = call.kwargs.get("names"), call.kwargs.get("usecols")
    if names is None and call.kwargs.get("header", 0) is None:
        prefix = call.kwargs.get("prefix")
        names = [f"{prefix}{position}" if isinstance(prefix, str) else position for position in range(len(columns))]
    if names is None:
        separator = str(call.get_argument(1, "sep", "delimiter") or ",")
        is_stripped = call.kwargs.get("skipinitialspace") or len(separator) > 1
        return [column._replace(name=column.name.strip()) for column in columns] if is_stripped else columns
    labels = to_list(names)
    if is_constant(usecols) and usecols is not None and len(labels) == len(to_list(usecols)) < len(columns):
        positions = sorted(item for item in to_list(usecols) if type(item) is int and 0 <= item < len(columns))
        new_names = dict(zip(positions, labels, strict=False))
        return [column._replace(name=new_names.get(position, UNKNOWN)) for position, column in enumerate(columns)]
    if not is_constant(labels):
        return [column._replace(name=UNKNOWN) for column in columns]
    # If there are fewer names than columns, pandas uses the leading columns as the index.
    columns = columns[-len(labels) :] if call.kwargs.get("index_col") is None else columns
    return [column._replace(name=label) for column, label in zip(columns, labels, strict=False)]


def _apply_read_options(call: Call, frame: AbstractFrame) -> AbstractFrame:
    """Apply the `dtype`, `parse_dates`, `usecols` and `index_col` arguments of `call` to `frame`."""

    def resolve_key(key: Value) -> list[int | None]:
        return find_positions(frame, key, by_position=all(type(item) is int for item in to_list(key)))

    dtypes, date_columns = call.kwargs.get("dtype"), call.kwargs.get("parse_dates")
    for key, alias in dtypes.items() if isinstance(dtypes, dict) else [(FULL_SLICE, dtypes)] if dtypes else []:
        set_dtype(frame, resolve_key(key), alias)
    if isinstance(date_columns, list):
        set_dtype(frame, resolve_key(date_columns), "datetime")
    usecols = call.get_argument(None, "usecols", "columns")
    if isinstance(usecols, UserFunction):
        usecols = [call.dispatcher.call_function(usecols, [label], {}) for label in frame.labels]
    if usecols is not None:
        positions = resolve_key(usecols)
        frame.columns = [
            column._replace(is_certain=position in positions)
            for position, column in enumerate(frame.columns)
            if position in positions or None in positions
        ]
        call.state.record_reads(frame.columns)
    index_key = call.kwargs.get("index_col")
    return frame if index_key is None or index_key is False else move_to_index(frame, resolve_key(index_key))
