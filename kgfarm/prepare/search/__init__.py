"""Searches for a plan by cross-validating candidate changes with a proxy model."""
