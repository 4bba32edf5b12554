"""Compares the engine with a loop, for transforms, times as values, half-lives and mirrored rows."""

import math
from datetime import timedelta
from itertools import product

import numpy as np
import pandas as pd
import pytest

from kgfarm.catalog.times.model import TimeColumn
from kgfarm.features import executor
from kgfarm.features.definitions import (
    Aggregate,
    AsOf,
    Column,
    Constant,
    CutoffTime,
    InputColumn,
    IsMirrored,
    RowSet,
    Time,
    TimeValue,
    Transform,
    get_source_columns,
)
from kgfarm.features.sources import TableSource
from kgfarm.features.temporal import Cutoffs
from kglids_ingest.tables import LogicalType
from tests.support.feature_strategies import STRATEGIES, force_strategy
from tests.support.key_datasets import create_farm

DAY, START = timedelta(days=1), pd.Timestamp("2024")
TIME = Time(TimeColumn(("played_at",), "timestamp"))
ROWS = RowSet("games", ("home",), times=(TIME,), mirror=(("home", "away"), ("home_score", "away_score")))
SCORE, OTHER_SCORE = Column("home_score", LogicalType.FLOAT), Column("away_score", LogicalType.FLOAT)
WEEK = Transform("floor", (Transform("ratio", (TimeValue(TIME), Constant(7))),))
VALUES = {
    SCORE: lambda row: row["score"],
    Transform("difference", (SCORE, OTHER_SCORE)): lambda row: row["score"] - row["other_score"],
    Transform("where", (TimeValue(TIME), IsMirrored())): lambda row: to_days(row["time"]) if row["is_away"] else np.nan,
    TimeValue(TIME): lambda row: to_days(row["time"]),
    WEEK: lambda row: math.floor(to_days(row["time"]) / 7),
}
WINDOWS = (None, 20 * DAY)


def to_days(time):
    return (time - pd.Timestamp(0)) / DAY


def make_times(rng, count):
    """Times are on a grid of six hours, so that events tie with each other, with cutoffs and with window starts."""
    return pd.Series(START + pd.to_timedelta(6 * rng.integers(0, 300, count), "h")).mask(rng.random(count) < 0.05)


@pytest.fixture(scope="module")
def games():
    rng = np.random.default_rng(0)
    teams, scores = rng.integers(1, 6, (2, 300)), rng.integers(0, 9, (2, 300)) / 2
    scores[rng.random(scores.shape) < 0.1] = np.nan
    columns = {"home": teams[0], "away": teams[1], "home_score": scores[0], "away_score": scores[1]}
    return pd.DataFrame(columns | {"played_at": make_times(rng, 300)})


@pytest.fixture(scope="module")
def catalog(tmp_path_factory, games):
    return create_farm(tmp_path_factory.mktemp("games"), {"league/games.parquet": games})._read_catalog()


@pytest.fixture(scope="module")
def labels():
    rng = np.random.default_rng(1)
    teams = {name: rng.integers(0, 6, 40) for name in ("team", "opponent")}
    return pd.DataFrame(teams | {"cutoff": make_times(rng, 40).fillna(START)})


def make_features():
    for name, value, window in product(("team", "opponent"), VALUES, WINDOWS):
        keys = (InputColumn(name),)
        for primitive in ("count", "sum", "mean", "max", "distinct"):
            yield Aggregate(keys, ROWS, value, primitive, window)
        for primitive in ("count", "sum", "mean"):
            yield Aggregate(keys, ROWS, value, primitive, window, includes_cutoff=True, half_life=5 * DAY)
        yield from (AsOf(keys, ROWS, value, window, includes_cutoff) for includes_cutoff in (False, True))


def select_rows(games, team, cutoff):
    rows = []
    for home, away, home_score, away_score, time in games[games["played_at"] <= cutoff].itertuples(index=False):
        rows += [{"time": time, "score": home_score, "other_score": away_score, "is_away": False}] * (home == team)
        rows += [{"time": time, "score": away_score, "other_score": home_score, "is_away": True}] * (away == team)
    return sorted((row | {"age": (cutoff - row["time"]).to_pytimedelta()} for row in rows), key=lambda row: row["time"])


def compute_expected_value(feature, rows):
    max_age = (feature.max_age if isinstance(feature, AsOf) else feature.window) or timedelta.max
    rows = [row for row in rows if row["age"] <= max_age and (row["age"] or feature.includes_cutoff)]
    if isinstance(feature, AsOf):
        return VALUES[feature.value](rows[-1]) if rows else np.nan
    pairs = [(value, row["age"]) for row in rows if not math.isnan(value := VALUES[feature.value](row))]
    values = [value for value, _ in pairs]
    weights = [0.5 ** (age / feature.half_life) if feature.half_life else 1 for _, age in pairs]
    count, total = sum(weights), math.sumprod(values, weights)
    statistics = {"count": count, "sum": total, "mean": total / count if count else np.nan}
    return (statistics | {"max": max(values, default=np.nan), "distinct": len(set(values))})[feature.primitive]


@pytest.fixture(scope="module")
def expected(games, labels):
    rows = {
        name: [select_rows(games, team, cutoff) for team, cutoff in zip(labels[name], labels["cutoff"], strict=True)]
        for name in ("team", "opponent")
    }
    columns = {
        feature: np.array([compute_expected_value(feature, each) for each in rows[feature.keys[0].name]], float)
        for feature in make_features()
    }
    last_time = Aggregate((InputColumn("team"),), ROWS, TimeValue(TIME), "max")
    age = to_days(labels["cutoff"]).to_numpy() - columns[last_time]
    return columns | {Transform("difference", (CutoffTime(), last_time)): age}


def compute_features(catalog, features, labels):
    iri = catalog.tables.find("games").iri
    source = TableSource.from_catalog(catalog, iri, get_source_columns(features)["games"])
    cutoffs = Cutoffs("cutoff", pd.DatetimeIndex(labels["cutoff"]))
    return executor.compute_features(features, labels, cutoffs, {"games": source})


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_equals_a_loop(catalog, labels, expected, strategy, monkeypatch):
    force_strategy(monkeypatch, strategy)
    for feature, column in zip(expected, compute_features(catalog, list(expected), labels), strict=True):
        np.testing.assert_allclose(column, expected[feature], rtol=1e-9, atol=1e-9, err_msg=str(feature))
