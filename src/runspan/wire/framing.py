"""Turns the bytes of a reply into the JSON objects that an exchange reads."""

import base64
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import orjson

from runspan import conventions as names
from runspan.usage.tokens import as_dict, as_list
from runspan.wire.exchange import Exchange

MAX_BUFFERED_BYTES = 64 * 2**20
_MAX_SKIMMED_BYTES = 2**16
_NEWLINE = ord("\n")


class ReadsHeaders(Exchange):
    """A format that learns something from the headers of a successful reply."""

    def read_headers(self, headers: Mapping[str, str]) -> None:
        """`headers` answers to names in lower case."""


class Framing:
    """How a body is divided into JSON documents. This base takes the body as a single one."""

    is_over = False
    """The body has said that it ends here, and a caller need not ask again or close it."""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self._held: list[bytes] = []
        self._held_bytes = 0
        exchange.catch_up = self.catch_up

    def split(self, data: bytes) -> Sequence[bytes]:
        """Cut `data` between events, so that we learn of each only as the caller reaches it."""
        return (data,)

    def shown(self, piece: bytes) -> bytes:
        """What the caller gets of a piece that `split` gave."""
        return piece

    def leftover(self) -> bytes:
        """What `split` has kept back, once the body has ended."""
        return b""

    def skim(self, data: bytes) -> bool:
        """Put `data` by, if reading it can wait until the next `feed` or the end of the call."""
        return False

    def feed(self, data: bytes) -> None:
        self._hold(data)

    def finish(self) -> None:
        """The body has ended."""
        self.catch_up()

    def catch_up(self) -> None:
        """The call is ending. Its caller may have had the last byte without asking for more."""
        if body := self._release():
            self.read_whole(body)

    def read_whole(self, body: bytes) -> None:
        read_body(self.exchange, body)

    def _hold(self, data: bytes) -> None:
        self._held_bytes += len(data)
        if self._held_bytes <= MAX_BUFFERED_BYTES:
            self._held.append(data)

    def _release(self) -> bytes:
        data, self._held, self._held_bytes = b"".join(self._held), [], 0
        return data


class Unparsed(Framing):
    """Audio, or other bytes that say nothing of the call."""

    def skim(self, data: bytes) -> bool:
        return self.exchange.first_output_ns > 0

    def feed(self, data: bytes) -> None:
        note_output(self.exchange)


class PlainText(Framing):
    """An answer with no JSON around it."""

    def read_whole(self, body: bytes) -> None:
        self.exchange.read_response({"text": body.decode(errors="replace")})


class ErrorBody(Framing):
    """The body of a request that was refused, which says why."""

    def read_whole(self, body: bytes) -> None:
        document = parse_object(body) or {}
        told = as_dict(error := document.get("error")) or document
        reason = told.get("message") or told.get("detail") or error
        # Of a list of invalid fields, only the words: each also quotes its part of the prompt.
        reasons = [as_dict(each).get("msg") for each in as_list(reason)] or [reason]
        if words := "; ".join(each for each in reasons if isinstance(each, str)):
            kind, status = self.exchange.error or ("", "")
            self.exchange.error = kind, f"{status}: {words}"


class Mislabelled(Framing):
    """A stream that is not labelled as one. It may be a whole reply or a list of chunks."""

    def read_whole(self, body: bytes) -> None:
        if document := parse_object(b'{"reply":%s}' % body):
            for chunk in as_list(reply := document["reply"]):
                self.exchange.read_chunk(as_dict(chunk))
            if isinstance(reply, dict):
                self.exchange.read_response(reply)
        else:
            events = (JsonLines if body.startswith(b"{") else ServerSentEvents)(self.exchange)
            events.feed(body)
            events.finish()


