"""One request to a model and its reply. Each provider's wire format is a subclass."""

import re
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from runspan import conventions as names
from runspan.usage.tokens import ASSUMED_TOKENS, Usage, as_dict, as_list
from runspan.usage.units import Conditions, Units
from runspan.wire import shapes
from runspan.wire.shapes import Message, Part

JSON_STRING = rb'("(?:[^"\\]++|\\.)*+")'
BYTES_PER_TOKEN = 4
MAX_KEPT_REPLY = 2**17
_MAX_REPLY_PARTS = 512
_SPELLINGS = {
    "stop": "stop end_turn stop_sequence eos eos_token complete finish finished stop_criteria_met",
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded",
    "tool_calls": "tool_calls tool_call tool_use function_call",
    "content_filter": "content_filter content_filtered guardrail_intervened refusal error_toxic "
    "safety recitation blocklist prohibited_content spii model_armor "
    "image_safety image_prohibited_content image_recitation",
}
_FINISH_REASONS = {word: reason for reason, words in _SPELLINGS.items() for word in words.split()}


class Skimming(NamedTuple):
    """How to tell, from its bytes, that an event of a stream needs no parsing."""

    notable: re.Pattern[bytes]
    """Once output has begun, an event without a match holds nothing but more output.

    This runs on every chunk, and is quick only if it starts with a rare character.
    """
    text_alone: re.Pattern[bytes]
    """Captures the JSON string of an event that only adds to the first choice's text."""


class Prompt(NamedTuple):
    messages: list[Message]
    instructions: list[Part] | None = None
    tools: list[dict[str, Any]] | None = None
    """`{"type", "name", "description", "parameters"}` for each."""


def prompt_of_texts(texts: object, instructions: object = None) -> Prompt:
    """For an API that takes one text or several, and no roles."""
    parts = [shapes.text(text) for text in ([texts] if isinstance(texts, str) else as_list(texts))]
    messages = [{"role": "user", "parts": parts}] if parts else []
    return Prompt(messages, [shapes.text(instructions)] if instructions else None)


def settings_in(values: Mapping[str, Any], attributes: Mapping[str, str]) -> dict[str, object]:
    """Rename a request's settings. `attributes` is the allowlist, by the provider's own names."""
    settings = {
        attributes[key]: value
        for key, value in values.items()
        if key in attributes and value is not None
    }
    if settings.get(names.CHOICE_COUNT) == 1:
        del settings[names.CHOICE_COUNT]
    if isinstance(stop := settings.get(names.STOP_SEQUENCES), str):
        settings[names.STOP_SEQUENCES] = [stop]
    return settings


def tool_choice(mode: object, name: object = None) -> object:
    """`auto`, `none`, `required`, or the name of the one tool that must be called."""
    if isinstance(mode, str):
        mode = "required" if mode.lower() == "any" else mode.lower()
    return name or mode


@dataclass(slots=True)
class _Piece:
    """Some text, some reasoning or one tool call, as its fragments arrive, or a whole part."""

    kind: str
    call_id: object = None
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    arguments: object = None
    size: int = 0
    whole: Part | None = None


