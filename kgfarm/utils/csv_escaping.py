"""Prevents formula injection when a spreadsheet opens CSV output."""


def escape_formula(cell: object) -> object:
    """Prefix `cell` with an apostrophe if it is a string that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
