"""A two-dimensional scatter plot of the table embeddings."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgfarm.catalog.tables import TableRecord, get_tables
from kgfarm.web.pages.request_context import RequestContext, register_page
from kgfarm.web.render import truncate_label

_PLOT_SIZE = np.array([1200, 640])
_MARGIN = np.array([90, 40])
_COLOR_COUNT = 8
_MAX_LABELS = 80
_CHARACTER_WIDTH, _LINE_HEIGHT, _MARKER_RADIUS = 6.2, 14, 5
_LABEL_OFFSET = 15
"""The vertical distance from a marker to the center of its label."""


@dataclass(frozen=True)
class PlotPoint:
    table: TableRecord
    x: float
    y: float
    radius: float
    label: str
    is_labeled: bool


@register_page("/map", "embedding_plot.html", "Map")
def show_embedding_plot(context: RequestContext) -> dict[str, Any]:
    projection, tables = context.farm.map_tables(), get_tables(context.graph)
    points = compute_points([tables.find(name) for name in projection["table"]], projection[["x", "y"]].to_numpy(float))
    largest_datasets = Counter(point.table.dataset_name for point in points).most_common(_COLOR_COUNT)
    colors = {name: index for index, (name, _) in enumerate(largest_datasets)}
    return {"points": points, "omitted_count": len(tables) - len(points), "size": _PLOT_SIZE, "colors": colors}


def compute_points(tables: list[TableRecord], coordinates: np.ndarray) -> list[PlotPoint]:
    """Scale `coordinates` to the plot. Tables with more rows are drawn first, and have priority for a label."""
    if not tables:
        return []
    span = np.ptp(coordinates, axis=0)
    scaled = np.divide(coordinates - coordinates.min(axis=0), span, out=np.full_like(coordinates, 0.5), where=span > 0)
    positions = (_MARGIN + scaled * (_PLOT_SIZE - 2 * _MARGIN)).round(1)
    points: list[PlotPoint] = []
    labeled_points: list[PlotPoint] = []
    for table, (x, y) in sorted(zip(tables, positions.tolist(), strict=True), key=lambda pair: -pair[0].row_count):
        label = truncate_label(table.name.removeprefix(f"{table.dataset_name}/"))
        is_labeled = len(labeled_points) < _MAX_LABELS and not _has_overlap(label, x, y, labeled_points, positions)
        points.append(PlotPoint(table, x, y, round(3 + np.log10(table.row_count + 1), 1), label, is_labeled))
        if is_labeled:
            labeled_points.append(points[-1])
    return points


def _has_overlap(label: str, x: float, y: float, labeled_points: list[PlotPoint], positions: np.ndarray) -> bool:
    """Return whether `label`, drawn above (`x`, `y`), would overlap another label or any marker."""
    half_width = _CHARACTER_WIDTH * len(label) / 2
    overlaps_label = any(
        abs(y - point.y) <= _LINE_HEIGHT and abs(x - point.x) <= half_width + _CHARACTER_WIDTH * len(point.label) / 2
        for point in labeled_points
    )
    is_near = np.abs(positions - [x, y - _LABEL_OFFSET]) < np.array([half_width, _LINE_HEIGHT / 2]) + _MARKER_RADIUS
    return overlaps_label or bool(is_near.all(axis=1).any())
