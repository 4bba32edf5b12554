"""Converts tables and pipelines to the triples of the LiDS graph, without opening a store."""
