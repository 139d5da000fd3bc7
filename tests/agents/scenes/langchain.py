import asyncio
from typing import ClassVar

from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI
from openai import DefaultAsyncHttpxClient

from tests.agents.scene import ANSWER, INSTRUCTIONS, MODEL, QUESTION, SESSION, Scene
from tests.support.provider_replies import response

STATE = {"messages": [("user", QUESTION)]}
THREAD = {"configurable": {"thread_id": SESSION}}


async def drain(stream):
    return [item async for item in stream]


class Shelf(BaseRetriever):
    def _get_relevant_documents(self, query):
        return [Document("Sun"), Document("Rain")]


class Agents(Scene):
    ways = ("sync", "async", "streamed", "streamed async")

    def model(self):
        server = {"model": MODEL, "base_url": self.url, "api_key": "x", "max_retries": 0}
        client = DefaultAsyncHttpxClient()  # the default one is shared between event loops
        return ChatOpenAI(**server, stream_usage=True, http_async_client=client)

    def agent(self, name, tools):
        return create_agent(self.model(), tools, system_prompt=INSTRUCTIONS, name=name)

    def ask(self, way, tools):
        agent = self.agent("forecaster", tools)
        if way == "sync":
            return agent.invoke(STATE, THREAD)["messages"][-1].text
        if way == "async":
            return asyncio.run(agent.ainvoke(STATE, THREAD))["messages"][-1].text
        if way == "streamed":
            pieces = agent.stream(STATE, THREAD, stream_mode="messages")
        else:
            pieces = asyncio.run(drain(agent.astream(STATE, THREAD, stream_mode="messages")))
        return "".join(piece.text for piece, _ in pieces if piece.type != "tool")

    def for_example(self):
        return [response(calls=[("forecasts", {"query": "Oslo"})]), response(ANSWER, id="resp_2")]

    def forecast(self):
        return [self.calls("weather", {"city": "Oslo"}), *self.answers(ANSWER)]

    def agent_as_tool(self, tools):
        def forecast() -> str:
            """Ask the forecaster."""
            return self.agent("forecaster", tools).invoke(STATE)["messages"][-1].text

        manager = self.agent("manager", [forecast])
        return [self.calls("forecast", {}), *self.forecast()], lambda: manager.invoke(STATE)

    def chain(self, tools):
        chain = RunnableLambda(lambda _: STATE) | self.agent("forecaster", tools)
        return self.forecast(), lambda: chain.invoke(QUESTION, {"run_name": "manager"})

    teams: ClassVar = {"agent as a tool": agent_as_tool, "chain": chain}

    def retrieve(self):
        Shelf().invoke(QUESTION)

    def openinference(self):
        from openinference.instrumentation.langchain import LangChainInstrumentor

        LangChainInstrumentor().instrument()
