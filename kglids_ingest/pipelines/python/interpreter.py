"""Interprets statements over abstract values, without executing them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import libcst as cst

from kglids_ingest.pipelines.lineage import Statement
from kglids_ingest.pipelines.python.abstract_frames import AbstractFrame, is_frame
from kglids_ingest.pipelines.python.abstract_objects import (
    BoundMember,
    Instance,
    LibraryRef,
    Scope,
    UserClass,
    UserFunction,
)
from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, ConstantUnion, Value
from kglids_ingest.pipelines.python.coercion import get_truth, to_dict_key
from kglids_ingest.pipelines.python.expressions import OPERATOR_NAMES, ExpressionEvaluator, merge_branch_values
from kglids_ingest.pipelines.python.handlers.pandas.iteration import stack_items
from kglids_ingest.pipelines.python.handlers.pandas.reshaping import relabel_columns
from kglids_ingest.pipelines.python.indexing import drop_columns, set_frame_item
from kglids_ingest.pipelines.python.operators import EVALUATION_ERRORS, list_items, try_call
from kglids_ingest.pipelines.python.parser import IMPORTED_CELL, ParsedProgram
from kglids_ingest.pipelines.python.state import AnalysisState, StepLimitError

MAX_STATEMENT_STEPS = 100_000
MAX_TOTAL_STEPS = 500_000
_MIN_STATEMENT_STEPS = 200
"""Granted to each top-level statement even after `MAX_TOTAL_STEPS`."""
_MAX_CALL_DEPTH = 12


class StatementInterpreter(ExpressionEvaluator):
    """A statement's visitor returns a jump, "return", "break" or "continue", if control certainly leaves the block."""

    def __init__(self, program: ParsedProgram, state: AnalysisState) -> None:
        super().__init__(state)
        self.program = program
        self.called_nodes: set[object] = set()
        self.aborted_lines: dict[tuple[int, int], None] = {}
        """The cell and line of each statement that could not be interpreted completely, as an ordered set."""
        self._call_stack: list[object] = []
        self._return_values: list[Value] = []

    def interpret_top_level(self, statement: Statement, action: Callable[[], Value] | None = None) -> None:
        """Interpret `statement` within the step limit, or run `action` instead and attribute it to `statement`."""
        state = self.state
        remaining_steps = min(MAX_STATEMENT_STEPS, MAX_TOTAL_STEPS - state.step_count)
        state.step_limit = state.step_count + max(remaining_steps, _MIN_STATEMENT_STEPS)
        try:
            self._interpret_statement(statement, action)
        # Code that would itself fail can pass a handler arguments of any type. That aborts only one statement.
        except (StepLimitError, RecursionError, AttributeError, *EVALUATION_ERRORS):
            reported = state.statement if statement.cell == IMPORTED_CELL else statement
            self.aborted_lines[reported.cell, reported.line] = None
            state.uncertainty_depth = 0
            for target in getattr(statement.node, "targets", ()):
                if isinstance(getattr(target, "target", None), cst.Name):
                    self.bind_target(target.target, UNKNOWN)

    def _interpret_statement(self, statement: Statement, action: Callable[[], Value] | None = None) -> Value:
        state = self.state
        state.consume_steps(1)
        outer_statement = state.statement
        # The effects of an imported module are attributed to the pipeline's statement that triggered them.
        state.statement = outer_statement if statement.cell == IMPORTED_CELL else statement
        statement.is_visited = True
        if not self._call_stack:
            state.read_columns = []
        try:
            return action() if action else self.visit(statement.node)
        finally:
            state.statement = outer_statement

    def _interpret_block(self, block: Any) -> str | None:
        uncertainty_depth = self.state.uncertainty_depth
        try:
            for line in block.body:
                for node in line.body if type(line) is cst.SimpleStatementLine else [line]:
                    if isinstance(jump := self._interpret_statement(self.program.statements_by_node[node]), str):
                        return jump
        finally:
            self.state.uncertainty_depth = uncertainty_depth
        return None

    def _interpret_clause(self, clause: Any) -> Value:
        """Interpret an optional `elif`, `else` or `finally` clause."""
        if type(clause) is cst.If:
            return self._interpret_statement(self.program.statements_by_node[clause])
        return self._interpret_block(clause.body) if clause else None

    def _interpret_branches(self, *branches: Callable[[], Value]) -> str | None:
        """Interpret all of the mutually exclusive `branches`, and merge the variables that they assign."""
        scope = self.scope
        initial, outcomes, jumps = scope.values, [], []
        with self.state.enter_undecided_branch():
            for branch in branches:
                scope.values = dict(initial)
                jumps.append(jump if isinstance(jump := branch(), str) else None)
                if jumps[-1] != "return":
                    outcomes.append(scope.values)
        scope.values = outcomes[-1] if outcomes else initial
        for outcome in outcomes[:-1]:
            for name, value in outcome.items():
                if (last := scope.values.setdefault(name, value)) is not value:
                    values = [last, value] if last is initial.get(name) else [value, last]
                    scope.values[name] = merge_branch_values(values)
        if all(jumps):
            return jumps[0]
        # If a branch may have left the loop body, the rest of the body is as uncertain as that branch.
        self.state.uncertainty_depth += bool(self.state.column_loop_depth and any(jumps))
        return None

    def bind_target(self, target: Any, value: Value, is_stored: bool = True) -> None:
        target_type = type(target)
        if target_type is cst.Name:
            self._bind_name(target.value, value, is_stored)
        elif target_type in (cst.Tuple, cst.List):
            self._unpack_value(target.elements, value, is_stored)
        elif target_type is cst.Subscript:
            self._set_item(self.visit(target.value), target, value)
            self._record_write(target)
        elif target_type is cst.Attribute:
            self._set_attribute(self.visit(target.value), target.attr.value, value)
            self._record_write(target)

    def _bind_name(self, name: str, value: Value, is_stored: bool = True) -> None:
        scope = self.scope
        while name in scope.nonlocal_names and scope.parent:
            scope = scope.parent
        if is_stored:
            self._store_value(name, value)
        scope.values[name] = value
        scope.last_writers[name] = self.state.statement

    def _store_value(self, name: str, value: Value) -> None:
        self.state.commit_uses(value)
        if type(value) is AbstractFrame:
            if not value.is_stored and self.state.resolver.mentions_training:
                self.state.infer_split_from_name(value, name)
            value.is_stored, value.is_filtered, value.is_explicit = True, False, value.is_explicit and value.is_1d

    def _unpack_value(self, elements: Sequence[Any], value: Value, is_stored: bool) -> None:
        items = list_items(value)
        star = next((index for index, element in enumerate(elements) if type(element) is cst.StarredElement), None)
        if star is not None and UNKNOWN not in items and len(items) >= len(elements) - 1:
            end = len(items) - (len(elements) - star - 1)
            items[star:end] = [items[star:end]]
        for index, element in enumerate(elements):
            self.bind_target(element.value, items[index] if len(items) == len(elements) else UNKNOWN, is_stored)

    def _set_item(self, owner: Value, target: cst.Subscript, value: Value) -> None:
        # The columns that the key reads are not inputs of `value`.
        read_columns = list(self.state.read_columns)
        key, indexer = self.evaluate_key(target), ""
        self.state.read_columns = read_columns
        if isinstance(owner, BoundMember):
            owner, indexer = owner.owner, owner.name
        if isinstance(owner, AbstractFrame):
            self.state.consume_steps(len(owner.columns) // 8)
            if type(value) is list and isinstance(array := stack_items(value), AbstractFrame):
                value = array
            set_frame_item(self.state, owner, key, value, indexer)
            return
        self.state.commit_uses(value)
        if isinstance(owner, dict):
            owner[to_dict_key(key)] = value
        elif isinstance(owner, list) and type(key) is int:
            try_call(owner.__setitem__, key, value)

    def _set_attribute(self, owner: Value, name: str, value: Value) -> None:
        if not isinstance(owner, AbstractFrame):
            self._store_value(name, value)
            if isinstance(owner, Instance):
                owner.attributes[name] = value
        elif name == "columns":
            owner.columns = relabel_columns(owner, value).columns
        elif name == "index":
            owner.index = tuple(value.columns) if isinstance(value, AbstractFrame) and value.is_1d else ()
        elif owner.find_column(name) is not None or not owner.is_exact:
            set_frame_item(self.state, owner, name, value)

    def _record_write(self, node: Any) -> None:
        """Make the current statement the last writer of the variable at the root of the expression `node`."""
        while type(node) in (cst.Attribute, cst.Subscript, cst.Call):
            node = node.func if type(node) is cst.Call else node.value
        scope = self.scope.find_defining_scope(node.value) if type(node) is cst.Name else None
        if scope and type(scope.values[node.value]) is not LibraryRef:
            scope.last_writers[node.value] = self.state.statement

    def call_user_function(self, function: UserFunction, args: list[Value], kwargs: dict[str, Value]) -> Value:
        state, node = self.state, function.node
        is_lambda = type(node) is cst.Lambda
        is_too_deep = node in self._call_stack or len(self._call_stack) >= _MAX_CALL_DEPTH
        if is_too_deep or not (state.is_reachable or is_lambda):
            return UNKNOWN
        state.consume_steps(2)
        self.called_nodes.add(node)
        args = [*function.bound_args, *args]
        positional_names = [param.name.value for param in (*node.params.posonly_params, *node.params.params)]
        names = [*positional_names, *(param.name.value for param in node.params.kwonly_params)]
        arguments = function.defaults | dict(zip(positional_names, args, strict=False)) | kwargs
        values = {name: arguments.get(name, UNKNOWN) for name in names}
        if isinstance(node.params.star_arg, cst.Param):
            values[node.params.star_arg.name.value] = tuple(args[len(positional_names) :])
        if node.params.star_kwarg:
            values[node.params.star_kwarg.name.value] = {name: kwargs[name] for name in kwargs if name not in names}
        caller_context = self.scope, self._return_values, state.column_loop_depth
        self.scope, self._return_values = Scope(function.scope, values, dict.fromkeys(values, state.statement)), []
        self._call_stack.append(node)
        try:
            if is_lambda:
                return self.visit(node.body)
            self._interpret_block(node.body)
            return merge_branch_values(self._return_values) if self._return_values else UNKNOWN
        finally:
            self._call_stack.pop()
            self.scope, self._return_values, state.column_loop_depth = caller_context

    def visit_Expr(self, node: cst.Expr) -> None:
        self.state.has_mutated = False
        self.visit(node.value)
        if self.state.has_mutated:
            self._record_write(node.value)

    def visit_Assign(self, node: cst.Assign) -> None:
        value = self.visit(node.value)
        for assign_target in node.targets:
            self.bind_target(assign_target.target, value)

    def visit_AnnAssign(self, node: cst.AnnAssign) -> None:
        if node.value:
            self.bind_target(node.target, self.visit(node.value))

    def visit_AugAssign(self, node: cst.AugAssign) -> None:
        name = OPERATOR_NAMES[type(node.operator).__name__.removesuffix("Assign")]
        left, right = self.visit(node.target), self.visit(node.value)
        if type(left) is list and name == "add":
            self.call_method(left, "extend", [right], {})
            self._record_write(node.target)
        else:
            self.bind_target(node.target, self.apply_operator(name, left, right))

    def visit_Del(self, node: Any) -> None:
        is_sequence = type(node.target) in (cst.Tuple, cst.List)
        for target in [element.value for element in node.target.elements] if is_sequence else [node.target]:
            if type(target) is cst.Subscript:
                owner, key = self.visit(target.value), self.evaluate_key(target)
                if isinstance(owner, AbstractFrame):
                    owner.columns = drop_columns(owner, key).columns
                elif isinstance(owner, list | dict):
                    try_call(owner.__delitem__, key)
                self._record_write(target)

    def visit_FunctionDef(self, node: cst.FunctionDef) -> None:
        self._bind_name(node.name.value, self.visit_Lambda(node))

    def visit_ClassDef(self, node: cst.ClassDef) -> None:
        members: dict[str, Value] = {}
        for base in node.bases:
            if isinstance(base_class := self.visit(base.value), UserClass):
                members |= base_class.members
        outer_scope, self.scope = self.scope, Scope(self.scope)
        try:
            self._interpret_block(node.body)
            members |= self.scope.values
        finally:
            self.scope = outer_scope
        user_class = UserClass(members)
        for name, member in members.items():
            if isinstance(member, UserFunction) and member.has_decorator("classmethod"):
                members[name] = replace(member, bound_args=(user_class,))
        self._bind_name(node.name.value, user_class)

    def visit_Return(self, node: cst.Return) -> str:
        self._return_values.append(self.visit(node.value) if node.value else None)
        return "return"

    def visit_Raise(self, node: cst.Raise) -> str:
        self.visit(node.exc)
        return "return"

    def visit_Assert(self, node: cst.Assert) -> None:
        self.visit(node.test)

    def visit_Break(self, node: cst.Break) -> str:
        return "break"

    def visit_Continue(self, node: cst.Continue) -> str:
        return "continue"

    def visit_Global(self, node: Any) -> None:
        self.scope.nonlocal_names.update(item.name.value for item in node.names)

    visit_Nonlocal = visit_Global

    def visit_If(self, node: cst.If) -> Value:
        truth = get_truth(self.visit(node.test))
        if_true, if_false = partial(self._interpret_block, node.body), partial(self._interpret_clause, node.orelse)
        return self._interpret_branches(if_true, if_false) if truth is None else if_true() if truth else if_false()

    def visit_Match(self, node: cst.Match) -> Value:
        self.visit(node.subject)
        return self._interpret_branches(*(partial(self._interpret_clause, case) for case in (*node.cases, None)))

    def visit_For(self, node: cst.For) -> Value:
        state = self.state
        iterable, initial = self.visit(node.iter), dict(self.scope.values)
        if type(iterable) is AbstractFrame and iterable.is_1d and len(iterable.columns) == 1 and iterable.origins:
            self._interpret_cell_loop(node, iterable.copy("cell"))
            return self._invalidate_counters(initial)
        items, is_range = list_items(iterable), isinstance(iterable, range)
        # A range is unrolled only if it could be enumerating columns.
        if len(items) > (max(state.max_column_count + 1, 3) if is_range else max(state.max_column_count * 2, 200)):
            items = [UNKNOWN]
        if not state.is_reachable:
            items = items[:1]
        is_unrolled = not any(map(_represents_many_items, items))
        with state.enter_loop(is_over_columns=any(map(_is_column_key, items[:2]))):
            for item in items:
                selection_count = state.selection_count
                self.bind_target(node.target, item, is_stored=False)
                if (jump := self._interpret_block(node.body)) in ("break", "return"):
                    return jump if jump == "return" else None
                if is_range and selection_count == state.selection_count and cst.If not in map(type, node.body.body):
                    self.bind_target(node.target, UNKNOWN)
                    is_unrolled = False
                    break
        if not is_unrolled:
            self._invalidate_counters(initial)
        return self._interpret_clause(node.orelse)

    def _interpret_cell_loop(self, loop: cst.For, cell: AbstractFrame) -> None:
        """Interpret a `loop` over a column's values once, with `cell` representing all of them."""
        outer_cell, self.loop_cell = self.loop_cell, cell
        try:
            self.bind_target(loop.target, cell if type(loop.target) is cst.Name else UNKNOWN, is_stored=False)
            self._interpret_block(loop.body)
        finally:
            self.loop_cell = outer_cell

    def visit_While(self, node: cst.While) -> Value:
        initial, truth = dict(self.scope.values), get_truth(self.visit(node.test))
        if truth is None:
            self._interpret_branches(lambda: self._interpret_block(node.body) and None, lambda: None)
        for _ in range(self.state.max_column_count + 1):
            if not truth:
                break
            if (jump := self._interpret_block(node.body)) in ("break", "return"):
                return jump if jump == "return" else None
            truth = get_truth(self.visit(node.test)) if type(node.test) is cst.Comparison else None
        if truth is not False:
            self._invalidate_counters(initial)
        return None

    def _invalidate_counters(self, initial: dict[str, Value]) -> None:
        """After a loop that was not fully unrolled, set the numbers that differ from `initial` to `UNKNOWN`."""
        values = self.scope.values
        for name, old in initial.items():
            if (new := values[name]) is not old and isinstance(new, int | float | ConstantUnion):
                values[name] = UNKNOWN

    def visit_With(self, node: cst.With) -> Value:
        for item in node.items:
            value = self.visit(item.item)
            if item.asname:
                self.bind_target(item.asname.name, value)
        return self._interpret_block(node.body)

    def visit_Try(self, node: Any) -> Value:
        """Assume that the body succeeds, so the `except` clauses are dead code."""
        jump = self._interpret_block(node.body) or self._interpret_clause(node.orelse)
        return self._interpret_clause(node.finalbody) or jump

    visit_TryStar = visit_Try


def _is_column_key(item: Value) -> bool:
    return all(isinstance(part, str | int) for part in (item if type(item) is tuple and item else [item]))


def _represents_many_items(item: Value) -> bool:
    """Return whether a loop's `item` represents all rows, all groups, or any number of unknown items."""
    first = item[0] if type(item) is tuple and item else item
    return first is UNKNOWN or isinstance(first, ConstantUnion) or is_frame(first, "row")
