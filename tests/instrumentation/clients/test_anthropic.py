import asyncio

import anthropic
import pytest

import runspan
from tests.support import provider_replies as replies
from tests.support.forms import settled
from tests.support.provider_clients import stainless
from tests.support.provider_forms import CLAUDE


@runspan.tool
def double(x: int) -> str:
    """Double a number."""
    return str(2 * x)


@runspan.tool
async def double_later(x: int) -> str:
    """Double a number."""
    return str(2 * x)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_limit_stops_the_tool_runner_and_is_not_told_to_the_model(
    model_server, tracer, asynchronous, stream
):
    tool = anthropic.beta_async_tool(double_later) if asynchronous else anthropic.beta_tool(double)
    reply = replies.message_stream if stream else replies.message
    model_server.replies(reply(calls=[(tool.name, {"x": 21})]))
    messages = stainless("Anthropic", model_server.url, asynchronous).beta.messages

    async def loop():
        runner = messages.tool_runner(**CLAUDE, tools=[tool], stream=stream, max_iterations=5)
        await settled(runner.until_done())

    limits = runspan.RunLimits(max_tool_calls=1)
    with pytest.raises(runspan.RunLimitExceeded), runspan.run("loop", limits=limits) as run:
        asyncio.run(loop())
    assert (len(model_server.requests), run.usage.total_tokens) == (2, 240)
