"""The clients of the websockets library, which the openai, google-genai and mistralai SDKs use."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from websockets.exceptions import ConnectionClosed, ConnectionClosedOK

from runspan.instrumentation.patching import Patch
from runspan.instrumentation.sockets.tap import Handshake, SocketTap, sending, tapping, within


def _locate(connection: Any) -> Handshake | None:
    if (request := connection.request) is None:
        return None
    protocol = connection.protocol
    uri = getattr(protocol, "uri", None) or protocol.wsuri  # its name before version 15
    return Handshake(uri.host, uri.port, request.path, request.headers.raw_items())


class _Reading:
    """Surrounds the reading of one message."""

    def __init__(self, tap: SocketTap) -> None:
        self._tap = tap

    def __enter__(self) -> Callable[[object], None]:
        return self._tap.received

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if isinstance(error, ConnectionClosed):
            self._tap.close(None if isinstance(error, ConnectionClosedOK) else error)


def _in_fragments(original: Any) -> Any:
    def plain(tap: SocketTap, /, *args: Any, **kwargs: Any) -> Any:
        with _Reading(tap) as read:
            fragments = []
            for fragment in original(*args, **kwargs):
                fragments.append(fragment)
                yield fragment
            read(fragments)

    async def asynchronous(tap: SocketTap, /, *args: Any, **kwargs: Any) -> Any:
        with _Reading(tap) as read:
            fragments = []
            async for fragment in original(*args, **kwargs):
                fragments.append(fragment)
                yield fragment
            read(fragments)

    return asynchronous if inspect.isasyncgenfunction(original) else plain


@contextmanager
def _closing(tap: SocketTap) -> Iterator[None]:
    tap.is_closing = True
    try:
        yield
    finally:
        tap.close()


def _patches(flavour: str, close: str = "close") -> list[Patch]:
    methods = {
        "send": sending,
        "recv": within(_Reading),
        "recv_streaming": _in_fragments,
        close: within(_closing),
    }
    return [
        Patch(f"websockets.{flavour}.client", f"ClientConnection.{name}", tapping(_locate, follow))
        for name, follow in methods.items()
    ]


PATCHES = _patches("asyncio")
SYNC_PATCHES = _patches("sync")
TRIO_PATCHES = _patches("trio", "aclose")
