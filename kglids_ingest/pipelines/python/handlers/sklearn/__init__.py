"""Handlers for scikit-learn calls."""
