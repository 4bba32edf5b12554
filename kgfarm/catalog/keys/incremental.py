"""Synchronizes the graph's keys with its tables, recomputing only those that a change can affect."""

from collections import defaultdict
from collections.abc import Iterable

from kgfarm.catalog.changes import Changes, get_derived_graph
from kgfarm.catalog.keys.corrections import Correction, get_key_verdicts
from kgfarm.catalog.keys.cross_dataset import find_cross_dataset_keys, find_overlapping_tables
from kgfarm.catalog.keys.discovery import KeyScorer, discover_keys, key_columns_exist
from kgfarm.catalog.keys.inverted_index import get_value_index
from kgfarm.catalog.keys.model import build_key_triples, get_declared_foreign_keys, read_accepted_keys
from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.graph import GraphWriter
from kglids_ingest.rdf import Iri, TripleBuffer


def group_tables_by_dataset(catalog: Catalog) -> dict[Iri, list[Iri]]:
    tables_by_dataset = defaultdict(list)
    for table in sorted(catalog.tables, key=lambda table: table.iri):
        tables_by_dataset[table.dataset].append(table.iri)
    return tables_by_dataset


def write_keys(
    graph: GraphWriter, catalog: Catalog, changes: Changes, scorer: KeyScorer, corrections: list[Correction]
) -> set[Iri]:
    """Update the key graphs, and return the datasets whose incoming or outgoing keys may have changed."""
    tables_by_dataset, verdicts = group_tables_by_dataset(catalog), get_key_verdicts(corrections)

    def get_datasets(tables: Iterable[Iri]) -> set[Iri]:
        return {catalog.tables[table].dataset for table in tables if table in catalog.tables}

    get_value_index(catalog)  # Updates the cache file even if no table is searched below.
    declared_keys = get_declared_foreign_keys(graph)
    # A key that is declared or judged is stored with its child's dataset, wherever its parent is.
    children = [row.fk_table for row in graph.select_rows("judged_key_ends") if row.pk_table in changes.tables]
    children += [key.child for key in verdicts if get_datasets([key.parent]) & changes.datasets]
    children += [key.child for keys in declared_keys.values() for key in keys if key.parent in changes.tables]
    datasets = changes.datasets | get_datasets(children)
    recomputed = {*tables_by_dataset[dataset] for dataset in datasets}
    removed = {table for table in changes.tables if table not in catalog.tables}
    # The previous columns of a changed table are no longer in the graph, so its children are found by the key nodes.
    stale = recomputed | ({row.fk_table for row in graph.select_rows("key_ends", pk_table=changes.tables)} - removed)
    parents = {row.pk_table for row in graph.select_rows("key_ends", fk_table=stale | removed)}
    is_partial_update = len(recomputed) < len(catalog.tables)
    linkable = stale | (find_overlapping_tables(catalog, changes.tables - removed) if is_partial_update else set())

    graphs = {get_derived_graph("links", table): TripleBuffer() for table in removed}
    accepted_keys = read_accepted_keys(graph, fk_table=linkable - recomputed)
    for dataset in sorted(datasets):
        keys = discover_keys(catalog, catalog.get_many(tables_by_dataset[dataset]), scorer, verdicts)
        keys = [key for key in keys if key_columns_exist(catalog, key.columns)]
        graphs[get_derived_graph("keys", dataset)] = build_key_triples(keys)
        accepted_keys += [key for key in keys if key.is_accepted]
        parents |= {key.columns.parent for key in keys if key.is_accepted}

    keys_by_child = defaultdict(list)
    for key in accepted_keys:
        keys_by_child[key.columns.child].append(key)
    for table in (table for table in catalog.get_many(sorted(linkable)) if table.load_sketches()):
        old_links = {key for key in keys_by_child[table.iri] if key.method == "link"}
        resolved_names = {*key.columns.child_columns for key in keys_by_child[table.iri] if key not in old_links}
        unrejected = (key for key in declared_keys.get(table.iri, ()) if verdicts.get(key) != "rejected")
        resolved_names |= {*key.child_columns for key in unrejected}  # Their parents may not be ingested.
        links = list(find_cross_dataset_keys(catalog, table, resolved_names, verdicts))
        if table.iri in stale or set(links) != old_links:
            graphs[get_derived_graph("links", table.iri)] = build_key_triples(links)
            stale.add(table.iri)
            parents |= {key.columns.parent for key in (*links, *old_links)}
    for iri, triples in graphs.items():
        graph.replace_graph(iri, triples)
    return datasets | get_datasets(stale | parents)
