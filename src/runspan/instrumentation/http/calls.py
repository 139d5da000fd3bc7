"""What every HTTP client's patch does with a request that may be a model call, and its reply."""

import functools
import re
import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from runspan import conventions as names
from runspan.instrumentation import generated_sdks
from runspan.instrumentation.driver import Begin, as_step
from runspan.instrumentation.patching import Wrap
from runspan.recording.background import call_class
from runspan.recording.billing import Vantage
from runspan.recording.context import Frame, frame_variable
from runspan.recording.model_call import ModelCall, is_request
from runspan.recording.step import Reader
from runspan.wire.endpoints import recognise
from runspan.wire.framing import ErrorBody, Framing, framing_for, parse_object
from runspan.wire.hosts import server_at

# By how their User-Agent starts. None leaves the provider to the format.
_PROVIDERS_CLIENTS = {
    "mistral-client": "mistral",
    "cohere/": "cohere",
    "ollama-python": "ollama",
    "azsdk-python-ai-inference": "azure.ai.inference",
    "google-genai-sdk": None,
}
_FORM_FIELD = re.compile(
    rb'form-data; name="(model|prompt|stream)"\r\n(?:[^\r\n]++\r\n)?\r\n(.*?)\r\n--', re.DOTALL
)


def as_request(
    may_be_call: Callable[..., bool], begin: Begin, watch: Callable[[Any, Any], None]
) -> Wrap:
    """For the function that sends a request, sync or async. `watch` takes the call and the reply.

    `may_be_call` takes the function's arguments, and is all that any other request pays for.
    """

    def wrap(original: Any) -> Any:
        traced = as_step(begin, Reader(watch))(original)

        @functools.wraps(original)
        def send(*args: Any, **kwargs: Any) -> Any:
            try:
                is_new = may_be_call(*args, **kwargs) and not is_request(frame_variable.get())
            except Exception:  # a wrong argument is for the client to report
                is_new = False
            return (traced if is_new else original)(*args, **kwargs)

        return send

    return wrap


def begin_request(
    frame: Frame | None, method: str, url: str, headers: Mapping[str, str], body: object
) -> ModelCall | None:
    """`headers` answers to names in lower case. Only a dict, bytes or text is read as `body`."""
    parts = urlsplit(url)
    server = server_at(f"{parts.scheme}://{parts.netloc}")
    is_known, provider = _sender(frame, headers)
    from_provider = is_known or server.provider is not None
    found = recognise(
        method, parts.path, lambda: _fields(body, headers), from_provider=from_provider
    )
    if found is None:
        return None
    exchange, maker = found
    if maker == "gcp.gemini" and "/publishers/" in parts.path:
        maker = "gcp.vertex_ai"
    server = server._replace(provider=server.provider or provider or maker)
    if frame is not None and frame.run is not None and frame.run.ledger.limited:
        generated_sdks.cover()
    credentials = headers, dict(parse_qsl(parts.query))
    return call_class(exchange).begin(frame, exchange, server, api_key=credentials)


def _sender(frame: Frame | None, headers: Mapping[str, str]) -> tuple[bool, str | None]:
    """Whether a provider's own client sends the request, and the provider if that tells."""
    layer = frame.call if frame is not None else None
    if isinstance(layer, ModelCall) and layer.vantage is Vantage.CLIENT and not layer.ended:
        return True, layer.server.provider
    agent = str(headers.get("user-agent"))
    for start, provider in _PROVIDERS_CLIENTS.items():
        if agent.startswith(start):
            return True, provider
    return False, None


def _fields(body: object, headers: Mapping[str, str]) -> Mapping[str, Any] | None:
    if isinstance(body, dict):
        return body
    if not isinstance(body, bytes | str) or headers.get("content-encoding"):
        return None
    if isinstance(body, bytes) and str(headers.get("content-type")).startswith("multipart/"):
        return {
            name.decode(): value.decode(errors="replace")
            for name, value in _FORM_FIELD.findall(body)
        }
    return parse_object(body) or {}


def framing_of(call: ModelCall, status: int, headers: Mapping[str, str]) -> Framing:
    """Take the head of a reply. Returns what reads its body."""
    exchange = call.exchange
    exchange.last_chunk_ns = time.time_ns()
    if 200 <= status < 300:
        return framing_for(exchange, headers, call.asked_for_stream)
    # An HTTP client raises nothing for it.
    call.attributes[names.HTTP_STATUS], call.failed_ns = status, exchange.last_chunk_ns
    exchange.error = str(status), f"HTTP {status}"
    return ErrorBody(exchange)


def read_loaded(framing: Framing, body: bytes) -> None:
    """For a body that had all arrived when we first saw it, so its first chunk has no time."""
    framing.feed(body)
    framing.finish()
    framing.exchange.first_output_ns = 0
