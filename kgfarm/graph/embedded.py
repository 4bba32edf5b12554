"""An on-disk Oxigraph store for one writer and any number of readers, across processes.

Oxigraph cannot be read while another process writes it, so revisions are immutable. The writer clones the current
revision through hard links, modifies the clone, and publishes it by atomically replacing a pointer file. A failure
before that leaves the store unchanged.
"""

import json
import shutil
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import cast
from uuid import uuid4

import portalocker
import pyoxigraph as ox
from xxhash import xxh3_128_hexdigest

from kgfarm.graph.base import Graph, GraphWriter, Store
from kgfarm.graph.query_text import has_from_clause
from kgfarm.graph.results import QueryResults
from kgfarm.utils.atomic_io import lock_exclusively, write_atomically
from kglids_ingest.errors import KGFarmError
from kglids_ingest.rdf import PREFIXES, Iri, TripleBuffer

_PROLOGUE = "".join(f"@prefix {prefix}: <{iri}> .\n" for prefix, iri in PREFIXES.items())
_SLOW_QUERY_SECONDS = 0.1
_LEASE_FILE = "lease"
"""Readers take a shared lock on this file of a revision. Only a revision with no lock is deleted."""
_DIGESTS_FILE = "digests.json"
"""A revision's hash of each graph's content, used to skip a write of identical content."""


def serialize_trig(graphs: dict[Iri, list[str]]) -> bytes:
    blocks = (f"<{graph}> {{\n" + "\n".join(lines) + "\n}\n" for graph, lines in graphs.items() if lines)
    return b"".join(block.encode(errors="replace") for block in chain([_PROLOGUE], blocks))


def _patch_graph(store: ox.Store, iri: Iri, lines: list[str]) -> bool:
    """Write only the changed triples, as a write costs several reads. If most changed, drop it and return False."""
    graph = ox.NamedNode(iri)
    if lines:
        old_quads = set(store.quads_for_pattern(None, None, None, graph))
        new_quads = set(ox.parse(serialize_trig({iri: lines}), ox.RdfFormat.TRIG))
        if 2 * len(removed_quads := old_quads - new_quads) < len(old_quads):
            for quad in removed_quads:
                store.remove(quad)
            store.extend(new_quads - old_quads)
            return True
    store.remove_graph(graph)
    return False


def _is_small_file(path: Path) -> bool:
    with suppress(FileNotFoundError):  # A background compaction may have deleted it.
        return path.stat().st_size < 32 << 20
    return False


class OxigraphGraph(Graph):
    """A pyoxigraph store as a `Graph`. The default is an empty in-memory store."""

    directory: Path | None = None
    """Where it is stored, if it is a published revision."""

    def __init__(self, store: ox.Store | None = None) -> None:
        self.store = ox.Store() if store is None else store
        self.is_placeholder = store is None

    def execute_query(self, sparql: str) -> QueryResults:
        use_union = not has_from_clause(sparql)  # The union would override FROM.
        return self.store.query(sparql, prefixes=PREFIXES, use_default_graph_as_union=use_union)

    def list_graphs(self) -> list[Iri]:
        return [Iri(name.value) for name in self.store.named_graphs()]  # The named query would scan every triple.


class Revision(OxigraphGraph):
    directory: Path

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        lease = (directory / _LEASE_FILE).open("rb")
        weakref.finalize(self, lease.close)
        portalocker.lock(lease, portalocker.LOCK_SH)
        super().__init__(ox.Store.read_only(str(directory)))

    def execute_cacheable_query(self, sparql: str) -> QueryResults:
        """Cache the result of a slow query in the revision's directory, where other processes can read it."""
        cache_path = self.directory / "answers" / xxh3_128_hexdigest(sparql.encode(errors="surrogatepass"))
        if cache_path.exists():
            return ox.parse_query_results(cache_path.read_bytes(), ox.QueryResultsFormat.TSV)
        start_time = time.monotonic()
        if not isinstance(results := self.execute_query(sparql), ox.QuerySolutions):
            return results
        tsv = cast(bytes, results.serialize(format=ox.QueryResultsFormat.TSV))
        if time.monotonic() - start_time > _SLOW_QUERY_SECONDS:
            with suppress(OSError):
                write_atomically(cache_path, tsv)
        return ox.parse_query_results(tsv, ox.QueryResultsFormat.TSV)


