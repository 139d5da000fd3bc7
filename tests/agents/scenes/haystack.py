import asyncio
from functools import partial
from typing import ClassVar

import haystack
from haystack import Document, Pipeline, tracing
from haystack.components.agents import Agent
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.components.retrievers.in_memory import InMemoryBM25Retriever
from haystack.dataclasses import ChatMessage
from haystack.document_stores.in_memory import InMemoryDocumentStore
from haystack.tools import ComponentTool, create_tool_from_function
from haystack.utils import Secret
from opentelemetry import trace

from tests.agents.scene import ANSWER, INSTRUCTIONS, MODEL, QUESTION, Scene

MESSAGES = [ChatMessage.from_user(QUESTION)]
AsyncPipeline = getattr(haystack, "AsyncPipeline", Pipeline)  # one class since Haystack 3


def run_pipeline(way, components, data, *connections):
    async def last_output():
        return [each async for each in pipeline.run_async_generator(data)][-1]

    pipeline = (Pipeline if way == "sync" else AsyncPipeline)(metadata={"name": "manager"})
    for name, component in components.items():
        pipeline.add_component(name, component)
    for connection in connections:
        pipeline.connect(*connection)
    if way == "sync":
        return pipeline.run(data)
    return asyncio.run(pipeline.run_async(data) if way == "async" else last_output())


def retriever():
    store = InMemoryDocumentStore()
    store.write_documents(
        [Document(content=f"The weather in {city}") for city in ("Oslo", "Bergen")]
    )
    return InMemoryBM25Retriever(store)


class Agents(Scene):
    ways: ClassVar = ("sync", "async", "streamed", "streamed async")
    has_sessions = names_agents = False

    def model(self, **options):
        key = Secret.from_token("x")
        return OpenAIChatGenerator(key, MODEL, api_base_url=self.url, max_retries=0, **options)

    def agent(self, tools, **options):
        tools = [create_tool_from_function(each) if callable(each) else each for each in tools]
        return Agent(
            chat_generator=self.model(), tools=tools, system_prompt=INSTRUCTIONS, **options
        )

    def ask(self, way, tools):
        async def ignore(chunk):
            pass

        agent, options = self.agent(tools), {}
        if "streamed" in way:
            options["streaming_callback"] = ignore if "async" in way else lambda chunk: None
            options["generation_kwargs"] = {"stream_options": {"include_usage": True}}
        if "async" in way:
            return asyncio.run(agent.run_async(MESSAGES, **options))["last_message"].text
        return agent.run(MESSAGES, **options)["last_message"].text

    def forecast(self):
        return [self.calls("weather", {"city": "Oslo"}), *self.answers(ANSWER)]

    def in_pipeline(self, tools, way):
        components, data = {"forecaster": self.agent(tools)}, {"forecaster": {"messages": MESSAGES}}
        return self.forecast(), lambda: run_pipeline(way, components, data)

    def agent_as_tool(self, tools):
        forecaster = ComponentTool(
            self.agent(tools),
            "forecaster",
            "Knows the weather.",
            outputs_to_string={"source": "last_message"},
        )
        asked = {"messages": [{"role": "user", "content": [{"text": QUESTION}]}]}
        replies = [self.calls("forecaster", asked), *self.forecast()]
        return replies, lambda: self.agent([forecaster]).run(MESSAGES)

    teams: ClassVar = {
        "agent as a tool": agent_as_tool,
        "pipeline": partial(in_pipeline, way="sync"),
        "async pipeline": partial(in_pipeline, way="async"),
        "streamed pipeline": partial(in_pipeline, way="streamed"),
    }

    def whole_result(self):
        return self.agent([]).run(MESSAGES)

    def retrieve(self):
        retriever().run(QUESTION)

    def own_tracing(self):
        try:
            from haystack_integrations.tracing.opentelemetry import OpenTelemetryTracer
        except ImportError:  # Haystack 2 has it built in
            from haystack.tracing import OpenTelemetryTracer

        tracing.enable_tracing(OpenTelemetryTracer(trace.get_tracer("haystack")))
        tracing.tracer.is_content_tracing_enabled = True

    def openinference(self):
        from openinference.instrumentation.haystack import HaystackInstrumentor

        HaystackInstrumentor().instrument()
