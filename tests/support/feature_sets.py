"""Feature sets with chosen definitions, for tests that must not depend on what the search selects."""

from dataclasses import replace
from datetime import timedelta

from kgfarm import FeatureSet
from kgfarm.api.synthesis import ingest_changes
from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.features.definitions import (
    Aggregate,
    AsOf,
    Constant,
    CutoffTime,
    InputColumn,
    IsMirrored,
    Lookup,
    TimeValue,
    Transform,
)
from kgfarm.features.primitives import AGGREGATE_NAMES
from kgfarm.features.relationships import PathStep, Relationship
from kgfarm.synthesis.model import NamedFeature, SynthesisResult
from kgfarm.synthesis.specification import FeatureSetSpec

CUSTOMER = (InputColumn("customer_id"),)


class FeatureSetBuilder:
    def __init__(self, farm, directory=""):
        self.catalog, self.directory, self.tables = (
            Catalog.from_graph(farm.workspace, farm.workspace.read()),
            directory,
            {},
        )

    def relate(self, *steps):
        """Each step is a table's name, and the other fields of a `PathStep`."""
        steps = [PathStep(self.catalog.tables.find(self.directory + name).iri, *fields) for name, *fields in steps]
        relationship = Relationship(self.catalog, steps)
        self.tables |= relationship.tables
        return relationship

    def relate_events(self, table, key="customer_id"):
        return self.relate((table, (key,), (), True))

    def build(self, definitions, labels, time_column="cutoff"):
        importance = 1 / len(definitions)
        features = tuple(
            NamedFeature(name, value, f"the {name}", True, importance) for name, value in definitions.items()
        )
        result = SynthesisResult(features, (), {}, time_column, self.tables, "r2", 0.5)
        spec = FeatureSetSpec.from_result(self.catalog, labels, "label", result)
        return FeatureSet(spec, self.catalog.workspace, ingest_changes)


def build_shop_feature_set(farm, directory, labels):
    """Return every kind of definition, over the tables of a `Shop`."""
    builder, window = FeatureSetBuilder(farm, f"{directory}/"), timedelta(days=90)
    customers = builder.relate(("customers", ("customer_id",)))
    orders, revenue, ratings, readings = map(builder.relate_events, ("orders", "revenue", "ratings", "readings"))
    lines = builder.relate(("orders", ("customer_id",), ("order_id",), True), ("order_lines", ("order_id",), (), True))
    own_lines = builder.relate_events("order_lines", "order_id")
    amount, time = orders.get_column("amount"), TimeValue(orders.rows.times[0])
    features = {
        name: Lookup(CUSTOMER, customers.rows, customers.get_column(name))
        for name in ("segment", "churned", "churn_date")
    }
    features |= {name: Aggregate(CUSTOMER, orders.rows, amount, name, window) for name in AGGREGATE_NAMES}
    for relationship, name in (
        *((orders, name) for name in ("tip", "repaid_amount")),
        *((revenue, "revenue"), (ratings, "score"), (readings, "level"), (lines, "weight")),
    ):
        column = relationship.get_column(name)
        features[f"{name}_sum"] = Aggregate(CUSTOMER, relationship.rows, column, "sum")
        features[f"{name}_last"] = AsOf(CUSTOMER, relationship.rows, column, 4 * window)
    last_order = AsOf(CUSTOMER, orders.rows, orders.get_column("order_id"))
    is_trade = Transform("equals", (features["segment"], Constant("trade")))
    mirrored = replace(orders.rows, mirror=(("amount", "tip"),))
    features |= {
        "last_order": last_order,
        "last_order_weight": Aggregate((last_order,), own_lines.rows, own_lines.get_column("weight"), "mean"),
        "decayed_mean": Aggregate(CUSTOMER, orders.rows, amount, "mean", half_life=window),
        "occasions": Aggregate(CUSTOMER, orders.rows, time, "distinct"),
        "recency": Transform("difference", (CutoffTime(), Aggregate(CUSTOMER, orders.rows, time, "max"))),
        "trade_mean": Transform("where", (features["mean"], is_trade)),
        "has_churned": Transform("equals", (features["churned"], Constant(True))),
        "ratio": Transform("ratio", (features["sum"], features["count"])),
        "signs": Aggregate(CUSTOMER, orders.rows, Transform("sign", (amount,)), "sum"),
        "mirrored_sum": Aggregate(CUSTOMER, mirrored, Transform("product", (amount, IsMirrored())), "sum"),
        "mirrored_last": AsOf(CUSTOMER, mirrored, amount),
        "weekday": Transform("day_of_week", (CutoffTime(),)),
        'day "of" year': Transform("day_of_year", (CutoffTime(),)),
    }
    return builder.build(features, labels)
