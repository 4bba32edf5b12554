"""Reading the input tables of commands, and writing their output files."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
import pandas as pd

from kgfarm.catalog.groups.model import LogicalTable, get_logical_tables, get_members
from kgfarm.cli.app import open_farm
from kgfarm.utils.atomic_io import write_atomically
from kglids_ingest.errors import InputError, KGFarmError, find_similar_names
from kglids_ingest.filesystem import is_local
from kglids_ingest.tables import is_table_file, load_table, profile_file
lazy from kgfarm.ingest.settings import find_settings_files, read_settings


def read_table(name: str) -> pd.DataFrame:
    """Read the file `name` as an ingest would, or else the ingested table `name`."""
    if not (path := Path(name)).is_file():
        return _find_ingested_table(name).load()
    profiles = profile_file(path, _read_table_settings(path.resolve()))
    if len(profiles) != 1:
        raise InputError(f"{name} must contain 1 table, got {len(profiles)}. Ingest it and pass a table name.")
    for note in profiles[0].guesses:
        click.echo(f"{name}: {note}", err=True)
    return load_table(path, profiles[0].layout)


def get_table_paths(name: str) -> list[Path]:
    """Return the paths of the files that `read_table(name)` reads."""
    return [Path(name)] if Path(name).is_file() else [table.path for table in get_members(_find_ingested_table(name))]


def _find_ingested_table(name: str) -> LogicalTable:
    tables = get_logical_tables(open_farm().workspace.read())
    try:
        return tables.find_exact(name)
    except InputError as error:
        sibling_paths = [path for path in Path(name).parent.glob("*") if is_table_file(path.name)]
        if suggestions := find_similar_names(name, sibling_paths, min_score=80):
            raise InputError(f"There is no file {name!r}. Did you mean {suggestions[0]!r}?") from None
        raise InputError(f"{name!r} is not a file, so it was looked up in the graph. {error}") from None


def _read_table_settings(path: Path) -> dict[str, Any]:
    """Return the settings for `path` from the kgfarm.toml files of its ancestor directories."""
    root = Path(path.anchor)
    relative_path = path.relative_to(root).as_posix()
    settings = read_settings(root, find_settings_files(root, relative_path))
    for settings_file, reason in settings.errors.items():
        raise InputError(f"{root / settings_file}: {reason}")
    return settings.get_table_settings(relative_path)


def validate_output_paths(output_paths: Iterable[Path | None], input_paths: Iterable[Path]) -> None:
    """Raise `InputError` if an output would overwrite an input or another output."""
    local_paths = (path.resolve() for path in input_paths if is_local(path))
    conflicts = dict.fromkeys(local_paths, "is an input file, and its data would be lost")
    for path in filter(None, output_paths):
        if path.resolve() in conflicts:
            raise InputError(f"{path} {conflicts[path.resolve()]}. Specify another output file.")
        if conflicts.keys() & path.resolve().parents:
            raise InputError(f"{path} is inside the directory of an input table. Specify another output file.")
        conflicts[path.resolve()] = "is specified for two outputs"


def write_table(frame: pd.DataFrame, path: Path | None) -> None:
    """Write `frame` as Parquet or CSV by the suffix of `path`, or as CSV to standard output if `path` is None."""
    if path is None:
        click.echo(frame.to_csv(index=False), nl=False)
        return
    is_parquet = path.suffix.lower() == ".parquet"
    write_file(path, frame.to_parquet(index=False) if is_parquet else frame.to_csv(index=False).encode())
    click.echo(f"Wrote {len(frame)} rows and {frame.shape[1]} columns to {path}.", err=True)


def write_file(path: Path, content: bytes) -> None:
    try:
        write_atomically(path, content)
    except OSError as error:
        raise KGFarmError(f"{path} cannot be written ({error.strerror}). Specify another path.") from error
