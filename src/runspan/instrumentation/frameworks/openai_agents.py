"""The OpenAI Agents SDK: agents, tools, handoffs and guardrails.

No trace processor is added. The SDK calls processors only while its own tracing, which uploads to
OpenAI, is on, and a user who turns that off must not lose this.
"""

import functools
import sys
from typing import Any

from runspan import conventions as names
from runspan.budget.limits import RunStopped
from runspan.events.lifecycle_spans import parsed_arguments
from runspan.instrumentation.frameworks.steps import (
    FrameworkModelCall,
    FrameworkRun,
    FrameworkStep,
    FrameworkTool,
    Stage,
    before,
    framework_step,
    noting_caught_error,
)
from runspan.instrumentation.patching import Patch, Wrap
from runspan.recording.context import Frame
from runspan.recording.runs import RunOptions
from runspan.usage.tokens import Usage, as_dict, as_list
from runspan.wire.exchange import Exchange
from runspan.wire.hosts import Server

_LOCAL_ARGUMENTS = ("input", "action", "actions", "operation")


class _AgentRun(FrameworkRun):
    """One call of `Runner`, named after its first agent. Each later agent is a nested run."""

    streamed_result: Any = None

    def __init__(self, outer: Frame | None, agent: Any, given: Any, named: dict[str, Any]) -> None:
        for item in as_list(given)[-1:]:
            given = as_dict(item).get("content") if as_dict(item).get("role") == "user" else None
        session = getattr(named.get("session"), "session_id", None)
        options = RunOptions(
            agent.name,
            query=given if isinstance(given, str) else None,
            conversation_id=named.get("conversation_id") or session,
            run_group_id=getattr(named.get("run_config"), "group_id", None),
        )
        super().__init__(options, outer)
        self.has_begun = False
        self.parts: dict[int, tuple[FrameworkStep, BaseException | None]] = {}
        """Open steps by the id of the SDK's own span, with the error being handled at its start."""

    def read_result(self, result: Any) -> None:
        self.set_reply((result or self.streamed_result).final_output)

    def settle(self, error: BaseException | None, interrupted: bool) -> None:
        while self.parts:
            self.parts.popitem()[1][0].end(error, interrupted=interrupted)
        self.streamed_result = None
        super().settle(error, interrupted)


@framework_step
def _run(frame: Frame | None, _: Any, /, starting_agent: Any, input: Any, **named: Any) -> Any:
    return _AgentRun(frame, starting_agent, input, named)


@framework_step
def _streamed_run(frame: Frame | None, /, **named: Any) -> _AgentRun:
    run = _AgentRun(frame, named["starting_agent"], named["starting_input"], named)
    run.streamed_result = named["streamed_result"]
    return run


def _agent_run(step: FrameworkStep) -> _AgentRun | None:
    run = step.run
    while isinstance(run, FrameworkRun) and not isinstance(run, _AgentRun):
        run = run.parent
    return run if isinstance(run, _AgentRun) else None


@before
def _span_started(step: FrameworkStep, span: Any, /, mark_as_current: bool = False) -> None:
    data = span.span_data
    if data.type not in ("agent", "handoff") or (run := _agent_run(step)) is None:
        return
    part: FrameworkStep
    if data.type == "handoff":
        part = Stage(step, "handoff", source_agent=data.from_agent)
    elif run.has_begun or data.name != run.options.name:
        part = FrameworkRun(RunOptions(data.name), step)
    else:
        run.has_begun = True
        return
    run.parts[id(span)] = part, sys.exception()
    part.enter()


@before
def _span_finished(step: FrameworkStep, span: Any, /, reset_current: bool = False) -> None:
    run = _agent_run(step)
    if run is None or id(span) not in run.parts:
        return
    part, unrelated = run.parts.pop(id(span))
    if isinstance(part, Stage):
        part.update({"target_agent": span.span_data.to_agent, "name": span.span_data.to_agent})
    part.leave()
    # The SDK finishes its spans in `finally`, and does not pass the error on.
    part.end(None if sys.exception() is unrelated else sys.exception())


