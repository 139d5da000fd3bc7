"""How a call waits for its turn: by blocking its thread, or by suspending its task."""

import gc
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import Context
from functools import partial
from typing import Any

_driving = threading.local()


class Signal:
    """Set once, from any thread, for one thread or task that may be waiting."""

    is_set = False
    _wake: Callable[[], object] | None = None

    def set(self) -> None:
        self.is_set = True
        if (wake := self._wake) is not None:
            with suppress(RuntimeError):  # the waiter's event loop has closed
                wake()

    def when_set(self, wake: Callable[[], object]) -> None:
        self._wake = wake
        if self.is_set:
            wake()

    def wait(self, seconds: float | None) -> None:
        if not self.is_set:
            self.when_set((done := threading.Event()).set)
            done.wait(seconds)


Turns = Generator[tuple[Signal, float], None, None]
"""Each item asks for a pause, until its signal is set or its seconds have passed."""


def current_task() -> object:
    """Of asyncio or trio. None outside one, and in code that must never suspend."""
    task = None
    if (asyncio := sys.modules.get("asyncio")) and asyncio._get_running_loop():
        task = asyncio.current_task()
    elif trio := sys.modules.get("trio"):
        with suppress(RuntimeError):
            task = trio.lowlevel.current_task()
    return None if task is getattr(_driving, "task", None) else task


def awaited_contexts() -> list[Context]:
    """Those of the other asyncio tasks that something is waiting for, as a `gather` does.

    A worker that has been started and left to itself is not among them.
    """
    asyncio: Any = sys.modules.get("asyncio")
    if not (asyncio and asyncio._get_running_loop()):
        return []

    def is_waiter(callback: Any) -> bool:
        is_task = asyncio.isfuture(getattr(callback, "__self__", None))
        return is_task or str(getattr(callback, "__module__", None)).startswith("asyncio")

    return [
        _context_of(task)
        for task in asyncio.all_tasks() - {asyncio.current_task()}
        if any(is_waiter(callback) for callback, _ in task._callbacks or ())
    ]


def _context_of(task: Any) -> Context:
    # Python 3.11 has no `get_context`, but lists the context first among a task's references.
    found = [task.get_context()] if hasattr(task, "get_context") else gc.get_referents(task)
    return next((each for each in found if type(each) is Context), Context())


@contextmanager
def never_suspending() -> Iterator[None]:
    """For coroutines that are driven by hand, perhaps from within a task."""
    before = getattr(_driving, "task", None)
    _driving.task = current_task() or before
    try:
        yield
    finally:
        _driving.task = before


def block(turns: Turns) -> None:
    with closing(turns):
        for signal, seconds in turns:
            signal.wait(seconds)


async def suspend(turns: Turns) -> None:
    if (task := current_task()) is None:
        return block(turns)
    with closing(turns):
        for signal, seconds in turns:
            pause = _on_trio if type(task).__module__.startswith("trio") else _on_asyncio
            await pause(signal, seconds)


async def _on_asyncio(signal: Signal, seconds: float) -> None:
    asyncio = sys.modules["asyncio"]
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    signal.when_set(partial(loop.call_soon_threadsafe, done.set))
    timer = loop.call_later(seconds, done.set)
    try:
        await done.wait()
    finally:
        timer.cancel()


async def _on_trio(signal: Signal, seconds: float) -> None:
    trio = sys.modules["trio"]
    token, done = trio.lowlevel.current_trio_token(), trio.Event()
    signal.when_set(partial(token.run_sync_soon, done.set))
    with trio.move_on_after(seconds):
        await done.wait()
