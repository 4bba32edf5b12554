"""Runs expensive operators on a few tables of a dataset, and predicts their output for the others."""
