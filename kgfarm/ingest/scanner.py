"""Lists the tables, pipelines and settings files of a source, and hashes their content."""

import json
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import basename, splitext
from typing import Any

from kgfarm.ingest.settings import SETTINGS_FILE, find_settings_files
from kgfarm.utils.atomic_io import write_atomically
from kglids_ingest.errors import InputError, KGFarmError
from kglids_ingest.filesystem import format_read_error, is_local, join_path, list_local_files, list_remote_files
from kglids_ingest.hashing import get_stat_signature, hash_file, make_fingerprint
from kglids_ingest.pipelines import get_metadata_paths, is_pipeline_file
from kglids_ingest.sources.locations import (
    UNSUPPORTED_SUFFIXES,
    find_delta_tables,
    find_parquet_datasets,
    get_database_log_paths,
    is_database_file,
)
from kglids_ingest.tables import is_table_file
lazy from kglids_ingest.sources.registry import open_source, wrap_source_errors


@dataclass
class ScanResult:
    scope: str = ""
    """The file or directory that was scanned, relative to the source's root."""
    hashes: dict[str, str] = field(default_factory=dict)
    """The content hash of each table file, pipeline, settings file and metadata file."""
    table_hashes: dict[str, str] = field(default_factory=dict)
    """The fingerprint of each table that is stored in a database or a directory."""
    errors: dict[str, str] = field(default_factory=dict)
    """The reason for each path whose state is unknown. Its triples stay unchanged."""
    unsupported: dict[str, str] = field(default_factory=dict)
    """The reason for each data file that no reader supports."""

    def covers_path(self, path: str) -> bool:
        """Return whether the scan determined the state of `path`: its hash, or that it does not exist."""
        return is_below(path, [self.scope]) and not is_below(path, self.errors)

    def add_tables(self, location: str, table_hashes: dict[str, str]) -> None:
        self.table_hashes |= {_join_names(location, table): table_hash for table, table_hash in table_hashes.items()}


def is_below(path: str, ancestors: Iterable[str]) -> bool:
    """Return whether `path` is one of `ancestors` or inside one. The empty path is the root."""
    return any(not ancestor or f"{path}/".startswith(f"{ancestor}/") for ancestor in ancestors)


def scan_server(url: Path) -> ScanResult:
    scan = ScanResult()
    scan.table_hashes, scan.errors = _hash_tables(url, "")
    return scan


def scan_directory(root: Path, cache_path: Path, scope: str = "", excluded: Collection[str] = ()) -> ScanResult:
    """Hash what is ingestible in the file or directory `scope` of `root`, except in the `excluded` directories.

    `cache_path` stores each hash with the sizes and timestamps of its files, so that unchanged files are not read.
    """
    scan = ScanResult(scope)
    remote_signatures = {} if is_local(root) else list_remote_files(root)
    if not is_local(root):
        files = {path for path in remote_signatures if not is_below(path, excluded)}
    elif scope and not (root / scope).is_dir():
        files = {path for path in (scope, *_get_companion_paths(scope)) if (root / path).is_file()}
    else:
        files = list_local_files(root, scan.errors, scope, excluded)
    scoped_files = {path for path in files if is_below(path, [scope])} if scope else files
    locations, paths = _group_files(scoped_files, root.name, scope)
    for location in filter(is_database_file, locations):
        locations[location] += [path for path in get_database_log_paths(location) if path in files]
    scan.unsupported = {
        path: f"The {suffix} format is not supported. Save the table as Parquet or CSV."
        for path in paths
        if (suffix := splitext(path.lower())[1]) in UNSUPPORTED_SUFFIXES
    }
    paths = {path for path in paths if _is_ingestible(basename(path))} | {*find_settings_files(root, scope)}
    paths |= {*get_metadata_paths(path) for path in paths if is_pipeline_file(path)} & files

    old_cache: dict[str, list[Any]] = {}
    with suppress(OSError, ValueError):
        old_cache = json.loads(cache_path.read_bytes())
    new_cache = {path: entry for path, entry in old_cache.items() if not is_below(path, [scope])}

    def get_signature(path: str) -> str | None:
        return get_stat_signature(f"{root}/{path}") if is_local(root) else remote_signatures.get(path)

    def record_file(path: str) -> None:
        try:
            signature, (cached_signature, cached_hash) = get_signature(path), old_cache.get(path, ["", ""])
            scan.hashes[path] = cached_hash if signature == cached_signature else hash_file(join_path(root, path))
            if signature:
                new_cache[path] = [signature, scan.hashes[path]]
        except OSError as error:
            scan.errors[path] = format_read_error(error)

    def record_location(location: str, members: list[str]) -> None:
        try:
            signatures = {member: get_signature(member) for member in sorted(members)}
            signature, errors = make_fingerprint(signatures), dict[str, str]()
            cached_signature, table_hashes = old_cache.get(location, ["", {}])
            if signature != cached_signature:
                table_hashes, errors = _hash_tables(root, location)
            scan.add_tables(location, table_hashes)
            scan.errors |= errors
            if all(signatures.values()) and not errors:
                new_cache[location] = [signature, table_hashes]
        except OSError as error:
            scan.errors[location] = format_read_error(error)
        except KGFarmError as error:
            scan.errors[location] = f"{error} Its triples are retained."

    for path in paths & old_cache.keys():
        record_file(path)
    with ThreadPoolExecutor(4) as thread_pool:
        list(thread_pool.map(record_file, paths - old_cache.keys()))
    for location, members in locations.items():
        record_location(location, members)
    if new_cache != old_cache:
        write_atomically(cache_path, json.dumps(new_cache).encode(), durable=False)
    return scan


def _group_files(files: set[str], root_name: str, scope: str) -> tuple[dict[str, list[str]], set[str]]:
    """Return the files of each Delta table, Parquet dataset and database, and the files that belong to none."""
    delta_tables = find_delta_tables(files)
    if delta_tables:
        files = {path for path in files if not is_below(path, delta_tables) or is_pipeline_file(path)}
    # A part that is ingested without its directory is a table of its own.
    datasets = find_parquet_datasets(files, root_name).items()
    locations = {directory: parts for directory, parts in datasets if is_below(directory, [scope])}
    locations |= {path: [path] for path in files if is_database_file(path)}
    return locations | delta_tables, files.difference(*locations.values())


def _hash_tables(root: Path, location: str) -> tuple[dict[str, str], dict[str, str]]:
    """Return the fingerprint of each table at `location` by name, and the error of each unreadable one by path."""
    table_hashes, errors = {}, {}
    with open_source(root, location) as source:
        if not (tables := source.list_tables()):
            raise InputError("it contains no table. If its tables were dropped, remove them with `kgfarm forget`.")
        for table in tables:
            try:
                with wrap_source_errors(table or location, source.get_read_errors):
                    table_hashes[table] = source.get_fingerprint(table)
            except KGFarmError as error:
                errors[_join_names(location, table)] = f"{error} Its triples are retained."
    return table_hashes, errors


def _join_names(location: str, table: str) -> str:
    return "/".join(filter(None, (location, table)))


def _get_companion_paths(path: str) -> Iterable[str]:
    return get_database_log_paths(path) if is_database_file(path) else get_metadata_paths(path)


def _is_ingestible(name: str) -> bool:
    return name == SETTINGS_FILE or is_table_file(name) or is_pipeline_file(name)
