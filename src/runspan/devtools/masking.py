"""Masks the secrets that a trace's writer left in. Nothing leaves a source without passing here."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

import orjson

from runspan.redaction.spans import clean_span
from runspan.redaction.text import cut
from runspan.redaction.values import Cleaner
from runspan.spans import Span

MAX_TEXT = 32_000
"""Characters kept of one value."""
_MAX_QUOTE = 300
_MAX_FIELDS = 2000
_NAME_FIELDS = frozenset({"model", "tool", "status", "error_type", "finish_reason"})
_CLEANER, _BRIEF = Cleaner(max_len=MAX_TEXT), Cleaner(max_len=1)


def mask_name(name: object) -> str | None:
    return _CLEANER.name(name) if type(name) is str else None


def mask_value(value: object, known: set[str] | None = None) -> Any:
    return _CLEANER.value(value, known=known)


def mask_fields(fields: dict[str, Any], known: set[str]) -> dict[str, Any]:
    """A flat event's fields, one by one, so that a huge value cannot crowd out the others."""
    masked: dict[str, Any] = {}
    for key, value in islice(fields.items(), _MAX_FIELDS):
        if key in _NAME_FIELDS and type(value) is str:
            masked[key] = _CLEANER.name(value)
        else:
            masked |= mask_value({key: value}, known)
    return masked


def quote(value: object, limit: int = _MAX_QUOTE) -> str:
    """Any value as short, masked text."""
    if type(value) is not str:
        value = orjson.dumps(_CLEANER.value(value, limit=limit, items=50)).decode()
    return _CLEANER.text(value, limit)


def quote_ends(value: object, limit: int = _MAX_QUOTE) -> str:
    """As `quote`, but a long text loses its middle, since an error's cause often comes last."""
    return _BRIEF.error(value, limit=limit) if type(value) is str else quote(value, limit)


def quote_pairs(pairs: Iterable[tuple[str, Any]], limit: int) -> str:
    """Values are masked under their keys, which tell an id from a token."""
    return ", ".join(
        f"{key}={value if type(value) is str else cut(orjson.dumps(value).decode(), limit)}"
        for pair in pairs
        for key, value in _CLEANER.value(dict([pair]), limit=limit, items=50).items()
    )


def mask_spans(spans: Iterable[Span]) -> list[Span]:
    given = list(spans)
    return in_any_order(lambda known: [clean_span(span, _CLEANER, known) for span in given])


def in_any_order(mask_all: Callable[[set[str]], list[Span]]) -> list[Span]:
    """Spans in which a secret that any of them gives away is masked, before that one or after."""
    known: set[str] = set()
    spans = mask_all(known)
    return mask_all(known) if known else spans
