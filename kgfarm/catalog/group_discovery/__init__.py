"""Finds the tables that form groups, and writes each group with its merged profile to the graph."""
