"""What a model client's `chat` returns."""

import json
from dataclasses import dataclass, field
from typing import Any

Message = dict[str, Any]
"""A message as OpenAI's Chat Completions shapes it."""


@dataclass
class LLMResponse:
    """One turn of a model. `usage` and `tool_calls` have Chat Completions' shapes."""

    content: str = ""
    finish_reason: str | None = None
    model: str = ""
    usage: dict[str, Any] | None = None
    reasoning_content: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    raw: Any = field(default=None, repr=False, compare=False)
    """The SDK's own response, unless it was streamed."""
    service_tier: str | None = None

    def __str__(self) -> str:
        return self.content


def as_response(reply: object) -> LLMResponse:
    """Read text, a chat completion, an Anthropic message, or whatever has the same fields."""
    if isinstance(reply, LLMResponse):
        return reply
    if isinstance(reply, str):
        return LLMResponse(reply)
    choices = _field(reply, "choices")
    choice = choices[0] if isinstance(choices, list) and choices else reply
    message = _field(choice, "message") or choice
    content = _field(message, "content")
    return LLMResponse(
        _text(content or _field(message, "refusal")),
        _field(choice, "finish_reason") or _field(choice, "stop_reason"),
        _field(reply, "model") or "",
        _plain(_field(reply, "usage")),
        _field(message, "reasoning_content"),
        [_plain(call) for call in _field(message, "tool_calls") or ()] or _tool_uses(content),
        reply,
        _field(reply, "service_tier"),
    )


def _tool_uses(content: object) -> list[dict[str, Any]] | None:
    return [
        {
            "id": _field(block, "id"),
            "type": "function",
            "function": {
                "name": _field(block, "name"),
                "arguments": json.dumps(_field(block, "input") or {}),
            },
        }
        for block in (content if isinstance(content, list) else ())
        if _field(block, "type") == "tool_use"
    ] or None


def as_messages(messages: object) -> list[Message]:
    """A prompt as Chat Completions messages, without consuming or changing the caller's."""
    listed = messages if isinstance(messages, list | tuple) else [messages]
    return [_as_message(each) for each in listed]


def _as_message(message: object) -> Message:
    if isinstance(message, dict):
        return message
    if isinstance(message, str):
        return {"role": "user", "content": message}
    return {"role": _field(message, "role"), "content": _field(message, "content")}


def _field(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)


def _text(content: object) -> str:
    if isinstance(content, list):
        return "".join(_text(_field(part, "text")) for part in content)
    return content if isinstance(content, str) else ""


def _plain(record: Any) -> Any:
    if hasattr(record, "model_dump"):
        return record.model_dump(exclude_none=True)
    return getattr(record, "__dict__", record)
