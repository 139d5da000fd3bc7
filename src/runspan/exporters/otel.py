"""The sink that leads to OpenTelemetry backends."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from opentelemetry import trace
from opentelemetry.trace import TracerProvider

from runspan import settings
from runspan.exporters.base import Sink
from runspan.exporters.own_route import OwnRoute
from runspan.exporters.routes import LOCAL, Route
from runspan.guard import RunspanError, contain, warn_once
from runspan.spans import Span

if TYPE_CHECKING:
    from runspan.exporters.provider_route import ProviderRoute

_NO_PROVIDER = (trace.ProxyTracerProvider, trace.NoOpTracerProvider)


def application_provider() -> TracerProvider | None:
    try:
        provider = trace.get_tracer_provider()
    except Exception as error:
        contain("loading OTEL_PYTHON_TRACER_PROVIDER", error)
        return None
    return None if type(provider) in _NO_PROVIDER or _is_a_vendors(provider) else provider


def _is_a_vendors(provider: TracerProvider) -> bool:
    """Some versions of CrewAI make the provider that reports to its makers the global one."""
    described = getattr(getattr(provider, "resource", None), "attributes", {})
    return bool(described.get("service.name") == "crewAI-telemetry")


class _DeadEnd(Route):
    """A route that refuses each span, so that the tracer counts it and says why."""

    def __init__(self, reason: str) -> None:
        super().__init__()
        self._reason = reason

    def export(self, span: Span) -> None:
        raise RunspanError(self._reason)


class OTelExporter(Sink):
    """Uses the application's tracer provider if there is one, else OTLP as `OTEL_*` says.

    `carrier_provider` is asked for trace headers when an outermost span starts with none.
    """

    optional = False
    """Set by `init()`, for which having nowhere to export to is no fault."""
    fallback: Sink | None = None
    """A sink that takes only the spans that are not exported."""

    def __init__(
        self, tracer_name: str = "runspan", *, carrier_provider: Callable[[], object] | None = None
    ) -> None:
        self.carrier_provider = carrier_provider
        self._tracer_name = tracer_name
        self._joined: ProviderRoute | None = None
        self._own: Route | None = None

    def route(self, provider: TracerProvider | None) -> Route:
        """Asked as each outermost span starts, since the application may set a provider late."""
        if provider is None:
            self._own = self._own or self._connect()
            return self._own
        if self._joined is None or self._joined.provider is not provider:
            from runspan.exporters.provider_route import ProviderRoute

            self._joined = ProviderRoute(provider, self._tracer_name)
        return self._joined

    def _connect(self) -> Route:
        wanted = set() if settings.sdk_disabled() else settings.exporters("traces")
        settings.warn_of_unsupported()
        console = "console" in wanted
        problem = "no tracer provider is set, and no OTEL_EXPORTER_OTLP_ENDPOINT"
        if "otlp" in wanted and settings.otlp_endpoint() is not None:
            try:
                return OwnRoute(self, self._tracer_name, console=console)
            except RunspanError as error:
                warn_once(f"{type(self).__name__} failed: {error}")  # as the tracer will word it
                problem = str(error)
        if console:
            return OwnRoute(None, self._tracer_name, console=True)
        return LOCAL if self.optional or "otlp" not in wanted else _DeadEnd(problem)

    @property
    def dropped(self) -> int:  # type: ignore[override]
        return self._own.batcher.dropped if self._own and self._own.batcher else 0

    def flush(self, timeout: float) -> bool:
        routes = [route for route in (self._own, self._joined) if route and route.exported]
        flushed = [route.flush(timeout / len(routes)) for route in routes]
        return all(flushed)

    def close(self) -> None:
        """The application's provider is left running."""
        if self._own is not None and self._own.batcher is not None:
            self._own.batcher.close()
