"""Makes a span fit UTF-8 and 64-bit numbers, so that one odd span cannot cost a whole batch."""

from dataclasses import replace
from typing import Any

from runspan.redaction.text import cut
from runspan.spans import Attributes, Scope, Span, SpanEvent

_LARGEST = 2**63 - 1


def repaired(span: Span) -> Span:
    return replace(
        span,
        name=cut(span.name, None),
        start_ns=fit_time(span.start_ns),
        end_ns=fit_time(span.end_ns),
        attributes=fit_attributes(span.attributes),
        events=tuple(
            SpanEvent(cut(name, None), fit_time(time_ns), fit_attributes(attributes))
            for name, time_ns, attributes in span.events
        ),
        error=span.error and cut(span.error, None),
        resource=fit_attributes(span.resource),
        scope=span.scope and Scope(*[cut(text, None) for text in span.scope]),
        links=tuple(
            link._replace(attributes=fit_attributes(link.attributes)) for link in span.links
        ),
    )


def fit_time(time_ns: int) -> int:
    return min(max(int(time_ns), 0), _LARGEST)


def fit_attributes(attributes: Attributes, max_len: int | None = None) -> Attributes:
    return {
        key if key.isascii() else cut(key, None): _fit(value, max_len)
        for key, value in attributes.items()
    }


def _fit(value: Any, max_len: int | None) -> Any:
    kind = type(value)
    if kind is str:
        return value[:max_len] if value.isascii() else cut(value[:max_len], None)
    if kind is int:
        return value if -_LARGEST - 1 <= value <= _LARGEST else f"<{value.bit_length()}-bit int>"
    if kind is tuple or kind is list:
        return tuple([_fit(item, max_len) for item in value])
    return value
