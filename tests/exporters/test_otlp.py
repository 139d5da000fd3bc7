import os
import random
import sys
import time
from contextlib import ExitStack
from email.utils import formatdate

import pytest
import requests
from grpc import StatusCode
from opentelemetry import context as otel_context

import runspan
from runspan.batching import TryAgain
from runspan.guard import RunspanError
from runspan.otlp.resource import DetectedResource
from runspan.otlp.sender import OtlpSender
from runspan.spans import Span, SpanEvent
from tests.support.otlp_receiver import attributes_of
from tests.support.programs import emit
from tests.support.receivers import BOTH, Answer, GrpcReceiver, HttpReceiver, otlp_tracer
from tests.support.secrets import PASSWORD, noise

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
both = pytest.mark.parametrize("kind", BOTH)
loses = pytest.mark.contains_errors


@pytest.fixture
def connect(monkeypatch):
    """Starts a receiver, and gives it back with a tracer that exports to it."""
    with ExitStack() as stack:

        def connect(receiver, strict=False, **variables):
            stack.enter_context(receiver)
            tracer = otlp_tracer(monkeypatch, receiver.environment | variables, strict=strict)
            stack.callback(tracer.close)
            return receiver, tracer

        yield connect


def plain_span(name="step", **fields):
    plain = {"parent_id": None, "start_ns": 1, "end_ns": 2, "attributes": {}}
    return Span(name, TRACE, PARENT, **plain | fields)


@both
def test_a_run_arrives_as_a_tree_under_its_remote_parent(connect, kind):
    receiver, tracer = connect(
        kind(),
        OTEL_SERVICE_NAME="shop",
        OTEL_RESOURCE_ATTRIBUTES=f"team=blue,db.password={PASSWORD}",
        OTEL_EXPORTER_OTLP_HEADERS="x-team=blue%20one",
        OTEL_EXPORTER_OTLP_COMPRESSION="gzip",
    )
    carrier = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "acme=1"}
    with tracer.run("support", trace_carrier=carrier):
        with pytest.raises(KeyError), runspan.step("lookup"):
            raise KeyError("order")
    assert tracer.flush(10)

    step, run = receiver.spans
    assert (run.trace_id.hex(), run.parent_span_id.hex()) == (TRACE, PARENT)
    assert (step.parent_span_id, step.trace_state) == (run.span_id, "acme=1")
    assert (run.flags & 0x300, step.flags & 0x300) == (0x300, 0x100)  # is the parent remote?
    assert (step.status.code, step.events[0].name) == (2, "exception")
    resource = attributes_of(receiver.groups[0].resource)
    assert (resource["service.name"], resource["team"]) == ("shop", "blue")
    assert resource["db.password"] == "***"
    assert receiver.headers["x-team"] == "blue one"


def test_a_parent_that_is_not_exported_is_not_named(connect):
    receiver, tracer = connect(HttpReceiver())
    with runspan.Tracer().run("local"), tracer.run("exported"):
        pass
    assert tracer.flush(10)
    assert [span.parent_span_id for span in receiver.spans] == [b""]


def test_the_variables_for_traces_win(connect):
    receiver = HttpReceiver()
    _, tracer = connect(
        receiver,
        OTEL_EXPORTER_OTLP_PROTOCOL="grpc",
        OTEL_EXPORTER_OTLP_TRACES_PROTOCOL="http/protobuf",
        OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{receiver.url}/own/path",
    )
    emit(tracer, "one")
    assert tracer.flush(10)
    assert (receiver.path, receiver.names) == ("/own/path", ["one"])


@pytest.mark.parametrize(
    ("variables", "flags", "exported"),
    [
        ({}, "01", 2),
        ({}, "00", 0),
        ({"OTEL_TRACES_SAMPLER": "always_off"}, "01", 0),
        ({"OTEL_TRACES_SAMPLER": "always_on"}, "00", 2),
        ({"OTEL_TRACES_EXPORTER": "none"}, "01", 0),
        ({"OTEL_SDK_DISABLED": "true"}, "01", 0),
    ],
)
def test_sampling_decides_only_what_goes_out(connect, variables, flags, exported):
    receiver, tracer = connect(HttpReceiver(), **variables)
    with tracer.run("support", trace_carrier=f"00-{TRACE}-{PARENT}-{flags}"):
        emit(tracer, "one")
    assert tracer.flush(10)
    assert (len(receiver.spans), len(tracer.events)) == (exported, 1)


