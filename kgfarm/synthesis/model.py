"""What feature synthesis is asked for, and what it finds."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from kgfarm.features.definitions import Feature
from kglids_ingest.rdf import Iri


@dataclass(frozen=True)
class NamedFeature:
    name: str
    definition: Feature
    description: str
    """A noun phrase in lower case, such as "the number of rows of orders in the last 30 days"."""
    is_verified: bool
    importance: float = 0.0
    """The importances of a feature set sum to 1."""
    origin: str = "search"


class Exclusion(NamedTuple):
    table: str
    column: str | None
    reason: str


class EntityKey(NamedTuple):
    """The column of the catalog that a key column of the labels was matched to, and its entity if it has one."""

    table: Iri
    column: str
    entity: Iri | None


@dataclass(frozen=True)
class SynthesisRequest:
    target: str
    time_column: str | None = None
    keys: object = None
    """As the caller passed it."""
    max_features: int = 200
    time_budget: timedelta | None = None
    seed: int = 0
    progress: bool = False


@dataclass(frozen=True)
class SynthesisResult:
    features: tuple[NamedFeature, ...]
    """By descending importance."""
    exclusions: tuple[Exclusion, ...]
    keys: Mapping[str, EntityKey]
    """By column of the labels."""
    time_column: str | None
    tables: Mapping[str, Iri]
    """By their names in the definitions."""
    metric: str
    score: float
    """The `metric` of a boosted model on the labels that the search validated on, where greater is better."""
