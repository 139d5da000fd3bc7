"""Strands Agents: agents, graphs, swarms, tools and searches of memory."""

from typing import Any

from runspan import conventions as names
from runspan.instrumentation.frameworks.async_steps import framework_events, whole_once_answered
from runspan.instrumentation.frameworks.outcomes import noting_answer
from runspan.instrumentation.frameworks.steps import framework_step, source_of, stage
from runspan.instrumentation.patching import Patch, cover
from runspan.recording.context import Frame
from runspan.recording.free_steps import update
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.step import Reader, Step
from runspan.recording.tools import ToolCall
from runspan.usage.tokens import as_dict, as_list

_REJECTED = "rejected"
_ANSWER = Patch("strands", "stream", noting_answer)


def _text(content: object) -> str | None:
    """Of a string, of content blocks, or of a list of messages if the last is the user's."""
    for last in as_list(content)[-1:]:
        if as_dict(last).get("role") == "user":
            content = last.get("content")
    if isinstance(content, str):
        return content
    return "\n".join(each["text"] for each in as_list(content) if "text" in as_dict(each)) or None


def _begin(frame: Frame | None, runner: Any, name: str, prompt: object, manager: Any) -> RunStep:
    labels = as_dict(runner.trace_attributes)
    options = RunOptions(
        name,
        query=_text(prompt),
        user_id=labels.get("user.id"),
        conversation_id=getattr(manager, "session_id", None) or labels.get("session.id"),
    )
    return RunStep(options, frame)


def _answer(result: Any) -> object:
    """An agent's, or that of the last member of a team to finish."""
    while nodes := getattr(result, "results", None):
        order = getattr(result, "node_history", None) or getattr(result, "execution_order", None)
        result = ((order and nodes.get(order[-1].node_id)) or [*nodes.values()][-1]).result
    if not hasattr(result, "message"):
        return None
    return result.structured_output or _text(result.message["content"])


def _read_event(run: RunStep, event: Any) -> None:
    if not hasattr(result := event.get("result"), "interrupts"):
        return
    if result.interrupts or getattr(result, "stop_reason", None) == "cancelled":
        run.attributes[names.STATUS] = names.INTERRUPTED
    elif getattr(result, "status", None) is not None and result.status.value == "failed":
        run.fail("failed", "a member failed, or the team reached a limit of its own")
    else:
        run.set_reply(_answer(result))


_run = framework_events(Reader(item=_read_event, end=whole_once_answered))


@_run
def _agent(frame: Frame | None, agent: Any, /, prompt: Any = None, **_: Any) -> RunStep:
    # The public `session_id` is a random one for an agent that has no session.
    return _begin(frame, agent, agent.name, prompt, getattr(agent, "_session_manager", None))


@_run
def _team(frame: Frame | None, team: Any, /, task: Any, *_: Any, **__: Any) -> RunStep:
    return _begin(frame, team, team.id, task, team.session_manager)


def _read_tool_event(call: ToolCall, event: Any) -> None:
    if "tool_interrupt_event" in event:
        call.set_outcome(None, names.INTERRUPTED)
    elif "tool_cancel_event" in event:  # by a hook
        call.error_type = _REJECTED
    elif (result := event.get("tool_result")) is not None:
        parts = [each.get("text", each.get("json")) for each in result.get("content", ())]
        failure = _REJECTED if call.error_type == _REJECTED else names.ERROR
        status = failure if result.get("status") == "error" else names.SUCCESS
        call.set_outcome(parts[0] if len(parts) == 1 else parts, status)
        call.caught = event.exception


@framework_events(Reader(lambda *_: None, _read_tool_event))
def _tool(frame: Frame | None, /, agent: Any, tool_use: Any, *_: Any, **__: Any) -> Step | None:
    if source_of(frame) is tool_use:
        return None
    get = tool_use.get
    tool = agent.tool_registry.dynamic_tools.get(get("name"))
    if tool and tool.tool_type == "structured_output":  # the answer, which no tool limit refuses
        cover(type(tool), "stream", _ANSWER)  # its module differs between versions
        return None
    if call := ToolCall.begin(frame, get("name"), get("input"), "strands", get("toolUseId")):
        call.source = tool_use
    return call


@framework_step(Reader(lambda step, found: update(step, {"hits": len(found)})))
def _memory(frame: Frame | None, _: Any, /, query: Any, *__: Any, **___: Any) -> Step | None:
    return stage(frame, "memory_search", query=query)


_EXECUTOR = "strands.tools.executors._executor"
PATCHES = [
    Patch("strands.agent.agent", "Agent.stream_async", _agent),  # every way to call one reads this
    # A hook cannot make a step current, and each kind of tool has a `stream` of its own.
    Patch(_EXECUTOR, "ToolExecutor._stream", _tool),
    # Around its own span, which some versions never end if the tool is refused or cancelled.
    Patch(_EXECUTOR, "ToolExecutor._stream_with_trace", _tool),
    Patch("strands.memory.memory_manager", "MemoryManager.search", _memory, since="1.45"),
]
TEAMS = [
    Patch("strands.multiagent.graph", "Graph.stream_async", _team),
    Patch("strands.multiagent.swarm", "Swarm.stream_async", _team),
]
