"""Keeps work that is handed to another thread in its run, and pooled processes out of any.

No context variable is copied but ours and OpenTelemetry's.
"""

import functools
import threading
from collections.abc import Callable
from contextlib import closing
from types import MethodType
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry.context import Context

from runspan.instrumentation.patching import Patch
from runspan.recording.context import (
    Frame,
    Lease,
    Resumable,
    current_frame,
    frame_variable,
    innermost,
    is_kept,
    lease_variable,
)


class _Loan(Frame):
    """A thread's place in the run that started it, which lasts only until that run ends.

    Outside a run, the same goes for a `suppress()` block.
    """

    lender: Frame

    def __init__(self, lender: Frame) -> None:
        self.nest_in(lender)
        self.outer, self.lender = None, lender
        self._lease = lease_variable.get()

    @property
    def stale(self) -> bool:  # type: ignore[override]
        if self.run is None:
            return not self.lender.is_entered
        return self.run.ended and not self.outlasts_run

    @property
    def outlasts_run(self) -> bool:
        return is_kept(self.lender, self._lease)


class _LentContext(Context):
    """OpenTelemetry's context in such a thread. It reads as empty once the loan is over."""

    loan: _Loan

    def get(self, key: str, default: Any = None) -> Any:
        return default if self.loan.stale else super().get(key, default)

    def copy(self) -> dict[str, object]:
        return {} if self.loan.stale else super().copy()


def _otel_context_in(frame: Frame) -> Context | None:
    """The current one, unless our spans are hidden from the application."""
    span = frame.nearest_span
    return otel_context.get_current() if span is not None and span.route.visible else None


class _Job:
    """A pool's job, which runs where it was submitted."""

    def __init__(self, frame: Frame | None, place: Frame, function: Callable[..., Any]) -> None:
        self._place, self._function = (frame, _otel_context_in(place)), function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with closing(lease := Lease(*self._place)), lease:
            return self._function(*args, **kwargs)


def _wrap_submit(submit: Any) -> Any:
    @functools.wraps(submit)
    def submit_in_run(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        place = innermost(frame := current_frame())
        # An InterpreterPoolExecutor is a subclass, and pickles its jobs.
        if place is None or "Interpreter" in type(pool).__name__:
            return submit(pool, *args, **kwargs)
        if args:
            args = _Job(frame, place, args[0]), *args[1:]
        elif "func" in kwargs:
            kwargs["func"] = _Job(frame, place, kwargs["func"])
        # A worker that starts now serves later jobs too.
        with Resumable(None, Context()):
            return submit(pool, *args, **kwargs)

    return submit_in_run


def _wrap_start(start: Any) -> Any:
    @functools.wraps(start)
    def start_in_run(thread: threading.Thread) -> Any:
        frame = innermost(current_frame())
        if frame is not None and (frame.run is not None or frame.muted):
            if not thread.name.startswith("runspan "):
                loan = _Loan(frame)
                loan.is_in_background = thread.daemon and not threading.current_thread().daemon
                _lend(thread, loan, _otel_context_in(frame))
        return start(thread)

    return start_in_run


def _lend(thread: threading.Thread, loan: _Loan, context: Context | None) -> None:
    run = thread.run

    def run_on_loan(thread: threading.Thread) -> None:
        vars(thread).pop("run", None)  # it would keep the thread alive in a cycle
        frame_variable.set(loan)
        if context is not None:
            (lent := _LentContext(context)).loan = loan
            otel_context.attach(lent)
        run()

    vars(thread)["run"] = MethodType(run_on_loan, thread)  # Sentry's wrapper expects a method


def _wrap_forking(fork_workers: Any) -> Any:
    """A pool's worker would stay in the run for ever, and hold later runs' jobs to its limits."""

    @functools.wraps(fork_workers)
    def fork_outside_run(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        if innermost(current_frame()) is None:
            return fork_workers(pool, *args, **kwargs)
        with Resumable(None, Context()):
            return fork_workers(pool, *args, **kwargs)

    return fork_outside_run


_POOL_METHODS = [
    "apply_async",
    "map",
    "map_async",
    "starmap",
    "starmap_async",
    "imap",
    "imap_unordered",
]
PATCHES = [
    Patch("concurrent.futures.process", "ProcessPoolExecutor.submit", _wrap_forking),
    Patch("multiprocessing.pool", "Pool.__init__", _wrap_forking),
    Patch("concurrent.futures.thread", "ThreadPoolExecutor.submit", _wrap_submit),
    *(Patch("multiprocessing.pool", f"ThreadPool.{name}", _wrap_submit) for name in _POOL_METHODS),
    Patch("threading", "Thread.start", _wrap_start),
]
