"""Matches the key columns of a label table to the catalog's columns that identify the same entities."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import pandas as pd

from kgfarm.catalog.keys.profiles import Catalog, CatalogColumn
from kgfarm.catalog.views.model import find_entity, find_view, get_feature_views
from kgfarm.enrich.entity_matching import FrameMatcher, find_linked_columns
from kgfarm.enrich.frame_profile import FrameProfile
from kgfarm.synthesis.model import EntityKey
from kgfarm.synthesis.roles import find_mirror
from kgfarm.utils.dataframe_validation import validate_column_names
from kglids_ingest.errors import InputError

_CONFIDENCE_MARGIN = 0.125
_MIN_UNNAMED_KEY_VALUES = 10
_KEYS_HINT = "Pass keys={'column': 'entity'}, with a name from `get_entities`, or keys={'column': ('table', 'column')}."


def match_keys(
    catalog: Catalog, labels: pd.DataFrame, keys: Any, reserved: Collection[str]
) -> dict[str, list[CatalogColumn]]:
    """Return the catalog's columns for each key column of `labels`, with the best first. `reserved` are no keys."""
    if keys is None:
        names = [name for name in labels if name not in reserved]
    else:
        names = validate_column_names(labels.columns, keys)
        if overlap := set(names) & set(reserved):
            raise InputError(f"keys must not include the target or the time column, got {min(overlap)!r}.")
    targets = {str(name): target for name, target in keys.items()} if isinstance(keys, Mapping) else {}
    columns = _find_columns(catalog, labels[[name for name in names if name not in targets]], keys is not None)
    for name, target in targets.items():
        anchor = _find_anchor(catalog, name, target)
        if not FrameProfile(labels[[name]]).table[name].estimate_containment(anchor):
            raise InputError(f"No value of the labels' {name!r} occurs in {anchor.name!r} of {anchor.table.name!r}.")
        columns[name] = find_entity_columns(catalog, anchor)
    if not columns or (keys is not None and len(columns) < len(names)):
        unmatched = ", ".join(repr(name) for name in names if name not in columns) or "none besides target and time"
        raise InputError(f"No entity of the ingested tables matches the labels' columns ({unmatched}). {_KEYS_HINT}")
    return {name: _add_roles(columns[name]) for name in sorted(columns)}


def _add_roles(columns: list[CatalogColumn]) -> list[CatalogColumn]:
    """Add the columns that have the same entity in another role, as `away_team` does beside `home_team`."""
    roles = [
        other
        for column in columns
        for other in column.table.columns.values()
        if column.is_text and column.is_distinctive and other.is_text and other is not column
        if find_mirror(column.table, column.name, other.name) and other.estimate_containment(column) >= 0.5
    ]
    return list(dict.fromkeys([*columns, *roles]))


def _find_anchor(catalog: Catalog, name: str, target: Any) -> CatalogColumn:
    if isinstance(target, str):
        entity = find_entity(catalog.graph, target)
        return catalog[entity.table][entity.column]
    if not (isinstance(target, tuple | list) and len(target) == 2):
        raise InputError(f"keys[{name!r}] must be an entity's name or (table, column), got {target!r}.")
    return catalog[find_view(catalog.graph, target[0]).table][target[1]]


def _find_columns(catalog: Catalog, frame: pd.DataFrame, are_keys: bool) -> dict[str, list[CatalogColumn]]:
    if frame.columns.empty:
        return {}
    matcher, matches_by_name = FrameMatcher(catalog, FrameProfile(frame), list(frame.columns)), defaultdict(list)
    for match in sorted(matcher.matches, key=matcher.rank_match, reverse=True):
        if match.containment and not match.left.is_date:
            matches_by_name[match.left.name].append(match)
    columns = {}
    for name, matches in matches_by_name.items():
        best = matches[0]
        # A small number under the same name, such as `age`, is more likely to be a feature than a key.
        is_entity = any(match.right.name in matcher.views[match.right.table.iri].entities for match in matches)
        if are_keys or is_entity or (best.left.is_text and best.left.distinct_count >= _MIN_UNNAMED_KEY_VALUES):
            dataset = catalog.tables[best.right.table.iri].dataset
            columns[name] = [
                match.right
                for match in matches
                if match.confidence >= max(match.confidence for match in matches) - _CONFIDENCE_MARGIN or match is best
                # Another dataset may number its own customers from 1 too.
                if match.has_distinctive_values or catalog.tables[match.right.table.iri].dataset == dataset
            ]
    return columns


def find_entity_columns(catalog: Catalog, column: CatalogColumn) -> list[CatalogColumn]:
    """Return `column` and those that keys link it to, or that have its name and share values in its dataset."""
    linked = find_linked_columns(catalog.graph, column.table.iri, column.name)
    dataset, views = catalog.tables[column.table.iri].dataset, get_feature_views(catalog.graph)
    siblings = catalog.get_many(
        table.iri for table in catalog.tables if table.dataset == dataset and table.iri in views
    )
    namesakes = [table[column.name] for table in siblings if column.stem and column.name in table.columns]
    namesakes = [
        other for other in namesakes if other.estimate_containment(column) or column.estimate_containment(other)
    ]
    return list(dict.fromkeys([column, *(catalog[table][name] for table, name in linked), *namesakes]))


def make_entity_key(catalog: Catalog, columns: list[CatalogColumn]) -> EntityKey:
    views = get_feature_views(catalog.graph)
    for column in columns:
        if entity := views[column.table.iri].entities.get(column.name):
            return EntityKey(column.table.iri, column.name, entity.iri)
    return EntityKey(columns[0].table.iri, columns[0].name, None)
