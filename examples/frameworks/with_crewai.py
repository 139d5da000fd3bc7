"""A CrewAI crew under a budget. Then run `runspan show`."""

import os

os.environ["CREWAI_DISABLE_TELEMETRY"] = "true"  # read as crewai is imported
os.environ["CREWAI_TRACING_ENABLED"] = "false"

from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool

import runspan

runspan.init()


@tool
def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Sunny in {city}"


agent = Agent(
    role="forecaster",
    goal="Report the weather",
    backstory="You keep a lighthouse.",
    tools=[weather],
    llm=LLM(model="openai/gpt-6-luna", additional_params={"reasoning_effort": "none"}),
)
task = Task(
    name="forecast",
    description="What is the weather in {city}?",
    expected_output="One line",
    agent=agent,
)
crew = Crew(name="weather desk", agents=[agent], tasks=[task])
with runspan.run("request", limits=runspan.RunLimits(max_cost_usd=0.01)) as run:
    print(crew.kickoff({"city": "Oslo"}))
print(f"{run.usage.total_tokens} tokens, ${run.cost_usd:.6f}")
