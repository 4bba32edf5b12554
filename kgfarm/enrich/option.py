"""A join option: the table, keys, kind of join and features with which to enrich a frame."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import pandas as pd

from kglids_ingest.errors import InputError, make_unknown_name_error

type ColumnNames = tuple[str, ...]
LOOKUP, POINT_IN_TIME, AGGREGATE = JOIN_KINDS = ("lookup", "point_in_time", "aggregate")
MAX_PATH_LENGTH = 4
_LIST_FIELDS = ("left_on", "right_on", "features")
_VIA_FIELDS = ("via", "via_on", "via_to", "via_kind")
_RESULT_FIELDS = ("gain", "option", "entity", "key", "has_target", "joins")
"""The other columns of the results whose rows are options."""


class ViaJoin(NamedTuple):
    """A table between the frame and an option's table. It is joined on `on`, and its columns `to` join the next."""

    table: str
    on: ColumnNames
    to: ColumnNames
    kind: str | None = None


@dataclass(frozen=True)
class JoinOption:
    """Joins `left_on` to `right_on`, through the tables of `via`."""

    table: str
    feature_view: str = ""
    left_on: ColumnNames = ()
    right_on: ColumnNames = ()
    coverage: float = 0.0
    features: ColumnNames | None = None
    """None selects all features of the view."""
    score: float = 0.0
    kind: str | None = None
    event_time: str | None = None
    via: tuple[ViaJoin, ...] = ()
    excluded: Mapping[str, str] = frozendict()
    """The columns that are omitted from `features` because they would leak, each with the reason."""

    @classmethod
    def from_argument(cls, option: Any) -> JoinOption:
        """Parse `option`: a row of `search_enrichment_options`, a mapping with some of its columns, or a table name."""
        if isinstance(option, str):
            return cls(option)
        if isinstance(option, pd.DataFrame) and len(option) == 1:
            option = option.iloc[0]
        if hasattr(option, "_asdict"):
            option = {name: value for name, value in option._asdict().items() if name != "Index"}
        if not isinstance(option, pd.Series | Mapping) or pd.isna(option.get("table")) is True:
            raise InputError(
                "option must be one row of `search_enrichment_options` such as `options.iloc[0]`, a mapping with a "
                f"'table', or the name of a table, got {type(option).__name__} with no table."
            )
        # A row can have columns that its owner added, but a field of a mapping that is ignored would be a silent error.
        is_result_row = "feature_view" in option and "score" in option
        for name in () if is_result_row else option.keys():
            if name not in (*_COLUMNS, *_RESULT_FIELDS):
                hint = f"Pass `{name}` as an argument of the call." if name in _ARGUMENTS else ""
                raise make_unknown_name_error("option field", name, _COLUMNS, hint)
        values = {name: option[name] for name in _COLUMNS if pd.isna(option.get(name)) is not True}
        for name in values.keys() & _LIST_FIELDS:
            values[name] = _to_names(values[name])
        via = _parse_via(*(values.pop(name, None) for name in _VIA_FIELDS))
        via = () if "joins" in option else via  # A path of `identify_features` starts at an entity, not at the frame.
        excluded = values.pop("excluded", None)
        for kind in (values.get("kind"), *(join.kind for join in via)):
            if kind is not None and kind not in JOIN_KINDS:
                raise make_unknown_name_error("join kind", kind, JOIN_KINDS)
        return cls(**values, via=via, excluded=frozendict(excluded if isinstance(excluded, Mapping) else {}))

    @property
    def adds_columns(self) -> bool:
        return bool(self.features) or self.kind == AGGREGATE  # An aggregate always adds a row count.

    def exclude_features(self, reasons: Mapping[str, str]) -> JoinOption:
        """Return a copy without the features that are in `reasons`."""
        excluded = {name: reasons[name] for name in self.features or () if name in reasons}
        features = tuple(name for name in self.features or () if name not in excluded)
        return replace(self, features=features, excluded=frozendict({**self.excluded, **excluded}))

    def validate_key_pairs(self) -> None:
        lefts = [("left_on", self.left_on), *(("via_to", join.to) for join in self.via)]
        rights = [*(("via_on", join.on) for join in self.via), ("right_on", self.right_on)]
        for (left_field, left_names), (right_field, right_names) in zip(lefts, rights, strict=True):
            if not 0 < len(set(left_names)) == len(left_names) == len(right_names):
                raise InputError(
                    f"To join {self.table!r}, {left_field} must have one distinct column for each of {right_field}, "
                    f"got {list(left_names)} and {list(right_names)}."
                )


_COLUMNS = [*(field.name for field in fields(JoinOption) if field.name != "excluded"), *_VIA_FIELDS[1:], "excluded"]
_ARGUMENTS = ("freshness", "left_time", "as_of", "timezone", "windows", "aggregates", "drop_stale")


def _to_names(value: Any) -> ColumnNames:
    return tuple(map(str, value if pd.api.types.is_list_like(value) else [] if value is None else [value]))


def _parse_via(tables: Any, on: Any, to: Any, kinds: Any) -> tuple[ViaJoin, ...]:
    """Parse the `via` fields: those of one table, or a sequence of each for several."""
    if not pd.api.types.is_list_like(tables):
        return (ViaJoin(tables, _to_names(on), _to_names(to), kinds),) if tables else ()
    items = [[None] * len(tables) if value is None else value for value in (on, to, kinds)]
    if len(tables) >= MAX_PATH_LENGTH or any(isinstance(value, str) or len(value) != len(tables) for value in items):
        raise InputError(
            f"via must list at most {MAX_PATH_LENGTH - 1} tables, and via_on, via_to and via_kind must have one item "
            f"for each, got {tables!r}, {on!r}, {to!r} and {kinds!r}."
        )
    return tuple(
        ViaJoin(table, _to_names(on), _to_names(to), kind) for table, on, to, kind in zip(tables, *items, strict=True)
    )


def _format_via(via: tuple[ViaJoin, ...]) -> dict[str, Any]:
    joins = [(join.table or None, list(join.on), list(join.to), join.kind) for join in via or [ViaJoin("", (), ())]]
    return dict(zip(_VIA_FIELDS, joins[0] if len(joins) == 1 else zip(*joins, strict=True), strict=True))


def options_to_frame(options: list[JoinOption], labels: Mapping[str, Any]) -> pd.DataFrame:
    """Return one row for each of `options`. `labels` maps the frame's column names to the caller's original labels."""
    rows = [
        vars(option)
        | {name: list(getattr(option, name)) for name in _LIST_FIELDS}
        | {"left_on": [labels[name] for name in option.left_on], "excluded": dict(option.excluded)}
        | _format_via(option.via)
        for option in options
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)
