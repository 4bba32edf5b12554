"""Resolves the tables and scripts that a pipeline refers to, by its location and the column names in its code."""

import posixpath
import re
from functools import cached_property, partial
from pathlib import Path

from kglids_ingest.pipelines.table_index import IndexedTable, TableIndex, get_table_key

_QUOTED = r"""["']([^"'\n]{1,80})["']"""
_GENERIC_FILE_NAME = re.compile(r"(data(set)?|df|train(ing)?|test(ing)?|input|file)\d?\.\w+", re.IGNORECASE)


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


class TableResolver:
    def __init__(self, root: Path, path: str, code: str, index: TableIndex) -> None:
        self.root = root
        self.path = path
        self.code = code
        self.dependencies: set[str] = set()
        self._index = index

    @cached_property
    def mentions_training(self) -> bool:
        """If False, names such as ab_test.csv and `valid_rows` do not indicate held-out rows."""
        return "train" in self.code.lower()

    def find_script(self, file: str, directories: list[str]) -> str | None:
        """Return the path of `file` in the first of `directories` that contains it."""
        self.dependencies.add(get_table_key(file))
        paths = (posixpath.normpath(posixpath.join(directory, file)) for directory in directories)
        return next((path for path in paths if path in self._index.scripts and path != self.path), None)

    def find_tables(self, file: str, renames_columns: bool) -> list[IndexedTable]:
        """Return the tables in `file`. If the read `renames_columns`, their names are no evidence against it."""
        is_match = partial(self._is_match, renames_columns=renames_columns)
        return self._index.find_tables(file, posixpath.dirname(self.path), is_match, self.dependencies)

    @cached_property
    def _required_names(self) -> set[str]:
        """The names that the code uses as subscripts before it assigns to them."""
        required, assigned = set[str](), set[str]()
        for line in re.findall(r"""^.*\[["'].*$""", self.code, re.MULTILINE):
            matches = re.findall(rf"(?:[\w\])]\[\[?|drop\(\[?){_QUOTED}(\] ?=[^=])?", line)
            required |= {name for name, assignment in matches if not assignment and name not in assigned}
            assigned |= {name for name, assignment in matches if assignment}
        return set(map(_normalize_name, required))

    @cached_property
    def _mentioned_names(self) -> set[str]:
        names = {quoted or attribute for quoted, attribute in re.findall(rf"{_QUOTED}|\.(\w+)\b(?!\()", self.code)}
        formula_terms = {*re.findall(r"\w+", name) for name in names if "~" in name}
        return set(map(_normalize_name, names | formula_terms))

    @cached_property
    def _assigned_header_lengths(self) -> set[int]:
        headers = re.findall(r"\.columns ?= ?\[([^\]]{1,9999})\]", self.code)
        return {len(re.findall(_QUOTED, header)) for header in headers}

    def _is_match(self, table: IndexedTable, renames_columns: bool) -> bool:
        names = set(map(_normalize_name, table.column_names))
        required = self._required_names
        if renames_columns or not required:
            return not self._is_unrelated(table) or len(names & self._mentioned_names) >= 2
        hit_count, mention_count = len(names & required), len(names & self._mentioned_names)
        is_generic = bool(_GENERIC_FILE_NAME.fullmatch(posixpath.basename(table.path)))
        if len(names) in self._assigned_header_lengths:
            return True
        # One name, such as "Id", is weak evidence for a file called train.csv.
        if hit_count * 3 >= len(required) and (not is_generic or hit_count >= min(2, len(required))):
            return True
        if self._is_unrelated(table):
            return hit_count > 0 and mention_count >= max(3, len(names) / 3)
        directory, table_directory = (f"/{path}".rpartition("/")[0] + "/" for path in (self.path, table.path))
        if is_generic and directory != table_directory:
            return mention_count >= min(2 if hit_count else 3, len(names) + (not hit_count))
        # Code that selects columns by position names few or none, so a nearby file needs little more evidence.
        is_below = directory != "/" and table_directory.startswith(directory)
        has_evidence = mention_count > 0 or (len(required) < 4 and "drop(" not in self.code)
        if (is_below or directory.startswith(table_directory)) and not is_generic and has_evidence:
            return True
        return mention_count >= min(2, len(names))

    def _is_unrelated(self, table: IndexedTable) -> bool:
        """Return whether `table` has a generic file name and is under another top-level directory of the source."""
        *table_parents, name = table.path.split("/")
        parents = self.path.split("/")[:-1]
        if not parents or not table_parents or parents[0] == table_parents[0]:
            return False
        return "data" not in table_parents[0].lower() and bool(_GENERIC_FILE_NAME.fullmatch(name))
