"""mistralai's `transcribe_stream`, which sends audio from a task of its own.

It raises that task's error only once the socket has closed, and so would wait on after a refusal.
"""

import asyncio
import functools
from collections.abc import AsyncIterator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from runspan.budget.limits import RunStopped
from runspan.instrumentation.patching import Patch

_in_sending_task = ContextVar("runspan.in_sending_task", default=False)


async def _marked(audio: Any) -> AsyncIterator[bytes]:
    _in_sending_task.set(True)
    async for chunk in audio:
        yield chunk


def _marking_task(original: Any) -> Any:
    @functools.wraps(original)
    def transcribe_stream(client: Any, /, *args: Any, **kwargs: Any) -> Any:
        if "audio_stream" in kwargs:
            kwargs["audio_stream"] = _marked(kwargs["audio_stream"])
        return original(client, *map(_marked, args[:1]), *args[1:], **kwargs)

    return transcribe_stream


def _closing_if_refused(original: Any) -> Any:
    @functools.wraps(original)
    async def send_audio(connection: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return await original(connection, *args, **kwargs)
        except RunStopped:
            if _in_sending_task.get():
                with suppress(asyncio.CancelledError):  # by the reader, as it sees the close
                    await connection.close()
            raise

    return send_audio


_PACKAGE = "mistralai.extra.realtime"
PATCHES = [
    Patch(f"{_PACKAGE}.transcription", "RealtimeTranscription.transcribe_stream", _marking_task),
    Patch(f"{_PACKAGE}.connection", "RealtimeConnection.send_audio", _closing_if_refused),
]
