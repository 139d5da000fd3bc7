"""A call to any client that has `chat`, under the current run's limits and recorded once."""

import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

from runspan.agent.reply import LLMResponse, Message, as_messages, as_response
from runspan.agent.waiting import SUSPENDING, Waiter
from runspan.recording.admission import attempt
from runspan.recording.billing import Vantage
from runspan.recording.context import current_frame, current_run
from runspan.recording.model_call import ModelCall
from runspan.recording.run_state import RunState
from runspan.recording.step import Reader
from runspan.recording.wrapping import traced
from runspan.tracer import Tracer
from runspan.usage.tokens import as_dict, count
from runspan.usage.units import billing_in
from runspan.wire.exchange import BYTES_PER_TOKEN
from runspan.wire.hosts import Server
from runspan.wire.openai_chat import ChatCompletions

# A client's name for its provider, where the GenAI conventions have another or none.
_PROVIDERS = {
    "gemini": "gcp.gemini",
    "gemini_openai": "gcp.gemini",
    "moonshot": "moonshot_ai",
    "openai_compatible": None,
    "test": None,
}


class _ClientExchange(ChatCompletions):
    """A call of `chat`, whose reply may be of any shape that `as_response` takes."""

    text_was_read = False

    def read_reply(self, reply: object) -> None:
        response = as_response(reply)
        message = {
            "content": None if self.text_was_read else response.content,
            "reasoning_content": response.reasoning_content,
            "tool_calls": response.tool_calls,
        }
        usage = as_dict(response.usage)
        choice = {"message": message, "finish_reason": response.finish_reason}
        envelope = {"model": response.model, "service_tier": response.service_tier, "usage": usage}
        self.read_response(envelope | {"choices": [choice]})
        if usage:
            units, conditions = billing_in(usage)
            self.billed_units = {**(self.billed_units or {}), **(units or {})}
            self.billed_under = conditions or self.billed_under
        # A bare total cannot be priced, but a cap must count no less than it.
        stated = count(usage.get("total_tokens")) or 0
        self.output_bytes = max(self.output_bytes, stated * BYTES_PER_TOKEN)


def _read_item(call: Any, item: object) -> None:
    if isinstance(item, str):
        call.exchange.text_was_read = True
        call.exchange.add_text(item)
    else:
        call.exchange.read_reply(item)


def _read_result(call: Any, result: object) -> None:
    if result is None or call.follow_inner():
        return
    if isinstance(result, Iterator | AsyncIterator):  # which we cannot read
        call.exchange.assume_output()
    else:
        call.exchange.read_reply(result)


def _beginning(
    llm: Any, messages: object, options: dict[str, Any], tracer: Tracer | None, origin: str
) -> Callable[..., ModelCall | None]:
    def begin(*_: object) -> ModelCall | None:
        request = {"model": _text(llm, "model"), **options, "messages": as_messages(messages)}
        provider, url = _text(llm, "provider"), urlsplit(_text(llm, "base_url") or "")
        call = ModelCall.begin(
            current_frame(),
            _ClientExchange(request),
            Server(_PROVIDERS.get(provider or "", provider), url.hostname),
            Vantage.CLIENT,
            fields={"origin": origin} if origin else None,
            pipeline=tracer,
            api_key=_text(llm, "api_key") or _text(llm, "_api_key"),
        )
        if call is not None:
            call.reader = Reader(_read_result, _read_item)
        return call

    return begin


def _text(llm: object, name: str) -> str | None:
    value = getattr(llm, name, None)
    return value if isinstance(value, str) else None


async def governed_chat(
    llm: Any, messages: Any, *, tracer: Tracer | None = None, origin: str = "", **kwargs: Any
) -> Any:
    """`await llm.chat(messages, **kwargs)`, counted toward the current run and recorded once.

    Raises before the call if a limit forbids it, and after it if it went past a token or cost cap.
    Outside a run it only passes through.
    """
    check_tracer(tracer)
    return await chat(SUSPENDING, llm, messages, kwargs, tracer, origin)


def check_tracer(tracer: object) -> None:
    if tracer is not None and not isinstance(tracer, Tracer):
        kind = type(tracer)
        raise TypeError(f"tracer must be a runspan.Tracer, not {kind.__module__}.{kind.__name__}")


async def chat(
    waiter: Waiter,
    llm: Any,
    messages: Any,
    options: dict[str, Any],
    tracer: Tracer | None = None,
    origin: str = "",
) -> Any:
    async def ask() -> Any:
        return await waiter.result(llm.chat(messages, **options))

    if (run := current_run()) is None:
        return await ask()
    reply = await traced(ask, _beginning(llm, messages, options, tracer, origin))()
    enforce_spending(run)
    return reply


def enforce_spending(run: RunState) -> None:
    """Raise if the calls so far have gone past a token or cost cap."""
    attempt(lambda *_: run.ledger.enforce_spending(), (), {})


async def _next(source: AsyncIterator[object]) -> object:
    # A generator is closed by the loop on which anext() was first called, so that happens here.
    return await anext(source, None)


def stream(
    waiter: Waiter, llm: Any, messages: list[Message], options: dict[str, Any]
) -> AsyncGenerator[str | LLMResponse, None]:
    """Pieces of text from `llm.stream`, and then always the whole reply."""

    async def ask() -> AsyncGenerator[str | LLMResponse, None]:
        # agentmaker's clients end with a reply only if tools were offered, and else call on_stats.
        endings: list[object] = []
        takes_stats = "on_stats" in inspect.signature(llm.stream).parameters
        source = llm.stream(
            messages, **options, **({"on_stats": endings.append} if takes_stats else {})
        )
        pieces = []
        try:
            while (item := await waiter.result(_next(source))) is not None:
                if isinstance(item, str):
                    pieces.append(item)
                    yield item
                else:
                    endings.append(item)
        finally:
            await waiter.close(source)
        reply = as_response(endings[-1] if endings else "")
        reply.content = reply.content or "".join(pieces)
        yield reply

    return traced(ask, _beginning(llm, messages, options | {"stream": True}, None, ""))()
