"""Converts a caller's frame to typed columns. Types are fixed at fit time, so they never depend on the batch."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, tzinfo
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.utils import check_array

from kgfarm.prepare.data.column_table import ColumnArray, ColumnTable
from kgfarm.utils.dataframe_validation import format_cell, normalize_column_dtype, validate_frame
from kglids_ingest.errors import InputError
from kglids_ingest.identifiers import make_natural_sort_key
from kglids_ingest.tables import LogicalType
from kglids_ingest.tables.settings import TableSettings
from kglids_ingest.tables.types.arrow import TEXT, to_arrow, to_pandas
from kglids_ingest.tables.types.column_format import TEXT_NULL_MARKERS, ColumnFormat
from kglids_ingest.tables.types.inference import TypeInferrer, infer_column_types
from kglids_ingest.tables.types.logical_types import TEXT_TYPES

MAX_CATEGORY_LEVELS = 40  # A column with more levels is free text, if over half of its values are distinct.
_INFERRED_DTYPES = {
    LogicalType.FLOAT: ("integer", "floating", "mixed-integer-float", "decimal", "timedelta", "timedelta64"),
    LogicalType.DATE: ("date", "datetime", "datetime64", "period"),
    LogicalType.BOOLEAN: ("boolean",),
}


class _NotTabularError(InputError, TypeError):
    """scikit-learn expects a `TypeError` for some non-tabular input, and a `ValueError` for the rest."""


def validate_input(X: Any) -> pd.DataFrame:
    """Return `X` as a validated frame. An array's columns are named 0, 1, 2, as in pandas."""
    if isinstance(X, pd.DataFrame):
        return validate_frame(X)
    try:
        values = check_array(X, dtype=None, ensure_all_finite=False)
    except (TypeError, ValueError) as error:
        raise _NotTabularError(f"X must be a pandas DataFrame or a dense 2-D array. {error}") from error
    return validate_frame(pd.DataFrame(values))


def validate_fit_input(X: Any) -> pd.DataFrame:
    frame = validate_input(X)
    if frame.empty:
        raise InputError(f"X must have at least one row and one column, got shape {frame.shape}.")
    return frame


@dataclass(frozen=True)
class ColumnConverter:
    type: LogicalType
    column_format: ColumnFormat
    """How to parse the column if it arrives as text."""
    timezone: tzinfo | None = None
    boolean_labels: Mapping[str, bool] | None = None
    """For labels such as yes and no, the truth value of each fitted label."""

    def convert_series(self, series: pd.Series) -> ColumnArray:
        series = normalize_column_dtype(series)
        if self.type in TEXT_TYPES:
            return self._convert_labels(series)
        if self.type == LogicalType.FLOAT:
            if series.dtype.kind in "iufb":
                values = series.to_numpy(np.float64, na_value=np.nan)
            else:
                values = _to_floats(self._parse_cells(series))
            return ColumnArray(np.where(np.isfinite(values), values, np.nan))
        if self.type == LogicalType.BOOLEAN:
            return ColumnArray(_to_floats(self._parse_cells(series)), self.type, ("False", "True"))
        times = pd.DatetimeIndex(to_pandas(self._parse_cells(series)))
        if (times.tz is None) != (self.timezone is None):
            times = times.tz_localize(self.timezone, ambiguous=np.zeros(len(times), bool), nonexistent="shift_forward")
        return ColumnArray(np.where(times.isna(), np.nan, times.as_unit("us").asi8), self.type, timezone=self.timezone)

    def _convert_labels(self, series: pd.Series) -> ColumnArray:
        if series.dtype.kind != "O":
            series = series.astype(object).map(format_cell, na_action="ignore").astype("str")
        cells = self.column_format.parse_cells(to_arrow(series))
        if self.boolean_labels:
            cells = _map_to_boolean_labels(cells, self.boolean_labels)
        levels = cells.unique().drop_null().sort()
        return ColumnArray(_to_floats(pc.index_in(cells, levels)), self.type, tuple(levels.to_pylist()))

    def _parse_cells(self, series: pd.Series) -> pa.Array:
        cells = to_arrow(series)
        if pa.types.is_timestamp(cells.type) != (self.type == LogicalType.DATE):
            cells = cells.cast(TEXT)
        parsed = self.column_format.parse_cells(cells)
        has_new_nulls = parsed.null_count > cells.null_count
        if has_new_nulls and (invalid_count := parsed.null_count - self.column_format.normalize_text(cells).null_count):
            warnings.warn(
                f"Column {series.name!r} was fitted with type {self.type}, and {invalid_count} of its values "
                "cannot be parsed as that type. They are treated as missing.",
                stacklevel=2,
            )
        return parsed


_FLOAT_CONVERTER = ColumnConverter(LogicalType.FLOAT, ColumnFormat(LogicalType.FLOAT))


