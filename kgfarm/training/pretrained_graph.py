"""The bundled graphs that the pretrained models were trained on. They are never loaded into a workspace's graph."""

from collections.abc import Mapping
from pathlib import Path
lazy import lzma

lazy import pyoxigraph as ox

from kgfarm.graph import Graph
from kgfarm.utils.atomic_io import write_atomically
from kglids_ingest.rdf import Iri, TripleBuffer
lazy from kgfarm.graph.embedded import OxigraphGraph, serialize_trig

PRETRAINED_DIRECTORY = Path(__file__).parent / "starter"
"""Contains a record and an artifact for each pretrained model, and the bundled graphs."""


def serialize_graphs(graphs: Mapping[Iri, TripleBuffer]) -> bytes:
    return serialize_trig({iri: triples.lines for iri, triples in graphs.items()})


def load_in_memory_graph(trig: bytes) -> Graph:
    store = ox.Store()
    store.bulk_load(trig, ox.RdfFormat.TRIG)
    return OxigraphGraph(store)


def save_pretrained_graph(
    name: str, graphs: Mapping[Iri, TripleBuffer], directory: Path = PRETRAINED_DIRECTORY
) -> None:
    write_atomically(directory / f"{name}.trig.xz", lzma.compress(serialize_graphs(graphs)))


def load_pretrained_graph(name: str, directory: Path = PRETRAINED_DIRECTORY) -> Graph:
    return load_in_memory_graph(lzma.decompress((directory / f"{name}.trig.xz").read_bytes()))
