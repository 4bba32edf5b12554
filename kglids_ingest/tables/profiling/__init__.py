"""Computes the statistics, sketch and embedding of each column."""
