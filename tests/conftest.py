import os
import signal

import pytest
from hypothesis import settings
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.util._once import Once

import runspan
from runspan import guard, process
from runspan.budget import books
from runspan.recording import context
from tests.support.model_server import ModelServer
from tests.support.otlp_receiver import OtlpReceiver

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

# A shell's background job ignores SIGINT, and so would every program that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Nothing here may call home, or follow the developer's own settings.
for variable in [
    name for name in os.environ if name.startswith(("OTEL_", "RUNSPAN_BUDGET")) or "API_KEY" in name
]:
    del os.environ[variable]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    HF_ENDPOINT="http://127.0.0.1:1",
    HF_HUB_DISABLE_TELEMETRY="1",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_OFFLINE_MODE="true",
    LANGSMITH_TRACING="false",
)


@pytest.fixture(autouse=True)
def clean_process(request, tmp_path, monkeypatch):
    """Each test gets an empty folder and no global state, and fails on a swallowed error."""
    monkeypatch.chdir(tmp_path)
    guard.swallowed.clear()
    guard._logged.clear()
    yield
    process.run_deferred()
    if context.default_tracer is not None:
        context.default_tracer.close()
    context.default_tracer = None
    runspan.uninstrument()
    books.folder = books.DEFAULT_FOLDER
    trace._TRACER_PROVIDER, trace._TRACER_PROVIDER_SET_ONCE = None, Once()
    if not request.node.get_closest_marker("contains_errors"):
        assert not guard.swallowed, "runspan swallowed an error of its own"


@pytest.fixture
def tracer():
    """The default tracer, with memory alone, and clients patched."""
    return runspan.init(exporters=[runspan.MemoryExporter()])


class Backend:
    """An application's own provider and exporter."""

    def __init__(self, **options):
        self.exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False, **options)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = self.provider.get_tracer("application")

    @property
    def spans(self):
        process.run_deferred()
        return list(self.exporter.get_finished_spans())

    def span(self, name):
        (found,) = [span for span in self.spans if span.name == name]
        return found

    def text(self):
        return "".join(span.to_json() for span in self.spans)


@pytest.fixture
def backend():
    """The application has set a global provider."""
    backend = Backend()
    trace.set_tracer_provider(backend.provider)
    return backend


@pytest.fixture
def model_server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def otlp_receiver():
    with OtlpReceiver() as receiver:
        yield receiver
