import pytest

pytest.importorskip("google.adk")

import asyncio
import json
from contextlib import aclosing

from google.adk.memory import InMemoryMemoryService
from google.adk.models import BaseLlm, LlmResponse
from google.adk.tools import FunctionTool, load_memory
from google.adk.tools.set_model_response_tool import SetModelResponseTool
from google.genai import types
from pydantic import BaseModel

import runspan
from tests.agents.scene import ANSWER, QUESTION, SESSION
from tests.agents.scenes.adk import ASKED, Agents
from tests.support.agent_scene import calls, limited, says

pytestmark = pytest.mark.filterwarnings("ignore")
CHAT = "chat gpt-4o-mini"
REPLY = types.Content(role="model", parts=[types.Part(text=ANSWER)])


@pytest.fixture
def agents(model_server):
    model_server.replies(calls("weather", {"city": "Oslo"}), says(ANSWER))
    return Agents(f"{model_server.url}/v1")


def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Clear in {city}"


@pytest.mark.parametrize("kind", list(Agents.teams))
def test_a_team_is_one_conversation_with_its_last_answer(agents, spans, model_server, kind):
    replies, work = agents.teams[kind](agents, [weather])
    model_server.replies(*replies)
    work()

    get = spans.named("invoke_agent manager").attributes.get
    assert (get("runspan.run.query"), get("runspan.run.reply")) == (QUESTION, ANSWER)
    labels = {(s.attributes["gen_ai.conversation.id"], s.attributes["user.id"]) for s in spans.all}
    assert labels == {(SESSION, "ada")}


def test_a_workflows_function_is_a_node(agents, spans):
    agents.workflow([weather])[1]()
    assert spans.outline()[:4] == [
        "invoke_agent manager",
        "  graph_node plan",
        "  invoke_agent forecaster",
        f"    {CHAT}",
    ]


@pytest.mark.parametrize("is_final", [False, True])
def test_a_stream_that_is_left_is_whole_only_after_its_answer(agents, spans, is_final):
    async def leave():
        runner = agents.runner(agents.agent("forecaster", [weather]))
        async with aclosing(runner.run_async(**ASKED)) as events:
            async for event in events:
                if event.is_final_response() == is_final:
                    return runspan.current_run_id()

    assert asyncio.run(leave()) is None
    assert spans.outline()[0] == "invoke_agent forecaster" + " [interrupted]" * (not is_final)


def test_a_callback_cannot_turn_a_refusal_into_an_answer(agents, spans):
    agent = agents.agent("a", [], on_model_error_callback=lambda **_: LlmResponse(content=REPLY))
    seen = []
    with limited(max_llm_calls=0), pytest.raises(runspan.RunLimitExceeded):
        seen.extend(agents.runner(agent).run(**ASKED))
    assert seen == []


def test_a_tools_error_that_a_callback_handles_is_still_its_failure(agents, spans):
    def weather(city: str) -> str:
        """Today's weather in a city."""
        raise ConnectionError("down")

    agents.events(agents.agent("a", [weather], on_tool_error_callback=lambda **_: {"sky": "?"}))
    assert spans.outline()[::2] == ["invoke_agent a", "  execute_tool weather [error]"]


def test_waiting_for_confirmation_is_no_failure(agents, spans):
    agents.events(agents.agent("a", [FunctionTool(weather, require_confirmation=True)]))
    assert spans.outline()[::2] == [
        "invoke_agent a [interrupted]",
        "  execute_tool weather [interrupted]",
    ]


def test_a_search_of_memory_is_a_step(agents, tracer, model_server):
    model_server.replies(calls("load_memory", {"query": "rain"}), says(ANSWER))
    runner = agents.runner(agents.agent("a", [load_memory]), memory_service=InMemoryMemoryService())
    list(runner.run(**ASKED))
    found = [(e["query"], e["hits"]) for e in tracer.events if e["type"] == "memory_search"]
    assert found == [("rain", 0)]


def test_a_model_with_no_known_client_is_counted_by_its_own_span(agents, spans):
    class Local(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            counts = {"prompt_token_count": 100, "candidates_token_count": 20}
            yield LlmResponse(content=REPLY, usage_metadata=counts)

    agents.events(agents.agent("a", [], model=Local(model="gpt-4o-mini")))
    assert len(spans.outline()) == 2, spans.outline()
    assert spans.tokens() == spans.all[-1].attributes["runspan.run.total_tokens"] == 120


def test_structured_output_is_the_reply_and_no_tool_call(agents, spans, model_server):
    class Forecast(BaseModel):
        sky: str

    model_server.replies(calls("set_model_response", {"sky": "clear"}))
    with limited(max_tool_calls=0):
        # ADK adds this tool for a model that cannot take both tools and a schema.
        agents.events(agents.agent("forecaster", [SetModelResponseTool(Forecast)]))
    run = spans.named("invoke_agent forecaster")
    assert json.loads(run.attributes["runspan.run.reply"]) == {"sky": "clear"}
    assert run.attributes["runspan.run.tool_calls"] == 0
