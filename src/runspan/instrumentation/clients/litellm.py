"""litellm. It reaches some providers through their SDKs, and the rest by its own HTTP client.

Each of its calls is a layer: where an SDK sees the request too, the two make one span.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from runspan.instrumentation.driver import around, as_boundary, as_step, bounded, like
from runspan.instrumentation.patching import Patch, Wrap
from runspan.instrumentation.streams import end_with, reading
from runspan.recording.billing import Vantage
from runspan.recording.context import Frame, Resumable
from runspan.recording.model_call import ModelCall
from runspan.usage.catalogue import provider_named
from runspan.usage.tokens import as_dict, as_list
from runspan.wire import jobs, media
from runspan.wire.anthropic_messages import Messages
from runspan.wire.exchange import Exchange
from runspan.wire.framing import ServerSentEvents
from runspan.wire.gemini import GenerateContent
from runspan.wire.hosts import Server, server_at
from runspan.wire.openai_chat import ChatCompletions, Completions, Embeddings
from runspan.wire.openai_responses import Responses
from runspan.wire.rerank import Rerank

_Form = tuple[Callable[[Any], Exchange], tuple[str, ...]]
"""A function's format, and the names of its first arguments."""
_FUNCTIONS: dict[str, _Form] = {
    "completion": (ChatCompletions, ("model", "messages")),
    "text_completion": (Completions, ("prompt", "model")),
    "embedding": (Embeddings, ("model", "input")),
    "responses": (Responses, ("input", "model")),
}
_FURTHER_FUNCTIONS: dict[str, _Form] = {
    "compact_responses": (Responses, ("input", "model")),
    "image_generation": (media.Images, ("prompt", "model")),
    "image_edit": (media.Images, ("image", "prompt", "model")),
    "image_variation": (media.Images, ("image", "model")),
    "speech": (media.Speech, ("model", "input")),
    "transcription": (media.Transcription, ("model",)),
    "ocr": (media.Ocr, ("model", "document")),
    "rerank": (Rerank, ("model", "query")),
    "generate_content": (GenerateContent, ("model", "contents")),
    "create_batch": (jobs.Batch, ()),
    **dict.fromkeys(("decisions", "extraction", "systemone"), (jobs.Decision, ("model",))),
    "video_generation": (jobs.Video, ("prompt", "model")),
    **dict.fromkeys(("video_edit", "video_extension", "video_remix"), (jobs.Video, ())),
}
_CALL = "_runspan_call"


@dataclass
class _Stream:
    """What is kept with a litellm call while its stream is read."""

    events: ServerSentEvents | None = None


def _document(call: ModelCall, item: Any) -> dict[str, Any] | None:
    if not call.streaming:
        return as_dict(item)
    if call.inner is not None:  # the SDK below reads the same chunks
        return None
    if not isinstance(item, bytes):
        return as_dict(item) | {"usage": None}  # litellm guesses it where the stream has none
    # A Messages stream is passed on as it came.
    call.source.events = call.source.events or ServerSentEvents(call.exchange)
    call.source.events.feed(item)
    return None


_DOCUMENTS = reading(_document)


def _read_result(call: ModelCall, result: Any) -> None:
    if hasattr(result, "__next__") or hasattr(result, "__anext__"):
        _follow(call, result)
    elif as_dict(getattr(result, "_hidden_params", None)).get("cache_hit"):
        call.exchange.from_cache = True
    elif call.inner is not None and call.inner.exchange.billed_units:
        return  # the provider's own reply was read, and litellm's copy leaves these out
    _DOCUMENTS.result(call, result)  # type: ignore[misc]


def _follow(call: ModelCall, stream: Any) -> None:
    if not (_is_litellms(call.inner) and call.follow_inner()):
        # A text completion may wrap a chat stream, which knows more.
        wrapped = getattr(stream, "completion_stream", None)
        stream = wrapped if _is_followed(wrapped) else stream
        if not _is_followed(stream):
            call.follow_inner()
            return
        setattr(stream, _CALL, call)
        call.exchange.from_cache = getattr(stream, "custom_llm_provider", None) == "cached_response"
    end_with(stream, call)


