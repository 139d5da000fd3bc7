"""How a call waits for its turn: by blocking its thread, or by suspending its task."""

import sys
import threading
from collections.abc import Generator, Iterator
from concurrent import futures
from contextlib import closing, contextmanager, suppress
from typing import Any

Turns = Generator[tuple[futures.Future[Any], float], None, None]
"""Each item asks for a pause, until its future is done or its seconds have passed."""

_driving = threading.local()


def current_task() -> object:
    """Of asyncio or trio. None outside one, and in code that must never suspend."""
    task = None
    if (asyncio := sys.modules.get("asyncio")) and asyncio._get_running_loop():
        task = asyncio.current_task()
    elif trio := sys.modules.get("trio"):
        with suppress(RuntimeError):
            task = trio.lowlevel.current_task()
    return None if task is getattr(_driving, "task", None) else task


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
        for future, seconds in turns:
            futures.wait([future], seconds)


async def suspend(turns: Turns) -> None:
    if (task := current_task()) is None:
        return block(turns)
    with closing(turns):
        for future, seconds in turns:
            pause = _on_trio if type(task).__module__.startswith("trio") else _on_asyncio
            await pause(future, seconds)


async def _on_asyncio(future: futures.Future[Any], seconds: float) -> None:
    asyncio = sys.modules["asyncio"]
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(done.set)

    future.add_done_callback(wake)
    timer = loop.call_later(seconds, done.set)
    try:
        await done.wait()
    finally:
        timer.cancel()


async def _on_trio(future: futures.Future[Any], seconds: float) -> None:
    trio = sys.modules["trio"]
    token, done = trio.lowlevel.current_trio_token(), trio.Event()

    def wake(_: object) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(done.set)

    future.add_done_callback(wake)
    with trio.move_on_after(seconds):
        await done.wait()
