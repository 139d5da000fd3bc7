"""A route gives a span its ids as it starts, and takes it to OpenTelemetry when it ends."""

import random
from typing import Any

from opentelemetry.trace import SpanContext, TraceFlags, TraceState

from runspan import process
from runspan.redaction.text import Redactor
from runspan.spans import Attributes, Span

SAMPLED = TraceFlags(TraceFlags.SAMPLED)
NO_STATE = TraceState()

# Seeded from the OS. The shared generator repeats after random.seed(0), and is the user's.
entropy = random.Random()
process.around_fork(child=entropy.seed)


def new_trace_id() -> int:
    return entropy.getrandbits(128) or 1


def new_span_id() -> int:
    return entropy.getrandbits(64) or 1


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
