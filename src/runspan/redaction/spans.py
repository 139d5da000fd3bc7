"""Masks and bounds a span whose values runspan did not set itself."""

from dataclasses import replace

import orjson

from runspan import conventions as names
from runspan.redaction.values import MAX_ERROR_LEN, Cleaner
from runspan.spans import Attributes, Scope, Span, SpanEvent, parsed

MAX_TEXT_LEN = 16_384
"""Of one text in a prompt or reply."""
MAX_ATTRIBUTE_LEN = 131_072

_OURS = ("gen_ai.", "runspan.")
_CONTENT = (names.INPUT_MESSAGES, names.OUTPUT_MESSAGES, names.SYSTEM_INSTRUCTIONS)
_LIMITS = dict.fromkeys((*_CONTENT, names.TOOL_DEFINITIONS), MAX_TEXT_LEN)
_ERRORS = {names.EXCEPTION_MESSAGE: MAX_ERROR_LEN, names.EXCEPTION_STACKTRACE: MAX_TEXT_LEN}
# These are cut as they are on our own spans.
_LIMITS[names.RETRIEVAL_QUERY] = 0
_OF_A_CALL = (names.TOOL_ARGUMENTS, names.TOOL_RESULT, names.RUN_QUERY, names.RUN_REPLY)
NAMES = frozenset(
    {names.OPERATION, names.PROVIDER, names.AGENT_NAME, names.TOOL_NAME, names.ERROR_TYPE}
    | {names.STATUS, names.STEP_TYPE, names.USER_ID, names.CONVERSATION_ID, names.RUN_GROUP_ID}
)
IDENTIFIERS = {names.REQUEST_MODEL, names.RESPONSE_MODEL, names.RESPONSE_ID, names.TOOL_CALL_ID}
# A route such as /home/feed is no folder.
NEVER_MASKED = {names.RUN_ID, names.ROOT_RUN_ID, names.PARENT_RUN_ID, "http.route"}


def clean_span(span: Span, cleaner: Cleaner, known: set[str], limit: int = 0) -> Span:
    """A copy, with text cut at `limit` or the cleaner's own, whichever is longer.

    `known` gathers the values under secret names, to be masked wherever else they turn up.
    """

    def clean(attributes: Attributes) -> Attributes:
        return _clean(attributes, cleaner, known, limit) if attributes else attributes

    name = cleaner.name
    return replace(
        span,
        name=name(span.name),
        attributes=clean(span.attributes),
        events=tuple(
            SpanEvent(name(what), at, clean(details)) for what, at, details in span.events
        ),
        links=tuple(
            link._replace(attributes=clean(link.attributes), trace_state=name(link.trace_state))
            for link in span.links
        ),
        error=span.error and cleaner.error(span.error, known),
        trace_state=span.trace_state and name(span.trace_state),
        resource=clean(span.resource),
        scope=span.scope and Scope(*map(name, span.scope)),
    )


def _clean(attributes: Attributes, cleaner: Cleaner, known: set[str], limit: int) -> Attributes:
    """One at a time, so that a huge value cannot crowd out the others."""
    cleaned: Attributes = {}
    for key, value in attributes.items():
        kind, longest = type(value), max(_LIMITS.get(key, limit), cleaner.max_len)
        if key in _OF_A_CALL:
            longest = max(cleaner.content_len, 0 if key.startswith("gen_ai.") else longest)
        if key in NEVER_MASKED or (kind in (int, float) and key.startswith(_OURS)):
            cleaned[key] = value
        elif kind is str and (key in NAMES or key in IDENTIFIERS):
            cleaned[key] = cleaner.name(value) if key in NAMES else cleaner.identifier(value)
        elif kind is str and key in _ERRORS:
            cleaned[key] = cleaner.error(value, known, _ERRORS[key])
        else:
            # JSON text is cleaned as what it holds, so that its keys are judged and it stays valid.
            is_json = kind is str and key.startswith(_OURS) and value.startswith(("{", "["))
            held = parsed(value) if is_json else list(value) if kind is tuple else value
            room = MAX_ATTRIBUTE_LEN if longest >= MAX_TEXT_LEN else None
            pair = cleaner.value({key: held}, limit=longest, characters=room, known=known)
            ((name, clean),) = pair.items()
            if is_json and held is not value:
                clean = orjson.dumps(clean).decode()
            cleaned[name] = tuple(clean) if kind is tuple and type(clean) is list else clean
    return cleaned
