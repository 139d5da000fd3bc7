"""What every provider's patches are made of. Sync and async share each piece."""

import functools
import inspect
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from runspan.guard import contain
from runspan.instrumentation.patching import Wrap, is_installed
from runspan.recording import context
from runspan.recording.context import Frame, current_frame
from runspan.recording.model_call import ModelCall
from runspan.recording.wrapping import Call, traced


def as_step(begin: Callable[..., Call | None]) -> Wrap:
    """Run the target as the step that `begin(frame, *args, **kwargs)` starts, if it starts one."""

    def begin_if_wanted(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
        return begin(current_frame(), *args, **kwargs) if is_installed() else None

    return lambda original: traced(original, begin_if_wanted)


def is_in_request(frame: Frame | None) -> bool:
    """Whether an SDK is already making this request, and has come to a second patched function."""
    return isinstance(frame, ModelCall) and not frame.layered and not frame.ended


def observing(observe: Callable[..., Callable[[Any], object] | None]) -> Wrap:
    """Inside a model call, run `observe(call, *args, **kwargs)` before the target.

    If that returns a function, it gets the target's result.
    """

    def before(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[Any], Any] | None:
        call = current_frame()
        if not isinstance(call, ModelCall) or not is_in_request(call):
            return None
        after = guarded(call, observe, call, *args, **kwargs)
        return functools.partial(guarded, call, after) if after else None

    def wrap(original: Any) -> Any:
        frame = context.frame_variable.get

        def plain(*args: Any, **kwargs: Any) -> Any:
            if frame() is None or (after := before(args, kwargs)) is None:
                return original(*args, **kwargs)
            after(result := original(*args, **kwargs))
            return result

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            if frame() is None or (after := before(args, kwargs)) is None:
                return await original(*args, **kwargs)
            after(result := await original(*args, **kwargs))
            return result

        return like(original, plain, coroutine)

    return wrap


def adapting(change: Callable[..., Any]) -> Wrap:
    """Return `change(result, *args, **kwargs)` in place of the target's result."""

    def changed(result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if context.is_idle() or not is_installed():
            return result
        try:
            return change(result, *args, **kwargs)
        except Exception as error:
            contain("following a stream", error)
            return result

    def wrap(original: Any) -> Any:
        def plain(*args: Any, **kwargs: Any) -> Any:
            return changed(original(*args, **kwargs), args, kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            return changed(await original(*args, **kwargs), args, kwargs)

        return like(original, plain, coroutine)

    return wrap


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


def guarded(call: Call, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Our reading of a reply must never become the caller's exception."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        call.contain("reading a model's reply", error)
        return None


@observing
def noting_retry_wait(call: ModelCall, *_: Any, **__: Any) -> Callable[[Any], None]:
    """For the function in which an SDK sleeps between attempts."""
    started = time.time_ns()
    return lambda _: call.note_retry(started)
