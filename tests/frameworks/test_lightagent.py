import asyncio
import gc
from datetime import datetime

import pytest
from LightAgent import HookDecision, LightAgent

import runspan
from tests.support.agent_scene import Spans, calls, says, types
from tests.support.model_server import Reply
from tests.support.secrets import OPENAI_KEY, PASSWORD

TREE = ["invoke_agent helper", "  chat gpt-4o-mini", "  execute_tool double", "  chat gpt-4o-mini"]


def described(function, **parameters):
    function.tool_info = {
        "tool_name": function.__name__,
        "tool_description": "",
        "tool_params": [
            {"name": name, "description": "", "type": kind, "required": True}
            for name, kind in parameters.items()
        ],
    }
    return function


def double(x):
    return str(2 * x)


def login(password):
    raise PermissionError(f"{password} is wrong")


TOOLS = [described(double, x="integer"), described(login, password="string")]


@pytest.fixture
def agent(model_server):
    def build(name="helper", tools=TOOLS, **options):
        url = f"{model_server.url}/v1"
        return LightAgent(
            name=name, model="gpt-4o-mini", api_key="x", base_url=url, tools=tools, **options
        )

    model_server.replies(calls("double", {"x": 21}), says("It is 42"))
    return build


def blocking(agent, **options):
    return agent.run("double 21", **options)


def awaited(agent, **options):
    return asyncio.run(agent.arun("double 21", **options))


def streamed(agent, **options):
    return list(agent.run("double 21", stream=True, **options))


each_way = pytest.mark.parametrize("way", [blocking, awaited, streamed])


@each_way
def test_init_gives_one_tree(spans, agent, way):
    way(agent(), user_id="ada")
    assert spans.outline() == TREE
    run = spans.named("invoke_agent helper").attributes
    assert (run["runspan.run.reply"], run["user.id"]) == ("It is 42", "ada")
    assert run["runspan.run.llm_calls"] == 2
    assert spans.named("execute_tool double").attributes.get("gen_ai.tool.call.id") in (
        ("call_2_0",) if way is not streamed else (None,)
    )


def test_a_stream_that_is_dropped_ends_its_run(spans, agent):
    agent().run("double 21", stream=True)
    gc.collect()
    assert spans.outline()[0] == "invoke_agent helper [interrupted]"


@each_way
def test_failed_and_refused_tools_are_failures(spans, agent, model_server, way):
    model_server.replies(calls("login", {"password": PASSWORD}), calls("login", "{oops"), says())
    way(agent())
    tools = [event for event in spans.tracer.events if event["type"] == "tool_call"]
    assert [event["status"] for event in tools] == ["error", "invalid_args"]
    assert tools[0]["error_type"] == "PermissionError"
    assert PASSWORD not in repr(spans.all)


def test_an_error_returned_as_text_fails_the_run(spans, agent, model_server):
    model_server.replies(Reply({"error": {"message": f"bad key {OPENAI_KEY}"}}, 401))
    assert blocking(agent()).startswith("[LA-401]")
    assert spans.outline() == [f"{line} [error]" for line in TREE[:2]]
    assert OPENAI_KEY not in repr(spans.all)


def test_its_own_trace_and_results_are_unchanged(agent, model_server):
    def observe():
        model_server.replies(calls("double", {"x": 21}), says("It is 42"))
        items = streamed(helper := agent(), trace=True)
        timeless = [item | {"latency_ms": 0} if type(item) is dict else item for item in items]
        return timeless, types(helper.export_trace())

    untraced = observe()
    runspan.init(exporters=[])
    assert observe() == untraced


def test_the_exporter_keeps_real_times_and_masks_secrets(agent, model_server):
    model_server.replies(calls("login", {"password": PASSWORD}), says())
    blocking(helper := agent(), trace=True)
    tracer = runspan.Tracer(exporters=[spans := Spans()])
    exporter = runspan.LightAgentExporter(tracer, agent_name="helper")
    helper.export_trace_to(exporter, metadata={"api_key": OPENAI_KEY, "ticket": 7})
    assert spans.outline() == [*TREE[:2], "  execute_tool login [error]", TREE[3]]
    assert spans.tokens() == 240
    run, events = spans.named("invoke_agent helper"), helper.export_trace()
    for time_ns, event in ((run.start_ns, events[0]), (run.end_ns, events[-1])):
        assert time_ns / 1e9 == pytest.approx(
            datetime.fromisoformat(event["timestamp"]).timestamp(), abs=1e-5
        )
    assert '"ticket":7' in run.attributes["runspan.run.metadata"]
    assert PASSWORD not in repr(spans.all) and OPENAI_KEY not in repr(spans.all)


def test_the_exporter_gives_a_provider_one_tree(agent, backend):
    blocking(helper := agent(), trace=True)
    tracer = runspan.Tracer(exporters=[runspan.OTelExporter()])
    helper.export_trace_to(runspan.LightAgentExporter(tracer))
    run = backend.span("invoke_agent agent")
    steps = [span for span in backend.spans if span is not run]
    assert [span.parent.span_id for span in steps] == [run.context.span_id] * 3
    assert all(run.start_time <= s.start_time <= s.end_time <= run.end_time for s in steps)


def test_runs_exported_apart_join_up(agent, model_server):
    tracer = runspan.Tracer(exporters=[spans := Spans()])

    def delegate():
        (child := agent()).run("why", trace=True, parent_trace_id=boss.traceid)
        child.export_trace_to(runspan.LightAgentExporter(tracer, agent_name="child"))
        return "done"

    model_server.replies(calls("delegate"), says())
    blocking(boss := agent(tools=[described(delegate)]), trace=True)
    boss.export_trace_to(runspan.LightAgentExporter(tracer, agent_name="boss"))
    assert spans.named("invoke_agent child").parent_id == spans.named("invoke_agent boss").span_id
    assert len({span.trace_id for span in spans.all}) == 1


@pytest.mark.parametrize("instrument", [False, True])
def test_the_exporter_doubles_nothing(agent, instrument):
    runspan.init(exporters=[spans := Spans()], instrument=instrument)
    blocking(helper := agent(), trace=True)
    for _ in range(2):
        helper.export_trace_to(runspan.LightAgentExporter(agent_name="helper"))
    assert spans.outline() == TREE


def test_the_exporter_says_when_it_has_no_tracer(agent):
    with pytest.raises(RuntimeError, match="needs a tracer"):
        agent().export_trace_to(runspan.LightAgentExporter())


@pytest.mark.parametrize("instrument", [False, True])
def test_a_hook_that_blocks_a_tool_is_recorded(agent, instrument):
    def forbid(context):
        return HookDecision.block("not today") if context.phase == "before_tool_call" else None

    tracer = runspan.init(exporters=[runspan.MemoryExporter()], instrument=instrument)
    blocking(helper := agent(hooks=[forbid]), trace=True)
    helper.export_trace_to(runspan.LightAgentExporter())
    assert types(tracer.events) == [
        "llm_call",
        "hook_decision",
        "hook_block",
        "tool_call",
        "llm_call",
    ]
    assert (tracer.events[2]["reason"], tracer.events[3]["status"]) == ("not today", "denied")
