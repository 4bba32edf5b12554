"""Key discovery where names are opaque or misleading, and where integers overlap by chance."""

import numpy as np
import pandas as pd
import pytest

from kgfarm.catalog.keys.candidates import find_candidate_pairs
from kgfarm.catalog.keys.features import KeyFeatures
from kgfarm.catalog.keys.name_matching import is_placeholder_name
from kgfarm.catalog.keys.profiles import make_frame_table
from kgfarm.catalog.keys.value_evidence import score_value_fit, score_value_rarity
from kgfarm.training.datasets.key_labels import KEY_MODEL_SPEC
from kgfarm.training.estimators.forest import Forest
from tests.support.key_datasets import AIRPORT_CODES, create_farm, format_key_pairs


def make_labels(prefix, count):
    return [f"{prefix} number {index}" for index in range(count)]


def make_opaque(columns, template="C{}"):
    return {template.format(position): values for position, values in enumerate(columns, 1)}


def make_results(rng, parent_id, child_id):
    return {
        "results.csv": {parent_id: range(1, 5001), "gameId": rng.integers(1, 301, 5000), "score": rng.random(5000)},
        "team_results.csv": {child_id: range(1, 2401), "gameId": rng.integers(1, 301, 2400), "bonus": rng.random(2400)},
        "games.csv": {"gameId": range(1, 301), "venue": make_labels("venue", 300)},
    }


def make_shop(rng, template):
    orders = [range(1, 901), rng.integers(1, 121, 900), rng.integers(1, 46, 900), 1 + rng.poisson(1.5, 900)]
    return {
        "clients.csv": make_opaque([range(1, 121), make_labels("client", 120), rng.poisson(2, 120)], template),
        "items.csv": make_opaque([range(1, 46), make_labels("item", 45), rng.random(45)], template),
        "sales.csv": make_opaque([*orders, rng.random(900)], template),
    }


def make_matches(rng):
    player_ids = 100_000 + rng.choice(110_000, 3000, replace=False)
    tables = {"atp_players.csv": {"player_id": player_ids, "name": make_labels("player", 3000)}}
    for year in range(2020, 2024):
        tables[f"atp_matches_{year}.csv"] = {
            "tourney_date": pd.date_range(f"{year}-01-01", periods=300),
            "winner_id": rng.choice(player_ids[:80], 300),
            "loser_id": rng.choice(player_ids[:200], 300),
            "minutes": rng.integers(60, 200, 300),
        }
    return tables


def make_catalog_entries(rng):
    """`list_number` numbers the books within each list, and the longest list has them all."""
    sizes = [400, 150, 90, 60]
    return {
        "books.csv": {"id": range(1, 401), "title": make_labels("book", 400)},
        "lists.csv": {"id": range(1, 5), "name": make_labels("list", 4)},
        "entries.csv": {
            "book_id": np.concatenate([rng.permutation(400)[:size] + 1 for size in sizes]),
            "list_id": np.repeat(range(1, 5), sizes),
            "list_number": np.concatenate([np.arange(1, size + 1) for size in sizes]),
        },
    }


def make_store_seasons(rng):
    """`storeIDOld` is another code of the store, which is mostly its chain's. `supplier` is a role of a chain."""
    chains = rng.choice(AIRPORT_CODES[:40], 400)
    stores = {
        "storeID": [f"s-{index % 50}" for index in range(400)],
        "chainID": chains,
        "storeIDOld": np.where(np.isin(chains, AIRPORT_CODES[:3]), np.char.add(chains, "X"), chains),
        "supplier": rng.choice(AIRPORT_CODES[:40], 400),
    }
    return {"chains.csv": {"chainID": AIRPORT_CODES[:50], "name": make_labels("chain", 50)}, "stores.csv": stores}


