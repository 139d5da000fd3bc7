"""Spans from other tracers, and fuzzing of every reader."""

import copy
import json

import orjson
import pytest
from google.protobuf.json_format import MessageToDict
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from rich.console import Console

from runspan.devtools import TraceError, diagnose, open_source, open_text, prompt, terminal
from runspan.devtools.diff import compare
from runspan.devtools.stats import statistics
from tests.support.model_server import ModelServer, Reply
from tests.support.secrets import OPENAI_KEY, PASSWORD

OPERATION = "gen_ai.operation.name"
TRACE = "ab" * 16


def record_foreign_run(tracer):
    chat = {OPERATION: "chat", "gen_ai.request.model": "gpt-4o-mini"}
    usage = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 20}
    span = tracer.start_as_current_span
    with span("GET /health"):
        pass
    agent = {OPERATION: "invoke_agent", "gen_ai.agent.name": "planner"} | usage
    with pytest.raises(OSError), span("POST /ask"), span("invoke_agent", attributes=agent):
        with (
            span("framework's chat", attributes=chat | usage),
            span("chat", attributes=chat | usage),
        ):
            pass
        tool = {OPERATION: "execute_tool", "gen_ai.tool.name": "fetch", "db.password": PASSWORD}
        with span("execute_tool fetch", attributes=tool), span("GET"):
            raise OSError(f"refused {OPENAI_KEY}")


@pytest.mark.parametrize("layout", ["document", "a span a line"])
def test_another_tracers_otlp_is_read(backend, layout):
    record_foreign_run(backend.tracer)
    if layout == "document":
        text = json.dumps(MessageToDict(encode_spans(backend.spans)), indent=1)
    else:
        text = "\n".join(json.dumps(MessageToDict(encode_spans([each]))) for each in backend.spans)
    with open_text(text) as source:
        (listed,) = source.runs()
        run = source.load(listed.run_id[:6])
    assert run.run_id == f"{backend.span('chat').context.trace_id:032x}"
    assert (run.agent, run.status, run.llm_calls, run.total_tokens) == ("planner", "error", 1, 120)
    assert run.cost_usd == pytest.approx(0.000027)
    assert (run.first_bad.title, diagnose(run).first_bad_step) == ("Tool fetch failed", 2)
    assert run.nodes[-1].label == "GET"
    text = json.dumps(run.to_dict())
    assert PASSWORD not in text and OPENAI_KEY not in text


def read_back(backend):
    with open_text(json.dumps(MessageToDict(encode_spans(backend.spans)))) as source:
        return source.load()


@pytest.mark.parametrize(
    ("attributes", "code"),
    [
        ({OPERATION: "chat", "error.type": "401"}, "model_auth"),
        ({OPERATION: "chat", "error.type": "429"}, "model_rate_limit"),
        ({OPERATION: "execute_tool", "error.type": "timeout"}, "tool_failed"),
        ({OPERATION: "retrieval", "gen_ai.retrieval.documents": "[]"}, "empty_retrieval"),
    ],
)
def test_the_standard_attributes_alone_make_a_finding(backend, attributes, code):
    backend.tracer.start_span("step", attributes=attributes).end()
    assert [finding.code for finding in read_back(backend).findings] == [code]


def test_calls_with_no_run_fail_with_the_request_around_them(backend):
    embedding = {OPERATION: "embeddings", "gen_ai.request.model": "text-embedding-3-small"}
    embedding |= {"gen_ai.provider.name": "openai", "gen_ai.usage.input_tokens": 1000}
    with pytest.raises(ValueError), backend.tracer.start_as_current_span("GET /ask"):
        backend.tracer.start_span("embeddings", attributes=embedding).end()
        raise ValueError("no such user")
    verdict = diagnose(run := read_back(backend))
    assert (run.status, verdict.first_bad_step) == ("error", 2)
    assert verdict.what_went_wrong == "The run raised ValueError: no such user"
    assert run.cost_usd == pytest.approx(0.00002)


def test_a_trace_with_no_agent_in_it_says_so(backend):
    backend.tracer.start_span("GET /health").end()
    with pytest.raises(TraceError, match="no span has gen_ai"):
        open_text(json.dumps(MessageToDict(encode_spans(backend.spans))))


def jaeger_span(number, parent, **tags):
    return {
        "traceID": TRACE,
        "spanID": f"{number:x}",
        "operationName": "span",
        "references": [{"refType": "CHILD_OF", "spanID": f"{parent:x}"}] * bool(parent),
        "startTime": 1_800_000_000_000_000 + number,
        "duration": 5000 - 10 * number,
        "tags": [{"key": key.replace("__", "."), "value": value} for key, value in tags.items()],
        "logs": [{"timestamp": 1, "fields": [{"key": "event", "value": "note"}]}],
        "processID": "p1",
    }


JAEGER_SPANS = [
    jaeger_span(1, 0, gen_ai__operation__name="invoke_agent", gen_ai__agent__name="planner"),
    jaeger_span(
        2,
        1,
        gen_ai__request__model="m",
        gen_ai__usage__prompt_tokens=9,
        gen_ai__response__finish_reasons='["length"]',
    ),
]
JAEGER = {
    "data": [{"traceID": TRACE, "spans": JAEGER_SPANS, "processes": {"p1": {"serviceName": "s"}}}]
}


