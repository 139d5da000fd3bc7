"""The rule by which a call is counted once, however many layers and tracers saw it.

Two sightings are of the same call if one lies directly within the other, or if they coincide.
One span then owns the call, and any other is marked `runspan.counted_by` and loses its usage.
"""

from __future__ import annotations

import re
from collections import defaultdict, deque
from dataclasses import dataclass
from math import inf

from runspan import conventions as names
from runspan.dialects import USAGE_PREFIXES
from runspan.spans import Attributes, Span

MCP = "mcp"
"""The start of each MCP observer's name. Frameworks put the server's name before a tool's."""
EMITTED = "emit"
"""The observer of a call that is stated once it is over."""
_AROUND_A_MODEL = re.compile(r".*/|[-@](\d{4}[-\d]*|latest)$")  # a provider, and a date

_recent: defaultdict[str, deque[Sighting]] = defaultdict(lambda: deque(maxlen=256))
"""The latest calls of each kind to start or end. Emitted ones lie apart: none repeats another."""


@dataclass(slots=True, eq=False)
class Sighting:
    """One observer's view of a model or tool call."""

    operation: str
    subject: str | None
    """The model or the tool."""
    observers: tuple[str, ...]
    """The library or tracer that saw it, and then those whose sightings have joined this one."""
    start_ns: int = 0
    end_ns: int = 0
    response_id: object = None
    output_tokens: int | None = None
    alias: str | None = None
    """The model that answered, or the tool's function."""
    root_run_id: str | None = None
    span_id: int = 0
    """The span that owns the call. A call that was refused or suppressed has none."""
    provider: object = None
    """The application's tracer provider, if that has the span."""
    refused: bool = False
    is_priced: bool = False

    @classmethod
    def of(cls, span: Span) -> Sighting | None:
        """None unless the span is a model or tool call."""
        get = span.attributes.get
        operation = get(names.OPERATION)
        if operation != names.EXECUTE_TOOL and operation not in names.MODEL_OPERATIONS:
            return None
        subject = get(names.TOOL_NAME if operation == names.EXECUTE_TOOL else names.REQUEST_MODEL)
        observer = f"{span.scope.name if span.scope else 'runspan'} {span.kind}"
        reply = get(names.RESPONSE_ID), get(names.OUTPUT_TOKENS), get(names.RESPONSE_MODEL)
        return cls(operation, subject, (observer,), span.start_ns, span.end_ns, *reply)

    @property
    def kind(self) -> str:
        """Layers name one request differently, but an embedding within a chat is another."""
        is_apart = self.operation in (names.EXECUTE_TOOL, names.EMBEDDINGS)
        return self.operation if is_apart else names.CHAT

    def encloses(self, inner: Sighting) -> bool:
        """Whether `inner`, which lies directly within this one, is the same call."""
        if self.kind != inner.kind or self.kind != names.EXECUTE_TOOL:
            return self.kind == inner.kind
        observer = inner.observers[0]
        if not observer.startswith(MCP):  # the same observer twice means that a tool calls itself
            return self.subject in (inner.subject, inner.alias) and observer not in self.observers
        # MCP carries a call, perhaps in several rounds. A server's own call onward is another.
        is_onward = self.observers[0].endswith("SERVER") and not observer.endswith("SERVER")
        return f"_{self.subject}".endswith(f"_{inner.subject}") and not is_onward

    def remember(self) -> None:
        """Another observer may be about to report this call."""
        _recent[EMITTED if self.observers[0] == EMITTED else self.kind].append(self)

    def earlier_sighting(self) -> Sighting | None:
        """The same call, as seen by an observer whose span is beside this one in the tree."""
        run_id, response_id = self.root_run_id, self.response_id
        for shelf in (self.kind,) if self.observers[0] == EMITTED else (self.kind, EMITTED):
            for each in reversed(_recent[shelf].copy()):
                if each.root_run_id == run_id or (response_id and each.response_id == response_id):
                    if each._coincides(self):
                        return each
        return None

    def _names(self) -> set[str]:
        given = {name for name in (self.subject, self.alias) if name}
        is_tool = self.kind == names.EXECUTE_TOOL
        return given if is_tool else {_AROUND_A_MODEL.sub("", name) for name in given}

    def _coincides(self, other: Sighting) -> bool:
        if self.output_tokens and other.output_tokens not in (None, self.output_tokens):
            return False
        observer = other.observers[0]
        if self.response_id and other.response_id:  # Logfire reports a stream again once it is over
            is_same = self.response_id == other.response_id and observer != self.observers[0]
        elif observer in self.observers:
            return False
        elif self.end_ns or other.output_tokens is None:
            is_same = self.start_ns <= other.end_ns and other.start_ns <= (self.end_ns or inf)
        else:  # a call that is still open has no count to compare, so demand more of the times
            is_same = other.start_ns <= self.start_ns <= other.end_ns
        if not is_same or self.kind != other.kind:
            return False
        mine, theirs = self._names(), other._names()
        has_same_count = self.output_tokens is not None and other.output_tokens is not None
        return not mine.isdisjoint(theirs) if mine and theirs else has_same_count or mine == theirs

    def join(self, other: Sighting) -> None:
        self.observers += other.observers


def usage_in(attributes: Attributes) -> list[str]:
    """The attributes that state tokens or cost, in any dialect."""
    return [key for key in attributes if key.startswith(USAGE_PREFIXES) or key == names.COST_USD]
