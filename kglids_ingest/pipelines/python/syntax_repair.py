"""Rewrites a cell as valid Python 3, replacing as few lines as possible and preserving all line numbers."""

import ast
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field

from kglids_ingest.pipelines.redaction.masking import STRING_PATTERN, strip_comments

_TOKEN = re.compile(rf"{STRING_PATTERN}|#[^\n]*|\\\n|[\[\](){{}}\n]", re.DOTALL)
_CELL_MAGIC = re.compile(r"(?:[ \t]*(?:#.*)?\n)*+[ \t]*%%(\w{1,40}).*")
_PYTHON_CELL_MAGICS = {"time", "timeit", "capture", "prun", "memit", "python", "python3", "px"}
_SHELL_LINE = re.compile(
    r"[ \t]*+(?:(?:[\w, ]++=[ \t]*)?[%!?](?!=)(?:.*\\\n)*.*|[\w.]+\?+[ \t]*$|(?:pip3?|conda) install\b.*)",
    re.MULTILINE,
)
_PLAIN_MAGIC = re.compile(r"^(?:%(?:matplotlib|config|load_ext|pip) |!pip).*(?<!\\)$", re.MULTILINE)
_TIME_MAGIC = re.compile(r"^([\w, ]+=\s*)?%time(?:it)?\s+(?:-\w\s*\d*\s+)*")
_NON_WORD = re.compile(r"\W")
_ASSIGNMENT_TARGETS = re.compile(r"\w+(?:, ?\w+)*(?= *=[^=])")
_PYTHON_2_REWRITES = [
    (re.compile(r"(^|[:;]\s*)print\b\s*(?:>>)?(.*)", re.DOTALL), r"\1print(\2)"),
    (re.compile(r"^(except\b.*),\s*(\w+\s*:)"), r"\1 as \2"),
]
# By keyword: the code that must precede the clause for it to parse alone, and the placeholder for an invalid one.
_CLAUSES = {
    "elif": ("if x: pass\n", "elif ...:"),
    "else": ("if x: pass\n", "else:"),
    "except": ("try: pass\n", "except:"),
    "finally": ("try: pass\n", "finally:"),
    "case": ("match x:\n ", "case _:"),
    "def": ("", "def _():"),
    "class": ("", "def _():"),
    **dict.fromkeys(["if", "for", "while", "with"], ("", "if ...:")),
}
_MAX_REPAIRS = 50


@dataclass
class RepairedCode:
    code: str
    tree: ast.Module
    placeholder_lines: set[int] = field(default_factory=set)
    invalid_lines: set[int] = field(default_factory=set)
    """The placeholder lines that replace a syntax error, as opposed to a magic or a shell command."""


class InvalidCellError(Exception):
    """No statement of the cell can be parsed."""


def repair_syntax(code: str) -> RepairedCode:
    """Raise `InvalidCellError` if `code` is not Python, and `RecursionError` if it is nested too deeply."""
    if magic := _CELL_MAGIC.match(code):
        if magic[1] not in _PYTHON_CELL_MAGICS:
            raise InvalidCellError(f"%%{magic[1]} is not Python")
        code = "\n" * magic[0].count("\n") + code[magic.end() :]
    if isinstance(tree := _try_parse(code), ast.Module):
        return RepairedCode(code, tree)
    # Fast path for the usual case, in which the only errors are lines such as `%matplotlib inline`.
    stripped, magic_count = _PLAIN_MAGIC.subn("", code)
    if magic_count and isinstance(tree := _try_parse(stripped), ast.Module):
        return RepairedCode(stripped, tree)
    lines: list[str] = []
    placeholder_lines, invalid_lines = set[int](), set[int]()
    for line in _split_logical_lines(textwrap.dedent(code.replace("\0", "?").replace("\xa0", " "))):
        text = line.lstrip(" \t")
        indent = line.removesuffix(text).expandtabs()
        repaired = _repair_line(text)
        if repaired is None:
            placeholder_lines.add(len(lines) + 1)
            if not _SHELL_LINE.match(text):
                invalid_lines.add(len(lines) + 1)
            repaired = _make_placeholder(text)
        lines += (indent + repaired + "\n" * (text.count("\n") - repaired.count("\n"))).split("\n")
    for _ in range(_MAX_REPAIRS):
        if isinstance(tree := _try_parse(code := "\n".join(lines)), ast.Module):
            return RepairedCode(code, tree, placeholder_lines, invalid_lines)
        if line_number := _repair_block(lines, tree):
            placeholder_lines.add(line_number)
            invalid_lines.add(line_number)
    raise InvalidCellError("it is not valid Python")


