import os
import subprocess
import sys
import threading
import time

import pytest
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.util._once import Once

import runspan
from runspan import batching
from runspan.metrics import measurements
from tests.support import secrets
from tests.support.loopback import respond
from tests.support.model_server import Reply, chat_completion, chat_stream
from tests.support.otlp_metrics import all_points, count_of, latest
from tests.support.otlp_receiver import OtlpReceiver

CALLS, TOKENS = "gen_ai.client.operation.duration", "gen_ai.client.token.usage"
FIRST_CHUNK = "gen_ai.client.operation.time_to_first_chunk"
RUNS, TOOLS, COST = "gen_ai.invoke_agent.duration", "gen_ai.execute_tool.duration", "runspan.cost"


@pytest.fixture
def receiver(otlp_receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", otlp_receiver.url)
    # Totals last as long as the process, and a port may be given out twice.
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", f"test={time.time_ns()}")
    return otlp_receiver


@pytest.fixture
def init(receiver):
    tracers = []
    yield lambda **options: tracers.append(runspan.init(**options)) or tracers[-1]
    for tracer in tracers:
        tracer.close()


@pytest.fixture
def set_meter_provider(monkeypatch):
    monkeypatch.setattr(metrics._internal, "_METER_PROVIDER", None)
    monkeypatch.setattr(metrics._internal, "_METER_PROVIDER_SET_ONCE", Once())
    monkeypatch.setattr(
        metrics._internal, "_PROXY_METER_PROVIDER", metrics._internal._ProxyMeterProvider()
    )

    def set_provider():
        reader = InMemoryMetricReader()
        metrics.set_meter_provider(MeterProvider([reader], shutdown_on_exit=False))
        return reader

    return set_provider


def read(reader):
    data = reader.get_metrics_data()
    scopes = data.resource_metrics[0].scope_metrics if data else []
    ours = [metric for scope in scopes if scope.scope.name == "runspan" for metric in scope.metrics]
    return {metric.name: list(metric.data.data_points) for metric in ours}


def one_run(name="support", **call):
    with runspan.run(name) as run:
        run.record("llm_call", **{"model": "m", "latency_ms": 300} | call)


@runspan.tool
def refund():
    raise LookupError("no such order")


def test_calls_tools_and_runs_are_measured_whatever_the_sampling(
    init, receiver, model_server, monkeypatch
):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    rates = {"input_per_million": 1, "output_per_million": 10}
    tracer = init(service_name="shop", prices={"gpt-4o-mini": rates})
    model_server.replies(chat_completion(), chat_stream(), Reply({"error": {}}, 429))
    create = model_server.openai().chat.completions.create
    with pytest.raises(LookupError), runspan.run("support", user_id="u1", conversation_id="c1"):
        create(model="gpt-4o-mini", messages=[])
        list(create(model="gpt-4o-mini", messages=[], stream=True))
        with pytest.raises(Exception, match="429"):
            create(model="gpt-4o-mini", messages=[])
        refund()

    assert tracer.flush()
    assert receiver.spans == []
    agent = {"gen_ai.agent.name": "support"}
    asked = agent | {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o-mini",
        "server.address": "127.0.0.1",
        "server.port": model_server.port,
    }
    answered = asked | {"gen_ai.response.model": "gpt-4o-mini"}
    failed = agent | {"error.type": "LookupError"}

    def counts(name):
        return [(point.labels, point.data.count) for point in latest(receiver, name)]

    assert counts(CALLS) == [(answered, 2), (asked | {"error.type": "openai.RateLimitError"}, 1)]
    assert counts(FIRST_CHUNK) == [(answered, 1)]
    assert counts(RUNS) == [(failed | {"gen_ai.operation.name": "invoke_agent"}, 1)]
    assert counts(TOOLS) == [
        (failed | {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund"}, 1)
    ]
    tokens = {p.labels["gen_ai.token.type"]: p.data.sum for p in latest(receiver, TOKENS)}
    assert tokens == {"input": 200, "output": 40}
    (cost,) = latest(receiver, COST)
    assert cost.data.as_double == pytest.approx(0.0006)
    assert cost.metric.sum.is_monotonic
    assert {point.resource["service.name"] for point in all_points(receiver)} == {"shop"}


def test_our_totals_match_the_sdks(init, receiver, set_meter_provider):
    def work(tracer):
        for latency in (0, 10, 10.001, 640, 81_920, 10**6):  # on, beside and beyond the bounds
            usage = {"prompt_tokens": int(latency), "completion_tokens": 4}
            one_run(latency_ms=latency, usage=usage, cost_usd=0.25)
        assert tracer.flush()

    work(tracer := init())
    reader = set_meter_provider()  # late, and preferred from here on
    work(tracer)

    theirs = read(reader)
    for name in (CALLS, TOKENS):
        assert [
            (p.labels, p.data.sum, tuple(p.data.bucket_counts), tuple(p.data.explicit_bounds))
            for p in latest(receiver, name)
        ] == [(dict(p.attributes), p.sum, p.bucket_counts, p.explicit_bounds) for p in theirs[name]]
    assert theirs[COST][0].value == latest(receiver, COST)[0].data.as_double == 1.5
    assert [theirs[name][0].explicit_bounds[-1] for name in (CALLS, TOKENS, RUNS)] == [
        *(81.92, 67_108_864, 409.6)
    ]


def test_unknown_tokens_and_cost_are_not_counted_as_zero(init, receiver):
    tracer = init()
    one_run(model="unlisted")
    assert tracer.flush()
    assert {point.name for point in all_points(receiver)} == {CALLS, RUNS}


def test_a_bare_tracer_touches_nothing(receiver, set_meter_provider):
    reader, threads = set_meter_provider(), threading.active_count()
    tracer = runspan.Tracer()
    with tracer.run("support"):
        pass
    assert tracer.flush()
    assert threading.active_count() <= threads
    assert (read(reader), receiver.bodies) == ({}, [])


@pytest.mark.parametrize("variable", ["OTEL_METRICS_EXPORTER=none", "OTEL_SDK_DISABLED=true"])
@pytest.mark.parametrize("has_provider", [False, True])
def test_switched_off(init, receiver, set_meter_provider, monkeypatch, variable, has_provider):
    reader = set_meter_provider() if has_provider else None
    monkeypatch.setenv(*variable.split("="))
    tracer = init()
    one_run()
    assert tracer.flush()
    assert not all_points(receiver)
    assert not (reader and read(reader))


def test_an_endpoint_given_for_traces_alone_gets_no_metrics(init, receiver, monkeypatch):
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_ENDPOINT")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{receiver.url}/v1/traces")
    tracer = init()
    one_run()
    assert tracer.flush()
    assert [path for path, _ in receiver.bodies] == ["/v1/traces"]


def test_beside_the_applications_traces_metrics_take_their_resource(init, receiver, backend):
    tracer = init(service_name="ignored by the provider")
    one_run()
    assert tracer.flush()
    (point,) = latest(receiver, RUNS)
    assert point.resource["service.name"] == backend.provider.resource.attributes["service.name"]


class TracesOnly(OtlpReceiver):
    refused = 0

    def handle(self, handler, body):
        if not handler.path.endswith("/metrics"):
            return super().handle(handler, body)
        self.refused += 1
        respond(handler, 404, b"")


def test_an_endpoint_that_takes_no_metrics_is_asked_once_and_quietly(monkeypatch, caplog):
    with TracesOnly() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        tracer = runspan.init()
        for _ in range(3):
            one_run()
            assert tracer.flush()
        tracer.close()
    assert (receiver.refused, len(receiver.spans), caplog.messages) == (1, 6, [])


@pytest.mark.contains_errors
def test_a_refusal_by_the_metrics_endpoint_itself_is_reported(init, monkeypatch, caplog):
    with TracesOnly() as wrong:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", f"{wrong.url}/v1/metrics")
        tracer = init()
        one_run()
        assert not tracer.flush()
    assert "404" in caplog.text


@pytest.mark.parametrize("temporality", ["cumulative", "delta"])
def test_an_outage_loses_and_doubles_nothing(init, receiver, monkeypatch, temporality):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", temporality)
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    tracer = init()
    for receiver.status in (200, 503, 200):
        one_run()
        assert tracer.flush(10 if receiver.status == 200 else 0.1) == (receiver.status == 200)

    points = [point.data for point in all_points(receiver) if point.name == RUNS]
    starts = [point.start_time_unix_nano for point in points]
    if temporality == "delta":
        assert sum(point.count for point in points) == 3
        assert starts[1:] == [point.time_unix_nano for point in points[:-1]]
    else:
        assert (points[0].count, points[-1].count, len(set(starts))) == (1, 3, 1)


def test_totals_are_sent_unasked_and_repeated_while_idle(init, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "20")
    init()
    one_run()
    deadline = time.monotonic() + 20
    while sum(point.name == RUNS for point in all_points(receiver)) < 3:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert count_of(receiver, RUNS) == 1


def test_tracers_and_threads_add_to_one_total(init, receiver):
    def work():
        tracer = runspan.Tracer(exporters=[runspan.OTelExporter()])
        for _ in range(100):
            tracer.emit({"type": "tool_call", "tool": "t"})
        tracer.close()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [point.data.count for point in latest(receiver, TOOLS)] == [400]


def test_a_runaway_label_is_bounded_and_spares_the_others(init, receiver, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    tracer = init()
    for user in range(250):
        one_run(f"agent for user {user}", model="early" if user < 240 else "late")
    assert tracer.flush()

    points = latest(receiver, CALLS)
    label = "gen_ai.request.model"
    others = {p.labels[label]: p.data.count for p in points if "_OTHER" in p.labels.values()}
    assert (len(points), others) == (202, {"early": 40, "late": 10})
    assert "gen_ai.agent.name has 200 values" in caplog.text


def test_label_sets_are_bounded_and_totals_stay_right(init, receiver, monkeypatch):
    monkeypatch.setattr(measurements, "MAX_LABEL_SETS", 10)
    tracer = init()
    for number in range(100):
        status = "error" if number % 2 else "success"
        one_run(f"a{number % 10}", model=f"m{number // 10}", status=status, cost_usd=1)
    assert tracer.flush()

    points = latest(receiver, CALLS)
    assert len(points) + len(latest(receiver, RUNS)) == 10 + 3
    assert (count_of(receiver, CALLS), count_of(receiver, RUNS)) == (100, 100)
    assert sum(point.data.count for point in points if "error.type" in point.labels) == 50
    assert sum(point.data.as_double for point in latest(receiver, COST)) == 100


def test_labels_and_the_resource_hold_no_secret(init, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", f"api_key={secrets.PASSWORD}")
    tracer = init()
    key = secrets.OPENAI_KEY
    one_run(f"agent {key} \udc80", model=key, provider=key, status="error", error_type=key)
    assert tracer.flush()
    assert count_of(receiver, CALLS) == 1
    for _, body in receiver.bodies:
        assert key[8:].encode() not in body
        assert secrets.PASSWORD.encode() not in body


FAMILY = """
import multiprocessing, os, sys, runspan
runspan.init()

def work(count):
    for _ in range(count):
        with runspan.run("job"):
            pass

if __name__ == "__main__":
    work(1)
    if os.fork() == 0:
        work(10)
        sys.exit()
    os.wait()
    for method, count in (("fork", 100), ("spawn", 200)):
        child = multiprocessing.get_context(method).Process(target=work, args=(count,))
        child.start()
        child.join()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.map(work, [20, 20])
        pool.close()
        pool.join()
    open_at_exit = runspan.run("job").__enter__()
"""


@pytest.mark.parametrize("attributes", ["", "service.instance.id=pod-1"])
def test_each_process_reports_its_own_counts_under_its_own_id(receiver, tmp_path, attributes):
    (tmp_path / "family.py").write_text(FAMILY)
    env = os.environ | {"OTEL_RESOURCE_ATTRIBUTES": attributes}
    subprocess.run([sys.executable, "family.py"], env=env, check=True, timeout=120)

    points = latest(receiver, RUNS)
    assert sorted(point.data.count for point in points) == [2, 10, 40, 100, 200]
    prefix = attributes.partition("=")[2]
    assert all(point.resource["service.instance.id"].startswith(prefix) for point in points)


def test_closing_with_the_receiver_down_says_what_was_lost(init, receiver, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    monkeypatch.setattr(batching, "EXIT_PATIENCE_SECONDS", 0.1)
    receiver.status, tracer = 503, init(exporters=[runspan.OTelExporter()])
    one_run()
    tracer.close()
    assert "OtlpMetrics lost" in caplog.text
    receiver.status = 200


def test_the_applications_meter_provider_is_flushed_as_a_worker_ends(receiver, tmp_path):
    (tmp_path / "worker.py").write_text(WORKER_WITH_A_PROVIDER)
    subprocess.run([sys.executable, "worker.py"], check=True, timeout=120)
    # Newer Pythons run a worker's atexit too, and the provider then repeats its running total.
    points = [point for point in all_points(receiver) if point.name == RUNS]
    totals = {(point.resource["service.name"], point.data.count) for point in points}
    assert totals == {("theirs", 1)}


WORKER_WITH_A_PROVIDER = """
import multiprocessing, runspan
from opentelemetry import metrics
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource

def work():
    reader = PeriodicExportingMetricReader(OTLPMetricExporter())
    metrics.set_meter_provider(MeterProvider([reader], Resource({"service.name": "theirs"})))
    runspan.init()
    runspan.run("open at exit").__enter__()

child = multiprocessing.get_context("fork").Process(target=work)
child.start()
child.join()
"""


def test_with_nowhere_to_send_them_no_metrics_code_is_loaded():
    program = """import sys, runspan
runspan.init()
with runspan.run("support"): pass
print([name for name in sys.modules if name.startswith("opentelemetry") and "metrics" in name])"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
