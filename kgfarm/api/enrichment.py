"""Join options and join plans for a caller's frame."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.enrich.arguments import JoinArguments
from kgfarm.enrich.option import AGGREGATE, JoinOption, options_to_frame
from kgfarm.utils.dataframe_backends import is_distributed, map_partitions, to_pandas, to_pandas_with_target
from kgfarm.utils.dataframe_validation import validate_column_names, validate_frame
lazy from kgfarm.catalog.times.frames import find_frame_times
lazy from kgfarm.enrich.cutoffs import JOINED_COLUMNS
lazy from kgfarm.enrich.join import Join
lazy from kgfarm.enrich.join_planner import plan_join
lazy from kgfarm.enrich.option_evaluation import rank_options_by_gain
lazy from kgfarm.enrich.option_search import complete_option, find_options
lazy from kgfarm.enrich.target_leaks import TargetLeakFilter
lazy from kgfarm.prepare.data.target import to_target_frame

_UNNAMED_TARGET = "\0target"


def list_options(catalog: Catalog, df: Any, target: Any, arguments: JoinArguments, k: int) -> pd.DataFrame:
    df, target = (to_pandas(df), target) if isinstance(target, str) else to_pandas_with_target(df, target)
    frame = validate_frame(df)
    original_labels = dict(zip(frame.columns, df.columns, strict=True))
    times = _find_times(frame, arguments)
    has_cutoff = bool(times) or arguments.as_of is not None
    if target is None:
        options = [option for option in find_options(catalog, frame, None, has_cutoff) if option.adds_columns]
        return options_to_frame(options[:k], original_labels)
    target_name, y = _resolve_target(target, frame)
    labeled_frame = frame.copy(deep=False)
    labeled_frame[target_name] = y
    # The search excludes the columns of its input, which keeps the target from being returned as a feature.
    options = find_options(catalog, frame if target_name in frame else labeled_frame, target_name, has_cutoff)
    times = [time for time in times if arguments.left_time or target_name not in time]
    ranking = rank_options_by_gain(catalog, labeled_frame, target_name, options, arguments, times, k)
    results = options_to_frame(ranking.options, original_labels).assign(gain=ranking.gains, score=ranking.gains)
    results = results.sort_values("gain", ascending=False, kind="stable", ignore_index=True).head(k)
    results.attrs["excluded"] = ranking.excluded
    return results


def plan_option(catalog: Catalog, df: Any, option: Any, arguments: JoinArguments, target: str | None = None) -> Join:
    """Plan the join of `option`, without the columns that determine the column `target` of `df`."""
    frame = validate_frame(df)
    join_option = JoinOption.from_argument(option)
    if not (join_option.left_on and join_option.right_on):
        if arguments.requires_aggregate:
            join_option = replace(join_option, kind=join_option.kind or AGGREGATE)
        join_option = complete_option(catalog, frame, join_option, target)
    join = plan_join(catalog, frame, join_option, arguments)
    features = join_option.features or ()
    excluded = {name: reason for name, reason in join_option.excluded.items() if name not in features}
    join = replace(join, excluded={**excluded, **join.excluded})
    return join if target is None else TargetLeakFilter(frame, target).filter_join(join)[0]


def enrich_frame(catalog: Catalog, df: Any, option: Any, arguments: JoinArguments, drop_stale: bool) -> Any:
    join = plan_option(catalog, df, option, arguments)
    return map_partitions(
        partial((join.load_sources() if is_distributed(df) else join).apply, drop_stale=drop_stale), df
    )


def _find_times(frame: pd.DataFrame, arguments: JoinArguments) -> list[tuple[str, ...]]:
    """Return the columns of each time of `frame` that could be the cutoff under `arguments`."""
    if arguments.left_time is not None:
        return [tuple(validate_column_names(frame.columns, arguments.left_time))]
    if arguments.as_of is not None:
        return []
    return find_frame_times(frame.drop(columns=frame.attrs.get(JOINED_COLUMNS, []), errors="ignore"))


def _resolve_target(target: Any, frame: pd.DataFrame) -> tuple[str, pd.Series]:
    """Return the name and the values of `target`, which is a column label of `frame` or one value per row."""
    if isinstance(target, Hashable):
        (name,) = validate_column_names(frame.columns, [target])
        return name, frame[name]
    y = to_target_frame(target, len(frame), "target").iloc[:, 0]
    return y.name if isinstance(y.name, str) else _UNNAMED_TARGET, y
