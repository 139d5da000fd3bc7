import json
import math
import os
from datetime import datetime
from pathlib import Path

import openai
import pytest

import runspan
from runspan import Agent, ApprovalDecision, HookDecision, JsonlTraceExporter
from runspan.testing import ScriptedLLM
from tests.support.model_server import USAGE, Reply, chat_completion, chat_stream
from tests.support.secrets import OPENAI_KEY

PROMPT = "a private question"
PRICING = {"input_per_million": 1, "output_per_million": 10}


@pytest.fixture
def ask(model_server):
    messages = [{"role": "user", "content": PROMPT}]
    with model_server.openai(max_retries=1) as client:
        create = client.chat.completions.create
        yield lambda **options: create(model="gpt-4o-mini", messages=messages, **options)


@runspan.tool
def weather(city):
    return {"Oslo": {"temperature": 3}}[city]


def types(run):
    return " ".join(event["type"] for event in run.export_trace())


def data(run, kind):
    return next(event["data"] for event in run.export_trace() if event["type"] == kind)


@pytest.fixture
def plain_run(tracer, model_server, ask):
    model_server.replies(
        Reply({}, 429, {"retry-after-ms": "1"}),
        chat_completion(tool_calls=[("weather", {"city": "Oslo"})]),
        chat_stream(),
    )
    with runspan.run("support", query="weather?", user_id="u1") as run:
        ask(tools=[{"type": "function", "function": {"name": "weather"}}])
        weather("Oslo")
        with pytest.raises(KeyError):
            weather("Atlantis")
        list(ask(stream=True))
    return run


def test_a_plain_sdk_loop_has_a_lifecycle_trace(plain_run):
    assert types(plain_run) == (
        "run_start model_request tool_call tool_result tool_call tool_result "
        "model_request model_response run_end"
    )
    events = plain_run.export_trace()
    assert all(event.keys() == {"type", "data", "trace_id", "timestamp"} for event in events)
    times = [datetime.fromisoformat(event["timestamp"]) for event in events]
    assert times == sorted(times)
    request = {"model": "gpt-4o-mini", "stream": False, "message_count": 1, "tools": ["weather"]}
    request |= {"request_index": 1, "success": True, "usage": USAGE}
    assert request.items() <= events[1]["data"].items()
    assert json.loads(events[2]["data"]["arguments"]) == {"city": "Oslo"}
    assert (events[3]["data"]["output"], events[3]["data"]["error"]) == ('{"temperature":3}', None)
    assert events[5]["data"]["error"] == "'Atlantis'"
    assert "Hello" not in str(events)


def test_the_summary_counts_failed_tools_streams_and_retries(plain_run):
    summary = plain_run.summarize_trace(pricing=PRICING).to_dict()
    assert summary.pop("duration_ms") > summary.pop("model_latency_ms") > 0
    assert summary.pop("tool_latency_ms") > 0
    assert summary == {
        "event_count": 9,
        "model_request_count": 2,
        "tool_call_count": 2,
        "tool_success_count": 1,
        "tool_success_rate": 0.5,
        "retry_count": 1,
        "error_count": 0,
        "error_categories": {},
        "review_counts": {},
        "usage": {"prompt_tokens": 200, "completion_tokens": 40, "total_tokens": 240},
        "estimated_cost_usd": 0.0006,
        "partial": False,
    }
    assert plain_run.summarize_trace().estimated_cost_usd == 0.000054
    with pytest.raises(ValueError, match="pricing needs input_per_million"):
        plain_run.summarize_trace(pricing={"input": 1})


def test_unknown_usage_is_not_zero(tracer, model_server, ask):
    model_server.replies(chat_stream(usage=None))
    with runspan.run("a") as run:
        list(ask(stream=True))
    summary = run.summarize_trace(PRICING)
    assert (summary.usage["total_tokens"], summary.estimated_cost_usd) == (None, None)
    assert summary.partial