def test_a_ratio_keeps_or_drops_whole_traces(connect):
    receiver, tracer = connect(
        HttpReceiver(), OTEL_TRACES_SAMPLER="traceidratio", OTEL_TRACES_SAMPLER_ARG="0.5"
    )
    for _ in range(60):
        with tracer.run("support"):
            emit(tracer, "one")
    assert tracer.flush(10)
    traces = {span.trace_id for span in receiver.spans}
    assert 0 < len(traces) < 60
    assert len(receiver.spans) == 2 * len(traces)


@pytest.mark.parametrize(
    ("kind", "status"),
    [
        *[(HttpReceiver, status) for status in (429, 502, 503, 504)],
        *[
            (GrpcReceiver, StatusCode[name])
            for name in ("UNAVAILABLE", "ABORTED", "CANCELLED", "OUT_OF_RANGE", "DATA_LOSS")
        ],
    ],
)
def test_a_passing_refusal_is_retried_quietly(connect, caplog, kind, status):
    receiver, tracer = connect(kind(Answer(status)))
    emit(tracer, "one")
    assert tracer.flush(10)
    assert (receiver.names, len(receiver.arrivals), caplog.messages) == (["one"], 2, [])


@loses
@pytest.mark.parametrize(
    ("kind", "answer", "cause"),
    [
        *[(HttpReceiver, Answer(code), str(code)) for code in (400, 401, 404, 408, 500, 501)],
        (HttpReceiver, Answer(307, headers=[("location", "/elsewhere")]), "307"),
        *[
            (GrpcReceiver, Answer(StatusCode[name]), name)
            for name in ("INVALID_ARGUMENT", "UNAUTHENTICATED", "RESOURCE_EXHAUSTED", "INTERNAL")
        ],
    ],
)
def test_a_final_refusal_is_counted_and_not_retried(connect, caplog, kind, answer, cause):
    receiver, tracer = connect(kind(answer, answer))
    for _ in range(2):
        emit(tracer, "refused", "refused")
        assert not tracer.flush(10)
    emit(tracer, "taken")
    assert tracer.flush(10)
    assert (receiver.names, len(receiver.arrivals)) == (["taken"], 3)
    assert tracer.summary()["dropped"] == {"OTelExporter": 4}
    (warning,) = caplog.messages
    assert cause in warning


@loses
def test_a_web_page_is_no_success(connect, caplog):
    _, tracer = connect(
        HttpReceiver(Answer(200, "<html>", headers=[("content-type", "text/html")]))
    )
    emit(tracer, "one")
    assert not tracer.flush(10)
    assert "web page" in caplog.text


@pytest.mark.parametrize(
    ("kind", "status", "delay"),
    [
        (HttpReceiver, 429, lambda: 120),
        (HttpReceiver, 503, lambda: formatdate(time.time() + 120, usegmt=True)),
        (GrpcReceiver, StatusCode.UNAVAILABLE, lambda: 120),
        (GrpcReceiver, StatusCode.RESOURCE_EXHAUSTED, lambda: 120),
    ],
)
def test_the_delay_that_a_receiver_asks_for_is_read(connect, kind, status, delay):
    receiver, _ = connect(kind(Answer(status, retry_after=delay())))
    sender = OtlpSender()
    with pytest.raises(TryAgain) as refusal:
        sender.send([plain_span()])
    sender.close()
    assert 110 < refusal.value.after <= 120
    assert len(receiver.arrivals) == 1


def test_a_flush_does_not_cut_that_delay_short(connect):
    receiver, tracer = connect(HttpReceiver(Answer(429, retry_after=0.5)))
    emit(tracer, "one")
    assert tracer.flush(10)
    assert receiver.arrivals[1] - receiver.arrivals[0] >= 0.5


