"""Turns a path of joins into an option: the features that it adds to a frame, and its score."""

from collections.abc import Sequence
from itertools import pairwise

from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.views.model import FeatureView, get_feature_views
from kgfarm.enrich.frame_profile import FrameProfile, JoinKeys
from kgfarm.enrich.option import AGGREGATE, LOOKUP, JoinOption, ViaJoin
from kgfarm.enrich.path_search import JoinPath
from kglids_ingest.tables import LogicalType

_UNAGGREGATED_TYPES = (LogicalType.DATE, LogicalType.NATURAL_LANGUAGE_TEXT)


def build_option(catalog: Catalog, profile: FrameProfile, path: JoinPath, target: str | None) -> JoinOption:
    view, table, get_label = get_feature_views(catalog.graph)[path.table], catalog[path.table], catalog.tables.get_label
    left_on, right_on = path.joins[0].left_on, path.joins[-1].right_on
    features = [name for name in view.get_features(table) if name not in right_on]
    if path.kind == AGGREGATE:
        features = [name for name in features if table[name].type not in _UNAGGREGATED_TYPES]
    elif path.kind == LOOKUP and view.times.event_time:
        features += [name for name in view.times.event_time.columns if name not in right_on]
    own_names = []
    if path.kind != AGGREGATE or not view.event_time:  # An aggregate of the past may include the frame's own columns.
        row_keys = _find_row_keys(catalog, profile, path, view)
        own_names = [name for name in features if any(profile.has_column(table[name], keys) for keys in row_keys)]
        features = [name for name in features if name not in own_names]
    return JoinOption(
        table=get_label(path.table),
        feature_view=view.name,
        left_on=left_on,
        right_on=right_on,
        coverage=round(path.coverage, 4),
        features=tuple(features),
        score=round(path.score * (1 - 0.2 / (1 + len(features))), 4),
        kind=path.kind,
        event_time=view.event_time,
        via=tuple(
            ViaJoin(get_label(join.table), join.right_on, next_join.left_on, join.kind)
            for join, next_join in pairwise(path.joins)
        ),
        excluded=frozendict({name: f"It is the target {target!r}." for name in own_names if name == target}),
    )


def _find_row_keys(
    catalog: Catalog, profile: FrameProfile, path: JoinPath, view: FeatureView
) -> Sequence[JoinKeys | None]:
    """Return the keys on which a row of the frame could meet itself in the last table of `path`. None is any."""
    if len(path.joins) > 1 or path.kind == AGGREGATE:
        return [None]
    _, left_on, right_on, _ = path.joins[0]
    row_keys, name = [(left_on, right_on)], view.event_time
    if name and name not in right_on:
        # If the frame was taken from this table, the latest event at a row's time is that row itself.
        time_column = catalog[view.table][name]
        for column in profile.table.columns.values():
            if column.type == time_column.type and column.estimate_containment(time_column) >= 0.9:
                row_keys.append(((*left_on, column.name), (*right_on, name)))
    return row_keys
