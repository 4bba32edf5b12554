"""Defines features, compiles them to SQL and computes them: the only engine that joins or aggregates tables."""
