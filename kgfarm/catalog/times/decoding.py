"""Decodes a `TimeColumn` in SQL, which joins and the inference of times both run.

| Format | Cells |
|---|---|
| `timestamp` | One column that is typed as a date |
| `later_order` | The same, if either the day or the month could come first: the later of the two readings |
| `placeholders` | The same, with null for `PLACEHOLDER_DATES`, which stand for no date |
| `epoch_s`, `epoch_ms`, `epoch_us`, `epoch_ns` | Positive numbers since 1970 in UTC |
| `serial` | A spreadsheet's number of days since 1899 |
| `iso`, `iso_offset` | ISO 8601 text, without or with a UTC offset |
| `year`, `season` | Text with a year (`FY2020`), or with two (`2019-20`), of which the second counts |
| `quarter`, `week` | A year and a quarter or an ISO week, in one column (`2020Q1`, `2020-W03`) or two |
| `month_name` | A year, an English month name and optionally a day |
| A `strptime` pattern | The cells' text, joined by spaces: `%Y`, `%Y%m`, `%Y %m %d`, `%d/%m/%Y` |

A format may end in a time of day, which the last columns contain: `+clock` (text such as `6:05 pm`), `+hhmm` (1805),
`+hhmmss`, `+hour` or `+hour_minute` (two columns).
"""

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
lazy from sqlglot import exp

from kgfarm.catalog.times.model import TimeColumn
from kglids_ingest.tables.types.arrow import to_arrow
lazy from kgfarm.utils.sql import build_sql, open_cursor, quote_column

MICROSECONDS_PER_EPOCH_UNIT = {"epoch_s": 10**6, "epoch_ms": 1000, "epoch_us": 1, "epoch_ns": 0.001}
PLACEHOLDER_DATES = ("0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1970-01-01")
_YEAR = r"TRY_CAST(REGEXP_EXTRACT($text, '\d{4}') AS INT)"
_ORDINAL = r"TRY_CAST(REGEXP_EXTRACT(REGEXP_REPLACE($text, '\d{4}', ''), '\d+') AS INT)"
_TEXT_TEMPLATES = {
    "iso": "TRY_CAST($text AS TIMESTAMP)",
    "iso_offset": "CAST(TRY_CAST($text AS TIMESTAMPTZ) AS TIMESTAMP)",
    "year": f"MAKE_TIMESTAMP({_YEAR}, 1, 1, 0, 0, 0)",
    "season": f"MAKE_TIMESTAMP({_YEAR} + 1, 1, 1, 0, 0, 0)",
    "quarter": f"TRY(MAKE_TIMESTAMP({_YEAR}, 3 * {_ORDINAL} - 2, 1, 0, 0, 0))",
    "week": f"CAST(DATE_TRUNC('week', MAKE_DATE({_YEAR}, 1, 4)) AS TIMESTAMP) + TO_DAYS(7 * {_ORDINAL} - 7)",
    "month_name": r"""TRY_STRPTIME(
        REGEXP_EXTRACT($text, '\d{4} [A-Za-z]{3}') || ' '
            || COALESCE(TRY_CAST(REGEXP_EXTRACT($text, '\d+$') AS INT), 1),
        '%Y %b %d')""",
}
_SECONDS_TEMPLATES = {
    "clock": r"""3600 * TRY_CAST(REGEXP_EXTRACT($cell, '^(\d\d?):', 1) AS INT)
        + 60 * TRY_CAST(REGEXP_EXTRACT($cell, ':(\d\d)', 1) AS INT)
        + COALESCE(TRY_CAST(REGEXP_EXTRACT($cell, ':\d\d:([\d.]+)', 1) AS DOUBLE), 0)
        + CASE WHEN REGEXP_MATCHES($cell, '^(0?\d|1[01]):.*[pP]') THEN 43200
            WHEN REGEXP_MATCHES($cell, '^12:.*[aA]') THEN -43200 ELSE 0 END""",
    "hhmm": "3600 * FLOOR($number / 100) + 60 * ($number % 100)",
    "hhmmss": "3600 * FLOOR($number / 10000) + 60 * (FLOOR($number / 100) % 100) + $number % 100",
    "hour": "3600 * $number",
    "hour_minute": "3600 * $number + 60 * TRY_CAST($minute AS DOUBLE)",
}


def is_epoch(time: TimeColumn) -> bool:
    return time.format in MICROSECONDS_PER_EPOCH_UNIT


