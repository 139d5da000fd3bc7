"""The moments in a process's life that a tracer must survive: garbage collection, fork and exit."""

import atexit
import functools
import gc
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from runspan.guard import contain

END_SPANS, DELIVER = range(2)
"""The stages of exit, in order."""

_deferred: deque[Callable[[], object]] = deque()
_exit_tasks: list[tuple[int, Callable[[], object]]] = []
_collecting_thread: int | None = None
_armed = False
_killing_itself = False
_past_exit = False


def in_collector() -> bool:
    """Whether the garbage collector has interrupted this thread, which may then hold any lock."""
    return _collecting_thread is not None and _collecting_thread == threading.get_ident()


def context_is_unsafe() -> bool:
    """Python 3.11 may collect in the middle of `ContextVar.set`; a second one then crashes it."""
    return _collecting_thread is not None and sys.version_info < (3, 12) and in_collector()


def defer(task: Callable[[], object]) -> None:
    """Keep a finaliser's work for the next `run_deferred`. Takes no lock."""
    _deferred.append(task)


def run_deferred() -> None:
    while _deferred and not in_collector():
        try:
            task = _deferred.popleft()
        except IndexError:  # another thread took the last one
            return
        task()


def around_fork(
    *,
    before: Callable[[], object] = lambda: None,
    parent: Callable[[], object] = lambda: None,
    child: Callable[[], object],
) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=parent, after_in_child=child)


def fork_safe_lock() -> "threading.RLock":
    """A re-entrant lock for a module's state. A forked child gets it free, whoever held it."""
    lock = threading.RLock()
    around_fork(child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock


def at_exit(task: Callable[[], object], *, stage: int) -> None:
    """Run `task` at exit, if the process has recorded anything."""
    _exit_tasks.append((stage, task))


def arm(*, again: bool = False) -> None:
    """Start watching for collection and exit. `again` moves us ahead of newer exit handlers."""
    global _armed, _past_exit
    if _armed and not again:
        return
    main = threading.main_thread()
    if main.ident == threading.get_ident() and not main.is_alive():
        # Exit handlers are running, and one that is registered now never will.
        _past_exit = not _armed
        return
    _armed = True
    if _note_collection not in gc.callbacks:
        gc.callbacks.append(_note_collection)
    atexit.unregister(_exit)
    atexit.register(_exit)
    if (util := sys.modules.get("multiprocessing.util")) is not None:
        if _is_worker():
            _watch_worker()
        elif not again:  # a fork server's child imports the program before it knows what it is
            util.register_after_fork(_watch_worker, lambda watch: watch())


def is_past_exit() -> bool:
    """Whether this is a later exit handler, so that nothing queued would ever be delivered."""
    return _past_exit and threading.get_ident() == threading.main_thread().ident


def skips_atexit() -> bool:
    """Whether the process is ending in a way that other libraries' exit handlers will miss."""
    return _killing_itself or _is_worker()


def is_pool_worker() -> bool:
    """Leaving `with Pool()` kills its workers, the moment that their last result is in."""
    return _is_worker() and sys.modules["multiprocessing.process"].current_process().daemon


def _is_worker() -> bool:
    module = sys.modules.get("multiprocessing.process")
    return module is not None and module.parent_process() is not None


def _watch_worker() -> None:
    # A multiprocessing child leaves by os._exit, which skips atexit.
    sys.modules["multiprocessing.util"].Finalize(None, _exit_worker, exitpriority=-100)


def _exit_worker() -> None:
    # Unlike atexit, a worker's finalisers run before its threads have finished.
    def exit_after_threads() -> None:
        while threads := _other_threads():
            threads[0].join()
        _exit()

    if _other_threads():
        with suppress(RuntimeError):
            threading.Thread(target=exit_after_threads, name="runspan exit", daemon=False).start()
            return
    _exit()


def _other_threads() -> list[threading.Thread]:
    ours = (threading.current_thread(), threading.main_thread())
    return [
        thread
        for thread in threading.enumerate()
        if not thread.daemon and thread.is_alive() and thread not in ours
        if thread.name != "runspan exit"
    ]


@functools.cache
def deliver_before_raised_signals() -> None:
    """Wrap `signal.raise_signal`, by which uvicorn ends a graceful stop, skipping atexit.

    No handler is installed: one would be in the application's way, and uvicorn would remove it.
    """
    raise_signal = signal.raise_signal

    @functools.wraps(raise_signal)
    def finish_and_raise(number: int, /) -> None:
        global _killing_itself
        try:
            if number in (signal.SIGTERM, signal.SIGINT):
                if signal.getsignal(number) is signal.SIG_DFL:
                    _killing_itself = True
                    _exit()
        finally:
            raise_signal(number)
            _killing_itself = False

    signal.raise_signal = finish_and_raise


def _note_collection(phase: str, _info: dict[str, Any]) -> None:
    global _collecting_thread
    _collecting_thread = threading.get_ident() if phase == "start" else None


def _exit() -> None:
    global _armed
    if not _armed:
        return
    for stage in (END_SPANS, DELIVER):
        for task in [run_deferred, *[task for when, task in _exit_tasks if when == stage]]:
            try:
                task()
            except Exception as error:
                contain("finishing at exit", error)
    _armed = False


def _start_afresh() -> None:
    global _armed, _past_exit, _collecting_thread
    _armed, _past_exit, _collecting_thread = False, False, None
    _deferred.clear()


around_fork(child=_start_afresh)
