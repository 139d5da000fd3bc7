"""agentmaker: runs, model calls and tool calls as they happen, with or without `tracer=`.

An agent that is given a runspan `Tracer` also emits an event after each call. Those are dropped
where the call has its span already.
"""

import copy
import functools
from dataclasses import dataclass, field
from typing import Any

from agentmaker.runtime.execution.run_context import current_run_id

from runspan import conventions as names
from runspan.instrumentation.driver import adapting, catching, like
from runspan.instrumentation.frameworks.steps import (
    framework_step,
    source_of,
    unless_traced,
)
from runspan.instrumentation.patching import Patch
from runspan.pipeline.delivery import Pipeline
from runspan.recording import context
from runspan.recording.billing import Vantage
from runspan.recording.context import Frame, current_frame, pipeline_for
from runspan.recording.free_steps import record_event
from runspan.recording.model_call import ModelCall
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.step import Reader
from runspan.recording.tools import ToolCall
from runspan.usage.tokens import Usage, as_dict
from runspan.wire.exchange import Exchange
from runspan.wire.hosts import Server
from runspan.wire.openai_chat import ChatCompletions


def _ours(tracer: object) -> Pipeline | None:
    return tracer if isinstance(tracer, Pipeline) else None


@dataclass
class _Turn:
    """What is kept with one run of an agent."""

    streamed: list[str] = field(default_factory=list)
    last_call: ModelCall | None = None


def _read_piece(run: RunStep, piece: Any) -> None:
    if isinstance(piece, str) and len(run.source.streamed) < 10_000:
        run.source.streamed.append(piece)


def _read_reply(run: RunStep, result: Any) -> None:
    run.set_reply("".join(run.source.streamed) or getattr(result, "final_output", None))
    if getattr(result, "interrupted", False):  # it awaits a person's approval
        run.attributes[names.STATUS] = names.INTERRUPTED


def _end_last_call(run: RunStep, _error: object, interrupted: bool) -> None:
    # agentmaker leaves an abandoned stream to its event loop, which may never run again.
    if interrupted and run.source.last_call is not None:
        run.source.last_call.end(interrupted=True)


@framework_step(Reader(_read_reply, _read_piece, _end_last_call), even_when_idle=True)
def _run(frame: Frame | None, agent: Any, /, *args: Any, **named: Any) -> RunStep | None:
    tracer = _ours(getattr(getattr(agent, "harness", None), "tracer", None))
    tracer = tracer or _ours(agent._harness_cfg.tracer)
    if tracer is None and context.is_idle():
        return None
    given = args[0] if args else named.get("input_text")
    scope = named.get("scope") or agent.scope
    options = RunOptions(agent.name, tracer, given if isinstance(given, str) else None)
    options.trace_carrier, options.scope = named.get("trace_carrier"), scope
    options.user_id = getattr(scope, "user", None)
    options.conversation_id = getattr(scope, "session", None)
    run = RunStep(options, frame)
    run.source, run.run.on_event = _Turn(), _record
    return run


@adapting
def _sharing_run_id(run_id: str) -> str:
    """So that `RunResult.run_id` finds the run in a backend or in `runspan show`."""
    run = current_frame()
    return run.run.run_id if isinstance(run, RunStep) and isinstance(run.source, _Turn) else run_id


def _read_stats(exchange: Exchange, stats: Any) -> None:
    exchange.response_model = stats.model
    exchange.finish(stats.finish_reason)
    if stats.usage:
        exchange.usage = Usage.from_dict(stats.usage)


def _read_response(exchange: Exchange, response: Any) -> None:
    if isinstance(response, str):  # a piece of a stream
        exchange.add_text(response)
        return
    _read_stats(exchange, response)
    message = {"content": response.content, "tool_calls": response.tool_calls}
    exchange.forget_output()
    exchange.read_response({"choices": [{"message": message}]})


_model_step = framework_step(unless_traced(_read_response, _read_response))


