"""LightAgent: runs and tool calls as they happen, whether or not `trace=True`."""

import functools
import inspect
from dataclasses import dataclass
from typing import Any

from runspan import conventions as names
from runspan.events.lifecycle_spans import TOOL_STATUSES, error_in
from runspan.instrumentation.driver import adapting, catching, in_request, layers
from runspan.instrumentation.frameworks.lightagent_exporter import note_recorded
from runspan.instrumentation.frameworks.steps import framework_step, in_framework, source_of
from runspan.instrumentation.patching import Patch, Wrap
from runspan.instrumentation.streams import follow
from runspan.recording.context import Frame, current_frame
from runspan.recording.free_steps import record_event
from runspan.recording.model_call import ModelCall
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.step import Reader
from runspan.recording.tools import ToolCall
from runspan.spans import parsed
from runspan.usage.tokens import as_dict

_SEEN_AS_SPANS = ("model_request", "tool_result")
_AFTER_A_STREAM = ("tool_call", "model_request", "run_end")


@dataclass
class _Turn:
    """What is kept with one call of `LightAgent.run`."""

    agent: Any
    asked_tool: dict[str, Any] | None = None
    """The tool call that the model has asked for and that has not begun."""
    stream: ModelCall | None = None
    """LightAgent leaves each stream open at its finish reason."""


def _run(original: Any) -> Any:
    signature = inspect.signature(original)

    @framework_step()
    def begin(frame: Frame | None, /, *args: Any, **kwargs: Any) -> RunStep:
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
        run = RunStep(options, frame)
        run.source = _Turn(args[0])
        return run

    return begin(_following(original))


@adapting
def _following(stream: Any, /, *_: Any, **__: Any) -> Any:
    """A streamed run lasts until its generator has been read."""
    run = current_frame()
    if not inspect.isgenerator(stream) or not isinstance(run, RunStep):
        return stream
    return follow(stream, run)


@in_request
def _noting_stream(call: ModelCall, /, *_: Any, **__: Any) -> None:
    above = call.outermost().outer
    if isinstance(turn := source_of(above and (above.base or above)), _Turn):
        turn.stream = call


@in_framework
def _hearing(run: RunStep, agent: Any, /, event_type: str, data: Any = None) -> None:
    turn, data = run.source, data or {}
    if not isinstance(turn, _Turn) or turn.agent is not agent:
        return
    at, error = data.get("stage"), data.get("error")
    if event_type in _AFTER_A_STREAM and turn.stream is not None:
        turn.stream.abandon()
    if event_type == "run_start":
        note_recorded(agent.traceid, run)
    elif event_type == "model_response":
        run.set_reply(data.get("content"))
    elif event_type == "tool_call":
        turn.asked_tool = data
    elif event_type == "run_end":
        if data.get("success") is False:  # LightAgent returns its errors as text
            run.fail(*error_in(error) or (str(at), str(error)))
    elif event_type == "error":
        # Any other error has failed a call or will fail the run, each with its own span.
        if (asked := turn.asked_tool) is not None and at in TOOL_STATUSES:
            turn.asked_tool = None
            refused = {"type": names.TOOL_CALL, "tool": asked.get("name")}
            refused |= {"params": parsed(asked.get("arguments")), "status": TOOL_STATUSES[at]}
            record_event(refused | {"result": _worded(error)}, run, None)
    elif event_type not in _SEEN_AS_SPANS:
        record_event({**data, "type": event_type}, run, None)


def _not_retrying(record: Any) -> Any:
    """LightAgent retries a stream by reading it again, and would spin on one that has ended."""
    after_error = catching(record)

    @functools.wraps(record)
    def recorded(agent: Any, event_type: str, data: Any = None) -> Any:
        is_retry = as_dict(data).get("stage") == "stream_retry"
        return (after_error if is_retry else record)(agent, event_type, data)

    return recorded


def _worded(error: object) -> object:
    return stated[1] if (stated := error_in(error)) else error


def _read_tools_result(call: ToolCall, result: Any) -> None:
    if call.caught is None:  # else the text is that error again, with its stack trace
        call.set_outcome(_worded(result), names.ERROR if error_in(result) else names.SUCCESS)


@framework_step(Reader(_read_tools_result))
def _tool(frame: Frame | None, _: Any, /, tool_name: str, tool_params: Any) -> ToolCall | None:
    asked = None
    if isinstance(turn := source_of(frame), _Turn):
        asked, turn.asked_tool = turn.asked_tool, None
    return ToolCall.begin(frame, tool_name, tool_params, "lightagent", (asked or {}).get("id"))


def _read_flows_result(run: RunStep, result: Any) -> None:
    """It may be text, a dict or an object. A step's error is returned, not raised."""
    fields = result if isinstance(result, dict) else getattr(result, "__dict__", {})
    if fields.get("status") == "waiting_approval":
        run.attributes[names.STATUS] = names.INTERRUPTED
    elif error := fields.get("error"):
        run.fail(*error_in(error) or ("step", str(error)))
    else:
        run.set_reply(fields.get("content", result))


def _flow(takes_query: bool) -> Wrap:
    @framework_step(Reader(_read_flows_result))
    def begin(frame: Frame | None, flow: Any, /, query: Any = None, *_: Any, **named: Any) -> Any:
        options = RunOptions(type(flow).__name__, query=query if takes_query else None)
        options.user_id, options.run_group_id = named.get("user_id"), named.get("run_group_id")
        return RunStep(options, frame)

    return begin


PATCHES = [
    Patch("LightAgent.flow", "LightFlow.run", _flow(takes_query=True)),
    Patch("LightAgent.flow", "LightFlow.resume", _flow(takes_query=False)),
    Patch("LightAgent.flow", "LightFlow.rerun_step", _flow(takes_query=False)),
    Patch("LightAgent.core", "LightAgent.run", _run),
    Patch("LightAgent.core", "LightAgent._record_trace", layers(_not_retrying, _hearing)),
    Patch("openai", "Stream.__init__", _noting_stream),
    Patch("LightAgent.tools", "AsyncToolDispatcher.dispatch", _tool),
    Patch("LightAgent.errors", "format_lightagent_error", catching, rebind=True),
]
