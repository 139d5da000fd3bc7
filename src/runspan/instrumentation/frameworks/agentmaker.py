"""agentmaker: runs, model calls and tool calls as they happen, with or without `tracer=`.

An agent that is given a runspan `Tracer` also emits an event after each call. Those are dropped
where the call has its span already.
"""

import copy
import functools
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from agentmaker.runtime.execution.run_context import current_run_id

from runspan import conventions as names
from runspan.instrumentation.driver import like
from runspan.instrumentation.frameworks.steps import (
    FrameworkModelCall,
    FrameworkRun,
    FrameworkTool,
    framework_step,
    noting_caught_error,
)
from runspan.instrumentation.patching import Patch, is_installed
from runspan.recording import context
from runspan.recording.context import Frame, current_frame
from runspan.recording.free_steps import record_event
from runspan.recording.runs import RunOptions
from runspan.recording.tracer import Tracer
from runspan.recording.wrapping import Call, traced
from runspan.usage.tokens import Usage, as_dict
from runspan.wire.hosts import Server
from runspan.wire.openai_chat import ChatCompletions

_recorded: ContextVar[tuple[str, Tracer | None] | None] = ContextVar(
    "runspan.agentmaker.recorded", default=None
)
"""The type and tracer of the call whose event agentmaker is about to emit."""


def _ours(tracer: object) -> Tracer | None:
    return tracer if isinstance(tracer, Tracer) else None


class _AgentRun(FrameworkRun):
    _streamed: list[str] | None = None
    last_call: Call | None = None

    def settle(self, error: BaseException | None, interrupted: bool) -> None:
        # agentmaker leaves an abandoned stream to its event loop, which may never run again.
        if interrupted and self.last_call is not None:
            self.last_call.end(interrupted=True)
        super().settle(error, interrupted)

    def read_item(self, item: Any) -> None:
        self._streamed = pieces = self._streamed or []
        if isinstance(item, str) and len(pieces) < 10_000:
            pieces.append(item)

    def read_result(self, result: Any) -> None:
        self.set_reply("".join(self._streamed or ()) or getattr(result, "final_output", None))
        if getattr(result, "interrupted", False):  # it awaits a person's approval
            self.attributes[names.STATUS] = names.INTERRUPTED


def _run(original: Any) -> Any:
    def begin(args: tuple[Any, ...], named: dict[str, Any]) -> Call | None:
        agent = args[0]
        tracer = _ours(getattr(getattr(agent, "harness", None), "tracer", None))
        tracer = tracer or _ours(agent._harness_cfg.tracer)
        if not is_installed() or (tracer is None and context.is_idle()):
            return None
        given = args[1] if len(args) > 1 else named.get("input_text")
        scope = named.get("scope") or agent.scope
        options = RunOptions(agent.name, tracer, given if isinstance(given, str) else None)
        options.trace_carrier, options.scope = named.get("trace_carrier"), scope
        options.user_id = getattr(scope, "user", None)
        options.conversation_id = getattr(scope, "session", None)
        return _AgentRun(options, current_frame())

    return traced(original, begin, even_when_idle=True)


def _sharing_run_id(new_run_id: Any) -> Any:
    """So that `RunResult.run_id` finds the run in a backend or in `runspan show`."""

    @functools.wraps(new_run_id)
    def run_id() -> Any:
        frame = current_frame()
        return frame.run_id if isinstance(frame, _AgentRun) else new_run_id()

    return run_id


class _ModelCall(FrameworkModelCall):
    def read_result(self, response: Any) -> None:
        if response is None:
            return
        self.read_stats(response)
        message = {"content": response.content, "tool_calls": response.tool_calls}
        self.exchange.forget_output()
        self.exchange.read_response({"choices": [{"message": message}]})

    def read_item(self, item: Any) -> None:
        if isinstance(item, str):
            self.exchange.add_text(item)
        else:
            self.read_result(item)

    def read_stats(self, stats: Any) -> None:
        self.exchange.response_model = stats.model
        self.exchange.finish(stats.finish_reason)
        if stats.usage:
            self.exchange.usage = Usage.from_dict(stats.usage)