def _is_litellms(step: object) -> bool:
    return isinstance(step, ModelCall) and isinstance(step.source, _Stream) and not step.ended


def _read_providers_usage(call: ModelCall, stream: Any) -> None:
    """litellm keeps the counts that the provider sent, spread over the chunks."""
    counts: dict[str, Any] = {}
    for chunk in as_list(getattr(stream, "chunks", None)):
        _merge(counts, getattr(chunk, "usage", None))
    counts.pop("total_tokens", None)
    if counts and call.inner is None:
        call.exchange.read_chunk({"usage": counts})


class _Reading:
    """Surrounds one `next()` on a stream. The request may be sent only now."""

    def __init__(self, call: ModelCall, stream: Any) -> None:
        self._call, self._stream, self._place = call, stream, Resumable(call)

    def __enter__(self) -> None:
        self._call.is_running = True
        self._place.__enter__()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        call = self._call
        self._place.__exit__()
        call.is_running = False
        if error is not None:
            _let_go(call, self._stream)
            if isinstance(error, StopIteration | StopAsyncIteration):
                call.end()
            else:
                call.raised(error)


def _merge(counts: dict[str, Any], later: object) -> None:
    """A later chunk has zeros for what it does not know."""
    for key, value in as_dict(later).items():
        if as_dict(value):
            _merge(counts.setdefault(key, {}), value)
        elif value:
            counts[key] = value


def _let_go(call: ModelCall, stream: Any) -> None:
    vars(stream).pop(_CALL, None)
    call.guarded(_read_providers_usage, call, stream)


def _is_followed(stream: object) -> bool:
    return any(kind.__name__ in _STREAM_CLASSES for kind in type(stream).__mro__)


def _next(original: Any) -> Any:
    def next_chunk(stream: Any) -> Any:
        if (call := vars(stream).get(_CALL)) is None or call.is_running:
            return original(stream)
        with _Reading(call, stream):
            chunk = original(stream)
        call.yielded(chunk)
        return chunk

    async def anext_chunk(stream: Any) -> Any:
        if (call := vars(stream).get(_CALL)) is None or call.is_running:
            return await original(stream)
        with _Reading(call, stream):
            chunk = await original(stream)
        call.yielded(chunk)
        return chunk

    return like(original, next_chunk, anext_chunk)


@contextmanager
def _closing(stream: Any) -> Iterator[None]:
    # A stream closes itself from inside a read, before we see its end or its error.
    if (call := vars(stream).get(_CALL)) is not None and not call.is_running:
        _let_go(call, stream)
        call.abandon()
    yield


def _as_layer(form: _Form, *, nests: bool = True) -> Wrap:
    exchange, positional = form

    def begin(frame: Frame | None, /, *args: Any, **kwargs: Any) -> ModelCall | None:
        # Each async function calls its sync twin, with a flag, to build the request.
        if any(kwargs.get(f"a{name}") is True for name in _FUNCTIONS):
            return None
        if not nests and _is_litellms(frame):
            return None
        request = dict(zip(positional, args, strict=False)) | kwargs
        request["model"], server = _route(request)
        key = request.get("api_key")
        if call := ModelCall.begin(frame, exchange(request), server, Vantage.CLIENT, api_key=key):
            call.source = _Stream()
        return call

    return as_step(bounded(begin, sealed=True), _DOCUMENTS._replace(result=_read_result))


