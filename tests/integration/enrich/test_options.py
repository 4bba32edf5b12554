import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from kgfarm import KGFarmError
from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.cli import main
from kgfarm.enrich.dependence import describe_dependence
from kgfarm.enrich.entity_matching import match_frame_entities
from tests.support.key_datasets import create_farm, find_best_option


@pytest.fixture(scope="module")
def games_farm_and_tables(tmp_path_factory):
    """`games` has one row for each id, and `rounds` has several."""
    rng = np.random.default_rng(0)
    flags, numbers = rng.random((3, 90)) < 0.5, rng.normal(size=(2, 90)).round(3)
    tables = {
        "games": pd.DataFrame({"game_id": range(90), "won": flags[0], "wet": flags[1], "score": numbers[0]}),
        "rounds": pd.DataFrame(
            {"team_id": [f"t{row // 2}" for row in range(90)], "points": numbers[1], "away": flags[2]}
        ),
    }
    files = {f"{name}/{name}.csv": table for name, table in tables.items()}
    return create_farm(tmp_path_factory.mktemp("games"), files), tables


def test_keys_match_by_values_and_unrelated_frame_has_no_options(demo_farm):
    orders = demo_farm.load_table("orders")
    assert find_best_option(demo_farm, orders[["customer_id"]].set_axis(["who"], axis=1), "customers")["coverage"] == 1
    assert demo_farm.search_enrichment_options(pd.DataFrame({"rooms": [1, 2, 3], "age": [20, 30, 40]})).empty


def test_target_is_not_offered_as_a_feature(demo_farm):
    frame = demo_farm.load_table("orders")[["order_id", "returned"]]
    option = find_best_option(demo_farm, frame, "orders", kind="lookup")
    assert option["features"] == ["channel", "quantity", "discount", "ordered_at"]


def test_aggregate_of_the_origin_table_excludes_the_target(tmp_path):
    table = pd.DataFrame({"team_id": [1, 1, 2, 2], "won": [3, 5, 7, 9]})
    farm = create_farm(tmp_path, {"games.csv": table})
    assert list(farm.enrich(table, find_best_option(farm, table, "games"))) == ["team_id", "won", "games_count"]


def test_undated_child_table_is_not_offered_its_own_target(tmp_path):
    lines = pd.DataFrame({"order_id": [11, 11, 12, 14], "sku": ["pen", "ink", "pen", "pen"], "units": [1, 2, 4, 8]})
    orders = {"order_id": [11, 12, 13, 14], "order_date": pd.date_range("2024-01-20", periods=4), "total": 9.5}
    farm = create_farm(tmp_path, {"order_lines.csv": lines, "orders.csv": orders})
    options = farm.search_enrichment_options(lines)
    assert len(options) and not any("units" in features for features in options["features"])


def test_target_values_rank_options_like_the_target_name(demo_farm):
    orders = demo_farm.load_table("orders").head(300)
    X, y = orders.drop(columns="returned"), orders["returned"]
    by_name = demo_farm.search_enrichment_options(orders, "returned")
    assert 0 < by_name["gain"].max() < 0.5
    for frame in (X, orders):
        assert demo_farm.search_enrichment_options(frame, y).equals(by_name)


def test_options_are_ranked_by_measured_gain(tmp_path):
    rng = np.random.default_rng(0)
    signal, user_ids = rng.normal(size=200), rng.integers(0, 200, 300)
    tables = {
        "a/users.csv": {"user_id": range(200), **{f"noise_{name}": rng.normal(size=200) for name in "abc"}},
        "b/credit.csv": {"user_id": range(160), "rating": signal[:160]},
    }
    y = signal[user_ids] + rng.normal(0, 0.3, 300)
    farm, frame = create_farm(tmp_path, tables), pd.DataFrame({"user_id": user_ids, "y": y})
    assert farm.search_enrichment_options(frame)["table"][0] == "a/users.csv"
    ranked = farm.search_enrichment_options(frame, "y")
    assert ranked["table"][0] == "b/credit.csv" and ranked["gain"][0] > 0.5
    assert farm.search_enrichment_options(frame[["user_id"]], y).equals(ranked)


def test_target_passed_as_values_is_not_offered_as_a_feature(demo_farm):
    X = demo_farm.load_table("orders").head(200)
    y = X.pop("returned")
    ranked = demo_farm.search_enrichment_options(X, y)
    direct = ranked[ranked["kind"] != "aggregate"]
    assert len(direct) and not any("returned" in features for features in direct["features"])
    assert ranked["gain"].max() < 0.5


