"""Everything that defines a feature set, and its JSON form, which contains no row and no absolute path."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import pandas as pd

from kgfarm.catalog.groups.model import get_members
from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.times.frames import read_frame_time
from kgfarm.catalog.times.model import TimeColumn
from kgfarm.catalog.times.store import get_table_times, serialize_times
from kgfarm.features.definitions import Feature, InputColumn, get_source_columns, walk_features
from kgfarm.features.serialization import deserialize_definition, serialize_definition
from kgfarm.synthesis.model import EntityKey, Exclusion, NamedFeature, SynthesisResult
from kgfarm.synthesis.table_files import find_namesake_tables, list_namesake_files
from kgfarm.utils.dataframe_validation import normalize_column_dtype
from kglids_ingest.errors import InputError
from kglids_ingest.hashing import make_fingerprint
from kglids_ingest.rdf import Iri
from kglids_ingest.tables import LogicalType

FORMAT_NAME, FORMAT_VERSION = "kgfarm-feature-set", 1
_TYPES_BY_KIND = {"i": LogicalType.INT, "f": LogicalType.FLOAT, "b": LogicalType.BOOLEAN, "M": LogicalType.DATE}


@dataclass(frozen=True)
class TableReference:
    """A table or a table group, and the columns that the features read."""

    iri: Iri
    source: str
    name: str
    types: Mapping[str, LogicalType]
    time_model: str
    """The result of `hash_time_model`."""
    members: tuple[str, ...]
    """The names of the group's tables, or `name` alone."""
    non_members: tuple[str, ...]
    """The tables and files that were named like the members, but were not read."""


@dataclass(frozen=True)
class FeatureSetSpec:
    features: tuple[NamedFeature, ...]
    exclusions: tuple[Exclusion, ...]
    keys: Mapping[str, EntityKey]
    input_types: Mapping[str, LogicalType]
    """The types that the labels' columns had. That of a key to a date is `DATE`, even if the labels had text."""
    cutoff: TimeColumn | None
    is_cutoff_zoned: bool
    tables: Mapping[str, TableReference]
    """By their names in the definitions."""
    target: str
    metric: str
    score: float

    @classmethod
    def from_result(
        cls, catalog: Catalog, labels: pd.DataFrame, target: str, result: SynthesisResult
    ) -> FeatureSetSpec:
        definitions = [feature.definition for feature in result.features]
        inputs = (feature.name for feature in walk_features(definitions) if isinstance(feature, InputColumn))
        names = [*result.keys, *inputs]
        cutoff, is_zoned = None, False
        if result.time_column is not None:
            time, values = read_frame_time(labels, [result.time_column])
            names.append(result.time_column)
            cutoff, is_zoned = TimeColumn(time.columns, time.format), values.tz is not None
        types = {name: _get_logical_type(labels[name]) for name in names}
        if cutoff and cutoff.format == "timestamp":
            types[cutoff.label] = LogicalType.DATE
        for name, key in result.keys.items():
            if catalog[key.table][key.column].is_date:
                types[name] = LogicalType.DATE
        tables = {
            label: _make_reference(catalog, result.tables[label], columns)
            for label, columns in get_source_columns(definitions).items()
        }
        keys, score = dict(result.keys), float(result.score)
        return cls(
            result.features, result.exclusions, keys, types, cutoff, is_zoned, tables, target, result.metric, score
        )

    @property
    def definitions(self) -> list[Feature]:
        return [feature.definition for feature in self.features]

    @property
    def key_columns(self) -> list[str]:
        return [name for name in self.input_types if name != self.time_column]

    @property
    def time_column(self) -> str | None:
        return self.cutoff.label if self.cutoff else None

    def to_json(self, indent: int | None = None, **metadata: object) -> str:
        features = [vars(item) | {"definition": serialize_definition(item.definition)} for item in self.features]
        document = vars(self) | {
            "features": features,
            "exclusions": [exclusion._asdict() for exclusion in self.exclusions],
            "keys": {name: key._asdict() for name, key in self.keys.items()},
            "cutoff": serialize_definition(self.cutoff),
            "tables": {label: asdict(table) for label, table in self.tables.items()},
            "score": None if pd.isna(self.score) else self.score,
        }
        header = {"format": FORMAT_NAME, "format_version": FORMAT_VERSION}
        return json.dumps(header | metadata | document, indent=indent, default=lambda number: number.item())


def parse_feature_set(text: str | bytes, origin: str) -> tuple[FeatureSetSpec, dict[str, Any]]:
    """Return the specification in the JSON `text`, and the whole document. Messages refer to it as `origin`."""
    try:
        document = json.loads(text)
        if document["format"] != FORMAT_NAME:
            raise KeyError("format")
        if (version := document["format_version"]) <= FORMAT_VERSION:
            return _parse_document(document), document
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{origin} is not a valid feature set ({error!r}). Write one with FeatureSet.save.") from error
    raise InputError(f"{origin} has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade KGFarm.")


def _parse_document(document: dict[str, Any]) -> FeatureSetSpec:
    def parse_types(types: dict[str, str]) -> dict[str, LogicalType]:
        return {name: LogicalType(value) for name, value in types.items()}

    def parse_table(entry: dict[str, Any]) -> TableReference:
        parsers: dict[str, Any] = {"iri": Iri, "types": parse_types, "members": tuple, "non_members": tuple}
        return TableReference(**{field: parsers.get(field, str)(value) for field, value in entry.items()})

    return FeatureSetSpec(
        features=tuple(
            NamedFeature(**entry | {"definition": deserialize_definition(entry["definition"])})
            for entry in document["features"]
        ),
        exclusions=tuple(Exclusion(**entry) for entry in document["exclusions"]),
        keys={
            name: EntityKey(Iri(key["table"]), key["column"], key["entity"] and Iri(key["entity"]))
            for name, key in document["keys"].items()
        },
        input_types=parse_types(document["input_types"]),
        cutoff=deserialize_definition(document["cutoff"]),
        is_cutoff_zoned=document["is_cutoff_zoned"],
        tables={label: parse_table(entry) for label, entry in document["tables"].items()},
        target=document["target"],
        metric=document["metric"],
        score=float("nan" if document["score"] is None else document["score"]),
    )


def format_sentence(phrase: str) -> str:
    """A phrase may start with a column's name, whose case must not change."""
    is_prose = phrase.startswith(("the ", "whether "))
    return f"{phrase[0].upper()}{phrase[1:]}." if is_prose else f"The value of {phrase}."


def hash_time_model(catalog: Catalog, table: Iri) -> str:
    """Return a hash of what determines when the values of `table` become available."""
    return make_fingerprint(serialize_times(replace(get_table_times(catalog, table), evidence="", notes=())))


def _make_reference(catalog: Catalog, iri: Iri, columns: list[str]) -> TableReference:
    table, types = catalog.tables[iri], {name: catalog[iri][name].type for name in columns}
    members, last = tuple(member.name for member in get_members(table)), get_members(table)[-1]
    namesakes = {*(other.name for other in find_namesake_tables(catalog.graph, last)), *list_namesake_files(last)}
    others = tuple(sorted(namesakes - {*members}))
    return TableReference(iri, table.source.name, table.name, types, hash_time_model(catalog, iri), members, others)


def _get_logical_type(column: pd.Series) -> LogicalType:
    return _TYPES_BY_KIND.get(normalize_column_dtype(column).dtype.kind, LogicalType.STRING)
