import asyncio

from agent_framework import Agent, AgentSession, WorkflowBuilder, observability, workflow
from agent_framework.openai import OpenAIChatCompletionClient
from agent_framework.orchestrations import HandoffBuilder, SequentialBuilder
from opentelemetry import trace

from tests.agents.scene import ANSWER, INSTRUCTIONS, MODEL, QUESTION, SESSION, Scene


async def answer_of(runner, *, stream=False, **options):
    if not stream:
        return await runner.run(QUESTION, **options)
    updates = runner.run(QUESTION, stream=True, **options)
    async for _ in updates:
        pass
    return await updates.get_final_response()


class Agents(Scene):
    ways = ("async", "streamed")

    def agent(self, name, tools, **options):
        client = OpenAIChatCompletionClient(model=MODEL, base_url=self.url, api_key="x")
        return Agent(client, INSTRUCTIONS, name=name, tools=tools, **options)

    def ask(self, way, tools):
        agent, session = self.agent("forecaster", tools), AgentSession(session_id=SESSION)
        return asyncio.run(answer_of(agent, stream=way == "streamed", session=session)).text

    def led_by(self, manager, *first, stream=False):
        replies = [*first, self.calls("weather", {"city": "Oslo"}), *self.answers(ANSWER)]
        return replies, lambda: asyncio.run(answer_of(manager, stream=stream))

    def agent_as_tool(self, tools):
        manager = self.agent("manager", [self.agent("forecaster", tools).as_tool()])
        return self.led_by(manager, self.calls("forecaster", {"task": QUESTION}))

    def graph(self, tools, stream=False):
        planner, forecaster = self.agent("planner", []), self.agent("forecaster", tools)
        builder = WorkflowBuilder(name="manager", start_executor=planner)
        manager = builder.add_edge(planner, forecaster).build()
        return self.led_by(manager, *self.answers("Look it up"), stream=stream)

    def streamed_graph(self, tools):
        return self.graph(tools, stream=True)

    def sequence_as_an_agent(self, tools):
        manager = SequentialBuilder(participants=[self.agent("forecaster", tools)]).build()
        return self.led_by(manager.as_agent(name="manager"))

    def handoff(self, tools):
        kept = {"require_per_service_call_history_persistence": True}
        triage = self.agent("triage", [], **kept)
        forecaster = self.agent("forecaster", tools, **kept)
        builder = HandoffBuilder(name="manager", participants=[triage, forecaster])
        manager = builder.with_start_agent(triage).build()
        return self.led_by(manager, self.calls("handoff_to_forecaster", {}))

    def function(self, tools):
        @workflow
        async def manager(question: str):
            return (await self.agent("forecaster", tools).run(question)).text

        return self.led_by(manager.build() if hasattr(manager, "build") else manager)

    teams = {  # noqa: RUF012
        "agent as a tool": agent_as_tool,
        "graph": graph,
        "streamed graph": streamed_graph,
        "sequence as an agent": sequence_as_an_agent,
        "handoff": handoff,
        "function": function,
    }

    def own_tracing(self):
        observability.enable_instrumentation(enable_sensitive_data=True)

    def openinference(self):
        from openinference.instrumentation.agent_framework import (
            AgentFrameworkToOpenInferenceProcessor,
        )

        trace.get_tracer_provider().add_span_processor(AgentFrameworkToOpenInferenceProcessor())
        self.own_tracing()
