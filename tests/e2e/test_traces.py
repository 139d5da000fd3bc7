"""Runs sent through the shipped Collector configurations, and read back from Jaeger."""

import os
import re
import subprocess
import sys
from urllib.request import Request

import pytest

import runspan
from tests.e2e import servers
from tests.e2e.jaeger_spans import ancestors
from tests.e2e.servers import COLLECTOR_CONFIG, TAIL_SAMPLING_CONFIG
from tests.support import programs


@pytest.fixture(scope="module")
def second_backend():
    """Stands where Tempo would."""
    with servers.rotel() as server:
        yield server


@pytest.fixture(scope="module")
def collector(jaeger, second_backend):
    with servers.collector(jaeger=jaeger, tempo=second_backend) as server:
        yield server


@pytest.fixture
def export_to(monkeypatch):
    def init(endpoint, protocol="http/protobuf"):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        return runspan.init(service_name="shop")

    return init


@runspan.tool
def refund(order):
    raise LookupError(f"no order {order}")


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
@pytest.mark.parametrize("first_stop", ["collector", "jaeger"])
def test_a_run_is_read_back_as_it_was_recorded(
    request, export_to, jaeger, second_backend, first_stop, protocol, caplog
):
    receiver = request.getfixturevalue(first_stop)
    tracer = export_to(receiver.otlp_grpc if protocol == "grpc" else receiver.otlp_http, protocol)
    with runspan.run("support") as run:
        run.record("llm_call", model="gpt-4o-mini", latency_ms=1234.5)
        with runspan.run("refunds") as inner, pytest.raises(LookupError):
            refund(17)

    # Jaeger by itself refuses the metrics, which is no failure and no cause for a log line.
    assert tracer.flush(30)
    assert caplog.messages == []
    call, outer, nested, tool = spans = jaeger.whole_run(run.otel_trace_id)
    assert [(span.name, span.parent_id, span.tags["run_id"], span.failed) for span in spans] == [
        ("chat gpt-4o-mini", outer.id, run.run_id, False),
        ("invoke_agent support", None, run.run_id, False),
        ("invoke_agent refunds", outer.id, inner.run_id, False),
        ("execute_tool refund", nested.id, inner.run_id, True),
    ]
    assert call.duration_us == 1_234_500
    assert {span.id: (span.start_us, span.duration_us) for span in spans} == {
        span.span_id: (span.start_ns // 1000, (span.end_ns - span.start_ns) // 1000)
        for span in run.spans + inner.spans
    }
    assert tool.tags["error.type"] == "LookupError"
    for run_id in (run.run_id, inner.run_id):
        assert jaeger.search("shop", {"run_id": run_id}) == [run.otel_trace_id]
    if first_stop == "collector":
        servers.wait_for(lambda: run.run_id in second_backend.log(), "the second backend")


def test_tail_sampling_keeps_whole_the_runs_that_matter(export_to, jaeger):
    settings = {"SAMPLING_DECISION_WAIT": "3s", "SAMPLING_SLOW_MS": "2000", "SAMPLING_PERCENT": "0"}
    configs = COLLECTOR_CONFIG, TAIL_SAMPLING_CONFIG
    with servers.collector(*configs, jaeger=jaeger, env=settings) as collector:
        tracer = export_to(collector.otlp_http)
        with runspan.run("ordinary") as ordinary:
            ordinary.record("llm_call", model="m", latency_ms=10, cost_usd=0.24)
        with runspan.run("failed") as failed:
            failed.record("llm_call", model="m", latency_ms=10)
            assert tracer.flush(30)  # the healthy step travels apart from the failure
            with pytest.raises(LookupError):
                refund(17)
        with runspan.run("slow") as slow:
            slow.record("llm_call", model="m", latency_ms=2500)
        with runspan.run("expensive") as expensive:
            for _ in range(2):
                expensive.record("llm_call", model="m", latency_ms=10, cost_usd=0.13)
        with runspan.run("still going when the wait ends") as long:
            with runspan.run("quick"):
                pass
            servers.wait_for(lambda: jaeger.spans(long.otel_trace_id), "the decision")
            long.record("llm_call", model="m", latency_ms=10)

        for run, size in [(failed, 3), (slow, 2), (expensive, 3), (long, 3)]:
            assert len(jaeger.whole_run(run.otel_trace_id)) == size, run
        # It was sent first, so its fate was decided before theirs.
        assert jaeger.spans(ordinary.otel_trace_id) == []
        tracer.close()


def test_spans_in_the_disk_queue_outlast_the_collector(export_to, jaeger, tmp_path):
    queue = {"COLLECTOR_QUEUE_DIR": str(tmp_path / "queue")}
    with servers.collector(env=queue) as cut_off:
        tracer = export_to(cut_off.otlp_http)
        with runspan.run("support") as run:
            run.record("llm_call", model="m")
        assert tracer.flush(30)
        tracer.close()

    assert jaeger.spans(run.otel_trace_id) == []
    with servers.collector(jaeger=jaeger, env=queue):
        assert len(jaeger.whole_run(run.otel_trace_id)) == 2


@pytest.mark.parametrize("way", ["http/protobuf", "grpc", "json"])
def test_stored_runs_can_be_sent_later(jaeger, way):
    tracer = runspan.init(service_name="shop")
    with runspan.run("support") as run, pytest.raises(LookupError):
        refund(17)
    tracer.close()

    if way == "json":
        headers = {"content-type": "application/json"}
        body = command("send", "--json").encode()
        servers.DIRECT.open(Request(f"{jaeger.otlp_http}/v1/traces", body, headers)).close()
    else:
        endpoint = jaeger.otlp_grpc if way == "grpc" else jaeger.otlp_http
        command("send", "--endpoint", endpoint, OTEL_EXPORTER_OTLP_PROTOCOL=way)

    spans = jaeger.whole_run(run.otel_trace_id)
    assert [(span.id, span.parent_id, span.start_us, span.failed) for span in spans] == [
        (span.span_id, span.parent_id, span.start_ns // 1000, span.error is not None)
        for span in reversed(run.spans)
    ]


@pytest.mark.parametrize(
    ("first_stop", "protocol", "metrics"),
    [
        ("jaeger", "http/protobuf", "takes none"),
        ("jaeger", "grpc", "takes none"),
        ("collector", "grpc", "takes them"),
    ],
)
def test_the_span_that_status_reports_can_be_found(request, jaeger, first_stop, protocol, metrics):
    receiver = request.getfixturevalue(first_stop)
    output = command(
        "status",
        OTEL_EXPORTER_OTLP_ENDPOINT=receiver.otlp_grpc
        if protocol == "grpc"
        else receiver.otlp_http,
        OTEL_EXPORTER_OTLP_PROTOCOL=protocol,
    )
    trace_id = re.search(r"trace (\w{32})", output)[1]
    servers.wait_for(lambda: jaeger.spans(trace_id), "the test span")
    assert f"Metrics\n  the endpoint {metrics}" in output


def command(*words, **variables):
    program = [sys.executable, "-m", "runspan", *words]
    return subprocess.check_output(program, env=os.environ | variables, text=True, timeout=120)


SHOP = """
    import sqlite3, flask, runspan
    from opentelemetry.instrumentation.flask import FlaskInstrumentor
    from opentelemetry.instrumentation.sqlite3 import SQLite3Instrumentor

    runspan.init()
    FlaskInstrumentor().instrument_app(app := flask.Flask("shop"))
    SQLite3Instrumentor().instrument()

    @runspan.tool
    def look_up(order):
        return sqlite3.connect(":memory:").cursor().execute("SELECT ? + 1", (order,)).fetchone()[0]

    @app.post("/ask")
    def ask():
        with runspan.run("support", trace_carrier=flask.request.headers) as run:
            look_up(41)
        return run.otel_trace_id

    print(app.test_client().post("/ask").text)
"""


def test_a_request_its_run_a_tool_and_its_sql_are_one_tree(jaeger):
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": jaeger.otlp_http, "OTEL_SERVICE_NAME": "shop"}
    trace_id = programs.run(programs.OWN_PROVIDER, SHOP, variables=variables).stdout.strip()

    programs.eventually(lambda: len(jaeger.spans(trace_id)) == 4)
    *_, sql = spans = jaeger.spans(trace_id)
    above = ["execute_tool look_up", "invoke_agent support", "POST /ask", None]
    assert (sql.name, ancestors(sql, spans)) == ("SELECT", above)
    show = [sys.executable, "-m", "runspan", "show", f"{jaeger.url}/trace/{trace_id}"]
    print(shown := subprocess.check_output(show, text=True))
    assert re.search(
        r"under POST /ask.*support.*└ tool look_up.*  └ SELECT  SELECT \?", shown, re.S
    )
