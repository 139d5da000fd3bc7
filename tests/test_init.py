"""Only a wrong argument may make `init()` raise."""

from dataclasses import dataclass

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import runspan
from tests.conftest import Backend
from tests.support import programs
from tests.support.secrets import PASSWORD


@pytest.mark.contains_errors
def test_in_a_deleted_folder_it_warns_and_records_in_memory(tmp_path, monkeypatch, caplog):
    (folder := tmp_path / "gone").mkdir()
    monkeypatch.chdir(folder)
    folder.rmdir()

    tracer = runspan.init()
    programs.emit(tracer, "note")

    assert programs.types(tracer.events) == ["note"]
    assert "span store" in caplog.text


def test_a_provider_that_cannot_be_hashed_is_joined():
    @dataclass
    class Wrapper(trace.TracerProvider):
        inner: TracerProvider

        def get_tracer(self, *args, **kwargs):
            return self.inner.get_tracer(*args, **kwargs)

        def add_span_processor(self, processor):
            self.inner.add_span_processor(processor)

    backend = Backend()
    trace.set_tracer_provider(Wrapper(backend.provider))
    with runspan.init().run("support"):
        backend.tracer.start_span("query", attributes={"password": PASSWORD}).end()

    assert [span.name for span in backend.spans] == ["query", "invoke_agent support"]
    assert PASSWORD not in backend.text()


@pytest.mark.parametrize(
    "variable", ["OTEL_PROPAGATORS", "OTEL_TRACES_SAMPLER", "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"]
)
def test_a_setting_that_names_nothing_stops_no_run(variable):
    program = """
        import runspan
        runspan.init()
        with runspan.run("support", trace_carrier=f"00-{'a' * 32}-{'b' * 16}-01"):
            print(runspan.current_trace_carrier()["traceparent"])
    """
    assert "a" * 32 in programs.run(program, variables={variable: "absent"}).stdout
