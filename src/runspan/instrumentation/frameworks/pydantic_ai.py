"""Pydantic AI: agents and their tools. Its own instrumentation is left as it is, on or off."""

from typing import Any

from runspan import conventions as names
from runspan.instrumentation.frameworks.async_steps import framework_block
from runspan.instrumentation.frameworks.steps import framework_step
from runspan.instrumentation.patching import Patch
from runspan.recording.context import Frame
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.step import Reader
from runspan.recording.tools import ToolCall
from runspan.spans import parsed
from runspan.usage.tokens import as_list


def _read_conversation(run: RunStep, agent_run: Any) -> None:
    """With no id given, it takes that of the message history, or else makes one."""
    if run.records and names.CONVERSATION_ID not in run.run.attributes:
        found = run.cleaner.name(agent_run.conversation_id)
        run.run.attributes[names.CONVERSATION_ID] = run.attributes[names.CONVERSATION_ID] = found


def _read_reply(run: RunStep, agent_run: Any) -> None:
    if agent_run is None or agent_run.result is None:
        run.end(interrupted=True)  # the caller has left the block early
    elif type(output := agent_run.result.output).__name__ == "DeferredToolRequests":
        run.end(interrupted=True)
    else:
        run.set_reply(output)


@framework_block(Reader(_read_reply, _read_conversation))
def _run(frame: Frame | None, agent: Any, /, user_prompt: Any = None, **named: Any) -> RunStep:
    parts = [user_prompt] if isinstance(user_prompt, str) else as_list(user_prompt)
    conversation = named.get("conversation_id")
    options = RunOptions(
        agent.name or "agent",
        query="\n".join(part for part in parts if isinstance(part, str)) or None,
        user_id=named.get("user_id"),
        conversation_id=None if conversation == "new" else conversation,
    )
    return RunStep(options, frame)


def _read_result(call: ToolCall, result: Any) -> None:
    call.set_outcome(result.return_value if type(result).__name__ == "ToolReturn" else result)


def _read_ending(call: ToolCall, error: BaseException | None, _: bool) -> None:
    if error is not None and not call.source:
        call.set_outcome(None, "invalid_args")


@framework_step(Reader(_read_result, end=_read_ending))
def _tool(frame: Frame | None, _: Any, /, validated: Any, **__: Any) -> ToolCall | None:
    asked = validated.call
    arguments = parsed(asked.args or {})
    call = ToolCall.begin(frame, asked.tool_name, arguments, "pydantic-ai", asked.tool_call_id)
    if call is not None:
        call.source = validated.args_valid
    return call


PATCHES = [
    Patch("pydantic_ai.agent", "Agent.iter", _run),  # every way to run an agent opens this
    Patch("pydantic_ai.tool_manager", "ToolManager.execute_tool_call", _tool),
]
