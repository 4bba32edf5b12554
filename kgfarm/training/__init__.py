"""Trains classifiers on the rows of named queries, and keeps the registry of pretrained and workspace models."""
