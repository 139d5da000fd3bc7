"""Reads a reply's body as its caller does. There is no proxy, so every type stays as it was."""

import time
import weakref
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, suppress
from typing import Any, ClassVar

from runspan.recording.model_call import ModelCall
from runspan.recording.wrapping import first_step
from runspan.wire.framing import MAX_BUFFERED_BYTES, Framing

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Compressed(Framing):
    """A framing of bytes that have yet to be decompressed; by default, from gzip or deflate."""

    def __init__(self, plain: Framing, decode: Callable[[bytes], Any] | None = None) -> None:
        self._plain, self.exchange = plain, plain.exchange
        inflate = zlib.decompressobj(_GZIP_OR_ZLIB).decompress
        self._decoder = decode or (lambda data: inflate(data, MAX_BUFFERED_BYTES))

    def feed(self, data: bytes) -> None:
        for piece in self._decode(data):
            self._plain.feed(piece)

    def _decode(self, data: bytes) -> Iterator[bytes]:
        with suppress(Exception):  # a damaged body is for whoever decodes it to report
            decoded = self._decoder(data)
            yield from (decoded,) if isinstance(decoded, bytes) else decoded  # httpx, or httpx2

    def finish(self) -> None:
        self._plain.finish()


class Tap:
    """Methods that follow one reply's body, set on it in place of its own. They end the call.

    It holds the reply weakly, so that dropping the stream ends the call at once.
    """

    methods: ClassVar[tuple[str, ...]] = ("close",)
    may_split = False
    """True only if a decoder gets the bytes, and the caller never sees how they were cut."""

    def __init__(self, call: ModelCall, reply: Any, framing: Framing) -> None:
        self.call, self.framing = call, framing
        self.reply: Callable[[], Any] = weakref.ref(reply)
        self.reading = False
        self._finalizer = weakref.finalize(reply, call.abandon)
        self._finalizer.atexit = False
        self._shadowed = {name: vars(reply).get(name) for name in self.methods}
        for name in self.methods:
            setattr(reply, name, getattr(self, name))
        call.streaming, call.tap = True, weakref.ref(self)

    def original(self, name: str) -> Any:
        # The collector clears weak references first, and then runs code that closes the reply.
        if (reply := self.reply()) is None:
            return self.once_collected(name)
        return self._shadowed[name] or getattr(type(reply), name).__get__(reply)

    def once_collected(self, name: str) -> Any:
        return lambda: None

    def follow(self, source: Iterator[bytes], sized: bool = False) -> Iterator[bytes]:
        exchange, skim = self.framing.exchange, self.framing.skim
        with self:
            for data in source:
                self.reading, exchange.last_chunk_ns = False, time.time_ns()
                if skim(data):
                    yield data
                else:
                    yield from self._read(data, sized)
                self.reading = True
            if rest := self.framing.leftover():
                yield from self._read(rest, True)

    async def afollow(self, source: Any, sized: bool = False) -> AsyncIterator[bytes]:
        exchange, skim = self.framing.exchange, self.framing.skim
        with self:
            async with aclosing(source):
                data = await first_step(source, None)
                while data is not None:
                    self.reading, exchange.last_chunk_ns = False, time.time_ns()
                    if skim(data):
                        yield data
                    else:
                        for piece in self._read(data, sized):
                            yield piece
                    self.reading = True
                    data = await anext(source, None)
            if rest := self.framing.leftover():
                for piece in self._read(rest, True):
                    yield piece

    def _read(self, data: bytes, sized: bool) -> Iterator[bytes]:
        pieces = self.framing.split(data) if self.may_split and not sized else (data,)
        for piece in pieces:
            if len(pieces) == 1 or not self.framing.skim(piece):
                self.call.guarded(self.framing.feed, piece)
                if self.framing.is_over:
                    self.call.end()
            yield self.framing.shown(piece)

    def take(self, data: bytes) -> None:
        """For a reply that is not read through a generator."""
        self.framing.exchange.last_chunk_ns = time.time_ns()
        if not self.framing.skim(data):
            self.call.guarded(self.framing.feed, data)

    def __enter__(self) -> None:
        reply = self.reply()
        self.reply = lambda: reply  # the reader holds it anyway, and its end unhooks us
        self.reading = True

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.end(error)

    def end(self, error: BaseException | None = None) -> None:
        self.reading = False
        self._remove()
        if isinstance(error, GeneratorExit):
            self.call.abandon()
            return
        if error is None:
            self.call.guarded(self.framing.finish)
        self.call.end(error)

    def close(self) -> None:
        close = self.original("close")
        self.closing()
        close()

    async def aclose(self) -> None:
        close = self.original("aclose")
        self.closing()
        await close()

    def closing(self) -> None:
        # A client closes the reply from inside a read, before we see its last bytes or its error.
        if not self.reading:
            self.end(GeneratorExit())

    def _remove(self) -> None:
        self._finalizer.detach()
        if (reply := self.reply()) is not None:
            for name, shadowed in self._shadowed.items():
                if shadowed is None:
                    vars(reply).pop(name, None)
                else:
                    setattr(reply, name, shadowed)
