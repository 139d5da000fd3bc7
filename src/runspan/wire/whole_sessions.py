"""Sockets that have no responses to tell apart, so that the whole session is one call."""

from typing import Any

from runspan import conventions as names
from runspan.usage.tokens import Usage, as_dict, as_list
from runspan.usage.units import seconds_in
from runspan.wire.sessions import Event, Session, Streamed

_INPUTS = ("append", "binary", "input_audio_chunk")


class WholeSession(Session):
    """A call from the first input to the socket's end. Its cost is unknown unless it is stated."""

    provider: str | None = None
    operation = names.GENERATE_CONTENT

    def is_input(self, event: Event) -> bool:
        return str(event.get("type") or event.get("message_type")).endswith(_INPUTS)

    def read(self, exchange: Streamed, event: Event) -> None:
        pass

    def sent(self, event: Event) -> None:
        if not self.is_input(event):
            self._note_model(event)
        elif self.open:
            self.calls.feed(self._call, is_counted=True)
        else:
            self.ask(self._call(), None)

    def _note_model(self, event: Event) -> None:
        model = (as_dict(event.get("session") or event.get("setup")) or event).get("model")
        if isinstance(model, str):
            self.model = self.model or model.removeprefix("models/")

    def _call(self) -> Streamed:
        exchange = Streamed({"model": self.model})
        exchange.operation, exchange.is_metered = self.operation, False
        return exchange

    def received(self, event: Event) -> None:
        self._note_model(event)
        if (exchange := self.addressed(None)) is not None:
            self.read(exchange, event)

    def closing(self) -> None:
        for exchange in self.open:  # closing is how such a session ends
            exchange.finished, exchange.last_chunk_ns = True, 0


class Transcribing(WholeSession):
    operation = names.TRANSCRIPTION


class Translating(WholeSession):
    """OpenAI's `/realtime/translations`."""

    provider = "openai"

    def read(self, exchange: Streamed, event: Event) -> None:
        if (kind := event.get("type")) == "session.output_transcript.delta":
            exchange.add_text(event.get("delta"))
        elif kind == "session.input_transcript.delta":
            exchange.hear(event.get("delta"))
        elif kind == "session.closed":
            self.end(exchange)


class MistralSpeech(WholeSession):
    provider = "mistral"

    def read(self, exchange: Streamed, event: Event) -> None:
        if (kind := event.get("type")) == "error":
            self.fail(exchange, event.get("error"))
        elif kind in ("speech.audio.done", "transcription.done"):
            exchange.usage = Usage.from_dict(event.get("usage"))
            self.end(exchange)


class MistralTranscription(MistralSpeech):
    operation = names.TRANSCRIPTION

    def read(self, exchange: Streamed, event: Event) -> None:
        if event.get("type") == "transcription.done":
            exchange.add_text(event.get("text"))
            exchange.response_model = event.get("model")
            seconds = as_dict(event.get("usage")).get("prompt_audio_seconds")
            exchange.billed_units = seconds_in(seconds, "input_audio_seconds")
            exchange.is_metered = exchange.billed_units is not None
        super().read(exchange, event)


class GeminiMusic(WholeSession):
    provider = "gcp.gemini"

    def is_input(self, event: Event) -> bool:
        return event.get("playbackControl") == "PLAY" or "clientContent" in event


class GeminiInteraction(WholeSession):
    """A socket that joins an interaction which was created over HTTP."""

    provider = "gcp.gemini"
    operation = names.HOSTED_AGENT

    def is_input(self, event: Event) -> bool:
        batch: Any = as_list(event.get("events")) or [event]
        kinds = [as_dict(each).get("event_type") for each in batch]
        return any(isinstance(kind, str) and not kind.startswith("interaction.") for kind in kinds)
