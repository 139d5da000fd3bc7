"""One program, run three ways: to the span store, to an OTLP endpoint, and through a provider."""

import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry import baggage, context, propagate, trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.trace import SpanContext, StatusCode

import runspan
from runspan.devtools import open_source, open_text
from tests.support.forms import GPT
from tests.support.model_server import USAGE, Reply, chat_completion, chat_stream
from tests.support.secrets import PASSWORD

TRACE, CALLER = "ab" * 16, "cd" * 8
CARRIER = {"traceparent": f"00-{TRACE}-{CALLER}-01", "baggage": "tenant=acme,plan=free"}
LINKED = SpanContext(1, 2, False)
library = trace.get_tracer("library", "2.0")


@pytest.fixture(params=["store", "endpoint", "provider"])
def route(request, monkeypatch):
    """Sets the route up. Returns a function that reads the latest run from where it went."""
    if request.param == "endpoint":
        receiver = request.getfixturevalue("otlp_receiver")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    elif request.param == "provider":
        backend = request.getfixturevalue("backend")
    monkeypatch.setattr(library, "_real_tracer", None)  # it remembers the last test's provider
    tracer = runspan.init()

    def read():
        assert tracer.flush(10)
        if request.param == "store":
            source = open_source()
        elif request.param == "endpoint":
            groups = list(map(MessageToDict, receiver.resource_spans))
            source = open_text(json.dumps({"resourceSpans": groups}))
        else:
            source = open_text(json.dumps(MessageToDict(encode_spans(backend.spans))))
        with source:
            return source.load()

    read.tracer = tracer
    return read


def span(name, operation=None, **attributes):
    attributes = {key.replace("__", "."): value for key, value in attributes.items()}
    attributes |= {"gen_ai.operation.name": operation} if operation else {}
    return library.start_as_current_span(name, attributes=attributes)


def chat_span(name, tokens):
    usage = {"gen_ai__usage__input_tokens": tokens, "gen_ai__usage__output_tokens": 20}
    return span(name, "chat", gen_ai__request__model="gpt-4o-mini", **usage)


@runspan.tool
def look_up(order):
    with span("SELECT orders", db__statement=f"SELECT * FROM orders WHERE id = {order}"):
        with runspan.step("decode"):
            pass
    if order < 0:
        raise KeyError(order)


def program(model_server):
    model_server.replies(chat_completion(), chat_stream(), chat_completion(), Reply({}, 500))
    create = model_server.openai().chat.completions.create
    with runspan.run("support", trace_carrier=CARRIER) as run:
        create(**GPT)
        list(create(**GPT, stream=True))
        with ThreadPoolExecutor(1) as pool:
            pool.submit(look_up, 7).result()
        with suppress(KeyError):
            look_up(-1)
        # A framework's agent: one call through our client, one that only it sees, and their sum.
        with span("invoke_agent planner", "invoke_agent", gen_ai__usage__input_tokens=1100):
            with chat_span("chat through the SDK", 100):
                create(**GPT)
            with chat_span("chat unseen", 1000), span("POST"):
                pass
            with span("execute_tool look_up", "execute_tool", gen_ai__tool__name="look_up"):
                look_up(8)
        with suppress(Exception), runspan.run("helper"):
            create(**GPT)
    return run


TREE = """
run support success
  model gpt-4o-mini success 120
  model gpt-4o-mini success 120
  tool look_up success
    span SELECT orders success
      step decode success
  tool look_up error
    span SELECT orders success
      step decode success
  run planner success
    span chat through the SDK success
      model gpt-4o-mini success 120
    model gpt-4o-mini success 1020
      span POST success
    tool look_up success
      span SELECT orders success
        step decode success
  run helper error
    model gpt-4o-mini error
"""


