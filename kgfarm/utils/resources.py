"""The directories of the bundled ontology and named queries."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# They are inside the package in a wheel, and at the repository root in a checkout.
_RESOURCE_ROOT = _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "sparql").is_dir() else _PACKAGE_DIRECTORY.parent

ONTOLOGY_DIRECTORY = _RESOURCE_ROOT / "ontology"
SPARQL_DIRECTORY = _RESOURCE_ROOT / "sparql"
