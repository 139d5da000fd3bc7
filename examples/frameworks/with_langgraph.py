"""A LangGraph agent under a budget. Then run `runspan show`."""

import os

from langchain.agents import create_agent

import runspan

os.environ["LANGSMITH_TRACING_V2"] = "false"  # it outranks the other variables that turn uploads on
runspan.init()


def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Sunny in {city}"


agent = create_agent("openai:gpt-6-luna", [weather], name="forecaster")
with runspan.run("request", limits=runspan.RunLimits(max_cost_usd=0.01)) as run:
    state = agent.invoke({"messages": [("user", "What is the weather in Oslo?")]})
print(state["messages"][-1].text)
print(f"{run.usage.total_tokens} tokens, ${run.cost_usd:.6f}")
