"""How each tracer is switched on, as its own documentation says. Runs inside its venv.

Each exports over OTLP/HTTP to OTEL_EXPORTER_OTLP_ENDPOINT, and returns its flush function.
"""

import os
from importlib import import_module

CLASS_NAMES = {"openai": "OpenAIInstrumentor", "anthropic": "AnthropicInstrumentor"}


def stock_provider():
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider


def _instrument(package, sdk, **options):
    provider = stock_provider()
    instrumentor = getattr(import_module(f"{package}.{sdk}"), CLASS_NAMES[sdk])()
    instrumentor.instrument(tracer_provider=provider, **options)
    return provider.force_flush


def official(sdk, content):
    mode = "SPAN_ONLY" if content else "NO_CONTENT"
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = mode
    return _instrument("opentelemetry.instrumentation.genai", sdk)


def openinference(sdk, content):
    from openinference.instrumentation import TraceConfig

    config = TraceConfig(hide_inputs=not content, hide_outputs=not content)
    return _instrument("openinference.instrumentation", sdk, config=config)


def openllmetry(sdk, content):
    os.environ["TRACELOOP_TRACE_CONTENT"] = str(content).lower()
    return _instrument("opentelemetry.instrumentation", sdk)


def logfire(sdk, content):
    import logfire

    logfire.configure(send_to_logfire=False, console=False, metrics=False)
    getattr(logfire, f"instrument_{sdk}")()
    return logfire.force_flush


def official_floor(sdk, content):
    """No tracer: one stock span of eleven fixed attributes a request, and nothing read."""
    provider = stock_provider()
    start_span = provider.get_tracer("floor").start_span
    attributes = {f"gen_ai.attribute_{number}": "value" for number in range(11)}
    base = import_module(f"{sdk}._base_client").BaseClient
    build_request = base._build_request

    def traced(*args, **kwargs):
        with start_span("chat", attributes=attributes):
            return build_request(*args, **kwargs)

    base._build_request = traced
    return provider.force_flush


def runspan(sdk, content):
    """Redaction and cost are on, as by default. No peer is set up to export metrics."""
    os.environ["OTEL_METRICS_EXPORTER"] = "none"
    return runspan_with_metrics(sdk, content)


def runspan_with_metrics(sdk, content):
    import runspan

    return runspan.init(capture_content=content).flush


def runspan_on_provider(sdk, content):
    """On the same stock provider and batch processor as the peers."""
    import runspan

    provider = stock_provider()
    runspan.init(capture_content=content, tracer_provider=provider)
    return provider.force_flush


def runspan_with_meter_provider(sdk, content):
    from opentelemetry import metrics
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader

    metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))
    return runspan_with_metrics(sdk, content)


def runspan_with_store(sdk, content):
    del os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"]
    return runspan_with_metrics(sdk, content)
