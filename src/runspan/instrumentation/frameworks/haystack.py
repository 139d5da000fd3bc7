"""Haystack: agents, pipelines and their components, tools and retrievers.

No `tracing.Tracer` is set: Haystack has room for one, which is the application's.
"""

from typing import Any

from runspan.instrumentation.driver import adapting, as_boundary
from runspan.instrumentation.frameworks.outcomes import note_invalid_call
from runspan.instrumentation.frameworks.steps import framework_step, in_framework, source_of, stage
from runspan.instrumentation.patching import Patch, cover
from runspan.recording.context import Frame
from runspan.recording.free_steps import update
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.step import Reader, Step
from runspan.recording.tools import ToolCall
from runspan.usage.tokens import as_dict, as_list


def _last_text(messages: Any, role: str) -> Any:
    for last in [messages] if isinstance(messages, str) else as_list(messages)[-1:]:
        if isinstance(last, str):
            return last
        if getattr(last, "role", None) == role:
            return last.text
    return None


def _sockets(data: Any) -> list[dict[str, Any]]:
    """A pipeline's inputs are given by component, or all together."""
    return [as_dict(data), *map(as_dict, as_dict(data).values())]


def _query(data: Any) -> str | None:
    for given in _sockets(data):
        text = given.get("query") or given.get("question")
        if isinstance(text := text or _last_text(given.get("messages"), "user"), str):
            return text
    return None


def _read_reply(run: RunStep, outputs: Any) -> None:
    for given in _sockets(outputs):
        answers = [getattr(each, "data", None) for each in as_list(given.get("answers"))[:1]]
        messages = answers or as_list(given.get("replies"))[:1] or given.get("messages")
        if text := _last_text(messages, "assistant"):
            run.set_reply(text)


def _begin_run(frame: Frame | None, owner: Any, name: Any, data: Any) -> RunStep:
    run = RunStep(RunOptions(str(name or type(owner).__name__), query=_query(data)), frame)
    run.source = owner
    return run


@framework_step(Reader(_read_reply))
def _agent(frame: Frame | None, agent: Any, /, messages: Any = None, *_: Any, **named: Any) -> Any:
    """An agent has a name only as a component of a pipeline."""
    name = getattr(frame, "fields", {}).get("name") if source_of(frame) is agent else None
    return _begin_run(frame, agent, name, {"query": _last_text(messages, "user"), "other": named})


@framework_step(Reader(_read_reply, _read_reply))
def _pipeline(frame: Frame | None, pipeline: Any, /, data: Any, *_: Any, **__: Any) -> Any:
    if source_of(frame) is pipeline:  # run_async() reads run_async_generator()
        return None
    return _begin_run(frame, pipeline, as_dict(pipeline.metadata).get("name"), data)


@framework_step()
def _component(
    frame: Frame | None, /, component_name: Any, component: Any, *_: Any, **__: Any
) -> Step | None:
    if not hasattr(source_of(frame), "graph"):  # before Haystack 3, an agent ran its parts this way
        return None
    _trace_if_retriever(instance := component["instance"])
    if step := stage(frame, "component", name=component_name, component=type(instance).__name__):
        step.source = instance
    return step


def _count_hits(step: Step, outputs: Any) -> None:
    documents = as_dict(outputs).get("documents")
    update(step, {"hits": len(documents) if isinstance(documents, list) else None})


@framework_step(Reader(_count_hits))
def _retrieval(frame: Frame | None, retriever: Any, /, *args: Any, **named: Any) -> Step | None:
    if source_of(frame) is retriever and getattr(frame, "fields", {})["type"] == "rag_retrieve":
        return None  # one of its methods calls another
    query = named.get("query", args[0] if args else None)
    query = query if isinstance(query, str) else None  # it may be an embedding
    if step := stage(frame, "rag_retrieve", query=query, retriever=type(retriever).__name__):
        step.source = retriever
    return step


_RETRIEVER = [Patch("haystack", method, _retrieval) for method in ("run", "run_async")]


def _trace_if_retriever(instance: Any, /, *_: Any, **__: Any) -> Any:
    """Retrievers come from many packages and share no base class, only the end of their names."""
    if (kind := type(instance)).__name__.endswith("Retriever"):
        for patch in _RETRIEVER:
            if hasattr(kind, patch.target):
                cover(kind, patch.target, patch)
    return instance


class _ToolCall(ToolCall):
    def record_failure(self, error: BaseException) -> None:
        """Haystack's own error quotes all that it injected, which may be the whole conversation."""
        is_wrapped = type(error).__name__ == "ToolInvocationError"
        super().record_failure((is_wrapped and error.__cause__) or error)


def _begin_tool(frame: Frame | None, tool: Any, /, **given: Any) -> ToolCall | None:
    injected = {"streaming_callback", *as_dict(tool.inputs_from_state).values()}
    arguments = {
        name: value
        for name, value in given.items()
        if name not in injected and type(value).__name__ != "State"
    }
    return _ToolCall.begin(frame, tool.name, arguments, "haystack")


_tool_step = framework_step()


@_tool_step
def _async_tool(frame: Frame | None, tool: Any, /, **given: Any) -> ToolCall | None:
    """A tool with no async function is handed on to `invoke`."""
    return _begin_tool(frame, tool, **given) if tool.async_function else None


@in_framework
def _noting_unknown_tool(_: Step, __: Any, /, tool_name: Any, *___: Any, **____: Any) -> None:
    note_invalid_call(tool_name, None, "no such tool")


def _async_pipelines(module: str, kind: str, since: str = "0") -> list[Patch]:
    return [
        Patch(module, f"{kind}.run_async", _pipeline, since),
        Patch(module, f"{kind}.run_async_generator", _pipeline, since),
        Patch(module, f"{kind}._run_component_async", _component, since),
    ]


_PIPELINE = "haystack.core.pipeline.pipeline"
PATCHES = [
    Patch(_PIPELINE, "Pipeline.run", _pipeline),
    Patch(_PIPELINE, "Pipeline._run_component", _component),
    *_async_pipelines(_PIPELINE, "Pipeline", since="3"),
    Patch(
        "haystack.core.component.component", "ComponentMeta.__call__", adapting(_trace_if_retriever)
    ),
]
ASYNC_PIPELINES = _async_pipelines("haystack.core.pipeline.async_pipeline", "AsyncPipeline")
AGENTS = [
    Patch("haystack.components.agents.agent", f"Agent.{method}", _agent)
    for method in ("run", "run_async")
]
TOOLS = [
    Patch("haystack.tools.tool", "Tool.invoke", _tool_step(_begin_tool)),
    Patch("haystack.tools.tool", "Tool.invoke_async", _async_tool, since="3"),
]
TOOL_CALLING, TOOL_INVOKER = (
    [Patch(f"haystack.components.{module}", "ToolNotFoundException.__init__", _noting_unknown_tool)]
    for module in ("agents.tool_calling", "tools.tool_invoker")
)
FALLBACKS = [
    Patch(
        "haystack.components.generators.chat.fallback",
        f"FallbackChatGenerator.{run}",
        as_boundary(),
    )
    for run in ("run", "run_async")
]
