"""Ranks join options by the gain in validated score that they bring on the caller's frame."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.times.frames import read_frame_time
from kgfarm.enrich.arguments import JoinArguments
from kgfarm.enrich.gain_validation import GainValidator
from kgfarm.enrich.join_planner import plan_join
from kgfarm.enrich.option import ColumnNames, JoinOption
from kgfarm.enrich.target_leaks import TargetLeakFilter
from kglids_ingest.errors import KGFarmError

_MAX_EVALUATED_OPTIONS = 20


@dataclass
class OptionRanking:
    options: list[JoinOption] = field(default_factory=list)
    gains: list[float] = field(default_factory=list)
    excluded: dict[str, dict[str, str]] = field(default_factory=dict)
    """By table, the exclusions of the options that are omitted."""


def rank_options_by_gain(
    catalog: Catalog,
    frame: pd.DataFrame,
    target: str,
    options: Sequence[JoinOption],
    arguments: JoinArguments,
    times: Sequence[ColumnNames],
    k: int,
) -> OptionRanking:
    """Exclude what determines `target` from the first `k` options, and measure gains. `times` are those of `frame`."""
    leak_filter, time_names = TargetLeakFilter(frame, target), [*time for time in times]
    sample = leak_filter.sample
    # A model could memorize keys and times, which would mask the gain from the joined features.
    unused_names = {*leak_filter.find_own_leaks(), *time_names, *(*option.left_on for option in options)}
    validator = GainValidator(sample, target, unused_names, _read_times(sample, times))
    if len(times) == 1:
        arguments = replace(arguments, left_time=times[0])
    ranking, errors = OptionRanking(), {}
    for option in options:
        if len(ranking.options) >= max(k, _MAX_EVALUATED_OPTIONS):
            break
        gain, is_offered, reasons = np.nan, option.adds_columns, dict(option.excluded)
        try:
            if is_offered:
                keys_and_times = sample[list(dict.fromkeys([*option.left_on, *time_names]))]
                join, features = leak_filter.filter_join(plan_join(catalog, keys_and_times, option, arguments))
                # An aggregate always has a row count, so it cannot be offered if that count is excluded.
                is_offered = bool(join.outputs) and join.excluded.keys() <= set(option.features or ())
                option = option.exclude_features(join.excluded)
                reasons |= join.excluded
                if is_offered and len(ranking.options) < _MAX_EVALUATED_OPTIONS:
                    gain = validator.measure_gain(features, option.left_on)
        except KGFarmError as error:
            errors[option.table] = error
        if is_offered:
            ranking.options.append(option)
            ranking.gains.append(gain)
        else:
            ranking.excluded.setdefault(option.table, {}).update(reasons)
    if errors:
        first_error = next(iter(errors.values()))
        warnings.warn(f"No gain was measured for {', '.join(map(repr, errors))}. {first_error}", stacklevel=3)
    # That the target is not offered under its own name is no surprise.
    if omitted := [
        f"{name!r} of {table!r}: {reason}"
        for table, reasons in ranking.excluded.items()
        for name, reason in reasons.items()
        if name != target
    ]:
        warnings.warn(f"Options were omitted because they would leak. {' '.join(omitted)}", stacklevel=3)
    return ranking


def _read_times(sample: pd.DataFrame, times: Sequence[ColumnNames]) -> pd.DatetimeIndex | None:
    with suppress(KGFarmError):  # The error recurs, and is reported, in each join that needs the time.
        return read_frame_time(sample, times[0])[1] if times else None
    return None
