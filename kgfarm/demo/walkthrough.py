"""The main workflow on the synthetic data: ingest, create labels, synthesize features, prepare and score."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from kgfarm.api import KGFarm
from kgfarm.catalog.tables import get_tables
from kgfarm.demo.data import write_demo_data
from kgfarm.prepare import Preparer

_TEST_START = "2024-09-01"


def run_walkthrough(farm: KGFarm, directory: Path) -> Iterator[tuple[str, pd.DataFrame | str]]:
    """Yield the title and the result of each step when it finishes."""
    write_demo_data(directory)
    yield f"Wrote the synthetic data of an online shop to {directory} and ingested it", repr(farm.ingest(directory))

    # Names are qualified and results filtered, because the workspace may contain other sources.
    source = find_source_name(farm, directory)
    orders, customers = f"{source}:shop/orders.csv", f"{source}:shop/customers.csv"
    keys = farm.get_keys(orders)
    yield "Discovered foreign keys", keys[["fk_table", "fk_column", "pk_table", "pk_column", "confidence"]]
    tables = get_tables(farm.workspace.read())
    views = farm.identify_features("customer", k=len(tables))
    views = views[[tables.find(name).source.name == source for name in views["table"]]]
    yield "Features that describe a customer", views[["entity", "table", "features"]]

    labels = farm.create_labels("customer", orders, "any", "60d", where={"returned": 1})
    yield (
        f"{len(labels)} labels: whether a customer places an order in the next 60 days, and returns it",
        labels.head(3),
    )

    is_train = labels["cutoff"] < _TEST_START
    key = {"customer_id": (customers, "customer_id")}
    feature_set = farm.synthesize_features(labels[is_train], "label", "cutoff", key, progress=False)
    definitions = feature_set.get_definitions()[["feature", "description"]]
    yield f"The most important of {len(feature_set)} features, none of which sees past its cutoff", definitions.head(5)

    baseline = farm.enrich(labels[["customer_id"]], customers).drop(columns="customer_id")
    aucs = [_fit_and_score(farm, X, labels["label"], is_train) for X in (baseline, feature_set.transform(labels))]
    scores = pd.DataFrame({"ROC AUC": aucs, "features": ["customers only", "synthesized"]})
    yield f"Scores of a logistic regression, on the held-out cutoffs from {_TEST_START}", scores


def find_source_name(farm: KGFarm, directory: Path) -> str:
    sources = farm.get_sources()
    return str(sources["source"][sources["path"] == str(directory.resolve())].item())


def _fit_and_score(farm: KGFarm, X: pd.DataFrame, y: pd.Series, is_train: pd.Series) -> float:
    model = LogisticRegression(max_iter=1000)
    pipeline = make_pipeline(Preparer(model, farm), model).fit(X[is_train], y[is_train])
    return roc_auc_score(y[~is_train], pipeline.predict_proba(X[~is_train])[:, 1])