@pytest.mark.parametrize(
    "convert_target",
    [np.asarray, list, lambda y: y.rename("label"), lambda y: y.to_numpy("float32")],
    ids=["array", "list", "renamed", "float32"],
)
def test_unnamed_target_is_detected_by_its_values(games_farm_and_tables, convert_target):
    farm, tables = games_farm_and_tables
    for name, column in [("games", "won"), ("games", "score"), ("rounds", "points")]:
        X = tables[name][["game_id" if name == "games" else "team_id"]]
        ranked = farm.search_enrichment_options(X, convert_target(tables[name][column]))
        origin_options = ranked[ranked["table"].str.contains(name)]
        assert set(origin_options["features"].sum()) == set(tables[name].columns[1:]) - {column}
        assert origin_options["gain"].max() < 0.3


@pytest.mark.parametrize("time_column", ["payment_date", "when"])
def test_sample_of_an_event_log_is_not_offered_its_own_values(tmp_path, time_column):
    rng = np.random.default_rng(0)
    payments = {
        "payment_id": range(3000),
        "customer_id": rng.integers(1, 60, 3000),
        "amount": rng.integers(1, 20, 3000) + 0.99,
        "payment_date": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(3000), "h"),
    }
    farm = create_farm(tmp_path, {"payment.csv": payments, "customer.csv": {"customer_id": range(1, 60)}})
    frame = farm.load_table("payment").sample(900, random_state=0).rename(columns={"payment_date": time_column})
    options = farm.search_enrichment_options(frame)
    assert "aggregate" in set(options["kind"])
    assert not any("amount" in features for features in options.query("kind != 'aggregate'")["features"])


def test_declared_key_on_the_target_is_not_an_option(tmp_path):
    rng = np.random.default_rng(0)
    visits = pd.DataFrame({"age": rng.integers(20, 80, 90), "ward_id": rng.choice(["w1", "w2", "w3"], 90)})
    wards = {"ward_id": ["w1", "w2", "w3"], "floor_area": [1.5, 2.5, 4.5]}
    farm = create_farm(tmp_path, {"visits.csv": visits, "wards.csv": wards})
    farm.declare_key("visits", "ward_id", "wards", "ward_id")
    assert ["ward_id"] in farm.search_enrichment_options(visits)["left_on"].tolist()
    assert ["ward_id"] not in farm.search_enrichment_options(visits, "ward_id")["left_on"].tolist()


def run_cli(farm, *arguments):
    result = CliRunner().invoke(main, ["--workspace", str(farm.workspace.directory), *map(str, arguments)])
    assert result.exit_code == 0, result.stderr
    return result


# Keys and paths


@pytest.fixture(scope="module")
def rentals_tables():
    """Every id is 1..N, so all of them overlap."""
    rng = np.random.default_rng(0)

    def make_table(name, count, id_name=None, **parent_counts):
        columns = {id_name or f"{name}_id": range(1, count + 1), name: [f"{name} {index}" for index in range(count)]}
        return pd.DataFrame(columns | {key: rng.permutation(count) % n + 1 for key, n in parent_counts.items()})

    return {
        "customer": make_table("customer", 99, address_id=99, support_rep_id=12),
        "address": make_table("address", 103, city_id=100),
        "city": make_table("city", 100, country_id=20),
        "country": make_table("country", 20, continent_id=5),
        "continent": make_table("continent", 5),
        "employee": make_table("employee", 12, "id", ReportsTo=3),
        "rental": make_table("rental", 400, "id", customer_id=99, film_id=100),
        "film": make_table("film", 100, "id"),
        "voucher": make_table("voucher", 100, "code").assign(id=range(1001, 1101)),
        "calls": pd.DataFrame({"agent_id": rng.integers(1, 30, 90), "minutes": rng.random(90)}),
        "breaks": pd.DataFrame({"agent_id": rng.integers(1, 30, 60), "length": rng.random(60)}),
    }


@pytest.fixture(scope="module")
def rentals_farm(tmp_path_factory, rentals_tables):
    files = {f"{name}.csv": table for name, table in rentals_tables.items()}
    farm = create_farm(tmp_path_factory.mktemp("rentals"), files)
    farm.declare_key("customer", "support_rep_id", "employee", "id")
    farm.declare_key("employee", "ReportsTo", "employee", "id")
    return farm


