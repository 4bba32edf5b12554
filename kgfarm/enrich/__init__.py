"""Finds the tables that a frame can be joined to, and joins their features with point-in-time correctness."""

lazy from kgfarm.enrich.enricher import Enricher

__all__ = ["Enricher"]
