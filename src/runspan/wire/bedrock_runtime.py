"""What Bedrock says beside a model's own reply: an id, a tier, and counts that it may lack."""

from collections.abc import Mapping
from typing import Any

from runspan import conventions as names
from runspan.usage.tokens import Usage, as_dict
from runspan.usage.units import Conditions, conditions_in
from runspan.wire.anthropic_messages import Messages
from runspan.wire.bedrock import Converse, ModelEmbeddings, ModelText
from runspan.wire.exchange import Exchange
from runspan.wire.framing import ReadsHeaders
from runspan.wire.openai_chat import ChatCompletions

_NOT_IN_BODY = {"model", "stream", "guardrailIdentifier"}
_COUNTED = ("input", "output", "cache-read-input", "cache-write-input")
_COUNT_HEADERS = [f"x-amzn-bedrock-{kind}-token-count" for kind in _COUNTED]
_COUNT_KEYS = [
    f"{kind}TokenCount" for kind in ("input", "output", "cacheReadInput", "cacheWriteInput")
]


class _OnBedrock(ReadsHeaders):
    _counted: Usage | None = None
    _tier: Conditions = ()

    def read_headers(self, headers: Mapping[str, str]) -> None:
        get = headers.get
        self.response_id = get("x-amzn-requestid")
        self._tier = conditions_in(
            service_tier=get("x-amzn-bedrock-service-tier"),
            latency=get("x-amzn-bedrock-performanceconfig-latency"),
        )
        counts = [get(name, "") for name in _COUNT_HEADERS]
        self._add_billing([int(text) if text.isdecimal() else None for text in counts])
        # The model has answered, whether or not the caller looks.
        self.finished = "eventstream" not in get("content-type", "")

    def read_response(self, body: dict[str, Any]) -> None:
        super().read_response(body)
        self._add_billing(())

    def read_chunk(self, chunk: dict[str, Any]) -> None:
        super().read_chunk(chunk)
        metrics = as_dict(chunk.get("amazon-bedrock-invocationMetrics"))
        self.finished |= bool(metrics)
        self._add_billing([metrics.get(key) for key in _COUNT_KEYS] if metrics else ())

    def _add_billing(self, counts: Any) -> None:
        if counts and counts[0] is not None:
            self._counted = Usage.from_parts(*counts)
            if self.operation == names.EMBEDDINGS:
                self._counted.output_tokens = None
        if self._counted and (self.usage is None or self.usage.output_tokens is None):
            self.usage = self._counted
        if self._tier:
            self.billed_under = tuple(dict(self.billed_under + self._tier).items())


class Conversation(_OnBedrock, Converse):
    """A call of Converse or ConverseStream."""


class _Messages(_OnBedrock, Messages):
    pass


class _Chat(_OnBedrock, ChatCompletions):
    pass


class _Text(_OnBedrock, ModelText):
    pass


class _Embeddings(_OnBedrock, ModelEmbeddings):
    pass


def invocation(request: Mapping[str, Any]) -> Exchange:
    """A call of InvokeModel, in its model's format. `request` is its body, and `model`."""
    model, is_read = str(request.get("model")), bool(request.keys() - _NOT_IN_BODY)
    if "embed" in model:
        return _Embeddings(request)
    if is_read and "messages" not in request:
        return _Text(request)
    if "anthropic_version" in request or "anthropic." in model:
        return _Messages(request)
    if "nova" in model or "inferenceConfig" in request or "schemaVersion" in request:
        return Conversation(request)
    return _Chat(request) if is_read else _Text(request)