def test_named_table_is_reached_by_up_to_four_keys(rentals_farm, rentals_tables):
    expected = rentals_tables["customer"]
    frame = expected[["customer_id"]]
    for name in ("address", "city", "country"):
        expected = expected.merge(rentals_tables[name], how="left")
        for option in (name, {"table": name, "features": [name]}, {"table": name, "left_on": "customer_id"}):
            assert rentals_farm.enrich(frame, option)[name].tolist() == expected[name].tolist()
    row = rentals_farm.identify_features("customer").query("table == 'city.csv'").iloc[0]
    assert rentals_farm.enrich(frame, row)["city"].tolist() == expected["city"].tolist()
    with pytest.raises(KGFarmError, match="'continent.csv'.*up to 4 keys"):
        rentals_farm.enrich(frame, "continent")
    with pytest.raises(KGFarmError, match="'city.csv'"):
        rentals_farm.enrich(frame, {"table": "city", "via": "film"})


def test_path_aggregates_the_rows_of_descendants(rentals_farm, rentals_tables):
    addresses = rentals_tables["address"].merge(rentals_tables["city"]).merge(rentals_tables["country"])
    for name in ("city", "country", "continent"):  # Only three cities have two addresses.
        frame = rentals_tables[name][[f"{name}_id"]]
        expected = addresses[f"{name}_id"].value_counts()[frame[f"{name}_id"]]
        assert rentals_farm.enrich(frame, "address")["address_count"].tolist() == expected.tolist()


def test_open_search_lists_shorter_paths_first_and_every_option_runs(rentals_farm, rentals_tables):
    frame = rentals_tables["customer"][["customer_id"]]
    options = rentals_farm.search_enrichment_options(frame)
    tables = options["table"].str.removesuffix(".csv").tolist()
    assert tables.index("customer") < tables.index("address") < tables.index("city") < tables.index("country")
    assert sorted(tables) == ["address", "city", "country", "customer", "employee", "employee", "film", "rental"]
    for _, option in options.iterrows():
        assert rentals_farm.enrich(frame, option).attrs["enrichment"]["matched"] > 0


@pytest.mark.parametrize(
    "columns",
    [
        {"id": range(1, 101)},
        {"ID": range(1001, 1101)},
        {"code": range(1, 101)},
        {"id": range(1, 101), "film": "unknown"},
        {"id": range(1, 101), "film": [f"film {index}" for index in range(99, -1, -1)][:50] + [None] * 50},
        {"ticket_id": range(1, 101), "seat": range(100, 0, -1)},
        {"customer_type_id": range(1, 100)},
    ],
    ids=str,
)
def test_overlapping_integers_are_no_option(rentals_farm, columns):
    frame = pd.DataFrame(columns)
    assert set(rentals_farm.search_enrichment_options(frame)["left_on"].map(tuple)) <= {("film",)}
    with pytest.raises(KGFarmError, match="Specify the keys"):
        rentals_farm.enrich(frame, "voucher")


def test_columns_that_the_caller_names_are_joined(rentals_farm):
    option = {"table": "film", "left_on": "id", "right_on": "id"}
    assert rentals_farm.enrich(pd.DataFrame({"id": [2]}), option)["film"].tolist() == ["film 1"]


def test_rows_of_a_table_inherit_its_keys(rentals_farm, rentals_tables):
    films = rentals_tables["film"].sample(30, random_state=0)
    expected = rentals_tables["rental"]["film_id"].value_counts()[films["id"]]
    assert rentals_farm.enrich(films, "rental")["rental_count"].tolist() == expected.tolist()
    for table, name in (("customer", "support_rep_id"), ("employee", "ReportsTo")):
        frame = rentals_tables[table][[name]]
        assert rentals_farm.enrich(frame, "employee")["employee"].tolist() == [f"employee {n - 1}" for n in frame[name]]


def test_tables_that_share_an_entity_without_a_table_are_joined(rentals_farm, rentals_tables):
    assert "breaks_length_mean" in rentals_farm.enrich(rentals_tables["calls"], "breaks")


