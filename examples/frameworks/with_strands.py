"""A Strands agent under a budget. Then run `runspan show`."""

from strands import Agent, tool
from strands.models.openai import OpenAIModel

import runspan

runspan.init()


@tool
def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Sunny in {city}"


# Over Chat Completions, this model takes tools only with its reasoning off.
model = OpenAIModel(model_id="gpt-6-luna", params={"reasoning_effort": "none"})
agent = Agent(model, name="forecaster", tools=[weather], callback_handler=None)
with runspan.run("request", limits=runspan.RunLimits(max_cost_usd=0.01)) as run:
    print(agent("What is the weather in Oslo?"))
print(f"{run.usage.total_tokens} tokens, ${run.cost_usd:.6f}")
