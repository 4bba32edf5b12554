"""Argument checks whose errors name the parameter, the expected value and the actual one."""

import os
from collections.abc import Iterable, Set
from numbers import Integral

from kgfarm.graph.named_queries import list_query_names
from kglids_ingest.errors import InputError, make_unknown_name_error

type StrPath = str | os.PathLike[str]

_MAX_REPR_LENGTH = 100


def make_argument_error(parameter: str, expected: str, value: object, hint: str = "") -> InputError:
    """Return the error for an invalid `value`. Only the type is shown for a frame, or a URL with its password."""
    value_repr, type_name = repr(value), type(value).__name__
    is_shown = len(value_repr) <= _MAX_REPR_LENGTH and "\n" not in value_repr and "://" not in value_repr
    actual = f"{value_repr} ({type_name})" if is_shown else f"a value of type {type_name}"
    return InputError(f"{parameter} must be {expected}, got {actual}. {hint}".rstrip())


def validate_count(parameter: str, count: int) -> int:
    if not isinstance(count, Integral) or isinstance(count, bool) or count < 0:
        raise make_argument_error(parameter, "an integer of 0 or more", count)
    return count


def validate_path(parameter: str, path: StrPath, hint: str = "") -> StrPath:
    # A UPath for a URL is not an os.PathLike, but it has the methods of one.
    if not (isinstance(path, str | os.PathLike) or hasattr(path, "joinpath")):
        raise make_argument_error(parameter, "a str or os.PathLike", path, hint)
    return path


def validate_ingest_arguments(paths: Iterable[StrPath], name: object) -> None:
    for index, path in enumerate(paths):
        validate_path(f"paths[{index}]", path, "Unpack a list with ingest(*paths), and save a frame to a file first.")
    if not isinstance(name, str | None):
        raise make_argument_error("name", "a str or None", name)


def validate_sparql(sparql: object) -> str:
    if not isinstance(sparql, str):
        raise make_argument_error("sparql", "a str that contains the query text", sparql)
    if sparql.isidentifier() and sparql in list_query_names():
        raise InputError(f"sparql must be query text, got the query name {sparql!r}. Call named_query({sparql!r}).")
    return sparql


def validate_model_names(models: object) -> list[str]:
    if not isinstance(models, Iterable):
        raise make_argument_error("models", "a model name or a list of names", models, "Omit it to train all models.")
    return [models] if isinstance(models, str) else list(map(str, models))


def validate_option_names(option_names: Iterable[str], valid_names: Set[str]) -> None:
    if unknown_names := set(option_names) - valid_names:
        raise make_unknown_name_error("option", min(unknown_names), valid_names)
