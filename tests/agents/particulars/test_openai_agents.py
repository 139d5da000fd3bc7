import asyncio

import pytest

pytest.importorskip("agents.run")

import agents
from agents import RunConfig, Runner

import runspan
from tests.agents.scenes.openai_agents import Agents
from tests.support.agent_scene import calls, limited, says

each_way = pytest.mark.parametrize("way", ["async", "streamed"])


@pytest.fixture
def builder(model_server):
    model_server.replies(says())
    return Agents(f"{model_server.url}/v1")


def conversations(spans):
    return {span.attributes.get("gen_ai.conversation.id") for span in spans.all}


def test_the_group_of_a_trace_around_the_run_is_the_conversation(spans, builder):
    with agents.trace("support", group_id="thread-1"):
        asyncio.run(Runner.run(builder.agent("helper"), "Hi"))
    assert conversations(spans) == {"thread-1"}


def test_a_session_outranks_the_group(spans, builder):
    session, config = agents.SQLiteSession("session-1"), RunConfig(group_id="thread-1")
    asyncio.run(Runner.run(builder.agent("helper"), "Hi", session=session, run_config=config))
    session.close()
    assert conversations(spans) == {"session-1"}


@each_way
@pytest.mark.parametrize("handed_off", [False, True])
@pytest.mark.parametrize(
    "handler", [None, lambda context, error: "Sorry"], ids=["raised", "worded"]
)
def test_a_tools_own_limit_gets_out(spans, builder, model_server, way, handed_off, handler):
    @agents.function_tool(failure_error_function=handler)
    def research() -> str:
        with limited(max_tool_calls=0):
            return runspan.tool(str.upper)("a")

    agent = builder.agent("helper", [research])
    model_server.replies(*[calls("transfer_to_helper")] * handed_off, calls("research"), says())
    with pytest.raises(runspan.RunLimitExceeded):
        builder.run(way, builder.agent("triage", handoffs=[agent]) if handed_off else agent)
    failures = {span.attributes["error.type"] for span in spans.all if span.is_run}
    assert [each.rpartition(".")[2] for each in failures] == ["RunLimitExceeded"]


def test_an_error_that_a_tool_handles_itself_is_no_failure(spans, builder, model_server):
    @agents.function_tool
    async def research() -> str:
        try:
            raise ConnectionError("the first source is down")
        except ConnectionError:
            agents.get_current_span().set_error({"message": "fell back", "data": None})
        return "found"

    model_server.replies(calls("research"), says())
    builder.run("async", builder.agent("helper", [research]))
    assert spans.named("execute_tool research").status == "success"
