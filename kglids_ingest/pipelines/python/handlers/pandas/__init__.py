"""Handlers for pandas and NumPy calls."""
