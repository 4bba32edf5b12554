"""Builds SQLGlot trees from templates, and opens DuckDB connections."""

import atexit
import os
from functools import cache, lru_cache
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
from sqlglot import exp, parse_one


def build_sql(template: str, /, **arguments: Any) -> Any:
    """Return the DuckDB SQL `template` as a tree, with each `$name` replaced by an expression, a list or a literal.

    `template` must be a constant: names and values from data go in `arguments`, and so are never parsed.
    """
    root = exp.Paren(this=_parse_template(template).copy())
    for placeholder in list(root.find_all(exp.Placeholder)):
        value = arguments[placeholder.name]
        is_operand = isinstance(placeholder.parent, exp.Binary | exp.Unary | exp.Predicate)
        if isinstance(value, exp.Binary) and is_operand and not isinstance(placeholder.parent, exp.Paren):
            value = exp.Paren(this=_detach_node(value))
        placeholder.replace(list(map(_detach_node, value)) if isinstance(value, list) else _detach_node(value))
    return root.this.pop()


@cache
def _parse_template(template: str) -> exp.Expr:
    return parse_one(template, "duckdb")


def _detach_node(value: Any) -> exp.Expr:
    """Return `value` as a node with no parent, since a node belongs to one tree."""
    return exp.convert(value, copy=isinstance(value, exp.Expr) and value.parent is not None)


def quote_column(name: str, table: str | None = None) -> exp.Expr:
    return exp.Column(this=exp.Identifier(this=name, quoted=True), table=table and exp.to_identifier(table))


def open_cursor(**settings: Any) -> duckdb.DuckDBPyConnection:
    """Return a connection with its own temporary objects. Opening a database takes 20 ms, so a process shares one.

    `settings` apply to a whole database, so each combination has its own.
    """
    return _open_database(os.getpid(), **settings).cursor()


@lru_cache(maxsize=4)
def _open_database(_process_id: int, **settings: Any) -> duckdb.DuckDBPyConnection:
    spill_directory = TemporaryDirectory(prefix="kgfarm-")  # DuckDB's default is in the working directory.
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "python_enable_replacements": False,
        "temp_directory": spill_directory.name,
        "TimeZone": "UTC",
    }
    atexit.register(spill_directory.cleanup)
    return duckdb.connect(config=config | settings)
