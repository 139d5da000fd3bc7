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
from runspan.pipeline.intake import drop_content, span_of
from runspan.recording.collector import MAX_EVENTS, Collector
from runspan.recording.run_state import RunState
from runspan.redaction.spans import clean_span
from runspan.spans import Attributes, Span, SpanEvent

_NOT_SAMPLED = (
    "a run is not exported because its caller's traceparent says that it was not sampled; "
    "set OTEL_TRACES_SAMPLER=always_on to export such runs, or parentbased_always_on to agree"
)


class OpenSpan:
    """A span between its start and its end. What a step sets on it must be clean already."""

    live: Any = None
    """A `LiveSpan`, if the application's provider records it."""
    events: tuple[SpanEvent, ...] = ()
    error: str | None = None
    written: Span | None = None
    """What the application, or the library that the span belongs to, has put on it, clean."""
    _collector: Collector | None = None

    def __init__(
        self,
        pipeline: Pipeline,
        route: Route,
        name: str,
        kind: str,
        attributes: Attributes,
        start_ns: int,
        parent: SpanContext | None,
        above: OpenSpan | None,
        ids: SpanContext | None = None,
    ) -> None:
        """`above` is the nearest span that we record. With no `ids`, the route gives them."""
        self.pipeline, self.route, self.kind, self.parent = pipeline, route, kind, parent
        self.name = self._first_name = name
        self.attributes, self.start_ns = attributes, start_ns or time.time_ns()
        self._export = None if ids is None else HIDDEN.export  # a provider has it already
        if ids is None:
            redactor = pipeline.cleaner.redactor
            try:
                ids, self.live = route.open(name, kind, attributes, parent, self.start_ns, redactor)
            except Exception as error:  # in the application's sampler or processors
                pipeline.contain("starting a span", error)
                ids = context_under(parent)
            if above is None and parent and route.has_default_sampler:
                if not ids.trace_flags.sampled:
                    warn_once(_NOT_SAMPLED)
        self.context = ids
        self.exported_context: SpanContext | None = ids if route.exported else parent
        """The nearest span that a backend has: this one, if it is exported."""
        if not route.exported and above is not None and parent == above.context:
            self.exported_context = above.exported_context

    def api_span(self) -> trace.Span | None:
        """What `trace.get_current_span()` should give inside it, if it should change."""
        if self.live is not None:
            return self.live.span  # type: ignore[no-any-return]
        if self._collector is None and self.route.visible:
            self._collector = Collector(self.name, self.context, self.parent)
            self._collector.exported_context = self.exported_context
            self._collector.cleaner = self.pipeline.cleaner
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

    def end(self, end_ns: int, run: RunState | None, known_secrets: set[str]) -> Span:
        """Add what others have written to the span, and hand it to its run and its sinks."""
        span, live, collector = self.snapshot(end_ns), self.live, self._collector
        export, given = self._export, None
        if live is not None:
            if live.has_been_written_to():
                given = live.without_its_start(span_of(live.readable))
            export = partial(live.end, written=given)
        elif collector is not None:
            collector.end_time = end_ns
            given = span_of(collector) if collector.has_been_written_to else None
        if given is not None:
            self.written = clean_span(given, self.pipeline.cleaner, known_secrets)
            if not self.pipeline.capture_content:
                drop_content(self.written)
        if self.written is not None:
            self._merge(span, self.written)
        span.max_value_len = self.pipeline.cleaner.max_len
        if run is not None:
            run.keep(span)
        self.pipeline.deliver(span, self.route, export, run.agent if run else None)
        return span

    def _merge(self, span: Span, written: Span) -> None:
        # The application has the last word on a span of ours, and we on a library's.
        written.attributes.pop(names.RUN_ID, None)
        span.attributes |= written.attributes | (span.attributes if written.scope else {})
        span.name = span.name if written.name == self._first_name else written.name
        # Where a `@tool` shares a library's span, both may have recorded the same exception.
        span.events = written.events + (() if written.scope and written.events else span.events)
        span.scope, span.links = written.scope, written.links
        if span.error is None and written.error is not None:
            span.error = written.error
            span.attributes.setdefault(names.ERROR_TYPE, "_OTHER")
        span.marked_ok = written.marked_ok and span.error is None


def route_under(above: OpenSpan | None, pipeline: Pipeline) -> Route:
    """The route of a span that starts beneath `above`. An outermost one chooses it anew."""
    route = above.route if above and above.pipeline is pipeline else pipeline.begin_trace()
    if route.visible and not route.exported:
        current = trace.get_current_span()
        # A provider that is not the global one is recording, and must keep its own current span.
        if current.is_recording() and not isinstance(current, Collector):
            return HIDDEN
    return route


def choose_parent(
    route: Route, above: OpenSpan | None, remote: SpanContext | None, *, is_here: bool
) -> SpanContext | None:
    """`remote` is from trace headers. `is_here` says that the current span may be trusted."""
    ours = None
    if above is not None:
        lacks_above = route.exported and above.route is not route
        ours = above.exported_context if lacks_above else above.context
    if remote is not None and (ours is None or ours.trace_id != remote.trace_id):
        ours = remote
    elif ours is not None and not is_here:
        return ours
    # A web framework's span of the request comes before its headers. And a provider may have a
    # span between two of ours that it has not told us of.
    current = trace.get_current_span()
    context = current.get_span_context()
    is_fit = context.is_valid if ours is None or ours is remote else current.is_recording()
    return context if is_fit and (ours is None or ours.trace_id == context.trace_id) else ours
