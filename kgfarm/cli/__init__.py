"""The `kgfarm` command, which parses arguments, calls `KGFarm` and prints the results."""

from kgfarm.cli.app import main

# Importing a module registers its commands with `main`.
from kgfarm.cli.commands import (  # noqa: F401
    demo,
    enrich,
    graph,
    keys,
    operators,
    pipelines,
    prepare,
    synthesis,
    tables,
    training,
    web,
)

__all__ = ["main"]
