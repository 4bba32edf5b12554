"""Parses cells into libcst trees, and records each statement's cell, line, text and enclosing constructs."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import libcst as cst

from kglids_ingest.pipelines.lineage import CodeCell, PipelineLineage, Statement
from kglids_ingest.pipelines.python.syntax_repair import InvalidCellError, repair_syntax
from kglids_ingest.pipelines.redaction.detection import find_secrets
from kglids_ingest.pipelines.redaction.masking import SecretMasker, strip_comments

MAX_DEPTH = 400
MAX_STATEMENT_BYTES = 20_000
IMPORTED_CELL = -1
"""The cell number of a statement in an imported module."""

type _EnclosingFunction = tuple[int, tuple[str, ...]]
_CONTROL_FLOWS: dict[type, str] = {
    **dict.fromkeys([ast.For, ast.AsyncFor, ast.While], "loop"),
    **dict.fromkeys([ast.If, ast.Match], "conditional"),
    **dict.fromkeys([ast.FunctionDef, ast.AsyncFunctionDef], "user_defined_function"),
    **dict.fromkeys([ast.Import, ast.ImportFrom], "import"),
}
_BLANK_LINES = re.compile(r"\n\s*\n")
_TAB_INDENT = re.compile(r"^ *\t[ \t]*", re.MULTILINE)


@dataclass
class ParsedProgram:
    top_level: list[Statement]
    statements_by_node: dict[cst.CSTNode, Statement]
    lineage: PipelineLineage
    """Has only statements, a masker and notes until the program is interpreted."""


class _TopLevelBlock(NamedTuple):
    """The code of a top-level statement, and that statement and its nested ones, each with its `ast` node."""

    code: str
    statements: list[tuple[Statement, ast.stmt]]


def parse_cells(cells: list[CodeCell]) -> ParsedProgram:
    """Raise `RecursionError` if `cells` are nested so deeply that libcst would crash the process."""
    blocks: list[_TopLevelBlock] = []
    notes: list[str] = []
    for cell in cells:
        try:
            blocks += _split_blocks(cell, notes)
        except InvalidCellError as error:
            notes.append(f"cell {cell.number} was skipped: {error}")
    statements_by_node = _attach_trees(blocks, notes)
    pairs = [*block.statements for block in blocks]
    secrets = find_secrets([(statement.text, node) for statement, node in pairs if not statement.is_omitted])
    masker = SecretMasker(secrets)
    for statement, node in pairs:
        statement.text = "" if statement.is_omitted else masker.mask_code(statement.text, node)
        if isinstance(node, ast.Import | ast.ImportFrom):
            statement.node = node
    lineage = PipelineLineage([statement for statement, _ in pairs], masker, notes)
    return ParsedProgram([block.statements[0][0] for block in blocks], statements_by_node, lineage)


def _attach_trees(blocks: list[_TopLevelBlock], notes: list[str]) -> dict[cst.CSTNode, Statement]:
    """Set each statement's `node`. libcst dominates the run time, so it parses only distinct, interpreted code."""
    first_by_code: dict[str, Statement] = {}
    distinct_blocks: list[_TopLevelBlock] = []
    duplicates: dict[Statement, Statement] = {}
    for block in blocks:
        statement, node = block.statements[0]
        if len(block.statements) > 1:
            distinct_blocks.append(block)
        elif type(node) is ast.Assign or not (statement.is_omitted or isinstance(node, ast.Import | ast.ImportFrom)):
            if first_by_code.setdefault(block.code, statement) is statement:
                distinct_blocks.append(block)
            else:
                duplicates[statement] = first_by_code[block.code]
    statements_by_node = _parse_blocks(distinct_blocks)
    if statements_by_node is None:
        statements_by_node = {}
        for block in distinct_blocks:
            if (parsed := _parse_blocks([block])) is None:
                statement = block.statements[0][0]
                notes.append(_format_skip_note(statement.cell, statement.line, "libcst cannot parse it"))
            statements_by_node |= parsed or {}
    for tree, statement in statements_by_node.items():
        statement.node = tree
    for duplicate, original in duplicates.items():
        duplicate.node = original.node
    return statements_by_node


def _parse_blocks(blocks: list[_TopLevelBlock]) -> dict[cst.CSTNode, Statement] | None:
    code = _BLANK_LINES.sub("\n", strip_comments("\n".join(block.code for block in blocks)))
    if "\t" in code:  # libcst rejects some mixtures of tabs and spaces that Python accepts.
        code = _TAB_INDENT.sub(lambda indent: indent[0].expandtabs(), code)
    try:
        nodes = _walk_cst_statements(cst.parse_module(code).body)
    except cst.ParserSyntaxError, cst.CSTValidationError:
        return None
    return dict(zip(nodes, (statement for block in blocks for statement, _ in block.statements), strict=True))


