"""The OpenAI Agents SDK: a guardrail, a handoff and a tool. Then run `runspan show`."""

import agents
from agents import Agent, GuardrailFunctionOutput, Runner

import runspan

runspan.init()
agents.set_tracing_disabled(True)  # or the SDK uploads a trace of its own to OpenAI


@agents.function_tool
def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Sunny in {city}"


@agents.input_guardrail(run_in_parallel=False)
def short_enough(context, agent, text):
    return GuardrailFunctionOutput(None, tripwire_triggered=len(text) > 500)


forecaster = Agent(name="forecaster", model="gpt-6-luna", tools=[weather])
triage = Agent(
    name="triage", model="gpt-6-luna", handoffs=[forecaster], input_guardrails=[short_enough]
)
print(Runner.run_sync(triage, "What is the weather in Oslo?").final_output)
