"""Infers, stores and decodes the time at which each value of a table becomes available."""
