"""Frames as text, with spreadsheet formulas and terminal control characters escaped."""

import re
import shutil
import sys
import textwrap
from itertools import zip_longest

import click
import pandas as pd

from kgfarm.utils.csv_escaping import escape_formula

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_SEPARATOR = "  "
_MIN_WRAP_WIDTH = 24
"""A narrower wrapped column is harder to read than one line per cell."""


def print_frame(frame: pd.DataFrame, output_format: str = "table", *, err: bool = False) -> None:
    """Print `frame`. The table format wraps to a terminal's width, and uses one line per row in a file or pipe."""
    if output_format == "json":
        text = frame.to_json(orient="records", date_format="iso", double_precision=15, default_handler=str)
    elif output_format == "csv":
        cells = _join_list_cells(frame).map(escape_formula)
        text = cells.to_csv(index=False, header=list(map(escape_formula, cells)), lineterminator="\n")[:-1]
    else:
        is_terminal = (sys.stderr if err else sys.stdout).isatty()
        text = format_table(frame, shutil.get_terminal_size().columns if is_terminal else sys.maxsize)
    click.echo(text, err=err)


def format_table(frame: pd.DataFrame, line_width: int) -> str:
    """Align the columns of `frame`. To fit `line_width`, omit empty columns and wrap wide ones, but never truncate."""
    columns = {name: [str(name), *map(_format_cell, cells)] for name, cells in _join_list_cells(frame).items()}
    widths = {name: max(map(len, column)) for name, column in columns.items()}
    if len(frame) and _get_table_width(widths, line_width) > line_width:
        widths = {name: width for name, width in widths.items() if any(columns[name][1:])}
    rows = list(zip(*(columns[name] for name in widths), strict=True))
    wrap_width = min(max(widths.values(), default=0), line_width)
    while _get_table_width(widths, wrap_width) > line_width and wrap_width > _MIN_WRAP_WIDTH:
        wrap_width -= 1
    if len(rows) > 1 and _get_table_width(widths, wrap_width) > line_width:
        return "\n\n".join(_format_record(rows[0], row, line_width) for row in rows[1:])
    layout = [
        (min(width, wrap_width), str.rjust if pd.api.types.is_numeric_dtype(frame[name]) else str.ljust)
        for name, width in widths.items()
    ]
    lines = []
    for row in rows:
        for cells in zip_longest(*(_wrap_cell(cell, wrap_width) for cell in row), fillvalue=""):
            padded_cells = (pad(cell, width) for cell, (width, pad) in zip(cells, layout, strict=True))
            lines.append(_SEPARATOR.join(padded_cells).rstrip())
    return "\n".join(lines)


def _get_table_width(widths: dict[object, int], wrap_width: int) -> int:
    return sum(min(width, wrap_width) + len(_SEPARATOR) for width in widths.values()) - len(_SEPARATOR)


def _format_record(header: tuple[str, ...], row: tuple[str, ...], line_width: int) -> str:
    """Format `row` vertically, with each non-empty cell after its column name."""
    indent = max(map(len, header)) + len(_SEPARATOR)
    return "\n".join(
        name.ljust(indent) + f"\n{' ' * indent}".join(_wrap_cell(cell, max(line_width - indent, _MIN_WRAP_WIDTH)))
        for name, cell in zip(header, row, strict=True)
        if cell
    )


def _wrap_cell(cell: str, width: int) -> list[str]:
    return [cell] if len(cell) <= width else textwrap.wrap(cell, width, break_on_hyphens=False)


def _join_list_cells(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype(object).map(lambda cell: ", ".join(map(str, cell)) if isinstance(cell, list) else cell)


def _format_cell(cell: object) -> str:
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, float):
        return f"{cell:.4g}" if abs(cell) < 1000 else f"{cell:.10g}"
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], str(cell))
