"""Infers the logical type and the format of each column, and converts its cells."""
