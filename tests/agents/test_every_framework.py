"""What holds for each framework with `init()` alone."""

import contextlib
import json
import threading

import pytest

import runspan
from tests.agents.scene import ANSWER, INSTRUCTIONS, QUESTION, SESSION
from tests.support.agent_scene import Spans, limited
from tests.support.model_server import Reply

pytestmark = pytest.mark.filterwarnings("ignore")
COST_OF_A_CALL = 2.7e-05
OSLO = {"city": "Oslo"}


@pytest.fixture
def spans(request):
    to_backend = [runspan.OTelExporter()] if "backend" in request.fixturenames else []
    runspan.init(exporters=[sink := Spans(), *to_backend])
    return sink


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    def weather(city: str) -> str:
        """Today's weather in a city.

        Args:
            city: Its name.
        """
        ran.append("weather")
        return f"Clear in {city}"

    def tides(city: str) -> str:
        """Today's tides in a city.

        Args:
            city: Its name.
        """
        ran.append("tides")
        raise ConnectionError("the tide gauge is down")

    return [weather, tides]


def steps(spans, operation):
    """Those that count: a span that repeats another does not."""
    runspan.process.run_deferred()
    return [
        span
        for span in sorted(spans.all, key=lambda span: span.start_ns)
        if span.attributes.get("gen_ai.operation.name") == operation
        and "runspan.counted_by" not in span.attributes
    ]


def tool_calls(spans, scene):
    found = steps(spans, "execute_tool")
    return [span for span in found if span.attributes["gen_ai.tool.name"] not in scene.own_tools]


def above(span, spans):
    parent = next((each for each in spans.all if each.span_id == span.parent_id), None)
    return [parent, *above(parent, spans)] if parent else []


def assert_one_tree_counted_once(spans, model_server):
    """Returns its root."""
    roots = [line for line in spans.outline() if not line.startswith(" ")]
    assert len(roots) == 1, spans.outline()
    root, made = steps(spans, "invoke_agent")[0], len(model_server.requests)
    assert above(root, spans) == []
    assert len(steps(spans, "chat")) == root.attributes["runspan.run.llm_calls"] == made
    assert spans.tokens() == root.attributes["runspan.run.total_tokens"] == 120 * made
    assert root.attributes["runspan.run.cost_usd"] == pytest.approx(COST_OF_A_CALL * made)
    assert "runspan.run.cost_partial" not in root.attributes
    return root


def test_a_run_is_one_tree(scene, way, tools, spans, model_server):
    model_server.replies(scene.calls("weather", OSLO), *scene.answers(ANSWER))
    assert scene.ask(way, tools) == ANSWER

    root = assert_one_tree_counted_once(spans, model_server)
    get = root.attributes.get
    assert (get("runspan.run.query"), get("runspan.run.reply")) == (QUESTION, ANSWER)
    assert get("gen_ai.agent.name") == "forecaster" or not scene.names_agents
    (tool,) = tool_calls(spans, scene)
    assert tool.name == "execute_tool weather"
    assert json.loads(tool.attributes["gen_ai.tool.call.arguments"]) == OSLO
    assert tool.attributes["gen_ai.tool.call.result"] == "Clear in Oslo"
    assert [span.name for span in spans.all if span.status != "success"] == []
    for span in (root, tool, *steps(spans, "chat")):
        expected = SESSION if scene.has_sessions else None
        assert span.attributes.get("gen_ai.conversation.id") == expected


def test_the_requests_and_the_answer_are_as_without_runspan(scene, way, tools, model_server):
    def outcome():
        model_server.replies(scene.calls("weather", OSLO), *scene.answers(ANSWER))
        model_server.requests = []
        return scene.ask(way, tools), [request.json() for request in model_server.requests]

    untraced = outcome()
    runspan.init(exporters=[])
    assert outcome() == untraced


def test_a_tool_that_raises_is_a_failed_step(scene, way, tools, model_server):
    from runspan.testing import AssertingTracer

    model_server.replies(scene.calls("tides", OSLO), *scene.answers(ANSWER))
    with AssertingTracer() as tracer:
        with contextlib.suppress(Exception):  # some tell the model, and some the caller
            scene.ask(way, tools)
        with pytest.raises(AssertionError, match=r"execute_tool tides: .*the tide gauge is down"):
            tracer.assert_no_failed_step()


def test_a_model_that_fails_fails_the_run(scene, way, tools, spans, model_server):
    model_server.replies(Reply({"error": {"message": "no such key"}}, 401))
    with contextlib.suppress(Exception):  # some give the error as the answer
        scene.ask(way, tools)
    assert {span.status for span in steps(spans, "chat")} == {"error"}
    assert steps(spans, "invoke_agent")[0].status == "error"


@pytest.mark.parametrize("capture", [False, True])
def test_prompts_are_kept_only_if_asked_for(scene, tools, model_server, capture):
    runspan.init(exporters=[spans := Spans()], capture_content=capture)
    model_server.replies(scene.calls("weather", OSLO), *scene.answers(ANSWER))
    scene.ask(scene.ways[0], tools)
    assert (INSTRUCTIONS in repr(spans.all)) == capture


