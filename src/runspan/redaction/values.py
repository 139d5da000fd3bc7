"""Turns any Python value into bounded, masked data that JSON, UTF-8 and protobuf can all hold."""

import dataclasses
import math
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, MappingView
from functools import lru_cache
from itertools import islice
from typing import Any

from runspan.redaction import personal, records
from runspan.redaction.echoes import MAX_KNOWN_SECRETS, environment, remember_secret
from runspan.redaction.keys import Label, is_secret
from runspan.redaction.looks import MASK
from runspan.redaction.objects import answer_of, fields_of, scalar_for
from runspan.redaction.records import MAX_RECORD_FIELDS, VALUE_KEYS
from runspan.redaction.tables import Columns
from runspan.redaction.text import BUILT_IN, Redactor, cut
from runspan.redaction.text import WITHHELD as WITHHELD

MAX_DEPTH = 20
MAX_NAME_LEN = 256
MAX_ERROR_LEN = 4096
_MORE = "…"
_PROVIDER_ID = re.compile(r"(?:chatcmpl|cmpl|msg|resp|call|toolu|gen)[_-][\w-]{1,128}", re.ASCII)
_ITEMS_OF_EACH_FIELD = 16
_CONTEXT_OF_AN_END = 16_384
_ROOM_FOR_A_MARK = 24  # so that an error which is read again is not cut again
_KNOWN_BY = 6
_SMALLEST_CARD = 10**13

_PLAIN = Label.PLAIN
WholeKeys = Mapping[str, Callable[["Cleaner", str], str]]
_NO_KEYS: WholeKeys = {}


class Cleaner:
    """One tracer's rules for what may be recorded. With no redactor, values are only bounded."""

    def __init__(
        self, redactor: Redactor | None = BUILT_IN, max_len: int = 200, content_len: int = 0
    ) -> None:
        self.redactor = redactor
        self.max_len = max_len
        self.content_len = max(max_len, content_len)
        """The bound on a text in a tool's arguments or result, or in a run's query or reply."""
        self.withheld = 0
        """How many values could not be read or cleaned, and were left out."""

    def text(self, text: str, limit: int | None = None, known: Collection[str] = ()) -> str:
        """Free text: every rule applies."""
        limit = self.max_len if limit is None else limit
        if self.redactor is None:
            return cut(text, limit)
        return self.redactor.mask(text, limit, unlabelled=True, known=known, is_prose=True)

    def error(self, text: str, known: Collection[str] = (), limit: int = MAX_ERROR_LEN) -> str:
        """An error's message, kept from both ends, since its cause often comes last."""
        environment.read()
        limit = max(limit, self.max_len)
        half, left_out = limit // 2, 0
        # Each end is masked with the text around it, which may hold the label of a secret.
        if len(text) > 2 * (reach := half + _CONTEXT_OF_AN_END):
            text, left_out = f"{text[:reach]}\n{text[-reach:]}", len(text) - 2 * reach - 1
        text = self.text(text, 8 * len(text) + MAX_NAME_LEN, known)
        if len(text) <= limit + _ROOM_FOR_A_MARK and not left_out:
            return text
        return f"{text[:half]}…(+{max(len(text) - 2 * half, 0) + left_out})…{text[half:][-half:]}"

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
            return self.text(value, limit, () if known is None else known)
        characters = max(65_536, 4 * limit) if characters is None else characters
        known = set() if known is None else known
        before = known.copy() if known else ()
        walk, withheld = _Walk(self, limit, items, characters, known, whole), self.withheld
        cleaned = walk.clean(value, 0)
        if known and walk.missed_an_echo(known.difference(before)):
            self.withheld = withheld
            cleaned = _Walk(self, limit, items, characters, known, whole).clean(value, 0)
        return cleaned


