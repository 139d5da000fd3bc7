"""The moments in a process's life that a tracer must survive: garbage collection, fork and exit."""

import atexit
import gc
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from runspan.guard import contain

END_SPANS, DELIVER = range(2)
"""The stages of exit, in order."""

_deferred: deque[Callable[[], object]] = deque()
_exit_tasks: list[tuple[int, Callable[[], object]]] = []
_collecting_thread: int | None = None
_armed = False


def in_collector() -> bool:
    """Whether the garbage collector has interrupted this thread, which may then hold any lock."""
    return _collecting_thread is not None and _collecting_thread == threading.get_ident()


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


def at_exit(task: Callable[[], object], *, stage: int) -> None:
    """Run `task` at exit, if the process has recorded anything."""
    _exit_tasks.append((stage, task))


def arm(*, again: bool = False) -> None:
    """Start watching for collection and exit. `again` moves us ahead of newer exit handlers."""
    global _armed
    if _armed and not again:
        return
    _armed = True
    if _note_collection not in gc.callbacks:
        gc.callbacks.append(_note_collection)
    atexit.unregister(_exit)
    atexit.register(_exit)
    if in_worker_process():
        # A multiprocessing child leaves by os._exit, which skips atexit.
        sys.modules["multiprocessing.util"].Finalize(None, _exit, exitpriority=-100)


def in_worker_process() -> bool:
    module = sys.modules.get("multiprocessing.process")
    return module is not None and module.parent_process() is not None


def _note_collection(phase: str, _info: dict[str, Any]) -> None:
    global _collecting_thread
    _collecting_thread = threading.get_ident() if phase == "start" else None


def _exit() -> None:
    global _armed
    if not _armed:
        return
    for _, task in [(END_SPANS, run_deferred), *sorted(_exit_tasks, key=lambda entry: entry[0])]:
        try:
            task()
        except Exception as error:
            contain("finishing at exit", error)
    _armed = False


def _start_afresh() -> None:
    global _armed, _collecting_thread
    _armed, _collecting_thread = False, None
    _deferred.clear()


around_fork(child=_start_afresh)
