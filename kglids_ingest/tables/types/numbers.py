"""Parses numbers with decimal commas, thousands separators, currency symbols and percent signs."""

import re
from contextlib import suppress
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from kglids_ingest.tables.types.arrow import EXACT_FLOAT, NULL_TEXT, get_bytes_at, match_full, normalize_array

UNITS = "$€£¥₹₩%"
_SPACES = " \u00a0\u202f\u2009"
_PLAIN_NUMBER = r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|(?i:inf|infinity))"
is_plain_number = re.compile(_PLAIN_NUMBER).fullmatch
# Digits that lose information as a number, such as the zeros of a postal code or the plus of a telephone number.
_DIGIT_CODE = r"0[0-9]+|0[xX][0-9a-fA-F]+|\+[0-9]{10,}"
is_digit_code = re.compile(_DIGIT_CODE).fullmatch


@cache
def make_number_pattern(decimal: str, unit: str) -> str:
    """Return a regex, valid in Python and in Arrow, for every number format with this `decimal` mark and `unit`."""
    mark, thousands = re.escape(decimal), "," if decimal == "." else r"\."
    integer = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:(?:{thousands}|['’{_SPACES}])[0-9]{{3}})+"
    if decimal == ".":
        integer += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # Lakhs and crores.
    digits = rf"(?:(?:{integer})(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][+-]?[0-9]+)?"
    symbol = f"(?:[{_SPACES}]*[{unit}][{_SPACES}]*)?" if unit else ""
    amount = f"{symbol}{digits}{symbol}"
    return rf"[+−-]?{amount}|{symbol}[−-]{digits}|{symbol}\({amount}\)|{amount}-|[+-]?(?i:inf|infinity)"


def is_number(text: str) -> bool:
    return bool(is_plain_number(text) or _compile_any_number_pattern().fullmatch(text))


@cache
def _compile_any_number_pattern() -> re.Pattern[str]:
    return re.compile(f"{make_number_pattern('.', UNITS)}|{make_number_pattern(',', UNITS)}")


def cast_plain_numbers(texts: pa.Array, prefer_integers: bool) -> pa.Array | None:
    """Return `texts` through Arrow's fast cast, or None unless all of them are plain numbers."""
    for arrow_type in (pa.int64(), pa.float64()) if prefer_integers else (pa.float64(),):
        with suppress(pa.ArrowInvalid):
            if len(texts) > 4096:
                texts[:64].cast(arrow_type)  # A cast that fails on every row is slow, so try a few rows first.
            return normalize_array(texts.cast(arrow_type))
    return None


def parse_numbers(
    texts: pa.Array, prefer_integers: bool = False, decimal: str = ".", unit: str = "", formatted: bool = False
) -> pa.Array:
    """Return trimmed `texts` as numbers, with null for any text that does not match the format."""
    pattern = make_number_pattern(decimal, unit) if formatted else _PLAIN_NUMBER
    texts = pc.if_else(match_full(texts, pattern), texts, NULL_TEXT)
    if formatted:
        symbols = _find_symbols(texts)
        for symbol in symbols & {*_SPACES, *"'’)", *unit, "," if decimal == "." else "."}:
            texts = pc.replace_substring(texts, symbol, "")
        for symbol, replacement in ("(-", "−-", ",."):
            if symbol in symbols:
                texts = pc.replace_substring(texts, symbol, replacement)
        if "-" in symbols and pc.ends_with(texts, "-").true_count:
            texts = pc.replace_substring_regex(texts, "^(.*)-$", r"-\1")
    numbers = cast_plain_numbers(pc.utf8_ltrim(texts, "+"), prefer_integers)
    assert numbers is not None
    return numbers


def _find_symbols(texts: pa.Array) -> set[str]:
    """Return the symbols that occur in `texts`. Scanning the bytes is much cheaper than a replacement."""
    buffer = texts.buffers()[2]
    data = buffer.to_pybytes() if buffer else b""
    return {symbol for symbol in f"{_SPACES}{UNITS}'’()−-,." if symbol.encode() in data}


def to_integers(numbers: pa.Array) -> pa.Array:
    """Return `numbers` as int64, with null for any that is not an exact integer."""
    if numbers.type == pa.int64():
        return numbers
    is_exact = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), float(EXACT_FLOAT)))
    return (pc.if_else(is_exact, numbers, None) if is_exact.false_count else numbers).cast(pa.int64(), safe=False)


def find_digit_codes(texts: pa.Array) -> pa.Array:
    """Return the `texts` that Arrow casts to numbers although they are codes, such as 007 and 0x1F."""
    first, second = get_bytes_at(texts, 0, 1)
    is_candidate = ((first == ord("0")) & (second >= ord("0"))) | (first == ord("+")) | (first == ord(" "))
    if not is_candidate.any():
        return texts[:0]
    candidates = texts.filter(is_candidate)
    return candidates.filter(match_full(candidates, f" *(?:{_DIGIT_CODE}) *"))