def _has_option(words: Any) -> bool:
    return "-" in [word[:1] for word in words[1:32] if type(word) is str]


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
    known: set[str]
    whole: WholeKeys
    open_containers: list[int] = dataclasses.field(default_factory=list)
    texts: list[str] = dataclasses.field(default_factory=list)

    def missed_an_echo(self, learnt: set[str]) -> bool:
        """Whether a text was kept before the name that shows it to hold a secret was reached."""
        kept = "\n".join(self.texts) if learnt else ""
        return any(secret[:_KNOWN_BY] in kept for secret in learnt)

    def clean(self, value: Any, depth: int, unlabelled: bool = True) -> Any:
        self.items -= 1
        kind = type(value)
        if kind is str:
            if (redactor := self.cleaner.redactor) is None:
                value = cut(value, self.limit)
            elif (
                len(value) >= redactor.shortest_masked
                or len(value) > self.limit
                or not value.isascii()
            ):
                value = redactor.mask(
                    value, self.limit, unlabelled=unlabelled, known=self.known, is_prose=True
                )
                self.texts.append(value)
            self.characters -= len(value)
            return value
        if value is None or kind is bool:
            return value
        if kind is int:
            if -(2**63) <= value < 2**63:
                is_long = value >= _SMALLEST_CARD and unlabelled and self.cleaner.redactor
                return MASK if is_long and personal.is_card(str(value)) else value
            return str(value) if value.bit_length() <= 512 else f"<{value.bit_length()}-bit int>"
        if kind is float:
            return value if math.isfinite(value) else str(value)
        if id(value) in self.open_containers:
            return "<cycle>"
        if depth >= MAX_DEPTH:
            return "<too deep>"
        self.open_containers.append(id(value))
        try:
            if kind is dict and "last_message" not in value:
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
        if (answer := answer_of(value)) is not value:
            return self.clean(answer, depth + 1, unlabelled)
        if issubclass(kind, Mapping):
            return self._mapping(value, depth)
        if issubclass(kind, bytes | bytearray | memoryview):
            return f"<{len(value)} bytes>"
        if (fields := fields_of(value)) is not None:
            return self._mapping(fields, depth)
        return self.clean(scalar_for(value), depth + 1, unlabelled)

    def _mapping(self, mapping: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        cleaned: dict[str, Any] = {}
        cleaner, redactor = self.cleaner, self.cleaner.redactor
        whole = self.whole if depth == 0 else _NO_KEYS
        for key, value in mapping.items():
            if self.items <= 0 or self.characters <= 0:
                if depth or len(mapping) > MAX_RECORD_FIELDS:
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
            if redactor is None:
                cleaned[name] = self.clean(value, depth + 1)
                continue
            if key in VALUE_KEYS and (
                named := records.name_beside(mapping, key, redactor.label_of)
            ):
                key, label = named, redactor.label_of(named)
            if redactor.personal_key and (
                token := personal.token_under(key, value, redactor.personal_key)
            ):
                cleaned[name] = token
            elif (
                type(value) is list
                and label is _PLAIN
                and records.is_table(value)
                and (columns := records.columns_beside(mapping, value, redactor.label_of))
            ):
                cleaned[name] = self._sequence(value, depth + 1, True, columns)
            elif label is _PLAIN:
                cleaned[name] = self.clean(value, depth + 1)
            elif redactor.hides(key, value):
                cleaned[name] = self._hide(value)
            else:
                cleaned[name] = self.clean(value, depth + 1, label is not Label.IDENTIFIER)
        return cleaned

    def _sequence(
        self,
        sequence: Collection[Any],
        depth: int,
        unlabelled: bool,
        columns: Columns | None = None,
    ) -> list[Any]:
        if type(sequence) is tuple and (header := self._secret_header(sequence, depth)):
            return header
        cleaned: list[Any] = []
        redactor = self.cleaner.redactor
        items: Any = sequence
        first_row = 0
        if redactor is not None and type(sequence) in (list, tuple) and len(items) > 1:
            if type(items[0]) is str:
                if _has_option(items):
                    items = redactor.mask_command(items[: max(self.items, 0) + 1], self.known)
            elif not columns and records.is_table(items):
                columns, first_row = records.columns_above(items, redactor.label_of), 1
        before: object = None
        for item in items:
            if self.items <= 0 or self.characters <= 0:
                cleaned.append(f"{_MORE}+{len(sequence) - len(cleaned)} more")
                break
            if type(before) is str and redactor and redactor.hides_argument(before, item):
                cleaned.append(self._hide(item))
            elif columns and type(item) in (list, tuple):
                row = self._row(item, columns) if len(cleaned) >= first_row else item
                is_header = row is item and 0 not in columns
                cleaned.append(
                    self.clean(list(row) if is_header else tuple(row), depth + 1, unlabelled)
                )
            elif type(item) is list and (header := self._secret_header(item, depth + 1)):
                cleaned.append(header)
            else:
                cleaned.append(self.clean(item, depth + 1, unlabelled))
            before = item
        return cleaned

    def _row(self, row: Any, columns: Columns) -> list[Any]:
        cells = list(row)
        for index, (label, name) in columns.items():
            cell = cells[index] if index < len(cells) else None
            if (
                is_secret(label, name, cell)
                if type(cell) is str
                else label is Label.SECRET and type(cell) is int
            ):
                cells[index] = self._hide(cell)
        return cells

    def _secret_header(self, pair: Collection[Any], depth: int) -> list[Any] | None:
        """Most HTTP libraries list headers as tuples, which JSON turns into lists in a list."""
        if len(pair) == 2 and (redactor := self.cleaner.redactor):
            key, value = pair
            if type(key) is str and redactor.hides(key, value):
                return [self.clean(key, depth + 1), self._hide(value)]
        return None

    def _hide(self, value: object) -> str:
        self.items -= 1
        for secret in self._secrets_in(value):
            remember_secret(self.known, secret)
        return MASK

    def _secrets_in(self, value: Any) -> Iterable[Any]:
        """What may be echoed, of a value under a secret name."""
        kind, redactor = type(value), self.cleaner.redactor
        if kind is dict and redactor is not None:
            entries = islice(value.items(), MAX_KNOWN_SECRETS)
            return [item for key, item in entries if type(key) is str and redactor.hides(key, item)]
        if kind is list or kind is tuple:
            return value[:MAX_KNOWN_SECRETS]  # type: ignore[no-any-return]
        return [value]
