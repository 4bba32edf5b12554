"""Detects how a delimited file separates, quotes and escapes its cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

lazy from clevercsv.consistency import ConsistencyDetector
lazy from clevercsv.dialect import SimpleDialect

from kglids_ingest.errors import InputError
from kglids_ingest.tables.readers.formats import MAX_ROW_BYTES
from kglids_ingest.tables.readers.header_detection import HEAD_ROWS, find_common_width
from kglids_ingest.tables.settings import TableSettings
from kglids_ingest.tables.types.numbers import is_number, is_plain_number

WHITESPACE = " "  # As a separator, any run of spaces and tabs.
_SEPARATORS = ",;\t|"
_SEPARATOR_DIRECTIVE = re.compile(r'"?sep=([^"\r\n\0])"?\s*$')  # A first line that Excel understands.


@dataclass(frozen=True)
class CsvDialect:
    """Layouts store these field names."""

    separator: str = ","  # Empty for a file with one column.
    quote: str = '"'
    escape: str = ""
    padded: bool = False  # Whether spaces occur between a separator and an opening quote.

    def __post_init__(self) -> None:
        try:
            self.parse_rows([])
        except ValueError as error:  # The csv module rejects a character with two roles.
            raise InputError(
                f"`quote` in kgfarm.toml must differ from the separator ({self.delimiter!r}) and from the padding "
                f"of cells, got {self.quote!r}. Change `quote` or `separator`."
            ) from error

    @property
    def delimiter(self) -> str:
        """The separator to pass to a parser, which needs one even for a single column."""
        return self.separator or "\x1f"

    def parse_rows(self, lines: Iterable[str]) -> Iterator[list[str]]:
        """Return the rows of `lines`, without the empty lines."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
        if self.separator == WHITESPACE:
            lines = (line.replace("\t", " ").strip() for line in lines)
        reader = csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape or None,
            skipinitialspace=self.padded or self.separator == WHITESPACE,
        )
        return filter(None, reader)


def detect_dialect(lines: list[str], settings: TableSettings) -> CsvDialect:
    directive = _SEPARATOR_DIRECTIVE.match(lines[0])
    separator = settings.separator or (directive[1] if directive else _detect_separator(lines))
    quote = settings.quote
    if quote is None:
        quote = _detect_quote(lines, separator).replace(separator, "")  # The separator cannot also be the quote.
    dialect, text = CsvDialect(separator, quote), "".join(lines)
    if not quote:
        return dialect
    is_escaped = "\\" not in (separator, quote) and f"\\{quote}" in text and _is_malformed(lines, dialect)
    padded_cell = "{0} +{1}[^{1}]*{1}".format(re.escape(separator or "\n"), re.escape(quote))
    is_padded = bool(re.search(padded_cell, re.sub('(?<! )"[^"]*"', "", text)))
    return CsvDialect(separator, quote, "\\" if is_escaped else "", is_padded)


def _parse_head(lines: list[str], dialect: CsvDialect) -> list[list[str]]:
    return list(islice(dialect.parse_rows(lines), HEAD_ROWS))


def _detect_separator(lines: list[str]) -> str:
    lines = [line for line in lines if line.strip()]
    lines = [line for line in lines if not line.startswith("#")] or lines
    text = "".join(lines)
    heads = {separator: _parse_head(lines, CsvDialect(separator)) for separator in _SEPARATORS if separator in text}
    widths = {separator: find_common_width(rows) for separator, rows in heads.items()}
    candidates = [separator for separator, rows in heads.items() if widths[separator] > 1 or _is_first_widest(rows)]
    # A character that the header lacks is part of the cells: a decimal comma, or a list.
    in_header = [separator for separator in candidates if len(heads[separator][0]) >= widths[separator] > 1]
    if candidates == [","] and not in_header and all(is_number(line.strip()) for line in lines[1:]):
        return ""
    if candidates := in_header or candidates:
        return _select_most_consistent(lines, candidates) if len(candidates) > 1 else candidates[0]
    if _is_whitespace_table(_parse_head(lines, CsvDialect(WHITESPACE))):
        return WHITESPACE
    # In a short file that is mostly title lines, only the last rows show the separator.
    candidates = [separator for separator, rows in heads.items() if len(rows[-1]) == len(rows[-2:][0]) > 1]
    return candidates[0] if candidates and len(lines) < HEAD_ROWS and heads[candidates[0]][-1][1][:1] != " " else ""


def _is_first_widest(rows: list[list[str]]) -> bool:
    return len(rows[0]) > 1 and len(rows[0]) >= max(map(len, rows))


def _select_most_consistent(lines: list[str], separators: list[str]) -> str:
    sample = "".join(lines[:30])[:20_000].replace("\0", "")
    dialects = {separator: SimpleDialect(separator, '"', "") for separator in separators}
    scores = ConsistencyDetector().compute_consistency_scores(re.sub("\r\n?", "\n", sample), [*dialects.values()])
    # Commas are common inside cells and the other separators are not, so the comma loses a tie.
    return max(separators, key=lambda separator: (scores[dialects[separator]].Q or 0, separator != ","))


def _is_whitespace_table(rows: list[list[str]]) -> bool:
    """Return whether `rows`, split at whitespace, have equal widths and many numbers, unlike prose."""
    body = rows[len(rows) // 2 :]
    width, row_count = Counter(map(len, body)).most_common(1)[0]
    number_count = sum(bool(is_plain_number(cell)) for row in body for cell in row[:50])
    is_regular = row_count >= 0.9 * len(body) and (len(rows[0]) > 1 or len(rows[0]) in (width, width - 1))
    return len(rows) > 1 and width > 1 and is_regular and 3 * number_count >= row_count * min(width, 50)


def _detect_quote(lines: list[str], separator: str) -> str:
    text, boundary = "".join(lines), f"[{re.escape(separator)}\r\n]"
    if '"' in text:
        # Tab-separated text is often written without quoting, and a cell may then start with a quote.
        unquoted_rows = _parse_head(lines, CsvDialect(separator, "")) if separator == "\t" else []
        has_equal_widths = len(set(map(len, unquoted_rows))) == 1
        return "" if has_equal_widths and _is_malformed(lines, CsvDialect(separator)) else '"'
    if "'" not in text:
        return '"'
    opened_count = len(re.findall(f"(?:^|{boundary})'", text))
    closed_count = len(re.findall(f"(?:^|(?<={boundary}))'[^'\n]*'(?={boundary}|$)", text))
    return "'" if closed_count >= 0.9 * opened_count and 2 * closed_count >= len(lines) else '"'


def _is_malformed(lines: list[str], dialect: CsvDialect) -> bool:
    try:
        list(csv.reader(lines, delimiter=dialect.delimiter, quotechar=dialect.quote, strict=True))
    except csv.Error as error:
        return "expected after" in str(error) or dialect.separator == "\t"
    return False
