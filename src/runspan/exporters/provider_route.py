"""Records into the application's own tracer provider."""

import os
import weakref
from importlib import metadata
from time import monotonic
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.sdk.trace.sampling import DEFAULT_ON
from opentelemetry.trace import NonRecordingSpan, SpanContext, SpanKind, StatusCode, TracerProvider

from runspan import process
from runspan.exporters.routes import OUR_SPAN, Route, context_under
from runspan.guard import within
from runspan.redaction.text import Redactor
from runspan.spans import Attributes, Span
from runspan.suppression import is_suppressed, suppressing

_VERSION = metadata.version("runspan")
# By id, since not every provider can be hashed: Logfire's cannot.
_providers: weakref.WeakValueDictionary[int, TracerProvider] = weakref.WeakValueDictionary()


class LiveSpan:
    """One of our spans, as the provider holds it while it is open."""

    span: trace.Span
    readable: Any = None
    """The SDK's own object, if the provider has told our processor of it."""
    started_with: Attributes
    """Ours, and what the provider's sampler and processors added."""

    def __init__(self, name: str, attributes: Attributes, redactor: Redactor | None) -> None:
        self.name, self.attributes, self.redactor = name, dict(attributes), redactor

    def has_been_written_to(self) -> bool:
        held = self.readable
        return held is not None and bool(
            held.attributes.copy() != self.started_with
            or (held.name, held.status.status_code) != (self.name, StatusCode.UNSET)
            or held.events
            or held.links
        )

    def without_its_start(self, held: Span) -> Span:
        """What the application has written, given all that the provider's span holds."""
        start = self.started_with
        held.attributes = {
            key: new for key, new in held.attributes.items() if start.get(key) != new
        }
        held.scope = None
        return held

    def end(self, span: Span, written: Span | None = None) -> None:
        """Add what it lacks of `span`. It has what the application has `written` already."""
        live, had = self.span, self.attributes
        added = {key: value for key, value in span.attributes.items() if had.get(key) is not value}
        for key in written.attributes if written else ():
            added.pop(key, None)
        live.set_attributes(added)
        had |= added
        for event in span.events[len(written.events) if written else 0 :]:
            live.add_event(event.name, event.attributes, event.time_ns)
        if span.error is not None:
            live.set_status(StatusCode.ERROR, span.error)
        if span.name != self.name and (written is None or written.name == self.name):
            live.update_name(span.name)
        live.end(span.end_ns)


class ProviderRoute(Route):
    """The route through a provider, whose sampler, limits and exporters then apply."""

    exported = True

    def __init__(self, provider: TracerProvider, tracer_name: str) -> None:
        super().__init__()
        self.provider = _providers[id(provider)] = provider
        self._tracer = provider.get_tracer(tracer_name, _VERSION)
        is_default = getattr(provider, "sampler", None) is DEFAULT_ON
        self.has_default_sampler = is_default and not os.environ.get("OTEL_TRACES_SAMPLER")
        process.arm(again=True)  # our open spans must end before the provider shuts down

    def open(
        self,
        name: str,
        kind: str,
        attributes: Attributes,
        parent: SpanContext | None,
        start_ns: int,
        redactor: Redactor | None,
    ) -> tuple[SpanContext, Any]:
        if is_suppressed():  # by the tracer around this call, whose provider would obey it too
            with suppressing(False):
                return self.open(name, kind, attributes, parent, start_ns, redactor)
        live = LiveSpan(name, attributes, redactor)
        under = otel_context.set_value(OUR_SPAN, live)
        if parent is not trace.get_current_span().get_span_context():
            above = NonRecordingSpan(parent) if parent else trace.INVALID_SPAN
            under = trace.set_span_in_context(above, under)
        live.span = self._tracer.start_span(name, under, SpanKind[kind], attributes, None, start_ns)
        context = live.span.get_span_context()
        if not context.is_valid or context == parent:  # the SDK is disabled
            return context_under(parent), None
        live.started_with = live.readable.attributes.copy() if live.readable else {}
        return context, live if live.span.is_recording() else None

    def flush(self, timeout: float) -> bool:
        return _force_flush(self.provider, timeout)


def _force_flush(provider: TracerProvider, timeout: float) -> bool:
    flush = getattr(provider, "force_flush", None)
    millis = int(min(timeout * 1000, 2**31))
    return flush is None or within(timeout, lambda: flush(millis) is not False)


def _flush_all(timeout: float) -> None:
    deadline = monotonic() + timeout
    for provider in list(_providers.values()):
        _force_flush(provider, max(0.0, deadline - monotonic()))


process.at_flush(_flush_all)
