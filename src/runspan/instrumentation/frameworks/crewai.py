"""CrewAI: a run for each crew, flow and agent, and a step for each task, method and tool.

Methods are wrapped and no listener is added: its events are handled on other threads, and its hooks
can neither surround a call nor raise through one.
"""

import functools
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from runspan import conventions as names
from runspan.instrumentation.driver import around, layers
from runspan.instrumentation.frameworks.steps import framework_step, is_frameworks, source_of, stage
from runspan.instrumentation.patching import Patch
from runspan.recording.context import Frame, Lease, inherited_frame
from runspan.recording.free_steps import update
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.step import Reader, Step
from runspan.recording.tools import ToolCall
from runspan.redaction.objects import answer_of
from runspan.spans import parsed
from runspan.usage.tokens import as_dict, as_list


def _read_reply(run: RunStep, result: Any) -> None:
    if isinstance(result, Exception):  # a flow returns the pause in which it awaits a person
        run.caught = result
    else:
        run.set_reply(answer_of(result))


_run_step = framework_step(Reader(_read_reply))


def _begin_run(frame: Frame | None, who: tuple[str, object], options: RunOptions) -> RunStep | None:
    """None if `who` is calling itself: to retry, to change model, or to reach its async twin."""
    if type(source := source_of(frame)) is tuple and source == who:
        return None
    run = RunStep(options, frame, late=is_frameworks(frame))
    run.source = who
    return run


@_run_step
def _crew(frame: Frame | None, crew: Any, /, inputs: Any = None, *_: Any, **__: Any) -> Any:
    if crew.stream:  # it calls itself again, unstreamed, once the stream is read
        return None
    query = inputs or next((task.description for task in crew.tasks), None)
    return _begin_run(frame, ("crew", crew.id), RunOptions(crew.name or "crew", query=query))


def _as_agent(frame: Frame | None, agent: Any, query: object) -> RunStep | None:
    # A role that is read from YAML ends with a line break.
    return _begin_run(frame, ("agent", agent.role), RunOptions(agent.role.strip(), query=query))


@_run_step
def _agent_on_task(frame: Frame | None, agent: Any, /, task: Any, *_: Any, **__: Any) -> Any:
    return _as_agent(frame, agent, task.description)


@_run_step
def _agent(frame: Frame | None, agent: Any, /, messages: Any, *_: Any, **__: Any) -> Any:
    for last in map(as_dict, as_list(messages)[-1:]):
        messages = last.get("content") if last.get("role") == "user" else None
    return _as_agent(frame, agent, messages if isinstance(messages, str) else None)


@framework_step()
def _task(frame: Frame | None, task: Any, /, *_: Any, **__: Any) -> Step | None:
    return stage(frame, "task", name=task.name)


@around
def _staying_in_crew(task: Any, *_: Any) -> AbstractContextManager[Any]:
    """A crew that fails leaves its tasks' threads running, and they must keep to its limits."""
    return Lease(inherited_frame()) if task.async_execution else nullcontext()


def _is_plumbing(flow: Any) -> bool:
    """CrewAI's own agent loop and memory are flows too."""
    package, *parts = type(flow).__module__.split(".")
    return package == "crewai" and parts[:1] != ["flow"]


def _as_flow(frame: Frame | None, flow: Any, query: object, given_id: object) -> RunStep | None:
    # Every flow makes up an id, which must not displace the conversation that it is part of.
    is_in_one = frame and frame.run and names.CONVERSATION_ID in frame.run.attributes
    conversation = given_id or (None if is_in_one else flow.flow_id or None)
    name = flow.name or type(flow).__name__
    options = RunOptions(name, query=query or None, conversation_id=conversation)
    return _begin_run(frame, ("flow", name), options)


@_run_step
def _flow(frame: Frame | None, flow: Any, /, inputs: Any = None, *_: Any, **__: Any) -> Any:
    if flow.stream or _is_plumbing(flow):
        return None
    inputs = dict(as_dict(inputs))
    given_id = inputs.pop("id", None)
    return _as_flow(frame, flow, inputs, given_id)


