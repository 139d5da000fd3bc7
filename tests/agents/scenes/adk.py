import asyncio

from google.adk.agents import LlmAgent, LoopAgent, ParallelAgent, RunConfig, SequentialAgent
from google.adk.agents.run_config import StreamingMode
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.telemetry import tracing
from google.adk.tools.agent_tool import AgentTool
from google.adk.workflow import Workflow
from google.genai import types

from tests.agents.scene import ANSWER, INSTRUCTIONS, MODEL, QUESTION, SESSION, Scene

ASKED = {
    "user_id": "ada",
    "session_id": SESSION,
    "new_message": types.Content(role="user", parts=[types.Part(text=QUESTION)]),
}
TRACER = tracing.tracer


class Agents(Scene):
    def __init__(self, url):
        super().__init__(url)
        TRACER._real_tracer = None  # it would keep an earlier test's provider

    def agent(self, name, tools, **options):
        model = LiteLlm(f"openai/{MODEL}", api_base=self.url, api_key="x", max_retries=0)
        options = {"model": model} | options
        return LlmAgent(name=name, instruction=INSTRUCTIONS, tools=tools, **options)

    def runner(self, agent, **options):
        options |= {"session_service": InMemorySessionService(), "auto_create_session": True}
        return Runner(app_name="weather", agent=agent, **options)

    def events(self, agent, **options):
        async def read():
            return [event async for event in self.runner(agent).run_async(**ASKED, **options)]

        return asyncio.run(read())

    def ask(self, way, tools):
        agent = self.agent("forecaster", tools)
        if way == "sync":
            events = list(self.runner(agent).run(**ASKED))
        else:
            mode = StreamingMode.SSE if way == "streamed" else StreamingMode.NONE
            events = self.events(agent, run_config=RunConfig(streaming_mode=mode))
        return events[-1].content.parts[0].text

    def led_by(self, manager, *first):
        replies = [*first, self.calls("weather", {"city": "Oslo"}), *self.answers(ANSWER)]
        return replies, lambda: self.events(manager)

    def transfer(self, tools):
        manager = self.agent("manager", [], sub_agents=[self.agent("forecaster", tools)])
        return self.led_by(manager, self.calls("transfer_to_agent", {"agent_name": "forecaster"}))

    def agent_as_tool(self, tools):
        manager = self.agent("manager", [AgentTool(self.agent("forecaster", tools))])
        return self.led_by(manager, self.calls("forecaster", {"request": QUESTION}))

    def sequence(self, tools):
        members = [self.agent("planner", []), self.agent("forecaster", tools)]
        manager = SequentialAgent(name="manager", sub_agents=members)
        return self.led_by(manager, *self.answers("Look it up"))

    def parallel_in_a_loop(self, tools):
        inner = ParallelAgent(name="all", sub_agents=[self.agent("forecaster", tools)])
        return self.led_by(LoopAgent(name="manager", sub_agents=[inner], max_iterations=2))

    def workflow(self, tools):
        def plan():
            return QUESTION

        edges = [("START", plan, self.agent("forecaster", tools))]
        return self.led_by(Workflow(name="manager", edges=edges))

    teams = {  # noqa: RUF012
        "transfer": transfer,
        "agent as a tool": agent_as_tool,
        "sequence": sequence,
        "parallel in a loop": parallel_in_a_loop,
        "workflow": workflow,
    }

    def own_tracing(self):
        """It is on, with prompts, wherever there is a provider."""

    def openinference(self):
        from openinference.instrumentation.google_adk import GoogleADKInstrumentor

        GoogleADKInstrumentor().instrument()
