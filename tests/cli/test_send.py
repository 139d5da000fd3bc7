import json
import os
import time
from datetime import datetime
from pathlib import Path
from unittest import mock

import pytest

import runspan
from runspan.cli import send
from runspan.cli.main import main
from runspan.devtools import open_source
from tests.support import secrets
from tests.support.otlp_receiver import attributes_of
from tests.support.receivers import Answer, ClosedPort, HttpReceiver


@pytest.fixture(autouse=True)
def own_environment():
    with mock.patch.dict(os.environ):
        yield


@runspan.tool
def refund(order):
    raise LookupError(f"no order {order}")


def record(*sinks, name="support", steps=1):
    tracer = runspan.init(service_name="shop", exporters=sinks or [runspan.SpanStore()])
    with runspan.run(name) as run:
        for _ in range(steps):
            run.record("llm_call", model="gpt-4o-mini", latency_ms=250)
        with pytest.raises(LookupError):
            refund(17)
    tracer.close()
    return run


def identity(span):
    return span.trace_id, span.span_id, span.parent_id or "", span.name, span.start_ns, span.end_ns


def received(receiver):
    return sorted(
        (
            *(span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()),
            *(span.name, span.start_time_unix_nano, span.end_time_unix_nano),
        )
        for span in receiver.spans
    )


def test_every_stored_run_is_sent_with_its_ids_and_times(otlp_receiver, capsys):
    runs = [record(), record(name="billing")]

    assert main(["send", "--endpoint", otlp_receiver.url]) == 0

    assert capsys.readouterr().out == "Sent 6 spans.\n"
    assert received(otlp_receiver) == sorted(identity(span) for run in runs for span in run.spans)
    tool = next(span for span in otlp_receiver.spans if span.name == "execute_tool refund")
    assert (tool.status.code, tool.events[0].name) == (2, "exception")
    assert attributes_of(otlp_receiver.resource_spans[0].resource)["service.name"] == "shop"


def test_runs_are_chosen_by_the_start_of_their_ids(otlp_receiver):
    wanted, _ = record(), record()
    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = otlp_receiver.url
    assert main(["send", wanted.run_id[:8], wanted.run_id]) == 0
    assert received(otlp_receiver) == sorted(map(identity, wanted.spans))


def test_runs_are_chosen_by_time(otlp_receiver, capsys):
    record()
    since = datetime.now().isoformat()
    command = ["send", "--since", since, "--endpoint", otlp_receiver.url]
    assert main(command) == 1
    assert "holds no such runs" in capsys.readouterr().err
    later = record(steps=0)
    assert main(command) == 0
    assert received(otlp_receiver) == sorted(map(identity, later.spans))


def test_json_follows_the_specification_and_reads_back(capsys):
    run = record()
    assert main(["send", "--json"]) == 0

    text = capsys.readouterr().out
    spans = json.loads(text)["resourceSpans"][0]["scopeSpans"][0]["spans"]
    assert {span["traceId"] for span in spans} == {run.otel_trace_id}
    assert {span["spanId"] for span in spans} == {span.span_id for span in run.spans}
    assert {(span["kind"], span["status"].get("code")) for span in spans} == {
        (1, None),
        (3, None),
        (1, 2),
    }
    with open_source(text) as source:
        assert sorted(map(identity, source.load().spans)) == sorted(map(identity, run.spans))


def test_events_without_ids_or_times_become_a_masked_trace_that_ends_now(otlp_receiver):
    events = [
        {"type": "llm_call", "model": "m", "latency_ms": 100, "run_id": "r1"},
        {"type": "tool_call", "tool": "t", "result": secrets.OPENAI_KEY, "run_id": "r1"},
    ]
    Path("old.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    before = time.time_ns()

    assert main(["send", "old.jsonl", "--endpoint", otlp_receiver.url]) == 0

    run, call, tool = otlp_receiver.spans
    assert call.parent_span_id == tool.parent_span_id == run.span_id
    assert call.trace_id == tool.trace_id == run.trace_id
    assert call.end_time_unix_nano - call.start_time_unix_nano == 100_000_000
    assert before <= run.end_time_unix_nano <= time.time_ns()
    assert secrets.OPENAI_KEY[8:].encode() not in otlp_receiver.bodies[0][1]


def test_a_receiver_with_a_small_limit_gets_everything(otlp_receiver):
    record(steps=50)
    otlp_receiver.max_bytes = 4000
    assert main(["send", "--endpoint", otlp_receiver.url]) == 0
    assert len(otlp_receiver.spans) == 52


@pytest.mark.parametrize("status", [401, 429])
def test_a_refusal_is_a_failure_that_names_its_cause(otlp_receiver, capsys, monkeypatch, status):
    monkeypatch.setattr(send, "_PATIENCE_SECONDS", 0.1)
    os.environ["OTEL_EXPORTER_OTLP_TIMEOUT"] = "0.5"
    record()
    otlp_receiver.status = status
    assert main(["send", "--endpoint", otlp_receiver.url]) == 1
    assert f"answered {status}" in capsys.readouterr().err


def test_a_passing_refusal_is_retried_and_a_final_one_stops_the_rest(capsys, caplog):
    record(steps=1100)
    with HttpReceiver(Answer(503), Answer(429, retry_after=0.1), Answer(), Answer(401)) as receiver:
        assert main(["send", "--endpoint", receiver.url]) == 1
    assert "; 512 spans had been sent" in capsys.readouterr().err
    assert (len(receiver.spans), len(receiver.arrivals), caplog.messages) == (512, 4, [])


def test_it_gives_up_on_a_closed_port_and_on_a_long_delay(capsys, monkeypatch):
    monkeypatch.setattr(send, "_PATIENCE_SECONDS", 0.1)
    record()
    with ClosedPort() as closed:
        assert main(["send", "--endpoint", f"http://127.0.0.1:{closed.port}"]) == 1
    assert "the connection to the OTLP endpoint failed" in capsys.readouterr().err
    with HttpReceiver(Answer(429, retry_after=600)) as receiver:
        assert main(["send", "--endpoint", receiver.url]) == 1
    assert len(receiver.arrivals) == 1


def test_spans_that_are_too_large_alone_count_as_rejected(otlp_receiver, capsys):
    record()
    otlp_receiver.max_bytes = 10
    assert main(["send", "--endpoint", otlp_receiver.url]) == 1
    assert "rejected 3 of 3 spans" in capsys.readouterr().err


def test_a_mistyped_endpoint_gets_its_remedy(otlp_receiver, capsys):
    record()
    assert main(["send", "--endpoint", otlp_receiver.url.removeprefix("http://")]) == 1
    assert "must start with http://" in capsys.readouterr().err
    otlp_receiver.status = 404
    assert main(["send", "--endpoint", f"{otlp_receiver.url}/v1/traces"]) == 1
    assert "so leave that out" in capsys.readouterr().err


def test_json_lets_no_control_code_through(capsys):
    record(name="a\x9b2J")
    assert main(["send", "--json"]) == 0
    assert "a\\u009b2J" in capsys.readouterr().out


def test_nowhere_to_send_and_nothing_to_send(otlp_receiver, capsys):
    assert main(["send"]) == 1
    assert "no endpoint" in capsys.readouterr().err
    assert main(["send", "--endpoint", otlp_receiver.url]) == 1
    assert "no runs are recorded" in capsys.readouterr().err
    assert otlp_receiver.bodies == []
