"""Only a wrong argument may make `init()` raise."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import runspan
from tests.conftest import Backend
from tests.support import programs
from tests.support.otlp_receiver import attributes_of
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


def test_a_bare_tracer_patches_nothing():
    program = """
        import signal, threading, openai, runspan
        from opentelemetry import trace
        def look():
            owners = signal, threading.Thread, openai._base_client.SyncAPIClient, trace.ProxyTracer
            return [id(value) for owner in owners for value in vars(owner).values()]
        before = look()
        with runspan.Tracer(exporters=[runspan.SpanStore()]).run("support"):
            print(look() == before, trace.get_current_span().get_span_context().is_valid)
    """
    assert programs.run(program).stdout == "True False\n"


@pytest.mark.parametrize("takes_timeout", [True, False])
def test_an_exporter_that_is_no_subclass_is_flushed(takes_timeout):
    class Buffering:
        export = print
        flush = (lambda self, timeout: False) if takes_timeout else (lambda self: False)

    assert not runspan.Tracer(exporters=[Buffering()]).flush()


def test_the_console_exporter_prints_each_span(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    monkeypatch.setenv("OTEL_CONFIG_FILE", "otel.yaml")
    program = """
        import runspan
        with runspan.init().run("support"):
            pass
    """
    done = programs.run(program)
    assert json.loads(done.stdout)["name"] == "invoke_agent support"
    assert done.stderr.count("OTEL_CONFIG_FILE is not supported") == 1
    assert programs.stored_names() == ["invoke_agent support"]


def test_a_samplers_attributes_and_trace_state_are_kept(otlp_receiver):
    (folder := Path("sampler-1.dist-info")).mkdir()
    (folder / "METADATA").write_text("Name: sampler\nVersion: 1")
    (folder / "entry_points.txt").write_text("[opentelemetry_traces_sampler]\nown = sampler:Own")
    sampler = """
        from opentelemetry.sdk.trace.sampling import Decision, SamplingResult
        from opentelemetry.trace import TraceState
        class Own(str):
            def should_sample(self, *_):
                state = TraceState([("ot", "th:8")])
                return SamplingResult(Decision.RECORD_AND_SAMPLE, {"rate": str(self)}, state)
    """
    programs.write(sampler, name="sampler.py")
    variables = {"OTEL_TRACES_SAMPLER": "own", "OTEL_TRACES_SAMPLER_ARG": "half"}
    variables["OTEL_EXPORTER_OTLP_ENDPOINT"] = otlp_receiver.url
    programs.run("import runspan; runspan.init().emit({'type': 'note'})", variables=variables)

    (span,) = otlp_receiver.spans
    assert (attributes_of(span)["rate"], span.trace_state) == ("half", "ot=th:8")
