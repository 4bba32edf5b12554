"""Helpers that depend on no other part of `kgfarm`: files, processes, frames and linear algebra."""