def test_key_columns_match_entities_and_other_integers_do_not(rentals_farm):
    ids = np.arange(1, 60)
    names = ["customer_a_id", "FilmId", "support_rep_id", "label", "id", "age"]
    frame = pd.DataFrame(
        dict.fromkeys(names, ids) | {"FilmId": ids[::-1], "support_rep_id": ids % 12 + 1, "label": ids % 2}
    )
    entities = match_frame_entities(
        Catalog.from_graph(rentals_farm.workspace, rentals_farm.workspace.read()), frame, names
    )
    assert {name: entity.name for name, entity in entities.items()} == {
        "customer_a_id": "customer",
        "FilmId": "film",
        "support_rep_id": "employee",
    }


def test_joinable_tables_need_more_than_overlapping_integers(rentals_farm):
    assert rentals_farm.recommend_joinable_tables("voucher").empty
    assert rentals_farm.recommend_joinable_tables("calls")["table"].tolist() == ["breaks.csv"]


@pytest.mark.parametrize("field", ["aggregates", "windows", "left", "featurs"])
def test_unknown_option_field_raises(rentals_farm, field):
    with pytest.raises(KGFarmError, match=f"'{field}'"):
        rentals_farm.enrich(pd.DataFrame({"customer_id": [1]}), {"table": "rental", field: ["sum"]})


def test_cli_prints_each_table_and_key_of_a_path(rentals_farm, tmp_path):
    pd.DataFrame({"customer_id": [1, 2, 3]}).to_csv(tmp_path / "input.csv", index=False)
    expected = "customer.csv (customer_id > address_id) > address.csv (address_id > city_id)"
    assert expected in run_cli(rentals_farm, "options", tmp_path / "input.csv").stdout


# Validation of gain


@pytest.fixture(scope="module")
def series_farm_and_tables(tmp_path_factory):
    rng, dates = np.random.default_rng(0), pd.date_range("2023-01-01", periods=400)
    tables = {
        "walks": pd.DataFrame(rng.normal(size=(400, 4)).cumsum(0), columns=list("abcd")).assign(date=dates),
        "promotions": pd.DataFrame({"date": dates, "promotion": (rng.random(400) < 0.2) * 1}),
    }
    files = {f"{name}.csv": table for name, table in tables.items()}
    return create_farm(tmp_path_factory.mktemp("series"), files), tables


@pytest.mark.parametrize(("seed", "shuffle"), [(1, False), (2, True), (3, False)])
def test_unrelated_random_walks_have_no_gain(series_farm_and_tables, seed, shuffle):
    farm, tables = series_farm_and_tables
    walk, promotions = np.random.default_rng(seed).normal(size=400).cumsum(), tables["promotions"]
    frame = promotions[["date"]].assign(sales=walk + 4 * promotions["promotion"])
    ranked = farm.search_enrichment_options(frame.sample(frac=1, random_state=0) if shuffle else frame, "sales")
    gains = ranked.groupby("table")["gain"].max()
    assert ranked["table"][0] == "promotions.csv" and gains["promotions.csv"] > 0.1 and gains["walks.csv"] < 0.03


def test_drifting_series_that_drives_the_target_has_a_gain(series_farm_and_tables):
    farm, tables = series_farm_and_tables
    frame = tables["walks"][["date"]].assign(sales=tables["walks"]["b"] + np.random.default_rng(1).normal(size=400))
    ranked = farm.search_enrichment_options(frame, "sales")
    assert ranked["table"][0] == "walks.csv" and ranked["gain"][0] > 0.2


def test_features_that_only_identify_a_repeating_entity_have_no_gain(tmp_path):
    rng = np.random.default_rng(0)
    signal, effect, ids = rng.normal(size=60), rng.normal(size=60), rng.integers(0, 60, 600)
    tables = {
        "a/noise.csv": {"shop_id": range(60), **{name: rng.normal(size=60) for name in "abc"}},
        "b/signal.csv": {"shop_id": range(60), "size": signal},
    }
    y = (1.5 * signal + effect)[ids] + rng.normal(0, 0.1, 600)
    frame = pd.DataFrame({"shop_id": ids, "y": y, "y_in_cents": 100 * y})
    gains = create_farm(tmp_path, tables).search_enrichment_options(frame, "y").groupby("table")["gain"].max()
    assert gains["b/signal.csv"] > 0.4 and gains["a/noise.csv"] < 0.05


# Columns that determine the target