class _TracedClient:
    """Stands in for the model client during one call, whatever its class."""

    def __init__(self, llm: Any, tracer: object, origin: object = None) -> None:
        self._llm, self._tracer = llm, _ours(tracer)
        self._fields = None if origin is None else {"origin": origin}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._llm, name)

    def _begin(self, frame: Frame | None, messages: Any, streamed: bool, named: Any) -> _ModelCall:
        llm = self._llm
        request = {**named, "messages": messages, "stream": streamed}
        request["model"] = getattr(llm, "model", None) or type(llm).__name__
        server = Server(provider if type(provider := getattr(llm, "provider", 0)) is str else None)
        tracer = self._tracer if frame is None or frame.run is None else None
        call = _ModelCall(
            frame,
            ChatCompletions(request),
            server,
            layered=True,
            fields=self._fields,
            tracer=tracer,
        )
        if isinstance(frame, _AgentRun):
            frame.last_call = call
        _recorded.set((names.LLM_CALL, call.tracer))
        return call

    def chat(self, messages: Any, **named: Any) -> Any:
        async def chat() -> Any:
            return await self._llm.chat(messages, **named)

        return framework_step(lambda frame: self._begin(frame, messages, False, named))(chat)()

    def stream(self, messages: Any, *, on_stats: Any, **named: Any) -> Any:
        calls: list[_ModelCall] = []

        def begin(frame: Frame | None) -> _ModelCall:
            calls.append(self._begin(frame, messages, True, named))
            return calls[0]

        def note_stats(stats: Any) -> None:
            for call in calls:
                call.read_stats(stats)
            on_stats(stats)

        async def stream() -> Any:
            async for piece in self._llm.stream(messages, on_stats=note_stats, **named):
                yield piece

        return framework_step(begin)(stream)()


def _tracing_client(method: Any) -> Any:
    """The method runs on a copy of its object, since other tasks use the original meanwhile."""

    def plain(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_installed() and not context.is_idle() and owner.llm is not None:
            owner = copy.copy(owner)
            owner.llm = _TracedClient(owner.llm, owner.tracer)
        return method(owner, *args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await plain(*args, **kwargs)

    return like(method, plain, coroutine)


def _governed(governed_chat: Any) -> Any:
    @functools.wraps(governed_chat)
    async def governed(llm: Any, *args: Any, **named: Any) -> Any:
        if is_installed() and not context.is_idle():
            llm = _TracedClient(llm, named.get("tracer"), named.get("origin", ""))
        return await governed_chat(llm, *args, **named)

    return governed


class _Tool(FrameworkTool):
    def read_result(self, result: Any) -> None:
        response, _executed = result
        _recorded.set((names.TOOL_CALL, self.tracer))
        self.set_outcome(response.text, response.status)


@framework_step
def _tool(frame: Frame | None, _: Any, name: str, parameters: Any, /, **__: Any) -> _Tool:
    return _Tool(frame, name, parameters)


def _record(event: Any, tracer: Tracer | None) -> bool:
    """Record an event of agentmaker's, unless it is known already. False if it is not one."""
    fields = as_dict(event)
    kind, frame = fields.get("type"), current_frame()
    in_agent = frame is not None and isinstance(frame.run, _AgentRun)
    if kind == names.RUN_ERROR and in_agent:
        return True  # the run's own span will say so
    recorded = _recorded.get()
    # A tool call that a gate stopped never ran, and has no latency.
    if recorded is not None and recorded[0] == kind and "latency_ms" in fields:
        _recorded.set(None)
        if recorded[1] is not tracer:
            record_event(event, None, tracer)  # apart from the run, which has counted it
        return True
    if not (in_agent and fields) or fields.get("run_id", current_run_id()) != current_run_id():
        return False
    # agentmaker numbers a nested agent's steps as its parent's.
    own = {key: value for key, value in fields.items() if key not in ("run_id", "step_index")}
    record_event(own, frame, tracer)
    return True


def _emitting_once(emit: Any) -> Any:
    @functools.wraps(emit)
    def emit_once(tracer: Tracer, event: Mapping[str, Any]) -> None:
        if not (is_installed() and _record(event, tracer)):
            emit(tracer, event)

    return emit_once


def _listening(trace: Any) -> Any:
    """Gives the run what an agent with no tracer of ours has to say, such as a denied tool."""

    @functools.wraps(trace)
    def listen(harness: Any, event: Any) -> Any:
        frame = current_frame()
        if _ours(harness.tracer) is None and frame is not None and isinstance(frame.run, _AgentRun):
            _record(event, frame.run.tracer)
        return trace(harness, event)

    return listen


_HARNESS = "agentmaker.runtime.harness"
_TOOLS = "agentmaker.tools.registry"
PATCHES = [
    Patch("agentmaker.agents.base", "BaseAgent.arun", _run),
    Patch("agentmaker.agents.base", "BaseAgent.aresume", _run),
    Patch("agentmaker.agents.agent", "Agent.astream_run", _run),
    Patch("agentmaker.agents.base", "new_run_id", _sharing_run_id),
    Patch(_HARNESS, "Harness.acall_llm", _tracing_client),
    Patch(_HARNESS, "Harness.astream_llm", _tracing_client),
    Patch(_HARNESS, "Harness.trace", _listening),
    Patch("agentmaker.runtime.execution.run_context", "governed_chat", _governed, rebind=True),
    Patch(_TOOLS, "ToolRegistry.aexecute_tool_checked", _tool),
    Patch(_TOOLS, "ToolRegistry._exec_error", noting_caught_error),
    Patch("runspan.recording.tracer", "Tracer.emit", _emitting_once),
]
RAG = [Patch("agentmaker.rag.retriever", "RagRetriever._stream_answer", _tracing_client)]
