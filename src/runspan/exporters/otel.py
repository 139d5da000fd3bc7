"""The sink that leads to OpenTelemetry backends."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.trace import SpanContext, TracerProvider

from runspan.exporters.base import Sink
from runspan.exporters.routes import LOCAL, Route
from runspan.guard import RunspanError, warn_once
from runspan.redaction.text import Redactor
from runspan.settings import otlp_endpoint, sdk_disabled
from runspan.spans import Span

if TYPE_CHECKING:
    from runspan.exporters.otlp_route import OtlpRoute
    from runspan.exporters.provider_route import ProviderRoute

_NO_PROVIDER = (trace.ProxyTracerProvider, trace.NoOpTracerProvider)


def application_provider() -> TracerProvider | None:
    provider = trace.get_tracer_provider()
    return None if type(provider) in _NO_PROVIDER else provider


def _otlp_switched_off() -> bool:
    exporters = (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").lower()
    return sdk_disabled() or "otlp" not in exporters


class _DeadEnd(Route):
    """Refuses each span, so that the tracer counts it and says why."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def close(self, span: Span, context: SpanContext, live: Any) -> None:
        raise RunspanError(self._reason)


class OTelExporter(Sink):
    """Uses the application's tracer provider if there is one, else OTLP as `OTEL_*` says.

    `carrier_provider` is asked for trace headers when an outermost span starts with none.
    """

    optional = False
    """Set by `init()`, for which having nowhere to export to is no fault."""
    stand_in: Sink | None = None
    """A sink that takes only the spans that are not exported."""

    def __init__(
        self, tracer_name: str = "runspan", *, carrier_provider: Callable[[], object] | None = None
    ) -> None:
        self.carrier_provider = carrier_provider
        self._tracer_name = tracer_name
        self._joined: ProviderRoute | None = None
        self._masking: set[Redactor | None] = set()
        self._otlp: OtlpRoute | None = None
        self._without_provider: Route | None = None

    def route(self, redactor: Redactor | None, provider: TracerProvider | None = None) -> Route:
        """Asked as each outermost span starts, since the application may set a provider late."""
        provider = provider or application_provider()
        if provider is None:
            return self._without_provider or self._connect()
        if self._joined is None or self._joined.provider is not provider:
            from runspan.exporters.provider_route import ProviderRoute

            self._joined, self._masking = ProviderRoute(provider, self._tracer_name), set()
        if redactor not in self._masking:
            self._joined.mask_with(redactor)
            self._masking.add(redactor)
        return self._joined

    def _connect(self) -> Route:
        route: Route
        if _otlp_switched_off():
            route = LOCAL
        elif otlp_endpoint() is None:
            route = _DeadEnd("no tracer provider is set, and no OTEL_EXPORTER_OTLP_ENDPOINT")
        else:
            from runspan.exporters.otlp_route import OtlpRoute

            try:
                route = self._otlp = OtlpRoute(self, self._tracer_name)
            except RunspanError as error:
                warn_once(f"{type(self).__name__} failed: {error}")  # as the tracer will word it
                route = _DeadEnd(str(error))
        if self.optional and not route.exported:
            route = LOCAL
        self._without_provider = route
        return route

    @property
    def dropped(self) -> int:  # type: ignore[override]
        return self._otlp.batcher.dropped if self._otlp else 0

    def flush(self, timeout: float) -> bool:
        routes = [route for route in (self._otlp, self._joined) if route is not None]
        flushed = [route.flush(timeout / len(routes)) for route in routes]
        return all(flushed)

    def close(self) -> None:
        """The application's provider is left running."""
        if self._otlp is not None:
            self._otlp.batcher.close()
