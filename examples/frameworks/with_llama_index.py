"""A LlamaIndex agent under a budget. Then run `runspan show`."""

import asyncio

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI

import runspan

runspan.init()


def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Sunny in {city}"


async def main() -> None:
    llm = OpenAI("gpt-6-luna", additional_kwargs={"reasoning_effort": "none"})
    agent = FunctionAgent(name="forecaster", tools=[weather], llm=llm)
    with runspan.run("request", limits=runspan.RunLimits(max_cost_usd=0.01)) as run:
        print(await agent.run("What is the weather in Oslo?"))
    print(f"{run.usage.total_tokens} tokens, ${run.cost_usd:.6f}")


asyncio.run(main())
