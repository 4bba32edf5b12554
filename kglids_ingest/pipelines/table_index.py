"""An index of the tables that pipelines may read, searched by the paths that their code contains."""

import posixpath
import re
from collections.abc import Callable, Iterable
from functools import cached_property
from unicodedata import normalize
from urllib.parse import unquote

from kglids_ingest.rdf import Iri
lazy from kglids_ingest.tables import ColumnProfile

_COMPRESSION_SUFFIX = re.compile(r"\.(gz|bz2|xz|zst|zip)$")


class IndexedTable:
    """A profiled table. With its `row_count`, the analyzer can decide conditions on a column's null fraction."""

    def __init__(
        self, iri: Iri, path: str, sheet: str | None, layout: str, columns: tuple[ColumnProfile, ...], row_count: int
    ) -> None:
        self.iri, self.path, self.sheet, self.layout, self.row_count = iri, path, sheet, layout, row_count
        self.columns = columns
        self.signature = [(column.name, column.type, column.null_count, column.distinct_count) for column in columns]
        """All that the analyzer reads of `columns`. Copies of a table have equal signatures."""

    def __getstate__(self) -> dict[str, object]:
        # Every worker unpickles the whole index. Profiles are large, and their module loads NumPy and PyArrow.
        return {name: value for name, value in vars(self).items() if name != "columns"}

    @cached_property
    def columns(self) -> tuple[ColumnProfile, ...]:
        """Rebuilt from `signature` after unpickling."""
        return tuple(ColumnProfile(*entry[:2], self.row_count, *entry[2:]) for entry in self.signature)

    @property
    def column_names(self) -> list[str]:
        return [name for name, *_ in self.signature]


def get_table_key(path: str) -> str:
    """Return the lookup key of `path`: its file name, case-folded and without a compression suffix."""
    return _COMPRESSION_SUFFIX.sub("", normalize("NFC", path.rpartition("/")[2]).casefold())


def normalize_path(path: str) -> str:
    """Convert a path or URL from a pipeline's code to a slash-separated path."""
    if "://" in path:
        path = unquote(re.split("[?#]", path)[0])
    # In "data\train.csv" the author meant a separator where Python reads a tab.
    for escape, letter in zip("\a\b\f\n\r\t\v", "abfnrtv", strict=True):
        path = path.replace(escape, f"/{letter}")
    return path.replace("\\", "/").rstrip("/") or path


class TableIndex:
    """The tables of one source, by file name, and the paths of the `scripts` that its pipelines may import."""

    def __init__(self, tables: Iterable[IndexedTable], scripts: Iterable[str] = ()) -> None:
        self.scripts = frozenset(scripts)
        self._files_by_key: dict[str, dict[str, list[IndexedTable]]] = {}
        for table in tables:
            self._files_by_key.setdefault(get_table_key(table.path), {}).setdefault(table.path, []).append(table)

    def find_tables(
        self, path: str, directory: str, is_match: Callable[[IndexedTable], bool], dependencies: set[str]
    ) -> list[IndexedTable]:
        """Return the tables at `path` relative to `directory`, or else in the nearest matching file of that name.

        Two different files at the same distance are ambiguous, and the result is then empty.
        The paths and keys that the result depends on are added to `dependencies`.
        """
        files = self._files_by_key.get(get_table_key(path), {})
        if tables := files.get(posixpath.normpath(posixpath.join(directory, path))):
            dependencies.add(f"/{tables[0].path}")
            return tables

        def get_distance(file: str) -> tuple[int, int, int]:
            parts = file.split("/")
            suffix_length = _count_common_prefix(path.casefold().split("/")[::-1], file.casefold().split("/")[::-1])
            return -_count_common_prefix(directory.split("/"), parts[:-1]), -suffix_length, len(parts)

        matches = (file for file in sorted(sorted(files), key=get_distance) if any(map(is_match, files[file])))
        nearest, runner_up = next(matches, None), next(matches, None)
        dependencies.add(get_table_key(path))
        if nearest is None:
            return []
        dependencies.add(f"/{nearest}")
        if runner_up and get_distance(runner_up) == get_distance(nearest):
            dependencies.add(f"/{runner_up}")
            if [table.signature for table in files[runner_up]] != [table.signature for table in files[nearest]]:
                return []
        return files[nearest]


def _count_common_prefix(left: list[str], right: list[str]) -> int:
    differences = (index for index, pair in enumerate(zip(left, right, strict=False)) if pair[0] != pair[1])
    return next(differences, min(len(left), len(right)))
