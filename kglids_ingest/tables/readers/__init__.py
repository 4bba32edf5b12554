"""Reads each file format into chunks of untyped columns."""
