"""Follows one client socket, whatever its library: whose each call is, and when it ends."""

import functools
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from runspan.guard import contain
from runspan.instrumentation.driver import like
from runspan.instrumentation.patching import Wrap
from runspan.instrumentation.sockets.calls import SocketCall, UnaskedCall
from runspan.recording import context
from runspan.recording.admission import attempt
from runspan.recording.billing import Vantage
from runspan.recording.context import Frame, current_frame, innermost, open_frame
from runspan.recording.step import Step
from runspan.wire.exchange import Exchange
from runspan.wire.hosts import server_at
from runspan.wire.sessions import Session, event_in
from runspan.wire.socket_formats import session_at

_TAP = "_runspan_tap"


class Handshake(NamedTuple):
    host: str
    port: int
    resource: str
    """The path and the query."""
    headers: Iterable[tuple[str, str]]


class Backlog(Step):
    """An SDK is sending messages that others have queued. `source` has each with its sender."""

    def sender_of(self, message: object) -> Frame | None:
        for position, (queued, _) in enumerate(self.source):
            if queued is message:
                return self.source.pop(position)[1]  # type: ignore[no-any-return]
        return self.outer


class SocketTap:
    """One socket to a model. It is the `Calls` of its session."""

    is_closing = is_reading = False

    def __init__(self, kind: type[Session], handshake: Handshake) -> None:
        self._calls: dict[Exchange, SocketCall] = {}
        self._lock = threading.RLock()  # one thread may send while another reads
        self._is_closed = False
        self._asked: Exchange | None = None
        self._sender: Frame | None = None
        self._feeder: Frame | None = None
        self._payer: Frame | None = None
        """Where the latest call that the server started was counted."""
        path, _, query = handshake.resource.partition("?")
        self._session = kind(self, path.rstrip("/"), dict(parameters := parse_qsl(query)))
        host = f"[{handshake.host}]" if ":" in handshake.host else handshake.host
        self._server = server_at(f"https://{host}:{handshake.port}", self._session.provider)
        self._keys = tuple({name: value} for name, value in (*handshake.headers, *parameters))

    def sending(self, message: object) -> Exchange | None:
        """Raises if a limit refuses the message. Returns the call that it starts, if any."""
        if self._is_closed:
            return None
        with self._lock:
            self._asked = None
            attempt(self._read_sent, (message,), {})
            return self._asked

    def _read_sent(self, messages: tuple[Any, ...], _: object) -> None:
        frame = current_frame()
        self._sender = _alive(frame.sender_of(*messages) if isinstance(frame, Backlog) else frame)
        try:
            self._session.sent(event_in(*messages))
        finally:
            self._sender = None

    def not_sent(self, asked: Exchange | None, error: Exception) -> None:
        if asked is not None:
            with self._lock:
                self._session.open.pop(asked, None)
                if (call := self._calls.pop(asked, None)) is not None:
                    call.end(error)

    def received(self, message: object) -> None:
        if not self._is_closed:
            try:
                with self._lock:
                    self._session.received(event_in(message))
            except Exception as error:  # even in strict mode, or the message would be lost
                contain("reading a socket's message", error)

    def close(self, error: BaseException | None = None) -> None:
        """End what is open. `error` is what broke the socket, unless its owner was closing it."""
        with self._lock:
            self._end_all(None if self.is_closing else error)

    def _end_all(self, error: BaseException | None = None) -> None:
        if self._calls or not self._is_closed:
            self._is_closed, self._feeder, self._payer = True, None, None
            try:
                self._session.closing()
            except Exception as own_error:
                contain("closing a socket", own_error)
            self._session.open.clear()
        for exchange in list(self._calls):
            call = self._calls.pop(exchange)
            if error is None and exchange.is_complete:
                call.end_quietly(None, False, exchange.last_chunk_ns)
            else:
                call.end_quietly(error, error is None, 0)

    def __del__(self) -> None:
        if self._calls:
            self._end_all()

    def ask(self, exchange: Exchange) -> None:
        self._begin(SocketCall, self._sender, exchange)
        self._asked, self._feeder = exchange, innermost(self._sender)

    def feed(self, leads_to: Callable[[], Exchange], *, is_counted: bool = False) -> object:
        sender = innermost(self._sender)
        # A microphone's thread is in no run, and must stop when the run that pays for it does.
        bound = sender if sender and sender.run else _alive(self._payer)
        if bound is not None and bound.run is not None and bound.run.ledger.limited:
            call = SocketCall(bound, leads_to(), self._server, Vantage.WIRE)
            call.rehearse(is_counted=is_counted)
        self._feeder = sender
        return sender

    def notice(self, exchange: Exchange, sender: object = None) -> None:
        fed = _alive(sender if isinstance(sender, Frame) else self._feeder)
        self._payer = fed if fed and (fed.run or fed.muted) else _alive(current_frame())
        self._begin(UnaskedCall, self._payer, exchange)

    def _begin(self, kind: type[SocketCall], frame: Frame | None, exchange: Exchange) -> None:
        if frame is not None or context.default_tracer is not None:
            if isinstance(call := kind.begin(frame, exchange, self._server), SocketCall):
                call.api_key, call.streaming = self._keys, True
                self._calls[exchange] = call

    def spend(self, exchange: Exchange) -> None:
        if (call := self._calls.get(exchange)) is not None:
            call.hold_cost_so_far()

    def end(self, exchange: Exchange, *, interrupted: bool = False) -> None:
        if (call := self._calls.pop(exchange, None)) is not None:
            call.end(interrupted=interrupted)
            if exchange.error is not None:  # so that a framework's next attempt is the same call
                call.failed_ns = time.time_ns()


