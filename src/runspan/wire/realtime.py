"""OpenAI's Realtime protocol, in its beta and its current spelling."""

from collections import deque
from collections.abc import Mapping
from typing import Any

from runspan import conventions as names
from runspan.usage.tokens import Usage, as_dict, as_list, count, positive_counts
from runspan.usage.units import seconds_in
from runspan.wire.exchange import Exchange
from runspan.wire.responses_socket import SocketResponse
from runspan.wire.sessions import MAX_PENDING, Calls, Event, Session, Streamed

_WAITING = "waiting"
_FEEDS = ("input_audio_buffer.append", "input_audio_buffer.commit", "conversation.item.create")
_CONFIGURES = ("session.update", "transcription_session.update")
_CONFIGURED = (
    *("session.created", "session.updated"),
    *("transcription_session.created", "transcription_session.updated"),
)
_TEXT_DELTAS = (
    *("response.output_text.delta", "response.output_audio_transcript.delta"),
    *("response.text.delta", "response.audio_transcript.delta"),
)
_TRANSCRIPTION = "conversation.item.input_audio_transcription."
_OTHER_EVENTS_ERRORS = ("input_audio", "output_audio", "item_", "session_", "response_cancel")
_SPEECH = {"role": "user", "content": [{"type": "input_audio"}]}


class RealtimeResponse(SocketResponse):
    """One response. Its request is the session's settings, with the items that are new to it."""

    def __init__(self, request: Mapping[str, Any]) -> None:
        super().__init__(request)
        self.metadata = request.get("metadata") or None

    def settings(self) -> dict[str, object]:
        get = self.request.get
        wanted = as_list(get("output_modalities") or get("modalities"))
        return super().settings() | {
            names.MAX_TOKENS: count(get("max_output_tokens", get("max_response_output_tokens"))),
            names.OUTPUT_TYPE: ("speech" if "audio" in wanted else "text") if wanted else None,
            names.OPENAI_API: None,
        }

    def read_chunk(self, chunk: dict[str, Any]) -> None:
        if (kind := chunk.get("type")) in _TEXT_DELTAS:
            self.add_text(chunk.get("delta"))
        elif kind in ("response.output_audio.delta", "response.audio.delta"):
            self.note_output()
        elif kind == "response.done":
            self._read_done(as_dict(chunk.get("response")))
        elif kind in ("response.output_item.added", "response.function_call_arguments.delta"):
            super().read_chunk(chunk)

    def _read_done(self, response: dict[str, Any]) -> None:
        details = as_dict(response.get("status_details"))
        self.read_response(
            {
                "id": response.get("id"),
                "status": (status := response.get("status")),
                "output": [_transcribed(item) for item in as_list(response.get("output"))],
                "incomplete_details": details,
                "error": details.get("error") or (status == "failed" and status),
            }
        )
        _read_usage(self, as_dict(response.get("usage")))
        self.finished = True


class InputTranscription(Streamed):
    """The transcription of one utterance, by a model that is billed apart."""

    operation = names.TRANSCRIPTION


