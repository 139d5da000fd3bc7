"""The span that OpenTelemetry's API writes to where no tracer provider has one."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from opentelemetry import trace
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode

from runspan.guard import contain
from runspan.redaction.errors import describe_error
from runspan.redaction.values import Cleaner

MAX_ATTRIBUTES = 1024
MAX_EVENTS = 128
"""Of links too."""


class _Event(NamedTuple):
    name: str
    timestamp: int
    attributes: dict[str, Any]


class Collector(trace.Span):
    """Keeps what is written, to be cleaned as the span ends, and reads as the SDK's spans do."""

    cleaner = Cleaner()
    kind = SpanKind.INTERNAL
    status = Status()
    events: tuple[_Event, ...] = ()
    links: tuple[Link, ...] = ()
    instrumentation_scope: Any = None
    start_time = end_time = 0
    has_been_written_to = False
    on_end: Callable[[], object] | None = None
    """None on the span of a step of ours, which only that step may end."""

    def __init__(self, name: str, context: SpanContext, exported: SpanContext | None) -> None:
        """`exported` is the nearest span that a backend has."""
        self.name, self.context, self.exported_context = name, context, exported
        self.attributes: dict[str, Any] = {}

    def get_span_context(self) -> SpanContext:
        return self.context

    def is_recording(self) -> bool:
        return not self.end_time

    def _takes_more(self) -> bool:
        self.has_been_written_to = True
        return not self.end_time

    def set_attribute(self, key: str, value: Any) -> None:
        has_room = len(self.attributes) < MAX_ATTRIBUTES or key in self.attributes
        if self._takes_more() and has_room:
            self.attributes |= _copied({key: value})

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        for key, value in attributes.items():
            self.set_attribute(key, value)

    def add_event(self, name: str, attributes: Any = None, timestamp: int | None = None) -> None:
        if self._takes_more() and len(self.events) < MAX_EVENTS:
            self.events += (_Event(name, timestamp or time.time_ns(), _copied(attributes)),)

    def add_link(self, context: SpanContext, attributes: Any = None) -> None:
        if self._takes_more() and len(self.links) < MAX_EVENTS and context.is_valid:
            self.links += (Link(context, _copied(attributes)),)

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        status = status if isinstance(status, Status) else Status(status, description)
        if self._takes_more() and not status.is_unset and self.status.status_code != StatusCode.OK:
            self.status = status

    def record_exception(
        self,
        exception: BaseException,
        attributes: Any = None,
        timestamp: int | None = None,
        escaped: bool = False,
    ) -> None:
        details = describe_error(exception, self.cleaner).as_event() | _copied(attributes)
        self.add_event("exception", details, timestamp)

    def update_name(self, name: str) -> None:
        if self._takes_more():
            self.name = name

    def end(self, end_time: int | None = None) -> None:
        on_end, self.on_end = self.on_end, None
        if on_end is not None:
            self.end_time = end_time or time.time_ns()
            try:
                on_end()
            except Exception as error:
                contain("ending another library's span", error)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if isinstance(error, Exception):
            self.record_exception(error)
            self.set_status(StatusCode.ERROR, "")
        self.end()


def _copied(attributes: Mapping[str, Any] | None) -> dict[str, Any]:
    """The caller may change a list afterwards. The SDK too leaves out what has no value."""
    return {
        key: tuple(value) if type(value) is list else value
        for key, value in (attributes or {}).items()
        if value is not None and type(key) is str
    }
