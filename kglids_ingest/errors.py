"""The exception classes, and helpers that build their messages."""

from collections.abc import Iterable
from importlib.util import find_spec

lazy from rapidfuzz import fuzz, process


class KGFarmError(Exception):
    """Base class of every error that KGFarm raises.

    The message names the parameter, table, column or file, its value, and the fix.
    """


class InputError(KGFarmError, ValueError):
    """Error for an invalid argument, frame or file. It is also a `ValueError`, as scikit-learn expects."""


class TableChangedError(KGFarmError):
    """A table is no longer what was profiled."""


def find_similar_names(name: object, known_names: Iterable[object], min_score: float = 50) -> list[str]:
    """Return up to three `known_names` whose similarity to `name` (0 to 100, ignoring case) reaches `min_score`."""
    names = {str(known_name).casefold(): str(known_name) for known_name in known_names}
    matches = process.extract(str(name).casefold(), sorted(names), scorer=fuzz.ratio, limit=3, score_cutoff=min_score)
    return [names[match] for match, _, _ in matches]


def make_unknown_name_error(kind: str, name: object, known_names: Iterable[object], hint: str = "") -> InputError:
    """Return the error for a `name` that is not among `known_names`, with the most similar ones as suggestions."""
    names = sorted(set(map(str, known_names)))
    if similar_names := find_similar_names(name, names):
        suggestion = f"Did you mean {' or '.join(map(repr, similar_names))}?"
    else:
        suggestion = f"Choose from {', '.join(map(repr, names))}." if 0 < len(names) <= 20 else ""
    return InputError(" ".join(filter(None, [f"There is no {kind} {name!r}.", suggestion, hint])))


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Raise `KGFarmError` with the install command if `module`, which the `extra` provides, is not installed."""
    if find_spec(module) is None:
        raise KGFarmError(
            f"{purpose} requires {module}, which is not installed. "
            f'Install the `{extra}` extra: run `pip install ".[{extra}]"` in a clone of KGFarm.'
        )
