"""Inspects and rewrites SPARQL text without a parser."""

import re

from kglids_ingest.rdf import PREFIXES

_STRINGS_IRIS_COMMENTS = re.compile(
    r'''"""(?:[^\\]|\\.)*?"""|\'\'\'(?:[^\\]|\\.)*?\'\'\'|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|'''
    r"""<[^<>"{}|^`\s]*>|(?<!\\)#[^\n]*""",
    re.DOTALL,
)
_PROLOGUE = re.compile(r"(?i)(?:\s|#[^\n]*|(?:BASE|PREFIX[^:<]*:)\s*<[^>]*>)*")
_FROM_CLAUSE = re.compile(r"(?i)(?<![\w?$:.@-])FROM(?:\s+NAMED)?\s*(?:<[^>]*>|(?<=\s)[\w-]*:[^\s{]*)")


def _mask_non_syntax(sparql: str) -> str:
    """Replace strings, comments and the content of IRIs with spaces, preserving every offset."""
    return _STRINGS_IRIS_COMMENTS.sub(
        lambda match: f"<{' ' * (len(match[0]) - 2)}>" if match[0][0] == "<" else " " * len(match[0]), sparql
    )


def add_prefix_declarations(sparql: str, separator: str = " ") -> str:
    """Declare the built-in prefixes that `sparql` uses. The default `separator` preserves line numbers."""
    masked = _mask_non_syntax(sparql)
    undeclared = set(re.findall(r"\b(\w+):", masked)) - set(re.findall(r"(?i)\bPREFIX\s*(\w+):", masked))
    declarations = [f"PREFIX {prefix}: <{iri}>" for prefix, iri in PREFIXES.items() if prefix in undeclared]
    return separator.join([*declarations, sparql])


def has_from_clause(sparql: str) -> bool:
    return "from" in sparql.lower() and _FROM_CLAUSE.search(_mask_non_syntax(sparql)) is not None


def split_query(sparql: str) -> tuple[str, str, str]:
    """Return the BASE and PREFIX declarations, the FROM clauses, and the remainder, which is a valid subquery."""
    body = _PROLOGUE.sub("", sparql, count=1)
    clauses = list(_FROM_CLAUSE.finditer(_mask_non_syntax(body)))
    start, end = (clauses[0].start(), clauses[-1].end()) if clauses else (0, 0)
    return sparql.removesuffix(body), body[start:end], body[:start] + body[end:]


def get_query_form(sparql: str) -> str | None:
    """Return SELECT, ASK, CONSTRUCT or DESCRIBE, or None for an update or invalid text."""
    match = re.match(r"(?i)SELECT|ASK|CONSTRUCT|DESCRIBE", _PROLOGUE.sub("", sparql, count=1))
    return match[0].upper() if match else None
