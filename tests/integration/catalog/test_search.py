import numpy as np
import pandas as pd
import pytest

from kgfarm import KGFarm, KGFarmError
from kgfarm.catalog.name_embeddings import embed_names


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    data_directory, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)

    def make_staff_table(column_names):
        columns = [rng.integers(20, 65, 300), rng.lognormal(10, 0.4, 300).round(2), rng.choice(["F", "M"], 300)]
        return pd.DataFrame(dict(zip(column_names, columns, strict=True)))

    tables = {
        "staff_2023": make_staff_table(["age", "salary", "sex"]),
        "staff_2024": make_staff_table(["Age", "Salary", "Gender"]),
        "personal": make_staff_table(["alter", "gehalt", "geschlecht"]),
        "sales": pd.DataFrame({"custID": range(300), "zip_code": "AB1", "unitprice": rng.random(300)}),
        "weather": pd.DataFrame({"temperature": rng.normal(size=300), "latitude": 51.5, "station_id": range(300)}),
    }
    for name, table in tables.items():
        table.to_csv(data_directory / f"{name}.csv", index=False)
    farm = KGFarm(data_directory / ".kgfarm")
    farm.ingest(data_directory)
    return farm


@pytest.mark.parametrize(
    ("text", "expected_name"),
    [
        ("customer id", "custID"),
        ("zipcode", "zip_code"),
        ("unit price", "unitprice"),
        ("temprature", "temperature"),
        ("LAT", "latitude"),
        ("weather", "weather.csv"),
        ("sales.csv", "sales.csv"),
        ("staff 2024", "staff_2024.csv"),
    ],
)
def test_search_matches_abbreviations_misspellings_and_file_names(farm, text, expected_name):
    assert farm.search(text)["name"][0] == expected_name


@pytest.mark.parametrize("text", ["", "zebra", '" } DROP ALL #', ".*"])
def test_search_without_match_returns_empty_frame(farm, text):
    hits = farm.search(text)
    assert hits.empty and list(hits) == ["kind", "name", "table", "score"]


def test_similar_columns_are_linked_by_content_and_by_name(farm):
    links = farm.get_similar_columns("staff_2023").groupby(["column", "kind"])["other_column"].agg(set)
    assert links["salary", "content"] == {"Salary", "gehalt"}
    assert links["sex", "semantic"] == {"Gender"}


def test_unionable_tables_match_by_name_or_by_content(farm):
    results = farm.recommend_unionable_tables("staff_2023", 2)
    assert results["table"].tolist() == ["staff_2024.csv", "personal.csv"]
    assert results["matched_columns"].tolist() == [3, 3]
    with pytest.raises(KGFarmError, match=r"\bk\b"):
        farm.recommend_unionable_tables("staff_2023", -1)


def test_name_embeddings_match_synonyms_but_not_a_common_suffix():
    vectors = embed_names(["customer_id", "CustID", "product_id", "categories", "Category", "movies", "film"])
    similarity = vectors @ vectors.T
    assert min(similarity[0, 1], similarity[3, 4], similarity[5, 6]) > 0.99
    assert similarity[0, 2] < 0.5
