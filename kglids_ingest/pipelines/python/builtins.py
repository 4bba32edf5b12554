"""Evaluates Python's built-in functions, and the methods of strings, lists, dictionaries and indexes.

Only the pure functions that are listed here are ever called, and only on values of bounded size.
"""

import re
from collections.abc import Callable

from kglids_ingest.pipelines.lineage import UNKNOWN_TEXT
from kglids_ingest.pipelines.python import operators
from kglids_ingest.pipelines.python.abstract_frames import AbstractFrame
from kglids_ingest.pipelines.python.abstract_objects import LibraryRef
from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, ConstantUnion, ImplicitName, SetValue, Value, Vector
from kglids_ingest.pipelines.python.coercion import SCALAR_TYPES, get_truth, is_constant
from kglids_ingest.pipelines.python.operators import SET_OPERATORS, contains_item, list_items, to_text, try_call
from kglids_ingest.pipelines.python.regex import replace_pattern, search_pattern

_PURE_FUNCTIONS: dict[str, Callable[..., Value]] = {
    function.__name__: function for function in (int, float, bool, abs, min, max, sum, any, all, slice, chr)
}
_PURE_STRING_METHODS = {
    "lower", "upper", "title", "capitalize", "casefold", "strip", "lstrip", "rstrip", "split", "rsplit",
    "splitlines", "partition", "replace", "startswith", "endswith", "find", "count", "join", "removeprefix",
    "removesuffix", "isdigit", "isnumeric", "isalpha",
}  # fmt: skip


def _zip_items(*iterables: Value) -> list[Value]:
    lists = list(map(list_items, iterables))
    length = min((len(items) for items in lists if items != [UNKNOWN]), default=None)
    if length is None:
        return [(UNKNOWN,) * len(lists)]
    return list(zip(*(items * length if items == [UNKNOWN] else items for items in lists), strict=False))


def _enumerate_items(iterable: Value, start: Value = 0) -> list[Value]:
    items = list_items(iterable)
    return [(ConstantUnion((0, 1)), item) for item in items] if UNKNOWN in items else list(enumerate(items, start))


def _make_dict(pairs: Value = ()) -> dict[Value, Value]:
    if isinstance(pairs, dict):
        return dict(pairs)
    items: list[Value] = [pair if isinstance(pair, tuple | list) else (UNKNOWN, UNKNOWN) for pair in list_items(pairs)]
    return dict(items)


def _make_list(value: Value = ()) -> Value:
    return value.to_array() if isinstance(value, AbstractFrame) and value.kind != "frame" else list_items(value)


def _sort_items(value: Value) -> Value:
    return sorted(items) if is_constant(items := list_items(value)) else items


_ABSTRACT_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "len": operators.get_length,
    "list": _make_list,
    "tuple": lambda *args: tuple(list_items(*args or [()])),
    "set": lambda *args: operators.to_set(list_items(*args or [()])),
    "dict": _make_dict,
    "zip": _zip_items,
    "enumerate": _enumerate_items,
    "sorted": _sort_items,
    "reversed": lambda value: list_items(value)[::-1],
    "range": range,
    "type": lambda value: value if value == LibraryRef("builtins.object") else UNKNOWN,
    "str": lambda value: value if isinstance(value, str) else to_text(value) if is_constant(value, 0) else UNKNOWN,
    "round": lambda number, *digits: round(number, *(max(count, -20) for count in digits)),
}


