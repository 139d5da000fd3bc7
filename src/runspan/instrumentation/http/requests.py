"""requests."""

from typing import Any

from runspan.instrumentation.driver import around, in_request, layers, waiting_to_retry
from runspan.instrumentation.http.calls import as_request, begin_request, framing_of, read_loaded
from runspan.instrumentation.http.urllib3 import RawTap
from runspan.instrumentation.patching import Patch
from runspan.recording.context import Frame
from runspan.recording.model_call import ModelCall
from runspan.wire.endpoints import may_be_model_call


def _may_be_call(_session: Any, request: Any, **_: Any) -> bool:
    return may_be_model_call(request.method, request.url.partition("?")[0])


def _begin(frame: Frame | None, _session: Any, request: Any, **_: Any) -> ModelCall | None:
    return begin_request(frame, request.method, request.url, request.headers, request.body)


def _watch(call: ModelCall, response: Any) -> None:
    framing = framing_of(call, response.status_code, response.headers)
    if isinstance(response._content, bytes):
        read_loaded(framing, response.content)
    elif hasattr(response.raw, "stream"):  # an adapter may give any file
        RawTap(call, response.raw, framing)


@in_request
def _noting_status(call: ModelCall, _retry: Any, response: Any = None) -> None:
    call.retry_status = response.status if response is not None else None


PATCHES = [
    Patch("requests", "Session.send", as_request(_may_be_call, _begin, _watch)),
    Patch("urllib3.util.retry", "Retry.sleep", layers(_noting_status, around(waiting_to_retry))),
]
