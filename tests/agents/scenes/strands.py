import asyncio
import tempfile

from opentelemetry import trace
from strands import Agent, tool
from strands.models.openai import OpenAIModel
from strands.multiagent import GraphBuilder, Swarm
from strands.session import FileSessionManager
from strands.telemetry import tracer

from tests.agents.scene import ANSWER, INSTRUCTIONS, MODEL, QUESTION, SESSION, Scene

OSLO = {"city": "Oslo"}


class Agents(Scene):
    def __init__(self, url):
        super().__init__(url)
        tracer._tracer_instance = None  # it would keep an earlier test's provider

    def agent(self, name, tools, **options):
        model = OpenAIModel(client_args={"base_url": self.url, "api_key": "x"}, model_id=MODEL)
        tools = [each if hasattr(each, "tool_spec") else tool(each) for each in tools]
        options = {"model": model, "callback_handler": None} | options
        return Agent(name=name, system_prompt=INSTRUCTIONS, tools=tools, **options)

    def ask(self, way, tools):
        session = FileSessionManager(SESSION, tempfile.mkdtemp(dir="."))
        agent = self.agent("forecaster", tools, session_manager=session)

        async def streamed():
            return "".join([event.get("data", "") async for event in agent.stream_async(QUESTION)])

        if way == "streamed":
            return asyncio.run(streamed())
        result = agent(QUESTION) if way == "sync" else asyncio.run(agent.invoke_async(QUESTION))
        return str(result).strip()

    def forecast(self):
        return [self.calls("weather", OSLO), *self.answers(ANSWER)]

    def agent_as_tool(self, tools):
        manager = self.agent("manager", [self.agent("forecaster", tools).as_tool()])
        replies = [self.calls("forecaster", {"input": QUESTION}), *self.forecast()]
        return replies, lambda: manager(QUESTION)

    def graph(self, tools):
        builder = GraphBuilder()
        builder.set_graph_id("manager")
        builder.add_node(self.agent("planner", []), "plan")
        builder.add_node(self.agent("forecaster", tools), "forecast")
        builder.add_edge("plan", "forecast")
        return [*self.answers("Look it up"), *self.forecast()], lambda: builder.build()(QUESTION)

    def swarm(self, tools):
        swarm = Swarm([self.agent("triage", []), self.agent("forecaster", tools)], id="manager")
        handoff = self.calls("handoff_to_agent", {"agent_name": "forecaster", "message": "Yours"})
        return [handoff, *self.answers("Handed over"), *self.forecast()], lambda: swarm(QUESTION)

    teams = {"agent as a tool": agent_as_tool, "graph": graph, "swarm": swarm}  # noqa: RUF012

    def own_tracing(self):
        """It is on, with prompts, wherever there is a provider."""

    def openinference(self):
        from openinference.instrumentation.strands_agents import (
            StrandsAgentsToOpenInferenceProcessor,
        )

        trace.get_tracer_provider().add_span_processor(StrandsAgentsToOpenInferenceProcessor())
