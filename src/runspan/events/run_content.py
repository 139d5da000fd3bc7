"""A run's input and output as GenAI messages, which LLM backends show for the whole trace."""

import orjson

from runspan import conventions as names
from runspan.redaction.spans import MAX_TEXT_LEN
from runspan.redaction.values import Cleaner
from runspan.spans import Attributes
from runspan.wire import shapes
from runspan.wire.content import messages_json


class RunContent:
    """What a run was asked and what it answered.

    Text is masked as the run ends, when the secrets that its steps have met are known.
    """

    def __init__(self, cleaner: Cleaner, known: set[str]) -> None:
        self._cleaner, self._known = cleaner, known
        self._texts: dict[str, str] = {}

    def keep(self, attribute: str, value: object) -> None:
        """`attribute` is the run's query or its reply. A value that is not text is kept as JSON."""
        if type(value) is not str:
            value = self._cleaner.value(
                value,
                limit=MAX_TEXT_LEN,
                items=MAX_TEXT_LEN // 8,
                characters=MAX_TEXT_LEN,
                known=self._known,
            )
        if value is not None:
            self._texts[attribute] = value if type(value) is str else orjson.dumps(value).decode()

    def attributes(self, status: str) -> Attributes:
        """`status` says how the run ended."""
        # Phoenix drops an output message that has no finish reason.
        answer = {
            "role": "assistant",
            "finish_reason": "stop" if status == names.SUCCESS else status,
        }
        attributes: Attributes = {}
        for attribute, name, head in (
            (names.RUN_QUERY, names.INPUT_MESSAGES, {"role": "user"}),
            (names.RUN_REPLY, names.OUTPUT_MESSAGES, answer),
        ):
            if (text := self._texts.pop(attribute, None)) is not None:
                message = {**head, "parts": [shapes.text(text)]}
                attributes[name] = messages_json([message], self._cleaner, self._known)
        return attributes
