"""With content on, each framework's run has its input and output as messages."""

import asyncio

import agentmaker
import agents
import pytest
from langchain.agents import create_agent
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_openai import ChatOpenAI
from LightAgent import LightAgent
from openai import AsyncOpenAI

import runspan
from tests.support.agent_scene import Spans, conversation, says

QUESTION, ANSWER = "Why? " * 100 + "Well?", "Because. " * 100 + "So."


def chain(server):
    return ChatPromptTemplate.from_template("Be brief. {question}") | ChatOpenAI(**server)


async def read(pieces):
    return [piece async for piece in pieces]


def openai_agent(server):
    model = agents.OpenAIChatCompletionsModel(server.pop("model"), AsyncOpenAI(**server))
    return agents.Agent(name="a", model=model)


def made_agent(server):
    return agentmaker.Agent("a", agentmaker.LLMClient("openai", **server))


WAYS = {
    "agentmaker": lambda server: made_agent(server).run(QUESTION),
    "agentmaker stream": lambda server: list(made_agent(server).stream_run(QUESTION)),
    "lightagent": lambda server: LightAgent(name="a", **server).run(QUESTION),
    "lightagent stream": lambda server: list(LightAgent(**server).run(QUESTION, stream=True)),
    "agents": lambda server: asyncio.run(agents.Runner.run(openai_agent(server), QUESTION)),
    "graph": lambda server: create_agent(ChatOpenAI(**server)).invoke(
        {"messages": [("user", QUESTION)]}
    ),
    "chain": lambda server: chain(server).invoke(QUESTION),
    "chain stream": lambda server: list((chain(server) | StrOutputParser()).stream(QUESTION)),
    "chain astream": lambda server: asyncio.run(read(chain(server).astream(input=QUESTION))),
}


@pytest.mark.parametrize("capture", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_a_frameworks_run_has_its_messages(model_server, way, capture):
    runspan.init(exporters=[spans := Spans()], capture_content=capture)
    model_server.replies(says(ANSWER))
    WAYS[way]({"model": "gpt-4o-mini", "api_key": "x", "base_url": f"{model_server.url}/v1"})
    (run,) = [span for span in spans.all if span.is_run]
    assert conversation(run) == ((QUESTION, ANSWER) if capture else (None, None))
