"""Reads trace headers in whatever form a web framework holds them, and writes them."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

from opentelemetry import trace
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


def remote_parent(headers: dict[str, str]) -> SpanContext | None:
    parent = trace.get_current_span(_propagator().extract(headers, Context())).get_span_context()
    return parent if parent.is_valid else None


def headers_for(parent: SpanContext, incoming: dict[str, str]) -> dict[str, str]:
    """Headers that make `parent` the parent of another service's spans. Baggage is passed on."""
    headers = {"baggage": incoming["baggage"]} if "baggage" in incoming else {}
    _propagator().inject(headers, trace.set_span_in_context(NonRecordingSpan(parent)))
    return headers
