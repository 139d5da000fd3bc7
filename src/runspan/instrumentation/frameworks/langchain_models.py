"""LangChain's chat and text models."""

from typing import Any

from runspan.instrumentation.frameworks.steps import (
    both,
    framework_step,
    source_of,
    unless_traced,
)
from runspan.instrumentation.patching import Patch, Wrap
from runspan.recording.billing import Vantage
from runspan.recording.context import Frame
from runspan.recording.model_call import ModelCall
from runspan.usage.tokens import Usage, as_dict, count
from runspan.wire.exchange import Exchange, Prompt
from runspan.wire.hosts import Server
from runspan.wire.openai_chat import ChatCompletions, Completions

_FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_NOT_SETTINGS = {"run_manager", "stream", "callbacks", "tags", "metadata", "run_name", "run_id"}


class _Chat(ChatCompletions):
    """A request whose messages are LangChain's own objects."""

    def prompt(self) -> Prompt:
        from langchain_core.messages import convert_to_openai_messages

        messages = convert_to_openai_messages(self.request["messages"])
        self.request = {**self.request, "messages": messages}
        return super().prompt()


def _read_result(exchange: Exchange, result: Any) -> None:
    generations = getattr(result, "generations", ())
    for choice, generation in enumerate(generations):
        if isinstance(generation, list):  # a text model's result has a list for each prompt
            generation = generation[0]
        if hasattr(generation, "message"):
            # Each choice repeats the usage of the whole request.
            exchange.usage = None
            _read_message(exchange, generation.message, choice)
        else:
            exchange.add_text(generation.text, choice=choice)
        _read_details(exchange, as_dict(generation.generation_info), choice)
    # Of a text model's results, only one that is all from the cache names no run.
    exchange.from_cache |= getattr(result, "run", ()) is None
    output = as_dict(getattr(result, "llm_output", None))
    if exchange.usage is None and (usage := output.get("token_usage")):
        exchange.usage = Usage.from_dict(usage)


def _read_item(exchange: Exchange, item: Any) -> None:
    if isinstance(item, str):
        exchange.add_text(item)
    elif isinstance(item, dict):  # an event of the content-block protocol
        exchange.add_text(as_dict(item.get("delta")).get("text"))
        if item.get("event") == "message-finish":
            _add_usage(exchange, as_dict(item.get("usage")))
            _read_details(exchange, as_dict(item.get("metadata")), 0)
    else:
        _read_message(exchange, item, 0)


def _read_message(exchange: Exchange, message: Any, choice: int) -> None:
    exchange.add_text(str(message.text), choice=choice)
    calls = getattr(message, "tool_call_chunks", None) or getattr(message, "tool_calls", ())
    for position, call in enumerate(calls):
        key = (call.get("id") or position) if call.get("index") is None else call["index"]
        exchange.add_tool_call(key, call.get("id"), call["name"], call["args"], choice=choice)
    _add_usage(exchange, usage := as_dict(getattr(message, "usage_metadata", None)))
    exchange.from_cache |= usage.get("total_cost") == 0  # how LangChain marks a cached message
    _read_details(exchange, message.response_metadata, choice)


def _add_usage(exchange: Exchange, stated: dict[str, Any]) -> None:
    """LangChain's chunks carry increments, not running totals."""
    if stated:
        cache = as_dict(stated.get("input_token_details"))
        exchange.usage = (exchange.usage or Usage()) + Usage(
            count(stated.get("input_tokens")),
            count(stated.get("output_tokens")),
            count(cache.get("cache_read")),
            count(cache.get("cache_creation")),
            count(as_dict(stated.get("output_token_details")).get("reasoning")),
        )


def _read_details(exchange: Exchange, details: dict[str, Any], choice: int) -> None:
    exchange.response_model = details.get("model_name") or exchange.response_model
    exchange.finish(next(filter(None, map(details.get, _FINISH_KEYS)), None), choice=choice)


_model_step = framework_step(unless_traced(_read_result, _read_item))


def _start_call(
    frame: Frame | None, model: Any, request: dict[str, Any], options: dict[str, Any]
) -> ModelCall | None:
    if source_of(frame) is model:
        return None
    options = {key: value for key, value in options.items() if key not in _NOT_SETTINGS}
    stated = model._get_ls_params(**options)
    request |= {
        "model": stated.get("ls_model_name") or type(model).__name__,
        "temperature": stated.get("ls_temperature"),
        "max_tokens": stated.get("ls_max_tokens"),
        "tools": options.get("tools"),
    }
    exchange = _Chat(request) if "messages" in request else Completions(request)
    server = Server(stated.get("ls_provider"))
    if call := ModelCall.begin(frame, exchange, server, Vantage.FRAMEWORK):
        call.source = model
    return call


def _chat(streamed: bool) -> Wrap:
    def begin(frame: Frame | None, model: Any, /, messages: Any, *_: Any, **options: Any) -> Any:
        return _start_call(frame, model, {"messages": messages, "stream": streamed}, options)

    return _model_step(begin)


def _chat_stream(async_api: bool) -> Wrap:
    def begin(
        frame: Frame | None, model: Any, /, input: Any, config: Any = None, **options: Any
    ) -> Any:
        if not model._should_stream(async_api=async_api, **options | {"stream": True}):
            return None  # it will fall back on invoke
        try:
            messages = model._convert_input(input).to_messages()
        except (ValueError, NotImplementedError):  # LangChain is about to say the same
            return None
        return _start_call(frame, model, {"messages": messages, "stream": True}, options)

    return _model_step(begin)


@_model_step
def _text(frame: Frame | None, model: Any, /, prompts: Any, *_: Any, **options: Any) -> Any:
    return _start_call(frame, model, {"prompt": prompts}, options)


def _text_stream(*hooks: str) -> Wrap:
    def begin(frame: Frame | None, model: Any, /, input: Any, *_: Any, **options: Any) -> Any:
        from langchain_core.language_models.llms import BaseLLM

        if all(getattr(type(model), hook) is getattr(BaseLLM, hook) for hook in hooks):
            return None  # it will fall back on invoke
        prompt = input if isinstance(input, str) else None
        return _start_call(frame, model, {"prompt": prompt, "stream": True}, options)

    return _model_step(begin)


_CHAT = "langchain_core.language_models.chat_models"
PATCHES = [
    # The public `generate` may make many requests, and `stream_events` returns before its one.
    *both(_CHAT, "BaseChatModel._{a}generate_with_cache", _chat(streamed=False)),
    *both(_CHAT, "BaseChatModel._{a}iter_v2_events", _chat(streamed=True)),
    Patch(_CHAT, "BaseChatModel.stream", _chat_stream(async_api=False)),
    Patch(_CHAT, "BaseChatModel.astream", _chat_stream(async_api=True)),
]
_LLMS = "langchain_core.language_models.llms"
TEXT = [
    *both(_LLMS, "BaseLLM.{a}generate", _text),
    Patch(_LLMS, "BaseLLM.stream", _text_stream("_stream")),
    Patch(_LLMS, "BaseLLM.astream", _text_stream("_stream", "_astream")),
]
