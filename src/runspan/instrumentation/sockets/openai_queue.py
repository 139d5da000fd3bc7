"""The openai SDK's queue of messages for a socket that is connecting or reconnecting.

Whoever opens the socket sends them, and the SDK logs and drops an error in doing so.
"""

import functools
from contextlib import suppress
from typing import Any

from runspan.instrumentation.driver import as_step, bounded
from runspan.instrumentation.patching import Patch
from runspan.instrumentation.sockets.tap import Backlog
from runspan.recording.context import Frame, current_frame
from runspan.recording.step import Step

_SENDERS = "_runspan_senders"


def _noting_sender(enqueue: Any) -> Any:
    @functools.wraps(enqueue)
    def noted(queue: Any, data: Any, **options: Any) -> Any:
        # Noted first, since another thread may send the message at once.
        senders, is_queued = vars(queue).setdefault(_SENDERS, []), False
        senders.append(entry := (data, current_frame()))
        try:
            is_queued = enqueue(queue, data, **options)
            return is_queued
        finally:
            if is_queued is False:
                with suppress(ValueError):
                    senders.remove(entry)

    return noted


def _begin(frame: Frame | None, connection: Any, /, *_: Any, **__: Any) -> Step:
    step = Backlog(frame)
    step.source = vars(connection._send_queue).setdefault(_SENDERS, [])
    step.track()
    return step


_SENDING = as_step(bounded(_begin, sealed=True), even_when_idle=True)
PATCHES = [
    Patch("openai._send_queue", "SendQueue.enqueue", _noting_sender, since="3.77"),
    *(
        Patch("openai._websocket_connection", f"{kind}.{method}", _SENDING, since="3.77")
        for kind in ("WebSocketConnectionBase", "AsyncWebSocketConnectionBase")
        for method in ("_flush_send_queue", "_reconnect")
    ),
]
