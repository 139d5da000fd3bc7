"""A tracer's rules, and the sinks to which it hands each finished span."""

import inspect
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from opentelemetry.trace import TracerProvider

from runspan import conventions as names
from runspan import process
from runspan.events.flat import to_event
from runspan.exporters.base import Sink, SpanSink
from runspan.exporters.memory import MemoryExporter
from runspan.exporters.otel import OTelExporter, application_provider
from runspan.exporters.routes import HIDDEN, LOCAL, Route
from runspan.guard import contain, within
from runspan.metrics.choice import MeterChoice
from runspan.redaction.echoes import environment
from runspan.redaction.spans import MAX_TEXT_LEN
from runspan.redaction.text import redactor_for
from runspan.redaction.values import Cleaner
from runspan.spans import Span, resource_of
from runspan.usage.prices import PriceBook

_CAPTURE_VARIABLES = (
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT",
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT",
)
_CAPTURE_VALUES = ("span_only", "span_and_event", "true")


class Pipeline:
    """What steps need of a `Tracer`: how to clean and price a span, and where it goes."""

    is_default = False
    """The process's default tracer takes in other libraries' spans, whatever its sinks."""
    listener: Any = None
    """Is told of the spans on each provider that this joins."""
    outside_runs: Callable[[], AbstractContextManager[Any]] = nullcontext
    """A block for a user's exporter, whose own calls must be neither recorded nor limited."""

    def __init__(
        self,
        *,
        exporters: Iterable[Sink] | None = None,
        redact: bool = True,
        max_value_len: int = 200,
        strict: bool = False,
        extra_secret_keys: Iterable[str] = (),
        extra_secret_patterns: Iterable[str | re.Pattern[str]] = (),
        redact_personal: bool = False,
        mask: Callable[[str], str] | None = None,
        capture_content: bool | None = None,
        prices: Mapping[str, Mapping[str, float]] | None = None,
        tracer_provider: TracerProvider | None = None,
    ) -> None:
        if type(max_value_len) is not int or max_value_len < 0:
            raise ValueError(f"max_value_len must be a whole number, not {max_value_len!r}")
        if not redact and (redact_personal or mask is not None):
            raise ValueError(
                "redact=False turns off redact_personal and mask too: drop one of them"
            )
        redactor = redactor_for(
            extra_secret_keys or (), extra_secret_patterns or (), redact_personal, mask
        )
        self.prices = PriceBook(prices)
        self.strict = strict
        self.capture_content = _capture_asked_for() if capture_content is None else capture_content
        content_len = MAX_TEXT_LEN if self.capture_content else 0
        self.cleaner = Cleaner(redactor if redact else None, max_value_len, content_len)
        self.resource = resource_of(os.environ.get("OTEL_SERVICE_NAME"))

        sinks: list[Sink] = [MemoryExporter()] if exporters is None else list(exporters)
        otel = [sink for sink in sinks if isinstance(sink, OTelExporter)]
        if len(otel) > 1:
            raise ValueError("a Tracer takes one OTelExporter: a second would double every span")
        if tracer_provider is not None and not otel:
            otel = [OTelExporter()]
            sinks += otel
        self.exporters = tuple(sinks)
        self.otel, self._provider = otel[0] if otel else None, tracer_provider
        self._writers = [
            (sink, _writer(sink, type(self).outside_runs))
            for sink in sinks
            if sink is not self.otel
        ]
        self._span_sinks = [sink for sink in sinks if isinstance(sink, SpanSink)]
        self._refused: Counter[str] = Counter()
        self._lost_at_last_flush = 0
        self._metrics = MeterChoice(enabled=bool(otel))
        # Chosen now as well, so that no traced call waits for the imports.
        self._metrics.choose(self.route().provider, self.service_name)

    @property
    def service_name(self) -> str | None:
        return self.resource.get(names.SERVICE_NAME)

    def route(self) -> Route:
        """The route for spans that start now. From here on, its provider's spans are followed."""
        if self.otel is None and not self.is_default:
            return HIDDEN
        try:
            if (provider := self._provider or application_provider()) is not None:
                self._join(provider)
            if self.otel is not None:
                return self.otel.route(provider)
            return LOCAL if provider is None else HIDDEN
        except Exception as error:
            self.contain("joining OpenTelemetry", error)
            return HIDDEN

    def _join(self, provider: TracerProvider) -> None:
        from runspan.exporters.guest import guest_on

        if (guest := guest_on(provider)) is not None:
            guest.listener = self.listener
            if self.otel is not None and self.cleaner.redactor is not None:
                guest.mask_with(self.cleaner.redactor)

    def begin_trace(self) -> Route:
        """The route for an outermost span. Its end may come too late to start a sink's thread."""
        environment.read_if_resized()
        for sink in self._span_sinks:
            sink.prepare()
        route = self.route()
        if (meter := self._metrics.choose(route.provider, self.service_name)) is not None:
            meter.prepare(self._metrics)
        return route

    def deliver(
        self,
        span: Span,
        route: Route,
        export: Callable[[Span], None] | None = None,
        agent: str | None = None,
    ) -> None:
        """Hand a clean, finished span to every sink, whichever of them fail.

        `export` stands in for the route's own. `agent` names the span's run in metrics.
        """
        failures = []
        try:
            (export or route.export)(span)
        except Exception as error:
            failures.append((type(self.otel).__name__, error))
        unneeded = self.otel.fallback if self.otel and route.exported else None
        for sink, write in self._writers:
            try:
                if sink is not unneeded:
                    write(span)
            except Exception as error:
                failures.append((type(sink).__name__, error))
        meter = self._metrics.meter
        # A library that makes spans measures them too, into the application's meter provider.
        if meter and (span.scope is None or not meter.is_shared):
            try:
                if names.COUNTED_BY not in span.attributes:
                    meter.measure(span, agent)
            except Exception as error:
                failures.append(("metrics", error))
        if failures:
            self._refused.update(name for name, _ in failures)
            for name, failure in failures:
                self.contain(name, failure)

    def contain(self, activity: str, error: Exception) -> None:
        contain(activity, error, strict=self.strict)

    def flush(self, timeout: float = 5.0) -> bool:
        """Whether all spans and metrics since the last flush arrived, within `timeout` seconds."""
        process.run_deferred()
        deadline, flushed = time.monotonic() + timeout, True
        metrics_flushed = self._metrics.begin_flush(timeout)
        # Local sinks go first, so that a silent receiver cannot use up their time.
        for sink in sorted(self.exporters, key=lambda sink: sink is self.otel):
            left, flush = max(0.0, deadline - time.monotonic()), getattr(sink, "flush", None)
            try:
                if _is_ours(flush):
                    flushed &= sink.flush(left)
                elif flush is not None:
                    flushed &= within(left, partial(self._flush_users_sink, flush, left))
            except Exception as error:
                flushed = False
                self.contain(f"flushing {type(sink).__name__}", error)
        flushed &= metrics_flushed()
        lasting = [sink for sink in self.exporters if not isinstance(sink, MemoryExporter)]
        lost, before = self.dropped(lasting).total(), self._lost_at_last_flush
        self._lost_at_last_flush = lost
        return flushed and lost <= before

    def _flush_users_sink(self, flush: Callable[..., object], timeout: float) -> bool:
        with type(self).outside_runs():
            return (flush(timeout) if inspect.signature(flush).parameters else flush()) is not False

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
            self.contain(f"closing {name}", failure)

    def dropped(self, sinks: Iterable[Sink]) -> Counter[str]:
        """How many records each of `sinks` has lost or refused, by the name of its class."""
        dropped = self._refused.copy()
        for sink in sinks:
            if type(lost := getattr(sink, "dropped", 0)) is int:
                dropped[type(sink).__name__] += lost
        return +dropped


def _capture_asked_for() -> bool:
    values = (os.environ.get(variable, "").strip().lower() for variable in _CAPTURE_VARIABLES)
    return any(value in _CAPTURE_VALUES for value in values)


def _is_ours(method: object) -> bool:
    return (getattr(method, "__module__", None) or "").startswith("runspan.")


def _writer(sink: Any, outside_runs: Callable[[], Any]) -> Callable[[Span], None]:
    if isinstance(sink, SpanSink):
        return sink.export_span
    if isinstance(sink, type) or not callable(getattr(sink, "export", None)):
        raise TypeError(f"{sink!r} is no exporter: pass an instance that has export(event)")
    if isinstance(sink, MemoryExporter) and _is_ours(sink.export):
        return sink.export_span
    block = nullcontext if _is_ours(sink.export) else outside_runs

    def write(span: Span) -> None:
        if (event := to_event(span)) is not None:
            with block():
                sink.export(event)

    return write
