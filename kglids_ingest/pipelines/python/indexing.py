"""Subscripts of frames and arrays: selecting columns and rows, and assigning to them."""

from collections.abc import Iterable

from kglids_ingest.pipelines.lineage import ColumnOrigin, Partition
from kglids_ingest.pipelines.python import abstract_frames
from kglids_ingest.pipelines.python.abstract_frames import AbstractColumn, AbstractFrame, RowEstimate, combine_columns
from kglids_ingest.pipelines.python.abstract_objects import FoldIndices, LibraryRef
from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, ImplicitName, OneHotName, Statistic, Value
from kglids_ingest.pipelines.python.coercion import SCALAR_TYPES, is_integer, is_null, to_list, to_scalar
from kglids_ingest.pipelines.python.state import AnalysisState

FULL_SLICE = slice(None)
_SINGLE_COLUMN_KINDS = {"frame": "series", "matrix": "vector", "row": "cell"}


def find_positions(frame: AbstractFrame, key: Value, by_position: bool = False) -> list[int | None]:
    """Return the positions in `frame.columns` that `key` selects. None represents any that cannot be determined."""
    if isinstance(key, slice):
        return _resolve_slice(frame, key, by_position)
    keys = to_list(key)
    if any(type(item) is bool for item in keys) and len(keys) == len(frame.columns):
        return [position if flag is True else None for position, flag in enumerate(keys) if flag is not False]
    if by_position:
        return [_resolve_position(frame, item) for item in keys]
    if len(keys) < 8:
        return list(map(frame.find_column, keys))
    by_name = {column.name: position for position, column in enumerate(frame.columns) if column.name is not UNKNOWN}
    return [by_name[item] if to_scalar(item) in by_name else frame.find_column(item) for item in keys]


def _resolve_position(frame: AbstractFrame, position: Value, is_slice_bound: bool = False) -> int | None:
    """Return `position` as a non-negative index, or None if it is counted past a column that is not exact."""
    if type(position) is not int:
        return None
    count = len(frame.columns)
    counted = frame.columns[: position + (not is_slice_bound)] if position >= 0 else frame.columns[position:]
    if not all(column.is_exact for column in counted):
        return None
    if is_slice_bound:
        return slice(position).indices(count)[1]
    return position % count if -count <= position < count else None


def _resolve_slice(frame: AbstractFrame, key: slice, by_position: bool) -> list[int | None]:
    if by_position:
        start, stop = (_resolve_position(frame, bound, is_slice_bound=True) for bound in (key.start, key.stop))
    else:
        start, stop = frame.find_column(key.start), frame.find_column(key.stop)
        stop = None if stop is None else stop + 1
    step = 1 if key.step is None else key.step
    if (start is None and key.start is not None) or type(step) is not int or step < 1:
        return [None]
    if stop is None and key.stop is not None:
        # The columns before the first block of unknown width are in the slice, whatever follows them.
        exact_count = next((position for position, column in enumerate(frame.columns) if not column.is_exact), 0)
        return [*range(start or 0, exact_count if type(key.stop) is int and key.stop > 0 else 0, step), None]
    return list(range(len(frame.columns))[start:stop:step])


def select_columns(state: AnalysisState, frame: AbstractFrame, key: Value, by_position: bool = False) -> AbstractFrame:
    if key == FULL_SLICE:
        return frame.copy()
    positions = find_positions(frame, key, by_position)
    is_scalar, by_name = isinstance(key, SCALAR_TYPES), not by_position and not isinstance(key, slice)
    labels = to_list(key) if by_name and len(to_list(key)) == len(positions) else [UNKNOWN] * len(positions)
    columns, has_unknown_key = [], False
    for position, label in zip(positions, labels, strict=True):
        if position is not None:
            column = frame.columns[position]
            columns.append(column._replace(is_certain=True) if by_name and not column.is_certain else column)
        elif isinstance(label, str | int) and not isinstance(label, bool):
            columns.append(_infer_unlisted_column(frame, label))
        else:
            has_unknown_key = True
    state.record_reads(columns)
    state.selection_count += 1
    if has_unknown_key:
        others = [column._replace(is_certain=False) for column in frame.exclude_positions(positions)]
        columns += [combine_columns(others, name=UNKNOWN, is_certain=False)] if is_scalar and others else others
    is_explicit = by_name and not any(isinstance(label, ImplicitName | bool) for label in labels)
    if not is_scalar:
        return frame.with_columns(columns, is_explicit=is_explicit)
    result = frame.with_columns(columns or [AbstractColumn()], _SINGLE_COLUMN_KINDS.get(frame.kind), is_explicit)
    result.parent = frame
    return result


def _infer_unlisted_column(frame: AbstractFrame, label: Value) -> AbstractColumn:
    """Return the column for a `label` that `frame` is not known to have."""
    unnamed = [column for column in frame.columns if column.is_anonymous_block]
    if not unnamed:
        return AbstractColumn(label)
    if unnamed[0].origins:
        return combine_columns(unnamed, name=label, is_combined=True)
    return AbstractColumn(label, frozenset({ColumnOrigin("", str(label), is_indexed=False)}), fits=unnamed[0].fits)


