"""LangChain's models, tools, retrievers and chains.

Methods are wrapped and no callback handler is added: a handler cannot make a step current for the
SDK call inside it, nor refuse a call, and its presence changes how models stream.
"""

import functools
from collections.abc import AsyncIterator, Iterator
from typing import Any

from runspan import conventions as names
from runspan.instrumentation.driver import catching
from runspan.instrumentation.frameworks.steps import (
    framework_step,
    in_framework,
    is_frameworks,
    source_of,
    stage,
    unless_traced,
)
from runspan.instrumentation.patching import Patch, Wrap
from runspan.recording.billing import Vantage
from runspan.recording.context import Frame
from runspan.recording.free_steps import update
from runspan.recording.model_call import ModelCall
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.step import Reader, Step
from runspan.recording.tools import ToolCall
from runspan.usage.tokens import Usage, as_dict, count
from runspan.wire.exchange import Exchange, Prompt
from runspan.wire.hosts import Server
from runspan.wire.openai_chat import ChatCompletions, Completions

_FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_MAX_PIECES = 20_000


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
    _add_usage(exchange, as_dict(getattr(message, "usage_metadata", None)))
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
    options = {key: value for key, value in options.items() if key not in ("run_manager", "stream")}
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
def _text(frame: Frame | None, model: Any, prompts: Any, /, *_: Any, **options: Any) -> Any:
    return _start_call(frame, model, {"prompt": prompts}, options)


def _text_stream(*hooks: str) -> Wrap:
    def begin(frame: Frame | None, model: Any, /, input: Any, *_: Any, **options: Any) -> Any:
        from langchain_core.language_models.llms import BaseLLM

        if all(getattr(type(model), hook) is getattr(BaseLLM, hook) for hook in hooks):
            return None  # it will fall back on invoke
        prompt = input if isinstance(input, str) else None
        return _start_call(frame, model, {"prompt": prompt, "stream": True}, options)

    return _model_step(begin)


@in_framework
def _noting_cache_hit(step: Step, *_: Any) -> None:
    if isinstance(step, ModelCall):
        step.exchange.from_cache = True


def _read_tools_result(call: ToolCall, result: Any) -> None:
    if getattr(result, "type", None) == "tool":  # a ToolMessage
        call.set_outcome(result.content, result.status)
    else:
        call.set_outcome(result)


@framework_step(Reader(_read_tools_result))
def _tool(frame: Frame | None, tool: Any, /, tool_input: Any, *_: Any, **options: Any) -> Any:
    if isinstance(tool_input, dict):
        # What LangGraph injects, such as the whole state, is no argument of the model's.
        arguments = tool._filter_injected_args(tool_input)
    else:
        arguments = {"input": tool_input}
    return ToolCall.begin(frame, tool.name, arguments, "langchain", options.get("tool_call_id"))


def _count_hits(step: Step, documents: Any) -> None:
    update(step, {"hits": len(documents) if isinstance(documents, list) else None})


@framework_step(Reader(_count_hits))
def _retrieval(frame: Frame | None, retriever: Any, /, input: Any, *_: Any, **__: Any) -> Any:
    return stage(frame, "rag_retrieve", query=input, retriever=retriever.get_name())


def _as_output(result: Any) -> Any:
    is_message = getattr(result, "type", None) in ("ai", "AIMessageChunk")
    return str(result.text) if is_message else result


def _read_output(step: Step, result: Any) -> None:
    if isinstance(step, RunStep) and step.content is not None:
        step.content.keep(names.RUN_REPLY, "".join(step.source) or _as_output(result))


def _read_piece(step: Step, piece: Any) -> None:
    if step.source is not None and len(step.source) < _MAX_PIECES:
        if isinstance(text := _as_output(piece), str) and text:
            step.source.append(text)


@framework_step(Reader(_read_output, _read_piece))
def _chain(frame: Frame | None, chain: Any, /, *args: Any, **options: Any) -> Any:
    """Only the outermost chain has a span, which holds its calls together."""
    if is_frameworks(frame):
        return None
    given = (options.get("config"), *args[1:])
    configs = [next(iter(each), None) if type(each) is list else each for each in given]  # a batch
    config = next((each for each in configs if isinstance(each, dict)), {})
    name = config.get("run_name") or chain.get_name()
    if frame is not None and frame.run is not None:
        return stage(frame, "chain", name=name)
    run = RunStep(RunOptions(name), frame)
    if run.content is not None:  # a chain's input and output may be whole prompts
        run.source, asked = [], args[0] if args else options.get("input")
        if not isinstance(asked, Iterator | AsyncIterator):
            run.content.keep(names.RUN_QUERY, asked)
    return run


