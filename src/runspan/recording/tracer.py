"""A tracer: one set of redaction rules and prices, and the sinks that its spans go to."""

from __future__ import annotations

import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from opentelemetry.trace import TracerProvider

from runspan import conventions as names
from runspan import process
from runspan.events import summary
from runspan.events.flat import Event, to_event
from runspan.exporters.base import Sink, SpanSink, TraceExporter
from runspan.exporters.memory import MemoryExporter
from runspan.exporters.otel import OTelExporter
from runspan.exporters.routes import LOCAL, Route
from runspan.guard import contain, within
from runspan.metrics.choice import MeterChoice
from runspan.recording import runs
from runspan.recording.carriers import trace_headers
from runspan.recording.context import DETACHED, Resumable, current_frame
from runspan.recording.free_steps import record_event
from runspan.recording.step import Step
from runspan.redaction.text import redactor_for
from runspan.redaction.values import Cleaner
from runspan.spans import Span
from runspan.usage.prices import PriceBook

_CAPTURE_VARIABLES = (
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT",
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT",
)
_CAPTURE_VALUES = ("span_only", "span_and_event", "true")


class Tracer:
    """Touches nothing of the application's unless it holds an `OTelExporter` or gets a provider."""

    def __init__(
        self,
        *,
        exporters: Iterable[Sink] | None = None,
        redact: bool = True,
        max_value_len: int = 200,
        strict: bool = False,
        extra_secret_keys: Iterable[str] = (),
        extra_secret_patterns: Iterable[str | re.Pattern[str]] = (),
        capture_content: bool | None = None,
        prices: Mapping[str, Mapping[str, float]] | None = None,
        tracer_provider: TracerProvider | None = None,
    ) -> None:
        if type(max_value_len) is not int or max_value_len < 0:
            raise ValueError(f"max_value_len must be a whole number, not {max_value_len!r}")
        redactor = redactor_for(extra_secret_keys or (), extra_secret_patterns or ())
        self.cleaner = Cleaner(redactor if redact else None, max_value_len)
        self.prices = PriceBook(prices)
        self.strict = strict
        self.capture_content = _capture_asked_for() if capture_content is None else capture_content
        self.service_name = os.environ.get("OTEL_SERVICE_NAME") or None
        sinks: list[Sink] = [MemoryExporter()] if exporters is None else list(exporters)
        otel = [sink for sink in sinks if isinstance(sink, OTelExporter)]
        if len(otel) > 1:
            raise ValueError("a Tracer takes one OTelExporter: a second would double every span")
        if tracer_provider is not None and not otel:
            otel = [OTelExporter()]
            sinks += otel
        self.exporters = tuple(sinks)
        self._otel, self._provider = otel[0] if otel else None, tracer_provider
        self._memory = next((sink for sink in sinks if isinstance(sink, MemoryExporter)), None)
        self._writers = [(sink, _writer(sink)) for sink in sinks if sink is not self._otel]
        self._span_sinks = [sink for sink in sinks if isinstance(sink, SpanSink)]
        self._refused: Counter[str] = Counter()
        self._lost_at_last_flush = 0
        self._metrics = MeterChoice(enabled=bool(otel))
        # Chosen now as well, so that no traced call waits for the imports.
        self._metrics.choose(getattr(self.join_provider(), "provider", None), self.service_name)

    def run(self, name: str, **options: Any) -> runs.RunBlock:
        """As `runspan.run`, with this tracer for the run and all its steps."""
        block = runs.run(name, **options)
        block.options.tracer = self
        return block

    def emit(self, event: Mapping[str, Any]) -> None:
        """Record a flat event as a span that ends now and is `latency_ms` wide."""
        record_event(event, current_frame(), self)

    @property
    def events(self) -> list[Event]:
        """What the first `MemoryExporter` holds."""
        return list(self._memory.events) if self._memory else []

    def summary(self) -> dict[str, Any]:
        return summary.summarize(self.events) | {
            "dropped": dict(self._dropped(self.exporters)),
            "dropped_uncleanable": self.cleaner.withheld,
        }

    def clear(self) -> None:
        """Forget the events in memory. Files are left alone."""
        process.run_deferred()
        for sink in self.exporters:
            if isinstance(sink, MemoryExporter):
                sink.clear()

    def __str__(self) -> str:
        return summary.listing(self.events)

    def flush(self, timeout: float = 5.0) -> bool:
        """Whether all spans and metrics since the last flush arrived, within `timeout` seconds."""
        process.run_deferred()
        deadline, flushed = time.monotonic() + timeout, True
        metrics_flushed = self._metrics.begin_flush(timeout)
        # Local sinks go first, so that a silent receiver cannot use up their time.
        for sink in sorted(self.exporters, key=lambda sink: sink is self._otel):
            left = max(0.0, deadline - time.monotonic())
            try:
                if _is_ours(getattr(sink, "flush", None)):
                    flushed &= sink.flush(left)
                elif isinstance(sink, Sink):
                    flushed &= within(left, partial(_flush_users_sink, sink, left))
            except Exception as error:
                flushed = False
                contain(f"flushing {type(sink).__name__}", error, strict=self.strict)
        flushed &= metrics_flushed()
        lasting = [sink for sink in self.exporters if not isinstance(sink, MemoryExporter)]
        lost, before = self._dropped(lasting).total(), self._lost_at_last_flush
        self._lost_at_last_flush = lost
        return flushed and lost <= before

    def close(self) -> None:
        """Deliver what is queued and release every sink. The application's provider runs on."""
        process.run_deferred()
        failures, finish_metrics = [], self._metrics.release()
        for sink in self.exporters:
            try:
                getattr(sink, "close", lambda: None)()
            except Exception as error:
                failures.append((type(sink).__name__, error))
        finish_metrics()
        for name, failure in failures:
            contain(f"closing {name}", failure, strict=self.strict)

    def _dropped(self, sinks: Iterable[Sink]) -> Counter[str]:
        dropped = self._refused.copy()
        for sink in sinks:
            dropped[type(sink).__name__] += sink.dropped if isinstance(sink, Sink) else 0
        return +dropped

    def join_provider(self) -> Route:
        """The route for spans that start now. From here on, its provider's spans are masked."""
        return self._otel.route(self.cleaner.redactor, self._provider) if self._otel else LOCAL

    def begin_trace(self) -> Route:
        for sink in self._span_sinks:
            sink.prepare()
        route = self.join_provider()
        if (
            meter := self._metrics.choose(getattr(route, "provider", None), self.service_name)
        ) is not None:
            meter.prepare(self._metrics)
        return route

    def ask_for_headers(self) -> dict[str, str] | None:
        if self._otel is None or self._otel.carrier_provider is None:
            return None
        try:
            return trace_headers(self._otel.carrier_provider())
        except Exception as error:
            contain("carrier_provider", error, strict=self.strict)
            return None

    def deliver(self, span: Span, step: Step) -> None:
        """Hand a finished span to every sink, whichever of them fail."""
        failures = []
        if step.route is not LOCAL and step.context is not None:
            try:
                step.route.close(span, step.context, step.live)
            except Exception as error:
                failures.append((type(self._otel).__name__, error))
        unneeded = self._otel.stand_in if self._otel and step.route.exported else None
        for sink, write in self._writers:
            try:
                if sink is not unneeded:
                    write(span)
            except Exception as error:
                failures.append((type(sink).__name__, error))
        if (meter := self._metrics.meter) is not None:
            try:
                meter.measure(span, step.run.attributes.get(names.AGENT_NAME) if step.run else None)
            except Exception as error:
                failures.append(("metrics", error))
        if failures:
            self._refused.update(name for name, _ in failures)
            for name, failure in failures:
                contain(name, failure, strict=self.strict)


def _capture_asked_for() -> bool:
    values = (os.environ.get(variable, "").strip().lower() for variable in _CAPTURE_VARIABLES)
    return any(value in _CAPTURE_VALUES for value in values)


def _is_ours(method: object) -> bool:
    return (getattr(method, "__module__", None) or "").startswith("runspan.")


def _flush_users_sink(sink: Sink, timeout: float) -> bool:
    with Resumable(DETACHED):
        return sink.flush(timeout) is not False


def _writer(sink: Any) -> Callable[[Span], None]:
    if isinstance(sink, SpanSink):
        return sink.export_span
    if isinstance(sink, type) or not callable(getattr(sink, "export", None)):
        raise TypeError(f"{sink!r} is no exporter: pass an instance that has export(event)")
    if isinstance(sink, MemoryExporter) and _is_ours(sink.export):
        return sink.export_span
    return partial(_write_event if _is_ours(sink.export) else _write_detached, sink)


def _write_event(sink: TraceExporter, span: Span) -> None:
    if (event := to_event(span)) is not None:
        sink.export(event)


def _write_detached(sink: TraceExporter, span: Span) -> None:
    # A user's exporter may itself call a traced client, and must not be told of that in turn.
    with Resumable(DETACHED):
        _write_event(sink, span)