def test_the_prompt_stays_out_even_when_content_is_captured(ask):
    runspan.init(exporters=[], capture_content=True)
    with runspan.run("a") as run:
        ask()
    assert data(run, "model_response") == {"content": "Hello"}
    assert PROMPT not in str(run.export_trace())


def test_an_open_run_gives_what_it_has_so_far(tracer, ask):
    with runspan.run("a") as run:
        assert types(run) == "run_start"
        ask()
        so_far = run.export_trace()
        assert run.summarize_trace().duration_ms is None
        assert run.summarize_trace().usage == USAGE
    assert run.export_trace()[:-1] == so_far


def test_a_refused_request_is_one_error(tracer, model_server, ask):
    model_server.replies(Reply({"error": {"message": f"Bad key {OPENAI_KEY}"}}, 401))
    with pytest.raises(openai.AuthenticationError), runspan.run("a") as run:
        ask()
    assert types(run) == "run_start model_request error run_end"
    assert data(run, "model_request")["error_type"] == "AuthenticationError"
    end = data(run, "run_end")
    assert (end["success"], end["stage"]) == (False, "model_request")
    assert run.summarize_trace().error_categories == {"model_request": 1}
    assert OPENAI_KEY not in str(run.export_trace())


@pytest.mark.parametrize(
    ("work", "allowed", "stage"),
    [
        (lambda: weather("?"), 1, "tool_execution"),
        (lambda: weather("?"), 0, "limit"),
        (len, 1, "run"),
    ],
)
def test_a_failed_run_names_its_stage(tracer, work, allowed, stage):
    limits = runspan.RunLimits(max_tool_calls=allowed)
    failures = (KeyError, TypeError, runspan.RunLimitExceeded)
    with pytest.raises(failures), runspan.run("a", limits=limits) as run:
        work()
    assert data(run, "error")["stage"] == data(run, "run_end")["stage"] == stage


def test_links_appear_when_given_and_in_nested_runs(tracer, ask):
    with runspan.run("outer") as outer, runspan.run("inner") as inner:
        ask()
    with runspan.run("given", parent_trace_id="p1", run_group_id="g1") as given:
        ask()

    def links(run):
        return {(e.get("parent_trace_id"), e.get("run_group_id")) for e in run.export_trace()}

    assert links(outer) == {(None, None)}
    assert links(inner) == {(outer.run_id, outer.run_id)}
    assert links(given) == {("p1", "g1")}
    assert types(outer) == "run_start run_end"
    assert outer.summarize_trace().usage == USAGE


def test_other_steps_keep_their_own_type(tracer):
    with runspan.run("a") as run, runspan.step("rag_retrieve", query="cats", hits=2):
        run.record("handoff", to="billing")
    assert types(run) == "run_start handoff rag_retrieve run_end"
    assert data(run, "handoff") == {"to": "billing"}


@pytest.mark.parametrize("kind", ["model_request", "tool_call", "tool_result", "error", "run_end"])
def test_a_hand_recorded_event_may_lack_the_usual_keys(tracer, kind):
    with runspan.run("a") as run:
        run.record(kind)
    assert kind in types(run).split()[1:-1]
    assert run.summarize_trace().event_count >= 3


@pytest.fixture
def eventful_run():
    class Cap(runspan.Hook):
        def before_tool(self, name, parameters):
            return HookDecision.block("too much") if parameters["amount"] > 100 else None

    @runspan.tool(requires_confirmation=True)
    def pay(amount: int): ...

    answers = {1: True, 2: False, 3: ApprovalDecision.edit({"amount": 1})}
    script = [ScriptedLLM.tool_call("pay", {"amount": amount}) for amount in (1, 2, 3, 999)]
    agent = Agent(
        "cashier",
        ScriptedLLM([*script, "Done"], usage=USAGE),
        tools=[pay],
        hooks=[Cap()],
        reviewer=lambda request: answers[request.arguments["amount"]],
    )
    run = agent.run("pay them", trace=True, result_format="object").run
    run.feedback(rating=1)
    return run


