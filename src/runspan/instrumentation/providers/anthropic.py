"""The anthropic SDK. Its cloud clients rewrite a request only after we have read it."""

from collections.abc import Mapping
from typing import Any

from runspan.instrumentation.providers.anthropic_messages import Messages
from runspan.instrumentation.stainless import stainless_patches
from runspan.recording.exchange import Exchange

_PROVIDERS = {
    "AnthropicBedrock": "aws.bedrock",
    "AnthropicBedrockMantle": "aws.bedrock",
    "AnthropicVertex": "gcp.vertex_ai",
    "AnthropicFoundry": "azure.ai.inference",
}


def _exchange_for(path: str, body: Mapping[str, Any]) -> Exchange | None:
    return Messages(body) if path.endswith("/v1/messages") else None


PATCHES = stainless_patches("anthropic", _exchange_for, _PROVIDERS)
