"""The command that runs the demo."""

import shlex
from pathlib import Path

import click

from kgfarm.cli.app import get_root_option, main, open_farm
lazy from kgfarm.cli.formatting import print_frame
lazy from kgfarm.demo.walkthrough import find_source_name, run_walkthrough

_SUGGESTED_COMMANDS = [
    "labels customer orders.csv --aggregate any --where returned=1 --horizon 60d -o labels.csv",
    "synthesize labels.csv --name returns_60d -o training.csv",
    "feature-sets returns_60d",
    "search customer id",
    "leaks",
    "enrich orders.csv --with products.csv --with surveys.csv -o enriched.csv",
    "serve",
]


@main.command("demo")
@click.argument("directory", type=Path, default="kgfarm-demo", help="Output directory.  [default: kgfarm-demo]")
def run_demo(directory: Path) -> None:
    """Write a small synthetic dataset, then create labels, synthesize features for them, and score a model."""
    farm, directory = open_farm(), directory.expanduser()
    for title, result in run_walkthrough(farm, directory):
        click.secho(title, bold=True)
        if isinstance(result, str):
            click.echo(result)
        else:
            print_frame(result)
        click.echo()
    workspace = get_root_option("workspace")
    program = f"kgfarm --workspace {shlex.quote(workspace)}" if workspace else "kgfarm"
    forget_command = f"{program} forget {shlex.quote(find_source_name(farm, directory))}"
    click.secho(f"Commands to try next (`{forget_command}` removes the demo from the graph)", bold=True)
    for command in _SUGGESTED_COMMANDS:
        click.echo(f"  {program} {command}")
