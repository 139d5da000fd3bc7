"""The life of one span, from its parent to its sinks. Every kind of step builds on this."""

from __future__ import annotations

import time
from functools import partial
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import SpanContext

from runspan import conventions as names
from runspan import process
from runspan.exporters.routes import LOCAL, Route, context_under
from runspan.guard import contain
from runspan.recording.carriers import remote_parent
from runspan.recording.context import Frame, current_frame, is_muted, tracer_for
from runspan.recording.current_span import CurrentSpan
from runspan.redaction.errors import Failure, describe_error
from runspan.redaction.values import Cleaner
from runspan.spans import Attributes, Span, SpanEvent, resource_of

if TYPE_CHECKING:
    from runspan.recording.tracer import Tracer

MAX_OPEN_STEPS = 100_000
MAX_EVENTS = 128
_STOPPED_BY_SIGNAL = (130, 143)  # the usual exit statuses after SIGINT and SIGTERM

_open_steps: dict[Step, None] = {}
_DEFAULT_CLEANER = Cleaner()


class Step(Frame):
    """Construct, `track`, `open` if it `records`, `enter` and `leave` around work, then `end`."""

    kind = "INTERNAL"
    name = ""
    context: SpanContext | None = None
    """The span's ids, or None while nothing is recorded."""
    upstream: SpanContext | None = None
    """The nearest span that a backend has: this one if it is exported."""
    route: Route = LOCAL
    live: Any = None
    parent_id: str | None = None
    start_ns = 0
    span_events: tuple[SpanEvent, ...] = ()
    error: str | None = None
    span: Span | None = None
    """The finished span."""

    def __init__(self, outer: Frame | None, tracer: Tracer | None = None) -> None:
        self.nest_in(outer)
        self.tracer = tracer or tracer_for(outer)
        self.records = self.tracer is not None and not is_muted(outer)
        self.cleaner = self.tracer.cleaner if self.tracer else _DEFAULT_CLEANER
        self.attributes: Attributes = {}
        self._known_secrets: set[str] = set()
        process.run_deferred()

    @property
    def ended(self) -> bool:
        return self not in _open_steps

    def track(self) -> None:
        """From here on the step will be ended exactly once, at exit if not before."""
        process.arm()
        if len(_open_steps) >= MAX_OPEN_STEPS:
            next(iter(_open_steps)).end(interrupted=True)
        _open_steps[self] = None

    def open(
        self,
        name: str,
        attributes: Attributes,
        *,
        start_ns: int = 0,
        headers: dict[str, str] | None = None,
    ) -> None:
        """Start the span. `name` and `attributes` must be clean already."""
        tracer, anchor = self.tracer if self.records else None, self.anchor
        if self.run is not None:
            attributes = self.run.shared_attributes | attributes
        self.name, self.attributes, self.start_ns = name, attributes, start_ns or time.time_ns()
        if tracer is not None:
            same_tracer = anchor is not None and anchor.tracer is tracer and anchor.records
            self.route = anchor.route if anchor and same_tracer else tracer.begin_trace()
            if anchor is None and not headers:
                headers = tracer.ask_for_headers()
        parent = self._choose_parent(remote_parent(headers) if headers else None)
        try:
            context, self.live = self.route.open(
                name, self.kind, attributes, parent, self.start_ns, self.cleaner.redactor
            )
        except Exception as error:  # in the application's sampler or processors
            self.contain("starting a span", error)
            context = context_under(parent)
        if self.route.exported and (self.live is not None or not self.route.shares_provider):
            self.upstream = context
        elif anchor is not None and anchor.context is not None and parent is anchor.context:
            self.upstream = anchor.upstream
        else:
            self.upstream = parent
        # Local sinks lack the application's spans, so there the parent is our own nearest span.
        if anchor and anchor.context and anchor.context.trace_id == context.trace_id:
            parent = anchor.context
        self.parent_id = f"{parent.span_id:016x}" if parent else None
        self.context, self.anchor = context, self

    def _choose_parent(self, remote: SpanContext | None) -> SpanContext | None:
        anchor, ours = self.anchor, None
        if anchor is not None:
            ours = anchor.upstream if self.route.exported else anchor.context
        if remote is not None and (ours is None or ours.trace_id != remote.trace_id):
            ours = remote
        elif ours is not None and not (self.route.shares_provider and self.follows_current_span):
            return ours
        current = trace.get_current_span().get_span_context()
        if current.is_valid and (ours is None or ours.trace_id == current.trace_id):
            return current
        return ours

    @property
    def follows_current_span(self) -> bool:
        """False when the parent was named outright, and OpenTelemetry's context may lag behind."""
        return self.outer is current_frame()

    def otel_context(self) -> Context | None:
        if self.context is None or self.upstream is not self.context:
            return None
        return trace.set_span_in_context(self.live or CurrentSpan(self, self.context))

    def add_event(self, name: str, attributes: Attributes, time_ns: int = 0) -> None:
        if self.context is not None and len(self.span_events) < MAX_EVENTS:
            self.span_events = (
                *self.span_events,
                SpanEvent(name, time_ns or time.time_ns(), attributes),
            )

    def contain(self, activity: str, error: Exception) -> None:
        contain(activity, error, strict=self.tracer is not None and self.tracer.strict)

    def end(
        self, error: BaseException | None = None, *, interrupted: bool = False, end_ns: int = 0
    ) -> None:
        """The one finaliser. Safe to call twice, from any thread, and during garbage collection."""
        if process.in_collector():
            # The thread may hold any lock just now, a sink's included.
            end = partial(self._end_quietly, error, interrupted, end_ns or time.time_ns())
            process.defer(end)
        elif _open_steps.pop(self, True) is None:
            try:
                self._finish(error, interrupted, end_ns)
            except Exception as own_error:
                # Strict mode never raises over the user's own exception.
                if error is None and not interrupted:
                    self.contain("ending a span", own_error)
                else:
                    contain("ending a span", own_error)

    def _end_quietly(self, error: BaseException | None, interrupted: bool, end_ns: int) -> None:
        try:
            self.end(error, interrupted=interrupted, end_ns=end_ns)
        except Exception as own_error:
            contain("ending a span", own_error)

    def settle(self, error: BaseException | None, interrupted: bool) -> None:
        """What this kind of step adds to its span, and to its run's totals, as it ends."""

    def _finish(self, error: BaseException | None, interrupted: bool, end_ns: int) -> None:
        end_ns = end_ns or max(time.time_ns(), self.start_ns + 1)
        if error is not None and is_interruption(error):
            error, interrupted = None, True
        try:
            if interrupted:
                self.attributes[names.STATUS] = names.INTERRUPTED
            if error is not None:
                self.record_failure(error)
            self.settle(error, interrupted)
        finally:
            if self.records and self.tracer is not None and self.context is not None:
                self.span = self.snapshot(end_ns)
                if self.run is not None:
                    self.run.adopt(self.span)
                self.tracer.deliver(self.span, self)

    def snapshot(self, end_ns: int) -> Span:
        context = self.context
        assert context is not None
        return Span(
            self.name,
            context.trace_id.to_bytes(16).hex(),
            context.span_id.to_bytes(8).hex(),
            self.parent_id,
            self.start_ns,
            max(end_ns, self.start_ns),
            self.attributes,
            self.span_events,
            self.error,
            self.kind,
            context.trace_state.to_header() if context.trace_state else "",
            resource_of(self.tracer.service_name if self.tracer else None),
        )

    @property
    def known_secrets(self) -> set[str]:
        """Values seen under secret names in this run, to be masked wherever else they turn up."""
        return (self.run.root if self.run is not None else self)._known_secrets

    def record_failure(self, error: BaseException) -> None:
        if self.records:
            self.error = ""  # failed, even if describing the error fails too
            self.attributes[names.ERROR_TYPE], self.error, _ = self.note_exception(error)

    def note_exception(self, error: BaseException) -> Failure:
        failure = describe_error(error, self.cleaner, self.known_secrets)
        details = {
            names.EXCEPTION_TYPE: failure.type,
            names.EXCEPTION_MESSAGE: failure.message,
            names.EXCEPTION_STACKTRACE: failure.stacktrace,
        }
        self.add_event(names.EXCEPTION_EVENT, details)
        return failure


def is_interruption(error: BaseException) -> bool:
    """Being closed, cancelled or told to stop is no failure of the work itself."""
    if isinstance(error, SystemExit):
        return not error.code or error.code in _STOPPED_BY_SIGNAL
    return not isinstance(error, Exception | BaseExceptionGroup)


def _end_open_steps() -> None:
    for step in reversed(list(_open_steps)):
        step.attributes[names.OPEN_AT_EXIT] = True
        step.end(interrupted=True)


process.at_exit(_end_open_steps, stage=process.END_SPANS)
process.around_fork(child=_open_steps.clear)  # they are the parent's to end
