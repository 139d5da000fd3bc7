"""The moments in a process's life that a tracer must survive: garbage collection, fork and exit."""

import atexit
import gc
import math
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any

from runspan.guard import contain

END_SPANS, DELIVER = range(2)
"""The stages of exit, in order."""
FLUSH_SECONDS = 2.0

deadline = math.inf
"""When exit must be over, on the monotonic clock, because the process was told to stop."""
delivered_at = 0.0
"""When any queue last moved."""
watch_endings: Callable[[], object] | None = None
"""Set by `init()`, and called once the process has something to lose."""

_deferred: deque[Callable[[], object]] = deque()
_exit_tasks: list[tuple[int, Callable[[], object]]] = []
_flushes: list[Callable[[float], object]] = []
_collecting_thread: int | None = None
_recording_process: int | None = None
_armed = False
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


def at_flush(task: Callable[[float], object]) -> None:
    """Run `task`, with a timeout, before a freeze or an end that skips Python's exit handlers."""
    _flushes.append(task)


def arm(*, again: bool = False) -> None:
    """Start watching for collection and exit, as something is about to be recorded.

    `again` only moves us ahead of newer exit handlers.
    """
    global _armed, _past_exit, _recording_process
    if _recording_process is None and not again:
        _recording_process = os.getpid()
        (watch_endings or _watch_worker)()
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


def has_recorded() -> bool:
    return _recording_process == os.getpid()


def is_past_exit() -> bool:
    """Whether this is a later exit handler, so that nothing queued would ever be delivered."""
    return _past_exit and threading.get_ident() == threading.main_thread().ident


def run_stage(stage: int) -> None:
    for task in [run_deferred, *[task for when, task in _exit_tasks if when == stage]]:
        try:
            task()
        except Exception as error:
            contain("finishing at exit", error)


def flush(timeout: float = FLUSH_SECONDS) -> None:
    """Deliver what has finished, whichever tracer or provider holds it. The process may go on."""
    until = min(monotonic() + timeout, deadline)
    for task in [lambda _: run_deferred(), *_flushes]:
        try:
            task(max(0.0, until - monotonic()))
        except Exception as error:
            contain("flushing", error)


def is_pool_worker() -> bool:
    """Whether leaving `with Pool()` would kill this process unawares, for want of `init()`."""
    module = None if watch_endings else sys.modules.get("multiprocessing.process")
    return module is not None and module.current_process().daemon


def _watch_worker() -> None:
    """A `multiprocessing` child leaves by `os._exit`, which only `init()` may hook."""
    if (util := sys.modules.get("multiprocessing.util")) is None:
        return
    if sys.modules["multiprocessing.process"].parent_process() is not None:
        util.Finalize(None, _exit_worker, exitpriority=-100)
    else:  # a fork server's child imports the program before it knows what it is
        util.register_after_fork(_watch_worker, lambda watch: has_recorded() and watch())


def _exit_worker() -> None:
    # Unlike atexit, a worker's finalisers run before its threads are waited for.
    threading._shutdown()  # type: ignore[attr-defined]
    _exit()
    flush()


def _note_collection(phase: str, _info: dict[str, Any]) -> None:
    global _collecting_thread
    _collecting_thread = threading.get_ident() if phase == "start" else None


def _exit() -> None:
    global _armed
    if _armed:
        run_stage(END_SPANS)
        run_stage(DELIVER)
        _armed = False


def _start_afresh() -> None:
    global _armed, _past_exit, _collecting_thread, _recording_process, deadline
    _armed, _past_exit, _collecting_thread, _recording_process = False, False, None, None
    deadline = math.inf
    _deferred.clear()


around_fork(child=_start_afresh)


def start_daemon(work: Callable[[], object], name: str) -> threading.Thread:
    """A thread that takes no signal, since the application may block one to wait for it."""
    starter = threading.get_native_id()

    def deaf() -> None:
        # Under gevent this is still the starter's thread.
        if threading.get_native_id() != starter and hasattr(signal, "pthread_sigmask"):
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGSEGV})
        work()

    (thread := threading.Thread(target=deaf, name=f"runspan {name}", daemon=True)).start()
    return thread
