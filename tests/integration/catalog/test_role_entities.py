"""Entities that have no table and occur in several roles."""

import numpy as np
import pandas as pd
import pytest

from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.views.model import find_view, get_entities
from kgfarm.enrich.entity_matching import match_frame_entities
from tests.support.key_datasets import create_farm

TEAMS = [f"Club {index}" for index in range(20)]


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    rng = np.random.default_rng(0)

    def make_roles(names, label, count):
        return {name: rng.choice([f"{label} {index}" for index in range(count)], 300) for name in names}

    dates = pd.date_range("2020-01-01", periods=300)
    results = {"date": dates, **make_roles(["home_team", "away_team"], "Club", 20)}
    results |= make_roles(["home_coach", "away_coach"], "Coach", 30) | {"home_score": rng.poisson(2, 300)}
    goals = pd.DataFrame(results)[["date", "home_team", "away_team"]].sample(600, replace=True, random_state=0)
    tables = {
        "league/results.csv": results,
        "league/goals.csv": goals.assign(team=goals["home_team"], minute=rng.integers(1, 91, 600)),
        "league/staff.csv": {**make_roles(["team"], "Department", 20), "salary": rng.random(300)},
        "bikes/trips.csv": {
            "trip_id": range(300),
            "start_station_id": rng.integers(1, 40, 300),
            "end_station_id": rng.integers(1, 40, 300),
            **make_roles(["start_district", "end_district"], "District", 15),
        },
        "shop/changes.csv": {
            "change_id": range(300),
            **make_roles(["from_status", "to_status"], "Status", 15),
            **make_roles(["home_colour", "away_colour"], "Colour", 30),
            **make_roles(["upper_material", "sole_material"], "Material", 30),
            **make_roles(["source_channel", "target_channel"], "Channel", 4),
            **make_roles(["buyer_group"], "Household", 20),
            **make_roles(["seller_group"], "Company", 20),
        },
    }
    return create_farm(tmp_path_factory.mktemp("roles"), tables)


@pytest.fixture
def catalog(farm):
    return Catalog.from_graph(farm.workspace, farm.workspace.read())


def test_roles_of_one_subject_are_one_entity(catalog):
    columns_by_entity = [
        (entity.name, {f"{catalog[table].title[0]}.{column}" for table, column in entity.columns})
        for entity in get_entities(catalog.graph).values()
    ]
    assert columns_by_entity == [
        ("change", {"change.change_id"}),
        ("station", {"trip.start_station_id", "trip.end_station_id"}),
        ("team", {"result.home_team", "result.away_team", "goal.home_team", "goal.away_team", "goal.team"}),
        ("trip", {"trip.trip_id"}),
    ]


def test_categories_and_roles_remain_features(catalog):
    for name in ("changes", "goals"):
        view = find_view(catalog.graph, name)
        assert view.get_features(catalog[view.table]) == list(catalog[view.table].columns)[1:]


def test_entity_is_found_by_name_and_in_both_columns_of_a_frame(farm, catalog):
    matches = farm.identify_features("team")
    assert set(matches["entity"]) == {"team"} and set(matches["table"]) == {"league/results.csv", "league/goals.csv"}
    frame = pd.DataFrame({"home_team": TEAMS, "away_team": TEAMS[::-1]})
    entities = match_frame_entities(catalog, frame, frame.columns)
    assert entities["home_team"] is entities["away_team"] and entities["home_team"].name == "team"
