"""The workspace: a directory with the graph store, sketches, model artifacts and caches."""

import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

from kgfarm.graph import Graph, GraphWriter, Store
from kgfarm.graph.embedded import EmbeddedStore
from kgfarm.graph.http_client import SparqlClient
from kgfarm.graph.remote import RemoteStore
from kgfarm.utils.atomic_io import open_atomic, write_atomically
from kglids_ingest.errors import KGFarmError
from kglids_ingest.filesystem import WORKSPACE_MARKER_FILE

FORMAT_VERSION = 1


class Workspace:
    """A handle that creates no file until the first write. A copy or a pickle refers to the same directory."""

    def __init__(self, directory: str | os.PathLike[str] | None = None, client: SparqlClient | None = None) -> None:
        self.directory = Path(directory or os.environ.get("KGFARM_WORKSPACE") or ".kgfarm").expanduser().resolve()
        graph_path = self.directory / "graph"
        self.store: Store = RemoteStore(client, graph_path / "remote.lock") if client else EmbeddedStore(graph_path)
        self.sketch_directory = self.directory / "sketches"
        self.model_directory = self.directory / "models"
        self.cache_directory = self.directory / "cache"
        self._check_format_version()

    def read(self) -> Graph:
        return self.store.read()

    @contextmanager
    def write(self) -> Iterator[GraphWriter]:
        try:
            self._check_format_version()
            self._ensure_marker_file()
            with self.store.write() as writer:
                yield writer
        except OSError as error:
            raise KGFarmError(
                f"The workspace {self.directory} cannot be written ({error}). "
                "Check its permissions and the free disk space, then try again."
            ) from error

    def write_sketches(self, fingerprint: str, content: bytes) -> None:
        self.write_cache_file(self.sketch_directory / fingerprint, content)

    def write_cache_file(self, path: Path, content: bytes) -> None:
        with self.open_cache_file(path) as file:
            file.write(content)

    def open_cache_file(self, path: Path) -> AbstractContextManager[IO[bytes]]:
        """Open `path` for an atomic write, without fsync, of content that can be recomputed."""
        self._ensure_marker_file()  # With a remote store, a reader's cache can be the workspace's first file.
        return open_atomic(path, durable=False)

    def _check_format_version(self) -> None:
        try:
            version = json.loads((self.directory / WORKSPACE_MARKER_FILE).read_bytes())["format"]
        except FileNotFoundError:
            return
        except (OSError, ValueError, KeyError) as error:
            raise KGFarmError(f"{self.directory} is not a valid workspace ({error}). Use another directory.") from error
        if version > FORMAT_VERSION:
            raise KGFarmError(
                f"The workspace {self.directory} has format {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade KGFarm."
            )

    def _ensure_marker_file(self) -> None:
        marker_path = self.directory / WORKSPACE_MARKER_FILE
        if marker_path.exists():
            return
        # Cleanup deletes unreferenced files in these directories, so they must not contain the user's files.
        conflicts = [name for name in ("graph", "sketches", "models", "cache") if (self.directory / name).exists()]
        if conflicts and not marker_path.exists():  # A concurrent writer may have just created the workspace.
            raise KGFarmError(f"{self.directory} is not a workspace but contains {conflicts[0]}/. Use a new directory.")
        write_atomically(marker_path, json.dumps({"format": FORMAT_VERSION}).encode())
