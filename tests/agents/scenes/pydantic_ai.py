import asyncio

from opentelemetry import trace
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.agents.scene import ANSWER, INSTRUCTIONS, MODEL, QUESTION, SESSION, Scene


class Agents(Scene):
    ways = ("sync", "async", "streamed", "streamed async", "events")

    def agent(self, name, tools, **options):
        model = OpenAIChatModel(MODEL, provider=OpenAIProvider(self.url, "x"))
        return Agent(model, name=name, instructions=INSTRUCTIONS, tools=tools, **options)

    def ask(self, way, tools):
        agent = self.agent("forecaster", tools)

        async def streamed():
            async with agent.run_stream(QUESTION, conversation_id=SESSION) as reply:
                return "".join([text async for text in reply.stream_text(delta=True)])

        async def events():
            async with agent.run_stream_events(QUESTION, conversation_id=SESSION) as stream:
                return [event async for event in stream][-1].result.output

        if way == "sync":
            return agent.run_sync(QUESTION, conversation_id=SESSION).output
        if way == "async":
            return asyncio.run(agent.run(QUESTION, conversation_id=SESSION)).output
        if way == "streamed":
            with agent.run_stream_sync(QUESTION, conversation_id=SESSION) as reply:
                return reply.get_output()
        return asyncio.run(events() if way == "events" else streamed())

    def delegation(self, tools):
        async def forecast() -> str:
            """Ask the forecaster."""
            return (await self.agent("forecaster", tools).run(QUESTION)).output

        replies = [self.calls("forecast", {}), self.calls("weather", {"city": "Oslo"})]
        manager = self.agent("manager", [forecast])
        return replies + self.answers(ANSWER), lambda: manager.run_sync(QUESTION)

    teams = {"delegation": delegation}  # noqa: RUF012

    def own_tracing(self):
        Agent.instrument_all()

    def openinference(self):
        from openinference.instrumentation.pydantic_ai import OpenInferenceSpanProcessor

        trace.get_tracer_provider().add_span_processor(OpenInferenceSpanProcessor())
        Agent.instrument_all()
