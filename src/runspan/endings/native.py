"""What only C can do about a signal: see its real handler, and act without the GIL."""

import functools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_CONTEXT_BYTES, _STACK_BYTES = 2**13, 2**16


@functools.cache
def _function(name: str, arguments: int) -> Any:
    """Of the interpreter or the C library. Each argument, and the result, is one machine word."""
    import ctypes

    word = ctypes.c_size_t
    return ctypes.PYFUNCTYPE(word, *[word] * arguments)((name, ctypes.pythonapi))


def _call(name: str, *arguments: int) -> int:
    return int(_function(name, len(arguments))(*arguments))


def handler_of(number: int) -> int:
    """Its address, or `SIG_DFL`. `signal.getsignal` misses one that an extension has set."""
    return _call("PyOS_getsig", number)


def set_handler(number: int, address: int) -> None:
    """Unlike `signal.signal`, this works on any thread, and leaves the Python handler on record."""
    _call("PyOS_setsig", number, address)


@contextmanager
def keeping_handler(number: int, *, unless: int) -> Iterator[None]:
    """Put back the present handler, with its flags, after a block that replaces it."""
    import ctypes

    saved, is_kept = ctypes.create_string_buffer(512), handler_of(number) != unless
    _call("sigaction", number, 0, ctypes.addressof(saved))
    yield
    if is_kept:
        _call("sigaction", number, ctypes.addressof(saved), 0)


def start_watchdog(pipe: int, seconds: float, number: int) -> None:
    """Kill the process by that signal, `seconds` after a byte arrives, though the GIL is held.

    The thread runs no Python: it is a list of C calls, each in a context that links to the next.
    It depends on the layout of glibc's structures, so there is none elsewhere. The caller must
    have blocked every signal.
    """
    import ctypes

    is_glibc = hasattr(ctypes.pythonapi, "gnu_get_libc_version")
    if not (is_glibc and os.uname().machine == "x86_64" and sys.maxsize > 2**32):
        return

    def address(name: str) -> int:
        return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0

    def allocate(size: int) -> int:  # never freed, since the thread outlasts the interpreter
        if not (memory := _call("calloc", 1, size)):
            raise MemoryError
        return memory

    # The byte is read into a semaphore's count, so a pipe that is only closed lets nothing by.
    gate, thread, following = allocate(64), allocate(8), 0
    _call("sem_init", gate, 0, 0)
    calls: list[tuple[str, tuple[int, ...]]] = [
        ("read", (pipe, gate, 1)),
        ("sem_wait", (gate,)),
        ("usleep", (int(seconds * 1e6),)),
        ("signal", (number, 0)),
        ("kill", (os.getpid(), number)),
        ("pause", ()),
    ]
    for name, arguments in reversed(calls):
        context = allocate(_CONTEXT_BYTES)
        if ctypes.c_int(_call("getcontext", context)).value:
            return
        link_and_stack = (ctypes.c_size_t * 4).from_address(context + 8)
        link_and_stack[:] = [following, allocate(_STACK_BYTES), 0, _STACK_BYTES]
        _call("makecontext", context, address(name), len(arguments), *arguments)
        following = context
    _call("pthread_create", thread, 0, address("setcontext"), following)
