import asyncio
from typing import ClassVar

import agentmaker
from agentmaker import Agent, LLMClient, Scope
from agentmaker.core.aio import close_sync_loop
from agentmaker.testing import FakeEmbedder

from tests.agents.scene import ANSWER, INSTRUCTIONS, MODEL, QUESTION, SESSION, Scene


class Agents(Scene):
    ways = ("sync", "async", "streamed", "streamed async")
    tracer = None

    def llm(self):
        return LLMClient("openai", model=MODEL, api_key="x", base_url=self.url)

    def agent(self, name, tools):
        return Agent(name, self.llm(), INSTRUCTIONS, tools=[*tools], tracer=self.tracer)

    def ask(self, way, tools):
        try:
            return self.answer(way, tools)
        finally:
            close_sync_loop()  # its threads would be dead in a forked test

    def answer(self, way, tools):
        agent, scope = self.agent("forecaster", map(agentmaker.tool, tools)), Scope(session=SESSION)

        async def read():
            return [piece async for piece in agent.astream_run(QUESTION, scope=scope)]

        if way == "sync":
            return agent.run(QUESTION, scope=scope).final_output
        if way == "async":
            return asyncio.run(agent.arun(QUESTION, scope=scope)).final_output
        if way == "streamed":
            return "".join(agent.stream_run(QUESTION, scope=scope))
        return "".join(asyncio.run(read()))

    def agent_as_tool(self, tools):
        forecaster = agentmaker.AgentTool(self.agent("forecaster", map(agentmaker.tool, tools)))
        replies = [
            self.calls("forecaster", {"task": QUESTION}),
            self.calls("weather", {"city": "Oslo"}),
            *self.answers(ANSWER),
        ]
        return replies, lambda: asyncio.run(self.agent("manager", [forecaster]).arun(QUESTION))

    teams: ClassVar = {"agent as a tool": agent_as_tool}

    def retrieve(self):
        config = agentmaker.AgentmakerConfig()
        rag = agentmaker.RagRetriever.from_config(config, embedder=FakeEmbedder(), llm=self.llm())
        pipeline = agentmaker.IngestionPipeline(rag.retriever, rag.source_store)
        for text in ("Sun in Oslo", "Rain in Bergen"):
            pipeline.ingest_text(text)
        rag.retrieve(QUESTION)

    def own_tracing(self):
        self.tracer = agentmaker.Tracer(exporters=[agentmaker.OTelExporter()])
