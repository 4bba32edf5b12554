"""Abstract modules, functions, classes and instances, and the scopes that bind them."""

from dataclasses import dataclass, field, replace
from typing import Any

from kglids_ingest.pipelines.lineage import Partition, Statement, TransformerFit
from kglids_ingest.pipelines.python.abstract_values import UNKNOWN, Value


@dataclass(frozen=True)
class FoldIndices:
    """The row indices on one side of a cross-validation split."""

    partition: Partition


@dataclass(frozen=True)
class LibraryRef:
    """A module, class or function of a library, by its dotted name."""

    name: str


@dataclass(frozen=True, eq=False)
class BoundMember:
    """An attribute that has yet to be called or subscripted: `df.fillna`, `df.loc`, `names.append`."""

    owner: Value
    name: str


@dataclass(eq=False)
class Scope:
    parent: Scope | None = None
    values: dict[str, Value] = field(default_factory=dict)
    last_writers: dict[str, Statement] = field(default_factory=dict)
    nonlocal_names: set[str] = field(default_factory=set)
    """Includes the names that are declared global."""

    def find_defining_scope(self, name: str) -> Scope | None:
        scope: Scope | None = self
        while scope and name not in scope.values:
            scope = scope.parent
        return scope


@dataclass(eq=False)
class UserFunction:
    """A function or lambda that the pipeline defines."""

    node: Any
    scope: Scope
    defaults: dict[str, Value]
    bound_args: tuple[Value, ...] = ()

    @property
    def requires_arguments(self) -> bool:
        params = self.node.params
        unbound = [*params.posonly_params, *params.params][len(self.bound_args) :]
        return any(param.name.value not in self.defaults for param in (*unbound, *params.kwonly_params))

    def has_decorator(self, name: str) -> bool:
        return any(getattr(node.decorator, "value", None) == name for node in getattr(self.node, "decorators", ()))


@dataclass(eq=False)
class UserClass:
    """A class that the pipeline defines, or a module that it imports from the same source."""

    members: dict[str, Value]

    def create_instance(self) -> Instance:
        """Return an instance with the methods bound to it, without calling `__init__`."""
        instance = Instance("")
        for name, member in self.members.items():
            if isinstance(member, UserFunction) and not (member.bound_args or member.has_decorator("staticmethod")):
                member = replace(member, bound_args=(instance,))
            instance.attributes[name] = member
        return instance


@dataclass(eq=False)
class Invocation:
    """A callee's dotted name and the arguments that are passed to it."""

    name: str
    args: list[Value] = field(default_factory=list)
    kwargs: dict[str, Value] = field(default_factory=dict)

    def get_argument(self, position: int | None, *names: str, default: Value = None) -> Value:
        """Return the argument that is passed by one of `names`, or else at `position`."""
        for name in names:
            if name in self.kwargs:
                return self.kwargs[name]
        return self.args[position] if position is not None and position < len(self.args) else default


@dataclass(eq=False)
class Instance(Invocation):
    """An object of a library class with its constructor arguments or, if `name` is empty, of a `UserClass`."""

    statement: Statement | None = None
    """The statement that constructed it."""
    attributes: dict[str, Value] = field(default_factory=dict)
    fits: frozenset[TransformerFit] = frozenset()
    fit_input: Value = UNKNOWN
    fit_output: Value = UNKNOWN
