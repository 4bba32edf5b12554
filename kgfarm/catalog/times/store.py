"""Stores each table's times in the graph, and reads them."""

import json
from collections.abc import Collection
from dataclasses import fields
from datetime import timedelta
from typing import Any

from kgfarm.catalog.groups.model import get_logical_tables
from kgfarm.catalog.keys.corrections import get_active_corrections
from kgfarm.catalog.keys.model import KeyColumns
from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.times.model import Period, TableTimes, TimeColumn, ValueTime
from kgfarm.graph import Graph
from kgfarm.utils.durations import format_duration, parse_duration
from kglids_ingest.rdf import Iri, TripleBuffer
lazy from kgfarm.catalog.times.inference import TimeInferrer

_TIME_FIELDS = ("event_time", "recorded_at", "valid_to", "end_time", "start_time")


def get_table_times(catalog: Catalog, table: Iri) -> TableTimes:
    """Return the times of the logical `table`. If the graph was derived without them, infer them now."""
    cache = catalog.graph.revision_cache.setdefault(TableTimes, {})
    if table not in cache:
        rows = catalog.graph.select_rows("table_times", table=table)
        cache[table] = deserialize_times(rows[0].times) if rows else _get_inferrer(catalog).infer_times(table)
    return cache[table]


def preload_table_times(catalog: Catalog) -> None:
    """Read the times of all tables with one query, for a caller that will need most of them."""
    cache = catalog.graph.revision_cache.setdefault(TableTimes, {})
    if len(cache) < len(catalog.tables):
        rows = catalog.graph.select_rows("table_times")
        cache |= {row.table: deserialize_times(row.times) for row in rows if row.table not in cache}


def _get_inferrer(catalog: Catalog) -> TimeInferrer:
    if "time_inferrer" not in (cache := catalog.graph.revision_cache):
        cache["time_inferrer"] = TimeInferrer(catalog, get_active_corrections(catalog.graph))
    return cache["time_inferrer"]


def read_time_notes(graph: Graph, changed_tables: Collection[Iri]) -> list[tuple[str, str]]:
    """Return the name and a note for each of `changed_tables` whose times are unresolved or have invalid cells."""
    tables = get_logical_tables(graph)
    iris = {tables.group_by_member[iri].iri if iri in tables.group_by_member else iri for iri in changed_tables}
    rows = graph.select_rows("table_times", table=sorted(iri for iri in iris if iri in tables))
    times = {tables[row.table].name: deserialize_times(row.times) for row in rows}
    return [(name, note) for name, each in times.items() for note in (*each.notes, each.unresolved) if note]


def add_time_triples(triples: TripleBuffer, table: Iri, times: TableTimes) -> None:
    """Add `times` as JSON, and as links between columns for queries."""
    properties = {
        "farm:hasTimeModel": serialize_times(times),
        "farm:hasTimeEvidence": times.evidence,
        "farm:inheritsTimeFrom": sorted({key.parent for key in times.parent_keys}),
    }
    triples.add(table, "", properties)
    for name, value_time in times.value_times.items():
        triples.add(table / name, "", {"farm:isAvailableAt": [table / each for each in value_time.time.columns]})
    for name, evidence in times.summaries.items():
        triples.add(table / name, "", {"farm:hasSummaryEvidence": evidence})


def serialize_times(times: TableTimes) -> str:
    changed = {field.name: value for field in fields(times) if (value := getattr(times, field.name)) != field.default}
    return json.dumps(changed, default=_encode_value, separators=(",", ":"), sort_keys=True)


def _encode_value(value: Any) -> Any:
    return format_duration(value) if isinstance(value, timedelta) else vars(value)


def deserialize_times(text: str) -> TableTimes:
    def parse_time(entry: dict[str, Any]) -> TimeColumn:
        period = entry["period"] and Period(entry["period"])
        return TimeColumn(tuple(entry["columns"]), entry["format"], period, entry.get("has_short_year", False))

    parsers: dict[str, Any] = dict.fromkeys(_TIME_FIELDS, parse_time) | {
        "parent_keys": lambda keys: tuple(
            KeyColumns(Iri(child), tuple(child_columns), Iri(parent), tuple(parent_columns))
            for child, child_columns, parent, parent_columns in keys
        ),
        "value_times": lambda entries: frozendict(
            {name: ValueTime(**entry | {"time": parse_time(entry["time"])}) for name, entry in entries.items()}
        ),
        "summaries": frozendict,
        "delay": lambda delay: parse_duration("delay", delay),
        "column_delays": lambda delays: frozendict(
            {name: parse_duration("delay", each) for name, each in delays.items()}
        ),
        "notes": tuple,
        "unverified_columns": tuple,
    }
    entries = json.loads(text).items()
    return TableTimes(**{name: parsers[name](value) if name in parsers else value for name, value in entries})
