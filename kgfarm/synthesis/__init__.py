"""Builds labels, and searches for the features that predict them."""
