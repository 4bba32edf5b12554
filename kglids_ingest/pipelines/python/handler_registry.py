"""The registry of the handlers that library.toml names, and the call that a handler receives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from kglids_ingest.pipelines.python.abstract_objects import Invocation
from kglids_ingest.pipelines.python.abstract_values import Value
from kglids_ingest.pipelines.python.state import AnalysisState


class Dispatcher(Protocol):
    """The part of the interpreter that handlers call back into."""

    state: AnalysisState

    def get_attribute(self, owner: Value, name: str) -> Value: ...
    def get_item(self, owner: Value, key: Value) -> Value: ...
    def call_function(self, function: Value, args: list[Value], kwargs: dict[str, Value]) -> Value: ...
    def call_builtin(self, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value: ...
    def call_method(
        self, owner: Value, name: str, args: list[Value], kwargs: dict[str, Value], is_implicit: bool = False
    ) -> Value: ...


@dataclass(eq=False, kw_only=True)
class Call(Invocation):
    """A call into a library. The receiver of a method is the first of `args`."""

    dispatcher: Dispatcher

    @property
    def state(self) -> AnalysisState:
        return self.dispatcher.state

    @property
    def method_name(self) -> str:
        return self.name.rpartition(".")[2]

    def has_column_axis(self, position: int | None = None) -> bool:
        """Return whether the `axis` argument, which may be passed at `position`, denotes the columns."""
        return self.get_argument(position, "axis") in (1, -1, "columns")


HANDLERS: dict[str, tuple[Callable[..., Value], bool]] = {}
"""By name: the handler, and whether it requires a frame, series or array as the call's first argument."""


def register_handler[F: Callable[..., Value]](handler: F) -> F:
    """Register `handler(call)` under its name."""
    HANDLERS[handler.__name__] = handler, False
    return handler


def register_frame_handler[F: Callable[..., Value]](handler: F) -> F:
    """Register `handler(call, frame)` under its name."""
    HANDLERS[handler.__name__] = handler, True
    return handler
