"""The ollama SDK."""

from functools import partial
from typing import Any

from runspan.instrumentation.driver import adapting, as_step, layers
from runspan.instrumentation.patching import Patch
from runspan.instrumentation.streams import follow_lazily, reading
from runspan.recording.context import Frame, current_frame
from runspan.recording.model_call import ModelCall
from runspan.usage.tokens import as_dict
from runspan.wire.hosts import server_at
from runspan.wire.ollama import Chat, Embed, Generate

_FORMATS = {
    "/api/chat": Chat,
    "/api/generate": Generate,
    "/api/embed": Embed,
    "/api/embeddings": Embed,
}
_READER = reading(lambda _, reply: as_dict(reply))


def _begin(frame: Frame | None, client: Any, path: str, body: Any) -> ModelCall | None:
    if path not in _FORMATS:
        return None
    server = server_at(str(client._client.base_url), "ollama")
    key = client._client.headers.get("authorization", "").removeprefix("Bearer ")
    if call := ModelCall.begin(frame, _FORMATS[path](as_dict(body)), server, api_key=key):
        call.reader = _READER
    return call


@as_step
def _whole(frame: Frame | None, client: Any, *args: Any, **named: Any) -> ModelCall | None:
    return None if named.get("stream") else _begin(frame, client, args[-1], named.get("json"))


@adapting
def _streamed(reply: Any, client: Any, *args: Any, **named: Any) -> Any:
    if not named.get("stream") or args[-1] not in _FORMATS:
        return reply
    begin = partial(_begin, current_frame(), client, args[-1], named.get("json"))
    return follow_lazily(reply, begin)


PATCHES = [
    Patch("ollama._client", f"{client}._request", layers(_streamed, _whole))
    for client in ("Client", "AsyncClient")
]
