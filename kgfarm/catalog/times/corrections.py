"""Validates users' changes to a table's times, and converts them to corrections."""

from collections.abc import Sequence
from typing import Any, Literal

from kgfarm.catalog.keys.corrections import Correction
from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.times.candidates import read_candidate
from kgfarm.catalog.times.formats import AMBIGUOUS_ORDER
from kgfarm.catalog.times.hints import read_time_hints
from kgfarm.catalog.times.own_times import PROBLEM_HINTS
from kgfarm.catalog.times.rows import Rows
from kgfarm.catalog.times.store import get_table_times
from kgfarm.utils.durations import format_duration, parse_duration
from kglids_ingest.errors import InputError
from kglids_ingest.rdf import Iri

type TimeNames = str | Sequence[str] | None


def make_event_time_correction(
    catalog: Catalog, iri: Iri, event_time: TimeNames, recorded_at: TimeNames, valid_to: TimeNames | Literal[False]
) -> Correction:
    table = catalog[iri]
    event_names = _validate_time(catalog, iri, "event_time", event_time)
    other_names = {
        "recorded_at": _validate_time(catalog, iri, "recorded_at", recorded_at),
        "valid_to": _validate_time(catalog, iri, "valid_to", valid_to or None),
    }
    for parameter, names in other_names.items():
        if names and event_names in ([], names):
            raise InputError(
                f"event_time must be a column of {table.name!r} other than {parameter}, got {event_time!r}."
            )
    value = [names[0] if len(names) == 1 else names or None for names in (event_names, *other_names.values())]
    return Correction("times", iri, None, value[:2] if valid_to is None else [*value[:2], value[2] or False])


def _validate_time(catalog: Catalog, iri: Iri, parameter: str, value: Any) -> list[str]:
    if value is None:
        return []
    names, table = list(value) if isinstance(value, list | tuple) else [value], catalog[iri]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"{parameter} must be a column name, a non-empty list of them or None, got {value!r}.")
    problem = read_candidate(Rows(table), read_time_hints(catalog.tables[iri]), names).problem
    if problem == AMBIGUOUS_ORDER:
        raise InputError(f"In {value!r} of {table.name!r}, {problem}. {PROBLEM_HINTS[problem]}.")
    if problem or not all(table[name].distinct_count for name in names):
        hint = "Choose another column, or set its type in kgfarm.toml."
        if len(names) > 1:
            raise InputError(f"The columns {names} of {table.name!r} do not form one time. {hint}")
        raise InputError(f"Column {names[0]!r} of {table.name!r} contains no timestamps. {hint}")
    return names


def make_delay_correction(catalog: Catalog, table_name: object, delay: object, column: str | None) -> Correction:
    duration, table = parse_duration("delay", delay), catalog[catalog.tables.find(table_name).iri]
    name, times = None if column is None else table[column].name, get_table_times(catalog, table.iri)
    has_value_time = bool(times.value_times) if name is None else name in times.value_times
    if not (times.event_time or times.parent_keys or times.start_time or times.unresolved or has_value_time):
        subject = f"Table {table.name!r}" if name is None else f"Column {name!r} of {table.name!r}"
        raise InputError(
            f"{subject} has no time to which the delay {delay!r} could be added. Call set_event_time first."
        )
    return Correction("delay", table.iri, name, format_duration(duration))
