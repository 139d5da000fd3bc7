"""Patches for SDKs that share one generated client: openai and anthropic.

Every form of call, from any client object, passes through `request` and `_process_response`.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from runspan.instrumentation.driver import as_step, in_request, noting_retry_wait
from runspan.instrumentation.http_tap import watch_response
from runspan.instrumentation.patching import Patch, covering_instance
from runspan.recording.context import Frame
from runspan.recording.model_call import ModelCall
from runspan.usage.tokens import as_dict
from runspan.wire.exchange import Exchange
from runspan.wire.framing import AwsEventStream, ServerSentEvents
from runspan.wire.hosts import Server, server_at

ExchangeFor = Callable[[str, Mapping[str, Any]], Exchange | None]
"""Takes a request's path and body. Returns None if it is no model call."""

_RAW_RESPONSE_HEADER = "X-Stainless-Raw-Response"


def stainless_patches(
    package: str,
    exchange_for: ExchangeFor,
    providers_by_class: Mapping[str, str],
) -> list[Patch]:
    """`providers_by_class` names the provider of each client class that has one of its own."""

    @lru_cache(maxsize=128)
    def server_of(client_class: type, url: Any) -> Server:
        for base in client_class.__mro__:
            if provider := providers_by_class.get(base.__name__.removeprefix("Async")):
                return server_at(str(url))._replace(provider=provider)
        return server_at(str(url), package)

    def begin(frame: Frame | None, client: Any, cast_to: Any, options: Any, **_: Any) -> Any:
        if options.method.lower() != "post":
            return None
        body = as_dict(options.json_data)
        if options.extra_json:
            body = {**body, **options.extra_json}
        if (exchange := exchange_for(options.url.partition("?")[0], body)) is None:
            return None
        key = getattr(client, "api_key", None) or getattr(client, "auth_token", None)
        server = server_of(client.__class__, client.base_url)
        return ModelCall.begin(frame, exchange, server, api_key=key)

    def watch(call: ModelCall, _client: Any, *, response: Any, stream: bool, **named: Any) -> None:
        if not response.is_success:  # middleware sees failed attempts too
            return
        # A proxy may ask for a stream through `extra_body`, which the SDK does not look at.
        if not stream and (not call.asked_for_stream or hasattr(response, "_content")):
            watch_response(call, response)
            return
        headers = named["options"].headers
        raw = isinstance(headers, Mapping) and _RAW_RESPONSE_HEADER in headers
        from_aws = "amazon.eventstream" in response.headers.get("content-type", "")
        framing = AwsEventStream if from_aws else ServerSentEvents
        watch_response(call, response, framing, may_split=not raw)

    def note_status(call: ModelCall, _client: Any, response: Any) -> None:
        call.retry_status = response.status_code

    module = f"{package}._base_client"
    patches = [Patch(module, "BaseClient._should_retry", in_request(note_status))]
    for client in ("SyncAPIClient", "AsyncAPIClient"):
        patches += [
            request := Patch(module, f"{client}.request", as_step(begin)),
            Patch(module, f"{client}.post", covering_instance("request", request)),
            Patch(module, f"{client}._process_response", in_request(watch)),
            Patch(module, f"{client}._sleep_for_retry", noting_retry_wait),
        ]
    return patches
