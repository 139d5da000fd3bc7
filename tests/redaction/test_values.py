import collections
import dataclasses
import datetime
import decimal
import enum
import json
import uuid

import openai
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import runspan
from tests.support.secrets import OPENAI_KEY

ADDED = {"otel_trace_id", "span_id", "parent_span_id", "timestamp"}

# No built-in rule can match text of these characters, so it must come back exactly.
harmless = st.text("ghjlmq äß漢😀\n\u2028\x00'\"\\{}", max_size=30)
plain_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | harmless,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(harmless, inner, max_size=4),
    max_leaves=12,
)
meaningful_keys = st.sampled_from(
    ["latency_ms", "usage", "model", "status", "run_id", "step_index", "tool", "result", "query"]
)
event_types = st.sampled_from(["llm_call", "tool_call", "run_error", "rag_retrieve"]) | plain_values


@given(event_types, st.dictionaries(harmless | meaningful_keys, plain_values, max_size=6))
def test_any_event_comes_back_as_given(kind, fields):
    tracer, event = runspan.Tracer(strict=True), {"type": kind, **fields}
    tracer.emit(event)

    (returned,) = tracer.events
    assert json.dumps({key: returned[key] for key in event}) == json.dumps(event)
    assert returned.keys() - event.keys() <= ADDED | {"cost_usd", "status"}
    assert tracer.summary()["events"] == 1


class Hostile:
    def __repr__(self):
        raise AssertionError("repr() was called")

    def __getattr__(self, name):
        raise AssertionError("an attribute was read")


class BrokenMapping(collections.abc.Mapping):
    __getitem__ = __iter__ = __len__ = lambda *_: 1 / 0


any_values = st.recursive(
    st.integers()
    | st.floats()
    | st.text(st.characters(codec=None, exclude_categories=()))
    | st.binary()
    | st.decimals(allow_nan=False)
    | st.datetimes()
    | st.complex_numbers()
    | st.sampled_from([object(), len, int, 10**500, "\ud800", ValueError("\udc80")]),
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text() | st.integers() | st.binary() | st.none(), inner)
    ),
    max_leaves=10,
)


@given(any_values)
def test_no_value_makes_the_serialiser_fail(value):
    tracer = runspan.Tracer(strict=True)
    tracer.emit({"type": "note", "value": value})
    with tracer.run("support", query=value, metadata={"value": value}, user_id=value):
        runspan.tool(lambda given: given)(value)

    assert len(tracer.events) == 2
    json.dumps(tracer.events, allow_nan=False, ensure_ascii=False).encode()
    assert tracer.summary()["dropped_uncleanable"] == 0


def result_of(value):
    tracer = runspan.Tracer(strict=True)
    with tracer.run("support"):
        assert runspan.tool(lambda: value)() is value
    return tracer.events[0]["result"]


def test_a_cycle_and_great_depth_become_placeholders():
    cycle = {"name": "a"}
    cycle["self"] = cycle
    assert result_of(cycle) == {"name": "a", "self": "<cycle>"}
    deep = []
    for _ in range(2000):
        deep = [deep]
    assert json.dumps(result_of(deep)) == "[" * 20 + '"<too deep>"' + "]" * 20


def test_large_values_are_bounded_and_say_what_was_left_out():
    assert result_of("word " * 10_000_000) == "word " * 40 + "…(+49999800)"
    assert result_of(list(range(1_000_000)))[-2:] == [198, "…+999801 more"]
    assert len(json.dumps(result_of([{"row": "text " * 100}] * 10_000))) < 8000


def test_other_objects_are_named_and_never_touched():
    numbers = iter([1, 2])
    values = [Hostile(), openai.OpenAI(api_key=OPENAI_KEY), numbers, b"\xff\x00"]
    assert result_of(values) == ["<Hostile>", "<OpenAI>", "<list_iterator>", "<2 bytes>"]
    assert list(numbers) == [1, 2]


def test_what_json_or_protobuf_cannot_hold_becomes_text():
    values = [float("nan"), float("-inf"), 2**64, 10**5000, "a\ud800b"]
    assert result_of(values) == ["nan", "-inf", str(2**64), "<16610-bit int>", "a\ufffdb"]


def test_records_are_read_field_by_field():
    @dataclasses.dataclass
    class Login:
        user: str
        password: str
        hidden: str = dataclasses.field(default="x", repr=False)

    class Order(pydantic.BaseModel):
        total: decimal.Decimal
        day: datetime.date
        note: pydantic.SecretStr

    colour = enum.Enum("Colour", {"RED": "red"}).RED
    order = Order(total="1.50", day="2026-01-02", note="x")
    assert result_of([Login("ada", "x"), order, colour, uuid.UUID(int=0), {1: (2,)}]) == [
        {"user": "ada", "password": "***"},
        {"total": "1.50", "day": "2026-01-02", "note": "<SecretStr>"},
        "red",
        str(uuid.UUID(int=0)),
        {"1": [2]},
    ]


def test_a_value_that_cannot_be_read_is_withheld_and_counted():
    tracer = runspan.Tracer()
    tracer.emit({"type": "note", "bad": BrokenMapping(), "good": 1})
    assert (tracer.events[0]["bad"], tracer.events[0]["good"]) == ("<withheld>", 1)
    assert tracer.summary()["dropped_uncleanable"] == 1


def test_an_exception_whose_str_raises_is_still_the_callers(tracer):
    class Unprintable(Exception):
        __str__ = None

    with pytest.raises(Unprintable), runspan.run("support"):
        raise Unprintable
    assert tracer.events[0]["message"] == "<withheld>"


def test_an_event_with_more_keys_than_a_span_has_attributes_is_whole(backend):
    tracer = runspan.Tracer(exporters=[runspan.OTelExporter(), runspan.MemoryExporter()])
    fields = {f"field{number}": {"n": None} for number in range(300)}
    tracer.emit({"type": "wide", **fields})
    assert tracer.events[0].items() >= fields.items()
    assert json.loads(backend.span("wide").attributes["runspan.fields"]) == fields
