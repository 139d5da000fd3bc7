"""Where the running code is: in which run, under which step, and for which tracer."""

from __future__ import annotations

from contextlib import suppress as suppress_error
from contextvars import ContextVar, Token
from typing import Any, Self

from opentelemetry import context as otel_context
from opentelemetry import trace

from runspan.budget.refusals import Boundary
from runspan.budget.waiting import awaited_contexts
from runspan.guard import contain
from runspan.pipeline.delivery import Pipeline
from runspan.pipeline.ownership import Sighting
from runspan.process import context_is_unsafe
from runspan.recording.open_span import OpenSpan
from runspan.recording.run_state import RunState

default_tracer: Pipeline | None = None
frame_variable: ContextVar[Frame | None] = ContextVar("runspan.frame", default=None)
lease_variable: ContextVar[Lease | None] = ContextVar("runspan.lease", default=None)
foreign_frames: dict[int, Frame] = {}
"""The open spans of other libraries that we follow, by span id."""


class Frame:
    """One level of nesting. Every step is a frame, and so is a `suppress()` block."""

    outer: Frame | None = None
    run: RunState | None = None
    nearest_span: OpenSpan | None = None
    """The parent of spans that start here."""
    call: Frame | None = None
    """The nearest model or tool call in this run."""
    boundary: Boundary | None = None
    """The nearest call into a library."""
    muted = False

    sighting: Sighting | None = None
    """Set if this frame is a model or tool call."""
    is_foreign = False
    """It is another library's span, which is current through OpenTelemetry's context alone."""
    base: Frame | None = None
    """For such a span, the frame of ours that it lies in, if any."""
    lender: Frame | None = None
    """For the first frame of a thread, the one that the thread was started in."""
    is_in_background = False
    """It is that of a thread which was made a daemon, and did not merely inherit being one."""
    stale = False
    """Left from another context, which could not be put right, so look-ups pass over it."""

    _token: Token[Frame | None] | None = None
    _otel_before: otel_context.Context | None = None
    _otel_within: otel_context.Context | None = None

    def nest_in(self, outer: Frame | None) -> None:
        if outer is not None:
            self.outer, self.run, self.nearest_span = outer, outer.run, outer.nearest_span
            self.call, self.boundary, self.muted = outer.call, outer.boundary, outer.muted

    @staticmethod
    def within(outer: Frame | None) -> Frame:
        """A frame that changes nothing yet."""
        (frame := Frame()).nest_in(innermost(outer))
        return frame

    def outside_runs(self) -> Frame | None:
        """The place for work that is not this frame's, though it starts here."""
        return DETACHED if self.muted else None

    @property
    def is_entered(self) -> bool:
        return self._token is not None

    @property
    def outlasts_run(self) -> bool:
        """Whether it is a call or a stream, which is finished in its run even after that ends."""
        return False

    def otel_context(self) -> otel_context.Context | None:
        """What OpenTelemetry's context should be in this frame, if it should change."""
        return None

    def close(self, error: BaseException | None) -> None:
        """Called as the block that made this frame ends."""

    def refresh(self) -> None:
        """Called before anything starts in another library's span, which may have changed."""

    def note_call(self, sighting: Sighting, *, is_direct: bool) -> None:
        """Called as a call starts beneath this frame, directly if no tool or run lies between."""

    def enter(self) -> None:
        if context_is_unsafe():
            return
        self._token = frame_variable.set(self)
        self._otel_within = within = self.otel_context()
        if within is not None:
            self._otel_before = otel_context.get_current()
            otel_context.attach(within)

    def leave(self) -> None:
        token, self._token = self._token, None
        if token is None:
            return
        top = frame_variable.get()
        while top is not None and top is not self and top.stale:
            top = top.outer
        try:
            if top is not self or context_is_unsafe():
                raise ValueError("frames left out of order")
            frame_variable.reset(token)
        except ValueError:  # as when a generator is finished by another task or thread
            self.stale = True
        self.restore_otel_context()
        if not self.stale:
            self._otel_before = self._otel_within = None

    def restore_otel_context(self) -> None:
        # Not detach(), which logs an error when its token comes from another context.
        if self._otel_before is not None and otel_context.get_current() is self._otel_within:
            if not context_is_unsafe():
                otel_context.attach(self._otel_before)


def current_frame() -> Frame | None:
    frame = frame_variable.get()
    if frame is None or not (frame.stale or (frame.run is not None and frame.run.ended)):
        return frame
    frame = left = inherited_frame()
    lease = lease_variable.get()
    while frame is not None and frame.run is not None and frame.run.ended:
        if is_kept(frame, lease):
            break
        frame = frame.outer
    if left is not None and left.muted and not (frame and frame.muted):
        (frame := Frame.within(frame)).muted = True
    return frame


def inherited_frame() -> Frame | None:
    """The current frame, even if it is of a run that has ended since a task took it along."""
    frame = frame_variable.get()
    while frame is not None and frame.stale:
        frame.restore_otel_context()
        frame = frame.outer
    return frame


