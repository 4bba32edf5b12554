"""Detects a file's passwords and tokens by the names and calls that they are passed to."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

SECRET_WORDS = (
    r"passw(?:or)?d|pass_?phrase|passcode|pwd|secret|credential|authorization|bearer|cookie|"
    r"(?:api|access|private|account|consumer|app|auth|licen[cs]e|subscription)[-_]?key|"
    r"token(?!i[sz]|s\b|_(?:pattern|type|ids?|col)\b)"
)
# Every statement that uses a secret matches this, so the other statements need no traversal.
_PREFILTER = re.compile(
    r"pass|pw|secret|cred|auth|bearer|cookie|key|token|login|connect|ftp|sid|sig|salt|pin\b|pat\b"
    r"|(?:pp|t_)id\b|://|url\.create"
)
_SECRET_NAME = re.compile(
    rf"{SECRET_WORDS}|(?:^|[-_])(?:pw|pass|auth|creds?|pin|pat)$|[a-z][-_]key$"
    r"|(?:db|my|user|admin|root|mail|smtp|ftp|sql)_?(?:pass|pw)(?![a-z])",
    re.IGNORECASE,
)
_SECRET_CALL = re.compile(r"login|auth|credential|passw|secret|set_\w*(?:token|key)", re.IGNORECASE)
# These also name columns and options, so they mark a value as secret only if it does not look like a word.
_AMBIGUOUS_NAME = re.compile(r"(?:^|_)(?:key|sid|sig|signature|salt|appid|client_id)$", re.IGNORECASE)
_LOOKUP_KEY = re.compile(
    r"(?:sort|join|primary|foreign|group|col|column|merge|label|target|object|cache)_key$", re.IGNORECASE
)
_PLACEHOLDER = re.compile(r"%[sdr]|%\((\w+)\)[sdr]|\{(\w*)\}")
_MAX_NAME_LENGTH = 200

type _Binding = tuple[str, ast.AST | None]
"""A name and the expression that is associated with it."""
type _Signatures = dict[str, list[str]]
"""Positional parameter names, by function or class name."""


def find_secrets(statements: Sequence[tuple[str, ast.stmt]]) -> set[str]:
    """Return the constants that `statements`, pairs of text and tree, use as secrets, directly or via variables."""
    functions = _get_signatures(statement for _, statement in statements)
    secret_functions = [name for name, parameters in functions.items() if any(map(is_secret_name, parameters))]
    pending = [
        *_find_secret_expressions(node, functions)
        for text, statement in statements
        if _PREFILTER.search(text.lower()) or (secret_functions and any(name in text for name in secret_functions))
        for node in walk_statement(statement)
    ]
    secrets: set[str] = set()
    assignments: dict[str, list[ast.AST]] | None = None
    while pending:
        match expression := pending.pop():
            case ast.Constant(value=bytes(value)):
                secrets.add(value.decode("latin-1"))
            case ast.Constant(value=str(value) | int(value)) if not isinstance(value, bool):
                secrets.add(str(value))
            case ast.Name() | ast.Attribute() | ast.Subscript(slice=ast.Constant(value=str())):
                # This traverses the whole file, which few files need.
                assignments = _index_assignments(statements, functions) if assignments is None else assignments
                pending += assignments.pop(_get_name(expression), ())
            case _:
                pending += _get_components(expression)
    return secrets


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _LOOKUP_KEY.search(name)


def walk_statement(statement: ast.stmt) -> Iterator[ast.AST]:
    """Yield the nodes of `statement` breadth first, excluding the statements nested in its blocks."""
    nodes: list[ast.AST] = [statement]
    for node in nodes:
        yield node
        nodes += (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.stmt))


def _get_signatures(statements: Iterable[ast.stmt]) -> _Signatures:
    functions = {}
    for statement in statements:
        function: ast.stmt | None = statement
        if isinstance(statement, ast.ClassDef):
            function = next((member for member in statement.body if _get_name(member) == "__init__"), None)
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
            names = (parameter.arg for parameter in (*function.args.posonlyargs, *function.args.args))
            functions[_get_name(statement)] = [name for name in names if name not in ("self", "cls")]
    return functions


def _index_assignments(statements: Sequence[tuple[str, ast.stmt]], functions: _Signatures) -> dict[str, list[ast.AST]]:
    """Return the expressions that are assigned to each variable, attribute, key or parameter."""
    assignments: dict[str, list[ast.AST]] = {}
    for _, statement in statements:
        for node in walk_statement(statement):
            for name, value in _get_bindings(node, functions):
                if name and value:
                    assignments.setdefault(name, []).append(value)
    return assignments


def _get_name(node: ast.AST | None) -> str:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.arg(arg=name) | ast.Constant(value=str(name)):
            return name[:_MAX_NAME_LENGTH]
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return node.name
        case ast.Subscript(slice=key):
            return _get_name(key)
    return ""


def _get_bindings(node: ast.AST, functions: _Signatures) -> Iterable[_Binding]:
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Tuple(elts=values)):
            return zip(map(_get_name, names), values, strict=False)
        case ast.Assign(targets=targets, value=value):
            return [(_get_name(target), value) for target in targets]
        case ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr():
            return [(_get_name(node.target), node.value)]
        case ast.For() | ast.comprehension():
            return [(_get_name(node.target), node.iter)] if isinstance(node.iter, ast.List | ast.Tuple) else []
        case ast.keyword(arg=str(name), value=value):
            return [(name, value)]
        case ast.Dict(keys=keys, values=values):
            return zip(map(_get_name, keys), values, strict=True)
        case ast.arguments():
            positional = map(_get_name, reversed(node.posonlyargs + node.args))
            return [
                *zip(positional, reversed(node.defaults), strict=False),
                *zip(map(_get_name, node.kwonlyargs), node.kw_defaults, strict=True),
            ]
        case ast.Call(func=function, args=arguments):
            return zip(functions.get(_get_name(function), ()), arguments, strict=False)
    return ()


def _get_labeled_values(node: ast.AST) -> Iterable[_Binding]:
    """Return the values that `node` compares or pairs with a name without binding them to it."""
    match node:
        case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq()], comparators=[right]):
            return [(_get_name(left), right), (_get_name(right), left)]
        case ast.Tuple(elts=[ast.Constant() as label, value]):
            return [(_get_name(label), value)]
        case ast.Call(func=ast.Attribute(attr="send_keys", value=field), args=[value]):
            return [(_get_name(field.args[-1] if isinstance(field, ast.Call) and field.args else field), value)]
        case ast.Call(args=[label, *rest]):
            return [(_get_name(label), value) for value in (*(rest if len(rest) == 1 else ()), *_get_defaults(node))]
    return ()


def _get_defaults(call: ast.Call) -> list[ast.expr]:
    return [keyword.value for keyword in call.keywords if keyword.arg == "default"]


def _get_interpolations(node: ast.AST) -> Iterator[_Binding]:
    """Yield the values that `node` interpolates into a string, each with the text that precedes it."""
    match node:
        case ast.JoinedStr(values=values):
            for prefix, part in pairwise(values):
                if isinstance(part, ast.FormattedValue):
                    yield _get_string(prefix), part.value
        case ast.BinOp(left=ast.BinOp(right=prefix) | prefix, op=ast.Add(), right=part):
            yield _get_string(prefix), part
        case ast.BinOp(left=template, op=ast.Mod(), right=part):
            values = part.elts if isinstance(part, ast.Tuple) else [part]
            yield from _bind_template(_get_string(template), values, dict(_get_bindings(part, {})))
        case ast.Call(func=ast.Attribute(value=template, attr="format"), args=values, keywords=keywords):
            yield from _bind_template(_get_string(template), values, {item.arg or "": item.value for item in keywords})


def _get_string(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _bind_template(template: str, values: list[ast.expr], named: dict[str, ast.AST | None]) -> Iterator[_Binding]:
    named = named | {str(index): value for index, value in enumerate(values)}
    start = 0
    for index, placeholder in enumerate(_PLACEHOLDER.finditer(template)):
        yield template[start : placeholder.start()], named.get(placeholder[1] or placeholder[2] or str(index))
        start = placeholder.end()


def _find_secret_expressions(node: ast.AST, functions: _Signatures) -> Iterator[ast.AST]:
    if isinstance(node, ast.Call):
        name = _get_name(node.func)
        if _SECRET_CALL.search(name) and name != "getpass":
            yield from node.args
        elif name.lower() in ("connect", "ftp", "ftp_tls"):
            yield from node.args[1:]  # The first is a URL, of which only the password is masked.
        elif name == "create" and _get_name(getattr(node.func, "value", None)) == "URL":
            yield from node.args[2:3]
    for prefix, part in _get_interpolations(node):
        if part and _is_secret_prefix(prefix[-_MAX_NAME_LENGTH:]):
            yield part
    for name, value in (*_get_bindings(node, functions), *_get_labeled_values(node)):
        if value is None or not name or len(name.split()) > 2:
            continue
        if is_secret_name(name) or (
            _AMBIGUOUS_NAME.search(name) and re.search(r"^(?=\S*\d)\S{8,}$|^[^\s_]{20,}$", _get_name(value))
        ):
            yield value


def _is_secret_prefix(text: str) -> bool:
    """Return whether a value that follows `text` in a string is a password or token."""
    return bool(re.search(rf"(?:^|://[^/@\s]*):$|(?:{SECRET_WORDS}|key)[=: ] ?['\"]?$", text, re.IGNORECASE))


def _get_components(node: ast.AST) -> list[ast.AST]:
    """Return the subexpressions that the secret `node` is built from, excluding a key that it is looked up by."""
    match node:
        case ast.Call(func=function, args=arguments):
            name = _get_name(function)
            if name in ("get", "getenv"):
                return [*arguments[1:], *_get_defaults(node)]
            if not re.search("code|str|bytes|format|join|quote|hex|secret|crypt|hash", name, re.IGNORECASE):
                return []
            return [*arguments, *([function.value] if isinstance(function, ast.Attribute) else [])]
        case ast.Dict(values=values):
            return list(values)
        case ast.Subscript() | ast.Compare() | ast.Lambda() | ast.ListComp():
            return []
    return list(ast.iter_child_nodes(node))
