"""Dispatches attribute access, subscripts, operators and calls on abstract values, independently of syntax."""

import re
from abc import ABC, abstractmethod
from dataclasses import replace

from kglids_ingest.pipelines.library import FUNCTIONS, METHODS, SIGNATURES, get_short_name
from kglids_ingest.pipelines.python import builtins
from kglids_ingest.pipelines.python.abstract_frames import AbstractFrame, GroupedFrame
from kglids_ingest.pipelines.python.abstract_objects import BoundMember, Instance, LibraryRef, UserClass, UserFunction
from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, ConstantUnion, Statistic, Value, Vector
from kglids_ingest.pipelines.python.coercion import is_constant
from kglids_ingest.pipelines.python.handler_registry import HANDLERS, Call
from kglids_ingest.pipelines.python.handlers.pandas.arithmetic import apply_frame_operator
from kglids_ingest.pipelines.python.handlers.pandas.attributes import call_group_method, resolve_attribute
from kglids_ingest.pipelines.python.handlers.pandas.iteration import zip_columns
from kglids_ingest.pipelines.python.handlers.preprocessing import call_operation
from kglids_ingest.pipelines.python.handlers.sklearn.estimators import call_column_selector, call_estimator_method
from kglids_ingest.pipelines.python.indexing import commit_mutation, get_frame_item, select_columns
from kglids_ingest.pipelines.python.operators import apply_python_operator, get_container_item, list_items
from kglids_ingest.pipelines.python.state import AnalysisState

_CAST_DTYPES = {"int": "int64", "float": "float64", "str": "object", "bool": "bool"}
_CLASS_NAMES = {"frame": "pandas.DataFrame", "matrix": "numpy.ndarray", "vector": "numpy.ndarray"}


