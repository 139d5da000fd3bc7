import json
import os
from pathlib import Path

import pytest

import runspan
from runspan.events.flat import to_event
from runspan.events.lifecycle_spans import to_spans
from runspan.testing import ScriptedLLM


def event(kind, second, trace_id="a", parent=None, **data):
    stamp = f"2026-01-01T00:00:{second:02}+00:00"
    envelope = {"type": kind, "data": data, "trace_id": trace_id, "timestamp": stamp}
    return envelope | ({"parent_trace_id": parent} if parent else {})


@pytest.fixture(scope="module")
def recorded():
    """The spans of LightAgent's own file, by scenario."""
    if "RUNSPAN_LEGACY" not in os.environ:
        pytest.skip("RUNSPAN_LEGACY names no folder")
    text = (Path(os.environ["RUNSPAN_LEGACY"]) / "lightagent.jsonl").read_text()
    lines = [json.loads(line) for line in text.splitlines()]
    spans = to_spans(event for line in lines for event in line["events"])
    return {
        line["metadata"]["scenario"]: [
            span for span in spans if span.run_id == line["events"][0]["trace_id"]
        ]
        for line in lines
    }


def test_a_tool_that_raised_is_a_failure(recorded):
    statuses = [span.status for span in recorded["tools"]]
    assert statuses == ["success", "success", "error", "success", "success"]
    assert "cannot reach" in recorded["tools"][2].error


def test_a_streams_tokens_are_unknown(recorded):
    call, run = recorded["stream"]
    assert to_event(call)["usage"] is None
    assert call.duration_ms == pytest.approx(47.814)
    assert run.attributes["runspan.run.usage_partial"] is True
    assert [span.status for span in recorded["abandon"]] == ["interrupted"] * 2


def test_a_nested_run_is_under_its_tool_and_in_the_totals(recorded):
    _, tool, _, run = recorded["nested"]
    child = recorded["nested-child"][-1]
    assert (child.parent_id, child.trace_id) == (tool.span_id, run.trace_id)
    assert run.attributes["runspan.run.total_tokens"] == 360


def test_a_failed_run_says_why_once(recorded):
    assert [to_event(span)["error_type"] for span in recorded["fatal"]] == [
        "AuthenticationError"
    ] * 2
    events = [to_event(span) for span in recorded["loopstream"]]
    assert [each["type"] for each in events[-2:]] == ["tool_call", "run_error"]
    assert events[-1]["message"] == "Max tool iterations(5) reached."
    assert [each["step_index"] for each in events] == list(range(1, 12))


def test_no_secret_is_kept(recorded):
    assert "hunter2" not in repr(recorded) and "FAKE" not in repr(recorded)


def test_our_own_trace_reads_back():
    def double(x: int) -> int:
        return 2 * x

    llm = ScriptedLLM([ScriptedLLM.tool_call("double", {"x": 1})] * 2)
    limits, tracer = runspan.RunLimits(max_tool_calls=1), runspan.Tracer()
    agent = runspan.Agent("helper", llm, tools=[double], tracer=tracer, limits=limits)
    with pytest.raises(runspan.RunLimitExceeded):
        agent.run("go")
    spans = to_spans(agent.export_trace())
    keys = ("type", "tool", "params", "status", "error_type", "message", "run_id", "step_index")
    assert [[to_event(span).get(key) for key in keys] for span in spans] == [
        [each.get(key) for key in keys] for each in tracer.events
    ]
    assert spans[-1].name == "invoke_agent helper"


def test_parents_in_a_cycle_still_give_a_tree():
    spans = to_spans([event("run_start", 0, "a", "b"), event("run_start", 1, "b", "a")])
    assert [span.parent_id for span in spans] == [None, spans[0].span_id]


def test_odd_data_gives_spans():
    odd = [None, 5, [1], {"a": 1}, "\ud800", float("inf"), 1e300]
    kinds = ("run_start", "model_request", "tool_call", "tool_result", "error", "note", "run_end")
    keys = "model name arguments output usage latency_ms tools stage error status cost_usd id"
    for value in odd:
        data = dict.fromkeys(keys.split(), value) | {"success": False}
        spans = to_spans([event(kind, at, **data) for at, kind in enumerate(kinds)])
        assert all(0 < span.start_ns <= span.end_ns < 2**63 for span in spans)
        assert to_event(spans[-1])["type"] == "run_error"


@pytest.mark.parametrize(
    ("bad", "cause"), [("text", "not an object"), ({"type": "run_end"}, "no ISO 8601 timestamp")]
)
def test_a_malformed_event_is_named(bad, cause):
    with pytest.raises(ValueError, match=f"event 2 .*{cause}"):
        to_spans([event("run_start", 0), bad])
