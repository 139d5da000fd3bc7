"""The google-genai SDK. Each request is a model call, and each function that it runs a tool call.

It speaks through httpx, requests or aiohttp, so the patches sit just above the three.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from runspan.instrumentation.driver import (
    adapting,
    around,
    as_boundary,
    as_step,
    bounded,
    check_retry,
    layers,
)
from runspan.instrumentation.patching import Patch
from runspan.instrumentation.streams import follow, reading, staying_in_run
from runspan.recording.context import Frame, current_frame
from runspan.recording.model_attributes import http_status
from runspan.recording.model_call import ModelCall, is_request
from runspan.recording.step import Reader
from runspan.recording.tools import ToolCall, name_of
from runspan.usage.tokens import as_dict
from runspan.wire.endpoints import recognise
from runspan.wire.framing import parse_object, read_body
from runspan.wire.hosts import server_at

_MORE_THAN_TEXT = re.compile(r'(?:Reason|Call|groundingMetadata|error)"')


def _document(call: ModelCall, reply: Any) -> dict[str, Any] | None:
    exchange, body = call.exchange, reply.body or ""
    if not exchange.first_output_ns or exchange.keeps_content or _MORE_THAN_TEXT.search(body):
        return parse_object(body)
    if "promptTokenCount" in body:  # running totals, of which only the last matter
        exchange.catch_up = partial(read_body, exchange, body)
    return None


def _begin(
    frame: Frame | None,
    client: Any,
    http_method: str,
    path: str,
    request_dict: Any,
    *_: Any,
    **__: Any,
) -> ModelCall | None:
    path = path.partition("?")[0]
    found = recognise(http_method.upper(), path, partial(as_dict, request_dict), from_provider=True)
    if found is None:
        return None
    provider = "gcp.vertex_ai" if client.vertexai else "gcp.gemini"
    server = server_at(client._http_options.base_url or "")._replace(provider=provider)
    return ModelCall.begin(frame, found[0], server, api_key=client.api_key)


_request = as_step(_begin, reading(_document))


@adapting
def _following(chunks: Any, *_: Any, **__: Any) -> Any:
    call: Any = current_frame()
    return follow(chunks, call) if is_request(call) else chunks


@contextmanager
def _attempt(*_: object) -> Iterator[None]:
    call: Any = current_frame()
    if not is_request(call):
        yield
        return
    if call.failed_ns:
        check_retry(call)
        call.note_retry(call.failed_ns)
    try:
        yield
    except Exception as error:
        call.retry_status, call.failed_ns = http_status(error), time.time_ns()
        raise


def _begin_function(frame: Frame | None, args: Any, function_to_invoke: Any) -> ToolCall | None:
    return ToolCall.begin(frame, name_of(function_to_invoke), args, "google-genai")


def _unwrap_error(call: ToolCall, error: BaseException | None, _interrupted: bool) -> None:
    if type(error).__name__ == "FunctionInvocationError" and call.span is not None:
        call.span.events = ()
        call.record_failure(error.__context__ or error)  # type: ignore[union-attr, arg-type]


_function = as_step(bounded(_begin_function), Reader(end=_unwrap_error))

_CLIENT, _FUNCTIONS = "google.genai._api_client", "google.genai._extra_utils"
PATCHES = [
    Patch(_CLIENT, "BaseApiClient.request", _request),
    Patch(_CLIENT, "BaseApiClient.async_request", _request),
    Patch(_CLIENT, "BaseApiClient.request_streamed", _request),
    Patch(_CLIENT, "BaseApiClient.async_request_streamed", layers(_request, _following)),
    Patch(_CLIENT, "BaseApiClient._request_once", around(_attempt)),
    Patch(_CLIENT, "BaseApiClient._async_request_once", around(_attempt)),
    # The SDK sends any exception from a function to the model, as the function's result.
    Patch(_FUNCTIONS, "get_function_response_parts", as_boundary()),
    Patch(_FUNCTIONS, "get_function_response_parts_async", as_boundary()),
    Patch(_FUNCTIONS, "invoke_function_from_dict_args", _function),
    Patch(_FUNCTIONS, "invoke_function_from_dict_args_async", _function),
    Patch("google.genai.models", "Models.generate_content_stream", staying_in_run),
    Patch("google.genai.models", "AsyncModels.generate_content_stream", staying_in_run),
    Patch("google.genai.chats", "Chat.send_message_stream", staying_in_run),
    Patch("google.genai.chats", "AsyncChat.send_message_stream", staying_in_run),
]
