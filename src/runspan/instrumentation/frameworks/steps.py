"""What every framework's patches are made of."""

import functools
import time
from collections.abc import Callable
from typing import Any

from runspan.instrumentation.driver import Begin, as_step, bounded, observing
from runspan.instrumentation.patching import Patch, Wrap
from runspan.recording.context import Frame
from runspan.recording.free_steps import begin_step
from runspan.recording.model_call import ModelCall
from runspan.recording.step import Reader, Step


def framework_step(
    reader: Reader | None = None, *, even_when_idle: bool = False
) -> Callable[[Begin], Wrap]:
    """Decorates a function that begins a step, making it the wrap of a framework's function."""

    def decorate(begin: Begin) -> Wrap:
        def begin_and_mark(*args: Any, **kwargs: Any) -> Step | None:
            if (step := begin(*args, **kwargs)) is not None:
                step.by_framework = True
            return step

        return as_step(bounded(begin_and_mark), reader, even_when_idle=even_when_idle)

    return decorate


def is_frameworks(frame: Frame | None) -> bool:
    return isinstance(frame, Step) and frame.by_framework


def source_of(frame: Frame | None) -> Any:
    return frame.source if isinstance(frame, Step) else None


in_framework = functools.partial(observing, is_frameworks)


def stage(frame: Frame | None, kind: str, **fields: object) -> Step | None:
    """A node, guardrail or the like. Its span is named after the field `name`."""
    return begin_step({"type": kind, **fields}, frame, by_framework=True)


def unless_traced(result: Callable[..., object], item: Callable[..., object]) -> Reader:
    """What a framework says of a model call is read only if no SDK that we trace makes it."""

    def read_result(call: ModelCall, reply: Any) -> None:
        if call.inner is None and reply is not None:
            result(call.exchange, reply)

    def read_item(call: ModelCall, chunk: Any) -> None:
        call.streaming = True
        if call.inner is None:
            call.exchange.last_chunk_ns = time.time_ns()
            item(call.exchange, chunk)

    return Reader(read_result, read_item)


def both(module: str, target: str, wrap: Wrap) -> list[Patch]:
    """For a function and its async twin. `target` has `{a}` where the twin's name has an a."""
    return [Patch(module, target.format(a=a), wrap) for a in ("", "a")]
