"""Finds the logical tables that took the place of a table or a group, so that its corrections still apply."""

from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import quote, unquote

from kgfarm.catalog.groups.model import LogicalTable, LogicalTables, get_logical_tables, get_members
from kgfarm.catalog.groups.naming import (
    get_local_name,
    get_name_template,
    make_group_iri,
    mask_variables,
    parse_group_iri,
)
from kgfarm.graph import Graph
from kglids_ingest.rdf import Iri
from kglids_ingest.tasks import get_parent_directory


def find_successors(graph: Graph, iri: Iri, include_siblings: bool) -> list[Iri]:
    """Return the logical tables that `iri` now denotes: itself, its group, or what replaced it.

    With `include_siblings`, a removed `sales_2023.csv` is replaced by `sales_2024.csv`, or by the group of that file.
    """
    tables = get_logical_tables(graph)
    if iri in tables:
        return [iri]
    if group := tables.group_by_member.get(iri):
        return [group.iri]
    if parse_group_iri(iri):
        return _find_group_successors(graph, tables, iri)
    return _find_enclosing_table(tables, iri) or (_find_siblings(tables, iri) if include_siblings else [])


def _find_enclosing_table(tables: LogicalTables, iri: Iri) -> list[Iri]:
    """Return the partitioned table of which `iri` was a part file."""
    while iri := Iri(get_parent_directory(iri)):
        if iri in tables or iri in tables.group_by_member:
            return [tables.find(iri).iri]
    return []


def _find_siblings(tables: Iterable[LogicalTable], iri: Iri) -> list[Iri]:
    directory, _, name = iri.rpartition("/")

    def is_sibling(other: Iri) -> bool:
        other_directory, _, other_name = other.rpartition("/")
        return other_directory == directory and mask_variables(unquote(other_name)) == mask_variables(unquote(name))

    siblings = [table.iri for table in tables if any(is_sibling(member.iri) for member in get_members(table))]
    return siblings if len(siblings) == 1 else []


def _find_group_successors(graph: Graph, tables: LogicalTables, iri: Iri) -> list[Iri]:
    """Return the tables with a member that would be in the group `iri`, or else its namesake with other columns."""
    directory, template = location = parse_group_iri(iri) or ("", "")
    candidates = [
        (table, member, get_name_template(get_local_name(member)) if template else "")
        for table in tables
        for member in get_members(table)
        if member.source.make_iri("table", get_parent_directory(member.file)) == directory
    ]
    candidates = list({entry[0].iri: entry for entry in candidates if quote(entry[2]) == template}.values())
    column_names = defaultdict(list)
    for row in graph.select_rows("columns", table=[member.iri for _, member, _ in candidates]):
        column_names[row.table].append(row.column)
    successors = [
        table.iri
        for table, member, member_template in candidates
        if make_group_iri(member, member_template, column_names[member.iri]) == iri
    ]
    return successors or [group.iri for group in tables.groups if template and parse_group_iri(group.iri) == location]
