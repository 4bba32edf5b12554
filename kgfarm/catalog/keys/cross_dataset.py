"""Keys between datasets ("links"), which require distinctive values as evidence."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from kgfarm.catalog.keys.features import CandidatePair, are_measurements
from kgfarm.catalog.keys.inverted_index import INDEXED_HASHES, get_indexed_hash_count, get_value_index, is_linkable
from kgfarm.catalog.keys.model import Key, KeyColumns
from kgfarm.catalog.keys.profiles import Catalog, CatalogColumn, CatalogTable
from kglids_ingest.rdf import Iri

_MIN_CONTAINMENT = 0.8
_MIN_COMMON_VALUES = 20
"""Applies only to columns whose names do not match."""


def find_overlapping_tables(catalog: Catalog, changed_tables: Iterable[Iri]) -> set[Iri]:
    """Return the tables that could link to one of `changed_tables`."""
    index, postings = get_value_index(catalog), [np.empty(0, np.int32)]
    for table in catalog.get_many(changed_tables):
        for parent in table.columns.values():
            if parent.can_be_primary_key and is_linkable(parent):
                column_ids = np.unique(index.get_postings(parent.sketch.hashes[: get_indexed_hash_count(parent)]))
                postings.append(column_ids[index.fields["header"][column_ids] != table.header_hash])
    column_ids = np.concatenate(postings)
    return set(map(index.get_table, np.unique(column_ids[index.fields["linkable"][column_ids]])))


def find_cross_dataset_keys(
    catalog: Catalog, table: CatalogTable, resolved_names: Collection[str], excluded_keys: Collection[KeyColumns]
) -> Iterator[Key]:
    """Yield the best parent in another dataset for each column of `table` that is not in `resolved_names`.

    The best parent is the first valid one in a fixed order, so removing any other table cannot change the result.
    """
    index, dataset = get_value_index(catalog), catalog.tables[table.iri].dataset
    for child in table.columns.values():
        if child.name in resolved_names or not is_linkable(child):
            continue
        hits = index.find_hits(child, INDEXED_HASHES)
        fields = {name: values[hits.column_ids] for name, values in index.fields.items()}
        is_eligible = fields["identifies"] & fields["linkable"] & (fields["header"] != table.header_hash)
        is_eligible &= (hits.common_value_counts > 0) & (hits.containment >= 0.7)
        is_eligible &= fields["distinct"] >= 0.7 * child.distinct_count
        order = np.lexsort((-fields["distinct"], -hits.name_overlap, -hits.containment.round(1)))
        for column_id in hits.column_ids[order[is_eligible[order]]]:
            if catalog.tables[index.get_table(column_id)].dataset != dataset:
                key = _make_link(child, index.get_column(catalog, column_id))
                if key and key.columns not in excluded_keys:
                    yield key
                    break


def _make_link(child: CatalogColumn, parent: CatalogColumn) -> Key | None:
    if child.table.is_sibling_partition(parent.table) or are_measurements(child, parent):
        return None
    if child.can_be_primary_key and (child.distinct_count, parent.iri) > (parent.distinct_count, child.iri):
        return None  # If either column could be the parent, it is the one with more distinct values.
    pair = CandidatePair.from_columns(child, parent)
    common_count = pair.containment * child.distinct_count
    has_name_evidence = pair.name_score >= 0.5 and common_count >= min(5, parent.distinct_count / 2)
    has_value_evidence = child.is_text and common_count >= _MIN_COMMON_VALUES
    if pair.containment < _MIN_CONTAINMENT or not (has_name_evidence or has_value_evidence):
        return None
    confidence = round(pair.containment * (0.7 + 0.25 * pair.name_score), 3)
    return Key.from_columns([(child, parent)], pair.containment, "link", confidence=confidence, is_accepted=True)
