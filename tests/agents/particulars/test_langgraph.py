import asyncio

import pytest

pytest.importorskip("langgraph")
pytest.importorskip("langchain_openai")

from tests.agents.scene import ANSWER
from tests.agents.scenes.langchain import STATE, drain
from tests.agents.scenes.langgraph import Agents
from tests.support.agent_scene import says

MODES = ["values", "updates", "messages", "custom", "tasks", "debug", ["updates", "messages"]]


def weather(city: str) -> str:
    """Today's weather in a city."""
    return "Clear"


@pytest.fixture
def builder(model_server):
    model_server.replies(says("Let me look", ("weather", {"city": "Oslo"})), says(ANSWER))
    return Agents(f"{model_server.url}/v1")


@pytest.fixture
def graph(builder):
    return builder.agent("forecaster", [weather])


def reply_of(spans):
    return spans.named("invoke_agent forecaster").attributes.get("runspan.run.reply")


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_a_streamed_graph_has_its_reply(spans, graph, mode):
    list(graph.stream(STATE, stream_mode=mode))
    assert reply_of(spans) == ANSWER


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "read",
    [
        lambda graph: asyncio.run(drain(graph.astream(STATE, subgraphs=True, version="v2"))),
        lambda graph: asyncio.run(drain(graph.astream_events(STATE))),
        lambda graph: list(graph.stream_events(STATE, version="v3")),
        lambda graph: graph.invoke(STATE, stream_mode="updates"),
    ],
    ids=["v2", "events", "v3", "invoke"],
)
def test_it_has_its_reply_in_every_form(spans, graph, read):
    read(graph)
    assert reply_of(spans) == ANSWER


def test_a_stream_left_early_has_no_reply(spans, graph):
    stream = graph.stream({"messages": [("user", "Hi"), ("ai", "An earlier answer")]})
    next(stream)
    stream.close()
    assert spans.outline()[0] == "invoke_agent forecaster [interrupted]"
    assert reply_of(spans) is None


@pytest.mark.parametrize(
    ("bound", "passed", "name", "thread"),
    [
        ({"run_name": "bound", "configurable": {"thread_id": 1}}, None, "bound", "1"),
        ({"thread_id": 1}, {"configurable": {"other": 2}}, "forecaster", "1"),
        (
            {"run_name": "bound", "configurable": {"thread_id": 1}},
            {"run_name": "passed", "configurable": {"thread_id": 2}},
            "passed",
            "2",
        ),
    ],
)
def test_bound_settings_are_read_as_passed_ones(spans, graph, bound, passed, name, thread):
    graph.with_config(bound).invoke(STATE, passed)
    assert spans.outline()[0] == f"invoke_agent {name}"
    assert {span.attributes["gen_ai.conversation.id"] for span in spans.all} == {thread}


def test_each_input_of_a_batch_is_a_run(spans, graph, model_server):
    model_server.replies(
        lambda request: says(request.json()["messages"][-1]["content"] * 2)(request)
    )
    graph.batch(
        [{"messages": [("user", each)]} for each in "ab"],
        [{"configurable": {"thread_id": each}} for each in "ab"],
    )
    keys = ("runspan.run.query", "runspan.run.reply", "gen_ai.conversation.id")
    runs = {tuple(map(span.attributes.get, keys)) for span in spans.all if span.is_run}
    assert runs == {("a", "aa", "a"), ("b", "bb", "b")}
