"""A layered, left-to-right layout of a directed graph, which templates/diagram.html draws."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

HEADER_HEIGHT, _ROW_HEIGHT = 30, 20
MAX_LABEL_LENGTH = 32
_CHARACTER_WIDTH, _PADDING = 7.3, 24
_LAYER_SPACING, _NODE_SPACING, _MARGIN = 64, 18, 28
_SWEEP_COUNT = 12


@dataclass(eq=False)
class DiagramNode:
    """A titled box of rows. A node with no title is a dummy node, through which an edge crosses a layer."""

    title: str = ""
    href: str = ""
    rows: list[str] = field(default_factory=list)
    is_current: bool = False
    x: float = 0
    y: float = 0
    width: float = 0

    @property
    def height(self) -> int:
        return HEADER_HEIGHT + _ROW_HEIGHT * len(self.rows) + 6 * bool(self.rows) if self.title else 0

    def get_port_offset(self, row: str | None) -> float:
        """Return the distance from the top at which an edge attaches to `row`, or to the title if it is None."""
        if row is None:
            return min(HEADER_HEIGHT, self.height) / 2
        return HEADER_HEIGHT + 3 + _ROW_HEIGHT * (self.rows.index(row) + 0.5)


@dataclass(eq=False)
class DiagramEdge:
    source: DiagramNode
    source_row: str | None
    target: DiagramNode
    target_row: str | None
    title: str
    is_dashed: bool = False
    svg_path: str = ""


@dataclass(frozen=True)
class Diagram:
    nodes: list[DiagramNode]
    edges: list[DiagramEdge]
    width: int
    height: int


type _Port = tuple[DiagramNode, float]


def compute_layout(edges: list[DiagramEdge]) -> Diagram:
    """Position the nodes that `edges` connect, after adding the rows that the edges name to each node."""
    nodes: dict[DiagramNode, None] = {}
    for edge in edges:
        for node, row in ((edge.target, edge.target_row), (edge.source, edge.source_row)):
            nodes[node] = None
            if row is not None and row not in node.rows:
                node.rows.append(row)
    ranks = _assign_ranks(list(nodes), edges)
    routes = _route_edges(edges, ranks)
    layers = [[node for node in ranks if ranks[node] == rank] for rank in sorted(set(ranks.values()), reverse=True)]
    _assign_y_coordinates(layers, routes.values())
    top, x = min((node.y for node in ranks), default=0), float(_MARGIN)
    for layer in layers:
        label_length = max(len(label) for node in layer for label in [node.title, *node.rows])
        width = round(min(label_length, MAX_LABEL_LENGTH) * _CHARACTER_WIDTH + _PADDING)
        for node in layer:
            node.x, node.y, node.width = x, round(node.y - top + _MARGIN), width
        x += width + _LAYER_SPACING
    for edge, route in routes.items():
        edge.svg_path = _format_svg_path(route)
    bottom = max((node.y + node.height for node in ranks), default=0)
    return Diagram(list(nodes), edges, round(x - _LAYER_SPACING + 1.5 * _MARGIN), round(bottom + _MARGIN))


def _assign_ranks(nodes: list[DiagramNode], edges: list[DiagramEdge]) -> dict[DiagramNode, int]:
    """Return each node's layer, counted from the right. Only edges that close a cycle point left."""
    successors, predecessors = defaultdict(list), defaultdict(list)
    for edge in edges:
        successors[edge.source].append(edge.target)
        predecessors[edge.target].append(edge.source)
    ranks: dict[DiagramNode, int] = {}
    visited: set[DiagramNode] = set()

    def visit_node(node: DiagramNode) -> None:
        if node not in visited:
            visited.add(node)
            for successor in successors[node]:
                visit_node(successor)
            ranks[node] = 1 + max((ranks.get(successor, -1) for successor in successors[node]), default=-1)

    for node in nodes:
        visit_node(node)
    # A node moves toward its predecessors if that shortens more edges than it lengthens.
    for node in sorted(ranks, key=ranks.__getitem__, reverse=True):
        left_ranks = [ranks[other] for other in predecessors[node] + successors[node] if ranks[other] > ranks[node]]
        if len(left_ranks) > len(successors[node]):
            ranks[node] = min(left_ranks) - 1
    return ranks


def _route_edges(edges: list[DiagramEdge], ranks: dict[DiagramNode, int]) -> dict[DiagramEdge, list[_Port]]:
    """Return each edge's port in every layer. Edges to one port share dummy nodes, which are added to `ranks`."""
    dummy_nodes: dict[tuple[DiagramNode, str | None, int], DiagramNode] = defaultdict(DiagramNode)
    routes = {}
    for edge in edges:
        source_rank, target_rank = ranks[edge.source], ranks[edge.target]
        step = 1 if target_rank > source_rank else -1
        ports = [(edge.source, edge.source.get_port_offset(edge.source_row))]
        for rank in range(source_rank + step, target_rank, step):
            ranks[dummy_node := dummy_nodes[edge.target, edge.target_row, rank]] = rank
            ports.append((dummy_node, 0))
        routes[edge] = [*ports, (edge.target, edge.target.get_port_offset(edge.target_row))]
    return routes


def _assign_y_coordinates(layers: list[list[DiagramNode]], routes: Iterable[list[_Port]]) -> None:
    """Sweep over `layers` in alternating directions, moving each node to the barycenter of its neighbors' ports."""
    neighbors: dict[DiagramNode, list[_Port]] = defaultdict(list)
    for route in routes:
        for (source, source_offset), (target, target_offset) in pairwise(route):
            if source is not target:
                neighbors[source].append((target, target_offset - source_offset))
                neighbors[target].append((source, source_offset - target_offset))
    fixed_nodes: set[DiagramNode] = set()
    for sweep in range(_SWEEP_COUNT):
        # Early sweeps consider only the previous layer, so that nodes can be reordered freely.
        for layer in layers if sweep % 2 else layers[::-1]:
            for node in layer:
                if aligned_ys := [other.y + offset for other, offset in neighbors[node] if other in fixed_nodes]:
                    node.y = fmean(aligned_ys)
            layer.sort(key=lambda node: node.y + node.height / 2)
            _remove_overlaps(layer)
            fixed_nodes = set(layer) if sweep < _SWEEP_COUNT / 2 else set(neighbors)


def _remove_overlaps(layer: list[DiagramNode]) -> None:
    """Separate the nodes with minimal displacement, by the pool-adjacent-violators algorithm."""
    blocks: list[list[float]] = []
    offsets, offset = [], 0
    for node in layer:
        offsets.append(offset)
        blocks.append([node.y - offset])
        offset += node.height + _NODE_SPACING
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    block_tops = [*[fmean(block)] * len(block) for block in blocks]
    for node, top, offset in zip(layer, block_tops, offsets, strict=True):
        node.y = top + offset


def _format_svg_path(route: list[_Port]) -> str:
    curves = []
    for (source, source_offset), (target, target_offset) in pairwise(route):
        y, next_y = source.y + source_offset, target.y + target_offset
        if source is target:
            x = source.x + source.width
            return f"M{x} {y}C{x + 40} {y} {x + 40} {next_y} {x} {next_y}"
        x, next_x = (source.x + source.width, target.x) if source.x < target.x else (source.x, target.x + target.width)
        middle_x = (x + next_x) / 2
        curves.append(f"{x} {y}C{middle_x} {y} {middle_x} {next_y} {next_x} {next_y}")
    return "M" + "L".join(curves)
