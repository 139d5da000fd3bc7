"""The OpenAI Agents SDK: agents, tools, handoffs and guardrails.

No trace processor is added. The SDK calls processors only while its own tracing, which uploads to
OpenAI, is on, and a user who turns that off must not lose this.
"""

import sys
from dataclasses import dataclass, field
from typing import Any

from runspan import conventions as names
from runspan.instrumentation.driver import as_boundary, catching
from runspan.instrumentation.frameworks.steps import (
    framework_step,
    in_framework,
    source_of,
    stage,
    unless_traced,
)
from runspan.instrumentation.patching import Patch, Wrap
from runspan.recording.billing import Vantage
from runspan.recording.context import Frame
from runspan.recording.free_steps import update
from runspan.recording.model_call import ModelCall
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.step import Reader, Step
from runspan.recording.tools import ToolCall
from runspan.spans import parsed
from runspan.usage.tokens import Usage, as_dict, as_list
from runspan.wire.exchange import Exchange
from runspan.wire.hosts import Server

_LOCAL_ARGUMENTS = ("input", "action", "actions", "operation")


@dataclass
class _Runner:
    """What is kept with one call of `Runner`. Each agent after its first is a nested run."""

    first_agent: str | None
    """Until that has begun."""
    streamed_result: Any = None
    parts: dict[int, tuple[Step, BaseException | None]] = field(default_factory=dict)
    """Open steps by the id of the SDK's own span, with the error being handled at its start."""


def _begin_run(frame: Frame | None, agent: Any, given: Any, named: dict[str, Any]) -> RunStep:
    for item in as_list(given)[-1:]:
        given = as_dict(item).get("content") if as_dict(item).get("role") == "user" else None
    session = getattr(named.get("session"), "session_id", None)
    options = RunOptions(
        agent.name,
        query=given if isinstance(given, str) else None,
        conversation_id=named.get("conversation_id") or session,
        run_group_id=getattr(named.get("run_config"), "group_id", None),
    )
    run = RunStep(options, frame)
    run.source = _Runner(agent.name, named.get("streamed_result"))
    return run


def _read_reply(run: RunStep, result: Any) -> None:
    run.set_reply((result or run.source.streamed_result).final_output)


def _end_parts(run: RunStep, error: BaseException | None, interrupted: bool) -> None:
    while run.source.parts:
        run.source.parts.popitem()[1][0].end(error, interrupted=interrupted)
    run.source.streamed_result = None


_run_step = framework_step(Reader(_read_reply, end=_end_parts))


@_run_step
def _run(frame: Frame | None, _: Any, /, starting_agent: Any, input: Any, **named: Any) -> Any:
    return _begin_run(frame, starting_agent, input, named)


@_run_step
def _streamed_run(frame: Frame | None, /, **named: Any) -> RunStep:
    return _begin_run(frame, named["starting_agent"], named["starting_input"], named)


def _runner_around(frame: Frame | None) -> _Runner | None:
    while frame is not None and not isinstance(source_of(frame), _Runner):
        frame = frame.outer
    return source_of(frame)  # type: ignore[no-any-return]


@in_framework
def _span_started(step: Step, span: Any, /, mark_as_current: bool = False) -> None:
    data = span.span_data
    if data.type not in ("agent", "handoff") or (runner := _runner_around(step)) is None:
        return
    if data.type == "handoff":
        part = stage(step, "handoff", source_agent=data.from_agent)
    elif data.name != runner.first_agent:
        part = RunStep(RunOptions(data.name), step)
    else:
        part = runner.first_agent = None
    if part is not None:
        runner.parts[id(span)], part.by_framework = (part, sys.exception()), True
        part.enter()


@in_framework
def _span_finished(step: Step, span: Any, /, reset_current: bool = False) -> None:
    runner = _runner_around(step)
    if runner is None or id(span) not in runner.parts:
        return
    part, unrelated = runner.parts.pop(id(span))
    if span.span_data.type == "handoff":
        update(part, {"target_agent": span.span_data.to_agent, "name": span.span_data.to_agent})
    part.leave()
    # The SDK finishes its spans in `finally`, and does not pass the error on.
    part.end(None if sys.exception() is unrelated else sys.exception())


def _read_response(exchange: Exchange, response: Any) -> None:
    for position, item in enumerate(response.output):
        if item.type == "function_call":
            exchange.add_tool_call(position, item.call_id, item.name, item.arguments)
        elif item.type == "message":
            for part in item.content:
                exchange.add_text(getattr(part, "text", None))
    exchange.finish("stop")
    # A model that counts nothing is given zeros.
    if (usage := response.usage) and (usage.input_tokens or usage.output_tokens):
        exchange.usage = Usage(
            usage.input_tokens,
            usage.output_tokens,
            getattr(usage.input_tokens_details, "cached_tokens", None),
            reasoning_tokens=getattr(usage.output_tokens_details, "reasoning_tokens", None),
        )