def _alive(frame: Frame | None) -> Frame | None:
    """`frame`, less any run that has ended since a task or a socket took it along."""
    if (alive := open_frame(frame)) is not frame and frame is not None and frame.muted:
        alive = Frame.within(alive)
        alive.muted = True
    return alive


Locate = Callable[[Any], Handshake | None]
"""Takes a library's socket. Returns None until it has made its handshake."""


def _attach(socket: Any, locate: Locate, message: object) -> SocketTap | None:
    tap = None
    try:
        if (handshake := locate(socket)) is None:
            return None
        if kind := session_at(handshake.resource.partition("?")[0], message):
            tap = SocketTap(kind, handshake)
    except Exception as error:
        contain("recognising a socket", error)
    return vars(socket).setdefault(_TAP, tap)  # type: ignore[no-any-return]


def tapping(locate: Locate, follow: Callable[[Any], Any]) -> Wrap:
    """For a socket's method. On a socket to a model, `follow(original)` is called, tap first.

    Any other socket gets the original's own result, with no coroutine around it.
    """

    def wrap(original: Any) -> Any:
        followed = follow(original)

        @functools.wraps(original)
        def choose(socket: Any, /, *args: Any, **kwargs: Any) -> Any:
            if (tap := getattr(socket, _TAP, False)) is False:
                tap = _attach(socket, locate, args[0] if args else None)
            if tap is None:
                return original(socket, *args, **kwargs)
            return followed(tap, socket, *args, **kwargs)

        return choose

    return wrap


def sending(original: Any) -> Any:
    """To follow a method whose first argument is a message."""

    def announce(tap: SocketTap, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Exchange | None:
        return tap.sending(args[0] if args else kwargs.get("message", kwargs.get("data")))

    def plain(tap: SocketTap, socket: Any, /, *args: Any, **kwargs: Any) -> Any:
        asked = announce(tap, args, kwargs)
        try:
            return original(socket, *args, **kwargs)
        except Exception as error:
            tap.not_sent(asked, error)
            raise

    async def coroutine(tap: SocketTap, socket: Any, /, *args: Any, **kwargs: Any) -> Any:
        asked = announce(tap, args, kwargs)
        try:
            return await original(socket, *args, **kwargs)
        except Exception as error:  # a send that is cancelled has most likely been written
            tap.not_sent(asked, error)
            raise

    return like(original, plain, coroutine)


def within(block: Callable[[SocketTap], Any]) -> Callable[[Any], Any]:
    """To follow a method in `with block(tap)`. A function that the block gives takes the result."""

    def follow(original: Any) -> Any:
        def plain(tap: SocketTap, /, *args: Any, **kwargs: Any) -> Any:
            with block(tap) as read:
                result = original(*args, **kwargs)
                return (read and read(result), result)[1]

        async def coroutine(tap: SocketTap, /, *args: Any, **kwargs: Any) -> Any:
            with block(tap) as read:
                result = await original(*args, **kwargs)
                return (read and read(result), result)[1]

        return like(original, plain, coroutine)

    return follow
