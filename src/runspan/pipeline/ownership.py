"""The rule by which a call is counted once, however many layers and tracers saw it.

Two sightings are of the same call if one lies directly within the other, or if they coincide.
One span then owns the call, and any other is marked `runspan.counted_by` and loses its usage.
"""

from __future__ import annotations

from dataclasses import dataclass

from runspan import conventions as names
from runspan.dialects import USAGE_PREFIXES
from runspan.spans import Attributes, Span

MCP = "mcp"
"""The start of each MCP observer's name. Frameworks put the server's name before a tool's."""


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
    root_run_id: str | None = None
    span_id: int = 0
    """The span that owns the call. A call that was refused or suppressed has none."""
    provider: object = None
    """The application's tracer provider, if that has the span."""
    refused: bool = False

    @classmethod
    def of(cls, span: Span) -> Sighting | None:
        """None unless the span is a model or tool call."""
        get = span.attributes.get
        operation = get(names.OPERATION)
        if operation != names.EXECUTE_TOOL and operation not in names.MODEL_OPERATIONS:
            return None
        subject = get(names.TOOL_NAME if operation == names.EXECUTE_TOOL else names.REQUEST_MODEL)
        observer = f"{span.scope.name if span.scope else 'runspan'} {span.kind}"
        reply = get(names.RESPONSE_ID), get(names.OUTPUT_TOKENS)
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
            return self.subject == inner.subject and observer not in self.observers
        # MCP carries a call, perhaps in several rounds. A server's own call onward is another.
        is_onward = self.observers[0].endswith("SERVER") and not observer.endswith("SERVER")
        return f"_{self.subject}".endswith(f"_{inner.subject}") and not is_onward

    def coincides_with(self, other: Sighting) -> bool:
        """Whether `other`, whose tracer left it beside this one in the tree, is the same call."""
        mine, theirs = str(self.subject), str(other.subject)
        is_alike = mine == theirs or (self.kind != names.EXECUTE_TOOL and mine in theirs)
        if not is_alike or self.kind != other.kind:
            return False
        if self.output_tokens and other.output_tokens not in (None, self.output_tokens):
            return False
        observer = other.observers[0]
        if self.response_id and other.response_id:  # Logfire reports a stream again once it is over
            return self.response_id == other.response_id and observer != self.observers[0]
        overlaps = self.start_ns <= other.end_ns and other.start_ns <= (self.end_ns or other.end_ns)
        return overlaps and self.root_run_id == other.root_run_id and observer not in self.observers

    def join(self, other: Sighting) -> None:
        self.observers += other.observers


def usage_in(attributes: Attributes) -> list[str]:
    """The attributes that state tokens or cost, in any dialect."""
    return [key for key in attributes if key.startswith(USAGE_PREFIXES) or key == names.COST_USD]
