"""Pairs the columns of a table in which one entity has two roles, such as the winner and the loser of a match."""

import re

from kgfarm.catalog.keys.profiles import CatalogTable

_TOKEN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+")


def _split_name(name: str) -> list[str]:
    return [token.lower() for token in _TOKEN.findall(name)]


def find_mirror(table: CatalogTable, first_key: str, second_key: str) -> tuple[tuple[str, str], ...]:
    """Return the pairs of columns whose names differ as those of the two keys do, or nothing if they have no roles.

    For `winner_id` and `loser_id`, these include `winner_rank` and `loser_rank`, and `w_aces` and `l_aces`.
    """
    first_tokens, second_tokens = _split_name(first_key), _split_name(second_key)
    differences = [pair for pair in zip(first_tokens, second_tokens, strict=False) if pair[0] != pair[1]]
    if (
        len(first_tokens) != len(second_tokens)
        or len(differences) != 1
        or table[first_key].type != table[second_key].type
    ):
        return ()
    [(first_role, second_role)] = differences
    swaps = {first_role: second_role} | ({first_role[0]: second_role[0]} if first_role[0] != second_role[0] else {})
    columns = {tuple(_split_name(name)): column for name, column in table.columns.items()}
    pairs = {first_key: second_key}
    for tokens, column in columns.items():
        index = next((index for index, token in enumerate(tokens) if token in swaps), None)
        if index is not None:
            other = columns.get((*tokens[:index], swaps[tokens[index]], *tokens[index + 1 :]))
            if other and (other.type == column.type or (other.is_text and column.is_text)):
                pairs[column.name] = other.name
    return tuple(pairs.items())