def _chain_stream(original: Any) -> Any:
    """Prompts and parsers stream through this same method, and are no chains."""
    from langchain_core.runnables.base import RunnableLambda, RunnableParallel, RunnableSequence

    as_chain = _chain(original)
    chains = (RunnableSequence, RunnableParallel, RunnableLambda)

    @functools.wraps(original)
    def stream(runnable: Any, /, *args: Any, **kwargs: Any) -> Any:
        return (as_chain if isinstance(runnable, chains) else original)(runnable, *args, **kwargs)

    return stream


def _both(module: str, target: str, wrap: Wrap, *, since: str = "0") -> list[Patch]:
    """`target` has `{a}` where the name of its async twin has an a."""
    return [Patch(module, target.format(a=a), wrap, since) for a in ("", "a")]


# A list for each module, applied when it is imported: langchain_core loads its parts lazily, and
# all of them together take seconds.
_CHAT = "langchain_core.language_models.chat_models"
PATCHES = [
    *_both(_CHAT, "BaseChatModel._{a}generate_with_cache", _chat(streamed=False)),
    *_both(_CHAT, "BaseChatModel._{a}iter_v2_events", _chat(streamed=True), since="1.7"),
    Patch(_CHAT, "BaseChatModel.stream", _chat_stream(async_api=False)),
    Patch(_CHAT, "BaseChatModel.astream", _chat_stream(async_api=True)),
    Patch(_CHAT, "BaseChatModel._convert_cached_generations", _noting_cache_hit),
]
_LLMS = "langchain_core.language_models.llms"
TEXT_MODELS = [
    *_both(_LLMS, "BaseLLM._{a}generate_helper", _text),
    Patch(_LLMS, "BaseLLM.stream", _text_stream("_stream")),
    Patch(_LLMS, "BaseLLM.astream", _text_stream("_stream", "_astream")),
]
_TOOLS = "langchain_core.tools.base"
TOOLS = [
    *_both(_TOOLS, "BaseTool.{a}run", _tool),
    Patch(_TOOLS, "_handle_tool_error", catching),
    Patch(_TOOLS, "_handle_validation_error", catching),
]
RETRIEVERS = _both("langchain_core.retrievers", "BaseRetriever.{a}invoke", _retrieval)
_RUNNABLES = "langchain_core.runnables"
CHAINS = [
    *_both(f"{_RUNNABLES}.base", "RunnableSequence.{a}invoke", _chain),
    *_both(f"{_RUNNABLES}.base", "RunnableSequence.{a}batch", _chain),
    *_both(f"{_RUNNABLES}.base", "RunnableSequence.{a}stream", _chain),
    *_both(f"{_RUNNABLES}.base", "RunnableParallel.{a}invoke", _chain),
    *_both(f"{_RUNNABLES}.base", "RunnableLambda.{a}invoke", _chain),
    *_both(f"{_RUNNABLES}.base", "Runnable._{a}transform_stream_with_config", _chain_stream),
]
BRANCHES = [
    *_both(f"{_RUNNABLES}.branch", "RunnableBranch.{a}invoke", _chain),
    *_both(f"{_RUNNABLES}.branch", "RunnableBranch.{a}stream", _chain),
]
FALLBACKS = [
    *_both(f"{_RUNNABLES}.fallbacks", "RunnableWithFallbacks.{a}invoke", _chain),
    *_both(f"{_RUNNABLES}.fallbacks", "RunnableWithFallbacks.{a}batch", _chain),
    *_both(f"{_RUNNABLES}.fallbacks", "RunnableWithFallbacks.{a}stream", _chain),
]
RETRIES = [
    *_both(f"{_RUNNABLES}.retry", "RunnableRetry.{a}invoke", _chain),
    Patch("tenacity", "RetryCallState.set_exception", catching),
]
_MIDDLEWARE = "langchain.agents.middleware._retry"
MIDDLEWARE = [Patch(_MIDDLEWARE, "should_retry_exception", catching, rebind=True)]
