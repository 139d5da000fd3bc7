"""Other libraries' OpenTelemetry spans, with no provider and with the application's."""

import enum
import gc
import json
import os
import weakref
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import runspan
from runspan.devtools import open_source
from runspan.recording import run_state
from tests.conftest import Backend
from tests.support.agent_scene import Spans, limited
from tests.support.forms import GPT
from tests.support.model_server import chat_stream
from tests.support.secrets import PASSWORD

PROMPT, REPLY = "Where is my parcel", "Zanzibar"
MODEL = "gpt-4o-mini"
CHATS = {
    "gen_ai": {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": MODEL,
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 20,
        "gen_ai.input.messages": json.dumps([{"role": "user", "parts": [PROMPT]}]),
        "final_result": REPLY,
    },
    "older gen_ai": {
        "gen_ai.system": "openai",
        "gen_ai.request.model": MODEL,
        "gen_ai.usage.prompt_tokens": 100,
        "gen_ai.usage.completion_tokens": 20,
        "gen_ai.prompt.0.content": PROMPT,
        "gen_ai.completion.0.content": REPLY,
    },
    "OpenInference": {
        "openinference.span.kind": "LLM",
        "llm.model_name": MODEL,
        "llm.token_count.prompt": 100,
        "llm.token_count.completion": 20,
        "input.value": PROMPT,
        "llm.output_messages.0.message.content": REPLY,
    },
    "Langfuse": {
        "langfuse.observation.type": "generation",
        "langfuse.observation.model.name": MODEL,
        "langfuse.observation.usage_details": '{"input": 100, "output": 20}',
        "langfuse.observation.input": PROMPT,
        "langfuse.observation.output": REPLY,
    },
}
each_dialect = pytest.mark.parametrize("chat", CHATS.values(), ids=CHATS)


@pytest.fixture(params=["no provider", "a provider", "a provider that we do not export to"])
def spans(request):
    """What the default tracer's local sinks get."""
    if request.param != "no provider":
        request.getfixturevalue("backend")
    exporters = [runspan.MemoryExporter(), spans := Spans()]
    spans.tracer = runspan.init(
        exporters=exporters + [runspan.OTelExporter()] * (request.param == "a provider")
    )
    return spans


def start(name, attributes=None):
    return trace.get_tracer("library").start_as_current_span(name, attributes=attributes)


@each_dialect
def test_a_genai_span_is_a_priced_model_call_without_its_prompt(spans, chat):
    with runspan.run("support") as run, start("ask", chat | {"app.tenant": "acme"}) as span:
        span.add_event("gen_ai.user.message", {"content": PROMPT})

    (event,) = run.events
    assert (event["type"], event["model"], event["cost_usd"]) == ("llm_call", MODEL, 0.000027)
    assert (run.usage.total_tokens, run.cost_usd) == (120, 0.000027)
    assert spans.named("ask").attributes["app.tenant"] == "acme"
    assert PROMPT not in repr(spans.all) and REPLY not in repr(spans.all)


@each_dialect
def test_its_prompt_is_kept_if_content_is_captured(chat):
    runspan.init(exporters=[spans := Spans()], capture_content=True)
    with start("ask", chat):
        pass
    assert PROMPT in repr(spans.all) and REPLY in repr(spans.all)


@each_dialect
@pytest.mark.parametrize("is_current", [True, False])
def test_a_span_of_a_call_that_we_see_loses_only_its_usage(backend, model_server, chat, is_current):
    runspan.init()
    with runspan.run("support") as run:
        theirs = backend.tracer.start_span("theirs", attributes=chat)
        with trace.use_span(theirs if is_current else trace.get_current_span()):
            model_server.openai().chat.completions.create(**GPT)
        theirs.end()

    kept = {key: value for key, value in chat.items() if "usage" not in key and "token" not in key}
    owner = f"{backend.span(f'chat {MODEL}').context.span_id:016x}"
    assert dict(backend.span("theirs").attributes) == kept | {"runspan.counted_by": owner}
    assert (run.usage.total_tokens, len(run.events)) == (120, 1)


