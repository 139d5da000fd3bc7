"""boto3's bedrock-runtime client."""

import time
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from runspan import conventions as names
from runspan.instrumentation.driver import as_step, in_request
from runspan.instrumentation.patching import Patch
from runspan.instrumentation.streams import end_with, follow, reading
from runspan.recording.context import Frame
from runspan.recording.model_call import ModelCall
from runspan.recording.step import Reader
from runspan.usage.tokens import Usage, as_dict
from runspan.wire.anthropic_messages import Messages
from runspan.wire.bedrock import Converse, ModelEmbeddings, ModelText
from runspan.wire.exchange import Exchange, conditions_in
from runspan.wire.framing import Framing, open_aws_message, parse_object
from runspan.wire.hosts import server_at
from runspan.wire.openai_chat import ChatCompletions

_OPERATIONS = ("Converse", "ConverseStream", "InvokeModel", "InvokeModelWithResponseStream")
_COUNTED = ("input", "output", "cache-read-input", "cache-write-input")
_COUNT_HEADERS = [f"x-amzn-bedrock-{kind}-token-count" for kind in _COUNTED]
_COUNT_KEYS = [
    f"{kind}TokenCount" for kind in ("input", "output", "cacheReadInput", "cacheWriteInput")
]


def _read_result(call: ModelCall, result: dict[str, Any] | None) -> None:
    if result is None:  # the end of the stream
        return
    metadata, exchange = as_dict(result.get("ResponseMetadata")), call.exchange
    exchange.response_id = metadata.get("RequestId")
    if (body := result.get("stream") or result.get("body")) is None:
        exchange.read_response(result)
        return
    call.source.tier = conditions_in(
        service_tier=result.get("serviceTier"), latency=result.get("performanceConfigLatency")
    )
    if hasattr(body, "_event_generator"):
        body._event_generator = follow(body._event_generator, call)
    elif hasattr(body, "_raw_stream"):
        counts = [as_dict(metadata.get("HTTPHeaders")).get(name, "") for name in _COUNT_HEADERS]
        _note_counts(call, [int(text) if text.isdecimal() else None for text in counts])
        _follow_body(call, body)
    else:
        return
    raw = body._raw_stream  # all that botocore closes; holding `body` would keep it alive

    def close() -> None:
        call.abandon()
        raw.close()

    body.close = close


def _note_counts(call: ModelCall, counts: list[Any]) -> None:
    call.source.usage = usage = Usage.from_parts(*counts)
    if call.exchange.operation == names.EMBEDDINGS:
        usage.output_tokens = None


def _follow_body(call: ModelCall, body: Any) -> None:
    """The body can be read once, so we see it only as the caller reads it."""
    raw, framing = weakref.ref(body._raw_stream), Framing(call.exchange)
    unread = int(body._content_length or -1)

    def read(amt: int | None = None, *args: Any, **kwargs: Any) -> bytes:
        nonlocal unread
        stream: Any = raw()
        try:
            data: bytes = type(stream).read(stream, amt, *args, **kwargs)
        except BaseException as error:
            call.end(error)
            raise
        framing.feed(data)
        unread -= len(data)
        if amt is None or unread == 0 or (amt and not data):
            vars(stream).pop("read", None)
            call.guarded(framing.finish)
            call.end()
        return data

    vars(body._raw_stream)["read"] = read
    call.exchange.finished = True  # the model has answered, whether or not the caller looks
    end_with(body, call)


def _document(call: ModelCall, message: Any) -> dict[str, Any] | None:
    chunk = open_aws_message(call.exchange, message)
    if chunk and (metrics := as_dict(chunk.get("amazon-bedrock-invocationMetrics"))):
        _note_counts(call, [metrics.get(key) for key in _COUNT_KEYS])
        call.exchange.finished = True
    return chunk


def _add_bedrocks_billing(call: ModelCall, *_: object) -> None:
    exchange = call.exchange
    if exchange.usage is None or exchange.usage.output_tokens is None:
        exchange.usage = call.source.usage or exchange.usage
    exchange.billed_under += call.source.tier


_READER = Reader(_read_result, reading(_document).item, _add_bedrocks_billing)


def _begin(
    frame: Frame | None, client: Any, operation_name: str, api_params: dict[str, Any]
) -> ModelCall | None:
    if operation_name not in _OPERATIONS:
        return None
    if client.meta.service_model.service_name != "bedrock-runtime":
        return None
    model = api_params.get("modelId")
    named = {"model": model, "stream": operation_name.endswith("Stream")}
    if operation_name.startswith("Converse"):
        exchange: Exchange = Converse(api_params | named)
    else:
        given = api_params.get("body")  # a file is the SDK's to read
        body = (parse_object(given) if isinstance(given, str | bytes) else None) or {}
        exchange = _format_of(str(model), body)(body | named)
    server = server_at(client.meta.endpoint_url)._replace(provider="aws.bedrock")
    if call := ModelCall.begin(frame, exchange, server):
        # What Bedrock says beside the reply, for the models whose own has no counts.
        call.source = SimpleNamespace(usage=None, tier=())
    return call


def _format_of(model: str, body: dict[str, Any]) -> type[Exchange]:
    if "embed" in model:
        return ModelEmbeddings
    if body and "messages" not in body:
        return ModelText
    if "anthropic_version" in body or "anthropic." in model:
        return Messages
    if "nova" in model or "inferenceConfig" in body or "schemaVersion" in body:
        return Converse
    return ChatCompletions if body else ModelText


@in_request
def _noting_retries(
    call: ModelCall,
    _endpoint: Any,
    _attempts: int,
    operation: Any,
    _request: Any,
    response: Any = None,
    *_: Any,
    **__: Any,
) -> Callable[[bool], None] | None:
    if operation.name not in _OPERATIONS:  # credentials are being renewed
        return None
    started = time.time_ns()
    call.retry_status = response[0].status_code if response else None
    return lambda will_retry: call.note_retry(started) if will_retry else None


PATCHES = [
    Patch("botocore.client", "BaseClient._make_api_call", as_step(_begin, _READER)),
    Patch("botocore.endpoint", "Endpoint._needs_retry", _noting_retries),
]
