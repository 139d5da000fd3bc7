"""The Live protocol of the Gemini API and of Vertex AI. Each turn of the model is a call."""

from collections import deque
from collections.abc import Mapping
from typing import Any

from runspan import conventions as names
from runspan.usage.tokens import as_dict, as_list
from runspan.wire.exchange import MAX_KEPT_REPLY
from runspan.wire.gemini import GenerateContent, camel_cased
from runspan.wire.sessions import MAX_PENDING, Calls, Event, Session, Streamed

_WAITING, _BEGUN = "waiting", "begun"


class Turn(Streamed, GenerateContent):
    """One turn. Its request is the session's setup, with the contents that are new to it."""

    was_cut_off = False

    def settings(self) -> dict[str, object]:
        wanted = as_list(as_dict(self.request.get("generationConfig")).get("responseModalities"))
        return super().settings() | ({names.OUTPUT_TYPE: "speech"} if "AUDIO" in wanted else {})

    def read_turn(self, content: dict[str, Any], parts: list[Any], counts: dict[str, Any]) -> None:
        if parts:
            self.note_output()
        if counts:  # Vertex AI names these as generateContent does, and the Gemini API does not
            counts = {key.replace("response", "candidates"): n for key, n in counts.items()}
        grounding = content.get("groundingMetadata")
        candidate = {"content": {"parts": parts}, "groundingMetadata": grounding}
        self.read_response({"candidates": [candidate], "usageMetadata": counts})
        self.was_cut_off |= bool(content.get("interrupted"))


class GeminiLiveSession(Session):
    """A socket at `BidiGenerateContent`. One turn at most has begun, and one more is waiting."""

    def __init__(self, calls: Calls, path: str, query: Mapping[str, str]) -> None:
        super().__init__(calls, path, query)
        self.provider = "gcp.gemini" if "generativelanguage" in path else "gcp.vertex_ai"
        self._setup: dict[str, Any] = {}
        self._new_contents: deque[object] = deque(maxlen=MAX_PENDING)
        self._heard, self._awaits_history = "", False
        self._last_counts: object = None

    def sent(self, event: Event) -> None:
        event = camel_cased(event)
        if (given := event.get("realtimeInput")) is not None:
            if (given := camel_cased(given)).keys() != {"audioStreamEnd"}:
                self.calls.feed(self._turn)
            if "text" in given:
                self._new_contents.append({"parts": [{"text": given["text"]}]})
        elif content := camel_cased(event.get("clientContent")):
            is_whole = bool(content.get("turnComplete"))
            self._add(as_list(content.get("turns")), asks=is_whole and not self._awaits_history)
            self._awaits_history &= not is_whole
        elif results := as_list(camel_cased(event.get("toolResponse")).get("functionResponses")):
            parts = [{"functionResponse": result} for result in results]
            asks = any(as_dict(result).get("scheduling") != "SILENT" for result in results)
            self._add([{"role": "tool", "parts": parts}], asks=asks, may_join=True)
        elif setup := camel_cased(event.get("setup")):
            model, history = setup.get("model"), camel_cased(setup.get("historyConfig"))
            self._setup = setup | {
                "model": model.rpartition("/")[2] if isinstance(model, str) else None,
                "generationConfig": camel_cased(setup.get("generationConfig")),
            }
            self._awaits_history = bool(history.get("initialHistoryInClientContent"))

    def _add(self, contents: Any, *, asks: bool, may_join: bool = False) -> None:
        # The server may answer two requests with one turn, so a second is counted as it begins.
        is_second = bool(self.under(_WAITING))
        if asks and not is_second:
            self._take_input(self.ask(self._turn(*contents), _WAITING))
        else:
            self.calls.feed(self._turn, is_counted=is_second and may_join)
            self._new_contents.extend(contents)

    def _turn(self, *contents: object) -> Turn:
        return Turn(self._setup | {"contents": [*self._new_contents, *contents]})

    def _take_input(self, turn: Turn) -> None:
        turn.hear(self._heard)
        self._new_contents.clear()
        self._heard = ""

    def received(self, event: Event) -> None:
        content, counts = as_dict(event.get("serverContent")), as_dict(event.get("usageMetadata"))
        heard = as_dict(content.get("inputTranscription")).get("text")
        if isinstance(heard, str) and len(self._heard) < MAX_KEPT_REPLY:
            self._heard += heard
        parts = _parts(event, content)
        turn = self.addressed(_BEGUN) if not parts else self._speaking()
        is_over = bool(content.get("turnComplete"))
        if turn is None:
            if counts == self._last_counts and not is_over:  # those of the turn that has ended
                return
            if not (counts or (is_over and self.under(_WAITING))):
                return
            is_over |= not self.under(_WAITING)  # counts that no turn can take
            turn = self._begin()
        turn.read_turn(content, parts, counts)
        self._last_counts = counts or self._last_counts
        if is_over:
            reason = str(content.get("turnCompleteReason") or "UNSPECIFIED")
            usual = "cancelled" if turn.was_cut_off else "stop"
            turn.finish(usual if reason.endswith("UNSPECIFIED") else reason)
            self.end(turn)

    def _speaking(self) -> Turn:
        """The turn that new output belongs to."""
        for turn in self.under(_BEGUN):
            # Most models go on from a tool's result, with no end to the turn that called it.
            if turn.called_tools() and self.under(_WAITING):
                turn.finish("stop")
                self.end(turn)
        return self.addressed(_BEGUN) or self._begin()

    def _begin(self) -> Turn:
        if waiting := self.under(_WAITING):
            self.open[waiting[0]] = _BEGUN
        else:
            self._take_input(self.notice(self._turn(), _BEGUN))
        turn: Turn = self.addressed(_BEGUN)
        return turn

    def closing(self) -> None:
        for turn in self.under(_BEGUN):
            if turn.called_tools() and turn.catch_up is None:
                turn.finish("stop")


def _parts(event: Event, content: dict[str, Any]) -> list[Any]:
    """A message's output, as `generateContent` would give it."""
    parts = list(as_list(as_dict(content.get("modelTurn")).get("parts")))
    if spoken := as_dict(content.get("outputTranscription")).get("text"):
        parts.append({"text": spoken})
    calls = as_list(as_dict(event.get("toolCall")).get("functionCalls"))
    return parts + [{"functionCall": call} for call in calls]
