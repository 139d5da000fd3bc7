"""The life of one step, from its parent to its sinks. Every kind of step builds on this."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context

from runspan import conventions as names
from runspan import process
from runspan.budget.limits import RunStopped
from runspan.budget.refusals import Boundary, unwrapped
from runspan.exporters.routes import Route
from runspan.guard import contain
from runspan.pipeline.delivery import Pipeline
from runspan.pipeline.ownership import Sighting
from runspan.recording import context
from runspan.recording.carriers import read_headers, trace_headers
from runspan.recording.context import Frame, current_frame, foreign_frames, innermost
from runspan.recording.open_span import OpenSpan, choose_parent, route_under
from runspan.redaction.errors import describe_error
from runspan.redaction.values import Cleaner
from runspan.spans import Attributes, Span
from runspan.suppression import is_suppressed

MAX_OPEN_STEPS = 100_000

_STOPPED_BY_SIGNAL = (130, 143)  # the usual exit statuses after SIGINT and SIGTERM
# What frameworks raise to pause or cancel a run, and LangGraph to hand over to a parent graph.
_PAUSES = {
    *("GraphBubbleUp", "CallDeferred", "ApprovalRequired", "BreakpointException"),
    *("ToolInputRequired", "RunCancelledException", "HumanFeedbackPending"),
    *("WaitingForEvent", "WorkflowCancelledByUser"),
}
_HANDOVER = "ParentCommand"
_DEFAULT_CLEANER = Cleaner()
_open_steps: dict["Step", None] = {}


class Reader(NamedTuple):
    """How to read a library's function as a step. Each part takes the step first."""

    result: Callable[[Any, Any], object] | None = None
    item: Callable[[Any, Any], object] | None = None
    """Takes what a generator yields."""
    end: Callable[[Any, BaseException | None, bool], object] | None = None
    """Takes the error and whether the step was interrupted, just before its span is finished."""


