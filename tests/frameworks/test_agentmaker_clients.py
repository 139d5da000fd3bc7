"""agentmaker's own model clients, under `governed_chat` and the reference agent."""

import asyncio

import agentmaker
import pytest
from agentmaker.testing import ScriptedLLM

import runspan
from tests.support.model_server import USAGE, chat_stream


@pytest.fixture(params=[True, False], ids=["patched", "unpatched"])
def tracer(request):
    return runspan.init(exporters=[runspan.MemoryExporter()], instrument=request.param)


@pytest.fixture
def llm(model_server):
    return agentmaker.LLMClient("openai", "gpt-4o-mini", api_key="x", base_url=model_server.url)


def test_governed_chat_counts_a_call_once(tracer, llm):
    async def main():
        async with llm, runspan.run("job", limits=runspan.RunLimits(max_cost_usd=1)):
            return await runspan.governed_chat(llm, [{"role": "user", "content": "Hi"}], origin="x")

    assert isinstance(asyncio.run(main()), agentmaker.LLMResponse)
    (event,) = tracer.events
    assert (event["origin"], event["usage"], event["cost_usd"]) == ("x", USAGE, 0.000027)


def test_a_stream_with_no_tools_keeps_its_usage(tracer, llm, model_server):
    model_server.replies(chat_stream())
    assert list(runspan.Agent("a", llm).run("Hi", stream=True)) == ["Hel", "lo"]
    assert [event["usage"] for event in tracer.events] == [USAGE]


@pytest.mark.parametrize("stream", [False, True])
def test_its_scripted_model_drives_the_agent(tracer, stream):
    def double(x: int):
        return 2 * x

    llm = ScriptedLLM([ScriptedLLM.tool_call("double", {"x": 21}), "The answer is 42."])
    reply = runspan.Agent("a", llm, tools=[double]).run("Hi", stream=stream)
    assert "".join(reply) == "The answer is 42."
    assert [event["type"] for event in tracer.events] == ["llm_call", "tool_call", "llm_call"]