class _ModelCall(FrameworkModelCall):
    def read_result(self, response: Any) -> None:
        if response is None:
            return
        exchange = self.exchange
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

    def read_item(self, event: Any) -> None:
        if getattr(event, "type", None) == "response.completed":
            self.read_result(event.response)


def _model_call(streamed: bool) -> Wrap:
    """Above the SDK's retry policy, so that a refusal is not retried."""

    def begin(frame: Frame | None, /, *, get_retry_advice: Any, **_: Any) -> _ModelCall:
        model = getattr(get_retry_advice, "__self__", None)
        name = getattr(model, "model", None)
        request = {"model": name if isinstance(name, str) else type(model).__name__}
        exchange = Exchange({**request, "stream": streamed})
        return _ModelCall(frame, exchange, Server(None), layered=True)

    return framework_step(begin)


@framework_step
def _tool(frame: Frame | None, _: Any, /, *, func_tool: Any, tool_call: Any, **__: Any) -> Any:
    arguments = parsed_arguments(tool_call.arguments or {})
    return FrameworkTool(frame, func_tool.name, arguments, tool_call.call_id)


class _LocalTool(FrameworkTool):
    def read_result(self, result: Any) -> None:
        if result.type == "tool_approval_item":  # it has not run, and awaits a person
            self.set_outcome(None, names.INTERRUPTED)
        else:
            self.set_outcome(result.output)


def _local_tool(field: str) -> Wrap:
    """For the shell, computer, patch and custom tools, each of which has its own kind of call."""

    def begin(frame: Frame | None, /, *_: Any, **named: Any) -> _LocalTool:
        asked = named.get("call") or named["action"]
        call = asked.tool_call if isinstance(asked.tool_call, dict) else vars(asked.tool_call)
        arguments = {key: call[key] for key in _LOCAL_ARGUMENTS if call.get(key) is not None}
        return _LocalTool(frame, getattr(asked, field).name, arguments, call.get("call_id"))

    return framework_step(begin)


def _unwrapping_stop(run_tool: Any) -> Any:
    """The SDK raises its own `UserError` from whatever a tool raised."""

    @functools.wraps(run_tool)
    async def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return await run_tool(*args, **kwargs)
        except Exception as error:
            if not isinstance(stop := error.__cause__, RunStopped):
                raise
        raise stop

    return run


class _Guardrail(Stage):
    def read_result(self, result: Any) -> None:
        if hasattr(result, "behavior"):
            triggered = result.behavior["type"] != "allow"
        else:
            triggered = bool(result.output.tripwire_triggered)
        self.update({"triggered": triggered})


def _guardrail(stage: str) -> Wrap:
    def begin(frame: Frame | None, guardrail: Any, /, *_: Any, **__: Any) -> _Guardrail:
        return _Guardrail(frame, "guardrail", name=guardrail.get_name(), stage=stage)

    return framework_step(begin)


_LOOP = "agents.run_internal.run_loop"
_TOOLS = "agents.run_internal.tool_execution"
_ACTIONS = "agents.run_internal.tool_actions"
PATCHES = [
    Patch("agents.run", "AgentRunner.run", _run),
    Patch("agents.run", "start_streaming", _streamed_run),
    Patch(_LOOP, "get_response_with_retry", _model_call(streamed=False)),
    Patch(_LOOP, "stream_response_with_retry", _model_call(streamed=True)),
    Patch(_TOOLS, "_FunctionToolBatchExecutor._run_single_tool", _unwrapping_stop),
    Patch(_TOOLS, "_FunctionToolBatchExecutor._execute_single_tool_body", _tool),
    Patch(_ACTIONS, "ComputerAction.execute", _local_tool("computer_tool")),
    Patch(_ACTIONS, "LocalShellAction.execute", _local_tool("local_shell_tool")),
    Patch(_ACTIONS, "ShellAction.execute", _local_tool("shell_tool")),
    Patch(_ACTIONS, "CustomToolAction.execute", _local_tool("custom_tool")),
    Patch(_ACTIONS, "ApplyPatchAction.execute", _local_tool("apply_patch_tool")),
    Patch(_ACTIONS, "log_tool_action_error", noting_caught_error),
    Patch("agents.tool", "maybe_invoke_function_tool_failure_error_function", noting_caught_error),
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
