"""The OpenAI Agents SDK's model calls and tool calls.

Its hooks run in tasks of their own, and so cannot make a step current for the call.
"""

import functools
import sys
from typing import Any

from runspan import conventions as names
from runspan.instrumentation.driver import catching
from runspan.instrumentation.frameworks.steps import (
    framework_step,
    unless_traced,
)
from runspan.instrumentation.patching import Patch, Wrap
from runspan.recording.billing import Vantage
from runspan.recording.context import Frame, current_frame
from runspan.recording.model_call import ModelCall
from runspan.recording.step import Reader
from runspan.recording.tools import ToolCall
from runspan.spans import parsed
from runspan.usage.tokens import Usage
from runspan.wire.exchange import Exchange
from runspan.wire.hosts import Server

_LOCAL_ARGUMENTS = ("input", "action", "actions", "operation")
_CATCHERS = ("agents", "agents.run_internal")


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


def _is_sdks_catch(error: BaseException | None) -> bool:
    """False for an error that the application is handling, in a tool or around the run."""
    caught = None if error is None else error.__traceback__
    return caught is not None and caught.tb_frame.f_globals.get("__package__") in _CATCHERS


def _hearing_error(set_error: Any) -> Any:
    """The SDK tells its span of a function tool's error while handling it, for the model."""
    hear = catching(lambda _: None)

    @functools.wraps(set_error)
    def heard(*args: Any, **kwargs: Any) -> Any:
        result = set_error(*args, **kwargs)
        if isinstance(current_frame(), ToolCall) and _is_sdks_catch(error := sys.exception()):
            hear(error)
        return result

    return heard


_LOOP = "agents.run_internal.run_loop"
_TOOLS = "agents.run_internal.tool_execution"
_ACTIONS = "agents.run_internal.tool_actions"
CALL_PATCHES = [
    Patch(_LOOP, "get_response_with_retry", _model_call(streamed=False)),
    Patch(_LOOP, "stream_response_with_retry", _model_call(streamed=True)),
    Patch(_TOOLS, "_FunctionToolBatchExecutor._execute_single_tool_body", _tool),
    Patch(_ACTIONS, "ComputerAction.execute", _local_tool("computer_tool")),
    Patch(_ACTIONS, "LocalShellAction.execute", _local_tool("local_shell_tool")),
    Patch(_ACTIONS, "ShellAction.execute", _local_tool("shell_tool")),
    Patch(_ACTIONS, "CustomToolAction.execute", _local_tool("custom_tool")),
    Patch(_ACTIONS, "ApplyPatchAction.execute", _local_tool("apply_patch_tool")),
    Patch(_ACTIONS, "format_shell_error", catching),
    Patch("agents.tracing.spans", "SpanImpl.set_error", _hearing_error),
    Patch("agents.tracing.spans", "NoOpSpan.set_error", _hearing_error),
]
