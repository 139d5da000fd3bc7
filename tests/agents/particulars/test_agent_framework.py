import pytest

pytest.importorskip("agent_framework")

import asyncio
import gc
from dataclasses import dataclass
from typing import Annotated

import agent_framework
from agent_framework import agent_middleware, tool

import runspan
from tests.agents.scene import ANSWER, QUESTION
from tests.agents.scenes.agent_framework import Agents, answer_of
from tests.support.agent_scene import calls, limited, says

pytestmark = pytest.mark.filterwarnings("ignore")
CHAT = "  chat gpt-4o-mini"


@pytest.fixture
def agents(model_server):
    model_server.replies(calls("weather", {"city": "Oslo"}), says(ANSWER))
    return Agents(f"{model_server.url}/v1")


def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Clear in {city}"


@pytest.mark.parametrize("kind", list(Agents.teams))
def test_a_team_has_its_task_and_its_last_answer(agents, spans, model_server, kind):
    replies, work = agents.teams[kind](agents, [weather])
    model_server.replies(*replies)
    work()
    manager = spans.named("invoke_agent manager")
    assert manager.attributes["runspan.run.query"] == QUESTION
    assert manager.attributes["runspan.run.reply"] == ANSWER
    assert manager.status == ("interrupted" if kind == "handoff" else "success")  # it asks the user


@pytest.mark.parametrize("stream", [False, True])
def test_middleware_is_within_the_one_run(agents, spans, stream):
    @agent_middleware
    async def audit(context, call_next):
        async with runspan.step("audit"):
            pass
        await call_next()

    asyncio.run(answer_of(agents.agent("a", [weather], middleware=[audit]), stream=stream))
    assert spans.outline() == ["invoke_agent a", "  audit", CHAT, "  execute_tool weather", CHAT]
    assert spans.named("invoke_agent a").attributes["runspan.run.reply"] == ANSWER


def test_a_stream_that_is_dropped_is_interrupted(agents, spans):
    async def leave():
        async for _ in agents.agent("a", [weather]).run(QUESTION, stream=True):
            return runspan.current_run_id()

    assert asyncio.run(leave()) is None
    gc.collect()
    assert spans.outline()[0] == "invoke_agent a [interrupted]"


def test_waiting_for_approval_is_no_failure(agents, spans):
    asyncio.run(answer_of(agents.agent("a", [tool(weather, approval_mode="always_require")])))
    assert spans.outline() == ["invoke_agent a [interrupted]", CHAT]


@pytest.mark.parametrize("kind", ["graph", "streamed graph"])
def test_a_workflow_runs_again_after_a_refusal(agents, spans, model_server, kind):
    replies, work = agents.teams[kind](agents, [weather])
    with limited(max_llm_calls=0), pytest.raises(runspan.RunLimitExceeded):
        work()
    model_server.replies(*replies)
    assert work().get_outputs()


@pytest.mark.forked  # no other test may find it off
@pytest.mark.parametrize("mode", Agents.ways)
def test_its_own_instrumentation_may_be_off(agents, spans, mode):
    agent_framework.observability.disable_instrumentation()
    agents.ask(mode, [weather])
    assert spans.outline() == ["invoke_agent forecaster", CHAT, "  execute_tool weather", CHAT]


@pytest.mark.skipif(not hasattr(agent_framework, "InMemoryCollection"), reason="no vector stores")
def test_a_vector_search_is_a_retrieval(tracer):
    field = agent_framework.VectorStoreField

    @agent_framework.vectorstoremodel(collection_name="notes")
    @dataclass
    class Note:
        id: Annotated[str, field("key")]
        vector: Annotated[list[float] | None, field("vector", dimensions=2)] = None

    async def search():
        notes = agent_framework.InMemoryCollection(Note)
        await notes.ensure_collection_exists()
        await notes.search(QUESTION, vector=[1.0, 0.0])

    with runspan.run("recall"):
        asyncio.run(search())
    assert [(e["type"], e["query"]) for e in tracer.events] == [("rag_retrieve", QUESTION)]
