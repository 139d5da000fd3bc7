"""Stands in for the default action of SIGTERM: delivers, and then dies of it.

A Python handler stops the main thread and delivers there. It cannot run while that thread is in
C, so `faulthandler`, the one native handler in the standard library that leaves asyncio's wake-up
file alone, also writes to a pipe. That wakes a thread which delivers instead, and the watchdog.

Until the process records something, the system's own default stays in force.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import faulthandler
import functools
import os
import signal
import threading
from contextlib import suppress
from signal import SIGTERM
from time import monotonic, sleep
from types import BuiltinFunctionType
from typing import Any

from runspan import process
from runspan.endings import abrupt, native
from runspan.guard import contain

_HANDLER_SECONDS = 0.05
_WATCHDOG_SECONDS = abrupt.LIMIT_SECONDS + 0.15
_AWAIT_KILL_SECONDS, _FLUSH_EVERY_SECONDS = 120.0, 0.1
_LOWEST_FILE_NUMBER = 48  # and under 64, past which Linux may pause to enlarge its table

_set_handler = _signal.signal
_lock = process.fork_safe_lock()
_pipe: tuple[int, int] | None = None
_runs_python_handler = 0
"""The address of the interpreter's native handler."""
_writes_to_pipe = 0
"""The address of `faulthandler`'s, while it is ours."""
_forking = threading.local()


class _Default(int):
    """Our handler. It equals `SIG_DFL`, so `signal.getsignal` and `signal.signal` report that."""

    def __call__(self, _number: int, _frame: object) -> None:
        _resolve_to_die()
        if isinstance(_thread.start_new_thread, BuiltinFunctionType):
            abrupt.finish()
        elif not abrupt.is_finishing():  # this may be gevent's hub, which must not wait
            _thread.start_new_thread(abrupt.finish, ())
            with suppress(Exception):
                sleep(abrupt.LIMIT_SECONDS)


_DEFAULT = _Default(signal.SIG_DFL)


@functools.cache
def hook() -> None:
    global _set_handler
    if not hasattr(faulthandler, "register"):  # Windows
        return
    is_default = _is_unhandled()
    # Beneath `signal.signal`, so as to see callers that have imported it by name.
    _set_handler, _signal.signal = _signal.signal, _set_or_stand_in
    process.around_fork(before=_hold_back, parent=_let_through, child=_start_afresh)
    process.watch_endings = _watch
    if is_default:
        _stand_in()
    if process.has_recorded():
        _watch()


def _is_unhandled() -> bool:
    return bool(native.handler_of(SIGTERM) == _signal.getsignal(SIGTERM) == signal.SIG_DFL)


def _stand_in() -> None:
    with suppress(ValueError):  # off the main thread; the pipe alone will do
        _set_or_stand_in(SIGTERM, _signal.SIG_DFL)


def _set_or_stand_in(number: int, handler: Any, /) -> Any:
    """uvicorn, asyncio, RQ and handlers that pass the signal on all put the default back."""
    global _runs_python_handler
    if number != SIGTERM:
        return _set_handler(number, handler)
    stands_in = isinstance(handler, int) and handler == signal.SIG_DFL and not _is_first_process()
    with _lock:
        _disconnect()
        try:
            previous = _set_handler(number, _DEFAULT if stands_in else handler)
            if stands_in:
                _runs_python_handler = native.handler_of(SIGTERM)
            return previous
        finally:
            _connect()


def _is_first_process() -> bool:
    """The system ignores a SIGTERM that a container's first process does not handle."""
    return os.getpid() == 1


def _connect() -> None:
    """Give SIGTERM to the pipe, or to the system if there is none, unless someone else has it."""
    global _writes_to_pipe
    has_handler = _signal.getsignal(SIGTERM) is _DEFAULT
    ours = (signal.SIG_DFL, _runs_python_handler) if has_handler else (signal.SIG_DFL,)
    if native.handler_of(SIGTERM) not in ours:
        return
    native.set_handler(SIGTERM, _runs_python_handler if has_handler and _pipe else signal.SIG_DFL)
    if _pipe is not None:
        faulthandler.register(SIGTERM, _pipe[1], all_threads=False, chain=has_handler)
        _writes_to_pipe = native.handler_of(SIGTERM)


def _disconnect() -> None:
    global _writes_to_pipe
    if _writes_to_pipe:
        with native.keeping_handler(SIGTERM, unless=_writes_to_pipe):
            faulthandler.unregister(SIGTERM)
        _writes_to_pipe = 0


def _watch() -> None:
    global _pipe
    if not isinstance(abrupt.unpatched("_thread", "start_new_thread"), BuiltinFunctionType):
        return  # under eventlet, waiting for the pipe would stop every green thread
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # the threads inherit this
        with _lock, suppress(RuntimeError):  # Python 3.12 starts no thread during exit
            if _pipe is None:
                pipe = _open_pipe()
                os.set_blocking(pipe[1], False)
                abrupt.start_thread(functools.partial(_await_signal, pipe[0]))
                if not _is_first_process():
                    native.start_watchdog(pipe[0], _WATCHDOG_SECONDS, SIGTERM)
                _pipe = pipe
                _connect()
    except Exception as error:
        contain("watching for SIGTERM", error)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _open_pipe() -> tuple[int, int]:
    """Any byte in it ends the process, so it avoids the numbers that a daemon closes and reuses."""
    from fcntl import F_DUPFD_CLOEXEC, fcntl

    ends = os.pipe()
    try:
        reader, writer = (fcntl(end, F_DUPFD_CLOEXEC, _LOWEST_FILE_NUMBER) for end in ends)
        return reader, writer
    finally:
        for end in ends:
            os.close(end)


def _await_signal(pipe: int) -> None:
    pause = abrupt.unpatched("time", "sleep")
    with suppress(OSError):
        while _is_first_process() and os.read(pipe, 2**16):
            # It lives on, as it would without us, until a SIGKILL that gives no warning.
            until = monotonic() + _AWAIT_KILL_SECONDS
            while monotonic() < until:
                process.flush()
                pause(_FLUSH_EVERY_SECONDS)
        if os.read(pipe, 1):  # the watchdog needs a byte too
            _resolve_to_die()
            pause(_HANDLER_SECONDS)
            if not abrupt.is_finishing():
                abrupt.finish()
            return
    _forget_pipe()  # the application has closed every file, as a daemon does


def _resolve_to_die() -> None:
    abrupt.set_deadline()
    abrupt.resolve_to(_die)


def _die() -> None:
    native.set_handler(SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [SIGTERM])
    signal.raise_signal(SIGTERM)


def _forget_pipe() -> None:
    global _pipe
    with _lock:
        _pipe = None
        _disconnect()
        _connect()


def _hold_back() -> None:
    # Until the child has let go of the pipe, its SIGTERM would reach the parent.
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [SIGTERM])


def _let_through() -> None:
    if SIGTERM not in getattr(_forking, "mask", ()):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [SIGTERM])


def _start_afresh() -> None:
    ends = _pipe or ()
    _forget_pipe()
    if _is_unhandled():  # the parent may have been unable to, as a container's first process
        _stand_in()
    _let_through()
    for end in ends:
        with suppress(OSError):
            os.close(end)
