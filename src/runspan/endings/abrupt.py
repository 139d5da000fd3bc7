"""Delivers on the way out of a process that ends at once, and sees that it does end."""

import atexit
import functools
import operator
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from runspan import process

LIMIT_SECONDS = 2.6
"""From a SIGTERM to the end. `os._exit` waits as long for a queue to move."""
_LONGEST_SECONDS = 31.0
_REPORT_SECONDS = 0.2
_END_SPANS_SECONDS = 1.0

_leave: Callable[[], object] | None = None
_finishing: set[int] = set()


def unpatched(module: str, name: str) -> Any:
    """A function of the standard library, as it was before gevent made it green."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey.get_original(module, name) if monkey else getattr(sys.modules[module], name)


def start_thread(work: Callable[[], object]) -> None:
    """One that runs though the main thread is stuck, even under gevent."""
    unpatched("_thread", "start_new_thread")(work, ())


def set_deadline() -> None:
    process.deadline = min(process.deadline, monotonic() + LIMIT_SECONDS - _REPORT_SECONDS)


def resolve_to(leave: Callable[[], object]) -> None:
    """Settle how the process ends, unless that is settled."""
    global _leave
    _leave = _leave or leave


def is_finishing() -> bool:
    return bool(_finishing)


def finish() -> None:
    """End open spans, deliver, and leave. It returns only to a thread that was already at it.

    The work is done on the calling thread, since only that can enter a lock that it holds.
    """
    if (thread := threading.get_ident()) in _finishing:
        return
    _finishing.add(thread)
    spans_ended: list[bool] = []
    try:
        with suppress(RuntimeError):  # Python 3.12 starts no thread during exit
            start_thread(functools.partial(_supervise, spans_ended))
        _silence_handlers()
        process.run_stage(process.END_SPANS)
        spans_ended.append(True)
        _deliver()
    finally:
        _leave_if_resolved()


def _deliver() -> None:
    process.run_stage(process.DELIVER)
    process.flush()
    _leave_if_resolved()


def _leave_if_resolved() -> None:
    if _leave is not None:
        _leave()


def _supervise(spans_ended: list[bool]) -> None:
    """Leave on time, whatever `finish` is stuck on."""
    started, sleep = monotonic(), unpatched("time", "sleep")

    def limit() -> float:
        stalled = max(started, process.delivered_at) + LIMIT_SECONDS
        return min(stalled, process.deadline + _REPORT_SECONDS, started + _LONGEST_SECONDS)

    try:
        sleep(min(_END_SPANS_SECONDS, max(0.0, limit() - started)))
        if not spans_ended:  # an exporter's lock is held: what had finished need not wait for it
            start_thread(_deliver)
        while monotonic() < limit():
            sleep(0.02)
    finally:
        _leave_if_resolved()


def _silence_handlers() -> None:
    """The application would be gone by now, and Celery's handler would cut the delivery short."""
    with suppress(ValueError):  # off the main thread, which no handler interrupts
        for number in signal.valid_signals() - {signal.SIGINT}:
            if callable(signal.getsignal(number)):
                signal.signal(number, _note_signal)


def _note_signal(number: int, _frame: object) -> None:
    if number == signal.SIGTERM:
        set_deadline()


@functools.cache
def hook_os_exit() -> None:
    """The workers of Celery, RQ and `multiprocessing` all leave by `os._exit`."""
    os_exit = os._exit

    @functools.wraps(os_exit, assigned=("__name__", "__qualname__", "__doc__"))
    def finish_and_exit(status: int) -> None:
        if process.has_recorded() and abs(operator.index(status)) < 2**31:  # else it only raises
            resolve_to(functools.partial(os_exit, status))
            finish()
        os_exit(status)

    finish_and_exit.__module__ = "os"  # where pickle will look for it
    os._exit = finish_and_exit  # type: ignore[assignment]
    process.watch_endings = lambda: None
    atexit.register(_leave_if_resolved)  # should the main thread outrun a SIGTERM


def _start_afresh() -> None:
    global _leave
    _leave = None
    _finishing.clear()


process.around_fork(child=_start_afresh)