def _try_parse(code: str) -> ast.Module | SyntaxError:
    try:
        return ast.parse(code)
    except ValueError as error:
        return SyntaxError(str(error))
    except MemoryError as error:  # The parser's stack overflowed.
        raise RecursionError from error
    except SyntaxError as error:
        if error.msg.startswith("too many"):
            raise RecursionError from error
        return error


def _split_logical_lines(code: str) -> Iterator[str]:
    """Yield lines, joined where a bracket, a string or a backslash continues them, unless the bracket is unclosed."""
    start = unclosed_count = 0
    while start <= len(code):
        shell = _SHELL_LINE.match(code, start)
        end = shell.end() if shell and not _TIME_MAGIC.match(shell[0].lstrip()) else _find_line_end(code, start)
        if end is None:
            unclosed_count += 1
            if unclosed_count > _MAX_REPAIRS:
                raise InvalidCellError("it is not valid Python")
            end = (code + "\n").index("\n", start)
        yield code[start:end]
        start = end + 1


def _find_line_end(code: str, start: int) -> int | None:
    depth = 0
    for token in _TOKEN.finditer(code, start):
        text = token[0]
        depth += (text in "([{") - (text in ")]}")
        if text == "\n" and depth <= 0:
            return token.start()
    return len(code) if depth <= 0 else None


def _repair_line(text: str) -> str | None:
    """Return `text` as Python 3 if it is Python 3, Python 2 or a `%time` statement, and otherwise None."""
    text = strip_comments(_TIME_MAGIC.sub(r"\1", text) if "%" in text else text).rstrip()
    if not text or _is_valid(text):
        return text
    rewritten = (pattern.sub(replacement, text, count=1) for pattern, replacement in _PYTHON_2_REWRITES)
    return next(filter(_is_valid, rewritten), None)


def _get_keyword(text: str) -> str:
    return _NON_WORD.split(text.lstrip(), maxsplit=1)[0]


def _is_valid(text: str) -> bool:
    keyword = _get_keyword(text)
    if text.endswith(":"):
        text += "\n case _: pass" if keyword == "match" else " pass"
    elif keyword == "case":
        keyword = ""
    suffix = "\nfinally: pass" if keyword == "try" else "\ndef f(): pass" if text.startswith("@") else ""
    return isinstance(_try_parse(_CLAUSES.get(keyword, ("",))[0] + text + suffix), ast.Module)


def _make_placeholder(text: str) -> str:
    """Return a line that has the block structure of the invalid `text`, and resets the variables that it assigns."""
    if clause := _CLAUSES.get(_get_keyword(text)):
        return clause[1]
    targets = _ASSIGNMENT_TARGETS.match(text)
    return f"{targets[0]} = ..." if targets and _is_valid(f"{targets[0]} = ...") else "pass"


def _repair_block(lines: list[str], error: SyntaxError) -> int | None:
    """Repair an `error` between `lines` that are valid alone. Return the number of the replaced line, if any."""
    index = min(error.lineno or 1, len(lines)) - 1
    if empty_block := re.match(r"expected an indented block.* on line (\d+)", error.msg):
        header = next((row for row in range(int(empty_block[1]) - 1, len(lines)) if lines[row].endswith(":")), index)
        lines[header] += " pass"
        return None
    text = lines[index].lstrip()
    if isinstance(error, IndentationError):
        depths = (_get_indent(line) for line in reversed(lines[:index]) if line.strip())
        lines[index] = " " * next((depth for depth in depths if depth < _get_indent(lines[index])), 0) + text
        return None
    if error.msg.startswith("expected 'except'"):
        index = next((row for row in range(index, -1, -1) if _get_keyword(lines[row]) == "try"), index)
    lines[index] = " " * _get_indent(lines[index]) + ("if ...:" if lines[index].endswith(":") else "pass")
    return index + 1


def _get_indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))
