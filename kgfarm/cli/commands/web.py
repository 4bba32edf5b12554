"""Commands that serve the graph and publish its ontology."""

from pathlib import Path
from typing import Any

import click

from kgfarm.cli.app import DIRECTORY_PATH, Decorator, main, open_farm
from kgfarm.web.limits import QueryLimits
lazy from kgfarm.web.auth import AccessPolicy
lazy from kgfarm.web.ontology_site import write_site
lazy from kgfarm.web.server import run_server


def _make_limit_option(flag: str, field: str, metavar: str, help: str, value_type: click.ParamType) -> Decorator:
    default = getattr(QueryLimits, field)
    return click.option(flag, field, type=value_type, metavar=metavar, default=default, show_default=True, help=help)


@main.command("serve")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="Port; 0 for a free one.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Bind address. Non-loopback requires --token.")
@click.option("--token", envvar="KGFARM_SERVE_TOKEN", show_envvar=True, help="Access token, of 16 characters or more.")
@click.option("--allow-host", "hosts", multiple=True, metavar="NAME", help="Accepted Host header. Repeatable.")
@_make_limit_option("--timeout", "timeout_seconds", "SECONDS", "Query timeout.", click.FloatRange(0.1, 86_400))
@_make_limit_option("--max-rows", "max_rows", "N", "Maximum number of rows in a result.", click.IntRange(1))
@_make_limit_option("--max-memory", "max_memory_mb", "MB", "Maximum memory per query.", click.IntRange(128))
@_make_limit_option("--max-query-size", "max_query_kb", "KB", "Maximum size of the query text.", click.IntRange(1))
@_make_limit_option("--workers", "max_workers", "N", "Maximum number of concurrent queries.", click.IntRange(1))
def serve_graph(port: int, host: str, token: str | None, hosts: tuple[str, ...], **limits: Any) -> None:
    """Serve the explorer, a read-only SPARQL endpoint and the ontology."""

    def print_urls(url: str) -> None:
        click.echo(f"Explorer  {url}/\nEndpoint  {url}/sparql\nOntology  {url}/ontology")
        click.echo("Press Ctrl-C to stop.", err=True)

    run_server(open_farm(), host, port, AccessPolicy(host, token, hosts), QueryLimits(**limits), print_urls)


@main.command("ontology")
@click.argument("directory", type=DIRECTORY_PATH, default="ontology-site", help="Site root.  [default: ontology-site]")
@click.option("--base-url", metavar="URL", help="Public URL of the site. Adds a canonical link and an .htaccess file.")
def write_ontology_site(directory: Path, base_url: str | None) -> None:
    """Write the ontology as a static site."""
    write_site(directory, base_url)
    click.echo(directory / "index.html")
