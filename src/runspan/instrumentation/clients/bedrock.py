"""boto3's bedrock-runtime client."""

import time
import weakref
from collections.abc import Callable
from typing import Any

from runspan import conventions as names
from runspan.instrumentation.driver import as_step, guarded, is_in_request, observing
from runspan.instrumentation.patching import Patch
from runspan.instrumentation.streams import ObjectCall, end_with, follow
from runspan.recording.context import Frame
from runspan.recording.model_call import ModelCall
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


class _BedrockCall(ObjectCall):
    _bedrocks_counts: Usage | None = None
    """For the models whose own reply has none."""
    _tier: tuple[tuple[str, str], ...] = ()

    def returned(self, result: Any) -> None:
        if result is not None:  # None is the end of the stream
            guarded(self, self._take_up, result)
        super().returned(result)

    def _take_up(self, result: dict[str, Any]) -> None:
        metadata = as_dict(result.get("ResponseMetadata"))
        self.exchange.response_id = metadata.get("RequestId")
        body = result.get("stream") or result.get("body")
        if body is not None:
            self._tier = conditions_in(
                service_tier=result.get("serviceTier"),
                latency=result.get("performanceConfigLatency"),
            )
        if hasattr(body, "_event_generator"):
            self._follow_events(body)
        elif hasattr(body, "_raw_stream"):
            header = as_dict(metadata.get("HTTPHeaders")).get
            counts = [header(name, "") for name in _COUNT_HEADERS]
            self._note_counts([int(text) if text.isdecimal() else None for text in counts])
            self._follow_body(body)

    def _note_counts(self, counts: list[Any]) -> None:
        self._bedrocks_counts = Usage.from_parts(*counts)
        if self.exchange.operation == names.EMBEDDINGS:
            self._bedrocks_counts.output_tokens = None

    def _follow_events(self, stream: Any) -> None:
        stream._event_generator = follow(stream._event_generator, self)
        self._end_on_close(stream)

    def _follow_body(self, body: Any) -> None:
        """The body can be read once, so we see it only as the caller reads it."""
        raw, framing = weakref.ref(body._raw_stream), Framing(self.exchange)
        unread = int(body._content_length or -1)

        def read(amt: int | None = None, *args: Any, **kwargs: Any) -> bytes:
            nonlocal unread
            stream: Any = raw()
            try:
                data: bytes = type(stream).read(stream, amt, *args, **kwargs)
            except BaseException as error:
                self.end(error)
                raise
            framing.feed(data)
            unread -= len(data)
            if amt is None or unread == 0 or (amt and not data):
                vars(stream).pop("read", None)
                guarded(self, framing.finish)
                self.end()
            return data

        vars(body._raw_stream)["read"] = read
        self.exchange.finished = True  # the model has answered, whether or not the caller looks
        end_with(body, self)
        self._end_on_close(body)

    def _end_on_close(self, stream: Any) -> None:
        raw = stream._raw_stream  # all that botocore closes; holding `stream` would keep it alive

        def close_and_end() -> None:
            self.abandon()
            raw.close()

        stream.close = close_and_end

    def document(self, item: Any) -> dict[str, Any] | None:
        if isinstance(item, dict):
            return item
        chunk = open_aws_message(self.exchange, item)
        if chunk and (metrics := as_dict(chunk.get("amazon-bedrock-invocationMetrics"))):
            self._note_counts([metrics.get(key) for key in _COUNT_KEYS])
            self.exchange.finished = True
        return chunk

    def settle(self, error: BaseException | None, interrupted: bool) -> None:
        exchange = self.exchange
        if exchange.usage is None or exchange.usage.output_tokens is None:
            exchange.usage = self._bedrocks_counts or exchange.usage
        exchange.billed_under += self._tier
        super().settle(error, interrupted)


def _begin(
    frame: Frame | None, client: Any, operation_name: str, api_params: dict[str, Any]
) -> _BedrockCall | None:
    if operation_name not in _OPERATIONS or is_in_request(frame):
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
    return _BedrockCall(frame, exchange, server)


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


@observing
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
    Patch("botocore.client", "BaseClient._make_api_call", as_step(_begin)),
    Patch("botocore.endpoint", "Endpoint._needs_retry", _noting_retries),
]
