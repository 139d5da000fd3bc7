"""A Microsoft Agent Framework agent under a budget. Then run `runspan show`."""

import asyncio

from agent_framework import Agent
from agent_framework.openai import OpenAIChatCompletionClient

import runspan

runspan.init()


def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Sunny in {city}"


# Over Chat Completions, this model takes tools only with its reasoning off.
options = {"reasoning_effort": "none"}
client = OpenAIChatCompletionClient(model="gpt-6-luna")
agent = Agent(client, name="forecaster", tools=[weather], default_options=options)
with runspan.run("request", limits=runspan.RunLimits(max_cost_usd=0.01)) as run:
    print(asyncio.run(agent.run("What is the weather in Oslo?")).text)
print(f"{run.usage.total_tokens} tokens, ${run.cost_usd:.6f}")
