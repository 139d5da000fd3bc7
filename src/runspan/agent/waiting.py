"""Lets one body of async code serve both `await` and a plain call.

Under `BLOCKING` that code never suspends, so it runs on the caller's own thread with no event loop,
as do plain tools and hooks. Only what must be awaited goes to a loop, on a thread of its own.
"""

import asyncio
import inspect
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from typing import Any, TypeVar

from runspan import process
from runspan.budget.waiting import never_suspending

T = TypeVar("T")

_loops: dict[asyncio.AbstractEventLoop | None, asyncio.AbstractEventLoop] = {}
"""The loop that awaits for callers on any other thread (None), and for code on each of ours."""
_lock = process.fork_safe_lock()


class Waiter:
    """Waits by suspending, on the caller's event loop."""

    async def result(self, value: Any) -> Any:
        """`value`, awaited if it has to be."""
        return await value if inspect.isawaitable(value) else value

    async def call(self, function: Callable[[], Any]) -> Any:
        """The result of a function that may block, or may be async."""
        if inspect.iscoroutinefunction(function):
            return await function()
        return await self.result(await asyncio.to_thread(_without_stop_iteration, function))

    async def close(self, stream: object) -> None:
        if hasattr(stream, "aclose"):
            await stream.aclose()


class _BlockingWaiter(Waiter):
    async def result(self, value: Any) -> Any:
        if not inspect.isawaitable(value):
            return value
        future = asyncio.run_coroutine_threadsafe(_outcome(value), _background_loop())
        try:
            result, error = future.result()
        finally:
            future.cancel()  # on Ctrl-C
        if error is not None:
            raise error
        return result

    async def call(self, function: Callable[[], Any]) -> Any:
        return await self.result(function())

    async def close(self, stream: object) -> None:
        """The loop closes a generator that is dropped. Waiting for that could hang a finaliser."""


SUSPENDING, BLOCKING = Waiter(), _BlockingWaiter()


def _without_stop_iteration(function: Callable[[], T]) -> T:
    try:
        return function()
    except StopIteration as error:  # a future cannot hold it, and would never finish
        raise RuntimeError("the function raised StopIteration") from error


async def _outcome(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    try:
        return await awaitable, None
    except BaseException as error:  # a SystemExit would otherwise stop the shared loop
        return None, error


def _background_loop() -> asyncio.AbstractEventLoop:
    """It lasts, so a client's connections do. Code on it cannot wait for it, so gets another."""
    running = asyncio._get_running_loop()
    with _lock:
        caller = running if running in _loops.values() else None
        if caller not in _loops:
            loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="runspan agent", daemon=True).start()
            _loops[caller] = loop
        return _loops[caller]


def complete(work: Coroutine[Any, Any, T]) -> T:
    """Run code that waits only through `BLOCKING`."""
    try:
        with never_suspending():
            work.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    raise RuntimeError("blocking code was suspended")


def iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """As `complete`, for a generator."""
    try:
        while True:
            yield complete(items.asend(None))
    except StopAsyncIteration:
        return
    finally:
        complete(items.aclose())


process.around_fork(child=_loops.clear)
