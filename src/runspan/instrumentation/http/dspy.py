"""DSPy, which speaks HTTP over sockets of its own."""

import inspect
from typing import Any

from runspan.instrumentation.driver import as_boundary
from runspan.instrumentation.http.calls import as_request, begin_request, framing_of
from runspan.instrumentation.http.tap import Tap
from runspan.instrumentation.patching import Patch
from runspan.recording.context import Frame
from runspan.recording.model_call import ModelCall
from runspan.wire.endpoints import may_be_model_call


class _AsyncTap(Tap):
    methods = ("aclose",)


def _may_be_call(_transport: Any, request: Any) -> bool:
    return may_be_model_call(request.method, request.url.partition("?")[0])


def _begin(frame: Frame | None, _transport: Any, request: Any) -> ModelCall | None:
    return begin_request(frame, request.method, request.url, _by_name(request), request.body)


def _watch(call: ModelCall, response: Any) -> None:
    framing, chunks = framing_of(call, response.status, _by_name(response)), response._chunks
    if inspect.isasyncgen(chunks):
        response._chunks = _AsyncTap(call, response, framing).afollow(chunks)
    else:
        response._chunks = Tap(call, response, framing).follow(chunks)


def _by_name(message: Any) -> dict[str, str]:
    return {name.lower(): value for name, value in message.headers}


_send = as_request(_may_be_call, _begin, _watch)
_TRANSPORTS = "dspy._vendor.lm15.transports"
PATCHES = [
    Patch(_TRANSPORTS, "StdlibTransport.stream", _send, since="3.5"),
    Patch(_TRANSPORTS, "StdlibAsyncTransport._do_stream", _send, since="3.5"),
    # These turn any exception into one of DSPy's own.
    Patch("dspy.clients.base_lm", "BaseLM.__call__", as_boundary()),
    Patch("dspy.clients.base_lm", "BaseLM.acall", as_boundary()),
]
