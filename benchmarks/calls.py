"""Compares the latency of the public methods, CLI commands and web pages across workspaces.

    python -m benchmarks.calls WORKSPACE...

All calls use one table of the first workspace, which the others must contain too. No workspace is left modified.
"""

import argparse
import subprocess
import warnings
from functools import partial
from urllib.parse import urlencode
from urllib.request import urlopen

import pandas as pd

from benchmarks.endpoint import BIN, run_server
from benchmarks.scale import measure_seconds
from kgfarm import KGFarm


def select_inputs(farm):
    """Return a table that has a foreign key and is used to train a model, with its target, entity and pipeline."""
    targets = farm.get_feature_usage().query("role == 'target'")
    views = farm.get_feature_views().set_index("table")
    candidates = targets[targets["table"].isin(farm.get_keys()["fk_table"])]
    row = candidates[candidates["table"].map(views["entities"]).map(bool)].sample(1, random_state=0).iloc[0]
    return row["table"], row["column"], views["entities"][row["table"]][0], row["pipeline"]


def make_calls(table, target, entity, pipeline, frame):
    """Yield a label and a function of a `KGFarm` for each call to measure."""
    X, y = frame.drop(columns=target), frame[target]

    def apply_and_undo_correction(farm):
        existing_ids = set(farm.get_corrections()["correction"])
        farm.drop_feature_view(table)
        (correction_id,) = set(farm.get_corrections()["correction"]) - existing_ids
        farm.undo_correction(correction_id)

    listings = "sources tables columns pipelines operations feature_usage keys entities feature_views"
    listings += " top_libraries estimators corrections models operator_runs queries"
    yield from ((f"get_{name}()", lambda farm, name=name: getattr(farm, f"get_{name}")()) for name in listings.split())
    yield "find_leaks()", KGFarm.find_leaks
    yield "map_tables()", KGFarm.map_tables
    table_methods = "get_columns get_keys get_similar_columns get_column_users get_best_pipelines get_estimators"
    table_methods += " load_table similar_tables recommend_joinable_tables recommend_unionable_tables"
    yield from (
        (f"{name}(table)", lambda farm, name=name: getattr(farm, name)(table)) for name in table_methods.split()
    )
    frame_methods = "search_enrichment_options recommend_cleaning_operations recommend_data_transformations"
    frame_methods += " embed_table embed_columns"
    yield from ((f"{name}(df)", lambda farm, name=name: getattr(farm, name)(X)) for name in frame_methods.split())
    yield from {
        "get_operations(pipeline)": lambda farm: farm.get_operations(pipeline),
        "get_operations(table=)": lambda farm: farm.get_operations(table=table),
        "get_feature_usage(pipeline)": lambda farm: farm.get_feature_usage(pipeline),
        "get_feature_usage(table=)": lambda farm: farm.get_feature_usage(table=table),
        "find_leaks(pipeline)": lambda farm: farm.find_leaks(pipeline),
        "get_pipelines(library=)": lambda farm: farm.get_pipelines(library="xgboost"),
        "search": lambda farm: farm.search(target),
        "identify_features": lambda farm: farm.identify_features(entity, target),
        "get_join_path": lambda farm: farm.get_join_path(table, farm.get_keys(table)["pk_table"][0]),
        "enrich": lambda farm: farm.enrich(X, farm.get_keys(table)["pk_table"][0], as_of="2030-01-01"),
        "clean": lambda farm: farm.clean(X, "fillna"),
        "recommend_top_k_features": lambda farm: farm.recommend_top_k_features(X, y),
        "engineer_features": lambda farm: farm.engineer_features(X, y),
        "correction and undo": apply_and_undo_correction,
    }.items()


def measure_milliseconds(call, *arguments):
    return measure_seconds(partial(call, *arguments)) * 1000


def measure_workspace(workspace, table, target, entity, pipeline):
    """Yield each label with its cold latency in a new `KGFarm`, process or server, and its warm latency."""
    frame = KGFarm(workspace).load_table(table).dropna(subset=target)
    for name, call in make_calls(table, target, entity, pipeline, frame):
        farm = KGFarm(workspace)
        yield name, measure_milliseconds(call, farm), measure_milliseconds(call, farm)

    base_command = [BIN / "kgfarm", "--workspace", workspace]
    commands = [["tables"], ["columns", table], ["search", target], ["features", entity, target], ["options", table]]
    for command in commands:
        latencies = [measure_milliseconds(subprocess.check_output, [*base_command, *command]) for _ in range(2)]
        yield f"kgfarm {command[0]}", *latencies

    pages = dict.fromkeys(["", "tables", "pipelines", "entities", "views", "map", "models"], "")
    pages |= {page: urlencode({"name": table}) for page in ("table", "similar", "view")}
    pages |= {"pipeline": urlencode({"name": pipeline}), "search": urlencode({"q": target})}
    with run_server(*base_command, "serve", "--port", "{port}") as port:
        for page, query in pages.items():
            url = f"http://127.0.0.1:{port}/{page}?{query}"
            yield (
                f"page /{page}",
                *(measure_milliseconds(lambda address: urlopen(address).read(), url) for _ in range(2)),
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspaces", nargs="+")
    workspaces = parser.parse_args().workspaces
    warnings.simplefilter("ignore")
    inputs = select_inputs(KGFarm(workspaces[0]))
    print(*inputs, sep="\n")
    latencies = {
        workspace: pd.DataFrame(measure_workspace(workspace, *inputs), columns=["ms", "first", "second"]).set_index(
            "ms"
        )
        for workspace in workspaces
    }
    print(pd.concat(latencies, axis=1).round().astype(int).to_string())


if __name__ == "__main__":
    main()
