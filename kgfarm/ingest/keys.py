"""Updates keys, entities and feature views after a change to the tables, the corrections or the key classifier."""

from collections.abc import Sequence

from kgfarm.catalog.changes import DERIVED_GRAPH, Changes
from kgfarm.catalog.group_discovery.derivation import write_groups
from kgfarm.catalog.groups.model import get_logical_tables
from kgfarm.catalog.groups.successors import find_successors
from kgfarm.catalog.keys.corrections import Correction, get_active_corrections, read_corrections, resolve_corrections
from kgfarm.catalog.keys.discovery import KeyScorer
from kgfarm.catalog.keys.features import apply_baseline_rule
from kgfarm.catalog.keys.incremental import write_keys
from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.views.derivation import write_views
from kgfarm.graph import Graph, GraphWriter
from kgfarm.training.classifier import load_classifier
from kgfarm.training.datasets.key_labels import KEY_LABEL, KEY_MODEL_SPEC
from kgfarm.workspace import Workspace
from kglids_ingest.hashing import make_fingerprint
from kglids_ingest.rdf import Iri, TripleBuffer

_CLASSIFIER_GRAPH = DERIVED_GRAPH / "key-classifier"


def update_keys(workspace: Workspace, graph: GraphWriter, changes: Changes) -> None:
    """Recompute the keys and views that `changes` affect, or all of them if the active key classifier has changed."""
    catalog = Catalog(workspace, graph)
    scorer, scorer_fingerprint = _load_key_scorer(workspace, graph)
    if [row.classifier for row in graph.select_rows("key_classifier")] != [scorer_fingerprint]:
        changes = Changes(changes.tables, changes.datasets | {table.dataset for table in catalog.tables})
    if not changes.datasets:
        return
    corrections = get_active_corrections(graph)
    write_views(graph, catalog, write_keys(graph, catalog, changes, scorer, corrections), corrections)
    triples = TripleBuffer()
    triples.add(_CLASSIFIER_GRAPH, "", {"farm:keysChosenBy": scorer_fingerprint})
    graph.replace_graph(_CLASSIFIER_GRAPH, triples)


def apply_corrections(workspace: Workspace, corrections: Sequence[Correction], undo: bool = False) -> None:
    """Store `corrections`, or delete them if `undo`, and recompute the keys of their datasets."""
    with workspace.write() as graph:
        datasets = _find_datasets(graph, corrections)
        for correction in corrections if undo else _find_superseded(graph, corrections):
            graph.drop_graph(correction.iri)
        for correction in () if undo else corrections:
            graph.replace_graph(correction.iri, correction.to_triples())
        changes = Changes(datasets=datasets)
        if any(correction.kind == "group" for correction in corrections):
            changes = write_groups(workspace, graph, changes)
        update_keys(workspace, graph, changes)


def _find_datasets(graph: Graph, corrections: Sequence[Correction]) -> set[Iri]:
    """Return the datasets of the logical tables that `corrections` apply to."""
    iris = {*find_successors(graph, table, include_siblings=True) for table in {each.table for each in corrections}}
    return {get_logical_tables(graph)[iri].dataset for iri in iris}


def _find_superseded(graph: Graph, corrections: Sequence[Correction]) -> list[Correction]:
    """Return the stored corrections that `corrections` replace, although they name a member or a former group."""
    ids, resolved = {correction.id for correction in corrections}, resolve_corrections(graph)
    return [
        stored
        for stored in read_corrections(graph)
        if resolved[stored.id] and all(equivalent.id in ids for equivalent in resolved[stored.id])
    ]


def _load_key_scorer(workspace: Workspace, graph: Graph) -> tuple[KeyScorer, str]:
    """Return the function that scores key candidates, and its fingerprint."""
    classifier = load_classifier(KEY_MODEL_SPEC, workspace, graph)
    if classifier is None:  # No classifier has been trained for this column encoder yet.
        return lambda features: 0.1 + 0.8 * apply_baseline_rule(features), "rule"
    class_index = classifier.classes.index(KEY_LABEL)
    fingerprint = make_fingerprint(classifier.record.label, classifier.record.rows_hash)
    return lambda features: classifier.predict_proba(features)[:, class_index], fingerprint
