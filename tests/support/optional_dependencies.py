"""Code that makes a Python process behave as if torch were not installed."""

# `sys.modules["torch"] = None` would not do: SciPy reads attributes of whatever that entry is.
HIDE_TORCH = """
import sys
from importlib.machinery import PathFinder

class PathFinderWithoutTorch(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name == "torch" else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = PathFinderWithoutTorch
"""