def test_one_run_produces_all_fourteen_types(eventful_run):
    assert types(eventful_run) == (
        "run_start "
        "model_request tool_call approval_required approval_approve tool_result "
        "model_request tool_call approval_required approval_reject error "
        "model_request tool_call approval_required approval_edit tool_result "
        "model_request tool_call hook_decision hook_block error "
        "model_request model_response run_end human_feedback"
    )
    assert len(set(types(eventful_run).split())) == 14
    assert eventful_run.summarize_trace().review_counts == {
        "approval_required": 3,
        "approval_approve": 1,
        "approval_reject": 1,
        "approval_edit": 1,
        "human_feedback": 1,
    }


@pytest.mark.skipif("RUNSPAN_LEGACY" not in os.environ, reason="RUNSPAN_LEGACY is not set")
def test_a_line_has_the_keys_that_lightagent_writes(eventful_run):
    path = Path(os.environ["RUNSPAN_LEGACY"], "lightagent.jsonl")
    theirs = json.loads(path.read_text().splitlines()[0])
    ours = json.loads(eventful_run.export_trace_to(JsonlTraceExporter("t.jsonl")).read_text())
    assert ours.keys() == theirs.keys()
    assert ours["summary"].keys() >= theirs["summary"].keys()
    for event in theirs["events"]:
        assert data(eventful_run, event["type"]).keys() >= event["data"].keys() - {
            "idempotency_key"
        }


def test_the_jsonl_exporter_makes_its_folder_and_writes_a_run_a_line(plain_run):
    exporter = JsonlTraceExporter("new/folder/traces.jsonl")
    plain_run.export_trace_to(exporter, metadata={"api_key": OPENAI_KEY, "at": Path("x")})
    path = plain_run.export_trace_to(exporter)
    first, second = map(json.loads, path.read_text().splitlines())
    assert first["events"] == plain_run.export_trace()
    assert first["summary"] == plain_run.summarize_trace().to_dict()
    assert (first["metadata"], second["metadata"]) == ({"api_key": "***", "at": "x"}, {})


@pytest.mark.parametrize("exporter", ["traces.jsonl", JsonlTraceExporter, runspan.MemoryExporter()])
def test_what_is_no_exporter_is_refused(eventful_run, exporter):
    with pytest.raises(TypeError, match="is no trace exporter"):
        eventful_run.export_trace_to(exporter)


def test_feedback_after_the_end_reaches_the_backend_and_the_store(backend):
    tracer = runspan.init(exporters=[runspan.OTelExporter(), runspan.SpanStore("spans.db")])
    with runspan.run("support") as run:
        pass
    with backend.tracer.start_as_current_span("a later request"), runspan.run("other"):
        run.feedback(rating=0, label="wrong", comment=f"it showed {OPENAI_KEY}")
    assert tracer.flush()
    span = backend.span("human_feedback")
    assert span.parent.span_id == backend.span("invoke_agent support").context.span_id
    assert span.attributes["gen_ai.evaluation.score.value"] == 0.0
    assert span.attributes["gen_ai.evaluation.score.label"] == "wrong"
    assert span.attributes["run_id"] == run.run_id
    stored = b"".join(path.read_bytes() for path in Path().glob("spans.db*")).decode("latin-1")
    assert "human_feedback" in stored
    assert OPENAI_KEY not in stored + backend.text()
    assert types(run) == "run_start run_end human_feedback"


@pytest.mark.parametrize("given", [{}, {"rating": "good"}, {"rating": math.nan}, {"label": 5}])
def test_bad_feedback_is_refused(eventful_run, given):
    with pytest.raises((TypeError, ValueError), match=next(iter(given), "needs a rating")):
        eventful_run.feedback(**given)
