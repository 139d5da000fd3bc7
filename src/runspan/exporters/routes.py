"""A route gives a span its ids as it starts, and takes it to OpenTelemetry when it ends."""

from typing import Any

from opentelemetry.trace import SpanContext, TraceFlags, TraceState

from runspan.ids import new_span_id, new_trace_id
from runspan.redaction.text import Redactor
from runspan.spans import Attributes, Span

SAMPLED = TraceFlags(TraceFlags.SAMPLED)
NO_STATE = TraceState()


def context_under(parent: SpanContext | None) -> SpanContext:
    if parent is None:
        return SpanContext(new_trace_id(), new_span_id(), False, SAMPLED, NO_STATE)
    return SpanContext(
        parent.trace_id, new_span_id(), False, parent.trace_flags, parent.trace_state
    )


class Route:
    """This one leads nowhere: the span stays in the tracer's local sinks."""

    exported = False
    """A span that no backend gets must not become the parent of the application's spans."""
    shares_provider = False
    """Other libraries' spans may come between ours."""

    def open(
        self,
        name: str,
        kind: str,
        attributes: Attributes,
        parent: SpanContext | None,
        start_ns: int,
        redactor: Redactor | None,
    ) -> tuple[SpanContext, Any]:
        """The span's ids, and the provider's own span if one was started."""
        return context_under(parent), None

    def close(self, span: Span, context: SpanContext, live: Any) -> None:
        pass

    def flush(self, timeout: float) -> bool:
        return True


LOCAL = Route()
