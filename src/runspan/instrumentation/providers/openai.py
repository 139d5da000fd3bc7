"""The openai SDK, for OpenAI, Azure and every compatible server."""

from collections.abc import Mapping
from typing import Any

from runspan.instrumentation.providers.openai_chat import ChatCompletions
from runspan.instrumentation.stainless import stainless_patches
from runspan.recording.exchange import Exchange


def _exchange_for(path: str, body: Mapping[str, Any]) -> Exchange | None:
    return ChatCompletions(body) if path.endswith("/chat/completions") else None


PATCHES = stainless_patches("openai", _exchange_for, lambda client, host: "openai")
