"""Renders a feature set as HTML for a notebook: its join paths, its most important features and its exclusions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from html import escape

from kgfarm.catalog.keys.name_matching import get_table_title
from kgfarm.features.definitions import CutoffTime, InputColumn, JoinedFeature, Transform
from kgfarm.synthesis.specification import FeatureSetSpec, format_sentence

type JoinPath = tuple[tuple[str, str], ...]
"""The label of each node from a column of the labels to a table, with the columns on which it is joined."""

_MAX_FEATURES, _MAX_PATHS, _MAX_EXCLUSIONS, _MAX_LABEL_LENGTH = 20, 16, 40, 20
_NODE_WIDTH, _NODE_HEIGHT, _COLUMN_WIDTH, _ROW_HEIGHT = 150, 38, 200, 48
_COLOR = "#3b82c4"
_CELL_STYLE = "text-align:left;vertical-align:top;padding:2px 8px;overflow-wrap:anywhere"


def render_feature_set(title: str, spec: FeatureSetSpec) -> str:
    features, max_importance = spec.features[:_MAX_FEATURES], max(feature.importance for feature in spec.features)
    rows = [
        (
            escape(feature.name).replace("_", "_<wbr/>"),
            _render_bar(feature.importance, max_importance),
            escape(format_sentence(feature.description)) + ("" if feature.is_verified else " <i>Unverified.</i>"),
        )
        for feature in features
    ]
    summary = f"{len(spec.features)} features for {spec.target}. Validation {spec.metric}: {spec.score:.3f}."
    html = f"<p><b>{escape(title)}</b><br/>{escape(summary)}</p>{_render_paths(spec)}"
    html += _render_table(("feature", "importance", "description"), rows, len(spec.features))
    if exclusions := [[escape(cell or "") for cell in row] for row in spec.exclusions[:_MAX_EXCLUSIONS]]:
        table = _render_table(("table", "column", "reason"), exclusions, len(spec.exclusions))
        html += f"<details><summary>Exclusions: {len(spec.exclusions)}</summary>{table}</details>"
    # The classes keep MathJax from reading dollar signs in names as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def _render_table(headings: Sequence[str], rows: Sequence[Sequence[str]], total_count: int) -> str:
    lines = ["".join(f'<th style="{_CELL_STYLE};white-space:nowrap">{heading}</th>' for heading in headings)]
    lines += ["".join(f'<td style="{_CELL_STYLE}">{cell}</td>' for cell in row) for row in rows]
    footer = f"<p>And {total_count - len(rows)} more.</p>" if total_count > len(rows) else ""
    return f'<table style="table-layout:auto">{"".join(f"<tr>{line}</tr>" for line in lines)}</table>{footer}'


def _render_bar(value: float, max_value: float) -> str:
    width = 80 * value / max_value if max_value else 0
    bar = f'<svg width="84" height="10"><rect width="{width:.1f}" height="10" fill="{_COLOR}"/></svg>'
    return f'<span style="white-space:nowrap">{bar}{value:.1%}</span>'


def _find_paths(feature: object, time_column: str) -> list[JoinPath]:
    if isinstance(feature, InputColumn | CutoffTime):
        return [((feature.name if isinstance(feature, InputColumn) else time_column, ""),)]
    if isinstance(feature, Transform):
        paths = [*_find_paths(part, time_column) for part in feature.inputs]
        return list(dict.fromkeys(path for path in paths if len(path) > 1)) or paths
    if not isinstance(feature, JoinedFeature):
        return []
    rows = feature.rows
    steps = [(rows.table, rows.key), *((join.table, join.right_on) for join in rows.joins)]
    nodes = tuple((get_table_title(table), ", ".join(columns)) for table, columns in steps)
    return [path + nodes for path in _find_paths(feature.keys[0], time_column)]


def _render_paths(spec: FeatureSetSpec) -> str:
    """A node shows the importance of the features whose path ends there, and an edge that of all beyond it."""
    importances = defaultdict[JoinPath, float](float)
    for feature in spec.features:
        for path in (paths := _find_paths(feature.definition, spec.time_column or "")):
            importances[path] += feature.importance / len(paths)
    totals = defaultdict[JoinPath, float](float)
    for path in sorted(importances, key=importances.__getitem__, reverse=True)[:_MAX_PATHS]:
        for length in range(1, len(path) + 1):
            totals[path[:length]] += importances[path]
    positions: dict[JoinPath, tuple[int, int]] = {}
    row_index, previous_length = -1, 0
    for path in sorted(totals, key=lambda path: [(-totals[path[:end]], path[:end]) for end in range(1, len(path) + 1)]):
        row_index += len(path) <= previous_length or row_index < 0
        positions[path], previous_length = (1 + _COLUMN_WIDTH * (len(path) - 1), 1 + _ROW_HEIGHT * row_index), len(path)
    shapes = [_render_edge(positions[path[:-1]], positions[path], totals[path]) for path in positions if len(path) > 1]
    shapes += [_render_node(path, position, importances.get(path)) for path, position in positions.items()]
    return _wrap_svg(shapes, positions.values())


def _wrap_svg(shapes: Sequence[str], positions: Iterable[tuple[int, int]]) -> str:
    x, y = map(max, zip((0, 0), *positions, strict=True))
    width, height = x + _NODE_WIDTH + 1, y + _ROW_HEIGHT
    return (
        f'<svg role="img" aria-label="Join paths and their importances" viewBox="0 0 {width} {height}" width="{width}" '
        f'style="max-width:100%;font:12px sans-serif" fill="currentColor">{"".join(shapes)}</svg>'
    )


def _render_edge(start: tuple[int, int], end: tuple[int, int], importance: float) -> str:
    x1, y1, x2, y2 = start[0] + _NODE_WIDTH, start[1] + _NODE_HEIGHT // 2, end[0], end[1] + _NODE_HEIGHT // 2
    middle = (x1 + x2) // 2
    return (
        f'<path d="M{x1} {y1}C{middle} {y1} {middle} {y2} {x2} {y2}" fill="none" stroke="{_COLOR}" '
        f'stroke-opacity="0.6" stroke-width="{1 + 11 * importance:.1f}"/>'
    )


def _render_node(path: JoinPath, position: tuple[int, int], importance: float | None) -> str:
    (label, columns), (x, y) = path[-1], position
    detail = f"on {columns}" if columns else "in the labels"
    share = "" if importance is None else f"{importance:.0%}" if importance >= 0.005 else "&lt;1%"
    box = f'x="{x}" y="{y}" height="{_NODE_HEIGHT}" rx="4"'
    return (
        f"<g><title>{escape(f'{label} {detail}')}</title>"
        f'<rect {box} width="{_NODE_WIDTH * (importance or 0):.1f}" fill="{_COLOR}" fill-opacity="0.25"/>'
        f'<rect {box} width="{_NODE_WIDTH}" fill="none" stroke="{_COLOR}"/>'
        f'<text x="{x + 6}" y="{y + 15}" font-weight="bold">{_shorten_label(label)}</text>'
        f'<text x="{x + 6}" y="{y + 31}" font-size="10" opacity="0.75">{_shorten_label(detail)}</text>'
        f'<text x="{x + _NODE_WIDTH - 5}" y="{y + 31}" text-anchor="end">{share}</text></g>'
    )


def _shorten_label(text: str) -> str:
    return escape(text if len(text) <= _MAX_LABEL_LENGTH else f"{text[: _MAX_LABEL_LENGTH - 1]}…")
