"""The kgfarm.toml files of a source, with settings for reading tables and user-defined operations."""

import tomllib
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from posixpath import basename
from typing import Any

from kglids_ingest.errors import InputError, KGFarmError, make_unknown_name_error
from kglids_ingest.operations import parse_operations
from kglids_ingest.tasks import get_parent_directory

SETTINGS_FILE = "kgfarm.toml"


@dataclass
class SourceSettings:
    tables: list[tuple[str, str, dict[str, Any]]] = field(default_factory=list)
    """For each `[tables]` entry: its settings file, its pattern (relative to that file), and its values."""
    operations: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The `[operations]` entries of each settings file."""
    errors: dict[str, str] = field(default_factory=dict)

    def get_table_settings(self, path: str) -> dict[str, Any]:
        """Merge the entries that match `path`. A deeper settings file takes precedence, and so does a later entry."""
        return {**entry for file, pattern, entry in self.tables if _matches_pattern(path, pattern, file)}

    def describe_unmatched_patterns(self, table_paths: list[str]) -> list[tuple[str, str]]:
        return [
            (file, f"No table file matches {pattern!r}.")
            for file, pattern, _ in self.tables
            if not any(_matches_pattern(path, pattern, file) for path in table_paths)
        ]


def _matches_pattern(path: str, pattern: str, settings_path: str) -> bool:
    directory = settings_path.removesuffix(SETTINGS_FILE)
    relative_path = path.removeprefix(directory)
    return path.startswith(directory) and (relative_path == pattern or fnmatchcase(relative_path, pattern))


def find_settings_files(root: Path, path: str) -> list[str]:
    """Return the settings files in the ancestor directories of `path`. All paths are relative to `root`."""
    candidates = (directory / SETTINGS_FILE for directory in Path(path).parents)
    return [candidate.as_posix() for candidate in candidates if (root / candidate).is_file()]


def read_settings(root: Path, paths: list[str]) -> SourceSettings:
    """Parse the settings files among `paths`. An invalid file is recorded in `errors` and does not raise."""
    settings = SourceSettings()
    for path in sorted((path for path in paths if basename(path) == SETTINGS_FILE), key=get_parent_directory):
        try:
            content = tomllib.loads((root / path).read_text("utf-8-sig"))
            for section, entries in content.items():
                if section not in ("tables", "operations"):
                    raise make_unknown_name_error("section", section, ["tables", "operations"])
                if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
                    raise InputError(f'Each entry of {section!r} must be a TOML table such as [{section}."name"].')
            parse_operations(content.get("operations", {}))
        except (OSError, ValueError, KGFarmError) as error:
            settings.errors[path] = f"{str(error).rstrip('.')}. Its directory is skipped until the file is fixed."
        else:
            settings.tables += [(path, pattern, entry) for pattern, entry in content.get("tables", {}).items()]
            settings.operations[path] = content.get("operations", {})
    return settings
