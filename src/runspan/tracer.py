"""The tracer that users hold: a pipeline, with runs to record into it and events to read back."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from runspan import process, runs
from runspan.budget import books
from runspan.events import summary
from runspan.events.flat import Event
from runspan.exporters.memory import MemoryExporter
from runspan.pipeline.delivery import Pipeline
from runspan.recording import foreign
from runspan.recording.context import DETACHED, Resumable
from runspan.recording.emitted_runs import emit


class Tracer(Pipeline):
    """One set of redaction rules and prices, and the sinks that its spans go to.

    It touches nothing of the application's unless it holds an `OTelExporter` or gets a provider.
    """

    listener = foreign
    outside_runs = partial(Resumable, DETACHED)

    def run(self, name: str, **options: Any) -> runs.RunBlock:
        """As `runspan.run`, with this tracer for the run and all its steps."""
        block = runs.run(name, **options)
        block.options.pipeline = self
        return block

    def emit(self, event: Mapping[str, Any]) -> None:
        """Record a flat event as a span that ends now and is `latency_ms` wide."""
        emit(event, self)

    def flush(self, timeout: float = 5.0) -> bool:
        """Whether all spans, metrics and spending since the last flush arrived within `timeout`."""
        deadline = time.monotonic() + timeout
        is_settled = books.flush(timeout)
        return super().flush(max(0.0, deadline - time.monotonic())) and is_settled

    @property
    def events(self) -> list[Event]:
        """What the first `MemoryExporter` holds."""
        return next((list(memory.events) for memory in self._memories()), [])

    def summary(self) -> dict[str, Any]:
        return summary.summarize(self.events) | {
            "dropped": dict(self.dropped(self.exporters)),
            "dropped_uncleanable": self.cleaner.withheld,
        }

    def clear(self) -> None:
        """Forget the events in memory. Files are left alone."""
        process.run_deferred()
        for memory in self._memories():
            memory.clear()

    def _memories(self) -> list[MemoryExporter]:
        return [sink for sink in self.exporters if isinstance(sink, MemoryExporter)]

    def __str__(self) -> str:
        return summary.listing(self.events)
