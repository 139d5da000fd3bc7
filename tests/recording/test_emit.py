import time

import pytest
from opentelemetry.trace import StatusCode

import runspan
from tests.support.model_server import USAGE


@pytest.fixture
def exporting(backend):
    return runspan.Tracer(exporters=[runspan.MemoryExporter(), runspan.OTelExporter()])


@pytest.mark.parametrize(
    ("latency", "width_ns"),
    [(1500, 1_500_000_000), (0.25, 250_000), (None, 0), (0, 0), (-5, 0), ("slow", 0), (True, 0)],
)
def test_latency_sets_the_width_exactly_and_the_span_ends_now(
    backend, exporting, latency, width_ns
):
    before = time.time_ns()
    exporting.emit({"type": "lookup", "latency_ms": latency})
    span = backend.span("lookup")
    assert span.end_time - span.start_time == width_ns
    assert before <= span.end_time <= time.time_ns()
    assert exporting.events[0]["latency_ms"] == latency


def test_known_types_become_standard_spans(backend, exporting):
    exporting.emit({"type": "llm_call", "model": "gpt-4o-mini", "usage": USAGE})
    exporting.emit({"type": "tool_call", "tool": "boom", "status": "error", "result": "no"})

    attributes = backend.span("chat gpt-4o-mini").attributes
    assert (attributes["gen_ai.operation.name"], attributes["gen_ai.usage.input_tokens"]) == (
        "chat",
        100,
    )
    assert exporting.events[0]["cost_usd"] == attributes["runspan.cost_usd"] == 0.000027
    status = backend.span("execute_tool boom").status
    assert (status.status_code, status.description) == (StatusCode.ERROR, "no")


def test_a_given_run_id_and_step_index_are_kept_whatever_they_look_like(tracer):
    run_id = "6de054ded8314eb09929b6d3c238037f"
    with runspan.run("support") as run:
        tracer.emit({"type": "a", "run_id": run_id, "step_index": 9})
        tracer.emit({"type": "b"})
    assert [(e["run_id"], e["step_index"]) for e in tracer.events] == [(run_id, 9), (run.run_id, 1)]


def test_the_event_is_copied_and_left_as_it_was(tracer):
    event = {"type": "note", "items": [{"password": "x"}]}
    tracer.emit(event)
    assert event == {"type": "note", "items": [{"password": "x"}]}
    event["items"].clear()
    assert tracer.events[0]["items"] == [{"password": "***"}]


@pytest.mark.contains_errors
def test_what_is_no_event_is_counted_and_strict_raises():
    tracer = runspan.Tracer()
    tracer.emit("note")
    assert (tracer.events, tracer.summary()["dropped_uncleanable"]) == ([], 1)
    with pytest.raises(TypeError, match="an event is a dict, not str"):
        runspan.Tracer(strict=True).emit("note")


def test_summary_listing_and_clear(tracer):
    tracer.emit({"type": "llm_call", "usage": USAGE, "latency_ms": 10})
    tracer.emit({"type": "llm_call", "usage": None, "latency_ms": 2.5})
    tracer.emit({"type": "note\n", "text": "two\nlines \x1b[31m"})

    assert tracer.summary() == {
        "events": 3,
        "by_type": {"llm_call": 2, "note\n": 1},
        "total_tokens": 120,
        "total_latency_ms": 12.5,
        "dropped": {},
        "dropped_uncleanable": 0,
    }
    assert len(str(tracer).splitlines()) == 3 and "\x1b" not in str(tracer)
    tracer.clear()
    assert (tracer.events, str(tracer)) == ([], "(no events)")


def test_a_steps_fields_can_grow_while_it_is_open(backend):
    tracer = runspan.init()
    with runspan.step("rag_retrieve", query="rain") as step:
        step.set(hits=3)
        step["api_key"] = "x"
    step.set(late=True)
    with pytest.raises(OSError), runspan.step("index"):
        raise OSError("disk")

    found, failed = tracer.events
    assert (found["query"], found["hits"], found["api_key"]) == ("rain", 3, "***")
    assert "late" not in found and found["latency_ms"] > 0
    assert backend.span("retrieval").attributes["gen_ai.retrieval.query.text"] == "rain"
    assert (failed["status"], failed["error_type"], failed["message"]) == (
        "error",
        "OSError",
        "disk",
    )


def test_init_again_replaces_the_default_and_doubles_nothing(backend, model_server):
    first, second = runspan.init(), runspan.init()
    model_server.openai().chat.completions.create(model="gpt-4o-mini", messages=[])
    assert (len(first.events), len(second.events), len(backend.spans)) == (0, 1, 1)


def test_a_large_field_crowds_out_neither_the_type_nor_the_fields_after_it(tracer):
    with runspan.run("support") as run:
        run.record("llm_call", messages=list(range(3000)), usage={"input_tokens": 5})
    tracer.emit({**dict.fromkeys(map(str, range(3000))), "type": "wide", "run_id": "mine"})
    assert run.usage.input_tokens == 5
    assert (tracer.events[1]["type"], tracer.events[1]["run_id"]) == ("wide", "mine")


def test_the_largest_latency_is_kept(tracer):
    tracer.emit({"type": "lookup", "latency_ms": 1.7e308})
    assert tracer.events[0]["latency_ms"] == 1.7e308
