"""Reads the hints about times that the profiler stored in each table's layout."""

import json
from dataclasses import replace

from kgfarm.catalog.groups.model import LogicalTable, get_members
from kgfarm.catalog.tables import TableRecord
from kglids_ingest.errors import KGFarmError
from kglids_ingest.tables import profile_frame
from kglids_ingest.tables.types.time_hints import TimeHint

_MAX_PROFILED_ROWS = 20_000


def read_time_hints(table: LogicalTable) -> dict[str, str]:
    """Return the hint of each column. In a group, a member whose dates fix the order of day and month decides."""
    hints: dict[str, str] = {}
    layouts = [_read_layout(member) for member in get_members(table)]
    for layout in layouts:
        hints |= layout["time_hints"]
    for name in [name for name in hints if any(each["time_hints"].get(name) == TimeHint.AMBIGUOUS for each in layouts)]:
        formats = [entry[2] for layout in layouts for entry in layout["columns"] if entry[0] == name]
        is_settled = any(layout["time_hints"].get(name) != TimeHint.AMBIGUOUS for layout in layouts)
        hints[name] = TimeHint.AMBIGUOUS
        if is_settled and len({each.get("day_first") for each in formats}) == 1:
            del hints[name]
    return hints


def _read_layout(table: TableRecord) -> dict:
    """Return the layout of `table`. If it was stored without hints, compute them from the text of its cells."""
    layout = json.loads(table.layout or '{"columns": []}')
    if "time_hints" in layout:
        return layout
    entries: list[list] = [
        [name, index, {"missing": []}]
        for name, index, fields in layout["columns"]
        if fields.get("kind", "date") == "date"
    ]
    try:
        texts = replace(table, layout=json.dumps(layout | {"columns": entries})).load() if entries else None
    except KGFarmError:
        texts = None
    hints = {} if texts is None else profile_frame(texts, embed=False, sample=_MAX_PROFILED_ROWS).time_hints
    return layout | {"time_hints": hints}
