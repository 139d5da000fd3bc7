"""LangGraph's `ToolNode`, which answers a call of an unknown tool by itself."""

from typing import Any

from runspan import conventions as names
from runspan.instrumentation.driver import adapting
from runspan.instrumentation.patching import Patch
from runspan.recording.context import current_frame, tracer_for
from runspan.recording.free_steps import record_event


@adapting
def _noting_refusal(refusal: Any, _node: Any, call: Any) -> Any:
    if refusal is not None:
        event = {"type": names.TOOL_CALL, "tool": call["name"], "params": call["args"]}
        event |= {"status": "invalid_args", "result": refusal.content}
        record_event(event, frame := current_frame(), tracer_for(frame))
    return refusal


PATCHES = [Patch("langgraph.prebuilt.tool_node", "ToolNode._validate_tool_call", _noting_refusal)]
