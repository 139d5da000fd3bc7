"""For frameworks that return streams, wrap errors, or answer a bad tool call by themselves."""

import functools
import inspect
from dataclasses import dataclass, field
from typing import Any

from runspan import conventions as names
from runspan.instrumentation.driver import catching
from runspan.instrumentation.frameworks.steps import framework_step, source_of
from runspan.instrumentation.streams import follow
from runspan.recording.context import Frame, current_frame, innermost, pipeline_for
from runspan.recording.free_steps import record_event
from runspan.recording.step import Step

_MAX_PIECES = 20_000


@dataclass
class Streamer:
    """The source of a step: the framework's object, and the text that it has streamed."""

    owner: Any
    kind: str = ""
    pieces: list[str] = field(default_factory=list)

    def add(self, piece: object) -> None:
        if isinstance(piece, str) and len(self.pieces) < _MAX_PIECES:
            self.pieces.append(piece)


def step_of(owner: Any) -> Any:
    """The current step, if its source is the `Streamer` of `owner`."""
    source = source_of(frame := current_frame())
    return frame if isinstance(source, Streamer) and source.owner is owner else None


def following(step: Step, result: Any) -> Any:
    """`result`, or if it is a generator, one that runs in `step` and ends it."""
    is_generator = inspect.isgenerator(result) or inspect.isasyncgen(result)
    return follow(result, step) if is_generator else result


def not_for_refusals(initialise: Any) -> Any:
    """For the `__init__` of an error in which a framework wraps whichever one it is handling."""
    raise_refusal = catching(lambda: None)

    @functools.wraps(initialise)
    def checked(*args: Any, **kwargs: Any) -> None:
        raise_refusal()
        initialise(*args, **kwargs)

    return checked


def note_answer(frame: Frame | None, /, *_: Any, **__: Any) -> None:
    """The model answers by this tool, so another tracer's span of it is not to count as a call."""
    if isinstance(theirs := innermost(frame), Step) and theirs.is_foreign:
        theirs.is_counted = True


noting_answer = framework_step()(note_answer)
"""For the method that runs such a tool, within the framework's own span of it."""


def note_invalid_call(tool: object, arguments: object, answer: object) -> None:
    """The model asked for an unknown tool, or gave arguments that do not fit, so nothing ran."""
    event = {"type": names.TOOL_CALL, "tool": tool, "params": arguments}
    event |= {"status": "invalid_args", "result": answer}
    record_event(event, frame := current_frame(), pipeline_for(frame))
