"""Infers the format that parses every cell of a column.

A few example cells suggest candidate formats, and each candidate is tested on the whole column. Cells that it cannot
parse are added to the examples, so one outlier in a million rows is never lost.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse, product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kglids_ingest.identifiers import tokenize_name
from kglids_ingest.tables.types import dates, numbers, time_hints
from kglids_ingest.tables.types.arrow import (
    PERIOD_EXTENSION,
    TEXT,
    ArrowColumn,
    get_bytes_at,
    map_columns,
    match_full,
    normalize_array,
)
from kglids_ingest.tables.types.column_format import (
    BOOLEAN_WORDS,
    NULL_MARKERS,
    TEXT_NULL_MARKERS,
    ColumnFormat,
    get_marker_array,
    is_number_or_date,
)
from kglids_ingest.tables.types.logical_types import NUMERIC_TYPES, TEXT_TYPES, LogicalType
from kglids_ingest.tables.types.time_hints import TimeHint

_EXAMPLE_COUNT = 16
_MIN_PREFILTERED_ROWS = 20_000
_MARKER_INITIALS = {marker[:1] for marker in TEXT_NULL_MARKERS}
_STARTS_PADDING_OR_MARKER = np.array([byte <= 32 or byte > 127 or chr(byte) in _MARKER_INITIALS for byte in range(256)])
_DATE_TOKENS = {"date", "day", "dt", "dob", "datum", "fecha", "time", "timestamp", "datetime"}


@dataclass(frozen=True)
class TypeSettings:
    """The settings of `kgfarm.toml` that override type inference."""

    decimal: str | None = None
    day_first: bool | None = None
    time_zone: str | None = None
    missing: Sequence[str] | None = None
    types: Mapping[str, LogicalType] = frozendict()


class TypeInferrer:
    """Infers one column's type, chunk by chunk. If `column_format` changes, earlier chunks must be parsed again."""

    def __init__(self, name: str, settings: TypeSettings, decimal: str | None = None) -> None:
        """`decimal` is the more likely mark in a text file. If it is None, 1.234 is never read as 1234."""
        self.name, self.settings = name, settings
        self.column_format: ColumnFormat | None = None
        self.is_ambiguous = False  # Whether the other decimal mark or day order parses the cells to other values.
        self.is_resolved = False  # Whether some cell rules out that alternative.
        self.invalid_count = 0  # Cells that do not match the type declared in `settings`.
        self._declared_type = settings.types.get(name)
        self._decimal = settings.decimal or decimal or "."
        self._is_point_decimal = decimal is None
        self._day_first = settings.day_first
        self._null_markers = None if settings.missing is None else ("", *settings.missing)
        self._examples: list[str] = []
        self._rejected_formats: set[ColumnFormat] = set()
        self._is_na_a_code: bool | None = None
        self._is_order_adopted = False  # Whether another column determines the order of day and month.
        self._period_hint: TimeHint | None = None
        self._ambiguous_fields: set[tuple[int, ...]] = set()  # The first two numbers of each ambiguous date.

    def parse_chunk(self, column: ArrowColumn) -> pa.Array:
        """Update `column_format` so that it also parses `column`, and return the typed cells."""
        typed = self._parse_cells(normalize_array(column))
        if getattr(column.type, "extension_name", None) == PERIOD_EXTENSION:
            self._period_hint = time_hints.get_frequency_hint(column.type.freq)
        elif getattr(typed.type, "tz", None):
            self._period_hint = TimeHint.DAY if time_hints.is_local_midnight(typed) else None
        return typed

    def get_time_hint(self) -> TimeHint | None:
        if not self.column_format or self.column_format.is_text:
            return None if self._declared_type else time_hints.find_text_hint(self._examples)
        if self.column_format.kind != LogicalType.DATE:
            return None
        # No locale writes 03.04.2024 with the month first.
        if self.is_ambiguous and not self._is_order_adopted and "." not in self._examples[0][:3]:
            return TimeHint.AMBIGUOUS
        return time_hints.find_date_hint(self._examples) or self._period_hint

    def _parse_cells(self, cells: pa.Array) -> pa.Array:
        if cells.null_count == len(cells) and not (self.column_format or self._declared_type):
            return pa.nulls(len(cells), TEXT)
        if cells.type != TEXT and (typed := self._parse_native_type(cells)) is not None:
            return typed
        cells = cells if cells.type == TEXT else cells.cast(TEXT)
        if not self._examples:
            self._add_examples(cells[:_EXAMPLE_COUNT])
        if not self._examples:
            self._add_examples(ColumnFormat(LogicalType.FLOAT, self._null_markers).normalize_text(cells).drop_null())
        if self._declared_type:
            return self._parse_declared_type(self._declared_type, cells)
        while candidate := next(filterfalse(self._rejected_formats.__contains__, self._suggest_formats()), None):
            typed = candidate.parse_cells(cells)
            if not len(mismatches := self._find_mismatches(candidate, cells, typed)):
                self._accept_format(candidate, cells, typed)
                return typed
            self._rejected_formats.add(candidate)
            self._add_examples(mismatches)
        return self._parse_as_text(cells)

    def resolve_ambiguity(self, decimal: str | None, day_first: bool | None) -> bool:
        """Adopt the conventions of the table's other columns. Return whether the column must be parsed again."""
        previous_format = self.column_format
        if previous_format and self.is_ambiguous:
            self._is_order_adopted = day_first is not None
            day_first = self._find_monthly_order() if day_first is None else day_first
            if previous_format.kind == LogicalType.DATE and day_first not in (None, previous_format.day_first):
                self._day_first, self.column_format = day_first, None
            elif previous_format.kind != LogicalType.DATE and decimal:
                self._decimal, self.is_resolved, self.is_ambiguous = decimal, True, False
                self.column_format = previous_format if decimal == previous_format.decimal else None
        return self.column_format != previous_format

    def _find_monthly_order(self) -> bool | None:
        """Return the `day_first` with which the dates are the starts of all months or quarters of a year."""
        firsts, seconds = ({fields[index] for fields in self._ambiguous_fields} for index in (0, 1))
        if {1} in (firsts, seconds) and time_hints.is_full_year(firsts | seconds):
            return firsts == {1}
        return None

    def get_notes(self) -> Iterator[str]:
        """Yield a sentence for each decision that a setting can override. No sentence contains a cell value."""
        column_format, prefix = self.column_format or ColumnFormat(), f"Column {self.name!r}:"
        if self.invalid_count:
            yield f"{prefix} {self.invalid_count:,} cells do not match the type in `types` and are read as missing."
        if column_format.kind == LogicalType.DATE:
            order = "day first" if column_format.day_first else "month first"
            if self.is_ambiguous:
                yield f"{prefix} dates are ambiguous, as no value determines their order; read {order} (`day_first`)."
            elif self.is_resolved and column_format.day_first:
                yield f"{prefix} dates read {order}."
            if column_format.formatted:
                yield f"{prefix} digits read as dates (`types`)."
            elif any(map(dates.has_two_digit_year, self._examples)):
                yield f"{prefix} two-digit years read as 1969 to 2068."
        elif column_format.is_text:
            if self._is_na_a_code:
                yield f"{prefix} NA is kept as a code, like the other values (`missing`)."
            if not self._null_markers and (markers := ", ".join(filter(None, column_format.null_markers or ()))):
                yield f"{prefix} {markers} read as missing (`missing`)."
            if self._is_partly_parsable():
                yield f"{prefix} kept as text, as only some cells parse as numbers or dates (`types`)."
        elif self._may_be_serial_dates():
            yield f"{prefix} read as numbers, but may be a spreadsheet's serial dates (`types`)."
        elif column_format.formatted or self.is_ambiguous:
            mark = "decimal comma" if column_format.decimal == "," else "decimal point"
            warning = "are ambiguous, as no value determines the mark; " if self.is_ambiguous else ""
            unit = f", without their {column_format.unit}" if column_format.unit else ""
            yield f"{prefix} numbers {warning}read with a {mark}{unit} (`decimal`)."

    def has_date_name(self) -> bool:
        tokens = set(tokenize_name(self.name))
        return bool(tokens & _DATE_TOKENS) and not tokens & {"id", "key", "sk"}

    def _is_partly_parsable(self) -> bool:
        if self._declared_type or any(map(numbers.is_digit_code, self._examples)):
            return False
        examples = self._examples[:_EXAMPLE_COUNT]
        has_outlier = any(rejected.kind != LogicalType.BOOLEAN for rejected in self._rejected_formats)
        return has_outlier or sum(map(is_number_or_date, examples)) > 0.7 * len(examples)

    def _may_be_serial_dates(self) -> bool:
        matches = (re.fullmatch(r"[34]\d{4}(\.\d+)?", text) for text in self._examples)
        return bool(self._examples) and self.has_date_name() and all(matches)

    def _add_examples(self, cells: pa.Array) -> None:
        markers = self._null_markers or NULL_MARKERS
        texts = dict.fromkeys(text.strip() for text in cells[: 4 * _EXAMPLE_COUNT].to_pylist() if text)
        new_texts = [text for text in texts if text not in markers and text not in self._examples]
        self._examples += new_texts[:_EXAMPLE_COUNT]

    def _parse_native_type(self, cells: pa.Array) -> pa.Array | None:
        """Return non-text `cells` in their final type, or None if they must be parsed from text."""
        if self._declared_type or self._examples:
            return None
        if pa.types.is_timestamp(cells.type):
            self.column_format = ColumnFormat(LogicalType.DATE, time_zone=self.settings.time_zone)
        elif cells.type == pa.bool_():
            self.column_format = ColumnFormat(LogicalType.BOOLEAN)
        elif self._null_markers or (self.has_date_name() and 1e7 < (pc.min(cells).as_py() or 0) < 1e8):
            return None
        else:
            if self.column_format != ColumnFormat(LogicalType.FLOAT) and not _has_fraction(cells[:_EXAMPLE_COUNT]):
                integers = numbers.to_integers(cells)
                if integers.null_count == cells.null_count:
                    self.column_format = ColumnFormat(LogicalType.INT)
                    return integers
            self.column_format, self.is_resolved = ColumnFormat(LogicalType.FLOAT), not self._is_point_decimal
        return self.column_format.parse_cells(cells)

    def _suggest_formats(self) -> Iterator[ColumnFormat]:
        """Yield the formats that parse the examples, most likely first."""
        if not (texts := self._examples):
            return
        words = {text.lower() for text in texts}
        if any(words <= set(pair) for pair in BOOLEAN_WORDS):
            yield ColumnFormat(LogicalType.BOOLEAN, self._null_markers)
        if len(texts[0]) >= 8 and texts[0][:8].isdigit() and (texts[0][8:9] == "T" or self.has_date_name()):
            yield from self._suggest_date_formats(texts, compact=True)
        if not any(map(numbers.is_digit_code, texts)):
            yield from self._suggest_number_formats(texts)
        yield from self._suggest_date_formats(texts, compact=False)

    def _suggest_number_formats(self, texts: Sequence[str]) -> Iterator[ColumnFormat]:
        is_plain = all(map(numbers.is_plain_number, texts))
        if is_plain and any(len(text) > 18 and text.isdigit() and int(text[:20]) >= 2**63 for text in texts):
            return  # A float would round such a number, and it is nearly always an identifier.
        unit = "" if is_plain else self._find_unit()
        for mark in "." if is_plain and "." not in "".join(texts) else self._get_decimal_marks():
            formatted = not (is_plain and mark == ".")
            if not formatted or all(map(re.compile(numbers.make_number_pattern(mark, unit)).fullmatch, texts)):
                may_be_integers = formatted or all(float(text).is_integer() for text in texts)
                for kind in (LogicalType.INT, LogicalType.FLOAT) if may_be_integers else (LogicalType.FLOAT,):
                    yield ColumnFormat(kind, self._null_markers, formatted=formatted, decimal=mark, unit=unit)

    def _get_decimal_marks(self) -> str:
        return self.settings.decimal or (".," if self._decimal == "." else ",.")

    def _find_unit(self) -> str:
        text = "".join(self._examples)
        return next((unit for unit in numbers.UNITS if unit in text), "")

    def _suggest_date_formats(self, texts: Sequence[str], compact: bool) -> Iterator[ColumnFormat]:
        # Locales that write 03.04.2024, or decimal commas, put the day first.
        preferred = self._decimal == "," or "." in texts[0][:3] if self._day_first is None else self._day_first
        for day_first in (preferred, not preferred) if self.settings.day_first is None else (preferred,):
            first = dates.parse_timestamp(texts[0], day_first, compact)
            if first and all(dates.parse_timestamp(text, day_first, compact) for text in texts):
                base_format = ColumnFormat(LogicalType.DATE, self._null_markers, time_zone=self.settings.time_zone)
                yield replace(base_format, formatted=compact, day_first=day_first, zoned=first[1])

    def _find_mismatches(self, candidate: ColumnFormat, cells: pa.Array, typed: pa.Array) -> pa.Array:
        """Return the `cells` that `candidate` lost or changed when it parsed them to `typed`."""
        if typed.null_count > cells.null_count:
            unparsed = candidate.normalize_text(cells.filter(typed.is_null())).drop_null()
            if len(unparsed):
                return unparsed
        if candidate.kind in NUMERIC_TYPES:
            return numbers.find_digit_codes(cells)
        if candidate.kind == LogicalType.BOOLEAN:
            # Both words of a pair must occur: F alone is a sex, and NO alone is Norway.
            distinct_cells = pc.utf8_lower(candidate.normalize_text(cells.unique())).drop_null().unique()
            words = {*distinct_cells.to_pylist(), *map(str.lower, self._examples)}
            if not (words <= {"true", "false"} or any(words == set(pair) for pair in BOOLEAN_WORDS)):
                return distinct_cells
        return cells[:0]

    def _accept_format(self, column_format: ColumnFormat, cells: pa.Array, typed: pa.Array) -> None:
        """Set `column_format`, and record whether an alternative format also parses `cells`."""
        self.column_format = column_format
        if self.is_resolved or not (alternative_format := self._find_alternative_format(column_format)):
            return
        head = slice(0, 256)  # Usually enough to rule out the alternative.
        for rows in (head, slice(None)) if len(cells) > head.stop else (head,):
            alternative = alternative_format.parse_cells(cells[rows])
            if alternative.null_count > typed[rows].null_count:
                self.is_resolved, self.is_ambiguous = True, False
                return
        self.is_ambiguous |= not alternative.equals(typed.cast(alternative.type, safe=False))
        if column_format.kind == LogicalType.DATE:
            days = pc.floor_temporal(typed, unit="day").unique().drop_null().to_pylist()
            self._ambiguous_fields |= {(day.month, day.day)[:: -1 if column_format.day_first else 1] for day in days}

    def _find_alternative_format(self, column_format: ColumnFormat) -> ColumnFormat | None:
        """Return `column_format` with the other day order or decimal mark, if the settings and examples allow it."""
        if column_format.kind == LogicalType.DATE:
            if self.settings.day_first is None and any(re.match(r"\d\d?[-/.] ?\d", text) for text in self._examples):
                return replace(column_format, day_first=not column_format.day_first)
            return None
        if column_format.kind == LogicalType.BOOLEAN or self.settings.decimal:
            return None
        if not column_format.formatted:
            if self._is_point_decimal:
                return None
            decimals = [text for text in self._examples if "." in text]
            if not decimals or not all(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text) for text in decimals):
                self.is_resolved = bool(decimals)
                return None
        other_mark = "," if column_format.decimal == "." else "."
        return replace(column_format, kind=LogicalType.FLOAT, formatted=True, decimal=other_mark)

    def _parse_declared_type(self, declared_type: LogicalType, cells: pa.Array) -> pa.Array:
        """Parse `cells` as `declared_type`, in the format that loses the fewest of them."""
        if declared_type in TEXT_TYPES:
            return self._parse_as_text(cells)
        if not self.column_format:
            base = ColumnFormat(declared_type, self._null_markers, time_zone=self.settings.time_zone)
            candidates = [base]
            if declared_type == LogicalType.DATE:
                options = product((False, True) if self._day_first is None else (self._day_first,), (False, True))
                candidates = [replace(base, day_first=day_first, zoned=zoned) for day_first, zoned in options]
                candidates.append(replace(base, formatted=True))
            elif declared_type in NUMERIC_TYPES:
                base = replace(base, formatted=True, unit=self._find_unit())
                candidates = [replace(base, decimal=mark) for mark in self._get_decimal_marks()]
            self.column_format = min(candidates, key=lambda candidate: candidate.parse_cells(cells).null_count)
        typed = self.column_format.parse_cells(cells)
        self._accept_format(self.column_format, cells, typed)
        self.invalid_count += typed.null_count - self.column_format.normalize_text(cells).null_count
        return typed

    def _parse_as_text(self, cells: pa.Array) -> pa.Array:
        """Normalize `cells`, recording only the padding and null markers that occur, so that clean text loads as is."""
        if not (self.column_format and self.column_format.is_text):
            self.column_format = ColumnFormat(null_markers=())
        if len(cells) > _MIN_PREFILTERED_ROWS and not self._null_markers and not _has_padding_or_markers(cells):
            return cells
        trimmed = pc.utf8_trim_whitespace(cells)
        is_marker = pc.is_in(trimmed, get_marker_array(self._null_markers or TEXT_NULL_MARKERS))
        markers = set(trimmed.filter(is_marker).unique().to_pylist()) if is_marker.true_count else set()
        if "NA" in markers and not self._null_markers:
            if self._is_na_a_code is None:
                values = trimmed.filter(pc.invert(is_marker)).unique().drop_null()
                self._is_na_a_code = match_full(values, "[A-Z]{2,5}").true_count > 0.85 * len(values)
            if self._is_na_a_code:
                markers.remove("NA")
        all_markers = tuple(sorted({*markers, *(self.column_format.null_markers or ())}))
        is_padded = self.column_format.padded or not trimmed.equals(cells)
        self.column_format = ColumnFormat(null_markers=all_markers, padded=is_padded)
        return ColumnFormat(null_markers=all_markers).normalize_text(trimmed) if markers else trimmed


