"""Turns the bytes of a reply into the JSON objects that an exchange reads."""

import base64
from collections.abc import Sequence
from typing import Any

import orjson

from runspan.recording.exchange import Exchange

MAX_BUFFERED_BYTES = 64 * 2**20


class Framing:
    """This one is for a body that is a single JSON document."""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self._held: list[bytes] = []
        self._held_bytes = 0

    def split(self, data: bytes) -> Sequence[bytes]:
        """Cut `data` between events, so that we learn of each only as the caller reaches it."""
        return (data,)

    def feed(self, data: bytes) -> None:
        self._hold(data)

    def finish(self) -> None:
        read_body(self.exchange, self._release())

    def _hold(self, data: bytes) -> None:
        self._held_bytes += len(data)
        if self._held_bytes <= MAX_BUFFERED_BYTES:
            self._held.append(data)

    def _release(self) -> bytes:
        data, self._held, self._held_bytes = b"".join(self._held), [], 0
        return data


class JsonLines(Framing):
    separator = b"\n"

    def split(self, data: bytes) -> Sequence[bytes]:
        separator = self.separator
        if data.find(separator, 0, -len(separator)) < 0:
            return (data,)
        *whole, rest = data.split(separator)
        return [event + separator for event in whole] + ([rest] if rest else [])

    def feed(self, data: bytes) -> None:
        if self._held_bytes or not data.endswith(b"\n"):
            end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
            if not end:
                self._hold(data)
                return
            data, rest = self._release() + data[:end], data[end:]
            if rest:
                self._hold(rest)
        if self._wants(data):
            for line in data.splitlines():
                self._read_line(line)

    def _wants(self, data: bytes) -> bool:
        exchange = self.exchange
        if exchange.keeps_content or not exchange.first_output_ns or exchange.notable is None:
            return True
        return exchange.notable.search(data) is not None

    def _read_line(self, line: bytes) -> None:
        if (chunk := parse_object(line)) is not None:
            self.exchange.read_chunk(chunk)

    def finish(self) -> None:
        self.feed(b"\n")


class ServerSentEvents(JsonLines):
    separator = b"\n\n"
    _unfinished = b""

    def _wants(self, data: bytes) -> bool:
        return bool(self._unfinished) or super()._wants(data)

    def _read_line(self, line: bytes) -> None:
        if not line:
            self._unfinished = b""
        elif line.startswith(b"data:"):
            # An event's JSON may go on in further data lines.
            data = self._unfinished + line[5:]
            if data.endswith(b"[DONE]") and data.strip() == b"[DONE]":
                self.exchange.finished = True
                return
            chunk = parse_object(data) if data.rstrip().endswith(b"}") else None
            self._unfinished = data if chunk is None and len(data) < 2**16 else b""
            if chunk is not None:
                self.exchange.read_chunk(chunk)


class AwsEventStream(Framing):
    """Bedrock's binary frames. Every client that asks for them has botocore to decode them."""

    def __init__(self, exchange: Exchange) -> None:
        from botocore.eventstream import EventStreamBuffer

        super().__init__(exchange)
        self._buffer = EventStreamBuffer()

    def feed(self, data: bytes) -> None:
        self._buffer.add_data(data)
        for message in self._buffer:
            if (chunk := open_aws_message(self.exchange, message)) is not None:
                self.exchange.read_chunk(chunk)


def open_aws_message(exchange: Exchange, message: Any) -> dict[str, Any] | None:
    """The chunk in one of Bedrock's frames, unless it holds an error."""
    header, payload = message.headers.get, parse_object(message.payload) or {}
    if header(":message-type") in ("exception", "error"):
        kind = header(":exception-type") or header(":error-code")
        exchange.fail({"code": kind, "message": payload.get("message") or header(":error-message")})
        return None
    if isinstance(encoded := payload.get("bytes"), str):  # the model's own format
        return parse_object(base64.b64decode(encoded))
    return {header(":event-type"): payload}


def read_body(exchange: Exchange, body: bytes) -> None:
    if (document := parse_object(body)) is not None:
        exchange.read_response(document)


def parse_object(data: bytes | str) -> dict[str, Any] | None:
    try:
        document = orjson.loads(data)
    except orjson.JSONDecodeError:
        if data.lstrip()[:1] not in (b"{", "{"):
            return None
        import json  # the SDKs' parser, which also takes NaN and lone surrogates

        try:
            document = json.loads(data)
        except (ValueError, RecursionError):
            return None
    return document if isinstance(document, dict) else None
