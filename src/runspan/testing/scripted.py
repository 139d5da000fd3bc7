"""A model that says what the test tells it to."""

import json
import threading
from collections.abc import AsyncGenerator, Iterable
from dataclasses import replace
from typing import Any

from runspan.agent.reply import LLMResponse, Message, as_messages, as_response

_PIECE_LEN = 8


class ScriptedLLM:
    """Answers each call with the next entry: text, an `LLMResponse`, or an exception to raise.

    `usage` is reported for each entry that has none of its own.
    """

    def __init__(
        self,
        script: Iterable[str | LLMResponse | BaseException] = (),
        *,
        model: str = "test",
        provider: str | None = None,
        usage: dict[str, int] | None = None,
    ) -> None:
        if isinstance(script, str):
            raise TypeError('the script is a list of replies, as in ScriptedLLM(["Hello"])')
        self.model, self.provider = model, provider
        self.requests: list[dict[str, Any]] = []
        """The `messages` and keyword arguments of each call that was answered."""
        self._script, self._usage = list(script), usage
        self._lock = threading.Lock()

    @property
    def calls(self) -> int:
        return len(self.requests)

    @staticmethod
    def tool_call(
        name: str,
        arguments: dict[str, Any] | str | None = None,
        *,
        call_id: str = "call_1",
        content: str = "",
    ) -> LLMResponse:
        """A reply that asks for a tool. Text `arguments` are sent as they are, valid or not."""
        text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}
        return LLMResponse(content, tool_calls=[call])

    async def chat(self, messages: list[Message], **kwargs: Any) -> LLMResponse:
        with self._lock:
            if self.calls == len(self._script):
                raise AssertionError(
                    f"ScriptedLLM has no reply for call {self.calls + 1}: "
                    f"its script holds {len(self._script)}"
                )
            entry = self._script[self.calls]
            self.requests.append({"messages": as_messages(messages), **kwargs})
        if isinstance(entry, BaseException):
            raise entry
        reply = as_response(entry)
        return replace(
            reply,
            model=reply.model or self.model,
            usage=reply.usage or self._usage,
            finish_reason=reply.finish_reason or ("tool_calls" if reply.tool_calls else "stop"),
        )

    async def stream(
        self, messages: list[Message], **kwargs: Any
    ) -> AsyncGenerator[str | LLMResponse, None]:
        """The next reply's text in pieces, and then the whole reply."""
        reply = await self.chat(messages, **kwargs)
        for start in range(0, len(reply.content), _PIECE_LEN):
            yield reply.content[start : start + _PIECE_LEN]
        yield reply
