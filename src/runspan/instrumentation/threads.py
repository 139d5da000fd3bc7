"""Keeps work that is handed to another thread in its run, and pooled processes out of any.

No other context variable is copied.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

from opentelemetry import context as otel_context

from runspan.instrumentation.patching import Patch, is_installed
from runspan.recording.context import Frame, Resumable, current_frame, frame_variable


class _Loan(Frame):
    """A thread may serve for ever, so it is in the run that started it only until that ends.

    Outside a run, the same goes for a `suppress()` block.
    """

    def __init__(self, lender: Frame) -> None:
        self.nest_in(lender)
        self.outer = None
        self._lender = lender if lender.run is None else None

    @property
    def stale(self) -> bool:  # type: ignore[override]
        if self._lender is not None:
            return self._lender._token is None
        return self.run is None or self.run.ended


class _Job:
    def __init__(self, frame: Frame, function: Callable[..., Any]) -> None:
        exported = frame.anchor is not None and frame.anchor.route.exported
        self._place = Resumable(frame, otel_context.get_current() if exported else None)
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with self._place:
            return self._function(*args, **kwargs)


def _wrap_submit(submit: Any) -> Any:
    @functools.wraps(submit)
    def submit_in_run(pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        frame = current_frame()
        # An InterpreterPoolExecutor is a subclass, and pickles its jobs.
        if frame is None or not is_installed() or "Interpreter" in type(pool).__name__:
            return submit(pool, function, *args, **kwargs)
        job = _Job(frame, function)
        with Resumable(None):  # a worker that starts now serves later jobs too
            return submit(pool, job, *args, **kwargs)

    return submit_in_run


def _wrap_start(start: Any) -> Any:
    @functools.wraps(start)
    def start_in_run(thread: threading.Thread) -> Any:
        frame = current_frame()
        if frame is not None and (frame.run is not None or frame.muted) and is_installed():
            if not thread.name.startswith("runspan "):
                _lend(thread, _Loan(frame))
        return start(thread)

    return start_in_run


def _lend(thread: threading.Thread, loan: _Loan) -> None:
    run = thread.run

    def run_on_loan() -> None:
        vars(thread).pop("run", None)  # it would keep the thread alive in a cycle
        frame_variable.set(loan)
        run()

    vars(thread)["run"] = run_on_loan


def _wrap_forking(fork_workers: Any) -> Any:
    """A forked worker would stay in the run for ever, and hold later runs' jobs to its limits."""

    @functools.wraps(fork_workers)
    def fork_outside_run(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        frame = current_frame()
        has_threads = any(kind.__name__ == "ThreadPool" for kind in type(pool).__mro__)
        if frame is None or has_threads or not is_installed():
            return fork_workers(pool, *args, **kwargs)
        with Resumable(None, otel_context.Context()):
            return fork_workers(pool, *args, **kwargs)

    return fork_outside_run


PATCHES = [
    Patch("concurrent.futures.process", "ProcessPoolExecutor.submit", _wrap_forking),
    Patch("multiprocessing.pool", "Pool.__init__", _wrap_forking),
    Patch("concurrent.futures.thread", "ThreadPoolExecutor.submit", _wrap_submit),
    Patch("threading", "Thread.start", _wrap_start),
]
