import asyncio
import gc
import time

import pytest

pytest.importorskip("agno")

from agno.db.in_memory import InMemoryDb
from agno.knowledge import Knowledge
from agno.team import Team
from agno.tools import tool
from agno.workflow import Step, StepOutput, Workflow
from pydantic import BaseModel

import runspan
from tests.agents.scene import ANSWER, INSTRUCTIONS, MODEL, QUESTION, SESSION
from tests.agents.scenes.agno import WAYS, Agents, Shelf, outcome
from tests.support.agent_scene import calls, limited, says
from tests.support.model_server import Reply

pytestmark = pytest.mark.filterwarnings("ignore")
OSLO = {"city": "Oslo"}
CHAT = f"chat {MODEL}"


@pytest.fixture
def agents(model_server):
    return Agents(f"{model_server.url}/v1")


def weather(city: str) -> str:
    """The weather in a city.

    Args:
        city: Its name.
    """
    return f"Clear in {city}"


def said(span):
    return span.attributes.get("runspan.run.query"), span.attributes.get("runspan.run.reply")


@pytest.mark.parametrize("stream_events", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_a_member_runs_within_the_call_that_delegates(
    way, stream_events, agents, spans, model_server
):
    replies, _ = agents.team([weather], way)
    model_server.replies(*replies, says("It is sunny"))
    team = Team([agents.agent("forecaster", [weather])], name="manager", model=agents.model())
    outcome(way, team, session_id=SESSION, stream_events=stream_events)

    assert spans.outline() == [
        "invoke_agent manager",
        f"  {CHAT}",
        "  execute_tool delegate_task_to_member",
        "    invoke_agent forecaster",
        f"      {CHAT}",
        "      execute_tool weather",
        f"      {CHAT}",
        f"  {CHAT}",
    ]
    assert said(spans.named("invoke_agent manager")) == (QUESTION, "It is sunny")
    assert said(spans.named("invoke_agent forecaster")) == (QUESTION, ANSWER)
    handover = spans.named("execute_tool delegate_task_to_member")
    assert handover.attributes["gen_ai.tool.call.result"] == ANSWER
    assert {span.attributes["gen_ai.conversation.id"] for span in spans.all} == {SESSION}
    assert INSTRUCTIONS not in repr(spans.all)


@pytest.mark.parametrize("way", WAYS)
def test_a_workflow_has_its_steps_query_and_reply(way, agents, spans, model_server):
    replies, work = agents.workflow([weather], way)
    model_server.replies(*replies)
    work()
    assert spans.outline()[:3] == [
        "invoke_agent manager",
        "  workflow_step forecast",
        "    invoke_agent forecaster",
    ]
    assert said(spans.named("invoke_agent manager")) == (QUESTION, ANSWER)


@pytest.mark.parametrize("way", WAYS)
def test_a_step_that_says_it_failed_has_failed(way, spans):
    step = Step(name="check", executor=lambda _: StepOutput(success=False, error="no data"))
    outcome(way, Workflow(name="manager", steps=[step]))
    assert spans.named("workflow_step check").error == "no data"


@pytest.mark.parametrize("way", WAYS)
def test_nothing_retries_a_refusal(way, agents, spans, monkeypatch):
    def forecast(_):
        attempts.append(1)
        return StepOutput(content=agent.run(QUESTION).content)

    for place in ("time.sleep", "agno.models.base.sleep"):
        monkeypatch.setattr(place, lambda _: pytest.fail("it waited"))
    attempts, model = [], agents.model(retries=2)
    agent = agents.agent("a", [], model=model, retries=2, fallback_models=[agents.model()])
    workflow = Workflow(steps=[Step(name="forecast", executor=forecast, max_retries=3)])
    with limited(max_llm_calls=0), pytest.raises(runspan.RunLimitExceeded):
        outcome(way, workflow)
    assert attempts == [1]


@pytest.mark.parametrize("way", WAYS)
def test_an_agent_works_again_after_a_refusal(way, agents, spans, model_server):
    model_server.replies(says(ANSWER))
    agent = agents.agent("forecaster", [], db=InMemoryDb())
    with limited(max_llm_calls=0), pytest.raises(runspan.RunLimitExceeded):
        outcome(way, agent)
    outcome(way, agent)
    assert said(spans.all[-1]) == (QUESTION, ANSWER)


@pytest.mark.parametrize("way", WAYS)
def test_an_error_that_is_given_as_the_answer_is_no_reply(way, agents, spans, model_server):
    model_server.replies(Reply({"error": {"message": "no such key"}}, 401))
    outcome(way, agents.agent("forecaster", []))
    run = spans.named("invoke_agent forecaster")
    assert "no such key" in run.error and said(run) == (QUESTION, None)


def test_a_session_that_agno_makes_up_is_the_conversation_unless_there_is_one(
    agents, spans, model_server
):
    model_server.replies(says(ANSWER))
    agent = agents.agent("forecaster", [], user_id="ada")
    session = agent.run(QUESTION).session_id
    with runspan.run("request", conversation_id=SESSION):
        agent.run(QUESTION)
    found = [span.attributes["gen_ai.conversation.id"] for span in spans.all]
    assert found == [session] * 2 + [SESSION] * 3
    assert spans.all[0].attributes["user.id"] == "ada"


@pytest.mark.parametrize("way", ["sync", "streamed"])
def test_a_run_that_awaits_a_person_is_interrupted(way, agents, spans, model_server):
    model_server.replies(*agents.forecast())
    agent = agents.agent("forecaster", [tool(requires_confirmation=True)(weather)], db=InMemoryDb())
    paused = outcome(way, agent, yield_run_output=True)
    paused = paused[-1] if way == "streamed" else paused
    for requirement in paused.active_requirements:
        requirement.confirm()
    assert agent.continue_run(paused, stream=False).content == ANSWER
    assert spans.outline() == [
        "invoke_agent forecaster [interrupted]",
        f"  {CHAT}",
        "invoke_agent forecaster",
        "  execute_tool weather",
        f"  {CHAT}",
    ]


@pytest.mark.parametrize("read", [0, 1])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_stream_left_early_is_interrupted(is_async, read, agents, spans, model_server):
    async def leave():
        stream = agent.arun(QUESTION, stream=True) if is_async else agent.run(QUESTION, stream=True)
        for _ in range(read):
            await anext(stream) if is_async else next(stream)
        assert runspan.current_run_id() is None

    model_server.replies(says(ANSWER))
    agent = agents.agent("forecaster", [])
    asyncio.run(leave())
    gc.collect()
    assert spans.outline()[0] == "invoke_agent forecaster [interrupted]"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", ["agent", "team", "workflow"])
def test_a_background_run_is_one_tree(kind, stream, agents, spans, model_server):
    async def wait_for_it():
        started = runner.arun(QUESTION, background=True, stream=stream, session_id=SESSION)
        [event async for event in started] if stream else await started
        while not any(span.name == "invoke_agent manager" for span in spans.all):
            assert time.monotonic() < deadline
            await asyncio.sleep(0.01)

    model_server.replies(says(ANSWER))
    member, options = agents.agent("forecaster", []), {"name": "manager", "db": InMemoryDb()}
    runner = {
        "agent": agents.agent(tools=[], **options),
        "team": Team([member], model=agents.model(), **options),
        "workflow": Workflow(steps=[member], **options),
    }[kind]
    deadline = time.monotonic() + 60
    asyncio.run(wait_for_it())
    root = spans.named("invoke_agent manager")
    assert said(root) == (QUESTION, ANSWER)
    assert root.attributes["runspan.run.llm_calls"] == 1
    assert root.attributes["gen_ai.conversation.id"] == SESSION


def test_parallel_async_tools_share_the_limit(agents, spans, model_server):
    async def weather(city: str) -> str:
        await asyncio.sleep(0)
        return "Clear"

    model_server.replies(says("", *[("weather", {"city": city}) for city in "ABCD"]))
    with limited(max_tool_calls=2), pytest.raises(runspan.RunLimitExceeded):
        agents.ask("async", [weather])
    assert sum("execute_tool weather" in line for line in spans.outline()) == 2
    assert len(model_server.requests) == 1


@pytest.mark.parametrize("way", ["sync", "async"])
def test_a_tool_that_yields_has_its_text_or_its_failure(way, agents, spans, model_server):
    def weather(city: str):
        yield "Clear in "
        yield {"Oslo": "Oslo"}[city]

    model_server.replies(calls("weather", OSLO), calls("weather", {"city": "Nowhere"}), says())
    agents.ask(way, [weather])
    good, bad = [span for span in spans.all if span.name == "execute_tool weather"]
    assert good.attributes["gen_ai.tool.call.result"] == "Clear in Oslo"
    assert bad.attributes["error.type"] == "KeyError"


@pytest.mark.parametrize(("name", "arguments"), [("tides", OSLO), ("weather", "{Oslo")])
def test_a_call_that_cannot_run_is_a_failed_step(name, arguments, agents, spans, model_server):
    model_server.replies(calls(name, arguments), says(ANSWER))
    assert agents.ask("sync", [weather]) == ANSWER
    assert spans.named(f"execute_tool {name}").attributes["runspan.status"] == "invalid_args"


@pytest.mark.parametrize("way", WAYS)
def test_a_structured_answer_is_the_reply(way, agents, spans, model_server):
    class Forecast(BaseModel):
        degrees: int

    model_server.replies(says('{"degrees": 7}'))
    outcome(way, agents.agent("forecaster", [], output_schema=Forecast))
    assert said(spans.named("invoke_agent forecaster")) == (QUESTION, '{"degrees":7}')


@pytest.mark.parametrize("way", ["sync", "async"])
def test_a_search_of_its_knowledge_is_a_retrieval(way, agents, spans, model_server):
    model_server.replies(calls("search_knowledge_base", {"query": "Oslo"}), says(ANSWER))
    outcome(way, agents.agent("forecaster", [], knowledge=Knowledge(vector_db=Shelf())))
    assert spans.outline()[2:4] == ["  execute_tool search_knowledge_base", "    retrieval"]


def test_a_stream_left_at_its_answer_is_whole(agents, spans, model_server):
    model_server.replies(says(ANSWER))
    stream = agents.agent("forecaster", []).run(QUESTION, stream=True, stream_events=True)
    next(event for event in stream if event.event == "RunCompleted")
    stream.close()
    assert spans.outline() == ["invoke_agent forecaster", f"  {CHAT}"]


def test_every_part_of_an_input_is_the_query(agents, spans, model_server):
    model_server.replies(says(ANSWER))
    agents.agent("forecaster", []).run([QUESTION, "Be brief."])
    assert said(spans.named("invoke_agent forecaster")) == ((QUESTION, "Be brief."), ANSWER)