class RealtimeSession(Session):
    """A socket at `/realtime`. Its calls are kept under the id of their response or item."""

    def __init__(self, calls: Calls, path: str, query: Mapping[str, str]) -> None:
        super().__init__(calls, path, query)
        self._settings: dict[str, Any] = {}
        self._transcriber: object = None
        self._only_transcribes = query.get("intent") == "transcription"
        self._new_items: deque[object] = deque(maxlen=MAX_PENDING)

    def sent(self, event: Event) -> None:
        if (kind := event.get("type")) in _FEEDS:
            self.calls.feed(self._next)
            if kind != "input_audio_buffer.append":
                self._new_items.append(_transcribed(event.get("item", _SPEECH)))
        elif kind == "response.create":
            asked = as_dict(event.get("response"))
            self.ask(self._response(asked | {"event_id": event.get("event_id")}), _WAITING)
            if asked.get("input") is None and asked.get("conversation") != "none":
                self._new_items.clear()
        elif kind in _CONFIGURES:
            self._configure(event)

    def _next(self) -> Exchange:
        return self._transcription() if self._only_transcribes else self._response({})

    def _response(self, asked: dict[str, Any]) -> RealtimeResponse:
        given = {key: value for key, value in asked.items() if value is not None}
        known = {"model": self.model, "input": list(self._new_items)}
        return RealtimeResponse(self._settings | known | given)

    def _transcription(self) -> InputTranscription:
        return InputTranscription({"model": self._transcriber})

    def _configure(self, event: Event) -> None:
        session = as_dict(event.get("session"))
        self._settings |= session
        # Azure's address names a deployment, and only the session names the priced model.
        self.model = session.get("model") or self.model
        self._only_transcribes |= session.get("type") == "transcription"
        self._only_transcribes |= event["type"].startswith("transcription")
        heard = as_dict(as_dict(session.get("audio")).get("input"))
        for holder, key in ((heard, "transcription"), (session, "input_audio_transcription")):
            if key in holder:
                self._transcriber = as_dict(holder[key]).get("model")

    def received(self, event: Event) -> None:
        if not isinstance(kind := event.get("type"), str):
            return
        if kind.startswith("response."):
            response = as_dict(event.get("response"))
            key = "response", str(event.get("response_id") or response.get("id"))
            if kind == "response.created" and response:
                self._begin(response, key)
            elif (exchange := self.addressed(key)) is not None:
                exchange.read_chunk(event)
                if exchange.finished:
                    self.end(exchange)
        elif kind == "input_audio_buffer.speech_stopped":
            self._new_items.append(_SPEECH)
        elif kind == "input_audio_buffer.committed" and self._transcriber:
            self.notice(self._transcription(), ("item", str(event.get("item_id"))))
        elif kind.startswith(_TRANSCRIPTION):
            self._read_transcription(kind.removeprefix(_TRANSCRIPTION), event)
        elif kind in _CONFIGURED:
            self._configure(event)
        elif kind == "error":
            self._read_error(as_dict(event.get("error")))

    def _begin(self, response: dict[str, Any], key: tuple[str, str]) -> None:
        # Only its metadata ties a response to its request, and some servers leave that out.
        for exchange in self.under(_WAITING):
            if (response.get("metadata", exchange.metadata) or None) == exchange.metadata:
                self.open[exchange] = key
                break
        else:
            exchange = self.notice(self._response({}), key)
            self._new_items.clear()
        exchange.response_id = response.get("id")

    def _read_transcription(self, stage: str, event: Event) -> None:
        key = "item", str(event.get("item_id"))
        exchange = self.addressed(key)
        if stage == "delta" and exchange is not None:
            exchange.add_text(event.get("delta"))
        elif stage in ("completed", "failed"):
            exchange = exchange or self.notice(self._transcription(), key)
            if stage == "failed":
                self.fail(exchange, event.get("error"))
                return
            exchange.forget_output()
            exchange.add_text(event.get("transcript"))
            exchange.finish("stop")
            _read_usage(exchange, as_dict(event.get("usage")))
            self.end(exchange)

    def _read_error(self, error: dict[str, Any]) -> None:
        """An error leaves the session open, and may be about any event that was sent."""
        event_id = error.get("event_id")
        if event_id is None:
            names_another = not str(error.get("param") or "response").startswith("response")
            if names_another or str(error.get("code")).startswith(_OTHER_EVENTS_ERRORS):
                return
        for exchange in self.under(_WAITING):
            if exchange.event_id == event_id:
                self.fail(exchange, error)
                return


def _transcribed(item: object) -> dict[str, Any]:
    """An item as Responses would have it, with each recording's transcript in its place."""
    parts = [
        {"type": "text", "text": part["transcript"]} if part.get("transcript") else part
        for part in map(as_dict, as_list(as_dict(item).get("content")))
    ]
    return as_dict(item) | {"content": parts}


def _read_usage(exchange: Exchange, usage: dict[str, Any]) -> None:
    if usage.get("type") == "duration":
        exchange.billed_units = seconds_in(usage.get("seconds"), "input_audio_seconds")
    elif usage:
        read, written = (as_dict(usage.get(f"{way}_token_details")) for way in ("input", "output"))
        cached = as_dict(read.get("cached_tokens_details"))
        exchange.usage = Usage(
            count(usage.get("input_tokens")),
            count(usage.get("output_tokens")),
            count(read.get("cached_tokens")),
            reasoning_tokens=count(written.get("reasoning_tokens")),
        )
        exchange.billed_units = positive_counts(
            input_audio_tokens=read.get("audio_tokens"),
            input_image_tokens=read.get("image_tokens"),
            cache_audio_read_tokens=cached.get("audio_tokens"),
            cache_image_read_tokens=cached.get("image_tokens"),
            output_audio_tokens=written.get("audio_tokens"),
        )