def test_of_an_agents_result_only_the_answer_is_kept(scene, whole_result, spans, model_server):
    def consult() -> dict:
        """Ask the keepers."""
        return {"keepers": [scene.whole_result()], "asked": 1}

    model_server.replies(scene.calls("consult", {}), *scene.answers(ANSWER))
    scene.ask(scene.ways[0], [consult])
    (tool,) = tool_calls(spans, scene)
    result = json.loads(tool.attributes["gen_ai.tool.call.result"])
    assert result == {"keepers": [ANSWER], "asked": 1}
    assert INSTRUCTIONS not in repr(spans.all)


def test_a_tool_of_ours_is_one_call(scene, tools, spans, model_server):
    model_server.replies(scene.calls("weather", OSLO), *scene.answers(ANSWER))
    scene.ask(scene.ways[0], [runspan.tool(each) for each in tools])
    assert [span.name for span in tool_calls(spans, scene)] == ["execute_tool weather"]


@pytest.mark.parametrize(
    ("limit", "allowed", "requests", "tools_run"),
    [
        ("max_tool_calls", 1, 2, 1),
        ("max_llm_calls", 2, 2, 2),
        ("max_llm_calls", 0, 0, 0),
        ("max_tokens", 200, 2, 1),
        ("max_cost_usd", 4e-05, 2, 1),
    ],
)
def test_a_limit_holds_and_reaches_the_caller(
    scene, way, tools, ran, spans, model_server, limit, allowed, requests, tools_run
):
    cities = (f"City {number}" for number in range(1000))  # some do not run the same call twice

    def again(request):
        return scene.calls("weather", {"city": next(cities)})(request)

    model_server.replies(again)
    with limited(**{limit: allowed}), pytest.raises(runspan.RunLimitExceeded) as raised:
        scene.ask(way, tools)

    assert (type(raised.value), raised.value.limit) == (runspan.RunLimitExceeded, limit)
    assert (len(model_server.requests), len(ran)) == (requests, tools_run)
    assert steps(spans, "invoke_agent")[1].status == "error"


def test_cancelling_reaches_the_caller(scene, tools, spans, model_server):
    stop = threading.Event()
    model_server.replies(lambda request: stop.set() or scene.calls("weather", OSLO)(request))
    with limited(cancel=stop), pytest.raises(runspan.RunCancelled):
        scene.ask(scene.ways[0], tools)
    assert len(model_server.requests) == 1


def test_a_team_is_nested(scene, team, tools, spans, model_server):
    replies, work = scene.teams[team](scene, tools)
    model_server.replies(*replies)
    work()

    root = assert_one_tree_counted_once(spans, model_server)
    (tool,) = [span for span in tool_calls(spans, scene) if span.name == "execute_tool weather"]
    runs = [span for span in above(tool, spans) if span in steps(spans, "invoke_agent")]
    assert len(runs) >= 2 and runs[-1] is root
    if scene.names_agents:
        assert [runs[at].attributes["gen_ai.agent.name"] for at in (0, -1)] == [
            "forecaster",
            "manager",
        ]


def test_a_limit_gets_out_of_a_team(scene, team, tools, ran, spans, model_server):
    replies, work = scene.teams[team](scene, tools)
    model_server.replies(*replies)
    with limited(max_llm_calls=1), pytest.raises(runspan.RunLimitExceeded):
        work()
    assert len(model_server.requests) == 1


def test_a_retrieval_is_a_step(scene, retrieve, tracer):
    with runspan.run("test"):
        getattr(scene, retrieve)()
    (event,) = [event for event in tracer.events if event["type"] == "rag_retrieve"]
    assert (event["query"], event["hits"]) == (QUESTION, 2)


def tokens_in(backend):
    """As a backend that knows both conventions adds them up."""
    counts = [
        ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
        (
            "gen_ai.usage.output_tokens",
            "gen_ai.usage.completion_tokens",
            "llm.token_count.completion",
        ),
    ]
    return sum(
        next((span.attributes[name] for name in names if name in span.attributes), 0)
        for span in backend.spans
        for names in counts
    )


def test_a_backend_gets_one_trace_and_each_token_once(scene, backend, tools, spans, model_server):
    model_server.replies(scene.calls("weather", OSLO), *scene.answers(ANSWER))
    scene.ask(scene.ways[0], tools)

    assert_one_tree_counted_once(spans, model_server)
    assert tokens_in(backend) == 120 * len(model_server.requests)
    assert len({span.context.trace_id for span in backend.spans}) == 1


@pytest.mark.forked  # no other test may find the tracing on
@pytest.mark.parametrize("is_first", [False, True], ids=["after init", "before init"])
def test_with_other_tracing_on(scene, way, tracing, is_first, backend, tools, ran, model_server):
    if is_first:
        getattr(scene, tracing)()
    runspan.init(exporters=[spans := Spans(), runspan.OTelExporter()])
    if not is_first:
        getattr(scene, tracing)()
    model_server.replies(scene.calls("weather", OSLO), *scene.answers(ANSWER))
    with runspan.run("request"):
        assert scene.ask(way, tools) == ANSWER

    assert_one_tree_counted_once(spans, model_server)
    assert tokens_in(backend) == 120 * len(model_server.requests)
    assert any(span.instrumentation_scope.name != "runspan" for span in backend.spans)
    assert [span.attributes["gen_ai.tool.name"] for span in tool_calls(spans, scene)] == ["weather"]
    assert INSTRUCTIONS not in repr(spans.all)

    model_server.replies(scene.calls("weather", OSLO))
    with limited(max_tool_calls=0), pytest.raises(runspan.RunLimitExceeded):
        scene.ask(way, tools)
    assert ran == ["weather"]