class CallDispatcher(ABC):
    def __init__(self, state: AnalysisState) -> None:
        self.state = state
        self.loop_cell: AbstractFrame | None = None
        """Inside a loop over a column's values, the cell that represents them."""

    @abstractmethod
    def call_user_function(self, function: UserFunction, args: list[Value], kwargs: dict[str, Value]) -> Value: ...

    def get_attribute(self, owner: Value, name: str) -> Value:
        if type(owner) is LibraryRef:
            return LibraryRef(f"{owner.name}.{name}") if owner.name.count(".") < 12 else UNKNOWN
        return resolve_attribute(self.state, owner, name)

    def get_item(self, owner: Value, key: Value) -> Value:
        indexer = ""
        if type(owner) is BoundMember:
            owner, indexer = owner.owner, owner.name
        if type(owner) is AbstractFrame:
            self.state.consume_steps(len(owner.columns) // 16)
            if indexer == "T":
                is_column = owner.is_array and type(key) is int
                return select_columns(self.state, owner, key, by_position=True) if is_column else UNKNOWN
            return owner.with_new_values() if indexer == "str" else get_frame_item(self.state, owner, key, indexer)
        if isinstance(owner, GroupedFrame):
            return replace(owner, frame=get_frame_item(self.state, owner.frame, key))
        if isinstance(owner, LibraryRef) and owner.name in ("numpy.c_", "numpy.r_") and isinstance(key, tuple):
            if owner.name == "numpy.c_":
                return self._call_library("numpy.column_stack", [key], {})
            ranges = (
                builtins.evaluate_builtin("range", [item.start or 0, item.stop], {})
                if isinstance(item, slice)
                else [item]
                for item in key
            )
            return Vector(*list_items(values) for values in ranges)
        if isinstance(owner, dict) and isinstance(key, AbstractFrame):
            return ConstantUnion(tuple(owner.values())) if owner and is_constant(list(owner.values()), 1) else UNKNOWN
        return get_container_item(owner, key)

    def apply_operator(self, name: str, left: Value, right: Value) -> Value:
        result = apply_python_operator(name, left, right)
        if result is not NotImplemented:
            self.state.consume_steps(len(result) // 16 if isinstance(result, list) else 0)
            return result
        self.state.consume_steps(len(left.columns) // 4 if type(left) is AbstractFrame else 0)
        return apply_frame_operator(self.state, name, left, right)

    def call_function(self, function: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
        match function:
            case LibraryRef(name):
                return self._call_library(name, args, kwargs)
            case BoundMember(owner, name):
                return self.call_method(owner, name, args, kwargs)
            case UserFunction():
                return self.call_user_function(function, args, kwargs)
            case Instance(name) if name.endswith(".make_column_selector") and args and type(args[0]) is AbstractFrame:
                return call_column_selector(function, args[0])
            case UserClass():
                instance = function.create_instance()
                self.call_function(instance.attributes.get("__init__"), args, kwargs)
                return instance
        return UNKNOWN

    def call_builtin(self, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
        first = args[0] if args else None
        if type(first) is AbstractFrame:
            if name in _CAST_DTYPES:
                return first.with_fields(dtype=_CAST_DTYPES[name], tag="")
            if name == "len" and first.kind in ("cell", "row"):
                return self.call_handler("count_characters", first) if first.kind == "cell" else UNKNOWN
            if name in ("min", "max", "sum") and len(args) == 1:
                return Statistic(name)
        if name == "map" and len(args) == 2:
            if isinstance(args[1], AbstractFrame) and args[1].is_1d:
                return self.call_handler("apply_function", args[1], first)
            return [self.call_function(first, [item], {}) for item in list_items(args[1])]
        if name == "zip" and all(type(arg) is AbstractFrame and arg.is_1d for arg in args):
            return zip_columns(args)
        if name.startswith("str.") and args:
            return self.call_method(first, name.removeprefix("str."), args[1:], kwargs)
        return builtins.evaluate_builtin(name, args, kwargs)

    def _record_call(self, name: str, args: list[Value], kwargs: dict[str, Value]) -> None:
        self.state.statement.calls.add(name)
        positional = zip(SIGNATURES.get(get_short_name(name), ()), args, strict=False)
        for parameter, value in (*positional, *kwargs.items()):
            self.state.record_argument(name, parameter, value)

    def _call_library(self, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
        handler_name = FUNCTIONS.get(get_short_name(name))
        if not name.startswith("builtins."):
            self._record_call(name, args, kwargs)
        elif not handler_name:
            return self.call_builtin(name.removeprefix("builtins."), args, kwargs)
        call = Call(name, args, kwargs, dispatcher=self)
        if not handler_name and call.method_name[:1].isupper():
            return Instance(name, args, kwargs, self.state.statement)
        return self._dispatch_call(call, handler_name)

    def call_handler(self, handler_name: str, *args: Value) -> Value:
        return self._dispatch_call(Call("", list(args), dispatcher=self), handler_name)

    def _dispatch_call(self, call: Call, handler_name: str | None) -> Value:
        frame = call.args[0] if call.args else call.get_argument(None, "data", "x", "X", "left", "a", "arg", "values")
        if type(frame) is AbstractFrame:
            self.state.consume_steps(len(frame.columns) // 4)
            if operation := self.state.find_operation(call.name):
                return call_operation(call, operation, frame)
        if handler_name is None:
            return UNKNOWN
        handler, requires_frame = HANDLERS[handler_name]
        if not requires_frame:
            return handler(call)
        return handler(call, frame) if type(frame) is AbstractFrame else UNKNOWN

    def call_method(
        self, owner: Value, name: str, args: list[Value], kwargs: dict[str, Value], is_implicit: bool = False
    ) -> Value:
        """Evaluate `owner.name(...)`. A call that a library makes internally `is_implicit`, and is not recorded."""
        accessor = ""
        if type(owner) is BoundMember and owner.name in ("str", "dt", "cat"):
            owner, accessor = owner.owner, f"{owner.name}."
        if type(owner) is BoundMember and owner.name == "T" and name == "transpose":
            return self.get_attribute(owner, "T")
        if type(owner) is AbstractFrame:
            class_name = _CLASS_NAMES.get(owner.kind, "pandas.Series")
            return self._call_frame_method(owner, f"{class_name}.{accessor}{name}", args, kwargs)
        if isinstance(owner, Instance):
            if name in owner.attributes:
                return self.call_function(owner.attributes[name], args, kwargs)
            if not is_implicit and owner.name and "make_" not in owner.name:
                self._record_call(f"{owner.name}.{name}", args, kwargs)
        elif isinstance(owner, str):
            return builtins.call_string_method(owner, name, args, kwargs)
        elif isinstance(owner, list):
            if accessor:
                # Before pandas 2, `str.replace` treats its pattern as a regular expression by default.
                is_regex = bool(args) and bool(re.search(r"\\\w|\[.+\]", str(args[0])))
                options = {"regex": is_regex, **kwargs} if name == "replace" else kwargs
                return Vector(builtins.call_string_method(item, name, args, options) for item in owner)
            if name == "map" and args:
                return Vector(self.call_function(args[0], [item], {}) for item in owner)
            if name == "append" and self.loop_cell and is_constant(args, 1):
                # Appending a constant for each value, as in manual binning, derives a column from the iterated one.
                args = [self.loop_cell.with_new_values(dtype=None)]
            self.state.has_mutated = True
            self.state.selection_count += any(isinstance(arg, str | int) for arg in args)
            self.state.commit_uses(args if name in ("append", "extend") else None)
            return builtins.call_list_method(owner, name, args, kwargs, is_certain=not self.state.uncertainty_depth)
        elif isinstance(owner, dict):
            return builtins.call_dict_method(owner, name, args, kwargs)
        elif isinstance(owner, GroupedFrame):
            return call_group_method(Call(name, [owner, *args], kwargs, dispatcher=self), owner)
        elif isinstance(owner, Statistic):
            return owner if name in ("tolist", "round", "item", "to_dict") else Statistic("value")
        return call_estimator_method(Call(name, [owner, *args], kwargs, dispatcher=self), owner)

    def _call_frame_method(self, frame: AbstractFrame, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
        call = Call(name, [frame, *args], kwargs, dispatcher=self)
        if frame.kind != "cell":
            self._record_call(name, args, kwargs)
        result = self._dispatch_call(call, METHODS.get(call.method_name))
        if kwargs.get("inplace") is not True:
            return result
        if isinstance(result, AbstractFrame):
            frame.columns, frame.index = result.columns, result.index
            self.state.has_mutated = True
            commit_mutation(self.state, frame)
        return None
