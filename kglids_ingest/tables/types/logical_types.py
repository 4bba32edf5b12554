"""The types that a column can have, independent of any file format or dtype backend."""

from enum import StrEnum


class LogicalType(StrEnum):
    """A column's type. Each member equals its value, which the graph stores as `data:hasDataType`.

    Attributes
    ----------
    INT, FLOAT, BOOLEAN, DATE
        Columns in which every non-null cell parses as that type. `DATE` includes timestamps.
    NAMED_ENTITY
        Capitalized names, such as those of people or cities.
    NATURAL_LANGUAGE_TEXT
        Text that mostly has four words or more.
    STRING
        Any other text, including digit codes such as `00501`.
    """

    INT = "int"
    FLOAT = "float"
    BOOLEAN = "boolean"
    DATE = "date"
    STRING = "string"
    NAMED_ENTITY = "named_entity"
    NATURAL_LANGUAGE_TEXT = "natural_language_text"


NUMERIC_TYPES = frozenset({LogicalType.INT, LogicalType.FLOAT})
TEXT_TYPES = frozenset({LogicalType.STRING, LogicalType.NAMED_ENTITY, LogicalType.NATURAL_LANGUAGE_TEXT})