def test_a_jaeger_page_url_is_fetched_from_its_api():
    with ModelServer() as jaeger:
        jaeger.replies(JAEGER, Reply({}, 404))
        url = f"{jaeger.url}/ui/trace/{TRACE}?uiFind=x".replace("//", f"//me:{PASSWORD}@")
        with open_source(url) as source:
            run = source.load()
        with pytest.raises(TraceError, match="no such trace") as refusal:
            open_source(url)
        with pytest.raises(TraceError, match="one trace"):
            open_source(f"{jaeger.url}/search")
    assert [request.path for request in jaeger.requests] == [f"/ui/api/traces/{TRACE}"] * 2
    assert jaeger.requests[0].headers["authorization"].startswith("Basic ")
    assert PASSWORD not in source.name + str(refusal.value)
    assert (run.agent, run.total_tokens, run.first_bad.code) == ("planner", 9, "reply_truncated")


def otlp_span(number, parent, **attributes):
    listed = [
        {"key": k.replace("__", "."), "value": {"stringValue": v}} for k, v in attributes.items()
    ]
    ids = {"traceId": TRACE, "spanId": f"{number:016x}", "parentSpanId": f"{parent:016x}"}
    times = {"startTimeUnixNano": "5", "endTimeUnixNano": "9"}
    return ids | times | {"name": "n", "kind": 1, "status": {"code": 2}, "attributes": listed}


def test_runs_nested_past_the_limit_are_examined_but_not_listed():
    spans = [otlp_span(n + 1, n, gen_ai__operation__name="invoke_agent") for n in range(100)]
    with open_text(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})) as source:
        listed = list(source.runs())
    assert (len(listed), listed[0].step_count) == (64, 100)


WHEN = {"timestamp": "2027-01-01T00:00:00+00:00"}
USAGE = {"prompt_tokens": 9000, "completion_tokens": 1, "total_tokens": 9001}
FLAT = [
    {"type": "llm_call", "model": "gpt-4o", "usage": USAGE, "finish_reason": "stop", "retries": 1},
    *[{"type": "tool_call", "tool": "t", "params": {"a": 1}, "status": "error", "result": "r"}] * 3,
    {"type": "rag_retrieve", "query": "q", "hits": 0, "span_id": "s", "parent_span_id": "s"},
    {"type": "run_error", "error_type": "E", "message": "m", "root_run_id": "r"},
]
LIFECYCLE = {
    "run_start": {"query": "q"},
    "model_request": {"model": "m", "usage": USAGE, "latency_ms": 1, "tools": ["t"]},
    "tool_call": {"name": "t", "arguments": "{}"},
    "tool_result": {"name": "t", "output": "o", "latency_ms": 1},
    "run_end": {"success": False, "error": "e", "stage": "s"},
}
OTLP_SPANS = [
    otlp_span(1, 2, gen_ai__operation__name="invoke_agent", run_id="r", runspan__parent_run_id="r"),
    otlp_span(2, 1, gen_ai__operation__name="chat", runspan__response__tools="t"),
    otlp_span(3, 1, runspan__type="tool_call", runspan__fields="{}", runspan__step_index="1"),
]
SAMPLES = [
    [event | WHEN | {"run_id": "r", "step_index": 1, "latency_ms": 1} for event in FLAT],
    [{"type": kind, "data": data, "trace_id": "r"} | WHEN for kind, data in LIFECYCLE.items()],
    [{"resourceSpans": [{"scopeSpans": [{"spans": OTLP_SPANS}]}]}],
    [JAEGER],
]
ODD = [None, True, 0, -1, 2**70, 1e308, float("nan"), "", "r", "\ud800", "\x1b[2J", [], [[]], {}]
ODD += [{"type": []}, "error", "llm_call", "run_error", "invoke_agent", '{"type":1,"usage":2}']


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def read_all_of(data):
    """Whatever opens can be listed, loaded, drawn and diagnosed."""
    try:
        source = open_text(data)
    except TraceError:
        return
    console = Console(width=80, force_terminal=False)
    with source, console.capture() as drawn:
        orjson.dumps([each.to_dict() for each in source.runs()])
        orjson.dumps(statistics(source.trees(masked=False)))
        for run in source.trees():
            orjson.dumps([run.to_dict(), diagnose(run).to_dict(), compare(run, run)])
            assert len(prompt.describe(run)) <= prompt.MAX_CHARACTERS
            terminal.print_run(console, run)
    assert "\x1b" not in drawn.get()


@settings(max_examples=150)
@given(st.randoms(use_true_random=True))
def test_no_value_in_any_field_crashes_a_reader(chance):
    records = json.loads(json.dumps(chance.choice(SAMPLES)))
    for _ in range(chance.randrange(1, 5)):
        holder, key = chance.choice(list(places(records)))
        holder[key] = copy.deepcopy(chance.choice(ODD))
    read_all_of("\n".join(map(json.dumps, records)))


@settings(max_examples=60)
@given(st.sampled_from(SAMPLES), st.integers(0, 1500), st.integers(0, 30), st.binary(max_size=8))
def test_no_damage_to_the_bytes_crashes_a_reader(records, at, removed, inserted):
    data = "\n".join(map(json.dumps, records)).encode()
    read_all_of(data[:at] + inserted + data[at + removed :])
