"""Detects data leakage: information that reaches a model from its test rows or from its target."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from kglids_ingest.pipelines.lineage import (
    ColumnRoles,
    Partition,
    PipelineLineage,
    RowLineage,
    Statement,
    TracedColumn,
    TransformerFit,
)

_HELD_OUT_NAME = re.compile(
    r"(?<![a-zA-Z])(?:[xXyY]|df)?(?i:test(?:ing|set|data|x)?|valid(?:ation)?|holdout)(?![a-z])|[xXy]_?val\b|(?<=[a-z])Test"
)


@lru_cache(maxsize=4096)
def is_held_out_name(name: str) -> bool | None:
    """Return True if a variable or file `name` indicates held-out rows, False for training rows, and else None."""
    is_test, is_training = bool(_HELD_OUT_NAME.search(name)), "train" in name.lower()
    return None if is_test == is_training else is_test


def is_held_out(batch: Iterable[Partition]) -> bool:
    return any(partition.is_held_out for partition in batch)


def contains_split(partitions: Iterable[Partition]) -> bool:
    return any(partition.id > 0 for partition in partitions)


def check_fit_on_test(lineage: PipelineLineage, fit: TransformerFit) -> None:
    if any(map(is_held_out, fit.rows)):
        rows = "test rows" if all(map(is_held_out, fit.rows)) else "training and test rows together"
        reason = f"{fit.name} is fitted on {rows}. Fit it on the training rows, and only transform the rest."
        lineage.fit_leaks.setdefault((fit.statement, "fitted_on_test"), reason)


def check_fit_before_split(lineage: PipelineLineage, fits: Iterable[TransformerFit], rows: RowLineage) -> None:
    """Record a leak for each of `fits` whose input was later split, with `rows` as one side."""
    for fit in sorted(fits, key=lambda fit: fit.name):
        later_steps = (batch[len(fitted) :] for batch in rows for fitted in fit.rows if batch[: len(fitted)] == fitted)
        if (fit.statement, "fitted_on_test") not in lineage.fit_leaks and any(map(contains_split, later_steps)):
            reason = (
                f"{fit.name} is fitted before the split, so it has seen the test rows. "
                "Split first, then fit it on the training rows."
            )
            lineage.fit_leaks.setdefault((fit.statement, "fitted_before_split"), reason)


def check_target_in_features(
    roles: ColumnRoles, statement: Statement, features: Sequence[TracedColumn], target: Sequence[TracedColumn]
) -> None:
    identities = {column.identity for column in target if column.identity and not column.is_lagged}
    # A model that reconstructs its input, such as an autoencoder, has no target to leak.
    if len(identities) != 1 or len({column.origins for column in features}) < 2:
        return
    (origins,) = identities
    # A selector, whose output is variadic, may have dropped the target.
    present = (column for column in features if column.is_certain and (column.is_combined or not column.is_variadic))
    if leaked := [column for column in present if not column.is_lagged and column.origins & origins]:
        origin = min(origins)
        subject = "A feature computed from the target" if all(column.is_combined for column in leaked) else "The target"
        reason = f"{subject} {origin.column!r} is among the features. Drop it from them."
        roles.target_leaks.setdefault(origin, (statement, reason))
