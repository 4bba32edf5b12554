"""The command that cleans, transforms and selects features."""

from pathlib import Path

import click
lazy import pandas as pd

from kgfarm.cli.app import FILE_PATH, OutputPathType, main, open_farm, output_option, table_or_file_argument
from kglids_ingest.errors import InputError
lazy from kgfarm import Preparer
lazy from kgfarm.cli.formatting import print_frame
lazy from kgfarm.cli.table_io import get_table_paths, read_table, validate_output_paths, write_file, write_table
lazy from kgfarm.utils.dataframe_validation import validate_column_names

_model_families = click.Choice(["linear", "knn", "forest", "boosting"])
_effort_levels = click.Choice(["instant", "normal", "thorough"])


@main.command("prepare")
@table_or_file_argument
@click.option("--target", "-t", metavar="COLUMN", help="Column to predict. Without it, no trials are run.")
@click.option("--model", type=_model_families, default="linear", show_default=True, help="Model family to prepare for.")
@click.option("--effort", type=_effort_levels, default="normal", show_default=True, help="Trial limit: 0, 16 or 50.")
@click.option("--groups", metavar="COLUMN", help="Keep rows with the same value of this column in the same fold.")
@click.option("--drop-unlabelled", is_flag=True, help="Remove the rows of TABLE whose target is missing.")
@click.option("--outliers", is_flag=True, help="Replace outliers.")
@output_option
@click.option(
    "--also",
    type=(str, OutputPathType()),
    multiple=True,
    metavar="TABLE FILE",
    help="Apply the fitted plan to another TABLE, such as a test set, and write the result to FILE. Repeatable.",
)
@click.option("--code", type=FILE_PATH, help="Write the plan to this file as Python.")
def prepare_table(
    table: str,
    target: str | None,
    model: str,
    effort: str,
    groups: str | None,
    drop_unlabelled: bool,
    outliers: bool,
    output: Path | None,
    also: tuple[tuple[str, Path | None], ...],
    code: Path | None,
) -> None:
    """Convert a table to numeric features for a model, and print the plan to standard error."""
    table_names, output_paths = zip((table, output), *also, strict=True)
    validate_output_paths([*output_paths, code], [*get_table_paths(name) for name in table_names])
    train_frame, *other_frames = map(read_table, table_names)
    passthrough = validate_column_names(train_frame.columns, [name for name in (groups, target) if name is not None])
    if target is not None and (is_missing := train_frame[target].isna()).any():
        if not drop_unlabelled:
            raise InputError(f"--target {target!r} is missing in {is_missing.sum()} rows. Pass --drop-unlabelled.")
        train_frame = train_frame[~is_missing]

    preparer = Preparer(model, open_farm(), effort, outliers=outliers)
    y, group_labels = (None if name is None else train_frame[name] for name in (target, groups))
    feature_frames = [preparer.fit_transform(train_frame.drop(columns=passthrough), y, group_labels)]
    for name, frame in zip(table_names[1:], other_frames, strict=True):
        try:
            feature_frames.append(preparer.transform(frame))
        except InputError as error:
            raise InputError(f"The plan cannot be applied to {name}. {error}") from error

    plan = preparer.plan_[["operation", "columns", "gain", "evidence"]]
    print_frame(plan.assign(columns=list(map(_truncate_names, plan["columns"]))), err=True)
    for frame, features, path in zip([train_frame, *other_frames], feature_frames, output_paths, strict=True):
        write_table(pd.concat([features, frame.filter(passthrough)], axis=1), path)
    if code:
        write_file(code, preparer.to_code().encode())


def _truncate_names(names: list[str]) -> list[str]:
    return names if len(names) <= 4 else [*names[:3], f"and {len(names) - 3} more"]
