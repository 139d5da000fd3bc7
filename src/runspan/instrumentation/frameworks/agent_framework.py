"""Microsoft Agent Framework: agents, workflows and their executors, tools and vector searches."""

import weakref
from collections.abc import Callable
from typing import Any

from opentelemetry import context as otel_context

from runspan.instrumentation.frameworks.steps import framework_step, source_of, stage
from runspan.instrumentation.patching import Patch
from runspan.instrumentation.streams import end_with
from runspan.recording.context import Frame, Resumable, innermost
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.step import Reader, Step
from runspan.recording.tools import ToolCall
from runspan.usage.tokens import as_list


class _Pulls:
    """Keeps a run open for its `ResponseStream`, and current while that makes each update."""

    _place: Resumable | None = None
    _is_exhausted = False

    def __init__(self, run: RunStep, stream: Any) -> None:
        self._run = run
        self._stream: Callable[[], Any] = weakref.ref(stream)
        stream.with_pull_context_manager(lambda: self).with_cleanup_hook(self._finish)
        end_with(stream, run)

    def __enter__(self) -> None:
        if self._place is None:
            run = self._run
            is_in_its_span = innermost(run) is not run  # which must stay current
            within = otel_context.get_current() if is_in_its_span else run.otel_context()
            self._place = Resumable(run, within)
        self._place.__enter__()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        assert self._place is not None
        self._place.__exit__()
        self._is_exhausted = isinstance(error, StopAsyncIteration)
        if error is not None:
            self._run.raised(None if self._is_exhausted else error)

    async def _finish(self) -> None:
        if self._run.ended or not self._is_exhausted:
            self._run.end(interrupted=True)
            return
        try:
            response = await self._stream().get_final_response()
        except BaseException as error:
            self._run.raised(error)
            raise
        self._run.returned(response, exhausted=True)


def _query(messages: Any) -> str | None:
    for last in (as_list(messages) or [messages])[-1:]:
        if isinstance(last, str):
            return last
        if getattr(last, "role", "user") == "user":
            return getattr(last, "text", None) or None
    return None


def _reply(output: Any) -> object:
    """Of an agent's response, a conversation, or whatever else a workflow gives."""
    messages = as_list(getattr(output, "messages", output))
    if messages and hasattr(messages[-1], "role"):
        return next((each.text for each in reversed(messages) if each.text), None)
    return getattr(output, "text", output) or None


def _read_response(run: RunStep, response: Any) -> None:
    if hasattr(response, "with_pull_context_manager"):
        _Pulls(run, response)
    elif hasattr(response, "get_outputs"):
        if outputs := response.get_outputs():
            run.set_reply(_last_output(outputs))
        if response.get_request_info_events():  # it awaits a person
            run.end(interrupted=True)
    elif getattr(response, "user_input_requests", None):
        run.end(interrupted=True)
    elif response is not None:
        run.set_reply(_reply(response))


def _last_output(outputs: list[Any]) -> object:
    """A workflow that is streamed gives its agents' answers in pieces."""
    pieces: list[Any] = []
    for each in reversed(outputs):
        if type(each).__name__ != "AgentResponseUpdate" or each.role == "tool":
            break
        if each.text and pieces and each.author_name != pieces[-1].author_name:
            break
        pieces += [each] * bool(each.text)
    return "".join(each.text for each in reversed(pieces)) if pieces else _reply(outputs[-1])


@framework_step(Reader(_read_response))
def _run(frame: Frame | None, runner: Any, /, *given: Any, **named: Any) -> RunStep | None:
    if source_of(frame) is runner:  # an outer layer of the same agent
        return None
    options = RunOptions(
        runner.name or type(runner).__name__,
        query=_query(given[0] if given else named.get("messages", named.get("message"))),
        conversation_id=getattr(named.get("session"), "session_id", None),
    )
    run = RunStep(options, frame)
    run.source = runner
    return run


@framework_step()
def _executor(frame: Frame | None, executor: Any, /, *_: Any, **__: Any) -> Step | None:
    return stage(frame, "graph_node", name=executor.id)


def _read_result(call: ToolCall, result: Any) -> None:
    if isinstance(result, list) and all(hasattr(each, "additional_properties") for each in result):
        parts = [each.text if each.type == "text" else f"<{each.type}>" for each in result]
        result = parts[0] if len(parts) == 1 else parts
    call.set_outcome(result)


@framework_step(Reader(_read_result))
def _tool(
    frame: Frame | None,
    tool: Any,
    /,
    *,
    arguments: Any = None,
    context: Any = None,
    tool_call_id: Any = None,
    skip_parsing: bool = False,
    **direct: Any,
) -> ToolCall | None:
    if arguments is None:
        arguments = direct or getattr(context, "arguments", {})
    return ToolCall.begin(frame, tool.name, arguments, "agent-framework", tool_call_id)


@framework_step()
def _next_round(*_: Any, **__: Any) -> None:
    """No step, but a place to stop at: a tool's refusal would be told to the model as an error."""


@framework_step()
def _search(frame: Frame | None, store: Any, /, values: Any = None, **_: Any) -> Step | None:
    query = values if isinstance(values, str) else None
    return stage(frame, "rag_retrieve", query=query, retriever=type(store).__name__)


# The package loads its parts lazily, so each class is patched in the module that defines it.
PATCHES = [
    Patch("agent_framework._agents", f"{layer}.run", _run)
    for layer in ("AgentMiddlewareLayer", "AgentTelemetryLayer", "RawAgent")
]
CLIENTS = [Patch("agent_framework._middleware", "ChatMiddlewareLayer.get_response", _next_round)]
TOOLS = [Patch("agent_framework._tools", "FunctionTool.invoke", _tool)]
WORKFLOWS = [
    Patch("agent_framework._workflows._workflow", "Workflow.run", _run),
    Patch("agent_framework._workflows._workflow", "Executor.execute", _executor),
]
ADAPTERS = [Patch("agent_framework._workflows._agent", "WorkflowAgent.run", _run)]
FUNCTIONS = [Patch("agent_framework._workflows._functional", "FunctionalWorkflow.run", _run)]
VECTORS = [Patch("agent_framework._vectors", "BaseVectorSearch.search", _search)]