@_run_step
def _turn(frame: Frame | None, flow: Any, /, message: Any, **named: Any) -> RunStep | None:
    return None if flow.stream else _as_flow(frame, flow, message, named.get("session_id"))


@_run_step
def _resumed_flow(frame: Frame | None, flow: Any, /, feedback: Any = None) -> RunStep | None:
    return _as_flow(frame, flow, feedback, None)


@framework_step()
def _method(frame: Frame | None, flow: Any, name: str, /, *_: Any, **__: Any) -> Step | None:
    return None if _is_plumbing(flow) else stage(frame, "flow_method", name=name)


def _read_result(call: ToolCall, result: Any) -> None:
    if type(result).__name__ == "ToolFailure":
        call.set_outcome(result.message, names.ERROR)
    else:
        call.set_outcome(result)


_tool_step = framework_step(Reader(_read_result))


@_tool_step
def _tool(frame: Frame | None, tool: Any, /, *args: Any, **arguments: Any) -> ToolCall | None:
    return ToolCall.begin(frame, tool.name, {"args": args} if args else arguments, "crewai")


@_tool_step
def _tool_from_text(frame: Frame | None, tool: Any, /, input: Any, *_: Any, **__: Any) -> Any:
    """A model that has no function calling reaches its tools this way."""
    return ToolCall.begin(frame, tool.name, parsed(input), "crewai")


@_tool_step
def _as_repeated_call(frame: Frame | None, _result: Any, tool: str, input: str) -> Any:
    is_agents = type(who := source_of(frame)) is tuple and who[0] == "agent"  # not `@CrewBase`'s
    return ToolCall.begin(frame, tool, parsed(input or {}), "crewai") if is_agents else None


def _counting_hits(read: Any) -> Any:
    """A call that the cache answers is a call, or a loop of them would go unseen and unstopped."""
    repeat = _as_repeated_call(lambda result, *_: result)

    @functools.wraps(read)
    def read_and_count(cache: Any, tool: str, input: str) -> Any:
        result = read(cache, tool, input)
        return None if result is None else repeat(result, tool, input)

    return read_and_count


_search_step = framework_step(Reader(lambda step, found: update(step, {"hits": len(found)})))


@_search_step
def _knowledge(frame: Frame | None, knowledge: Any, /, query: Any, *_: Any, **__: Any) -> Any:
    query = query if isinstance(query, str) else " ".join(query)
    return stage(frame, "rag_retrieve", query=query, retriever=type(knowledge).__name__)


@_search_step
def _recall(frame: Frame | None, _memory: Any, /, query: Any, *_: Any, **__: Any) -> Step | None:
    return stage(frame, "memory_search", query=query)


PATCHES = [
    Patch(module, f"{kind}.{method}", wrap)
    for module, kind, methods, wrap in (
        ("crewai", "Crew", "kickoff akickoff", _crew),
        ("crewai", "Task", "_execute_core", layers(_staying_in_crew, _task)),
        ("crewai", "Task", "_aexecute_core", _task),
        ("crewai", "Agent", "execute_task aexecute_task", _agent_on_task),
        ("crewai", "Agent", "kickoff kickoff_async", _agent),
        ("crewai", "Flow", "kickoff kickoff_async", _flow),
        ("crewai", "Flow", "handle_turn", _turn),
        ("crewai", "Flow", "resume_async", _resumed_flow),
        ("crewai", "Flow", "_execute_method", _method),
        ("crewai", "Knowledge", "query aquery", _knowledge),
        ("crewai.tools.base_tool", "BaseTool", "run arun", _tool),
        ("crewai.tools.base_tool", "Tool", "run arun", _tool),
        ("crewai.tools.structured_tool", "CrewStructuredTool", "invoke ainvoke", _tool_from_text),
        ("crewai.agents.cache.cache_handler", "CacheHandler", "read", _counting_hits),
    )
    for method in methods.split()
]
MEMORY = [Patch("crewai.memory.unified_memory", "Memory.recall", _recall)]
