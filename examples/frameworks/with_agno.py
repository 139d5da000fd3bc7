"""An Agno agent under a budget. Then run `runspan show`."""

from agno.agent import Agent
from agno.models.openai import OpenAIChat

import runspan

runspan.init()


def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Sunny in {city}"


model = OpenAIChat("gpt-6-luna", reasoning_effort="none")  # which this model needs to call tools
agent = Agent(name="forecaster", model=model, tools=[weather], telemetry=False)
with runspan.run("request", limits=runspan.RunLimits(max_cost_usd=0.01)) as run:
    print(agent.run("What is the weather in Oslo?", session_id="chat-1").content)
print(f"{run.usage.total_tokens} tokens, ${run.cost_usd:.6f}")
