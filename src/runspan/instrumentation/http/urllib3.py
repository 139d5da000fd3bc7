"""Follows the body of a urllib3 response, which requests and botocore both read from."""

import weakref
from collections.abc import Iterator
from typing import Any

from runspan.instrumentation.http.tap import Compressed, Tap


class RawTap(Tap):
    methods = ("stream", "read", "read1", "close")
    _is_decoded: bool | None = None

    def stream(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        self._note_decoding(*args, **kwargs)
        return self.follow(self.original("stream")(*args, **kwargs))

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if kind is GeneratorExit:  # the caller may go on through another iterator
            self.reading, self.reply = False, weakref.ref(self.reply())
        else:
            self.end(error)

    def read(self, *args: Any, **kwargs: Any) -> Any:
        return self._read_some("read", *args, **kwargs)

    def read1(self, *args: Any, **kwargs: Any) -> Any:
        return self._read_some("read1", *args, **kwargs)

    def _read_some(self, name: str, amt: int | None = None, *args: Any, **kwargs: Any) -> Any:
        read = self.original(name)
        if self.reading or amt == 0:  # `stream` is followed already
            return read(amt, *args, **kwargs)
        self._note_decoding(amt, *args, **kwargs)
        self.reading = True
        try:
            data = read(amt, *args, **kwargs)
        except BaseException as error:
            self.end(error)
            raise
        self.reading = False
        self.take(data or b"")
        is_last = self.reply().length_remaining == 0 and not self._is_decoded
        if not data or is_last or (amt is None and name == "read"):
            self.end()
        return data

    def _note_decoding(
        self, amt: object = None, decode_content: bool | None = None, *_: Any, **__: Any
    ) -> None:
        if self._is_decoded is None:
            raw = self.reply()
            decodes = raw.decode_content if decode_content is None else decode_content
            is_encoded = raw.headers.get("content-encoding", "identity") != "identity"
            self._is_decoded = is_encoded and bool(decodes)
            if is_encoded and not decodes:
                self.framing = Compressed(self.framing)
