"""Named queries, loaded from the files of sparql/.

Each file is plain SPARQL below a header. A parameter is a `VALUES ?name { UNDEF }` clause, which accepts one value
or a list. The clause of an optional parameter is removed if no value is passed:

    # name: columns
    # version: 1
    # description: The profile of each column.
    # parameter: table (table, optional) Only this table's columns.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from typing import Any

from pyoxigraph import NamedNode

from kgfarm.graph.query_text import add_prefix_declarations
from kgfarm.utils.resources import SPARQL_DIRECTORY
from kglids_ingest.errors import InputError, make_unknown_name_error
from kglids_ingest.rdf import Iri, format_term

_CONVERTERS: dict[str, Callable[[Any], object]] = {
    # The store sees a table or a pipeline as an IRI. `KGFarm.named_query` also accepts their names.
    **dict.fromkeys(["iri", "table", "pipeline"], lambda value: Iri(NamedNode(str(value)).value)),
    "string": str,
    "integer": lambda value: int(str(value)),
    "number": float,
}


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    optional: bool
    description: str

    def format_clause(self, argument: object) -> str:
        values = argument if isinstance(argument, Iterable) and not isinstance(argument, str) else [argument]
        try:
            terms = " ".join(format_term(_CONVERTERS[self.type](value)) for value in values)
        except TypeError, ValueError:
            raise InputError(f"Parameter {self.name!r} must be of type {self.type}, got {argument!r}.") from None
        return f"VALUES ?{self.name} {{ {terms} }}"


@dataclass(frozen=True)
class NamedQuery:
    name: str
    version: int
    description: str
    parameters: dict[str, Parameter]
    body: str

    @property
    def hash(self) -> str:
        """A hash of `body` that ignores differences in whitespace."""
        return sha256(" ".join(self.body.split()).encode()).hexdigest()[:16]

    def render(self, /, **arguments: object) -> str:
        """Return the query with its prefixes declared and its parameters bound to `arguments`."""
        for name in arguments.keys() - self.parameters.keys():
            raise make_unknown_name_error(f"parameter of the query {self.name!r} called", name, self.parameters)

        def bind_parameter(match: re.Match[str]) -> str:
            parameter = self.parameters[match[1]]
            if arguments.get(parameter.name) is not None:
                return parameter.format_clause(arguments[parameter.name])
            if parameter.optional:
                return ""
            raise InputError(f"Query {self.name!r} requires the parameter {parameter.name!r}: {parameter.description}")

        return add_prefix_declarations(re.sub(r"VALUES \?(\w+) \{ UNDEF \}", bind_parameter, self.body), "\n")


def list_query_names() -> list[str]:
    return sorted(path.stem for path in SPARQL_DIRECTORY.glob("*.rq"))


@cache
def load_named_query(name: str) -> NamedQuery:
    if name not in list_query_names():
        raise make_unknown_name_error("named query", name, list_query_names(), "`kgfarm queries` lists them.")
    header, body = (SPARQL_DIRECTORY / f"{name}.rq").read_text("utf-8").split("\n\n", 1)
    header = re.sub(r"\n#   +", " ", header)  # An indented line continues the previous line.
    fields = dict(re.findall(r"^# (\w+): (.*)$", header, re.MULTILINE))
    declarations = re.finditer(r"^# parameter: (\w+) \((\w+)(, optional)?\) (.*)$", header, re.MULTILINE)
    parameters = {match[1]: Parameter(match[1], match[2], bool(match[3]), match[4]) for match in declarations}
    return NamedQuery(fields["name"], int(fields["version"]), fields["description"], parameters, body.strip())
