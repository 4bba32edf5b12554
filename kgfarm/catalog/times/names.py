"""What the names of columns and tables say about time. A word that ends in `*` is a prefix."""

import re
import unicodedata
from enum import StrEnum
from functools import lru_cache

from kgfarm.catalog.keys.name_matching import KEY_WORDS, NameTokens, score_token_match
from kgfarm.catalog.name_embeddings import singularize_token
from kglids_ingest.identifiers import tokenize_name


class TimeKind(StrEnum):
    """In order of preference for an event time."""

    EVENT = "event"
    GENERIC = "generic"
    ACTION = "action"
    VALID_FROM = "valid_from"
    CREATED = "created"
    UNKNOWN = "unknown"
    START = "start"
    RECORDED = "recorded"
    UPDATED = "updated"
    END = "end"
    BIRTH = "birth"


def _compile_words(words: str) -> re.Pattern[str]:
    """Return a regex that finds any of `words` in tokens that are joined by spaces."""
    return re.compile(rf"\b(?:{'|'.join(words.split()).replace('*', r'\w*')})\b")


_INSTANT_WORDS = "datetime timestamp date time datum zeitpunkt zeitstempel uhrzeit zeit fecha dttm tstamp tijd"
_TIME_WORDS = frozenset([*_INSTANT_WORDS.split(), "dt", "ts", "tms", "ds", "epoch", "unix", "hora", "heure", "when"])
_WORDS_BY_PART = {
    "year": "year yr yyyy fy jahr ano anio annee anno jaar rok vuosi season saison",
    "quarter": "quarter qtr quartal trimestre",
    "month": "month mon mo monat mes mois mese maand",
    "week": "week wk woche kw semana semaine",
    "day": "day dd tag dia jour giorno dag",
    "hour": "hour hr hh stunde",
    "minute": "minute min",
}
_PART_BY_WORD = {word: part for part, words in _WORDS_BY_PART.items() for word in words.split()}
_FILLER_WORDS = frozenset({"at", "on", "of", "the", "de", "am", "data", "utc", "t", "ms", "us", "ns", "period"})
_CALENDAR_WORDS = frozenset({"fiscal", "calendar", "iso", "full", "name", "num", "no"})
_GENERIC_WORDS = {*_TIME_WORDS, *_PART_BY_WORD, *_FILLER_WORDS, *_CALENDAR_WORDS, *KEY_WORDS}
_GLUED_WORD = re.compile(rf"(.{{2,}}?)({'|'.join(_INSTANT_WORDS.split())}|year|jahr|month)|(date|year|month)(id|key)")
_UNGLUED_WORDS = re.compile(
    rf"{'|'.join(_INSTANT_WORDS.split())}|(up|candi|man|vali|consoli|accommo)date|(life|over|part|full|any|up|down|run)time"
)
_PATTERNS_BY_KIND = {
    TimeKind.BIRTH: "birth* born dob yob bday geburt* geboren naissance nacimiento nascita nascimento geboorte*",
    TimeKind.UPDATED: "update* modif* changed revised edited geandert anderung*",
    TimeKind.CREATED: "creat* erstell* angelegt",
    TimeKind.END: "end ends ended ending ende to until thru till bis fin expir* due ship* deliver* liefer* return* "
    "close* closing death dod died deceased cancel* required received receipt last latest final out dropoff stop* "
    "finish* complet* resolved disch* checkout exit* churn* terminat* delet* repaid refund* left",
    TimeKind.RECORDED: "record* ingest* load loaded insert* publish* known available reported store stored entered "
    "logged written erfass* gemeldet result resulted",
    TimeKind.START: "signup sign signed join joined hire hired regist* enrol* found founded establish* open opened "
    "opening release* launch* since first built debut",
    TimeKind.EVENT: "event asof as snapshot measur* observ* reading assess* survey* scored rated evaluat* inspect* "
    "exam test tested review reviewed audit* screen* graded checked",
    TimeKind.VALID_FROM: "from start* begin* effective eff valid gultig",
    TimeKind.ACTION: "placed order* sold sale sales paid payment purchase* transaction visit* pickup sent occurred "
    "admit* issue* book* invoice*",
}
"""In order of precedence, for a name with words of several kinds: `order_ship_date` is an end, not an action."""
_REGEX_BY_KIND = {kind: _compile_words(words) for kind, words in _PATTERNS_BY_KIND.items()}
_WORDS_BY_MEANING = {
    "snapshot": "snapshot asof as valid effective eff end* from",
    "validity": "valid* effective eff gultig",
    "validity_end": "to until thru till bis fin hasta",
    "duration_end": "end ends ended ende stop* finish* out disch* checkout dropoff exit arriv*",
    "planned": "due required expir* sched* expected planned estimated promised commit* deadline maturity",
    "attribute_year": "model vintage manufact* publication production construct* bau* graduat* remod* blt",
    "catalog": "model make manufacturer title",
    "duration": "duration elapsed lap length spent",
    "measure": "amount price revenue sales cost total value population pop count size bytes phone mobile fax tel "
    "income gdp budget cap volume area weight height salary balance zip postal* postcode account score",
    "aggregate": "count cnt n num nb number total sum avg average mean max min distinct unique last latest lifetime",
    "running": "count cnt n nb avg average mean last latest lifetime ltv cumulative repeat returning since recency "
    "score rating views likes",
    "recency": "since recency last",
    "mention": "last first latest favo* preferred best next prev* signup",
    "event_table": "order transaction purchase payment sale click visit invoice rental trip ride claim ticket booking "
    "review comment post message call session match game race admission stay encounter event log loan",
    "object_table": "customer client user member person people patient player employee staff driver student author "
    "account product article store shop branch supplier vendor seller company organization subscriber "
    "household film movie book vehicle car kunde kunden cliente",
}
_REGEX_BY_MEANING = {meaning: _compile_words(words) for meaning, words in _WORDS_BY_MEANING.items()}
_SYNONYMS = dict.fromkeys(["dod", "died", "dead", "deceased", "expire"], "death")
_SYNONYMS |= {"paid": "pay", "repaid": "repay", "resolution": "resolve", "closure": "close"}
_STEM_SUFFIX = re.compile(r"(?<=\w{3})(?:ation|ment|ing|ion|ed|al|e|(?<!a)y|s)$")


