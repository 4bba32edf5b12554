"""Ranks preparation operations for column profiles, from past usage, trained models and rules."""
