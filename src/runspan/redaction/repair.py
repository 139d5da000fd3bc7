"""Makes a span fit UTF-8 and 64-bit numbers, so that one odd span cannot cost a whole batch."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from runspan.redaction.text import cut
from runspan.redaction.values import MAX_DEPTH, WITHHELD
from runspan.spans import Attributes, Scope, Span, SpanEvent, SpanLink

_LARGEST = 2**63 - 1


def repaired(span: Span) -> Span:
    return replace(
        span,
        name=cut(span.name, None),
        start_ns=_fit_time(span.start_ns),
        end_ns=_fit_time(span.end_ns),
        attributes=fit_attributes(span.attributes),
        events=tuple(
            SpanEvent(cut(name, None), _fit_time(time_ns), fit_attributes(attributes))
            for name, time_ns, attributes in span.events
        ),
        error=span.error and cut(span.error, None),
        trace_state=cut(span.trace_state, None),
        resource=fit_attributes(span.resource),
        scope=span.scope and fit_scope(span.scope),
        links=tuple(
            SpanLink(trace_id, span_id, fit_attributes(attributes), cut(trace_state, None))
            for trace_id, span_id, attributes, trace_state in span.links
        ),
    )


def _fit_time(time_ns: int) -> int:
    return min(max(int(time_ns), 0), _LARGEST)


def fit_scope(scope: Scope) -> Scope:
    return Scope(cut(scope.name, None), cut(scope.version, None))


def fit_attributes(attributes: Mapping[Any, Any], depth: int = 0) -> Attributes:
    return {cut(str(key), None): _fit(value, depth) for key, value in attributes.items()}


def _fit(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return cut(value, None)
    if isinstance(value, int) and not -_LARGEST - 1 <= value <= _LARGEST:
        return f"<{value.bit_length()}-bit int>"
    if isinstance(value, tuple | list):
        return tuple([_fit(item, depth + 1) for item in value]) if depth < MAX_DEPTH else WITHHELD
    if isinstance(value, Mapping):
        return fit_attributes(value, depth + 1) if depth < MAX_DEPTH else WITHHELD
    return value
