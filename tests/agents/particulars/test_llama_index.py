import asyncio
import gc

import pytest

pytest.importorskip("llama_index.core")

from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.tools import FunctionTool
from workflows import Context, Workflow, step
from workflows.errors import WorkflowTimeoutError
from workflows.events import HumanResponseEvent, InputRequiredEvent, StartEvent, StopEvent
from workflows.retry_policy import retry_policy, stop_after_attempt, wait_fixed

import runspan
from tests.agents.scene import ANSWER, QUESTION
from tests.agents.scenes.llama_index import Agents, run
from tests.support.agent_scene import calls, limited, says

pytestmark = pytest.mark.filterwarnings("ignore")
CHAT = "chat gpt-4o-mini"


@pytest.fixture
def agents(model_server):
    model_server.replies(says(ANSWER))
    return Agents(f"{model_server.url}/v1")


def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Clear in {city}"


def exchange(span):
    return span.attributes["runspan.run.query"], span.attributes["runspan.run.reply"]


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_query_is_a_run_until_its_answer_is_read(agents, spans, streaming, is_async):
    engine = agents.index().as_query_engine(agents.model(), streaming=streaming)

    async def ask():
        response = await engine.aquery(QUESTION)
        return await response.get_response() if streaming else response

    assert str(asyncio.run(ask()) if is_async else engine.query(QUESTION)) == ANSWER
    assert spans.outline() == ["invoke_agent RetrieverQueryEngine", "  retrieval", f"  {CHAT}"]
    assert exchange(spans.all[-1]) == (QUESTION, ANSWER)
    assert spans.all[-1].attributes["runspan.run.total_tokens"] == 120


@pytest.mark.parametrize("pieces", [0, 1])
def test_an_answer_that_is_dropped_is_interrupted(agents, spans, pieces):
    response = agents.index().as_query_engine(agents.model(), streaming=True).query(QUESTION)
    for _ in range(pieces):
        next(response.response_gen)
    del response
    gc.collect()
    assert spans.outline()[0] == "invoke_agent RetrieverQueryEngine [interrupted]"


def test_a_limit_reaches_the_reader_of_an_answer(agents, spans, model_server):
    engine = agents.index().as_query_engine(agents.model(), streaming=True)
    with limited(max_llm_calls=0), pytest.raises(runspan.RunLimitExceeded):
        str(engine.query(QUESTION))
    assert model_server.requests == []


def test_a_chat_engines_turn_is_a_run(agents, spans):
    ContextChatEngine.from_defaults(agents.index().as_retriever(), llm=agents.model()).chat(
        QUESTION
    )
    assert spans.outline() == ["invoke_agent ContextChatEngine", "  retrieval", f"  {CHAT}"]
    assert exchange(spans.all[-1]) == (QUESTION, ANSWER)


def test_a_tool_without_an_agent_is_a_call(agents, spans, model_server):
    model_server.replies(calls("weather", {"city": "Oslo"}))
    agents.model().predict_and_call([FunctionTool.from_defaults(weather)], QUESTION)
    tool = spans.named("execute_tool weather")
    assert tool.attributes["gen_ai.tool.call.result"] == "Clear in Oslo"


def test_an_unknown_tool_is_a_failed_call(agents, spans, model_server):
    model_server.replies(calls("tides"), says(ANSWER))
    run(agents.agent("forecaster", [weather]), user_msg=QUESTION)
    assert "not found" in spans.named("execute_tool tides").error


def test_parallel_tools_stop_at_the_limit_and_the_agent_runs_again(agents, spans, model_server):
    agent = agents.agent("forecaster", [weather])
    model_server.replies(says("", *[("weather", {"city": city}) for city in "ABC"]), says(ANSWER))

    async def ask_twice():
        with limited(max_tool_calls=2), pytest.raises(runspan.RunLimitExceeded):
            await agent.run(QUESTION)
        return await agent.run(QUESTION)

    assert str(asyncio.run(ask_twice())) == ANSWER
    assert sum("execute_tool" in line for line in spans.outline()) == 2


def test_runs_of_one_agent_at_once_are_trees_of_their_own(agents, spans):
    agent = agents.agent("forecaster")

    async def ask_twice():
        await asyncio.gather(agent.run("One"), agent.run("Two"))

    asyncio.run(ask_twice())
    assert spans.outline() == ["invoke_agent forecaster", f"  {CHAT}"] * 2


def test_a_plain_step_stays_in_its_run_and_no_policy_retries_a_refusal(agents, spans):
    waits = []

    def wait(*args, **named):
        waits.append(args)
        return wait_fixed(0)(*args, **named)

    class Ask(Workflow):
        @step(retry_policy=retry_policy(wait=wait, stop=stop_after_attempt(5)))
        def answer(self, event: StartEvent) -> StopEvent:
            return StopEvent(agents.model().complete(event.query).text)

    assert run(Ask(), query=QUESTION) == ANSWER
    assert spans.outline() == ["invoke_agent Ask", "  workflow_step answer", f"    {CHAT}"]
    assert exchange(spans.all[-1]) == (QUESTION, ANSWER)
    with limited(max_llm_calls=0), pytest.raises(runspan.RunLimitExceeded):
        run(Ask(), query=QUESTION)
    assert len(waits) == 1


def test_a_tool_that_awaits_a_person_is_interrupted(agents, spans, model_server):
    async def confirm(ctx: Context) -> str:
        """Ask the user."""
        await ctx.wait_for_event(HumanResponseEvent, waiter_event=InputRequiredEvent())
        return "Yes"

    async def converse():
        handler = agents.agent("forecaster", [confirm]).run(QUESTION)
        async for event in handler.stream_events():
            if isinstance(event, InputRequiredEvent):
                handler.ctx.send_event(HumanResponseEvent())
        await handler

    model_server.replies(calls("confirm"), says(ANSWER))
    asyncio.run(converse())
    assert spans.outline() == [
        "invoke_agent forecaster",
        f"  {CHAT}",
        "  execute_tool confirm [interrupted]",
        "  execute_tool confirm",
        f"  {CHAT}",
    ]


class Endless(Workflow):
    @step
    async def wait(self, ctx: Context, event: StartEvent) -> StopEvent:
        ctx.write_event_to_stream(InputRequiredEvent())
        await asyncio.Event().wait()


def test_a_cancelled_workflow_is_interrupted(spans):
    async def cancel():
        handler = Endless().run()
        await anext(handler.stream_events())
        await handler.cancel_run()

    asyncio.run(cancel())
    assert spans.outline() == [
        "invoke_agent Endless [interrupted]",
        "  workflow_step wait [interrupted]",
    ]


def test_a_workflow_that_times_out_has_failed(spans):
    with pytest.raises(WorkflowTimeoutError):
        run(Endless(timeout=0.01))
    assert spans.outline()[0] == "invoke_agent Endless [error]"


def test_a_stop_event_of_the_users_own_is_the_reply(spans):
    class Forecast(StopEvent):
        sky: str

    class Forecaster(Workflow):
        @step
        async def answer(self, event: StartEvent) -> Forecast:
            return Forecast(sky="clear")

    assert run(Forecaster(), query=QUESTION).sky == "clear"
    assert exchange(spans.named("invoke_agent Forecaster")) == (QUESTION, '{"sky":"clear"}')
