"""Automatic function calling: the SDK runs the loop, and each of its steps is a span."""

import asyncio

import pytest

import runspan
from tests.support import provider_clients as clients
from tests.support import provider_replies as replies
from tests.support.forms import chunks, settled
from tests.support.provider_forms import GEMINI

CALLS = [("weather", {"city": "Oslo"})]
every_form = pytest.mark.parametrize(
    "form", ["plain", "stream", "aio", "aio stream", "chat", "aio chat stream"]
)


def weather(city: str) -> str:
    if city != "Oslo":
        raise KeyError(city)
    return "rain"


def converse(server, form, tool, calls=CALLS):
    streamed = "stream" in form
    reply = replies.gemini_stream if streamed else replies.gemini
    server.replies(reply(calls=calls), reply())

    async def ask():
        client = clients.gemini(server.url)
        api, config, suffix = (
            client.aio if "aio" in form else client,
            {"tools": [tool]},
            "_stream" * streamed,
        )
        if "chat" in form:
            chat = api.chats.create(model=GEMINI["model"], config=config)
            answer = getattr(chat, f"send_message{suffix}")("Weather?")
        else:
            answer = getattr(api.models, f"generate_content{suffix}")(**GEMINI, config=config)
        answer = await settled(answer)
        return await chunks(answer) if streamed else answer

    return asyncio.run(ask())


@every_form
@pytest.mark.parametrize("tool", [weather, runspan.tool(weather)], ids=["bare", "decorated"])
def test_each_request_and_function_is_a_step_of_the_run(model_server, tracer, form, tool):
    with runspan.run("test") as run:
        converse(model_server, form, tool)

    first, called, second, root = run.spans
    assert [event["type"] for event in run.events] == ["llm_call", "tool_call", "llm_call"]
    assert {first.parent_id, called.parent_id, second.parent_id} == {root.span_id}
    assert (run.events[1]["params"], run.events[1]["result"]) == ({"city": "Oslo"}, "rain")
    assert first.attributes["runspan.request.tools"] == ("weather",)
    assert second.attributes["runspan.request.message_count"] == 3
    assert (run.usage.total_tokens, run.spans[-1].attributes["runspan.run.tool_calls"]) == (240, 1)


def test_an_async_function(model_server, tracer):
    async def weather(city: str) -> str:
        return "sun"

    converse(model_server, "aio", weather)
    assert [event.get("result") for event in tracer.events] == [None, "sun", None]


def test_a_functions_own_error_is_recorded_and_still_goes_to_the_model(model_server, tracer):
    converse(model_server, "plain", weather, [("weather", {"city": "Atlantis"})])
    assert [event["status"] for event in tracer.events] == ["success", "error", "success"]
    assert tracer.events[1]["result"] == "KeyError: 'Atlantis'"
    assert b"Failed to invoke function" in model_server.requests[1].body


@every_form
@pytest.mark.parametrize("limit", [{"max_tool_calls": 0}, {"max_tokens": 50}])
def test_a_limit_stops_the_loop_and_is_not_told_to_the_model(model_server, tracer, form, limit):
    limits = runspan.RunLimits(**limit)
    with pytest.raises(runspan.RunLimitExceeded), runspan.run("test", limits=limits) as run:
        converse(model_server, form, weather)
    assert len(model_server.requests) == 1
    assert [event["type"] for event in run.events] == ["llm_call", "limit_hit", "run_error"]
