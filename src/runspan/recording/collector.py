"""The span that OpenTelemetry's API writes to where no tracer provider has one."""

import functools
import time
from collections.abc import Callable, Mapping, Sized
from typing import Any, NamedTuple

from opentelemetry import trace
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode

from runspan.guard import contain, warn_once
from runspan.redaction.errors import describe_error
from runspan.redaction.values import Cleaner

MAX_ATTRIBUTES = 1024
MAX_EVENTS = 128
"""Of links too."""


class _Event(NamedTuple):
    name: str
    timestamp: int
    attributes: dict[str, Any]


def _writer(write: Callable[..., None]) -> Callable[..., None]:
    """It takes the place of a no-op span's method, which accepts anything."""

    @functools.wraps(write)
    def guarded(span: "Collector", /, *args: Any, **kwargs: Any) -> None:
        span.has_been_written_to = True
        try:
            if not span.end_time:
                write(span, *args, **kwargs)
        except Exception as error:
            contain("writing to a span", error)

    return guarded


def _has_room(held: Sized, limit: int, what: str) -> bool:
    if len(held) >= limit:
        warn_once(f"a span keeps {limit:,} {what}, and no later ones")
    return len(held) < limit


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

    def __init__(self, name: str, context: SpanContext, parent: SpanContext | None) -> None:
        self.name, self.context, self.parent = name, context, parent
        self.exported_context = parent
        """The nearest span that a backend has."""
        self.attributes: dict[str, Any] = {}

    @property
    def resource(self) -> Any:
        from opentelemetry.sdk.resources import Resource

        return Resource.get_empty()

    def get_span_context(self) -> SpanContext:
        return self.context

    def is_recording(self) -> bool:
        return not self.end_time

    def set_attribute(self, key: str, value: Any) -> None:
        if isinstance(key, str):
            self.set_attributes({key: value})

    @_writer
    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        for key, value in _copied(attributes).items():
            if key in self.attributes or _has_room(self.attributes, MAX_ATTRIBUTES, "attributes"):
                self.attributes[key] = value

    @_writer
    def add_event(self, name: str, attributes: Any = None, timestamp: int | None = None) -> None:
        if _has_room(self.events, MAX_EVENTS, "events"):
            self.events += (_Event(str(name), timestamp or time.time_ns(), _copied(attributes)),)

    @_writer
    def add_link(self, context: SpanContext, attributes: Any = None) -> None:
        if context.is_valid and _has_room(self.links, MAX_EVENTS, "links"):
            self.links += (Link(context, _copied(attributes)),)

    @_writer
    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        status = status if isinstance(status, Status) else Status(status, description)
        if not status.is_unset and self.status.status_code != StatusCode.OK:
            self.status = status

    @_writer
    def record_exception(
        self,
        exception: BaseException,
        attributes: Any = None,
        timestamp: int | None = None,
        escaped: bool = False,
    ) -> None:
        details = describe_error(exception, self.cleaner).as_event() | _copied(attributes)
        self.add_event("exception", details, timestamp)

    @_writer
    def update_name(self, name: str) -> None:
        self.name = str(name)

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
        if value is not None and isinstance(key, str)
    }
