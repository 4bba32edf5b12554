"""Finds and reads the times of a caller's frame."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from kgfarm.catalog.times.decoding import decode_start_times, is_epoch
from kgfarm.catalog.times.detection import combine_columns, detect_times
from kgfarm.catalog.times.formats import AMBIGUOUS_ORDER, ColumnValues
from kgfarm.catalog.times.model import Period, TimeColumn
from kgfarm.catalog.times.names import TimeKind, classify_time_name, get_subject, has_time_name, is_attribute_year
from kgfarm.utils.dataframe_validation import normalize_column_dtype
from kglids_ingest.errors import InputError
from kglids_ingest.tables.types.arrow import to_arrow, to_pandas
from kglids_ingest.tables.types.inference import TypeInferrer, TypeSettings
from kglids_ingest.tables.types.time_hints import TimeHint, get_frequency_hint

_MAX_SAMPLED_VALUES = 200
_MAX_SCREENED_CELLS = 4


def find_frame_times(frame: pd.DataFrame) -> list[tuple[str, ...]]:
    """Return the columns of each time in `frame` that could be a cutoff, which excludes dates of birth."""
    columns = []
    for label, column in frame.items():
        if _may_be_time(str(label), column):
            sample = column.dropna().head(_MAX_SAMPLED_VALUES) if len(column) > _MAX_SAMPLED_VALUES else column
            values = _describe_column(str(label), sample)[1]
            columns.append(values._replace(null_share=float(column.isna().mean()) if len(column) else 0.0))
    # An unreadable time is returned too, so that reading it raises an error and no cutoff is ignored.
    times = [found.time for found in detect_times(columns) if not found.is_tentative]
    times = [time for time in times if classify_time_name(time.columns[0]) != TimeKind.BIRTH]
    dates = [time for time in times if time.format == "timestamp" or not _is_calendar_part(time)]
    times = dates or [time for time in times if not (time.period == Period.YEAR and is_attribute_year(time.columns[0]))]
    instants = {get_subject(time.columns[0]) for time in times if time.period is None and len(time.columns) == 1}
    repeated = [time for time in times if len(time.columns) > 2 and get_subject(time.columns[0]) in instants]
    return sorted(time.columns for time in times if time not in repeated)


def _may_be_time(name: str, column: pd.Series) -> bool:
    if column.dtype.kind not in "OU" or has_time_name(name):  # Arrow strings have the kind "U".
        return column.dtype.kind == "M" or (column.dtype.kind in "OUiuf" and has_time_name(name))
    cells = (column.dropna() if column.hasnans else column).array[:_MAX_SCREENED_CELLS]
    return any(re.search(r"\d\d", str(cell)) for cell in cells)


def _is_calendar_part(time: TimeColumn) -> bool:
    return time.period in (Period.YEAR, Period.QUARTER, Period.MONTH, Period.WEEK)


def read_frame_time(frame: pd.DataFrame, names: Sequence[str]) -> tuple[TimeColumn, pd.DatetimeIndex]:
    """Return the time in the columns `names`, and its start in each row. Raise `InputError` if it is unreadable."""
    typed, columns = zip(*(_describe_column(name, frame[name]) for name in names), strict=True)
    if not all(len(column.values) for column in columns):
        time_zone = getattr(typed[0].dtype, "tz", None)
        return TimeColumn(tuple(names)), pd.DatetimeIndex(np.full(len(frame), "NaT", "M8[us]"), tz=time_zone)
    found, description = combine_columns(columns), f"the frame's column{'s' * (len(names) > 1)} "
    description += ", ".join(map(repr, names))
    if found.problem == AMBIGUOUS_ORDER:
        raise InputError(
            f"The date format of {description} is ambiguous: {found.problem}. "
            "Convert it with pandas.to_datetime(..., format=...)."
        )
    time, cells = found.time, pd.DataFrame(dict(zip(names, typed, strict=True)), copy=False)
    starts = None if found.problem else decode_start_times(time, cells)
    if starts is None or (starts.isna() & cells.notna().all(axis=1).to_numpy()).any():
        raise InputError(f"Timestamps cannot be read from {description}. Convert it with pandas.to_datetime.")
    if time.format == "season":  # A cutoff precedes the entire season, whereas a table's row follows it.
        starts -= pd.DateOffset(years=1)
    if time.period is None and (is_epoch(time) or "%" in time.format) and starts.dropna().is_normalized:
        time = replace(time, period=Period.DAY)
    return time, starts


def _describe_column(name: str, column: pd.Series) -> tuple[pd.Series, ColumnValues]:
    """Return `column` with a default index and with text parsed as a file's would be, and its values for detection."""
    hint = get_frequency_hint(column.dtype.name[7:-1]) if isinstance(column.dtype, pd.PeriodDtype) else None
    if column.dtype == object and pd.api.types.infer_dtype(column) == "period":
        return _describe_column(name, pd.Series(pd.PeriodIndex(column)))
    column = normalize_column_dtype(column).reset_index(drop=True)
    if column.dtype.kind == "O":
        inferrer = TypeInferrer(name, TypeSettings())
        column = pd.Series(to_pandas(inferrer.parse_chunk(to_arrow(column))), copy=False)
        hint = inferrer.get_time_hint()
    values = column.dropna()
    if values.dtype.kind == "M":
        hint = None if hint == TimeHint.DAY else hint
        return column, ColumnValues(name, pd.DatetimeIndex(values).tz_localize(None).to_numpy(), hint)
    return column, ColumnValues(name, values.to_numpy(float if values.dtype.kind in "iufb" else object), hint)
