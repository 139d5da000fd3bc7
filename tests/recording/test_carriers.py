import email.message

import pytest
import starlette.datastructures
import werkzeug.datastructures
from django.http.request import HttpHeaders
from opentelemetry import trace
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import runspan
from tests.conftest import Backend

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
HEADER = f"00-{TRACE}-{PARENT}-01"
PAIRS = [("Traceparent", HEADER), ("Tracestate", "a=1,b=2"), ("Authorization", "x")]
ASGI = [(name.lower().encode(), value.encode()) for name, value in PAIRS]
WSGI = {f"HTTP_{name.upper()}": value for name, value in PAIRS} | {"wsgi.input": object()}
MESSAGE = email.message.Message()
for name, value in PAIRS:
    MESSAGE[name] = value


@runspan.tool
def headers_for_another_service():
    return runspan.current_trace_carrier()


@pytest.mark.parametrize(
    "carrier",
    [
        dict(PAIRS),
        dict(ASGI),
        ASGI,
        [list(pair) for pair in ASGI],
        {"type": "http", "headers": ASGI},
        [(b"traceparent", HEADER.encode()), (b"tracestate", b"a=1"), (b"tracestate", b"b=2")],
        {name: [value] for name, value in PAIRS},
        WSGI,
        HttpHeaders(WSGI),
        starlette.datastructures.Headers(raw=ASGI),
        werkzeug.datastructures.EnvironHeaders(WSGI),
        MESSAGE,
    ],
)
def test_the_run_is_a_child_of_the_request(backend, carrier):
    runspan.init()
    with runspan.run("support", trace_carrier=carrier) as run:
        outgoing = headers_for_another_service()

    span, tool = backend.span("invoke_agent support"), backend.spans[0]
    assert (run.otel_trace_id, f"{span.parent.span_id:016x}") == (TRACE, PARENT)
    assert span.parent.is_remote
    assert outgoing == {
        "traceparent": f"00-{TRACE}-{tool.context.span_id:016x}-01",
        "tracestate": "a=1,b=2",
    }


@pytest.mark.parametrize(
    "carrier", [HEADER, HEADER.encode(), f" {HEADER}\t", f"cc-{TRACE}-{PARENT}-01-from-the-future"]
)
def test_a_bare_traceparent_is_a_carrier(tracer, carrier):
    with runspan.run("support", trace_carrier=carrier) as run:
        pass
    assert (run.otel_trace_id, run.spans[0].parent_id) == (TRACE, PARENT)


@pytest.mark.parametrize(
    "carrier",
    [
        *(None, {}, "", "nonsense", 42, object(), {"traceparent": None}, [("a",), 3]),
        HEADER.upper(),
        f"{HEADER}-more",
        f"ff-{TRACE}-{PARENT}-01",
        f"00-{'0' * 32}-{PARENT}-01",
        f"00-{TRACE}-{'0' * 16}-01",
        {"tracestate": "a=1"},
        [("traceparent", HEADER), ("traceparent", HEADER.replace("b7", "b8"))],
    ],
)
def test_a_missing_or_malformed_header_starts_a_new_trace(tracer, carrier):
    with runspan.run("support", trace_carrier=carrier) as run:
        outgoing = runspan.current_trace_carrier()
    assert run.otel_trace_id != TRACE
    assert (run.spans[0].parent_id, run.spans[0].trace_state) == (None, "")
    assert outgoing.keys() == {"traceparent"} and run.otel_trace_id in outgoing["traceparent"]


def test_a_malformed_tracestate_does_not_cost_the_parent(tracer):
    with runspan.run("support", trace_carrier={"traceparent": HEADER, "tracestate": "!"}) as run:
        pass
    assert (run.otel_trace_id, run.spans[0].trace_state) == (TRACE, "")


@pytest.mark.parametrize("carrier", [None, {}, "nonsense", HEADER])
def test_the_frameworks_own_request_span_is_preferred(backend, carrier):
    runspan.init()
    from opentelemetry.propagate import extract

    with backend.tracer.start_as_current_span("GET /", extract({"traceparent": HEADER})) as request:
        with runspan.run("support", trace_carrier=carrier):
            pass
        assert trace.get_current_span() is request
    assert backend.span("invoke_agent support").parent.span_id == request.context.span_id


def test_a_carrier_wins_over_an_active_span_of_another_trace(backend):
    runspan.init()
    with backend.tracer.start_as_current_span("poll queue"):
        with runspan.run("job", trace_carrier=HEADER):
            headers_for_another_service()
    assert [f"{span.context.trace_id:032x}" for span in backend.spans[:2]] == [TRACE, TRACE]


def test_an_unsampled_request_is_passed_on_as_such_and_recorded_locally(backend):
    tracer = runspan.init()
    with runspan.run("support", trace_carrier=f"00-{TRACE}-{PARENT}-00"):
        outgoing = headers_for_another_service()
    assert outgoing["traceparent"].startswith(f"00-{TRACE}-")
    assert outgoing["traceparent"].endswith("-00")
    assert (len(tracer.events), backend.spans) == (1, [])


def test_local_events_are_complete_whatever_the_provider_does(monkeypatch):
    unsampled = Backend(sampler=ALWAYS_OFF)
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    for backend in (unsampled, Backend()):
        tracer = runspan.Tracer(tracer_provider=backend.provider)
        with tracer.run("support", trace_carrier=HEADER) as run:
            headers_for_another_service()
        assert backend.spans == []
        assert tracer.events[0]["parent_span_id"] == run.spans[1].span_id != PARENT


@pytest.mark.parametrize("traced", [True, False])
def test_a_span_that_no_backend_gets_is_not_named_as_a_parent(traced):
    if traced:
        runspan.init(exporters=[])
    incoming = {"traceparent": HEADER, "baggage": "tenant=7"}
    with runspan.run("support", trace_carrier=incoming | {"cookie": "x"}), runspan.run("helper"):
        assert headers_for_another_service() == incoming


def test_carrier_provider_is_asked_only_for_an_outermost_span_with_no_carrier(backend):
    asked = []
    otel = runspan.OTelExporter(carrier_provider=lambda: asked.append(1) or dict(PAIRS))
    tracer = runspan.Tracer(exporters=[otel])
    tracer.emit({"type": "note"})
    with tracer.run("support"):
        assert headers_for_another_service()["tracestate"] == "a=1,b=2"
    with tracer.run("other", trace_carrier=HEADER.replace(TRACE, "1" * 32)):
        pass
    assert len(asked) == 2
    assert [f"{span.context.trace_id:032x}" for span in backend.spans] == [TRACE] * 3 + ["1" * 32]