def _has_padding_or_markers(cells: pa.Array) -> bool:
    first_bytes, last_bytes = get_bytes_at(cells, 0, -1)
    candidates = cells.filter(_STARTS_PADDING_OR_MARKER[first_bytes] | (last_bytes <= ord(" ")) | (last_bytes > 127))
    marker_count = pc.is_in(candidates, get_marker_array(TEXT_NULL_MARKERS)).true_count
    return bool(marker_count) or not pc.utf8_trim_whitespace(candidates).equals(candidates)


def _has_fraction(cells: pa.Array) -> bool:
    return cells.type == pa.float64() and any(cell % 1 for cell in cells.to_pylist() if cell)


def infer_column_types(inferrers: Sequence[TypeInferrer], columns: Sequence[ArrowColumn]) -> list[pa.Array]:
    """Return the `columns` of one table, typed. Unambiguous columns decide the conventions of ambiguous ones."""
    typed = map_columns(TypeInferrer.parse_chunk, inferrers, columns)
    if any(inferrer.is_ambiguous for inferrer in inferrers):
        formats = [inferrer.column_format for inferrer in inferrers if inferrer.is_resolved and inferrer.column_format]
        marks = {resolved.decimal for resolved in formats if resolved.kind in NUMERIC_TYPES}
        orders = {resolved.day_first for resolved in formats if resolved.kind == LogicalType.DATE}
        decimal = marks.pop() if len(marks) == 1 else None
        day_first = orders.pop() if len(orders) == 1 else None
        for index, inferrer in enumerate(inferrers):
            if inferrer.resolve_ambiguity(decimal, day_first):
                typed[index] = inferrer.parse_chunk(columns[index])
    return typed
