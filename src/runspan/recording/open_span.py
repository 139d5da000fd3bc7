"""A span that has started: its ids, its one parent, and what it has gathered so far."""

from __future__ import annotations

import time
from functools import partial
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import SpanContext

from runspan import conventions as names
from runspan.exporters.routes import HIDDEN, Route, context_under
from runspan.guard import warn_once
from runspan.pipeline.delivery import Pipeline
from runspan.pipeline.intake import span_of
from runspan.recording.collector import MAX_EVENTS, Collector
from runspan.redaction.spans import clean_span
from runspan.spans import Attributes, Span, SpanEvent

_NOT_SAMPLED = (
    "a run is not exported because its caller's traceparent says that it was not sampled; "
    "set OTEL_TRACES_SAMPLER=always_on to export such runs, or parentbased_always_on to agree"
)


class OpenSpan:
    """Its name, attributes, events and error are set by a step, and must be clean already."""

    context: SpanContext
    parent: SpanContext | None = None
    exported_context: SpanContext | None = None
    """The nearest span that a backend has: this one, if it is exported."""
    route: Route
    live: Any = None
    """A `LiveSpan`, if the application's provider records it."""
    events: tuple[SpanEvent, ...] = ()
    error: str | None = None
    is_exported_by_its_library = False
    _collector: Collector | None = None
    _written: Span | None = None
    _first_name = ""

    def __init__(
        self,
        pipeline: Pipeline,
        name: str,
        kind: str,
        attributes: Attributes,
        known_secrets: set[str],
        above: OpenSpan | None,
        start_ns: int = 0,
    ) -> None:
        """`above` is the nearest span that is recorded. Call `start` or `adopt` next."""
        self.pipeline, self.name, self.kind, self.attributes = pipeline, name, kind, attributes
        self.known_secrets = known_secrets
        self.route = above.route if above and above.pipeline is pipeline else _begin(pipeline)
        self.start_ns = start_ns or time.time_ns()

    def choose_parent(
        self, above: OpenSpan | None, remote: SpanContext | None, *, is_here: bool
    ) -> SpanContext | None:
        """`remote` is from trace headers. `is_here` says that the current span may be trusted."""
        ours = None
        if above is not None:
            lacks_above = self.route.exported and above.route is not self.route
            ours = above.exported_context if lacks_above else above.context
        if remote is not None and (ours is None or ours.trace_id != remote.trace_id):
            ours = remote
        elif ours is not None and not (is_here and self.route.provider):
            return ours
        current = trace.get_current_span()
        context = current.get_span_context()
        if ours is None or ours is remote:  # a web framework's span of the request comes first
            return context if context.is_valid and _in_trace(context, ours) else ours
        # A provider may have a span in between that it has not told us of.
        return context if current.is_recording() and _in_trace(context, ours) else ours

    def start(self, parent: SpanContext | None, above: OpenSpan | None) -> None:
        """Get ids from the route."""
        redactor = self.pipeline.cleaner.redactor
        try:
            context, self.live = self.route.open(
                self.name, self.kind, self.attributes, parent, self.start_ns, redactor
            )
        except Exception as error:  # in the application's sampler or processors
            self.pipeline.contain("starting a span", error)
            context = context_under(parent)
        self.adopt(context, parent, above)
        is_left_out = self.route.exported and parent and not context.trace_flags.sampled
        if is_left_out and above is None and self.route.has_default_sampler:
            warn_once(_NOT_SAMPLED)

    def adopt(
        self, context: SpanContext, parent: SpanContext | None, above: OpenSpan | None
    ) -> None:
        """Take the ids that have been given."""
        self.context, self.parent = context, parent
        if self.route.exported:
            self.exported_context = context
        else:
            is_ours = above is not None and parent == above.context
            self.exported_context = above.exported_context if above and is_ours else parent

    def api_span(self) -> trace.Span | None:
        """What `trace.get_current_span()` should give inside it, if it should change."""
        if self.live is not None:
            return self.live.span  # type: ignore[no-any-return]
        if self._collector is None and self.route.visible:
            self._collector = Collector(self.name, self.context)
            self._collector.cleaner = self.pipeline.cleaner
            self._collector.exported_context = self.exported_context
            self._first_name = self.name
        return self._collector

    def add_event(self, name: str, attributes: Attributes, time_ns: int = 0) -> None:
        if len(self.events) < MAX_EVENTS:
            self.events += (SpanEvent(name, time_ns or time.time_ns(), attributes),)

    def snapshot(self, end_ns: int) -> Span:
        context, parent = self.context, self.parent
        return Span(
            self.name,
            context.trace_id.to_bytes(16).hex(),
            context.span_id.to_bytes(8).hex(),
            parent.span_id.to_bytes(8).hex() if parent else None,
            self.start_ns,
            max(end_ns, self.start_ns),
            self.attributes,
            self.events,
            self.error,
            self.kind,
            context.trace_state.to_header() if context.trace_state else "",
            self.pipeline.resource,
            trace_flags=context.trace_flags,
            parent_is_remote=parent is not None and parent.is_remote,
        )

    def finish(self, end_ns: int) -> Span:
        """The finished span, with what the application has written to it. `deliver` is next."""
        span, self._written = self.snapshot(end_ns), self._take_written(end_ns)
        if (written := self._written) is not None:
            span.name = span.name if written.name == self._first_name else written.name
            span.attributes |= written.attributes
            span.events, span.links = written.events + span.events, written.links
            span.marked_ok = written.marked_ok and span.error is None
            if span.error is None and written.error is not None:
                span.error = written.error
                span.attributes.setdefault(names.ERROR_TYPE, "_OTHER")
        return span

    def _take_written(self, end_ns: int) -> Span | None:
        live, collector = self.live, self._collector
        if collector is not None:
            collector.end_time = end_ns
        if live is not None and live.has_been_written_to():
            written, self._first_name = span_of(live.readable), live.name
            for key, value in live.started_with.items():
                if written.attributes.get(key) == value:
                    del written.attributes[key]
        elif collector is not None and collector.has_been_written_to:
            written = span_of(collector)
        else:
            return None
        written.attributes.pop(names.RUN_ID, None)
        return clean_span(written, self.pipeline.cleaner, self.known_secrets)

    def deliver(self, span: Span, agent: str | None) -> None:
        export = self.live and partial(self.live.end, written=self._written)
        if self.is_exported_by_its_library:
            export = HIDDEN.export
        self.pipeline.deliver(span, self.route, export, agent)


def _begin(pipeline: Pipeline) -> Route:
    route = pipeline.begin_trace()
    if route.visible and not route.exported:
        current = trace.get_current_span()
        # A provider that is not the global one is recording, and must keep its own current span.
        if current.is_recording() and not isinstance(current, Collector):
            return HIDDEN
    return route


def _in_trace(context: SpanContext, other: SpanContext | None) -> bool:
    return other is None or other.trace_id == context.trace_id
