"""Turns any Python value into bounded, masked data that JSON, UTF-8 and protobuf can all hold."""

import dataclasses
import math
import numbers
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, MappingView
from enum import Enum
from functools import lru_cache
from itertools import islice
from types import SimpleNamespace
from typing import Any

from runspan.redaction.keys import Label
from runspan.redaction.labelled import MASK
from runspan.redaction.text import BUILT_IN, Redactor, cut

MAX_DEPTH = 20
MAX_NAME_LEN = 256
WITHHELD = "<withheld>"
_MORE = "…"
_PROVIDER_ID = re.compile(r"(?:chatcmpl|cmpl|msg|resp|call|toolu|gen)[_-][\w-]{1,128}", re.ASCII)
_SHORTEST_KNOWN_SECRET = 6
_MAX_KNOWN_SECRETS = 256
_ECHO_PREFIX = 128
_MAX_RECORD_FIELDS = 32
_ITEMS_OF_EACH_FIELD = 16
# The key of a value, and the keys that may name it: {"name": "TOKEN", "value": …}.
_NAMED_BY = {
    "value": ("name", "key"),
    "Value": ("Name", "Key"),
    "ParameterValue": ("ParameterName", "ParameterKey"),
}
# Other classes are shown by name alone: repr() may run a query, block, or spell out a key.
_PRINTABLE_MODULES = frozenset(
    {"datetime", "decimal", "fractions", "uuid", "pathlib", "ipaddress", "zoneinfo"}
)

_PLAIN = Label.PLAIN
WholeKeys = Mapping[str, Callable[["Cleaner", str], str]]
_NO_KEYS: WholeKeys = {}


class Cleaner:
    """One tracer's rules for what may be recorded. With no redactor, values are only bounded."""

    def __init__(self, redactor: Redactor | None = BUILT_IN, max_len: int = 200) -> None:
        self.redactor = redactor
        self.max_len = max_len
        self.withheld = 0
        """How many values could not be read or cleaned, and were left out."""

    def text(self, text: str, limit: int | None = None, known: Iterable[str] = ()) -> str:
        """Free text: every rule applies."""
        limit = self.max_len if limit is None else limit
        if self.redactor is None:
            return cut(text, limit)
        return self.redactor.mask(text, limit, unlabelled=True, known=known)

    def name(self, name: str) -> str:
        """A key, or the name of a tool, run or user: never taken for a token by its look alone."""
        if type(name) is str and len(name) <= MAX_NAME_LEN:
            return _mask_short_name(self.redactor, name)
        return _mask_name(self.redactor, self._as_text(name))

    def identifier(self, name: str) -> str:
        """A model's name or a provider's id, which a user's own patterns do not touch either."""
        if type(name) is str and len(name) <= MAX_NAME_LEN:
            return _mask_short_name(self.redactor and BUILT_IN, name)
        return _mask_name(self.redactor and BUILT_IN, self._as_text(name))

    def _as_text(self, name: object) -> str:
        """An id may be a number, a UUID or an enum."""
        return str(name if type(name) is str else self.value(name, limit=MAX_NAME_LEN, items=20))

    def unique_identifier(self, name: str) -> str:
        """An id that is never seen twice, and so is not worth remembering."""
        if type(name) is str and _PROVIDER_ID.fullmatch(name):
            return name
        return _mask_name(self.redactor and BUILT_IN, self._as_text(name))

    def value(
        self,
        value: object,
        *,
        limit: int | None = None,
        items: int = 2000,
        characters: int | None = None,
        known: set[str] | None = None,
        whole: WholeKeys = _NO_KEYS,
    ) -> Any:
        """A copy of `value` with at most `items` parts and about `characters` of text in all.

        Secrets in `known` are masked wherever they appear; those found under keys join it.
        `whole` says how to clean the text under some top-level keys, which is not cut short.
        """
        limit = self.max_len if limit is None else limit
        if type(value) is str:
            return self.text(value, limit, tuple(known) if known else ())
        characters = max(65_536, 4 * limit) if characters is None else characters
        walk, withheld = _Walk(self, limit, items, characters, known, whole), self.withheld
        cleaned = walk.clean(value, 0)
        if walk.missed_an_echo:
            self.withheld = withheld
            cleaned = _Walk(self, limit, items, characters, known, whole).clean(value, 0)
        return cleaned


def _mask_name(redactor: Redactor | None, name: str) -> str:
    return cut(name, MAX_NAME_LEN) if redactor is None else redactor.mask(name, MAX_NAME_LEN)


