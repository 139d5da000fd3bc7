"""LlamaIndex's workflows and agents: a run for each, and a step for each step and tool call."""

import asyncio
import functools
import sys
from dataclasses import dataclass
from typing import Any

from runspan.budget.limits import RunStopped
from runspan.instrumentation.driver import adapting
from runspan.instrumentation.frameworks.llama_index import read_tool_output
from runspan.instrumentation.frameworks.steps import framework_step, in_framework, source_of, stage
from runspan.instrumentation.patching import Patch
from runspan.recording.context import Frame, Resumable, current_frame
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.step import Reader, Step
from runspan.recording.tools import ToolCall

_AGENTS = "llama_index.core.agent."
_QUESTIONS = ("user_msg", "query", "question", "input")


@dataclass
class _Team:
    """What is kept with a workflow's run."""

    successor: RunStep | None = None
    """The agent that has taken over by a handoff, which is a nested run."""


def _is_agents(thing: Any) -> bool:
    """Whether a class or function is part of LlamaIndex's own agents."""
    return str(thing.__module__).startswith(_AGENTS)


def _name_of(workflow: Any) -> str:
    kind, name = type(workflow), workflow.workflow_name
    if any(map(_is_agents, kind.__mro__)):
        return str(getattr(workflow, "root_agent", None) or workflow.name)
    return kind.__name__ if name == f"{kind.__module__}.{kind.__qualname__}" else str(name)


def _text_of(value: Any) -> Any:
    """Of a message, or of an agent's or engine's response."""
    value = getattr(value, "response", value)
    return getattr(value, "content", value)


def _read_reply(run: RunStep, stop: Any) -> None:
    if not run.streaming:  # `run()` has returned a handler, and the work has yet to begin
        run.streaming = True
        return
    is_own = stop.result is None and type(stop).__name__ != "StopEvent"  # its fields are the result
    for each in filter(None, (run, run.source.successor)):
        each.set_reply(_text_of(stop if is_own else stop.result))


def _end_successor(run: RunStep, error: BaseException | None, interrupted: bool) -> None:
    successor, run.source.successor = run.source.successor, None
    if successor is not None:
        successor.end(error, interrupted=interrupted)


@framework_step(Reader(_read_reply, end=_end_successor))
def _workflow(
    frame: Frame | None, workflow: Any, /, ctx: Any = None, start_event: Any = None, **named: Any
) -> RunStep:
    def given(name: str) -> Any:
        return named.get(name, getattr(start_event, name, None))

    asked = (_text_of(given(name)) for name in _QUESTIONS)
    options = RunOptions(
        _name_of(workflow),
        query=next((text for text in asked if isinstance(text, str)), None),
        conversation_id=getattr(given("memory"), "session_id", None),
    )
    run = RunStep(options, frame)
    run.source = _Team()
    return run


def _ending_run(wait_for_result: Any) -> Any:
    """For the task that a handler starts within `run()`, and that its caller awaits."""

    @functools.wraps(wait_for_result)
    async def wait_and_end(handler: Any) -> Any:
        if not (isinstance(run := current_frame(), RunStep) and isinstance(run.source, _Team)):
            return await wait_for_result(handler)
        try:
            stop = await wait_for_result(handler)
        except BaseException as error:
            run.raised(error)
            raise
        run.returned(stop, exhausted=True)
        return stop

    return wait_and_end


def _read_step(step: Step, result: Any) -> None:
    """A step that is cancelled or paused is made to return None."""
    if result is not None:
        if isinstance(step, ToolCall):
            read_tool_output(step, result.tool_output)
    elif (loop := asyncio._get_running_loop()) and (task := asyncio.current_task(loop)):
        if task.cancelling():
            step.end(interrupted=True)


@in_framework
def _noting_pause(step: Step, pause: BaseException, /, *_: Any, **__: Any) -> None:
    if not isinstance(step, RunStep):
        step.caught = pause


def _agent_at_work(run: RunStep, event: Any) -> RunStep | None:
    """The successor whose turn it is, if it is not the first agent's."""
    if type(event).__name__ == "AgentSetup":
        name = event.current_agent_name
        if name != (run.source.successor or run).name:
            _end_successor(run, None, False)
            if name != run.name:
                run.source.successor = RunStep(RunOptions(name), run)
    return run.source.successor  # type: ignore[no-any-return]


@adapting
def _as_step(work: Any, /, *, func: Any, event: Any, **_: Any) -> Any:
    """`work` is a step's function, given its arguments. An agent's own steps have no span."""
    if not (isinstance(run := current_frame(), RunStep) and isinstance(source_of(run), _Team)):
        return work

    @framework_step(Reader(_read_step))
    def as_step(frame: Frame | None) -> Step | None:
        if not _is_agents(func):
            return stage(frame, "workflow_step", name=func.__name__)
        if type(event).__name__ != "ToolCall":
            return None
        return ToolCall.begin(
            frame, event.tool_name, event.tool_kwargs, "llama-index", event.tool_id
        )

    work = as_step(work)
    if not _is_agents(func) or (successor := _agent_at_work(run, event)) is None:
        return work

    async def as_successor() -> Any:
        with Resumable.inside(successor):
            return await work()

    return as_successor


@adapting
def _unless_refused(
    delay: Any, _policy: Any, _elapsed: Any, _tries: Any, error: Any, **_: Any
) -> Any:
    return None if isinstance(error, RunStopped) else delay


PATCHES = [
    Patch("workflows.workflow", "Workflow.run", _workflow),
    Patch("workflows.handler", "WorkflowHandler._wait_for_result", _ending_run),
    Patch("workflows.runtime.types.step_function", "partial", _as_step),
    Patch("workflows.runtime.types.results", "WaitingForEvent.__init__", _noting_pause),
    Patch("workflows.retry_policy", "_ComposableRetryPolicy.next", _unless_refused),
]
if "workflows.runtime.types.plugin" not in sys.modules:  # a package of the application's own
    PATCHES = []
