"""Scores features by their dependence on the target."""