@both
def test_partial_success_counts_the_rejected(connect, caplog, kind):
    receiver, tracer = connect(kind(Answer(200, "trace too old", rejected=2)))
    emit(tracer, *"abcde")
    assert not tracer.flush(10)
    assert (tracer.summary()["dropped"], len(receiver.arrivals)) == ({"OTelExporter": 2}, 1)
    assert "trace too old" in caplog.text


@pytest.mark.parametrize(
    ("kind", "too_large"),
    [
        (HttpReceiver, Answer(413)),
        (HttpReceiver, Answer(400, "http: request body too large")),
        (GrpcReceiver, None),
    ],
)
@loses
def test_batches_shrink_to_the_receivers_cap(connect, kind, too_large):
    receiver, tracer = connect(kind(max_bytes=8000))
    receiver.too_large = too_large
    names = [f"step {n}" for n in range(100)]
    emit(tracer, *names[:50], text="word " * 40)
    emit(tracer, "beyond the cap", lines=["word " * 40] * 100)
    emit(tracer, *names[50:], text="word " * 40)
    assert not tracer.flush(10)
    assert receiver.names == names
    assert tracer.summary()["dropped"] == {"OTelExporter": 1}


@both
def test_a_span_that_cannot_be_encoded_is_repaired(connect, caplog, kind):
    receiver, _ = connect(kind())
    odd = {"text\ud800": "a\udc80", "number": 2**64, "list": ("\ud800",)}
    events = (SpanEvent("\ud800", -1, odd),)
    bad = plain_span("bad\ud800", attributes=odd, start_ns=-5, error="\ud800", events=events)
    sender = OtlpSender()
    assert sender.send([*[plain_span()] * 9, bad]) == 0
    sender.close()
    assert receiver.names == ["step"] * 9 + ["bad\ufffd"]
    assert attributes_of(receiver.spans[-1])["text\ufffd"] == "a\ufffd"
    assert (len(receiver.spans[-1].attributes), caplog.messages) == (3, [])


@loses
@both
@pytest.mark.parametrize("header", ["x-key={}", "x-key={}%0Ax", "{}", "x-key=Token {}"])
def test_no_warning_holds_a_header_value(connect, caplog, kind, header):
    secret = noise(9, "abcdefgh")
    status = 400 if kind is HttpReceiver else StatusCode.INVALID_ARGUMENT
    echo = Answer(status, f"no\x1b[2J\nuser has {secret}" if "=" in header else "no user")
    _, tracer = connect(kind(then=echo), OTEL_EXPORTER_OTLP_HEADERS=header.format(secret))
    emit(tracer, "one")
    assert not tracer.flush(10)
    tracer.close()
    assert "lost 1 span" in caplog.text
    assert secret not in caplog.text
    assert all(message.isprintable() for message in caplog.messages)


@loses
@pytest.mark.parametrize("scheme", ["http", "htp"])
def test_no_warning_holds_the_endpoints_password(connect, caplog, scheme):
    receiver = HttpReceiver(Answer(400, f"not {PASSWORD}"))
    endpoint = f"{scheme}://app:{PASSWORD}@127.0.0.1:{receiver.port}"
    _, tracer = connect(receiver, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint)
    emit(tracer, "one")
    assert not tracer.flush(10)
    assert caplog.messages
    assert PASSWORD not in caplog.text


@both
def test_exporting_leaves_the_shared_random_sequence_alone(connect, caplog, kind):
    receiver, tracer = connect(kind(kind.BUSY))
    before = random.getstate()
    emit(tracer, "one")
    assert tracer.flush(10)
    assert (receiver.names, caplog.messages) == (["one"], [])
    assert random.getstate() == before


def test_the_applications_own_exporter_still_logs(connect, backend, caplog):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    connect(HttpReceiver(Answer(), Answer(401)))
    OtlpSender().send([plain_span()])
    backend.tracer.start_span("step").end()
    OTLPSpanExporter().export(backend.spans)
    assert "401" in caplog.text


