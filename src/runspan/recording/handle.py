"""The handle by which users read a run and add to it."""

import time
from collections.abc import Mapping
from typing import Any

from runspan import process
from runspan.events.flat import Event, to_event
from runspan.events.lifecycle import LifecycleEvent, lifecycle_events
from runspan.events.lifecycle_summary import TraceSummary, send_trace, summarize_trace
from runspan.recording.context import current_frame
from runspan.recording.feedback import record_feedback
from runspan.recording.free_steps import record_event
from runspan.recording.runs import RunStep
from runspan.spans import Span
from runspan.usage.tokens import Usage
from runspan.usage.totals import Totals


class Run:
    """One run, open or ended. Totals include nested runs; steps are this run's own."""

    def __init__(self, step: RunStep) -> None:
        self._step, self.run_id = step, step.run.run_id

    @property
    def otel_trace_id(self) -> str | None:
        span = self._step.nearest_span
        context = span.context if span else self._step.run.caller
        return f"{context.trace_id:032x}" if context else None

    def _totals(self) -> Totals:
        process.run_deferred()
        return self._step.run.totals

    @property
    def usage(self) -> Usage:
        return self._totals().usage

    @property
    def cost_usd(self) -> float | None:
        """The sum of the known costs; None if calls were made and none has one."""
        return self._totals().cost

    @property
    def cost_partial(self) -> bool:
        """Whether `cost_usd` leaves out a call that is unpriced, uncounted or still open."""
        return self._totals().cost_partial

    @property
    def spans(self) -> list[Span]:
        """In the order that they ended. The run's own span is among them once it has ended."""
        process.run_deferred()
        return list(self._step.run.spans)

    @property
    def events(self) -> list[Event]:
        return [event for span in self.spans if (event := to_event(span)) is not None]

    def record(self, type: str, /, **data: object) -> None:
        """Note a point in time, such as an approval. It may come after the run has ended."""
        frame, step = current_frame(), self._step
        inside = frame is not None and frame.run is step.run
        record_event({**data, "type": type}, frame if inside else step, step.pipeline)

    def set_reply(self, reply: object) -> None:
        """Keep the run's final answer on its span, redacted and cut like its query.

        With `capture_content`, it is also the run's output message.
        """
        self._step.set_reply(reply)

    def feedback(
        self,
        rating: float | None = None,
        label: str | None = None,
        comment: str | None = None,
        *,
        reviewer_id: str | None = None,
        metadata: Mapping[str, object] | None = None,
    ) -> None:
        """Record a person's verdict under this run, during it or at any time after."""
        verdict = {"rating": rating, "label": label, "comment": comment}
        details = {"reviewer_id": reviewer_id, "metadata": metadata or {}}
        record_feedback(self._step, verdict | details)

    def export_trace(self) -> list[LifecycleEvent]:
        """The lifecycle events so far; none if the run has no tracer."""
        if (span := self._step.span) is None:
            return []
        steps, finished = self.spans, self._step.finished
        own = finished or span.snapshot(time.time_ns())
        return lifecycle_events(own, steps, ended=finished is not None)

    def summarize_trace(self, pricing: Mapping[str, float] | None = None) -> TraceSummary:
        """`pricing` has `input_per_million` and `output_per_million`, to use for every call."""
        return self._summarize(self.export_trace(), pricing)

    def export_trace_to(
        self,
        exporter: Any,
        metadata: Mapping[str, Any] | None = None,
        *,
        pricing: Mapping[str, float] | None = None,
    ) -> Any:
        """Call `exporter`, or its `export`, with `(events, summary, metadata)`, all redacted."""
        events = self.export_trace()
        cleaned = self._step.cleaner.value(metadata, known=self._step.known_secrets)
        return send_trace(exporter, events, self._summarize(events, pricing), cleaned)

    def _summarize(
        self, events: list[LifecycleEvent], pricing: Mapping[str, float] | None
    ) -> TraceSummary:
        partial = self._step.run.dropped_spans > 0 or (pricing is None and self.cost_partial)
        return summarize_trace(events, self.usage, self.cost_usd, pricing=pricing, partial=partial)

    def __repr__(self) -> str:
        return f"<Run {self._step.name!r} {self.run_id}>"