def make_datasets():
    """Return the tables of each dataset, with the keys that it has."""
    rng, game_keys = np.random.default_rng(0), {"results.gameId games.gameId", "team_results.gameId games.gameId"}
    counts = [rng.poisson(3, 60) + 1, rng.integers(1, 12, 60), rng.geometric(0.2, 60)]
    zones = [range(1, 61), make_labels("zone", 60), *counts, rng.random(60)]
    nullable_counts = [pd.array([None, *values[1:]], "Int64") for values in counts]
    regions = rng.integers(1, 9, 200)
    return {
        "own_ids": (make_results(rng, "resultId", "teamResultsId"), game_keys),
        "equal_id_names": (make_results(rng, "resultId", "resultId"), game_keys),
        "shared_id": (
            {
                "members.csv": {"member_id": range(1, 201), "region_id": regions, "name": make_labels("member", 200)},
                "member_scores.csv": {"member_id": range(1, 151), "region_id": regions[:150], "score": rng.random(150)},
            },
            {"member_scores.member_id members.member_id"},
        ),
        "opaque_counts": ({"zones.csv": make_opaque(zones)}, set()),
        "opaque_nullable_counts": ({"zones.csv": make_opaque([*zones[:2], *nullable_counts], "x{}")}, set()),
        "count_named_after_table": (
            {"smoking.csv": {"id": range(1, 126), "years_smoking": rng.integers(1, 56, 125), "age": rng.random(125)}},
            set(),
        ),
        "numbers_in_range": (
            {
                "warriors.csv": {"id": range(1, 101), "name": make_labels("warrior", 100)},
                "orders.csv": {
                    "revision_number": rng.integers(1, 11, 150),
                    "cart_id": rng.choice([14, 96], 150),
                    "sort_order": pd.array([*rng.permutation(100) + 1, *[None] * 50], "Int64"),
                },
            },
            set(),
        ),
        "opaque_sequences": (
            {"left.csv": make_opaque([range(1, 101), rng.random(100)]), "right.csv": make_opaque(zones)},
            set(),
        ),
        "opaque_shop": (make_shop(rng, "C{}"), {"sales.C2 clients.C1", "sales.C3 items.C1"}),
        "field_shop": (make_shop(rng, "field_{}"), {"sales.field_2 clients.field_1", "sales.field_3 items.field_1"}),
        "two_roles": (
            make_matches(rng),
            {"atp_matches.winner_id atp_players.player_id", "atp_matches.loser_id atp_players.player_id"},
        ),
        "partial_parent": (
            {
                "survey.csv": {"household_id": rng.choice(300, 100, replace=False) + 1, "income": rng.random(100)},
                "purchases.csv": {"household_id": rng.integers(1, 301, 3000), "amount": rng.random(3000)},
            },
            {"purchases.household_id survey.household_id"},
        ),
        "copied_id": (
            {
                "people.csv": {
                    "person_id": [f"p-{index}" for index in range(100)],
                    "legacy_id": [None, *(f"p-{index}" for index in range(1, 100))],
                }
            },
            set(),
        ),
        "number_within_other_table": (
            make_catalog_entries(rng),
            {"entries.book_id books.id", "entries.list_id lists.id"},
        ),
        "alternative_code": (
            make_store_seasons(rng),
            {"stores.chainID chains.chainID", "stores.supplier chains.chainID"},
        ),
        "table_named_after_role": (
            {
                "users.csv": {"id": range(1, 201), "name": make_labels("user", 200)},
                "friends.csv": {
                    "user_id": rng.integers(1, 201, 2000),
                    "friend_id": rng.integers(1, 201, 2000),
                },
            },
            {"friends.user_id users.id", "friends.friend_id users.id"},
        ),
    }


DATASETS = make_datasets()


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    files = {f"{name}/{file}": table for name, (tables, _) in DATASETS.items() for file, table in tables.items()}
    keys = create_farm(tmp_path_factory.mktemp("evidence"), files).get_keys()
    return keys[~keys["evidence"].str.contains("another dataset")]


@pytest.mark.parametrize("name", DATASETS)
def test_dataset_has_exactly_its_keys(keys, name):
    assert format_key_pairs(keys[keys["fk_table"].str.startswith(f"{name}/")]) == DATASETS[name][1]


@pytest.mark.parametrize(("name", "expected_count"), [("standard_term", 0), ("parent_term_code", 1), ("term", 1)])
def test_letters_in_a_long_list_of_codes_are_a_candidate_only_under_its_name(name, expected_count):
    frame = pd.DataFrame({"term_code": ["S", "C", *make_labels("term", 498)], name: ["S", "C"] * 250})
    assert len(list(find_candidate_pairs([make_frame_table(frame)]))) == expected_count


@pytest.mark.parametrize("name", ["C1", "column_12", "Field 3", "B", "t2_c7", "0"])
def test_numbered_names_are_placeholders(name):
    assert is_placeholder_name(name)


@pytest.mark.parametrize("name", ["id1", "k", "team2", "sales_2020", "field", "名前1"])
def test_meaningful_names_are_not_placeholders(name):
    assert not is_placeholder_name(name)


@pytest.mark.parametrize("start", [-(2**62), -50, 1, 10**15])
def test_values_of_a_sparse_parent_fit_better_than_those_of_a_dense_one(start):
    sparse = start + 7 * np.arange(200)
    child, sparse_parent, dense_parent = (
        make_frame_table(pd.DataFrame({"value": values}))["value"]
        for values in (sparse[50:90], sparse, start + np.arange(1400))
    )
    assert score_value_fit(child, sparse_parent, 1) > max(score_value_fit(child, dense_parent, 1), 9)
    assert score_value_rarity(child, sparse_parent, 1) > 3 and score_value_rarity(child, dense_parent, 1) == 0


def test_released_forest_reads_only_its_own_features():
    rng = np.random.default_rng(0)
    features = rng.random((100, len(KeyFeatures._fields)))
    released = features[:, : KeyFeatures._fields.index("prior_lead") + 1]
    arrays = Forest(tree_count=5).fit(released, (released[:, -1] > 0.5) * 1, np.ones(100), 2)
    assert np.array_equal(
        KEY_MODEL_SPEC.estimators["forest"].predict(arrays, features), Forest().predict(arrays, released)
    )
