"""A finished OpenTelemetry span as plain data: what every sink takes and every reader gives."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from runspan import conventions as names

Attributes = dict[str, Any]


class SpanEvent(NamedTuple):
    name: str
    time_ns: int
    attributes: Attributes


class SpanLink(NamedTuple):
    trace_id: str
    span_id: str
    attributes: Attributes
    trace_state: str = ""


class Scope(NamedTuple):
    """The library that made a span."""

    name: str
    version: str = ""


@dataclass(slots=True)
class Span:
    """Ids are lower-case hex. Attribute values are scalars, or sequences of one scalar type."""

    name: str
    trace_id: str
    span_id: str
    parent_id: str | None
    start_ns: int
    end_ns: int
    attributes: Attributes
    events: tuple[SpanEvent, ...] = ()
    error: str | None = None
    """The status message of a failed span, and None for any other."""
    kind: str = "INTERNAL"
    trace_state: str = ""
    resource: Attributes = field(default_factory=dict)
    """What is known of the process. Spans share it, and an export adds what it can detect."""
    scope: Scope | None = None
    """None for a span that runspan made."""
    links: tuple[SpanLink, ...] = ()
    trace_flags: int = 1
    parent_is_remote: bool = False
    marked_ok: bool = False
    """Its status was set to OK, where most spans leave it unset."""
    max_value_len: int | None = field(default=None, compare=False, repr=False)
    """Its tracer's bound on a text in a flat event. None for a span that was read from a file."""

    @property
    def service(self) -> str | None:
        return self.resource.get(names.SERVICE_NAME)

    @property
    def duration_ms(self) -> float:
        return (self.end_ns - self.start_ns) / 1e6

    @property
    def run_id(self) -> str | None:
        return self.attributes.get(names.RUN_ID)

    @property
    def is_run(self) -> bool:
        is_agent = self.attributes.get(names.OPERATION) == names.INVOKE_AGENT
        return is_agent and names.COUNTED_BY not in self.attributes

    @property
    def status(self) -> str:
        """`success`, `error`, `interrupted`, or a tool's finer verdict such as `rejected`."""
        plain = names.SUCCESS if self.error is None else names.ERROR
        return str(self.attributes.get(names.STATUS, plain))

    def all_attributes(self) -> list[Attributes]:
        """Its own, and then those of each event and link."""
        of_events = [event.attributes for event in self.events]
        return [self.attributes, *of_events, *[link.attributes for link in self.links]]

    def approximate_bytes(self) -> int:
        """Close to the encoded size, and never less than a quarter of it."""
        size = 200 + 48 * len(self.attributes) + len(self.error or "")
        values = list(self.attributes.values())
        if self.events or self.links:
            values += self.all_attributes()[1:]
        for value in values:
            if (kind := type(value)) is str:
                size += len(value)
            elif kind in (tuple, list, dict):
                values += value.values() if kind is dict else value
                size += 16 * len(value)
        return size


def resource_of(service: str | None) -> Attributes:
    return {names.SERVICE_NAME: service} if service else {}


def parsed(value: Any) -> Any:
    """What JSON text holds. Anything else, such as JSON that was cut short, stays as it is."""
    try:
        return orjson.loads(value) if isinstance(value, str) else value
    except orjson.JSONDecodeError:
        return value
