"""A route gives a span its ids as it starts, and takes it to OpenTelemetry when it ends."""

from typing import Any

from opentelemetry.trace import SpanContext, TraceFlags, TraceState

from runspan.batching import Batcher
from runspan.ids import new_span_id, new_trace_id
from runspan.redaction.text import Redactor
from runspan.spans import Attributes, Span

OUR_SPAN = "runspan.span"
"""A key of the context in which we start a span on a provider, by which hooks know it as ours."""

NO_STATE = TraceState()
NEW_TRACE_FLAGS = TraceFlags(0x03)
"""Sampled, and with an id that is random, as W3C Trace Context lets us say."""


def context_under(parent: SpanContext | None) -> SpanContext:
    if parent is None:
        return SpanContext(new_trace_id(), new_span_id(), False, NEW_TRACE_FLAGS, NO_STATE)
    return SpanContext(
        parent.trace_id, new_span_id(), False, parent.trace_flags, parent.trace_state
    )


class Route:
    """The route of a span that stays in its tracer's local sinks. Subclasses export."""

    exported = False
    provider: Any = None
    """The application's tracer provider, if spans go through it."""
    has_default_sampler = False
    batcher: Batcher[Span] | None = None
    """The queue of spans for OTLP, if the route sends them itself."""

    def __init__(self, *, visible: bool = True) -> None:
        self.visible = visible
        """Whether its spans become OpenTelemetry's current one."""

    def open(
        self,
        name: str,
        kind: str,
        attributes: Attributes,
        parent: SpanContext | None,
        start_ns: int,
        redactor: Redactor | None,
    ) -> tuple[SpanContext, Any]:
        """The span's ids, and a `LiveSpan` if the provider records it."""
        return context_under(parent), None

    def export(self, span: Span) -> None:
        """Take a finished span that is not live on a provider."""

    def flush(self, timeout: float) -> bool:
        return self.batcher is None or self.batcher.flush(timeout)


LOCAL = Route()
HIDDEN = Route(visible=False)
"""Local, beside a backend that lacks our spans: they must not be the parents of what it has."""
