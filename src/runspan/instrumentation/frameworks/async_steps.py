"""Steps for what asynchronous frameworks offer in place of a call: blocks and event streams."""

import functools
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

from runspan import conventions as names
from runspan.budget.limits import RunStopped
from runspan.instrumentation.driver import Begin, bounded, layers
from runspan.instrumentation.frameworks.steps import framework_step
from runspan.instrumentation.patching import Wrap
from runspan.recording.admission import attempt
from runspan.recording.context import current_frame, is_idle
from runspan.recording.step import Reader, Step
from runspan.recording.wrapping import Running, first_step


def framework_block(reader: Reader) -> Callable[[Begin], Wrap]:
    """`framework_step` for a function that gives an `async with` block.

    The block's value is read as an item when it opens, and as the result when it closes.
    """

    def decorate(begin: Begin) -> Wrap:
        def start(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step | None:
            if (step := bounded(begin)(current_frame(), *args, **kwargs)) is not None:
                step.by_framework, step.reader = True, reader
            return step

        def wrap(original: Any) -> Any:
            # Pydantic AI names an agent after its caller's variable, and looks past a frame only
            # if the agent is its `self`.
            @asynccontextmanager
            async def block(self: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
                if is_idle() or (step := attempt(start, (self, *args), kwargs)) is None:
                    async with original(self, *args, **kwargs) as value:
                        yield value
                    return
                value = None
                with Running(step):
                    async with original(self, *args, **kwargs) as value:
                        if reader.item is not None:
                            step.guarded(reader.item, step, value)
                        yield value
                step.returned(value)

            return functools.wraps(original)(block)

        return wrap

    return decorate


def framework_events(reader: Reader | None = None) -> Callable[[Begin], Wrap]:
    """`framework_step` for an async generator that has to run to its end to let go of its agent.

    After a refusal its events are dropped while it unwinds, and then the refusal is raised.
    """
    return lambda begin: layers(framework_step(reader)(begin), _silent_once_refused)


def whole_once_answered(run: Step, error: BaseException | None, interrupted: bool) -> None:
    """A caller that stops reading at the answer has interrupted nothing."""
    if interrupted and names.RUN_REPLY in run.attributes:
        del run.attributes[names.STATUS]


def _silent_once_refused(original: Any) -> Any:
    @functools.wraps(original)
    async def events(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        frame = current_frame()
        async with aclosing(original(*args, **kwargs)) as source:
            with suppress(StopAsyncIteration):
                event = await first_step(source)
                while True:
                    try:
                        if frame is not None and frame.boundary is not None:
                            frame.boundary.check()
                    except RunStopped:
                        pass
                    else:
                        yield event
                    event = await anext(source)

    return events
