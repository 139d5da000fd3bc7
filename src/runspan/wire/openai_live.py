"""OpenAI's Live protocol: a session billed by the second, and the calls that it delegates."""

from collections import deque
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote
from weakref import WeakValueDictionary

from runspan import conventions as names
from runspan.usage.tokens import Usage, as_dict, positive_counts
from runspan.usage.units import UNLISTED, seconds_in
from runspan.wire.exchange import Exchange, Prompt
from runspan.wire.openai_responses import Responses
from runspan.wire.responses_socket import SocketResponse
from runspan.wire.sessions import MAX_PENDING, Calls, Event, Session, Streamed

_VOICE, _WAITING = "voice", "waiting"
_followers: WeakValueDictionary[str, "LiveSession"] = WeakValueDictionary()
"""By session id, the socket that records it. A sideband gets the same events."""


class Voice(Streamed):
    """The session's own model, which has no turns."""

    operation = names.GENERATE_CONTENT
    event_id: object = None

    def settings(self) -> dict[str, object]:
        return {names.OUTPUT_TYPE: "speech"}

    def prompt(self) -> Prompt:
        return Responses(self.request).prompt()

    def read_chunk(self, chunk: dict[str, Any]) -> None:
        if (kind := chunk.get("type")) == "session.output_audio.delta":
            self.note_output()
        elif kind == "session.output_transcript.delta":
            self.add_text(chunk.get("delta"))
        elif kind == "session.input_transcript.delta":
            self.hear(chunk.get("delta"))
        elif kind in ("session.started", "session.closed"):
            session = as_dict(chunk.get("session"))
            self.response_id, self.response_model = session.get("id"), session.get("model")
        usage = as_dict(chunk.get("usage"))
        if units := usage and seconds_in(usage.get("seconds")):
            video = positive_counts(video_seconds=usage.get("video_seconds"))
            self.billed_units = units | (video or {})
        if kind == "session.closed":
            self.finish("content_filter" if chunk.get("reason") == "content" else "stop")


class Decision(Exchange):
    operation = names.DECISION


class LiveSession(Session):
    """A socket at `/live/sessions`, or at a session's `/fork` or `/attach`."""

    def __init__(self, calls: Calls, path: str, query: Mapping[str, str]) -> None:
        super().__init__(calls, path, query)
        self._settings: dict[str, Any] = {}
        self._new_items: deque[object] = deque(maxlen=MAX_PENDING)
        self._has_begun = self._has_delegated = False
        self._id = unquote(path.split("/")[-2]) if path.endswith("/attach") else None

    def _is_follower(self) -> bool:
        return self._id is None or _followers.setdefault(self._id, self) is self

    def sent(self, event: Event) -> None:
        if (kind := str(event.get("type"))) == "session.start":
            session = as_dict(event.get("session"))
            self.ask(Voice(session), _VOICE).event_id = event.get("event_id")
            self._configure(session)
            self._has_begun = True
        elif kind == "response.create" and self._is_follower():
            self.ask(self._response(event_id=event.get("event_id")), _WAITING)
            self._new_items.clear()
        elif kind in ("response.create", "response.item.create", "decision.create"):
            self.calls.feed(self._voice)
            self._new_items.extend([event["item"]] if "item" in event else ())
        elif kind.startswith("session.") and kind.endswith(".append"):
            # Until it has delegated, the session is the only call that this can lead to.
            self.calls.feed(self._voice, is_counted=not self._has_delegated)

    def _configure(self, session: dict[str, Any]) -> None:
        self._settings |= session
        self.model = session.get("model") or self.model

    def _voice(self) -> Voice:
        return Voice(self._settings | {"model": self.model})

    def _response(self, **known: object) -> SocketResponse:
        backend = as_dict(as_dict(self._settings.get("delegation")).get("responses"))
        return SocketResponse(backend | {"input": list(self._new_items)} | known)

    def received(self, event: Event) -> None:
        kind = str(event.get("type"))
        if session := as_dict(event.get("session")):
            self._configure(session)
            self._id = self._id or (str(session["id"]) if "id" in session else None)
        if not self._is_follower():
            return
        if kind == "error":
            self._read_error(as_dict(event.get("error")))
        elif kind.startswith(("session.", "response.", "decision.")):
            if not self._has_begun:
                self._has_begun = True
                self.notice(self._voice(), _VOICE)
            if kind == "response.event":
                self._read_delegated(as_dict(event.get("event")), event.get("delegation_id"))
            elif kind == "decision.event":
                self._read_decision(as_dict(as_dict(event.get("event")).get("decision")))
            elif (voice := self.addressed(_VOICE)) is not None:
                voice.read_chunk(event)
                if voice.is_complete:
                    self.end(voice)
                elif kind == "session.usage.updated":
                    self.calls.spend(voice)

    def _read_delegated(self, event: Event, delegation: object) -> None:
        key, response = ("delegation", str(delegation)), as_dict(event.get("response"))
        if event.get("type") == "response.created":
            if waiting := self.under(_WAITING):
                self.open[waiting[0]] = key
            else:
                self.notice(self._response(model=response.get("model"), input=None), key)
                self._has_delegated = True
            self.under(key)[-1].response_id = response.get("id")
        # Responses that belong to no known delegation share a key.
        same = [each for each in self.under(key) if each.response_id == response.get("id")]
        if (exchange := same[0] if same else self.addressed(key)) is not None:
            exchange.read_chunk(event)
            if exchange.finished or exchange.error:
                self.end(exchange)

    def _read_decision(self, decision: dict[str, Any]) -> None:
        if decision:
            exchange = self.notice(Decision({"model": decision.get("model")}))
            exchange.usage = Usage.from_dict(decision.get("usage"))
            exchange.response_id, self._has_delegated = decision.get("id"), True
            self.end(exchange)

    def _read_error(self, error: dict[str, Any]) -> None:
        unstarted = [voice for voice in self.under(_VOICE) if not voice.last_chunk_ns]
        is_about_session = str(error.get("param")).startswith(("session", "audio", "item"))
        for exchange in unstarted or ([] if is_about_session else self.under(_WAITING)):
            if exchange.event_id == error.get("client_event_id"):
                self.fail(exchange, error)
                return

    def closing(self) -> None:
        if self._id is not None and _followers.get(self._id) is self:
            del _followers[self._id]
        for voice in self.under(_VOICE):
            # Only `session.closed` has the whole duration. What has no rate leaves a cost unknown.
            voice.billed_units = voice.billed_units and {**voice.billed_units, UNLISTED: 1}
