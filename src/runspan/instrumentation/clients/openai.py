"""The openai SDK, for OpenAI, Azure and every compatible server."""

from collections.abc import Mapping
from typing import Any

from runspan.instrumentation.stainless import stainless_patches
from runspan.wire.exchange import Exchange
from runspan.wire.openai_chat import ChatCompletions, Completions, Embeddings
from runspan.wire.openai_responses import Responses

_FORMATS: dict[str, type[Exchange]] = {
    "/chat/completions": ChatCompletions,
    "/responses": Responses,
    "/responses/compact": Responses,
    "/embeddings": Embeddings,
    "/completions": Completions,
}
_PROVIDERS = {"AzureOpenAI": "azure.ai.openai", "BedrockOpenAI": "aws.bedrock"}


def _exchange_for(path: str, body: Mapping[str, Any]) -> Exchange | None:
    for ending, exchange in _FORMATS.items():
        if path.endswith(ending):
            return exchange(body)
    return None


PATCHES = stainless_patches("openai", _exchange_for, _PROVIDERS)