def test_calls_that_only_look_alike_are_each_counted(spans, model_server):
    with runspan.run("support") as run:
        for _ in range(2):
            model_server.openai().chat.completions.create(**GPT)
            with start("ask", CHATS["gen_ai"]):
                pass
    assert (run.usage.total_tokens, len(run.events)) == (480, 4)


def test_two_tracers_around_a_client_that_we_do_not_see_count_once(spans):
    with runspan.run("support") as run:
        with runspan.step("llm_call", model=MODEL, purpose="triage"):
            with start("outer", CHATS["OpenInference"]), start("inner", CHATS["gen_ai"]):
                pass
        with start("outer", CHATS["OpenInference"]), start("inner", CHATS["gen_ai"]):
            pass
    assert [event["usage"]["total_tokens"] for event in run.events] == [120, 120]
    assert (run.events[0]["purpose"], run.usage.total_tokens) == ("triage", 240)


def test_a_call_by_a_tool_within_another_tracers_call_is_another(spans, model_server):
    ask = runspan.tool(lambda: model_server.openai().chat.completions.create(**GPT))
    with (
        runspan.run("support") as run,
        start("ask", CHATS["OpenInference"] | {"llm.model_name": "gpt-4.1"}),
    ):
        ask()
    assert run.usage.total_tokens == 240


def test_a_frameworks_agent_is_a_run_even_if_it_says_so_late(spans):
    with start("invoke_agent planner") as agent:
        agent.set_attribute("gen_ai.operation.name", "invoke_agent")
        run_id = runspan.current_run_id()
        with start("ask", CHATS["gen_ai"]), start("POST"):
            pass
        agent.set_attribute("gen_ai.usage.input_tokens", 100)

    assert spans.outline() == ["invoke_agent planner", "  ask", "    POST"]
    assert {span.run_id for span in spans.all} == {run_id} != {None}
    totals = spans.named("invoke_agent planner").attributes
    assert (totals["runspan.run.total_tokens"], spans.tokens()) == (120, 120)


def test_a_limit_counts_the_calls_that_only_another_tracer_sees(spans, model_server):
    with pytest.raises(runspan.RunLimitExceeded), limited(max_tokens=100):
        with start("ask", CHATS["OpenInference"]):
            pass
        model_server.openai().chat.completions.create(**GPT)
    assert model_server.requests == []


def test_any_other_span_is_in_the_tree_masked_and_is_no_event(spans):
    @runspan.tool
    def log_in(password):
        with start("SELECT", {"db.statement": f"SELECT check('{password}')"}):
            pass

    with start("outside a run"), runspan.run("support") as run:
        log_in(PASSWORD)

    assert spans.outline() == ["invoke_agent support", "  execute_tool log_in", "    SELECT"]
    assert spans.named("SELECT").attributes["db.statement"] == "SELECT check('***')"
    assert [event["type"] for event in run.events] == ["tool_call"]


def test_a_prompt_on_a_plain_span_or_on_ours_stays_out(spans):
    with runspan.run("support"):
        with start("publish", {"message": PROMPT, "completion": REPLY, "queue": "new orders"}):
            pass
        with start("SELECT", {"db.query.text": "SELECT 1"}):
            pass
        written = {"gen_ai.input.messages": PROMPT, "output.value": REPLY, "result": "sent back"}
        trace.get_current_span().set_attributes(written)

    assert PROMPT not in repr(spans.all) and REPLY not in repr(spans.all)
    assert spans.named("publish").attributes["queue"] == "new orders"
    assert spans.named("SELECT").attributes["db.query.text"] == "SELECT 1"


def test_keys_and_values_may_be_members_of_an_enum(spans):
    Name = enum.Enum("Name", {"KEY": "gen_ai.operation.name", "TOOL": "execute_tool"}, type=str)
    with runspan.run("support") as run, start("execute_tool weather", {Name.KEY: Name.TOOL}):
        pass
    assert [(event["type"], event["tool"]) for event in run.events] == [("tool_call", "weather")]


