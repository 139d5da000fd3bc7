"""`init()`: the one line that a user adds."""

from contextlib import suppress
from typing import Any

from opentelemetry.trace import TracerProvider

from runspan.budget import books
from runspan.endings import abrupt, sigterm
from runspan.exporters.base import Sink
from runspan.exporters.memory import MemoryExporter
from runspan.exporters.otel import OTelExporter, application_provider
from runspan.guard import contain
from runspan.instrumentation import aws_lambda, patching, registry
from runspan.pipeline.delivery import Pipeline
from runspan.recording import context
from runspan.settings import sdk_disabled
from runspan.spans import resource_of
from runspan.tracer import Tracer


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
        tracer.resource = resource_of(tracer.cleaner.name(service_name))
    make_default(tracer)
    _keep_budgets_beside_store(tracer)
    _hook_endings()
    if instrument:
        registry.instrument()
    else:
        patching.install(registry.OPENTELEMETRY)
    return tracer


def make_default(tracer: Pipeline) -> None:
    context.default_tracer, tracer.is_default = tracer, True
    tracer.route()


def _hook_endings() -> None:
    try:
        abrupt.hook_os_exit()
        patching.install([aws_lambda.RUNTIME])
        sigterm.hook()
    except Exception as error:
        contain("preparing for the end of the process", error)


def _keep_budgets_beside_store(tracer: Tracer) -> None:
    """And where they are now, should the process change its working folder."""
    paths = [sink.path for sink in tracer.exporters if type(sink).__name__ == "SpanStore"]  # type: ignore[attr-defined]
    with suppress(OSError):
        books.folder = paths[0].parent if paths else books.DEFAULT_FOLDER.absolute()


def _default_exporters(provider: TracerProvider | None) -> list[Sink]:
    otel = OTelExporter()
    otel.optional = True
    sinks: list[Sink] = [MemoryExporter(), otel]
    try:
        if not sdk_disabled() and not otel.route(provider or application_provider()).exported:
            from runspan.exporters.store import SpanStore

            otel.fallback = store = SpanStore()
            sinks.append(store)
    except Exception as error:  # as when the working folder has been deleted
        contain("choosing between OpenTelemetry and the span store", error)
    return sinks


class Instrumentor:
    """What `opentelemetry-instrument` loads, once it has set up the application's provider."""

    def instrumentation_dependencies(self) -> tuple[str, ...]:
        return ()

    def instrument(self, *, tracer_provider: TracerProvider | None = None, **_: Any) -> None:
        if context.default_tracer is None:
            init(tracer_provider=tracer_provider)
        else:
            registry.instrument()

    def uninstrument(self, **_: Any) -> None:
        registry.uninstrument()
