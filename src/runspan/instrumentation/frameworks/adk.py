"""Google's Agent Development Kit: runners, agents, workflows, tools and searches of memory."""

from typing import Any

from runspan import conventions as names
from runspan.instrumentation.driver import as_boundary, catching
from runspan.instrumentation.frameworks.async_steps import (
    framework_block,
    framework_events,
    whole_once_answered,
)
from runspan.instrumentation.frameworks.outcomes import noting_answer
from runspan.instrumentation.frameworks.steps import framework_step, source_of, stage
from runspan.instrumentation.patching import Patch, cover
from runspan.recording.context import Frame
from runspan.recording.free_steps import update
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.step import Reader, Step
from runspan.recording.tools import ToolCall

_ANSWER = Patch("google.adk", "run_async", noting_answer)


def _text(content: Any) -> str | None:
    parts = getattr(content, "parts", None) or ()
    return "".join(part.text for part in parts if part.text and not part.thought) or None


def _read_event(step: Step, event: Any) -> None:
    """A run ends as its latest whole event says, since a later agent or attempt may recover."""
    if not isinstance(step, RunStep) or step.span is None or event.partial:
        return
    reply = _text(event.content) if event.is_final_response() else None
    reply = event.output if reply is None else reply
    if reply is not None or event.error_code or event.long_running_tool_ids:
        step.span.error = None
        step.attributes.pop(names.ERROR_TYPE, None)
        step.attributes.pop(names.STATUS, None)
    if reply is not None:
        step.set_reply(reply)
    elif event.error_code:
        step.fail(event.error_code, event.error_message or "")
    elif event.long_running_tool_ids:  # it awaits a person
        step.attributes[names.STATUS] = names.INTERRUPTED


def _read_ending(step: Step, error: BaseException | None, interrupted: bool) -> None:
    if error is None and hasattr(step.source, "instruction"):  # an agent with a model
        whole_once_answered(step, error, interrupted)
    elif error is not None or interrupted:  # what a member said on the way is no reply
        step.attributes.pop(names.RUN_REPLY, None)


_step = framework_events(Reader(item=_read_event, end=_read_ending))


def _begin(frame: Frame | None, agent: Any, message: Any = None, **options: Any) -> RunStep:
    run = RunStep(RunOptions(agent.name, query=_text(message), **options), frame)
    run.source = agent
    return run


@_step
def _runner(frame: Frame | None, runner: Any, /, **named: Any) -> RunStep:
    get = named.get
    # An agent that is a tool is given a session that lasts for that one call.
    is_tool = isinstance(frame, ToolCall) and getattr(frame.source, "agent", None) is runner.agent
    session = None if is_tool else get("session_id")
    return _begin(
        frame, runner.agent, get("new_message"), user_id=get("user_id"), conversation_id=session
    )


def _is_running(frame: Frame | None, agent: Any) -> bool:
    """The runner's run is that of its agent, of which it may run a copy."""
    return isinstance(frame, RunStep) and getattr(source_of(frame), "name", None) == agent.name


@_step
def _agent(frame: Frame | None, agent: Any, /, *_: Any, **__: Any) -> RunStep | None:
    return None if _is_running(frame, agent) else _begin(frame, agent)


@_step
def _node(frame: Frame | None, node: Any, /, **_: Any) -> Step | None:
    if hasattr(node, "sub_agents") or _is_running(frame, node):  # an agent is a run of its own
        return None
    if hasattr(node, "edges"):  # a workflow
        return _begin(frame, node)
    return stage(frame, "graph_node", name=node.name)


def _read_result(call: ToolCall, scope: Any) -> None:
    if (event := scope.function_response_event) is None:  # the answer comes later
        return
    for answer in event.get_function_responses()[:1]:
        result = answer.response or {}
        status = names.SUCCESS
        if event.actions.requested_tool_confirmations or event.actions.requested_auth_configs:
            status = names.INTERRUPTED
        elif scope.error_type:
            status, call.error_type = names.ERROR, scope.error_type
        call.set_outcome(result["result"] if result.keys() == {"result"} else result, status)


@framework_block(Reader(_read_result))
def _tool(
    frame: Frame | None, tool: Any, /, agent: Any, function_args: Any, *_: Any, **__: Any
) -> ToolCall | None:
    if type(tool).__name__ == "SetModelResponseTool":  # the answer, which no tool limit refuses
        cover(type(tool), "run_async", _ANSWER)
        return None
    if (call := ToolCall.begin(frame, tool.name, function_args, "adk")) is not None:
        call.source = tool
    return call


@framework_step(Reader(lambda step, found: update(step, {"hits": len(found.memories)})))
def _memory(frame: Frame | None, _: Any, /, query: Any) -> Step | None:
    return stage(frame, "memory_search", query=query)


_PLUGINS = "google.adk.plugins.plugin_manager"
PATCHES = [
    Patch("google.adk.runners", "Runner.run_async", _runner),
    Patch("google.adk.runners", "Runner.run", as_boundary()),  # its thread may keep an error
    Patch(_PLUGINS, "PluginManager.run_on_tool_error_callback", catching),
    Patch(_PLUGINS, "PluginManager.run_on_model_error_callback", catching),
]
AGENTS = [
    Patch("google.adk.agents.base_agent", "BaseAgent.run_async", _agent),
    Patch("google.adk.agents.base_agent", "BaseNode.run", _node, since="2"),
]
# A plugin cannot make a step current, and each kind of tool has a `run_async` of its own.
TOOLS = [Patch("google.adk.telemetry._instrumentation", "record_tool_execution", _tool)]
MEMORY = [Patch("google.adk.agents.context", "Context.search_memory", _memory)]
