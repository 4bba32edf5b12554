"""The format of one column's cells, and the parsing of cells in that format."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from kglids_ingest.tables.types import dates, numbers
from kglids_ingest.tables.types.arrow import NULL_TEXT, TEXT, ArrowColumn, normalize_array
from kglids_ingest.tables.types.logical_types import NUMERIC_TYPES, LogicalType

# Null in any column, except that NA remains among upper-case codes, where it may be Namibia.
TEXT_NULL_MARKERS = (
    "", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NULL", "null", "(null)", "NaN", "nan", "NaT", "\\N", "?", "NA",
)  # fmt: skip
# Null among numbers, dates and booleans.
NULL_MARKERS = frozenset({
    *TEXT_NULL_MARKERS, "na", "Na", "N/a", "N.A.", "n.a.", "NAN", "Nan", "-nan", "-NaN", "Null", "None", "none",
    "NONE", "nil", "-", "--", "---", "–", "—", ".", "..", "...", "…", "??", "missing", "Missing", "MISSING",
    "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!", "0000-00-00", "0000-00-00 00:00:00",
})  # fmt: skip
BOOLEAN_WORDS = (("true", "false"), ("yes", "no"), ("y", "n"), ("t", "f"))
_BOOLEANS = {word: word == pair[0] for pair in (*BOOLEAN_WORDS, ("1", "0")) for word in pair}
_PARSED_TYPES = NUMERIC_TYPES | {LogicalType.BOOLEAN, LogicalType.DATE}
_NUMERIC_ARROW_TYPES = {LogicalType.INT: pa.int64(), LogicalType.FLOAT: pa.float64()}
_LAYOUT_KEYS = {"null_markers": "missing", "formatted": "styled", "time_zone": "zone"}  # Others: the field name.
_FIELD_NAMES = {key: name for name, key in _LAYOUT_KEYS.items()}


@dataclass(frozen=True)
class ColumnFormat:
    """Everything that is needed to parse a column again. It contains no cell value other than null markers."""

    kind: LogicalType = LogicalType.STRING  # `STRING` for any text: the profiler refines it.
    null_markers: tuple[str, ...] | None = None  # None for `NULL_MARKERS`.
    padded: bool = False  # Whether text needs trimming.
    formatted: bool = False  # Whether numbers need more than a cast, or dates are compact, such as 20240131.
    decimal: str = "."
    unit: str = ""
    day_first: bool = False
    zoned: bool = False  # Whether timestamps have UTC offsets.
    time_zone: str | None = None  # For timestamps without a UTC offset.

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> ColumnFormat:
        fields = {_FIELD_NAMES.get(key, key): value for key, value in entry.items()}
        if "null_markers" in fields:
            fields["null_markers"] = tuple(fields["null_markers"])
        return cls(LogicalType(fields.pop("kind", cls.kind)), **fields)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults, under the keys that layouts store."""
        fields = vars(self).items()
        return {_LAYOUT_KEYS.get(name, name): value for name, value in fields if value != getattr(ColumnFormat, name)}

    @property
    def is_text(self) -> bool:
        return self.kind not in _PARSED_TYPES

    def parse_cells(self, cells: pa.Array) -> pa.Array:
        """Return `cells` as a typed array, with null for any cell that does not match this format."""
        if cells.type != TEXT and self._is_compatible(cells.type):
            return self._finalize_array(cells)
        cells = cells if cells.type == TEXT else cells.cast(TEXT)
        if self.is_text:
            return self.normalize_text(cells)
        if not self.null_markers and (typed := self._cast_texts(cells)) is not None:
            return self._finalize_array(typed)
        if len(cells) > 4096 and len(cells[:4096].unique()) < 2048:
            encoded = cells.dictionary_encode()
            return self._parse_texts(encoded.dictionary).take(encoded.indices)
        return self._parse_texts(cells)

    def parse_column(self, column: ArrowColumn) -> ArrowColumn:
        """Apply `parse_cells` to a `column` of any Arrow type, without copying it if it is already correct."""
        if self == ColumnFormat(null_markers=()) and column.type in (TEXT, pa.string()):
            return column.cast(TEXT)
        if not self.null_markers and self.kind in NUMERIC_TYPES and column.type == _NUMERIC_ARROW_TYPES[self.kind]:
            return column
        return self.parse_cells(normalize_array(column))

    def normalize_text(self, cells: pa.Array) -> pa.Array:
        """Return `cells` trimmed, with null for each null marker."""
        if self.padded or not self.is_text:
            cells = pc.utf8_trim_whitespace(cells)
        if markers := NULL_MARKERS if self.null_markers is None else self.null_markers:
            is_marker = pc.is_in(cells, get_marker_array(markers))
            if is_marker.true_count:
                return pc.if_else(is_marker, NULL_TEXT, cells)
        return cells

    def _is_compatible(self, arrow_type: pa.DataType) -> bool:
        """Return whether an array of the non-text `arrow_type` can be read without converting it to text."""
        if pa.types.is_timestamp(arrow_type):
            return self.kind == LogicalType.DATE
        if arrow_type == pa.bool_():
            return self.kind == LogicalType.BOOLEAN
        return self.kind in NUMERIC_TYPES and not self.null_markers

    def _cast_texts(self, texts: pa.Array) -> pa.Array | None:
        """Return `texts` through Arrow's fast cast, or None if they need parsing."""
        if self.formatted or self.kind == LogicalType.BOOLEAN:
            return None
        if self.kind == LogicalType.DATE:
            return dates.cast_iso_timestamps(texts, self.zoned)
        return numbers.cast_plain_numbers(texts, self.kind == LogicalType.INT)

    def _parse_texts(self, texts: pa.Array) -> pa.Array:
        texts = self.normalize_text(texts)
        if self.kind == LogicalType.BOOLEAN:
            encoded = texts.dictionary_encode()
            booleans = [_BOOLEANS.get(text.lower()) for text in encoded.dictionary.to_pylist()]
            return pa.array(booleans, pa.bool_()).take(encoded.indices)
        typed = self._cast_texts(texts)
        if typed is None and self.kind == LogicalType.DATE:
            typed = dates.parse_timestamps(texts, self.day_first, self.zoned, compact=self.formatted)
        elif typed is None:
            typed = numbers.parse_numbers(texts, self.kind == LogicalType.INT, self.decimal, self.unit, self.formatted)
        return self._finalize_array(typed)

    def _finalize_array(self, typed: pa.Array) -> pa.Array:
        """Convert `typed` to the exact numeric type or time zone of this format."""
        if self.kind == LogicalType.INT:
            return numbers.to_integers(typed)
        if self.kind == LogicalType.FLOAT and typed.type != pa.float64():
            return typed.cast(pa.float64(), safe=False)
        if self.kind == LogicalType.DATE and self.time_zone and not typed.type.tz:
            # An hour that occurs twice is read as the later one, so that an as-of join never sees a row early.
            return pc.assume_timezone(typed, self.time_zone, ambiguous="latest", nonexistent="latest")
        return typed


def is_number_or_date(text: str) -> bool:
    return bool(text) and not text.isalpha() and (numbers.is_number(text) or dates.is_date(text))


@lru_cache(maxsize=64)
def get_marker_array(markers: tuple[str, ...] | frozenset[str]) -> pa.Array:
    return pa.array(list(markers), TEXT)
