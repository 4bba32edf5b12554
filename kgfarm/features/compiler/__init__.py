"""Compiles feature definitions to one SQLGlot query, without I/O."""
