"""The embedded and remote RDF stores, and the named queries that read them."""

from kgfarm.graph.base import Graph, GraphWriter, Store, cache_per_catalog, cache_per_revision

__all__ = ["Graph", "GraphWriter", "Store", "cache_per_catalog", "cache_per_revision"]
