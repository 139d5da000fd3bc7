"""aiohttp's client socket."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from runspan.instrumentation.patching import Patch
from runspan.instrumentation.sockets.tap import Handshake, SocketTap, sending, tapping, within

_NORMAL_CLOSES = (0, 1000, 1001)


def _locate(socket: Any) -> Handshake:
    url, headers = socket._response.url, socket._response.request_info.headers
    return Handshake(url.host, url.port, url.raw_path_qs, headers.items())


def _read(tap: SocketTap, message: Any) -> None:
    if (kind := message.type.name) in ("TEXT", "BINARY"):
        tap.received(message.data)
    elif kind == "ERROR" or (kind == "CLOSE" and message.data not in _NORMAL_CLOSES):
        tap.is_closing = False  # `receive` itself has called `close`
        stated = ConnectionError(f"the socket closed with {message.data}: {message.extra}")
        tap.close(message.data if kind == "ERROR" else stated)
    elif kind.startswith("CLOS"):
        tap.close()


@contextmanager
def _reading(tap: SocketTap) -> Iterator[Callable[[Any], None]]:
    tap.is_reading = True
    try:
        yield partial(_read, tap)
    finally:
        tap.is_reading = False
        if tap.is_closing:
            tap.close()


@contextmanager
def _closing(tap: SocketTap) -> Iterator[None]:
    tap.is_closing = True
    try:
        yield
    finally:
        if not tap.is_reading:  # only the reader can tell why the socket closed
            tap.close()


def _patch(method: str, follow: Callable[[Any], Any], since: str = "0") -> Patch:
    target = f"ClientWebSocketResponse.{method}"
    return Patch("aiohttp.client_ws", target, tapping(_locate, follow), since)


PATCHES = [
    _patch("send_str", sending),
    _patch("send_bytes", sending),
    _patch("send_frame", sending, since="3.11"),
    _patch("receive", within(_reading)),
    _patch("close", within(_closing)),
]