def is_kept(frame: Frame, lease: Lease | None) -> bool:
    """Whether work in `frame` is its run's own, and so stays in it once that has ended."""
    place: Frame | None = frame
    while place is not None and place.run is frame.run:
        if place.outlasts_run:
            return True
        place = place.outer
    return lease is not None and lease.is_open and frame.run in lease.runs


def keep_awaited_tasks(frame: Frame) -> None:
    """One error ends a `gather`, and its other tasks would go on under no limit."""
    for context in awaited_contexts():
        place = context.get(frame_variable)
        while place is not None and place.run is not frame.run:
            place = place.outer
        if place is not None:
            lease, earlier = Lease(frame), context.get(lease_variable)
            lease.runs += earlier.runs if earlier is not None and earlier.is_open else []
            context.run(lease_variable.set, lease)


def innermost(frame: Frame | None, parent: trace.SpanContext | None = None) -> Frame | None:
    """`frame`, or the span of another library's within it that is `parent`, or else current."""
    if foreign_frames:
        parent = parent or trace.get_current_span().get_span_context()
        found = None if parent.is_remote else foreign_frames.get(parent.span_id)
        if found is not None and (frame is None or found.base is frame):
            found.refresh()
            return found if found.base is frame else open_frame(found)
    return frame


def open_frame(frame: Frame | None) -> Frame | None:
    """The nearest frame whose run, if any, has not ended."""
    while frame is not None and frame.run is not None and frame.run.ended:
        frame = frame.outer
    return frame


def current_run() -> RunState | None:
    return frame.run if (frame := innermost(current_frame())) else None


def is_idle() -> bool:
    """With no default tracer and no run, a traced call has nothing to do."""
    return default_tracer is None and frame_variable.get() is None


def pipeline_for(frame: Frame | None) -> Pipeline | None:
    """The run's tracer, else the default one."""
    if frame is not None and frame.run is not None and frame.run.pipeline is not None:
        return frame.run.pipeline
    return default_tracer


def contain_for(pipeline: Pipeline | None, activity: str, error: Exception) -> None:
    contain(activity, error, strict=pipeline is not None and pipeline.strict)


class Resumable:
    """A place that work comes back to, such as a generator between yields or a job in a pool.

    Each `with` block runs at that place, and the caller's own is put back after it.
    """

    __slots__ = ("_frame", "_otel", "_tokens")

    def __init__(self, frame: Frame | None, otel: otel_context.Context | None = None) -> None:
        self._frame, self._otel = frame, otel

    @classmethod
    def inside(cls, frame: Frame) -> Resumable:
        return cls(frame, frame.otel_context())

    def __enter__(self) -> None:
        if context_is_unsafe():
            return
        before = None
        if self._otel is not None:
            before = otel_context.get_current()
            otel_context.attach(self._otel)
        self._tokens = frame_variable.set(self._frame), before

    def __exit__(self, *_: object) -> None:
        if context_is_unsafe():
            return
        token, before = self._tokens
        self._frame = frame_variable.get()
        try:
            frame_variable.reset(token)
        except ValueError:  # a suspended coroutine was collected; this context was never changed
            return
        if before is not None:
            self._otel = otel_context.get_current()
            otel_context.attach(before)


class Lease(Resumable):
    """The place of work that a run has handed over, which is the run's even after that ends."""

    __slots__ = ("_token", "is_open", "runs")

    def __init__(self, frame: Frame | None, otel: otel_context.Context | None = None) -> None:
        super().__init__(frame, otel)
        self.runs, self.is_open = [frame.run] if frame else [], True

    def __enter__(self) -> None:
        super().__enter__()
        self._token = None if context_is_unsafe() else lease_variable.set(self)

    def __exit__(self, *_: object) -> None:
        if self._token is not None and not context_is_unsafe():
            with suppress_error(ValueError):  # as in `Resumable`
                lease_variable.reset(self._token)
        super().__exit__()

    def close(self) -> None:
        self.is_open = False


class Block:
    """A context manager for `with` and `async with`, which may be open in several tasks at once."""

    def __init__(self) -> None:
        self._frames: list[Frame] = []

    def enter(self, frame: Frame) -> None:
        self._frames.append(frame)
        frame.enter()

    def open_here(self) -> Frame | None:
        """This task's or thread's own frame, else the latest."""
        frame = inherited_frame() if len(self._frames) > 1 else None
        while frame is not None and frame not in self._frames:
            frame = frame.outer
        return frame or next(reversed(self._frames), None)

    def __enter__(self) -> Self:
        raise NotImplementedError

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if (frame := self.open_here()) is not None:
            self._frames.remove(frame)
            frame.leave()
            frame.close(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.__exit__(kind, error, traceback)


class _Suppression(Block):
    def __enter__(self) -> Self:
        frame = Frame.within(current_frame())
        frame.muted = True
        self.enter(frame)
        return self


def suppress() -> Block:
    """A block in which nothing is recorded. Its calls still count toward totals and limits."""
    return _Suppression()


NOWHERE = Frame()
"""For code that is in no run, whatever span OpenTelemetry has as its current one."""
DETACHED = Frame()
"""For code that is no part of any run, such as an exporter: not recorded, and not limited."""
DETACHED.muted = True
