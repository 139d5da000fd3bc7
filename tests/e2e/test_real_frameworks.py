"""Agno and Haystack on a real model, with nothing faked."""

import json
import os
import re
import urllib.request
from typing import Literal

import pytest

import runspan
from tests.e2e import servers
from tests.support.agent_scene import Spans, limited
from tests.support.loopback import LoopbackServer, respond

os.environ.update(AGNO_TELEMETRY="false", HAYSTACK_TELEMETRY_ENABLED="false")

QUESTION = "What is the weather in Oslo?"
# So small a model calls a tool only if it must, and then calls it again and again.
SETTINGS = {"tool_choice": "required", "temperature": 0, "max_tokens": 60}


class Meter(LoopbackServer):
    """Passes requests on to the model's server, and keeps the tokens that it states for each."""

    def __init__(self, server):
        super().__init__()
        self.behind, self.tokens = server, []

    def handle(self, handler, body):
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.behind + handler.path, body, headers)
        with servers.DIRECT.open(request, timeout=120) as answer:
            reply = answer.read()
        counts = (rb'"prompt_tokens":(\d+)', rb'"completion_tokens":(\d+)')
        self.tokens.append(tuple(int(re.findall(count, reply)[-1]) for count in counts))
        respond(handler, answer.status, reply, {"Content-Type": answer.headers["Content-Type"]})


def weather(city: Literal["Oslo"]) -> str:
    """Today's weather in a city."""
    return f"Rain in {city}"


def with_agno(url, stream, ends_after_tool):
    from agno.agent import Agent
    from agno.models.openai import OpenAIChat
    from agno.tools import tool

    model = OpenAIChat("smol", base_url=url, api_key="x", request_params=SETTINGS)
    agent = Agent(model=model, tools=[tool(stop_after_tool_call=ends_after_tool)(weather)])
    list(agent.run(QUESTION, stream=True)) if stream else agent.run(QUESTION)


def with_haystack(url, stream, ends_after_tool):
    from haystack.components.agents import Agent
    from haystack.components.generators.chat import OpenAIChatGenerator
    from haystack.dataclasses import ChatMessage
    from haystack.tools import tool
    from haystack.utils import Secret

    agent = Agent(
        chat_generator=OpenAIChatGenerator(Secret.from_token("x"), "smol", api_base_url=url),
        tools=[tool(weather)],
        exit_conditions=["weather" if ends_after_tool else "text"],
        streaming_callback=(lambda chunk: None) if stream else None,
    )
    usage = {"stream_options": {"include_usage": True}} if stream else {}
    agent.run([ChatMessage.from_user(QUESTION)], generation_kwargs=SETTINGS | usage)


@pytest.fixture(scope="module")
def llama():
    with servers.llama_server() as server:
        yield server


@pytest.fixture
def meter(llama):
    with Meter(llama.url) as meter:
        yield meter


def assert_counted_as_by_the_server(spans, meter):
    calls = [span.attributes for span in spans.all if span.name == "chat smol"]
    counts = [(c["gen_ai.usage.input_tokens"], c["gen_ai.usage.output_tokens"]) for c in calls]
    assert counts == meter.tokens
    total = spans.named("invoke_agent Agent").attributes["runspan.run.total_tokens"]
    assert total == spans.tokens() == sum(map(sum, meter.tokens)) > 0


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("ask", [with_agno, with_haystack])
def test_a_run_is_one_tree_with_the_servers_own_tokens(ask, stream, meter):
    runspan.init(exporters=[spans := Spans()])
    ask(f"{meter.url}/v1", stream, ends_after_tool=True)

    assert spans.outline() == ["invoke_agent Agent", "  chat smol", "  execute_tool weather"]
    tool = spans.named("execute_tool weather").attributes
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == {"city": "Oslo"}
    assert tool["gen_ai.tool.call.result"] == "Rain in Oslo"
    assert_counted_as_by_the_server(spans, meter)


@pytest.mark.parametrize("ask", [with_agno, with_haystack])
def test_a_limit_stops_a_model_that_keeps_calling_its_tool(ask, meter):
    runspan.init(exporters=[spans := Spans()])
    with pytest.raises(runspan.RunLimitExceeded), limited(max_tool_calls=1):
        ask(f"{meter.url}/v1", stream=False, ends_after_tool=False)

    assert spans.outline() == [
        "invoke_agent job [error]",
        "  invoke_agent Agent [error]",
        "    chat smol",
        "    execute_tool weather",
        "    chat smol",
        "    limit_hit [error]",
    ]
    assert_counted_as_by_the_server(spans, meter)
