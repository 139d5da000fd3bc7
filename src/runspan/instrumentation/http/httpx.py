"""httpx, and httpx2, which has the same interface."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from runspan.instrumentation.http.calls import as_request, begin_request, framing_of, read_loaded
from runspan.instrumentation.http.tap import Compressed, Tap
from runspan.instrumentation.patching import Patch
from runspan.recording.context import Frame
from runspan.recording.model_call import ModelCall
from runspan.wire.endpoints import may_be_model_call
from runspan.wire.framing import Framing
from runspan.wire.stream_usage import WithoutUsage

# These lead to an application in this process, whose own model calls are the ones that cost.
_IN_PROCESS = ("ASGITransport", "WSGITransport", "_TestClientTransport")


class _ResponseTap(Tap):
    methods = (
        *("iter_bytes", "aiter_bytes", "iter_raw", "aiter_raw"),
        *("close", "aclose", "__getstate__"),
    )

    def __init__(self, call: ModelCall, response: Any, framing: Framing, may_split: bool) -> None:
        self._body, self.may_split = response.stream, may_split
        super().__init__(call, response, framing)

    def once_collected(self, name: str) -> Any:
        return getattr(self._body, name)

    def iter_bytes(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        return self.follow(self.original("iter_bytes")(*args, **kwargs), bool(args or kwargs))

    def aiter_bytes(self, *args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        return self.afollow(self.original("aiter_bytes")(*args, **kwargs), bool(args or kwargs))

    def iter_raw(self, *args: Any, **kwargs: Any) -> Any:
        return self._raw(self.original("iter_raw")(*args, **kwargs), self.follow)

    def aiter_raw(self, *args: Any, **kwargs: Any) -> Any:
        return self._raw(self.original("aiter_raw")(*args, **kwargs), self.afollow)

    def _raw(self, source: Any, follow: Callable[..., Any]) -> Any:
        # A proxy reads this way, and so does `iter_bytes`, which is followed already.
        if self.reading:
            return source
        self.call.guarded(self._expect_raw_bytes)
        return follow(source, sized=True)

    def _expect_raw_bytes(self) -> None:
        response = self.reply()
        if encoding := response.headers.get("content-encoding"):
            # A decoder has state, so the response's own is left alone.
            twin = type(response)(200, headers={"content-encoding": encoding}, content=iter(()))
            self.framing = Compressed(self.framing, twin._get_content_decoder().decode)

    def __getstate__(self) -> dict[str, Any]:
        """The response's, so that a copy or a pickle of it has nothing of ours."""
        state = self.original("__getstate__")()
        return {name: value for name, value in state.items() if name not in self.methods}


def watch_body(call: ModelCall, response: Any, framing: Framing, may_split: bool = False) -> None:
    """Read a loaded body now. Follow any other, and end the call when it ends."""
    if hasattr(response, "_content"):
        read_loaded(framing, response.content)
    else:
        _ResponseTap(call, response, framing, may_split)


def hide_usage(call: ModelCall, response: Any) -> None:
    """Follow a stream whose usage we asked for, and give its reader the rest."""
    _ResponseTap(call, response, WithoutUsage(call.exchange), may_split=True)


def _may_be_call(_client: Any, request: Any, **_: Any) -> bool:
    return may_be_model_call(request.method, request.url.path)


def _begin(frame: Frame | None, client: Any, request: Any, **_: Any) -> ModelCall | None:
    if type(client._transport_for_url(request.url)).__name__ in _IN_PROCESS:
        return None
    body = getattr(request, "_content", None)
    if (form := getattr(request.stream, "fields", None)) is not None:
        body = {field.name: field.value for field in form if hasattr(field, "value")}
    return begin_request(frame, request.method, str(request.url), request.headers, body)


def _watch(call: ModelCall, response: Any) -> None:
    watch_body(call, response, framing_of(call, response.status_code, response.headers))


def patches_for(package: str) -> list[Patch]:
    send = as_request(_may_be_call, _begin, _watch)
    return [Patch(package, f"{client}.send", send) for client in ("Client", "AsyncClient")]
