"""A Haystack agent under a budget. Then run `runspan show`."""

import os

os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "false"  # it is read as Haystack is imported

from haystack.components.agents import Agent
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.dataclasses import ChatMessage
from haystack.tools import tool

import runspan

runspan.init()


@tool
def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Sunny in {city}"


settings = {"reasoning_effort": "none"}  # which this model needs to call tools
model = OpenAIChatGenerator(model="gpt-6-luna", generation_kwargs=settings)
agent = Agent(chat_generator=model, tools=[weather])
with runspan.run("request", limits=runspan.RunLimits(max_cost_usd=0.01)) as run:
    result = agent.run([ChatMessage.from_user("What is the weather in Oslo?")])
print(result["last_message"].text)
print(f"{run.usage.total_tokens} tokens, ${run.cost_usd:.6f}")
