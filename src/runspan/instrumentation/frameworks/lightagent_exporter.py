"""An exporter for LightAgent's `export_trace_to`, which turns a finished trace into spans."""

import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from opentelemetry.trace import SpanContext

from runspan.events.lifecycle_spans import to_spans
from runspan.pipeline.delivery import Pipeline
from runspan.recording import context
from runspan.recording.step import Step

_MAX_REMEMBERED = 10_000
_recorded: weakref.WeakKeyDictionary[Pipeline, dict[str, set[str] | None]] = (
    weakref.WeakKeyDictionary()
)
"""The spans that each tracer has, by LightAgent's trace id: None for a run that it saw happen."""


def _remember(tracer: Pipeline, trace_id: str, spans: set[str] | None) -> set[str] | None:
    traces = _recorded.setdefault(tracer, {})
    if len(traces) > _MAX_REMEMBERED:
        with suppress(RuntimeError):  # another thread is doing the same
            traces.pop(next(iter(traces)), None)
    return traces.setdefault(trace_id, spans)


def note_recorded(trace_id: str, run: Step) -> None:
    if run.records and run.pipeline is not None:
        _remember(run.pipeline, trace_id, None)


class LightAgentExporter:
    """Gives a trace to `tracer`, or else the default one, redacted and with its real times.

    No span is given twice: neither by a second export, nor after `init()` has recorded the run.
    """

    def __init__(self, tracer: Pipeline | None = None, *, agent_name: str = "agent") -> None:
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
            capture_content=tracer.capture_content,
        )
        route, replayed = tracer.begin_trace(), {}
        parents: dict[str | None, SpanContext] = {}
        # A parent starts first, and outlasts a child that starts with it.
        for span in sorted(spans, key=lambda span: (span.start_ns, not span.is_run, -span.end_ns)):
            given = _remember(tracer, str(span.run_id), set())
            if given is None or span.span_id in given:
                continue
            given.add(span.span_id)
            span.resource, live, key = tracer.resource, None, span.span_id
            # A provider chooses ids itself. Elsewhere they are kept, so separate exports join up.
            if route.provider is not None:
                parent, redactor = parents.get(span.parent_id), tracer.cleaner.redactor
                ids, live = route.open(
                    span.name, span.kind, span.attributes, parent, span.start_ns, redactor
                )
                parents[key], span.parent_id = ids, parent and f"{parent.span_id:016x}"
                span.trace_id, span.span_id = f"{ids.trace_id:032x}", f"{ids.span_id:016x}"
            replayed[id(span)] = live
        for span in spans:
            if id(span) in replayed:
                live = replayed[id(span)]
                tracer.deliver(span, route, live and live.end)
