"""agentmaker's model calls, whatever the class of its client."""

import copy
import functools
from dataclasses import dataclass, field
from typing import Any

from runspan.instrumentation.driver import like
from runspan.instrumentation.frameworks.agentmaker_events import ours, relayed
from runspan.instrumentation.frameworks.steps import (
    framework_step,
    source_of,
    unless_traced,
)
from runspan.recording import context
from runspan.recording.billing import Vantage
from runspan.recording.context import Frame
from runspan.recording.model_call import ModelCall
from runspan.usage.tokens import Usage
from runspan.wire.exchange import Exchange
from runspan.wire.hosts import Server
from runspan.wire.openai_chat import ChatCompletions


@dataclass
class Turn:
    """What is kept with one run of an agent."""

    streamed: list[str] = field(default_factory=list)
    last_call: ModelCall | None = None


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
        self._llm, self._tracer = llm, ours(tracer)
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
            if isinstance(turn := source_of(frame), Turn):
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


def tracing_client(method: Any) -> Any:
    """The method runs on a copy of its object, since other tasks use the original meanwhile."""

    def plain(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not context.is_idle() and owner.llm is not None:
            owner = copy.copy(owner)
            owner.llm, owner.tracer = _TracedClient(owner.llm, owner.tracer), relayed(owner.tracer)
        return method(owner, *args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await plain(*args, **kwargs)

    return like(method, plain, coroutine)


def governing(governed_chat: Any) -> Any:
    @functools.wraps(governed_chat)
    async def governed(llm: Any, *args: Any, tracer: Any = None, **named: Any) -> Any:
        if not context.is_idle():
            llm, tracer = _TracedClient(llm, tracer, named.get("origin", "")), relayed(tracer)
        return await governed_chat(llm, *args, tracer=tracer, **named)

    return governed