def test_a_run_has_the_events_of_another_librarys_agent_within_it(spans, model_server):
    with runspan.run("support") as run, start("plan", {"gen_ai.operation.name": "invoke_agent"}):
        model_server.openai().chat.completions.create(**GPT)
    assert [event["type"] for event in run.events] == ["llm_call"]
    assert "model_request" in [event["type"] for event in run.export_trace()]


@pytest.mark.parametrize(
    ("asked", "theirs", "tokens"),
    [
        ("deployment", {"llm.model_name": MODEL}, 120),
        (MODEL, {"llm.model_name": f"openai/{MODEL}-2024-07-18"}, 120),
        (MODEL, {"llm.model_name": ""}, 120),
        (MODEL, {"llm.model_name": f"{MODEL}-audio"}, 240),
    ],
)
def test_a_span_beside_a_call_repeats_it_under_any_of_its_models_names(
    spans, model_server, asked, theirs, tokens
):
    with runspan.run("support") as run:
        span = trace.get_tracer("library").start_span(
            "ask", None, attributes=CHATS["OpenInference"]
        )
        model_server.openai().chat.completions.create(**GPT | {"model": asked})
        span.set_attributes(theirs)
        span.end()
    assert run.usage.total_tokens == tokens


def test_a_call_made_while_ours_is_still_open_is_another(spans, model_server):
    model_server.replies(lambda _: chat_stream(["Hello"]))
    with runspan.run("support") as run:
        stream = model_server.openai().chat.completions.create(**GPT, stream=True)
        with start("ask", CHATS["gen_ai"] | {"gen_ai.usage.input_tokens": 5000}):
            pass
        assert run.usage.input_tokens == 5000
        list(stream)
    assert len(run.events) == 2


def test_a_step_takes_the_usage_of_the_span_within_it(spans):
    with runspan.run("support") as run, runspan.step("llm_call", model=MODEL):
        with start("ask", CHATS["gen_ai"]):
            pass
    assert [event["usage"]["total_tokens"] for event in run.events] == [120]


@pytest.mark.parametrize("seen_by", ["runspan", "another tracer"])
def test_an_emitted_event_of_a_call_that_was_traced_adds_nothing(spans, model_server, seen_by):
    event = {"type": "llm_call", "model": MODEL, "latency_ms": 60_000}
    event["usage"] = {"input_tokens": 100, "output_tokens": 20}
    with runspan.run("support") as run:
        if seen_by == "runspan":
            model_server.openai().chat.completions.create(**GPT)
        else:
            with start("ask", CHATS["gen_ai"]):
                pass
        spans.tracer.emit(event)
        assert (run.usage.total_tokens, len(run.events), spans.tokens()) == (120, 1, 120)
        spans.tracer.emit(event)
        spans.tracer.emit(event)
    assert run.usage.total_tokens == 360


def test_a_tool_that_a_framework_knows_by_its_function_is_one_call(spans):
    @runspan.tool(name="look it up")
    def weather():
        pass

    with runspan.run("support") as run:
        with start("execute_tool weather", {"gen_ai.operation.name": "execute_tool"}):
            weather()
        with start("execute_tool (merged tools)") as summary:
            summary.set_attribute("gen_ai.operation.name", "execute_tool")
            summary.set_attribute("gen_ai.tool.name", "(merged tools)")
    assert [event["tool"] for event in run.events] == ["look it up"]


@pytest.mark.parametrize("usage", [{}, {"llm.token_count.prompt": 9}])
def test_another_tracers_unpriced_call_stops_no_run(spans, model_server, caplog, usage):
    local = {"openinference.span.kind": "EMBEDDING", "embedding.model_name": "my-embedder"}
    with limited(max_cost_usd=1, max_tokens=200) as run:
        with start("embed", local | usage):
            pass
        model_server.openai().chat.completions.create(**GPT)
    assert (run.cost_usd, run.cost_partial) == (0.000027, True)
    assert ("my-embedder" in caplog.text) is bool(usage)


def test_a_span_that_outlives_its_run_does_not_bring_its_limits(spans, model_server):
    with limited(max_llm_calls=1) as run:
        model_server.openai().chat.completions.create(**GPT)
        job = trace.get_tracer("library").start_span("job")
    with trace.use_span(job, end_on_exit=True):
        model_server.openai().chat.completions.create(**GPT)
    assert (len(model_server.requests), run.usage.total_tokens) == (2, 120)


