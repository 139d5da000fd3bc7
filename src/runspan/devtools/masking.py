"""Masks the secrets that a trace's writer left in. Nothing leaves a source without passing here."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

import orjson

from runspan import conventions as names
from runspan.redaction.text import cut
from runspan.redaction.values import Cleaner
from runspan.spans import Attributes, Span, SpanEvent

MAX_TEXT = 32_000
"""Characters kept of one value."""
_MAX_QUOTE = 300
_MAX_FIELDS = 2000
_NAME_FIELDS = frozenset({"model", "tool", "status", "error_type", "finish_reason"})
_OURS = ("gen_ai.", "runspan.")
_CLEANER = Cleaner(max_len=MAX_TEXT)
_JSON_VALUES = frozenset(
    {names.FIELDS, names.TOOL_ARGUMENTS, names.RUN_METADATA, names.TOOL_DEFINITIONS}
    | {names.INPUT_MESSAGES, names.OUTPUT_MESSAGES, names.SYSTEM_INSTRUCTIONS}
)
_NAMES = frozenset(
    {names.OPERATION, names.PROVIDER, names.AGENT_NAME, names.TOOL_NAME, names.ERROR_TYPE}
    | {names.REQUEST_MODEL, names.RESPONSE_MODEL, names.RESPONSE_ID, names.TOOL_CALL_ID}
    | {names.STATUS, names.STEP_TYPE, names.USER_ID, names.CONVERSATION_ID, names.RUN_GROUP_ID}
)
_RUN_IDS = frozenset({names.RUN_ID, names.ROOT_RUN_ID, names.PARENT_RUN_ID})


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


def quote_pairs(pairs: Iterable[tuple[str, Any]], limit: int) -> str:
    """Values are masked under their keys, which tell an id from a token."""
    return ", ".join(
        f"{key}={value if type(value) is str else cut(orjson.dumps(value).decode(), limit)}"
        for pair in pairs
        for key, value in _CLEANER.value(dict([pair]), limit=limit, items=50).items()
    )


def mask_span(span: Span, known: set[str]) -> Span:
    """`known` gathers the values under secret names, to be masked wherever else they turn up."""
    attributes = _mask_attributes(span.attributes, known)
    events = tuple(
        SpanEvent(_CLEANER.name(name), time_ns, _mask_attributes(details, known))
        for name, time_ns, details in span.events
    )
    return replace(
        span,
        name=_CLEANER.name(span.name),
        attributes=attributes,
        events=events,
        error=span.error and mask_value(span.error, known),
        trace_state=span.trace_state and _CLEANER.name(span.trace_state),
        resource=_mask_attributes(span.resource, known),
    )


def _mask_attributes(attributes: Attributes, known: set[str]) -> Attributes:
    masked: Attributes = {}
    for key, value in attributes.items():
        if key in _RUN_IDS or (type(value) in (int, float) and key.startswith(_OURS)):
            masked[key] = value
        elif key in _NAMES and type(value) is str:
            masked[key] = _CLEANER.name(value)
        elif key in _JSON_VALUES or (
            key == names.TOOL_RESULT and names.RESULT_IS_JSON in attributes
        ):
            masked[key] = _mask_json(value, known)
        else:
            masked |= mask_value({key: value}, known)
    return masked


def _mask_json(text: Any, known: set[str]) -> Any:
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        return mask_value(text, known)
    return orjson.dumps(mask_value(value, known)).decode()
