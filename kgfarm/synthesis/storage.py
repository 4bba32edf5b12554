"""Named feature sets in the graph. Each version has its own named graph, which no ingest changes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.views.model import Entity
from kgfarm.features.definitions import InputColumn, JoinedFeature, Transform, get_source_columns, walk_features
from kgfarm.graph import Graph, cache_per_revision
from kgfarm.synthesis.model import EntityKey, NamedFeature
from kgfarm.synthesis.specification import FeatureSetSpec, TableReference, hash_time_model, parse_feature_set
from kgfarm.workspace import Workspace
from kglids_ingest.errors import InputError, make_unknown_name_error
from kglids_ingest.rdf import RESOURCE, Iri, TripleBuffer


@dataclass(frozen=True)
class StoredFeatureSet:
    name: str
    version: int
    definition: str

    @property
    def iri(self) -> Iri:
        return RESOURCE / "feature-set" / self.name / self.version

    @cached_property
    def spec(self) -> FeatureSetSpec:
        return parse_feature_set(self.definition, f"The feature set {self.name!r}")[0]

    def find_key(self, entity: Entity) -> str | None:
        """Return the key column that identifies `entity`, if there is one."""
        keys = self.spec.keys.items()
        return next((name for name, key in keys if key.entity == entity.iri or key[:2] in entity.columns), None)


@cache_per_revision
def get_stored_feature_sets(graph: Graph) -> list[StoredFeatureSet]:
    """Return every version, sorted by name and version."""
    rows = sorted((row.name, row.version, row.definition) for row in graph.select_rows("feature_sets"))
    return [StoredFeatureSet(*row) for row in rows]


def get_latest_feature_sets(graph: Graph) -> dict[str, StoredFeatureSet]:
    return {stored.name: stored for stored in get_stored_feature_sets(graph)}


def find_feature_set(graph: Graph, name: str, version: int | None) -> StoredFeatureSet:
    if not (versions := {stored.version: stored for stored in get_stored_feature_sets(graph) if stored.name == name}):
        hint = "Pass a name from get_feature_sets, or the path of a file that FeatureSet.save wrote."
        raise make_unknown_name_error("feature set or file", name, get_latest_feature_sets(graph), hint)
    if version not in (None, *versions):
        raise InputError(f"version of the feature set {name!r} must be one of {list(versions)}, got {version!r}.")
    return versions[version or max(versions)]


def register_feature_set(workspace: Workspace, name: str, spec: FeatureSetSpec) -> StoredFeatureSet:
    """Add `spec` as the next version of `name`, unless it equals the latest one."""
    with workspace.write() as graph:
        previous, definition = get_latest_feature_sets(graph).get(name), spec.to_json()
        if previous and previous.definition == definition:
            return previous
        stored, triples = StoredFeatureSet(name, previous.version + 1 if previous else 1, definition), TripleBuffer()
        properties = {
            "schema:name": name,
            "rdfs:label": name,
            "farm:hasFeatureSetVersion": stored.version,
            "farm:hasFeatureDefinitions": definition,
            "farm:hasFeatureName": [feature.name for feature in spec.features],
            "farm:hasSourceColumn": {*(table.iri / column for column in table.types) for table in spec.tables.values()},
            "farm:describesEntity": {key.entity for key in spec.keys.values() if key.entity},
            "farm:hasValidationMetric": spec.metric,
            "farm:hasValidationScore": spec.score,
            "prov:wasRevisionOf": previous and previous.iri,
        }
        triples.add(stored.iri, "farm:FeatureSet prov:Entity", properties)
        graph.replace_graph(stored.iri, triples)
    return stored


def find_prior_features(
    catalog: Catalog,
    stored_sets: Iterable[StoredFeatureSet],
    keys: Mapping[str, EntityKey],
    target: str,
    has_cutoff: bool,
) -> tuple[list[NamedFeature], dict[str, Iri]]:
    """Return the features of `stored_sets` that apply to labels with `keys`, over those columns, and their tables."""
    features, tables = dict[object, NamedFeature](), dict[str, Iri]()
    for stored in stored_sets:
        if ((spec := stored.spec).cutoff is not None) != has_cutoff:
            continue
        names = _match_keys(spec.keys, keys)
        usable = {label: table.iri for label, table in spec.tables.items() if _is_unchanged(catalog, label, table)}
        for feature in spec.features:
            inputs = {part.name for part in walk_features([feature.definition]) if isinstance(part, InputColumn)}
            columns = get_source_columns([feature.definition])
            reads_target = not has_cutoff and any(target in table_columns for table_columns in columns.values())
            if inputs and inputs <= names.keys() and columns.keys() <= usable.keys() and not reads_target:
                definition, origin = _rename_inputs(feature.definition, names), f"feature set {stored.name}"
                features.setdefault(definition, replace(feature, definition=definition, importance=0, origin=origin))
        tables |= usable
    return list(features.values()), tables


def _match_keys(stored_keys: Mapping[str, EntityKey], keys: Mapping[str, EntityKey]) -> dict[str, str]:
    """Map the names of `stored_keys` to those of `keys` with the same entity. Equal names are paired first."""
    pairs = [
        (old_name, name)
        for old_name, old in stored_keys.items()
        for name, key in keys.items()
        if (old.entity or old) == (key.entity or key)
    ]
    names: dict[str, str] = {}
    for old_name, name in sorted(pairs, key=lambda pair: pair[0] != pair[1]):
        if name not in names.values():
            names.setdefault(old_name, name)
    return names


def _is_unchanged(catalog: Catalog, label: str, reference: TableReference) -> bool:
    """After a correction such as a delay, the stored definitions over a table would see its values too early."""
    if reference.iri not in catalog.tables or catalog.tables.get_label(reference.iri) != label:
        return False
    types = {name: column.type for name, column in catalog[reference.iri].columns.items()}
    return reference.types.items() <= types.items() and reference.time_model == hash_time_model(catalog, reference.iri)


def _rename_inputs(feature: Any, names: Mapping[str, str]) -> Any:
    if isinstance(feature, JoinedFeature):
        return replace(feature, keys=tuple(_rename_inputs(key, names) for key in feature.keys))
    if isinstance(feature, Transform):
        return replace(feature, inputs=tuple(_rename_inputs(part, names) for part in feature.inputs))
    return InputColumn(names[feature.name]) if isinstance(feature, InputColumn) else feature