def drop_columns(frame: AbstractFrame, key: Value, by_position: bool = False) -> AbstractFrame:
    if isinstance(key, slice) or by_position:
        return drop_positions(frame, find_positions(frame, key, by_position))
    labels = set(map(to_scalar, to_list(key)))
    names = labels - {UNKNOWN}
    result = frame.with_columns((column for column in frame.columns if column.name not in names), is_explicit=False)
    for name in sorted(names - {column.name for column in frame.columns}, key=str):
        position = result.find_column(name)
        if position is None:
            # It can be any of the columns whose names are unknown.
            result.columns = [
                column._replace(is_certain=False) if column.name is UNKNOWN and column.origins else column
                for column in result.columns
            ]
        elif not result.columns[position].is_variadic:
            del result.columns[position]
    return result.mark_columns_uncertain() if UNKNOWN in labels else result


def drop_positions(frame: AbstractFrame, positions: list[int | None]) -> AbstractFrame:
    result = frame.with_columns(frame.exclude_positions(positions), is_explicit=False)
    return result.mark_columns_uncertain() if None in positions else result


def set_dtype(frame: AbstractFrame, positions: list[int | None], alias: Value, **fields: Value) -> None:
    """Give the columns at `positions` the dtype that `alias` denotes, and `fields`, in place."""
    dtype = next(iter(abstract_frames.resolve_dtypes(alias)), None)
    for position in positions:
        if position is not None:
            frame.columns[position] = frame.columns[position]._replace(dtype=dtype, **fields)


def get_outlier_origins(mask: Value) -> frozenset[ColumnOrigin]:
    """Return the columns whose outliers are selected by `mask`, a boolean mask or a list of row indices."""
    if isinstance(mask, AbstractFrame):
        return frozenset(*column.origins for column in mask.columns if column.tag == "outlier" and column.is_certain)
    return mask.origins if isinstance(mask, Statistic) and mask.kind == "outliers" else frozenset()


def select_rows(state: AnalysisState, frame: AbstractFrame, key: Value) -> AbstractFrame:
    if isinstance(key, FoldIndices):
        return state.take_partition(frame, key.partition)
    result = frame.copy()
    if key == FULL_SLICE:
        return result
    result.is_filtered, result.outlier_origins = True, get_outlier_origins(key)
    partition = Partition(-state.allocate_partition_id())
    result.rows = frozenset((*batch, partition) for batch in frame.rows)
    if isinstance(key, AbstractFrame) and len(key.columns) == 1 and key.columns[0].tag == "notnull":
        tested = key.columns[0].identity
        result.columns = [
            column._replace(null_count=0) if column.identity == tested else column for column in result.columns
        ]
    if uses := state.make_uses("outliers", result.outlier_origins, None):
        result.columns = [column.add_uses(uses) for column in result.columns]
    return result


def _split_key(frame: AbstractFrame, key: Value, indexer: str) -> tuple[Value, Value, bool]:
    """Return the row key and the column key in `key`, and whether the column key is positional."""
    by_position = indexer in ("iloc", "iat") or frame.is_array
    if type(key) is tuple and key and (indexer or frame.is_array):
        if frame.is_1d or len(key) < 2:
            return key[0], FULL_SLICE, True
        first_label = key[1].start if isinstance(key[1], slice) else next(iter(to_list(key[1])), None)
        return key[0], key[1], by_position or (indexer == "ix" and not isinstance(first_label, str))
    if frame.kind == "row":
        return FULL_SLICE, key, by_position or (type(key) is int and frame.find_column(key) is None)
    if abstract_frames.is_frame(key, "cell"):  # A cell value that is used as a column name.
        key = UNKNOWN
    is_row_statistic = isinstance(key, Statistic) and key.kind in ("rows", "outliers")
    if indexer or frame.kind != "frame" or is_row_statistic or isinstance(key, AbstractFrame | slice | FoldIndices):
        return key, FULL_SLICE, by_position
    return FULL_SLICE, key, False


def get_frame_item(state: AnalysisState, frame: AbstractFrame, key: Value, indexer: str = "") -> Value:
    """Evaluate `frame[key]` or, with an `indexer` such as "loc", `frame.loc[key]`."""
    if frame.kind == "cell":
        return frame.with_new_values()
    row_key, column_key, by_position = _split_key(frame, key, indexer)
    result = frame if column_key == FULL_SLICE else select_columns(state, frame, column_key, by_position)
    if type(row_key) in (int, RowEstimate):
        return Statistic("value")
    if row_key == FULL_SLICE and result is not frame:
        return result
    result = select_rows(state, result, row_key)
    if type(key) is tuple and frame.is_1d and any(item is None or isinstance(item, LibraryRef) for item in key):
        result.kind = "matrix"
    return result


