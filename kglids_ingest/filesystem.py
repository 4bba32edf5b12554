"""Access to files on the local file system, or at any URL that fsspec can read."""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from posixpath import basename, dirname
from tempfile import TemporaryDirectory
from typing import Any, cast
from urllib.parse import quote, unquote, urlsplit

lazy from fsspec import available_protocols
lazy from upath import UPath

WORKSPACE_MARKER_FILE = "kgfarm-workspace.json"
_IGNORED_NAMES = {"__pycache__", "__MACOSX", "node_modules", "site-packages", "_temporary", "Thumbs.db"}
_IGNORED_DIRECTORY_MARKERS = {"pyvenv.cfg", "conda-meta", WORKSPACE_MARKER_FILE}
_VERSION_FIELDS = {"etag", "lastmodified", "last_modified", "last-modified", "mtime", "updated", "modify", "sha"}


class ServerUrl(str):
    """The URL of a database server. As a source's root, it has the few attributes of `Path` that name a table."""

    __slots__ = ()

    @property
    def name(self) -> str:
        url = urlsplit(self)
        return unquote(basename(url.path)) or url.hostname or url.scheme

    def __truediv__(self, path: str) -> ServerUrl:
        return ServerUrl(f"{self.partition('?')[0]}/{path}")


def parse_path(location: str | os.PathLike[str]) -> Path:
    """Return `location` as a `Path`, or as a `UPath` or `ServerUrl` if it is a URL."""
    if not (match := re.match(r"([\w+.-]+)://(.*)", str(location), re.DOTALL)):
        return Path(location)
    if match[1] in ("sqlite", "duckdb"):
        return Path(match[2].removeprefix("/"))
    if match[1].startswith("postgres") or match[1] not in available_protocols():
        return cast(Path, ServerUrl(location))
    url = UPath(location)
    return Path(url.path) if url.protocol in ("file", "local") else cast(Path, url)


def is_local(path: Path) -> bool:
    return isinstance(path, Path)


def join_path(root: Any, path: str) -> Path:
    """Return `path` below `root`, percent-encoded if `root` is an HTTP URL."""
    return root / (quote(path) if _is_http(root) else path)


def get_path_name(path: Any) -> str:
    return unquote(path.name) if _is_http(path) else path.name


def _is_http(path: object) -> bool:
    return getattr(path, "protocol", "") in ("http", "https")


def invalidate_listing_cache(url: Any) -> None:
    """Discard the directory listings that fsspec has cached for the file system of `url`, which may be stale."""
    url.fs.invalidate_cache()


def format_read_error(error: OSError) -> str:
    return f"The path cannot be read ({error.strerror or error}). Its triples are retained."


def list_remote_files(url: Any) -> dict[str, str | None]:
    """Map the relative path of each file under `url` to metadata that changes when it does; None if there is none."""
    prefix = f"{url.path.rstrip('/')}/"
    decode = unquote if _is_http(url) else str
    files = {
        decode(name).removeprefix(decode(prefix)): str(info) if _VERSION_FIELDS & {*map(str.lower, info)} else None
        for name, info in url.fs.find(prefix, detail=True).items()
    }
    ignored_prefixes = tuple(f"{dirname(path)}/" for path in files if basename(path) in _IGNORED_DIRECTORY_MARKERS)
    return {
        path: signature
        for path, signature in files.items()
        if not path.startswith(ignored_prefixes) and all(name and not _is_ignored(name) for name in path.split("/"))
    }


def list_local_files(root: Path, errors: dict[str, str], start: str = "", excluded: Collection[str] = ()) -> set[str]:
    """Return the files under `root / start` but not under the `excluded` directories, all relative to `root`.

    Unreadable paths are added to `errors`.
    """
    files: set[str] = set()
    visited: set[str] = set()
    stack = [(start, os.path.realpath(root / start))]
    while stack:
        directory, real_path = stack.pop()
        if real_path in visited or directory in excluded:
            continue
        visited.add(real_path)
        try:
            entries = sorted(os.scandir(real_path), key=lambda entry: entry.name)
        except OSError as error:
            errors[directory] = format_read_error(error)
            continue
        if directory and any(entry.name in _IGNORED_DIRECTORY_MARKERS for entry in entries):
            continue
        for entry in entries:
            path = f"{directory}/{entry.name}" if directory else entry.name
            if _is_ignored(entry.name):
                continue
            if (printable_path := path.encode(errors="replace").decode()) != path:
                errors[printable_path] = "The name is not valid Unicode. Rename it."
            elif entry.is_symlink() and not Path(entry.path).exists():
                errors[path] = "The symbolic link is broken. Its triples are retained."
            elif entry.is_file():
                files.add(path)
            elif entry.is_dir() and not entry.is_symlink():
                stack.append((path, entry.path))
            elif entry.is_dir() and not root.is_relative_to(target := os.path.realpath(entry.path)):
                stack.insert(0, (path, target))  # Links are followed last, so that a directory keeps its real path.
    return files


def _is_ignored(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _IGNORED_NAMES


@contextmanager
def ensure_local_copy(root: Path, path: str, optional_paths: Iterable[str] = ()) -> Iterator[Path]:
    """Yield `root` if it is local, else a temporary copy with the file or directory `path` and any `optional_paths`."""
    if is_local(root):
        yield root
        return
    invalidate_listing_cache(root)
    with TemporaryDirectory(prefix="kgfarm-") as directory:
        url, local_root = join_path(root, path), Path(directory, get_path_name(root))
        for name in list_remote_files(url) if url.is_dir() else [""]:
            _download_file(join_path(url, name) if name else url, local_root / path / name)
        for optional_path in optional_paths:
            with suppress(FileNotFoundError):
                _download_file(join_path(root, optional_path), local_root / optional_path)
        yield local_root


def _download_file(url: Path, local_path: Path) -> None:
    local_path.parent.mkdir(parents=True, exist_ok=True)
    with url.open("rb") as remote_file, local_path.open("wb") as local_file:
        shutil.copyfileobj(remote_file, local_file)