def test_a_span_that_is_dropped_unended_is_let_go_and_interrupted(spans):
    with runspan.run("support") as run:
        held = weakref.ref(trace.get_tracer("library").start_span("lost", attributes={"rows": 3}))
        gc.collect()
    lost = run.spans[0]
    assert (held(), lost.name, lost.status, lost.attributes["rows"]) == (
        None,
        "lost",
        "interrupted",
        3,
    )


@pytest.mark.contains_errors
def test_the_current_span_accepts_what_a_no_op_span_does():
    runspan.init()
    with runspan.run("support") as run:
        span = trace.get_current_span()
        assert (span.parent, dict(span.resource.attributes)) == (None, {})
        span.record_exception("timed out")
        span.set_attributes(None)
        span.add_link(None)
        span.set_attribute("rows", 3)
    assert run.spans[-1].attributes["rows"] == 3


def test_a_run_gathers_a_bounded_number_and_every_call(spans, monkeypatch, caplog):
    monkeypatch.setattr(run_state, "MAX_GATHERED_SPANS", 3)
    with runspan.run("support") as run:
        for attributes in [None] * 5 + [CHATS["gen_ai"]]:
            with start("span", attributes):
                pass

    assert (len(spans.all), run.usage.total_tokens) == (5, 120)
    assert run.spans[-1].attributes["runspan.run.dropped_spans"] == 2
    assert "spans of other libraries" in caplog.text


def test_outside_a_run_other_spans_stay_no_ops_and_a_later_provider_takes_over():
    runspan.init(exporters=[spans := Spans(), runspan.MemoryExporter()])
    library = trace.get_tracer("library")

    @library.start_as_current_span("decorated")
    def work():
        return trace.get_current_span().is_recording()

    with runspan.run("support"):
        assert work()
    assert not work()
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)

    trace.set_tracer_provider((backend := Backend()).provider)
    assert work()
    assert [span.name for span in backend.spans] == ["decorated"]
    assert spans.outline() == ["invoke_agent support", "  decorated"]


def test_totals_do_not_depend_on_the_providers_sampler():
    trace.set_tracer_provider((backend := Backend(sampler=ALWAYS_OFF)).provider)
    runspan.init()
    with runspan.run("support") as run, start("ask", CHATS["gen_ai"]):
        with start("POST") as plain:
            assert not plain.is_recording()
    assert (run.usage.total_tokens, len(run.events), backend.spans) == (120, 1, [])


def test_a_provider_that_is_not_the_global_one_gets_no_parent_that_it_lacks():
    backend = Backend()
    runspan.init()
    with runspan.run("support"):
        backend.tracer.start_span("root").end()
    with backend.tracer.start_as_current_span("request") as request, runspan.run("support"):
        backend.tracer.start_span("child").end()
    assert (backend.span("root").parent, backend.span("child").parent) == (None, request.context)


def test_such_a_providers_span_stays_current_in_a_tool():
    backend = Backend()
    runspan.init()
    look = runspan.tool(lambda: backend.tracer.start_span("inner").end())
    with runspan.run("support"), backend.tracer.start_as_current_span("outer") as outer:
        look()
    assert backend.span("inner").parent == outer.context


@pytest.mark.skipif("RUNSPAN_FOREIGN" not in os.environ, reason="RUNSPAN_FOREIGN names no folder")
@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("pydantic-ai-beside-runspan.otlp.json", (3, 2, 360)),
        ("vercel-ai.otlp.jsonl", (30, 12, 27_856)),
        ("strands.rewrapped.otlp.json", (3, 1, 7807)),
    ],
)
def test_real_exports_are_read_with_each_call_once(name, counts):
    with open_source(Path(os.environ["RUNSPAN_FOREIGN"], name)) as source:
        runs = list(source.trees())
    totals = [(run.llm_calls, run.tool_calls, run.total_tokens or 0) for run in runs]
    assert tuple(map(sum, zip(*totals, strict=True))) == counts