class Step(Frame):
    """Some work that is timed, counted or both.

    Construct, `track`, `open` if it `records`, `enter` and `leave` around the work, then `end`.
    """

    kind = "INTERNAL"
    span: OpenSpan | None = None
    """Its own, or that of an outer step which is the same call."""
    owns_span = False
    finished: Span | None = None
    reader = Reader()
    source: Any = None
    """What an integration keeps with the step, such as the library's own object."""
    streaming = False
    """Set when there is more to read, so that returning does not end the step."""
    caught: BaseException | None = None
    """An error that the library turned into this step's result."""
    is_counted = False
    """It is a tool call that its run has counted."""
    is_boundary = by_framework = False
    is_resumed = is_running = False
    """It is a generator; and one that has been asked for its next item."""
    fields: dict[str, Any]
    """For `step()`, `emit()` and the like: the clean fields of its flat event."""

    def __init__(self, outer: Frame | None, pipeline: Pipeline | None = None) -> None:
        self._given_outer = outer
        self.nest_in(outer := innermost(outer))
        self.pipeline = pipeline or context.pipeline_for(outer)
        self.records = self.pipeline is not None and not self.muted
        if self.records and is_suppressed():
            # Logfire suppresses instrumentation within its own span of a model call.
            around = outer.sighting if outer is not None and outer.is_foreign else None
            self.records = around is not None and around.kind != names.EXECUTE_TOOL
        self.cleaner = self.pipeline.cleaner if self.pipeline else _DEFAULT_CLEANER
        self.attributes: Attributes = {}
        self.known_secrets: set[str] = self.run.known_secrets if self.run else set()
        process.run_deferred()

    @property
    def ended(self) -> bool:
        return self not in _open_steps

    @property
    def outlasts_run(self) -> bool:
        return not self.ended and (self.is_resumed or self.streaming or self.sighting is not None)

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
        remote: trace.SpanContext | None = None,
    ) -> None:
        """Start its span. `name` and `attributes` must be clean. `remote` is the caller's span."""
        if self.span is not None:  # it is shared
            self.attributes |= attributes
            return
        above, pipeline = self.nearest_span, self.pipeline
        assert pipeline is not None
        route = route_under(above, pipeline)
        if above is None and remote is None:
            remote = self._ask_for_caller(pipeline)
        is_here = route.provider is not None and self._given_outer is current_frame()
        parent = choose_parent(route, above, remote, is_here=is_here)
        self.start_span(route, name, attributes, start_ns, parent)

    def start_span(
        self,
        route: Route,
        name: str,
        attributes: Attributes,
        start_ns: int,
        parent: trace.SpanContext | None,
        ids: trace.SpanContext | None = None,
    ) -> None:
        assert self.pipeline is not None
        self.attributes = attributes = self.run.attributes | attributes if self.run else attributes
        self.span = self.nearest_span = span = OpenSpan(
            *(self.pipeline, route, name, self.kind, attributes),
            *(start_ns, parent, self.nearest_span, ids),
        )
        self.owns_span = True
        if self.sighting is not None:
            self.sighting.span_id = span.context.span_id
            self.sighting.provider = span.live and route.provider

    def share(self, span: OpenSpan) -> None:
        """Write to the span of an outer step, which ends it."""
        self.span, self.attributes = span, span.attributes

    def _ask_for_caller(self, pipeline: Pipeline) -> trace.SpanContext | None:
        if pipeline.otel is not None and pipeline.otel.carrier_provider is not None:
            try:
                return read_headers(trace_headers(pipeline.otel.carrier_provider()))[0]
            except Exception as error:
                self.contain("carrier_provider", error)
        return None

    def otel_context(self) -> Context | None:
        span = self.span.api_span() if self.span is not None and self.owns_span else None
        return None if span is None else trace.set_span_in_context(span)

    def same_call(self, sighting: Sighting) -> "Step | None":
        """The open step around this one that is the call which `sighting` is of, if any."""
        around = self.call
        if isinstance(around, Step) and around.sighting is not None and not around.ended:
            return around if around.sighting.encloses(sighting) else None
        return None

    def become_call(self, sighting: Sighting) -> None:
        """Say that this step is a model or tool call, to other libraries' spans too."""
        sighting.start_ns = sighting.start_ns or time.time_ns()
        sighting.root_run_id = self.run.root.run_id if self.run else None
        sighting.remember()
        frame = self.outer if foreign_frames else None
        while frame is not None:
            frame.note_call(sighting, is_direct=frame.call is self.call and frame.run is self.run)
            frame = frame.outer
        self.call, self.sighting = self, sighting

    def become_boundary(self, *, sealed: bool = False) -> None:
        """Say that this step is a call into a library, which must not swallow a refusal."""
        ledgers = [each.run.ledger if each and each.run else None for each in (self.outer, self)]
        self.boundary, self.is_boundary = Boundary(self.boundary, *ledgers, sealed=sealed), True

    def contain(self, activity: str, error: Exception) -> None:
        context.contain_for(self.pipeline, activity, error)

    def guarded(self, read: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call our own code. Its reading of a reply must never become the caller's exception."""
        try:
            return read(*args, **kwargs)
        except Exception as error:
            self.contain("reading a reply", error)
            return None

    def close(self, error: BaseException | None) -> None:
        if error is None:
            self.returned(None)
        else:
            self.raised(error)

    def yielded(self, item: Any) -> None:
        if self.is_boundary:
            self.raised(None)
        if self.reader.item is not None:
            self.guarded(self.reader.item, self, item)

    def returned(self, result: Any, *, exhausted: bool = False) -> Any:
        """The step's function has returned, or its generator is `exhausted`. Gives the result."""
        if self.is_boundary:
            self.raised(None)
        try:
            if self.reader.result is not None:
                self.guarded(self.reader.result, self, result)
        finally:
            if exhausted or not self.streaming:
                self.end(self.caught)
        return result

    def raised(self, error: BaseException | None) -> None:
        """End with `error`, if there is one. A refusal that is held here is raised in its place."""
        leaving = self.boundary.leaving(error) if self.boundary and self.is_boundary else error
        if leaving is not None:
            self.end(leaving)
            if leaving is not error:
                raise leaving from unwrapped(leaving).__cause__

    def end(
        self, error: BaseException | None = None, *, interrupted: bool = False, end_ns: int = 0
    ) -> None:
        """The one finaliser. Safe to call twice, from any thread, and during garbage collection."""
        if process.in_collector():
            # The thread may hold any lock just now, a sink's included.
            process.defer(partial(self.end_quietly, error, interrupted, end_ns or time.time_ns()))
        elif _open_steps.pop(self, True) is None:
            try:
                self._finish(error and unwrapped(error), interrupted, end_ns)
            except Exception as own_error:
                # Strict mode never raises over the user's own exception.
                is_quiet = error is not None or interrupted
                context.contain_for(None if is_quiet else self.pipeline, "ending a span", own_error)

    def abandon(self) -> None:
        """The caller closed or dropped its stream."""
        self.end_quietly(None, True, 0)

    def end_quietly(self, error: BaseException | None, interrupted: bool, end_ns: int) -> None:
        try:
            self.end(error, interrupted=interrupted, end_ns=end_ns)
        except Exception as own_error:
            contain("ending a span", own_error)

    def conclude(self, error: BaseException | None, interrupted: bool) -> None:
        """Add to the span, and to the run's totals, what this kind of step knows as it ends."""

    def _finish(self, error: BaseException | None, interrupted: bool, end_ns: int) -> None:
        span = self.span
        end_ns = end_ns or max(time.time_ns(), span.start_ns + 1 if span else 0)
        if error is not None and is_interruption(error):
            error, interrupted = None, type(error).__name__ != _HANDOVER
        try:
            if interrupted:
                self.attributes[names.STATUS] = names.INTERRUPTED
            if error is not None:
                self.record_failure(error)
            if self.reader.end is not None:
                self.guarded(self.reader.end, self, error, interrupted)
            self.conclude(error, interrupted)
        finally:
            self.caught = None
            if (sighting := self.sighting) is not None and not self.is_foreign:
                sighting.end_ns = time.time_ns()  # an observer above also times our pricing
                sighting.remember()
            if self.boundary is not None and self.is_boundary:
                self.boundary.close()
            if span is not None and self.owns_span:
                self.finished = span.end(end_ns, self.run, self.known_secrets)

    def record_failure(self, error: BaseException) -> None:
        if (span := self.span) is not None:
            span.error = ""  # failed, even if describing the error fails too
            failure = describe_error(error, self.cleaner, self.known_secrets)
            span.attributes[names.ERROR_TYPE], span.error = failure.type, failure.message
            span.add_event(names.EXCEPTION_EVENT, failure.as_event())

    def fail(self, error_type: str, message: str) -> None:
        """Record a failure that was stated, and not raised."""
        if self.span is not None and self.span.error is None:
            self.attributes[names.ERROR_TYPE] = self.cleaner.name(error_type)
            self.span.error = self.cleaner.error(message, self.known_secrets)


def refusal_at(frame: Frame | None, refusal: RunStopped) -> BaseException:
    """What to raise in `frame` for a refusal, now that the nearest boundary knows of it."""
    if frame is None or frame.boundary is None:
        return refusal
    return frame.boundary.hold(refusal, frame.run.ledger if frame.run else None)


def is_interruption(error: BaseException) -> bool:
    """Being closed, cancelled, paused or told to stop is no failure of the work itself."""
    if isinstance(error, BaseExceptionGroup):  # as from a trio nursery
        return all(map(is_interruption, error.exceptions))
    if isinstance(error, SystemExit):
        return not error.code or error.code in _STOPPED_BY_SIGNAL
    if type(error) is RuntimeError and error.args == ("generator ignored GeneratorExit",):
        return True  # it was being closed; smolagents yields in a `finally`
    is_pause = any(kind.__name__ in _PAUSES for kind in type(error).__mro__)
    return is_pause or not isinstance(error, Exception)


def _end_open_steps() -> None:
    for step in reversed(list(_open_steps)):
        step.attributes[names.OPEN_AT_EXIT] = True
        step.end(interrupted=True)


def _leave_steps_to_parent() -> None:
    _open_steps.clear()
    foreign_frames.clear()


process.at_exit(_end_open_steps, stage=process.END_SPANS)
process.around_fork(child=_leave_steps_to_parent)
