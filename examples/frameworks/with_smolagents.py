"""A smolagents agent that writes code, under a budget. Then run `runspan show`."""

from smolagents import REMOVE_PARAMETER, CodeAgent, LogLevel, OpenAIModel, tool

import runspan

runspan.init()


@tool
def weather(city: str) -> str:
    """Today's weather in a city.

    Args:
        city: Its name.
    """
    return f"Sunny in {city}"


model = OpenAIModel("gpt-6-luna", stop=REMOVE_PARAMETER)  # smolagents omits it only up to GPT-5
agent = CodeAgent([weather], model, name="forecaster", verbosity_level=LogLevel.ERROR)
with runspan.run("request", limits=runspan.RunLimits(max_cost_usd=0.01)) as run:
    print(agent.run("What is the weather in Oslo?"))
print(f"{run.usage.total_tokens} tokens, ${run.cost_usd:.6f}")
