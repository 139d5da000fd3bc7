"""LangGraph: a run for each graph and subgraph, and a step for each node."""

from typing import Any

from runspan import conventions as names
from runspan.instrumentation.driver import adapting, catching
from runspan.instrumentation.frameworks.steps import (
    framework_step,
    source_of,
    stage,
)
from runspan.instrumentation.patching import Patch
from runspan.recording.context import Frame, current_frame, pipeline_for
from runspan.recording.free_steps import record_event
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.step import Reader, Step
from runspan.usage.tokens import as_dict, as_list

_HIDDEN = "langsmith:hidden"  # LangGraph's tag for its own plumbing, such as __start__


def _last_text(state: object, roles: tuple[str, ...]) -> str | None:
    """The last message of a state, in any form that LangChain takes, if one of `roles` wrote it."""
    messages = as_dict(state).get("messages")
    if isinstance(messages, str):
        messages = [messages]
    for last in as_list(messages)[-1:]:
        if isinstance(last, str):
            role, text = "user", last
        elif isinstance(last, dict):
            role, text = last.get("role", ""), last.get("content", "")
        elif isinstance(last, tuple) and last:
            role, text = last[0], last[-1]
        else:
            role, text = getattr(last, "type", ""), getattr(last, "text", "")
        if role in roles and isinstance(text, str) and text:
            return str(text)
    return None


def _read_reply(run: RunStep, result: Any) -> None:
    run.set_reply(_last_text(getattr(result, "value", result), ("ai", "assistant")))


@framework_step(Reader(_read_reply))
def _graph(
    frame: Frame | None, graph: Any, /, input: Any, config: Any = None, **_: Any
) -> RunStep | None:
    if source_of(frame) is graph:  # invoke() reads stream()
        return None
    config = as_dict(config)
    options = RunOptions(
        config.get("run_name") or graph.get_name(),
        query=_last_text(input, ("human", "user")),
        conversation_id=as_dict(config.get("configurable")).get("thread_id"),
    )
    run = RunStep(options, frame)
    run.source = graph
    return run


@framework_step()
def _node(frame: Frame | None, task: Any, /, *_: Any, **__: Any) -> Step | None:
    if _HIDDEN in (task.config.get("tags") or ()):
        return None
    superstep = as_dict(task.config.get("metadata")).get("langgraph_step")
    return stage(frame, "graph_node", name=task.name, superstep=superstep)


@adapting
def _noting_refusal(refusal: Any, _node: Any, call: Any) -> Any:
    """`ToolNode` answers a call of an unknown tool by itself."""
    if refusal is not None:
        event = {"type": names.TOOL_CALL, "tool": call["name"], "params": call["args"]}
        event |= {"status": "invalid_args", "result": refusal.content}
        record_event(event, frame := current_frame(), pipeline_for(frame))
    return refusal


TOOLS = [Patch("langgraph.prebuilt.tool_node", "ToolNode._validate_tool_call", _noting_refusal)]
PATCHES = [
    *[
        Patch("langgraph.pregel.main", f"Pregel.{method}", _graph)
        for method in ("invoke", "ainvoke", "stream", "astream")
    ],
    Patch("langgraph.pregel._runner", "run_with_retry", _node),
    Patch("langgraph.pregel._runner", "arun_with_retry", _node),
    Patch("langgraph.pregel._retry", "_should_retry_on", catching),
]
