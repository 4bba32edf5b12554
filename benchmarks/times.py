"""Compares the inferred event times of real databases with the model-labelled answers in `times_answers.toml`.

    python -m benchmarks.times DATA [--set development|check] [--verbose]

DATA contains the directories that the answers name. Each database is ingested alone, with no corrections.
With --verbose, every table's times, tied columns and summaries are printed.
"""

import argparse
import tomllib
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from kgfarm import KGFarm
from kgfarm.catalog.keys.name_matching import get_table_title
from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.times.model import TableTimes
from kgfarm.catalog.times.store import get_table_times

ANSWERS = tomllib.loads(Path(__file__).with_name("times_answers.toml").read_text())


def format_answer(catalog: Catalog, times: TableTimes) -> str:
    if times.parent_keys:
        return ">" + get_table_title(catalog.tables[times.parent_keys[0].parent].name)
    return "+".join(times.event_time.columns) if times.event_time else ""


def describe_times(times: TableTimes) -> str:
    fields = ("event_time", "recorded_at", "valid_to", "end_time", "start_time")
    parts = [f"{name}={time.label} ({time.format}, {time.period})" for name in fields if (time := getattr(times, name))]
    parts += [f"{name} ~ {each.time.label}" for name, each in times.value_times.items() if each.is_tied]
    parts += [f"{name}: {evidence}" for name, evidence in times.summaries.items()]
    return "; ".join(parts + ["unverified"] * (not times.is_verified))


def score_database(directory: Path, answers: dict[str, str | list[str]], verbose: bool) -> Counter[str]:
    """Count the tables by outcome. A table counts as timed if an answer or the inference gives it a time."""
    counts = Counter[str]()
    with TemporaryDirectory() as workspace:
        farm = KGFarm(workspace)
        farm.ingest(directory, progress=False)
        catalog = Catalog(farm.workspace, farm.workspace.read())
        for table in catalog.tables:
            times, title = get_table_times(catalog, table.iri), get_table_title(table.name)
            expected, actual = answers.get(title, ""), format_answer(catalog, times)
            is_right = actual in (expected if isinstance(expected, list) else [expected])
            outcome = "unresolved" if times.unresolved else "right" if is_right else "wrong"
            counts.update(["tables", outcome, *["timed"] * bool(expected or actual)])
            if outcome != "right":
                print(f"  {outcome}: {title}: expected {expected!r}, got {actual!r}. {times.evidence}")
            elif verbose and (description := describe_times(times)):
                print(f"  {title}: {description}")
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--set", choices=ANSWERS)
    parser.add_argument("--verbose", action="store_true")
    arguments = parser.parse_args()
    for set_name in [arguments.set] if arguments.set else ANSWERS:
        total = Counter[str]()
        for name, answers in ANSWERS[set_name].items():
            print(name)
            total += score_database(arguments.data / name, answers, arguments.verbose)
        print(
            f"{set_name}:",
            ", ".join(f"{total[key]} {key}" for key in ("tables", "timed", "right", "unresolved", "wrong")),
        )


if __name__ == "__main__":
    main()