@pytest.fixture(scope="module")
def leaks_farm_and_tables(tmp_path_factory):
    rng, count = np.random.default_rng(0), 150
    churned, spend = rng.random(count) < 0.3, rng.lognormal(4, 1, count).round(2)
    ids = [f"c{index:03}" for index in range(count)]
    tables = {
        "labels": {"customer_id": ids, "churned": churned * 1, "spend": spend},
        "crm": {
            "customer_id": ids,
            "name": [f"Person {index}" for index in rng.permutation(count)],
            "risk": churned + rng.normal(0, 0.3, count),
            "estimate": spend * rng.normal(1, 0.05, count),
            "status": np.where(churned, "lost", "active"),
            "is_active": ~churned,
            "exit_reason": np.where(churned, rng.choice(["price", "moved"], count), None),
            "log_value": np.log(spend).round(3),
            "debt": np.where(rng.random(count) < 0.5, -spend / 3, np.nan),
            "tier": pd.qcut(spend, 3, ["low", "medium", "high"]),
        },
        "cancellations": {"customer_id": np.repeat(np.array(ids)[churned], 2), "fee": rng.random(2 * churned.sum())},
        "orders": {"order_id": range(1, 601), "customer_id": rng.choice(ids, 600), "units": rng.integers(1, 9, 600)},
    }
    tables = {name: pd.DataFrame(table) for name, table in tables.items()}
    files = {f"{name}.csv": table for name, table in tables.items() if name != "labels"}
    return create_farm(tmp_path_factory.mktemp("leaks"), files), tables


LEAKS_BY_TARGET = {"churned": {"status", "is_active", "exit_reason"}, "spend": {"log_value", "debt", "tier"}}


@pytest.mark.filterwarnings("ignore:Options were omitted")
@pytest.mark.parametrize("target", LEAKS_BY_TARGET)
@pytest.mark.parametrize(("key", "repeats"), [("customer_id", False), ("customer_id", True), ("order_id", True)])
def test_columns_that_determine_the_target_are_excluded(leaks_farm_and_tables, target, key, repeats):
    farm, tables = leaks_farm_and_tables
    frame = (tables["orders"].merge(tables["labels"]) if repeats else tables["labels"])[[key, target]]
    option = farm.search_enrichment_options(frame, target).query("table == 'crm.csv'").iloc[0]
    assert set(option["excluded"]) == LEAKS_BY_TARGET[target]
    assert all("target" in reason for reason in option["excluded"].values())
    assert set(option["features"]) == set(tables["crm"].columns[1:]) - LEAKS_BY_TARGET[target]
    assert farm.enrich(frame, option).attrs["enrichment"]["excluded"] == option["excluded"]


def test_option_whose_row_count_is_the_target_is_omitted_with_a_warning(leaks_farm_and_tables):
    farm, tables = leaks_farm_and_tables
    with pytest.warns(UserWarning, match="'cancellations_count' of 'cancellations.csv'"):
        ranked = farm.search_enrichment_options(tables["labels"][["customer_id", "churned"]], "churned")
    assert "cancellations.csv" not in set(ranked["table"]) and "cancellations.csv" in ranked.attrs["excluded"]


@pytest.mark.parametrize("arguments", [[], ["--with", "crm"], ["--with", "crm", "--aggregate", "max"]])
@pytest.mark.filterwarnings("ignore:Options were omitted")
def test_cli_excludes_columns_that_determine_the_target(leaks_farm_and_tables, tmp_path, arguments):
    farm, tables = leaks_farm_and_tables
    tables["labels"][["customer_id", "spend"]].to_csv(tmp_path / "input.csv", index=False)
    result = run_cli(farm, "enrich", tmp_path / "input.csv", "--target", "spend", *arguments)
    header = result.stdout.splitlines()[0]
    assert "estimate" in header and not any(name in header for name in LEAKS_BY_TARGET["spend"])
    assert any("log_value" in line and "monotonic" in line for line in result.stderr.splitlines())


@pytest.mark.parametrize("row_count", [6, 12, 40, 500])
def test_independent_columns_are_not_excluded(row_count):
    rng, rows = np.random.default_rng(0), np.arange(row_count)

    def make_columns():
        numbers = [rng.random(row_count) < 0.05, rng.integers(0, 2, row_count), rng.random(row_count)]
        return list(map(pd.Series, [*numbers, rng.choice(list("abcde"), row_count), rng.permutation(rows).astype(str)]))

    for _ in range(5):
        assert not any(describe_dependence(x, y, rows) for x in make_columns() for y in make_columns()[:4])


