"""The two kinds of sink: those that take events, and those that take whole spans."""

from abc import ABC, abstractmethod

from runspan.events.flat import Event
from runspan.spans import Span


class Sink:
    dropped = 0
    """Records that the sink took and then lost. Those it refuses by raising are counted for it."""

    def flush(self, timeout: float) -> bool:
        """Write out what is held, within `timeout` seconds, and say whether that worked."""
        return True

    def close(self) -> None:
        """Release files and threads."""


class TraceExporter(Sink, ABC):
    """Subclass this to receive each flat event, on the thread that ended the step."""

    @abstractmethod
    def export(self, event: Event) -> None: ...


class SpanSink(Sink, ABC):
    def prepare(self) -> None:
        """Called as an outermost span starts: its end may come too late to start a thread."""

    @abstractmethod
    def export_span(self, span: Span) -> None: ...
