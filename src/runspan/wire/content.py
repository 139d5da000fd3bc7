"""Messages, instructions and tool definitions as JSON that is redacted, bounded and still valid."""

import math
from contextlib import suppress
from functools import lru_cache
from typing import Any

import orjson

from runspan import conventions as names
from runspan.redaction.spans import MAX_ATTRIBUTE_LEN, MAX_TEXT_LEN
from runspan.redaction.text import Redactor
from runspan.redaction.values import Cleaner
from runspan.spans import Attributes, parsed
from runspan.wire import shapes
from runspan.wire.exchange import BYTES_PER_TOKEN, Prompt, utf8_size
from runspan.wire.shapes import Message, Part

MAX_MESSAGES = 1000
_FIRST_WORDS = 64
_COMMON_LABELS = ("text", "user", "assistant", "tool")
_MAX_PARTS = 4000
_MAX_CACHED_TOOLS_BYTES = 2**18


class _Transcriber:
    def __init__(self, cleaner: Cleaner, known: set[str]) -> None:
        self._cleaner, self._known = cleaner, known
        self._characters, self._parts = MAX_ATTRIBUTE_LEN, _MAX_PARTS

    def messages(self, messages: list[Message]) -> str:
        # Newest first, since those explain the reply.
        kept = [self._message(message) for message in messages[: -MAX_MESSAGES - 1 : -1]]
        if left_out := len(messages) - len(kept):
            note = shapes.text(f"<{left_out} earlier messages>")
            kept.append({"role": "system", "parts": [note]})
        return orjson.dumps(kept[::-1]).decode()

    def _message(self, message: Message) -> Message:
        cleaned: Message = {}
        for key, value in message.items():
            if key == "parts":
                cleaned[key] = self.parts(value)
            elif value is not None:
                cleaned[key] = value if value in _COMMON_LABELS else self._label(value)
        return cleaned

    def parts(self, parts: list[Part]) -> list[Part]:
        room = self._parts
        self._parts -= len(parts)
        if len(parts) == 1 and parts[0]["type"] == "text":  # most messages
            if (text := parts[0].get("content")) is not None:
                return [{"type": "text", "content": self._content(text)}]
        room = max(room, 1)
        cleaned = list(map(self._part, parts[:room]))
        if len(parts) > room:
            cleaned.append(shapes.text(f"<{len(parts) - room} more parts>"))
        return cleaned

    def _part(self, part: Part) -> Part:
        cleaned = {}
        for key, value in part.items():
            if value is None:
                continue
            if key == "type" and value in _COMMON_LABELS:
                cleaned[key] = value
            elif key in ("content", "arguments", "response", "uri"):
                cleaned[key] = self._content(_parsed(value) if key == "arguments" else value)
            else:
                cleaned[key] = self._label(value)
        return cleaned

    def _label(self, value: object) -> Any:
        return self._cleaner.identifier(value) if type(value) is str else self._content(value)

    def _content(self, value: object) -> Any:
        # Once the attribute is full, the older messages keep only their first words.
        left = self._characters
        limit = MAX_TEXT_LEN if left >= MAX_TEXT_LEN else max(_FIRST_WORDS, left)
        if type(value) is str:
            text = self._cleaner.text(value, limit, self._known)
            self._characters -= len(text)
            return text
        cleaned = self._cleaner.value(
            value, limit=limit, items=limit // 8, characters=limit, known=self._known
        )
        self._characters -= len(orjson.dumps(cleaned))
        return cleaned


def _parsed(arguments: object) -> object:
    is_huge = type(arguments) is str and len(arguments) > MAX_ATTRIBUTE_LEN
    return arguments if is_huge else parsed(arguments)


def prompt_attributes(prompt: Prompt, cleaner: Cleaner, known: set[str]) -> Attributes:
    attributes = {}
    if prompt.messages:
        attributes[names.INPUT_MESSAGES] = messages_json(prompt.messages, cleaner, known)
    if prompt.instructions:
        parts = _Transcriber(cleaner, known).parts(prompt.instructions)
        attributes[names.SYSTEM_INSTRUCTIONS] = orjson.dumps(parts).decode()
    if prompt.tools:
        attributes[names.TOOL_DEFINITIONS] = _tools_json(prompt.tools, cleaner.redactor)
    return attributes


def messages_json(messages: list[Message], cleaner: Cleaner, known: set[str]) -> str:
    return _Transcriber(cleaner, known).messages(messages)


def _tools_json(tools: list[dict[str, Any]], redactor: Redactor | None) -> str:
    # An agent sends the same definitions on every call, and serialising is quicker than masking.
    with suppress(orjson.JSONEncodeError):
        if len(raw := orjson.dumps(tools)) <= _MAX_CACHED_TOOLS_BYTES:
            return _clean_serialised_tools(raw, redactor)
    return _clean_tools(tools, redactor)


@lru_cache(maxsize=32)
def _clean_serialised_tools(raw: bytes, redactor: Redactor | None) -> str:
    return _clean_tools(orjson.loads(raw), redactor)


def _clean_tools(tools: list[dict[str, Any]], redactor: Redactor | None) -> str:
    cleaner, kept = Cleaner(redactor), tools[:MAX_MESSAGES]
    share = MAX_ATTRIBUTE_LEN // len(kept)
    definitions = [
        cleaner.value(
            {key: value for key, value in tool.items() if value is not None},
            limit=min(share, MAX_TEXT_LEN),
            items=share // 8,
            characters=share,
        )
        for tool in kept
    ]
    return orjson.dumps(definitions).decode()


def estimate_tokens(size_in_bytes: int) -> int:
    return math.ceil(size_in_bytes / BYTES_PER_TOKEN)


def prompt_size(prompt: Prompt) -> int:
    """Bytes of the prompt as JSON, less any media."""
    try:
        return len(orjson.dumps(tuple(prompt), default=lambda _: None))
    except orjson.JSONEncodeError:  # a lone surrogate, or a key that is not text
        return utf8_size(str(prompt))
