"""Follows replies that an SDK hands over as objects, where its HTTP response is out of reach."""

import inspect
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing, suppress
from typing import Any

from runspan.instrumentation.driver import adapting
from runspan.recording.context import Lease, current_frame
from runspan.recording.model_call import ModelCall
from runspan.recording.step import Reader, Step
from runspan.recording.wrapping import first_step, traced

_END = object()


def reading(document: Callable[[ModelCall, Any], dict[str, Any] | None]) -> Reader:
    """Reads what a client returns or yields, which `document` puts as the exchange takes it."""

    def result(call: ModelCall, reply: Any) -> None:
        if not call.streaming and reply is not None and (body := document(call, reply)):
            call.exchange.read_response(body)

    def item(call: ModelCall, chunk: Any) -> None:
        exchange = call.exchange
        call.streaming, exchange.last_chunk_ns = True, time.time_ns()
        if body := document(call, chunk):
            exchange.read_chunk(body)
        # The caller may run tools, or stop, without asking for the end of the stream.
        if exchange.finished or exchange.error is not None:
            call.end()

    return Reader(result, item)


def _relay(source: Any, _step: Step) -> Iterator[Any]:
    return (yield from source)  # type: ignore[no-any-return]


async def _arelay(source: Any, _step: Step) -> AsyncIterator[Any]:
    async with aclosing(source):
        with suppress(StopAsyncIteration):
            yield await first_step(source)
            async for item in source:
                yield item


_follow, _afollow = (
    traced(relay, lambda args, _: args[1], even_when_idle=True) for relay in (_relay, _arelay)
)


def follow(source: Any, step: Step) -> Any:
    """For a generator that is the rest of a step, such as a reply that has begun to arrive."""
    followed: Any = (_afollow if inspect.isasyncgen(source) else _follow)(source, step)
    followed.__name__ = getattr(source, "__name__", followed.__name__)
    followed.__qualname__ = getattr(source, "__qualname__", followed.__qualname__)
    end_with(followed, step)
    return followed


def end_with(stream: object, step: Step) -> None:
    """Keep the step open while `stream` is read, and no longer than the stream lives."""
    step.streaming = True
    if isinstance(step, ModelCall):
        step.exchange.last_chunk_ns = time.time_ns()
    weakref.finalize(stream, step.abandon).atexit = False


@adapting
def staying_in_run(source: Any, *_: Any, **__: Any) -> Any:
    """A lazy generator's requests belong to the run that made it, wherever it is read."""
    if (frame := current_frame()) is None:
        return source
    if inspect.isasyncgen(source):
        return _aresume(source, Lease(frame))
    return _resume(source, Lease(frame)) if inspect.isgenerator(source) else source


def _resume(source: Any, place: Lease) -> Iterator[Any]:
    with closing(place), closing(source):
        while True:
            with place:
                item = next(source, _END)
            if item is _END:
                return
            yield item


async def _aresume(source: Any, place: Lease) -> AsyncIterator[Any]:
    async with aclosing(source):
        with closing(place), suppress(StopAsyncIteration):
            step = first_step(source)
            while True:
                with place:
                    item = await step
                yield item
                step = anext(source)
