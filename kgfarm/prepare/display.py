"""Frames that a notebook renders with a bar chart. Any pandas operation on one returns an ordinary frame."""

from html import escape
from typing import Any, ClassVar

import pandas as pd

from kgfarm.prepare.data.column_table import ColumnTable

MAX_DISPLAY_ROWS = 40
_CELL_STYLE = "text-align:left;vertical-align:top;padding:2px 8px"


class BarChartFrame(pd.DataFrame):
    _metadata: ClassVar[list[str]] = ["_bar_column", "_footer"]
    _bar_column = ""
    _footer: BarChartFrame | None = None

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, bar_column: str, footer: BarChartFrame | None = None) -> BarChartFrame:
        """Return `frame` with a bar for each value of `bar_column`, and `footer` rendered below it."""
        chart = cls(frame)
        chart._bar_column, chart._footer = bar_column, footer
        return chart

    def _repr_html_(self) -> str:
        max_value = self[self._bar_column].max() if self._bar_column in self else 0
        rows = ["".join(f'<th style="{_CELL_STYLE}">{escape(str(name))}</th>' for name in ["", *self.columns])]
        for label, *values in self.head(MAX_DISPLAY_ROWS).itertuples():
            cells = [_render_value(label)]
            for name, value in zip(self, values, strict=True):
                cells.append(_render_bar(value, max_value) if name == self._bar_column else _render_value(value))
            rows.append("".join(f'<td style="{_CELL_STYLE}">{cell}</td>' for cell in cells))
        html = f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
        if len(self) > MAX_DISPLAY_ROWS:
            html += f"<p>And {len(self) - MAX_DISPLAY_ROWS:,} more rows.</p>"
        return html + (self._footer._repr_html_() if self._footer is not None and len(self._footer) else "")


def build_null_chart(table: ColumnTable) -> BarChartFrame:
    """Return the null fraction of each column that has nulls, in descending order."""
    fractions = [(name, float(column.null_mask.mean())) for name, column in table.items()]
    rows = sorted((row for row in fractions if row[1]), key=lambda row: -row[1])
    return BarChartFrame.from_frame(pd.DataFrame(rows, columns=["column", "missing"]), "missing")


def _render_bar(value: Any, max_value: float) -> str:
    if pd.isna(value):
        return ""
    width = 100 * max(value, 0) / max_value if max_value > 0 else 0
    bar = f'<svg width="104" height="10"><rect width="{width:.1f}" height="10" fill="#3b82c4"/></svg>'
    return f'<span style="white-space:nowrap">{bar}{_render_value(value)}</span>'


def _render_value(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items() if key != "terms"]
    if isinstance(value, list):
        value = ", ".join(map(str, value[:8])) + (f" and {len(value) - 8:,} more" if len(value) > 8 else "")
    if isinstance(value, float):
        return "" if pd.isna(value) else f"{value:.3g}"
    return escape(str(value))
