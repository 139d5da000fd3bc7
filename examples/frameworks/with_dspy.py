"""A DSPy agent under a budget. Then run `runspan show`."""

import os

import dspy

import runspan

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # else litellm downloads its price list
runspan.init()


def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Sunny in {city}"


dspy.configure(lm=dspy.LM("openai/gpt-6-luna", cache=False))
agent = dspy.ReAct("question -> answer", tools=[weather])
with runspan.run("request", limits=runspan.RunLimits(max_cost_usd=0.01)) as run:
    print(agent(question="What is the weather in Oslo?").answer)
print(f"{run.usage.total_tokens} tokens, ${run.cost_usd:.6f}")
