"""A LightAgent agent. Then run `runspan show`."""

from LightAgent import LightAgent

import runspan

runspan.init()


def weather(city: str) -> str:
    return f"Sunny in {city}"


weather.tool_info = {
    "tool_name": "weather",
    "tool_description": "Today's weather in a city.",
    "tool_params": [{"name": "city", "description": "", "type": "string", "required": True}],
}
agent = LightAgent(name="forecaster", model="gpt-6-luna", tools=[weather])
# On Chat Completions, this model takes tools only with its reasoning off.
print(agent.run("What is the weather in Oslo?", metadata={"reasoning_effort": "none"}))