def _read_event(exchange: Exchange, event: Any) -> None:
    if getattr(event, "type", None) == "response.completed":
        _read_response(exchange, event.response)


def _model_call(streamed: bool) -> Wrap:
    """Above the SDK's retry policy, so that a refusal is not retried."""

    @framework_step(unless_traced(_read_response, _read_event))
    def begin(frame: Frame | None, /, *, get_retry_advice: Any, **_: Any) -> ModelCall | None:
        model = getattr(get_retry_advice, "__self__", None)
        name = name if isinstance(name := getattr(model, "model", None), str) else None
        exchange = Exchange({"model": name or type(model).__name__, "stream": streamed})
        return ModelCall.begin(frame, exchange, Server(None), Vantage.FRAMEWORK)

    return begin


@framework_step()
def _tool(frame: Frame | None, _: Any, /, *, func_tool: Any, tool_call: Any, **__: Any) -> Any:
    arguments = parsed(tool_call.arguments or {})
    return ToolCall.begin(frame, func_tool.name, arguments, "openai-agents", tool_call.call_id)


def _read_local_result(call: ToolCall, result: Any) -> None:
    if result.type == "tool_approval_item":  # it has not run, and awaits a person
        call.set_outcome(None, names.INTERRUPTED)
    else:
        call.set_outcome(result.output)


def _local_tool(holder: str) -> Wrap:
    """For the shell, computer, patch and custom tools, each of which has its own kind of call."""

    @framework_step(Reader(_read_local_result))
    def begin(frame: Frame | None, /, *_: Any, **named: Any) -> ToolCall | None:
        asked = named.get("call") or named["action"]
        call = asked.tool_call if isinstance(asked.tool_call, dict) else vars(asked.tool_call)
        arguments = {key: call[key] for key in _LOCAL_ARGUMENTS if call.get(key) is not None}
        name = getattr(asked, holder).name
        return ToolCall.begin(frame, name, arguments, "openai-agents", call.get("call_id"))

    return begin


def _read_verdict(step: Step, result: Any) -> None:
    if hasattr(result, "behavior"):
        update(step, {"triggered": result.behavior["type"] != "allow"})
    else:
        update(step, {"triggered": bool(result.output.tripwire_triggered)})


def _guardrail(when: str) -> Wrap:
    @framework_step(Reader(_read_verdict))
    def begin(frame: Frame | None, guardrail: Any, /, *_: Any, **__: Any) -> Step | None:
        return stage(frame, "guardrail", name=guardrail.get_name(), stage=when)

    return begin


_LOOP = "agents.run_internal.run_loop"
_TOOLS = "agents.run_internal.tool_execution"
_ACTIONS = "agents.run_internal.tool_actions"
PATCHES = [
    Patch("agents.run", "AgentRunner.run", _run),
    Patch("agents.run", "start_streaming", _streamed_run),
    Patch(_LOOP, "get_response_with_retry", _model_call(streamed=False)),
    Patch(_LOOP, "stream_response_with_retry", _model_call(streamed=True)),
    # This raises the SDK's own `UserError` from whatever a tool raised.
    Patch(_TOOLS, "_FunctionToolBatchExecutor._run_single_tool", as_boundary()),
    Patch(_TOOLS, "_FunctionToolBatchExecutor._execute_single_tool_body", _tool),
    Patch(_ACTIONS, "ComputerAction.execute", _local_tool("computer_tool")),
    Patch(_ACTIONS, "LocalShellAction.execute", _local_tool("local_shell_tool")),
    Patch(_ACTIONS, "ShellAction.execute", _local_tool("shell_tool")),
    Patch(_ACTIONS, "CustomToolAction.execute", _local_tool("custom_tool")),
    Patch(_ACTIONS, "ApplyPatchAction.execute", _local_tool("apply_patch_tool")),
    Patch(_ACTIONS, "log_tool_action_error", catching),
    Patch("agents.tool", "maybe_invoke_function_tool_failure_error_function", catching),
    Patch("agents.guardrail", "InputGuardrail.run", _guardrail("input")),
    Patch("agents.guardrail", "OutputGuardrail.run", _guardrail("output")),
    Patch("agents.tool_guardrails", "ToolInputGuardrail.run", _guardrail("tool_input")),
    Patch("agents.tool_guardrails", "ToolOutputGuardrail.run", _guardrail("tool_output")),
    *[
        Patch("agents.tracing.spans", f"{kind}.{method}", wrap)
        for kind in ("SpanImpl", "NoOpSpan")
        for method, wrap in (("start", _span_started), ("finish", _span_finished))
    ],
]
if "agents.tracing.span_data" not in sys.modules:  # a package of the application's own
    PATCHES = []
