"""Commands that write and query the graph."""

import sys
from pathlib import Path

import click
lazy import pandas as pd

from kgfarm.cli.app import frame_command, main, open_farm, workers_option
from kglids_ingest.errors import InputError
lazy from kgfarm.catalog.query_parameters import render_named_query
lazy from kgfarm.cli.formatting import print_frame

_MAX_NOTES = 20
_source_argument = click.argument("source", help="Source name, as listed by `kgfarm sources`.")


@main.command("ingest")
@click.argument(
    "paths", nargs=-1, required=True, metavar="PATH...", help="Directories, files, fsspec or database URLs."
)
@click.option("--name", metavar="NAME", help="Source name, for a single PATH.  [default: the directory name]")
@workers_option
@click.option("--verbose", "-v", is_flag=True, help=f"Print all notes, not only the first {_MAX_NOTES}.")
def ingest_paths(paths: tuple[str, ...], name: str | None, workers: int | None, verbose: bool) -> None:
    """Synchronize the graph with tables, databases and notebooks."""
    report = open_farm().ingest(*paths, name=name, workers=workers)
    click.echo(report)
    if not (report.skipped_rows or report.note_rows):
        return  # Importing pandas would take longer than an ingest with no changes.
    notes = report.notes if verbose else report.notes.head(_MAX_NOTES)
    for frame in (report.skipped.rename(columns={"path": "skipped"}), notes):
        if len(frame):
            click.echo()
            print_frame(frame)
    if omitted_count := len(report.note_rows) - len(notes):
        click.echo(f"... and {omitted_count} more. `kgfarm query reading_notes` lists the notes about tables.")
    if any("(`" in note for _, note in report.note_rows):
        click.echo("The kgfarm.toml setting in parentheses overrides the inferred value.")


@frame_command("sources")
def list_sources() -> pd.DataFrame:
    """List the ingested directories."""
    return open_farm().get_sources()


@main.command("move")
@_source_argument
@click.argument("path", help="New directory or URL of the source.")
def move_source(source: str, path: str) -> None:
    """Update the path of a source whose directory has moved."""
    open_farm().move_source(source, path)


@main.command("forget")
@_source_argument
def forget_source(source: str) -> None:
    """Remove a source's triples from the graph, without modifying its files."""
    open_farm().forget_source(source)


@frame_command("query")
@click.argument("query", help="A name from `kgfarm queries`, SPARQL text, a .rq file, or - for standard input.")
@click.argument("parameters", nargs=-1, metavar="[NAME=VALUE]...", help="Named query parameters. Repeat for a list.")
def run_query(query: str, parameters: tuple[str, ...]) -> pd.DataFrame:
    """Run SPARQL or a named query."""
    farm = open_farm()
    if query.isidentifier():
        values_by_name: dict[str, list[str]] = {}
        for assignment in parameters:
            name, separator, value = assignment.partition("=")
            if not separator:
                raise click.UsageError(f"A query parameter must have the form NAME=VALUE, got {assignment!r}.")
            values_by_name.setdefault(name, []).append(value)
        return farm.query(render_named_query(farm.workspace.read(), query, values_by_name))
    if parameters:
        raise click.UsageError("Only a named query takes parameters. Quote SPARQL text as one argument.")
    return farm.query(_read_sparql(query))


def _read_sparql(query: str) -> str:
    if query == "-":
        content = sys.stdin.buffer.read()
    elif query.endswith((".rq", ".sparql")) and "{" not in query:
        try:
            content = Path(query).read_bytes()
        except OSError as error:
            raise InputError(f"{query} cannot be read ({error.strerror}). Check the path.") from error
    else:
        return query
    return content.decode("utf-8-sig", "replace")


@frame_command("queries")
def list_queries() -> pd.DataFrame:
    """List the named queries."""
    return open_farm().get_queries()


@main.command("export")
@click.argument("file", help="Output file, with the suffix .nq (N-Quads) or .trig (TriG).")
def export_graph(file: str) -> None:
    """Write the graph, corrections and models to one RDF file."""
    open_farm().export_graph(file)


@main.command("import")
@click.argument("file", help="File written by `kgfarm export`.")
def import_graph(file: str) -> None:
    """Add an exported graph to the workspace."""
    open_farm().import_graph(file)


@main.command("compact")
def compact_workspace() -> None:
    """Reclaim the disk space of deleted and replaced triples."""
    open_farm().compact()
