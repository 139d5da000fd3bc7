"""A WebSocket's messages, read as calls to a model. Each protocol is a subclass of `Session`."""

import json
import re
import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Protocol, TypeVar

import orjson

from runspan.usage.tokens import as_dict
from runspan.wire import shapes
from runspan.wire.exchange import MAX_KEPT_REPLY, Exchange, Prompt

Event = dict[str, Any]
E = TypeVar("E", bound=Exchange)

BINARY: Event = {"type": "binary"}
"""Stands for a message of raw bytes, such as audio."""
MAX_PENDING = 256
"""Of one socket's open calls, and of the inputs that no response has taken yet."""

_SMALL = 4096
_MEDIA_KEY = re.compile(
    rb'"(?:audio|audio_data|audio_base_64|partial_image_b64|(data|delta))": ?"$'
)
_MEDIA_EVENT = re.compile(rb'audio\.delta"|"mime_?[tT]ype": ?"(?:audio|image|video)/')


def event_in(message: object) -> Event:
    """A message's JSON object, without the recording that may fill it. Empty if it has none."""
    if isinstance(message, (list, tuple)) and message:  # the fragments of one message
        message = b"".join(map(_encoded, message))
    elif isinstance(message, (bytearray, memoryview)):
        message = bytes(message)
    if not isinstance(message, (str, bytes)):
        return {}
    try:
        return as_dict(orjson.loads(message if len(message) < _SMALL else _hollowed(message)))
    except ValueError:
        try:  # orjson refuses a lone surrogate, which Python's own encoder writes
            return as_dict(json.loads(message))
        except (ValueError, RecursionError):
            return BINARY if isinstance(message, bytes) and message else {}


def _encoded(part: object) -> bytes:
    if isinstance(part, str):
        return part.encode(errors="surrogatepass")
    return bytes(part) if isinstance(part, (bytes, bytearray, memoryview)) else b""


def _hollowed(message: Any) -> Any:
    """Empty the string at the middle of a message, if that is media."""
    quote, middle = '"' if isinstance(message, str) else b'"', len(message) // 2
    start, end = message.rfind(quote, 0, middle) + 1, message.find(quote, middle)
    if end - start > middle and (key := _MEDIA_KEY.search(head := _encoded(message[:start]))):
        rest = head + _encoded(message[end:])
        if not key[1] or _MEDIA_EVENT.search(rest):
            return rest
    return message


class Calls(Protocol):
    """Whatever counts and records the calls that a session finds."""

    def ask(self, exchange: Exchange) -> None:
        """The message about to be sent starts a call. Raises if a limit forbids that."""

    def feed(self, leads_to: Callable[[], Exchange], *, is_counted: bool = False) -> object:
        """The message about to be sent is input for a call, which may not have begun.

        Raises if a limit would forbid that call. Returns a token for the message's sender.
        """

    def notice(self, exchange: Exchange, sender: object = None) -> None:
        """The server has started a call, for `sender` or else for whoever fed it last."""

    def spend(self, exchange: Exchange) -> None:
        """An open call has new running totals."""

    def end(self, exchange: Exchange, *, interrupted: bool = False) -> None: ...


class Session:
    """The state of one socket. Subclasses read its messages in `sent` and `received`."""

    provider: str | None = "openai"
    """Its name if the address does not tell."""

    def __init__(self, calls: Calls, path: str, query: Mapping[str, str]) -> None:
        self.calls, self.path = calls, path
        self.model: object = query.get("model") or query.get("deployment") or query.get("model_id")
        self.open: dict[Exchange, Hashable] = {}
        """Its calls, oldest first, each with the key by which the server's events find it."""

    def sent(self, event: Event) -> None:
        """Called before the message is sent. A refusal must leave the state as it was."""

    def received(self, event: Event) -> None:
        pass

    def closing(self) -> None:
        """Called before the calls that are still open are ended."""

    def ask(self, exchange: E, key: Hashable) -> E:
        self.calls.ask(exchange)
        return self._keep(exchange, key)

    def notice(self, exchange: E, key: Hashable = None, sender: object = None) -> E:
        self.calls.notice(exchange, sender)
        return self._keep(exchange, key)

    def _keep(self, exchange: E, key: Hashable) -> E:
        if len(self.open) >= MAX_PENDING:
            self.end(next(iter(self.open)), interrupted=True)
        self.open[exchange] = key
        return exchange

    def under(self, key: object) -> list[Any]:
        return [exchange for exchange, its_key in self.open.items() if its_key == key]

    def addressed(self, key: object) -> Any:
        """The oldest call under `key`, if any, for which an event has just arrived."""
        for exchange, its_key in self.open.items():
            if its_key == key:
                exchange.last_chunk_ns = time.time_ns()
                return exchange
        return None

    def end(self, exchange: Exchange, *, interrupted: bool = False) -> None:
        self.open.pop(exchange, None)
        self.calls.end(exchange, interrupted=interrupted)

    def fail(self, exchange: Exchange, error: object) -> None:
        exchange.fail(error)
        self.end(exchange)


class Streamed(Exchange):
    """A call on a socket. What the user said may be transcribed only after it has begun."""

    def __init__(self, request: Mapping[str, Any]) -> None:
        super().__init__(request)
        self._asked, self.heard = request, ""

    def is_streamed(self) -> bool:
        return True

    def hear(self, words: object) -> None:
        if isinstance(words, str) and len(self.heard) < MAX_KEPT_REPLY:
            self.heard += words

    def prompt_as_heard(self) -> Prompt:
        self.request = self._asked
        prompt, spoken = self.prompt(), {"role": "user", "parts": [shapes.text(self.heard)]}
        return prompt._replace(messages=[*prompt.messages, spoken])

    def note_output(self) -> None:
        """For output that is never kept, such as audio."""
        self.first_output_ns = self.first_output_ns or time.time_ns()
