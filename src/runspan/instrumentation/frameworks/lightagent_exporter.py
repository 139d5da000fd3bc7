"""An exporter for LightAgent's `export_trace_to`, which turns a finished trace into spans."""

import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from opentelemetry.trace import SpanContext

from runspan.events.lifecycle_spans import to_spans
from runspan.recording import context
from runspan.recording.step import Step
from runspan.recording.tracer import Tracer
from runspan.spans import Span

_MAX_REMEMBERED = 10_000
_recorded: weakref.WeakKeyDictionary[Tracer, dict[str, set[str] | None]] = (
    weakref.WeakKeyDictionary()
)
"""The spans that each tracer has, by LightAgent's trace id: None for a run that it saw happen."""


def _remember(tracer: Tracer, trace_id: str, spans: set[str] | None) -> set[str] | None:
    traces = _recorded.setdefault(tracer, {})
    if len(traces) > _MAX_REMEMBERED:
        with suppress(RuntimeError):  # another thread is doing the same
            traces.pop(next(iter(traces)), None)
    return traces.setdefault(trace_id, spans)


def note_recorded(trace_id: str, run: Step) -> None:
    if run.records and run.tracer is not None:
        _remember(run.tracer, trace_id, None)


class LightAgentExporter:
    """Gives a trace to `tracer`, or else the default one, redacted and with its real times.

    No span is given twice: neither by a second export, nor after `init()` has recorded the run.
    """

    def __init__(self, tracer: Tracer | None = None, *, agent_name: str = "agent") -> None:
        self._tracer, self._agent_name = tracer, agent_name

    def export(
        self,
        events: Iterable[Mapping[str, Any]],
        summary: object = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        tracer = self._tracer or context.default_tracer
        if tracer is None:
            raise RuntimeError("LightAgentExporter needs a tracer: pass one, or call init() first")
        events = list(events)
        spans = to_spans(
            events,
            cleaner=tracer.cleaner,
            prices=tracer.prices,
            agent_name=self._agent_name,
            metadata={str(event.get("trace_id")): metadata or {} for event in events[:1]},
        )
        steps: dict[str | None, Step] = {}
        # A parent starts first, and outlasts a child that starts with it.
        for span in sorted(spans, key=lambda span: (span.start_ns, not span.is_run, -span.end_ns)):
            given = _remember(tracer, str(span.run_id), set())
            if given is not None and span.span_id not in given:
                given.add(span.span_id)
                steps[span.span_id] = _Replayed(span, steps.get(span.parent_id), tracer)
        for span in spans:
            if span.span_id in steps:
                steps[span.span_id].end(end_ns=span.end_ns)


class _Replayed(Step):
    def __init__(self, span: Span, parent: Step | None, tracer: Tracer) -> None:
        super().__init__(parent, tracer)
        self.kind, self.error = span.kind, span.error
        self.track()
        self.open(span.name, span.attributes, start_ns=span.start_ns)
        # A provider chooses ids itself. Elsewhere they are kept, so separate exports join up.
        if self.context is not None and not self.route.shares_provider:
            ids = int(span.trace_id, 16), int(span.span_id, 16)
            self.context = self.upstream = SpanContext(*ids, False, self.context.trace_flags)
            self.parent_id = span.parent_id
