"""Every field of a span, into OTLP, back out of it, and onto the console."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceState

from runspan.cli import send
from runspan.cli.main import main
from runspan.devtools import open_text
from runspan.exporters.console import print_span
from runspan.otlp.encode import SpanEncoder
from runspan.spans import Scope, Span, SpanEvent, SpanLink
from tests.support.otlp_receiver import attributes_of
from tests.support.secrets import OPENAI_KEY, PASSWORD

TRACE, OTHER_TRACE, ID, PARENT, LINKED = "ab" * 16, "cd" * 16, "01" * 8, "02" * 8, "03" * 8
RUN = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "planner"}
FULL = Span(
    *("plan", TRACE, ID, PARENT, 10**18, 10**18 + 5000),
    RUN | {"count": 0, "share": 0.5, "done": False, "note": "", "tags": ["a", "b"]},
    events=(SpanEvent("paused", 10**18 + 1000, {"why": "approval"}),),
    kind="SERVER",
    trace_state="acme=1,other=2",
    resource={"service.name": "shop", "host.name": "web-1"},
    scope=Scope("their.library", "2.0"),
    links=(SpanLink(OTHER_TRACE, LINKED, {"reason": "retry"}, "acme=3"),),
    trace_flags=3,
    parent_is_remote=True,
    marked_ok=True,
)


def as_the_sdk_has_it(span):
    def context(trace_id, span_id, state="", remote=False):
        state = TraceState.from_header([state])
        return SpanContext(int(trace_id, 16), int(span_id, 16), remote, trace_state=state)

    unfailed = Status(StatusCode.OK if span.marked_ok else StatusCode.UNSET)
    return ReadableSpan(
        span.name,
        context(span.trace_id, span.span_id, span.trace_state),
        span.parent_id and context(span.trace_id, span.parent_id, remote=span.parent_is_remote),
        Resource(span.resource),
        span.attributes,
        [Event(name, attributes, time_ns) for name, time_ns, attributes in span.events],
        [Link(context(*link[:2], link.trace_state), link.attributes) for link in span.links],
        SpanKind[span.kind],
        status=unfailed if span.error is None else Status(StatusCode.ERROR, span.error),
        start_time=span.start_ns,
        end_time=span.end_ns,
        instrumentation_scope=InstrumentationScope(*span.scope),
    )


def encoded(span):
    return SpanEncoder().encode([span]).resource_spans[0].scope_spans[0].spans[0]


each_status = pytest.mark.parametrize(
    "span", [FULL, replace(FULL, error="no"), replace(FULL, marked_ok=False, parent_id=None)]
)


@each_status
def test_a_span_is_encoded_as_the_stock_exporter_does_it(span):
    span = replace(span, parent_is_remote=span.parent_id is not None)
    expected = encode_spans([as_the_sdk_has_it(span)])
    stock = expected.resource_spans[0].scope_spans[0].spans[0]
    # It leaves out the trace's flags and a link's state, and we know no link's flags.
    stock.flags |= 3
    stock.links[0].trace_state, stock.links[0].flags = "acme=3", 0
    assert SpanEncoder(replaying=True).encode([span]) == expected


@each_status
def test_the_console_shows_what_the_sdks_would(span, capsys):
    print_span(span)
    shown = capsys.readouterr().out
    resource = json.loads(shown)["resource"]["attributes"]
    assert resource.items() > span.resource.items()
    assert shown == as_the_sdk_has_it(replace(span, resource=resource)).to_json() + "\n"


def test_the_console_shows_values_that_json_lacks(capsys):
    print_span(replace(FULL, attributes={"raw": b"\xff", "half": "\ud800"}))
    assert json.loads(capsys.readouterr().out)["attributes"]["raw"] == "b'\\xff'"


def test_spans_are_grouped_by_resource_and_scope():
    ours, elsewhere = replace(FULL, scope=None), replace(FULL, resource={"service.name": "bank"})
    again = replace(FULL, resource=dict(FULL.resource))
    request = SpanEncoder("my tracer").encode([FULL, elsewhere, ours, again])
    assert [
        [(scoped.scope.name, len(scoped.spans)) for scoped in group.scope_spans]
        for group in request.resource_spans
    ] == [[("their.library", 2), ("my tracer", 1)], [("their.library", 1)]]


@pytest.mark.parametrize(
    ("replaying", "resource", "service", "team"),
    [
        (False, FULL.resource, "shop", "blue"),
        (True, FULL.resource, "shop", None),
        (True, {"host.name": "web-1"}, "here", None),
        (True, {"service.name": "shop"}, "shop", "blue"),
    ],
)
def test_a_replayed_span_keeps_its_own_process(monkeypatch, replaying, resource, service, team):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=blue,service.name=here")
    request = SpanEncoder(replaying=replaying).encode([replace(FULL, resource=resource)])
    sent = attributes_of(request.resource_spans[0].resource)
    assert (sent["service.name"], sent.get("team")) == (service, team)


def plain(value):
    match kind := value.WhichOneof("value"):
        case "array_value":
            return [plain(item) for item in value.array_value.values]
        case "kvlist_value":
            return {pair.key: plain(pair.value) for pair in value.kvlist_value.values}
    return kind and getattr(value, kind)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *[(same, same) for same in (None, b"\xff", [], {}, [[1], {"a": [None, True]}])],
        ({1: {"\ud800": [2**64]}}, {"1": {"\ufffd": ["<65-bit int>"]}}),
        (object(), "<withheld>"),
    ],
)
def test_another_tracers_values_are_kept(value, expected):
    (pair,) = encoded(replace(FULL, attributes={"value": value})).attributes
    assert plain(pair.value) == expected


@pytest.mark.parametrize("name", ["sound", "in need of repair \ud800"])
def test_a_value_without_end_leaves_a_request_that_can_be_read(name):
    endless = {}
    endless["again"] = endless
    request = SpanEncoder().encode([replace(FULL, name=name, attributes=endless)])
    assert request.FromString(request.SerializeToString()) == request


def test_the_limits_on_links_apply(monkeypatch):
    monkeypatch.setenv("OTEL_SPAN_LINK_COUNT_LIMIT", "1")
    monkeypatch.setenv("OTEL_LINK_ATTRIBUTE_COUNT_LIMIT", "1")
    monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "2")
    span = encoded(replace(FULL, links=(SpanLink(TRACE, ID, {"a": "long", "b": 2}),) * 3))
    (link,) = span.links
    assert attributes_of(link) == {"a": "lo"}
    assert (span.dropped_links_count, link.dropped_attributes_count) == (2, 1)


def as_json(capsys, *spans):
    send._print_json(spans)
    return capsys.readouterr().out


def test_every_field_comes_back_from_json(capsys):
    child = replace(FULL, span_id=LINKED, parent_id=ID, scope=Scope(""), parent_is_remote=False)
    text = as_json(capsys, FULL) + as_json(capsys, child)
    assert f'"traceId":"{OTHER_TRACE}"' in text.replace(" ", "")
    with open_text(text) as source:
        assert list(source.load().spans) == [FULL, child]
        first, second = next(source.trees(masked=False)).spans
    assert first.resource is second.resource


def test_a_files_links_and_scope_are_masked_before_they_are_sent(capsys):
    link = SpanLink(TRACE, ID, {"password": PASSWORD}, f"k={OPENAI_KEY}")
    span = replace(FULL, links=(link,), scope=Scope(OPENAI_KEY))
    Path("theirs.json").write_text(as_json(capsys, span))
    assert main(["send", "theirs.json", "--json"]) == 0
    text = capsys.readouterr().out
    assert '"password"' in text and PASSWORD not in text and OPENAI_KEY not in text


@pytest.mark.parametrize("prefix", ["otel.scope", "otel.library"])
def test_jaegers_tags_and_references_become_fields(prefix):
    def listed(tags):
        return [{"key": key, "value": value} for key, value in tags.items()]

    tags = {f"{prefix}.name": "their.library", f"{prefix}.version": "2.0", "otel.status_code": "OK"}
    references = [
        {"refType": "FOLLOWS_FROM", "traceID": OTHER_TRACE, "spanID": LINKED},
        {"refType": "CHILD_OF", "traceID": TRACE, "spanID": PARENT},
    ]
    given = {"traceID": TRACE, "spanID": ID, "startTime": 1, "duration": 1, "processID": "p1"}
    given |= {"tags": listed(RUN | tags), "references": references, "flags": 0x303}
    process = {"serviceName": "shop", "tags": listed({"host.name": "web-1"})}
    trace = {"traceID": TRACE, "spans": [given], "processes": {"p1": process}}
    with open_text(json.dumps({"data": [trace]})) as source:
        (span,) = source.load().spans
    assert (span.attributes, span.scope, span.resource) == (RUN, FULL.scope, FULL.resource)
    assert (span.parent_id, span.links) == (PARENT, (SpanLink(OTHER_TRACE, LINKED, {}),))
    assert span.marked_ok
