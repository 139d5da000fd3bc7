"""A Pydantic AI agent under a budget. Then run `runspan show`."""

from pydantic_ai import Agent

import runspan

runspan.init()
# Over Chat Completions, this model takes tools only with its reasoning off.
settings = {"openai_reasoning_effort": "none"}
agent = Agent("openai-chat:gpt-6-luna", name="forecaster", model_settings=settings)


@agent.tool_plain
def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Sunny in {city}"


with runspan.run("request", limits=runspan.RunLimits(max_cost_usd=0.01)) as run:
    print(agent.run_sync("What is the weather in Oslo?").output)
print(f"{run.usage.total_tokens} tokens, ${run.cost_usd:.6f}")
