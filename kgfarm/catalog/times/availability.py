"""Describes the time that governs a table's rows, and each of its columns."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.times.model import TableTimes, TimeColumn
from kgfarm.catalog.times.store import get_table_times
from kgfarm.utils.durations import format_duration
from kglids_ingest.rdf import Iri


class ColumnAvailability(NamedTuple):
    table: str
    column: str
    time: str | None
    rule: str
    delay: str | None
    availability: str
    evidence: str


def get_effective_times(catalog: Catalog, table: Iri) -> TableTimes:
    """Return the times of `table`, with the delay and the status that it inherits through its first parent key."""
    times = get_table_times(catalog, table)
    if not times.parent_keys:
        return times
    parent = get_effective_times(catalog, times.parent_keys[0].parent)
    is_verified = times.is_verified and parent.is_verified
    return replace(times, delay=times.delay + parent.delay, is_verified=is_verified, unresolved=parent.unresolved)


def get_status(times: TableTimes) -> str:
    if times.unresolved:
        return "unresolved"
    return "verified" if (times.event_time or times.parent_keys) and times.is_verified else "unverified"


def describe_row_time(catalog: Catalog, table: Iri) -> str | None:
    times = get_table_times(catalog, table)
    if times.parent_keys:
        parent = times.parent_keys[0].parent
        label, description = catalog.tables.get_label(parent), describe_row_time(catalog, parent)
        return description and (
            description if get_table_times(catalog, parent).parent_keys else f"{label}: {description}"
        )
    row_times = filter(None, (times.event_time, times.recorded_at, times.start_time))
    description = " and ".join(map(_describe_time, row_times))
    return (f"{description}, until {_describe_time(times.valid_to)}" if times.valid_to else description) or None


def _describe_time(time: TimeColumn) -> str:
    return f"{time.label} (end of {time.period})" if time.period else time.label


def _get_row_rule(times: TableTimes) -> str:
    rules = {
        "unresolved": times.unresolved,
        "validity interval": times.valid_to,
        "period": times.event_time and times.event_time.period,
        "event time": times.event_time,
        "parent event": times.parent_keys,
        "start time": times.start_time,
    }
    return next((rule for rule, applies in rules.items() if applies), "no time")


def list_column_availability(catalog: Catalog, table: Iri) -> Iterator[ColumnAvailability]:
    times, label = get_effective_times(catalog, table), catalog.tables.get_label(table)
    row_time, evidence = describe_row_time(catalog, table), times.unresolved or times.evidence
    for name in catalog[table].columns:
        delay = times.delay + times.column_delays.get(name, timedelta(0))
        delay_text = format_duration(delay) if delay else None
        row = ColumnAvailability(label, name, row_time, _get_row_rule(times), delay_text, get_status(times), evidence)
        if name in times.summaries:
            reason = times.summaries[name]
            row = row._replace(time=None, rule="summary", availability="excluded", evidence=f"I{reason[1:]}.")
        elif not times.unresolved and (value_time := times.value_times.get(name)):
            row = row._replace(
                time=_describe_time(value_time.time),
                rule="tied to a date" if value_time.is_tied else "own date",
                availability="verified" if times.is_verified else "unverified",
                evidence=f"{name} {value_time.evidence or 'is unknown until it has passed'}.",
            )
        elif name in times.unverified_columns and not times.unresolved:
            row = row._replace(availability="unverified", evidence=f"{name} may become known after its row.")
        yield row