def _format_skip_note(cell: int, line: int, reason: str) -> str:
    return f"cell {cell}, line {line} was skipped: {reason}"


def _split_blocks(cell: CodeCell, notes: list[str]) -> list[_TopLevelBlock]:
    """Split `cell` with `ast`, which computes positions 30 times faster than libcst and rejects what crashes it."""
    repaired = repair_syntax(cell.code)
    notes += (_format_skip_note(cell.number, line, "it is not valid Python") for line in sorted(repaired.invalid_lines))
    code = repaired.code.encode()
    line_offsets = [0, 0, *accumulate(len(line) + 1 for line in code.split(b"\n"))]
    blocks = []
    for root in repaired.tree.body:
        offset = _get_decorated_start(root, line_offsets)
        chunks, statements = list[bytes](), []
        for node, flows, function in _walk_ast_statements([root], (), (0, ())):
            start, end = _get_start(node, line_offsets), _get_text_end(node, line_offsets)
            text = code[start:end]
            if end - start > 2 * MAX_DEPTH:
                _check_depth(node)
            if end - start > MAX_STATEMENT_BYTES and (value := getattr(node, "value", None)):
                value_start, value_end = _get_start(value, line_offsets), _get_text_end(value, line_offsets)
                text = code[start:value_start] + b"..." + code[value_end:end]
                chunks += (code[offset:value_start], b"...")
                offset, node.value = value_end, ast.Constant(...)  # type: ignore[attr-defined]
                notes.append(_format_skip_note(cell.number, node.lineno, "it is too long"))
            is_literal = type(node) is ast.Expr and type(node.value) is ast.Constant
            is_omitted = is_literal or type(node) is ast.Pass or node.lineno in repaired.placeholder_lines
            statements.append((Statement(cell.number, node.lineno, text.decode(), flows, function, is_omitted), node))
        chunks.append(code[offset : line_offsets[root.end_lineno or 0] + (root.end_col_offset or 0)])
        blocks.append(_TopLevelBlock(b"".join(chunks).decode(), statements))
    return blocks


def _get_start(node: Any, line_offsets: list[int]) -> int:
    return line_offsets[node.lineno] + node.col_offset


def _get_decorated_start(node: ast.stmt, line_offsets: list[int]) -> int:
    decorators = getattr(node, "decorator_list", None)
    return line_offsets[decorators[0].lineno] if decorators else _get_start(node, line_offsets)


def _get_text_end(node: Any, line_offsets: list[int]) -> int:
    """Return the end offset of `node` or, for a compound statement, the start offset of its first block."""
    if type(node) is ast.Match:
        return line_offsets[node.cases[0].pattern.lineno]
    if not isinstance(node, ast.stmt) or not hasattr(node, "body"):
        return line_offsets[node.end_lineno] + node.end_col_offset
    return _get_decorated_start(node.body[0], line_offsets)


def _check_depth(statement: ast.stmt) -> None:
    nodes: list[tuple[ast.AST, int]] = [(statement, 0)]
    for node, depth in nodes:
        # libcst nests the operands of `and` and `or`, which `ast` stores in a flat list.
        depth += len(node.values) if isinstance(node, ast.BoolOp) else 1
        if depth > MAX_DEPTH:
            raise RecursionError
        nodes += ((child, depth) for child in ast.iter_child_nodes(node) if not isinstance(child, ast.stmt))


def _walk_ast_statements(
    body: list[ast.stmt], outer_flows: tuple[str, ...], function: _EnclosingFunction
) -> Iterator[tuple[ast.stmt, tuple[str, ...], _EnclosingFunction]]:
    for node in body:
        flow = _CONTROL_FLOWS.get(type(node))
        flows = (*outer_flows, flow) if flow and flow not in outer_flows else outer_flows
        yield node, flows, function
        if hasattr(node, "body") or isinstance(node, ast.Match):
            inner_function = function
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                inner_function = node.lineno, tuple(param.arg for param in (*node.args.args, *node.args.kwonlyargs))
            clauses = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
            blocks = [getattr(clause, "body", []) for clause in clauses]
            for block in (*blocks, getattr(node, "orelse", []), getattr(node, "finalbody", [])):
                yield from _walk_ast_statements(block, flows, inner_function)


def _walk_cst_statements(body: Sequence[Any]) -> Iterator[cst.CSTNode]:
    """Yield the same statements as `_walk_ast_statements`, in the same order."""
    for node in body:
        if type(node) is cst.SimpleStatementLine:
            yield from node.body
            continue
        yield node
        clauses = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
        for clause in (*clauses, getattr(node, "orelse", None), getattr(node, "finalbody", None)):
            if type(clause) is cst.If and clause is not node:
                yield from _walk_cst_statements([clause])
            elif clause and hasattr(clause, "body"):
                yield from _walk_cst_statements(clause.body.body)
