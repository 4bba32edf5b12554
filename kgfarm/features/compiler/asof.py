"""Compiles the latest row of a table with one time to an `ASOF JOIN`, which is faster than a general aggregate."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from sqlglot import exp

from kgfarm.features.compiler.candidates import CandidateBuilder
from kgfarm.features.definitions import AsOf, Feature
from kgfarm.utils.sql import build_sql, quote_column


def supports_asof_join(feature: Feature) -> bool:
    """Return whether `feature` is the latest of rows that become available in the order of their event times."""
    return isinstance(feature, AsOf) and feature.rows.is_append_only and not feature.rows.joins


def build_latest_value(
    feature: AsOf, candidates: CandidateBuilder, build_cell: Callable[[str], exp.Expr], cutoff: exp.Expr
) -> exp.Expr:
    """Return the value of `feature` at `cutoff`. `build_cell` returns a column of `candidates` in the latest row."""
    conditions = []
    if feature.max_age is not None:
        event_time, max_age = build_cell(candidates.add_event_time()), candidates.scale.to_ticks(feature.max_age)
        conditions.append(build_sql("$cutoff - $time <= $max_age", cutoff=cutoff, time=event_time, max_age=max_age))
    if feature.value_times:
        value_time = build_cell(candidates.add_value_time(feature.value_times))
        conditions.append(build_sql("$cutoff >= $time", cutoff=cutoff, time=value_time))
    value = build_cell(candidates.add_value(feature.value))
    return exp.case().when(exp.and_(*conditions, copy=False), value, copy=False) if conditions else value


def build_asof_stage(
    previous: str, keys: Sequence[exp.Expr], candidates: CandidateBuilder, names: Mapping[AsOf, str], is_sparse: bool
) -> exp.Select:
    """Return the rows of the stage `previous`, which has `keys`, with the features of `names` appended.

    All the features read the same row. `ASOF JOIN` finds only its time, because it picks any of several rows that tie.
    """
    feature = next(iter(names))
    first_cutoff = str(candidates.add_span(feature.includes_cutoff, None, feature.delay).first)
    cutoff = quote_column("cutoff", "matches")
    build_cell = partial(quote_column, table="latest")
    outputs = [build_latest_value(feature, candidates, build_cell, cutoff).as_(name) for feature, name in names.items()]
    last_value = "ARG_MAX_NULL($column, $row_index)"
    row_index = candidates.add_row_index()
    times = exp.select(*candidates.key_names, first_cutoff).from_("candidates").distinct(distinct=is_sparse)
    return build_sql(
        """
        WITH probes AS NOT MATERIALIZED (SELECT *, $keys FROM $previous),
        candidates AS NOT MATERIALIZED ($candidates),
        matches AS (
            SELECT probes.*, $first_cutoff AS match_time
            FROM probes ASOF LEFT JOIN ($times) AS candidates ON $same_key AND probes.cutoff >= $first_cutoff
        ),
        latest AS (
            SELECT $candidate_keys, $first_cutoff AS match_time, $columns
            FROM candidates SEMI JOIN matches ON $same_match_key AND match_time = $first_cutoff
            GROUP BY $candidate_keys, $first_cutoff
        )
        SELECT $match_columns, $outputs
        FROM matches LEFT JOIN latest ON $same_latest_key AND matches.match_time = latest.match_time
        """,
        previous=exp.to_identifier(previous),
        keys=[key.as_(name) for key, name in zip(keys, candidates.key_names, strict=True)],
        candidates=candidates.build_query(filters_keys=is_sparse),
        first_cutoff=quote_column(first_cutoff, "candidates"),
        candidate_keys=candidates.build_keys("candidates"),
        columns=[
            build_sql(last_value, column=quote_column(name), row_index=quote_column(row_index)).as_(name, copy=False)
            for name in dict.fromkeys(
                column.name for output in outputs for column in output.find_all(exp.Column) if column.table == "latest"
            )
        ],
        match_columns=build_sql(
            "matches.* EXCLUDE (match_time, $keys)", keys=list(map(quote_column, candidates.key_names))
        ),
        times=times,
        outputs=outputs,
        same_key=candidates.build_key_equality("probes", "candidates"),
        same_match_key=candidates.build_key_equality("matches", "candidates"),
        same_latest_key=candidates.build_key_equality("matches", "latest"),
    )
