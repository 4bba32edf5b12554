"""Inspects the files of tables without reading them, to notice a change or a new part."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from posixpath import basename, join

from kgfarm.catalog.groups.naming import get_local_name, get_name_template
from kgfarm.catalog.tables import TableRecord, get_tables
from kgfarm.graph import Graph
from kglids_ingest.filesystem import ServerUrl, get_path_name, invalidate_listing_cache, is_local, join_path
from kglids_ingest.hashing import get_stat_signature
from kglids_ingest.sources.locations import get_database_log_paths, is_database_file
from kglids_ingest.sources.registry import split_table_path
from kglids_ingest.tables import is_table_file
from kglids_ingest.tasks import get_parent_directory


def get_location(table: TableRecord) -> Path:
    """Return the server, the file or the directory that stores `table`."""
    root = table.source.root
    return root if isinstance(root, ServerUrl) else join_path(root, split_table_path(root, table.file)[0])


def is_present(table: TableRecord) -> bool:
    return not is_local(location := get_location(table)) or location.exists()


def find_namesake_tables(graph: Graph, member: TableRecord) -> list[TableRecord]:
    """Return the tables in the directory of `member` that are named as other parts of the same table would be."""
    template = get_name_template(get_local_name(member))
    tables = (table for table in get_tables(graph) if table.source == member.source and table.dataset == member.dataset)
    return [table for table in tables if get_name_template(get_local_name(table)) == template]


def list_namesake_files(member: TableRecord) -> list[str]:
    """Return the files, ingested or not, that are named like that of `member`, relative to its source."""
    if isinstance(member.source.root, ServerUrl):
        return []
    parent, template = get_parent_directory(member.file), get_name_template(basename(member.file))
    directory = join_path(member.source.root, parent)
    with suppress(OSError):  # The parent of a table in a database file is no directory.
        if not is_local(directory):
            invalidate_listing_cache(directory)
        names = sorted(filter(is_table_file, map(get_path_name, directory.iterdir())))
        return [join(parent, name) for name in names if name[0] != "." and get_name_template(name) == template]
    return []


def get_signature(tables: Iterable[Sequence[TableRecord]]) -> list[object] | None:
    """Return metadata that changes whenever the members of `tables` do, or None if only their content shows that."""
    paths: dict[str, None] = {}
    for members in filter(None, tables):
        for location in map(get_location, filter(is_present, members)):
            if not is_local(location):
                return None
            paths[str(location)] = None
            if location.is_dir():
                paths |= {f"{root}/{name}": None for root, _, names in os.walk(location) for name in names}
            elif is_database_file(location.name):
                paths |= dict.fromkeys(filter(os.path.exists, get_database_log_paths(str(location))))
        paths |= {str(members[-1].source.root / file): None for file in list_namesake_files(members[-1])}
    with suppress(OSError):
        if all(signatures := list(map(get_stat_signature, paths))):
            return [*paths, *signatures]
    return None
