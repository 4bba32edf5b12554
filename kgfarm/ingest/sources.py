"""Resolves paths to sources and scopes, and writes the triples of sources and their datasets."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from kgfarm.catalog.tables import find_source, get_sources, get_tables
from kgfarm.graph import Graph, GraphWriter
from kgfarm.ingest.file_state import read_file_states
from kgfarm.ingest.scanner import ScanResult, is_below, scan_directory, scan_server
from kgfarm.workspace import Workspace
from kglids_ingest.errors import InputError
from kglids_ingest.filesystem import ServerUrl, get_path_name, invalidate_listing_cache, is_local, join_path, parse_path
from kglids_ingest.hashing import make_fingerprint
from kglids_ingest.identifiers import make_unique_name
from kglids_ingest.pipelines import is_pipeline_file
from kglids_ingest.rdf import TripleBuffer
from kglids_ingest.sources.locations import is_database_file
from kglids_ingest.tables import is_table_file
from kglids_ingest.tasks import Source, get_parent_directory
lazy from kglids_ingest.sources.registry import split_table_path

_URL_PASSWORD = re.compile(r"://[^/@]*:.*@|://.*[?&;]\w*(?:password|pwd|secret|token|odbc_connect)\w*=", re.I | re.S)
_KEYWORD_PASSWORD = re.compile(r"(?:^|\s|;)(?:password|pwd)\s*=", re.I)


def resolve_readable_path(location: str | os.PathLike[str]) -> Path:
    """Return the absolute path or URL of `location`. Raise `InputError` if it is not a readable, ingestible one."""
    location = str(location)
    if _URL_PASSWORD.search(unquote(location)) or _KEYWORD_PASSWORD.search(location):
        raise InputError(
            "A URL is stored in the graph, so it must not contain a password. Set PGPASSWORD or use ~/.pgpass for "
            "PostgreSQL, KGFARM_DATABASE_PASSWORD for other databases, and fsspec's configuration for file systems."
        )
    if isinstance(path := parse_path(location), ServerUrl):
        return path
    cause = ""
    try:
        if is_local(path):
            path = path.expanduser()
            is_readable = location and os.access(path, os.R_OK)
            path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        else:
            invalidate_listing_cache(path)
            is_readable = path.exists()
    except Exception as error:  # Each fsspec file system raises its own exception types.
        is_readable, cause = False, f" ({error})"
    if not is_readable:
        raise InputError(f"{location!r} is missing or cannot be read{cause}. Check the path; nothing was changed.")
    is_supported = is_table_file(path.name) or is_pipeline_file(path.name) or is_database_file(path.name)
    if not (path.is_dir() or (path.is_file() and is_supported)):
        raise InputError(f"path must be a directory, a table, a database, a notebook or a script, got {location!r}.")
    return path


def resolve_source(graph: Graph, path: Path, name: str | None) -> Source:
    """Return the source that `path` is the root or a part of, or else a new source."""
    sources, is_root = get_sources(graph), isinstance(path, ServerUrl) or path.is_dir()
    containing = [(scope, source) for source in sources if (scope := _get_relative_path(path, source.root)) is not None]
    scope, source = min(containing, key=lambda pair: len(pair[0]), default=("", None))
    # A subdirectory is a source of its own if it gets another name, or if the outer source has nothing from it.
    if source and scope and is_root and (name not in (None, source.name) or not _contains_files(graph, source, scope)):
        source = None
    used_names = {*(other.id, other.name) for other in sources if other != source}
    if name is not None and (name in used_names or not name or ":" in name):
        raise InputError(
            f"`name` must be non-empty, unique among sources and contain no colon, got {name!r}. "
            "If that source's directory has moved, use `kgfarm move`."
        )
    if source is not None:
        return replace(source, name=name or source.name)
    root = path if is_root else path.parent
    name = make_unique_name(name or get_path_name(root).replace(":", "-") or "root", used_names, "{}-{}")
    return Source(name, name, root)


def scan_path(workspace: Workspace, graph: Graph, source: Source, path: Path) -> Iterator[tuple[Source, ScanResult]]:
    """Scan `path` in `source` and in each source that overlaps it. A file belongs to the innermost source only."""
    if isinstance(path, ServerUrl):
        yield source, scan_server(path)
        return
    sources = get_sources(graph)
    for other in sources:
        scope = "" if _get_relative_path(other.root, path) is not None else _get_relative_path(path, other.root)
        if scope is None:
            continue
        nested_roots = list(filter(None, (_get_relative_path(inner.root, other.root) for inner in sources)))
        tables = (table for table in get_tables(graph) if table.source.id == other.id)
        # A part of a table that is stored in a directory is read with the whole table.
        scope = next((table.file for table in tables if is_below(scope, [table.file])), scope) if scope else ""
        if is_below(scope, nested_roots):
            yield other, ScanResult(scope)
            continue
        cache_path = workspace.cache_directory / f"hashes-{make_fingerprint(str(other.root))}.json"
        scan = scan_directory(other.root, cache_path, scope, nested_roots)
        is_empty = not (scan.hashes or scan.table_hashes or scan.errors) and _is_empty(join_path(other.root, scope))
        if is_empty and _contains_files(graph, other, scope):
            scan.errors[scope] = (
                f"{other.root / scope} is empty, as if it were not mounted. Nothing was removed. "
                f"To remove the source, run `kgfarm forget {other.name}` or call `forget_source`."
            )
            if other == source:
                raise InputError(scan.errors[scope])
        yield other, scan


def _get_relative_path(path: Path, root: Path) -> str | None:
    """Return `path` relative to `root`, with the empty string for `root` itself, or None if it is not inside."""
    path_text, root_text = (f"{str(location).replace(os.sep, '/').rstrip('/')}/" for location in (path, root))
    if not path_text.startswith(root_text) or (isinstance(root, ServerUrl) and path != root):
        return None
    relative_path = path_text.removeprefix(root_text).rstrip("/")
    return unquote(relative_path) if root_text.startswith(("http://", "https://")) else relative_path


def _is_empty(path: Path) -> bool:
    return path.is_dir() and all(entry.name.startswith((".", "lost+found")) for entry in path.iterdir())


def _contains_files(graph: Graph, source: Source, scope: str) -> bool:
    return any(is_below(path, [scope]) or is_below(scope, [path]) for path in read_file_states(graph, source))


def write_source(graph: GraphWriter, source: Source) -> None:
    directories = {get_parent_directory(table.file) for table in get_tables(graph) if table.source.id == source.id}
    datasets = {source.make_iri("dataset", directory): directory or source.name for directory in sorted(directories)}
    properties = {
        "dcterms:identifier": source.id,
        "schema:name": source.name,
        "rdfs:label": source.name,
        "farm:hasPath": str(source.root),
        "dcat:dataset": list(datasets),
    }
    triples = TripleBuffer()
    triples.add(source.make_iri(), "kglids:Source dcat:Catalog", properties)
    for dataset, name in datasets.items():
        properties = {"schema:name": name, "rdfs:label": name, "kglids:isPartOf": source.make_iri()}
        triples.add(dataset, "kglids:Dataset dcat:Dataset", properties)
    graph.replace_graph(source.make_iri(), triples)


def move_source(workspace: Workspace, name: str, path: str | os.PathLike[str]) -> None:
    """Set the root of the source `name` to `path`. Its other triples and its IRIs do not change."""
    root = resolve_readable_path(path)
    find_source(workspace.read(), name)  # An unknown name must raise before a write creates the workspace.
    with workspace.write() as graph:
        is_used = any(other.root == root and other.name != name for other in get_sources(graph))
        if is_used or not (isinstance(root, ServerUrl) or root.is_dir()):
            raise InputError(f"path must be a directory or a server that is not another source, got {str(root)!r}.")
        source = find_source(graph, name)
        if (paths := set(read_file_states(graph, source))) and not _stores_any_path(root, paths):
            raise InputError(f"{root} contains none of the files of {name!r}. Pass the path that they moved to.")
        write_source(graph, replace(source, root=root))


def _stores_any_path(root: Path, paths: set[str]) -> bool:
    if isinstance(root, ServerUrl):
        return not paths.isdisjoint(scan_server(root).table_hashes)
    return any(join_path(root, split_table_path(root, path)[0]).exists() for path in paths)
