"""LightAgent: runs and tool calls as they happen, whether or not `trace=True`."""

import functools
import inspect
import weakref
from collections.abc import Generator
from typing import Any

from runspan import conventions as names
from runspan.events.lifecycle_spans import TOOL_STATUSES, error_in, parsed_arguments
from runspan.instrumentation.frameworks.lightagent_exporter import note_recorded
from runspan.instrumentation.frameworks.steps import (
    FrameworkRun,
    FrameworkStep,
    FrameworkTool,
    before,
    framework_step,
    noting_caught_error,
)
from runspan.instrumentation.patching import Patch
from runspan.recording.context import Frame
from runspan.recording.free_steps import record_event
from runspan.recording.runs import RunOptions
from runspan.recording.wrapping import traced

_SEEN_AS_SPANS = ("model_request", "tool_result")


class _AgentRun(FrameworkRun):
    agent: Any = None
    asked_tool: dict[str, Any] | None = None
    """The tool call that the model has asked for and that has not begun."""
    rest: Generator[Any, Any, Any] | None = None
    """For a streamed run, what the caller gets: the run lasts until that has been read."""

    def returned(self, result: Any, status: str = names.SUCCESS) -> None:
        if inspect.isgenerator(result) and self.stop is None:
            self.rest = self._follow(result)
        else:
            super().returned(result)

    def _follow(self, stream: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        def read() -> Generator[Any, Any, Any]:
            return (yield from stream)

        rest = traced(read, lambda *_: self, even_when_idle=True)()
        # A generator that was never started runs no code when it is dropped.
        weakref.finalize(rest, self.end, interrupted=True).atexit = False
        return rest

    def hear(self, kind: str, data: dict[str, Any]) -> None:
        stage, asked = data.get("stage"), self.asked_tool
        if kind == "run_start":
            note_recorded(self.agent.traceid, self)
        elif kind == "model_response":
            self.set_reply(data.get("content"))
        elif kind == "tool_call":
            self.asked_tool = data
        elif kind == "run_end":
            if data.get("success") is False:
                self._fail(data)
        elif kind == "error":
            # Any other error has failed a call or will fail the run, each with its own span.
            if asked is not None and stage in TOOL_STATUSES and self.stop is None:
                self.asked_tool = None
                refused = {"type": names.TOOL_CALL, "tool": asked.get("name")}
                refused |= {"params": parsed_arguments(asked.get("arguments"))}
                refused |= {"status": TOOL_STATUSES[stage], "result": _worded(data.get("error"))}
                record_event(refused, self, None)
        elif kind not in _SEEN_AS_SPANS:
            record_event({**data, "type": kind}, self, None)

    def _fail(self, ending: dict[str, Any]) -> None:
        """LightAgent returns its errors as text."""
        error = ending.get("error")
        stated = error_in(error)
        self.attributes[names.ERROR_TYPE] = self.cleaner.name(
            stated[0] if stated else str(ending.get("stage"))
        )
        self.error = self.cleaner.text(str(_worded(error)), known=tuple(self.known_secrets))


def _worded(error: object) -> object:
    return stated[1] if (stated := error_in(error)) else error


def _run(original: Any) -> Any:
    signature = inspect.signature(original)

    @functools.wraps(original)
    def run(*args: Any, **kwargs: Any) -> Any:
        started: list[_AgentRun] = []

        def begin(frame: Frame | None, /, *_: Any, **__: Any) -> _AgentRun:
            given = signature.bind_partial(*args, **kwargs).arguments
            options = RunOptions(
                args[0].name,
                query=given.get("query"),
                user_id=given.get("user_id"),
                conversation_id=given.get("session_id"),
                run_group_id=given.get("run_group_id"),
            )
            if frame is None or frame.run is None:
                options.parent_trace_id = given.get("parent_trace_id")
            started.append(_AgentRun(options, frame))
            started[0].agent = args[0]
            return started[0]

        result = framework_step(begin)(original)(*args, **kwargs)
        if started and started[0].rest is not None:
            result, started[0].rest = started[0].rest, None
        return result

    return run


@before
def _hearing(step: FrameworkStep, agent: Any, /, event_type: str, data: Any = None) -> None:
    if isinstance(step, _AgentRun) and step.agent is agent:
        step.hear(event_type, data or {})


class _Tool(FrameworkTool):
    def read_result(self, result: Any) -> None:
        failed = error_in(result) is not None
        if self.caught is None:  # else the text is that error again, with its stack trace
            self.set_outcome(_worded(result), names.ERROR if failed else names.SUCCESS)


@framework_step
def _tool(frame: Frame | None, _: Any, /, tool_name: str, tool_params: Any) -> _Tool:
    asked = None
    if isinstance(frame, _AgentRun):
        asked, frame.asked_tool = frame.asked_tool, None
    return _Tool(frame, tool_name, tool_params, (asked or {}).get("id"))


PATCHES = [
    Patch("LightAgent.core", "LightAgent.run", _run),
    Patch("LightAgent.core", "LightAgent._record_trace", _hearing),
    Patch("LightAgent.tools", "AsyncToolDispatcher.dispatch", _tool),
    Patch("LightAgent.errors", "format_lightagent_error", noting_caught_error, rebind=True),
]
