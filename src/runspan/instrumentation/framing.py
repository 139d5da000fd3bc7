"""Turns the bytes of a reply into the JSON objects that an exchange reads."""

from collections.abc import Sequence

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
        if (chunk := _parse(line)) is not None:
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
            chunk = _parse(data) if data.rstrip().endswith(b"}") else None
            self._unfinished = data if chunk is None and len(data) < 2**16 else b""
            if chunk is not None:
                self.exchange.read_chunk(chunk)


def read_body(exchange: Exchange, body: bytes) -> None:
    if (document := _parse(body)) is not None:
        exchange.read_response(document)


def _parse(data: bytes) -> dict[str, object] | None:
    try:
        document = orjson.loads(data)
    except orjson.JSONDecodeError:
        if not data.lstrip().startswith(b"{"):
            return None
        import json  # the SDKs' parser, which also takes NaN and lone surrogates

        try:
            document = json.loads(data)
        except (ValueError, RecursionError):
            return None
    return document if isinstance(document, dict) else None
