import pytest

pytest.importorskip("pydantic_ai")

import asyncio

from pydantic import BaseModel
from pydantic_ai import ApprovalRequired, DeferredToolRequests

import runspan
from tests.agents.scene import ANSWER, QUESTION
from tests.agents.scenes.pydantic_ai import Agents
from tests.support.agent_scene import Spans, calls, says


@pytest.fixture
def agents(model_server):
    model_server.replies(says(ANSWER))
    return Agents(f"{model_server.url}/v1")


def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Clear in {city}"


def test_an_agent_is_still_named_after_its_variable(agents):
    def names():
        called, iterated = agents.agent(None, []), agents.agent(None, [])

        async def iterate(walker):
            async with walker.iter(QUESTION) as nodes:
                async for _ in nodes:
                    pass

        called.run_sync(QUESTION)
        asyncio.run(iterate(iterated))
        return called.name, iterated.name

    untraced = names()
    runspan.init(exporters=[spans := Spans()])
    assert names() == untraced
    assert spans.outline()[0] == "invoke_agent called"


def test_a_message_history_continues_its_conversation(agents, spans):
    agent = agents.agent("forecaster", [])
    first = agent.run_sync(QUESTION)
    agent.run_sync("And tomorrow?", message_history=first.all_messages())
    found = [span.attributes["gen_ai.conversation.id"] for span in spans.all]
    assert found == [first.conversation_id] * 4


def test_a_conversation_of_the_run_around_it_outranks_one_that_is_made_up(agents, spans):
    with runspan.run("request", conversation_id="ours"):
        agents.agent("forecaster", []).run_sync(QUESTION)
    assert {span.attributes["gen_ai.conversation.id"] for span in spans.all} == {"ours"}


def test_structured_output_is_the_reply_and_no_tool_call(agents, spans, model_server):
    class Forecast(BaseModel):
        sky: str

    model_server.replies(calls("final_result", {"sky": "clear"}))
    agents.agent("forecaster", [], output_type=Forecast).run_sync(QUESTION)
    assert spans.outline() == ["invoke_agent forecaster", "  chat gpt-4o-mini"]
    assert spans.all[-1].attributes["runspan.run.reply"] == '{"sky":"clear"}'


@pytest.mark.parametrize("asked", [calls("weather", {"town": "Oslo"}), calls("whether")])
def test_a_call_that_is_not_valid_is_a_failed_step(agents, tracer, model_server, asked):
    model_server.replies(asked, says(ANSWER))
    agents.agent("forecaster", [weather]).run_sync(QUESTION)
    assert [e["status"] for e in tracer.events if e["type"] == "tool_call"] == ["invalid_args"]


def test_waiting_for_approval_is_no_failure(agents, spans, model_server):
    def evacuate() -> str:
        """Clear the coast."""
        raise ApprovalRequired

    model_server.replies(calls("evacuate"))
    agents.agent("guard", [evacuate], output_type=[str, DeferredToolRequests]).run_sync(QUESTION)
    assert spans.outline()[::2] == [
        "invoke_agent guard [interrupted]",
        "  execute_tool evacuate [interrupted]",
    ]


def test_a_stream_left_early_ends_its_run(agents, spans):
    async def leave():
        async with agents.agent("forecaster", []).run_stream(QUESTION):
            pass
        return runspan.current_run_id()

    assert asyncio.run(leave()) is None
    assert spans.outline()[0] == "invoke_agent forecaster [interrupted]"
