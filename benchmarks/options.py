"""Checks that the options offered on databases with declared keys join only related columns.

    python -m benchmarks.options RELATIONAL [--workspaces DIRECTORY] [--verbose]

RELATIONAL contains a directory of tables and a `<name>.keys.csv` for each database. The keys are not declared to
KGFarm. Each table is searched as a frame with all its columns, and with only the columns of its keys.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import pandas as pd

from kgfarm import KGFarm
from kgfarm.catalog.keys.name_matching import get_table_title, is_key_name
from kgfarm.enrich.option import JoinOption

type ColumnPair = tuple[str, str]
"""Two columns, each as "table.column"."""

# Labeled by a model after it read the joins that the declared keys do not explain. Each line is one domain.
UNDECLARED_DOMAINS = {
    "adventureworks": ["BusinessEntity.BusinessEntityID Employee.BusinessEntityID *.PersonID"],
    "chinook": ["*PostalCode"],
    "classicmodels": ["*.postalCode"],
    "lahman": [
        "*.yearID *.yearid *.yearkey",
        "*.lgID",
        "*.awardID",
        "Teams.teamID Teams.teamIDlahman45 Teams.teamIDretro",
        "TeamsFranchises.franchID TeamsFranchises.NAassoc",
    ],
    "mimic_demo": ["*.CURR_WARDID", "PROCEDUREEVENTS_MV.*ORDERID", "*DIAGNOSES*.ICD9_CODE", "*PROCEDURES*.ICD9_CODE"],
    "northwind": ["*postal_code"],
    "omop_synthea": ["*.gender_concept_id", "concept.concept_code *.*_source_value"],
}


def merge_domains(groups: list[set[str]]) -> dict[str, frozenset[str]]:
    """Map each column to all the columns that `groups` connect it to."""
    domains: dict[str, frozenset[str]] = {}
    for group in groups:
        domain = frozenset(group).union(*(domains.get(column, ()) for column in group))
        domains |= dict.fromkeys(domain, domain)
    return domains


def list_joined_pairs(title: str, option: JoinOption) -> Iterator[ColumnPair]:
    left_table, left_on = title, option.left_on
    for table, right_on, next_on, _ in (*option.via, (option.table, option.right_on, (), None)):
        for left, right in zip(left_on, right_on, strict=True):
            yield f"{left_table}.{left}", f"{get_table_title(table)}.{right}"
        left_table, left_on = get_table_title(table), next_on


def check_database(farm: KGFarm, name: str, keys: pd.DataFrame, verbose: bool) -> Counter[str]:
    declared = {(f"{key.fk_table}.{key.fk_column}", f"{key.pk_table}.{key.pk_column}") for key in keys.itertuples()}
    domains = merge_domains(list(map(set, declared)))
    counts, ids = Counter[str](), set(domains)
    direct_pairs, options_by_pair = set[ColumnPair](), Counter[ColumnPair]()
    for table in farm.get_tables()["table"]:
        title, frame = get_table_title(table), farm.load_table(table)
        key_names = [column for column in frame if f"{title}.{column}" in domains]
        ids |= {f"{title}.{column}" for column in frame if is_key_name(column)}
        for columns in filter(None, (list(frame), key_names)):
            start_time = process_time()
            options = farm.search_enrichment_options(frame[columns], k=1000)
            counts.update(frames=1, options=len(options), milliseconds=round(1000 * (process_time() - start_time)))
            for option in (JoinOption.from_argument(row) for _, row in options.iterrows()):
                pairs = list(list_joined_pairs(title, option))
                options_by_pair.update(pairs)
                direct_pairs.update(pairs[: len(option.left_on)])
    all_columns = {*domains, *(*pair for pair in options_by_pair)}
    labeled_groups = [
        {column for column in all_columns for pattern in line.split() if fnmatchcase(column, pattern)}
        for line in UNDECLARED_DOMAINS.get(name, [])
    ]
    labeled_domains = merge_domains([*map(set, declared), *labeled_groups])
    for (left, right), option_count in sorted(options_by_pair.items()):
        if left != right and right not in domains.get(left, ()) and (left in ids or right in ids):
            verdict = "undeclared" if right in labeled_domains.get(left, ()) else "unrelated"
            counts[verdict] += 1
            if verdict == "unrelated" or verbose:
                print(f"{name}: {verdict}: {left} = {right} ({option_count} options)")
    for child, parent in sorted(declared - direct_pairs) if verbose else ():
        print(f"{name}: missed: {child} -> {parent}")
    counts.update(pairs=len(options_by_pair), declared=len(declared), recalled=len(declared & direct_pairs))
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("relational", type=Path)
    parser.add_argument("--workspaces", type=Path, help="Keep the workspaces in this directory, and reuse them.")
    parser.add_argument("--verbose", action="store_true", help="Also list undeclared joins and missed keys.")
    arguments, results = parser.parse_args(), {}
    with TemporaryDirectory() as temporary_directory:
        for directory in sorted(path for path in arguments.relational.iterdir() if path.is_dir()):
            farm = KGFarm(Path(arguments.workspaces or temporary_directory, directory.name))
            farm.ingest(directory, workers=1, progress=False)
            keys = pd.read_csv(f"{directory}.keys.csv")
            results[directory.name] = check_database(farm, directory.name, keys, arguments.verbose)
    names = ["frames", "options", "pairs", "undeclared", "unrelated", "declared", "recalled", "milliseconds"]
    table = pd.DataFrame({database: {name: counts[name] for name in names} for database, counts in results.items()}).T
    table.loc["total"] = table.sum()
    print(table.to_string())


if __name__ == "__main__":
    main()
