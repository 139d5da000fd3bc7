"""What every integration's patches are made of. Sync and async share each piece."""

import functools
import inspect
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from runspan.budget.limits import RunStopped
from runspan.guard import contain
from runspan.instrumentation.patching import Wrap
from runspan.recording import context
from runspan.recording.admission import attempt
from runspan.recording.context import Frame, current_frame
from runspan.recording.model_call import ModelCall, is_request
from runspan.recording.step import Reader, Step, refusal_at
from runspan.recording.tools import ToolCall
from runspan.recording.wrapping import traced

Begin = Callable[..., Step | None]
"""Takes the current frame and the target's arguments, and starts a step if there is to be one."""


def as_step(begin: Begin, reader: Reader | None = None, *, even_when_idle: bool = False) -> Wrap:
    """Run the target as the step that `begin` starts, and read it with `reader`."""

    def begin_here(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step | None:
        step = begin(current_frame(), *args, **kwargs)
        if step is not None and reader is not None:
            own = step.reader
            step.reader = Reader(
                reader.result or own.result, reader.item or own.item, reader.end or own.end
            )
        return step

    return lambda original: traced(original, begin_here, even_when_idle=even_when_idle)


def bounded(begin: Begin, *, sealed: bool = False) -> Begin:
    """`begin`, for a step that a refusal must get out of: see `Boundary`."""

    def begin_unless_refused(frame: Frame | None, /, *args: Any, **kwargs: Any) -> Step | None:
        if frame is not None and frame.boundary is not None:
            frame.boundary.check()
        if (step := begin(frame, *args, **kwargs)) is not None:
            step.become_boundary(sealed=sealed)
        return step

    return begin_unless_refused


def as_boundary(*, sealed: bool = False) -> Wrap:
    """For a function that has no span of its own, and would swallow, wrap or retry a refusal."""

    def begin(frame: Frame | None, /, *_: Any, **__: Any) -> Step | None:
        if frame is None or frame.run is None or not frame.run.ledger.limited:
            return None
        (step := Step(frame)).track()
        return step

    return as_step(bounded(begin, sealed=sealed))


def _hooked(before: Callable[..., Callable[[Any], Any] | None]) -> Wrap:
    """Run `before(*args, **kwargs)` first. A function that it returns gives the result."""

    def wrap(original: Any) -> Any:
        def plain(*args: Any, **kwargs: Any) -> Any:
            if context.is_idle() or (after := before(*args, **kwargs)) is None:
                return original(*args, **kwargs)
            return after(original(*args, **kwargs))

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            if context.is_idle() or (after := before(*args, **kwargs)) is None:
                return await original(*args, **kwargs)
            return after(await original(*args, **kwargs))

        return like(original, plain, coroutine)

    return wrap


def observing(applies: Callable[[Any], bool], observe: Callable[..., Any]) -> Wrap:
    """If the current step is one that `applies`, run `observe(step, *args, **kwargs)` first.

    If that returns a function, it is given the target's result.
    """

    def before(*args: Any, **kwargs: Any) -> Callable[[Any], Any] | None:
        if not isinstance(step := current_frame(), Step) or not applies(step):
            return None
        if (after := step.guarded(observe, step, *args, **kwargs)) is None:
            return None
        return lambda result: (step.guarded(after, result), result)[1]

    return _hooked(before)


in_request = functools.partial(observing, is_request)
leaving_to_inner = Reader(lambda call, _: call.follow_inner())
"""For a client's call whose reply is read by the HTTP client below it."""


def adapting(change: Callable[..., Any]) -> Wrap:
    """Return `change(result, *args, **kwargs)` in place of the target's result."""

    def changed(args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Any:
        try:
            return change(result, *args, **kwargs)
        except Exception as error:
            contain(f"{change.__module__}.{change.__name__}", error)
            return result

    return _hooked(lambda *args, **kwargs: functools.partial(changed, args, kwargs))


@_hooked
def catching(*args: Any, **kwargs: Any) -> None:
    """For a function that a library calls with an error that it has caught, to word or retry it.

    A refusal is raised from there. Any other error is the failure of the tool that is running.
    """
    given = [error for error in (*args, *kwargs.values()) if isinstance(error, BaseException)]
    if (frame := current_frame()) is None or frame.boundary is None:
        return
    for error in given or [sys.exception()]:  # type: ignore[list-item]
        if isinstance(error, RunStopped):
            raise refusal_at(frame, error)
    if given and isinstance(frame, ToolCall) and frame.by_framework:
        frame.caught = given[-1]


def around(block: Callable[..., AbstractContextManager[Any]]) -> Wrap:
    """Run the target in `with block(*args)`."""

    def wrap(original: Any) -> Any:
        def plain(*args: Any, **kwargs: Any) -> Any:
            with block(*args):
                return original(*args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with block(*args):
                return await original(*args, **kwargs)

        return like(original, plain, coroutine)

    return wrap


def layers(*wraps: Wrap) -> Wrap:
    """Several wraps on one target, outermost first."""
    return lambda original: functools.reduce(lambda inner, wrap: wrap(inner), wraps[::-1], original)


def like(original: Any, plain: Any, coroutine: Any) -> Any:
    """Whichever wrapper is of the same kind as `original`."""
    return functools.wraps(original)(coroutine if inspect.iscoroutinefunction(original) else plain)


def check_retry(call: ModelCall) -> None:
    """Raise if a limit forbids a further attempt at `call`."""
    attempt(lambda *_: call.check_retry(), (), {})


@contextmanager
def waiting_to_retry(*_: object) -> Iterator[None]:
    """Surrounds a client's sleep between attempts."""
    call: Any = current_frame()
    if not is_request(call):
        yield
        return
    check_retry(call)
    started = time.time_ns()
    yield
    check_retry(call)
    call.guarded(call.note_retry, started)
