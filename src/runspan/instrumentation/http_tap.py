"""Reads an httpx response as its caller does. There is no proxy, so every type stays as it was."""

import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, suppress
from typing import Any

from runspan.recording.model_call import ModelCall
from runspan.recording.wrapping import first_step
from runspan.wire.framing import Framing, read_body

_TAPPED = ("iter_bytes", "aiter_bytes", "iter_raw", "aiter_raw", "close", "aclose", "__getstate__")


def watch_response(
    call: ModelCall, response: Any, framing: type[Framing] = Framing, *, may_split: bool = True
) -> None:
    """Read a loaded JSON body now. Follow any other, and end the call when it ends.

    `may_split` must be False if the caller sees the bytes, and not only the SDK's decoder.
    """
    call.exchange.last_chunk_ns = time.time_ns()
    if framing is Framing and hasattr(response, "_content"):
        read_body(call.exchange, response.content)
    else:
        call.streaming = True
        _Tap(call, response, framing(call.exchange), may_split)


class _Compressed(Framing):
    """A framing of bytes that have yet to be decompressed."""

    def __init__(self, plain: Framing, decoder: Any) -> None:
        super().__init__(plain.exchange)
        self._plain, self._decoder = plain, decoder

    def feed(self, data: bytes) -> None:
        for piece in self._decode(data):
            self._plain.feed(piece)

    def _decode(self, data: bytes) -> Iterator[bytes]:
        with suppress(Exception):  # a damaged body is for whoever decodes it to report
            decoded = self._decoder.decode(data)
            yield from (decoded,) if isinstance(decoded, bytes) else decoded  # httpx, or httpx2

    def finish(self) -> None:
        self._plain.finish()


class _Tap:
    """The methods that follow one response's body, set on the response in place of its own.

    It holds the response weakly, so that dropping the stream ends the call at once.
    """

    def __init__(self, call: ModelCall, response: Any, framing: Framing, may_split: bool) -> None:
        self._call, self._framing, self._may_split = call, framing, may_split
        self._response: Callable[[], Any] = weakref.ref(response)
        self._body = response.stream
        self._reading = False
        self._finalizer = weakref.finalize(response, call.abandon)
        self._finalizer.atexit = False
        self._shadowed = {name: vars(response).get(name) for name in _TAPPED}
        for name in _TAPPED:
            setattr(response, name, getattr(self, name))

    def _original(self, name: str) -> Any:
        # The collector clears weak references first, and then runs code that closes the response.
        if (response := self._response()) is None:
            return getattr(self._body, name)
        return self._shadowed[name] or getattr(type(response), name).__get__(response)

    def iter_bytes(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        return self._follow(self._original("iter_bytes")(*args, **kwargs), bool(args or kwargs))

    def aiter_bytes(self, *args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        return self._afollow(self._original("aiter_bytes")(*args, **kwargs), bool(args or kwargs))

    def iter_raw(self, *args: Any, **kwargs: Any) -> Any:
        return self._raw(self._original("iter_raw")(*args, **kwargs), self._follow)

    def aiter_raw(self, *args: Any, **kwargs: Any) -> Any:
        return self._raw(self._original("aiter_raw")(*args, **kwargs), self._afollow)

    def _raw(self, source: Any, follow: Callable[..., Any]) -> Any:
        # A proxy reads this way, and so does `iter_bytes`, which is followed already.
        if self._reading:
            return source
        self._call.guarded(self._expect_raw_bytes)
        return follow(source, sized=True)

    def _expect_raw_bytes(self) -> None:
        response = self._response()
        if encoding := response.headers.get("content-encoding"):
            # A decoder has state, so the response's own is left alone.
            twin = type(response)(200, headers={"content-encoding": encoding}, content=iter(()))
            self._framing = _Compressed(self._framing, twin._get_content_decoder())

    def _follow(self, source: Iterator[bytes], sized: bool) -> Iterator[bytes]:
        exchange, skim = self._framing.exchange, self._framing.skim
        with self:
            for data in source:
                self._reading, exchange.last_chunk_ns = False, time.time_ns()
                if skim(data):
                    yield data
                else:
                    yield from self._read(data, sized)
                self._reading = True

    async def _afollow(self, source: Any, sized: bool) -> AsyncIterator[bytes]:
        exchange, skim = self._framing.exchange, self._framing.skim
        with self, suppress(StopAsyncIteration):
            async with aclosing(source):
                data = await first_step(source)
                while True:
                    self._reading, exchange.last_chunk_ns = False, time.time_ns()
                    if skim(data):
                        yield data
                    else:
                        for piece in self._read(data, sized):
                            yield piece
                    self._reading = True
                    data = await anext(source)

    def _read(self, data: bytes, sized: bool) -> Iterator[bytes]:
        pieces = self._framing.split(data) if self._may_split and not sized else (data,)
        for piece in pieces:
            if len(pieces) == 1 or not self._framing.skim(piece):
                self._call.guarded(self._framing.feed, piece)
            yield piece

    def __enter__(self) -> None:
        response = self._response()
        self._response = lambda: response  # the reader holds it anyway, and its end unhooks us
        self._reading = True

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._reading = False
        self._remove()
        if isinstance(error, GeneratorExit):
            self._call.abandon()
            return
        if error is None:
            self._call.guarded(self._framing.finish)
        self._call.end(error)

    def __getstate__(self) -> dict[str, Any]:
        """The response's, so that a copy or a pickle of it has nothing of ours."""
        state = self._original("__getstate__")()
        return {name: value for name, value in state.items() if name not in _TAPPED}

    def close(self) -> None:
        close = self._original("close")
        self._closing()
        close()

    async def aclose(self) -> None:
        close = self._original("aclose")
        self._closing()
        await close()

    def _closing(self) -> None:
        # httpx closes the response from inside a read, before we see its last bytes or its error.
        if not self._reading:
            self._remove()
            self._call.abandon()

    def _remove(self) -> None:
        self._finalizer.detach()
        if (response := self._response()) is not None:
            for name, shadowed in self._shadowed.items():
                if shadowed is None:
                    vars(response).pop(name, None)
                else:
                    setattr(response, name, shadowed)
