"""A Google ADK agent under a budget. Then run `runspan show`."""

import asyncio
import os

from google.adk.agents import LlmAgent
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import InMemoryRunner

import runspan

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or litellm fetches its prices as it loads
runspan.init()


def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Sunny in {city}"


# Over Chat Completions, this model takes tools only with its reasoning off.
model = LiteLlm("openai/gpt-6-luna", reasoning_effort="none")
runner = InMemoryRunner(LlmAgent(name="forecaster", model=model, tools=[weather]))
with runspan.run("request", limits=runspan.RunLimits(max_cost_usd=0.01)) as run:
    asyncio.run(runner.run_debug("What is the weather in Oslo?"))
print(f"{run.usage.total_tokens} tokens, ${run.cost_usd:.6f}")