def test_each_route_has_the_same_tree_statuses_and_totals(route, model_server):
    run = program(model_server)

    read = route()
    lines = [
        f"{'  ' * node.depth}{node.kind} {node.label} {node.span.status} {node.spent[0] or ''}"
        for node in read.nodes
    ]
    assert [line.rstrip() for line in lines] == TREE.strip().splitlines()
    assert (read.root.span.trace_id, read.root.span.parent_id) == (TRACE, CALLER)
    assert (read.llm_calls, read.tool_calls, read.total_tokens) == (5, 3, 1380)
    assert (run.usage.total_tokens, run.usage.partial) == (1380, False)
    assert read.cost_usd == run.cost_usd == pytest.approx(0.000243)
    top = read.root.span.attributes
    assert (top["runspan.run.llm_calls"], top["runspan.run.tool_calls"]) == (5, 3)
    assert sum(each.attributes.get("gen_ai.usage.input_tokens", 0) for each in read.spans) == 1300
    assert route.tracer.summary()["by_type"] == {
        "llm_call": 5,
        "tool_call": 3,
        "decode": 3,
        "run_error": 1,
    }
    assert [finding.code for finding in read.findings][:1] == ["tool_failed"]


def test_opentelemetrys_api_writes_to_the_current_step(route):
    @runspan.tool
    def refund():
        current = trace.get_current_span()
        current.set_attributes({"rows": 3, "password": PASSWORD})
        current.add_event("checked", {"by": "policy"})
        current.add_link(LINKED, {"why": "retry"})
        current.set_status(StatusCode.ERROR, "out of stock")

    with runspan.run("support") as run:
        refund()

    for each in (route().spans[1], run.spans[0]):
        assert each.attributes.items() >= {"rows": 3, "password": "***"}.items()
        assert [(event.name, event.attributes) for event in each.events] == [
            ("checked", {"by": "policy"})
        ]
        assert [(int(link.span_id, 16), link.attributes) for link in each.links] == [
            (2, {"why": "retry"})
        ]
        assert each.error == "out of stock"
    (event,) = route.tracer.events
    assert (event["status"], event["attributes"]) == ("error", {"rows": 3, "password": "***"})
    assert (event["span_events"][0]["name"], len(event["links"])) == ("checked", 1)


def test_the_current_span_is_valid_in_a_run_and_its_threads_and_not_after(route):
    seen, has_looked, has_ended = [], threading.Event(), threading.Event()

    def look():
        seen.append(f"{trace.get_current_span().get_span_context().trace_id:032x}")

    def work():
        look()
        has_looked.set()
        has_ended.wait(10)
        look()

    with runspan.run("support") as run:
        look()
        (thread := threading.Thread(target=work)).start()
        has_looked.wait(10)
    has_ended.set()
    thread.join()
    look()

    assert seen == [run.otel_trace_id] * 2 + ["0" * 32] * 2


def test_incoming_baggage_merges_with_local_baggage(route):
    token = context.attach(baggage.set_baggage("plan", "pro"))
    with runspan.run("support", trace_carrier=CARRIER):
        propagate.inject(injected := {})
        seen, carrier = dict(baggage.get_all()), runspan.current_trace_carrier()
    assert dict(baggage.get_all()) == {"plan": "pro"}
    context.detach(token)

    assert seen == {"tenant": "acme", "plan": "pro"}
    for headers in (injected, carrier):
        assert sorted(headers["baggage"].split(",")) == ["plan=pro", "tenant=acme"]


def test_a_new_trace_has_the_flags_that_the_sdk_gives(route):
    from tests.conftest import Backend

    with runspan.run("support"):
        flags = trace.get_current_span().get_span_context().trace_flags
    assert flags >= Backend().tracer.start_span("theirs").get_span_context().trace_flags


def test_a_step_around_a_traced_call_is_that_call(route, model_server):
    create = model_server.openai().chat.completions.create
    with runspan.run("support") as run:
        with runspan.step("llm_call", model="gpt-4o-mini", purpose="triage") as step:
            create(**GPT)
            step.set(usage=USAGE | {"prompt_tokens": 99})
        model_server.replies(chat_stream())
        with runspan.step("llm_call", model="gpt-4o-mini", purpose="reply"):
            stream = create(**GPT, stream=True)
        list(stream)

    assert [(event["purpose"], event["usage"]) for event in run.events] == [
        ("triage", USAGE),
        ("reply", USAGE),
    ]
    assert (run.usage.total_tokens, route().total_tokens) == (240, 240)


def test_leaving_out_an_unsampled_callers_run_is_logged_once(route, caplog, request):
    for _ in range(2):
        with runspan.run("support", trace_carrier=f"00-{TRACE}-{CALLER}-00"):
            pass
    warnings = [each.message for each in caplog.records if each.levelno >= logging.WARNING]
    assert ["not sampled" in text for text in warnings] == [True] * (
        "store" not in request.node.name
    )
