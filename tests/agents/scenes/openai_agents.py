import asyncio
from typing import ClassVar

import agents
from agents import Agent, RunConfig, Runner
from openai import AsyncOpenAI

from tests.agents.scene import ANSWER, INSTRUCTIONS, MODEL, QUESTION, SESSION, Scene
from tests.support.provider_replies import response


class Agents(Scene):
    def agent(self, name, tools=(), **options):
        client = AsyncOpenAI(base_url=self.url, api_key="x", max_retries=0)
        model = agents.OpenAIChatCompletionsModel(MODEL, client)
        return Agent(name=name, instructions=INSTRUCTIONS, model=model, tools=[*tools], **options)

    def forecaster(self, tools):
        return self.agent("forecaster", map(agents.function_tool, tools))

    def ask(self, way, tools):
        return self.run(way, self.forecaster(tools))

    def run(self, way, agent):
        config = RunConfig(group_id=SESSION)

        async def streamed():
            result = Runner.run_streamed(agent, QUESTION, run_config=config)
            async for _ in result.stream_events():
                pass
            return result

        if way == "sync":
            with asyncio.Runner():  # run_sync takes the thread's loop, and leaves it open
                return Runner.run_sync(agent, QUESTION, run_config=config).final_output
        work = streamed() if way == "streamed" else Runner.run(agent, QUESTION, run_config=config)
        return asyncio.run(work).final_output

    def for_example(self):
        handoff = response(calls=[("transfer_to_forecaster", {})])
        handoff["output"][0] |= {"id": "fc_handoff", "call_id": "call_handoff"}
        return [handoff, response(calls=[("weather", {"city": "Oslo"})]), response(ANSWER)]

    def team(self, first_reply, **options):
        replies = [first_reply, self.calls("weather", {"city": "Oslo"}), *self.answers(ANSWER)]
        return replies, lambda: self.run("async", self.agent("manager", **options))

    def handoff(self, tools):
        reply = self.calls("transfer_to_forecaster", {})
        return self.team(reply, handoffs=[self.forecaster(tools)])

    def agent_as_tool(self, tools):
        forecast = self.forecaster(tools).as_tool("forecast", "Ask the forecaster.")
        return self.team(self.calls("forecast", {"input": QUESTION}), tools=[forecast])

    teams: ClassVar = {"handoff": handoff, "agent as a tool": agent_as_tool}

    def whole_result(self):
        with asyncio.Runner():
            return Runner.run_sync(self.agent("keeper"), QUESTION)

    def openinference(self):
        from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

        agents.set_trace_processors([])  # the upload to OpenAI
        OpenAIAgentsInstrumentor().instrument()
        agents.set_tracing_disabled(False)
