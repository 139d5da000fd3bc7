"""Runs a function as a step, whether it is plain, async, a generator or an async generator."""

import functools
import inspect
import sys
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import suppress
from types import CoroutineType
from typing import Any, TypeVar

from runspan.recording import context
from runspan.recording.admission import Begin, attempt, attempt_async
from runspan.recording.context import Resumable
from runspan.recording.step import Step

Function = TypeVar("Function", bound=Callable[..., Any])


def decorated(function: Any, begin: Begin, *, even_when_idle: bool = False) -> Any:
    """A user's callable as a step, and in every other way as it was."""
    wrap = functools.partial(traced, begin=begin, even_when_idle=even_when_idle)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorated(function.__func__, begin, even_when_idle=even_when_idle))
    if inspect.isfunction(function):
        return wrap(function)
    if is_traced_in_place(function):
        function.__init__ = wrap(function.__init__)
        return function
    from runspan.proxies import Proxy

    return Proxy(function, wrap(function))


def is_traced_in_place(function: Any) -> bool:
    """A class has to stay itself, for `type()` and pickle, so its `__init__` is what is wrapped.

    One that its module holds already is in use undecorated, and must not change.
    """
    if not (isinstance(function, type) and inspect.isfunction(function.__init__)):  # type: ignore[misc]
        return False
    return getattr(sys.modules.get(function.__module__), function.__name__, None) is not function


def traced(function: Function, begin: Begin, *, even_when_idle: bool = False) -> Function:
    """Wrap `function` in one of the same kind, since frameworks dispatch on that."""
    # An instance with __call__ has the kind of that method.
    is_instance = not (
        inspect.isroutine(function) or isinstance(function, type | functools.partial)
    )
    body = type(function).__call__ if is_instance else function

    def is_wanted() -> bool:
        return even_when_idle or not context.is_idle()

    def plain(*args: Any, **kwargs: Any) -> Any:
        # context.is_idle(), spelled out: this is all that an untraced call pays.
        if context.default_tracer is None and context.frame_variable.get() is None:
            if not even_when_idle:
                return function(*args, **kwargs)
        if (call := attempt(begin, args, kwargs)) is None:
            return function(*args, **kwargs)
        with Running(call):
            result = function(*args, **kwargs)
        if type(result) is CoroutineType:
            return _continue_in(call, result)
        return call.returned(result)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        if not is_wanted() or (call := await attempt_async(begin, args, kwargs)) is None:
            return await function(*args, **kwargs)
        with Running(call):
            result = await function(*args, **kwargs)
        return call.returned(result)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        inner = function(*args, **kwargs)
        if not is_wanted() or (call := attempt(begin, args, kwargs)) is None:
            return (yield from inner)
        driver = _Driver(call, StopIteration)
        resume, value = inner.send, None
        while True:
            with driver:
                item = inner.close() if driver.closing else resume(value)
            if driver.finished:
                return driver.outcome()
            try:
                call.yielded(item)
            except BaseException:  # a refusal that the generator has swallowed
                with suppress(Exception):
                    inner.close()
                raise
            try:
                resume, value = inner.send, (yield item)
            except BaseException as thrown:
                resume, value = inner.throw, driver.note(thrown)

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*args, **kwargs)
        call = await attempt_async(begin, args, kwargs) if is_wanted() else None
        driver = _Driver(call, StopAsyncIteration)
        resume: Callable[[Any], Any] = first_step
        value: Any = inner
        while True:
            with driver:
                item = await (inner.aclose() if driver.closing else resume(value))
            if driver.finished:
                driver.outcome()
                return
            try:
                if call is not None:
                    call.yielded(item)
            except BaseException:
                with suppress(Exception, BaseExceptionGroup):  # anyio wraps the `GeneratorExit`
                    await inner.aclose()
                raise
            try:
                resume, value = inner.asend, (yield item)
            except BaseException as thrown:
                resume, value = inner.athrow, driver.note(thrown)

    wrapper: Callable[..., Any] = plain
    if inspect.iscoroutinefunction(body):
        wrapper = coroutine
    elif inspect.isgeneratorfunction(body):
        wrapper = generator
    elif inspect.isasyncgenfunction(body):
        wrapper = async_generator
    return functools.wraps(function, updated=() if isinstance(function, type) else ("__dict__",))(
        wrapper
    )  # type: ignore[return-value]


def _continue_in(call: Step, work: Any) -> Any:
    """A plain decorator around an async function returns before any of the work is done."""

    async def rest() -> Any:
        with Running(call):
            result = await work
        return call.returned(result)

    def abandon() -> None:
        if inspect.getcoroutinestate(work) == inspect.CORO_CREATED:
            work.close()
            call.end(interrupted=True)

    coroutine: Any = rest()
    coroutine.__name__, coroutine.__qualname__ = work.__name__, work.__qualname__
    weakref.finalize(coroutine, abandon).atexit = False
    return coroutine


class Running:
    """Surrounds a step's function: the step is current in it, and ends if it raises."""

    __slots__ = ("_call",)

    def __init__(self, call: Step) -> None:
        self._call = call

    def __enter__(self) -> None:
        self._call.enter()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._call.leave()
        if error is not None:
            self._call.raised(error)


class _Driver:
    """Surrounds each resumption of a generator, so its step is never current across a yield."""

    def __init__(self, call: Step | None, stop: type[Exception]) -> None:
        self._call, self._stop = call, stop
        self._place = Resumable.inside(call) if call else None
        self._result = None
        if call is not None:
            call.is_resumed = True
        self.closing = self.finished = False

    def note(self, thrown: BaseException) -> Any:
        self.closing = isinstance(thrown, GeneratorExit)
        return thrown

    def __enter__(self) -> None:
        if self._place is not None and self._call is not None:
            self._call.is_running = True
            self._place.__enter__()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        if self._place is not None and self._call is not None:
            self._call.is_running = False
            self._place.__exit__()
        exhausted = isinstance(error, self._stop)
        self.finished = exhausted or self.closing
        if exhausted:
            self._result = getattr(error, "value", None)
        elif self._call is not None and error is not None:
            self._call.raised(error)
        elif self._call is not None and self.closing:
            self._call.end(interrupted=True)
        return exhausted

    def outcome(self) -> Any:
        if self._call is not None and not self.closing:
            self._call.returned(self._result, exhausted=True)
        return self._result


def first_step(source: Any, *default: object) -> Awaitable[Any]:
    """`anext(source)` of an async generator, after which closing it is the caller's job.

    The event loop would else close both generators at once, when they are collected or the loop
    shuts down, and whichever came second would raise "asynchronous generator is already running".
    """
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        step: Awaitable[Any] = anext(source, *default)
    finally:
        sys.set_asyncgen_hooks(*hooks)
    return step
