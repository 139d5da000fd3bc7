"""An agentmaker agent, which needs Python 3.12. Then run `runspan show`."""

import os

from agentmaker import Agent, LLMClient, tool

import runspan

runspan.init()


@tool
def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Sunny in {city}"


llm = LLMClient("openai", model="gpt-6-luna", base_url=os.environ.get("OPENAI_BASE_URL"))
agent = Agent("forecaster", llm, tools=[weather])
# On Chat Completions, this model takes tools only with its reasoning off.
print(agent.run("What is the weather in Oslo?", reasoning_effort="none").final_output)