def evaluate_builtin(name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if name == "dict":
        return kwargs if not args else try_call(lambda: _make_dict(args[0]) | kwargs)
    if name == "sorted" and kwargs and args:
        if "key" in kwargs or kwargs.get("reverse") not in (True, False):
            return SetValue(list_items(args[0]))
        return try_call(lambda: _sort_items(args[0])[:: -1 if kwargs["reverse"] else 1])
    if name == "enumerate" and "start" in kwargs:
        args = [*args, kwargs["start"]]
    if name in _ABSTRACT_FUNCTIONS:
        return try_call(_ABSTRACT_FUNCTIONS[name], *args)
    is_pure = name in _PURE_FUNCTIONS and not kwargs and is_constant(args)
    return try_call(_PURE_FUNCTIONS[name], *args) if is_pure else UNKNOWN


def call_string_method(text: Value, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if not isinstance(text, str):
        return UNKNOWN
    if name == "format":
        positional = iter(args)

        def format_field(match: re.Match[str]) -> str:
            key, format_spec = match.groups()
            if key.isdecimal():
                value = operators.get_container_item(args, int(key[:9]))
            else:
                value = kwargs.get(key, UNKNOWN) if key else next(positional, UNKNOWN)
            return UNKNOWN_TEXT if format_spec else to_text(value)[:200]

        return try_call(re.sub, r"\{(\w*)([^{}]*)\}", format_field, text)
    if name == "contains" and args and kwargs.get("regex", True):
        return search_pattern(args[0], text, ignore_case=kwargs.get("case") is False)
    if name == "replace" and len(args) == 2 and kwargs.get("regex"):
        return replace_pattern(args[0], args[1], text)
    if name in ("resolve", "absolute", "expanduser", "joinpath"):
        return "/".join([text, *map(to_text, args)])
    if name not in _PURE_STRING_METHODS or not is_constant(args):
        return UNKNOWN
    if name in ("replace", "join") and len(text) * sum(len(str(arg)) for arg in args) > 50 * operators.MAX_ITEMS:
        return UNKNOWN
    result = try_call(getattr(text, name), *args)
    return ImplicitName(result) if isinstance(text, ImplicitName) and type(result) is str and name != "join" else result


def call_list_method(
    items: list[Value], name: str, args: list[Value], kwargs: dict[str, Value], is_certain: bool
) -> Value:
    """Call a method of a list, set or index. Unless the call `is_certain`, the items it changes become unknown."""
    argument = args[0] if args else next(iter(kwargs.values()), UNKNOWN)
    if name in SET_OPERATORS or (name == "drop" and isinstance(items, Vector)):
        others = [argument] if isinstance(argument, SCALAR_TYPES) else list_items(argument)
        result = operators.combine_sets(SET_OPERATORS.get(name, "sub"), items, others)
        if not isinstance(items, Vector):
            return SetValue(result)
        is_sortable = all(isinstance(item, str) for item in result) or all(type(item) is int for item in result)
        return Vector(sorted(result) if name == "difference" and is_sortable else result)
    if isinstance(items, Vector):
        return _call_vector_method(items, name, argument)
    if name in ("difference_update", "intersection_update"):
        result = operators.combine_sets(SET_OPERATORS[name.removesuffix("_update")], items, list_items(argument))
        items[:] = result if is_certain else [UNKNOWN]
    elif name in ("append", "add", "extend", "update", "insert") and len(items) < operators.MAX_ITEMS:
        added = list_items(argument) if name in ("extend", "update") else args[-1:]
        index = argument if name == "insert" and type(argument) is int else len(items)
        items[index:index] = added if is_certain or not is_constant(added) else [] if UNKNOWN in items else [UNKNOWN]
    elif name in ("remove", "discard"):
        if argument is UNKNOWN:
            items[:] = [UNKNOWN]
        elif argument in items:
            index = items.index(argument)
            items[index : index + 1] = [] if is_certain else [UNKNOWN]
    elif name == "pop":
        return try_call(items.pop, *args)
    elif name == "index":
        return UNKNOWN if UNKNOWN in items else try_call(items.index, argument)
    elif name == "sort" and "key" not in kwargs and is_constant(items):
        try_call(lambda: items.sort(reverse=kwargs.get("reverse") is True))
    elif name in ("reverse", "clear"):
        getattr(items, name)()
    return type(items)(items) if name == "copy" else UNKNOWN


def _call_vector_method(vector: Vector, name: str, argument: Value) -> Value:
    if name in ("tolist", "to_list"):
        return list(vector)
    if name in ("copy", "to_numpy", "astype", "ravel", "flatten", "unique", "round", "to_series"):
        return vector
    if name == "sort_values":
        return vector if vector.labels else UNKNOWN
    if name == "duplicated":
        return Vector(UNKNOWN if item is UNKNOWN else item in vector[:index] for index, item in enumerate(vector))
    if name == "isin":
        return Vector((contains_item(argument, item) for item in vector), vector.labels)
    if name == "get_loc":
        return UNKNOWN if UNKNOWN in vector else try_call(vector.index, argument)
    if name in ("keys", "items", "iteritems", "to_dict") and vector.labels is not None:
        pairs = list(zip(vector.labels, vector, strict=True))
        return Vector(vector.labels) if name == "keys" else dict(pairs) if name == "to_dict" else pairs
    return evaluate_builtin(name, [list(vector)], {}) if name in ("sum", "any", "all", "min", "max") else UNKNOWN


def call_dict_method(mapping: dict[Value, Value], name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if name in ("keys", "values", "items"):
        return list(getattr(mapping, name)())
    if name == "update":
        mapping.update(args[0] if args and isinstance(args[0], dict) else {}, **kwargs)
    elif name == "clear":
        mapping.clear()
    elif name in ("get", "pop", "setdefault") and args and get_truth(contains_item(mapping, args[0])) is not None:
        return try_call(getattr(mapping, name), *args)
    return dict(mapping) if name == "copy" else UNKNOWN
