"""Asks for a Chat Completions stream's usage on a cap's behalf, and keeps it from the caller."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from runspan.usage.tokens import as_dict
from runspan.wire.framing import ServerSentEvents, parse_object

# These send a stream's usage only if asked. Others always do, or may refuse the option.
_TAKE_THE_OPTION = ("openai", "azure.ai.openai", "x_ai", "ollama")
_FIRST_AZURE_VERSION = "2024-09"
_GAP = re.compile(rb"(\r?\n\r?\n)")
_NULL_USAGE = re.compile(rb', ?"usage": ?null')


def asking_for_usage(
    body: Mapping[str, Any], provider: str | None, api_version: object = None
) -> dict[str, Any] | None:
    """The request with the option, unless it has that already or the server may not take it."""
    options = as_dict(body.get("stream_options"))
    is_too_old = isinstance(api_version, str) and api_version < _FIRST_AZURE_VERSION
    if provider not in _TAKE_THE_OPTION or is_too_old or options.get("include_usage"):
        return None
    return {**body, "stream_options": options | {"include_usage": True}}


class WithoutUsage(ServerSentEvents):
    """Shows its reader a stream as it would have been without the option, in whole events."""

    _rest = b""

    def skim(self, data: bytes) -> bool:
        return False

    def split(self, data: bytes) -> Sequence[bytes]:
        *parts, self._rest = _GAP.split(self._rest + data)
        return [event + gap for event, gap in zip(parts[::2], parts[1::2], strict=True)]

    def shown(self, piece: bytes) -> bytes:
        return b"" if _is_usage(piece) else _NULL_USAGE.sub(b"", piece)

    def leftover(self) -> bytes:
        rest, self._rest = self._rest, b""
        return rest


def _is_usage(event: bytes) -> bool:
    chunk = b'_tokens"' in event and parse_object(event.partition(b"data:")[2])
    return bool(chunk and chunk.get("usage") and not chunk.get("choices"))
