"""The google-genai SDK. Each request is a model call, and each function that it runs a tool call.

It speaks through httpx, requests or aiohttp, so the patches sit just above the three.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from runspan.instrumentation.driver import adapting, around, as_step, is_in_request, layers
from runspan.instrumentation.patching import Patch
from runspan.instrumentation.stopping import Passage
from runspan.instrumentation.streams import ObjectCall, follow, staying_in_run
from runspan.recording.context import Frame, current_frame
from runspan.recording.model_call import http_status
from runspan.recording.tools import ToolCall
from runspan.usage.tokens import as_dict, as_list
from runspan.wire.exchange import Exchange
from runspan.wire.framing import parse_object, read_body
from runspan.wire.gemini import EmbedContent, GenerateContent
from runspan.wire.hosts import server_at

_FORMATS: dict[str, type[Exchange]] = {
    "generateContent": GenerateContent,
    "streamGenerateContent": GenerateContent,
    "embedContent": EmbedContent,
    "batchEmbedContents": EmbedContent,
    "predict": EmbedContent,
}
_MORE_THAN_TEXT = re.compile(r'(?:Reason|Call|groundingMetadata|error)"')


class _GeminiCall(ObjectCall):
    attempt_failed_ns = 0

    def document(self, item: Any) -> dict[str, Any] | None:
        exchange, body = self.exchange, item.body or ""
        if not exchange.first_output_ns or exchange.keeps_content or _MORE_THAN_TEXT.search(body):
            return parse_object(body)
        if "promptTokenCount" in body:  # running totals, of which only the last matter
            exchange.catch_up = partial(read_body, exchange, body)
        return None


class _FunctionCall(ToolCall):
    def record_failure(self, error: BaseException) -> None:
        wrapped = type(error).__name__ == "FunctionInvocationError"
        super().record_failure((wrapped and error.__context__) or error)


def _begin(
    frame: Frame | None,
    client: Any,
    http_method: str,
    path: str,
    request_dict: Any,
    *_: Any,
    **__: Any,
) -> _GeminiCall | None:
    resource, _colon, action = path.partition("?")[0].rpartition(":")
    if action not in _FORMATS or is_in_request(frame):
        return None
    body = as_dict(request_dict)
    if action == "predict":  # which makes images too
        if not any("content" in as_dict(each) for each in as_list(body.get("instances"))[:1]):
            return None
    model = resource.rpartition("models/")[2]
    exchange = _FORMATS[action](body | {"model": model, "stream": action.startswith("stream")})
    provider = "gcp.vertex_ai" if client.vertexai else "gcp.gemini"
    server = server_at(client._http_options.base_url or "")._replace(provider=provider)
    call = _GeminiCall(frame, exchange, server)
    call.api_key = client.api_key
    return call


@adapting
def _following(chunks: Any, *_: Any, **__: Any) -> Any:
    call = current_frame()
    return follow(chunks, call) if isinstance(call, _GeminiCall) else chunks


@contextmanager
def _attempt(*_: object) -> Iterator[None]:
    call = current_frame()
    if not isinstance(call, _GeminiCall):
        yield
        return
    if call.attempt_failed_ns:
        call.note_retry(call.attempt_failed_ns)
    try:
        yield
    except Exception as error:
        call.retry_status, call.attempt_failed_ns = http_status(error), time.time_ns()
        raise


# The SDK sends any exception from a function to the model as the function's result.
_past_the_model = Passage(nests=True)


@_past_the_model.way_in
def _begin_function(frame: Frame | None, args: Any, function_to_invoke: Any) -> ToolCall:
    name = getattr(function_to_invoke, "tool_name", None) or function_to_invoke.__name__
    return _FunctionCall(frame, name, args, layered=True)


_CLIENT, _FUNCTIONS = "google.genai._api_client", "google.genai._extra_utils"
PATCHES = [
    Patch(_CLIENT, "BaseApiClient.request", as_step(_begin)),
    Patch(_CLIENT, "BaseApiClient.async_request", as_step(_begin)),
    Patch(_CLIENT, "BaseApiClient.request_streamed", as_step(_begin)),
    Patch(_CLIENT, "BaseApiClient.async_request_streamed", layers(as_step(_begin), _following)),
    Patch(_CLIENT, "BaseApiClient._request_once", around(_attempt)),
    Patch(_CLIENT, "BaseApiClient._async_request_once", around(_attempt)),
    Patch(_FUNCTIONS, "get_function_response_parts", around(_past_the_model.way_out)),
    Patch(_FUNCTIONS, "get_function_response_parts_async", around(_past_the_model.way_out)),
    Patch(_FUNCTIONS, "invoke_function_from_dict_args", as_step(_begin_function)),
    Patch(_FUNCTIONS, "invoke_function_from_dict_args_async", as_step(_begin_function)),
    Patch("google.genai.models", "Models.generate_content_stream", staying_in_run),
    Patch("google.genai.models", "AsyncModels.generate_content_stream", staying_in_run),
    Patch("google.genai.chats", "Chat.send_message_stream", staying_in_run),
    Patch("google.genai.chats", "AsyncChat.send_message_stream", staying_in_run),
]
