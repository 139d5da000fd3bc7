"""Reads trace headers in whatever form a web framework holds them, and writes them."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

from opentelemetry import baggage, trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, SpanContext

from runspan.guard import warn_once

_MAX_HEADER_LEN = 8192
_LIST_HEADERS = ("tracestate", "baggage")


def _propagator() -> Any:
    return _propagator_getter()()


@cache
def _propagator_getter() -> Callable[[], Any]:
    try:
        from opentelemetry.propagate import get_global_textmap  # it loads OTEL_PROPAGATORS
    except Exception:
        from opentelemetry.baggage.propagation import W3CBaggagePropagator
        from opentelemetry.propagators.composite import CompositePropagator
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        warn_once("OTEL_PROPAGATORS names one that cannot be loaded, so W3C's headers are used")
        w3c = CompositePropagator([TraceContextTextMapPropagator(), W3CBaggagePropagator()])
        return lambda: w3c
    return get_global_textmap


def trace_headers(carrier: object) -> dict[str, str]:
    """The configured propagators' fields in `carrier`, by lower-case name, and no other header."""
    wanted = {field.lower() for field in _propagator().fields}
    headers: dict[str, str] = {}
    for pair in _pairs(carrier):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            continue
        name = _text(pair[0]).lower().replace("_", "-").removeprefix("http-")
        if name not in wanted:
            continue
        for value in map(_text, pair[1] if isinstance(pair[1], list | tuple) else [pair[1]]):
            if name in headers and (name in _LIST_HEADERS or value != headers[name]):
                # Repeats join as HTTP says, which leaves two different traceparents invalid.
                value = f"{headers[name]},{value}"
            if value and len(value) <= _MAX_HEADER_LEN:
                headers[name] = value
    return headers


def _pairs(carrier: Any) -> Iterable[Any]:
    if isinstance(carrier, str | bytes):
        return [("traceparent", carrier)]
    if isinstance(carrier, Mapping) and isinstance(carrier.get("headers"), list | tuple | Mapping):
        carrier = carrier["headers"]  # an ASGI scope, a Starlette request or a Lambda event
    if hasattr(carrier, "items"):
        return carrier.items()  # type: ignore[no-any-return]
    return carrier if isinstance(carrier, Iterable) else ()


def _text(value: object) -> str:
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    return value.strip() if isinstance(value, str) else ""


def read_headers(headers: dict[str, str]) -> tuple[SpanContext | None, dict[str, object]]:
    """The caller's span, and its baggage."""
    extracted = _propagator().extract(headers, Context())
    parent = trace.get_current_span(extracted).get_span_context()
    return parent if parent.is_valid else None, dict(baggage.get_all(extracted))


def with_baggage(incoming: dict[str, object], context: Context | None) -> Context | None:
    """`context`, or else the current one, with each entry of `incoming` that it lacks."""
    for name in incoming:
        if baggage.get_baggage(name, context) is None:
            context = baggage.set_baggage(name, incoming[name], context)
    return context


def headers_for(parent: SpanContext | None, incoming: dict[str, object]) -> dict[str, str]:
    """Headers that make `parent` the parent of another service's spans. Baggage is passed on."""
    headers: dict[str, str] = {}
    span = NonRecordingSpan(parent) if parent else trace.INVALID_SPAN
    _propagator().inject(headers, with_baggage(incoming, trace.set_span_in_context(span)))
    return headers
