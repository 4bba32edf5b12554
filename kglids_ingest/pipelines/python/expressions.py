"""Evaluates libcst expressions to abstract values."""

import ast
import builtins
import operator
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import libcst as cst

from kglids_ingest.pipelines.library import ALIASES, ESTIMATORS, FUNCTIONS, get_short_name
from kglids_ingest.pipelines.python.abstract_frames import AbstractFrame, is_frame
from kglids_ingest.pipelines.python.abstract_objects import Instance, LibraryRef, Scope, UserClass, UserFunction
from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, Statistic, Value, Vector
from kglids_ingest.pipelines.python.builtins import evaluate_builtin
from kglids_ingest.pipelines.python.call_dispatch import CallDispatcher
from kglids_ingest.pipelines.python.coercion import SCALAR_TYPES, get_truth, join_values, to_dict_key
from kglids_ingest.pipelines.python.handlers.pandas.arithmetic import invert_mask
from kglids_ingest.pipelines.python.operators import MAX_ITEMS, contains_item, list_items, to_set, to_text, try_call
from kglids_ingest.pipelines.python.state import AnalysisState

OPERATOR_NAMES = {
    "Add": "add", "Subtract": "sub", "Multiply": "mul", "Divide": "truediv", "FloorDivide": "floordiv",
    "Modulo": "mod", "Power": "pow", "BitAnd": "and_", "BitOr": "or_", "BitXor": "xor", "LeftShift": "lshift",
    "RightShift": "rshift", "MatrixMultiply": "matmul", "Equal": "eq", "NotEqual": "ne", "LessThan": "lt",
    "LessThanEqual": "le", "GreaterThan": "gt", "GreaterThanEqual": "ge",
}  # fmt: skip
_PREDEFINED_NAMES: dict[str, Value] = {
    **{name: LibraryRef(f"builtins.{name}") for name in vars(builtins) if name[0].islower()},
    **{alias: LibraryRef(module) for alias, module in ALIASES.items()},
    "True": True,
    "False": False,
    "None": None,
    "__name__": "__main__",
}