def _route(request: dict[str, Any]) -> tuple[object, Server]:
    """The model without its provider's prefix, and where the request goes.

    litellm's own `get_llm_provider` prints, reads secrets and may even sign in.
    """
    litellm, model = sys.modules["litellm"], request.get("model")
    provider = request.get("custom_llm_provider")
    if isinstance(model, str):
        model = litellm.model_alias_map.get(model, model)
        prefix, _, rest = model.partition("/")
        if rest and (prefix == provider if provider else prefix in litellm.provider_list):
            provider, model = prefix, rest
        provider = provider or litellm.model_cost.get(model, {}).get("litellm_provider")
    provider = provider_named(provider) if isinstance(provider, str) else None
    url = request.get("api_base") or request.get("base_url")
    server = server_at(url) if isinstance(url, str) else Server(None)
    return model, server if provider == "openai" and server.provider else server._replace(
        provider=provider
    )


def _following(module: str, stream: str, reads: tuple[str, ...]) -> Iterator[Patch]:
    for read in reads:
        yield Patch(module, f"{stream}.{read}", _next)
    for close in ("aclose",) if module == _MESSAGES else ("close", "aclose"):
        yield Patch(module, f"{stream}.{close}", around(_closing), since="1.115")


_MESSAGES = "litellm.llms.anthropic.messages.native.streaming_iterator"
_CHAT = "litellm.litellm_core_utils.streaming_handler"
_RESPONSES = "litellm.responses.streaming_iterator"
_STREAMS = [
    (_CHAT, "CustomStreamWrapper", ("__next__", "__anext__")),
    ("litellm.utils", "TextCompletionStreamWrapper", ("__next__", "__anext__")),
    (_RESPONSES, "SyncResponsesAPIStreamingIterator", ("__next__",)),
    (_RESPONSES, "ResponsesAPIStreamingIterator", ("__anext__",)),
]
_STREAM_CLASSES = {"AnthropicMessagesStreamingResponse", *[stream[1] for stream in _STREAMS]}
_PASSING_ON = [
    *(("litellm", name) for name in ("llm_passthrough_route", "create_run", "create_container")),
    ("litellm", "moderation"),
    ("litellm.fine_tuning.main", "create_fine_tuning_job"),
    ("litellm.google_genai", "generate_content_stream"),
    ("litellm.interactions", "create"),
]

PATCHES = [
    *(
        Patch("litellm", prefix + name, _as_layer(form), rebind=True)
        for name, form in _FUNCTIONS.items()
        for prefix in ("", "a")
    ),
    # The public functions choose between these and Rust. `LiteLLM` and the retry helpers do not.
    *(
        Patch("litellm.main", prefix + name, _as_layer(_FUNCTIONS[name], nests=False))
        for name in ("completion", "embedding")
        for prefix in ("", "a")
    ),
    *(
        Patch("litellm", prefix + name, _as_layer(form, nests=False), since="1.115", rebind=True)
        for name, form in _FURTHER_FUNCTIONS.items()
        for prefix in ("", "a")
    ),
    # The HTTP client sees what these send. They would wrap a refusal.
    *(
        Patch(module, prefix + name, as_boundary(sealed=True), since="1.115", rebind=True)
        for module, name in _PASSING_ON
        for prefix in ("", "a")
    ),
    *(patch for stream in _STREAMS for patch in _following(*stream)),
]
# The sync twin serves only providers that it reaches through the functions above.
MESSAGES_PATCHES = [
    Patch(
        "litellm.messages.dispatch",
        "anthropic_messages",
        _as_layer((Messages, ("max_tokens", "messages", "model"))),
        rebind=True,
    ),
    *_following(_MESSAGES, "AnthropicMessagesStreamingResponse", ("__anext__",)),
]
# A Router would retry a refused call, fall back, and count it against the deployment.
ROUTER_PATCHES = [
    Patch(
        "litellm.router",
        "Router.async_function_with_fallbacks",
        as_boundary(sealed=True),
        until="1.115",
    )
]
# Every endpoint passes through these, at first and again if its stream fails.
RUST_ROUTER_PATCHES = [
    Patch("litellm.router_rust.core", f"RustCore.{name}", as_boundary(sealed=True))
    for name in ("_run", "_run_sync")
]
