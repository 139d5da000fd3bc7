"""Patches for SDKs that share one generated client: openai and anthropic.

Every form of call, from any client object, passes through `request` and `_process_response`.
"""

from collections.abc import Callable, Mapping
from typing import Any

from runspan.instrumentation.driver import as_step, is_in_request, noting_retry_wait, observing
from runspan.instrumentation.framing import Framing, ServerSentEvents
from runspan.instrumentation.http_tap import watch_response
from runspan.instrumentation.patching import Patch
from runspan.recording.context import Frame
from runspan.recording.exchange import Exchange
from runspan.recording.model_call import ModelCall, Server
from runspan.usage.tokens import as_dict

ExchangeFor = Callable[[str, Mapping[str, Any]], Exchange | None]
"""Takes a request's path and body. Returns None if it is no model call."""

_RAW_RESPONSE_HEADER = "X-Stainless-Raw-Response"
_DEFAULT_PORTS = {"https": 443, "http": 80}


def stainless_patches(
    package: str,
    exchange_for: ExchangeFor,
    provider_of: Callable[[Any, str], str],
    stream_framing: Callable[[Any], type[Framing]] = lambda response: ServerSentEvents,
) -> list[Patch]:
    """`provider_of` takes the client and its host."""

    def begin(frame: Frame | None, client: Any, cast_to: Any, options: Any, **_: Any) -> Any:
        if options.method.lower() != "post" or is_in_request(frame):
            return None
        body = as_dict(options.json_data)
        if options.extra_json:
            body = {**body, **options.extra_json}
        if (exchange := exchange_for(options.url.partition("?")[0], body)) is None:
            return None
        url = client.base_url
        host = url.host
        server = Server(provider_of(client, host), host, url.port or _DEFAULT_PORTS.get(url.scheme))
        call = ModelCall(frame, exchange, server)
        call.api_key = vars(client).get("api_key") or vars(client).get("_api_key")
        return call

    def watch(call: ModelCall, _client: Any, *, response: Any, stream: bool, **named: Any) -> None:
        if not response.is_success:  # middleware sees failed attempts too
            return
        if not stream:
            watch_response(call, response)
            return
        headers = named["options"].headers
        raw = isinstance(headers, Mapping) and _RAW_RESPONSE_HEADER in headers
        watch_response(call, response, stream_framing(response), may_split=not raw)

    def note_status(call: ModelCall, _client: Any, response: Any) -> None:
        call.retry_status = response.status_code

    module = f"{package}._base_client"
    patches = [Patch(module, "BaseClient._should_retry", observing(note_status))]
    for client in ("SyncAPIClient", "AsyncAPIClient"):
        patches += [
            Patch(module, f"{client}.request", as_step(begin)),
            Patch(module, f"{client}._process_response", observing(watch)),
            Patch(module, f"{client}._sleep_for_retry", noting_retry_wait),
        ]
    return patches