def test_instrumentors_are_told_to_skip_our_requests(connect, monkeypatch):
    suppressed, send = [], requests.Session.send

    def instrumented(*args, **kwargs):
        suppressed.append(otel_context.get_value(otel_context._SUPPRESS_INSTRUMENTATION_KEY))
        return send(*args, **kwargs)

    monkeypatch.setattr(requests.Session, "send", instrumented)
    _, tracer = connect(HttpReceiver())
    OtlpSender().send([plain_span()])
    assert suppressed == [True]
    emit(tracer, "still recorded")
    assert len(tracer.events) == 1


def test_span_limits_apply_to_what_is_exported(connect):
    receiver, _ = connect(
        HttpReceiver(),
        OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT="4",
        OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT="2",
        OTEL_SPAN_EVENT_COUNT_LIMIT="1",
    )
    attributes = {"first": "abcdefgh", "second": 123456, "third": 3}
    events = (SpanEvent("note", 1, {"text": "abcdefgh"}),) * 3
    OtlpSender().send([plain_span(attributes=attributes, events=events)])
    (span,) = receiver.spans
    assert attributes_of(span) == {"first": "abcd", "second": 123456}
    assert [attributes_of(event) for event in span.events] == [{"text": "abcd"}]
    assert (span.dropped_attributes_count, span.dropped_events_count) == (1, 2)


def test_the_batch_size_is_honoured(connect):
    receiver, tracer = connect(HttpReceiver(), OTEL_BSP_MAX_EXPORT_BATCH_SIZE="2")
    emit(tracer, *"abcde")
    assert tracer.flush(10)
    assert (receiver.names, len(receiver.arrivals)) == (list("abcde"), 3)


@loses
def test_a_full_queue_drops_new_spans_and_counts_them(connect, caplog):
    receiver, tracer = connect(
        HttpReceiver(Answer(429, retry_after=0.5)), OTEL_BSP_MAX_QUEUE_SIZE="3"
    )
    emit(tracer, *"abcde")
    assert not tracer.flush(10)
    assert (receiver.names, tracer.summary()["dropped"]) == (list("abc"), {"OTelExporter": 2})
    assert "queue is full" in caplog.text


@pytest.mark.parametrize(
    "variable", ["OTEL_BSP_SCHEDULE_DELAY", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"]
)
def test_a_bad_number_is_named_and_ignored(connect, caplog, variable):
    receiver, tracer = connect(HttpReceiver(), **{variable: "soon"})
    emit(tracer, "one")
    assert tracer.flush(10)
    assert receiver.names == ["one"]
    assert "whole number" in caplog.text


def test_a_forked_worker_has_a_resource_of_its_own(connect, monkeypatch):
    connect(HttpReceiver(), OTEL_EXPERIMENTAL_RESOURCE_DETECTORS="process")
    resource = DetectedResource()
    parent = resource.attributes()
    monkeypatch.setattr(os, "getpid", lambda: parent["process.pid"] + 1)
    child = resource.attributes()
    assert child["process.pid"] == parent["process.pid"] + 1
    assert child.get("service.instance.id", "child") != parent.get("service.instance.id")


@loses
def test_a_missing_extra_says_how_to_install_it(connect, monkeypatch, caplog):
    monkeypatch.delitem(sys.modules, "runspan.otlp.http", raising=False)
    monkeypatch.setitem(sys.modules, "requests", None)
    _, tracer = connect(HttpReceiver())
    emit(tracer, "one")
    (warning,) = caplog.messages
    assert "pip install 'runspan[otel]'" in warning
    assert (len(tracer.events), tracer.summary()["dropped"]) == (1, {"OTelExporter": 1})


def test_strict_raises_for_a_protocol_that_is_not_supported(connect):
    _, tracer = connect(HttpReceiver(), strict=True, OTEL_EXPORTER_OTLP_PROTOCOL="http/json")
    with pytest.raises(RunspanError, match="http/protobuf or grpc"):
        emit(tracer, "one")
