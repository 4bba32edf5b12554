"""Makes the feature engine treat small tables as it does larger ones."""

from kgfarm.features import executor, sources

_GROUPED = {(executor, "_MAX_UNGROUPED_PAIRS"): -1, (executor, "_MAX_FILTERED_INPUT_ROWS"): -1}
STRATEGIES = {
    "filtered aggregates": {},
    "range joins": _GROUPED | {(executor, "_SPARSE_RATIO"): 10**9},
    "range joins with latest rows": _GROUPED | {(executor, "_SPARSE_RATIO"): 0},
    "partitioned segment trees": _GROUPED
    | {(executor, name): 0 for name in ("_MAX_PAIRS", "_MAX_CUTOFFS_PER_KEY", "_SPARSE_RATIO")}
    | {(sources, "MAX_IN_MEMORY_CELLS"): 0, (executor, "_PARTITION_ROWS"): 200},
}


def force_strategy(monkeypatch, name):
    for (module, constant), value in STRATEGIES[name].items():
        monkeypatch.setattr(module, constant, value)
