import pytest

pytest.importorskip("strands")

import asyncio
import json
from contextlib import aclosing

from pydantic import BaseModel
from strands import tool
from strands.hooks import BeforeToolCallEvent
from strands.memory import MemoryEntry, MemoryManager
from strands.models import Model

import runspan
from tests.agents.scene import ANSWER, QUESTION
from tests.agents.scenes.strands import Agents
from tests.support.agent_scene import calls, limited, says


@pytest.fixture
def agents(model_server):
    model_server.replies(calls("weather", {"city": "Oslo"}), says(ANSWER))
    return Agents(f"{model_server.url}/v1")


def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Clear in {city}"


@pytest.mark.parametrize("limit", [{"max_llm_calls": 1}, {"max_tool_calls": 0}])
def test_an_agent_answers_again_after_a_refusal(agents, spans, limit):
    agent = agents.agent("forecaster", [weather])
    with limited(**limit), pytest.raises(runspan.RunLimitExceeded):
        agent(QUESTION)
    assert str(agent(QUESTION)).strip() == ANSWER


def test_a_stream_left_early_is_interrupted(agents, spans):
    async def leave():
        async with aclosing(agents.agent("forecaster", []).stream_async(QUESTION)) as events:
            await anext(events)
            return runspan.current_run_id()

    assert asyncio.run(leave()) is None
    assert spans.outline() == ["invoke_agent forecaster [interrupted]"]


def test_a_stream_left_at_its_result_is_whole(agents, spans):
    async def leave():
        async with aclosing(agents.agent("forecaster", [weather]).stream_async(QUESTION)) as events:
            async for event in events:
                if "result" in event:
                    return

    asyncio.run(leave())
    assert spans.outline()[0] == "invoke_agent forecaster"


def test_an_interrupt_is_no_failure(agents, spans):
    @tool(context=True)
    def weather(city: str, tool_context) -> str:
        """Today's weather in a city."""
        return tool_context.interrupt("approval")

    agents.agent("forecaster", [weather])(QUESTION)
    assert spans.outline()[::2] == [
        "invoke_agent forecaster [interrupted]",
        "  execute_tool weather [interrupted]",
    ]


def test_a_tool_that_a_hook_cancels_is_rejected(agents, tracer):
    agent = agents.agent("forecaster", [weather])
    agent.hooks.add_callback(BeforeToolCallEvent, lambda event: setattr(event, "cancel_tool", "No"))
    agent(QUESTION)
    assert [e["status"] for e in tracer.events if e["type"] == "tool_call"] == ["rejected"]


def test_the_conversation_is_never_made_up(agents, spans):
    agents.agent("nameless", [weather])(QUESTION)
    labels = {"session.id": "s1", "user.id": "ada"}
    agents.agent("labelled", [], trace_attributes=labels)(QUESTION)

    assert "gen_ai.conversation.id" not in spans.named("invoke_agent nameless").attributes
    get = spans.named("invoke_agent labelled").attributes.get
    assert (get("gen_ai.conversation.id"), get("user.id")) == ("s1", "ada")


@pytest.mark.parametrize("kind", ["graph", "swarm"])
def test_a_team_has_its_task_and_its_last_answer(agents, spans, model_server, kind):
    replies, work = getattr(agents, kind)([weather])
    model_server.replies(*replies)
    work()
    get = spans.named("invoke_agent manager").attributes.get
    assert (get("runspan.run.query"), get("runspan.run.reply")) == (QUESTION, ANSWER)


def test_a_search_of_memory_is_a_step(tracer):
    class Notes:
        name, description, max_search_results, writable, extraction = "notes", None, 5, False, None

        async def search(self, query, options=None):
            return [MemoryEntry("It rained"), MemoryEntry("It cleared")]

    with runspan.run("recall"):
        asyncio.run(MemoryManager([Notes()]).search(QUESTION))
    found = [(event["type"], event["query"], event["hits"]) for event in tracer.events]
    assert found == [("memory_search", QUESTION, 2)]


def test_a_model_with_no_known_client_is_counted_by_its_own_span(agents, spans):
    class Local(Model):
        update_config = structured_output = None
        config = {"model_id": "gpt-4o-mini"}  # noqa: RUF012

        def get_config(self):
            return self.config

        async def stream(self, *_, **__):
            yield {"messageStart": {"role": "assistant"}}
            yield {"contentBlockDelta": {"delta": {"text": ANSWER}}}
            yield {"contentBlockStop": {}}
            yield {"messageStop": {"stopReason": "end_turn"}}
            usage = {"inputTokens": 100, "outputTokens": 20, "totalTokens": 120}
            yield {"metadata": {"usage": usage, "metrics": {"latencyMs": 1}}}

    agents.agent("forecaster", [], model=Local())(QUESTION)
    assert spans.outline() == ["invoke_agent forecaster", "  chat"]
    assert spans.tokens() == spans.all[-1].attributes["runspan.run.total_tokens"] == 120


def test_structured_output_is_the_reply_and_no_tool_call(agents, spans, model_server):
    class Forecast(BaseModel):
        sky: str

    model_server.replies(calls("Forecast", {"sky": "clear"}))
    with limited(max_tool_calls=0):
        result = agents.agent("forecaster", [])(QUESTION, structured_output_model=Forecast)
    assert result.structured_output.sky == "clear"
    run = spans.named("invoke_agent forecaster")
    assert json.loads(run.attributes["runspan.run.reply"]) == {"sky": "clear"}
    assert run.attributes["runspan.run.tool_calls"] == 0
