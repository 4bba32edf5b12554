"""Converts SPARQL results to Python values and typed frames."""

from collections import namedtuple
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime
from types import NoneType
from typing import Any

from pyoxigraph import Literal, NamedNode, QueryBoolean, QuerySolutions, QueryTriples, Triple
lazy import pandas as pd

from kglids_ingest.rdf import PREFIXES, Iri

type QueryResults = QuerySolutions | QueryBoolean | QueryTriples | Iterable[Triple]
type ResultValues = tuple[list[str], list[Sequence[Any]]]

_XSD_PARSERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(["integer", "int", "long", "short", "nonNegativeInteger", "positiveInteger"], int),
    **dict.fromkeys(["double", "float", "decimal"], float),
    "boolean": {"true", "1"}.__contains__,
    "dateTime": datetime.fromisoformat,
    "date": date.fromisoformat,
}
_PARSERS_BY_DATATYPE = {NamedNode(PREFIXES["xsd"] + name): parser for name, parser in _XSD_PARSERS.items()}


def _convert_term(term: object) -> Any:
    if isinstance(term, Literal):
        parser = _PARSERS_BY_DATATYPE.get(term.datatype)
        try:
            return parser(term.value) if parser else term.value
        except ValueError:  # RDF allows ill-typed literals.
            return term.value
    if isinstance(term, NamedNode):
        return Iri(term.value)
    return None if term is None else str(term)


def to_values(results: QueryResults) -> ResultValues:
    """Return column names and rows: one cell for ASK, and one row per triple for CONSTRUCT and DESCRIBE."""
    if isinstance(results, QueryBoolean):
        return ["boolean"], [[bool(results)]]
    if isinstance(results, QuerySolutions):
        column_names = [variable.value for variable in results.variables]
    else:
        column_names = ["subject", "predicate", "object"]
    return column_names, [list(map(_convert_term, row)) for row in results]


def to_named_tuples(column_names: list[str], rows: list[Sequence[Any]]) -> list[Any]:
    return list(map(namedtuple("Row", column_names)._make, rows))  # type: ignore[attr-defined]


def to_frame(column_names: Sequence[str], rows: Sequence[Sequence[Any]]) -> pd.DataFrame:
    return pd.DataFrame({name: _to_series([row[index] for row in rows]) for index, name in enumerate(column_names)})


def _to_series(values: list[Any]) -> pd.Series:
    types = set(map(type, values))
    if types in ({int, NoneType}, {bool, NoneType}):
        return pd.Series(pd.array(values))  # A nullable dtype, so that counts do not become floats.
    return pd.Series(pd.to_datetime(values) if types - {NoneType} == {date} else values)
