"""Write the fixtures of one release: its docs, source files, a workspace, two exports and their results.

Run it in a checkout of that release, with the release installed: `python write_fixtures.py 0.1.0.tar.xz`.
It calls only the documented interface, and the archive of a release is never written again.
"""

import gzip
import json
import shutil
import sys
import tarfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from kgfarm import KGFarm, Preparer

# A workspace stores each source's absolute path, so the files are written below a fixed directory.
BUILD_DIRECTORY = Path("/tmp/kgfarm-fixtures")
SOURCE_NAMES = ("shop", "sites", "meters", "formats")
LISTING_METHODS = (
    "get_columns",
    "get_corrections",
    "get_entities",
    "get_feature_usage",
    "get_feature_views",
    "get_keys",
    "get_operations",
    "get_operator_runs",
    "get_pipelines",
    "find_leaks",
)
SITE_SCRIPT = """
import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import KBinsDiscretizer, MaxAbsScaler

df = pd.read_csv("site_#.csv")
df["weight_#"] = df["weight_#"].interpolate()
df[["gauge_#"]] = KBinsDiscretizer().fit_transform(df[["gauge_#"]])
df["visits_#"] = np.sqrt(df["visits_#"])
df[["weight_#"]] = MaxAbsScaler().fit_transform(df[["weight_#"]])
X, X_test, y, y_test = train_test_split(df.drop(columns=["outcome", "color_#"]), df["outcome"])
Ridge(alpha=2).fit(X, y)
"""


def make_site_table(seed):
    rng = np.random.default_rng(seed)
    visits = rng.poisson(6, 120)
    return pd.DataFrame(
        {
            f"gauge_{seed}": rng.uniform(900, 1100, 120).round(1),
            f"visits_{seed}": visits,
            f"weight_{seed}": np.where(np.arange(120) % 20, rng.normal(0.5, 0.1, 120).round(3), np.nan),
            f"color_{seed}": rng.choice(["red", "green", "blue"], 120),
            "outcome": (visits**2 + rng.normal(0, 4, 120)).round(2),
        }
    )


def make_meter_table(seed):
    rng = np.random.default_rng(seed)
    load, noise = rng.gamma(4, 2, 80), rng.uniform(0.5, 4)
    return pd.DataFrame({"load": load, "heat": load**1.5 + rng.normal(0, noise, 80)}).round(2)


def write_shop(directory):
    rng = np.random.default_rng(0)
    customer_ids = [f"C{number}" for number in range(1001, 1041)]
    days = pd.date_range("2024-01-01", periods=200)
    tables = {
        "customers": {
            "customer_id": customer_ids,
            "email": [f"user{number}@example.org" for number in range(40)],
            "age": rng.integers(18, 80, 40),
        },
        "products": {"product_id": range(501, 521), "price": rng.lognormal(3, 1, 20).round(2)},
        "stores": {"number": range(1, 6), "floor_area": rng.integers(100, 900, 5)},
        "orders": {
            "order_id": range(70001, 70201),
            "customer_id": rng.choice(customer_ids, 200),
            "product_id": rng.integers(501, 521, 200),
            "branch": rng.integers(1, 6, 200),
            "ordered_at": days,
            "entered": days + pd.Timedelta(days=1),
        },
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(directory / f"{name}.csv", index=False)


def write_sites(directory):
    (directory / "kgfarm.toml").write_text(
        '[operations.bins]\nkind = "transformation"\ncalls = ["sklearn.preprocessing.KBinsDiscretizer"]\n'
    )
    for seed in range(5):
        make_site_table(seed).to_csv(directory / f"site_{seed}.csv", index=False)
        (directory / f"site_{seed}.py").write_text(SITE_SCRIPT.replace("#", str(seed)))


def write_meters(directory):
    for seed in range(12):
        make_meter_table(seed).to_csv(directory / f"day{seed}.csv", index=False)


def write_formats(directory):
    """Write files that between them set the fields of a stored table layout."""
    (directory / "prices.csv").write_bytes(
        "Price list\n\nzip;since;price;share;open;Straße\n00501;25.04.2024;1.234,50 €;12%;yes;Süd\n"
        "02134;03.05.2024;NA;7%;no;Öst\n10001;13.06.2024;17,25 €;?;yes;Größe\nTotal;;1.251,75 €;;;\n".encode("cp1252")
    )
    (directory / "times.tsv.gz").write_bytes(
        gzip.compress(
            b"at\tlocal\tcount\tmonth\n2024-03-01T10:00:00+01:00\t03/25/2024 1:05 PM\t1,200\tJan 2024\n"
            b"2024-07-01T10:00:00+02:00\t04/01/2024 11:15 AM\t(35)\tFeb 2024\n"
        )
    )
    (directory / "quoted.csv").write_text("# A comment\nname, note\n'a, b', 1\n'c', 2\n'd, e', 3\n")
    (directory / "numbers.txt").write_text("1.5  2  3\n4.5  5  6\n7.5  8  9\n")
    (directory / "events.jsonl").write_text('{"id": 1, "user": {"age": 30}}\n{"id": 2, "user": {"age": null}}\n')
    (directory / "records.json").write_text('{"data": [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]}')
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=3, tz="Europe/Oslo"), "text": ["1", "2", "3"]})
    frame.to_parquet(directory / "typed.parquet")
    with pd.ExcelWriter(directory / "book.xlsx") as workbook:
        pd.DataFrame({"x": [1, 2], "y": [0.5, 1.5]}).to_excel(workbook, sheet_name="First", index=False, startrow=2)
        pd.DataFrame({"z": ["a", "b"], "w": [True, False]}).to_excel(workbook, sheet_name="Second", index=False)


