"""Where the running code is: in which run, under which step, and for which tracer."""

from __future__ import annotations

from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, Any, Self

from opentelemetry import context as otel_context

from runspan.process import context_is_unsafe

if TYPE_CHECKING:
    from runspan.recording.runs import Run
    from runspan.recording.step import Step
    from runspan.recording.tracer import Tracer

default_tracer: Tracer | None = None
frame_variable: ContextVar[Frame | None] = ContextVar("runspan.frame", default=None)


class Frame:
    """One level of nesting. Every step is a frame, and so is a `suppress()` block."""

    outer: Frame | None = None
    run: Run | None = None
    anchor: Step | None = None
    """The nearest step that has a span: the parent of steps that start here."""
    muted = False
    stale = False
    """Left from another context, which could not be put right, so look-ups pass over it."""
    _token: Token[Frame | None] | None = None
    _otel_before: otel_context.Context | None = None
    _otel_within: otel_context.Context | None = None

    def nest_in(self, outer: Frame | None) -> None:
        if outer is not None:
            self.outer, self.run, self.anchor = outer, outer.run, outer.anchor
            self.muted = outer.muted

    def otel_context(self) -> otel_context.Context | None:
        """What OpenTelemetry's context should be in this frame, if it should change."""
        return None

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
    while frame is not None and frame.stale:
        frame.restore_otel_context()
        frame = frame.outer
    return frame


def is_idle() -> bool:
    """With no default tracer and no run, a traced call has nothing to do."""
    return default_tracer is None and frame_variable.get() is None


def tracer_for(frame: Frame | None) -> Tracer | None:
    """The run's tracer, else the default one."""
    if frame is not None and frame.run is not None and frame.run.tracer is not None:
        return frame.run.tracer
    return default_tracer


def is_muted(frame: Frame | None) -> bool:
    if frame is not None and frame.muted:
        return True
    return bool(otel_context.get_value(otel_context._SUPPRESS_INSTRUMENTATION_KEY))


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


class Block:
    """Makes a context manager usable in `async with` as well."""

    def __enter__(self) -> Self:
        raise NotImplementedError

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        raise NotImplementedError

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.__exit__(kind, error, traceback)


class _Suppression(Frame, Block):
    def __enter__(self) -> Self:
        self.nest_in(current_frame())
        self.muted = True
        self.enter()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.leave()


def suppress() -> Block:
    """A block in which nothing is recorded. Its calls still count toward totals and limits."""
    return _Suppression()


DETACHED = Frame()
"""For code that is no part of any run, such as an exporter: not recorded, and not limited."""
DETACHED.muted = True
