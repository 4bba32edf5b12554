"""Entities and feature views: what each table describes, and the event time of its rows."""