class ExpressionEvaluator(CallDispatcher):
    """`visit_X` evaluates the nodes of libcst's class X. Only imports are `ast` nodes."""

    def __init__(self, state: AnalysisState) -> None:
        super().__init__(state)
        self.scope = Scope()
        self.star_imports: list[str] = []
        self._visitors = _collect_visitors(type(self))

    @abstractmethod
    def bind_target(self, target: Any, value: Value, is_stored: bool = True) -> None: ...

    def visit(self, node: Any) -> Value:
        visitor = self._visitors.get(type(node))
        return visitor(self, node) if visitor else UNKNOWN

    def visit_Name(self, node: cst.Name) -> Value:
        name = node.value
        if scope := self.scope.find_defining_scope(name):
            if writer := scope.last_writers.get(name):
                self.state.statement.inputs.add(writer)
            return scope.values[name]
        if name in _PREDEFINED_NAMES:
            return _PREDEFINED_NAMES[name]
        for module in self.star_imports:
            short_name = get_short_name(f"{module}.{name}")
            if short_name in FUNCTIONS or short_name in ESTIMATORS or short_name in self.state.operations_by_call:
                return LibraryRef(f"{module}.{name}")
        return UNKNOWN

    def visit_Integer(self, node: cst.Integer) -> Value:
        return try_call(int, node.value, 0)

    def visit_Float(self, node: cst.Float) -> Value:
        return float(node.value)

    def visit_SimpleString(self, node: cst.SimpleString) -> Value:
        text = node.value
        if text[0] in "'\"" and text[1] != text[0] and "\\" not in text:
            return text[1:-1]
        value = ast.literal_eval(text)
        return value if isinstance(value, str) else UNKNOWN

    def visit_ConcatenatedString(self, node: cst.ConcatenatedString) -> Value:
        return to_text(self.visit(node.left)) + to_text(self.visit(node.right))

    def visit_FormattedString(self, node: Any) -> Value:
        texts = []
        for part in node.parts:
            if type(part) is cst.FormattedStringText:
                texts.append(part.value)
            else:
                value = self.visit(part.expression)
                texts.append(to_text(UNKNOWN if part.format_spec else value))
        return try_call("".join, texts)

    def _evaluate_elements(self, elements: Sequence[Any]) -> list[Value]:
        items = []
        for element in elements:
            value = self.visit(element.value)
            items += [value] if type(element) is cst.Element else list_items(value)
        return items if len(items) <= MAX_ITEMS else [UNKNOWN]

    def visit_List(self, node: cst.List) -> Value:
        return self._evaluate_elements(node.elements)

    def visit_Tuple(self, node: cst.Tuple) -> Value:
        return tuple(self._evaluate_elements(node.elements))

    def visit_Set(self, node: cst.Set) -> Value:
        return to_set(self._evaluate_elements(node.elements))

    def visit_Dict(self, node: Any) -> Value:
        result: dict[Value, Value] = {}
        for element in node.elements:
            value = self.visit(element.value)
            if type(element) is cst.DictElement:
                result[to_dict_key(self.visit(element.key))] = value
            else:
                result |= value if isinstance(value, dict) else {UNKNOWN: UNKNOWN}
        return result

    def visit_Attribute(self, node: cst.Attribute) -> Value:
        return self.get_attribute(self.visit(node.value), node.attr.value)

    def evaluate_key(self, node: cst.Subscript) -> Value:
        keys = [self.visit(element.slice) for element in node.slice]
        return keys[0] if len(keys) == 1 else tuple(keys)

    def visit_Index(self, node: cst.Index) -> Value:
        return self.visit(node.value)

    def visit_Slice(self, node: cst.Slice) -> Value:
        return slice(*(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

    def visit_Subscript(self, node: cst.Subscript) -> Value:
        return self.get_item(self.visit(node.value), self.evaluate_key(node))

    def visit_Call(self, node: Any) -> Value:
        self.state.consume_steps(1)
        is_method = type(node.func) is cst.Attribute
        target = self.visit(node.func.value if is_method else node.func)
        args: list[Value] = []
        kwargs: dict[str, Value] = {}
        for arg in node.args:
            value = self.visit(arg.value)
            if arg.keyword:
                kwargs[arg.keyword.value] = value
            elif not arg.star:
                args.append(value)
            elif arg.star == "*":
                args += list_items(value)
            elif isinstance(value, dict):
                kwargs |= {key: item for key, item in value.items() if isinstance(key, str) and key.isidentifier()}
        if not is_method:
            return self.call_function(target, args, kwargs)
        if type(target) in (LibraryRef, UserClass):
            return self.call_function(self.get_attribute(target, node.func.attr.value), args, kwargs)
        return self.call_method(target, node.func.attr.value, args, kwargs)

    def visit_BinaryOperation(self, node: cst.BinaryOperation) -> Value:
        name = OPERATOR_NAMES[type(node.operator).__name__]
        return self.apply_operator(name, self.visit(node.left), self.visit(node.right))

    def visit_UnaryOperation(self, node: cst.UnaryOperation) -> Value:
        value, operator_type = self.visit(node.expression), type(node.operator)
        if operator_type is cst.Not:
            return _negate_value(value)
        if operator_type is cst.BitInvert:
            if isinstance(value, Vector):
                return Vector(map(_negate_value, value), value.labels)
            return invert_mask(value) if isinstance(value, AbstractFrame) else Statistic("rows")
        if isinstance(value, int | float):
            return try_call(operator.neg, value) if operator_type is cst.Minus else value
        return value if isinstance(value, AbstractFrame | Statistic) else UNKNOWN

    def visit_BooleanOperation(self, node: cst.BooleanOperation) -> Value:
        left, short_circuit_value = self.visit(node.left), isinstance(node.operator, cst.Or)
        if (truth := get_truth(left)) is not None:
            return left if truth is short_circuit_value else self.visit(node.right)
        with self.state.enter_undecided_branch():
            right = self.visit(node.right)
        return right if right is short_circuit_value else UNKNOWN

    def visit_Comparison(self, node: cst.Comparison) -> Value:
        left, results = self.visit(node.left), []
        for comparison in node.comparisons:
            right, name = self.visit(comparison.comparator), type(comparison.operator).__name__
            if name in OPERATOR_NAMES:
                results.append(self.apply_operator(OPERATOR_NAMES[name], left, right))
            else:
                result = _compare_identity(left, right) if "Is" in name else contains_item(right, left)
                results.append(_negate_value(result) if "Not" in name else result)
            left = right
        if len(results) == 1:
            return results[0]
        truths = list(map(get_truth, results))
        return False if False in truths else UNKNOWN if None in truths else True

    def visit_IfExp(self, node: cst.IfExp) -> Value:
        if (truth := get_truth(self.visit(node.test))) is not None:
            return self.visit(node.body if truth else node.orelse)
        with self.state.enter_undecided_branch():
            return merge_branch_values([self.visit(node.body), self.visit(node.orelse)])

    def visit_NamedExpr(self, node: cst.NamedExpr) -> Value:
        self.bind_target(node.target, value := self.visit(node.value))
        return value

    def visit_Await(self, node: cst.Await) -> Value:
        return self.visit(node.expression)

    def visit_Yield(self, node: cst.Yield) -> Value:
        self.visit(node.value)
        return UNKNOWN

    def visit_Lambda(self, node: Any) -> UserFunction:
        params = (*node.params.posonly_params, *node.params.params, *node.params.kwonly_params)
        defaults = {param.name.value: self.visit(param.default) for param in params if param.default}
        return UserFunction(node, self.scope, defaults)

    def _expand_for_clause(self, loop: Any, iterable: Value, make_item: Callable[[], Value]) -> list[Value]:
        """Return the items of a comprehension. An item whose condition is undecidable is `UNKNOWN`."""
        results: list[Value] = []
        items, inner = list_items(iterable), loop.inner_for_in
        outer_scope, self.scope = self.scope, Scope(self.scope)
        try:
            for item in items if len(items) <= max(self.state.max_column_count, 200) * 2 else [UNKNOWN]:
                self.state.consume_steps(1)
                self.bind_target(loop.target, item, is_stored=False)
                truths = [get_truth(self.visit(condition.test)) for condition in loop.ifs]
                if False not in truths:
                    new = self._expand_for_clause(inner, self.visit(inner.iter), make_item) if inner else [make_item()]
                    results += new if None not in truths else [UNKNOWN]
        finally:
            self.scope = outer_scope
        return results

    def visit_ListComp(self, node: Any) -> Value:
        loop, iterable = node.for_in, self.visit(node.for_in.iter)
        is_mapping = not loop.ifs and not loop.inner_for_in and type(loop.target) is cst.Name
        if is_mapping and isinstance(iterable, AbstractFrame) and iterable.is_1d:
            # `[f(x) for x in column]` is equivalent to `column.map(f)`.
            function = cst.Lambda(cst.Parameters([cst.Param(loop.target)]), node.elt)
            return self.call_handler("apply_function", iterable, UserFunction(function, self.scope, {}))
        return self._expand_for_clause(loop, iterable, lambda: self.visit(node.elt))

    visit_GeneratorExp = visit_SetComp = visit_ListComp

    def visit_DictComp(self, node: cst.DictComp) -> Value:
        def make_pair() -> Value:
            return to_dict_key(self.visit(node.key)), self.visit(node.value)

        pairs = self._expand_for_clause(node.for_in, self.visit(node.for_in.iter), make_pair)
        return evaluate_builtin("dict", [pairs], {})


@cache
def _collect_visitors(evaluator: type) -> dict[type, Callable[[Any, Any], Value]]:
    names = (name.removeprefix("visit_") for name in dir(evaluator) if name.startswith("visit_"))
    return {getattr(ast if "Import" in name else cst, name): getattr(evaluator, f"visit_{name}") for name in names}


def merge_branch_values(values: list[Value]) -> Value:
    """Join `values`, so that an operation applied to a column on any one branch counts as applied."""
    result = join_values(values)
    if not isinstance(result, AbstractFrame):
        return result
    frames = [value for value in values if isinstance(value, AbstractFrame)]
    if not result.origins:
        result = next((frame for frame in frames if frame.origins), result)
    if len(result.columns) != 1:
        return result
    versions = (frame for frame in frames if frame.origins == result.origins)
    return max(versions, key=lambda frame: sum(len(column.uses) for column in frame.columns))


def _negate_value(value: Value) -> Value:
    truth = get_truth(value)
    return UNKNOWN if truth is None else not truth


def _compare_identity(left: Value, right: Value) -> Value:
    decidable_types = (*SCALAR_TYPES, list, tuple, dict, AbstractFrame, Instance, UserFunction, LibraryRef)
    is_decidable = isinstance(left, decidable_types) and not is_frame(left, "cell")
    return left is right if is_decidable and (right is None or type(right) is bool) else UNKNOWN