def is_zoned(time: TimeColumn, types: Sequence[pa.DataType]) -> bool:
    """Return whether the cells of `time`, whose columns have `types`, state a time zone. An epoch does not."""
    date_format = time.format.partition("+")[0]
    if date_format in ("timestamp", "later_order", "placeholders"):
        return types[0].tz is not None
    return "%z" in date_format or date_format == "iso_offset"


def build_start_time(time: TimeColumn, cells: Sequence[exp.Expr], types: Sequence[pa.DataType]) -> exp.Expr:
    """Return the start of `time` as a naive timestamp, in UTC if it is zoned. `cells` are its columns, of `types`."""
    date_format, _, clock_format = time.format.partition("+")
    if not clock_format:
        return _build_date(date_format, cells, types)
    index = -2 if clock_format == "hour_minute" else -1
    number = build_sql("TRY_CAST($cell AS DOUBLE)", cell=cells[index])
    seconds = build_sql(_SECONDS_TEMPLATES[clock_format], cell=cells[index].copy(), number=number, minute=cells[-1])
    date = _build_date(date_format, cells[:index], types[:index])
    return build_sql("($date + TO_MICROSECONDS(TRY_CAST(1000000.0 * $seconds AS BIGINT)))", date=date, seconds=seconds)


def _build_date(date_format: str, cells: Sequence[exp.Expr], types: Sequence[pa.DataType]) -> exp.Expr:
    if date_format == "timestamp":
        return cells[0]
    if date_format == "placeholders":
        template = "CASE WHEN CAST(CAST($cell AS DATE) AS TEXT) NOT IN ($dates) THEN $cell END"
        return build_sql(template, cell=cells[0], dates=list(PLACEHOLDER_DATES))
    if date_format == "later_order":
        swapped = "TRY_STRPTIME(STRFTIME($cell, '%Y %d %m %H %M %S'), '%Y %m %d %H %M %S')"
        return build_sql(f"GREATEST($cell, {swapped})", cell=cells[0])
    if date_format == "serial" or date_format in MICROSECONDS_PER_EPOCH_UNIT:
        cell = build_sql("TRY_CAST($cell AS DOUBLE)", cell=cells[0]) if _is_text(types[0]) else cells[0]
        # Sources write 0 or -1 for a time that has not occurred.
        return _build_epoch(date_format, build_sql("CASE WHEN $cell > 0 THEN $cell END", cell=cell))
    text, *other_texts = map(_build_text, cells, types, strict=True)
    for other_text in other_texts:
        text = build_sql("$text || ' ' || $other", text=text, other=other_text)
    template = _TEXT_TEMPLATES.get(date_format, "CAST(TRY_STRPTIME($text, $pattern) AS TIMESTAMP)")
    return build_sql(template, text=text, pattern=date_format)


def _build_epoch(unit: str, number: exp.Expr) -> exp.Expr:
    if unit == "epoch_ns":
        return build_sql("TRY(MAKE_TIMESTAMP_NS(CAST($number AS BIGINT)))", number=number)
    if unit == "serial":
        unit, number = "epoch_s", build_sql("ROUND(($number - 25569) * 86400)", number=number)
    factor = MICROSECONDS_PER_EPOCH_UNIT[unit]
    return build_sql("TRY(MAKE_TIMESTAMP(CAST($number * $factor AS BIGINT)))", number=number, factor=factor)


def _is_text(arrow_type: pa.DataType) -> bool:
    return pa.types.is_large_string(arrow_type)


def _build_text(cell: exp.Expr, arrow_type: pa.DataType) -> exp.Expr:
    if pa.types.is_timestamp(arrow_type):
        return build_sql("CAST(CAST($cell AS DATE) AS TEXT)", cell=cell)
    return cell if _is_text(arrow_type) else build_sql("CAST(TRY_CAST($cell AS BIGINT) AS TEXT)", cell=cell)


def decode_start_times(time: TimeColumn, frame: pd.DataFrame) -> pd.DatetimeIndex:
    """Return the start of `time` in each row of `frame`. The result has a time zone if `is_zoned`."""
    if time.format == "timestamp":
        return pd.DatetimeIndex(frame[time.columns[0]])
    table = pa.table({str(index): to_arrow(frame[name]) for index, name in enumerate(time.columns)})
    expression = build_start_time(time, list(map(quote_column, table.column_names)), table.schema.types)
    with open_cursor() as cursor:
        values = cursor.from_arrow(table).select(expression.sql("duckdb")).to_arrow_table().column(0)
    return pd.DatetimeIndex(values.to_numpy(), tz="UTC" if is_zoned(time, table.schema.types) else None)
