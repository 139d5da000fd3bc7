"""aiohttp. It reads ahead of its caller, so a body is followed as it arrives."""

from collections import deque
from typing import Any

from runspan.instrumentation.http.calls import as_request, begin_request, framing_of
from runspan.instrumentation.http.tap import Compressed, Tap
from runspan.instrumentation.patching import Patch
from runspan.recording.context import Frame
from runspan.recording.model_call import ModelCall
from runspan.usage.tokens import as_dict
from runspan.wire.endpoints import may_be_model_call


class _Arrivals(deque[bytes]):
    """A `StreamReader`'s buffer. The reader has slots, so its own methods cannot be replaced."""

    tap: Tap

    def append(self, data: bytes) -> None:
        super().append(data)
        self.tap.take(data)


class _EndCallbacks(list[Any]):
    """A `StreamReader`'s callbacks for its end. On an error it only clears them."""

    tap: Tap

    def clear(self) -> None:
        super().clear()
        self.tap.closing()


class _ResponseTap(Tap):
    methods = ("close", "release")

    def release(self) -> Any:
        release = self.original("release")
        self.closing()
        return release()

    def closing(self) -> None:
        response = self.reply()
        self.end((response and response.content.exception()) or GeneratorExit())


def _may_be_call(session: Any, method: str, str_or_url: Any, **_: Any) -> bool:
    if type(str_or_url) is str and str_or_url.startswith(("http", "/")):
        path = str_or_url.partition("?")[0]
    else:
        path = session._build_url(str_or_url).raw_path
    return may_be_model_call(method.upper(), path)


def _begin(
    frame: Frame | None, session: Any, method: str, str_or_url: Any, **named: Any
) -> ModelCall | None:
    headers = session.headers.copy()
    if isinstance(given := named.get("headers"), list | tuple) or hasattr(given, "items"):
        headers.update(given)
    body: Any = named.get("data") if named.get("json") is None else as_dict(named["json"])
    if hasattr(body, "add_field"):  # FormData
        body = {options["name"]: value for options, _, value in body._fields}
    url = str(session._build_url(str_or_url))
    if call := begin_request(frame, method.upper(), url, headers, body):
        decodes = named.get("auto_decompress")
        call.source = session.auto_decompress if decodes is None else decodes
    return call


def _watch(call: ModelCall, response: Any) -> None:
    framing, reader = framing_of(call, response.status, response.headers), response.content
    if response.headers.get("content-encoding", "identity") != "identity" and not call.source:
        framing = Compressed(framing)
    # A middleware may have read it all. A reply with no body has no buffer.
    arrived = [response._body] if response._body else list(getattr(reader, "_buffer", ()))
    tap = _ResponseTap(call, response, framing)
    tap.reading = True  # aiohttp itself is
    for data in arrived:
        tap.take(data)
    if not reader.is_eof():
        reader._buffer = buffer = _Arrivals(arrived)
        reader._eof_callbacks = callbacks = _EndCallbacks(reader._eof_callbacks)
        buffer.tap = callbacks.tap = tap
    reader.on_eof(tap.end)
    if reader.exception() is not None:
        tap.closing()


PATCHES = [Patch("aiohttp", "ClientSession._request", as_request(_may_be_call, _begin, _watch))]
