"""Keeps the latest events in memory."""

from collections import deque

from runspan import process
from runspan.events.flat import Event, event_type, to_event
from runspan.exporters.base import TraceExporter
from runspan.spans import Span

_reading = process.fork_safe_lock()


class MemoryExporter(TraceExporter):
    """A ring of at most `max_events` events. A span becomes its event only when someone reads."""

    def __init__(self, max_events: int = 2048) -> None:
        if type(max_events) is not int or max_events < 1:
            raise ValueError(f"max_events must be a whole number of 1 or more, not {max_events!r}")
        self._max_events = max_events
        self._unread: deque[Span | Event] = deque(maxlen=max_events)
        self._events: list[Event] = []

    def export(self, event: Event) -> None:
        self._unread.append(event)

    def export_span(self, span: Span) -> None:
        if event_type(span) is not None:
            self._unread.append(span)

    @property
    def events(self) -> list[Event]:
        """The events so far, oldest first."""
        process.run_deferred()
        with _reading:
            for _ in range(len(self._unread)):
                record = self._unread.popleft()
                self._events.append((to_event(record) or {}) if type(record) is Span else record)  # type: ignore[arg-type]
            del self._events[: -self._max_events]
        return self._events

    def clear(self) -> None:
        with _reading:
            self._unread.clear()
            self._events.clear()