class Exchange:
    """A request and its reply. Subclasses read the one in the first methods, the other in the next.

    Servers send anything, and a request may hold iterators that the SDK has yet to read: go
    through `as_dict` and `as_list`. Nothing here is clean yet; the call's step sees to that.
    """

    operation: str = names.CHAT
    skimming: ClassVar[Skimming | None] = None
    """Set by a format whose streams need not be parsed whole. A subclass does not inherit it."""
    messages_key: ClassVar[str | None] = None
    """Where a request lists its messages, if the format has any."""

    openai_api: ClassVar[str | None] = None
    """Which of OpenAI's APIs it is, if OpenAI serves it."""

    in_named_conversation = False
    """Its run has a conversation id, which the provider's must not replace."""
    is_metered = True
    """False if the reply will not say what was spent, so that no list price can apply."""
    keeps_content = False
    """Whether text is wanted, for capture or for an estimate."""
    response_id: object = None
    response_model: object = None
    usage: Usage | None = None
    """For a stream, set it only once the counts are final, or else mark it `partial`."""
    billed_units: Units | None = None
    """Billed amounts beside `usage`, as `web_searches`, or in its place, as `audio_seconds`."""
    billed_under: Conditions = ()
    """What the reply says that it was billed under, such as its service tier."""
    reported_cost: object = None
    error: tuple[str, str] | None = None
    """The type and message of an error that came inside a successful HTTP response."""
    catch_up: Callable[[], None] | None = None
    """Reads what was put by while the reply arrived. Called as the call ends."""
    from_cache = False
    """The client answered from a cache of its own, so nothing was spent."""
    finished = False
    """The stream has said that nothing more will come."""
    choices_wanted = 1
    first_output_ns = 0
    last_chunk_ns = 0
    _parts_added = 0

    def __init_subclass__(cls) -> None:
        cls.skimming = vars(cls).get("skimming")

    def __init__(self, request: Mapping[str, Any]) -> None:
        self.request = request
        """Emptied once the call has begun, since the caller may then change it."""
        self.finish_reasons: dict[Hashable, object] = {}
        """By choice: `stop`, `length`, `tool_calls` or `content_filter`, where one of them fits."""
        self.details: dict[str, object] = {}
        """Further attributes that the reply gives."""
        self.output_bytes = 0
        self._pieces: dict[tuple[Hashable, Hashable], _Piece] = {}

    def model(self) -> object:
        return self.request.get("model")

    def is_streamed(self) -> bool:
        return self.request.get("stream") is True

    def settings(self) -> dict[str, object]:
        """By attribute name. Values that are not plain, such as `NOT_GIVEN`, are left out later."""
        return {}

    def messages(self) -> Sequence[Any]:
        """The request's messages, in the provider's own shape."""
        return as_list(self.request.get(self.messages_key)) if self.messages_key else ()

    def message_count(self) -> int | None:
        return len(self.messages()) or None

    def tools(self) -> list[dict[str, Any]]:
        """The request's tool definitions, as `Prompt` holds them."""
        return []

    def offered_tools(self) -> list[object]:
        """Their names. Every call asks, so a format may find them without the definitions."""
        return [tool["name"] for tool in self.tools()]

    def requested_under(self) -> Conditions:
        """What the request asks to be billed under."""
        return ()

    def prompt_of_blocks(self, parts: Callable[[Any], list[Part]]) -> Prompt:
        """For a format whose `system`, and each message's `content`, is a list of blocks."""
        messages = [
            {"role": message.get("role"), "parts": parts(message.get("content"))}
            for message in map(as_dict, self.messages())
        ]
        return Prompt(messages, parts(self.request.get("system")), self.tools())

    def prompt(self) -> Prompt:
        """Called only when content is captured or a cap needs an estimate."""
        return Prompt([])

    def read_response(self, body: dict[str, Any]) -> None:
        pass

    def read_chunk(self, chunk: dict[str, Any]) -> None:
        self.read_response(chunk)

    @property
    def is_complete(self) -> bool:
        """Whether a caller who stops reading now has had the whole answer."""
        answered = len(self.finish_reasons) >= self.choices_wanted
        return answered or self.finished or self.error is not None

    def finish(self, reason: object, *, choice: Hashable = 0) -> None:
        """Note why a choice ended. Call it after the choice's tool calls have been added."""
        if reason and isinstance(reason, str):
            reason = _FINISH_REASONS.get(reason.lower(), reason)
            # Several providers say "stop" when they stop to call a tool.
            if reason == "stop" and any(
                of == choice and piece.kind == "tool_call"
                for (of, _), piece in self._pieces.items()
            ):
                reason = "tool_calls"
            self.finish_reasons[choice] = reason

    def fail(self, error: object) -> None:
        """Note an error object, or message, that came in place of an answer."""
        details = as_dict(error)
        kind = details.get("status") or details.get("code") or details.get("type") or "_OTHER"
        self.error = str(kind), str(details.get("message") or error)

    def assume_output(self) -> None:
        """For an answer that we will never see, which a cap must count all the same."""
        self.output_bytes = ASSUMED_TOKENS * BYTES_PER_TOKEN

    def forget_output(self) -> None:
        """For a stream that ends by repeating its whole answer."""
        self._pieces.clear()
        self.output_bytes = 0

    def add_text(self, text: object, *, choice: Hashable = 0, kind: str = "text") -> None:
        if text and isinstance(text, str):
            self.first_output_ns = self.first_output_ns or time.time_ns()
            if self.keeps_content and (
                piece := self._piece(choice, (kind, self._parts_added), kind)
            ):
                self._extend(piece, text)

    def add_tool_call(
        self,
        key: Hashable,
        call_id: object = None,
        name: object = None,
        arguments: object = None,
        *,
        choice: Hashable = 0,
        is_hosted: bool = False,
    ) -> None:
        """Calls with the same `key` are fragments of one. Text `arguments` are joined.

        The first fragment says if it `is_hosted`: run by the provider, and not by the caller.
        """
        self.first_output_ns = self.first_output_ns or time.time_ns()
        kind = "server_tool_call" if is_hosted else "tool_call"
        if (piece := self._piece(choice, ("tool_call", key), kind)) is None:
            return
        piece.call_id = call_id or piece.call_id
        piece.name = name if name and isinstance(name, str) else piece.name
        if self.keeps_content and isinstance(arguments, str):
            self._extend(piece, arguments)
        elif self.keeps_content and arguments is not None:
            piece.arguments = arguments

    def add_part(self, part: Part, *, choice: Hashable = 0, key: Hashable = None) -> None:
        """Add a whole part from `shapes`, such as media. It replaces one with the same `key`."""
        self.first_output_ns = self.first_output_ns or time.time_ns()
        place = ("part", self._parts_added) if key is None else ("keyed part", key)
        if self.keeps_content and (piece := self._piece(choice, place, "part")):
            self._parts_added += piece.whole is None  # further text goes after it
            piece.whole = part

    def add_vector(self, vector: object) -> None:
        """Note the size of an embedding: a list, or 32-bit floats in base64."""
        size = len(vector) * 3 // 16 if isinstance(vector, str) else len(as_list(vector))
        self.details[names.EMBEDDING_DIMENSIONS] = size or None

    def _piece(self, choice: Hashable, key: Hashable, kind: str) -> _Piece | None:
        piece = self._pieces.get((choice, key))
        if piece is None and len(self._pieces) < _MAX_REPLY_PARTS:
            piece = self._pieces[choice, key] = _Piece(kind)
        return piece

    def _extend(self, piece: _Piece, fragment: str) -> None:
        self.output_bytes += utf8_size(fragment)
        if piece.size < MAX_KEPT_REPLY:
            piece.fragments.append(fragment)
            piece.size += len(fragment)

    def called_tools(self) -> list[str]:
        return [piece.name for piece in self._pieces.values() if piece.kind == "tool_call"]

    def output_messages(self) -> list[Message]:
        parts: dict[Hashable, list[Part]] = {choice: [] for choice in self.finish_reasons}
        for (choice, _), piece in self._pieces.items():
            text = "".join(piece.fragments)
            if piece.whole is not None:
                part = piece.whole
            elif piece.kind.endswith("tool_call"):
                shape = shapes.tool_call if piece.kind == "tool_call" else shapes.hosted_call
                part = shape(piece.call_id, piece.name, text or piece.arguments)
            else:
                part = shapes.text(text, piece.kind)
            parts.setdefault(choice, []).append(part)
        return [
            {
                "role": "assistant",
                "parts": parts[choice],
                "finish_reason": self.finish_reasons.get(choice),
            }
            for choice in sorted(parts, key=str)
        ]


def utf8_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))
