"""Helpers and data generators that tests share."""