def to_column(value: Value, old: AbstractColumn | None = None, inputs: Iterable[AbstractColumn] = ()) -> AbstractColumn:
    """Convert an assigned `value` to a column, given the `old` column and the `inputs` that its expression read."""
    if isinstance(value, AbstractFrame) and value.columns:
        column = value.columns[0] if len(value.columns) == 1 else combine_columns(value.columns)
        if column.origins or not old:
            return column._replace(is_variadic=False) if column.is_variadic else column
    if isinstance(value, SCALAR_TYPES) or is_null(value):
        return AbstractColumn(dtype="object" if isinstance(value, str) else "float64", null_count=int(is_null(value)))
    sources = [old] if old else [column for column in inputs if column.origins]
    is_lagged = not old or old.is_lagged  # An unknown function may have read other rows.
    return combine_columns(sources, null_count=None, is_lagged=is_lagged) if sources else AbstractColumn()


def set_column(frame: AbstractFrame, label: Value, column: AbstractColumn) -> None:
    """Replace the column named `label` with `column`, or append it."""
    columns = frame.columns
    position = next((position for position, existing in enumerate(columns) if existing.name == label), None)
    if position is None and column.origins and (match_position := frame.find_column(label)) is not None:
        match = columns[match_position]
        if match.origins == column.origins and (type(match.name) is str or match.name.prefix) and not match.is_variadic:
            position = match_position
    column = column._replace(name=label if type(label) is OneHotName or not isinstance(label, str) else str(label))
    frame.columns = [*columns, column] if position is None else [*columns[:position], column, *columns[position + 1 :]]


def overwrite_rows(state: AnalysisState, column: AbstractColumn, mask: Value, value: Value) -> AbstractColumn:
    """Return `column` after `value` is assigned to the rows that `mask` selects."""
    has_one_column = isinstance(mask, AbstractFrame) and len(mask.columns) == 1
    condition = mask.columns[0] if has_one_column else abstract_frames.UNKNOWN_COLUMNS
    tests_same_column = condition.origins == column.origins
    if isinstance(value, AbstractFrame) and len(value.columns) == 1 and value.columns[0].origins == column.origins:
        column = column.add_uses(value.columns[0].uses).add_fits(value.fits)
    if get_outlier_origins(mask) & column.identity:
        column = column.add_uses(state.make_uses("outliers", column.identity, None))
    if is_null(value):
        column = column.parse_null_markers()
        adds_nulls = condition is not abstract_frames.UNKNOWN_COLUMNS or isinstance(mask, slice | list | int)
        return column._replace(null_count=column.null_count or 1) if adds_nulls else column
    if tests_same_column and condition.tag == "isnull":
        return column._replace(null_count=0).add_uses(state.make_uses("fillna", column.identity, None))
    if tests_same_column and condition.tag == "equals" and is_integer(value) and not column.is_numeric:
        return column.add_uses(state.make_uses("ordinal_encoder", column.identity, None))
    return combine_columns([condition], name=column.name) if condition.origins and not column.origins else column


def set_frame_item(state: AnalysisState, frame: AbstractFrame, key: Value, value: Value, indexer: str = "") -> None:
    """Evaluate `frame[key] = value`, in place."""
    row_key, column_key, by_position = _split_key(frame, key, indexer)
    positions = find_positions(frame, column_key, by_position or column_key == FULL_SLICE)
    columns, labels = list(frame.columns), to_list(column_key)
    by_name = not by_position and not isinstance(column_key, slice) and len(labels) == len(positions)
    if not by_name:
        labels = [UNKNOWN if position is None else columns[position].name for position in positions]
    is_columnwise = isinstance(value, AbstractFrame) and len(value.columns) == len(positions) > 1
    added = []
    for index, (position, label) in enumerate(zip(positions, labels, strict=True)):
        old = None if position is None else columns[position]
        column_value = value.with_columns([value.columns[index]]) if is_columnwise else value
        if row_key != FULL_SLICE and (old or label is not UNKNOWN):
            new = overwrite_rows(state, old or to_column(column_value), row_key, column_value)
        elif position is None and not isinstance(label, str | int):
            # The assigned columns are unknown, but the frame still gains the one-hot columns and fits of `value`.
            if isinstance(value, AbstractFrame):
                columns += [column for column in value.columns if type(column.name) is OneHotName]
                if fits := value.fits:
                    columns = [column.add_fits(fits) for column in columns]
            break
        else:
            new = to_column(column_value, old, state.read_columns)
        if old and position is not None and (old.name == label or not by_name):
            is_certain = old.is_certain or by_name
            columns[position] = new._replace(name=old.name, is_variadic=old.is_variadic, is_certain=is_certain)
        else:
            added.append((label, new))
    frame.columns = columns
    for label, new in added:
        set_column(frame, label, new)
    state.commit_uses(value)
    commit_mutation(state, frame)


def commit_mutation(state: AnalysisState, frame: AbstractFrame) -> None:
    """Record an in-place change to `frame` and propagate it to its parent, unless `frame` is a temporary copy."""
    parent = frame.parent
    if parent and parent.is_stored and frame.columns and parent.find_column(frame.columns[0].name) is not None:
        set_column(parent, frame.columns[0].name, frame.columns[0])
    elif not frame.is_stored:
        return
    state.commit_uses(frame)