class WriteTransaction(GraphWriter):
    """The next revision. `base` is cloned into `directory` on the first write."""

    def __init__(self, base: OxigraphGraph, directory: Path) -> None:
        super().__init__()
        self.directory = directory
        self._graph = base
        self._base_directory = base.directory

    @cached_property
    def _digests(self) -> dict[str, str]:
        try:
            return json.loads((self._base_directory / _DIGESTS_FILE).read_bytes()) if self._base_directory else {}
        except FileNotFoundError:
            return {}

    def replace_graph(self, graph: Iri, triples: TripleBuffer) -> bool:
        digest = xxh3_128_hexdigest("\n".join(triples.lines).encode(errors="replace"))
        if self._digests.get(graph) == digest:
            return False
        if triples.lines:
            self._digests[graph] = digest
        else:
            self._digests.pop(graph, None)
        return super().replace_graph(graph, triples)

    def execute_query(self, sparql: str) -> QueryResults:
        self.flush()
        return self._graph.execute_query(sparql)

    def list_graphs(self) -> list[Iri]:
        self.flush()
        return self._graph.list_graphs()

    def compact_store(self) -> None:
        """Start from a copy instead of a clone, because Oxigraph never frees the strings of deleted triples."""
        store = ox.Store(self.directory)
        store.bulk_extend(self._graph.store)
        store.optimize()
        self._graph = OxigraphGraph(store)

    def _write_graphs(self, graphs: dict[Iri, list[str]]) -> None:
        if not self.directory.exists():
            if self._base_directory:
                self._graph.store.backup(self.directory)
            self._graph = OxigraphGraph(ox.Store(self.directory))
        store, graphs_to_load = self._graph.store, {}
        for iri, lines in graphs.items():
            if not (store.contains_named_graph(ox.NamedNode(iri)) and _patch_graph(store, iri, lines)):
                graphs_to_load[iri] = lines
        # Bulk loading is faster, but creates new files that every later query must search.
        load = store.bulk_load if sum(map(len, graphs_to_load.values())) > 20_000 else store.load
        load(serialize_trig(graphs_to_load), ox.RdfFormat.TRIG)

    def prepare_commit(self) -> bool:
        """Write everything to disk, and return whether there is a revision to publish."""
        self.flush()
        if not self.directory.exists():
            return False
        self._graph.store.flush()
        # Each write creates a few small files, and a short-lived writer gives RocksDB no time to merge them.
        if sum(map(_is_small_file, self.directory.glob("*.sst"))) > 80:
            self._graph.store.optimize()
        write_atomically(self.directory / _DIGESTS_FILE, json.dumps(self._digests).encode())
        (self.directory / _LEASE_FILE).touch()
        return True

    def close(self) -> None:
        self._graph = OxigraphGraph()  # pyoxigraph closes a store when its last reference is dropped.


class EmbeddedStore(Store):
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._graph = OxigraphGraph()

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return EmbeddedStore, (self.directory,)

    def _read_current_directory(self) -> Path | None:
        try:
            return self.directory / (self.directory / "current").read_text()
        except FileNotFoundError, NotADirectoryError:
            return None

    def read(self) -> OxigraphGraph:
        # Reading the pointer again after opening proves that the lease preceded any deletion of that revision.
        while (current_directory := self._read_current_directory()) != (graph := self._graph).directory:
            try:
                self._graph = Revision(current_directory) if current_directory else OxigraphGraph()
            except (OSError, RuntimeError) as error:
                if current_directory == self._read_current_directory():
                    raise KGFarmError(
                        f"The graph in {self.directory} cannot be opened ({error}). "
                        "Restore the workspace from a backup, or delete it and ingest again."
                    ) from error
        return graph

    @contextmanager
    def write(self) -> Iterator[WriteTransaction]:
        """Publish all writes atomically at the end of the block, or none if it raises."""
        with lock_exclusively(self.directory / "writer.lock"):
            transaction = WriteTransaction(self.read(), self.directory / uuid4().hex)
            try:
                yield transaction
                if transaction.prepare_commit():
                    transaction.close()
                    write_atomically(self.directory / "current", transaction.directory.name.encode())
            finally:
                transaction.close()
                self._delete_unused_revisions()

    def _delete_unused_revisions(self) -> None:
        current_directory = self.read().directory
        for path in self.directory.iterdir():
            if path.is_dir() and path != current_directory:
                with suppress(OSError, portalocker.LockException):
                    with (path / _LEASE_FILE).open("ab") as lease:
                        portalocker.lock(lease, portalocker.LOCK_EX | portalocker.LOCK_NB)
                    shutil.rmtree(path)
