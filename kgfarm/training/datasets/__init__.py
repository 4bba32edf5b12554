"""Turns the rows of each training query into features, labels and sample weights."""
