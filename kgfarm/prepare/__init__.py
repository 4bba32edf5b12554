"""Prepares a table for a model: recommends steps, validates them in trials, and fits them as one plan."""

from kgfarm.prepare.plan import Plan
from kgfarm.prepare.preparer import Preparer

__all__ = ["Plan", "Preparer"]
