"""Evaluates the regular expressions with which a pipeline selects and renames columns."""

import re

from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, Value

_MAX_LENGTH = 200


def _compile_safely(pattern: Value, text: Value, flags: int = 0) -> re.Pattern[str] | None:
    """Compile `pattern` only if backtracking is bounded: at most two quantifiers or groups, and no repeated group."""
    if not (isinstance(pattern, str) and isinstance(text, str)) or max(len(pattern), len(text)) > _MAX_LENGTH:
        return None
    simplified = re.sub(r"\[(?:\\.|[^\]\\])+\]|\\\D", "x", pattern)
    if len(re.findall(r"[*+?{(]", simplified)) > 2 or re.search(r"\)[*+?{]|\\", simplified):
        return None
    try:
        return re.compile(pattern, flags)
    except re.error, OverflowError:
        return None


def search_pattern(pattern: Value, text: Value, ignore_case: bool = False) -> Value:
    compiled = _compile_safely(pattern, text, re.IGNORECASE if ignore_case else 0)
    return bool(compiled.search(text)) if compiled else UNKNOWN


def replace_pattern(pattern: Value, replacement: Value, text: Value) -> Value:
    compiled = _compile_safely(pattern, text)
    is_literal = isinstance(replacement, str) and len(replacement) < _MAX_LENGTH and "\\" not in replacement
    return compiled.sub(replacement, text) if compiled and is_literal else UNKNOWN
