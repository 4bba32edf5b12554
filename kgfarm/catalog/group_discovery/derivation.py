"""Synchronizes the graph's table groups with its tables."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from kgfarm.catalog.changes import Changes, get_derived_graph
from kgfarm.catalog.declared_keys import get_declared_keys
from kgfarm.catalog.group_discovery.membership import find_groups
from kgfarm.catalog.group_discovery.overlap import Candidate
from kgfarm.catalog.group_discovery.schema import ColumnSummary, unify_types
from kgfarm.catalog.groups.model import LogicalTables, TableGroup, get_logical_tables, sort_members
from kgfarm.catalog.groups.naming import get_local_name, make_group_iri, make_name_pattern
from kgfarm.catalog.keys.corrections import read_corrections
from kgfarm.catalog.keys.name_matching import NameTokens, get_name_stem, get_table_title
from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.tables import TableRecord, get_tables
from kgfarm.graph import GraphWriter
from kgfarm.workspace import Workspace
from kglids_ingest.embeddings import COLR_VERSION
from kglids_ingest.embeddings.serialization import encode_vector
from kglids_ingest.hashing import make_fingerprint
from kglids_ingest.identifiers import make_label, make_unique_name
from kglids_ingest.rdf import Iri, TripleBuffer
from kglids_ingest.tables.types.logical_types import LogicalType


def write_groups(workspace: Workspace, graph: GraphWriter, changes: Changes) -> Changes:
    """Regroup the datasets of `changes`, and return those changes with the logical tables that they affect."""
    catalog = Catalog(workspace, graph)
    ungrouped = {correction.table for correction in read_corrections(graph) if correction.kind == "group"}
    tables_by_dataset = defaultdict(list)
    for table in get_tables(graph):
        tables_by_dataset[table.dataset].append(table)
    # A group whose members were all removed is no longer in the catalog, but keys can still refer to it.
    previous_iris = {row.group for row in graph.select_rows("table_groups")}
    triples_by_dataset = {dataset: TripleBuffer() for dataset in sorted(changes.datasets)}
    for dataset, triples in triples_by_dataset.items():
        for group, members in _find_dataset_groups(catalog, tables_by_dataset[dataset], ungrouped):
            _add_group(triples, catalog, group, members)
    for dataset, triples in triples_by_dataset.items():
        graph.replace_graph(get_derived_graph("groups", dataset), triples)
    before, after = _get_versions(catalog.tables), _get_versions(get_logical_tables(graph))
    changed = {iri for iri, _ in before ^ after} | (previous_iris - {iri for iri, _ in before})
    return Changes(changes.tables | changed, changes.datasets)


def _get_versions(tables: LogicalTables) -> set[tuple[Iri, str]]:
    return {(table.iri, table.fingerprint) for table in tables}


def _find_dataset_groups(
    catalog: Catalog, tables: Sequence[TableRecord], ungrouped: Collection[Iri]
) -> Iterator[tuple[TableGroup, list[Candidate]]]:
    titles = Counter(map(_get_title, tables))
    used_names: set[str] = set()
    for candidates in _collect_candidates(catalog, [table for table in tables if table.iri not in ungrouped]):
        other_titles = titles - Counter(_get_title(candidate.record) for candidate in candidates)
        by_record = {candidate.record: candidate for candidate in candidates}
        for template, parts in find_groups(candidates, other_titles).items():
            if (iri := make_group_iri(parts[0].record, template, parts[0].columns)) in ungrouped:
                continue
            members = sort_members(part.record for part in parts)
            directory = members[0].name.removesuffix(get_local_name(members[0]))
            pattern = directory + make_name_pattern(list(map(get_local_name, members)))
            used_names.add(name := make_unique_name(pattern, used_names, "{}#{}"))
            fingerprint = make_fingerprint([(member.name, member.fingerprint) for member in members])
            yield TableGroup(iri, name, fingerprint, members), [by_record[member] for member in members]


def _get_title(table: TableRecord) -> NameTokens:
    return get_name_stem(get_table_title(table.name))


def _collect_candidates(catalog: Catalog, tables: Sequence[TableRecord]) -> Iterator[list[Candidate]]:
    """Yield each set of several `tables` that have the same column names and are allowed in a group."""
    declared_keys, tables_by_schema = get_declared_keys(catalog.graph), defaultdict(list)
    for table in tables:
        if table.column_count and table.iri not in declared_keys and "database" not in json.loads(table.layout)["plan"]:
            tables_by_schema[frozenset(catalog.get_store(table.iri).names_by_table[table.iri])].append(table)
    for records in (records for records in tables_by_schema.values() if len(records) > 1):
        value_hashes = dict(catalog.graph.select_rows("value_hashes", table=[record.iri for record in records]))
        records = [record for record in sort_members(records) if catalog[record.iri].load_sketches()]
        yield [Candidate(catalog, record, value_hashes.get(record.iri)) for record in records]


def _add_group(triples: TripleBuffer, catalog: Catalog, group: TableGroup, members: Sequence[Candidate]) -> None:
    row_count, sketches = group.row_count, group.load_sketches(catalog.workspace)
    properties = {
        "schema:name": group.name,
        "rdfs:label": group.name.rpartition("/")[2],
        "kglids:isPartOf": group.dataset,
        "farm:hasMember": [member.iri for member in group.members],
        "farm:hasFingerprint": group.fingerprint,
        "data:hasTotalValueCount": row_count,
    }
    triples.add(group.iri, "farm:TableGroup csvw:Table", properties)
    embeddings = _merge_embeddings(catalog, members)
    for position, name in enumerate(members[0].columns):
        columns = [member.columns[name] for member in members]
        dtype, null_count = unify_types(columns), sum(column.missing for column in columns)
        minimum, maximum = _merge_ranges(columns, dtype)
        embedding = encode_vector(embeddings[name]) if embeddings[name].any() else None
        properties = {
            "kglids:isPartOf": group.iri,
            "schema:name": name,
            "rdfs:label": make_label(name),
            "farm:hasPosition": position,
            "data:hasDataType": dtype,
            "data:hasTotalValueCount": row_count,
            "data:hasMissingValueCount": null_count,
            "data:hasDistinctValueCount": min(sketches[name].distinct_count, row_count - null_count),
            "data:hasMinValue": minimum,
            "data:hasMaxValue": maximum,
            "data:hasEmbedding": embedding,
            "farm:hasEncoderVersion": embedding and COLR_VERSION,
        }
        triples.add(group.iri / name, "kglids:Column csvw:Column", properties)


def _merge_embeddings(catalog: Catalog, members: Sequence[Candidate]) -> dict[str, np.ndarray]:
    """Return the unit mean of each column's embeddings, weighted by the members' non-null counts."""
    sums: dict[str, Any] = defaultdict(float)
    for member in members:
        vectors = catalog.get_store(member.record.iri).decode_content_embeddings(member.record.iri)
        for column, vector in zip(member.columns.values(), vectors, strict=True):
            sums[column.name] += vector * (member.record.row_count - column.missing)
    return {name: vector / max(np.linalg.norm(vector), 1e-9) for name, vector in sums.items()}


def _merge_ranges(columns: Sequence[ColumnSummary], dtype: LogicalType) -> tuple[Any, Any]:
    bounds: list[Any] = [*(column.lower, column.upper) for column in columns if column.lower is not None]
    if dtype == LogicalType.INT:
        bounds = [int(bound) for column in columns for bound in (column.min, column.max) if bound is not None]
    if dtype in (LogicalType.INT, LogicalType.FLOAT):
        bounds += [*(0, 1) for column in columns if column.type == LogicalType.BOOLEAN and column.distinct]
    elif dtype == LogicalType.DATE:
        epoch = datetime(1970, 1, 1, tzinfo=UTC if any(column.is_aware for column in columns) else None)
        bounds = [epoch + timedelta(microseconds=bound) for bound in bounds]
    else:
        bounds = []
    return min(bounds, default=None), max(bounds, default=None)