def test_past_of_the_target_is_not_excluded(tmp_path):
    rng = np.random.default_rng(0)
    readings = pd.DataFrame({"meter_id": "m1", "read_at": pd.date_range("2024-01-01", periods=200, freq="7h")})
    readings["total"] = rng.random(200).cumsum().round(3)
    farm = create_farm(tmp_path, {"readings.csv": readings})
    option = farm.search_enrichment_options(readings, "total").query("kind == 'aggregate'").iloc[0]
    assert option["features"] == ["total"] and not option["excluded"]


def test_cli_accepts_durations_windows_and_aggregates(demo_farm):
    arguments = ["--with", "surveys", "--window", "36h", "--window", "all", "--aggregate", "max", "--freshness", "6h"]
    result = run_cli(demo_farm, "enrich", "orders", *arguments, "--left-time", "ordered_at")
    assert {"surveys_satisfaction_max_36h", "surveys_satisfaction_max"} <= set(pd.read_csv(io.StringIO(result.stdout)))
    report = run_cli(demo_farm, "enrich", "orders", "--with", "products").stderr
    assert report.split("\n\n")[1].split()[:3] == ["table", "unverified", "shop/products.csv"]


def test_cli_accepts_a_time_in_several_columns(tmp_path):
    sales = {"store_id": 1, "sold_at": pd.date_range("2024-01-20", periods=4, freq="MS"), "revenue": [1, 2, 4, 8]}
    farm = create_farm(tmp_path, {"sales.csv": sales})
    pd.DataFrame({"store_id": 1, "year": 2024, "month": [3, 5], "day": 15}).to_csv(tmp_path / "input.csv", index=False)
    times = ["--left-time", "year", "--left-time", "month", "--left-time", "day"]
    result = run_cli(farm, "enrich", tmp_path / "input.csv", "--with", "sales", "--aggregate", "sum", *times)
    assert pd.read_csv(io.StringIO(result.stdout))["sales_revenue_sum"].tolist() == [3, 15]


def test_summaries_of_the_future_are_no_features_of_a_frame_with_a_time(tmp_path):
    rng = np.random.default_rng(0)
    orders = pd.DataFrame({"order_id": range(400), "customer_id": rng.integers(0, 50, 400)})
    orders["ordered_at"] = pd.date_range("2024-01-01", periods=400, freq="7h")
    customers = orders.groupby("customer_id").size().reset_index(name="order_count").assign(height=rng.random(50))
    farm, frame = create_farm(tmp_path, {"orders.csv": orders, "customers.csv": customers}), customers[["customer_id"]]
    assert find_best_option(farm, frame, "customers")["features"] == ["order_count", "height"]
    option = find_best_option(farm, frame.assign(cutoff=pd.Timestamp("2024-02-01")), "customers")
    assert option["features"] == ["height"] and list(option["excluded"]) == ["order_count"]


def test_positions_within_a_parent_do_not_join_two_of_its_child_tables(tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.MultiIndex.from_product([range(1, 31), range(1, 4)], names=["visit_id", "line_number"]).to_frame(False)
    drugs = rows.assign(dose=rng.random(90), hours=rng.random(90))
    farm = create_farm(tmp_path, {"drugs.csv": drugs, "fees.csv": rows.sample(70, random_state=0).assign(fee=1.5)})
    for key in farm.get_keys().itertuples():
        farm.reject_key(key.fk_table, key.fk_column, key.pk_table, key.pk_column)
    options = farm.search_enrichment_options(drugs).query("table == 'fees.csv'")
    assert options["left_on"].tolist() == [["visit_id"]]
    assert find_best_option(farm, rows, "fees")["left_on"] == ["visit_id", "line_number"]


def test_both_roles_of_an_entity_without_a_table_match_it(tmp_path):
    rng, teams = np.random.default_rng(0), [f"Team {a}{b}" for a in "ABCDE" for b in "vwxyz"]
    games = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=40).repeat(10), "attendance": rng.random(400)})
    games[["home_team", "away_team"]] = np.concatenate([rng.permutation(teams)[:20] for _ in range(40)]).reshape(-1, 2)
    farm = create_farm(tmp_path, {"games.csv": games})
    catalog, roles = Catalog.from_graph(farm.workspace, farm.workspace.read()), ["home_team", "away_team"]
    entities = match_frame_entities(catalog, games[roles].assign(label=1), [*roles, "label"])
    assert set(entities) == set(roles) and all(entity.column in roles for entity in entities.values())