class _TracedClient:
    """Stands in for the model client during one call, whatever its class."""

    def __init__(self, llm: Any, tracer: object, origin: object = None) -> None:
        self._llm, self._tracer = llm, _ours(tracer)
        self._fields = None if origin is None else {"origin": origin}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._llm, name)

    def _step(self, exchange: Exchange, method: Any) -> Any:
        """`method`, as the model call of `exchange`."""

        def begin(frame: Frame | None) -> ModelCall | None:
            provider = (
                provider if type(provider := getattr(self._llm, "provider", 0)) is str else None
            )
            tracer = self._tracer if frame is None or frame.run is None else None
            call = ModelCall.begin(
                *(frame, exchange, Server(provider), Vantage.FRAMEWORK),
                fields=self._fields,
                pipeline=tracer,
            )
            if isinstance(turn := source_of(frame), _Turn):
                turn.last_call = call
            return call

        return _model_step(begin)(method)()

    def _exchange(self, messages: Any, named: dict[str, Any], *, stream: bool) -> Exchange:
        model = getattr(self._llm, "model", None) or type(self._llm).__name__
        return ChatCompletions({**named, "messages": messages, "stream": stream, "model": model})

    def chat(self, messages: Any, **named: Any) -> Any:
        async def chat() -> Any:
            return await self._llm.chat(messages, **named)

        return self._step(self._exchange(messages, named, stream=False), chat)

    def stream(self, messages: Any, *, on_stats: Any, **named: Any) -> Any:
        exchange = self._exchange(messages, named, stream=True)

        def note_stats(stats: Any) -> None:
            _read_stats(exchange, stats)
            on_stats(stats)

        async def stream() -> Any:
            async for piece in self._llm.stream(messages, on_stats=note_stats, **named):
                yield piece

        return self._step(exchange, stream)


class _Relay:
    """Stands in for a tracer of ours while agentmaker makes a call that has a span already."""

    def __init__(self, tracer: Any) -> None:
        self._tracer = tracer

    def emit(self, event: Any) -> None:
        if not _record(event, self._tracer):
            self._tracer.emit(event)


def _relayed(tracer: object) -> object:
    return _Relay(tracer) if _ours(tracer) else tracer


def _tracing_client(method: Any) -> Any:
    """The method runs on a copy of its object, since other tasks use the original meanwhile."""

    def plain(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not context.is_idle() and owner.llm is not None:
            owner = copy.copy(owner)
            owner.llm, owner.tracer = _TracedClient(owner.llm, owner.tracer), _relayed(owner.tracer)
        return method(owner, *args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await plain(*args, **kwargs)

    return like(method, plain, coroutine)


def _governed(governed_chat: Any) -> Any:
    @functools.wraps(governed_chat)
    async def governed(llm: Any, *args: Any, tracer: Any = None, **named: Any) -> Any:
        if not context.is_idle():
            llm, tracer = _TracedClient(llm, tracer, named.get("origin", "")), _relayed(tracer)
        return await governed_chat(llm, *args, tracer=tracer, **named)

    return governed


@framework_step(Reader(lambda call, result: call.set_outcome(result[0].text, result[0].status)))
def _tool(frame: Frame | None, _: Any, name: str, parameters: Any, /, **__: Any) -> Any:
    return ToolCall.begin(frame, name, parameters, "agentmaker")


def _record(event: Any, tracer: Pipeline | None) -> bool:
    """Record an event of agentmaker's, unless it is known already. False if it is not one."""
    fields, frame = as_dict(event), current_frame()
    kind, run = fields.get("type"), frame.run if frame is not None else None
    in_agent = run is not None and run.on_event is _record
    if fields.get("run_id") != current_run_id() or not fields:
        return False
    # A tool call that a gate stopped never ran, and has no latency.
    if kind in (names.LLM_CALL, names.TOOL_CALL) and "latency_ms" in fields:
        has_span = tracer is pipeline_for(frame) or (run is None and kind == names.LLM_CALL)
        if not has_span:
            record_event(event, None, tracer)  # apart from the run, which has counted it
        return True
    if in_agent and kind != names.RUN_ERROR:  # which the run's own span will say
        # agentmaker numbers a nested agent's steps as its parent's.
        own = {key: value for key, value in fields.items() if key not in ("run_id", "step_index")}
        record_event(own, frame, tracer)
    return in_agent


def _listening(trace: Any) -> Any:
    """Gives the run what its agent has to say, such as a denied tool, whatever its tracer."""

    @functools.wraps(trace)
    def listen(harness: Any, event: Any) -> Any:
        ours, frame = _ours(harness.tracer), current_frame()
        if context.is_idle() or isinstance(harness.tracer, _Relay):
            return trace(harness, event)
        if not _record(event, ours or pipeline_for(frame)) or ours is None:
            return trace(harness, event)
        return None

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
    Patch(_TOOLS, "ToolRegistry._exec_error", catching),
]
RAG = [Patch("agentmaker.rag.retriever", "RagRetriever._stream_answer", _tracing_client)]
