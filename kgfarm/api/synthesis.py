"""Synthesizes, loads and lists feature sets."""

import warnings
from collections.abc import Sequence
from datetime import timedelta
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import pandas as pd

from kgfarm.api.validation import StrPath, make_argument_error, validate_path
from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.views.feature_search import FeatureMatch, match_entity_name
from kgfarm.catalog.views.model import get_entities
from kgfarm.graph import Graph
from kgfarm.graph.results import to_frame
from kgfarm.utils.dataframe_validation import validate_frame
from kgfarm.utils.durations import parse_duration
from kgfarm.utils.executors import LocalExecutor
from kgfarm.workspace import Workspace
from kglids_ingest.errors import InputError
lazy from kgfarm import ingest
lazy from kgfarm.synthesis.feature_set import FeatureSet
lazy from kgfarm.synthesis.key_matching import make_entity_key
lazy from kgfarm.synthesis.model import SynthesisRequest
lazy from kgfarm.synthesis.sample import LabelSample
lazy from kgfarm.synthesis.search import search_features
lazy from kgfarm.synthesis.specification import FeatureSetSpec, parse_feature_set
lazy from kgfarm.synthesis.storage import (
    find_feature_set,
    find_prior_features,
    get_latest_feature_sets,
    get_stored_feature_sets,
    register_feature_set,
)

_LISTING_COLUMNS = ["name", "version", "entities", "keys", "time_column", "target", "features", "metric", "score"]


def make_request(
    target: Any, time_column: Any, keys: Any, max_features: int, time_budget: Any, seed: int, progress: bool
) -> SynthesisRequest:
    if not isinstance(max_features, Integral) or isinstance(max_features, bool) or max_features < 1:
        raise make_argument_error("max_features", "an integer of 1 or more", max_features)
    if not isinstance(seed, Integral) or not 0 <= seed < 2**32:
        raise make_argument_error("seed", "an integer from 0 to 2**32 - 1", seed)
    if not pd.api.types.is_scalar(target):
        raise make_argument_error("target", "the name of a column of labels", target)
    time_name = None if time_column is None else str(time_column)
    budget = None if time_budget is None else _parse_time_budget(time_budget)
    return SynthesisRequest(str(target), time_name, keys, int(max_features), budget, int(seed), progress)


def _parse_time_budget(value: object) -> timedelta:
    is_number = isinstance(value, Real) or (isinstance(value, str) and value.strip().replace(".", "", 1).isdecimal())
    try:
        return parse_duration("time_budget", f"{float(value):f}s" if is_number else value)  # type: ignore[arg-type]
    except InputError:
        raise make_argument_error("time_budget", "seconds, a timedelta, or text such as '5min'", value) from None


def synthesize_feature_set(catalog: Catalog, labels: Any, request: SynthesisRequest, name: str | None) -> FeatureSet:
    if name is not None and not (isinstance(name, str) and name.strip() and not name.lower().endswith(".json")):
        raise make_argument_error("name", "non-empty text that does not end in .json", name)
    frame = validate_frame(labels)
    priors: tuple[Any, ...] = ()
    if stored_sets := get_latest_feature_sets(catalog.graph):
        sample = LabelSample.from_labels(catalog, frame, request)
        keys = {column: make_entity_key(catalog, columns) for column, columns in sample.keys.items()}
        priors = find_prior_features(catalog, stored_sets.values(), keys, request.target, sample.cutoffs is not None)
    spec = FeatureSetSpec.from_result(catalog, frame, request.target, search_features(catalog, frame, request, *priors))
    version = None if name is None else register_feature_set(catalog.workspace, name, spec).version
    return FeatureSet(spec, catalog.workspace, ingest_changes, name, version)


def load_feature_set(workspace: Workspace, graph: Graph, name_or_path: StrPath, version: int | None) -> FeatureSet:
    path = Path(validate_path("name_or_path", name_or_path)).expanduser()
    if isinstance(name_or_path, str) and (name_or_path in get_latest_feature_sets(graph) or not path.is_file()):
        stored = find_feature_set(graph, name_or_path, version)
        return FeatureSet(stored.spec, workspace, ingest_changes, stored.name, stored.version)
    if version is not None:
        raise InputError(f"version applies only to a name, but {str(path)!r} is a file. Omit version={version!r}.")
    try:
        spec, document = parse_feature_set(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check name_or_path.") from error
    return FeatureSet(spec, workspace, ingest_changes, document.get("name"), document.get("version"))


def list_feature_sets(graph: Graph) -> pd.DataFrame:
    rows = []
    for stored in get_stored_feature_sets(graph):
        spec, entities = (
            stored.spec,
            [entity.name for entity in get_entities(graph).values() if stored.find_key(entity)],
        )
        details = (spec.key_columns, spec.time_column, spec.target, len(spec.features), spec.metric, spec.score)
        rows.append((stored.name, stored.version, entities, *details))
    return to_frame(_LISTING_COLUMNS, rows)


def match_feature_sets(catalog: Catalog, entity_name: str, target: str | None) -> list[FeatureMatch]:
    """Return the latest version of each feature set of an entity, as rows of `identify_features`."""
    matches: dict[str, FeatureMatch] = {}
    for stored in get_latest_feature_sets(catalog.graph).values():
        for entity, score in sorted(match_entity_name(catalog.graph, entity_name), key=lambda match: -match[1]):
            if stored.name not in matches and (key := stored.find_key(entity)):
                matches[stored.name] = FeatureMatch(
                    entity=entity.name,
                    feature_view=stored.name,
                    table=catalog.tables.get_label(entity.table),
                    key=key,
                    features=[feature.name for feature in stored.spec.features],
                    has_target=stored.spec.target == target,
                    joins=0,
                    via="feature set",
                    score=round(score, 3),
                )
    return list(matches.values())


def ingest_changes(workspace: Workspace, paths: Sequence[Path]) -> None:
    for path, reason in ingest.ingest_paths(workspace, paths, None, LocalExecutor(1), progress=False).skipped_rows:
        warnings.warn(f"{path} is new or has changed, but was not read: {reason}", stacklevel=5)
