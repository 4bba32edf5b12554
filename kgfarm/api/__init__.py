"""`KGFarm`, the Python interface, which validates arguments and delegates to the other packages."""

from kgfarm.api.client import KGFarm

__all__ = ["KGFarm"]
