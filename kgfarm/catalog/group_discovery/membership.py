"""Decides which tables with the same column names are parts of one table. In doubt, tables stay separate."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from statistics import median

from kgfarm.catalog.group_discovery.overlap import Candidate, DistinctParts, find_id_column
from kgfarm.catalog.group_discovery.schema import are_types_compatible, collect_types
from kgfarm.catalog.groups.naming import get_local_name, get_name_template, mask_variables
from kgfarm.catalog.keys.name_matching import ID_WORDS, NameTokens, is_key_name
from kgfarm.catalog.name_embeddings import singularize_token
from kgfarm.catalog.times.detection import is_time_column
from kglids_ingest.tables import LogicalType

type Parts = list[Candidate]
_MIN_EVIDENCE_ROWS = 3
"""In smaller files, columns are constant or disjoint by chance."""


def find_groups(candidates: Sequence[Candidate], other_titles: Collection[NameTokens]) -> dict[str, Parts]:
    """Return the groups among `candidates` by name template, which is empty for members with unrelated names.

    `candidates` are in natural order. `other_titles` are the titles of the directory's tables with other columns.
    """
    by_template = defaultdict(list)
    for candidate in candidates:
        by_template[get_name_template(get_local_name(candidate.record))].append(candidate)
    families = {template: parts for template, tables in by_template.items() if (parts := _select_parts(tables))}
    for templates in _find_related_families(families, other_titles):
        parts = _select_parts([*families[template] for template in templates])
        # An empty template names the merged group, so a family that has it must be included.
        if len(parts) > max(len(families[name]) for name in templates) and ("" in templates or "" not in families):
            families = {name: family for name, family in families.items() if name not in templates} | {"": parts}
            break
    return {template: parts for template, parts in families.items() if len(parts) > 1}


def _select_parts(candidates: Sequence[Candidate]) -> Parts:
    """Return `candidates` without those that have incompatible types or repeat the rows of the others."""
    if len(candidates) == 1:
        return list(candidates)
    masks = {candidate: mask_variables(get_local_name(candidate.record)) for candidate in candidates}
    mask_counts = Counter(masks.values())
    # Of an original and its copy, the first is retained: that with the more common and the shorter form of name.
    ordered = sorted(candidates, key=lambda each: (-mask_counts[masks[each]], len(masks[each]), masks[each]))
    regular = {candidate for candidate in candidates if masks[candidate] == masks[ordered[0]]}
    partition_names = sorted(_find_partition_columns(candidates) | _find_partition_columns(regular))
    partitions: dict[tuple, DistinctParts] = defaultdict(partial(DistinctParts, find_id_column(ordered)))
    parts, repetitions, types = [], set(), set[tuple[str, str]]()
    for candidate in ordered:
        new_types = collect_types(candidate.columns.values())
        if not (new_types <= types or are_types_compatible(types | new_types)):
            continue
        key = tuple(map(candidate.constants.get, partition_names))
        if candidate.record.row_count and (None in key or not partitions[key].add_if_distinct(candidate)):
            repetitions.add(candidate)
        else:
            parts.append(candidate)
            types |= new_types
    # A stray copy has another form of name. If many regular files repeat rows, the rest differ only by chance.
    return [] if len(repetitions & regular) > max(1, len(parts) / 4) else parts


def _find_partition_columns(candidates: Iterable[Candidate]) -> set[str]:
    """Return the names of the columns that are constant within each of `candidates`, but not across them."""
    constants = [candidate.constants for candidate in candidates if candidate.record.row_count]
    values = {name: {each.get(name) for each in constants} for name in (constants[0] if constants else ())}
    return {name for name, hashes in values.items() if len(hashes) > 1 and None not in hashes}


def _find_related_families(families: dict[str, Parts], other_titles: Collection[NameTokens]) -> Iterator[list[str]]:
    """Yield sets of templates whose rows show that they are parts of one table, although their names differ."""
    families = {name: [part for part in parts if part.record.row_count] for name, parts in families.items()}
    families = {name: parts for name, parts in families.items() if parts}
    if len(families) < 2 or _are_entity_names(families):
        return
    if median(part.record.row_count for parts in families.values() for part in parts) < _MIN_EVIDENCE_ROWS:
        return
    first_table = next(iter(families.values()))[0].table
    if first_table.has_opaque_header:
        return  # Any two tables of one width have such names in common.
    for column in first_table.columns.values():
        if column.type == LogicalType.FLOAT or is_time_column(column):
            continue  # A constant time is that of the export, which differs between unrelated tables too.
        values = {name: {part.constants.get(column.name) for part in parts} for name, parts in families.items()}
        constants = {name: hashes.pop() for name, hashes in values.items() if len(hashes) == 1 and None not in hashes}
        if len(set(constants.values())) > max(1, len(families) / 2):
            yield list(constants)
    id_column = next((column for column in first_table.columns.values() if column.has_key_name), None)
    if id_column and id_column.stem and id_column.stem not in other_titles and is_key_name(id_column.name, ID_WORDS):
        name = id_column.name
        templates = [
            key for key, parts in families.items() if all(part.table[name].can_be_primary_key for part in parts)
        ]
        if len(templates) > 1 and _has_disjoint_values([*families[template] for template in templates], name):
            yield templates


def _has_disjoint_values(candidates: Sequence[Candidate], name: str) -> bool:
    """Return whether most values of the column `name` are in one of `candidates`, allowing for a stray copy."""
    hashes = [set(candidate.table[name].sketch.hashes[:256].tolist()) for candidate in candidates]
    return len(set().union(*hashes)) > 0.6 * sum(map(len, hashes))


def _are_entity_names(templates: Iterable[str]) -> bool:
    """Return whether `templates` differ in plural nouns, as purchases and returns do, and north and south do not."""
    words = [set(template.split("_")) for template in templates]
    own_words = [each - set.intersection(*words) for each in words]
    return all(any(singularize_token(word) != word for word in each) for each in own_words)
