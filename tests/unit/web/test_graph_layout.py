import re
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from kgfarm.web.graph_layout import DiagramEdge, DiagramNode, compute_layout

PORTS = st.tuples(st.integers(0, 9), st.sampled_from([None, "id", "a" * 50]))
"""A node's index, and the row at which an edge attaches."""


def build_diagram(port_pairs):
    nodes = [DiagramNode(f"table {index}") for index in range(10)]
    edges = [
        DiagramEdge(nodes[source_index], source_row, nodes[target_index], target_row, "")
        for (source_index, source_row), (target_index, target_row) in port_pairs
    ]
    return compute_layout(edges)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(PORTS, PORTS), max_size=20))
def test_nodes_do_not_overlap_and_edges_attach_to_their_rows(port_pairs):
    diagram = build_diagram(port_pairs)
    assert len(diagram.nodes) == len({index for pair in port_pairs for index, _ in pair})
    for node in diagram.nodes:
        assert 0 <= node.x <= diagram.width - node.width
        assert 0 <= node.y <= diagram.height - node.height
    for first, second in combinations(diagram.nodes, 2):
        assert first.x != second.x or first.y + first.height < second.y or second.y + second.height < first.y
    for edge in diagram.edges:
        coordinates = list(map(float, re.findall(r"[\d.]+", edge.svg_path)))
        for (x, y), node, row in [
            (coordinates[:2], edge.source, edge.source_row),
            (coordinates[-2:], edge.target, edge.target_row),
        ]:
            assert x in (node.x, node.x + node.width)
            assert y == node.y + node.get_port_offset(row)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(PORTS, PORTS), max_size=20))
def test_every_edge_of_an_acyclic_graph_points_right(port_pairs):
    diagram = build_diagram([(source, target) for source, target in port_pairs if source[0] < target[0]])
    assert all(edge.source.x < edge.target.x for edge in diagram.edges)
