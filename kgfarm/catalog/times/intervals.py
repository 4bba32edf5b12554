"""Finds the times that accompany an event time: when a row was recorded, stopped being valid, or ended."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kgfarm.catalog.keys.profiles import CatalogColumn
from kgfarm.catalog.times.candidates import Candidate
from kgfarm.catalog.times.event_time import is_load_time
from kgfarm.catalog.times.model import Period, TimeColumn
from kgfarm.catalog.times.names import TimeKind, get_subject, has_meaning
from kgfarm.catalog.times.rows import Rows, compute_share, find_adjacent_pairs, subtract_days

_SECOND = 1.001 / 86_400


def find_recorded_time(event: Candidate, others: Sequence[Candidate], has_id: bool) -> Candidate | None:
    others = [each for each in others if not (each.problem or is_load_time(each)) and each.null_share <= 0.5]
    for kind in (TimeKind.RECORDED, TimeKind.CREATED, *(() if has_id else (TimeKind.UPDATED,))):
        for other in (each for each in others if each.kind == kind):
            # A forecast is published before its event, but an earlier creation date is that of an entity.
            if kind == TimeKind.RECORDED or not other.precedes(event) or not has_id:
                return other
    return None


def find_end_time(event: Candidate, others: Sequence[Candidate]) -> Candidate | None:
    """Return the end of the duration that `event` starts. Of several, prefer the most complete and most precise."""
    ends = [
        each
        for each in others
        if has_meaning(each.name, "duration_end")
        and not has_meaning(each.name, "planned")
        and _follows_start(each, event)
    ]
    return min(ends, key=lambda each: (round(each.null_share, 1), each.period_days), default=None)


def _follows_start(end: Candidate, start: Candidate) -> bool:
    lags = subtract_days(end.days, start.days)
    return not end.problem and (not len(lags) or compute_share(lags >= -end.period_days) >= 0.9)


def find_valid_to(
    rows: Rows, keys: Sequence[CatalogColumn], event: Candidate, others: Sequence[Candidate]
) -> Candidate | None:
    """Return the end of a validity interval, which names say it is, or whose rows form a chain for one of `keys`."""
    is_history = (
        rows.table.title[-1:] == ("history",)
        and not has_meaning(rows.table.title[:-1], "event_table")
        and event.kind == TimeKind.VALID_FROM
    )
    for end in (each for each in others if _follows_start(each, event)):
        is_validity_name = any(has_meaning(name, "validity") for name in (end.name, event.name)) or is_history
        is_end_name = has_meaning(end.name, "validity_end") or has_meaning(end.name, "duration_end")
        if (is_validity_name and end.kind == TimeKind.END and is_end_name) or get_subject(end.name) in (
            ("to",),
            ("until",),
        ):
            return end
        if has_meaning(event.name, "validity") and has_meaning(end.name, "planned"):
            return end
        is_state = not has_meaning(rows.table.title[-1:], "event_table")
        if (
            is_state
            and (is_end_name or end.kind == TimeKind.UNKNOWN)
            and _find_chain_gap(rows, keys, event, end) is not None
        ):
            return end
    return None


def set_end_period(rows: Rows, keys: Sequence[CatalogColumn], start: Candidate, end: Candidate) -> TimeColumn:
    """Return the time of `end`, which is exclusive if the next interval starts on that date."""
    is_exclusive = end.time.period == Period.DAY and _find_chain_gap(rows, keys, start, end, min_share=0.01) == 0
    return replace(end.time, period=None) if is_exclusive else end.time


def _find_chain_gap(
    rows: Rows, keys: Sequence[CatalogColumn], start: Candidate, end: Candidate, min_share: float = 0.8
) -> int | None:
    """Return 0 if each interval of a key starts when the previous one ends, 1 if just after that, and else None."""

    def compute_gaps(rows: Rows, key: str) -> np.ndarray:
        starts, ends = rows.get_days(start.time), rows.get_days(end.time)
        first, second = find_adjacent_pairs(rows.get_hashes(key), starts)
        return (starts[second] - ends[first])[starts[second] > starts[first]]

    def may_form_chain(key: CatalogColumn) -> bool:
        """In a chain, only other intervals of the key lie between two sampled ones."""
        gaps = compute_gaps(rows, key.name)
        max_gap = 3 * (durations.mean() + end.period_days) / key.uniqueness if len(durations) else np.inf
        return compute_share(~(gaps >= 0)) <= 0.05 and compute_share(gaps > max_gap) <= 1 - min_share / 2

    def find_gap(rows: Rows, key: str) -> int | None:
        if compute_share(~((gaps := compute_gaps(rows, key)) >= 0)) > 0.05:
            return None
        shares = [compute_share(gaps == 0), compute_share((gaps > 0) & (gaps <= max(end.period_days, _SECOND)))]
        return int(shares[1] > shares[0]) if sum(shares) >= min_share else None

    durations = subtract_days(end.days, start.days)
    if compute_share(durations == 0) > 0.5:  # Events on consecutive days are no chain.
        return None
    names = [key.name for key in keys if may_form_chain(key)]
    all_rows = rows.load_all([*names, *start.time.columns, *end.time.columns]) if names else rows
    return next((gap for name in names if (gap := find_gap(all_rows, name)) is not None), None)
