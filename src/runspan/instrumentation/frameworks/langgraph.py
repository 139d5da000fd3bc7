"""LangGraph: a run for each graph and subgraph, and a step for each node."""

from dataclasses import dataclass
from typing import Any

from runspan.instrumentation.driver import adapting, catching, observing
from runspan.instrumentation.frameworks.langchain_chains import conversation_in
from runspan.instrumentation.frameworks.outcomes import note_invalid_call
from runspan.instrumentation.frameworks.steps import both, framework_step, source_of, stage
from runspan.instrumentation.patching import Patch
from runspan.recording.context import Frame
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.step import Reader, Step
from runspan.usage.tokens import as_dict, as_list

_HIDDEN = "langsmith:hidden"  # LangGraph's tag for its own plumbing, such as __start__


@dataclass
class _Call:
    """What is kept with one call of a graph."""

    graph: Any
    reply: str | None = None


def _last_text(state: object, roles: tuple[str, ...]) -> str | None:
    """The last message of a state, in any form that LangChain takes, if one of `roles` wrote it."""
    messages = (
        state.get("messages") if isinstance(state, dict) else getattr(state, "messages", None)
    )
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


def _note_output(run: RunStep, _manager: Any, /, outputs: Any, **_: Any) -> None:
    """The last thing to end in a graph is the graph, with its state, whatever the stream mode."""
    run.source.reply = _last_text(outputs, ("ai", "assistant"))


_noting_output = observing(lambda step: isinstance(step.source, _Call), _note_output)


@framework_step(Reader(lambda run, _: run.set_reply(run.source.reply)))
def _graph(
    frame: Frame | None, graph: Any, /, input: Any, config: Any = None, **_: Any
) -> RunStep | None:
    if isinstance(call := source_of(frame), _Call) and call.graph is graph:
        return None  # invoke() reads stream()
    passed, bound = as_dict(config), as_dict(graph.config)
    options = RunOptions(
        passed.get("run_name") or bound.get("run_name") or graph.get_name(),
        query=_last_text(input, ("human", "user")),
        conversation_id=conversation_in(passed, bound),
    )
    run = RunStep(options, frame)
    run.source = _Call(graph)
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
        note_invalid_call(call["name"], call["args"], refusal.content)
    return refusal


TOOLS = [Patch("langgraph.prebuilt.tool_node", "ToolNode._validate_tool_call", _noting_refusal)]
_CALLBACKS = "langchain_core.callbacks.manager"
PATCHES = [
    *both("langgraph.pregel.main", "Pregel.{a}invoke", _graph),
    *both("langgraph.pregel.main", "Pregel.{a}stream", _graph),
    Patch(_CALLBACKS, "CallbackManagerForChainRun.on_chain_end", _noting_output),
    Patch(_CALLBACKS, "AsyncCallbackManagerForChainRun.on_chain_end", _noting_output),
    # Nothing public surrounds a node with its retries, or is asked before one.
    *both("langgraph.pregel._runner", "{a}run_with_retry", _node),
    Patch("langgraph.pregel._retry", "_should_retry_on", catching),
]
