"""Reads spans from OTLP/JSON. It needs no protobuf, so it works without the `otel` extra."""

import base64
import string
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from runspan.spans import Attributes, Scope, Span, SpanEvent, SpanLink
from runspan.usage.tokens import as_dict, as_list

KINDS = ("UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER")
"""In the order of OTLP's numbers."""
TRACE_FLAGS, KNOWS_IF_REMOTE, IS_REMOTE = 0xFF, 0x100, 0x200
"""The parts of a span's `flags`. The last two are about its parent."""
MALFORMED = (AttributeError, LookupError, TypeError, ValueError, ArithmeticError)
"""What reading raises where a field is missing or of the wrong kind."""


def resource_groups(request: Any) -> Sequence[Any]:
    """A request's spans by resource. Empty if it is not OTLP/JSON."""
    get = as_dict(as_dict(request).get("result") or request).get  # as Jaeger's /api/v3 wraps it
    return as_list(get("resourceSpans")) or as_list(get("batches"))  # the second is Tempo's


def listed_spans(request: Any) -> Iterator[tuple[Any, Attributes, Scope]]:
    """The arguments of `decode_span` for each span, so that a bad one need not cost the rest."""
    for group in map(as_dict, resource_groups(request)):
        resource: Attributes = {}
        for pair in as_list(as_dict(group.get("resource")).get("attributes")):
            with suppress(*MALFORMED, RecursionError):
                resource |= _attributes([pair])
        for scoped in map(as_dict, as_list(group.get("scopeSpans"))):
            named = as_dict(scoped.get("scope"))
            scope = Scope(str(named.get("name") or ""), str(named.get("version") or ""))
            for given in as_list(scoped.get("spans")):
                yield given, resource, scope


def decode_span(given: Any, resource: Attributes, scope: Scope) -> Span:
    """One span. Raises one of `MALFORMED`, or RecursionError."""
    status, kind = given.get("status") or {}, given.get("kind") or 0
    code, flags = status.get("code"), int(given.get("flags") or 0)
    return Span(
        str(given.get("name", "")),
        hex_id(given["traceId"], 32),
        hex_id(given["spanId"], 16),
        hex_id(given["parentSpanId"], 16) if given.get("parentSpanId") else None,
        nanoseconds(given["startTimeUnixNano"]),
        nanoseconds(given["endTimeUnixNano"]),
        _attributes(given.get("attributes")),
        events=tuple(map(_event, given.get("events") or ())),
        error=str(status.get("message", "")) if code in (2, "STATUS_CODE_ERROR") else None,
        kind=KINDS[kind or 1] if type(kind) is int else str(kind).removeprefix("SPAN_KIND_"),
        trace_state=str(given.get("traceState", "")),
        resource=resource,
        scope=scope,
        links=tuple(map(_link, given.get("links") or ())),
        # Many writers leave the trace's flags out, and a span that was exported was sampled.
        trace_flags=flags & TRACE_FLAGS or 1,
        parent_is_remote=bool(flags & IS_REMOTE),
        marked_ok=code in (1, "STATUS_CODE_OK"),
    )


def _event(given: Any) -> SpanEvent:
    time_ns = nanoseconds(given.get("timeUnixNano", 0))
    return SpanEvent(str(given["name"]), time_ns, _attributes(given.get("attributes")))


def _link(given: Any) -> SpanLink:
    """A link may lack ids, and be there for its attributes alone."""
    return SpanLink(
        hex_id(given.get("traceId") or "0" * 32, 32),
        hex_id(given.get("spanId") or "0" * 16, 16),
        _attributes(given.get("attributes")),
        str(given.get("traceState", "")),
    )


def _attributes(pairs: Any) -> Attributes:
    return {str(pair["key"]): _value(pair.get("value")) for pair in pairs or ()}


def _value(value: Any) -> Any:
    for kind, given in (value or {}).items():
        if kind == "arrayValue":
            return [_value(item) for item in given.get("values") or ()]
        if kind == "kvlistValue":
            return _attributes(given.get("values"))
        return int(given) if kind == "intValue" else given
    return None


def hex_id(given: str, digits: int) -> str:
    """An id in lower-case hex. OTLP/JSON has hex, but protobuf's own JSON printer writes base64."""
    if len(given) != digits or given.strip(string.hexdigits):
        given = base64.b64decode(given, validate=True).hex()
    if len(given) != digits:
        raise ValueError("an id of the wrong length")
    return given.lower()


def nanoseconds(given: Any, unit: int = 1) -> int:
    """A time that was given in steps of `unit` nanoseconds."""
    time_ns = int(given) * unit
    if not 0 <= time_ns < 2**63:
        raise ValueError("a time out of range")
    return time_ns