@lru_cache(maxsize=1 << 16)
def split_name(name: str) -> NameTokens:
    """Return the tokens of `name` without accents or numbers, with `admittime` split into admit and time."""
    if name.lower() == "mm":  # After another word, it is a unit.
        return ("month",)
    unaccented = "".join(char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    return tuple(*_split_token(token) for token in tokenize_name(unaccented) if not token.isdigit())


def _split_token(token: str) -> NameTokens:
    match = None if _UNGLUED_WORDS.fullmatch(token) else _GLUED_WORD.fullmatch(token)
    return tuple(filter(None, match.groups())) if match else (token,)


@lru_cache(maxsize=1 << 16)
def get_subject(name: str) -> NameTokens:
    """Return the tokens that say what a time is of: birth for `year_of_birth`, and none for `yearID`."""
    return tuple(token for token in split_name(name) if token not in _GENERIC_WORDS)


@lru_cache(maxsize=1 << 16)
def get_part(name: str) -> str | None:
    """Return the part of a date that `name` denotes, such as "year" or "hour"."""
    parts = [_PART_BY_WORD[token] for token in split_name(name) if token in _PART_BY_WORD]
    if parts in (["month", "year"], ["week", "year"], ["day", "month"], ["hour", "day"]) and "of" in split_name(name):
        return parts[0]
    return parts[0] if len(parts) == 1 else None


def has_instant_name(name: str) -> bool:
    """Return whether `name` says that the column is a date or a time, as `order_date` and `created_at` do."""
    tokens = split_name(name)
    if not tokens or tokens[-2:] == ("to", "date"):
        return False
    return not _TIME_WORDS.isdisjoint(tokens) or (len(tokens) > 1 and tokens[-1] in ("at", "on"))


def has_time_name(name: str) -> bool:
    """Return whether `name` denotes an instant, a period, or something that happened, such as `created`."""
    if has_instant_name(name) or any(token in _PART_BY_WORD or token == "period" for token in split_name(name)):
        return True
    last_token = "".join(split_name(name)[-1:])
    is_participle = last_token.endswith("ed") and classify_time_name(name) != TimeKind.UNKNOWN
    return is_participle or last_token in (
        "t",
        "at",
        "ym",
        "stamp",
        "start",
        "end",
        "creation",
        "dob",
        "yyyymm",
        "yyyymmdd",
    )


def has_meaning(name: str | NameTokens, meaning: str) -> bool:
    """Return whether `name` has one of the words of `meaning`, a key of `_WORDS_BY_MEANING`."""
    return bool(_REGEX_BY_MEANING[meaning].search(" ".join(split_name(name) if isinstance(name, str) else name)))


@lru_cache(maxsize=1 << 16)
def classify_time_name(name: str, table_title: NameTokens = ()) -> TimeKind:
    """Return the kind of time that `name` indicates. The time of what the table lists is its event."""
    if not (subject := get_subject(name)):
        return TimeKind.GENERIC
    text = " ".join(subject)
    kind = next((kind for kind, regex in _REGEX_BY_KIND.items() if regex.search(text)), TimeKind.UNKNOWN)
    if len(subject) == 1 and table_title and not has_meaning(table_title[-1:], "object_table"):
        stem, title_stem = get_word_stem(singularize_token(subject[0])), get_word_stem(table_title[-1])
        if score_token_match(stem, title_stem) >= 0.8:
            return TimeKind.EVENT
    return kind


def get_word_stem(token: str) -> str:
    """Return what the inflections of `token` have in common: ship for `shipped`, `shipping` and `shipment`."""
    stem = _STEM_SUFFIX.sub("", _SYNONYMS.get(token, token))
    return stem[:-1] if len(stem) > 3 and stem[-1] == stem[-2] else stem


def is_attribute_year(name: str) -> bool:
    """Return whether a year with this `name` describes a thing, as `release_year` does, rather than dating a row."""
    return classify_time_name(name) in (TimeKind.BIRTH, TimeKind.START) or has_meaning(name, "attribute_year")