@dataclass(frozen=True)
class InputSchema:
    converters: Mapping[str, ColumnConverter]
    unused_converters: Mapping[str, ColumnConverter] = field(default_factory=dict)
    """For numeric columns that no step requires. They may be absent, but text in them still causes a warning."""

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> InputSchema:
        converters, text_cells = {}, {}
        for name, original_series in frame.items():
            series = normalize_column_dtype(original_series)
            if series.dtype.kind in "iufm":
                converters[name] = _FLOAT_CONVERTER
            elif series.dtype.kind == "b":
                converters[name] = ColumnConverter(LogicalType.BOOLEAN, ColumnFormat(LogicalType.BOOLEAN))
            elif series.dtype.kind == "M":
                date_format = ColumnFormat(LogicalType.DATE, zoned=bool(series.dt.tz))
                converters[name] = ColumnConverter(LogicalType.DATE, date_format, series.dt.tz)
            else:
                text_cells[name] = to_arrow(series)
        inferrers = [TypeInferrer(name, TableSettings()) for name in text_cells]
        for inferrer, parsed in zip(inferrers, infer_column_types(inferrers, list(text_cells.values())), strict=True):
            converters[inferrer.name] = _make_text_converter(inferrer.column_format, text_cells[inferrer.name], parsed)
        return cls({name: converters[name] for name in sorted(converters, key=make_natural_sort_key)})

    def select_columns(self, names: Iterable[str]) -> InputSchema:
        required_names, converters, unused_converters = set(names), {}, {}
        for name, converter in self.converters.items():
            if name in required_names:
                converters[name] = converter
            elif converter.type == LogicalType.FLOAT:
                unused_converters[name] = converter
        return InputSchema(converters, unused_converters)

    def convert_frame(self, frame: pd.DataFrame) -> ColumnTable:
        dtypes = dict(zip(frame.columns.tolist(), frame.dtypes, strict=True))
        if absent_names := [name for name in self.converters if name not in dtypes]:
            raise InputError(f"X must contain the fitted columns, but lacks {', '.join(map(repr, absent_names[:10]))}.")
        for name, converter in self.unused_converters.items():
            if name in dtypes and dtypes[name].kind in "OU":
                converter.convert_series(frame[name])
        return {name: converter.convert_series(frame[name]) for name, converter in self.converters.items()}


def has_matching_dtype(series: pd.Series, column: ColumnArray) -> bool:
    """Return whether the cells of `series` already have the type of `column`, unlike numbers stored as text."""
    cells = series.cat.categories if isinstance(series.dtype, pd.CategoricalDtype) else series
    if column.type in TEXT_TYPES:  # Numbers among labels are converted to text. Lists and other objects may stay.
        is_mixed = cells.dtype == object and any(isinstance(cell, Real) for cell in cells)
        return not is_mixed and cells.dtype.kind not in "biuf"
    if pd.api.types.infer_dtype(cells) not in _INFERRED_DTYPES[column.type]:
        return False
    is_date = column.type == LogicalType.DATE
    return not is_date or (normalize_column_dtype(series).dt.tz is None) == (column.timezone is None)


def _make_text_converter(column_format: ColumnFormat | None, cells: pa.Array, parsed: pa.Array) -> ColumnConverter:
    if column_format is None or parsed.null_count == len(parsed):
        return _FLOAT_CONVERTER
    if column_format.kind in ("int", "float"):
        return ColumnConverter(LogicalType.FLOAT, replace(column_format, kind=LogicalType.FLOAT))
    if column_format.kind == "date":
        return ColumnConverter(LogicalType.DATE, column_format, UTC if parsed.type.tz else None)
    if column_format.kind == "boolean":  # The caller's labels, such as yes and no, are preserved.
        label_format = ColumnFormat(LogicalType.STRING, TEXT_NULL_MARKERS, padded=True)
        labels = label_format.parse_cells(cells.filter(parsed.is_valid())).unique().sort()
        boolean_labels = dict(zip(labels.to_pylist(), column_format.parse_cells(labels).to_pylist(), strict=True))
        return ColumnConverter(LogicalType.STRING, label_format, boolean_labels=boolean_labels)
    is_free_text = pc.count_distinct(parsed).as_py() > max(MAX_CATEGORY_LEVELS, (len(parsed) - parsed.null_count) / 2)
    logical_type = LogicalType.NATURAL_LANGUAGE_TEXT if is_free_text else LogicalType.STRING
    return ColumnConverter(logical_type, replace(column_format, padded=True))


def _map_to_boolean_labels(cells: pa.Array, labels: Mapping[str, bool]) -> pa.Array:
    """Replace booleans, 0 and 1, and case variants of the fitted `labels` with those labels."""
    aliases = {alias.lower(): label for label, value in labels.items() for alias in (label, f"{value}", f"{value:d}")}
    encoded = cells.dictionary_encode()
    texts = [text if text in labels else aliases.get(text.lower(), text) for text in encoded.dictionary.to_pylist()]
    return pa.array(texts, TEXT).take(encoded.indices)


def _to_floats(cells: pa.Array) -> np.ndarray:
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