def record_corrections(farm):
    farm.declare_key("orders", "branch", "stores", "number")
    farm.confirm_key("orders", "customer_id", "customers", "customer_id")
    farm.reject_key("orders", "product_id", "products", "product_id")
    farm.rename_entity("customer", "shopper")
    farm.set_entity_column("product", "price", table="products")
    farm.set_event_time("orders", "ordered_at", "entered")
    farm.drop_feature_view("quoted")


def to_records(frame):
    return json.loads(frame.to_json(orient="records", date_format="iso", default_handler=str))


def collect_results(farm):
    """Return, as JSON values, what `farm` lists, loads and predicts from its stored graph and artifacts."""
    results = {name: to_records(getattr(farm, name)()) for name in LISTING_METHODS}
    results["get_models"] = to_records(farm.get_models().query("version > 0"))
    results["get_tables"] = to_records(farm.get_tables().drop(columns="path"))
    results["studies"] = to_records(farm.named_query("studies"))
    for table in farm.get_tables()["table"]:
        results[f"load_table {table}"] = to_records(farm.load_table(table).head(5))
    for model_row in results["get_models"]:
        if model_row["kind"] == "operator":
            prediction = farm.load_model(model_row["iri"]).predict(make_meter_table(99))
            results[f"predict {model_row['model']}"] = [
                {"value": prediction.value, "low": prediction.low, "high": prediction.high}
            ]
    site_table = make_site_table(50)
    results["recommend_data_transformations"] = to_records(
        farm.recommend_data_transformations(site_table.drop(columns="outcome"), site_table["outcome"])
    )
    return results


def write_fixtures(archive_path):
    shutil.rmtree(BUILD_DIRECTORY, ignore_errors=True)
    farm = KGFarm(BUILD_DIRECTORY / "workspace")
    for name, write_files in zip(SOURCE_NAMES, (write_shop, write_sites, write_meters, write_formats), strict=True):
        (BUILD_DIRECTORY / name).mkdir(parents=True)
        write_files(BUILD_DIRECTORY / name)
        assert farm.ingest(BUILD_DIRECTORY / name, progress=False).skipped.empty
    record_corrections(farm)
    farm.measure(2, progress=False)
    print(farm.train(["scaler", "unary", "declared"], progress=False)[["model", "method", "status"]])  # noqa: T201
    farm.model_operator("linear_regression", "meters", target="heat", fraction=0.5, progress=False)
    farm.model_operator(lambda df: df["heat"].std(), "meters", fraction=0.5, version="1", progress=False)
    farm.compact()
    for name in ("export.nq", "export.trig"):
        farm.export_graph(BUILD_DIRECTORY / name)
    (BUILD_DIRECTORY / "results.json").write_text(json.dumps(collect_results(farm)))

    site_table = make_site_table(50)
    preparer = Preparer("linear", effort="thorough").fit(site_table.drop(columns="outcome"), site_table["outcome"])
    (BUILD_DIRECTORY / "plan.py").write_text(preparer.to_code())
    shutil.copytree("docs", BUILD_DIRECTORY / "docs", ignore=shutil.ignore_patterns("images", "benchmarks.md"))
    shutil.copy("README.md", BUILD_DIRECTORY / "docs")

    with tarfile.open(archive_path, "x:xz") as archive:
        for path in sorted(BUILD_DIRECTORY.iterdir()):
            # RocksDB's diagnostic logs describe the machine, and no store needs them.
            archive.add(path, path.name, filter=lambda member: None if "/LOG" in member.name else member)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write_fixtures(sys.argv[1])