class ServerSentEvents(Framing):
    """A document in each event. If the format allows, most are skimmed and not parsed."""

    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange)
        self._unfinished = b""
        self._skimmed: list[bytes] = []
        self._room = 0
        self._skimming: Any = exchange.skimming

    def split(self, data: bytes) -> Sequence[bytes]:
        *whole, rest = data.split(gap := _gap_in(data))
        return [event + gap for event in whole] + ([rest] if rest or not whole else [])

    def skim(self, data: bytes) -> bool:
        # Between chunks the SDK's own work empties the CPU's caches, so ours is done in batches.
        self._room = room = self._room - len(data)
        # Two inner line breaks may mean several events, and are found sooner than a blank line.
        if (
            room < 0
            or b"[DONE]" in data
            or not self._skimming
            or (_NEWLINE in data[:-2].rpartition(b"\n")[0] and self._skimming.notable.search(data))
        ):
            return False
        self._skimmed.append(data)
        return True

    def catch_up(self) -> None:
        data, self._skimmed = b"".join(self._skimmed), []
        gap = _gap_in(data)
        if b'"error"' in data or (last_brace := data.rfind(b"}" + gap)) < 0:
            self._read(data)
            return
        # Between `start` and `end` lie whole events.
        end = last_brace + 1 + len(gap)
        start = data.find(gap) + len(gap) if self._held_bytes or self._unfinished else 0
        self._read(data[:start])
        while notable := self._skimming.notable.search(data, start, end):
            before, found, _ = data[start : notable.start()].rpartition(gap)
            begin = start + len(before) + len(found)
            self._read_plain(data[start:begin], gap)
            start = data.find(gap, notable.start()) + len(gap)
            self._read(data[begin:start])
        self._read_plain(data[start:end], gap)
        self._read(data[end:])

    def _read_plain(self, events: bytes, gap: bytes) -> None:
        """Takes events that are only more of the answer, and so need no parsing one by one."""
        if not events or not self.exchange.keeps_content:
            return
        texts = self._skimming.text_alone.findall(events)
        if len(texts) == events.count(b"data:"):
            with suppress(orjson.JSONDecodeError):  # half of a surrogate pair
                self.exchange.add_text("".join(orjson.loads(b"[%s]" % b",".join(texts))))
                return
        middle = events.find(gap, len(events) // 2) + len(gap)
        if len(texts) <= 1 or not len(gap) <= middle < len(events):
            self._read(events)
        else:  # something else, such as a ping, is among the text
            self._read_plain(events[:middle], gap)
            self._read_plain(events[middle:], gap)

    def feed(self, data: bytes) -> None:
        if self._skimming and self.exchange.first_output_ns:
            self._skimmed.append(data)
            self.catch_up()
        else:
            self._read(data)
        self._room = _MAX_SKIMMED_BYTES if self._skimming and self.exchange.first_output_ns else 0

    def _read(self, data: bytes) -> None:
        if not data:
            return
        if self._held_bytes or not data.endswith(b"\n"):
            # A last "\r" may be half of a line break.
            end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
            if not end:
                self._hold(data)
                return
            data, rest = self._release() + data[:end], data[end:]
            if rest:
                self._hold(rest)
        for line in data.splitlines():
            self._read_line(line)

    def finish(self) -> None:
        self.feed(b"\n")

    def _read_line(self, line: bytes) -> None:
        if not line:
            self._unfinished = b""
        elif line.startswith(b"data:"):
            # An event's JSON may go on in further data lines.
            data = self._unfinished + line[5:]
            if data.endswith(b"[DONE]") and data.strip() == b"[DONE]":
                self.exchange.finished = self.is_over = True
                return
            chunk = parse_object(data) if data.rstrip().endswith(b"}") else None
            self._unfinished = data if chunk is None and len(data) < 2**16 else b""
            if chunk is not None:
                self.exchange.read_chunk(chunk)


class JsonLines(ServerSentEvents):
    """A document on each line."""

    def skim(self, data: bytes) -> bool:
        exchange = self.exchange
        if not (self._skimming and exchange.first_output_ns) or exchange.keeps_content:
            return False
        is_whole = not self._held_bytes and data.endswith(b"\n")
        return is_whole and not self._skimming.notable.search(data)

    def feed(self, data: bytes) -> None:
        self._read(data)

    def _read_line(self, line: bytes) -> None:
        if line and (chunk := parse_object(line)) is not None:
            self.exchange.read_chunk(chunk)


def _gap_in(events: bytes) -> bytes:
    return b"\r\n\r\n" if b"\r" in events and b"\n\n" not in events else b"\n\n"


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


def framing_for(exchange: Exchange, headers: Mapping[str, str], is_streamed: bool) -> Framing:
    """For a successful reply to a request that `is_streamed`, or is not."""
    if isinstance(exchange, ReadsHeaders):
        exchange.read_headers(headers)
    kind = headers.get("content-type", "").lower()
    if "event-stream" in kind:
        return ServerSentEvents(exchange)
    if "amazon.eventstream" in kind:
        return AwsEventStream(exchange)
    if "ndjson" in kind or "stream+json" in kind or "jsonl" in kind:
        return JsonLines(exchange)
    if kind.startswith(("audio/", "image/", "video/")):
        return Unparsed(exchange)
    if kind.startswith("text/") and exchange.operation == names.TRANSCRIPTION:
        return PlainText(exchange)
    return Mislabelled(exchange) if is_streamed else Framing(exchange)


def note_output(exchange: Exchange) -> None:
    exchange.first_output_ns = exchange.first_output_ns or time.time_ns()


def read_body(exchange: Exchange, body: bytes | str) -> None:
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
