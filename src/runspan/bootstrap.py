"""`init()`: the one line that a user adds."""

from typing import Any

from opentelemetry.trace import TracerProvider

from runspan.exporters.base import Sink
from runspan.exporters.memory import MemoryExporter
from runspan.exporters.otel import OTelExporter
from runspan.guard import contain
from runspan.instrumentation import patching, registry
from runspan.recording import context
from runspan.recording.tracer import Tracer
from runspan.settings import sdk_disabled


def init(
    *, service_name: str | None = None, instrument: bool = True, **tracer_options: Any
) -> Tracer:
    """Make the process's default tracer, and trace model clients as they are imported.

    Unless `exporters` says otherwise, spans go to memory, and to the application's tracer provider,
    else the OTLP endpoint in the environment, else the span store. A later call replaces it.
    """
    if tracer_options.get("exporters") is None:
        tracer_options["exporters"] = _default_exporters(tracer_options.get("tracer_provider"))
    tracer = Tracer(**tracer_options)
    if service_name is not None:
        tracer.service_name = tracer.cleaner.name(service_name)
    context.default_tracer = tracer
    if instrument:
        _instrument()
    return tracer


def _default_exporters(provider: TracerProvider | None) -> list[Sink]:
    otel = OTelExporter()
    otel.optional = True
    sinks: list[Sink] = [MemoryExporter(), otel]
    if not sdk_disabled() and not otel.route(None, provider).exported:
        from runspan.exporters.store import SpanStore

        try:
            otel.stand_in = store = SpanStore()
            sinks.append(store)
        except OSError as error:  # the working folder has been deleted
            contain("making the span store", error)
    return sinks


def instrument() -> None:
    """Patch each supported client and framework, now or when it is imported. Safe to repeat."""
    patching.install(registry.INTEGRATIONS)


_instrument = instrument


def uninstrument() -> None:
    """Undo `instrument()`. Runs, tools and steps are still recorded."""
    patching.uninstall()


class Instrumentor:
    """What `opentelemetry-instrument` loads, once it has set up the application's provider."""

    def instrumentation_dependencies(self) -> tuple[str, ...]:
        return ()

    def instrument(self, *, tracer_provider: TracerProvider | None = None, **_: Any) -> None:
        if context.default_tracer is None:
            init(tracer_provider=tracer_provider)
        else:
            instrument()

    def uninstrument(self, **_: Any) -> None:
        uninstrument()
