"""What the neighbours of a value say about it, in a record, a row or a list of arguments."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from runspan.redaction import keys
from runspan.redaction.hits import Hit
from runspan.redaction.keys import Label
from runspan.redaction.labelled import closing_quote
from runspan.redaction.looks import is_placeholder
from runspan.redaction.tables import Columns, LabelOf, secret_columns

MAX_RECORD_FIELDS = 32
_MAX_COLUMNS = 256


def _spellings(names: str) -> frozenset[str]:
    words = [name.split("_") for name in names.split()]
    titles = ["".join(map(str.title, each)) for each in words]
    snakes = names.split() + names.upper().split()
    return frozenset([*snakes, *titles, *[title[0].lower() + title[1:] for title in titles]])


VALUE_KEYS = _spellings(
    "value val values parameter_value string_value old new old_value new_value current_value"
    " default default_value before after input text setting"
)
_NAME_KEYS = _spellings(
    "name key field field_name parameter_name parameter_key param parameter setting variable"
    " variable_name var option property attribute label header column path loc selector"
    " element id type"
)
_QUOTE = r"""\\{0,7}+["']"""
_SIGN = rf"(?:{_QUOTE})?[ ]?[:=][ ]?"
_NEXT_FIELD = rf",?\s{{0,40}}+(?:{_QUOTE})?"
_VALUE_OPENS = re.compile(rf"[Vv]alue{_SIGN}({_QUOTE})")
_NAME_FOLLOWS = re.compile(
    rf"""{_QUOTE}(?:{_NEXT_FIELD}(?![Vv]alue)\w{{1,24}}+{_SIGN}
      (?:{_QUOTE}[^"'\\\n]{{0,80}}+{_QUOTE}|\w{{1,16}}+)){{0,3}}?
    {_NEXT_FIELD}(?:{"|".join(sorted(_NAME_KEYS))}){_SIGN}{_QUOTE}([\w.-]{{1,64}}+){_QUOTE}""",
    re.VERBOSE,
)


def before_names(text: str, label_of: LabelOf, only_sure: bool) -> Iterator[Hit]:
    """In text, the values that come before their names: {"value": "…", "name": "password"}."""
    is_secret = keys.is_surely_secret if only_sure else keys.is_secret
    end = 0
    while opened := _VALUE_OPENS.search(text, end):
        start = opened.end()
        end = after = closing_quote(text, start, opened[1], len(text))
        value = text[start:end]
        while named := _NAME_FOLLOWS.match(text, after):
            if is_secret(label_of(named[1]), named[1], value):
                if value and not is_placeholder(value):
                    yield Hit(start, end, is_stated=keys.is_unmistakable(named[1]))
                break
            after = named.end(1)


def name_beside(record: Mapping[Any, Any], key: str, label_of: LabelOf) -> str | None:
    """The secret name that a record gives the value under `key`: {"field": "pw", "value": …}."""
    if len(record) <= MAX_RECORD_FIELDS:
        for other, name in record.items():
            if other in _NAME_KEYS and other != key:
                name = name[-1] if type(name) in (list, tuple) and name else name
                if type(name) is str and label_of(name) not in (Label.PLAIN, Label.IDENTIFIER):
                    # A path names a file, whose text is no secret for that.
                    if keys.is_name(name) and not (
                        key == "text" and other in ("path", "name", "id")
                    ):
                        return name
    return None


def is_table(value: Any) -> bool:
    kind = type(value)
    return (kind is list or kind is tuple) and len(value) > 0 and type(value[0]) in (list, tuple)


def columns_beside(record: Mapping[Any, Any], rows: Sequence[Any], label_of: LabelOf) -> Columns:
    """The secret columns of `rows`, if another field of the record lists their names."""
    if len(record) <= MAX_RECORD_FIELDS and 0 < len(rows[0]) <= _MAX_COLUMNS:
        for header in record.values():
            if header is not rows and type(header) in (list, tuple) and len(header) == len(rows[0]):
                if columns := secret_columns(list(map(_name_of_column, header)), label_of):
                    return columns
    return {}


def _name_of_column(column: Any) -> object:
    """Drivers describe a column by a tuple that starts with its name, and APIs by a record."""
    if type(column) is dict:
        return column.get("name", column.get("Name"))
    return column[0] if type(column) in (list, tuple) and column else column


def columns_above(rows: Sequence[Any], label_of: LabelOf) -> Columns:
    """The secret columns of `rows`, if the first of them is a header."""
    if (
        len(rows) < 2
        or len(rows[0]) > _MAX_COLUMNS
        or not all(type(name) is str for name in rows[0])
    ):
        return {}
    columns = secret_columns(rows[0], label_of)
    if 0 in columns:  # it may be the first of several names and values
        columns[0] = Label.LIKELY, columns[0][1]
    return columns
