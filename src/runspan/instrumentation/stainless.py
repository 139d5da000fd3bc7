"""Patches for SDKs that share one generated client, such as openai, anthropic and groq.

The HTTP client would see their calls too, but each retry as a call of its own, and they would
retry a refusal. Every form of call passes through `request` and `_process_response`.
"""

import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from runspan.instrumentation.driver import (
    around,
    as_boundary,
    as_step,
    in_request,
    waiting_to_retry,
)
from runspan.instrumentation.http.httpx import hide_usage, watch_body
from runspan.instrumentation.patching import Patch, covering_instance
from runspan.recording.background import call_class
from runspan.recording.context import Frame
from runspan.recording.model_call import ModelCall
from runspan.usage.tokens import as_dict
from runspan.wire.endpoints import may_be_model_call, recognise
from runspan.wire.framing import (
    AwsEventStream,
    Framing,
    ReadsHeaders,
    ServerSentEvents,
    framing_for,
    read_body,
)
from runspan.wire.hosts import Server, server_at
from runspan.wire.openai_chat import ChatCompletions
from runspan.wire.stream_usage import asking_for_usage

_RAW_RESPONSE_HEADER = "X-Stainless-Raw-Response"
_ASKED_FOR_USAGE = object()
_CLIENTS = ("SyncAPIClient", "AsyncAPIClient")


def stainless_patches(
    package: str, providers_by_class: Mapping[str, str] | None = None
) -> list[Patch]:
    """`providers_by_class` names the provider of each client class that has one of its own."""

    @lru_cache(maxsize=128)
    def server_of(client_class: type, url: Any) -> Server:
        for base in client_class.__mro__:
            if provider := (providers_by_class or {}).get(base.__name__.removeprefix("Async")):
                return server_at(str(url))._replace(provider=provider)
        return server_at(str(url), package)

    def begin(frame: Frame | None, client: Any, cast_to: Any, options: Any, **_: Any) -> Any:
        method, path = options.method.upper(), options.url.partition("?")[0]
        if not may_be_model_call(method, path):
            return None
        body = as_dict(options.json_data if method == "POST" else options.params)
        if options.extra_json:
            body = {**body, **options.extra_json}
        if (found := recognise(method, path, lambda: body, from_provider=True)) is None:
            return None
        key = getattr(client, "api_key", None) or getattr(client, "auth_token", None)
        server = server_of(client.__class__, client.base_url)
        call = call_class(found[0]).begin(frame, found[0], server, api_key=key)
        if call is not None and call.asked_for_stream and call.needs_usage:
            call.guarded(_ask_for_usage, call, client, options)
        return call

    def note_status(call: ModelCall, _client: Any, response: Any) -> None:
        call.retry_status = response.status_code

    module = f"{package}._base_client"
    patches = [Patch(module, "BaseClient._should_retry", in_request(note_status))]
    for client in _CLIENTS:
        patches += [
            request := Patch(module, f"{client}.request", as_step(begin)),
            Patch(module, f"{client}.post", covering_instance("request", request)),
            Patch(module, f"{client}._process_response", in_request(_watch)),
            Patch(module, f"{client}._sleep_for_retry", around(waiting_to_retry)),
        ]
    return patches


def _ask_for_usage(call: ModelCall, client: Any, options: Any) -> None:
    """Only where the SDK decodes the stream, so that the caller never sees its bytes."""
    if not isinstance(call.exchange, ChatCompletions) or _is_raw(options):
        return
    provider, version = (
        server_at(str(client.base_url)).provider,
        client.default_query.get("api-version"),
    )
    if "stream_options" in (options.extra_json or ()) or "stream" in (options.extra_json or ()):
        return
    if (body := asking_for_usage(options.json_data, provider, version)) is not None:
        options.json_data, call.source = body, _ASKED_FOR_USAGE


def _is_raw(options: Any) -> bool:
    return isinstance(options.headers, Mapping) and _RAW_RESPONSE_HEADER in options.headers


def _watch(call: ModelCall, _client: Any, *, response: Any, stream: bool, **named: Any) -> None:
    if not response.is_success:  # middleware sees failed attempts too
        return
    exchange = call.exchange
    exchange.last_chunk_ns = time.time_ns()
    is_plain = not (stream or call.asked_for_stream or isinstance(exchange, ReadsHeaders))
    if is_plain and hasattr(response, "_content"):
        read_body(exchange, response.content)  # most calls, without a look at their headers
        return
    framing: Framing = framing_for(exchange, response.headers, call.asked_for_stream)
    if stream and not isinstance(framing, ServerSentEvents | AwsEventStream):
        framing = ServerSentEvents(exchange)  # as the SDK takes it, whatever its label
    if call.source is _ASKED_FOR_USAGE:
        hide_usage(call, response)
    else:
        watch_body(call, response, framing, may_split=stream and not _is_raw(named["options"]))


def refusal_patches(module: str) -> list[Patch]:
    """For such an SDK that is not known by name, whose calls the HTTP client sees."""
    return [Patch(module, f"{client}.request", as_boundary(sealed=True)) for client in _CLIENTS]