def _read_key(redactor: Redactor | None, key: str) -> tuple[str, Label]:
    return _mask_name(redactor, key), redactor.label_of(key[-MAX_NAME_LEN:]) if redactor else _PLAIN


_mask_short_name = lru_cache(maxsize=4096)(_mask_name)
_read_short_key = lru_cache(maxsize=4096)(_read_key)


@dataclasses.dataclass(slots=True)
class _Walk:
    """One pass over a value. `items` and `characters` count down what it may still keep."""

    cleaner: Cleaner
    limit: int
    items: int
    characters: int
    known: set[str] | None
    whole: WholeKeys
    open_containers: list[int] = dataclasses.field(default_factory=list)
    texts: list[str] = dataclasses.field(default_factory=list)
    missed_an_echo: bool = False
    """A text was cleaned before the name that shows it to hold a secret was reached."""

    def clean(self, value: Any, depth: int, unlabelled: bool = True) -> Any:
        self.items -= 1
        kind = type(value)
        if kind is str:
            if (redactor := self.cleaner.redactor) is None:
                value = cut(value, self.limit)
            else:
                self.texts.append(value)
                known = tuple(self.known) if self.known else ()
                value = redactor.mask(value, self.limit, unlabelled=unlabelled, known=known)
            self.characters -= len(value)
            return value
        if value is None or kind is bool:
            return value
        if kind is int:
            if -(2**63) <= value < 2**63:
                return value
            return str(value) if value.bit_length() <= 512 else f"<{value.bit_length()}-bit int>"
        if kind is float:
            return value if math.isfinite(value) else str(value)
        if id(value) in self.open_containers:
            return "<cycle>"
        if depth >= MAX_DEPTH:
            return "<too deep>"
        self.open_containers.append(id(value))
        try:
            if kind is dict:
                return self._mapping(value, depth)
            return self._other(value, depth, unlabelled)
        except Exception:  # the value's own code failed, or another thread changed it
            self.cleaner.withheld += 1
            return WITHHELD
        finally:
            self.open_containers.pop()

    def _other(self, value: Any, depth: int, unlabelled: bool) -> Any:
        kind = type(value)  # isinstance() would ask a lazy proxy for its __class__, and wake it
        if issubclass(kind, list | tuple | set | frozenset | deque | MappingView):
            if issubclass(kind, tuple) and hasattr(kind, "_fields"):
                return self._mapping(dict(zip(value._fields, value, strict=True)), depth)
            return self._sequence(value, depth, unlabelled)
        if issubclass(kind, Mapping):
            return self._mapping(value, depth)
        if issubclass(kind, bytes | bytearray | memoryview):
            return f"<{len(value)} bytes>"
        if (fields := _fields_of(value)) is not None:
            return self._mapping(fields, depth)
        return self.clean(_scalar_for(value), depth + 1, unlabelled)

    def _mapping(self, mapping: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        cleaned: dict[str, Any] = {}
        cleaner, redactor = self.cleaner, self.cleaner.redactor
        whole = self.whole if depth == 0 else _NO_KEYS
        for key, value in mapping.items():
            if self.items <= 0 or self.characters <= 0:
                if depth or len(mapping) > _MAX_RECORD_FIELDS:
                    for name, clean in whole.items():
                        if type(text := mapping.get(name)) is str:
                            cleaned[name] = clean(cleaner, text)
                    cleaned[_MORE] = f"+{len(mapping) - len(cleaned)} more"
                    break
                # One large argument or field must not crowd out those after it.
                self.items, self.characters = _ITEMS_OF_EACH_FIELD, MAX_NAME_LEN
            if type(key) is not str:
                key = (
                    key.decode("latin-1") if type(key) is bytes else str(self.clean(key, depth + 1))
                )
            name, label = (_read_short_key if len(key) <= MAX_NAME_LEN else _read_key)(
                redactor, key
            )
            self.characters -= len(name)
            if name in cleaned:  # two keys that mask or print alike
                name = f"{name}#{len(cleaned)}"
            if key in whole and type(value) is str:
                cleaned[name] = whole[key](cleaner, value)
                continue
            if key in _NAMED_BY:
                first, second = _NAMED_BY[key]
                if type(named := mapping.get(first, mapping.get(second))) is str:
                    key, label = named, _read_key(redactor, named)[1]
            if label is _PLAIN:
                cleaned[name] = self.clean(value, depth + 1)
            elif redactor is not None and redactor.hides(key, value):
                cleaned[name] = self._hide(value)
            else:
                cleaned[name] = self.clean(value, depth + 1, label is not Label.IDENTIFIER)
        return cleaned

    def _sequence(self, sequence: Collection[Any], depth: int, unlabelled: bool) -> list[Any]:
        if type(sequence) is tuple and (header := self._secret_header(sequence, depth)):
            return header
        cleaned: list[Any] = []
        redactor = self.cleaner.redactor
        before: object = None
        for item in sequence:
            if self.items <= 0 or self.characters <= 0:
                cleaned.append(f"{_MORE}+{len(sequence) - len(cleaned)} more")
                break
            if type(before) is str and redactor and redactor.hides_argument(before, item):
                cleaned.append(self._hide(item))
            elif type(item) is list and (header := self._secret_header(item, depth + 1)):
                cleaned.append(header)
            else:
                cleaned.append(self.clean(item, depth + 1, unlabelled))
            before = item
        return cleaned

    def _secret_header(self, pair: Collection[Any], depth: int) -> list[Any] | None:
        """Most HTTP libraries list headers as tuples, which JSON turns into lists in a list."""
        if len(pair) == 2 and (redactor := self.cleaner.redactor):
            key, value = pair
            if type(key) is str and redactor.hides(key, value):
                return [self.clean(key, depth + 1), self._hide(value)]
        return None

    def _hide(self, value: object) -> str:
        self.items -= 1
        if self.known is not None:
            for secret in self._secrets_in(value):
                if remember_secret(self.known, secret) and not self.missed_an_echo:
                    start, end = secret[:_ECHO_PREFIX], self.limit + _ECHO_PREFIX
                    self.missed_an_echo = any(text.find(start, 0, end) >= 0 for text in self.texts)
        return MASK

    def _secrets_in(self, value: Any) -> Iterable[Any]:
        """What may be echoed, of a value under a secret name."""
        kind, redactor = type(value), self.cleaner.redactor
        if kind is dict and redactor is not None:
            entries = islice(value.items(), _MAX_KNOWN_SECRETS)
            return [item for key, item in entries if type(key) is str and redactor.hides(key, item)]
        if kind is list or kind is tuple:
            return value[:_MAX_KNOWN_SECRETS]  # type: ignore[no-any-return]
        if kind is str and value.startswith(("Bearer ", "Basic ", "Token ")):
            return [value.partition(" ")[2]]
        return [value]


def remember_secret(known: set[str], value: object) -> bool:
    """Whether `value` is new to `known`, and long enough to be told from ordinary text."""
    if type(value) is not str or not _SHORTEST_KNOWN_SECRET <= len(value) <= 4096 or value in known:
        return False
    if len(known) >= _MAX_KNOWN_SECRETS:
        known.pop()
    known.add(value)
    return True


def _fields_of(value: Any) -> dict[str, Any] | None:
    """The fields of a record type, less those that its author hid from repr()."""
    kind = type(value)
    if kind is SimpleNamespace:
        return dict(vars(value))
    if dataclasses.is_dataclass(kind):
        shown = [field.name for field in dataclasses.fields(kind) if field.repr]
    elif isinstance(fields := getattr(kind, "__pydantic_fields__", None), dict):
        shown = [name for name, field in fields.items() if field.repr]
    elif attributes := getattr(kind, "__attrs_attrs__", None):
        shown = [field.name for field in attributes if field.repr]
    else:
        return None
    # Reading through __dict__ where there is one keeps an ORM from loading a relation.
    stored = getattr(value, "__dict__", None)
    if stored:
        return {name: stored[name] for name in shown if name in stored}
    return {name: getattr(value, name, None) for name in shown}


def _scalar_for(value: Any) -> object:
    kind = type(value)
    if kind.__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        return str(value) if value.dtype.kind in "Mm" else value.item()  # times have no such type
    if issubclass(kind, Enum):
        return value.value
    if issubclass(kind, str):
        return str.__str__(value)
    if issubclass(kind, BaseException):
        return f"{kind.__name__}: {value}"
    if kind in (complex, range) or any(
        base.__module__.partition(".")[0] in _PRINTABLE_MODULES for base in kind.__mro__
    ):
        return str(value)
    if issubclass(kind, numbers.Integral):
        return int(value)
    if issubclass(kind, numbers.Real):
        return float(value)
    return f"<{kind.__name__}>"
