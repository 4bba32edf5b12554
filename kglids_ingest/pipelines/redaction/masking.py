"""Removes comments, secrets and inline data from the code and the argument values that are stored in the graph."""

import ast
import re
from operator import itemgetter

from kglids_ingest.pipelines.redaction.detection import SECRET_WORDS, walk_statement

MASK = "***"
MAX_STRING_LENGTH = 200
MAX_CODE_LENGTH = 1000
MAX_LITERAL_COUNT = 30
STRING_PATTERN = (
    r'"""(?:[^\\"]|\\.|"(?!""))*+"""|' r"'''(?:[^\\']|\\.|'(?!''))*+'''|"
    r'"(?:[^\\"\n]|\\.)*+"|' r"'(?:[^\\'\n]|\\.)*+'"
)  # fmt: skip

_COMMENT = re.compile(rf"""(?=['"#])({STRING_PATTERN}|(?=#))(?:#[^\n]*)?""", re.DOTALL)
_CREDENTIAL = re.compile(
    r"(?P<user>://[^/:\s]*:)\S+(?=@)"
    r"|(?P<oracle>^\w+/)[^/@\s]+(?=@[a-z/(]|@\d+(?:\.\d+){3})"
    r"|(?P<bare>://)[^/:@\s]{12,}(?=@)"
    rf"|(?P<name>(?:{SECRET_WORDS}|\b(?:pass|pw|key|sig|signature|appid|auth))\w{{0,20}}\\?[\"']?\s*=\s*"
    rf"|(?:{SECRET_WORDS})\\?[\"']?\s*:\s*|\b(?:bearer|basic|token) (?=\S*[\d=])|--password |identified by "
    r"|\s(?:-u|--user) \S+?:|\b(?:mysql\w*|sshpass)\b.*? (?-i:-p) ?)"
    r"(?:(?:bearer|basic|token) )?(?:\\?\"[^\"]*\"|\\?'[^']*'|[^\s&;\"']+)"
    r"|(?P<hook>/(?:services|webhooks)/(?=\w*\d))[\w/-]{20,}"
    r"|\b(?-i:(?:sk|pk|rk|hf|gh[pousr]|github_pat|glpat|xox[a-z]|gsk)[-_](?=[\w-]*[\dA-Z])[\w-]{12,}"
    r"|(?:AKIA|ASIA|AIza|eyJ)[\w.-]{12,})"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY(?s:.*)",
    re.IGNORECASE,
)
# Every match of `_CREDENTIAL` contains a match of this, which is much faster to search for.
_PREFILTER = re.compile(r"[=:@]|--|-u | -p|bearer|basic|token|identified|[\w./-]{15}")
_LONG_WORD = re.compile(r"[A-Za-z\d+]{20,}")
_STRING = re.compile(STRING_PATTERN, re.DOTALL)
_NUMBER = re.compile(r"(?<![\w.])\d{4,}\b")


class SecretMasker:
    """Masks every occurrence of a file's `secrets`, and any other text that has the format of a secret."""

    def __init__(self, secrets: set[str]) -> None:
        self._secrets: set[str] = set()
        self._add_secrets(secrets)

    def _add_secrets(self, secrets: set[str]) -> None:
        self._secrets |= secrets - {"", " "}
        long_secrets = (secret for secret in self._secrets if len(secret) >= 6)
        self._long_secrets = sorted(long_secrets, key=lambda secret: (-len(secret), secret))

    def add_module(self, module_masker: SecretMasker, module_code: str, importer_code: str) -> None:
        """Mask an imported module's secrets, and its strings too, as only the importer may use one as a secret."""
        strings = {match[0].strip("'\"") for match in _STRING.finditer(strip_comments(module_code))}
        strings |= {_decode_escapes(text) for text in strings if "\\" in text}
        strings = {text for text in strings if len(text) <= MAX_STRING_LENGTH and text not in importer_code}
        self._add_secrets(module_masker._secrets | strings)

    def mask_string(self, text: str) -> str:
        if text in self._secrets:
            return MASK
        if len(text) < 7:
            return text
        if len(text) > MAX_STRING_LENGTH or text.count("\n") + text.count("\\n") > 3:
            return "..."
        for secret in self._long_secrets:
            text = text.replace(secret, MASK)
        return _LONG_WORD.sub(lambda match: MASK if _is_random(match[0]) else match[0], mask_credentials(text))

    def mask_number(self, text: str) -> str:
        return MASK if len(text) >= 4 and text in self._secrets else text

    def mask_code(self, text: str, statement: ast.stmt) -> str:
        """Return the `text` of `statement` without comments, secrets or long sequences of literals."""
        text = strip_comments(text).rstrip()
        if text.count(",") >= MAX_LITERAL_COUNT - 1 or self._secrets:
            text = self._mask_tree(text, statement)
        if "'" in text or '"' in text:
            text = _STRING.sub(self._mask_string_literal, text)
        if self._secrets:
            text = _NUMBER.sub(lambda match: self.mask_number(match[0]), text)
        return text if len(text) <= MAX_CODE_LENGTH else text[:MAX_CODE_LENGTH] + "..."

    def _mask_string_literal(self, match: re.Match[str]) -> str:
        text = match[0]
        if len(text) < 9 and not self._secrets:
            return text
        quote = text[:3] if len(text) >= 6 and text[:3] in ('"""', "'''") else text[0]
        content = text[len(quote) : -len(quote)]
        if self._secrets and _decode_escapes(content) in self._secrets:
            content = MASK
        return quote + self.mask_string(content) + quote

    def _mask_tree(self, text: str, statement: ast.stmt) -> str:
        """Regenerate `text` from `statement` if it contains inline data or a secret split over several literals."""
        is_changed = False
        for node in walk_statement(statement):
            if isinstance(node, ast.List | ast.Tuple | ast.Set | ast.Dict):
                items = node.values if isinstance(node, ast.Dict) else node.elts
                if _count_literals(items) > MAX_LITERAL_COUNT:
                    items[:], is_changed = [ast.Constant(...)], True
                    if isinstance(node, ast.Dict):
                        node.keys = [ast.Constant(...)]
            elif isinstance(node, ast.Constant) and node.value in self._secrets and node.value not in text:
                node.value, is_changed = MASK, True
        if not is_changed:
            return text
        code = ast.unparse(statement)
        return code.partition(":\n")[0] + ":" if hasattr(statement, "body") else code


def strip_comments(code: str) -> str:
    return _COMMENT.sub(itemgetter(1), code) if "#" in code else code


def mask_credentials(text: str) -> str:
    """Mask the passwords and tokens that the syntax of `text`, a URL, connection string or command, identifies."""
    if not _PREFILTER.search(text.lower()):
        return text
    return _CREDENTIAL.sub(lambda match: (match[match.lastgroup] if match.lastgroup else "") + MASK, text)


def _decode_escapes(text: str) -> str:
    return text.encode().decode("unicode_escape", "replace")


def _count_literals(items: list[ast.expr]) -> int:
    return sum(isinstance(node, ast.Constant) for item in items for node in ast.walk(item))


def _is_random(text: str) -> bool:
    """Return whether letters and digits alternate more often in `text` than they do in words."""
    return len(re.findall(r"\d[A-Za-z]|[A-Za-z]\d|[a-z][A-Z]{2}", text)) >= 4
